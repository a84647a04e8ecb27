//! The sizes of the predefined types that have no gaps, by handle, for the fast path.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tutti_datatype::Datatype;

use crate::abi::{Abi, Kind, Word};

/// By a hash of the handle: the handle, and in the lowest byte the size.
static SIZES: [AtomicU64; 256] = [const { AtomicU64::new(0) }; _];

#[inline(always)]
fn entry(word: Word, abi: Abi) -> (&'static AtomicU64, u64) {
    let hash = if abi == Abi::OpenMpi { word >> 9 } else { word };
    (&SIZES[usize::from(hash as u8)], (Kind::Datatype.normalise(word, abi) as u64) << 8)
}

/// Enters the predefined type that has the handle `word`, if any number of its items lie in one piece.
pub(super) fn note(word: Word, datatype: &Datatype) {
    let is_dense = datatype.direct_span(i32::MAX as usize).is_some_and(|(offset, _)| offset == 0);
    if let (true, Ok(size)) = (is_dense, u8::try_from(datatype.size())) {
        let (slot, key) = entry(word, Abi::current());
        slot.store(key | u64::from(size), Relaxed);
    }
}

/// The size of the type with this handle, if it has been entered.
#[inline(always)]
pub(super) fn size_of(word: Word, abi: Abi) -> Option<usize> {
    let (slot, key) = entry(word, abi);
    Some((slot.load(Relaxed) ^ key) as usize).filter(|size| (1..=255).contains(size))
}
