//! Tutti with the ABI of Open MPI 4 and 5.

#![allow(non_upper_case_globals)]

mod cxx;

tutti_capi::shared_library!();
tutti_capi::open_mpi_interface!();
tutti_shmem_capi::open_mpi_extras!();
