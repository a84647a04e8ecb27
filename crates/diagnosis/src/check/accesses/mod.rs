//! Finds accesses to a window that conflict, and assertions about them that are false.
//!
//! Two accesses conflict if they share a byte, one of them writes, they are not both atomic, and neither was complete
//! before the other began. Programs also synchronise in ways that journals do not show, through flags and locks. So a
//! pair is only a candidate until the end, and is dropped if one side may have told the other that it was done.

mod record;

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::{Rc, Weak};

use tutti_evidence::Fault;
use tutti_evidence::journal::{Access, Effect, Event, Lock};

use super::FindingSink;
use super::clock::Clock;
use record::{Record, Subject, conflict, explains, shared, writes};

/// How many pieces of other accesses one piece is compared with.
const NEIGHBOURS: usize = 128;
/// Past this many pieces at one target, those of complete accesses are forgotten.
const MOST_PIECES: usize = 1 << 16;
/// How many candidates are kept for one pair of sites, and how many stores for one target.
const MOST_CANDIDATES: usize = 32;

/// One rank's memory in one window.
#[derive(Default)]
struct Target {
    /// By start, origin and effect, with the end. A later piece replaces its like, which it follows.
    pieces: BTreeMap<(u64, u32, Effect), (u64, Rc<Record>)>,
    longest: u64,
    /// It covers every write that `pieces` no longer has, or has only in part.
    forgotten: Option<(u64, u64)>,
    /// Each origin's last write outside a lock.
    writers: HashMap<u32, Rc<Record>>,
    no_put: Option<Rc<Record>>,
    stores: Vec<Rc<Record>>,
    /// What the rank itself has polled.
    polled: Vec<(u64, u64)>,
}

#[derive(Default)]
struct Origin {
    open: HashMap<u64, Rc<Record>>,
    /// The records that have ended since its last signal, and since its last unlock.
    unsignalled: Vec<Weak<Record>>,
    before_unlock: Vec<Weak<Record>>,
    last_signal: Option<u64>,
    has_locked: bool,
}

/// A window's last lock by each origin on each target.
type Locks = BTreeMap<(u32, Option<u32>), Rc<Record>>;
type Pair = [Rc<Record>; 2];

#[derive(Default)]
pub struct Accesses {
    targets: HashMap<([u8; 16], u32), Target>,
    origins: HashMap<u32, Origin>,
    locks: HashMap<[u8; 16], Locks>,
    has_exclusive_locks: bool,
    candidates: BTreeMap<(Fault, u32, u32), Vec<Pair>>,
}

/// Sets `cell` of the `records` that are still of interest to `clock`, and forgets them all.
fn stamp(records: &mut Vec<Weak<Record>>, cell: fn(&Record) -> &OnceCell<Clock>, clock: &Clock) {
    records
        .drain(..)
        .filter_map(|record| record.upgrade())
        .for_each(|record| _ = cell(&record).set(clock.clone()));
}

impl Target {
    fn forget(&mut self, start: u64, end: u64) {
        self.forgotten = Some(self.forgotten.map_or((start, end), |it| (it.0.min(start), it.1.max(end))));
    }
}

impl Origin {
    fn signal(&mut self, clock: &Clock) {
        self.last_signal = Some(clock.place);
        stamp(&mut self.unsignalled, |record| &record.signalled, clock);
    }

    fn end(&mut self, record: &Rc<Record>, place: u64, in_collective: bool) {
        let _ = record.end.set((place, in_collective));
        for records in [&mut self.unsignalled, &mut self.before_unlock] {
            if records.len() == records.capacity() {
                records.retain(|record| record.strong_count() > 0);
                records.reserve(records.len());
            }
            records.push(Rc::downgrade(record));
        }
    }
}

impl Accesses {
    pub fn leave_collective(&mut self, rank: u32) {
        self.origins
            .entry(rank)
            .and_modify(|origin| origin.has_locked = !origin.open.is_empty() && origin.has_locked);
    }

    /// Whether the rank of `clock` has since done something that others could see.
    pub fn has_signalled(&self, clock: &Clock) -> bool {
        self.origins.get(&clock.rank).is_some_and(|origin| origin.last_signal > Some(clock.place))
    }

