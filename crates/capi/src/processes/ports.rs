//! Ports, published names, and joining over a socket.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use tutti_engine::{Class, Error, Rank, Result, error};

use super::instance;
use crate::abi::constants::MAX_PORT_NAME;
use crate::arguments::{Lazy, TextOut};
use crate::communicators::Communicator;
use crate::handle::Handle;
use crate::holder::Common;
use crate::info::Hints;

/// The arguments that only the root has: the port, and the info key `timeout` in seconds.
fn at_root(port_name: &Lazy<String>, info: &Lazy<Hints>) -> Result<(String, Option<Duration>)> {
    let seconds = |text: &str| {
        let limit = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        limit.ok_or_else(|| error!(InfoValue, "timeout is `{text}`, which is not a number of seconds"))
    };
    Ok((port_name.get()?, info.get()?.get("timeout").map(seconds).transpose()?))
}

/// `MPI_Open_port`.
pub fn open_port(port_name: TextOut) -> Result<()> {
    // This fails on a null pointer before there is a port to lose.
    port_name.write("", 1)?;
    port_name.write_within(instance()?.open_port()?, MAX_PORT_NAME).map(drop)
}

/// `MPI_Close_port`.
pub fn close_port(port_name: String) -> Result<()> {
    instance()?.close_port(&port_name)
}

/// `MPI_Comm_accept`.
pub fn comm_accept(
    port_name: Lazy<String>,
    info: Lazy<Hints>,
    root: Rank,
    comm: &Communicator,
) -> Result<Handle<Communicator>> {
    Ok(comm.child(instance()?.accept(comm, root, || at_root(&port_name, &info))?).tied().handle())
}

/// `MPI_Comm_connect`.
pub fn comm_connect(
    port_name: Lazy<String>,
    info: Lazy<Hints>,
    root: Rank,
    comm: &Communicator,
) -> Result<Handle<Communicator>> {
    Ok(comm.child(instance()?.connect(comm, root, || at_root(&port_name, &info))?).tied().handle())
}

/// `MPI_Comm_join`.
pub fn comm_join(fd: u32) -> Result<Handle<Communicator>> {
    // SAFETY: the caller in C promises an open socket, and it is not -1.
    let joined = instance()?.join(unsafe { BorrowedFd::borrow_raw(fd.cast_signed()) })?;
    let own = Handle::<Communicator>::named("MPI_COMM_SELF");
    let common = own.map_or_else(|_| Common::default(), |own| own.common.child());
    Ok(Communicator::new(joined, common).tied().handle())
}

/// `MPI_Publish_name`.
pub fn publish_name(service_name: String, port_name: String) -> Result<()> {
    instance()?.job().publish(&service_name, &port_name).map_err(|cause| Error::new(Class::Service, cause))
}

fn lookup(service: &str) -> Result<Option<String>> {
    instance()?.job().lookup(service).map_err(|cause| Error::new(Class::Other, cause))
}

/// `MPI_Lookup_name`.
pub fn lookup_name(service_name: String, port_name: TextOut) -> Result<()> {
    let port = lookup(&service_name)?.ok_or_else(|| error!(Name, "`{service_name}` is not published"))?;
    port_name.write_within(port, MAX_PORT_NAME).map(drop)
}

/// `MPI_Unpublish_name`.
pub fn unpublish_name(service_name: String) -> Result<()> {
    match instance()?.job().unpublish(&service_name) {
        Ok(true) => Ok(()),
        Ok(false) => Err(error!(Service, "`{service_name}` has not been published by this job")),
        Err(cause) => Err(Error::new(Class::Service, cause)),
    }
}
