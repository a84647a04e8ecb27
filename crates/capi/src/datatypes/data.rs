//! User buffers with their counts and datatypes.

use std::cell::Cell;

use tutti_datatype::Datatype;
use tutti_engine::{Buf, Error, HostCopy, Result, error};

use super::{Committed, convert};
use crate::abi::constants::IN_PLACE;
use crate::abi::{Kind, Word};
use crate::arguments::{Address, Arg, Decode, Param};
use crate::handle::Handle;

thread_local! {
    static ASSUMES_HOST: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, during which this thread takes the call's buffers for host memory without asking, if `is_assumed`.
pub(crate) fn assuming_host<R>(is_assumed: bool, work: impl FnOnce() -> R) -> R {
    /// It restores the flag also when a C++ exception passes.
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            ASSUMES_HOST.set(self.0);
        }
    }

    let _restore = Restore(ASSUMES_HOST.replace(is_assumed));
    work()
}

/// # Safety
/// As for [`Buf::new`].
#[inline(never)]
unsafe fn without_direct_span(base: *const u8, count: usize, datatype: &Datatype) -> Buf {
    // SAFETY: the promise is the same.
    unsafe { Buf::without_direct_span(base, count, datatype, tutti_gpu::is_active() && !ASSUMES_HOST.get()) }
}

/// A validated user buffer. The memory is the user's promise, and may be uninitialised.
#[derive(Clone, Copy)]
pub struct Data {
    /// Where it is. That may be null, with a datatype of absolute addresses.
    pub address: *mut u8,
    /// How many items it has.
    pub count: usize,
    /// The type of each item.
    pub datatype: Committed,
}

impl Data {
    /// Validates a buffer whose parts were decoded separately. `name` is the buffer's, for messages.
    #[inline]
    pub fn new(address: Address, count: usize, datatype: Committed, name: &str) -> Result<Self> {
        // Null is 0 and `MPI_IN_PLACE` is 1 or -1.
        if matches!(address.0, -1..=1) || datatype.direct_span(count).is_none() {
            validate(address, count, &datatype, name)?;
        }
        Ok(Self { address: address.pointer(), count, datatype })
    }

    /// The buffer as the engine takes it.
    #[inline(always)]
    pub fn buf(&self) -> Buf {
        // SAFETY: the standard has the user keep a buffer until the operation that it was given to is complete.
        unsafe {
            match self.datatype.direct_span(self.count) {
                Some((offset, len)) => Buf::bytes(self.address.wrapping_offset(offset), len),
                None => without_direct_span(self.address, self.count, &self.datatype),
            }
        }
    }

    /// Runs `work` on the items, or on a copy of them if they are on a GPU, which is copied back if it `writes`.
    pub fn on_host<R>(&self, writes: bool, work: impl FnOnce(*mut u8) -> R) -> Result<R> {
        // SAFETY: as in `buf`.
        let copy = unsafe { HostCopy::of(self.address, self.count, &self.datatype) }?;
        let result = work(copy.as_ref().map_or(self.address, HostCopy::base));
        copy.iter().filter(|_| writes).for_each(HostCopy::write_back);
        Ok(result)
    }

    /// Bytes of data.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.count * self.datatype.size()
    }
}

fn validate(address: Address, count: usize, datatype: &Datatype, name: &str) -> Result<()> {
    let size = datatype.packed_size(count).map_err(convert)?;
    if size > 0 && address.is_in_place() {
        return Err(error!(Buffer, "{name} is MPI_IN_PLACE, which is not allowed here"));
    }
    if size > 0 && address.0 == 0 && datatype.true_lb() == 0 {
        return Err(error!(Buffer, "{name} is a null pointer, but is to hold {size} bytes"));
    }
    Ok(())
}

/// A buffer, count and datatype that may be `MPI_IN_PLACE`, or hold anything where they are not significant.
#[derive(Clone, Copy)]
pub struct LazyData {
    pub(crate) buffer: Arg,
    pub(crate) count: Arg,
    pub(crate) datatype: Arg,
}

impl LazyData {
    /// The buffer alone.
    #[inline(always)]
    pub fn address(self) -> Address {
        Address(self.buffer.word())
    }

    /// Whether the buffer is `MPI_IN_PLACE`.
    #[inline(always)]
    pub fn is_in_place(self) -> bool {
        self.buffer.word() == IN_PLACE.of(self.buffer.abi())
    }

    /// The same count and datatype at another address.
    #[inline(always)]
    pub fn at(self, address: Address) -> Self {
        Self { buffer: self.buffer.with_word(address.0), ..self }
    }

    /// The count and the datatype alone.
    #[inline(always)]
    pub fn items(self) -> Result<(usize, Committed)> {
        Ok((usize::decode(self.count)?, Committed::decode(self.datatype)?))
    }

    /// The buffer, if it is of a predefined type with no gaps, and a few instructions show that all three are valid.
    #[inline(always)]
    pub fn usual(self) -> Option<Buf> {
        let size = super::dense::size_of(self.datatype.word(), self.datatype.abi())?;
        // Null is 0 and `MPI_IN_PLACE` is 1 or -1.
        if matches!(self.buffer.word(), -1..=1) || !(0..=i32::MAX.into()).contains(&self.count.word()) {
            return None;
        }
        // SAFETY: as in `Data::buf`.
        Some(unsafe { Buf::bytes(self.address().pointer(), size * self.count.word() as usize) })
    }

    /// As [`usual`](Self::usual), if it has just this `count` and `datatype`.
    #[inline(always)]
    pub fn usual_like(self, count: Arg, datatype: Arg) -> Option<Buf> {
        let handle = |arg: Arg| Kind::Datatype.normalise(arg.word(), arg.abi());
        (self.count.word() == count.word() && handle(self.datatype) == handle(datatype))
            .then(|| self.usual())?
    }

    /// Validates all three.
    #[inline(never)]
    pub fn get(self) -> Result<Data> {
        self.get_inline()
    }

    /// See [`get`](Self::get).
    #[inline(always)]
    pub fn get_inline(self) -> Result<Data> {
        #[cold]
        #[inline(never)]
        fn unusual(address: Word, count: usize, datatype: &Datatype, param: &Param) -> Result<()> {
            validate(Address(address), count, datatype, param.name)
        }

        /// MPICH takes a null datatype for no items, and so programs pass it.
        #[cold]
        #[inline(never)]
        fn untyped(count: usize, datatype: Word, error: Error) -> Result<Committed> {
            let excused = count == 0 && Kind::Datatype.id(datatype) == Some(0);
            if excused { Handle::named("MPI_BYTE").map(Committed) } else { Err(error) }
        }

        let count = usize::decode(self.count)?;
        let datatype =
            Committed::decode(self.datatype).or_else(|error| untyped(count, self.datatype.word(), error))?;
        // Null is 0 and `MPI_IN_PLACE` is 1 or -1.
        if matches!(self.buffer.word(), -1..=1) || count > i32::MAX as usize {
            unusual(self.buffer.word(), count, &datatype, self.buffer.param())?;
        }
        Ok(Data { address: self.address().pointer(), count, datatype })
    }
}
