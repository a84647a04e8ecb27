//! Communicators: queries, duplicates and hints.

use std::ops::Deref;
use std::sync::{Arc, Mutex, OnceLock};

use tutti_engine::coll::Neighbours;
use tutti_engine::topology::Topology;
use tutti_engine::{Comm, Likeness, Rank, RequestId, Result, error};
use tutti_os::sync::lock;

use crate::abi::constants::Comparison;
use crate::arguments::Ptr;
use crate::groups::{Group, Origin};
use crate::handle::{Handle, Object};
use crate::holder::{Common, Holder, holder};
use crate::info::{Hints, MEMORY_KINDS, memory_kinds};
use crate::instance::not_running;
use crate::send_buffer::Slot;
use crate::tools::events;

/// The hints of the standard that are true or false. They only ever promise less, so none changes anything.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

/// What an `MPI_Comm` names.
pub struct Communicator {
    /// The engine's communicator.
    pub comm: Arc<Comm>,
    /// Its name, attributes and error handler.
    pub common: Common,
    /// Its topology, if it has one.
    pub topology: Option<Arc<Topology>>,
    /// This rank's neighbours in that, once a collective has needed them.
    pub neighbours: OnceLock<Arc<Neighbours>>,
    /// Its own buffer for buffered sends.
    pub buffer: Slot,
    /// The session that it comes from, if any.
    pub session: Option<Origin>,
    /// What keeps its members from leaving, unless `MPI_COMM_WORLD` does.
    pub finalize_barrier: Option<Arc<tutti_runtime::FinalizeBarrier>>,
    /// What `MPI_Comm_get_info` reports besides the defaults.
    pub hints: Mutex<Hints>,
}

holder!(Communicator, Comm, implied);

/// Takes the name of a predefined communicator, and gives the communicator.
type Start = fn(&str) -> Result<Arc<Comm>>;

/// Set once OpenSHMEM runs, whose programs may use a predefined communicator without `MPI_Init`.
pub(crate) static IMPLIED_START: OnceLock<Start> = OnceLock::new();

fn implied(name: &str) -> Result<Communicator> {
    let start = IMPLIED_START.get().ok_or_else(|| not_running(name))?;
    Ok(Communicator::new(start(name)?, Common::named(name)))
}

impl Deref for Communicator {
    type Target = Comm;

    #[inline(always)]
    fn deref(&self) -> &Comm {
        &self.comm
    }
}

impl Communicator {
    /// A communicator with no parent. [`handle`](Self::handle) gives it to the user.
    pub fn new(comm: Arc<Comm>, common: Common) -> Self {
        Self {
            comm,
            common,
            topology: None,
            neighbours: OnceLock::new(),
            buffer: Slot::default(),
            session: None,
            finalize_barrier: None,
            hints: Mutex::default(),
        }
    }

    /// A communicator that inherits this one's error handler, session and finalize barrier.
    pub fn child(&self, comm: Arc<Comm>) -> Self {
        Self {
            session: self.session.clone(),
            finalize_barrier: self.finalize_barrier.clone(),
            ..Self::new(comm, self.common.child())
        }
    }

    /// Makes the end of its session, or else of the world model, wait for its members. They must all call this.
    pub(crate) fn tied(self) -> Self {
        let finalize_barriers = self.session.as_ref().map(|session| session.finalize_barriers.clone());
        let finalize_barriers = finalize_barriers.or_else(crate::instance::finalize_barriers);
        Self { finalize_barrier: finalize_barriers.map(|barriers| barriers.add(&self.comm)), ..self }
    }

    /// Gives the communicator a new handle.
    pub fn handle(self) -> Handle<Self> {
        events::comm_created(&self);
        self.quiet_handle()
    }

    /// As [`handle`](Self::handle), where a lock is held and so no tool may be told.
    pub(crate) fn quiet_handle(self) -> Handle<Self> {
        labelled(Handle::new(self))
    }

    /// Makes `comm` the predefined communicator that C calls `name`.
    pub fn define(name: &str, comm: Arc<Comm>) {
        labelled(Handle::define(name, Self::new(comm, Common::named(name))));
    }

    /// Keeps those of `hints` that mean something.
    pub fn take_hints(&self, hints: &Hints) {
        self.common.assert_memory_kinds(hints.get("mpi_assert_memory_alloc_kinds"));
        let mut own = lock(&self.hints);
        for (key, value) in hints.iter() {
            if ASSERTIONS.contains(&key) && matches!(value, "true" | "false")
                || key == "mpi_assert_memory_alloc_kinds"
            {
                own.set(key, value);
            }
        }
    }

