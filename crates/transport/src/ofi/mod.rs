//! The libfabric transport. Each shard has an endpoint on each of its NICs, which are its *rails*.
//!
//! The first rail carries a stream of frames to each peer. Tutti numbers its packets and matches its messages itself,
//! so it asks a provider only for reliable datagrams, in any order. All rails offer [remote memory](crate::remote).

mod buffers;
mod endpoint;
mod environment;
mod inbound;
mod info;
mod open;
mod operations;
mod outbound;
mod packet;
mod pages;
mod peer;
mod provider;
mod registrations;
mod remote;
pub mod settings;
mod sys;
mod tuning;

use std::collections::HashSet;
use std::sync::Arc;

use buffers::Buffers;
use endpoint::Endpoint;
pub use open::NETWORK;
use packet::{CLOSE, DATA, HEARTBEAT};
use peer::{Listing, Peer, Reach};
pub use provider::has_card;
use registrations::Registrations;
use remote::Operations;
use tuning::Tuning;

use crate::burst::Reminder;
use crate::liveness::{Monitor, Verdict};
use crate::remote::RemoteMemory;
use crate::wakeup::{Armed, Wakeup};
use crate::{Description, Directory, Error, Header, Limits, Payload, PeerId, Result, Sink, Transport};

const MOST_RAILS: usize = 8;
/// Rails that seem to have nothing to do are looked at once in this many polls.
const IDLE_RAIL_POLLS: u32 = 256;

/// The endpoints and their memory. The fields are dropped in this order.
struct Fabric {
    registrations: Registrations,
    buffers: Buffers,
    rails: Vec<Endpoint>,
    tuning: Tuning,
    me: PeerId,
}

impl Fabric {
    /// Sends nothing more to a peer.
    #[cold]
    fn give_up(&mut self, peer: &mut Peer, reach: Reach) {
        (peer.reach, peer.owed) = (reach, 0);
        peer.early.clear();
        std::mem::take(&mut peer.backlog).into_iter().for_each(|slot| self.release(peer, slot));
    }
}

/// What has a shard polled when no thread would.
struct Watch {
    wakeup: Wakeup,
    reminder: Reminder,
    monitor: Monitor,
}

/// One shard's libfabric transport.
pub struct Ofi {
    /// By rank.
    peers: Vec<Option<Box<Peer>>>,
    fabric: Fabric,
    operations: Operations,
    /// The peers with something to send.
    busy: Vec<PeerId>,
    dead: HashSet<PeerId>,
    directory: Arc<Directory>,
    shard: usize,
    token: u64,
    watch: Option<Watch>,
    /// It wraps.
    polls: u32,
    /// Whether an operation has found no room since the last poll.
    must_retry: bool,
    is_leaving: bool,
    tolerates_failures: bool,
    /// Whether it was Tutti's decision, if the user's memory may not be registered.
    explains_copying: bool,
    is_verbs: bool,
    description: Description,
}

// SAFETY: the domains are this value's alone, and were opened for use by any one thread at a time.
unsafe impl Send for Ofi {}

impl Ofi {
    fn key(&self) -> String {
        format!("ofi{}", self.shard)
    }

    /// Looks a peer up, unless that has been done.
    fn meet(&mut self, id: PeerId) -> Result<()> {
        if self.peers.get(id.index()).ok_or_else(|| Error("it is in another job".into()))?.is_some() {
            return Ok(());
        }
        let listing = tutti_codec::decode::<Listing>(&self.directory.address(id, &self.key())?);
        let listing = listing
            .filter(|it| !it.names.is_empty())
            .ok_or_else(|| Error("its address is malformed".into()))?;
        let rails = self.fabric.rails.iter().zip(&listing.names).map(|(rail, name)| rail.resolve(name));
        let Buffers { packet, large_packet, .. } = self.fabric.buffers;
        let sizes = [packet, large_packet].map(|len| len.min(listing.longest_packet));
        let mut peer = Peer::new(id, peer::token(&self.directory, id), rails.collect::<Result<_>>()?, sizes);
        peer.reach = if self.dead.contains(&id) { Reach::Lost } else { Reach::Alive };
        self.peers[id.index()] = Some(Box::new(peer));
        Ok(())
    }

    #[cold]
    fn loss(&self, id: PeerId, why: &Error) -> Error {
        Error(format!("lost {} over libfabric: {why}", self.directory.describe(id)))
    }

