//! The rounds of one operation on a team's collective buffers. `tutti_transport::sm::coll_buffer` has their states.
//!
//! In a round a rank may [reserve](Rounds::reserve) room, fill it and [post](Rounds::post) it, and may
//! [wait](Rounds::await_posts) for others' posts and [read](Rounds::read) them. Nobody waits for a rank that it does
//! not read, unless it is a whole buffer ahead of that rank.
//!
//! A rank that has to wait for long asks the late one for a message and receives that, so sleeping, failures and
//! diagnosis are those of any receive.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use tutti_transport::sm::coll_buffer::{DATA, Flags, INLINE, SLOTS};
use tutti_transport::sm::store_tuner::StoreTuner;

use super::LINE;
use super::setup::Buffers;
use crate::coll::Boxed;
use crate::coll::choice::Kind;
use crate::coll::team::Team;
use crate::polled::poll_again;
use crate::wait::Lag;
use crate::{Buf, Error, Mode, Result, Tag, error};

/// A round's number is that of its operation, above this many bits that count the operation's rounds. So ranks that
/// disagree about an operation's length are in step again at the next.
const ROUND_BITS: u32 = 20;
const LAST_OF_OPERATION: u64 = (1 << ROUND_BITS) - 1;
/// Numbers wrap soon after this, so that ordinary tests cover that.
pub(super) const BEFORE_FIRST: u64 = u64::MAX - (16 << ROUND_BITS);
/// The slots from one round of an operation to the next. Those between are left for the next operations.
const SLOT_STRIDE: usize = 17;
/// A rank that need not wait for its readers fetches the slot of an operation this far on.
const LOOK_AHEAD: usize = 4;

/// A label has the kind of operation, above the line of the buffer at which the data starts, above a length.
const LENGTH_BITS: u32 = 40;
const KIND_SHIFT: u32 = 56;
/// In place of a line: the data is in the slot, or in the swap region that the reader does not write in this round.
const IN_SLOT: u16 = u16::MAX;
const IN_SWAP_REGION: u16 = u16::MAX - 1;

/// A rank cycles through at least this much of each half of its data. More would only take page faults.
const LEAST_WINDOW: usize = 4 << 10;

/// Some members of a team, a bit for each.
pub type Members = u32;

/// Who reads whom. All members must give the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pattern {
    /// In every round each member posts, and waits for all others.
    AllToAll,
    /// Anything else.
    OneWay,
}

/// What a member is waited for to do.
#[derive(Clone, Copy)]
enum Goal {
    Post,
    Finish(u64),
}

/// One operation's use of the buffers.
pub struct Rounds<'a> {
    pub team: &'a Team<'a>,
    buffers: &'a Buffers,
    own: &'a Flags,
    round: u64,
    slot: usize,
    /// Where the room that was last reserved starts.
    line: u16,
    kind: Kind,
    pattern: Pattern,
    uses_swap_regions: bool,
}

