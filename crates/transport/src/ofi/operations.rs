//! Starting operations on an endpoint, and reading their completions.
//!
//! Each function that starts one returns whether the provider took it. If not, it should be tried again after a poll.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::MaybeUninit;

use super::endpoint::Endpoint;
use super::sys::{self, Pointer};
use crate::{Error, Result};

/// How many completions are read at once.
pub const BATCH: usize = 16;

/// What an operation is for.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// By the number of its buffer.
    Receive(usize),
    Send(usize),
    /// By its place in the table of operations on remote memory.
    Remote(usize),
}

/// What stands for an operation while the provider has it.
#[repr(C)]
pub struct Context {
    /// For the provider to use.
    scratch: UnsafeCell<sys::Context2>,
    work: Work,
}

impl Context {
    pub fn new(work: Work) -> Self {
        Self { scratch: UnsafeCell::default(), work }
    }

    /// What the operation with this context was for. An injected message has none, and ends only if its peer has gone.
    ///
    /// # Safety
    /// The pointer must have just come from [`Endpoint::complete`], so that its context is still there.
    #[inline]
    pub unsafe fn work_of(context: Pointer) -> Option<Work> {
        // SAFETY: the caller vouches for it.
        unsafe { context.cast::<Self>().as_ref() }.map(|context| context.work)
    }

