//! The queue of what is to happen, in order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Nanoseconds from the start of the operation.
pub type Time = f64;

/// Things that each have a time, the earliest first. Ties go by the things' own order, so runs are all alike.
pub struct Queue<T>(BinaryHeap<Reverse<(u64, T)>>);

impl<T: Ord> Default for Queue<T> {
    fn default() -> Self {
        Self(BinaryHeap::new())
    }
}

impl<T: Ord> Queue<T> {
    pub fn push(&mut self, time: Time, thing: T) {
        // Floats that are not negative are in the order of their bits.
        self.0.push(Reverse((time.to_bits(), thing)));
    }

    /// The earliest time, which is infinite if there is nothing.
    pub fn first(&self) -> Time {
        self.0.peek().map_or(Time::INFINITY, |Reverse((time, _))| Time::from_bits(*time))
    }

    pub fn pop(&mut self) -> Option<(Time, T)> {
        self.0.pop().map(|Reverse((time, thing))| (Time::from_bits(time), thing))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
