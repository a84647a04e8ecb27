//! Spawning, and the communicator to a spawned job's parents.

use std::cell::Cell;
use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use tutti_engine::{Class, Comm, Context, Rank, Result, error};
use tutti_runtime::{FinalizeBarrier, Program};

use super::instance;
use crate::arguments::{Lazy, Ptr};
use crate::communicators::Communicator;
use crate::errors::codes;
use crate::handle::Handle;
use crate::holder::Common;
use crate::info::Hints;

/// A list of strings that ends with a null pointer, or is one itself.
type Argv<'a> = Ptr<Option<&'a CStr>>;

/// The id of the parents' communicator, and its context, since ids are used again.
static PARENT: OnceLock<(u32, Context)> = OnceLock::new();

/// Gives the communicator to the parents its handle.
pub(crate) fn adopt(comm: Arc<Comm>, finalize_barrier: Arc<FinalizeBarrier>) {
    let parent = Communicator {
        finalize_barrier: Some(finalize_barrier),
        ..Communicator::new(comm, Common::named("MPI_COMM_PARENT"))
    };
    let handle = parent.quiet_handle();
    PARENT.get_or_init(|| (handle.id(), handle.context()));
}

/// `MPI_Comm_get_parent`.
pub fn comm_get_parent() -> Result<Option<Handle<Communicator>>> {
    instance()?;
    let live = |&(id, context)| Handle::<Communicator>::find(id).filter(|comm| comm.context() == context);
    Ok(PARENT.get().and_then(live))
}

fn bytes(text: &CStr) -> OsString {
    OsStr::from_bytes(text.to_bytes()).into()
}

fn program(command: &CStr, argv: Option<Argv>, count: u32, info: &Hints) -> Result<Program> {
    let mut args = Vec::new();
    if let Some(argv) = argv.filter(|argv| !argv.is_null()) {
        while let Some(argument) = argv.get_at(args.len())? {
            args.push(bytes(argument));
        }
    }
    let variable = |line: &str| {
        let pair = line.split_once('=').map(|(name, value)| (name.into(), value.into()));
        pair.ok_or_else(|| error!(InfoValue, "env has the line `{line}`, which is not NAME=VALUE"))
    };
    let lines = info.get("env").unwrap_or_default().lines().filter(|line| !line.is_empty());
    let handler = info.get("mpi_initial_errhandler");
    let handler =
        handler.map(|name| Ok(("TUTTI_MCA_mpi_initial_errhandler".into(), name.to_lowercase().into())));
    let mut program = Program {
        command: bytes(command),
        args,
        count,
        env: lines.map(variable).chain(handler).collect::<Result<_>>()?,
        wdir: info.get("wdir").map(Into::into),
        host: info.get("host").map(Into::into),
        path: info.get("path").map(Into::into),
    };
    let is_taken = |key: &str| ["env", "mpi_initial_errhandler", "wdir", "host", "path"].contains(&key);
    info.iter().filter(|(key, _)| !is_taken(key)).for_each(|(key, value)| program.add_info(key, value));
    Ok(program)
}

fn spawn(
    comm: &Communicator,
    root: Rank,
    errcodes: Ptr<i32>,
    programs: impl FnOnce() -> Result<Vec<Program>>,
) -> Result<Handle<Communicator>> {
    // After a failure, only the root knows how many codes there is room for.
    let asked = Cell::new(0);
    let count = |programs: &Vec<Program>| asked.set(programs.iter().map(|it| it.count as usize).sum());
    let children = instance()?.spawn(comm, root, || programs().inspect(count));
    let (code, count) = match &children {
        Ok(children) => (0, children.peers().size()),
        Err(_) => (codes::of_class(Class::Spawn), asked.get()),
    };
    if !errcodes.is_null() {
        errcodes.write(std::iter::repeat_n(code, count))?;
    }
    Ok(comm.child(children?).tied().handle())
}

/// `MPI_Comm_spawn`.
pub fn comm_spawn(
    command: Lazy<&CStr>,
    argv: Argv,
    maxprocs: Lazy<u32>,
    info: Lazy<Hints>,
    root: Rank,
    comm: &Communicator,
    errcodes: Ptr<i32>,
) -> Result<Handle<Communicator>> {
    spawn(comm, root, errcodes, || {
        Ok(vec![program(command.get()?, Some(argv), maxprocs.get()?, &info.get()?)?])
    })
}

/// `MPI_Comm_spawn_multiple`.
pub fn comm_spawn_multiple(
    count: Lazy<usize>,
    commands: Ptr<&CStr>,
    argv: Ptr<Argv>,
    maxprocs: Ptr<u32>,
    info: Ptr<Hints>,
    root: Rank,
    comm: &Communicator,
    errcodes: Ptr<i32>,
) -> Result<Handle<Communicator>> {
    let one = |index| {
        let argv = (!argv.is_null()).then(|| argv.get_at(index)).transpose()?;
        program(commands.get_at(index)?, argv, maxprocs.get_at(index)?, &info.get_at(index)?)
    };
    spawn(comm, root, errcodes, || (0..count.get()?).map(one).collect())
}
