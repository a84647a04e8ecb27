//! The handshake in which two ranks on a node prove the job's secret and swap segments.
//!
//! ```text
//! caller                                   listener (on its I/O thread)
//!   version, identity, nonce         ->
//!                                    <-    nonce, proof
//!   proof, offer, descriptor         ->
//!                                    <-    offer, descriptor; or with no descriptor, why not
//! ```
//!
//! Ranks of one job then hang up. Those of different jobs keep the connection, whose end tells each that the other
//! has ended.

use std::io;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use tutti_os::descriptors::{self, Shortage};
use tutti_os::reactor::Reactor;
use tutti_os::secret::{Nonce, Proof, random, to_hex};
use tutti_os::socket::{Connection, Listener};

use super::node::{Node, Offer};
use super::segment::Layout;
use crate::{Error, Identity, PeerId, Result};

/// Changes whenever the handshake, the segment's layout or the engine's frames do.
const VERSION: &[u8; 8] = b"tutti-02";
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

/// What both proofs are bound to.
struct Transcript {
    caller: Identity,
    listener: Identity,
    nonces: [Nonce; 2],
}

impl Transcript {
    fn bytes(&self) -> Vec<u8> {
        [&self.caller.to_bytes()[..], &self.listener.to_bytes(), self.nonces.as_flattened()].concat()
    }
}

/// How far the listener has got with one caller.
enum Stage {
    /// It holds a place for the caller's descriptor.
    Greeting(OwnedFd),
    Proving(Transcript, OwnedFd),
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
        let mut stage = Some(Stage::Greeting(descriptors::reserve()?));
        let connection = match listener.accept() {
            Err(error) if matches!(error.kind(), WouldBlock | Interrupted | ConnectionAborted) => {
                return Ok(());
            }
            accepted => accepted?,
        };
        let (true, pid) = connection.peer()? else { return Ok(()) };
        let node = Arc::clone(self);
        reactor.watch(connection, move |_, connection| {
            // A failure closes the connection, and the caller reports it.
            stage = stage.take().and_then(|stage| node.answer(connection, pid, stage).ok()?);
            if stage.is_some() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
    }

    /// Handles what has come from a caller. Gives the next stage, unless it is time to hang up.
    fn answer(&self, connection: &Connection, pid: i32, stage: Stage) -> io::Result<Option<Stage>> {
        match stage {
            Stage::Greeting(place) => Ok(self.greet(connection)?.map(|agreed| Stage::Proving(agreed, place))),
            Stage::Proving(agreed, place) => {
                drop(place);
                let linked = self.check_and_link(connection, pid, &agreed);
                let peer =
                    linked.inspect_err(|error| _ = connection.send(error.to_string().as_bytes(), None))?;
                Ok(self.directory.is_in_other_job(peer).then_some(Stage::Linked(peer)))
            }
            Stage::Linked(peer) => {
                self.unlink(peer);
                Ok(None)
            }
        }
    }

    /// Answers the caller's first message. There is no transcript if it speaks another version.
    fn greet(&self, connection: &Connection) -> io::Result<Option<Transcript>> {
        let mut buffer = [0; LONGEST];
        let (mut message, _) = connection.receive(&mut buffer)?;
        if take(&mut message)? != *VERSION {
            return connection.send(VERSION, None).map(|()| None);
        }
        let caller = Identity::from_bytes(take(&mut message)?);
        let agreed =
            Transcript { caller, listener: self.identity(), nonces: [take(&mut message)?, random()?] };
        let proof = self.directory.secret(caller.job).prove(&[b"sm listener", &agreed.bytes()]);
        connection.send(&[&VERSION[..], &agreed.nonces[1], &proof].concat(), None).map(|()| Some(agreed))
    }

    /// Answers its second message.
    fn check_and_link(&self, connection: &Connection, pid: i32, agreed: &Transcript) -> io::Result<PeerId> {
        let mut buffer = [0; LONGEST];
        let (mut message, descriptor) = connection.receive(&mut buffer)?;
        let proof: Proof = take(&mut message)?;
        if !self.directory.secret(agreed.caller.job).verify(&[b"sm caller", &agreed.bytes(), message], &proof)
        {
            return Err(io::Error::other("the proof of the job's secret is wrong"));
        }
        let peer = self.directory.intern(agreed.caller);
        self.link(peer, Offer::decode(message)?, &descriptor.ok_or_else(malformed)?.into(), pid)?;
        let (offer, memory) = self.offer(peer)?;
        connection.send(&offer.encode(), Some(memory)).map(|()| peer)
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
        let (nonce, mut buffer) = (random()?, [0; LONGEST]);
        connection.send(&[&VERSION[..], &caller.to_bytes(), &nonce].concat(), None)?;

        let (mut message, _) = connection.receive(&mut buffer)?;
        if take(&mut message)? != *VERSION {
            return Err(io::Error::other("it runs a version of Tutti with another protocol"));
        }
        let agreed = Transcript { caller, listener, nonces: [nonce, take(&mut message)?] }.bytes();
        let secret = self.directory.secret(listener.job);
        if !secret.verify(&[b"sm listener", &agreed], message) {
            return Err(io::Error::other("it does not know the job's secret"));
        }
        let (offer, memory) = self.offer(peer)?;
        let offer = offer.encode();
        let proof = secret.prove(&[b"sm caller", &agreed, &offer]);
        connection.send(&[&proof[..], &offer].concat(), Some(memory))?;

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
