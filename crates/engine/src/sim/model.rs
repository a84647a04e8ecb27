//! The hooks through which a cost model takes the place of the machine under blocking collectives.
//!
//! They exist only with the feature `model`, and do nothing until a thread [installs](install) a model. The algorithms
//! then run as they are, but their buffers may have addresses with no memory, since only the model gets to use them.

use std::cell::Cell;
use std::task::Poll;

use tutti_transport::sm::coll_area::Mapped;

use crate::{Buf, Engine, Outcome, PeerId, Pending, RequestId, Status};

/// The machine, as the rank that is running sees it.
pub trait Model {
    /// Starts to send `len` bytes from `start`. Gives a number for [`Model::test`].
    fn send(&self, start: *mut u8, len: usize, to: PeerId) -> u32;
    /// Starts to receive them. Two ranks' messages match in order.
    fn receive(&self, start: *mut u8, len: usize, from: PeerId) -> u32;
    /// Ends a send or a receive if it is complete, and gives its length.
    fn test(&self, operation: u32) -> Option<usize>;
    /// Waits until one that has been tested may be complete.
    fn idle(&self);

    /// Scratch memory.
    fn scratch(&self, len: usize) -> Buf;
    /// Copies bytes from `source`.
    fn copy(&self, source: *const u8, len: usize);
    /// Combines two operands.
    fn combine(&self, operands: [*const u8; 2], len: usize);

    /// The collective buffers of `peer`, or of this rank.
    fn coll_area(&self, peer: Option<PeerId>) -> Mapped;
    /// Hears that the rank is about to change its flags. The number tells that change from the rank's other recent ones.
    fn publish(&self, change: u64, is_post: bool);
    /// Waits until each of `members`, which have a bit each, has made its `change`.
    fn await_changes(
        &self,
        members: u32,
        change: &dyn Fn(usize) -> (PeerId, u64),
        has_changed: &dyn Fn(usize) -> bool,
    );
}

thread_local! {
    static MODEL: Cell<Option<&'static dyn Model>> = const { Cell::new(None) };
}

/// Sets this thread's model, or takes it away.
pub fn install(model: Option<&'static dyn Model>) {
    MODEL.set(model);
}

#[inline]
pub(crate) fn current() -> Option<&'static dyn Model> {
    MODEL.get()
}

impl dyn Model {
    pub(crate) fn start_send<'a>(&self, engine: &'a Engine, buf: &Buf, to: PeerId) -> Pending<'a> {
        Pending::new(engine, Ok(RequestId(self.send(start(buf), buf.size(), to))))
    }

    pub(crate) fn start_receive<'a>(&self, engine: &'a Engine, buf: &Buf, from: PeerId) -> Pending<'a> {
        Pending::new(engine, Ok(RequestId(self.receive(start(buf), buf.size(), from))))
    }

    /// As [`Pending::poll_outcome`], for what those have begun.
    pub(crate) fn poll(&self, request: RequestId) -> Poll<Outcome> {
        self.test(request.0)
            .map_or(Poll::Pending, |bytes| Poll::Ready(Status { bytes, ..Status::EMPTY }.into()))
    }

    /// As [`Buf::copy_from`].
    pub(crate) fn copy_between(&self, from: &Buf, to: &Buf) {
        if start(from) != start(to) {
            self.copy(start(from), from.size().min(to.size()));
        }
    }
}

fn start(buf: &Buf) -> *mut u8 {
    buf.address().expect("a model's buffers are in one piece")
}
