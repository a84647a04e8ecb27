//! What a one-sided operation does, and to which memory.

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use tutti_datatype::sanitizer::Access;
use tutti_datatype::{Builtin, Datatype, Format, Kernel, Predefined};
use tutti_transport::copy::SHORTEST_SPECIAL;
use tutti_transport::remote::Atomic;

use crate::{Buf, Result, error};

/// Items in the memory of a target.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// Where they start.
    pub address: usize,
    /// How many there are.
    pub count: usize,
    /// The type of each.
    pub datatype: &'a Datatype,
}

impl Place<'_> {
    /// `len` bytes at `address`.
    #[inline]
    pub fn bytes(address: usize, len: usize) -> Self {
        Self { address, count: len, datatype: Datatype::byte() }
    }

    /// The items as the buffer of an access that sends and fetches so many bytes. It has an address wherever it can,
    /// even under AddressSanitizer, since atomic instructions need one.
    ///
    /// # Safety
    /// They must be in this process, and as [`Buf::new`] requires.
    #[inline(always)]
    pub unsafe fn buf(&self, sent: usize, fetched: usize) -> Buf {
        let (base, access) = (self.address as *const u8, if sent > 0 { Access::Write } else { Access::Read });
        self.datatype.check_memory(base, self.count, 0, sent.max(fetched), access);
        // SAFETY: the caller's promise is the same.
        unsafe {
            match self.datatype.contiguous_span(self.count) {
                Some((offset, len)) if !tutti_gpu::is_active() => {
                    Buf::bytes(base.wrapping_offset(offset), len)
                }
                _ => Buf::new(base, self.count, self.datatype),
            }
        }
    }
}

/// What is done at the target. Each goes with two buffers, of which either may be empty: the data that is *sent*, and
/// room for what is *fetched*, which is the target's data as it was before.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// A put or a get.
    Copy,
    /// An atomic update of each operand.
    Update(Operation),
    /// An atomic swap, if the target has the expected value. That value is sent, and then the new one.
    CompareSwap,
}

/// A predefined operation, on the operands that a datatype is made of.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// What is done.
    pub op: Builtin,
    /// The type of each operand.
    pub value: Predefined,
    /// What follows each value, for pairs that have no name.
    pub index: Option<Predefined>,
}

impl Operation {
    /// `op` on data of `datatype`, if it is defined there.
    pub fn new(op: Builtin, datatype: &Datatype) -> Result<Self> {
        if op.kernel(datatype).is_none() {
            return Err(error!(
                Op,
                "op is {}, which is not defined on the target's datatype, {datatype:?}",
                op.name()
            ));
        }
        let element = datatype.element();
        let named_pair = matches!(element.map(Predefined::format), Some(Format::Pair(..)));
        if matches!(op, Builtin::Minloc | Builtin::Maxloc) && !named_pair {
            let mut runs = datatype.element_runs(1).map(|run| run.0);
            if let Some(value) = runs.next() {
                return Ok(Self { op, value, index: element.or_else(|| runs.next()) });
            }
        }
        Ok(Self { op, value: element.unwrap_or(Predefined::Byte), index: None })
    }

    /// The packed length of an operand.
    #[inline]
    pub fn unit(self) -> usize {
        (self.value.size() + self.index.map_or(0, Predefined::size)).max(1)
    }

    /// The longest run of whole operands in `bytes`.
    #[inline]
    pub fn whole(self, bytes: usize) -> usize {
        bytes - bytes % self.unit()
    }

    /// The kernel for packed operands. There is one if there is any data.
    pub fn kernel(self) -> Kernel {
        let pair =
            self.index.and_then(|index| Datatype::value_index(self.value.datatype(), index.datatype()));
        self.op.kernel(pair.as_ref().unwrap_or(self.value.datatype())).expect("the operation was checked")
    }
}

/// Copies `len` bytes. A word is stored once and whole, so that a rank which waits for it may then overwrite it.
///
/// # Safety
/// `from` must be readable and `to` writable for that length.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    #[inline(always)]
    unsafe fn word<T>(from: *const u8, to: *mut u8) {
        // SAFETY: the caller's length is the size of `T`.
        unsafe { to.cast::<MaybeUninit<T>>().write_unaligned(from.cast::<MaybeUninit<T>>().read_unaligned()) }
    }
    // SAFETY: each arm copies `len` bytes.
    unsafe {
        match len {
            8 => word::<u64>(from, to),
            4 => word::<u32>(from, to),
            2 => word::<u16>(from, to),
            1 => word::<u8>(from, to),
            0 => {}
            _ if len < SHORTEST_SPECIAL || from.addr().abs_diff(to.addr()) < len => from.copy_to(to, len),
            _ => tutti_transport::copy::cached(from, to, len),
        }
    }
}

/// Copies as much of `from` as fits in `to`.
#[inline]
pub fn copy_packed(from: &Buf, to: &Buf) {
    match (from.address(), to.address()) {
        // SAFETY: the makers of both buffers vouch for their bytes.
        (Some(source), Some(dest)) => unsafe { copy(source, dest, from.size().min(to.size())) },
        _ => to.copy_from(from),
    }
}

/// Carries out `atomic` with the processor, and gives the value before. Adding 0 is a load.
#[inline(always)]
pub fn apply(word: &AtomicU64, atomic: Atomic) -> u64 {
    match atomic {
        Atomic::Add(0) => word.load(SeqCst),
        Atomic::Add(operand) => word.fetch_add(operand, SeqCst),
        Atomic::And(operand) => word.fetch_and(operand, SeqCst),
        Atomic::Or(operand) => word.fetch_or(operand, SeqCst),
        Atomic::Xor(operand) => word.fetch_xor(operand, SeqCst),
        Atomic::Swap(new) => word.swap(new, SeqCst),
        Atomic::CompareSwap { expected, new } => {
            word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|found| found)
        }
    }
}
