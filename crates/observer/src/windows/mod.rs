//! Windows and symmetric memory: each one-sided operation, from the call that begins it to the one that completes it.

mod epochs;

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use tutti_engine::{Context, Rank};
use tutti_evidence::journal::{Access, Effect, Event, Lock, Scope};

pub use epochs::Assertions;

use crate::buffers::MOST_PIECES;
use crate::in_use::Use;
use crate::{Buffer, Call, Form, Items, State, Usage, is_checking, record, requests};

const UNSEEN_STORES: &str = "stores to shared, dynamic and symmetric memory, and to windows above 16 KiB";
/// Past this many operations that nothing has completed, they are taken to be in order, which bounds the memory.
const MOST_OUTSTANDING: u64 = 1 << 16;

/// What a one-sided operation does at its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// It writes.
    Put,
    /// It reads.
    Get,
    /// It updates items atomically.
    Atomic {
        /// Whether it may change them.
        writes: bool,
        /// Whether it gives back what they were.
        fetches: bool,
    },
}

/// Where a one-sided operation goes.
pub struct Target {
    /// The rank in the window's group.
    pub rank: Rank,
    /// The distance in bytes from the start of its memory.
    pub offset: usize,
    /// What lies there.
    pub items: Items,
}

/// An operation that is not complete.
struct Outstanding {
    /// Whether it is done at the target once it is done at the origin.
    fetches: bool,
    /// The buffers that it still has.
    uses: Vec<Use>,
}

pub struct Window {
    pub(crate) scope: Scope,
    /// This rank, in the job.
    pub(crate) me: u32,
    /// Its own memory: each part with its offset as a target.
    pub(crate) memory: Vec<(usize, Range<usize>)>,
    /// That memory at the end of the last call, if stores to it are looked for.
    pub(crate) copy: Option<Vec<u8>>,
    /// By their target in the job and their place.
    outstanding: BTreeMap<(u32, u64), Outstanding>,
    epochs: epochs::Epochs,
}

impl State {
    pub(crate) fn follows_polling(&self) -> bool {
        self.has_polled || self.may_poll_unseen
    }

    /// Completes the operations on `targets` that began before `call`, in that call. `only_locally` leaves those that
    /// may not have arrived. Gives the places of the rest.
    fn complete(
        &mut self,
        window: Context,
        targets: RangeInclusive<u32>,
        call: &Call,
        only_locally: bool,
    ) -> Vec<u64> {
        let Some(known) = self.windows.get(&window) else { return Vec::new() };
        let keys = known.outstanding.range((*targets.start(), 0)..=(*targets.end(), u64::MAX));
        let is_left = |it: &Outstanding| !only_locally || it.fetches || !it.uses.is_empty();
        let keys: Vec<_> =
            keys.filter(|(key, it)| key.1 < call.place && is_left(it)).map(|(key, _)| *key).collect();
        keys.into_iter()
            .filter(|&key| self.complete_one(window, key, call.site, only_locally))
            .map(|key| key.1)
            .collect()
    }

    /// Gives an operation's buffers back in the call at `site`, and says whether it is then complete.
    fn complete_one(&mut self, window: Context, key: (u32, u64), site: u32, only_locally: bool) -> bool {
        let Some(outstanding) = self.windows.get_mut(&window).map(|window| &mut window.outstanding) else {
            return false;
        };
        let Some(operation) = outstanding.get_mut(&key) else { return false };
        let (uses, is_complete) = (std::mem::take(&mut operation.uses), operation.fetches || !only_locally);
        is_complete.then(|| outstanding.remove(&key));
        for mut used in uses {
            self.end_use(&mut used, site, Some(usize::MAX), false);
            self.in_use.discard(used);
        }
        is_complete
    }

    /// An operation's request is complete.
    pub(crate) fn complete_locally(&mut self, window: Context, key: (u32, u64), site: u32) {
        if self.complete_one(window, key, site, true) {
            note_completed(vec![key.1], false);
        }
    }

    /// An operation was refused.
    pub(crate) fn withdraw_access(&mut self, window: Context, key: (u32, u64)) {
        if let Some(operation) =
            self.windows.get_mut(&window).and_then(|window| window.outstanding.remove(&key))
        {
            operation.uses.into_iter().for_each(|used| self.in_use.discard(used));
            note_completed(vec![key.1], false);
        }
    }