    /// Does `work` for a peer that was met. If that fails the peer is lost, which is an error unless it has left.
    #[inline(always)]
    fn with(
        &mut self,
        id: PeerId,
        work: impl FnOnce(&mut Fabric, &mut Peer) -> Result<bool>,
    ) -> Result<bool> {
        let peer = self.peers[id.index()].as_deref_mut().expect("it was met");
        match work(&mut self.fabric, peer) {
            Ok(taken) => {
                peer.enlist(&mut self.busy);
                Ok(taken)
            }
            Err(_) if peer.closing.has_peer_left() => {
                self.fabric.give_up(peer, Reach::Exited);
                Ok(true)
            }
            Err(why) => {
                self.fabric.give_up(peer, Reach::Lost);
                Err(self.loss(id, &why))
            }
        }
    }

    /// As [`Ofi::with`], in a poll, where the sink judges a loss. It does nothing for a peer that is lost already.
    #[inline(always)]
    fn serve(
        &mut self,
        id: PeerId,
        sink: &mut dyn Sink,
        work: impl FnOnce(&mut Fabric, &mut Peer, &mut dyn Sink) -> Result<()>,
    ) -> Result<()> {
        let result = self.with(id, |fabric, peer| {
            if peer.reach == Reach::Lost { Ok(true) } else { work(fabric, peer, sink).map(|()| true) }
        });
        result.map(drop).or_else(|why| sink.lose(id, why))
    }

    /// Sends what is queued or owed. Returns whether that has freed a buffer.
    #[inline(never)]
    fn flush(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        let (listed, free) = (self.busy.len(), self.fabric.buffers.free.len());
        for place in 0..listed {
            self.serve(self.busy[place], sink, |fabric, peer, _| {
                peer.delist();
                fabric.post(peer).and_then(|()| fabric.answer(peer))
            })?;
        }
        self.busy.drain(..listed);
        Ok(self.fabric.buffers.free.len() > free)
    }

    /// Does what is due after a rank has been woken.
    #[cold]
    fn inspect(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.fabric.registrations.cache.drop_stale();
        let Some(Watch { monitor, .. }) = self.watch.as_mut().filter(|watch| watch.monitor.take_due()) else {
            return Ok(());
        };
        let is_watched = |peer: &Peer| {
            peer.reach == Reach::Alive
                && (peer.has_talked || peer.was_asked || peer.operations > 0)
                && !peer.closing.has_begun()
        };
        let watched = self.peers.iter_mut().flatten().filter(|peer| is_watched(peer));
        let verdicts = watched.map(|peer| (peer.id, monitor.check(peer.id, &mut peer.silence)));
        for (id, verdict) in
            verdicts.filter(|(_, verdict)| !matches!(verdict, Verdict::Wait)).collect::<Vec<_>>()
        {
            self.serve(id, sink, |_, peer, _| {
                peer.owed |= HEARTBEAT;
                if let Verdict::Lost(why) = verdict { Err(why) } else { Ok(()) }
            })?;
        }
        Ok(())
    }

    /// Polls the rails after the first, if they may have work. A provider may need that of a target too.
    #[inline(never)]
    fn poll_other_rails(&mut self, was_woken: bool, sink: &mut dyn Sink) -> Result<bool> {
        let may_have_work = self.operations.are_striped()
            || self.must_retry
            || self.fabric.registrations.exposed_messages > 0;
        let is_due = may_have_work || was_woken || self.polls.is_multiple_of(IDLE_RAIL_POLLS);
        let mut rails = 1..if is_due { self.fabric.rails.len() } else { 1 };
        rails.try_fold(false, |any, rail| Ok(self.poll_rail(rail, sink)?.1 | any))
    }

    /// Runs `wait` with a function that arms every rail.
    fn arm(&mut self, wait: impl FnOnce(&mut Wakeup, &dyn Fn() -> Armed)) {
        let (rails, has_queued_work) = (&self.fabric.rails, self.must_retry || !self.busy.is_empty());
        let arm = || {
            let failure = rails.iter().map(Endpoint::arm).find(|&armed| armed != Armed::Yes);
            failure.unwrap_or(if has_queued_work { Armed::No } else { Armed::Yes })
        };
        if let Some(watch) = &mut self.watch {
            wait(&mut watch.wakeup, &arm);
        }
    }
}

