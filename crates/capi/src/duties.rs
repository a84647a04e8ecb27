//! What a call may have to do besides its logic. All duties share one byte, so that a call with none makes one test.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

static DUTIES: AtomicU8 = AtomicU8::new(0);

#[derive(Clone, Copy)]
pub(crate) enum Duty {
    /// To be watched, for `--check` or `--profile`.
    Observe = 1,
    /// To hold the objects that it names, since another thread may free them.
    Hold = 2,
    /// To drop the objects that the user's functions freed during an earlier call.
    Release = 4,
}

impl Duty {
    #[inline(always)]
    pub fn any() -> bool {
        DUTIES.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn is_on(self) -> bool {
        DUTIES.load(Relaxed) & self as u8 != 0
    }

    /// Whether this is the only duty.
    #[inline(always)]
    pub fn is_alone(self) -> bool {
        DUTIES.load(Relaxed) == self as u8
    }

    pub fn set(self, on: bool) {
        if on {
            DUTIES.fetch_or(self as u8, Relaxed);
        } else {
            DUTIES.fetch_and(!(self as u8), Relaxed);
        }
    }
}
