//! Reaching the launcher's socket, and calls from many threads over one connection.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::SendFlags;
use tutti_codec::{FRAME_LIMIT, GREETING_LIMIT, Inbox, Message, encode, frame, receive_one};
use tutti_os::auth::Challenge;
use tutti_os::memory::SharedMemory;
use tutti_os::sync::lock;

use super::protocol::{Call, Contact, Hello, PROTOCOL, Reply, socket_name};

/// Calls `act` with a name for the socket file `path` that fits in a socket address, however deep it lies.
pub fn with_short_path<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if SocketAddr::from_pathname(path).is_err() => {
            let folder = File::open(folder)?;
            act(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => act(path),
    }
}

/// Connects to the launcher.
pub(super) fn dial(contact: &Contact) -> io::Result<UnixStream> {
    let address = SocketAddr::from_abstract_name(socket_name(&contact.secret, contact.node))?;
    let stream = UnixStream::connect_addr(&address).or_else(|error| match &contact.file {
        Some(file) => with_short_path(file, |file| UnixStream::connect(file)),
        None => Err(error),
    })?;
    tutti_os::fork::withhold(&stream);
    Ok(stream)
}

/// Runs the handshake, and gives the launcher's reply.
pub(super) fn authenticate(stream: &UnixStream, contact: &Contact, events: bool) -> io::Result<Vec<u8>> {
    let challenge: Vec<u8> = receive_one(stream, GREETING_LIMIT)?;
    let (response, mut session) = Challenge::parse(&challenge, PROTOCOL, &contact.node.to_le_bytes())?
        .respond(&encode(&Hello { id: contact.id, events }), &contact.secret)?;
    send(stream, &response)?;
    session.open(&receive_one::<Vec<u8>>(stream, FRAME_LIMIT)?).map(Vec::from)
}

/// Sends a whole message. The process is the user's, so a closed peer must not raise `SIGPIPE` in it.
pub(crate) fn send(stream: &UnixStream, message: &impl Message) -> io::Result<()> {
    let bytes = frame(message);
    if bytes.len() > FRAME_LIMIT {
        return Err(io::Error::other(format!("the message is over the limit of {FRAME_LIMIT} bytes")));
    }
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        rest = &rest[rustix::io::retry_on_intr(|| rustix::net::send(stream, rest, SendFlags::NOSIGNAL))?..];
    }
    Ok(())
}

/// A connection on which a long call, such as a fence, does not hold up those of other threads.
pub(super) struct Connection {
    stream: UnixStream,
    sending: Mutex<()>,
    next_tag: AtomicU32,
    received: Mutex<Received>,
    arrival: Condvar,
    /// The descriptors that have come with replies.
    descriptors: Mutex<VecDeque<OwnedFd>>,
}

struct Received {
    /// Missing while some thread reads for all of them.
    inbox: Option<Inbox>,
    replies: HashMap<u32, Reply>,
}

impl Connection {
    pub(super) fn new(stream: UnixStream) -> Self {
        Self {
            stream,
            sending: Mutex::new(()),
            next_tag: AtomicU32::new(0),
            received: Mutex::new(Received { inbox: Some(Inbox::default()), replies: HashMap::new() }),
            arrival: Condvar::new(),
            descriptors: Mutex::default(),
        }
    }

    /// Sends `call` without waiting, and gives its tag.
    pub(super) fn tell(&self, call: Call) -> io::Result<u32> {
        let tag = self.next_tag.fetch_add(1, Ordering::Relaxed);
        let _sending = lock(&self.sending);
        send(&self.stream, &(tag, call)).map(|()| tag)
    }

    /// Sends `call` and waits for its reply.
    pub(super) fn ask(&self, call: Call) -> io::Result<Reply> {
        let tag = self.tell(call)?;
        let mut received = lock(&self.received);
        loop {
            if let Some(reply) = received.replies.remove(&tag) {
                return Ok(reply);
            }
            let Some(mut inbox) = received.inbox.take() else {
                received = self.arrival.wait(received).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(received);
            let message = inbox.receive(self, FRAME_LIMIT);
            received = lock(&self.received);
            received.inbox = Some(inbox);
            self.arrival.notify_all();
            let (answered, reply) = message?;
            received.replies.insert(answered, reply);
        }
    }

    /// The memory that came with the oldest [`Reply::SharedTable`].
    pub(super) fn take_memory(&self) -> io::Result<SharedMemory> {
        let descriptor = lock(&self.descriptors).pop_front();
        descriptor.map(SharedMemory::from).ok_or_else(|| io::Error::other("its descriptor is missing"))
    }

    /// Waits for the launcher to close the connection, for at most `limit`.
    pub(super) fn await_close(&self, limit: Duration) {
        let (mut closed, limit) =
            ([PollFd::new(&self.stream, PollFlags::RDHUP)], Timespec::try_from(limit).ok());
        // The caller goes on in any case.
        let _ = rustix::io::retry_on_intr(|| poll(&mut closed, limit.as_ref()));
    }

    /// Tells the launcher that no more calls will come.
    pub(super) fn finish(&self) {
        // It can only fail if the launcher is gone already.
        let _ = self.stream.shutdown(std::net::Shutdown::Write);
    }
}

impl Read for &Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (len, descriptor) = tutti_os::socket::receive_with(&self.stream, buffer)?;
        lock(&self.descriptors).extend(descriptor);
        Ok(len)
    }
}
