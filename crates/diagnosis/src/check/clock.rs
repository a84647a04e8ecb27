//! Vector clocks, which say whether one rank's event came before another's in every possible run.

use std::rc::Rc;

/// What a rank knows at one place of its journal.
///
/// Only *marked* events are ever asked about: accesses to windows, and wildcard receives. So in a job that has none,
/// clocks stay empty and cost nothing.
#[derive(Clone, Default)]
pub struct Clock {
    pub rank: u32,
    pub place: u64,
    /// One more than the place of its own last marked event, or 0.
    marked: u64,
    /// The same for each other rank, as far as it has heard.
    others: Rc<Vec<u64>>,
}

impl Clock {
    pub fn new(rank: u32) -> Self {
        Self { rank, ..Self::default() }
    }

    /// Marks the event at which it is.
    pub fn mark(&mut self) {
        self.marked = self.place + 1;
    }

    /// Whether the marked event of `rank` at `place` came before.
    pub fn knows(&self, rank: u32, place: u64) -> bool {
        if rank == self.rank { place <= self.place } else { place < self.heard(rank as usize) }
    }

    /// Whether the marked event at `other` came before.
    pub fn follows(&self, other: &Self) -> bool {
        self.knows(other.rank, other.place)
    }

    fn heard(&self, rank: usize) -> u64 {
        self.others.get(rank).copied().unwrap_or(0)
    }

    /// Takes in all that `other` knows.
    pub fn join(&mut self, other: &Self) {
        let heard = other.others.iter().copied().enumerate();
        for (rank, marked) in heard.chain([(other.rank as usize, other.marked)]) {
            if marked > self.heard(rank) {
                let others = Rc::make_mut(&mut self.others);
                others.resize(others.len().max(rank + 1), 0);
                others[rank] = marked;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knowledge_passes_through_a_third_rank_and_stops_at_the_last_mark() {
        let [mut first, mut second, mut third] = [0, 1, 2].map(Clock::new);
        first.place = 5;
        first.mark();
        let access = first.clone();
        assert!(!third.follows(&access));
        second.join(&first);
        first.place = 9;
        first.mark();
        third.join(&second);
        assert!(third.follows(&access) && !third.follows(&first));
    }
}
