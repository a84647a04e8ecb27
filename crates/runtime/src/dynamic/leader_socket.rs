//! A stream socket between the leaders of two groups. Each message is sealed or encrypted.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use tutti_codec::FRAME_LIMIT;
use tutti_engine::{Class, Engine, Error, LeaderLink, Result};
use tutti_os::auth::{SEAL_BYTES, Session};
use tutti_os::noise::{Ciphers, encrypted_len};
use tutti_os::sync::lock;

use super::on_helper_thread;

/// Sends all of `outgoing` and fills `incoming`, both at once so that two ends that do so never block each other.
pub(super) fn transfer(
    socket: &OwnedFd,
    mut outgoing: &[u8],
    mut incoming: &mut [u8],
    deadline: Option<Instant>,
) -> io::Result<()> {
    let moved = |result: rustix::io::Result<usize>| match result {
        Ok(0) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the other end has closed")),
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        result => Ok(result?),
    };
    loop {
        let mut wanted = PollFlags::empty();
        if !outgoing.is_empty() {
            outgoing = &outgoing[moved(send(socket, outgoing, SendFlags::DONTWAIT | SendFlags::NOSIGNAL))?..];
        }
        if !incoming.is_empty() {
            let len = moved(recv(socket, &mut *incoming, RecvFlags::DONTWAIT).map(|(len, _)| len))?;
            incoming = &mut incoming[len..];
        }
        wanted.set(PollFlags::OUT, !outgoing.is_empty());
        wanted.set(PollFlags::IN, !incoming.is_empty());
        if wanted.is_empty() {
            return Ok(());
        }
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let left = left.and_then(|left| Timespec::try_from(left).ok());
        if poll(&mut [PollFd::new(socket, wanted)], left.as_ref()) == Ok(0) {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
}

/// What keeps others from changing the messages.
enum Protection {
    Sealed(Session),
    Encrypted(Ciphers),
}

struct Stream {
    socket: Arc<OwnedFd>,
    protection: Mutex<Protection>,
}

fn foreign() -> io::Error {
    io::Error::other("it sent what no process of Tutti's would")
}

impl Stream {
    /// Sends `ours`, and receives a message of `len` bytes.
    fn swap_known(&self, ours: &[u8], len: usize) -> io::Result<Vec<u8>> {
        let swap = |ours: Vec<u8>, len| {
            let mut theirs = vec![0; len];
            transfer(&self.socket, &ours, &mut theirs, None).map(|()| theirs)
        };
        match &mut *lock(&self.protection) {
            Protection::Sealed(session) => {
                let theirs = swap(session.seal(ours), len + SEAL_BYTES)?;
                session.open(&theirs).map(Vec::from).map_err(|_| foreign())
            }
            Protection::Encrypted(Ciphers { encryptor, decryptor }) => {
                decryptor.decrypt(&swap(encryptor.encrypt(ours), encrypted_len(len))?)
            }
        }
    }

    fn swap(&self, ours: &[u8]) -> io::Result<Vec<u8>> {
        let len = self.swap_known(&(ours.len() as u64).to_le_bytes(), size_of::<u64>())?;
        let len = len.try_into().ok().and_then(|len| usize::try_from(u64::from_le_bytes(len)).ok());
        self.swap_known(ours, len.filter(|&len| len <= FRAME_LIMIT).ok_or_else(foreign)?)
    }
}

/// One leader's end.
pub(super) struct LeaderSocket {
    engine: Arc<Engine>,
    stream: Arc<Stream>,
    /// The class of the error that a broken socket is.
    class: Class,
}

impl LeaderSocket {
    pub fn new(engine: &Arc<Engine>, socket: Arc<OwnedFd>, mut session: Session, class: Class) -> Self {
        let protection = session.take_ciphers().map_or(Protection::Sealed(session), Protection::Encrypted);
        let stream = Arc::new(Stream { socket, protection: Mutex::new(protection) });
        Self { engine: Arc::clone(engine), stream, class }
    }

    /// Over a socket that the user vouches for.
    pub fn plain(engine: &Arc<Engine>, socket: OwnedFd) -> Self {
        Self::new(engine, Arc::new(socket), Session::without_secret(), Class::Other)
    }
}

impl LeaderLink for LeaderSocket {
    async fn swap(&self, ours: &[u8]) -> Result<Vec<u8>> {
        let (stream, ours) = (Arc::clone(&self.stream), ours.to_vec());
        let theirs = on_helper_thread(&self.engine, move || stream.swap(&ours)).await?;
        theirs.map_err(|cause| Error::new(self.class, format_args!("lost the other group's root: {cause}")))
    }
}
