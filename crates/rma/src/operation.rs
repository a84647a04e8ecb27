//! What a one-sided operation does, and to which memory.

use tutti_datatype::sanitizer::Access;
use tutti_datatype::{Builtin, Datatype, Format, Kernel, Predefined};
use tutti_engine::{Buf, Result, error};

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
    pub fn bytes(address: usize, len: usize) -> Self {
        Self { address, count: len, datatype: Datatype::byte() }
    }

    /// The items as the buffer of an access that sends and fetches so many bytes. It has an address wherever it can,
    /// even under AddressSanitizer, since atomic instructions need one.
    ///
    /// # Safety
    /// They must be in this process, and as [`Buf::new`] requires.
    #[inline(always)]
    pub(crate) unsafe fn buf(&self, sent: usize, fetched: usize) -> Buf {
        let (base, access) = (self.address as *const u8, if sent > 0 { Access::Write } else { Access::Read });
        self.datatype.check_memory(base, self.count, 0, sent.max(fetched), access);
        // SAFETY: the caller's promise is the same.
        unsafe {
            match self.datatype.contiguous_span(self.count) {
                Some((offset, len)) => Buf::bytes(base.wrapping_offset(offset), len),
                None => Buf::new(base, self.count, self.datatype),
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
    pub(crate) op: Builtin,
    pub(crate) value: Predefined,
    /// What follows each value, for pairs that have no name.
    pub(crate) index: Option<Predefined>,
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
    pub(crate) fn unit(self) -> usize {
        (self.value.size() + self.index.map_or(0, Predefined::size)).max(1)
    }

    /// The longest run of whole operands in `bytes`.
    pub(crate) fn whole(self, bytes: usize) -> usize {
        bytes - bytes % self.unit()
    }

    /// The kernel for packed operands. There is one if there is any data.
    pub(crate) fn kernel(self) -> Kernel {
        self.find_kernel().expect("the operation was checked")
    }

    /// The same for an operation that a peer has sent, which has not been checked.
    pub(crate) fn find_kernel(self) -> Option<Kernel> {
        let operand = match self.index {
            Some(index) => Datatype::value_index(self.value.datatype(), index.datatype()),
            None => Some(self.value.datatype().clone()),
        };
        operand.and_then(|operand| self.op.kernel(&operand))
    }
}

/// The bytes of `buf` from `offset`, and at most `len` of them.
pub(crate) fn piece_of(buf: &Buf, offset: usize, len: usize) -> Buf {
    let offset = offset.min(buf.size());
    buf.part(offset, len.min(buf.size() - offset))
}
