//! Which parts of the symmetric heap are in use.
//!
//! The same calls give the same offsets on every PE. The books are kept outside the heap, so no stray put can spoil
//! them, and an untouched block costs no memory.

use std::collections::{BTreeMap, BTreeSet};

/// Blocks are whole cache lines, so that updates of one never slow down those of another.
const GRAIN: usize = 64;
/// How many of the shortest gaps an aligned block tries before a longer one.
const FIRST_TRIES: usize = 8;

pub struct Heap {
    /// The length of each block by its offset.
    blocks: BTreeMap<usize, usize>,
    /// The length of each gap by its offset. No two touch.
    gaps: BTreeMap<usize, usize>,
    /// The same gaps, as length and offset.
    gaps_by_length: BTreeSet<(usize, usize)>,
}

impl Heap {
    pub fn new(len: usize) -> Self {
        let mut heap =
            Self { blocks: BTreeMap::new(), gaps: BTreeMap::new(), gaps_by_length: BTreeSet::new() };
        heap.add_gap(0, len);
        heap
    }

    /// The offset of a new block, in one of the shortest gaps that hold it.
    pub fn allocate(&mut self, len: usize, alignment: usize) -> Option<usize> {
        let len = len.checked_next_multiple_of(GRAIN)?;
        let fit = |&(room, start): &(usize, usize)| {
            Some(start.next_multiple_of(alignment)).filter(|offset| offset - start <= room - len)
        };
        // Aligned blocks leave many gaps that are long enough but start in the wrong place. So after a few of those,
        // a gap that is sure to hold the block comes before the rest.
        let at_least = |room| self.gaps_by_length.range((room, 0)..);
        let sure = at_least(len.saturating_add(alignment)).take(1);
        let offset = at_least(len).take(FIRST_TRIES).chain(sure).chain(at_least(len)).find_map(fit)?;
        self.claim(offset, len)
    }

    /// Frees the block at `offset`, and gives its length.
    pub fn release(&mut self, offset: usize) -> Option<usize> {
        let len = self.blocks.remove(&offset)?;
        let before = self.gap_before(offset).filter(|(start, room)| start + room == offset);
        let start = before.map_or(offset, |gap| gap.0);
        let joined = self.remove_gap(start) + len + self.remove_gap(offset + len);
        self.add_gap(start, joined);
        Some(len)
    }

    /// The length of the block at `offset`.
    pub fn block(&self, offset: usize) -> Option<usize> {
        self.blocks.get(&offset).copied()
    }

    /// The new offset of the block at `offset`, which may overlap the old. If there is no room, the block stays.
    pub fn resize(&mut self, offset: usize, len: usize) -> Option<usize> {
        let len = len.checked_next_multiple_of(GRAIN)?;
        let old = self.release(offset)?;
        let moved = self.claim(offset, len).or_else(|| self.allocate(len, 1));
        if moved.is_none() {
            self.claim(offset, old);
        }
        moved
    }

    #[cfg(test)]
    fn longest_gap(&self) -> usize {
        self.gaps_by_length.last().map_or(0, |gap| gap.0)
    }

    /// Makes a block of this range, if it is free.
    fn claim(&mut self, offset: usize, len: usize) -> Option<usize> {
        let (start, room) = self.gap_before(offset)?;
        let after = (start + room).checked_sub(offset.checked_add(len)?)?;
        self.remove_gap(start);
        self.add_gap(start, offset - start);
        self.add_gap(offset + len, after);
        self.blocks.insert(offset, len);
        Some(offset)
    }

    fn gap_before(&self, offset: usize) -> Option<(usize, usize)> {
        self.gaps.range(..=offset).next_back().map(|(&start, &room)| (start, room))
    }

    fn add_gap(&mut self, start: usize, room: usize) {
        if room > 0 {
            self.gaps.insert(start, room);
            self.gaps_by_length.insert((room, start));
        }
    }

    /// Gives the length of the gap that started there, or 0.
    fn remove_gap(&mut self, start: usize) -> usize {
        self.gaps.remove(&start).inspect(|&room| _ = self.gaps_by_length.remove(&(room, start))).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LEN: usize = 1 << 14;

    proptest! {
        #[test]
        fn blocks_never_overlap_and_all_room_comes_back(
            steps in prop::collection::vec((0..3, 1..4000_usize, 0..12_u32, any::<prop::sample::Index>()), 1..80)
        ) {
            let (mut heap, mut live) = (Heap::new(LEN), Vec::<(usize, usize)>::new());
            for (action, len, log, pick) in steps {
                if action == 0 || live.is_empty() {
                    let (had_room, offset) = (heap.longest_gap() >= len + GRAIN + (1 << log), heap.allocate(len, 1 << log));
                    prop_assert!(offset.map_or(!had_room, |offset| offset % (1 << log) == 0));
                    live.extend(offset.map(|offset| (offset, len)));
                } else {
                    let block = live.swap_remove(pick.index(live.len()));
                    match action {
                        1 => prop_assert!(heap.release(block.0) >= Some(block.1)),
                        _ => live.push(heap.resize(block.0, len).map_or(block, |offset| (offset, len))),
                    }
                }
                live.sort();
                prop_assert!(live.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0));
                prop_assert!(live.iter().all(|block| block.0 + block.1 <= LEN));
            }
            prop_assert!(live.iter().all(|block| heap.release(block.0).is_some()));
            prop_assert_eq!(heap.longest_gap(), LEN);
        }
    }
}
