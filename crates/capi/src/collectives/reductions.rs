//! The collectives that combine data.

use tutti_engine::coll::{Allreduce, Bcast, Operands, Operator, Reduce, ReduceScatter, Scan, Shares};
use tutti_engine::{Buf, Result};

use super::{Part, Started, aliased, launch};
use crate::arguments::{Address, Form, Lazy, Ptr, Root};
use crate::communicators::Communicator;
use crate::datatypes::{Committed, Data, LazyData};
use crate::operations::{Bound, Op};

#[inline(always)]
fn operator(op: &Op, datatype: Committed) -> Result<Operator> {
    Ok(match op.bind(datatype)? {
        Bound::Kernel(kernel) => Operator::Kernel(kernel),
        Bound::User(function) => {
            Operator::User { function, datatype: datatype.get().clone(), commutative: op.is_commutative() }
        }
    })
}

/// The operands of a rank that gives `count` items and gets `output`.
#[inline(always)]
fn operands(comm: &Communicator, sendbuf: Address, count: usize, output: Data, op: &Op) -> Result<Operands> {
    let Data { address, datatype, .. } = output;
    let (input, output) = if sendbuf.is_in_place() && comm.remote_group().is_none() {
        (Data::new(Address(address as _), count, datatype, "recvbuf")?.buf(), output.buf())
    } else {
        let (input, output) = (Data::new(sendbuf, count, datatype, "sendbuf")?.buf(), output.buf());
        aliased(&input, &output)?;
        (input, output)
    };
    Ok(Operands { input, output, operator: operator(op, datatype)? })
}

/// `MPI_Allreduce`.
#[inline(always)]
pub fn allreduce(form: Form, comm: &Communicator, sendbuf: Address, recvbuf: Data, op: &Op) -> Started {
    launch(form, comm, Allreduce(operands(comm, sendbuf, recvbuf.count, recvbuf, op)?))
}

/// `MPI_Reduce`.
#[inline(always)]
pub fn reduce(
    form: Form,
    comm: &Communicator,
    sendbuf: Address,
    recvbuf: LazyData,
    op: Lazy<&Op>,
    root: Root,
) -> Started {
    let Part { root, is_root, has_data } = Part::of(comm, root)?;
    let one_sided =
        |input, output, datatype| Ok(Operands { input, output, operator: operator(op.get()?, datatype)? });
    let operands = match (is_root, has_data) {
        (true, true) => {
            recvbuf.get_inline().and_then(|data| operands(comm, sendbuf, data.count, data, op.get()?))?
        }
        (true, false) => {
            recvbuf.get_inline().and_then(|data| one_sided(Buf::EMPTY, data.buf(), data.datatype))?
        }
        (false, true) => {
            let data = recvbuf
                .items()
                .and_then(|(count, datatype)| Data::new(sendbuf, count, datatype, "sendbuf"))?;
            one_sided(data.buf(), Buf::EMPTY, data.datatype)?
        }
        // A rank that stands aside only counts the operation, so any with a root will do.
        (false, false) => return launch(form, comm, Bcast { buf: Buf::EMPTY, root }),
    };
    launch(form, comm, Reduce { operands, root })
}

/// `MPI_Reduce_scatter`.
#[inline(always)]
pub fn reduce_scatter(
    form: Form,
    comm: &Communicator,
    sendbuf: Address,
    recvbuf: Address,
    recvcounts: Ptr<usize>,
    datatype: Committed,
    op: &Op,
) -> Started {
    let mut total = 0usize;
    for rank in 0..comm.size() {
        total = total.saturating_add(recvcounts.get_at(rank)?);
    }
    let own = Data::new(recvbuf, recvcounts.get_at(comm.rank().index())?, datatype, "recvbuf")?;
    let operands = operands(comm, sendbuf, total, own, op)?;
    let shares =
        Shares::of((0..comm.size()).map(|rank| recvcounts.get_at(rank).unwrap_or(0) * datatype.size()));
    launch(form, comm, ReduceScatter { operands, shares })
}

/// `MPI_Reduce_scatter_block`.
#[inline(always)]
pub fn reduce_scatter_block(
    form: Form,
    comm: &Communicator,
    sendbuf: Address,
    recvbuf: Data,
    op: &Op,
) -> Started {
    let operands = operands(comm, sendbuf, recvbuf.count.saturating_mul(comm.size()), recvbuf, op)?;
    launch(form, comm, ReduceScatter { operands, shares: Shares::even(recvbuf.size(), comm.size()) })
}

/// `MPI_Scan`.
#[inline(always)]
pub fn scan(form: Form, comm: &Communicator, sendbuf: Address, recvbuf: Data, op: &Op) -> Started {
    comm.require_intra()?;
    launch(
        form,
        comm,
        Scan { operands: operands(comm, sendbuf, recvbuf.count, recvbuf, op)?, exclusive: false },
    )
}

/// `MPI_Exscan`. The first rank needs no `recvbuf`, unless its input is there.
#[inline(always)]
pub fn exscan(form: Form, comm: &Communicator, sendbuf: Address, recvbuf: LazyData, op: &Op) -> Started {
    comm.require_intra()?;
    let (count, datatype) = recvbuf.items()?;
    let unused = comm.rank().index() == 0 && recvbuf.address().0 == 0;
    let output =
        if unused { Data::new(recvbuf.address(), 0, datatype, "recvbuf")? } else { recvbuf.get_inline()? };
    launch(form, comm, Scan { operands: operands(comm, sendbuf, count, output, op)?, exclusive: true })
}
