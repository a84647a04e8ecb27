//! A window's epochs, and the assertions that open and close them.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashSet;
use tutti_engine::{Group, Rank};
use tutti_evidence::Fault;
use tutti_evidence::journal::{Event, Handshake, Lock};

use super::{Window, note_completed};
use crate::{Call, Collective, State, record};

/// The `MPI_MODE_` assertions of a call.
#[derive(Clone, Copy, Default)]
#[expect(missing_docs, reason = "the names are the standard's")]
pub struct Assertions {
    pub no_check: bool,
    pub no_store: bool,
    pub no_put: bool,
    pub no_precede: bool,
    pub no_succeed: bool,
}

/// A lock, with the place and the site at which it was taken.
type Held = (Lock, u64, u32);

#[derive(Default)]
pub(super) struct Epochs {
    /// By their target in the job. `MPI_Win_lock_all` has none.
    locks: BTreeMap<Option<u32>, Held>,
    /// The group and the site of `MPI_Win_start`.
    access: Option<(Vec<u32>, u32)>,
    /// Those of `MPI_Win_post`.
    exposure: Option<(Vec<u32>, u32)>,
    /// The site of the last operation that only a fence can complete.
    pub fenced: Option<u32>,
    /// The place of the assertion `MPI_MODE_NOPUT` that is in force.
    no_put: Option<u64>,
    /// The place of the last synchronisation.
    synchronized: u64,
    /// The operations before this place have been ordered.
    pub ordered: u64,
    polled: FxHashSet<Range<usize>>,
}

impl Epochs {
    pub fn new(place: u64) -> Self {
        Self { synchronized: place, ..Self::default() }
    }

    pub fn lock_on(&self, rank: u32) -> Lock {
        self.locks.get(&Some(rank)).or(self.locks.get(&None)).map_or(Lock::None, |held| held.0)
    }

    pub fn note_access(&mut self, lock: Lock, site: u32) {
        if lock == Lock::None && self.access.is_none() {
            self.fenced = Some(site);
        }
    }

    pub fn is_new_poll(&mut self, own: &Range<usize>) -> bool {
        self.polled.insert(own.clone())
    }
}

impl Window {
    /// Reports the epochs that are open when the call at `site` ends the window's life.
    fn note_open_epochs(&mut self, site: u32) {
        let Epochs { locks, access, exposure, fenced, .. } = &mut self.epochs;
        let locks = std::mem::take(locks).into_values().map(|held| (held.2, ", with no unlock after it"));
        let open = locks
            .chain(access.take().map(|it| (it.1, ", with no MPI_Win_complete after it")))
            .chain(exposure.take().map(|it| (it.1, ", with no MPI_Win_wait after it")))
            .chain(fenced.take().map(|site| (site, ", with no fence after it")));
        open.for_each(|(opened, detail)| {
            record::find(Fault::EpochLeft, vec![(opened, detail.into()), (site, String::new())])
        });
    }

    /// Notes the assertions about this rank's own memory that the call at `site` makes of the time before it.
    fn close_exposure(&mut self, site: u32, no_store: bool, in_collective: bool) {
        let since = std::mem::replace(&mut self.epochs.synchronized, record::with(|record| record.place()));
        no_store.then(|| record::push(Event::NoStore { scope: self.scope, site, since }));
        note_completed(self.epochs.no_put.take().into_iter().collect(), in_collective);
    }

    fn open_exposure(&mut self, site: u32, no_put: bool) {
        self.epochs.no_put = no_put.then(|| record::push(Event::NoPut { scope: self.scope, site }));
    }

    fn handshake(&self, peers: &[u32], opens: bool, unchecked: bool, site: u32) -> Handshake {
        Handshake { context: self.scope.context, peers: peers.into(), opens, unchecked, site }
    }
}

impl State {
    pub(crate) fn note_open_epochs(&mut self, site: u32) {
        for window in self.windows.values_mut() {
            window.note_open_epochs(site);
            // The user may free the memory now.
            window.copy = None;
        }
    }
}

impl Call {
    /// The ranks in the job of those members of `group` that are in it.
    fn job_ranks(&self, group: &Group) -> Vec<u32> {
        let job_rank = |&peer| self.communicator.as_ref().and_then(|it| it.job_rank(it.peers.rank_of(peer)?));
        group.members().iter().filter_map(job_rank).collect()
    }

