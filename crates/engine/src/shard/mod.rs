//! A shard: the transports, queues and requests of some of a rank's communicators, under one lock.

mod claims;
mod coll_area;
mod endpoints;
mod fast_path;
mod faults;
mod flow;
mod frames;
mod inbound;
pub(crate) mod one_sided;
mod outbound;
mod peer;
mod queues;
mod rendezvous;
mod route_info;
mod transfer;

use std::sync::Arc;
use std::task::Waker;

pub use endpoints::Endpoints;
pub(crate) use inbound::Receive;
pub(crate) use outbound::Message;
pub use queues::{Link, Operation, Queued};
pub(crate) use rendezvous::Caller;
pub use route_info::RouteInfo;
use tutti_params::Registry;
use tutti_transport::{Directory, PeerId};

use crate::engine::Fatal;
use crate::matching::{Posted, Unexpected};
use crate::request::{Activity, Requests};
use crate::slab::Slab;
use crate::{RequestId, Statistics, Status};

/// Everything but the transports, which deliver to it.
pub(crate) struct State {
    pub requests: Requests,
    posted: Posted<Receive>,
    unexpected: Unexpected<inbound::Arrival>,
    cancellable: inbound::Cancellable,
    sends: Slab<outbound::Send>,
    receives: Slab<inbound::Receiving>,
    peers: peer::Peers,
    budget: flow::Budget,
    rendezvous: rendezvous::Rendezvous,
    transfers: transfer::Transfers,
    one_sided: one_sided::OneSided,
    pub faults: faults::Faults,
    uncached_from: usize,
    /// The tasks that wait for an unexpected message.
    pub probers: Vec<Waker>,
}

pub(crate) struct Shard {
    pub state: State,
    endpoints: endpoints::Transports,
    directory: Arc<Directory>,
    fatal: Fatal,
}

impl Shard {
    pub fn new(
        number: usize,
        endpoints: Endpoints,
        registry: &Registry,
        directory: Arc<Directory>,
        fatal: Fatal,
    ) -> Self {
        let state = State {
            requests: Requests::new(number, Arc::clone(&fatal)),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            cancellable: Default::default(),
            sends: Slab::default(),
            receives: Slab::default(),
            peers: peer::Peers::default(),
            budget: flow::Budget::new(registry, directory.me()),
            rendezvous: rendezvous::Rendezvous::new(),
            transfers: transfer::Transfers::default(),
            one_sided: Default::default(),
            faults: faults::Faults::default(),
            uncached_from: registry.get(&crate::settings::UNCACHED_FROM),
            probers: Vec::new(),
        };
        Self { state, endpoints: endpoints::Transports::new(endpoints), directory, fatal }
    }

    /// Ends the job if a transport has failed.
    #[inline]
    fn or_fatal<T>(&self, result: tutti_transport::Result<T>) -> T {
        result.unwrap_or_else(|error| match (self.fatal)(&error.0) {})
    }

    /// Handles what has arrived, and sends what is queued. Returns whether anything happened.
    #[inline]
    pub fn progress(&mut self) -> bool {
        if self.is_throttling() {
            self.review_budget();
        }
        self.exchange() | (self.has_copies() && self.copy_piece(false))
    }

    /// As [`Shard::progress`], for a call that polls. A program that does nothing else between polls counts as `waiting`.
    #[inline]
    pub fn poll(&mut self, waiting: Caller) -> bool {
        if !self.state.rendezvous.is_expecting() && !self.has_copies() {
            return self.progress();
        }
        let is_in_loop = self.state.rendezvous.next_poll_in_loop.is_some_and(|time| crate::sim::now() < time);
        let moved = self.with_waiter(if is_in_loop { waiting } else { Caller::Polling }, Self::progress);
        self.state.rendezvous.next_poll_in_loop = Some(crate::sim::now() + rendezvous::POLLING_LOOP);
        moved
    }

    /// Whether a long message waits to be copied.
    #[inline]
    pub fn has_copies(&self) -> bool {
        self.state.transfers.has_copies()
    }

    /// Runs `work` for such a `caller`.
    #[inline(always)]
    pub fn with_waiter<R>(&mut self, caller: Caller, work: impl FnOnce(&mut Self) -> R) -> R {
        self.state.rendezvous.caller = caller;
        let result = work(self);
        self.state.rendezvous.caller = Caller::Passing;
        result
    }

