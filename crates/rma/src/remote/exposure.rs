//! The memory that a target lets others access.

use std::collections::BTreeMap;

use tutti_engine::{Result, error};

use crate::Place;

/// Ranges of addresses that do not overlap.
#[derive(Default)]
pub struct Exposure {
    /// The end of each by its start.
    ranges: BTreeMap<usize, usize>,
    /// The addresses at which no bytes were attached, which may be detached too, and how often.
    empty: BTreeMap<usize, usize>,
}

impl Exposure {
    pub fn attach(&mut self, start: usize, len: usize) -> Result<()> {
        let end =
            start.checked_add(len).ok_or_else(|| error!(Size, "{len} bytes do not fit at {start:#x}"))?;
        match self.ranges.range(..end).next_back() {
            _ if len == 0 => *self.empty.entry(start).or_default() += 1,
            Some((&other, &other_end)) if other_end > start => {
                let held = other_end - other;
                return Err(error!(
                    RmaAttach,
                    "the {len} bytes at {start:#x} overlap the {held} bytes at {other:#x}, which are attached already"
                ));
            }
            _ => _ = self.ranges.insert(start, end),
        }
        Ok(())
    }

    pub fn detach(&mut self, start: usize) -> Result<()> {
        let found = match self.empty.get_mut(&start) {
            Some(1) => self.empty.remove(&start),
            Some(count) => Some(std::mem::replace(count, *count - 1)),
            None => self.ranges.remove(&start),
        };
        found.map(drop).ok_or_else(|| error!(RmaRange, "base is {start:#x}, where no attached memory starts"))
    }

    /// Whether ranges that follow each other hold `len` bytes from `start`.
    fn holds(&self, start: usize, len: usize) -> bool {
        let (mut reached, Some(end)) = (start, start.checked_add(len)) else { return false };
        while reached < end {
            match self.ranges.range(..=reached).next_back() {
                Some((_, &next)) if next > reached => reached = next,
                _ => return false,
            }
        }
        true
    }

    /// Whether all the data of `place` is exposed. Its gaps need not be.
    pub fn covers(&self, place: &Place) -> bool {
        let holds = |(offset, len)| self.holds(place.address.wrapping_add_signed(offset), len);
        place
            .datatype
            .span(place.count)
            .is_ok_and(|span| holds(span) || place.datatype.segments(place.count, 0).all(holds))
    }
}
