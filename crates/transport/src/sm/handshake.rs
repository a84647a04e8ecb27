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
//! Ranks of one job then hang up. Those of different jobs keep the connection, whose end tells each that the other
//! has ended.

use std::io;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use tutti_os::auth::{Challenge, Protocol};
use tutti_os::descriptors::{self, Shortage};
use tutti_os::reactor::Reactor;
use tutti_os::secret::to_hex;
use tutti_os::socket::{Connection, Listener};

use super::node::{Node, Offer};
use super::segment::Layout;
use crate::{Error, Identity, PeerId, Result};

/// Changes whenever the handshake, the segment's layout or the engine's frames do.
const PROTOCOL: Protocol = b"tutti-03";
/// No message of the handshake is longer.
const LONGEST: usize = 512;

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

/// How far the listener has got with one caller.
enum Stage {
    /// It holds a place for the caller's descriptor.
    Challenged(Challenge, OwnedFd),
    Proven(PeerId, OwnedFd),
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
                if let Some(Err(error)) = shortage.bear(node.accept(reactor, listener)) {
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
        let connection = match listener.accept() {
            Err(error) if matches!(error.kind(), WouldBlock | Interrupted | ConnectionAborted) => {
                return Ok(());
            }
            accepted => accepted?,
        };
        let (true, pid) = connection.peer()? else { return Ok(()) };
        let challenge = Challenge::new(PROTOCOL, &self.identity().to_bytes())?;
        // If the caller has gone, the next read says so.
        let _ = connection.send(challenge.as_bytes(), None);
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
                Ok(Some(Stage::Proven(self.authenticate(connection, &challenge)?, place)))
            }
            Stage::Proven(peer, place) => {
                drop(place);
                let linked = self.swap_offers(connection, pid, peer);
                linked.inspect_err(|error| _ = connection.send(error.to_string().as_bytes(), None))?;
                Ok(self.directory.is_in_other_job(peer).then_some(Stage::Linked(peer)))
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

    /// Answers its offer.
    fn swap_offers(&self, connection: &Connection, pid: i32, peer: PeerId) -> io::Result<()> {
        let mut buffer = [0; LONGEST];
        let (message, descriptor) = connection.receive(&mut buffer)?;
        self.link(peer, Offer::decode(message)?, &descriptor.ok_or_else(malformed)?.into(), pid)?;
        let (offer, memory) = self.offer(peer)?;
        connection.send(&offer.encode(), Some(memory))
    }

    /// Calls on `peer`, and returns once the two are linked.
    pub(super) fn meet(self: &Arc<Self>, peer: PeerId) -> io::Result<()> {
        let (listener, mut shortage) = (self.directory.identity(peer), Shortage::default());
        let (place, connection) = loop {
            let opened = descriptors::reserve().and_then(|place| Ok((place, self.call(listener)?)));
            if let Some(opened) = shortage.bear(opened) {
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

    /// The caller's side. `place` is held for the listener's descriptor.
    fn shake_hands(&self, peer: PeerId, connection: &Connection, place: OwnedFd) -> io::Result<()> {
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
        let (offer, memory) = self.offer(peer)?;
        connection.send(&offer.encode(), Some(memory))?;

        drop(place);
        match connection.receive(&mut buffer)? {
            (offer, Some(memory)) => self.link(peer, Offer::decode(offer)?, &memory.into(), pid),
            (why, None) => Err(io::Error::other(format!("it says: {}", String::from_utf8_lossy(why)))),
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
