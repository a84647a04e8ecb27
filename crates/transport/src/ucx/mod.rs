//! The UCX transport. Each shard has a UCP worker, with an endpoint for each peer that it sends to.
//!
//! Tutti matches its messages itself, so frames go in eager active messages, and long messages by UCX's gets.

mod context;
mod devices;
mod environment;
mod inbound;
mod network;
mod outbound;
mod packet;
mod peer;
mod remote;
pub mod settings;
mod sys;
mod worker;

use std::sync::Arc;

use context::Context;
pub use devices::has_card;
use inbound::Peers;
pub use network::{NETWORK, pml_names_ucx};
use outbound::{LONGEST_COPIED, Outbox, Spare, Wire};
use peer::{Line, Peer};
use remote::Operations;
use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;
use worker::Worker;

use crate::burst::Reminder;
use crate::closing::Signal;
use crate::fabric;
use crate::liveness::{Liveness, Monitor, Verdict};
use crate::remote::RemoteMemory;
use crate::wakeup::{Armed, Wakeup};
use crate::{
    Description, Directory, Error, Header, Limits, Payload, PeerId, Result, Sink, Transport, Urgency,
};

/// After sending this much a shard must poll, or it might never hear that the receiver is out of room.
const MOST_UNPOLLED: usize = 4 << 20;
/// What a frame counts for besides its payload.
const FRAME_COST: usize = 256;
/// The most polls that a dead peer's last frames get, and then the end of its requests.
const LAST_POLLS: usize = 256;

/// What gets a shard polled.
struct Watch {
    wakeup: Wakeup,
    reminder: Reminder,
    monitor: Monitor,
}

/// One shard's UCX transport. The fields are dropped in this order.
struct Ucx {
    worker: Worker,
    memory: remote::Memory,
    peers: Peers,
    spare: Spare,
    /// The packets that came while the worker was being armed.
    stashed: Vec<Vec<u8>>,
    directory: Arc<Directory>,
    shard: usize,
    watch: Option<Watch>,
    polls: u32,
    unpolled: usize,
    is_leaving: bool,
}

// SAFETY: the worker is this value's alone, and was made for use by any one thread at a time.
unsafe impl Send for Ucx {}

impl Ucx {
    fn open(context: &Arc<Context>, directory: &Arc<Directory>, shard: usize) -> Result<Self> {
        Ok(Self {
            worker: Worker::open(context)?,
            memory: remote::Memory::new(context),
            peers: Peers::new(directory),
            spare: Spare::new(),
            stashed: Vec::new(),
            directory: Arc::clone(directory),
            shard,
            watch: None,
            polls: 0,
            unpolled: 0,
            is_leaving: false,
        })
    }

    fn key(&self) -> String {
        format!("ucx{}", self.shard)
    }

    #[inline]
    fn peer(&mut self, id: PeerId) -> &mut Peer {
        self.peers.meet(id, &self.directory).expect("it is in this job").0
    }

    /// Makes the endpoint for a peer, if it has had none.
    #[cold]
    fn dial(&mut self, id: PeerId) -> Result<()> {
        if self.directory.is_in_other_job(id) {
            return Err(Error("it is in another job".into()));
        } else if matches!(self.peer(id).line, Line::Unconnected) {
            self.peer(id).line =
                Line::Open(self.worker.connect(id, &self.directory.address(id, &self.key())?)?);
        }
        Ok(())
    }

