//! Whether a collective call aggregates, and which rank then serves which part of the file.
//!
//! The file is cut into equal *windows* at multiples of the stripe size, which are dealt to the aggregators in turn.
//! So no two aggregators ever share a stripe or a page, within a call or between calls.

use tutti_datatype::{Datatype, RunOrder};
use tutti_engine::Rank;

use crate::Direction;
use crate::file::State;
use crate::hints::{Hint, Hints};

/// Runs that are this long on average, and a stripe or more, go faster without a detour.
const LONG_RUN: usize = 256 << 10;

/// On one node's own file system, ranks that together read this many bytes in all, holes included, are quicker by
/// themselves.
const SHORT_READ: u128 = 4 << 20;

/// What all ranks know of one rank's part in a collective call.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub start: usize,
    pub end: usize,
    pub bytes: usize,
    /// Zero if they overlap or go backwards.
    runs: usize,
}

impl Share {
    pub fn of(region: &Datatype) -> Self {
        let (start, (order, runs)) = (region.true_lb() as usize, region.survey());
        let runs = if order == RunOrder::Disjoint { runs } else { 0 };
        Self { start, end: start + region.true_extent() as usize, bytes: region.size(), runs }
    }

    pub fn to_words(self) -> [u64; 4] {
        [self.start, self.end, self.bytes, self.runs].map(|number| number as u64)
    }

    pub fn from_words(words: [u64; 4]) -> Self {
        let [start, end, bytes, runs] = words.map(|word| word as usize);
        Self { start, end, bytes, runs }
    }
}

/// The windows of one call, and their aggregators.
pub(crate) struct Domains<'a> {
    pub window_bytes: usize,
    pub aggregators: &'a [Rank],
}

impl<'a> Domains<'a> {
    /// Whether [`plan`](Self::plan) would give `None` whatever the shares are. It is the same on every rank.
    pub fn are_needless(state: &State, direction: Direction, is_local: bool) -> bool {
        state.atomic || !wanted(&state.hints, direction).unwrap_or(!(is_local && state.are_views_dense))
    }

    /// The same on every rank: the domains, or `None` if each rank had better access the file itself.
    /// `is_local` says that all ranks are on one node, and so is the file.
    pub fn plan(
        shares: &[Share],
        state: &State,
        (direction, is_local): (Direction, bool),
        candidates: &'a [Rank],
    ) -> Option<Self> {
        let hints = &state.hints;
        let mut shares: Vec<_> = shares.iter().filter(|share| share.bytes != 0).collect();
        shares.sort_unstable_by_key(|share| share.start);
        // Windows would split a rank's access into several, which atomic mode forbids.
        if state.atomic || shares.is_empty() || shares.iter().any(|share| share.runs == 0) {
            return None;
        }
        let interleaved = shares.windows(2).any(|pair| pair[1].start < pair[0].end);
        let total =
            |measure: fn(&Share) -> usize| shares.iter().map(|share| measure(share) as u128).sum::<u128>();
        let mean_run = (total(|share| share.bytes) / total(|share| share.runs)) as usize;
        let stripe = hints.number(Hint::StripeBytes);
        let is_short_read =
            direction == Direction::Read && total(|share| share.end - share.start) <= SHORT_READ;
        let pays = match is_local {
            true => interleaved && mean_run < LONG_RUN && !is_short_read,
            false => (interleaved && mean_run < LONG_RUN) || (shares.len() > 1 && mean_run < stripe),
        };
        if !wanted(hints, direction).unwrap_or(pays) {
            return None;
        }
        let aggregators = &candidates[..aggregator_count(hints, candidates.len())];
        Some(Self { window_bytes: window_bytes(hints), aggregators })
    }

    /// The first window of aggregator number `index` that holds `offset` or lies after it.
    pub fn window_from(&self, index: usize, offset: usize) -> usize {
        let (window, count) = (offset / self.window_bytes, self.aggregators.len());
        window + (index + count - window % count) % count
    }

    /// That window for the start of a share, unless the share ends before it.
    pub fn first_window(&self, index: usize, share: &Share) -> Option<usize> {
        Some(self.window_from(index, share.start))
            .filter(|_| share.bytes != 0)
            .filter(|&window| self.start(window) < share.end)
    }

    /// Where a window starts in the file.
    pub fn start(&self, window: usize) -> usize {
        window.saturating_mul(self.window_bytes).min(isize::MAX as usize)
    }
}

/// Whether the hints ask for aggregation, if they say.
fn wanted(hints: &Hints, direction: Direction) -> Option<bool> {
    let switch = if direction == Direction::Read { Hint::AggregateReads } else { Hint::AggregateWrites };
    hints.switch(switch).or(hints.switch(Hint::Aggregate))
}

/// A whole number of stripes.
pub(crate) fn window_bytes(hints: &Hints) -> usize {
    let stripe = hints.number(Hint::StripeBytes);
    (hints.number(Hint::Window) / stripe).max(1) * stripe
}

/// A count that divides the stripe count or is a multiple of it, so that each aggregator meets few servers.
pub(crate) fn aggregator_count(hints: &Hints, ranks: usize) -> usize {
    let (most, stripes) = (hints.number(Hint::Aggregators).min(ranks), hints.number(Hint::StripeCount));
    let suits = |count: &usize| stripes.is_multiple_of(*count) || count.is_multiple_of(stripes);
    (most.div_ceil(2)..=most).rev().find(suits).unwrap_or(most)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::View;

    /// The window size and aggregator count for 16 ranks that each write `runs` runs of `length` in turn.
    fn plan(hints: &[(&str, &str)], length: usize, runs: usize) -> Option<(usize, usize)> {
        let base = [("cb_buffer_size", "2500000"), ("cb_nodes", "12"), ("striping_unit", "1048576")];
        let info: Vec<_> =
            base.iter().chain(hints).map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let state = State {
            view: View::default(),
            hints: Hints::default().updated(&info),
            atomic: false,
            are_views_dense: false,
        };
        let share = |rank| Share {
            start: rank * length,
            end: (rank + 16 * runs - 15) * length,
            bytes: runs * length,
            runs,
        };
        let (shares, ranks): (Vec<_>, Vec<_>) = (0..16).map(|rank| (share(rank), Rank::from(rank))).unzip();
        Domains::plan(&shares, &state, (Direction::Write, false), &ranks)
            .map(|plan| (plan.window_bytes, plan.aggregators.len()))
    }

    #[test]
    fn domains_follow_the_stripes() {
        assert_eq!(plan(&[], 100, 10), Some((2 << 20, 12)));
        assert_eq!(plan(&[("striping_factor", "5")], 100, 10), Some((2 << 20, 10)));
        assert_eq!(plan(&[("striping_factor", "32")], 100, 10), Some((2 << 20, 8)));
        assert_eq!(plan(&[("striping_factor", "13"), ("cb_buffer_size", "1")], 100, 10), Some((1 << 20, 12)));
    }

    #[test]
    fn long_runs_go_directly_unless_a_hint_says_otherwise() {
        assert!(plan(&[], 1 << 20, 10).is_none() && plan(&[], 1 << 19, 1).is_some());
        assert!(plan(&[("romio_cb_write", "enable")], 1 << 20, 10).is_some());
        assert!(plan(&[("collective_buffering", "false")], 100, 10).is_none());
    }
}
