//! Unix sockets that carry whole messages and descriptors between one user's processes.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::descriptors;

/// The process at the other end of `socket`. Its pid is 0 if it has none in this process's namespace.
pub fn peer_credentials(socket: impl AsFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (socket, into) = (socket.as_fd().as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `peer` is writable for `len` bytes.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, into, &mut len) } {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Whether the other end of `socket` belongs to this process's user.
pub fn is_ours(socket: &impl AsFd) -> bool {
    peer_credentials(socket).is_ok_and(|peer| peer.uid == rustix::process::geteuid().as_raw())
}

/// Sends what it can of `bytes` on a Unix socket, and with the first of them a copy of `descriptor`.
pub fn send_with(socket: impl AsFd, bytes: &[u8], descriptor: Option<BorrowedFd<'_>>) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    Ok(retry_on_intr(|| net::sendmsg(&socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL))?)
}

/// Reads once from a Unix socket. Gives the length, and any descriptor that came along.
pub fn receive_with(socket: impl AsFd, into: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, flags) = (RecvAncillaryBuffer::new(&mut space), RecvFlags::CMSG_CLOEXEC);
    let received =
        retry_on_intr(|| net::recvmsg(&socket, &mut [IoSliceMut::new(into)], &mut control, flags))?;
    if received.flags.contains(net::ReturnFlags::CTRUNC) {
        return Err(descriptors::exhausted());
    }
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((received.bytes, descriptor))
}

fn socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | flags;
    descriptors::open_lasting(|| net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None))
}

/// Calls `act` with the address of `name`: a file in `folder` if there is one, and otherwise abstract.
fn with_address(
    name: &str,
    folder: Option<&Path>,
    act: impl Fn(&SocketAddrUnix) -> rustix::io::Result<()>,
) -> io::Result<()> {
    let Some(folder) = folder else { return Ok(act(&SocketAddrUnix::new_abstract_name(name.as_bytes())?)?) };
    if let Ok(address) = SocketAddrUnix::new(folder.join(name)) {
        return Ok(act(&address)?);
    }
    // An address holds 108 bytes, so a folder with a long path is reached through a descriptor.
    let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    Ok(act(&SocketAddrUnix::new(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()))?)?)
}

/// A socket that others connect to. Its file, if it has one, goes with it.
pub struct Listener {
    socket: OwnedFd,
    file: Option<PathBuf>,
}

impl Listener {
    /// Listens as `name`, on a file in `folder` if there is one, and otherwise in the abstract namespace.
    pub fn bind(name: &str, folder: Option<&Path>) -> io::Result<Self> {
        let socket = socket(SocketFlags::NONBLOCK)?;
        with_address(name, folder, |address| net::bind(&socket, address))?;
        let listener = Self { socket, file: folder.map(|folder| folder.join(name)) };
        net::listen(&listener.socket, i32::MAX)?;
        Ok(listener)
    }

    /// Takes a waiting connection, whose calls never block.
    pub fn accept(&self) -> io::Result<Connection> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        descriptors::open_lasting(|| net::accept_with(&self.socket, flags)).map(Connection)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(file) = &self.file {
            let _ = std::fs::remove_file(file);
        }
    }
}

/// One end of a connection.
pub struct Connection(OwnedFd);

impl Connection {
    /// Connects to a [`Listener`]. Calls on this end block.
    pub fn open(name: &str, folder: Option<&Path>) -> io::Result<Self> {
        let socket = socket(SocketFlags::empty())?;
        with_address(name, folder, |address| retry_on_intr(|| net::connect(&socket, address)))?;
        Ok(Self(socket))
    }

    /// Whether the other end belongs to this process's user, and its pid here, which is 0 if it has none here.
    pub fn peer(&self) -> io::Result<(bool, i32)> {
        let peer = peer_credentials(&self.0)?;
        Ok((peer.uid == rustix::process::geteuid().as_raw(), peer.pid))
    }

    /// Sends one message, and with it a copy of `descriptor`.
    pub fn send(&self, message: &[u8], descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
        send_with(&self.0, message, descriptor).map(drop)
    }

    /// Receives one message, cut to fit `into`, and its descriptor. A closed connection is an error.
    pub fn receive<'a>(&self, into: &'a mut [u8]) -> io::Result<(&'a [u8], Option<OwnedFd>)> {
        // The kernel would drop a descriptor for which there is no room, so room is made first.
        drop(descriptors::reserve());
        let (len, descriptor) = receive_with(&self.0, into)?;
        if len == 0 {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the other process closed the connection",
            ));
        }
        Ok((&into[..len], descriptor))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
