//! Waiting for accesses to complete.

use std::collections::VecDeque;

use tutti_transport::PeerId;

use super::origin::Marks;
use super::{Link, OneSided};
use crate::one_sided::Completion;
use crate::shard::endpoints::Route;
use crate::shard::{Shard, State};
use crate::slab::NONE;
use crate::{Engine, Error, Phase, Rank, RequestId, Result, Status};

/// A request that waits for some links.
pub struct Flush {
    request: RequestId,
    links: usize,
    failure: Option<Error>,
}

/// What a flush waits for on one link.
#[derive(Clone, Copy)]
struct Goal {
    frames: Marks,
    /// The count of operations on remote memory.
    remote: u64,
}

/// The flushes that wait for a link, oldest first.
#[derive(Default)]
pub struct Flushes {
    waiting: VecDeque<(u32, Goal)>,
    /// What has gone wrong, for the next to report.
    failure: Option<Error>,
    /// Whether the peer has died, so that `failure` stays.
    is_lost: bool,
}

impl Flushes {
    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    #[inline]
    fn take_failure(&mut self) -> Option<Error> {
        if self.is_lost { self.failure.clone() } else { self.failure.take() }
    }
}

impl Link {
    #[inline]
    fn has_reached(&self, goal: &Goal) -> bool {
        let done = self.origin.done;
        (done.steps >= goal.frames.steps
            && done.results >= goal.frames.results
            && self.remote.done >= goal.remote)
            || self.flushes.is_lost
    }

    /// Makes the batch due, and gives the goal of a flush that begins now.
    #[inline]
    fn goal(&mut self, is_remote: bool) -> Goal {
        if is_remote {
            self.origin.confirm();
        }
        let goal = Goal { frames: self.origin.marks(is_remote), remote: self.remote.mark(is_remote) };
        // A program may go on to wait for its accesses to be seen. Over shared memory a target that computes is
        // woken only by an origin that waits for something.
        if self.route == Some(Route::Sm) {
            self.origin.confirm();
        }
        self.origin.make_due();
        goal
    }

    /// Makes the flushes that wait cover an access that has just been queued again, as frames.
    pub(super) fn extend_flushes(&mut self) {
        let goal = self.goal(true);
        self.flushes.waiting.iter_mut().for_each(|(_, waiting)| waiting.frames = goal.frames);
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.origin.is_idle() && self.remote.is_idle()
    }

    /// Whether accesses would stall if this rank made no more progress.
    #[inline]
    fn needs_progress(&self) -> bool {
        self.origin.backlog() > 0
            || !self.remote.is_idle()
            || (self.route == Some(Route::Sm) && self.origin.awaits_replies())
    }

    /// Sees to it that the accesses go on while the user computes.
    #[inline]
    pub(super) fn keep_going(&mut self, engine: &Engine) {
        if self.in_flight.is_none() && self.needs_progress() {
            self.in_flight = Some(engine.in_flight());
        }
    }
}

impl State {
    /// Ends the flushes that a link no longer holds up.
    #[inline]
    pub(super) fn review_link(&mut self, id: u32) {
        let OneSided { links, flushes, .. } = &mut self.one_sided;
        let link = &mut links[id];
        while let Some(&(number, _)) = link.flushes.waiting.front().filter(|(_, goal)| link.has_reached(goal))
        {
            link.flushes.waiting.pop_front();
            let flush = &mut flushes[number];
            flush.failure = flush.failure.take().or(link.flushes.take_failure());
            flush.links -= 1;
            if flush.links == 0 {
                let Flush { request, failure, .. } = flushes.remove(number);
                self.requests.complete(request, failure.map_or(Ok(Status::EMPTY), Err).into());
            }
        }
        if link.in_flight.is_some() && !link.needs_progress() {
            link.in_flight = None;
        }
    }

    /// Makes `error` the end of every access to a peer that has died.
    pub(in crate::shard) fn abandon_one_sided(&mut self, peer: PeerId, error: &Error) {
        self.peers.at(peer).one_sided.clear();
        let doomed = self.one_sided.links.iter().filter(|(_, link)| link.peer == peer);
        for id in doomed.map(|(id, _)| id).collect::<Vec<_>>() {
            let link = &mut self.one_sided.links[id];
            link.origin.clear();
            (link.target, link.neighbour, link.is_listed) = (Default::default(), None, false);
            (link.flushes.failure, link.flushes.is_lost) = (Some(error.clone()), true);
            self.review_link(id);
            self.one_sided.links[id].in_flight = None;
        }
    }
}

impl Shard {
    /// Sends what has collected for `target`, or for all. Gives a request that ends when those accesses have come as far
    /// as `completion` says, unless they have already.
    #[inline]
    pub fn flush_window(
        &mut self,
        engine: &Engine,
        (window, label): (u32, u32),
        target: Option<Rank>,
        completion: Completion,
    ) -> Result<Option<RequestId>> {
        let mut outcome = (NONE, None);
        if let Some(rank) = target {
            let id = self.state.one_sided.windows[window].links[rank.index()];
            if id != NONE {
                self.flush_link(engine, id, completion, label, &mut outcome);
            }
        } else {
            let mut index = 0;
            while let Some(&id) = self.state.one_sided.windows[window].active.get(index) {
                self.flush_link(engine, id, completion, label, &mut outcome);
                let link = &mut self.state.one_sided.links[id];
                if link.is_idle() && link.flushes.waiting.is_empty() && link.flushes.failure.is_none() {
                    link.is_active = false;
                    self.state.one_sided.windows[window].active.swap_remove(index);
                } else {
                    index += 1;
                }
            }
        }
        let (number, failure) = outcome;
        let Some(flush) = self.state.one_sided.flushes.get_mut(number) else {
            return failure.map_or(Ok(None), Err);
        };
        flush.failure = flush.failure.take().or(failure);
        flush.links -= 1;
        if flush.links > 0 {
            return Ok(Some(flush.request));
        }
        let Flush { request, failure, .. } = self.state.one_sided.flushes.remove(number);
        self.state.requests.remove(request);
        failure.map_or(Ok(None), Err)
    }

    /// Adds a link to a flush, which is made when the first link has to be waited for. It counts as waiting for one
    /// link more until all have been added.
    #[inline]
    fn flush_link(
        &mut self,
        engine: &Engine,
        id: u32,
        completion: Completion,
        label: u32,
        (number, failure): &mut (u32, Option<Error>),
    ) {
        self.push_held(id);
        let link = &mut self.state.one_sided.links[id];
        let is_ordered =
            link.remote.is_idle() && !link.origin.awaits_stream() && link.route != Some(Route::Own);
        if completion == Completion::Ordered && is_ordered {
            return;
        }
        let goal = link.goal(completion != Completion::Local);
        if !link.is_idle() {
            self.push_link(id);
        }
        let OneSided { links, flushes, .. } = &mut self.state.one_sided;
        let link = &mut links[id];
        if completion == Completion::Local {
            link.keep_going(engine);
        }
        if link.has_reached(&goal) {
            *failure = failure.take().or(link.flushes.take_failure());
            return;
        }
        if *number == NONE {
            match self.state.requests.make(Phase::Active, label) {
                Ok(request) => *number = flushes.insert(Flush { request, links: 1, failure: None }),
                Err(error) => return *failure = Some(error),
            }
        }
        flushes[*number].links += 1;
        link.flushes.waiting.push_back((*number, goal));
    }
}
