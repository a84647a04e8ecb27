//! What the holder of a request can do with it: wait, test, look, cancel and free.

use std::task::Waker;

use crate::shard::Shard;
use crate::{Attachment, Completion, Engine, Outcome, Phase, RequestId, Result, Status};

impl Engine {
    /// Waits for a request. Unless it is persistent, it is then gone. An inactive one gives the empty status.
    #[inline(always)]
    pub fn wait(&self, request: RequestId) -> Result<Completion> {
        match self.shard_of(request)?.if_owner(
            #[inline(always)]
            |shard| shard.state.requests.collect_plain(request),
        ) {
            Some(completion) => Ok(completion),
            None => self.wait_in_full(request),
        }
    }

    #[inline(never)]
    fn wait_in_full(&self, request: RequestId) -> Result<Completion> {
        let (shard, home) = (self.shard_of(request)?, request.shard()..request.shard() + 1);
        let collect = |shard: &mut Shard| shard.state.requests.collect(request).transpose();
        if self.polled.any()
            && self.spin_on_operation(request)
            && let Some(completion) = collect(&mut shard.lock())
        {
            return completion;
        }
        let is_message =
            |shard: &mut Shard| shard.state.requests.find(request).ok().map(|it| it.is_message());
        if shard.if_owner(is_message) == Some(true)
            && let Some(completion) = self.spin_in(shard, collect)
        {
            return completion;
        }
        self.wait_for(crate::Awaited::Request(request), home, || self.collect(request).transpose())
    }

    /// Waits until a request is not active, and leaves it as it is.
    pub fn await_end(&self, request: RequestId) {
        let is_over = || (self.phase(request) != Ok(Phase::Active)).then_some(());
        self.wait_for(crate::Awaited::Request(request), 0..self.shards.len(), is_over);
    }

    /// As [`Engine::wait`] if the request is not active, and otherwise `None`. It makes no progress.
    #[inline(always)]
    pub fn collect(&self, request: RequestId) -> Result<Option<Completion>> {
        self.shard_of(request)?.lock().state.requests.collect(request)
    }

    /// Collects `requests` under one lock, up to the first that is in another shard, is not complete, or has more
    /// than a status. `take` gets each status and whether its request is persistent, and must not use the engine.
    pub fn collect_run(&self, requests: impl Iterator<Item = RequestId>, mut take: impl FnMut(Status, bool)) {
        let mut requests = requests.peekable();
        let Some(&first) = requests.peek() else { return };
        let Ok(mut shard) = self.shard_of(first).map(|shard| shard.lock()) else { return };
        requests
            .take_while(|request| request.shard() == first.shard())
            .map_while(|request| shard.state.requests.collect_plain(request))
            .for_each(|completion| take(completion.outcome.status, completion.persistent));
    }

    /// Where a request is in its life. It makes no progress.
    #[inline]
    pub fn phase(&self, request: RequestId) -> Result<Phase> {
        Ok(self.shard_of(request)?.lock().state.requests.find(request)?.phase)
    }

    /// Searches the requests that are `named` at `places` for the first that is complete, and gives its place. Otherwise
    /// it gives `None`, and sets `any_active` if one is. It makes no progress, and takes a lock once for each run of
    /// requests in one shard.
    #[inline(always)]
    pub fn first_complete(
        &self,
        mut places: impl Iterator<Item = usize>,
        named: impl Fn(usize) -> Result<Option<RequestId>>,
        any_active: &mut bool,
    ) -> Result<Option<usize>> {
        #[inline(always)]
        fn next(
            places: impl Iterator<Item = usize>,
            named: impl Fn(usize) -> Result<Option<RequestId>>,
        ) -> Result<Option<(usize, RequestId)>> {
            for place in places {
                if let Some(request) = named(place)? {
                    return Ok(Some((place, request)));
                }
            }
            Ok(None)
        }

        let mut entry = next(&mut places, &named)?;
        while let Some((_, first)) = entry {
            let mut shard = self.shard_of(first)?.lock();
            while let Some((place, request)) = entry.filter(|(_, request)| request.shard() == first.shard()) {
                match shard.state.requests.find(request)?.phase {
                    Phase::Complete => return Ok(Some(place)),
                    Phase::Active => *any_active = true,
                    Phase::Inactive => {}
                }
                entry = next(&mut places, &named)?;
            }
        }
        Ok(None)
    }

    /// Leaves `waker` to be woken when a request completes, if it is active, and returns whether it was. The waker
    /// is called under the shard's lock, so it must not use the engine.
    pub fn wake_at_completion(&self, request: RequestId, waker: &Waker) -> Result<bool> {
        let mut shard = self.shard_of(request)?.lock();
        let request = shard.state.requests.find(request)?;
        let former = (request.phase == Phase::Active).then(|| request.set_waker(waker));
        drop(shard);
        Ok(former.is_some())
    }

    /// What [`Engine::collect`] would give if the request were not active, leaving it as it is.
    pub fn inspect(&self, request: RequestId) -> Result<(Phase, Completion)> {
        let mut shard = self.shard_of(request)?.lock();
        let request = shard.state.requests.find(request)?;
        Ok((request.phase, request.completion(request.outcome.error.clone())))
    }

    /// Cancels a send or a receive, if it is not too late. The request must still be waited for.
    pub fn cancel(&self, request: RequestId) -> Result<()> {
        let mut shard = self.shard_of(request)?.lock();
        shard.state.requests.find(request)?;
        shard.cancel(request);
        drop(shard);
        self.bell.ring();
        Ok(())
    }

    /// Gives up a request. Its operation, if it is active, goes on.
    pub fn free(&self, request: RequestId) -> Result<()> {
        let mut shard = self.shard_of(request)?.lock();
        let requests = &mut shard.state.requests;
        requests.free(request)?;
        let garbage = std::mem::take(&mut requests.garbage);
        drop(shard);
        drop(garbage);
        Ok(())
    }

    /// Keeps `attachment` with a request, and gives it out with each completion.
    pub fn attach(&self, request: RequestId, attachment: Attachment) -> Result<()> {
        let mut shard = self.shard_of(request)?.lock();
        let former = shard.state.requests.find(request)?.extra_mut().attachment.replace(attachment);
        drop(shard);
        drop(former);
        Ok(())
    }

    /// Makes an active request with no operation, for [`Engine::complete`] to end.
    pub fn open_request(&self, label: u32) -> Result<RequestId> {
        self.shards[0].lock().state.requests.make(Phase::Active, label)
    }

    /// Ends a request that [`Engine::open_request`] made, once. Its holder may have freed it since.
    pub fn complete(&self, request: RequestId, outcome: Outcome) {
        self.shards[request.shard()].lock().state.requests.complete(request, outcome);
        self.bell.ring();
    }
}
