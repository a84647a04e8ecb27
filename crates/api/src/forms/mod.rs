//! The three forms of an operation, which [`Start`] takes as a parameter.

mod collectives;
mod neighbours;
pub(crate) mod start;

use std::sync::Arc;

use tutti_engine::{RequestId, Result};

#[cfg(doc)]
use crate::Start;
use crate::buffers::{Region, Writable};
use crate::nonblocking::{Ending, Ledger};
use crate::sealed::Sealed;
use crate::{PersistentRequest, Request, Status, observe};

/// When an operation takes place, and so what its call gives.
pub trait Form: Copy + Sealed {
    /// What a send or a collective on the buffers `B` gives.
    type Output<B: Send>;
    /// What a receive into `B` gives.
    type Received<B: Send>;

    #[doc(hidden)]
    const OBSERVED: observe::Form;

    /// Runs `begin` on `buffers`, whose items `regions` finds.
    ///
    /// # Safety
    /// Whatever they borrow must outlive the settling of `scope`. Without one it must outlive the process, unless the
    /// form is [`Blocking`].
    #[doc(hidden)]
    unsafe fn output<B: Send>(
        buffers: B,
        context: (Option<&Arc<Ledger>>, Regions<B>),
        begin: impl FnOnce(&mut B) -> Result<Begun>,
    ) -> Result<Self::Output<B>>;

    /// # Safety
    /// As for [`Form::output`].
    #[doc(hidden)]
    unsafe fn received<B: Writable>(
        buffer: B,
        scope: Option<&Arc<Ledger>>,
        begin: impl FnOnce(&mut B) -> Result<Begun>,
    ) -> Result<Self::Received<B>>;
}

pub(crate) type Regions<B> = fn(&B) -> [Region; 2];

pub(crate) fn one_region<B: crate::Readable>(buffer: &B) -> [Region; 2] {
    [buffer.region(), Region::EMPTY]
}

/// What the engine gives for an operation: a status if it blocks, and otherwise a request.
#[doc(hidden)]
pub enum Begun {
    Over(tutti_engine::Status),
    Request(RequestId),
}

impl Begun {
    #[inline(always)]
    fn request(self) -> RequestId {
        let Self::Request(request) = self else { unreachable!("only a blocking call has no request") };
        request
    }
}

/// The operation is over when its call returns, which gives the buffers back.
#[derive(Clone, Copy, Debug)]
pub struct Blocking;

/// The call starts the operation, and gives a [`Request`].
#[derive(Clone, Copy, Debug)]
pub struct Nonblocking;

/// The call gives a [`PersistentRequest`], which can start the operation again and again.
#[derive(Clone, Copy, Debug)]
pub struct Persistent;

impl Sealed for Blocking {}
impl Sealed for Nonblocking {}
impl Sealed for Persistent {}

impl Form for Blocking {
    type Output<B: Send> = B;
    type Received<B: Send> = (B, Status);

    const OBSERVED: observe::Form = observe::Form::Blocking;

    #[inline(always)]
    unsafe fn output<B: Send>(
        mut buffers: B,
        _: (Option<&Arc<Ledger>>, Regions<B>),
        begin: impl FnOnce(&mut B) -> Result<Begun>,
    ) -> Result<B> {
        begin(&mut buffers)?;
        Ok(buffers)
    }

    #[inline(always)]
    unsafe fn received<B: Writable>(
        mut buffer: B,
        _: Option<&Arc<Ledger>>,
        begin: impl FnOnce(&mut B) -> Result<Begun>,
    ) -> Result<(B, Status)> {
        let Begun::Over(status) = begin(&mut buffer)? else { unreachable!("a blocking call has no request") };
        Ok((buffer, Status::of::<B::Item>(status)?))
    }
}

impl Form for Nonblocking {
    type Output<B: Send> = Request<B>;
    type Received<B: Send> = Request<B, (B, Status)>;

    const OBSERVED: observe::Form = observe::Form::Nonblocking;

    #[inline(always)]
    unsafe fn output<B: Send>(
        buffers: B,
        (scope, _): (Option<&Arc<Ledger>>, Regions<B>),
        begin: impl FnOnce(&mut B) -> Result<Begun>,
    ) -> Result<Request<B>> {
        // SAFETY: the caller's promise is the same.
        unsafe { Request::new(buffers, scope, Ending::BUFFERS, |buffers| begin(buffers).map(Begun::request)) }
    }

    #[inline(always)]
    unsafe fn received<B: Writable>(
        buffer: B,
        scope: Option<&Arc<Ledger>>,
        begin: impl FnOnce(&mut B) -> Result<Begun>,
    ) -> Result<Self::Received<B>> {
        let result = |buffer, status| Ok((buffer, Status::of::<B::Item>(status)?));
        let ending = Ending { result, is_receive: true };
        // SAFETY: the caller's promise is the same.
        unsafe { Request::new(buffer, scope, ending, |buffer| begin(buffer).map(Begun::request)) }
    }
}

impl Form for Persistent {
    type Output<B: Send> = PersistentRequest<B>;
    type Received<B: Send> = PersistentRequest<B, Status>;

    const OBSERVED: observe::Form = observe::Form::Persistent;

    unsafe fn output<B: Send>(
        mut buffers: B,
        (_, regions): (Option<&Arc<Ledger>>, Regions<B>),
        begin: impl FnOnce(&mut B) -> Result<Begun>,
    ) -> Result<Self::Output<B>> {
        let id = begin(&mut buffers)?.request();
        // SAFETY: this form is never in a scope, so the buffers outlive the process.
        Ok(unsafe { PersistentRequest::new(id, buffers, regions, (|_| Ok(()), false)) })
    }

    unsafe fn received<B: Writable>(
        mut buffer: B,
        _: Option<&Arc<Ledger>>,
        begin: impl FnOnce(&mut B) -> Result<Begun>,
    ) -> Result<Self::Received<B>> {
        let id = begin(&mut buffer)?.request();
        // SAFETY: as above.
        Ok(unsafe { PersistentRequest::new(id, buffer, one_region, (Status::of::<B::Item>, true)) })
    }
}

/// The names of an operation in each form, in the order of [`observe::Form`].
macro_rules! names {
    ($operation:literal) => {
        [concat!("Comm::", $operation), concat!("Start::", $operation), concat!("Prepare::", $operation)]
    };
}
pub(crate) use names;

pub(crate) type Names = [&'static str; 3];
