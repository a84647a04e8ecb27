//! Sessions and their process sets.

use tutti_engine::{Result, error};

use crate::abi::constants::ThreadLevel;
use crate::abi::{Kind, Named};
use crate::arguments::{Ptr, TextOut};
use crate::duties::Duty;
use crate::errors::Errhandler;
use crate::groups::{Group, Origin};
use crate::handle::Handle;
use crate::holder::{Common, holder};
use crate::info::{Hints, MEMORY_KINDS, memory_kinds};
use crate::send_buffer::Slot;

const PROCESS_SETS: &[&str] = &tutti_runtime::Session::PROCESS_SETS;

/// What an `MPI_Session` names.
pub struct Session {
    /// What the session has in common with other objects.
    pub common: Common,
    /// Its buffer for buffered sends, which its groups and communicators share.
    pub buffer: Slot,
    session: tutti_runtime::Session,
}

holder!(Session, Session);

/// `MPI_Session_init`. Whatever level of threads is asked for, the highest is provided.
pub fn session_init(info: Hints, errhandler: &Errhandler) -> Result<Handle<Session>> {
    errhandler.require_for(Kind::Session)?;
    let is_level = |name| ThreadLevel::ALL.iter().any(|level| level.1 == name);
    if let Some(level) = info.get("thread_level").filter(|&level| !is_level(level)) {
        return Err(error!(
            InfoValue,
            "thread_level is `{level}`, and not a name such as MPI_THREAD_MULTIPLE"
        ));
    }
    crate::forked::guard();
    let session = tutti_runtime::Session::init()?;
    Duty::Hold.set(true);
    // Asking for a kind loads its driver, after which it is reported.
    memory_kinds(info.get(MEMORY_KINDS));
    Duty::Observe.set(tutti_observer::is_on());
    Ok(Handle::new(Session {
        common: Common::with_handler(&errhandler.handler),
        buffer: Slot::default(),
        session,
    }))
}

/// `MPI_Session_finalize`.
pub fn session_finalize(session: Ptr<Handle<Session>>) -> Result<()> {
    let handle = session.get()?;
    handle.buffer.detach()?;
    handle.session.finalize();
    session.free()
}

/// `MPI_Session_get_info`.
pub fn session_get_info() -> Result<Hints> {
    Ok([("thread_level", ThreadLevel::Multiple.name()), (MEMORY_KINDS, &memory_kinds(None))]
        .into_iter()
        .collect())
}

/// `MPI_Session_set_info`. A session has no hint that can change, and hints may be ignored.
pub fn session_set_info() -> Result<()> {
    Ok(())
}

/// `MPI_Session_get_num_psets`.
pub fn session_get_num_psets() -> Result<usize> {
    Ok(PROCESS_SETS.len())
}

/// `MPI_Session_get_nth_pset`.
pub fn session_get_nth_pset(n: usize, pset_len: Ptr<usize>, pset_name: TextOut) -> Result<()> {
    pset_len.require(1)?;
    let name = PROCESS_SETS.get(n);
    let name =
        name.ok_or_else(|| error!(Arg, "n is {n}, but there are {} process sets", PROCESS_SETS.len()))?;
    pset_name.write_sized(name, pset_len)
}

/// `MPI_Session_get_pset_info`.
pub fn session_get_pset_info(session: &Session, pset_name: String) -> Result<Hints> {
    Ok([("mpi_size", session.session.process_set(&pset_name)?.size())].into_iter().collect())
}

/// `MPI_Group_from_session_pset`.
pub fn group_from_session_pset(session: &Session, pset_name: String) -> Result<Handle<Group>> {
    let origin = Origin {
        buffer: session.buffer.clone(),
        finalize_barriers: session.session.finalize_barriers.clone(),
    };
    Group { members: session.session.process_set(&pset_name)?, session: Some(origin) }.handle()
}
