//! Names that one user's processes on a host can all look up, whoever launched them.
//!
//! Each name is an abstract socket of its publisher, so it needs no server and no file, and it goes when the
//! publisher does. Both ends check that the other is the same user, because a port name carries a secret.

use std::collections::BTreeMap;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Mutex;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::net::{SocketFlags, accept_with};
use rustix::process::geteuid;
use tutti_codec::{FRAME_LIMIT, Inbox};
use tutti_os::descriptors::{self, Shortage};
use tutti_os::secret::{Secret, to_hex};
use tutti_os::socket::is_ours;
use tutti_os::sync::lock;

use super::connection::send;
use crate::job::{Error, Result};

/// How long a publisher that has been stopped can hold up a lookup.
const TIMEOUT: Duration = Duration::from_secs(5);

static PUBLISHED: Mutex<BTreeMap<String, (UnixListener, JoinHandle<()>)>> = Mutex::new(BTreeMap::new());

fn address(service: &str) -> io::Result<SocketAddr> {
    // Hashed only so that a name of any length fits.
    let digest = to_hex(&Secret::from_bytes([0; 32]).derive(service));
    SocketAddr::from_abstract_name(format!("tutti-name-{}-{digest}", geteuid().as_raw()))
}

pub(super) fn taken(service: &str) -> Error {
    Error(format!("the name `{service}` is already published"))
}

pub(crate) fn publish(service: &str, port: &str) -> Result<()> {
    let start = || {
        let listener = UnixListener::bind_addr(&address(service)?)?;
        let (served, port) = (listener.try_clone()?, port.to_owned());
        let server = tutti_os::thread::spawn_quiet("tutti-name", move || {
            let mut shortage = Shortage::default();
            loop {
                match shortage
                    .retry_if_transient(descriptors::open(|| accept_with(&served, SocketFlags::CLOEXEC)))
                {
                    // A caller that has hung up needs no answer.
                    Some(Ok(peer)) if is_ours(&peer) => _ = send(&UnixStream::from(peer), &port),
                    // The name has been unpublished.
                    Some(Err(error)) if error.kind() == io::ErrorKind::InvalidInput => return,
                    _ => {}
                }
            }
        })?;
        io::Result::Ok((listener, server))
    };
    let published = start().map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => taken(service),
        _ => Error(format!("cannot publish the name `{service}`: {error}")),
    })?;
    lock(&PUBLISHED).insert(service.into(), published);
    Ok(())
}

pub(crate) fn lookup(service: &str) -> Option<String> {
    let publisher = UnixStream::connect_addr(&address(service).ok()?).ok().filter(is_ours)?;
    publisher.set_read_timeout(Some(TIMEOUT)).ok()?;
    Inbox::default().receive(&publisher, FRAME_LIMIT).ok()
}

pub(crate) fn unpublish(service: &str) -> bool {
    let Some((listener, server)) = lock(&PUBLISHED).remove(service) else { return false };
    // Shutting the socket down makes the server's `accept` fail, and the name is free once it has returned.
    if rustix::net::shutdown(&listener, rustix::net::Shutdown::Both).is_ok() {
        let _ = server.join();
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_from_publish_until_unpublish_and_can_be_used_again() {
        let service = to_hex(&tutti_os::secret::random::<100>().unwrap());
        for port in ["first", "second"] {
            assert_eq!(lookup(&service), None);
            publish(&service, port).unwrap();
            assert!(publish(&service, "other").unwrap_err().0.contains("already published"));
            assert_eq!(lookup(&service).as_deref(), Some(port));
            assert!(unpublish(&service));
            assert!(!unpublish(&service));
        }
    }
}
