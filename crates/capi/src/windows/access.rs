//! Puts, gets and atomic updates.

use tutti_datatype::Builtin;
use tutti_engine::{Buf, Rank, RequestId, Result, error};
use tutti_rma::Target;

use super::Window;
use crate::arguments::{Address, Arg};
use crate::datatypes::{Committed, Data, LazyData};
use crate::handle::Handle;
use crate::operations::Op;

#[inline(always)]
fn target(rank: Rank, disp: isize, count: usize, datatype: Committed) -> Target<'static> {
    Target { rank, disp, count, datatype: datatype.get() }
}

#[inline(always)]
fn builtin(op: &Op) -> Result<Builtin> {
    match *op {
        Op::Builtin(builtin) => Ok(builtin),
        Op::User { .. } => {
            Err(error!(Op, "op is user-defined, but one-sided calls take only predefined operations"))
        }
    }
}

/// One item at `address`, which is the argument `name`.
#[inline]
fn item(address: Address, datatype: Committed, name: &str) -> Result<Buf> {
    Data::new(address, 1, datatype, name).map(|data| data.buf())
}

impl Window {
    /// The request of an operation, which has none if it is complete already.
    #[inline(always)]
    fn request(&self, request: Option<RequestId>) -> Result<RequestId> {
        request.map_or_else(|| self.comm().completed_request(), Ok)
    }

    #[inline(always)]
    fn update(
        &self,
        op: &Op,
        (origin, result): (LazyData, Option<Data>),
        target: Target,
        requested: bool,
    ) -> Result<Option<RequestId>> {
        let op = builtin(op)?;
        let origin = match op {
            Builtin::NoOp if result.is_none() => {
                return Err(error!(Op, "op is MPI_NO_OP, which is only for calls that fetch"));
            }
            Builtin::NoOp => Buf::EMPTY,
            _ => origin.get()?.buf(),
        };
        self.accumulate(op, (&origin, result.map(|result| result.buf()).as_ref()), &target, requested)
    }
}

/// The fast path of `MPI_Put`. A negative rank is beyond every valid one.
#[inline(always)]
pub fn put_at_once(
    origin_addr: LazyData,
    target_rank: Arg,
    target_disp: Arg,
    target_count: Arg,
    target_datatype: Arg,
    win: Arg,
) -> Option<()> {
    let origin = origin_addr.usual_like(target_count, target_datatype)?;
    Handle::<Window>::usual(win)?.put_at_once(
        &origin,
        Rank(target_rank.word() as u32),
        target_disp.word() as isize,
    )
}

/// `MPI_Put`.
#[inline(always)]
pub fn put(
    origin_addr: Data,
    target_rank: Rank,
    target_disp: isize,
    target_count: usize,
    target_datatype: Committed,
    win: &Window,
) -> Result<()> {
    win.put(&origin_addr.buf(), &target(target_rank, target_disp, target_count, target_datatype), false)
        .map(drop)
}

/// `MPI_Rput`.
#[inline(always)]
pub fn rput(
    origin_addr: Data,
    target_rank: Rank,
    target_disp: isize,
    target_count: usize,
    target_datatype: Committed,
    win: &Window,
) -> Result<RequestId> {
    win.request(win.put(
        &origin_addr.buf(),
        &target(target_rank, target_disp, target_count, target_datatype),
        true,
    )?)
}

/// The fast path of `MPI_Get`.
#[inline(always)]
pub fn get_at_once(
    origin_addr: LazyData,
    target_rank: Arg,
    target_disp: Arg,
    target_count: Arg,
    target_datatype: Arg,
    win: Arg,
) -> Option<()> {
    let origin = origin_addr.usual_like(target_count, target_datatype)?;
    Handle::<Window>::usual(win)?.get_at_once(
        &origin,
        Rank(target_rank.word() as u32),
        target_disp.word() as isize,
    )
}

/// `MPI_Get`.
#[inline(always)]
pub fn get(
    origin_addr: Data,
    target_rank: Rank,
    target_disp: isize,
    target_count: usize,
    target_datatype: Committed,
    win: &Window,
) -> Result<()> {
    win.get(&origin_addr.buf(), &target(target_rank, target_disp, target_count, target_datatype), false)
        .map(drop)
}

