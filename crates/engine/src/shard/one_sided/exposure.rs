//! The memory that a target lets others access.

use std::collections::BTreeMap;
use std::ops::Range;

use tutti_transport::remote::Registration;

use crate::one_sided::Place;
use crate::{Rank, Result, error};

/// A range of exposed memory.
#[derive(Default)]
pub struct Region {
    pub end: usize,
    /// Its registration with the window's network, and the key to that.
    pub registered: Option<(Registration, Vec<u8>)>,
    /// The ranks that have asked where it lies, and must hear when it is detached.
    pub known_to: Vec<Rank>,
}

/// Regions that do not overlap.
#[derive(Default)]
pub struct Exposure {
    /// By their starts.
    pub regions: BTreeMap<usize, Region>,
    /// The addresses at which no bytes were attached, which may be detached too, and how often.
    empty: BTreeMap<usize, usize>,
    /// The region that was last accessed.
    recent: Range<usize>,
}

impl Exposure {
    /// Gives the new region, unless it is empty.
    pub fn attach(&mut self, start: usize, len: usize) -> Result<Option<&mut Region>> {
        let end =
            start.checked_add(len).ok_or_else(|| error!(Size, "{len} bytes do not fit at {start:#x}"))?;
        if len == 0 {
            *self.empty.entry(start).or_default() += 1;
            return Ok(None);
        }
        if let Some((&other, region)) = self.regions.range(..end).next_back().filter(|it| it.1.end > start) {
            let held = region.end - other;
            return Err(error!(
                RmaAttach,
                "the {len} bytes at {start:#x} overlap the {held} bytes at {other:#x}, which are attached already"
            ));
        }
        Ok(Some(self.regions.entry(start).or_insert(Region { end, ..Region::default() })))
    }

    pub fn detach(&mut self, start: usize) -> Result<Region> {
        self.recent = 0..0;
        match self.empty.get_mut(&start) {
            Some(1) => _ = self.empty.remove(&start),
            Some(count) => *count -= 1,
            None => {
                let region = self.regions.remove(&start);
                return region
                    .ok_or_else(|| error!(RmaRange, "base is {start:#x}, where no attached memory starts"));
            }
        }
        Ok(Region::default())
    }

    /// The region that holds `address`, and its start.
    pub fn find(&mut self, address: usize) -> Option<(usize, &mut Region)> {
        let (&start, region) = self.regions.range_mut(..=address).next_back()?;
        (address < region.end).then_some((start, region))
    }

    /// Whether regions that follow each other hold `len` bytes from `start`.
    #[inline]
    pub fn holds(&mut self, start: usize, len: usize) -> bool {
        let Some(end) = start.checked_add(len) else { return false };
        (start >= self.recent.start && end <= self.recent.end) || self.search(start..end)
    }

    fn search(&mut self, mut wanted: Range<usize>) -> bool {
        while !wanted.is_empty() {
            let Some((start, region)) = self.find(wanted.start) else { return false };
            wanted.start = region.end;
            self.recent = start..wanted.start;
        }
        true
    }

    /// Whether all the data of `place` is exposed. Its gaps need not be.
    pub fn covers(&mut self, place: &Place) -> bool {
        let mut holds = |(offset, len)| self.holds(place.address.wrapping_add_signed(offset), len);
        place
            .datatype
            .span(place.count)
            .is_ok_and(|span| holds(span) || place.datatype.segments(place.count, 0).all(holds))
    }
}