    fn remote(&self) -> Result<&tutti_engine::Group> {
        self.remote_group().ok_or_else(|| error!(Comm, "comm is not an intercommunicator"))
    }

    pub(crate) fn group_handle(&self, members: &tutti_engine::Group) -> Result<Handle<Group>> {
        Group { members: members.clone(), session: self.session.clone() }.handle()
    }
}

fn labelled(handle: Handle<Communicator>) -> Handle<Communicator> {
    handle.set_label(Holder::from(handle).label());
    handle
}

/// `MPI_Comm_rank`.
#[inline(always)]
pub fn comm_rank(comm: &Communicator) -> Result<Rank> {
    Ok(comm.rank())
}

/// `MPI_Comm_size`.
#[inline(always)]
pub fn comm_size(comm: &Communicator) -> Result<usize> {
    Ok(comm.size())
}

/// `MPI_Comm_group`.
pub fn comm_group(comm: &Communicator) -> Result<Handle<Group>> {
    comm.group_handle(comm.group())
}

/// `MPI_Comm_test_inter`.
pub fn comm_test_inter(comm: &Communicator) -> Result<bool> {
    Ok(comm.remote_group().is_some())
}

/// `MPI_Comm_remote_size`.
pub fn comm_remote_size(comm: &Communicator) -> Result<usize> {
    Ok(comm.remote()?.size())
}

/// `MPI_Comm_remote_group`.
pub fn comm_remote_group(comm: &Communicator) -> Result<Handle<Group>> {
    comm.group_handle(comm.remote()?)
}

/// `MPI_Comm_compare`.
pub fn comm_compare(comm1: &Communicator, comm2: &Communicator) -> Result<Comparison> {
    let remote = match (comm1.remote_group(), comm2.remote_group()) {
        (Some(one), Some(other)) => one.compare(other),
        (None, None) => Likeness::Identical,
        _ => Likeness::Unequal,
    };
    Ok(match comm1.group().compare(comm2.group()).max(remote) {
        Likeness::Identical if !std::ptr::eq(comm1, comm2) => Comparison::Congruent,
        likeness => likeness.into(),
    })
}

/// `MPI_Comm_dup`.
pub fn comm_dup(comm: Handle<Communicator>) -> Result<Handle<Communicator>> {
    let duplicate = Communicator { topology: comm.topology.clone(), ..comm.child(comm.dup()) }.handle();
    Holder::from(comm).copy_attributes(duplicate.into()).inspect_err(|_| duplicate.remove())?;
    Ok(duplicate)
}

/// `MPI_Comm_dup_with_info`.
pub fn comm_dup_with_info(comm: Handle<Communicator>, info: Hints) -> Result<Handle<Communicator>> {
    comm_dup(comm).inspect(|duplicate| duplicate.take_hints(&info))
}

/// `MPI_Comm_idup`. Duplicating sends nothing, so it is complete at once.
pub fn comm_idup(comm: Handle<Communicator>) -> Result<(Handle<Communicator>, RequestId)> {
    comm_idup_with_info(comm, Hints::default())
}

/// `MPI_Comm_idup_with_info`.
pub fn comm_idup_with_info(
    comm: Handle<Communicator>,
    info: Hints,
) -> Result<(Handle<Communicator>, RequestId)> {
    Ok((comm_dup_with_info(comm, info)?, comm.completed_request()?))
}

/// `MPI_Comm_free`.
pub fn comm_free(comm: Ptr<Handle<Communicator>>) -> Result<()> {
    release(comm.get_freeable()?)?;
    comm.clear()
}

/// Frees a communicator that is not predefined.
pub fn release(handle: Handle<Communicator>) -> Result<()> {
    Holder::from(handle).delete_attributes()?;
    handle.buffer.flush()?;
    events::comm_freed(&handle);
    Communicator::before_free(handle);
    handle.remove();
    Ok(())
}

/// `MPI_Comm_set_info`.
pub fn comm_set_info(comm: &Communicator, info: Hints) -> Result<()> {
    comm.take_hints(&info);
    Ok(())
}

/// `MPI_Comm_get_info`.
pub fn comm_get_info(comm: &Communicator) -> Result<Hints> {
    let kinds = memory_kinds(None);
    let defaults = ASSERTIONS.map(|key| (key, "false")).into_iter().chain([(MEMORY_KINDS, &*kinds)]);
    Ok(defaults.chain(lock(&comm.hints).iter()).collect())
}
