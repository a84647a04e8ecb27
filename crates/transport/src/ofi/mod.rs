//! The libfabric transport. Each shard has an endpoint, over which it keeps a stream of frames to each peer.
//!
//! Tutti numbers its packets and matches its messages itself, so it asks a provider only for reliable datagrams,
//! in any order, and for RMA reads. Not every provider has a descriptor to wait on, so a rank that sleeps or
//! computes looks at its endpoint by a timer.

mod endpoint;
mod inbound;
mod outbound;
mod packet;
mod pages;
mod provider;
pub mod settings;
mod sys;

use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::{Duration, Instant};

use endpoint::{Context, Ended, Endpoint, Local, Registration, Work};
use inbound::Reading;
use outbound::Outgoing;
use packet::{Head, PACKET};
use pages::Pages;
use provider::Provider;
pub use provider::has_card;
use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;
use tutti_params::Registry;

use crate::fabric::{self, Network, Opened, Opening};
use crate::framing::{Decoder, LONGEST};
use crate::liveness::Liveness;
use crate::watcher::{Timer, Watcher};
use crate::{Directory, Error, Header, Limits, Payload, PeerId, Result, Sink, Transport, Urgency};

/// How many buffers there are for sending. Those for receiving are numbered after them.
const SENDS: usize = 192;
const RECEIVES: usize = 32;
/// Receives are posted again this many at a time, since each turn may take a lock that senders want too.
const REPOSTS: usize = 8;
/// While nobody polls, the pause between looks doubles from the first of these to the second.
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(8);
/// How long a rank that is leaving waits for a peer that needs nothing more, and may have exited.
const GRACE: Duration = Duration::from_millis(200);

/// Where the counts of packets start. They wrap soon after, so that every test of a hundred packets covers that.
const FIRST_PACKET: u32 = u32::MAX - 50;

/// What a shard knows of a peer. The counts are of packets of data, and wrap. Any two that are compared are at most a
/// window apart.
struct Peer {
    id: PeerId,
    address: u64,
    token: u64,
    /// How many have been sent, and how many of those it has said that it took.
    sent: u32,
    confirmed: u32,
    /// How many have been taken from it, and how many it has been told of.
    taken: u32,
    reported: u32,
    /// The count at which it wants to be told.
    asked_for: Option<u32>,
    /// How many buffers it holds, and those of them that the provider has not taken yet.
    held: usize,
    backlog: VecDeque<usize>,
    /// The flags of the answer that it is owed.
    owed: u32,
    /// The frame that it has been lent, which is registered until it is returned.
    lent: Option<(Header, Option<Registration>)>,
    early: BTreeMap<u32, (u32, Vec<u8>)>,
    decoder: Decoder,
    reading: Option<Reading>,
    context: Context,
    /// When this rank took leave, if it has sent nothing since.
    farewell: Option<Instant>,
    /// If it has taken leave, and sent nothing since, the count of its packets then.
    left_at: Option<u32>,
    /// Whether it has been sent a frame that it needs since it last took leave.
    is_unanswered: bool,
    is_lost: bool,
    is_listed: bool,
}

impl Peer {
    fn has_work(&self) -> bool {
        let must_read = self.reading.as_ref().is_some_and(|reading| !reading.has_started);
        !self.is_lost && (self.owed != 0 || !self.backlog.is_empty() || must_read)
    }

    /// Whether the loss of a packet with `flags` is an error. The peer may be waiting even for one without data, but
    /// once this rank has taken leave, it may have exited instead.
    fn needs_packet(&self, flags: u32) -> bool {
        flags & packet::DATA != 0 || self.farewell.is_none()
    }

    fn enlist(&mut self, busy: &mut Vec<PeerId>) {
        if self.has_work() && !std::mem::replace(&mut self.is_listed, true) {
            busy.push(self.id);
        }
    }

    fn needs_nothing(&self) -> bool {
        let has_everything = self.confirmed == self.sent;
        let is_settled = |since: Instant| {
            (has_everything && self.held == 0 && self.owed == 0)
                || ((has_everything || self.left_at.is_some()) && since.elapsed() > GRACE)
        };
        self.is_lost || self.farewell.is_some_and(is_settled)
    }
}

/// An endpoint and its buffers. The fields are dropped in this order.
struct Fabric {
    pages: Pages,
    spare: Option<Pages>,
    endpoint: Endpoint,
    /// By buffer.
    contexts: Box<[Context]>,
    outgoing: Box<[Outgoing]>,
    free: Vec<usize>,
    unposted: Vec<usize>,
    me: PeerId,
    eager_limit: usize,
    may_register: bool,
}

