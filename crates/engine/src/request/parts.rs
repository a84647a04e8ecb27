//! A request that is complete when all of its parts are, as that of a partitioned operation.

use super::{Holder, Outcome, Phase, RequestId, Requests};
use crate::{Error, Result};

/// How far one part has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PartPhase {
    Idle,
    Started,
    Complete,
}

/// The parts of a request in its current round.
#[derive(Default)]
pub(crate) struct Parts {
    pub phases: Vec<PartPhase>,
    incomplete: usize,
    /// What the request ends with. The first error of a part is kept, if there is none already.
    outcome: Option<Outcome>,
}

impl Requests {
    /// The parts of `whole`.
    #[inline]
    pub fn parts(&mut self, whole: RequestId) -> &mut Parts {
        &mut self.at(whole).extra_mut().parts
    }

    /// Gives an active request `count` idle parts, after which it ends with `outcome`.
    pub fn divide(&mut self, whole: RequestId, count: usize, outcome: Outcome) {
        let parts = self.parts(whole);
        parts.phases.clear();
        parts.phases.resize(count, PartPhase::Idle);
        (parts.incomplete, parts.outcome) = (count, Some(outcome));
    }

    /// Makes a request for a part of `whole`. Nobody holds it, and it goes when it completes.
    #[inline]
    pub fn make_part(&mut self, whole: RequestId, index: usize) -> Result<RequestId> {
        let id = self.make(Phase::Active, index as u32)?;
        let part = self.at(id);
        (part.holder, part.whole) = (Holder::Whole, whole);
        Ok(id)
    }

    /// Ends a part, and with the last of them the request.
    pub fn end_part(&mut self, whole: RequestId, index: usize, error: Option<Error>) {
        let parts = self.parts(whole);
        parts.phases[index] = PartPhase::Complete;
        parts.incomplete -= 1;
        if let (Some(error), Some(outcome)) = (error, &mut parts.outcome) {
            outcome.error.get_or_insert(error);
        }
        if let Some(outcome) = parts.outcome.take_if(|_| parts.incomplete == 0) {
            self.complete(whole, outcome);
        }
    }
}
