//! Tutti with the ABI of MPICH, which Intel MPI, MVAPICH and Cray's MPI share.

use tutti_shmem_capi as _;

tutti_capi::shared_library!();
tutti_capi::mpich_interface!();
