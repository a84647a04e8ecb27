//! Remote memory by UCX's gets, puts and atomic operations.

use std::collections::VecDeque;
use std::ptr::{from_ref, null_mut};
use std::sync::Arc;

use slab::Slab;

use super::Ucx;
use super::context::{Context, memory_type};
use super::peer::Line;
use super::sys::*;
use super::worker::{Endpoint, Request, Worker};
use crate::registration_cache::RegistrationCache;
use crate::remote::{
    Access, Atomic, MemoryKind, Registration, RemoteKey, RemoteLimits, RemoteMemory, Span, Started, Usage,
};
use crate::{PeerId, Result, Sink};

/// The longest get or put. UCX cuts it further, and spreads the parts over the rank's cards.
const PIECE: usize = 4 << 20;
/// How many operations one peer may have under way.
const MOST_STARTED: usize = 1024;
/// How many registrations are kept while they are not in use.
const MOST_CACHED: usize = 256;
/// The longest key that the interface allows.
const LONGEST_KEY: usize = 1 << 10;

/// Memory that UCX has registered.
struct Region {
    context: Arc<Context>,
    handle: Handle,
    key: Box<[u8]>,
}

impl Region {
    /// # Safety
    /// The bytes must stay valid for `usage` while any operation uses it.
    unsafe fn new(context: &Arc<Context>, span: Span, usage: Usage) -> Option<Self> {
        // SAFETY: the caller vouches for the bytes.
        let handle = unsafe { context.register(span, usage) }?;
        let mut region = Self { context: Arc::clone(context), handle, key: Box::default() };
        // SAFETY: it has just been registered.
        region.key = unsafe { context.pack_key(handle) }.filter(|key| key.len() <= LONGEST_KEY)?;
        Some(region)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it is dropped when no operation uses it any more, or after the endpoints have been closed.
        unsafe { self.context.deregister(self.handle) }
    }
}

/// A shard's registrations, and the keys that it has imported.
pub struct Memory {
    regions: RegistrationCache<Region>,
    keys: Slab<Handle>,
}

impl Memory {
    pub fn new(context: &Context) -> Self {
        Self { regions: RegistrationCache::new(context.cache_size, MOST_CACHED), keys: Slab::new() }
    }

    /// Deregisters what the program has given back.
    pub fn drop_stale(&mut self) {
        self.regions.drop_stale();
    }

    /// Releases every key, which must be done before the worker is destroyed.
    pub fn release_keys(&mut self, library: &Library) {
        // SAFETY: each key is destroyed once, and the operations that used it have been cancelled.
        self.keys.drain().for_each(|key| unsafe { (library.ucp_rkey_destroy)(key) });
    }
}

/// What a request completes.
enum Awaited {
    /// A get, or an atomic operation with its operand.
    One(u64, #[allow(dead_code)] Option<Box<u64>>),
    /// The puts before a flush.
    Puts(Vec<u64>),
}

/// The operations on one peer's memory that are under way.
#[derive(Default)]
pub struct Operations {
    /// Oldest first.
    started: VecDeque<(Option<Request>, Awaited)>,
    /// The tokens of puts. UCX says that they have arrived only after a flush, and one flush does for all.
    unflushed: Vec<u64>,
}

impl Operations {
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.started.is_empty() || self.has_unflushed()
    }

    #[inline]
    pub fn has_unflushed(&self) -> bool {
        !self.unflushed.is_empty()
    }

    /// Asks to hear when the puts so far have arrived.
    pub fn flush(&mut self, worker: &mut Worker, endpoint: &Endpoint) -> Result<()> {
        if self.has_unflushed() {
            // SAFETY: the endpoint is open.
            let result = unsafe { (worker.library.ucp_ep_flush_nbx)(endpoint.handle(), &Default::default()) };
            self.started
                .push_back((worker.started(result)?, Awaited::Puts(std::mem::take(&mut self.unflushed))));
        }
        Ok(())
    }

