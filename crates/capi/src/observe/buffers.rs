//! The user's buffers while operations have them: their types, their contents and their places.

use std::collections::BTreeMap;
use std::ops::Range;

use tutti_datatype::{Datatype, Predefined};
use tutti_engine::Buf;
use tutti_evidence::journal;
use tutti_os::sync::lock;

use super::glossary::Glossary;
use crate::datatypes::{Committed, Data};

/// Only this many pieces of a scattered buffer are compared with others.
const MOST_PIECES: usize = 1024;

/// So many items of a datatype. It outlives the datatype's handle.
#[derive(Clone)]
pub struct Items {
    count: usize,
    datatype: Datatype,
    name: u32,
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
    pub fn new(glossary: &mut Glossary, count: usize, datatype: Committed) -> Self {
        let given = || lock(&datatype.0.common.name).to_string_lossy().into_owned();
        let name = match datatype.as_predefined() {
            Some(predefined) => glossary.text(predefined.name()),
            None => glossary.text(format!("{} {}", given(), spell(&datatype)).trim_start()),
        };
        Self { count, datatype: datatype.get().clone(), name }
    }

    pub fn size(&self) -> usize {
        self.count.saturating_mul(self.datatype.size())
    }

    /// The first `bytes` of them. If that splits an element, the signature is one that no sender has.
    pub fn start(&self, bytes: usize) -> journal::Data {
        let is_typed = !matches!(self.datatype.element(), Some(Predefined::Byte | Predefined::Packed));
        let signature = is_typed.then(|| self.datatype.signature_hash_of(bytes).unwrap_or(u64::MAX));
        journal::Data { count: self.count as u64, datatype: self.name, bytes: bytes as u64, signature }
    }

    pub fn whole(&self) -> journal::Data {
        self.start(self.size())
    }
}

/// A buffer of the user's.
#[derive(Clone)]
pub struct Buffer {
    address: usize,
    buf: Buf,
    pub items: Items,
}

impl Buffer {
    pub fn new(glossary: &mut Glossary, data: Data) -> Self {
        Self {
            address: data.address.addr(),
            buf: data.buf(),
            items: Items::new(glossary, data.count, data.datatype),
        }
    }

    /// It changes if any one word does, and all but surely if several do.
    pub fn checksum(&self) -> u64 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let (mut lanes, mut chunk) = ([0_u64; 4], [[0_u64; 4]; 64]);
        for offset in (0..self.buf.size()).step_by(size_of_val(&chunk)) {
            let len = size_of_val(&chunk).min(self.buf.size() - offset);
            // SAFETY: the chunk holds that much, and the user keeps the buffer until its send is found complete.
            unsafe { self.buf.read(offset, chunk.as_mut_ptr().cast(), len) };
            for words in &chunk[..len.div_ceil(size_of_val(&lanes))] {
                lanes =
                    std::array::from_fn(|lane| (lanes[lane] ^ words[lane]).wrapping_mul(ODD).rotate_left(29));
            }
        }
        lanes.into_iter().fold(0, |sum, lane| (sum ^ lane).wrapping_mul(ODD))
    }

    fn pieces(&self) -> impl Iterator<Item = Range<usize>> {
        let pieces =
            self.items.datatype.segments(self.items.count, 0).take(MOST_PIECES).filter(|piece| piece.1 > 0);
        pieces
            .map(|(offset, len)| (self.address.wrapping_add_signed(offset), len))
            .map(|(start, len)| start..start.saturating_add(len))
    }
}

/// The memory that pending receives may write: by the start of each piece, its end and the receive's place and site.
#[derive(Default)]
pub struct Claims(BTreeMap<usize, (usize, u64, u32)>);

impl Claims {
    /// The site of a pending receive that shares memory with `buffer`.
    pub fn clash(&self, buffer: &Buffer) -> Option<u32> {
        let clash = |piece: Range<usize>| {
            self.0.range(..piece.end).next_back().filter(|(_, claim)| claim.0 > piece.start)
        };
        (!self.0.is_empty()).then(|| buffer.pieces().find_map(clash))?.map(|(_, claim)| claim.2)
    }

    /// For a buffer with no clash.
    pub fn add(&mut self, buffer: &Buffer, begun: u64, site: u32) {
        self.0.extend(buffer.pieces().map(|piece| (piece.start, (piece.end, begun, site))));
    }

    pub fn remove(&mut self, buffer: &Buffer, begun: u64) {
        for Range { start, .. } in buffer.pieces() {
            if self.0.get(&start).is_some_and(|claim| claim.1 == begun) {
                self.0.remove(&start);
            }
        }
    }
}
