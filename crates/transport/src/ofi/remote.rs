//! Gets, puts and atomic operations.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use slab::Slab;

use super::operations::{Context, Local, Remote, Work};
use super::outbound::RESERVE;
use super::packet::{HEARTBEAT, SERVING};
use super::peer::Reach;
use super::{MOST_RAILS, Ofi, sys};
use crate::remote::{
    Access, Atomic, MemoryKind, Registration, RemoteKey, RemoteLimits, RemoteMemory, Span, Started, Usage,
};
use crate::{PeerId, Result, Sink, fork_safety};

/// How many operations can be in flight.
pub const OPERATIONS: usize = 512;
/// The room for each one's operand, value to compare, and result.
pub const WORDS: usize = 32;
/// The longest piece on one rail, and where several share a message.
const PIECES: (usize, usize) = (8 << 20, 256 << 10);
/// How many pieces of a message each rail has in flight.
const DEPTH: usize = 4;
/// How often a target is told that it is serving. A rank that waits may go to sleep after twice this without work.
const SERVING_PERIOD: Duration = Duration::from_millis(2);

/// A peer's registered memory.
struct Imported {
    /// What to take off an address.
    base: u64,
    keys: [u64; MOST_RAILS],
    rails: usize,
}

/// An operation in flight.
struct Operation {
    /// It is taken when the sink is told, which for a dead peer may be long before the provider lets go.
    token: Option<u64>,
    peer: PeerId,
    rail: usize,
    /// What it has taken for its local bytes: a buffer, or a registration.
    buffer: Option<usize>,
    registration: Option<Registration>,
    /// What to copy at its end, and where to.
    copy: Option<(*const u8, Span)>,
}

/// A shard's imported keys, and its operations in flight.
pub struct Operations {
    keys: Slab<Imported>,
    running: Slab<Operation>,
    contexts: Box<[Context]>,
    on_rail: [usize; MOST_RAILS],
    /// Whether there are atomic operations on words of 4 and of 8 bytes.
    pub atomics: [bool; 2],
}

impl Operations {
    pub fn new(atomics: [bool; 2]) -> Self {
        let contexts = (0..OPERATIONS).map(Work::Remote).map(Context::new).collect();
        Self { keys: Slab::new(), running: Slab::new(), contexts, on_rail: [0; MOST_RAILS], atomics }
    }

    /// Whether any is on a rail other than the first.
    #[inline]
    pub fn are_striped(&self) -> bool {
        self.running.len() > self.on_rail[0]
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Get,
    Put,
    /// libfabric's number for it, its operand, and the value to compare.
    Atomic(c_int, u64, u64),
}

impl Ofi {
    /// Says why an operation on `peer` cannot start, if it cannot.
    fn obstacle(&mut self, peer: PeerId) -> Option<Started> {
        let peer = self.peers[peer.index()].as_deref_mut().expect("its key was imported");
        if peer.reach != Reach::Alive {
            return Some(Started::Refused);
        }
        if self.fabric.tuning.target_needs_address && !peer.was_heard {
            // To answer, it must look this rank up.
            peer.owed |= if std::mem::replace(&mut peer.was_asked, true) { 0 } else { HEARTBEAT };
            peer.enlist(&mut self.busy);
            return Some(Started::NoRoom);
        }
        // A peer that is stuck or dead keeps at most half of those that were free.
        (self.operations.running.len() + peer.operations >= OPERATIONS).then_some(Started::NoRoom)
    }

    /// Chooses the rail of a get or a put, and makes its local bytes fit for the provider.
    ///
    /// # Safety
    /// As for [`RemoteMemory::get`] or [`RemoteMemory::put`].
    unsafe fn prepare(&mut self, access: &Access, is_get: bool, operation: &mut Operation) -> Option<Local> {
        let (Span { start, len, kind }, fabric) = (access.local, &mut self.fabric);
        let rails = self.operations.keys[access.key.0 as usize].rails;
        let least_used = |rails| (0..rails).min_by_key(|&rail| self.operations.on_rail[rail]).unwrap_or(0);
        if kind == MemoryKind::Host && !fabric.tuning.uses_descriptors {
            operation.rail = least_used(rails);
            return Some(Local { start, len, desc: null_mut() });
        }
        let is_short = kind == MemoryKind::Host && len <= fabric.buffers.packet;
        if access.registration.is_none()
            && is_short
            && fabric.buffers.free.len() > fabric.buffers.sends / 2 + RESERVE / 2
        {
            let slot = *operation.buffer.insert(fabric.buffers.free.pop()?);
            let staged = fabric.buffers.get(slot, len);
            if is_get {
                operation.copy = Some((staged.start, access.local));
            } else {
                // SAFETY: the caller vouches for the source, and the buffer was free and has room.
                unsafe { crate::copy::cached(start, staged.start, len) };
            }
            return Some(staged);
        }
        // Staging soon has room again, and is much cheaper than registering.
        if access.registration.is_none() && is_short && !self.operations.running.is_empty() {
            operation.token = None;
            return None;
        }
        if access.registration.is_none() {
            let usage = if is_get { Usage::Destination } else { Usage::Source };
            // SAFETY: the caller vouches for the bytes until the operation ends, which deregisters them.
            operation.registration = Some(unsafe { self.register(access.local, usage) }?);
        }
        let mut descriptors =
            self.fabric.registrations.descriptors(access.registration.or(operation.registration)?)?;
        let rails = 0..rails.min(descriptors.len());
        operation.rail = rails.min_by_key(|&rail| self.operations.on_rail[rail])?;
        Some(Local { start, len, desc: descriptors.nth(operation.rail)? })
    }

