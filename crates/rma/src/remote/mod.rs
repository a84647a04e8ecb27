//! One-sided operations over messages: the origin's side.
//!
//! Commands for a target collect in a batch, which is sent when it is full or someone waits for it. A task then sees
//! it through to its reply. Only so many batches exist at a time, which bounds the memory at both ends.

mod batch;
mod command;
mod exposure;
mod server;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tutti_engine::{Buf, Channel, Error, Pending, Rank, RequestId, Result, Runner, Signal, Status, Tag};
use tutti_os::sync::lock;

use self::batch::Batch;
use self::command::Command;
use self::exposure::Exposure;
use self::server::Server;
use crate::{Action, Lock, Place, Segment};

/// How many batches may be filling, and how many on their way, before an operation waits.
const BATCHES: usize = 64;

/// `bytes` as a buffer to send from.
///
/// # Safety
/// They must outlive every use of the result.
unsafe fn borrow(bytes: &[u8]) -> Buf {
    // SAFETY: the caller's promise is the same.
    unsafe { Buf::bytes(bytes.as_ptr(), bytes.len()) }
}

/// A batch that has no reply yet.
struct Flight {
    serial: u64,
    target: Rank,
    borrows: bool,
}

#[derive(Default)]
struct Flights {
    under_way: Vec<Flight>,
    /// What went wrong in a batch that no request stands for. The next flush reports it.
    failure: Option<Error>,
}

/// What the tasks of a rank use.
struct Shared {
    commands: Channel,
    /// The data of long accesses, towards the target.
    transfers: Channel,
    /// Replies, and the data of long accesses towards the origin.
    replies: Channel,
    grants: Channel,
    exposure: Mutex<Exposure>,
    flights: Signal<Flights>,
    segment: Arc<Segment>,
}

#[derive(Default)]
struct Outbox {
    filling: BTreeMap<Rank, Batch>,
    /// How many batches have been sent.
    serial: u64,
}

/// One rank's end of one-sided messages among a group. It is both an origin and a target.
pub struct Remote {
    shared: Arc<Shared>,
    /// Held while a batch is sent, so that batches keep their order. The progress thread never takes it.
    outbox: Mutex<Outbox>,
    server: RequestId,
}

impl Remote {
    /// Lets the peers of `channel` access `ranges`, each an address and a length. Their atomic operations keep out of
    /// the way of those that neighbours carry out by themselves on `segment`.
    ///
    /// # Safety
    /// As for [`Remote::attach`].
    pub unsafe fn start(channel: &Channel, segment: Arc<Segment>, ranges: &[(usize, usize)]) -> Result<Self> {
        let mut exposure = Exposure::default();
        ranges
            .iter()
            .filter(|range| range.1 > 0)
            .try_for_each(|&(start, len)| exposure.attach(start, len))?;
        let sibling = |number: u8| channel.with_context(channel.context().sibling(0x80 | number));
        let shared = Arc::new(Shared {
            commands: sibling(0).urgent(),
            transfers: sibling(1).urgent(),
            replies: sibling(2),
            grants: sibling(3),
            exposure: Mutex::new(exposure),
            flights: Signal::new(channel.engine(), Flights::default()),
            segment,
        });
        let server =
            channel.spawn_server("one-sided operations", Box::pin(Server::run(Arc::clone(&shared))))?;
        Ok(Self { shared, outbox: Mutex::default(), server })
    }

    /// Stops serving. No rank may have anything under way.
    pub async fn stop(&self) -> Result<()> {
        let me = self.shared.commands.rank();
        self.command(me, Command::Stop);
        self.flush(Some(me)).await?;
        Pending::new(self.shared.commands.engine(), Ok(self.server)).await.map(drop)
    }

    /// Gives requests the label of [`Channel::set_label`].
    pub fn set_label(&self, label: u32) {
        self.shared.commands.set_label(label);
    }

    /// Lets the peers access `len` bytes at `start`.
    ///
    /// # Safety
    /// They must be valid until they are detached or serving stops.
    pub unsafe fn attach(&self, start: *mut u8, len: usize) -> Result<()> {
        lock(&self.shared.exposure).attach(start as usize, len)
    }

    /// Undoes [`Remote::attach`].
    pub fn detach(&self, start: *mut u8) -> Result<()> {
        lock(&self.shared.exposure).detach(start as usize)
    }

