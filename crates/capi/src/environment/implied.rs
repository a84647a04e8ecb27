//! In Open MPI, `shmem_init` initialises MPI too, and its programs may use `MPI_COMM_WORLD` with no `MPI_Init`.
//!
//! Here the first such use starts the world model, so that a program which does call `MPI_Init` still can.

use std::sync::{Arc, Mutex};

use tutti_engine::{Comm, Result};
use tutti_os::sync::lock;

use super::lifetime;
use crate::abi::constants::ThreadLevel;
use crate::communicators::Communicator;
use crate::handle::Handle;
use crate::instance::not_running;

enum Stage {
    /// OpenSHMEM does not run, or this is not Open MPI's ABI.
    Off,
    Offered(ThreadLevel),
    Taken,
}

static STAGE: Mutex<Stage> = Mutex::new(Stage::Off);

/// Hears that OpenSHMEM has started, and whether for several threads at once, or that every PE is finalizing.
pub fn follow_openshmem(threaded: Option<bool>) {
    crate::communicators::IMPLIED_START.get_or_init(|| start);
    let offer =
        |threaded| Stage::Offered(if threaded { ThreadLevel::Multiple } else { ThreadLevel::Serialized });
    let before = std::mem::replace(&mut *lock(&STAGE), threaded.map_or(Stage::Off, offer));
    if let Stage::Taken = before {
        lifetime::abandon();
    }
}

/// The predefined communicator `name`, which does not exist unless this starts the world model.
fn start(name: &str) -> Result<Arc<Comm>> {
    if tutti_os::fork::in_child() {
        return Err(not_running(name));
    }
    let mut stage = lock(&STAGE);
    if let Stage::Offered(level) = *stage
        && !lifetime::initialized()?
    {
        lifetime::init_thread(level)?;
        *stage = Stage::Taken;
    }
    let found = Handle::<Communicator>::all().find(|comm| comm.builtin_name() == Some(name));
    found.map(|found| Arc::clone(&found.comm)).ok_or_else(|| not_running(name))
}
