//! Taking a collective buffer from each member of a team, and what a rank keeps about them.

use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use tutti_os::fence::{self, Reach};
use tutti_params::verbose;
use tutti_transport::sm::coll_area::Mapped;
use tutti_transport::sm::coll_buffer::{COLL_BUFFERS, CollBuffer, DATA, Fencing, SLOTS};
use tutti_transport::sm::store_tuner::StoreTuner;

use super::round::BEFORE_FIRST;
use crate::coll::Boxed;
use crate::coll::team::Team;
use crate::{Buf, Channel};

/// A team takes buffers at this operation, so that one that is hardly used leaves them to others.
const FIRST_TRY: u32 = 3;
/// If a rank had none left, they all try again after this many.
const RETRY: u32 = 1024;

/// Members tell each other a buffer's number, or this, and then a byte of the bits below.
const NO_BUFFER: u8 = u8::MAX;
const NO_SWAPS: u8 = 1;
const NO_MEMBARRIER: u8 = 2;
const CROWDED: u8 = 4;

/// Operations that all ranks start in one order: a communicator's blocking ones, its nonblocking ones, or the starts of
/// a persistent request.
#[derive(Default)]
pub struct Stream {
    /// For each team that may have buffers.
    seats: OnceLock<Box<[Seat]>>,
    /// How many of a rank's buffers it leaves to other streams.
    spare: usize,
    /// How many operations it counts as having had before its first.
    head_start: u32,
}

impl Stream {
    /// A program may have any number of persistent requests, so they leave half of the buffers to communicators. They
    /// are made to be repeated, so they take theirs at once.
    pub fn persistent() -> Self {
        Self { seats: OnceLock::new(), spare: COLL_BUFFERS / 2, head_start: FIRST_TRY - 1 }
    }

    /// The buffers of the team with this `number`, if it has taken them.
    #[inline(always)]
    pub(super) fn buffers(&self, number: usize) -> Option<&Buffers> {
        self.seats.get()?[number].buffers.get()
    }

    /// Counts an operation of a team that has no buffers. Gives the future that takes them, if it is time to try.
    #[inline(never)]
    pub(super) fn try_to_set_up<'a>(&'a self, team: &'a Team<'a>, number: usize) -> Option<Boxed<'a>> {
        let seats = || {
            (0..team.call.plan.seats)
                .map(|_| Seat { calls: self.head_start.into(), buffers: OnceLock::new() })
                .collect()
        };
        let seat = &self.seats.get_or_init(seats)[number];
        let calls = seat.calls.load(Relaxed).wrapping_add(1);
        seat.calls.store(calls, Relaxed);
        // A model does not time the first operation.
        #[cfg(feature = "model")]
        let calls = crate::sim::model::current().map_or(calls, |_| FIRST_TRY);
        (calls % RETRY == FIRST_TRY).then(|| {
            Box::pin(async move {
                let buffers = Buffers::take(team, self.spare).await;
                let verdict = if buffers.is_some() { "have taken" } else { "go without" };
                verbose!(Algorithm, "{} ranks {verdict} collective buffers", team.size);
                buffers.map(|buffers| seat.buffers.get_or_init(|| buffers));
                Ok(())
            }) as _
        })
    }
}

struct Seat {
    /// The operations that went without buffers.
    calls: AtomicU32,
    buffers: OnceLock<Buffers>,
}

/// One member's buffer.
pub(super) struct Member {
    buffer: NonNull<CollBuffer>,
    number: usize,
    pub area: Mapped,
}

// SAFETY: the pointer is a shared reference into the mapping beside it, and a buffer is `Sync`.
unsafe impl Send for Member {}
// SAFETY: as above.
unsafe impl Sync for Member {}

impl std::ops::Deref for Member {
    type Target = CollBuffer;

    #[inline(always)]
    fn deref(&self) -> &CollBuffer {
        // SAFETY: `area` keeps it mapped.
        unsafe { self.buffer.as_ref() }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.area.release(self.number, 1);
    }
}

