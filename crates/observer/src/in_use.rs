//! Buffers while operations have them: whether they fit their memory, overlap each other, or are changed meanwhile.
//!
//! A change to a buffer that is only read shows in its checksum. A buffer that is written changes anyway, so the
//! operation writes to a *shadow* in its place, which is copied to it when the operation is found complete.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::ops::Range;

use rustc_hash::FxHashMap;
use tutti_evidence::Fault;
use tutti_os::mappings;

use crate::allocator::{Allocator, Shortage};
use crate::{Buffer, Call, Form, State, is_checking, record};

/// The widest buffer that gets a shadow, and all of a rank's together.
const LONGEST_SHADOW: usize = 64 << 20;
const ALL_SHADOWS: usize = 256 << 20;
/// A shadow is aligned as its buffer is, up to this.
const ALIGNMENT: usize = 64;
/// How many of a scattered buffer's pieces, besides the last, must fit their memory.
const MEASURED_PIECES: usize = 4;
/// How many pieces of other buffers one piece is compared with.
const NEIGHBOURS: usize = 64;

/// What an operation does with a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// It only reads it.
    Read,
    /// It writes as much of it as a message has.
    Receive,
    /// It writes it.
    Write,
    /// It reads it, and writes some of it, as with `MPI_IN_PLACE`.
    Update,
}

/// One operation's use of one buffer.
pub struct Use {
    pub buffer: Buffer,
    pub usage: Usage,
    site: u32,
    /// Whether all of its memory is there to be looked at.
    fits: bool,
    /// Whether it was reported for sharing memory with another, which then explains any change.
    overlaps: bool,
    /// The memory, and the base that the operation was given.
    shadow: Option<(Vec<MaybeUninit<u8>>, usize)>,
    /// The number and the pieces of its claim, while it has one.
    claim: Option<(u64, Vec<Range<usize>>)>,
    checksum: Option<u64>,
    /// The start of its data, while the operation writes to the shadow.
    before: Option<Vec<u8>>,
}

struct Claim {
    end: usize,
    site: u32,
    usage: Usage,
    name: &'static str,
    span: Range<usize>,
}

#[derive(Default)]
pub struct InUse {
    allocator: Option<Allocator>,
    /// The pieces of the buffers of pending operations, by their start and the number of their claim.
    claims: BTreeMap<(usize, u64), Claim>,
    /// The length of the longest piece since there were none.
    longest: usize,
    last_claim: u64,
    shadowed: usize,
    /// How long the last message was that each site received.
    received: FxHashMap<u32, usize>,
}

/// For example "buf, 64 bytes at 0x1000".
fn describe(name: &str, span: &Range<usize>) -> String {
    format!("{name}, {} bytes at {:#x}", span.len(), span.start)
}

impl Use {
    /// The address that the operation must be given in place of the buffer's own, if it has a shadow.
    pub fn substitute(&self) -> Option<usize> {
        self.shadow.as_ref().map(|shadow| shadow.1)
    }

    /// The few bytes of a short buffer in one piece.
    pub fn value(&self) -> Vec<u8> {
        if self.fits && self.buffer.size() <= 16 { self.buffer.contents(16) } else { Vec::new() }
    }

    /// Copies the first `len` bytes of data to the shadow, or `back` from it.
    fn copy(&self, mut len: usize, back: bool) {
        let Some(base) = self.substitute() else { return };
        // SAFETY: one base is the buffer's own, and the other that of a copy of its span.
        for (own, shadow) in unsafe { self.buffer.bufs(self.buffer.base).zip(self.buffer.bufs(base)) } {
            let (to, from) = if back { (own, shadow) } else { (shadow, own) };
            to.copy_from(&from.part(0, len.min(from.size())));
            len -= len.min(from.size());
        }
    }

    /// Shows the user what the operation has written so far. A program that does not wait for a get often works,
    /// because in shared memory it is done at once, and so it must under `--check`.
    pub fn write_through(&mut self) {
        if self.before.is_some() {
            self.copy(usize::MAX, true);
            self.before = Some(self.buffer.contents(usize::MAX));
        }
    }

    /// Keeps the shadow for good, since the operation may still write to it.
    pub fn leak(mut self) {
        std::mem::forget(self.shadow.take());
    }
}