    /// As [`Shard::progress`], but leaves to peers the copying that they have been invited to.
    #[inline]
    pub fn exchange(&mut self) -> bool {
        let is_spinning = self.state.rendezvous.caller == Caller::Spinning;
        let polled = self.endpoints.poll(&mut self.state, is_spinning);
        self.or_fatal(polled) | self.settle()
    }

    /// Acts on what matching has decided: starts long transfers, and sends what is queued.
    #[inline]
    fn settle(&mut self) -> bool {
        self.has_work() && self.do_work()
    }

    #[inline(always)]
    fn has_work(&self) -> bool {
        self.state.rendezvous.has_news()
            || self.state.transfers.has_ready()
            || !self.state.peers.busy.is_empty()
    }

    #[inline(never)]
    fn do_work(&mut self) -> bool {
        if self.state.rendezvous.has_news() {
            self.advance_rendezvous();
        }
        if self.state.transfers.has_ready() {
            self.advance_transfers();
        }
        let any = self.flush();
        // A send that has just ended may have a registration to give back.
        if self.state.rendezvous.has_news() {
            self.advance_rendezvous();
        }
        any
    }

    /// Sees to it that the doorbell rings when there is work. One more call to `progress` must follow.
    pub fn prepare_to_sleep(&mut self) {
        self.state.transfers.end_head_starts();
        self.endpoints.all().for_each(|(_, transport)| transport.prepare_to_sleep());
    }

    /// Interrupts peers that hold this shard up while they compute. Returns whether any still might.
    pub fn wake_peers(&mut self) -> bool {
        self.endpoints.all().fold(false, |any, (_, transport)| transport.wake_peers() | any)
    }

    /// As [`Shard::wake_peers`], for a rank that other peers keep busy.
    pub fn wake_stalled_peers(&mut self) {
        self.endpoints.all().for_each(|(_, transport)| transport.wake_stalled_peers());
    }

    /// Ends the job if a peer that is not known to be dead has been out of reach for too long.
    pub fn check_suspects(&self) {
        self.or_fatal(self.state.faults.check_suspects());
    }

    /// Whether no peer needs anything more from this shard for the messages that it has sent or matched.
    pub fn is_drained(&self) -> bool {
        self.state.peers.busy.is_empty() && self.state.receives.len() == 0 && !self.state.transfers.is_busy()
    }

    /// Starts to tell the peers that `is_left` picks that this process may exit.
    pub fn begin_leaving(&mut self, is_left: &dyn Fn(PeerId) -> bool) {
        self.state.faults.clear_suspects(is_left);
        self.endpoints.all().for_each(|(_, transport)| transport.begin_leaving(is_left));
    }

    /// Whether they will hear of it even if it exits now.
    pub fn has_left(&mut self) -> bool {
        self.endpoints.all().fold(true, |all, (_, transport)| transport.has_left() & all)
    }

    /// Cancels the operation of a request, if it is not too late.
    pub fn cancel(&mut self, request: RequestId) {
        match self.state.requests.at(request).activity {
            Activity::Posted(id) => {
                self.state.unpost(id);
                self.state.requests.complete(request, Status::CANCELLED.into());
            }
            Activity::Sending(send) => {
                let is_to_self = self.state.sends[send].message.to == self.directory.me();
                self.state.cancel_send(send);
                // Programs look once whether such a send was cancelled, and otherwise receive it.
                while is_to_self && (self.settle() | self.poll_loopback()) {}
            }
            Activity::Committed | Activity::Vacant(_) => {}
        }
        self.settle();
    }

    fn poll_loopback(&mut self) -> bool {
        let loopback = self.endpoints.get(endpoints::Route::Own);
        let polled = loopback.map_or(Ok(false), |transport| transport.poll(&mut self.state));
        self.or_fatal(polled)
    }

    /// Adds this shard's figures to `total`.
    pub fn count(&mut self, total: &mut Statistics) {
        total.posted += self.state.posted.len();
        total.unexpected += self.state.unexpected.len();
        total.unexpected_bytes += self.state.budget.used();
        total.sends += self.state.sends.len();
        total.requests += self.state.requests.len();
        for (route, transport) in self.endpoints.all() {
            let peers =
                self.state.peers.iter().filter(|(_, peer)| peer.way.is_some_and(|way| way.0 == route));
            total.sent.extend(peers.map(|(id, peer)| (id, transport.name(), peer.traffic())));
        }
    }
}