impl<'a> Team<'a> {
    /// Begins an operation on the team's buffers, if it has any. All members must ask at the same operations.
    #[inline(always)]
    pub fn rounds(&'a self, kind: Kind, pattern: Pattern) -> impl Future<Output = Option<Rounds<'a>>> {
        #[inline(always)]
        async move {
            let (stream, seat) = self.seat()?;
            let buffers = match stream.buffers(seat) {
                Some(buffers) => buffers,
                None => {
                    stream.try_to_set_up(self, seat)?.await.ok()?;
                    stream.buffers(seat)?
                }
            };
            // Messages report a revocation or a failure.
            if buffers.abandoned.load(Relaxed) || !self.is_whole() {
                return None;
            }
            let round = buffers.last_round.load(Relaxed).wrapping_add(1);
            buffers.last_round.store(round | LAST_OF_OPERATION, Relaxed);
            let own = &buffers.members[self.me].flags;
            if buffers.crowded {
                own.set_cpu(tutti_os::cpus::current());
            }
            // A region is free once it has been read, which an operation that overlaps the next may not have done.
            let uses_swap_regions =
                buffers.swaps && pattern == Pattern::AllToAll && self.call.ticket.is_none();
            let slot = (round >> ROUND_BITS) as usize;
            Some(Rounds {
                team: self,
                buffers,
                own,
                round,
                slot,
                line: IN_SLOT,
                kind,
                pattern,
                uses_swap_regions,
            })
        }
    }
}

impl Rounds<'_> {
    /// The most that one post may hold.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.buffers.half
    }

    #[inline(always)]
    pub fn pattern(&self) -> Pattern {
        self.pattern
    }

    /// Whether the members take turns on cores.
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.buffers.crowded
    }

    /// The other members among the first `count`.
    #[inline(always)]
    pub fn others_below(&self, count: usize) -> Members {
        ((1u64 << count) - 1) as Members & !(1 << self.team.me)
    }

    /// All other members.
    #[inline(always)]
    pub fn others(&self) -> Members {
        self.others_below(self.team.size)
    }

    /// How many rounds ago `round` was.
    #[inline(always)]
    fn age(&self, round: u64) -> u64 {
        self.round.wrapping_sub(round)
    }

    /// Room for `len` bytes of this round's post, once every member is done with what was there.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) -> impl Future<Output = Result<Buf>> {
        #[inline(always)]
        async move {
            let (buffers, last_in_slot) = (self.buffers, &self.buffers.last_in_slot[self.slot % SLOTS]);
            let mut last_use = last_in_slot.load(Relaxed);
            last_in_slot.store(self.round, Relaxed);
            self.line = IN_SLOT;
            // SAFETY: the room lies in a buffer of the team, and is given out only in the state in which this rank writes.
            let room = unsafe {
                Buf::bytes(
                    if len <= INLINE { self.own.inline(self.slot) } else { self.place(len, &mut last_use) },
                    len,
                )
            };
            if self.age(last_use) < self.age(buffers.finished_by_all.load(Relaxed)) {
                self.until(self.others(), Goal::Finish(last_use)).await?;
                // An earlier operation of this rank's may still have to read its own post.
                if let Some(ticket) =
                    self.team.call.ticket.filter(|_| !self.has_met(self.own, Goal::Finish(last_use)))
                {
                    ticket.become_oldest().await;
                }
                self.note_slowest();
            }
            Ok(room)
        }
    }

    /// Finds a place for data that does not fit a slot, and raises `last_use` to the round that may still be there.
    #[inline]
    fn place(&mut self, len: usize, last_use: &mut u64) -> *mut u8 {
        let buffers = self.buffers;
        assert!(len <= buffers.half);
        if self.uses_swap_regions {
            self.line = IN_SWAP_REGION;
            return self.swap_region(buffers.swap_region.load(Relaxed));
        }
        // How many such posts may be unread in each half. In a crowd, running short costs context switches.
        let depth = match (self.pattern, buffers.crowded) {
            (Pattern::AllToAll, _) => 1,
            (_, false) => 4,
            (_, true) => 16,
        };
        let (mut half, mut filled) = (buffers.filling.load(Relaxed), buffers.filled.load(Relaxed));
        let len = len.next_multiple_of(LINE);
        if filled + len > (depth * len).clamp(LEAST_WINDOW, buffers.half) {
            (half, filled) = (1 - half, 0);
            buffers.filling.store(half, Relaxed);
            let last = buffers.last_in_half[half].load(Relaxed);
            *last_use = std::cmp::min_by_key(*last_use, last, |&round| self.age(round));
        }
        buffers.filled.store(filled + len, Relaxed);
        buffers.last_in_half[half].store(self.round, Relaxed);
        let offset = half * buffers.half + filled;
        self.line = (offset / LINE) as u16;
        buffers.members[self.team.me].data().wrapping_add(offset)
    }

    fn swap_region(&self, member: usize) -> *mut u8 {
        self.buffers.members[member].data().wrapping_add(DATA / 2)
    }

    #[inline(never)]
    fn note_slowest(&self) {
        // A member may be ahead of this round, and then counts as just short of it.
        let age = |round: u64| (self.age(round) as i64).max(1) as u64;
        let oldest = self.buffers.members.iter().map(|member| age(member.flags.finished())).max();
        self.buffers.finished_by_all.store(self.round.wrapping_sub(oldest.unwrap_or(1)), Relaxed);
    }

    /// Copies `data` to the start of `room`, which is part of what was reserved.
    #[inline(always)]
    pub fn write(&self, data: &Buf, room: &Buf) {
        crate::sim::if_modelled!(_ => return room.copy_from(data));
        if StoreTuner::is_for(data.size()) { self.write_for_peers(data, room) } else { room.copy_from(data) }
    }

    /// Likewise for `len` bytes from `from` in `data`, which go to `offset` in `room`.
    #[inline(always)]
    pub fn write_range(&self, data: &Buf, from: usize, room: &Buf, offset: usize, len: usize) {
        #[inline(never)]
        fn long(rounds: &Rounds<'_>, data: &Buf, from: usize, room: &Buf, offset: usize, len: usize) {
            rounds.write(&data.part(from, len), &room.part(offset, len));
        }

        if StoreTuner::is_for(len) {
            long(self, data, from, room, offset, len)
        } else {
            room.copy_range(offset, data, from, len)
        }
    }

    #[inline(never)]
    fn write_for_peers(&self, data: &Buf, room: &Buf) {
        let (Buffers { members, store_tuner, swap_cached, .. }, len) =
            (self.buffers, data.size().min(room.size()));
        let is_cached = self.line == IN_SWAP_REGION && len <= swap_cached.swap(len, Relaxed);
        match data.address().zip(room.address()).filter(|_| !is_cached) {
            // SAFETY: the makers of the two buffers vouch for the shorter one's length.
            Some((from, to)) => unsafe {
                store_tuner.write(members[self.team.me].area.store_options, from, to, len)
            },
            None => room.copy_from(data),
        }
    }

    /// Publishes what was reserved, with a `length` that readers are to see.
    #[inline(always)]
    pub fn post(&self, length: usize) {
        let label = (self.kind as u64) << KIND_SHIFT | u64::from(self.line) << LENGTH_BITS | length as u64;
        crate::sim::if_modelled!(model => model.publish(self.change(self.team.me, Goal::Post), true));
        self.own.post(self.slot, self.round, label);
        if self.pattern == Pattern::OneWay {
            self.own.prepare_to_post(self.slot + LOOK_AHEAD);
        }
        self.tell_subscribers();
    }

    /// Says that the operation makes no more posts.
    #[inline(always)]
    pub fn stop_posting(&self) {
        self.team.stop_posting();
    }

    #[inline(always)]
    fn tell_subscribers(&self) {
        #[inline(never)]
        fn tell(rounds: &Rounds<'_>) {
            let notices = &rounds.buffers.notices;
            for (member, tag) in rounds.own.take_subscribers() {
                let sent = notices.isend(&Buf::EMPTY, rounds.team.rank(member), Tag(tag), Mode::Standard);
                if let Err(error) = sent.and_then(|request| notices.engine().free(request)) {
                    rounds.team.call.fail(error);
                }
            }
        }

        if self.own.has_subscribers(self.buffers.fencing) {
            tell(self);
        }
    }

    /// Waits until `members` have posted in this round.
    #[inline(always)]
    pub fn await_posts(&self, members: Members) -> impl Future<Output = Result<()>> {
        if self.pattern == Pattern::OneWay {
            // A writer that is ahead has probably made its next posts too.
            let flags = each(members).map(|member| &self.buffers.members[member].flags);
            let ahead = flags.filter(|flags| self.has_met(flags, Goal::Post));
            ahead.for_each(|flags| flags.prepare_to_read(self.slot + LOOK_AHEAD / 2));
        }
        self.until(members, Goal::Post)
    }

    /// The length that a member has posted with, which it must have done.
    #[inline(always)]
    pub fn length(&self, member: usize) -> Result<usize> {
        let label = self.buffers.members[member].flags.label(self.slot);
        if label >> KIND_SHIFT != self.kind as u64 {
            return Err(self.in_another_operation(member));
        }
        Ok((label & ((1 << LENGTH_BITS) - 1)) as usize)
    }

    #[cold]
    fn in_another_operation(&self, member: usize) -> Error {
        self.buffers.abandoned.store(true, Relaxed);
        error!(Other, "rank {} is in a different collective operation", self.team.rank(member))
    }

    /// Fails unless all of `members` have posted with this `length`.
    #[inline(always)]
    pub fn require_length(&self, members: Members, length: usize) -> Result<()> {
        each(members).try_for_each(|member| match self.length(member)? {
            theirs if theirs == length => Ok(()),
            theirs => Err(mismatch(theirs, length)),
        })
    }

    /// The first `len` bytes that a member has posted. They are good until this rank leaves the round.
    #[inline(always)]
    pub fn read(&self, member: usize, len: usize) -> Buf {
        self.read_onwards(member).part(0, len)
    }

    /// The same, with all that follows them in the member's buffer. The caller reads only what the post covers.
    #[inline(always)]
    pub fn read_onwards(&self, member: usize) -> Buf {
        let buffer = &self.buffers.members[member];
        let (start, room) = match (buffer.flags.label(self.slot) >> LENGTH_BITS) as u16 {
            IN_SLOT => (buffer.flags.inline(self.slot), INLINE),
            IN_SWAP_REGION => {
                let own = self.buffers.swap_region.load(Relaxed);
                (self.swap_region(if member == self.team.me { own } else { 1 - own }), DATA / 2)
            }
            line => {
                let offset = DATA.min(usize::from(line) * LINE);
                (buffer.data().wrapping_add(offset), DATA - offset)
            }
        };
        // SAFETY: the bytes lie in a buffer of the team, and nobody writes those that are posted.
        unsafe { Buf::bytes(start, room) }
    }

    /// Leaves this round for the next of the operation.
    pub async fn next(&mut self) {
        self.become_oldest().await;
        self.leave(self.round);
        (self.round, self.slot) = (self.round + 1, self.slot + SLOT_STRIDE);
    }

    /// Likewise, if members may have different numbers of rounds from here on.
    pub async fn next_one_way(&mut self) {
        self.next().await;
        (self.pattern, self.uses_swap_regions) = (Pattern::OneWay, false);
    }

    /// Ends the operation. An error in its `result` is kept for the end of the call, whose other levels go on.
    #[inline(always)]
    pub fn finish(&self, result: Result<()>) -> impl Future<Output = Result<()>> {
        #[inline(always)]
        async move {
            result.unwrap_or_else(|error| self.team.call.fail(error));
            self.stop_posting();
            self.become_oldest().await;
            self.leave(self.round | LAST_OF_OPERATION);
            if self.pattern == Pattern::AllToAll {
                self.own.prepare_to_post((self.round >> ROUND_BITS) as usize + 1);
            }
            Ok(())
        }
    }

    #[inline(always)]
    async fn become_oldest(&self) {
        if let Some(ticket) = self.team.call.ticket {
            ticket.become_oldest().await;
        }
    }

    #[inline(always)]
    fn leave(&self, finished: u64) {
        let buffers = self.buffers;
        if self.pattern == Pattern::AllToAll && self.team.call.ticket.is_none() {
            // Each member has posted in this round, and so has left the one before.
            buffers.finished_by_all.store(self.round.wrapping_sub(1), Relaxed);
            buffers.swap_region.store(buffers.swap_region.load(Relaxed) ^ 1, Relaxed);
        }
        crate::sim::if_modelled!(model => model.publish(self.change(self.team.me, Goal::Finish(finished)), false));
        self.own.finish(finished);
        self.tell_subscribers();
    }

    #[inline(always)]
    fn has_met(&self, flags: &Flags, goal: Goal) -> bool {
        match goal {
            Goal::Post => flags.posted(self.slot) == self.round,
            Goal::Finish(round) => flags.finished().wrapping_sub(round) as i64 >= 0,
        }
    }

    /// A cost model's name for the change by which a member meets `goal`.
    #[cfg(feature = "model")]
    fn change(&self, member: usize, goal: Goal) -> u64 {
        let flags = std::ptr::from_ref(&self.buffers.members[member].flags).addr() as u64;
        if matches!(goal, Goal::Post) { flags + 1 + (self.slot % 1024) as u64 } else { flags }
    }

    /// Those of `members` that have not met `goal`. Looking at all of them overlaps their cache misses.
    #[inline(always)]
    fn missing(&self, members: Members, goal: Goal) -> Members {
        let bit =
            |member: usize| Members::from(!self.has_met(&self.buffers.members[member].flags, goal)) << member;
        each(members).fold(0, |missing, member| missing | bit(member))
    }

    /// Waits until `members` have met `goal`.
    #[inline(always)]
    fn until(&self, mut members: Members, goal: Goal) -> impl Future<Output = Result<()>> {
        #[inline(always)]
        async move {
            crate::sim::if_modelled!(model => {
                let has_met = |member: usize| self.has_met(&self.buffers.members[member].flags, goal);
                model.await_changes(members, &|member| (self.team.peer(member), self.change(member, goal)), &has_met);
            });
            members = self.missing(members, goal);
            if members == 0 {
                return Ok(());
            }
            if self.team.blocking {
                members = self.spin(members, goal);
            } else {
                let mut is_new = true;
                std::future::poll_fn(
                    #[inline(always)]
                    |context| {
                        members = self.missing(members, goal);
                        let polls = members != 0 && poll_again(context, std::mem::take(&mut is_new));
                        if polls { Poll::Pending } else { Poll::Ready(()) }
                    },
                )
                .await;
            }
            if members == 0 { Ok(()) } else { self.await_notices(members, goal).await }
        }
    }

    /// Waits for as long as a thread stays awake, and gives the members that are still missing.
    #[inline(never)]
    fn spin(&self, mut members: Members, goal: Goal) -> Members {
        let (Buffers { members: all, crowded, .. }, channel) = (self.buffers, self.team.channel());
        // If others on this CPU need not wait for the same ranks, they may have work to do.
        let all_wait = self.pattern == Pattern::AllToAll && matches!(goal, Goal::Post);
        let lag = || {
            members = self.missing(members, goal);
            let is_here =
                || !all_wait || each(members).any(|member| all[member].flags.cpu() == self.own.cpu());
            (members != 0).then(|| if *crowded && is_here() { Lag::Here } else { Lag::Elsewhere })
        };
        if !channel.engine().wait_briefly(lag) {
            channel.engine().wait_awake(channel.shard_number, || {
                members = self.missing(members, goal);
                members == 0
            });
        }
        members
    }

    #[inline(never)]
    fn await_notices(&self, members: Members, goal: Goal) -> Boxed<'_> {
        Box::pin(async move {
            // A rank has only one subscription to each member.
            self.become_oldest().await;
            let (Buffers { notices, fencing, abandoned, .. }, team) = (self.buffers, self.team);
            for (member, flags) in each(members).map(|member| (member, &self.buffers.members[member].flags)) {
                while !self.has_met(flags, goal) {
                    flags.subscribe(team.me, team.call.tag.0, *fencing);
                    if self.has_met(flags, goal) && flags.unsubscribe(team.me) {
                        break;
                    }
                    let notice = notices.recv_async(&Buf::EMPTY, team.rank(member), team.call.tag);
                    let outcome = team.outcome(notice).await.into_result();
                    outcome.inspect_err(|_| abandoned.store(true, Relaxed))?;
                }
            }
            Ok(())
        })
    }
}

/// The members, in order.
#[inline(always)]
pub fn each(mut members: Members) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let first = (members != 0).then(|| members.trailing_zeros() as usize)?;
        members &= members - 1;
        Some(first)
    })
}

/// The error of a rank that expected another length.
#[cold]
pub fn mismatch(theirs: usize, ours: usize) -> Error {
    if theirs > ours {
        error!(Truncate, "{theirs} bytes came in place of {ours}")
    } else {
        error!(Other, "the ranks' counts or datatypes differ: {theirs} bytes came in place of {ours}")
    }
}
