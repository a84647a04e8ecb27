//! Rounds in which all ranks of a node write in their collective buffers and read each other's, with no message.
//!
//! They serve blocking operations in which every rank waits for every other. A rank that has to wait for long asks the
//! laggard for a message and receives that, so sleeping, progress and diagnosis are those of any receive.
//!
//! A block that has one reader changes places in every other round on its side, to where its writer last read one from
//! that reader. Those lines are in the writer's cache, so it need not fetch them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize, Ordering::Relaxed};

use tutti_transport::sm::coll_area::Mapped;
pub use tutti_transport::sm::coll_buffer::SIDE;
use tutti_transport::sm::coll_buffer::{CollBuffer, MOST_MEMBERS, ROUND_ZERO, TINY};
use tutti_transport::sm::store_tuner::{StoreOptions, StoreTuner};

use super::team::Team;
use crate::wait::Lag;
use crate::{Buf, Error, Result, error};

/// A communicator takes collective buffers at this operation, so that one that is hardly used leaves them to others.
const FIRST_TRY: u32 = 4;
/// If a rank had none left, they all try again after this many.
const RETRY: u32 = 1024;
/// In place of a collective buffer's number.
const NO_BUFFER: u8 = u8::MAX;
/// With a collective buffer's number: its owner wants every block to stay in its writer's collective buffer.
const STAYS: u8 = 0x40;

/// The kinds of block. In a round, every rank writes the same kinds.
const FOR_ONE: usize = 0;
const FOR_ALL: usize = 1;

/// One member's collective buffer.
struct Held {
    /// It borrows from `coll_area`.
    coll_buffer: CollBuffer<'static>,
    number: usize,
    coll_area: Mapped,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.coll_area.coll_buffers.release(self.number, 1);
    }
}

/// What a communicator keeps for its rounds. Its threads take turns at collectives, so nothing here is contended.
#[derive(Default)]
pub struct Rounds {
    members: OnceLock<Box<[Held]>>,
    /// The operations that went without collective buffers, and then the last round.
    count: AtomicU32,
    /// Whether a round was left unfinished, after which the sides are no longer safe to write.
    abandoned: AtomicBool,
    /// Whether blocks change places, and for each side, the kinds of block that next lie in their readers' collective
    /// buffers.
    turns: AtomicBool,
    turned: [AtomicU8; 2],
    /// The length of the last round on each side. One of the same length finds its blocks where it read the last.
    lens: [AtomicUsize; 2],
    /// For each kind of block.
    store_tuners: [StoreTuner; 2],
}

/// The collective buffers of a team, for one operation.
pub struct Table<'a> {
    pub team: &'a Team<'a>,
    rounds: &'a Rounds,
    members: &'a [Held],
}

impl<'a> Table<'a> {
    /// The team's collective buffers, if it can use them. All members must ask at the same operations, and get the same
    /// answer.
    #[inline(always)]
    pub fn of(team: &'a Team<'a>) -> Option<Self> {
        let rounds = team.rounds()?;
        let members = rounds.members.get().or_else(|| rounds.try_to_set_up(team))?;
        (!rounds.abandoned.load(Relaxed)).then_some(Self { team, rounds, members })
    }

    /// The next round, in which each rank writes at most `len` bytes, and at most [`SIDE`].
    #[inline(always)]
    pub fn round(&self, len: usize) -> Round<'_> {
        assert!(len <= SIDE);
        let number = self.rounds.count.load(Relaxed).wrapping_add(1);
        self.rounds.count.store(number, Relaxed);
        let turned = if len > TINY { self.rounds.turned[number as usize % 2].load(Relaxed) } else { 0 };
        Round { table: self, number, len, turned, written: 0 }
    }
}