impl Fabric {
    #[inline]
    fn buffer(&self, slot: usize, len: usize) -> Local {
        self.pages.part(slot * PACKET, len)
    }

    fn post_receives(&mut self) -> Result<()> {
        while let Some(&slot) = self.unposted.last()
            // SAFETY: the buffer and its context are left alone until the receive has completed.
            && unsafe { self.endpoint.receive(self.buffer(slot, PACKET), &self.contexts[slot]) }?
        {
            self.unposted.pop();
        }
        Ok(())
    }
}

/// One shard's libfabric transport.
pub struct Ofi {
    /// By rank.
    peers: Vec<Option<Box<Peer>>>,
    fabric: Fabric,
    /// The peers with something to send or to start.
    busy: Vec<PeerId>,
    directory: Arc<Directory>,
    shard: usize,
    token: u64,
    watch: Option<(Arc<Watcher>, Timer)>,
    pause: Duration,
    is_leaving: bool,
    is_verbs: bool,
}

// SAFETY: the domain is this value's alone, and was opened for use by any one thread at a time.
unsafe impl Send for Ofi {}

/// What packets for `rank` must carry.
fn token(directory: &Directory, rank: PeerId) -> u64 {
    let identity = directory.identity(rank);
    let derived = directory.secret(identity.job).derive(&format!("ofi token {identity:?}"));
    u128::from_le_bytes(derived) as u64
}

impl Ofi {
    /// Opens the endpoint of `shard`.
    fn open(
        provider: &Provider,
        registry: &Registry,
        directory: &Arc<Directory>,
        shard: usize,
    ) -> Result<Self> {
        // Some providers open a socket for each peer.
        tutti_os::descriptors::make_room_for(((shard + 1) * directory.job_size()) as u64);
        let endpoint = Endpoint::open(provider, directory.job_size())?;
        let work = |slot| if slot < SENDS { Work::Send(slot) } else { Work::Receive(slot) };
        let fabric = Fabric {
            // SAFETY: they come before the endpoint among the fields.
            pages: unsafe { Pages::new(&endpoint, (SENDS + RECEIVES) * PACKET) }?,
            spare: None,
            endpoint,
            contexts: (0..SENDS + RECEIVES).map(work).map(Context::new).collect(),
            outgoing: vec![Outgoing::default(); SENDS].into(),
            free: (0..SENDS).collect(),
            unposted: (SENDS..SENDS + RECEIVES).collect(),
            me: directory.me(),
            eager_limit: registry.get(&settings::EAGER_LIMIT),
            may_register: provider.may_register,
        };
        let mut ofi = Self {
            peers: std::iter::repeat_with(|| None).take(directory.job_size()).collect(),
            fabric,
            busy: Vec::new(),
            directory: Arc::clone(directory),
            shard,
            token: token(directory, directory.me()),
            watch: None,
            pause: SHORTEST_PAUSE,
            is_leaving: false,
            is_verbs: provider.name().starts_with("verbs"),
        };
        ofi.fabric.post_receives().map(|()| ofi)
    }

    fn key(&self) -> String {
        format!("ofi{}", self.shard)
    }

    fn look_later(&mut self) {
        if let Some((watcher, timer)) = &self.watch {
            timer.set(self.pause);
            watcher.arm();
            self.pause = LONGEST_PAUSE.min(2 * self.pause);
        }
    }

    #[cold]
    fn meet(&mut self, id: PeerId) -> Result<()> {
        if self.peers.get(id.index()).ok_or_else(|| Error("it is in another job".into()))?.is_none() {
            self.peers[id.index()] = Some(Box::new(Peer {
                id,
                address: self.fabric.endpoint.resolve(&self.directory.address(id, &self.key())?)?,
                token: token(&self.directory, id),
                sent: FIRST_PACKET,
                confirmed: FIRST_PACKET,
                taken: FIRST_PACKET,
                reported: FIRST_PACKET,
                asked_for: None,
                held: 0,
                backlog: VecDeque::new(),
                owed: 0,
                lent: None,
                early: BTreeMap::new(),
                decoder: Decoder::default(),
                reading: None,
                context: Context::new(Work::Read(id)),
                farewell: None,
                left_at: None,
                is_unanswered: false,
                is_lost: false,
                is_listed: false,
            }));
        }
        Ok(())
    }

