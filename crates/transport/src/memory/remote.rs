//! Remote memory between simulated ranks. It takes every liberty that the interface allows a card, and panics when its
//! caller takes one that the interface does not allow.
//!
//! An operation takes effect in one later poll and completes in another, in any order. One that fails has copied some
//! of its bytes. Atomic operations may find no room, but are never refused and never fail.

use std::collections::{BTreeMap, BTreeSet};

use tutti_os::sync::lock;

use super::{Endpoint, Rng};
use crate::remote::{
    Access, Atomic, Registration, RemoteKey, RemoteLimits, RemoteMemory, Span, Started, Usage,
};
use crate::{Error, PeerId, Result, Sink};

/// How the remote memory of a [`Fabric`](super::Fabric) behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteOptions {
    /// What it says that it can do.
    pub limits: RemoteLimits,
    /// How many operations a rank may have in flight, before the next finds no room.
    pub queue: usize,
    /// Whether it has atomic operations.
    pub has_atomics: bool,
    /// The percentage of registrations, imports, gets and puts that it refuses.
    pub refusals: usize,
    /// The percentage of gets and puts that fail after they have begun.
    pub failures: usize,
    /// Whether an access to memory that is no longer registered fails, and does not panic. A job in which ranks die or
    /// revoke communicators cannot avoid those.
    pub allows_stale_keys: bool,
}

impl Default for RemoteOptions {
    /// A sound card, with limits so small that short tests meet them.
    fn default() -> Self {
        let limits =
            RemoteLimits { piece: 700, depth: 3, shortest: 0, batched_below: 0, uses_processor: false };
        Self { limits, queue: 4, has_atomics: true, refusals: 0, failures: 0, allows_stale_keys: false }
    }
}

impl RemoteOptions {
    /// One of five kinds of network, in turn: sound, faulty, without remote memory, like a copy by the processor, and
    /// faulty with a queue of one.
    pub fn from_seed(seed: u64) -> Option<Self> {
        let sound = Self::default();
        let by_processor =
            RemoteLimits { piece: 4096, depth: 1, shortest: 2000, batched_below: 0, uses_processor: true };
        match seed % 5 {
            0 => Some(sound),
            1 => Some(Self { refusals: 10, failures: 15, ..sound }),
            2 => None,
            3 => Some(Self { limits: by_processor, has_atomics: false, refusals: 10, ..sound }),
            _ => Some(Self { queue: 1, failures: 40, ..sound }),
        }
    }
}

/// What the ranks of a fabric have done with remote memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteCounts {
    /// The bytes of the gets that succeeded.
    pub bytes_got: usize,
    /// The bytes of the puts that succeeded.
    pub bytes_put: usize,
    /// The atomic operations.
    pub atomics: usize,
    /// The calls that were refused.
    pub refused: usize,
    /// The operations that failed.
    pub failed: usize,
    /// The registrations that have not been undone.
    pub registered: usize,
    /// The imported keys that have not been released.
    pub imported: usize,
}

#[derive(Clone, Copy)]
struct Region {
    owner: PeerId,
    start: u64,
    len: usize,
    usage: Usage,
}

impl Region {
    fn check(&self, start: u64, len: usize, is_written: bool) {
        let is_inside = start >= self.start && start + len as u64 <= self.start + self.len as u64;
        assert!(
            is_inside,
            "{len} bytes at {start:#x} are not among the {} registered at {:#x}",
            self.len, self.start
        );
        let forbidden = if is_written { Usage::Source } else { Usage::Destination };
        assert_ne!(self.usage, forbidden, "the memory was registered for the other direction");
    }
}

/// The registered memory of all ranks. A number is never used twice.
#[derive(Default)]
pub(super) struct Regions {
    by_number: BTreeMap<u64, Region>,
    last: u64,
    pub counts: RemoteCounts,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Get,
    Put,
    Update(Atomic),
}

struct Operation {
    access: Access,
    action: Action,
    /// The number of the peer's region.
    region: u64,
    /// Whether it succeeded, once it has taken effect.
    outcome: Option<bool>,
}

// SAFETY: whoever began the operation keeps its local bytes valid until it completes, on whichever thread.
unsafe impl Send for Operation {}

