//! A stream socket between the leaders of two groups. Each message is sealed.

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

struct Stream {
    socket: Arc<OwnedFd>,
    session: Mutex<Session>,
}

impl Stream {
    fn swap(&self, ours: &[u8]) -> io::Result<Vec<u8>> {
        let foreign = || io::Error::other("it sent what no process of Tutti's would");
        let mut session = lock(&self.session);
        let mut len = [0; 8];
        transfer(&self.socket, &(ours.len() as u64).to_le_bytes(), &mut len, None)?;
        let len = usize::try_from(u64::from_le_bytes(len)).ok().filter(|&len| len <= FRAME_LIMIT);
        let len = len.ok_or_else(foreign)?;
        let mut theirs = vec![0; len + SEAL_BYTES];
        transfer(&self.socket, &session.seal(ours), &mut theirs, None)?;
        session.open(&theirs).map(Vec::from).map_err(|_| foreign())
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
    pub fn new(engine: &Arc<Engine>, socket: Arc<OwnedFd>, session: Session, class: Class) -> Self {
        let stream = Arc::new(Stream { socket, session: Mutex::new(session) });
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
