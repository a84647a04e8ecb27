//! The user's buffers: their types, their contents and their places.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;
use tutti_datatype::{Datatype, Predefined};
use tutti_engine::Buf;
use tutti_evidence::journal;

use crate::{is_checking, record};

pub(crate) const MOST_PIECES: usize = journal::Access::MOST_PIECES;

/// So many items of a datatype. It outlives the datatype's handle.
#[derive(Clone)]
pub struct Items {
    count: usize,
    datatype: Datatype,
    name: u32,
    /// Whether the language has C's types, among which `int` and `int32_t` differ.
    is_of_c: bool,
}

/// For example "{MPI_INT, 3 × MPI_DOUBLE}".
fn spell(datatype: &Datatype) -> String {
    const SHOWN: usize = 4;
    let run = |(element, count): (Predefined, usize)| match count {
        1 => element.name().to_owned(),
        _ => format!("{count} × {}", element.name()),
    };
    let mut runs: Vec<_> = datatype.element_runs(1).take(SHOWN + 1).map(run).collect();
    runs.iter_mut().skip(SHOWN).for_each(|last| *last = "…".into());
    format!("{{{}}}", runs.join(", "))
}

impl Items {
    /// Items of one of MPI's datatypes. `given` is asked for the name that the user has given a derived one.
    pub fn new(count: usize, datatype: &Datatype, given: &dyn Fn() -> String) -> Self {
        let name = match datatype.as_predefined() {
            _ if !is_checking() => 0,
            Some(predefined) => record::text(predefined.name()),
            None => record::text(format!("{} {}", given(), spell(datatype)).trim_start()),
        };
        Self { count, datatype: datatype.clone(), name, is_of_c: true }
    }

    /// Items that another language calls `name`.
    pub fn named(count: usize, datatype: &Datatype, name: &str) -> Self {
        let name = if is_checking() { record::text(name) } else { 0 };
        Self { count, datatype: datatype.clone(), name, is_of_c: false }
    }

    /// Another number of the same items.
    pub fn times(&self, count: usize) -> Self {
        Self { count, ..self.clone() }
    }

    /// Their length in a message.
    pub fn size(&self) -> usize {
        self.count.saturating_mul(self.datatype.size())
    }

    /// How far they reach in an array.
    pub fn extent(&self) -> isize {
        (self.count as isize).wrapping_mul(self.datatype.extent())
    }

    pub(crate) fn element(&self) -> Option<Predefined> {
        self.datatype.element()
    }

    /// The first `bytes` of them. If that splits an element, the signature is one that no sender has.
    pub(crate) fn start(&self, bytes: usize) -> journal::Data {
        let is_typed = !matches!(self.element(), Some(Predefined::Byte | Predefined::Packed));
        let signature =
            (is_typed && self.is_of_c).then(|| self.datatype.signature_hash_of(bytes).unwrap_or(u64::MAX));
        let format = self
            .element()
            .filter(|_| is_typed && bytes > 0)
            .map(|element| FxBuildHasher.hash_one(element.format()));
        journal::Data {
            count: self.count as u64,
            datatype: self.name,
            bytes: bytes as u64,
            signature,
            format,
        }
    }

    pub(crate) fn whole(&self) -> journal::Data {
        self.start(self.size())
    }

    /// Where their bytes lie, if they start at `base`.
    pub(crate) fn pieces(&self, base: usize) -> impl Iterator<Item = Range<usize>> {
        let is_valid = self.datatype.span(self.count).is_ok();
        let pieces =
            self.datatype.segments(if is_valid { self.count } else { 0 }, 0).filter(|piece| piece.1 > 0);
        pieces
            .map(move |(offset, len)| (base.wrapping_add_signed(offset), len))
            .map(|(start, len)| start..start.saturating_add(len))
    }
}

/// A buffer of the user's.
#[derive(Clone)]
pub struct Buffer {
    /// The name of the argument.
    pub(crate) name: &'static str,
    pub(crate) base: usize,
    /// Each with its distance from the base.
    pub(crate) blocks: Vec<(isize, Items)>,
}

impl Buffer {
    /// The argument `name`, which has `items` at `base`.
    ///
    /// # Safety
    /// As for [`Buf::new`], until the observer is told that the operation is over. Memory that is not mapped is noticed.
    pub unsafe fn new(name: &'static str, base: usize, items: Items) -> Self {
        Self { name, base, blocks: vec![(0, items)] }
    }

