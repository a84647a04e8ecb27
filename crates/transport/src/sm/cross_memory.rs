//! Remote memory on one node: the kernel copies between the two processes, and needs no registration or key.

use super::Sm;
use super::claim::Claims;
use crate::remote::{
    Access, MemoryKind, Registration, RemoteKey, RemoteLimits, RemoteMemory, Span, Started, Usage,
};
use crate::{PeerId, Result};

/// The eager limit already keeps short messages away.
const LIMITS: RemoteLimits = RemoteLimits { piece: 1 << 30, depth: 1, shortest: 0, uses_processor: true };

/// The kernel may refuse at any time, for example memory that a driver has mapped.
fn outcome(copied: Option<std::io::Result<()>>) -> Result<Started> {
    Ok(if matches!(copied, Some(Ok(()))) { Started::Done } else { Started::Refused })
}

impl RemoteMemory for Sm {
    fn limits(&mut self, peer: PeerId) -> Option<RemoteLimits> {
        self.pair(peer)?.process().map(|_| LIMITS)
    }

    unsafe fn register(&mut self, span: Span, _: Usage) -> Option<Registration> {
        (span.kind == MemoryKind::Host).then_some(Registration(0))
    }

    fn write_key(&mut self, _: Registration, _: &mut Vec<u8>) {}

    fn deregister(&mut self, _: Registration) {}

    fn import(&mut self, peer: PeerId, _: &[u8]) -> Option<RemoteKey> {
        self.pair(peer)?.process().map(|_| RemoteKey(0))
    }

    fn release(&mut self, _: RemoteKey) {}

    unsafe fn get(&mut self, &Access { peer, address, local, .. }: &Access) -> Result<Started> {
        let process = self.pair(peer).and_then(|pair| pair.process());
        // SAFETY: the caller vouches for the local bytes.
        outcome(process.map(|process| unsafe { process.read(address, local.start, local.len) }))
    }

    unsafe fn put(&mut self, &Access { peer, address, local, .. }: &Access) -> Result<Started> {
        let process = self.pair(peer).and_then(|pair| pair.process());
        // SAFETY: the caller vouches that the peer has offered its bytes.
        outcome(process.map(|process| unsafe { process.write(address, local.start, local.len) }))
    }

    fn claims(&mut self, receiver: Option<PeerId>) -> &[Claims] {
        match receiver {
            None => &self.head().claims,
            Some(peer) => self.pair(peer).map_or(&[], |pair| pair.their_claims()),
        }
    }
}