    fn pointer(&self) -> Pointer {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

/// A range of local memory, and the descriptor of its registration, or null.
#[derive(Clone, Copy)]
pub struct Local {
    pub start: *mut u8,
    pub len: usize,
    pub desc: Pointer,
}

/// A place in a peer's registered memory, as its provider names it.
#[derive(Clone, Copy)]
pub struct Remote {
    pub peer: u64,
    pub address: u64,
    pub key: u64,
}

/// What one look at the completion queue found.
pub enum Ended<'a> {
    Well(&'a [sys::CqEntry]),
    /// With the operation's context, and libfabric's number for the error.
    Badly(Pointer, c_int, Error),
}

fn datatype(width: usize) -> c_int {
    if width == 4 { sys::UINT32 } else { sys::UINT64 }
}

impl Endpoint {
    #[inline]
    fn taken(&self, call: &str, result: isize) -> Result<bool> {
        match -result as c_int {
            0 => Ok(true),
            libc::EAGAIN => Ok(false),
            code => Err(self.library.error(call, code)),
        }
    }

    /// Sends a short message, whose memory is free again at once.
    ///
    /// # Safety
    /// The memory must be readable.
    #[inline]
    pub unsafe fn inject(&self, from: Local, to: u64) -> Result<bool> {
        // SAFETY: the caller vouches for the memory.
        self.taken("fi_inject", unsafe { (self.ep().msg.inject)(self.ep().raw(), from.start, from.len, to) })
    }

    /// Starts a send.
    ///
    /// # Safety
    /// The memory and the context must be left to the provider until the operation completes, or this is shut.
    pub unsafe fn send(&self, from: Local, to: u64, context: &Context) -> Result<bool> {
        let (Local { start, len, desc }, ep) = (from, self.ep());
        // SAFETY: the caller vouches for both.
        self.taken("fi_send", unsafe { (ep.msg.send)(ep.raw(), start, len, desc, to, context.pointer()) })
    }

    /// Starts a receive from any peer.
    ///
    /// # Safety
    /// As for [`Endpoint::send`].
    pub unsafe fn receive(&self, into: Local, context: &Context) -> Result<bool> {
        let (Local { start, len, desc }, ep) = (into, self.ep());
        // SAFETY: the caller vouches for both.
        self.taken("fi_recv", unsafe {
            (ep.msg.recv)(ep.raw(), start, len, desc, sys::ADDR_UNSPEC, context.pointer())
        })
    }

    /// Starts to read a peer's memory.
    ///
    /// # Safety
    /// As for [`Endpoint::send`].
    pub unsafe fn read(&self, into: Local, from: Remote, context: &Context) -> Result<bool> {
        let (Local { start, len, desc }, Remote { peer, address, key }, ep) = (into, from, self.ep());
        // SAFETY: the caller vouches for both.
        self.taken("fi_read", unsafe {
            (ep.rma.read)(ep.raw(), start, len, desc, peer, address, key, context.pointer())
        })
    }

    /// Starts a write that completes when the bytes are in the peer's memory.
    ///
    /// # Safety
    /// As for [`Endpoint::send`].
    pub unsafe fn write(&self, mut from: Local, into: Remote, context: &Context) -> Result<bool> {
        let here = libc::iovec { iov_base: from.start.cast(), iov_len: from.len };
        let there = sys::RmaIov { addr: into.address, len: from.len, key: into.key };
        let message = sys::MsgRma {
            msg_iov: &here,
            desc: &mut from.desc,
            iov_count: 1,
            addr: into.peer,
            rma_iov: &there,
            rma_iov_count: 1,
            context: context.pointer(),
            _data: 0,
        };
        // SAFETY: the caller vouches for both, and without `FI_ASYNC_IOV` the provider copies the lists.
        self.taken("fi_writemsg", unsafe {
            (self.ep().rma.writemsg)(self.ep().raw(), &message, sys::COMPLETION | sys::DELIVERY_COMPLETE)
        })
    }

    /// Whether an endpoint that was opened with `FI_ATOMIC` has every fetching operation on words of `width` bytes.
    pub fn has_atomics(&self, width: usize) -> bool {
        let is_valid = |op| {
            let query = self
                .ep()
                .atomic
                .map(|it| if op == sys::CSWAP { it.compwritevalid } else { it.readwritevalid });
            let mut count = 0;
            // SAFETY: the endpoint is open, and the function writes only the count.
            query.is_some_and(|query| unsafe { query(self.ep().raw(), datatype(width), op, &mut count) } == 0)
                && count > 0
        };
        [sys::SUM, sys::BAND, sys::BOR, sys::BXOR, sys::ATOMIC_WRITE, sys::CSWAP].into_iter().all(is_valid)
    }

    /// Starts an atomic operation on a word of `width` bytes. `words` holds the operand, the value to compare and room
    /// for the result, 8 bytes apart.
    ///
    /// # Safety
    /// As for [`Endpoint::send`], and it must [have atomics](Endpoint::has_atomics) of that width.
    pub unsafe fn atomic(
        &self,
        op: c_int,
        width: usize,
        words: Local,
        on: Remote,
        context: &Context,
    ) -> Result<bool> {
        let (Local { start, desc, .. }, Remote { peer, address, key }) = (words, on);
        let (ep, ops) = (self.ep().raw(), self.ep().atomic.expect("it has atomics"));
        let (datatype, context) = (datatype(width), context.pointer());
        // SAFETY: the caller vouches for the three words and the context.
        self.taken("fi_fetch_atomic", unsafe {
            let (compared, result) = (start.add(8), start.add(16));
            if op == sys::CSWAP {
                (ops.compwrite)(
                    ep, start, 1, desc, compared, desc, result, desc, peer, address, key, datatype, op,
                    context,
                )
            } else {
                (ops.readwrite)(ep, start, 1, desc, result, desc, peer, address, key, datatype, op, context)
            }
        })
    }

    /// Makes progress, and writes the operations that have ended to `room`.
    #[inline]
    pub fn complete<'a>(&self, room: &'a mut MaybeUninit<[sys::CqEntry; BATCH]>) -> Result<Ended<'a>> {
        let entries = room.as_mut_ptr().cast();
        // SAFETY: there is room for that many entries, of which it fills as many as it says.
        unsafe {
            match (self.cq.ops.read)(self.cq.raw(), entries, BATCH) {
                count @ 0.. => Ok(Ended::Well(std::slice::from_raw_parts(entries, count as usize))),
                code if code == -sys::EAVAIL => Ok(self.failure()),
                code => self.taken("fi_cq_read", code).map(|_| Ended::Well(&[])),
            }
        }
    }

    #[cold]
    fn failure(&self) -> Ended<'static> {
        let mut failure = sys::CqError::default();
        // SAFETY: the queue is open, and there is room for an error.
        match unsafe { (self.cq.ops.readerr)(self.cq.raw(), &mut failure, 0) } {
            1 => Ended::Badly(
                failure.op_context,
                failure.err.abs(),
                self.library.error("a transfer", failure.err.abs()),
            ),
            _ => Ended::Well(&[]),
        }
    }
}