    /// Does `work` for a peer that was met. If that fails the peer is lost, which is an error unless it has left.
    #[inline]
    fn with(
        &mut self,
        id: PeerId,
        work: impl FnOnce(&mut Fabric, &mut Peer) -> Result<bool>,
    ) -> Result<bool> {
        let peer = self.peers[id.index()].as_deref_mut().expect("it was met");
        let result = if peer.is_lost { Ok(true) } else { work(&mut self.fabric, peer) };
        peer.is_lost |= result.is_err();
        peer.enlist(&mut self.busy);
        match result {
            Err(_) if peer.left_at.is_some() && !peer.is_unanswered => Ok(true),
            Err(why) => Err(Error(format!("lost {} over libfabric: {why}", self.directory.describe(id)))),
            taken => taken,
        }
    }

    /// As [`Ofi::with`], in a poll, where the sink judges a loss.
    fn serve(
        &mut self,
        id: PeerId,
        sink: &mut dyn Sink,
        work: impl FnOnce(&mut Fabric, &mut Peer, &mut dyn Sink) -> Result<()>,
    ) -> Result<()> {
        let result = self.with(id, |fabric, peer| work(fabric, peer, sink).map(|()| true));
        result.map(drop).or_else(|why| sink.lose(id, why))
    }

    #[inline(never)]
    fn do_queued_work(&mut self, sink: &mut dyn Sink) -> Result<()> {
        std::mem::take(&mut self.busy).into_iter().try_for_each(|id| {
            self.serve(id, sink, |fabric, peer, _| {
                peer.is_listed = false;
                fabric.post(peer).and_then(|()| fabric.answer(peer)).and_then(|()| fabric.start_reading(peer))
            })
        })
    }

    #[inline(never)]
    fn finish_all(&mut self, ended: Ended<'_>, sink: &mut dyn Sink) -> Result<()> {
        // SAFETY: the entries are fresh, and contexts last as long as the fabric and its peers.
        let work = |entry: &sys::CqEntry| unsafe { Context::work_of(entry) };
        match ended {
            Ended::Well(entries) => (entries.iter().filter_map(|entry| Some((work(entry)?, entry.len))))
                .try_for_each(|(work, len)| self.finish(work, Ok(len), sink)),
            Ended::Badly(entry, code, why) => match work(&entry) {
                // Only a stranger sends what does not fit, and a receive that is cancelled had no packet.
                Some(work @ Work::Receive(_))
                    if [sys::ETRUNC, libc::EMSGSIZE, libc::ECANCELED].contains(&code) =>
                {
                    self.finish(work, Ok(0), sink)
                }
                work => work.map_or(Ok(()), |work| self.finish(work, Err(why), sink)),
            },
        }
    }

    #[inline]
    fn finish(&mut self, work: Work, result: Result<usize>, sink: &mut dyn Sink) -> Result<()> {
        match work {
            Work::Receive(slot) => {
                self.fabric.unposted.push(slot);
                let len = match result {
                    Ok(len) => len.min(PACKET),
                    // A peer may exit in the middle of its last packet.
                    Err(_) if self.peers.iter().flatten().any(|peer| peer.farewell.is_some()) => 0,
                    Err(why) => return Err(Error(format!("lost a packet over libfabric: {why}"))),
                };
                let buffer = self.fabric.buffer(slot, len);
                // SAFETY: the receive has filled this much, and the buffer is not posted again before the next poll.
                let packet = Head::split(unsafe { std::slice::from_raw_parts(buffer.start, buffer.len) });
                let Some((head, body)) = packet.filter(|(head, _)| head.token == self.token) else {
                    return Ok(());
                };
                if !matches!(self.peers.get(head.sender as usize), Some(Some(_))) {
                    self.meet(PeerId(head.sender))?;
                }
                self.serve(PeerId(head.sender), sink, |fabric, peer, sink| {
                    fabric.accept(peer, &head, body, sink)
                })
            }
            Work::Send(slot) => {
                let Outgoing { to, flags, .. } = self.fabric.outgoing[slot];
                let peer = self.peers[to.index()].as_deref_mut().expect("it was met");
                self.fabric.release(peer, slot);
                let is_needed = peer.needs_packet(flags);
                match result {
                    Err(why) if is_needed => self.serve(to, sink, |_, _, _| Err(why)),
                    _ => Ok(()),
                }
            }
            Work::Read(id) => {
                self.serve(id, sink, |fabric, peer, sink| result.and_then(|_| fabric.end_reading(peer, sink)))
            }
        }
    }
}

