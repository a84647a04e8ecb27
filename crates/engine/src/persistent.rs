//! Persistent requests: an operation's arguments, checked once and kept for any number of starts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::shard::{Message, Receive};
use crate::{
    Buf, Channel, Comm, Engine, Job, Mode, Phase, Rank, RequestId, Result, Runner, Status, Tag, error,
};

impl Channel {
    /// Makes an inactive request. Each start calls `start`, which sees to it that the request completes, or fails.
    pub(crate) fn persistent(
        &self,
        start: impl Fn(RequestId) -> Result<()> + Send + Sync + 'static,
    ) -> Result<RequestId> {
        let request = self.request(Phase::Inactive)?;
        self.shard.lock().state.requests.at(request).extra_mut().starter = Some(Arc::new(start));
        Ok(request)
    }

    /// `MPI_Recv_init`.
    pub fn recv_init(&self, buf: &Buf, source: Rank, tag: Tag) -> Result<RequestId> {
        let (pattern, shard, buf) = (self.pattern(source, tag)?, Arc::clone(&self.shard), buf.clone());
        self.persistent(move |request| {
            match pattern {
                Some(pattern) => shard.lock().post(pattern, Receive { buf: buf.clone(), request }, false),
                None => shard.lock().state.requests.complete(request, Status::NULL.into()),
            }
            Ok(())
        })
    }

    /// Makes an inactive request, each start of which runs a job from `make` as [`Channel::spawn`] does. If `make`
    /// fails, so does the start.
    pub fn persistent_task(
        &self,
        runner: Runner,
        make: impl Fn() -> Result<Job> + Send + Sync + 'static,
    ) -> Result<RequestId> {
        let engine = Arc::clone(self.engine());
        self.persistent(move |request| make().map(|job| engine.run_as(request, runner, job)))
    }
}

impl Comm {
    /// `MPI_Send_init` and `MPI_Ssend_init`.
    pub fn send_init(self: &Arc<Self>, buf: &Buf, dest: Rank, tag: Tag, mode: Mode) -> Result<RequestId> {
        let (message, comm, buf) = (self.message(dest, tag, mode)?, Arc::clone(self), buf.clone());
        self.persistent(move |request| {
            let message = message.map(|message| Message { barrier: comm.barrier.load(Relaxed), ..message });
            let mut shard = comm.shard.lock();
            match message.filter(|message| !shard.send_whole(message, &buf)) {
                Some(message) => shard.send_queued(request, message, buf.clone()),
                None => shard.state.requests.complete(request, Status::EMPTY.into()),
            }
            Ok(())
        })
    }
}

impl Engine {
    /// `MPI_Start`.
    pub fn start(&self, id: RequestId) -> Result<()> {
        let lock = self.shard_of(id)?;
        let mut shard = lock.lock();
        let request = shard.state.requests.find(id)?;
        let starter = request.extra().and_then(|extra| extra.starter.clone());
        let starter = starter.ok_or_else(|| error!(Request, "the request is not persistent"))?;
        if request.phase != Phase::Inactive {
            return Err(error!(Request, "the request was started before, and has not been completed since"));
        }
        request.phase = Phase::Active;
        drop(shard);
        starter(id).inspect_err(|_| lock.lock().state.requests.at(id).phase = Phase::Inactive)
    }
}
