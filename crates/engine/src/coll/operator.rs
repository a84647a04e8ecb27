//! Reduction operations on packed streams, which is all that the algorithms see.

use std::sync::Arc;

use tutti_datatype::{Datatype, Kernel};

use super::Call;
use super::arena::Room;
use super::choice::Variant;
use crate::{Buf, Result, Runner, Scratch, error};

/// A user's function gets about this much at a time, if its operands must be copied.
const STAGE_BYTES: usize = 64 << 10;

/// Computes `inout = input op inout`. It takes `input`, `inout` and the number of items.
pub type UserFunction = Arc<dyn Fn(*const u8, *mut u8, usize) + Send + Sync>;

/// An operation on items of one datatype.
#[derive(Clone)]
pub enum Operator {
    /// One of the standard's.
    Kernel(Kernel),
    /// One of the user's.
    User {
        /// The function.
        function: UserFunction,
        /// How it expects its items to be laid out.
        datatype: Datatype,
        /// Whether the order of the operands makes no difference.
        commutative: bool,
    },
}

/// The arguments that all reductions have.
pub struct Operands {
    /// This rank's contribution. In place, it starts where `output` does; otherwise the two must not overlap.
    pub input: Buf,
    /// The room for this rank's result, which is empty if it gets none.
    pub output: Buf,
    /// The operation.
    pub operator: Operator,
}

impl Operands {
    /// Whether the input and the output are each in one piece.
    #[inline(always)]
    pub(super) fn is_packed(&self) -> bool {
        self.input.address().is_some() && self.output.address().is_some()
    }

    /// The input and the room for the output, each in one piece. The caller copies the latter back.
    #[inline(always)]
    pub(super) fn packed<'a>(&self, call: &'a Call<'_>) -> Result<(Room<'a>, Room<'a>)> {
        Ok((call.packed(&self.input)?, call.room_for(&self.output)?))
    }
}

impl Operator {
    /// The bytes in one operand.
    #[inline(always)]
    pub(super) fn unit(&self) -> usize {
        match self {
            Self::Kernel(kernel) => kernel.unit(),
            Self::User { datatype, .. } => datatype.size().max(1),
        }
    }

    #[inline(always)]
    pub(super) fn runner(&self) -> Runner {
        if matches!(self, Self::Kernel(_)) { Runner::Anyone } else { Runner::Caller }
    }

    #[inline(always)]
    pub(super) fn variant(&self) -> Variant {
        if matches!(self, Self::User { commutative: false, .. }) { Variant::Ordered } else { Variant::Plain }
    }

    /// Computes `out = own op other`, or the reverse if `other_first`.
    #[inline]
    pub(super) fn merge(&self, own: &Buf, other: &Buf, other_first: bool, out: &Buf) -> Result<()> {
        if other_first { self.combine(other, own, out) } else { self.combine(own, other, out) }
    }

    /// Computes `out = left op right`. Each is in one piece, and `out` is one of the others or overlaps neither.
    #[inline]
    pub(super) fn combine(&self, left: &Buf, right: &Buf, out: &Buf) -> Result<()> {
        let len = out.size();
        let start =
            |buf: &Buf| buf.address().filter(|_| buf.size() == len).expect("operands are packed alike");
        let (left, right, out) = (start(left), start(right), start(out));
        crate::sim::if_modelled!(model => {
            model.combine([left, right], len);
            return Ok(());
        });
        // SAFETY: the makers of the three buffers vouch for `len` bytes of each.
        unsafe {
            match self {
                Self::Kernel(kernel) => kernel.combine_packed(left, right, out, len),
                Self::User { .. } if len == 0 => {}
                Self::User { function, datatype, .. } => {
                    call_user(function, datatype, [left, right, out], len)?
                }
            }
        }
        Ok(())
    }
}

/// # Safety
/// `left` and `right` must be readable and `out` writable for `len` bytes, and `out` one of them or apart.
#[inline(never)]
unsafe fn call_user(
    function: &UserFunction,
    datatype: &Datatype,
    [left, right, out]: [*mut u8; 3],
    len: usize,
) -> Result<()> {
    let (size, alignment) = (datatype.size(), datatype.alignment().max(1));
    let count = len / size;
    if let Some((offset, _)) = datatype.contiguous_span(count).filter(|_| left != out) {
        let bases = [left, out].map(|start| start.wrapping_offset(-offset));
        if bases.iter().all(|base| base.addr() % alignment == 0) {
            if right != out {
                // SAFETY: the caller vouches for both.
                unsafe { right.copy_to(out, len) };
            }
            function(bases[0], bases[1], count);
            return Ok(());
        }
    }

    let step = (STAGE_BYTES / size.max(datatype.extent().unsigned_abs())).clamp(1, count);
    let (low, span) = datatype.span(step).map_err(|error| error!(Type, "{error}"))?;
    let skew = low.rem_euclid(alignment as isize);
    let stages = [Scratch::new(span + skew as usize)?, Scratch::new(span + skew as usize)?];
    let [input, inout] = stages.each_ref().map(|stage| stage.start().wrapping_offset(skew - low));
    for done in (0..count).step_by(step) {
        let (items, at) = (step.min(count - done), done * size);
        // SAFETY: each stage holds `step` items, and the packed range lies within `len`.
        unsafe {
            datatype.unpack(input, items, 0, left.add(at), items * size);
            datatype.unpack(inout, items, 0, right.add(at), items * size);
            function(input, inout, items);
            datatype.pack(inout, items, 0, out.add(at), items * size);
        }
    }
    Ok(())
}