/// libfabric.
pub static NETWORK: Network = Network {
    btl: "ofi",
    library: "libfabric",
    probe_timeout: &settings::PROBE_TIMEOUT,
    is_likely: |registry| {
        [&settings::LIBRARY, &settings::PROVIDER].iter().any(|it| !registry.get(it).is_empty()) || has_card()
    },
    open,
};

fn open(
    &Opening { registry, directory, is_required, purpose, shards, .. }: &Opening<'_>,
) -> Result<Option<Opened>> {
    let Some(provider) = Provider::find(registry, directory, is_required, purpose)? else {
        let is_named = !registry.get(&settings::PROVIDER).is_empty();
        return if is_required || is_named { Err(Provider::absence(registry)) } else { Ok(None) };
    };
    let open = |shard| Ofi::open(&provider, registry, directory, shard).map(|end| Box::new(end) as _);
    let endpoints = (0..shards).map(open).collect::<Result<_>>();
    let endpoints = endpoints.map_err(|why| Error(format!("provider {}: {why}", provider.name())))?;
    Ok(Some(Opened { provider: provider.name(), endpoints }))
}

impl fabric::Endpoint for Ofi {
    fn address(&self) -> Result<(String, Vec<u8>)> {
        Ok((self.key(), self.fabric.endpoint.name()?))
    }

    fn watch(&mut self, bell: Bell, reactor: &Reactor, _: &Arc<Liveness>) -> Result<()> {
        let start = |timer: Timer| Ok((Watcher::start(timer.descriptor(), bell, reactor)?, timer));
        self.watch = Some(
            Timer::new().and_then(start).map_err(|error| Error(format!("cannot make a timer: {error}")))?,
        );
        self.look_later();
        Ok(())
    }
}

impl Transport for Ofi {
    fn name(&self) -> &'static str {
        "ofi"
    }

    fn connect(&mut self, peer: PeerId) -> Result<Limits> {
        self.meet(peer).map(|()| Limits { frame: LONGEST, piece: LONGEST, eager: self.fabric.eager_limit })
    }

    fn send(&mut self, to: PeerId, header: &Header, payload: Payload<'_>) -> Result<bool> {
        self.with(to, |fabric, peer| {
            peer.farewell = None;
            peer.is_unanswered |= payload.urgency != Urgency::Expendable;
            fabric.copy(peer, header, payload)
        })
    }

    fn send_steadily(&mut self, to: PeerId, header: &Header, payload: Payload<'_>) -> Result<bool> {
        self.with(to, |fabric, peer| {
            (peer.farewell, peer.is_unanswered) = (None, true);
            if peer.lent.is_some() {
                return Ok(peer
                    .lent
                    .take_if(|(lent, registration)| lent == header && registration.is_none())
                    .is_some());
            }
            // SAFETY: the frame is refused, and so stays, until the loan has been returned.
            Ok(!unsafe { fabric.lend(peer, header, payload) }? && fabric.copy(peer, header, payload)?)
        })
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        self.watch.as_ref().inspect(|(watcher, _)| _ = watcher.note_poll());
        let (mut room, mut any) = (MaybeUninit::uninit(), false);
        if self.fabric.unposted.len() >= REPOSTS {
            self.fabric.post_receives()?;
        }
        match self.fabric.endpoint.complete(&mut room)? {
            Ended::Well([]) => {}
            ended => {
                (self.pause, any) = (SHORTEST_PAUSE, true);
                self.finish_all(ended, sink)?;
            }
        }
        if !self.busy.is_empty() {
            self.do_queued_work(sink)?;
        }
        Ok(any)
    }

    fn prepare_to_sleep(&mut self) {
        self.look_later();
    }

    fn wake_peers(&mut self) -> bool {
        if self.watch.as_ref().is_some_and(|(watcher, _)| watcher.take_progress_request()) {
            self.look_later();
        }
        false
    }

    fn begin_leaving(&mut self, is_left: &dyn Fn(PeerId) -> bool) {
        // Its peers are all of this job, and so are left together.
        self.is_leaving = self.peers.iter().flatten().any(|peer| is_left(peer.id));
        self.peers.iter_mut().flatten().for_each(|peer| peer.farewell = None);
    }

    fn has_left(&mut self) -> bool {
        if self.is_leaving {
            self.take_leave();
            self.is_leaving = !self.peers.iter().flatten().all(|peer| peer.needs_nothing());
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
        if self.fabric.endpoint.binds_memory() {
            self.fabric.pages.registration = None;
            self.fabric.spare = None;
        }
        self.fabric.endpoint.shut();
    }
}
