//! Matched probes.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tutti_engine::{Buf, MessageId, Result, Tag};

use crate::data::{count_in, packed_size, room, zeroes};
use crate::forms::{Begun, Form, Nonblocking};
use crate::messages::peer_of;
use crate::observe::{self, Call};
use crate::process::engine;
use crate::{Comm, Data, Peer, Request, Status, Writable};

/// A message of `T`s that no other receive or probe can match any more, on any thread. Dropping it discards it.
///
/// ```
/// # tutti_mpi::testing::on_ranks(2);
/// let world = tutti_mpi::init()?;
/// if world.rank() == 0 {
///     world.send(&[1.0, 2.0, 3.0], 1, 7)?;
/// } else {
///     let message = world.matched_probe::<f64>(tutti_mpi::ANY_SOURCE, tutti_mpi::ANY_TAG)?;
///     let mut items = vec![0.0; message.status()?.count];
///     assert_eq!(message.recv(&mut items)?.tag, 7);
/// }
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
#[must_use = "a message that is dropped is lost"]
pub struct Message<T: Data> {
    /// `None` once it has been received.
    id: Option<MessageId>,
    found: tutti_engine::Status,
    /// Its name for the observer.
    key: u64,
    items: PhantomData<T>,
}

/// A number that no other message has.
fn new_key() -> u64 {
    // Far from the handles by which C names its messages.
    static NEXT: AtomicU64 = AtomicU64::new(1 << 62);
    if tutti_observer::is_on() { NEXT.fetch_add(1, Relaxed) } else { 0 }
}

/// Matched probes.
impl Comm {
    #[inline]
    pub(crate) fn reserve<T: Data>(
        &self,
        name: &'static str,
        source: impl Into<Peer>,
        tag: u32,
    ) -> Result<Message<T>> {
        let (wanted, key) = ((peer_of(source)?, Tag(tag)), new_key());
        let probe = || self.inner.mprobe(wanted.0, wanted.1);
        self.probing((name, false), wanted, probe, |it| Some((it.1, Some(key))))
            .map(|it| Message::new(it, key))
    }

    /// Waits for a message of `T`s, and takes it out of matching.
    pub fn matched_probe<T: Data>(&self, source: impl Into<Peer>, tag: u32) -> Result<Message<T>> {
        self.reserve("Comm::matched_probe", source, tag)
    }

    /// As [`matched_probe`](Self::matched_probe), without waiting.
    pub fn try_matched_probe<T: Data>(
        &self,
        source: impl Into<Peer>,
        tag: u32,
    ) -> Result<Option<Message<T>>> {
        let (wanted, key) = ((peer_of(source)?, Tag(tag)), new_key());
        let probe = || self.inner.improbe(wanted.0, wanted.1);
        let found = self.probing(("Comm::try_matched_probe", true), wanted, probe, |it| {
            Some((it.as_ref()?.1, Some(key)))
        })?;
        Ok(found.map(|it| Message::new(it, key)))
    }
}

impl<T: Data> Message<T> {
    fn new((id, found): (MessageId, tutti_engine::Status), key: u64) -> Self {
        Self { id: Some(id), found, key, items: PhantomData }
    }

    /// Who sent it, its tag and its length. It fails if the message ends inside an item.
    pub fn status(&self) -> Result<Status> {
        Status::of::<T>(self.found)
    }

    /// Gives the message up to a receive of `len` items, and describes that.
    fn hand_over(&mut self, len: usize) -> (MessageId, impl FnOnce(&mut Call) + use<T>) {
        let (id, key) = (self.id.take().expect("only a method that consumes it takes it"), self.key);
        (id, move |call: &mut Call| call.receive_reserved(observe::items::<T>(len), key))
    }

    fn take(&mut self, name: &'static str, buf: &Buf, len: usize) -> Result<tutti_engine::Status> {
        let (id, describe) = self.hand_over(len);
        observe::receiving(name, describe, || engine().mrecv(buf, id))
    }

    pub(crate) fn take_vec(mut self, name: &'static str) -> Result<(Vec<T>, Status)> {
        let mut items = zeroes::<T>(count_in::<T>(self.found.bytes)?)?;
        // SAFETY: the receive is over when this returns.
        let status = self.take(name, &unsafe { room(&raw mut items[..]) }, items.len())?;
        Ok((items, Status::of::<T>(status)?))
    }

    /// Receives it into the start of `items`.
    pub fn recv<B: Writable<Item = T>>(mut self, mut items: B) -> Result<Status> {
        let region = items.region_mut();
        // SAFETY: the receive is over when this returns.
        self.take("Message::recv", &unsafe { region.buf::<T>() }?, region.len).and_then(Status::of::<T>)
    }

    /// Receives it into a new `Vec`.
    pub fn recv_vec(self) -> Result<(Vec<T>, Status)> {
        self.take_vec("Message::recv_vec")
    }

    /// Starts to receive it.
    pub fn start<B: Writable<Item = T> + 'static>(mut self, items: B) -> Result<Request<B, (B, Status)>> {
        let begin = |items: &mut B| {
            let region = items.region_mut();
            // SAFETY: the request keeps the items.
            let buf = unsafe { region.buf::<T>() }?;
            let (id, describe) = self.hand_over(region.len);
            observe::starting(("Message::start", Nonblocking::OBSERVED), describe, || {
                engine().imrecv(&buf, id)
            })
            .map(Begun::Request)
        };
        // SAFETY: the items borrow nothing that can end.
        unsafe { Nonblocking::received(items, None, begin) }
    }
}

impl<T: Data> Drop for Message<T> {
    fn drop(&mut self) {
        if self.id.is_some() {
            // It is taken so that its sender goes on. That it does not fit is no error.
            let _ = self.take("Message::drop", &Buf::EMPTY, self.found.bytes / packed_size::<T>().max(1));
        }
    }
}

impl<T: Data> fmt::Debug for Message<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message").field("status", &self.status()).finish_non_exhaustive()
    }
}