    /// Does `work` on the way to a peer, which is an error if it fails and `is_needed`. Gives `None` if there is no
    /// way any more.
    #[inline]
    fn with<T>(
        &mut self,
        id: PeerId,
        is_needed: bool,
        work: impl FnOnce(&mut Outbox, &mut Operations, &mut Wire<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        if matches!(self.peer(id).line, Line::Unconnected)
            && let Err(why) = self.dial(id)
        {
            return self.end(id, is_needed, why).map(|()| None);
        }
        let (peer, busy) = self.peers.meet(id, &self.directory).expect("it is in this job");
        let result = match &peer.line {
            Line::Open(endpoint) => work(
                &mut peer.outbox,
                &mut peer.operations,
                &mut Wire { worker: &mut self.worker, endpoint, spare: &mut self.spare },
            ),
            _ => Err(Error("its connection has ended, as it does once it has finalized MPI".into())),
        };
        peer.enlist(busy);
        if (peer.outbox.has_unsent() && !peer.outbox.is_blocked()) || peer.operations.has_unflushed() {
            self.watch.iter_mut().for_each(|watch| watch.reminder.set());
        }
        result.map(Some).or_else(|why| self.end(id, is_needed, why).map(|()| None))
    }

    /// Closes the way to a peer, which has failed for the reason `why`. That is an error, once, if something
    /// `is_needed` of the peer or it may not exit yet.
    #[cold]
    fn end(&mut self, id: PeerId, is_needed: bool, why: Error) -> Result<()> {
        let peer = self.peer(id);
        let is_expected = !peer.has_had_business || peer.closing.has_begun() || peer.has_ended();
        let is_loss = is_needed || !is_expected || peer.operations.has_work();
        let was_lost = matches!(peer.line, Line::Lost);
        self.hang_up(id, if is_loss || was_lost { Line::Lost } else { Line::Left });
        if is_loss && !was_lost {
            Err(Error(format!("lost {} over UCX: {why}", self.directory.describe(id))))
        } else {
            Ok(())
        }
    }

    fn hang_up(&mut self, id: PeerId, line: Line) {
        self.peer(id).outbox.discard();
        if let Line::Open(endpoint) = std::mem::replace(&mut self.peer(id).line, line) {
            self.worker.close(endpoint);
        }
    }

    #[inline]
    fn offer(&mut self, to: PeerId, header: &Header, payload: Payload<'_>, is_steady: bool) -> Result<bool> {
        let (is_needed, poll) = (payload.urgency != Urgency::Expendable, self.polls);
        // A card takes a packet in less time than it takes to set a timer.
        let may_gather = !self.worker.context.has_card;
        let peer = self.peer(to);
        if is_steady && let Some(is_over) = peer.outbox.end_in_place(header) {
            return Ok(is_over);
        }
        if is_needed {
            peer.note_business();
        }
        let is_short = payload.size() <= LONGEST_COPIED;
        let taken = self.with(to, is_needed, |outbox, _, wire| {
            if !outbox.connect(wire)? {
                return Ok(false);
            } else if let Some(start) = payload.address().filter(|_| is_steady && !is_short) {
                // SAFETY: a steady frame stays until it is taken, or its peer is forgotten.
                return unsafe { outbox.send_in_place(wire, header, payload, start) };
            }
            let gathers = may_gather && outbox.burst.gathers(is_short, poll);
            let taken = outbox.copy(wire, header, payload, gathers);
            may_gather.then(|| outbox.burst.note_sent(poll));
            taken
        });
        Ok(taken?.unwrap_or(true))
    }

    /// Sends what waits for a peer, and reports what has ended. Returns whether the engine may have more to do.
    fn serve(&mut self, id: PeerId, sink: &mut dyn Sink) -> Result<bool> {
        let (mut any, peer) = (self.reap(id, sink)?, self.peer(id));
        if peer.outbox.has_unsent() || peer.operations.has_unflushed() {
            let flushed = self.with(id, false, |outbox, operations, wire| {
                outbox.flush(wire).and_then(|()| operations.flush(wire.worker, wire.endpoint))
            })?;
            any |= if flushed.is_some() {
                self.reap(id, sink)?
            } else {
                self.peer(id).operations.fail_unflushed(sink)
            };
        }
        Ok(any)
    }

    fn reap(&mut self, id: PeerId, sink: &mut dyn Sink) -> Result<bool> {
        let (peer, _) = self.peers.meet(id, &self.directory).expect("it is in this job");
        match (
            peer.outbox.reap(&mut self.worker, &mut self.spare),
            peer.operations.reap(&mut self.worker, sink),
        ) {
            (Ok(has_room), Ok(has_completed)) => Ok(has_room || has_completed),
            (_, Err(why)) => self.end(id, true, why).map(|()| true),
            (Err(why), _) => self.end(id, false, why).map(|()| true),
        }
    }

    #[inline(never)]
    fn serve_all(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        let (mut any, mut index) = (false, 0);
        while let Some(&id) = self.peers.busy.get(index) {
            any |= self.serve(id, sink).or_else(|why| sink.lose(id, why).map(|()| true))?;
            if self.peer(id).has_work() {
                index += 1;
            } else {
                self.peer(id).is_listed = false;
                self.peers.busy.swap_remove(index);
            }
        }
        Ok(any)
    }

    /// Sends heartbeats to silent peers, and gives up those that are out of reach.
    #[cold]
    fn check_liveness(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let Some(Watch { monitor, .. }) = self.watch.as_mut().filter(|watch| watch.monitor.take_due()) else {
            return Ok(());
        };
        let watched = self.peers.iter().filter(|peer| !peer.has_ended() && !peer.closing.has_begun());
        let verdicts: Vec<_> =
            watched.map(|peer| (peer.id, monitor.check(peer.id, &mut peer.silence))).collect();
        verdicts.into_iter().try_for_each(|(id, verdict)| match verdict {
            Verdict::Wait => Ok(()),
            Verdict::SendHeartbeat => {
                self.owe(id, packet::HEARTBEAT);
                Ok(())
            }
            Verdict::Lost(why) => self.end(id, false, why).or_else(|why| sink.lose(id, why)),
        })
    }

    /// Has the next poll send the peer a packet with `flags`.
    fn owe(&mut self, id: PeerId, flags: u8) {
        let (peer, busy) = self.peers.meet(id, &self.directory).expect("it is in this job");
        peer.outbox.owed.push(flags);
        peer.enlist(busy);
    }
}

impl fabric::Endpoint for Ucx {
    fn address(&self) -> Result<(String, Vec<u8>)> {
        Ok((self.key(), self.worker.address()?))
    }