impl InUse {
    /// Whether `buffer` can be looked at. If it does not fit its memory, that is reported.
    pub fn fits(&mut self, buffer: &Buffer, site: u32, writes: bool) -> bool {
        if !buffer.is_on_host() {
            record::leave_unchecked("buffers in a GPU's memory");
            return false;
        }
        let (pieces, span) = (buffer.pieces(), buffer.span());
        let allocator = self.allocator.get_or_insert_default();
        let last = span.end.saturating_sub(1).max(span.start)..span.end;
        let measured =
            pieces.iter().take(MEASURED_PIECES).chain((pieces.len() > MEASURED_PIECES).then_some(&last));
        let mut shortages =
            measured.filter_map(|piece| Some((piece, allocator.shortage(site, piece, writes)?)));
        let Some((piece, shortage)) = shortages.next() else { return true };
        let rights = if writes { "written" } else { "read" };
        let why = match shortage {
            Shortage::Mapping(0) => format!("the memory at {:#x} cannot be {rights}", piece.start),
            Shortage::Mapping(len) => {
                format!("only the first {} can be {rights}", (piece.start + len).saturating_sub(span.start))
            }
            Shortage::Allocation(block) => {
                format!("malloc gave at most {}", describe("", &block).trim_start_matches(", "))
            }
        };
        record::find(
            Fault::ShortBuffer,
            vec![(site, format!("with {}, but {why}", describe(buffer.name, &span)))],
        );
        false
    }

    fn make_shadow(&mut self, buffer: &Buffer) -> Option<(Vec<MaybeUninit<u8>>, usize)> {
        let (span, mut memory) = (buffer.span(), Vec::<MaybeUninit<u8>>::new());
        if span.len() > LONGEST_SHADOW
            || self.shadowed + span.len() > ALL_SHADOWS
            || memory.try_reserve_exact(span.len() + ALIGNMENT).is_err()
        {
            record::leave_unchecked(
                "changes to a buffer that is being written, beyond 64 MiB or 256 MiB in all",
            );
            return None;
        }
        self.shadowed += span.len();
        let first = memory.as_mut_ptr().expose_provenance();
        let start = first + span.start.wrapping_sub(first) % ALIGNMENT;
        Some((memory, buffer.base.wrapping_add(start.wrapping_sub(span.start))))
    }

    /// Reports a pending operation that has some of `pieces`, if one of the two writes. Returns whether there is one.
    fn find_overlap(&self, new: &Use, pieces: &[Range<usize>]) -> bool {
        let writes = |usage| matches!(usage, Usage::Receive | Usage::Write);
        let clash = |piece: &Range<usize>| {
            let near = self.claims.range((piece.start.saturating_sub(self.longest), 0)..(piece.end, 0));
            let is_clash =
                |claim: &Claim| claim.end > piece.start && (writes(claim.usage) || writes(new.usage));
            let (&(start, _), claim) = near.rev().take(NEIGHBOURS).find(|(_, claim)| is_clash(claim))?;
            Some((claim, start.max(piece.start)..claim.end.min(piece.end)))
        };
        let Some((claim, shared)) = pieces.iter().find_map(clash) else { return false };
        let are_receives = [claim.usage, new.usage] == [Usage::Receive; 2];
        let verb = |usage| if usage == Usage::Read { "from" } else { "into" };
        let own = describe(new.buffer.name, &new.buffer.span());
        let sides = vec![
            (
                claim.site,
                format!("{} {}, not yet complete", verb(claim.usage), describe(claim.name, &claim.span)),
            ),
            (
                new.site,
                format!(
                    "{} {own}, which shares {} bytes at {:#x}",
                    verb(new.usage),
                    shared.len(),
                    shared.start
                ),
            ),
        ];
        record::find(
            if are_receives { Fault::OverlappingReceives } else { Fault::OverlappingBuffers },
            sides,
        );
        true
    }

    fn unclaim(&mut self, used: &mut Use) {
        if let Some((number, pieces)) = used.claim.take() {
            pieces.iter().for_each(|piece| _ = self.claims.remove(&(piece.start, number)));
            self.longest *= usize::from(!self.claims.is_empty());
        }
    }

    /// Forgets a use, whose operation is over or never began.
    pub fn discard(&mut self, mut used: Use) {
        self.unclaim(&mut used);
        self.shadowed -= used.shadow.as_ref().map_or(0, |_| used.buffer.span().len());
    }
}

impl State {
    /// A use of `buffer` by the call at `site`. It gets a shadow if it is written and `is_shadowed`.
    pub(crate) fn prepare_use(&mut self, buffer: Buffer, usage: Usage, site: u32, is_shadowed: bool) -> Use {
        let fits = self.in_use.fits(&buffer, site, usage != Usage::Read);
        let is_shadowed = is_shadowed && fits && usage != Usage::Read && buffer.size() > 0;
        let shadow = is_shadowed.then(|| self.in_use.make_shadow(&buffer)).flatten();
        Use { buffer, usage, site, fits, overlaps: false, shadow, claim: None, checksum: None, before: None }
    }

