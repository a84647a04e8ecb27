//! Answering callers. Until one has proved the secret, it has a descriptor and a few bytes, and only for a while.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tutti_os::auth::Challenge;
use tutti_os::descriptors::{self, Shortage};
use tutti_os::sync::lock;

use super::dial::Dial;
use super::handshake::{Call, PROTOCOL, RESPONSE};
use super::mailbox::News;
use super::manager::{ConnectionManager, Lines};
use super::socket;
use crate::Error;

/// Past this many unproven callers the oldest is dropped. A rank that is dropped calls again.
const MOST_UNPROVEN: usize = 256;

impl Lines {
    /// Ending a connection makes it readable, and its handler then lets go of it.
    fn dismiss_oldest(&mut self) -> bool {
        self.unproven.pop_front().map(|(socket, _)| socket.shutdown(Shutdown::Both)).is_some()
    }

    pub fn dismiss_unproven(&mut self, patience: Duration) {
        while self.unproven.front().is_some_and(|(_, since)| since.elapsed() > patience) {
            self.dismiss_oldest();
        }
    }
}

impl ConnectionManager {
    pub(super) fn answer_on(self: &Arc<Self>, listener: TcpListener) -> io::Result<()> {
        tutti_os::fork::withhold(lock(&self.lines).spare.insert(listener.as_fd().try_clone_to_owned()?));
        let (manager, mut shortage) = (Arc::clone(self), Shortage::default());
        self.reactor.watch(listener, move |_, listener| {
            // A caller that can be neither answered nor turned away would wait for ever.
            if let Some(Err(error)) = shortage.retry_if_transient(manager.take_call(listener)) {
                lock(&manager.lines).mailboxes[0]
                    .post(News::Failure(Error(format!("cannot answer over TCP: {error}"))));
            }
            Continue(())
        })
    }

    /// Takes a caller off the listener's queue, or makes room to. It fails only for want of a descriptor.
    fn take_call(self: &Arc<Self>, listener: &TcpListener) -> io::Result<()> {
        match tutti_os::fork::accept_withheld(|| tutti_os::tcp::accept(listener)) {
            // A failure closes the connection, and the caller reports it.
            Ok(socket) => _ = self.greet(Arc::new(socket)),
            Err(error) if descriptors::is_exhaustion(&error) => {
                let lines = &mut *lock(&self.lines);
                if !lines.dismiss_oldest() {
                    lines.spare.take().ok_or(error)?;
                    let refusal = tutti_os::tcp::accept(listener).err();
                    lines.spare = listener.as_fd().try_clone_to_owned().ok();
                    return refusal.filter(descriptors::is_exhaustion).map_or(Ok(()), Err);
                }
            }
            Err(_) => {}
        }
        Ok(())
    }

    fn greet(self: &Arc<Self>, socket: Arc<TcpStream>) -> io::Result<()> {
        let challenge = Challenge::with_privacy(self.privacy, PROTOCOL, &self.identity().to_bytes())?;
        self.tuning.apply(&socket);
        socket::say(&socket, challenge.as_bytes())?;
        let (manager, mut call) = (Arc::clone(self), Vec::new());
        self.reactor
            .watch(Arc::clone(&socket), move |_, socket| manager.hear(socket, &challenge, &mut call))?;
        let lines = &mut *lock(&self.lines);
        lines.unproven.push_back((socket, Instant::now()));
        if lines.unproven.len() > MOST_UNPROVEN {
            lines.dismiss_oldest();
        }
        Ok(())
    }

    fn hear(&self, socket: &Arc<TcpStream>, challenge: &Challenge, message: &mut Vec<u8>) -> ControlFlow<()> {
        if let Ok(false) = socket::hear(socket, message, RESPONSE + self.privacy.added_bytes()) {
            return Continue(());
        }
        let lines = &mut *lock(&self.lines);
        lines.unproven.retain(|(caller, _)| !Arc::ptr_eq(caller, socket));
        let call = Call::verify(message, challenge, |job| self.directory.secret(job));
        if let Some((Call { caller, shard, host }, mut session)) =
            call.filter(|(call, _)| call.shard < lines.mailboxes.len())
        {
            let line = (self.directory.intern(caller), shard);
            // When two calls cross, both ends keep that of the lower identity.
            let is_crossed = lines.dials.get(&line).is_some_and(Dial::has_called) && self.identity() < caller;
            let accepted = !is_crossed && !lines.links.contains_key(&line);
            if socket::say(socket, &session.seal(&[accepted.into()])).is_ok() && accepted {
                self.link(lines, line, &host, socket, session);
            }
        }
        Break(())
    }
}