    /// Reports the puts that can no longer be flushed. Returns whether there were any.
    pub fn fail_unflushed(&mut self, sink: &mut dyn Sink) -> bool {
        self.unflushed.drain(..).map(|token| sink.complete(token, false)).count() > 0
    }

    /// Reports those that have ended. Returns whether any has.
    pub fn reap(&mut self, worker: &mut Worker, sink: &mut dyn Sink) -> Result<bool> {
        let mut any = false;
        while let Some(result) = self.started.front_mut().and_then(|(request, _)| worker.test(request)) {
            match self.started.pop_front().expect("it was just tested").1 {
                Awaited::One(token, _) => sink.complete(token, result.is_ok()),
                Awaited::Puts(tokens) => {
                    tokens.into_iter().for_each(|token| sink.complete(token, result.is_ok()))
                }
            }
            any = result.map(|()| true)?;
        }
        Ok(any)
    }

    /// Gives up the requests, for a worker that is about to be destroyed.
    pub fn detach_all(&mut self, worker: &mut Worker) {
        self.started
            .iter_mut()
            .filter_map(|(request, _)| request.take())
            .for_each(|request| worker.detach(request));
    }
}

/// The arguments that all operations have.
struct Call {
    library: Library,
    endpoint: Handle,
    key: Handle,
    parameters: ucp_request_param_t,
}

impl Ucx {
    /// Starts an operation by `call`. A put awaits nothing of its own.
    #[inline]
    fn start(
        &mut self,
        access: &Access,
        call: impl FnOnce(Call) -> (ucs_status_ptr_t, Option<Awaited>),
    ) -> Result<Started> {
        if !self.worker.context.knows(access.local.kind) {
            return Ok(Started::Refused);
        }
        let region =
            access.registration.map(|registration| self.memory.regions.get(registration.0 as usize).0);
        let parameters = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_MEMORY_TYPE | region.map_or(0, |_| UCP_OP_ATTR_FIELD_MEMH),
            memory_type: memory_type(access.local.kind),
            memh: region.map_or(null_mut(), |region| region.handle),
            ..Default::default()
        };
        let key = self.memory.keys[access.key.0 as usize];
        let started = self.with(access.peer, true, |_, operations, wire| {
            if operations.started.len() + operations.unflushed.len() >= MOST_STARTED {
                return Ok(Started::NoRoom);
            }
            let (library, endpoint) = (wire.worker.library, wire.endpoint.handle());
            let (result, awaited) = call(Call { library, endpoint, key, parameters });
            match (wire.worker.started(result)?, awaited) {
                (None, Some(_)) => return Ok(Started::Done),
                (request, Some(awaited)) => operations.started.push_back((request, awaited)),
                (request, None) => {
                    request.into_iter().for_each(|request| wire.worker.detach(request));
                    operations.unflushed.push(access.token);
                }
            }
            Ok(Started::Pending)
        });
        // Frames for a peer that is lost are dropped.
        Ok(started?.unwrap_or(Started::Refused))
    }
}

impl RemoteMemory for Ucx {
    fn limits(&mut self, peer: PeerId) -> Option<RemoteLimits> {
        let shortest = self.worker.context.limits.eager + 1;
        let limits =
            RemoteLimits { piece: PIECE, depth: 4, shortest, batched_below: 0, uses_processor: false };
        (!self.directory.is_in_other_job(peer)).then_some(limits)
    }

    unsafe fn register(&mut self, span: Span, usage: Usage) -> Option<Registration> {
        // SAFETY: the caller vouches for the bytes, and the cache gives them out again only if they have the same pages.
        let register = || unsafe { Region::new(&self.worker.context, span, usage) }.ok_or(());
        Some(Registration(self.memory.regions.acquire(span, usage, register).ok()? as u64))
    }

    fn write_key(&mut self, registration: Registration, key: &mut Vec<u8>) {
        key.extend_from_slice(&self.memory.regions.get(registration.0 as usize).0.key);
    }

    fn deregister(&mut self, registration: Registration) {
        self.memory.regions.release(registration.0 as usize);
    }

