//! Calling a peer. Its addresses are tried in order, each soon after the last, and the first at which the right
//! rank answers wins.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tutti_os::auth::{Challenge, Session};
use tutti_os::sync::lock;

use super::handshake::{CHALLENGE, Call, PROTOCOL, REPLY};
use super::mailbox::News;
use super::manager::{ConnectionManager, Line, Lines};
use super::routes::{self, Listing};
use super::socket;
use crate::{Error, Result};

/// How often to go through the addresses, when a listener is there but hangs up.
const ROUNDS: u32 = 6;

struct Attempt {
    address: SocketAddr,
    socket: Arc<TcpStream>,
    since: Instant,
    heard: Vec<u8>,
    /// Present once the right rank has sent its challenge, and has been answered.
    call: Option<Session>,
}

/// A connection that is being made.
pub(super) struct Dial {
    listing: Listing,
    /// How many addresses have been tried in this round, and when the next is due.
    tried: usize,
    due: Instant,
    round: u32,
    deserves_another_round: bool,
    attempts: Vec<Attempt>,
    failures: Vec<String>,
}

impl Dial {
    /// How long an address has before the next is tried as well.
    pub const STAGGER: Duration = Duration::from_millis(100);

    /// Whether only the listener's answer is missing.
    pub fn has_called(&self) -> bool {
        self.attempts.iter().any(|attempt| attempt.call.is_some())
    }

    /// Ending a connection makes it readable, and its handler then lets go of it.
    pub fn hang_up_except(&self, kept: Option<&Arc<TcpStream>>) {
        for attempt in
            self.attempts.iter().filter(|it| !kept.is_some_and(|kept| Arc::ptr_eq(kept, &it.socket)))
        {
            let _ = attempt.socket.shutdown(Shutdown::Both);
        }
    }

    fn fail(&mut self, address: SocketAddr, error: &io::Error) {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        let hung_up = matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe);
        let hint = "it hung up, so it has another secret or no free descriptor (see `ulimit -n`)";
        self.failures.push(if hung_up {
            format!("{address}: {hint}")
        } else {
            format!("{address}: {error}")
        });
        self.deserves_another_round |= hung_up;
        self.due = Instant::now();
    }
}

impl ConnectionManager {
    /// Starts to connect `line`, unless that has been done from either end.
    pub(super) fn dial(self: &Arc<Self>, line: Line) -> Result<()> {
        let is_known = |lines: &Lines| lines.links.contains_key(&line) || lines.dials.contains_key(&line);
        if is_known(&lock(&self.lines)) {
            return Ok(());
        }
        let listing = Listing::decode(&self.directory.address(line.0, Self::KEY)?);
        let mut listing = listing.ok_or_else(|| Error("its address is malformed".into()))?;
        routes::rank(&mut listing.addresses, &self.interfaces, listing.host == self.listing.host);
        let lines = &mut *lock(&self.lines);
        if !is_known(lines) {
            let (due, attempts, failures) = (Instant::now(), Vec::new(), Vec::new());
            let dial =
                Dial { listing, tried: 0, due, round: 0, deserves_another_round: false, attempts, failures };
            if lines.dials.is_empty() {
                self.timer.set(Dial::STAGGER);
            }
            lines.dials.insert(line, dial);
            self.advance(lines, line);
        }
        Ok(())
    }