    /// The operation begins. If it `outlasts` its call, the buffer is watched.
    pub(crate) fn begin_use(&mut self, used: &mut Use, outlasts: bool) {
        // A receive may share its call with a send.
        let is_claimed = outlasts || used.usage == Usage::Receive;
        if used.fits && (is_claimed || !self.in_use.claims.is_empty()) {
            let (in_use, pieces) = (&mut self.in_use, used.buffer.pieces());
            used.overlaps = in_use.find_overlap(used, &pieces);
            if is_claimed {
                in_use.last_claim += 1;
                let (Use { site, usage, buffer: Buffer { name, .. }, .. }, span) =
                    (&*used, used.buffer.span());
                for piece in &pieces {
                    let claim =
                        Claim { end: piece.end, site: *site, usage: *usage, name, span: span.clone() };
                    in_use.claims.insert((piece.start, in_use.last_claim), claim);
                    in_use.longest = in_use.longest.max(piece.len());
                }
                used.claim = Some((in_use.last_claim, pieces));
            }
        }
        match used.usage {
            Usage::Read => {
                used.checksum = (outlasts && used.fits).then(|| used.buffer.checksum());
                self.note_local_access(&used.buffer, usize::MAX, false, used.site);
            }
            _ if used.shadow.is_none() => {}
            // Many receives have far more room than any message needs.
            Usage::Receive => {
                let len =
                    self.in_use.received.get(&used.site).map_or(usize::MAX, |last| 2 * last + (64 << 10));
                used.before = Some(used.buffer.contents(len));
            }
            Usage::Write | Usage::Update => {
                used.copy(usize::MAX, false);
                used.before = Some(used.buffer.contents(usize::MAX));
            }
        }
    }

    /// Gives the buffer back to the user in the call at `site`, with the first `len` bytes of the result. Without
    /// `len` the operation has not been seen to end, and a change proves nothing.
    pub(crate) fn end_use(&mut self, used: &mut Use, site: u32, len: Option<usize>, is_send: bool) {
        self.in_use.unclaim(used);
        let (checksum, before) = (used.checksum.take(), used.before.take());
        let Some(len) = len else { return };
        // Only a long buffer has a mapping to itself, which freeing it removes.
        let is_watched = checksum.is_some() || before.is_some();
        let is_gone = is_watched
            && used.buffer.size() >= 64 << 10
            && !used.buffer.pieces().iter().take(1).all(mappings::is_mapped);
        let is_changed = is_gone
            || checksum.is_some_and(|before| before != used.buffer.checksum())
            || before
                .as_ref()
                .is_some_and(|before| !used.buffer.starts_with(&before[..len.min(before.len())]));
        if is_gone || (is_changed && !used.overlaps) {
            let what = if is_gone { "freed" } else { "changed" };
            let (fault, name) = if is_send {
                (Fault::ChangedSendBuffer, "the buffer")
            } else {
                (Fault::ChangedBuffer, used.buffer.name)
            };
            record::find(fault, vec![(used.site, String::new()), (site, format!("found {name} {what}"))]);
        }
        if before.is_some() && !is_gone {
            used.copy(len, true);
        }
        if used.usage == Usage::Receive {
            self.in_use.received.insert(used.site, len);
        }
        if matches!(used.usage, Usage::Receive | Usage::Write) {
            self.note_local_access(&used.buffer, len, true, used.site);
        }
    }
}

impl Call {
    /// Adds a buffer to the call's operations. If it `may_shadow`, the result is the address to give them instead.
    pub fn use_buffer(&mut self, buffer: Buffer, usage: Usage, may_shadow: bool) -> Option<usize> {
        self.list_buffer(&buffer);
        if !is_checking() {
            return None;
        }
        // With a shadow, the library could not refuse two buffers that are the same.
        let is_alone = self.pending.uses.iter().all(|other| other.buffer.base != buffer.base);
        crate::with(|state| {
            let is_shadowed = may_shadow && is_alone && self.form != Form::Blocking;
            let mut used = state.prepare_use(buffer, usage, self.site, is_shadowed);
            if self.form != Form::Persistent {
                state.begin_use(&mut used, self.form == Form::Nonblocking);
            }
            self.pending.uses.push_mut(used).substitute()
        })
    }

    /// Lets a crash in `buffer` be reported with its name.
    pub(crate) fn list_buffer(&self, buffer: &Buffer) {
        let entry = (buffer.name, buffer.span());
        record::with(|record| record.active_call(self.thread).map(|call| call.buffers.push(entry)));
    }
}