impl Transport for Ofi {
    fn name(&self) -> &'static str {
        "ofi"
    }

    fn is_fabric(&self) -> bool {
        true
    }

    fn describe(&self) -> Option<Description> {
        Some(self.description.clone())
    }

    fn connect(&mut self, peer: PeerId) -> Result<Limits> {
        self.meet(peer)?;
        let frame = self.fabric.longest_frame(self.peers[peer.index()].as_ref().expect("it was met"));
        let Tuning { eager_limit: eager, nonblocking_eager_limit: nonblocking_eager, .. } =
            self.fabric.tuning;
        Ok(Limits { frame, piece: frame, eager, nonblocking_eager })
    }

    fn send(&mut self, to: PeerId, header: &Header, payload: Payload<'_>) -> Result<bool> {
        self.send_frame(to, header, payload, false)
    }

    fn send_steadily(&mut self, to: PeerId, header: &Header, payload: Payload<'_>) -> Result<bool> {
        self.send_frame(to, header, payload, true)
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        Some(self)
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        self.polls = self.polls.wrapping_add(1);
        let was_woken = self.watch.as_ref().is_some_and(|watch| {
            watch.reminder.clear();
            watch.wakeup.note_poll()
        });
        let mut any = !self.busy.is_empty() && self.flush(sink)?;
        let Fabric { buffers, rails, .. } = &mut self.fabric;
        // Each turn of posting may take a lock that senders want too.
        if 4 * buffers.unposted.len() >= buffers.receives {
            buffers.post_receives(&rails[0])?;
        }
        any |= self.poll_rail(0, sink)?.1;
        if self.fabric.rails.len() > 1 {
            any |= self.poll_other_rails(was_woken, sink)?;
        }
        self.must_retry = false;
        if was_woken {
            self.inspect(sink)?;
        }
        if !self.busy.is_empty() {
            any |= self.flush(sink)?;
        }
        if let Some(watch) = &mut self.watch {
            if any {
                watch.wakeup.note_activity();
            }
            if !self.busy.is_empty() {
                watch.wakeup.poll_soon();
            }
        }
        Ok(any)
    }

    fn forget(&mut self, peer: PeerId, sink: &mut dyn Sink) {
        self.forget_peer(peer, sink);
    }

    fn prepare_to_sleep(&mut self) {
        self.arm(|wakeup, arm| wakeup.before_sleep(arm));
    }

    fn wake_peers(&mut self) -> bool {
        let Fabric { registrations, tuning, .. } = &self.fabric;
        let serves_gets = registrations.exposed_messages > 0 && !tuning.offloads_gets;
        let expects_requests = registrations.exposed_windows > 0 || serves_gets;
        self.arm(|wakeup, arm| wakeup.after_progress(expects_requests, arm));
        // No bell rings when the time for an answer is up.
        self.is_leaving
    }

    fn begin_leaving(&mut self, is_left: &dyn Fn(PeerId) -> bool) {
        for peer in self.peers.iter_mut().flatten().filter(|peer| peer.has_talked && is_left(peer.id)) {
            peer.closing.begin();
            self.is_leaving = true;
        }
    }

    fn has_left(&mut self) -> bool {
        let Some(watch) = self.watch.as_mut().filter(|_| self.is_leaving) else { return true };
        self.is_leaving = false;
        for peer in self.peers.iter_mut().flatten().filter(|peer| peer.reach == Reach::Alive) {
            if peer.owed & CLOSE == 0 && peer.closing.take_due() {
                peer.owed |= CLOSE | DATA;
                peer.enlist(&mut self.busy);
                watch.wakeup.poll_soon();
            }
            self.is_leaving |=
                !peer.closing.is_over(peer.held == 0 && peer.owed == 0, watch.monitor.patience());
        }
        !self.is_leaving
    }

    fn dismantle(self: Box<Self>) {
        // If a packet comes while `verbs;ofi_rxm` closes, it posts a receive on a connection that it has freed, and
        // crashes. It keeps no files, so the kernel can clean up.
        if self.is_verbs {
            std::mem::forget(self);
        }
    }
}

impl Drop for Ofi {
    fn drop(&mut self) {
        let Fabric { registrations, buffers, rails, .. } = &mut self.fabric;
        if rails[0].binds_memory() {
            registrations.cache.clear();
            buffers.pages.registration = None;
            buffers.large_pages.iter_mut().flatten().for_each(|pages| pages.registration = None);
        }
        rails.iter_mut().for_each(Endpoint::shut);
    }
}
