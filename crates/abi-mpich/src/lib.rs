//! Tutti with the ABI of MPICH, which Intel MPI, MVAPICH and Cray's MPI share.

use tutti_capi::Abi;
use tutti_capi::abi::constants::{T_PVAR_ALL_HANDLES, UNWEIGHTED, WEIGHTS_EMPTY};
use tutti_shmem_capi as _;

tutti_capi::library!(Abi::Mpich, &[]);
tutti_capi::alias!(tutti_capi::callbacks::duplicate => MPIR_Dup_fn);

#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: i64 = UNWEIGHTED.of(Abi::Mpich);
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: i64 = WEIGHTS_EMPTY.of(Abi::Mpich);
#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: i64 = T_PVAR_ALL_HANDLES.of(Abi::Mpich);
