//! Sessions and dynamic processes.

pub mod ports;
pub mod sessions;
pub mod spawn;

use std::sync::Arc;

pub use sessions::Session;
use tutti_engine::Result;
use tutti_runtime::{Instance, Ties};

use crate::Kind;
use crate::buffers::Slot;
use crate::communicators::{Communicator, comm_free};
use crate::entry::Ptr;
use crate::environment::not_running;
use crate::handle::{Handle, Hold, release_deferred};
use crate::holder::Holder;

/// What a session's groups and communicators keep of it.
#[derive(Clone)]
pub struct Origin {
    /// Its buffer for buffered sends.
    pub buffer: Slot,
    ties: Ties,
}

fn instance() -> Result<Arc<Instance>> {
    tutti_runtime::instance().ok_or_else(|| not_running("this function"))
}

impl Communicator {
    /// Makes the end of its session, or else of the world model, wait for its members. They must all call this.
    pub(crate) fn tied(self) -> Self {
        let ties = self.session.as_ref().map(|session| session.ties.clone());
        let ties = ties.or_else(crate::environment::lifetime::ties);
        Self { tie: ties.map(|ties| ties.tie(&self.comm)), ..self }
    }
}

/// `MPI_Comm_disconnect`.
pub fn comm_disconnect(comm: Ptr<Handle<Communicator>>) -> Result<()> {
    let handle = comm.get_freeable()?;
    let _hold = Hold::on(Kind::Comm, handle.id());
    // Attributes often hold duplicates, which would keep the tie.
    Holder::from(handle).delete_attributes()?;
    release_deferred();
    handle.buffer.flush()?;
    tutti_runtime::disconnect(&handle, handle.tie.as_ref())?;
    comm_free(comm)
}