    /// Starts `action` on `place` at `target`. Accesses to one target take effect in order.
    ///
    /// If `requested`, and the buffers are still in use on return, gives a request that ends when they are not.
    pub fn access(
        &self,
        (target, place): (Rank, &Place),
        action: Action,
        (sent, fetched): (&Buf, &Buf),
        requested: bool,
    ) -> Result<Option<RequestId>> {
        let has_room = || self.shared.flights.with(|flights| flights.under_way.len() < BATCHES);
        self.shared.commands.engine().wait_until(|| has_room().then_some(()));
        let mut outbox = lock(&self.outbox);
        let batch = outbox.filling.entry(target).or_default();
        if batch.add(action, place, sent, fetched) && requested {
            return self.send(&mut outbox, target, true);
        }
        if batch.is_full() {
            self.send(&mut outbox, target, false)?;
        } else if outbox.filling.len() > BATCHES {
            self.send_all(&mut outbox)?;
        }
        Ok(None)
    }

    fn command(&self, target: Rank, command: Command) {
        command.encode(&mut lock(&self.outbox).filling.entry(target).or_default().commands);
    }

    /// Sends the batch for `target`, if there is one. If `requested`, gives the request of its task.
    fn send(&self, outbox: &mut Outbox, target: Rank, requested: bool) -> Result<Option<RequestId>> {
        let Some(batch) = outbox.filling.remove(&target) else { return Ok(None) };
        outbox.serial += 1;
        let (shared, serial) = (Arc::clone(&self.shared), outbox.serial);
        shared
            .flights
            .with(|flights| flights.under_way.push(Flight { serial, target, borrows: batch.borrows() }));
        let job = async move {
            let result = batch.travel(&shared, target, Tag(serial as u32 & Tag::MAX.0)).await;
            shared.flights.update(|flights| {
                flights.under_way.retain(|flight| flight.serial != serial);
                flights.failure = flights.failure.take().or(result.clone().err().filter(|_| !requested));
            });
            if requested { result.map(|()| Status::EMPTY) } else { Ok(Status::EMPTY) }
        };
        let request = self.shared.commands.spawn(Runner::Anyone, Box::pin(job))?;
        if requested { Ok(Some(request)) } else { self.shared.commands.engine().free(request).map(|()| None) }
    }

    fn send_all(&self, outbox: &mut Outbox) -> Result<()> {
        while let Some(&target) = outbox.filling.keys().next() {
            self.send(outbox, target, false)?;
        }
        Ok(())
    }

    /// Sends what has collected for `target`, and does not wait.
    pub fn push(&self, target: Rank) -> Result<()> {
        self.send(&mut lock(&self.outbox), target, false).map(drop)
    }

    /// Waits until the accesses so far, to `target` or to all, have taken effect.
    pub async fn flush(&self, target: Option<Rank>) -> Result<()> {
        self.settle(target, false).await
    }

    /// Waits until the accesses so far, to `target` or to all, no longer need their buffers.
    pub async fn flush_local(&self, target: Option<Rank>) -> Result<()> {
        self.settle(target, true).await
    }

    async fn settle(&self, target: Option<Rank>, locally: bool) -> Result<()> {
        let last = {
            let mut outbox = lock(&self.outbox);
            match target {
                // A program that flushes, even locally, may go on to wait for its accesses to be seen.
                Some(target) => self.send(&mut outbox, target, false).map(drop)?,
                None => self.send_all(&mut outbox)?,
            }
            outbox.serial
        };
        let is_awaited = |flight: &Flight| {
            flight.serial <= last
                && target.is_none_or(|rank| rank == flight.target)
                && (flight.borrows || !locally)
        };
        let settled = |flights: &mut Flights| {
            (!flights.under_way.iter().any(is_awaited)).then(|| flights.failure.take())
        };
        self.shared.flights.until(settled).await.map_or(Ok(()), Err)
    }

    /// Waits for the lock of `target`.
    pub(crate) async fn lock(&self, target: Rank, kind: Lock) -> Result<()> {
        let grant = self.shared.grants.recv_async(&Buf::EMPTY, target, Tag(0));
        self.command(target, Command::Lock(kind));
        self.push(target)?;
        grant.await.map(drop)
    }

    /// Releases the lock of `target` after the accesses so far. A flush must follow.
    pub(crate) fn unlock(&self, target: Rank, kind: Lock) {
        self.command(target, Command::Unlock(kind));
    }
}