    /// Whether something that journals do not show may have kept the two apart.
    fn is_excused(&self, fault: Fault, [first, second]: &Pair) -> bool {
        let (accesses, is_one_rank) =
            (first.access().zip(second.access()), first.start.rank == second.start.rank);
        let is_polled = |(one, other): (&Access, &Access)| {
            let polled = self.targets.get(&(one.scope.context, one.target)).map(|target| &target.polled[..]);
            let is_within =
                |(start, end)| polled.unwrap_or_default().iter().any(|it| it.0 < end && start < it.1);
            // `MPI_Win_sync` polls all of a window, but completes nothing for an origin.
            let is_whole = polled.is_some_and(|polled| polled.iter().any(|it| it.1 == u64::MAX));
            shared(one, other).is_some_and(is_within)
                && !(is_whole && (is_one_rank || one.lock.max(other.lock) == Lock::None))
        };
        let is_locked = |(one, other): (&Access, &Access)| {
            one.lock.min(other.lock) != Lock::None && one.lock.max(other.lock) == Lock::Exclusive
        };
        // A lock that asserts `MPI_MODE_NOCHECK` keeps nothing apart.
        let locks = self.has_exclusive_locks && fault != Fault::FalseAssertion;
        [first, second].iter().any(|record| record.is_explained.get().is_some())
            || accesses.is_some_and(is_polled)
            || (!is_one_rank
                && (accesses.is_some_and(is_locked)
                    || first.may_precede(second, locks)
                    || second.may_precede(first, locks)))
    }

    fn suspect(&mut self, fault: Fault, pair: Pair) {
        let key = (fault, pair[0].site, pair[1].site);
        let mut pairs = self.candidates.remove(&key).unwrap_or_default();
        if pairs.len() == MOST_CANDIDATES {
            pairs.retain(|pair| !self.is_excused(fault, pair));
        }
        pairs.extend((pairs.len() < MOST_CANDIDATES && !self.is_excused(fault, &pair)).then_some(pair));
        self.candidates.insert(key, pairs);
    }

    /// Adds an access to its target, and gives the earlier ones that it may conflict with.
    fn add_access(&mut self, record: &Rc<Record>, access: &Access) -> Vec<(Fault, Rc<Record>)> {
        let (target, mut found) =
            (self.targets.entry((access.scope.context, access.target)).or_default(), Vec::new());
        for &(start, end) in &access.pieces {
            let near = (start.saturating_sub(target.longest), 0, Effect::Read)..(end, 0, Effect::Read);
            let near = target.pieces.range(near).rev();
            // What seems to be a store is one only if all writes there are known.
            if access.effect == Effect::Store
                && (near.clone().nth(NEIGHBOURS).is_some()
                    || target.forgotten.is_some_and(|it| it.0 < end && start < it.1))
            {
                let _ = record.is_explained.set(());
            }
            for (key, (_, earlier)) in near.take(NEIGHBOURS).filter(|it| it.1.0 > start) {
                let Some(other) = earlier.access() else { continue };
                (access.effect == Effect::Store && explains(other, access))
                    .then(|| record.is_explained.set(()));
                let fault =
                    conflict([other, access], [key.0, start]).filter(|_| !earlier.is_over_by(&record.start));
                found.extend(fault.map(|fault| (fault, Rc::clone(earlier))));
            }
        }
        found.dedup_by_key(|it| Rc::as_ptr(&it.1));
        if target.pieces.len() > MOST_PIECES {
            target.forget(0, u64::MAX);
            target.pieces.retain(|_, (_, record)| record.end.get().is_none());
            (target.pieces.len() > MOST_PIECES / 2).then(|| target.pieces.clear());
        }
        for &(start, end) in &access.pieces {
            let replaced =
                target.pieces.insert((start, record.start.rank, access.effect), (end, Rc::clone(record)));
            if let Some((end, _)) =
                replaced.filter(|_| writes(access.effect) && access.effect != Effect::Store)
            {
                target.forget(start, end);
            }
            target.longest = target.longest.max(end.saturating_sub(start));
        }
        (access.pieces.len() >= Access::MOST_PIECES).then(|| target.forget(0, u64::MAX));
        if access.effect == Effect::Store {
            // A store is kept while a candidate may have it, since a write that explains it may come yet.
            let excess = target.stores.len().saturating_sub(MOST_CANDIDATES);
            target.stores.extract_if(..excess, |store| Rc::strong_count(store) <= 1).for_each(drop);
            target.stores.push(Rc::clone(record));
        } else if writes(access.effect) && !access.is_local {
            let is_explained = |store: &&Rc<Record>| {
                !store.is_over_by(&record.start) && store.access().is_some_and(|it| explains(access, it))
            };
            target.stores.iter().filter(is_explained).for_each(|store| _ = store.is_explained.set(()));
            if access.pieces.len() >= Access::MOST_PIECES {
                target.stores.iter().for_each(|store| _ = store.is_explained.set(()));
            }
            if access.lock == Lock::None {
                let no_put = target.no_put.clone().filter(|no_put| !no_put.is_over_by(&record.start));
                found.extend(no_put.map(|no_put| (Fault::FalseAssertion, no_put)));
                target.writers.insert(record.start.rank, Rc::clone(record));
            }
        }
        found
    }