impl Rounds {
    /// Makes this rank do without its collective buffer, so that no other rank gets through another round either.
    pub fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }

    #[inline(never)]
    #[expect(clippy::borrowed_box, reason = "it stands in for what the cell gives")]
    fn try_to_set_up(&self, team: &Team<'_>) -> Option<&Box<[Held]>> {
        let calls = self.count.load(Relaxed).wrapping_add(1);
        self.count.store(calls, Relaxed);
        if calls % RETRY != FIRST_TRY || !team.is_small() || !(2..=MOST_MEMBERS).contains(&team.size) {
            return None;
        }
        let others = || (1..team.size).map(|distance| team.after(distance));
        let own = team.shard().lock().coll_area_for(others().map(|member| team.peer(member)));
        let claimed = own.as_ref().and_then(|own| own.coll_buffers.claim(team.size as u32));
        let mut numbers = vec![NO_BUFFER; team.size];
        numbers[team.me] = claimed.map_or(NO_BUFFER, |number| number as u8);
        if !own.as_ref().is_some_and(Mapped::replies_in_place) {
            numbers[team.me] |= STAYS;
        }
        // SAFETY: the numbers outlive the blocking calls below.
        let all = unsafe { Buf::bytes(numbers.as_mut_ptr(), team.size) };
        let mut batch = team.batch();
        batch.send_to_all(&all.part(team.me, 1));
        let heard: usize = others().map(|member| team.receive_now(&all.part(member, 1), member)).sum();
        team.channel().engine().block_on(batch.finish());

        // After a failure others may have come to another conclusion, so the collective buffer is never given back.
        let (own, claimed) = own.zip(claimed).filter(|_| heard == team.size - 1)?;
        if numbers.contains(&NO_BUFFER) {
            own.coll_buffers.release(claimed, team.size as u32);
            return None;
        }
        self.turns.store(numbers.iter().all(|number| number & STAYS == 0), Relaxed);
        numbers.iter_mut().for_each(|number| *number &= !STAYS);
        let mut own = Some(own);
        let hold = |(member, &number): (usize, &u8)| {
            let coll_area = own.take_if(|_| member == team.me);
            let coll_area = coll_area.or_else(|| team.shard().lock().coll_area_of(team.peer(member)))?;
            let coll_buffer = coll_area.coll_buffers.get(number.into())?;
            // SAFETY: the collective buffer lies in the mapping that is kept beside it, and is lent out for no longer.
            let coll_buffer =
                unsafe { std::mem::transmute::<CollBuffer<'_>, CollBuffer<'static>>(coll_buffer) };
            Some(Held { coll_buffer, number: number.into(), coll_area })
        };
        let members = numbers.iter().enumerate().map(hold).collect::<Option<_>>()?;
        self.count.store(ROUND_ZERO, Relaxed);
        Some(self.members.get_or_init(|| members))
    }
}

/// One round: write, [`meet`](Round::meet), and read.
pub struct Round<'a> {
    table: &'a Table<'a>,
    number: u32,
    len: usize,
    /// Kinds of block, a bit for each.
    turned: u8,
    written: u8,
}

