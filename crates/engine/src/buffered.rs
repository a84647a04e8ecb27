//! Buffered sends.
//!
//! The buffer that a program attaches sets how much may be outstanding. The copies themselves are on the heap, so
//! a buffer never fragments, and a message that can leave at once is not copied at all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::task::NO_WAKER;
use crate::{Buf, Channel, Engine, Mode, Rank, Result, Runner, Scratch, Signal, Status, Tag, error};

#[derive(Default)]
struct Ledger {
    used: usize,
    issued: u64,
    /// The numbers of the messages that have not left.
    outstanding: BTreeSet<u64>,
    /// The flushes that wait, by the last message that each waits for.
    flushes: BTreeMap<u64, Vec<Waker>>,
}

impl Ledger {
    fn has_sent_through(&self, last: u64) -> bool {
        self.outstanding.first().is_none_or(|&first| first > last)
    }
}

/// A buffer that is attached to the process, a session or a communicator. Clones are the same buffer.
#[derive(Clone)]
pub struct SendBuffer {
    capacity: Option<usize>,
    ledger: Arc<Signal<Ledger>>,
}

impl SendBuffer {
    /// A buffer of `capacity` bytes, or with none, `MPI_BUFFER_AUTOMATIC`.
    pub fn new(engine: &Engine, capacity: Option<usize>) -> Self {
        Self { capacity, ledger: Arc::new(Signal::new(engine, Ledger::default())) }
    }

    fn reserve(&self, len: usize) -> Result<u64> {
        self.ledger.with(|ledger| {
            if let Some(capacity) = self.capacity.filter(|capacity| len > capacity - ledger.used) {
                let free = capacity - ledger.used;
                return Err(error!(Buffer, "the message has {len} bytes, but only {free} of the attached buffer's {capacity} are free"));
            }
            ledger.used += len;
            ledger.issued += 1;
            ledger.outstanding.insert(ledger.issued);
            Ok(ledger.issued)
        })
    }

    fn release(&self, number: u64, len: usize) {
        self.ledger.update(|ledger| {
            ledger.used -= len;
            ledger.outstanding.remove(&number);
            while ledger.flushes.first_key_value().is_some_and(|(&last, _)| ledger.has_sent_through(last)) {
                ledger.flushes.pop_first().into_iter().flat_map(|(_, wakers)| wakers).for_each(Waker::wake);
            }
        });
    }

    /// `MPI_Bsend`. The nonblocking and persistent forms are this and a request that is complete.
    pub fn send(&self, channel: &Channel, buf: &Buf, dest: Rank, tag: Tag) -> Result<()> {
        let Some(message) = channel.message(dest, tag, Mode::Standard)? else { return Ok(()) };
        let len = buf.size();
        let fits = |capacity| self.ledger.with(|ledger| len <= capacity - ledger.used);
        if self.capacity.is_none_or(fits) && channel.shard.lock().send_now(&message, buf) {
            return Ok(());
        }
        let number = self.reserve(len).or_else(|_| {
            while channel.engine().progress() {}
            self.reserve(len)
        })?;
        let copy = Scratch::copy_of(buf).inspect_err(|_| self.release(number, len))?;
        let (buffer, own) = (self.clone(), channel.clone());
        let job = async move {
            // SAFETY: the task owns the copy, and its send is dropped before that is.
            let sent = own.send_async(&unsafe { copy.buf() }, dest, tag).await;
            buffer.release(number, len);
            sent
        };
        channel.engine().free(channel.spawn(Runner::Anyone, Box::pin(job))?)
    }

    /// Waits until the messages that are in the buffer now have left it.
    pub fn flush(&self) -> impl Future<Output = Result<Status>> + Send + use<> {
        let (ledger, last) = (Arc::clone(&self.ledger), self.ledger.with(|ledger| ledger.issued));
        std::future::poll_fn(move |context| {
            ledger.with(|ledger| {
                if ledger.has_sent_through(last) {
                    return Poll::Ready(Ok(Status::EMPTY));
                }
                // A blocking flush polls again and again, and a task only when it is woken.
                if !context.waker().will_wake(&NO_WAKER) {
                    ledger.flushes.entry(last).or_default().push(context.waker().clone());
                }
                Poll::Pending
            })
        })
    }
}
