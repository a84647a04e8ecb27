//! The operations that are timed: sums of doubles, with rank 0 as the root.

use tutti_datatype::{Builtin, Predefined};
use tutti_engine::coll::{
    Allgather, Allreduce, Alltoall, Barrier, Bcast, Blocks, Gather, Operands, Operator, Reduce,
    ReduceScatter, Root, Scan, Scatter, Shares,
};
use tutti_engine::{Buf, Comm, Rank};

use crate::events::Time;
use crate::memory::Nowhere;
use crate::ranks::Job;

pub const COLLECTIVES: [&str; 10] = [
    "barrier",
    "bcast",
    "reduce",
    "allreduce",
    "scan",
    "gather",
    "scatter",
    "allgather",
    "alltoall",
    "reduce_scatter",
];

pub const ITEM: usize = size_of::<f64>();
/// No rank passes a longer buffer.
const LONGEST: usize = 16 << 20;

/// The lengths at which a collective is timed. If it has a block for each rank, they are those of one block.
pub fn lengths(collective: &str, ranks: usize) -> Vec<usize> {
    let longest = match collective {
        "barrier" => return vec![0],
        "bcast" | "reduce" | "allreduce" | "scan" => LONGEST,
        _ => LONGEST / ranks / ITEM * ITEM,
    };
    let shorter =
        std::iter::successors(Some(ITEM), |len| Some(8 * len)).take_while(|&len| 2 * len <= longest);
    shorter.chain([longest]).collect()
}

fn call(collective: &str, len: usize, comm: &Comm, nowhere: &Nowhere) -> tutti_engine::Result<()> {
    let (size, root, is_root) = (comm.size(), Root::Rank(Rank(0)), comm.rank() == Rank(0));
    let blocks = || Blocks::Even { whole: nowhere.buf(size * len), each: len };
    let (own, all) = (Some(nowhere.buf(len)), if is_root { blocks() } else { Blocks::NONE });
    let operands = |input: usize, has_output: bool| Operands {
        input: nowhere.buf(input),
        output: if has_output { nowhere.buf(len) } else { Buf::EMPTY },
        operator: Operator::Kernel(Builtin::Sum.kernel(Predefined::Double.datatype()).expect("doubles add")),
    };
    match collective {
        "barrier" => comm.perform(&Barrier),
        "bcast" => comm.perform(&Bcast { buf: nowhere.buf(len), root }),
        "reduce" => comm.perform(&Reduce { operands: operands(len, is_root), root }),
        "allreduce" => comm.perform(&Allreduce(operands(len, true))),
        "scan" => comm.perform(&Scan { operands: operands(len, true), exclusive: false }),
        "gather" => comm.perform(&Gather { own, all, root, even: true }),
        "scatter" => comm.perform(&Scatter { own, all, root, even: true }),
        "allgather" => comm.perform(&Allgather { own, all: blocks() }),
        "alltoall" => comm.perform(&Alltoall { send: Some(blocks()), receive: blocks() }),
        "reduce_scatter" => comm.perform(&ReduceScatter {
            operands: operands(size * len, true),
            shares: Shares::even(len, size),
        }),
        _ => unreachable!("only those in the list are asked for"),
    }
}

/// How long Tutti takes.
pub fn time(job: &mut Job, collective: &'static str, len: usize) -> Time {
    job.time(move |comm, nowhere| call(collective, len, comm, nowhere).expect("the arguments are valid"))
}
