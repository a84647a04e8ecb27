//! One access, lock or assertion, and what it means for two of them to meet.

use std::cell::OnceCell;

use tutti_evidence::Fault;
use tutti_evidence::journal::{Access, Effect, Lock, Scope};

use crate::check::FindingSink;
use crate::check::clock::Clock;

/// What a [`Record`] is.
pub enum Subject {
    Access(Access),
    /// With its target, and whether it asserts `MPI_MODE_NOCHECK`.
    Lock(Option<u32>, Lock, bool),
    NoPut,
    NoStore,
}

/// An access, a lock or an assertion.
pub struct Record {
    pub subject: Subject,
    pub scope: Scope,
    pub site: u32,
    pub start: Clock,
    /// Whether its rank has taken a lock since its last collective call.
    pub follows_lock: bool,
    /// The place of its end, and whether a collective call is that end.
    pub end: OnceCell<(u64, bool)>,
    /// When its rank first did something after its end that others could see, and when it first unlocked.
    pub signalled: OnceCell<Clock>,
    pub unlocked: OnceCell<Clock>,
    /// For a store: whether a remote write may be what changed the memory.
    pub is_explained: OnceCell<()>,
}

pub fn writes(effect: Effect) -> bool {
    !matches!(effect, Effect::Read | Effect::Atomic { writes: false, .. })
}

/// The first bytes that two accesses share.
pub fn shared(one: &Access, other: &Access) -> Option<(u64, u64)> {
    let pairs = one
        .pieces
        .iter()
        .flat_map(|one| other.pieces.iter().map(move |other| (one.0.max(other.0), one.1.min(other.1))));
    pairs.into_iter().find(|(start, end)| start < end)
}

/// What it would be if two accesses were not ordered. Their overlapping pieces start at `starts`.
pub fn conflict([one, other]: [&Access; 2], starts: [u64; 2]) -> Option<Fault> {
    match (one.effect.min(other.effect), one.effect.max(other.effect)) {
        _ if (one.is_local && other.is_local) || !(writes(one.effect) || writes(other.effect)) => None,
        (Effect::Atomic { element, size, .. }, Effect::Atomic { element: other, .. }) => {
            let is_aligned = starts[0].abs_diff(starts[1]).is_multiple_of(size.max(1).into());
            (element != other || !is_aligned).then_some(Fault::ConflictingAccesses)
        }
        (Effect::Read, Effect::Store) => Some(Fault::StoreDuringRead),
        // Polling for a store atomically is valid, and what an update has written cannot be told from a store.
        (Effect::Atomic { .. }, Effect::Store) => None,
        (_, Effect::Store) => Some(Fault::ConflictingStore),
        _ => Some(Fault::ConflictingAccesses),
    }
}

/// Whether `write` may have made the change that was taken for `store`.
pub fn explains(write: &Access, store: &Access) -> bool {
    let byte =
        |access: &Access, offset: u64| access.value.get((offset - access.pieces[0].0) as usize).copied();
    let is_like =
        |offset| byte(write, offset).zip(byte(store, offset)).is_none_or(|(one, other)| one == other);
    writes(write.effect)
        && write.effect != Effect::Store
        && shared(write, store).is_some_and(|(start, end)| (start..end).any(is_like))
}

impl Record {
    pub fn access(&self) -> Option<&Access> {
        if let Subject::Access(access) = &self.subject { Some(access) } else { None }
    }

    pub fn is_over_by(&self, clock: &Clock) -> bool {
        self.end.get().is_some_and(|&(end, _)| clock.knows(self.start.rank, end))
    }

    /// Whether the rank of `later` may have learnt, before it began, that this was over.
    pub fn may_precede(&self, later: &Self, has_exclusive_locks: bool) -> bool {
        let is_in_time = |clock: Option<&Clock>| clock.is_some_and(|clock| !clock.follows(&later.start));
        let has_polled = later.access().is_some_and(|access| access.follows_polling);
        is_in_time(self.signalled.get())
            || (has_exclusive_locks && later.follows_lock && is_in_time(self.unlocked.get()))
            || (has_polled && self.end.get().is_some_and(|&(_, in_collective)| !in_collective))
    }

    pub fn detail(&self, sink: &FindingSink, other: &Self) -> String {
        let window = sink.name_table.text(self.scope.name);
        let access = match &self.subject {
            Subject::Access(access) => access,
            Subject::Lock(_, lock, unchecked) => {
                let kind = if *lock == Lock::Shared { "a shared" } else { "an exclusive" };
                return format!(
                    "takes {kind} lock on {window}{}",
                    if *unchecked { ", with MPI_MODE_NOCHECK" } else { "" }
                );
            }
            Subject::NoPut => return format!("with MPI_MODE_NOPUT on {window}"),
            Subject::NoStore => return format!("with MPI_MODE_NOSTORE on {window}"),
        };
        let (start, end) = other.access().and_then(|other| shared(access, other)).unwrap_or(access.pieces[0]);
        let verb = match access.effect {
            Effect::Read => "reads".into(),
            Effect::Write => "writes".into(),
            Effect::Store => "comes after a store to".into(),
            Effect::Atomic { element, .. } => {
                format!("accesses atomically, as {},", sink.name_table.text(element))
            }
        };
        // Symmetric memory has its parts far apart: the heap, and then those of the program's variables.
        let (start, end, window) = match (window, start >> 48) {
            ("SHMEM_TEAM_WORLD", 0) => (start, end, "the symmetric heap"),
            ("SHMEM_TEAM_WORLD", part) => {
                (start - (part << 48), end - (part << 48), "the program's variables")
            }
            _ => (start, end, window),
        };
        let bytes =
            if end == start + 1 { format!("byte {start}") } else { format!("bytes {start} to {}", end - 1) };
        format!("{verb} {bytes} of rank {} in {window}", access.target)
    }
}