    /// As [`new`](Self::new), for blocks that each have a distance from `base`.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    pub unsafe fn of_blocks(name: &'static str, base: usize, blocks: Vec<(isize, Items)>) -> Self {
        Self { name, base, blocks }
    }

    /// Its bytes of data.
    pub fn size(&self) -> usize {
        self.blocks.iter().fold(0, |size, block| size.saturating_add(block.1.size()))
    }

    /// From its first byte to its last.
    pub(crate) fn span(&self) -> Range<usize> {
        let spans = self.blocks.iter().filter(|block| block.1.size() > 0).filter_map(|(offset, items)| {
            let (first, len) = items.datatype.span(items.count).ok()?;
            let start = self.base.wrapping_add_signed(offset.wrapping_add(first));
            Some(start..start.saturating_add(len))
        });
        spans.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end)).unwrap_or_default()
    }

    /// The first [`MOST_PIECES`] of its pieces. Blocks that follow each other make one.
    pub(crate) fn pieces(&self) -> Vec<Range<usize>> {
        let mut pieces: Vec<Range<usize>> = Vec::new();
        for piece in self
            .blocks
            .iter()
            .flat_map(|(offset, items)| items.pieces(self.base.wrapping_add_signed(*offset)))
        {
            let is_full = pieces.len() == MOST_PIECES;
            match pieces.last_mut() {
                Some(last) if last.end == piece.start => last.end = piece.end,
                _ if is_full => {
                    record::leave_unchecked("overlaps beyond the first 1,024 pieces of a scattered buffer");
                    break;
                }
                _ => pieces.push(piece),
            }
        }
        pieces
    }

    /// Its blocks, as they would lie from `base`.
    ///
    /// # Safety
    /// `base` is its own, or that of a copy of its span.
    pub(crate) unsafe fn bufs(&self, base: usize) -> impl Iterator<Item = Buf> {
        self.blocks.iter().map(move |(offset, items)| {
            // SAFETY: the promise to `new`, or the caller's.
            unsafe { Buf::new(base.wrapping_add_signed(*offset) as *const u8, items.count, &items.datatype) }
        })
    }

    /// Whether it lies in the host's memory, and not in a GPU's.
    pub fn is_on_host(&self) -> bool {
        // SAFETY: the base is its own.
        unsafe { self.bufs(self.base) }
            .find(|buf| buf.size() > 0)
            .is_none_or(|buf| buf.kind() == Default::default())
    }

    /// Shows `visit` its first `len` bytes of data, in order.
    fn read(&self, mut len: usize, mut visit: impl FnMut(&[u8])) {
        let mut chunk = [0_u8; 2048];
        // SAFETY: the base is its own.
        for buf in unsafe { self.bufs(self.base) } {
            let wanted = len.min(buf.size());
            for offset in (0..wanted).step_by(chunk.len()) {
                let chunk = &mut chunk[..2048.min(wanted - offset)];
                // SAFETY: the chunk holds that much.
                unsafe { buf.read(offset, chunk.as_mut_ptr(), chunk.len()) };
                visit(chunk);
            }
            len -= wanted;
        }
    }

    /// A copy of its first `len` bytes of data.
    pub(crate) fn contents(&self, len: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(len.min(self.size()));
        self.read(len, |chunk| bytes.extend_from_slice(chunk));
        bytes
    }

    /// Whether its data starts with `bytes`.
    pub(crate) fn starts_with(&self, mut bytes: &[u8]) -> bool {
        let mut is_same = true;
        self.read(bytes.len(), |chunk| is_same &= bytes.split_off(..chunk.len()) == Some(chunk));
        is_same
    }

    /// It changes if any one word does, and all but surely if several do.
    pub(crate) fn checksum(&self) -> u64 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let mix = |lane: u64, word: u64| (lane ^ word).wrapping_mul(ODD).rotate_left(29);
        let mut lanes = [0_u64; 4];
        self.read(usize::MAX, |chunk| {
            let (rows, rest) = chunk.as_chunks::<32>();
            for words in rows.iter().map(|row| row.as_chunks::<8>().0) {
                lanes = std::array::from_fn(|lane| mix(lanes[lane], u64::from_ne_bytes(words[lane])));
            }
            lanes[0] = rest.iter().fold(lanes[0], |lane, &byte| mix(lane, byte.into()));
        });
        lanes.into_iter().fold(0, mix)
    }
}