    /// Adds `record`, and gives the earlier ones that it may conflict with.
    fn add(&mut self, record: &Rc<Record>, since: u64) -> Vec<(Fault, Rc<Record>)> {
        let (context, rank) = (record.scope.context, record.start.rank);
        let is_open = |earlier: &&Rc<Record>| !earlier.is_over_by(&record.start);
        let earlier: Vec<_> = match record.subject {
            Subject::Access(ref access) => return self.add_access(record, access),
            Subject::NoPut => {
                let target = self.targets.entry((context, rank)).or_default();
                target.no_put = Some(Rc::clone(record));
                target.writers.values().filter(is_open).cloned().collect()
            }
            Subject::NoStore => {
                let stores = self.targets.get(&(context, rank)).into_iter().flat_map(|target| &target.stores);
                stores.filter(|store| store.start.place >= since).cloned().collect()
            }
            Subject::Lock(target, lock, unchecked) => {
                self.has_exclusive_locks |= lock == Lock::Exclusive;
                let locks = self.locks.entry(context).or_default();
                let clashes = |earlier: &&Rc<Record>| {
                    matches!(earlier.subject, Subject::Lock(its, other, also) if (unchecked || also)
                        && lock.max(other) == Lock::Exclusive && its.zip(target).is_none_or(|(its, own)| its == own))
                };
                let compared = locks.values().take(if self.has_exclusive_locks { NEIGHBOURS } else { 0 });
                let earlier = compared.filter(clashes).filter(is_open).cloned().collect();
                locks.insert((rank, target), Rc::clone(record));
                earlier
            }
        };
        earlier.into_iter().map(|earlier| (Fault::FalseAssertion, earlier)).collect()
    }

    /// Reads an event that the rank of `clock` has reached.
    pub fn read(&mut self, clock: &mut Clock, event: Event) {
        let origin = self.origins.entry(clock.rank).or_default();
        let (scope, site, subject, since) = match event {
            Event::Access { access } if !access.pieces.is_empty() => {
                (writes(access.effect) && !access.is_local).then(|| origin.signal(clock));
                (access.scope, access.site, Subject::Access(access), 0)
            }
            Event::Locked { scope, target, lock, unchecked, site } => {
                origin.has_locked = true;
                (scope, site, Subject::Lock(target, lock, unchecked), 0)
            }
            Event::NoPut { scope, site } => (scope, site, Subject::NoPut, 0),
            Event::NoStore { scope, site, since } => (scope, site, Subject::NoStore, since),
            Event::Completed { begun, in_collective } => {
                clock.mark();
                let records: Vec<_> = begun.iter().filter_map(|place| origin.open.remove(place)).collect();
                records.iter().for_each(|record| origin.end(record, clock.place, in_collective));
                if records.iter().any(|record| matches!(record.subject, Subject::Lock(..))) {
                    stamp(&mut origin.before_unlock, |record| &record.unlocked, clock);
                }
                return;
            }
            Event::Polled { context, start, end } => {
                return self.targets.entry((context, clock.rank)).or_default().polled.push((start, end));
            }
            Event::Signal => return origin.signal(clock),
            _ => return,
        };
        clock.mark();
        let (end, signalled, unlocked, is_explained) = Default::default();
        let (start, follows_lock) = (clock.clone(), origin.has_locked);
        let record = Rc::new(Record {
            subject,
            scope,
            site,
            start,
            follows_lock,
            end,
            signalled,
            unlocked,
            is_explained,
        });
        if matches!(record.subject, Subject::NoStore | Subject::Access(Access { is_local: true, .. })) {
            origin.end(&record, clock.place, false);
        } else {
            origin.open.insert(clock.place, Rc::clone(&record));
        }
        for (fault, earlier) in self.add(&record, since) {
            self.suspect(fault, [earlier, Rc::clone(&record)]);
        }
    }

    pub fn conclude(&mut self, sink: &mut FindingSink) {
        for (&(fault, one, other), pairs) in &self.candidates {
            // A put whose buffer was changed may have written other bytes than it was seen to have.
            if fault == Fault::ConflictingStore
                && [one, other].iter().any(|&site| sink.findings.has(Fault::ChangedBuffer, site))
            {
                continue;
            }
            if let Some([first, second]) = pairs.iter().find(|pair| !self.is_excused(fault, pair)) {
                let side =
                    |own: &Record, other| sink.side(own.start.rank, own.site, &own.detail(sink, other));
                let mut sides = vec![side(first, second), side(second, first)];
                sides.sort_by_key(|side| side.id);
                sink.findings.add(fault, sides);
            }
        }
    }
}
