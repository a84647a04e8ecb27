//! Sessions and dynamic processes.

pub mod ports;
pub mod sessions;
pub mod spawn;

use std::sync::Arc;

pub use sessions::Session;
use tutti_engine::Result;
use tutti_runtime::Instance;

use crate::arguments::Ptr;
use crate::communicators::{Communicator, comm_free};
use crate::handle::{Handle, Hold, release_deferred};
use crate::holder::Holder;
use crate::instance::not_running;

fn instance() -> Result<Arc<Instance>> {
    tutti_runtime::instance().ok_or_else(|| not_running("this function"))
}

/// `MPI_Comm_disconnect`.
pub fn comm_disconnect(comm: Ptr<Handle<Communicator>>) -> Result<()> {
    let handle = comm.get_freeable()?;
    let _hold = Hold::on::<Communicator>(handle.id());
    // Attributes often hold duplicates, which would keep the finalize barrier from being entered.
    Holder::from(handle).delete_attributes()?;
    release_deferred();
    handle.buffer.flush()?;
    tutti_runtime::disconnect(&handle, handle.finalize_barrier.as_ref())?;
    comm_free(comm)
}
