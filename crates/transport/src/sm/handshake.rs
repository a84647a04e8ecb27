//! The handshake in which two ranks on a node prove the job's secret and swap segments.
//!
//! ```text
//! caller                                   listener (on its I/O thread)
//!                                    <-    challenge              \
//!   response, which claims identity  ->                            | see `tutti_os::auth`
//!                                    <-    reply, which is empty  /
//!   offer, descriptor                ->
//!                                    <-    offer, descriptor; or with no descriptor, why not
//! ```
//!
//! A rank whose doorbell is in a node's segment that the other lacks sends its index and that descriptor before its
//! offer. In place of an offer, a caller may ask the node's first rank for that segment.
//!
//! Ranks of one job then hang up. Those of different jobs keep the connection, whose end tells each that the other
//! has ended.

use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};

use tutti_os::auth::{Challenge, Protocol};
use tutti_os::descriptors::{self, Shortage};
use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;
use tutti_os::secret::to_hex;
use tutti_os::socket::{Connection, Listener};

use super::node::{Node, Offer};
use super::node_segment::NodeSegment;
use super::segment::Layout;
use crate::{Error, Identity, PeerId, Result};

/// Changes whenever the handshake, the segment's layout or the engine's frames do.
const PROTOCOL: Protocol = b"tutti-03";
/// No message of the handshake is longer.
const LONGEST: usize = 512;
/// Asks for the node's segment.
const NODE_SEGMENT: &[u8] = b"node segment";

fn socket_name(identity: Identity) -> String {
    format!("tutti-{}-{}", to_hex(&identity.job), identity.rank)
}

fn malformed() -> io::Error {
    io::Error::other("its handshake is malformed")
}

fn take<const N: usize>(message: &mut &[u8]) -> io::Result<[u8; N]> {
    let (first, rest) = message.split_first_chunk().ok_or_else(malformed)?;
    *message = rest;
    Ok(*first)
}

impl Offer {
    fn encode(&self) -> Vec<u8> {
        let Layout { pool, ring } = self.layout;
        let numbers = [pool, ring, self.slot, self.fenced.into()].map(|n| (n as u32).to_le_bytes());
        [numbers.as_flattened(), &self.cookie_address.to_le_bytes(), &self.cookie].concat()
    }

    fn decode(mut message: &[u8]) -> io::Result<Self> {
        let mut number = || take(&mut message).map(|bytes| u32::from_le_bytes(bytes) as usize);
        let layout = Layout { pool: number()?, ring: number()? };
        let (slot, fenced) = (number()?, number()? != 0);
        let (cookie_address, cookie) = (u64::from_le_bytes(take(&mut message)?), take(&mut message)?);
        layout
            .is_valid()
            .then_some(Self { layout, slot, fenced, cookie_address, cookie })
            .ok_or_else(malformed)
    }
}

/// A message that follows the proofs.
enum Received {
    AsksForNodeSegment,
    Bell(Bell),
    Offer(Offer, OwnedFd),
}

impl Received {
    fn from(connection: &Connection) -> io::Result<Self> {
        match connection.receive(&mut [0; LONGEST])? {
            (NODE_SEGMENT, None) => Ok(Self::AsksForNodeSegment),
            (why, None) => Err(refusal(why)),
            (message, Some(memory)) => Ok(match message.try_into().map(u32::from_le_bytes) {
                Ok(index) => Self::Bell(NodeSegment::map_bell(&memory.into(), index as usize)?),
                Err(_) => Self::Offer(Offer::decode(message)?, memory),
            }),
        }
    }
}

fn refusal(why: &[u8]) -> io::Error {
    io::Error::other(format!("it says: {}", String::from_utf8_lossy(why)))
}

/// How far the listener has got with one caller.
enum Stage {
    /// It holds a place for the caller's descriptor.
    Challenged(Challenge, OwnedFd),
    Proven(PeerId, OwnedFd, Option<Bell>),
    /// It is linked with this process of another job.
    Linked(PeerId),
}

impl Node {
    fn identity(&self) -> Identity {
        self.directory.identity(self.directory.me())
    }

