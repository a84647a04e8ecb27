//! Collective operations: each function decodes its arguments into the engine's struct, for all three forms.

pub(crate) mod layout;
pub mod movement;
pub mod reductions;

use tutti_engine::coll::{self, Barrier, Collective};
use tutti_engine::{Buf, RequestId, Result, error};

use crate::abi::Abi;
use crate::arguments::{Form, Root};
use crate::communicators::Communicator;
use crate::datatypes::LazyData;

/// What a collective call returns: a request, unless it blocks.
pub type Started = Result<Option<RequestId>>;

#[inline(always)]
pub(crate) fn launch(form: Form, comm: &Communicator, operation: impl Collective) -> Started {
    match form {
        Form::Blocking => comm.perform(&operation).map(|()| None),
        Form::Nonblocking => comm.comm.start(operation).map(Some),
        Form::Persistent => comm.comm.prepare(operation).map(Some),
    }
}

/// Which arguments of an operation with a root mean something on this rank.
struct Part {
    root: coll::Root,
    /// Those of the root do.
    is_root: bool,
    /// Those for a rank's own data do.
    has_data: bool,
}

impl Part {
    #[inline(always)]
    fn of(comm: &Communicator, root: Root) -> Result<Self> {
        let (root, is_root, has_data) = match root {
            Root::At(rank) => {
                (coll::Root::Rank(rank), rank == comm.rank() && comm.remote_group().is_none(), true)
            }
            Root::Here => (coll::Root::Here, true, false),
            Root::Null => (coll::Root::Aside, false, false),
        };
        Ok(Self { root: root.check(comm)?, is_root, has_data })
    }

    /// This rank's own data, unless it has none or is the root and has it in place.
    #[inline(always)]
    fn own(&self, data: LazyData) -> Result<Option<Buf>> {
        let absent = !self.has_data || (self.is_root && data.is_in_place());
        Ok(if absent { None } else { Some(data.get_inline()?.buf()) })
    }
}

/// Whether `data` is `MPI_IN_PLACE`, where the communicator allows that.
#[inline(always)]
fn in_place(comm: &Communicator, data: LazyData) -> bool {
    data.is_in_place() && comm.remote_group().is_none()
}

/// Whether two buffers start at the same byte. The standard forbids that, but programs built for Open MPI get away
/// with it, so for them it means `MPI_IN_PLACE`.
#[inline(always)]
fn aliased(send: &Buf, receive: &Buf) -> Result<bool> {
    let same = send.location().is_some()
        && send.location() == receive.location()
        && send.size().min(receive.size()) > 0;
    if same && Abi::current() != Abi::OpenMpi {
        return Err(error!(Buffer, "sendbuf and recvbuf are the same memory: use MPI_IN_PLACE"));
    }
    Ok(same)
}

/// `MPI_Barrier`.
#[inline(always)]
pub fn barrier(form: Form, comm: &Communicator) -> Started {
    launch(form, comm, Barrier)
}