    pub(crate) fn forget_window(&mut self, context: Context, site: u32) {
        let keys =
            self.windows.get(&context).map(|window| Vec::from_iter(window.outstanding.keys().copied()));
        keys.into_iter().flatten().for_each(|key| _ = self.complete_one(context, key, site, false));
        self.windows.remove(&context);
    }
}

fn note_completed(begun: Vec<u64>, in_collective: bool) {
    if !begun.is_empty() {
        record::push(Event::Completed { begun, in_collective });
    }
}

impl Call {
    fn window_context(&self) -> Option<Context> {
        self.communicator.as_ref().filter(|_| is_checking()).map(|it| it.context())
    }

    /// Does `work` on the window of its communicator, if that is checked.
    fn with_window<R>(&self, work: impl FnOnce(&mut Window) -> R) -> Option<R> {
        let context = self.window_context()?;
        crate::with(|state| state.windows.get_mut(&context).map(work))
    }

    /// Checks that the memory which it is about to expose is there.
    pub fn expose(&self, memory: &Buffer) -> bool {
        !is_checking() || crate::with(|state| state.in_use.fits(memory, self.site, false))
    }

    /// It has made the window of its communicator. `memory` has this rank's parts, each with its offset as a target.
    /// Stores are looked for if it `is_private`: one part, which no other process stores to.
    pub fn make_window(&self, memory: Vec<(usize, Range<usize>)>, is_private: bool) -> Option<()> {
        let (context, communicator) = (self.window_context()?, self.communicator.as_ref()?);
        let (scope, me, len) = (
            communicator.scope,
            communicator.job_rank(communicator.rank)?,
            memory.first().map_or(0, |it| it.1.len()),
        );
        crate::with(|state| {
            let is_compared = is_private && state.has_room_for_copy(len);
            if !is_compared {
                record::leave_unchecked(UNSEEN_STORES);
            }
            let (copy, epochs) = (is_compared.then(|| vec![0; len]), epochs::Epochs::new(self.place));
            state
                .windows
                .insert(context, Window { scope, me, memory, copy, outstanding: BTreeMap::new(), epochs });
        });
        Some(())
    }

    /// It has attached `memory` to its dynamic window.
    pub fn attach(&self, memory: Range<usize>) {
        self.with_window(|window| window.memory.push((memory.start, memory)));
    }

    /// It has detached the memory at `base`.
    pub fn detach(&self, base: usize) {
        self.with_window(|window| window.memory.retain(|(_, memory)| memory.start != base));
    }

    /// It gives the program a pointer into another rank's memory.
    pub fn share_memory(&self) {
        crate::with(|state| state.may_poll_unseen = true);
        if self.with_window(|window| window.copy.take()).flatten().is_some() {
            record::leave_unchecked(UNSEEN_STORES);
        }
    }

    /// It looks at `own` memory of its window, by its offsets as a target, for what other ranks write there.
    pub fn poll(&self, own: Range<usize>) {
        crate::with(|state| state.has_polled = true);
        if let Some(context) = self
            .with_window(|window| window.epochs.is_new_poll(&own).then_some(window.scope.context))
            .flatten()
        {
            record::push(Event::Polled { context, start: own.start as u64, end: own.end as u64 });
        }
    }

