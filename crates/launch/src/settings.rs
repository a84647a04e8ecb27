//! The launcher's tunables.

pub use tutti_params::launcher::*;
pub(crate) use tutti_pmi::native::SURVIVE;