    /// # Safety
    /// As for the method of [`RemoteMemory`] that `kind` stands for.
    unsafe fn start(&mut self, access: &Access, kind: Kind) -> Started {
        if access.local.len == 0 {
            return Started::Done;
        }
        if let Some(obstacle) = self.obstacle(access.peer) {
            return obstacle;
        }
        let (token, place) = (Some(access.token), self.operations.running.vacant_key());
        let mut operation =
            Operation { token, peer: access.peer, rail: 0, buffer: None, registration: None, copy: None };
        let local = match kind {
            Kind::Atomic(_, operand, compared) => {
                let words = self.fabric.buffers.words(place);
                for (offset, value) in [(0, operand), (8, compared)] {
                    let word = words.start.wrapping_add(offset);
                    // SAFETY: the words belong to this place in the table, and are aligned.
                    unsafe {
                        if access.local.len == 4 {
                            word.cast::<u32>().write(value as u32)
                        } else {
                            word.cast::<u64>().write(value)
                        }
                    };
                }
                operation.copy = Some((words.start.wrapping_add(16), access.local));
                Some(words)
            }
            // SAFETY: the caller's promise is the same.
            _ => unsafe { self.prepare(access, matches!(kind, Kind::Get), &mut operation) },
        };
        let peer = self.peers[access.peer.index()].as_deref_mut().expect("its key was imported");
        let Imported { base, keys, .. } = &self.operations.keys[access.key.0 as usize];
        let remote = Remote {
            peer: peer.rails[operation.rail],
            address: access.address - base,
            key: keys[operation.rail],
        };
        let (rail, context) = (&self.fabric.rails[operation.rail], &self.operations.contexts[place]);
        // SAFETY: the table keeps the context and whatever was staged until the completion, and the caller the rest.
        let taken = local.map(|local| unsafe {
            match kind {
                Kind::Get => rail.read(local, remote, context),
                Kind::Put => rail.write(local, remote, context),
                Kind::Atomic(op, ..) => rail.atomic(op, access.local.len, local, remote, context),
            }
        });
        if self.fabric.registrations.must_show
            && local.is_some_and(|local| local.desc.is_null())
            && operation.copy.is_none()
        {
            // The provider has registered the bytes by itself.
            fork_safety::show_to_children(access.local.start, access.local.len);
        }
        if let Some(Ok(true)) = taken {
            peer.operations += 1;
            // Most cards leave atomic operations to the provider's software.
            let needs_target = !self.fabric.tuning.offloads_gets || matches!(kind, Kind::Atomic(..));
            if needs_target
                && peer.id != self.fabric.me
                && peer.told_serving.is_none_or(|at| at.elapsed() > SERVING_PERIOD)
            {
                (peer.owed, peer.told_serving) = (peer.owed | SERVING, Some(Instant::now()));
                peer.enlist(&mut self.busy);
            }
            self.operations.on_rail[operation.rail] += 1;
            self.operations.running.insert(operation);
            return Started::Pending;
        }
        self.give_back(&operation);
        // If the peer is lost, the frames that take over will find that out.
        if matches!(taken, Some(Ok(false))) || operation.token.is_none() {
            Started::NoRoom
        } else {
            Started::Refused
        }
    }

    /// As [`Ofi::start`]. Nothing announces that the provider has room again, so a poll must follow.
    unsafe fn offer(&mut self, access: &Access, kind: Kind) -> Result<Started> {
        // SAFETY: the caller's promise is the same.
        let started = unsafe { self.start(access, kind) };
        if started == Started::NoRoom {
            self.must_retry = true;
            self.watch.iter_mut().for_each(|watch| watch.reminder.set());
        }
        Ok(started)
    }

    fn give_back(&mut self, operation: &Operation) {
        operation.buffer.inspect(|&slot| self.fabric.buffers.give_back(slot));
        operation.registration.inspect(|&registration| self.fabric.registrations.remove(registration));
    }

    pub(super) fn finish_operation(&mut self, place: usize, succeeded: bool, sink: &mut dyn Sink) {
        let operation = self.operations.running.remove(place);
        let peer = self.peers[operation.peer.index()].as_deref_mut().expect("its key was imported");
        peer.operations -= 1;
        self.operations.on_rail[operation.rail] -= 1;
        // Another rail says nothing of the one that carries the frames.
        if succeeded && operation.rail == 0 && peer.early.is_empty() {
            peer.silence.end();
        }
        if let Some((from, into)) = operation.copy.filter(|_| succeeded && operation.token.is_some()) {
            // SAFETY: the provider has filled the source, and the owner of the token keeps the destination writable.
            unsafe { crate::copy::cached(from, into.start, into.len) };
        }
        self.give_back(&operation);
        operation.token.inspect(|&token| sink.complete(token, succeeded));
    }

