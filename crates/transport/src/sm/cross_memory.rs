//! Remote memory on one node: the kernel copies between the two processes, and needs no registration or key.
//!
//! Device memory is copied by its driver instead. Its registration and its imported key are each a boxed [`Key`].

use tutti_gpu::ipc::Key;

use super::Sm;
use super::claim::Claims;
use crate::remote::{
    Access, MemoryKind, Registration, RemoteKey, RemoteLimits, RemoteMemory, Span, Started, Usage,
};
use crate::{PeerId, Result};

/// The eager limit already keeps short messages away.
const LIMITS: RemoteLimits =
    RemoteLimits { piece: 1 << 30, depth: 1, shortest: 0, batched_below: 0, uses_processor: true };

/// The kernel may refuse at any time, for example memory that a driver has mapped.
fn outcome(copied: Option<std::io::Result<()>>) -> Result<Started> {
    Ok(if matches!(copied, Some(Ok(()))) { Started::Done } else { Started::Refused })
}

fn boxed(key: Key) -> u64 {
    Box::into_raw(Box::new(key)).expose_provenance() as u64
}

/// The key that a number from [`boxed`] stands for. It is null for host memory, whose number is 0.
fn unboxed(number: u64) -> *mut Key {
    std::ptr::with_exposed_provenance_mut(number as usize)
}

fn free(number: u64) {
    if number != 0 {
        // SAFETY: it came from `boxed`, and the engine gives each number back once.
        drop(unsafe { Box::from_raw(unboxed(number)) });
    }
}

impl RemoteMemory for Sm {
    fn limits(&mut self, peer: PeerId) -> Option<RemoteLimits> {
        let may_copy = match self.pair(peer) {
            Some(pair) => pair.process().is_some(),
            // The two will meet for an RTS or an import, and only then find out.
            None => self.inbox_with(peer).is_some().then(|| self.node.allows_single_copy())?,
        };
        (may_copy || tutti_gpu::is_active()).then_some(LIMITS)
    }

    unsafe fn register(&mut self, span: Span, usage: Usage) -> Option<Registration> {
        match (span.kind, usage) {
            (MemoryKind::Host, _) | (_, Usage::Destination) => Some(Registration(0)),
            // SAFETY: the caller vouches for the bytes.
            (_, Usage::Source) => unsafe { Key::offer(span.start, span.len) }.map(boxed).map(Registration),
            (_, Usage::Window) => None,
        }
    }

    fn write_key(&mut self, registration: Registration, key: &mut Vec<u8>) {
        // SAFETY: the box lives until it is deregistered.
        key.extend(unsafe { unboxed(registration.0).as_ref() }.into_iter().flat_map(|own| own.to_bytes()));
    }

    fn deregister(&mut self, registration: Registration) {
        free(registration.0);
    }

    fn import(&mut self, peer: PeerId, key: &[u8]) -> Option<RemoteKey> {
        if !key.is_empty() {
            return Key::from_bytes(key).map(boxed).map(RemoteKey);
        }
        self.link(peer)?.process.map(|_| RemoteKey(0))
    }

    fn release(&mut self, key: RemoteKey) {
        free(key.0);
    }

    unsafe fn get(&mut self, &Access { peer, key, address, local, .. }: &Access) -> Result<Started> {
        // SAFETY: the box lives until it is released.
        if let Some(key) = unsafe { unboxed(key.0).as_ref() } {
            // SAFETY: the caller vouches for the local bytes.
            return outcome(
                unsafe { key.get(peer.index() as u32, address as usize, local.start, local.len) }
                    .then_some(Ok(())),
            );
        }
        let process =
            self.pair(peer).and_then(|pair| pair.process()).filter(|_| local.kind == MemoryKind::Host);
        // SAFETY: the caller vouches for the local bytes.
        outcome(process.map(|process| unsafe { process.read(address, local.start, local.len) }))
    }

    unsafe fn put(&mut self, &Access { peer, address, local, .. }: &Access) -> Result<Started> {
        let process = self.pair(peer).and_then(|pair| pair.process());
        // SAFETY: the caller vouches that the peer has offered its bytes.
        outcome(process.map(|process| unsafe { process.write(address, local.start, local.len) }))
    }

    fn is_waiting(&mut self, peer: PeerId) -> bool {
        self.pair(peer).is_some_and(|pair| pair.is_peer_waiting())
    }

    fn claims(&mut self, receiver: Option<PeerId>) -> &[Claims] {
        match receiver {
            None => &self.head().claims,
            Some(peer) => self.pair(peer).map_or(&[], |pair| pair.their_claims()),
        }
    }
}