    /// It begins a one-sided operation with `buffers`, which it has until it is completed. Those that are written and
    /// `may_shadow` are listed in the result, by their index, with the address to give the operation instead.
    pub fn access(
        &mut self,
        operation: Operation,
        target: Target,
        buffers: Vec<(Buffer, Usage)>,
        may_shadow: bool,
    ) -> Vec<(usize, usize)> {
        self.count(target.items.size());
        buffers.iter().for_each(|(buffer, _)| self.list_buffer(buffer));
        let rank = self.communicator.as_ref().and_then(|it| it.job_rank(target.rank));
        self.sample.peers.extend(rank.map(|rank| (rank, None)));
        let (Some(context), Some(rank)) = (self.window_context(), rank) else { return Vec::new() };
        let (effect, fetches) = match (operation, target.items.element()) {
            (Operation::Put, _) => (Effect::Write, false),
            (Operation::Get, _) => (Effect::Read, true),
            (Operation::Atomic { writes, fetches }, element) => {
                let (name, size) = element.map_or(("", 1), |it| (it.name(), it.datatype().extent() as u8));
                (Effect::Atomic { element: record::text(name), size, writes }, fetches)
            }
        };
        let pieces = target.items.pieces(target.offset).take(MOST_PIECES);
        let pieces: Vec<_> = pieces.map(|piece| (piece.start as u64, piece.end as u64)).collect();
        crate::with(|state| {
            let mut uses = Vec::new();
            for (buffer, usage) in buffers {
                // Once a fence returns, others may read the window, so what goes there must not wait in a shadow.
                let is_exposed = state.is_in_a_window(&buffer.span());
                (is_exposed && usage != Usage::Read)
                    .then(|| state.note_local_access(&buffer, usize::MAX, true, self.site));
                let usage = if is_exposed && usage == Usage::Write { Usage::Update } else { usage };
                let used =
                    uses.push_mut(state.prepare_use(buffer, usage, self.site, may_shadow && !is_exposed));
                state.begin_use(used, true);
            }
            let shadows = uses
                .iter()
                .enumerate()
                .filter_map(|(index, used)| Some((index, used.substitute()?)))
                .collect();
            let follows_polling = state.follows_polling();
            state.has_polled |= fetches && operation != Operation::Get;
            let Some(window) = state.windows.get_mut(&context) else {
                uses.into_iter().for_each(|used| state.in_use.discard(used));
                return Vec::new();
            };
            let value =
                uses.first().filter(|_| operation == Operation::Put && pieces.len() == 1).map(Use::value);
            let (scope, site, lock) = (window.scope, self.site, window.lock_on(rank));
            let access = Access {
                scope,
                target: rank,
                pieces,
                effect,
                value: value.unwrap_or_default(),
                site,
                lock,
                is_local: false,
                follows_polling,
            };
            let key = (rank, record::push(Event::Access { access }));
            window.outstanding.insert(key, Outstanding { fetches, uses });
            window.epochs.note_access(lock, site);
            self.pending.operations.push(requests::Operation::Access(context, key));
            shadows
        })
    }

    /// Its one-sided operations have begun. If it `is_done` with their buffers, those that fetch are complete.
    pub fn accessed(&mut self, is_done: bool) {
        self.stop();
        crate::with(|state| {
            for operation in &self.pending.operations {
                let &requests::Operation::Access(window, key) = operation else { continue };
                let outstanding =
                    state.windows.get_mut(&window).and_then(|window| window.outstanding.get_mut(&key));
                outstanding.into_iter().flat_map(|it| &mut it.uses).for_each(Use::write_through);
                is_done.then(|| state.complete_locally(window, key, self.site));
            }
        });
        if self.form == Form::Blocking {
            self.pending.operations.clear();
        }
        let is_full = |window: &mut Window| {
            (window.outstanding.len() as u64).min(self.place.saturating_sub(window.epochs.ordered))
                > MOST_OUTSTANDING
        };
        if self.with_window(is_full) == Some(true) {
            record::leave_unchecked("conflicts between one-sided operations that are more than 65,536 apart");
            self.order(false);
        }
    }

    fn targets(&self, rank: Option<Rank>) -> Option<RangeInclusive<u32>> {
        let one = |rank| self.communicator.as_ref()?.job_rank(rank).map(|rank| rank..=rank);
        rank.map_or(Some(0..=u32::MAX), one)
    }

    /// It has completed the earlier operations on `rank`, or on all. It may have done so `only_locally`.
    pub fn flush(&mut self, rank: Option<Rank>, only_locally: bool) {
        self.stop();
        if let Some((context, targets)) = self.window_context().zip(self.targets(rank)) {
            note_completed(crate::with(|state| state.complete(context, targets, self, only_locally)), false);
        }
    }

    /// It has ordered the earlier writes before all later ones, which for conflicts is as good as completing them.
    /// If it is `in_collective`, that is described next. Their buffers stay in use until a [`flush`](Self::flush).
    pub fn order(&self, in_collective: bool) {
        let ordered = self.with_window(|window| {
            window.epochs.fenced = None;
            let since = std::mem::replace(&mut window.epochs.ordered, record::with(|record| record.place()));
            // An operation that has given back its buffers is of no further interest.
            let mut begun = Vec::new();
            window.outstanding.retain(|&(_, place), operation| {
                begun.extend((place >= since).then_some(place));
                !operation.uses.is_empty()
            });
            begun
        });
        note_completed(ordered.unwrap_or_default(), in_collective);
    }
}

impl Window {
    pub(crate) fn lock_on(&self, rank: u32) -> Lock {
        self.epochs.lock_on(rank)
    }
}