/// `MPI_Rget`.
#[inline(always)]
pub fn rget(
    origin_addr: Data,
    target_rank: Rank,
    target_disp: isize,
    target_count: usize,
    target_datatype: Committed,
    win: &Window,
) -> Result<RequestId> {
    win.request(win.get(
        &origin_addr.buf(),
        &target(target_rank, target_disp, target_count, target_datatype),
        true,
    )?)
}

/// `MPI_Accumulate`.
#[inline(always)]
pub fn accumulate(
    origin_addr: LazyData,
    target_rank: Rank,
    target_disp: isize,
    target_count: usize,
    target_datatype: Committed,
    op: &Op,
    win: &Window,
) -> Result<()> {
    win.update(
        op,
        (origin_addr, None),
        target(target_rank, target_disp, target_count, target_datatype),
        false,
    )
    .map(drop)
}

/// `MPI_Raccumulate`.
pub fn raccumulate(
    origin_addr: LazyData,
    target_rank: Rank,
    target_disp: isize,
    target_count: usize,
    target_datatype: Committed,
    op: &Op,
    win: &Window,
) -> Result<RequestId> {
    win.request(win.update(
        op,
        (origin_addr, None),
        target(target_rank, target_disp, target_count, target_datatype),
        true,
    )?)
}

/// `MPI_Get_accumulate`.
#[expect(clippy::too_many_arguments, reason = "they are the standard's")]
#[inline(always)]
pub fn get_accumulate(
    origin_addr: LazyData,
    result_addr: Data,
    target_rank: Rank,
    target_disp: isize,
    target_count: usize,
    target_datatype: Committed,
    op: &Op,
    win: &Window,
) -> Result<()> {
    win.update(
        op,
        (origin_addr, Some(result_addr)),
        target(target_rank, target_disp, target_count, target_datatype),
        false,
    )
    .map(drop)
}

/// `MPI_Rget_accumulate`.
#[expect(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn rget_accumulate(
    origin_addr: LazyData,
    result_addr: Data,
    target_rank: Rank,
    target_disp: isize,
    target_count: usize,
    target_datatype: Committed,
    op: &Op,
    win: &Window,
) -> Result<RequestId> {
    win.request(win.update(
        op,
        (origin_addr, Some(result_addr)),
        target(target_rank, target_disp, target_count, target_datatype),
        true,
    )?)
}

/// `MPI_Fetch_and_op`.
#[inline(always)]
pub fn fetch_and_op(
    origin_addr: Address,
    result_addr: Address,
    datatype: Committed,
    target_rank: Rank,
    target_disp: isize,
    op: &Op,
    win: &Window,
) -> Result<()> {
    #[cold]
    #[inline(never)]
    fn check(origin: Address, result: Address, datatype: Committed, op: Builtin) -> Result<()> {
        if op != Builtin::NoOp {
            item(origin, datatype, "origin_addr")?;
        }
        item(result, datatype, "result_addr").map(drop)
    }

    let op = builtin(op)?;
    if (origin_addr.0 == 0 || result_addr.0 == 0) && target_rank != Rank::NULL {
        check(origin_addr, result_addr, datatype, op)?;
    }
    let target = target(target_rank, target_disp, 1, datatype);
    // SAFETY: the standard has the user keep both buffers until the operation is complete.
    unsafe { win.fetch_and_op(op, origin_addr.pointer(), result_addr.pointer(), &target) }
}

/// `MPI_Compare_and_swap`.
#[inline(always)]
pub fn compare_and_swap(
    origin_addr: Address,
    compare_addr: Address,
    result_addr: Address,
    datatype: Committed,
    target_rank: Rank,
    target_disp: isize,
    win: &Window,
) -> Result<()> {
    let item = |address, name| {
        if target_rank == Rank::NULL { Ok(Buf::EMPTY) } else { item(address, datatype, name) }
    };
    let (origin, compare) = (item(origin_addr, "origin_addr")?, item(compare_addr, "compare_addr")?);
    let result = item(result_addr, "result_addr")?;
    win.compare_and_swap(&origin, &compare, &result, &target(target_rank, target_disp, 1, datatype))
}