/// One rank's keys, and its operations in flight.
#[derive(Default)]
pub(super) struct Card {
    /// The owner and the number of the region that each key is for.
    keys: BTreeMap<u64, (PeerId, u64)>,
    last_key: u64,
    in_flight: Vec<Operation>,
    dead: BTreeSet<PeerId>,
}

fn updated(old: u64, atomic: Atomic) -> u64 {
    match atomic {
        Atomic::Add(operand) => old.wrapping_add(operand),
        Atomic::And(operand) => old & operand,
        Atomic::Or(operand) => old | operand,
        Atomic::Xor(operand) => old ^ operand,
        Atomic::Swap(new) => new,
        Atomic::CompareSwap { expected, new } if old == expected => new,
        Atomic::CompareSwap { .. } => old,
    }
}

impl Operation {
    /// Moves the bytes, or some of them. Returns whether it succeeded.
    fn take_effect(&self, regions: &mut Regions, options: &RemoteOptions, rng: &mut Rng) -> bool {
        let (Access { address, local, .. }, counts) = (self.access, &mut regions.counts);
        let Some(region) = regions.by_number.get(&self.region) else {
            assert!(
                options.allows_stale_keys,
                "{:?} has deregistered memory that is in use",
                self.access.peer
            );
            counts.failed += 1;
            return false;
        };
        region.check(address, local.len, self.action != Action::Get);
        let fails = matches!(self.action, Action::Get | Action::Put) && rng.percent(options.failures);
        let (remote, len) = (address as *mut u8, if fails { rng.below(local.len.max(1)) } else { local.len });
        // SAFETY: the remote bytes are registered for this, so their owner keeps them valid, and the lock on `regions`
        // keeps out every other operation. The local ones are valid until the operation completes.
        unsafe {
            match self.action {
                Action::Get => std::ptr::copy(remote, local.start, len),
                Action::Put => std::ptr::copy(local.start, remote, len),
                Action::Update(atomic) if len == 4 => {
                    assert_eq!(region.usage, Usage::Window, "only windows take atomic operations");
                    let old = remote.cast::<u32>().read();
                    remote.cast::<u32>().write(updated(old.into(), atomic) as u32);
                    local.start.cast::<u32>().write_unaligned(old);
                }
                Action::Update(atomic) => {
                    assert_eq!(region.usage, Usage::Window, "only windows take atomic operations");
                    let old = remote.cast::<u64>().read();
                    remote.cast::<u64>().write(updated(old, atomic));
                    local.start.cast::<u64>().write_unaligned(old);
                }
            }
        }
        match self.action {
            _ if fails => counts.failed += 1,
            Action::Get => counts.bytes_got += len,
            Action::Put => counts.bytes_put += len,
            Action::Update(_) => counts.atomics += 1,
        }
        !fails
    }
}

impl Endpoint {
    fn options(&self) -> RemoteOptions {
        self.fabric.remote.expect("only a fabric with remote memory offers it")
    }

    fn refuses(&mut self) -> bool {
        let refuses = self.rng.percent(self.options().refusals);
        lock(&self.fabric.regions).counts.refused += usize::from(refuses);
        refuses
    }

    fn own_region(&self, registration: Registration) -> Region {
        let region = lock(&self.fabric.regions).by_number.get(&registration.0).copied();
        region.filter(|region| region.owner == self.me).expect("the rank has no such registration")
    }

    fn start(&mut self, access: &Access, action: Action) -> Result<Started> {
        let (options, Access { peer, local, .. }) = (self.options(), *access);
        let &(owner, region) = self.card.keys.get(&access.key.0).expect("the rank has no such key");
        assert_eq!(owner, peer, "the key is another peer's");
        assert!(local.len <= options.limits.piece, "a piece of {} bytes is over the limit", local.len);
        if let Some(registration) = access.registration {
            self.own_region(registration).check(local.start as u64, local.len, action != Action::Put);
        }
        if self.card.dead.contains(&peer) {
            return Err(Error("it has died".into()));
        }
        if self.card.in_flight.len() == options.queue {
            return Ok(Started::NoRoom);
        }
        if matches!(action, Action::Get | Action::Put) && self.refuses() {
            return Ok(Started::Refused);
        }
        let operation = Operation { access: *access, action, region, outcome: None };
        if options.limits.uses_processor {
            let is_done = operation.take_effect(&mut lock(&self.fabric.regions), &options, &mut self.rng);
            return Ok(if is_done { Started::Done } else { Started::Refused });
        }
        self.card.in_flight.push(operation);
        Ok(Started::Pending)
    }

