//! Keeps a polling probe from finding a message of the round after a nonblocking barrier.
//!
//! A sparse exchange (NBX) polls with `MPI_Iprobe` until an `MPI_Ibarrier` completes. Programs run one after another
//! with the same tag, so a rank that has left the barrier can send a message that a slower rank takes for the last
//! round's. So each message carries the number of the last barrier that its sender has left on the communicator, and
//! `MPI_Iprobe` and `MPI_Improbe` pass over it until the program has seen that barrier complete here too.
//!
//! That cannot block progress. The sender has left the barrier, so it completes here with no help from any program, and
//! a program that goes on probing without testing it is shown the message after all.

use std::sync::atomic::{AtomicU8, AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tutti_os::sync::lock;

use crate::{Engine, Phase, RequestId, Result};

/// Once the barrier is complete, a message is passed over by at least the first number of probes, however slowly they
/// come. After that it is shown at the second number, or after [`LONGEST_DELAY`].
const PROBES: (u32, u32) = (3, 10_000);
const LONGEST_DELAY: Duration = Duration::from_secs(1);

/// The latest barrier, which the program may not have seen complete.
struct Unseen {
    request: RequestId,
    /// It is attached to the request, and so tells whether the request's number still names this barrier.
    token: Weak<()>,
    /// How many probes have passed over a message since it completed, and when the first did.
    passed_over: Option<(u32, Instant)>,
}

/// A communicator's nonblocking and persistent barriers.
#[derive(Default)]
pub(crate) struct BarrierOrder {
    started: AtomicU8,
    /// One more than the number of the barrier in `unseen`, or 0 if there is none.
    awaited: AtomicU16,
    unseen: Mutex<Option<Unseen>>,
}

impl BarrierOrder {
    /// Notes that `request` is a barrier that is about to start, and gives its number.
    pub fn start(&self, engine: &Engine, request: RequestId) -> Result<u8> {
        let (number, token) = (self.started.load(Relaxed).wrapping_add(1), Arc::new(()));
        let unseen = Unseen { request, token: Arc::downgrade(&token), passed_over: None };
        engine.attach(request, token)?;
        *lock(&self.unseen) = Some(unseen);
        self.started.store(number, Relaxed);
        self.awaited.store(u16::from(number) + 1, Relaxed);
        Ok(number)
    }

    /// The number that the messages carry which a probe may have to pass over.
    #[inline]
    pub fn awaited(&self) -> Option<u8> {
        self.awaited.load(Relaxed).checked_sub(1).map(|number| number as u8)
    }

    /// Whether a probe that has found such a message must pass over it.
    pub fn passes_over(&self, engine: &Engine) -> bool {
        let mut slot = lock(&self.unseen);
        let hides = slot.as_mut().is_some_and(|unseen| match engine.phase(unseen.request) {
            _ if unseen.token.strong_count() == 0 => false,
            Ok(Phase::Active) => true,
            Ok(Phase::Complete) => {
                let (probes, since) = unseen.passed_over.get_or_insert((0, Instant::now()));
                *probes += 1;
                *probes <= PROBES.0 || (*probes < PROBES.1 && since.elapsed() < LONGEST_DELAY)
            }
            Ok(Phase::Inactive) | Err(_) => false,
        });
        if !hides {
            *slot = None;
            self.awaited.store(0, Relaxed);
        }
        hides
    }
}
