//! Going on after a rank has died.

use tutti_engine::{Class, Error, Result};

use crate::observe::{self, Call, Pattern};
use crate::{Comm, Group};

/// What [`Comm::agree`] gives, the same on every rank that lives.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Agreement {
    /// The bits that all live ranks gave. On an intercommunicator, those of the remote group.
    pub bits: u32,
    /// The death of a member, unless all had [acknowledged](Comm::acknowledge_failures) it.
    pub failure: Option<Error>,
}

/// Recovery, in a job that was started with `mpirun --with-ft ulfm`. There a call that needs a dead rank fails with
/// [`Class::ProcFailed`], and any call on a revoked communicator with [`Class::Revoked`].
///
/// ```
/// # tutti_mpi::testing::on_ranks_with(3, "--with-ft ulfm");
/// use tutti_mpi::op::Sum;
///
/// let mut comm = tutti_mpi::init()?.dup()?;
/// if comm.rank() == 1 {
///     std::process::exit(1);
/// }
/// let survivors = loop {
///     let sum = comm.allreduce_one(1, Sum).inspect_err(|_| comm.revoke());
///     match (comm.agree(sum.is_ok().into())?, sum) {
///         (tutti_mpi::Agreement { bits: 1, failure: None }, Ok(sum)) => break sum,
///         _ => comm = comm.shrink()?,
///     }
/// };
/// assert_eq!(survivors, 2);
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
impl Comm {
    /// Makes every call on this communicator fail, on every rank, except those below. Only one rank need call it.
    pub fn revoke(&self) {
        let revoke = || {
            self.inner.engine().block_on(self.inner.revoke());
            Ok(())
        };
        // The work cannot fail.
        let _ = observe::blocking("Comm::revoke", |call: &mut Call| self.name_in(call).interrupt(), revoke);
    }

    /// Whether this rank knows it to be revoked.
    pub fn is_revoked(&self) -> bool {
        self.inner.is_revoked()
    }

    /// The members that this rank knows to have died. Later calls only add members at the end.
    pub fn failed(&self) -> Group {
        Group::new(self.inner.failed())
    }

    /// Gives the members that are known to have died, which no longer fail a wildcard receive or an agreement.
    pub fn acknowledge_failures(&self) -> Group {
        self.inner.acknowledge(usize::MAX);
        Group::new(self.inner.acknowledged())
    }

    /// Finds the `bits` that all live ranks have, whoever dies meanwhile. Collective.
    pub fn agree(&self, bits: u32) -> Result<Agreement> {
        let comm = self.turn()?;
        self.together("Comm::agree", Pattern::Agreement, || match comm.engine().block_on(comm.agree(bits)) {
            (_, Err(error)) if error.class() != Class::ProcFailed => Err(error),
            (bits, result) => Ok(Agreement { bits, failure: result.err() }),
        })
    }

    /// A new communicator of the members that live, in their order. Collective.
    pub fn shrink(&self) -> Result<Self> {
        let comm = self.turn()?;
        let shrink = || comm.engine().block_on(comm.shrink());
        self.together("Comm::shrink", Pattern::Agreement, shrink).map(|inner| self.child(inner))
    }
}