    /// Moves some operations on by a step. Returns whether any was in flight.
    pub(super) fn poll_card(&mut self, sink: &mut dyn Sink) -> bool {
        let count = self.card.in_flight.len();
        for _ in 0..self.rng.below(count + 1) {
            let (options, at) = (self.options(), self.rng.below(self.card.in_flight.len()));
            let operation = &mut self.card.in_flight[at];
            if let Some(succeeded) = operation.outcome {
                sink.complete(self.card.in_flight.swap_remove(at).access.token, succeeded);
            } else {
                let regions = &mut lock(&self.fabric.regions);
                operation.outcome = Some(operation.take_effect(regions, &options, &mut self.rng));
            }
        }
        count > 0
    }

    /// Fails the operations on the memory of a peer that has died.
    pub(super) fn fail_operations(&mut self, peer: PeerId, sink: &mut dyn Sink) {
        self.card.dead.insert(peer);
        for operation in self.card.in_flight.extract_if(.., |operation| operation.access.peer == peer) {
            sink.complete(operation.access.token, false);
        }
    }
}

impl RemoteMemory for Endpoint {
    fn limits(&mut self, _: PeerId) -> Option<RemoteLimits> {
        Some(self.options().limits)
    }

    unsafe fn register(&mut self, span: Span, usage: Usage) -> Option<Registration> {
        (!self.refuses()).then(|| {
            let regions = &mut *lock(&self.fabric.regions);
            let region = Region { owner: self.me, start: span.start as u64, len: span.len, usage };
            regions.last += 1;
            regions.counts.registered += 1;
            regions.by_number.insert(regions.last, region);
            Registration(regions.last)
        })
    }

    /// The lengths of keys vary, from 8 to 96 bytes.
    fn write_key(&mut self, registration: Registration, key: &mut Vec<u8>) {
        self.own_region(registration);
        key.extend(registration.0.to_le_bytes().repeat(1 + registration.0 as usize % 12));
    }

    fn deregister(&mut self, registration: Registration) {
        self.own_region(registration);
        let uses_it = |operation: &Operation| operation.access.registration == Some(registration);
        assert!(!self.card.in_flight.iter().any(uses_it), "an operation still uses the registration");
        let regions = &mut *lock(&self.fabric.regions);
        regions.by_number.remove(&registration.0);
        regions.counts.registered -= 1;
    }

    fn import(&mut self, peer: PeerId, key: &[u8]) -> Option<RemoteKey> {
        let number = u64::from_le_bytes(*key.first_chunk().expect("the key is cut short"));
        assert_eq!(key, number.to_le_bytes().repeat(1 + number as usize % 12), "the key has been altered");
        (!self.refuses()).then(|| {
            let regions = &mut *lock(&self.fabric.regions);
            let is_theirs = regions.by_number.get(&number).is_none_or(|region| region.owner == peer);
            assert!(is_theirs, "the key is another peer's");
            regions.counts.imported += 1;
            self.card.last_key += 1;
            self.card.keys.insert(self.card.last_key, (peer, number));
            RemoteKey(self.card.last_key)
        })
    }

    fn release(&mut self, key: RemoteKey) {
        let uses_it = |operation: &Operation| operation.access.key == key;
        assert!(!self.card.in_flight.iter().any(uses_it), "an operation still uses the key");
        self.card.keys.remove(&key.0).expect("the rank has no such key");
        lock(&self.fabric.regions).counts.imported -= 1;
    }

    unsafe fn get(&mut self, access: &Access) -> Result<Started> {
        self.start(access, Action::Get)
    }

    unsafe fn put(&mut self, access: &Access) -> Result<Started> {
        self.start(access, Action::Put)
    }

    fn has_atomics(&mut self, width: usize) -> bool {
        self.options().has_atomics && matches!(width, 4 | 8)
    }

    unsafe fn atomic(&mut self, access: &Access, atomic: Atomic) -> Result<Started> {
        if !self.has_atomics(access.local.len) {
            return Ok(Started::Refused);
        }
        assert!(access.address.is_multiple_of(access.local.len as u64), "the word is not aligned");
        self.start(access, Action::Update(atomic))
    }
}