    fn watch(&mut self, bell: Bell, reactor: &Reactor, liveness: &Arc<Liveness>) -> Result<()> {
        let wakeup = Wakeup::start(&[self.worker.descriptor()?], bell.clone(), reactor)?;
        let reminder =
            Reminder::start(bell, reactor).map_err(|error| Error(format!("cannot make a timer: {error}")))?;
        self.watch = Some(Watch { monitor: liveness.monitor(&wakeup), wakeup, reminder });
        Ok(())
    }
}

impl Transport for Ucx {
    fn name(&self) -> &'static str {
        "ucx"
    }

    fn is_fabric(&self) -> bool {
        true
    }

    fn describe(&self) -> Option<Description> {
        Some(self.worker.context.describe())
    }

    fn connect(&mut self, peer: PeerId) -> Result<Limits> {
        self.dial(peer).map(|()| self.worker.context.limits)
    }

    fn send(&mut self, to: PeerId, header: &Header, payload: Payload<'_>) -> Result<bool> {
        if self.unpolled >= MOST_UNPOLLED {
            self.watch.iter_mut().for_each(|watch| watch.reminder.set());
            return Ok(false);
        }
        self.unpolled += FRAME_COST + payload.size();
        self.offer(to, header, payload, false)
    }

    fn send_steadily(&mut self, to: PeerId, header: &Header, payload: Payload<'_>) -> Result<bool> {
        self.offer(to, header, payload, true)
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        self.worker.context.has_rma.then_some(self)
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        (self.polls, self.unpolled) = (self.polls.wrapping_add(1), 0);
        let was_woken = self.watch.as_ref().is_some_and(|watch| watch.wakeup.note_poll());
        self.watch.as_ref().inspect(|watch| watch.reminder.clear());
        let mut any = false;
        while let Some(packet) = self.stashed.pop() {
            any |= self.peers.accept(&[], &packet, &self.directory, sink);
        }
        if was_woken {
            self.memory.drop_stale();
            self.check_liveness(sink)?;
        }
        any |= !self.peers.busy.is_empty() && self.serve_all(sink)?;
        let accept =
            &mut |header: &[u8], data: &[u8]| any |= self.peers.accept(header, data, &self.directory, sink);
        let has_moved = self.worker.progress(accept);
        while let Some((id, why)) = self.worker.take_failure() {
            self.end(id, false, why).or_else(|why| sink.lose(id, why))?;
        }
        any |= has_moved && !self.peers.busy.is_empty() && self.serve_all(sink)?;
        if any && let Some(watch) = &mut self.watch {
            watch.wakeup.note_activity();
        }
        Ok(any)
    }

    fn forget(&mut self, peer: PeerId, sink: &mut dyn Sink) {
        if !self.directory.is_in_other_job(peer) {
            // Other peers may never let the worker fall idle. Only the sink could make a poll fail, and it tolerates
            // losses.
            (0..LAST_POLLS).find(|_| !matches!(self.poll(sink), Ok(true)));
            self.hang_up(peer, Line::Lost);
            // This cancels what reads or writes the user's buffers.
            (0..LAST_POLLS).find(|_| self.poll(sink).is_err() || !self.peer(peer).has_work());
        }
    }

    fn prepare_to_sleep(&mut self) {
        let Self { watch: Some(watch), worker, stashed, .. } = self else { return };
        watch.wakeup.before_sleep(|| arm(worker, stashed));
    }

    fn wake_peers(&mut self) -> bool {
        if let Self { watch: Some(watch), worker, stashed, .. } = self {
            watch.wakeup.after_progress(true, || arm(worker, stashed));
        }
        // No bell rings when a peer's time is up, so a rank that is leaving must look again soon.
        self.is_leaving
    }

    fn begin_leaving(&mut self, is_left: &dyn Fn(PeerId) -> bool) {
        let me = self.directory.me();
        self.peers
            .iter()
            .filter(|peer| peer.id != me && is_left(peer.id))
            .for_each(|peer| peer.closing.begin());
    }

    fn has_left(&mut self) -> bool {
        let Some(limit) = self.watch.as_ref().map(|watch| watch.monitor.patience()) else { return true };
        let mut due = Vec::new();
        self.is_leaving = false;
        for peer in self.peers.iter().filter(|peer| !peer.has_ended()) {
            due.extend(peer.closing.take_due().then_some(peer.id));
            self.is_leaving |= !peer.closing.is_over(!peer.has_work(), limit);
        }
        due.into_iter().for_each(|id| self.owe(id, packet::flag(Signal::Close)));
        !self.is_leaving
    }
}

/// Has the worker signal its descriptor when it next has work. Some cards signal only what completes from then on,
/// so it then looks once more.
fn arm(worker: &mut Worker, stashed: &mut Vec<Vec<u8>>) -> Armed {
    match worker.arm() {
        Armed::Yes if worker.progress(&mut |header, data| stashed.push([header, data].concat())) => {
            Armed::Busy
        }
        armed => armed,
    }
}

impl Drop for Ucx {
    fn drop(&mut self) {
        for peer in self.peers.iter() {
            peer.outbox.detach_all(&mut self.worker);
            peer.operations.detach_all(&mut self.worker);
        }
        self.worker.close_all();
        self.memory.release_keys(&self.worker.library);
    }
}
