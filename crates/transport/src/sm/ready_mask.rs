//! The bitmap in which writers announce frames on rings that their reader does not poll.

use tutti_os::doorbell::Doorbell;
use tutti_os::sync::Ordering::{Acquire, Relaxed, Release};
use tutti_os::sync::{Apart, AtomicU64};

/// How many bits there are. Slots that are equal modulo this share one.
pub const BITS: usize = 64;

/// One reader's bitmap. All zeros is its first state.
#[derive(Default)]
#[repr(C)]
pub struct ReadyMask(Apart<AtomicU64>);

impl ReadyMask {
    /// Asks the reader to look at the ring in `slot`.
    pub fn mark(&self, slot: usize) {
        self.0.fetch_or(1 << (slot % BITS), Release);
    }

    /// Asks the reader to look at the ring in `slot`, and wakes it if it sleeps.
    pub fn announce(&self, slot: usize, reader: &Doorbell) {
        self.mark(slot);
        reader.ring();
    }

    /// Whether nothing is announced.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    /// Clears the ready mask, and gives the bits that were set.
    pub fn take(&self) -> impl Iterator<Item = usize> + use<> {
        let mut bits = self.0.swap(0, Acquire);
        std::iter::from_fn(move || {
            let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
            bits &= bits.wrapping_sub(1);
            lowest
        })
    }
}
