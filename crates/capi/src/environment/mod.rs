//! Starting, ending and asking about the environment.

pub mod implied;
pub mod lifetime;
pub mod memory;
pub mod versions;

use tutti_engine::Result;
use tutti_os::clock;

use crate::abi::constants::MAX_PROCESSOR_NAME;
use crate::arguments::TextOut;
use crate::communicators::Communicator;
use crate::groups::Group;
use crate::handle::Handle;

/// Drops the engine and the objects that the program did not free. They hold hash tables, which point into the
/// middle of their memory, and valgrind would report those as possibly lost.
pub(crate) fn drop_leftovers() {
    Handle::<Communicator>::all().for_each(Handle::remove);
    Handle::<Group>::all().for_each(Handle::remove);
    crate::instance::drop_engine();
}

/// `MPI_Get_processor_name`.
pub fn get_processor_name(name: TextOut) -> Result<usize> {
    let known = tutti_runtime::instance().map(|instance| instance.job().info().host.clone());
    name.write_within(known.unwrap_or_else(tutti_os::host::name), MAX_PROCESSOR_NAME)
}

/// `MPI_Wtime`.
pub fn wtime() -> f64 {
    clock::nanoseconds() as f64 * 1e-9
}

/// `MPI_Wtick`.
pub fn wtick() -> f64 {
    clock::resolution() as f64 * 1e-9
}

/// `MPI_Pcontrol`, which the standard defines to do nothing until a profiler replaces it.
pub fn pcontrol() -> Result<()> {
    Ok(())
}