    /// Answers peers on `reactor`'s thread, for as long as that runs. If it cannot take a call, the caller would wait
    /// for ever, so it calls `fatal`.
    pub fn listen(self: &Arc<Self>, reactor: &Arc<Reactor>, fatal: fn(&str) -> !) -> Result<()> {
        self.reactor.get_or_init(|| Arc::downgrade(reactor));
        let listen = |folder| {
            let (node, mut shortage) = (Arc::clone(self), Shortage::default());
            let listener = Listener::bind(&socket_name(self.identity()), folder)?;
            reactor.watch(listener, move |reactor, listener| {
                if let Some(Err(error)) = shortage.retry_if_transient(node.accept(reactor, listener)) {
                    fatal(&format!("cannot answer another rank on this node: {error}"));
                }
                ControlFlow::Continue(())
            })
        };
        listen(None).map_err(|error| Error(format!("cannot listen for the ranks on this node: {error}")))?;
        let Some(folder) = self.folder.as_deref() else { return Ok(()) };
        listen(Some(folder)).map_err(|error| {
            Error(format!("cannot make a socket in tmpdir_base, {}: {error}", folder.display()))
        })
    }

    fn accept(self: &Arc<Self>, reactor: &Reactor, listener: &Listener) -> io::Result<()> {
        use io::ErrorKind::{ConnectionAborted, Interrupted, WouldBlock};
        let place = descriptors::reserve()?;
        let connection = match tutti_os::fork::accept_withheld(|| listener.accept()) {
            Err(error) if matches!(error.kind(), WouldBlock | Interrupted | ConnectionAborted) => {
                return Ok(());
            }
            accepted => accepted?,
        };
        let (true, pid) = connection.peer()? else { return Ok(()) };
        let challenge = Challenge::new(PROTOCOL, &self.identity().to_bytes())?;
        if connection.send(challenge.as_bytes(), None).is_err() {
            // The caller has gone, or reports that this side hung up.
            return Ok(());
        }
        let (node, mut stage) = (Arc::clone(self), Some(Stage::Challenged(challenge, place)));
        reactor.watch(connection, move |_, connection| {
            // A failure closes the connection, and the caller reports it.
            stage = stage.take().and_then(|stage| node.answer(connection, pid, stage).ok()?);
            if stage.is_some() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
    }

    /// Handles what has come from a caller. Gives the next stage, unless it is time to hang up.
    fn answer(&self, connection: &Connection, pid: i32, stage: Stage) -> io::Result<Option<Stage>> {
        match stage {
            Stage::Challenged(challenge, place) => {
                Ok(Some(Stage::Proven(self.authenticate(connection, &challenge)?, place, None)))
            }
            Stage::Proven(peer, place, bell) => {
                drop(place);
                let next = self.serve(connection, pid, peer, bell);
                next.inspect_err(|error| _ = connection.send(error.to_string().as_bytes(), None))
            }
            Stage::Linked(peer) => {
                self.unlink(peer);
                Ok(None)
            }
        }
    }

    /// Answers the caller's response, and says who the caller is.
    fn authenticate(&self, connection: &Connection, challenge: &Challenge) -> io::Result<PeerId> {
        let mut buffer = [0; LONGEST];
        let (response, _) = connection.receive(&mut buffer)?;
        let secret_for = |claim: &[u8]| Some(self.directory.secret(*claim.first_chunk()?));
        let Some((mut claim, mut session)) = challenge.verify(response, secret_for) else {
            // A reply with no MAC tells the caller that the two have different secrets.
            return connection.send(&[0], None).and(Err(io::ErrorKind::PermissionDenied.into()));
        };
        connection.send(&session.seal(&[]), None)?;
        Ok(self.directory.intern(Identity::from_bytes(take(&mut claim)?)))
    }

    /// Answers a later message.
    fn serve(
        &self,
        connection: &Connection,
        pid: i32,
        peer: PeerId,
        bell: Option<Bell>,
    ) -> io::Result<Option<Stage>> {
        let is_in_other_job = self.directory.is_in_other_job(peer);
        match Received::from(connection)? {
            Received::AsksForNodeSegment if is_in_other_job => Err(malformed()),
            Received::AsksForNodeSegment => {
                connection.send(NODE_SEGMENT, Some(self.node_memory()?)).map(|()| None)
            }
            Received::Bell(bell) => Ok(Some(Stage::Proven(peer, descriptors::reserve()?, Some(bell)))),
            Received::Offer(offer, memory) => {
                self.link(peer, offer, &memory.into(), bell, pid)?;
                self.send_offer(connection, peer)?;
                Ok(is_in_other_job.then_some(Stage::Linked(peer)))
            }
        }
    }

    fn send_offer(&self, connection: &Connection, peer: PeerId) -> io::Result<()> {
        let (offer, memory) = self.offer(peer)?;
        if let Some((segment, index)) =
            self.attached(self.directory.me()).filter(|_| self.attached(peer).is_none())
        {
            connection.send(&(index as u32).to_le_bytes(), Some(segment.memory.as_fd()))?;
        }
        connection.send(&offer.encode(), Some(memory))
    }

    /// Gets the memory of the node's segment from the node's `first` rank.
    pub(super) fn fetch_node_memory(&self, first: PeerId) -> io::Result<OwnedFd> {
        let connection = self.call(self.directory.identity(first))?;
        self.prove_secret(first, &connection)?;
        connection.send(NODE_SEGMENT, None)?;
        let mut buffer = [0; LONGEST];
        let (why, memory) = connection.receive(&mut buffer)?;
        memory.ok_or_else(|| refusal(why))
    }

    /// Calls on `peer`, and returns once the two are linked.
    pub(super) fn meet(self: &Arc<Self>, peer: PeerId) -> io::Result<()> {
        let (listener, mut shortage) = (self.directory.identity(peer), Shortage::default());
        let (place, connection) = loop {
            let opened = descriptors::reserve().and_then(|place| Ok((place, self.call(listener)?)));
            if let Some(opened) = shortage.retry_if_transient(opened) {
                break opened?;
            }
        };
        self.shake_hands(peer, &connection, place)?;
        let reactor =
            self.reactor.get().and_then(Weak::upgrade).filter(|_| self.directory.is_in_other_job(peer));
        let node = Arc::clone(self);
        reactor.map_or(Ok(()), |reactor| {
            reactor.watch(connection, move |_, _| {
                node.unlink(peer);
                ControlFlow::Break(())
            })
        })
    }

    fn call(&self, listener: Identity) -> io::Result<Connection> {
        let name = socket_name(listener);
        let opened = Connection::open(&name, None).or_else(|error| match self.folder.as_deref() {
            Some(folder) => Connection::open(&name, Some(folder)),
            None => Err(error),
        });
        opened.map_err(|error| match error.kind() {
            io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => io::Error::other(format!(
                "{error}, so it has ended or is out of sight; ranks in separate containers must share the host's \
                 network, or a folder named by the setting tmpdir_base"
            )),
            _ => error,
        })
    }

    /// The caller's side of the proofs. Gives the listener's pid.
    fn prove_secret(&self, peer: PeerId, connection: &Connection) -> io::Result<i32> {
        let (caller, listener) = (self.identity(), self.directory.identity(peer));
        let (same_user, pid) = connection.peer()?;
        if !same_user {
            return Err(io::Error::other("it runs as another user (with podman, pass --userns=keep-id)"));
        }
        let mut buffer = [0; LONGEST];
        let (response, mut session) =
            Challenge::parse(connection.receive(&mut buffer)?.0, PROTOCOL, &listener.to_bytes())?
                .respond(&caller.to_bytes(), &self.directory.secret(listener.job))?;
        connection.send(&response, None)?;
        session.open(connection.receive(&mut buffer)?.0)?;
        Ok(pid)
    }

    /// The caller's side of it all. `place` is held for the listener's descriptor.
    fn shake_hands(&self, peer: PeerId, connection: &Connection, place: OwnedFd) -> io::Result<()> {
        let (pid, mut bell) = (self.prove_secret(peer, connection)?, None);
        self.send_offer(connection, peer)?;
        drop(place);
        loop {
            match Received::from(connection)? {
                Received::AsksForNodeSegment => return Err(malformed()),
                Received::Bell(sent) => bell = Some(sent),
                Received::Offer(offer, memory) => return self.link(peer, offer, &memory.into(), bell, pid),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fuzzed_offer_maps_only_memory_that_is_there() {
        use super::super::segment::{Front, Slot};
        let layout = Layout { pool: 1 << 18, ring: 1 << 16 };
        let memory = tutti_os::memory::SharedMemory::new("test", layout.slot_offset(2)).unwrap();
        let offer = Offer { layout, slot: 1, fenced: true, cookie_address: 8, cookie: [1; 16] };
        tutti_fuzz::Fuzzer::new([offer.encode()]).run(|message| {
            Offer::decode(message).is_ok_and(|Offer { layout, slot, .. }| {
                Front::map(&memory, layout).is_ok() & Slot::map(&memory, layout, slot).is_ok()
            })
        });
    }
}
