//! Persistent requests: an operation's arguments, checked once and kept for any number of starts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::shard::{Caller, Message, Receive};
use crate::{
    Buf, Channel, Comm, Engine, Envelope, Job, Mode, Phase, Rank, RequestId, Result, Runner, Status, Tag,
    error,
};

/// What each start of a persistent request does. There is no message or pattern for `MPI_PROC_NULL`.
pub(crate) enum Starter {
    Send(Option<Message>, Buf, Arc<Comm>),
    Receive(Option<Envelope>, Buf),
    Call(Arc<dyn Restartable>),
}

/// An operation of several steps behind a persistent request.
pub(crate) trait Restartable: Send + Sync {
    /// Sees to it that `request`, which is active already, completes, or else fails. No lock is held.
    fn start(self: Arc<Self>, engine: &Engine, request: RequestId) -> Result<()>;
}

impl<F: Fn(&Engine, RequestId) -> Result<()> + Send + Sync> Restartable for F {
    fn start(self: Arc<Self>, engine: &Engine, request: RequestId) -> Result<()> {
        self(engine, request)
    }
}

impl Channel {
    fn inactive(&self, starter: Starter) -> Result<RequestId> {
        let request = self.request(Phase::Inactive)?;
        self.shard.lock().state.requests.at(request).extra_mut().starter = Some(starter);
        Ok(request)
    }

    /// Makes an inactive request for `operation`.
    pub(crate) fn restartable(&self, operation: Arc<dyn Restartable>) -> Result<RequestId> {
        self.inactive(Starter::Call(operation))
    }

    /// `MPI_Recv_init`.
    pub fn recv_init(&self, buf: &Buf, source: Rank, tag: Tag) -> Result<RequestId> {
        self.inactive(Starter::Receive(self.pattern(source, tag)?, buf.clone()))
    }

    /// Makes an inactive request, each start of which runs a job from `make` as [`Channel::spawn`] does. If `make`
    /// fails, so does the start.
    pub fn persistent_task(
        &self,
        runner: Runner,
        make: impl Fn() -> Result<Job> + Send + Sync + 'static,
    ) -> Result<RequestId> {
        let start = move |engine: &Engine, request| make().map(|job| engine.run_as(request, runner, job));
        self.restartable(Arc::new(start))
    }
}

impl Comm {
    /// `MPI_Send_init` and `MPI_Ssend_init`.
    pub fn send_init(self: &Arc<Self>, buf: &Buf, dest: Rank, tag: Tag, mode: Mode) -> Result<RequestId> {
        self.inactive(Starter::Send(self.message(dest, tag, mode)?, buf.clone(), Arc::clone(self)))
    }
}

impl Engine {
    /// `MPI_Start`.
    pub fn start(&self, id: RequestId) -> Result<()> {
        let lock = self.shard_of(id)?;
        let mut shard = lock.lock();
        let request = shard.state.requests.find(id)?;
        if request.phase != Phase::Inactive && request.extra().is_some_and(|extra| extra.starter.is_some()) {
            return Err(error!(Request, "the request was started before, and has not been completed since"));
        }
        match request.extra().and_then(|extra| extra.starter.as_ref()) {
            None => return Err(error!(Request, "the request is not persistent")),
            Some(Starter::Send(Some(message), buf, comm)) => {
                let (message, buf) =
                    (Message { barrier: comm.barrier.load(Relaxed), ..*message }, buf.clone());
                request.phase = Phase::Complete;
                if !shard.send_now(&message, &buf) {
                    shard.state.requests.at(id).phase = Phase::Active;
                    shard.send_queued(id, message, buf);
                }
            }
            Some(&Starter::Receive(Some(pattern), ref buf)) => {
                let receive = Receive { buf: buf.clone(), request: id };
                request.phase = Phase::Active;
                shard.post(pattern, receive, Caller::Passing);
            }
            Some(Starter::Send(None, ..)) => shard.state.requests.complete(id, Status::EMPTY.into()),
            Some(Starter::Receive(None, _)) => shard.state.requests.complete(id, Status::NULL.into()),
            Some(Starter::Call(operation)) => {
                let operation = Arc::clone(operation);
                request.phase = Phase::Active;
                drop(shard);
                operation
                    .start(self, id)
                    .inspect_err(|_| lock.lock().state.requests.at(id).phase = Phase::Inactive)?;
            }
        }
        Ok(())
    }
}