    /// Fails the operations on a dead peer, which some providers never end.
    pub(super) fn abandon_operations(&mut self, peer: PeerId, sink: &mut dyn Sink) {
        let doomed = self.operations.running.iter_mut().filter(|(_, operation)| operation.peer == peer);
        doomed
            .filter_map(|(_, operation)| operation.token.take())
            .for_each(|token| sink.complete(token, false));
    }

    fn may_register(&mut self) -> bool {
        if !self.fabric.tuning.may_register && self.fabric.tuning.pins && self.explains_copying {
            self.fabric.registrations.explain(|| {
                "libfabric does not register the program's memory, since on this kernel a forked child would lose it; \
                 if the program never forks, use `--mca btl_ofi_rma always`"
                    .into()
            });
        }
        self.fabric.tuning.may_register
    }
}

impl RemoteMemory for Ofi {
    fn limits(&mut self, peer: PeerId) -> Option<RemoteLimits> {
        (self.may_register() && self.meet(peer).is_ok()).then_some(())?;
        let rails = &self.fabric.rails[..self.peers[peer.index()].as_ref()?.rails.len()];
        let piece = if rails.len() == 1 { PIECES.0 } else { PIECES.1 };
        Some(RemoteLimits {
            piece: rails.iter().map(|rail| rail.longest_rma).fold(piece, usize::min),
            depth: DEPTH * rails.len(),
            shortest: self.fabric.tuning.nonblocking_eager_limit + 1,
            batched_below: self.fabric.tuning.batched_below,
            uses_processor: false,
        })
    }

    unsafe fn register(&mut self, span: Span, usage: Usage) -> Option<Registration> {
        let is_host = span.kind == MemoryKind::Host;
        (span.len > 0 && (is_host || self.fabric.tuning.has_device_memory) && self.may_register())
            .then_some(())?;
        let super::Fabric { registrations, rails, tuning, .. } = &mut self.fabric;
        // SAFETY: the caller's promise is the same.
        let registration = unsafe { registrations.insert(span, usage) };
        let is_needed_now = tuning.uses_descriptors || !is_host || usage == Usage::Window;
        if is_needed_now && registrations.resolve(registration, rails).is_none() {
            registrations.remove(registration);
            return None;
        }
        Some(registration)
    }

    fn write_key(&mut self, registration: Registration, key: &mut Vec<u8>) {
        self.fabric.registrations.write_key(registration, &self.fabric.rails, key);
    }

    fn deregister(&mut self, registration: Registration) {
        self.fabric.registrations.remove(registration);
    }

    fn import(&mut self, peer: PeerId, key: &[u8]) -> Option<RemoteKey> {
        self.meet(peer).ok()?;
        let (base, words) = key.as_chunks().0.split_first()?;
        let rails = words.len().min(self.peers[peer.index()].as_ref()?.rails.len());
        let keys = std::array::from_fn(|rail| words.get(rail).map_or(0, |&word| u64::from_le_bytes(word)));
        (rails > 0).then(|| {
            RemoteKey(
                self.operations.keys.insert(Imported { base: u64::from_le_bytes(*base), keys, rails }) as u64
            )
        })
    }

    fn release(&mut self, key: RemoteKey) {
        self.operations.keys.remove(key.0 as usize);
    }

    unsafe fn get(&mut self, access: &Access) -> Result<Started> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.offer(access, Kind::Get) }
    }

    unsafe fn put(&mut self, access: &Access) -> Result<Started> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.offer(access, Kind::Put) }
    }

    fn has_atomics(&mut self, width: usize) -> bool {
        matches!(width, 4 | 8) && self.operations.atomics[width / 8]
    }

    unsafe fn atomic(&mut self, access: &Access, atomic: Atomic) -> Result<Started> {
        if !self.has_atomics(access.local.len) || access.local.kind != MemoryKind::Host {
            return Ok(Started::Refused);
        }
        let kind = match atomic {
            Atomic::Add(operand) => Kind::Atomic(sys::SUM, operand, 0),
            Atomic::And(operand) => Kind::Atomic(sys::BAND, operand, 0),
            Atomic::Or(operand) => Kind::Atomic(sys::BOR, operand, 0),
            Atomic::Xor(operand) => Kind::Atomic(sys::BXOR, operand, 0),
            Atomic::Swap(new) => Kind::Atomic(sys::ATOMIC_WRITE, new, 0),
            Atomic::CompareSwap { expected, new } => Kind::Atomic(sys::CSWAP, new, expected),
        };
        // SAFETY: the caller's promise is the same.
        unsafe { self.offer(access, kind) }
    }
}
