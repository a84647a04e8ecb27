//! What a call may have to do besides its logic. All duties share one byte, so that a call with none makes one test.
//!
//! A call with a buffer must also notice that a library has been loaded, since that may be a GPU's driver. It does both
//! in one comparison, of the loader's count with a copy that is spoilt while there are duties.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use tutti_gpu::loader;
use tutti_os::sync::lock;

/// No count of loads is this.
const NEVER: u64 = u64::MAX;

static DUTIES: AtomicU8 = AtomicU8::new(0);
/// The count of loads that has been dealt with; the same if there is no duty; and the same if there is only `Hold`.
static LOADS: AtomicU64 = AtomicU64::new(NEVER);
static LOADS_IF_NONE: AtomicU64 = AtomicU64::new(NEVER);
static LOADS_IF_HOLDING: AtomicU64 = AtomicU64::new(NEVER);

fn change(change: impl FnOnce()) {
    static CHANGING: Mutex<()> = Mutex::new(());
    let _changing = lock(&CHANGING);
    change();
    for (copy, duties) in [(&LOADS_IF_NONE, 0), (&LOADS_IF_HOLDING, Duty::Hold as u8)] {
        copy.store(if DUTIES.load(Relaxed) == duties { LOADS.load(Relaxed) } else { NEVER }, Relaxed);
    }
}

/// Looks for a GPU driver, if a library has been loaded since the last time.
#[inline]
pub(crate) fn notice_loads() {
    if loader::count() != LOADS.load(Relaxed)
        && let Some(loads) = tutti_gpu::look_for_drivers().filter(|&loads| loads != LOADS.load(Relaxed))
    {
        if tutti_gpu::is_active() {
            Duty::Gpu.set(true);
        }
        change(|| LOADS.store(loads, Relaxed));
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Duty {
    /// To be watched, for `--check` or `--profile`.
    Observe = 1,
    /// To hold the objects that it names, since another thread may free them.
    Hold = 2,
    /// To drop the objects that the user's functions freed during an earlier call.
    Release = 4,
    /// To mind that its buffers may be on a GPU.
    Gpu = 8,
}

impl Duty {
    /// Whether there is a duty, or a new library that matters to a call that `may_have_buffer`.
    #[inline(always)]
    pub fn any(may_have_buffer: bool) -> bool {
        if may_have_buffer {
            loader::count() != LOADS_IF_NONE.load(Relaxed)
        } else {
            DUTIES.load(Relaxed) != 0
        }
    }

    #[inline(always)]
    pub fn is_on(self) -> bool {
        DUTIES.load(Relaxed) & self as u8 != 0
    }

    /// Whether `Hold` is all that [`any`](Self::any) found.
    #[inline(always)]
    pub fn only_hold(may_have_buffer: bool) -> bool {
        if may_have_buffer {
            loader::count() == LOADS_IF_HOLDING.load(Relaxed)
        } else {
            DUTIES.load(Relaxed) == Self::Hold as u8
        }
    }

    pub fn set(self, on: bool) {
        change(|| {
            DUTIES.store(DUTIES.load(Relaxed) & !(self as u8) | if on { self as u8 } else { 0 }, Relaxed)
        });
    }
}