    /// It is about to be a fence. Once it has been, a [`flush`](Self::flush) gives the buffers back.
    pub fn fence(&mut self, assertions: Assertions) {
        self.with_window(|window| {
            if let Some(site) = window.epochs.fenced.take().filter(|_| assertions.no_precede) {
                let sides =
                    vec![(site, ", not yet complete".into()), (self.site, "with MPI_MODE_NOPRECEDE".into())];
                record::find(Fault::FalseAssertion, sides);
            }
            window.close_exposure(self.site, assertions.no_store, true);
        });
        self.order(true);
        let shared = match (assertions.no_precede, assertions.no_succeed) {
            (false, false) => None,
            (true, false) => Some("MPI_MODE_NOPRECEDE"),
            (false, true) => Some("MPI_MODE_NOSUCCEED"),
            (true, true) => Some("MPI_MODE_NOPRECEDE and MPI_MODE_NOSUCCEED"),
        };
        self.collective(Collective { synchronizing: true, assertions: shared, ..Collective::default() });
        self.with_window(|window| window.open_exposure(self.site, assertions.no_put));
    }

    /// It is about to expose its window to `origins`.
    pub fn post(&self, origins: &Group, assertions: Assertions) {
        let origins = self.job_ranks(origins);
        self.with_window(|window| {
            window.close_exposure(self.site, assertions.no_store, false);
            window.open_exposure(self.site, assertions.no_put);
            record::push(Event::Notify {
                handshake: window.handshake(&origins, true, assertions.no_check, self.site),
            });
            window.epochs.exposure = Some((origins, self.site));
        });
    }

    /// It is about to open an access epoch to `targets`.
    pub fn start_access(&self, targets: &Group, assertions: Assertions) {
        let targets = self.job_ranks(targets);
        self.with_window(|window| {
            record::push(Event::Await {
                handshake: window.handshake(&targets, true, assertions.no_check, self.site),
            });
            window.epochs.access = Some((targets, self.site));
        });
    }

    /// It is about to close that epoch. Once it has, a [`flush`](Self::flush) gives the buffers back.
    pub fn complete_access(&self) {
        self.order(false);
        self.with_window(|window| {
            let (targets, _) = window.epochs.access.take()?;
            Some(record::push(Event::Notify {
                handshake: window.handshake(&targets, false, false, self.site),
            }))
        });
    }

    /// It has closed the exposure epoch.
    pub fn waited(&self) {
        self.with_window(|window| {
            let (origins, _) = window.epochs.exposure.take()?;
            record::push(Event::Await { handshake: window.handshake(&origins, false, false, self.site) });
            window.close_exposure(self.site, false, false);
            Some(())
        });
    }

    /// It has locked `rank`, or all ranks.
    pub fn locked(&self, rank: Option<Rank>, lock: Lock, assertions: Assertions) -> Option<()> {
        let target = rank.and(Some(*self.targets(rank)?.start()));
        self.with_window(|window| {
            let event = Event::Locked {
                scope: window.scope,
                target,
                lock,
                unchecked: assertions.no_check,
                site: self.site,
            };
            window.epochs.locks.insert(target, (lock, record::push(event), self.site));
        })
    }

    /// It has unlocked `rank`, or all ranks.
    pub fn unlocked(&mut self, rank: Option<Rank>) -> Option<()> {
        self.stop();
        let (context, targets) = (self.window_context()?, self.targets(rank)?);
        let target = rank.map(|_| *targets.start());
        let begun = crate::with(|state| {
            let mut begun = state.complete(context, targets, self, false);
            let epochs = &mut state.windows.get_mut(&context)?.epochs;
            begun.extend(epochs.locks.remove(&target).map(|held| held.1));
            epochs.synchronized = record::with(|record| record.place());
            Some(begun)
        });
        begun.map(|begun| note_completed(begun, false))
    }

    /// It is about to free its window.
    pub fn close_window(&self) {
        self.with_window(|window| {
            window.note_open_epochs(self.site);
            window.close_exposure(self.site, false, true);
            window.copy = None;
        });
    }
}