/// A team's buffers. One operation at a time posts in them, so the atomics are only cells.
pub(super) struct Buffers {
    pub members: Box<[Member]>,
    /// Carries the messages for subscribers, which must not meet an operation's own.
    pub notices: Channel,
    pub fencing: Fencing,
    /// Whether the members take turns on cores.
    pub crowded: bool,
    /// Whether there are two members, which use their swap regions.
    pub swaps: bool,
    /// The bytes in each half of a buffer's data. If there are two members, its swap region follows them.
    pub half: usize,
    /// Whether a round was left unfinished, after which it is not safe to go on.
    pub abandoned: AtomicBool,
    /// The last round of the last operation that began.
    pub last_round: AtomicU64,
    /// A round that all members are known to have finished.
    pub finished_by_all: AtomicU64,
    /// Where this rank's next data goes, in the half that it is filling.
    pub filling: AtomicUsize,
    pub filled: AtomicUsize,
    /// The last round that was posted in each slot, whose line a reader may have taken, and in each half.
    pub last_in_slot: Box<[AtomicU64; SLOTS]>,
    pub last_in_half: [AtomicU64; 2],
    /// Whose swap region this rank writes next, and how much of it is in this rank's cache.
    pub swap_region: AtomicUsize,
    pub swap_cached: AtomicUsize,
    pub store_tuner: StoreTuner,
}

impl Buffers {
    /// All members come to the same result, unless one of them fails.
    async fn take(team: &Team<'_>, spare: usize) -> Option<Self> {
        let (channel, holders) = (team.channel(), team.size as u32);
        let own = channel.shard.lock().coll_area_for(team.others().map(|member| team.peer(member)));
        let claimed = own.as_ref().and_then(|own| {
            let number = own.claim(holders, spare)?;
            // The messages below order these stores before any member's loads.
            own.get(number)?.flags.reset(BEFORE_FIRST);
            Some(number)
        });
        let bit = |bit: u8, is_set: bool| if is_set { bit } else { 0 };
        let mut offers = vec![[NO_BUFFER, 0]; team.size];
        offers[team.me] = [
            claimed.map_or(NO_BUFFER, |number| number as u8),
            bit(NO_SWAPS, !own.as_ref().is_some_and(Mapped::replies_in_place))
                | bit(NO_MEMBARRIER, !fence::available(Reach::Machine))
                | bit(CROWDED, channel.engine().is_crowded()),
        ];
        // SAFETY: the offers are declared before the batch, so they outlive its messages.
        let all = unsafe { Buf::bytes(offers.as_mut_ptr().cast(), 2 * team.size) };
        let (mut batch, mut heard) = (team.batch(), 0);
        batch.send_to_all(&all.part(2 * team.me, 2));
        for member in team.others() {
            heard += team.receive(&all.part(2 * member, 2), member).await / 2;
        }
        batch.finish().await;

        // After a failure others may have come to another conclusion, so the buffer is never given back.
        let (own, claimed) = own.zip(claimed).filter(|_| heard == team.size - 1)?;
        if offers.iter().any(|offer| offer[0] == NO_BUFFER) {
            own.release(claimed, holders);
            return None;
        }
        let (bits, mut own) = (offers.iter().fold(0, |bits, offer| bits | offer[1]), Some(own));
        let hold = |(member, &[number, _]): (usize, &[u8; 2])| {
            let area = own.take_if(|_| member == team.me);
            let area = area.or_else(|| channel.shard.lock().coll_area_of(team.peer(member)))?;
            Some(Member { buffer: area.get(number.into())?.into(), number: number.into(), area })
        };
        Some(Self {
            members: offers.iter().enumerate().map(hold).collect::<Option<_>>()?,
            notices: team.call.collectives.notices(),
            fencing: if bits & NO_MEMBARRIER == 0 { Fencing::Asymmetric } else { Fencing::Symmetric },
            crowded: bits & CROWDED != 0,
            swaps: team.size == 2 && bits & NO_SWAPS == 0,
            half: if team.size == 2 { DATA / 4 } else { DATA / 2 },
            abandoned: false.into(),
            last_round: BEFORE_FIRST.into(),
            finished_by_all: BEFORE_FIRST.into(),
            filling: 0.into(),
            filled: 0.into(),
            last_in_slot: Box::new([const { AtomicU64::new(BEFORE_FIRST) }; SLOTS]),
            last_in_half: [BEFORE_FIRST.into(), BEFORE_FIRST.into()],
            swap_region: team.me.into(),
            swap_cached: 0.into(),
            store_tuner: StoreTuner::default(),
        })
    }
}
