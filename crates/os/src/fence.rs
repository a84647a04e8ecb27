//! Asymmetric fences: the frequent side of a Dekker pattern pays nothing, and the rare side calls `membarrier`.

use std::sync::OnceLock;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::sync::{Ordering, fence};

/// Whose [`light`] fences a [`heavy`] one pairs with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// The threads of this process.
    Process,
    /// Every process on the machine for which this reach is [`available`].
    Machine,
}

/// Whether the kernel grants `reach`. The first call registers the process, which is quickest before it has threads.
pub fn available(reach: Reach) -> bool {
    static PROCESS: OnceLock<bool> = OnceLock::new();
    static MACHINE: OnceLock<bool> = OnceLock::new();
    let (granted, register) = match reach {
        Reach::Process => (&PROCESS, MembarrierCommand::RegisterPrivateExpedited),
        Reach::Machine => (&MACHINE, MembarrierCommand::RegisterGlobalExpedited),
    };
    cfg!(loom) || *granted.get_or_init(|| membarrier(register).is_ok())
}

/// Orders a store before a load, provided that the other side uses [`heavy`].
#[inline(always)]
pub fn light() {
    #[cfg(loom)]
    crate::sync::note_light_fence();
    std::sync::atomic::compiler_fence(Ordering::SeqCst);
}

/// Acts as a full fence here and at every [`light`] one within `reach`. Returns false if the kernel refused.
#[must_use]
pub fn heavy(reach: Reach) -> bool {
    fence(Ordering::SeqCst);
    #[cfg(loom)]
    crate::sync::note_heavy_fence();
    let command = match reach {
        Reach::Process => MembarrierCommand::PrivateExpedited,
        Reach::Machine => MembarrierCommand::GlobalExpedited,
    };
    cfg!(loom) || membarrier(command).is_ok()
}

/// As [`heavy`], for a `reach` that was [`available`]. A seccomp filter or a lack of memory may still make the kernel
/// refuse, and then this waits for longer than any store stays in a core's buffer.
pub fn heavy_or_wait(reach: Reach) {
    if !heavy(reach) {
        std::thread::sleep(std::time::Duration::from_micros(100));
    }
}
