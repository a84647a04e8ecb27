//! Tutti with the ABI that MPI 5.0 defines.

use tutti_shmem_capi as _;

tutti_capi::shared_library!();
tutti_capi::standard_interface!();