impl Round<'_> {
    /// `len` bytes from `offset` in a member's collective buffer. They are good until this rank's next round is met.
    #[inline(always)]
    fn part(&self, member: usize, offset: usize, len: usize) -> Buf {
        assert!(offset + len <= self.len);
        let start = self.table.members[member].coll_buffer.start(self.number, self.len);
        // SAFETY: the range lies in the collective buffer, and its one writer writes it only before it posts this
        // round.
        unsafe { Buf::bytes(start.add(offset), len) }
    }

    /// The first `len` bytes of the block that `from` has for `to` alone, if a collective buffer has a `slot` for each
    /// member.
    #[inline(always)]
    pub fn between(&self, from: usize, to: usize, slot: usize, len: usize) -> Buf {
        let (coll_buffer, place) = if self.turned >> FOR_ONE & 1 != 0 { (to, from) } else { (from, to) };
        self.part(coll_buffer, place * slot, len)
    }

    /// Likewise, of the block that `from` has for all. The slot is 0 if the round has no other blocks.
    #[inline(always)]
    pub fn common(&self, from: usize, slot: usize, len: usize) -> Buf {
        let coll_buffer =
            if self.turned >> FOR_ALL & 1 != 0 && self.table.team.size == 2 { 1 - from } else { from };
        self.part(coll_buffer, coll_buffer * slot, len)
    }

    /// Writes this rank's block for `to`.
    #[inline(always)]
    pub fn write_to(&mut self, to: usize, slot: usize, data: &Buf) {
        self.write(FOR_ONE, data, &self.between(self.table.team.me, to, slot, data.size()));
    }

    /// Writes this rank's block for all.
    #[inline(always)]
    pub fn write_to_all(&mut self, slot: usize, data: &Buf) {
        self.write(FOR_ALL, data, &self.common(self.table.team.me, slot, data.size()));
    }

    #[inline(always)]
    fn write(&mut self, kind: usize, data: &Buf, room: &Buf) {
        let Table { team, members, rounds } = *self.table;
        self.written |= 1 << kind;
        let is_cached = || {
            (kind == FOR_ONE || team.size == 2)
                && rounds.lens[self.number as usize % 2].load(Relaxed) == self.len
        };
        if !StoreTuner::is_for(data.size()) || is_cached() {
            room.copy_from(data);
        } else {
            write_for_peers(&rounds.store_tuners[kind], members[team.me].coll_area.store_options, data, room);
        }
    }

    /// Publishes what this rank wrote, and waits for all others. Each must give the same `length`.
    #[inline(always)]
    pub fn meet(&self, length: usize) -> Result<()> {
        let Table { team, members, rounds } = *self.table;
        let engine = team.channel().engine();
        let cpu = if engine.policy.crowded { tutti_os::cpus::current() } else { 0 };
        let subscribers = members[team.me].coll_buffer.post(self.number, length, cpu);
        if subscribers != 0 {
            self.tell(subscribers);
        }
        // Peers have taken this rank's own line by now, so looking at it would cost a trip.
        let is_own = |held: &Held| std::ptr::eq(held, &members[team.me]);
        let mut missing = members;
        let lag = || {
            while let [first, rest @ ..] = missing
                && (is_own(first) || first.coll_buffer.has(self.number))
            {
                missing = rest;
            }
            let is_here = |held: &Held| {
                !is_own(held)
                    && held.coll_buffer.cpu(self.number) == cpu
                    && !held.coll_buffer.has(self.number)
            };
            match missing {
                [] => None,
                _ if engine.policy.crowded && missing.iter().any(is_here) => Some(Lag::Here),
                _ => Some(Lag::Elsewhere),
            }
        };
        if !engine.wait_briefly(lag) {
            self.await_messages()?;
        }
        // All are done with the other side, and nobody looks at it before posting there.
        members[team.me].coll_buffer.prepare(self.number.wrapping_add(1));
        let others = members.iter().filter(|held| !is_own(held));
        match others.map(|held| held.coll_buffer.length(self.number)).find(|&theirs| theirs != length) {
            Some(theirs) => return Err(mismatch(theirs, length)),
            // Only now is it known that all ranks count this round alike.
            None if self.len > TINY && rounds.turns.load(Relaxed) => {
                rounds.turned[self.number as usize % 2].store(self.turned ^ self.written, Relaxed);
                rounds.lens[self.number as usize % 2].store(self.len, Relaxed);
            }
            None => {}
        }
        Ok(())
    }

    #[inline(never)]
    fn tell(&self, subscribers: u32) {
        let team = self.table.team;
        let mut batch = team.batch();
        (0..team.size)
            .filter(|member| subscribers >> member & 1 != 0)
            .for_each(|to| batch.send(&Buf::EMPTY, to));
        team.channel().engine().block_on(batch.finish());
    }

    #[inline(never)]
    fn await_messages(&self) -> Result<()> {
        let Table { team, members, rounds } = *self.table;
        for (member, Held { coll_buffer, .. }) in members.iter().enumerate() {
            if coll_buffer.subscribe(self.number, team.me) {
                team.receive_now(&Buf::EMPTY, member);
            }
            if !coll_buffer.has(self.number) {
                rounds.abandon();
                return Err(error!(Other, "rank {member} is in a different collective operation"));
            }
        }
        Ok(())
    }
}

/// Copies `data` to `room`, which is in one piece, and which other cores will read.
pub fn write_for_peers(store_tuner: &StoreTuner, store_options: StoreOptions, data: &Buf, room: &Buf) {
    let len = data.size().min(room.size());
    match data.address().zip(room.address()) {
        // SAFETY: the makers of the two buffers vouch for the shorter one's length.
        Some((from, to)) => unsafe { store_tuner.write(store_options, from, to, len) },
        None => room.copy_from(data),
    }
}

#[cold]
fn mismatch(theirs: usize, ours: usize) -> Error {
    let cause = format_args!("{theirs} bytes came in place of {ours}");
    if theirs > ours {
        error!(Truncate, "the ranks' counts or datatypes differ: {cause}")
    } else {
        error!(Other, "the ranks' counts or datatypes differ: {cause}")
    }
}
