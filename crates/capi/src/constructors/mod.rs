//! Communicator constructors.

pub mod hardware;

use std::sync::Arc;

use tutti_engine::{Bridge, Comm, Rank, Result, Tag, error};

use crate::arguments::Lazy;
use crate::communicators::Communicator;
use crate::errors::Errhandler;
use crate::groups::Group;
use crate::handle::Handle;
use crate::holder::Common;
use crate::info::Hints;
use crate::instance::not_running;

/// A new communicator, or `MPI_COMM_NULL`.
type Made = Result<Option<Handle<Communicator>>>;

fn child(parent: &Communicator, comm: Option<Arc<Comm>>) -> Option<Handle<Communicator>> {
    comm.map(|comm| parent.child(comm).handle())
}

/// `MPI_Comm_split`.
pub fn comm_split(comm: &Communicator, color: Option<u32>, key: i32) -> Made {
    Ok(child(comm, comm.engine().block_on(comm.split(color, key))?))
}

/// `MPI_Comm_create`.
pub fn comm_create(comm: &Communicator, group: &Group) -> Made {
    Ok(child(comm, comm.engine().block_on(comm.create(group))?))
}

/// `MPI_Comm_create_group`.
pub fn comm_create_group(comm: &Communicator, group: &Group, tag: Tag) -> Made {
    Ok(child(comm, comm.engine().block_on(comm.create_group(group, tag))?))
}

/// `MPI_Intercomm_create`.
pub fn intercomm_create(
    local_comm: &Communicator,
    local_leader: Rank,
    peer_comm: Lazy<&Communicator>,
    remote_leader: Lazy<Rank>,
    tag: Lazy<Tag>,
) -> Result<Handle<Communicator>> {
    let bridge = || Bridge::new(peer_comm.get()?, remote_leader.get()?, tag.get()?);
    let comm = local_comm.engine().block_on(local_comm.intercomm_create(local_leader, bridge))?;
    Ok(local_comm.child(comm).tied().handle())
}

/// `MPI_Intercomm_merge`.
pub fn intercomm_merge(intercomm: &Communicator, high: bool) -> Result<Handle<Communicator>> {
    Ok(intercomm.child(intercomm.engine().block_on(intercomm.merge(high))?).handle())
}

/// The communicator that counts those made from groups.
fn founder() -> Result<Arc<Comm>> {
    Ok(tutti_runtime::instance().ok_or_else(|| not_running("this function"))?.own().clone())
}

/// A communicator with no parent, in the session of `group`.
fn orphan(comm: Arc<Comm>, group: &Group, info: &Hints, errhandler: &Errhandler) -> Handle<Communicator> {
    let comm = Communicator::new(comm, Common::with_handler(&errhandler.handler));
    comm.take_hints(info);
    Communicator { session: group.session.clone(), ..comm }.tied().handle()
}

/// `MPI_Comm_create_from_group`.
pub fn comm_create_from_group(
    group: &Group,
    stringtag: String,
    info: Hints,
    errhandler: &Errhandler,
) -> Made {
    let founder = founder()?;
    match founder.engine().block_on(founder.create_from_group(group, &stringtag))? {
        None if group.size() > 0 => Err(error!(Group, "group does not have this process")),
        comm => Ok(comm.map(|comm| orphan(comm, group, &info, errhandler))),
    }
}

/// `MPI_Intercomm_create_from_groups`.
pub fn intercomm_create_from_groups(
    local_group: &Group,
    local_leader: Rank,
    remote_group: Lazy<&Group>,
    remote_leader: Lazy<Rank>,
    stringtag: String,
    info: Hints,
    errhandler: &Errhandler,
) -> Made {
    if local_group.size() == 0 {
        return Ok(None);
    }
    let (founder, remote) = (founder()?, || Ok((remote_group.get()?.members.clone(), remote_leader.get()?)));
    let comm = founder.intercomm_from_groups((local_group, local_leader), remote, &stringtag);
    Ok(Some(orphan(founder.engine().block_on(comm)?, local_group, &info, errhandler)))
}
