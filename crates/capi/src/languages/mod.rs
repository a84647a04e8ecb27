//! How to call the functions that a user has written in C++ or Fortran.

pub mod cxx;
pub mod fortran;