    fn import(&mut self, peer: PeerId, key: &[u8]) -> Option<RemoteKey> {
        self.dial(peer).ok().filter(|()| !key.is_empty())?;
        let Line::Open(endpoint) = &self.peers.meet(peer, &self.directory)?.0.line else { return None };
        let mut handle = null_mut();
        // SAFETY: the endpoint is open, and the key was packed by its peer.
        let status =
            unsafe { (self.worker.library.ucp_ep_rkey_unpack)(endpoint.handle(), key.as_ptr(), &mut handle) };
        (status == UCS_OK).then(|| RemoteKey(self.memory.keys.insert(handle) as u64))
    }

    fn release(&mut self, key: RemoteKey) {
        // SAFETY: it leaves the table, and no operation uses it.
        unsafe { (self.worker.library.ucp_rkey_destroy)(self.memory.keys.remove(key.0 as usize)) }
    }

    unsafe fn get(&mut self, access: &Access) -> Result<Started> {
        let &Access { local: Span { start, len, .. }, address, token, .. } = access;
        self.start(access, |Call { library, endpoint, key, parameters }| {
            // SAFETY: the endpoint is open, the key is its peer's, and the caller vouches for the bytes.
            let result = unsafe { (library.ucp_get_nbx)(endpoint, start, len, address, key, &parameters) };
            (result, Some(Awaited::One(token, None)))
        })
    }

    unsafe fn put(&mut self, access: &Access) -> Result<Started> {
        let &Access { local: Span { start, len, .. }, address, .. } = access;
        self.start(access, |Call { library, endpoint, key, parameters }| {
            // SAFETY: as for a get.
            (unsafe { (library.ucp_put_nbx)(endpoint, start, len, address, key, &parameters) }, None)
        })
    }

    /// UCX uses a card's atomic operations only if the card has them all, and else the target does all of them.
    fn has_atomics(&mut self, width: usize) -> bool {
        self.worker.context.has_atomics && matches!(width, 4 | 8)
    }

    unsafe fn atomic(&mut self, access: &Access, atomic: Atomic) -> Result<Started> {
        let &Access { local: Span { start, len: width, kind }, address, token, .. } = access;
        if kind != MemoryKind::Host || !self.has_atomics(width) {
            return Ok(Started::Refused);
        }
        let (operation, operand) = match atomic {
            Atomic::Add(operand) => (UCP_ATOMIC_OP_ADD, operand),
            Atomic::And(operand) => (UCP_ATOMIC_OP_AND, operand),
            Atomic::Or(operand) => (UCP_ATOMIC_OP_OR, operand),
            Atomic::Xor(operand) => (UCP_ATOMIC_OP_XOR, operand),
            Atomic::Swap(operand) => (UCP_ATOMIC_OP_SWAP, operand),
            Atomic::CompareSwap { expected, .. } => (UCP_ATOMIC_OP_CSWAP, expected),
        };
        self.start(access, |Call { library, endpoint, key, .. }| {
            let parameters = ucp_request_param_t {
                op_attr_mask: UCP_OP_ATTR_FIELD_DATATYPE
                    | UCP_OP_ATTR_FIELD_REPLY_BUFFER
                    | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                datatype: (width as u64) << UCP_DATATYPE_SHIFT,
                reply_buffer: start,
                memory_type: UCS_MEMORY_TYPE_HOST,
                ..Default::default()
            };
            // The processors that Tutti runs on are little-endian, so a shorter word is the start of a longer one.
            let operand = Box::new(operand);
            // SAFETY: as for a get, and the operand lasts as long as the request.
            let result = unsafe {
                // UCX finds the new value where the old one is to go.
                if let Atomic::CompareSwap { new, .. } = atomic {
                    start.copy_from(from_ref(&new).cast(), width);
                }
                (library.ucp_atomic_op_nbx)(
                    endpoint,
                    operation,
                    from_ref(&*operand).cast(),
                    1,
                    address,
                    key,
                    &parameters,
                )
            };
            (result, Some(Awaited::One(token, Some(operand))))
        })
    }
}
