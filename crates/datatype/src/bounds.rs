//! The arithmetic of lower and upper bounds, with their markers and alignment padding.

use crate::error::narrow;
use crate::{Predefined, Result};

/// What sets a bound. A stronger source hides the weaker ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Nothing,
    Data,
    Marker,
}

/// A lower or an upper bound.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub at: isize,
    source: Source,
}

impl Edge {
    const NONE: Self = Self { at: 0, source: Source::Nothing };

    #[inline(always)]
    fn moved(self, by: i128) -> Result<Self> {
        if self.source == Source::Nothing {
            return Ok(self);
        }
        Ok(Self { at: narrow(self.at as i128 + by)?, ..self })
    }

    #[inline(always)]
    fn outermost(self, other: Self, pick: fn(isize, isize) -> isize) -> Self {
        match self.source.cmp(&other.source) {
            std::cmp::Ordering::Less => other,
            std::cmp::Ordering::Equal => Self { at: pick(self.at, other.at), ..self },
            std::cmp::Ordering::Greater => self,
        }
    }
}

/// The bounds of a typemap. Both extents always fit in an `isize`.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub lower: Edge,
    pub upper: Edge,
    true_lower: Edge,
    true_upper: Edge,
    pub alignment: usize,
}

impl Bounds {
    pub const EMPTY: Self = Self {
        lower: Edge::NONE,
        upper: Edge::NONE,
        true_lower: Edge::NONE,
        true_upper: Edge::NONE,
        alignment: 1,
    };

    /// The bounds of `length` bytes of data at offset zero.
    pub const fn bytes(length: usize) -> Self {
        let lower = Edge { at: 0, source: Source::Data };
        let upper = Edge { at: length as isize, source: Source::Data };
        Self { lower, upper, true_lower: lower, true_upper: upper, alignment: 1 }
    }

    pub const fn named(which: Predefined) -> Self {
        let (entry, marker) = (Edge { at: 0, source: Source::Data }, Edge { at: 0, source: Source::Marker });
        match which {
            Predefined::Lb => Self { lower: marker, upper: entry, ..Self::EMPTY },
            Predefined::Ub => Self { lower: entry, upper: marker, ..Self::EMPTY },
            _ => Self {
                upper: Edge { at: which.extent() as isize, ..entry },
                alignment: which.alignment(),
                ..Self::bytes(which.true_extent())
            },
        }
    }

    pub const fn extent(&self) -> isize {
        self.upper.at - self.lower.at
    }

    /// The true lower and upper bounds.
    #[inline]
    pub fn data(&self) -> (isize, isize) {
        (self.true_lower.at, self.true_upper.at)
    }

    #[inline(always)]
    fn checked(self) -> Result<Self> {
        narrow(self.upper.at as i128 - self.lower.at as i128)?;
        narrow(self.true_upper.at as i128 - self.true_lower.at as i128)?;
        Ok(self)
    }

    /// The bounds of copies whose displacements range from `low` to `high`.
    #[inline(always)]
    pub fn spread(self, low: i128, high: i128) -> Result<Self> {
        Self {
            lower: self.lower.moved(low)?,
            upper: self.upper.moved(high)?,
            true_lower: self.true_lower.moved(low)?,
            true_upper: self.true_upper.moved(high)?,
            ..self
        }
        .checked()
    }

    #[inline(always)]
    pub fn union(self, other: Self) -> Result<Self> {
        Self {
            lower: self.lower.outermost(other.lower, isize::min),
            upper: self.upper.outermost(other.upper, isize::max),
            true_lower: self.true_lower.outermost(other.true_lower, isize::min),
            true_upper: self.true_upper.outermost(other.true_upper, isize::max),
            alignment: self.alignment.max(other.alignment),
        }
        .checked()
    }

    /// Replaces both bounds with markers.
    #[inline(always)]
    pub fn resized(self, lb: i128, extent: i128) -> Result<Self> {
        let marker = |at| Ok(Edge { at: narrow(at)?, source: Source::Marker });
        Self { lower: marker(lb)?, upper: marker(lb + extent)?, ..self }.checked()
    }

    /// Rounds the extent up to the alignment, unless a marker sets the upper bound.
    #[inline(always)]
    pub fn padded(self) -> Result<Self> {
        if self.upper.source != Source::Data {
            return Ok(self);
        }
        // An alignment is a power of two.
        let padding = self.extent().wrapping_neg() & (self.alignment as isize - 1);
        Self { upper: self.upper.moved(padding as i128)?, ..self }.checked()
    }
}
