//! Requests and statuses.

pub mod completion;
pub mod generalized;
pub mod status;

use tutti_engine::{Completion, Error, Partitions, Phase, RequestId, Result, error};

use crate::abi::{Abi, Kind, Word};
use crate::arguments::{Arg, Decode, Encode, Param, Ptr, kinds};
use crate::errors::blame_label;
use crate::instance::engine;
use generalized::Generalized;

#[cold]
#[inline(never)]
fn invalid(word: Word, param: &Param) -> Error {
    crate::handle::invalid(Kind::Request, word, param.name)
}

/// The engine's number is the id in the handle. The engine checks that it is live.
impl Decode for RequestId {
    type Kind = kinds::Request;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        Kind::Request
            .dynamic_id(arg.word(), arg.abi())
            .map(Self)
            .ok_or_else(|| invalid(arg.word(), arg.param()))
    }
}

/// `None` is `MPI_REQUEST_NULL`.
impl Decode for Option<RequestId> {
    type Kind = kinds::Request;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        match Kind::Request.dynamic_id(arg.word(), arg.abi()) {
            Some(id) => Ok(Some(RequestId(id))),
            None if Kind::Request.normalise(arg.word(), arg.abi()) == Kind::Request.null(arg.abi()) => {
                Ok(None)
            }
            None => Err(invalid(arg.word(), arg.param())),
        }
    }
}

impl Encode for RequestId {
    type Kind = kinds::Request;

    #[inline(always)]
    fn encode(self, abi: Abi) -> Word {
        Kind::Request.base(abi) + Word::from(self.0)
    }
}

impl Encode for Option<RequestId> {
    type Kind = kinds::Request;

    #[inline(always)]
    fn encode(self, abi: Abi) -> Word {
        self.map_or(Kind::Request.null(abi), |request| request.encode(abi))
    }
}

/// Sends the error that this call is about to return to the handler of the object that `request` was made on.
pub(crate) fn blame_request(request: RequestId) {
    if let Ok((_, completion)) = engine().and_then(|engine| engine.inspect(request)) {
        blame_label(completion.label);
    }
}

/// `MPI_Start`.
#[inline(always)]
pub fn start(request: Ptr<RequestId>) -> Result<()> {
    startall(1, request)
}

/// `MPI_Startall`.
#[inline(always)]
pub fn startall(count: usize, requests: Ptr<RequestId>) -> Result<()> {
    let engine = engine()?;
    for index in 0..count {
        let request = requests.get_at(index)?;
        engine.start(request).inspect_err(|_| blame_request(request))?;
    }
    Ok(())
}

/// A partitioned request is active from its start until a wait or a test has ended it.
fn refuse_active_partitioned(phase: Phase, completion: &Completion) -> Result<()> {
    if phase != Phase::Inactive && completion.attachment.as_ref().is_some_and(|side| side.is::<Partitions>())
    {
        blame_label(completion.label);
        return Err(error!(Request, "request is a partitioned operation that is still active"));
    }
    Ok(())
}

/// `MPI_Cancel`.
pub fn cancel(request: Ptr<RequestId>) -> Result<()> {
    let (request, engine) = (request.get()?, engine()?);
    let (phase, completion) = engine.inspect(request)?;
    refuse_active_partitioned(phase, &completion)?;
    match Generalized::of(&completion.attachment) {
        Some(generalized) => generalized.cancel(phase == Phase::Complete),
        None => engine.cancel(request),
    }
}

/// `MPI_Request_free`.
pub fn request_free(request: Ptr<RequestId>) -> Result<()> {
    let (id, engine) = (request.get()?, engine()?);
    let (phase, completion) = engine.inspect(id)?;
    refuse_active_partitioned(phase, &completion)?;
    request.cast().set(None::<RequestId>)?;
    match Generalized::of(&completion.attachment) {
        Some(generalized) => generalized.abandon(engine, id),
        None => engine.free(id),
    }
}