    /// Gives up the attempts whose host is silent, and starts those that are due.
    pub(super) fn advance_dials(self: &Arc<Self>, lines: &mut Lines) {
        // Once connected, an attempt waits for as long as the host answers: the peer may only be stopped.
        let is_hopeless = |it: &mut Attempt| {
            it.since.elapsed() > self.tuning.patience
                && (it.socket.peer_addr().is_err() || self.tuning.is_silent(&it.socket))
        };
        for dial in lines.dials.values_mut() {
            for attempt in dial.attempts.extract_if(.., is_hopeless).collect::<Vec<_>>() {
                let _ = attempt.socket.shutdown(Shutdown::Both);
                dial.fail(attempt.address, &io::Error::other("no answer"));
            }
        }
        lines
            .dials
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|line| self.advance(lines, line));
    }

    fn advance(self: &Arc<Self>, lines: &mut Lines, line: Line) {
        let Some(dial) = lines.dials.get_mut(&line).filter(|dial| !dial.has_called()) else { return };
        while let Some(&address) = dial.listing.addresses.get(dial.tried) {
            if Instant::now() < dial.due {
                return;
            }
            (dial.tried, dial.due) = (dial.tried + 1, Instant::now() + Dial::STAGGER);
            match self.attempt(line, address) {
                Ok(attempt) => dial.attempts.push(attempt),
                Err(error) => dial.fail(address, &error),
            }
        }
        if dial.deserves_another_round && dial.round + 1 < ROUNDS {
            dial.hang_up_except(None);
            dial.due = Instant::now() + Dial::STAGGER * (1 << dial.round) / 2;
            (dial.tried, dial.round, dial.deserves_another_round) = (0, dial.round + 1, false);
            dial.attempts.clear();
            dial.failures.clear();
        } else if dial.attempts.is_empty() {
            let why = format!(
                "cannot reach {} on {} over TCP ({}). If it is still running, check the firewall and \
                 btl_tcp_if_include",
                self.directory.describe(line.0),
                dial.listing.host,
                dial.failures.join("; ")
            );
            lines.dials.remove(&line);
            lines.mailboxes[line.1].post(News::Unreachable(line.0, Error(why)));
        }
    }

    fn attempt(self: &Arc<Self>, line: Line, address: SocketAddr) -> io::Result<Attempt> {
        let (socket, manager) = (Arc::new(self.tuning.connect(address)?), Arc::clone(self));
        self.reactor.watch(Arc::clone(&socket), move |_, socket| manager.resume(line, socket))?;
        Ok(Attempt { address, socket, since: Instant::now(), heard: Vec::new(), call: None })
    }

    /// Handles what has come on the socket of an attempt.
    fn resume(self: &Arc<Self>, line: Line, socket: &Arc<TcpStream>) -> ControlFlow<()> {
        let lines = &mut *lock(&self.lines);
        let Some(dial) = lines.dials.get_mut(&line) else { return Break(()) };
        let Some(at) = dial.attempts.iter().position(|it| Arc::ptr_eq(&it.socket, socket)) else {
            return Break(());
        };
        match self.converse(line, &mut dial.attempts[at]) {
            Ok(true) => {
                let host = dial.listing.host.clone();
                let session = dial.attempts[at].call.take().expect("the call has been made");
                self.link(lines, line, &host, socket, session);
            }
            Ok(false) => {
                if dial.has_called() {
                    dial.hang_up_except(Some(socket));
                    dial.attempts.retain(|it| it.call.is_some());
                }
                return Continue(());
            }
            Err(error) => {
                let attempt = dial.attempts.remove(at);
                dial.fail(attempt.address, &error);
                if attempt.call.is_some() {
                    (dial.tried, dial.deserves_another_round) = (dial.listing.addresses.len(), true);
                }
                self.advance(lines, line);
            }
        }
        Break(())
    }

    /// Takes the handshake as far as it can go. Returns whether the call has been accepted.
    fn converse(&self, (peer, shard): Line, attempt: &mut Attempt) -> io::Result<bool> {
        if !socket::hear(
            &attempt.socket,
            &mut attempt.heard,
            if attempt.call.is_some() { REPLY + self.privacy.added_bytes() } else { CHALLENGE },
        )? {
            return Ok(false);
        }
        let (heard, listener) = (std::mem::take(&mut attempt.heard), self.directory.identity(peer));
        if let Some(session) = &mut attempt.call {
            return match session.open(&heard)? {
                [1] => Ok(true),
                _ => Err(io::Error::other("it is making a connection of its own")),
            };
        }
        let call = Call { caller: self.identity(), shard, host: self.listing.host.clone() };
        let (response, session) =
            Challenge::parse_with_privacy(self.privacy, &heard, PROTOCOL, &listener.to_bytes())?
                .respond(&call.encode(), &self.directory.secret(listener.job))?;
        attempt.call = Some(session);
        socket::say(&attempt.socket, &response).map(|()| false)
    }
}
