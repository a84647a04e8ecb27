//! What crosses the network on 4 nodes of 4 ranks, which lie in blocks or are dealt round the nodes.

use tutti_datatype::{Builtin, Datatype, Predefined};
use tutti_mpi_engine::coll::{
    Allgather, Allreduce, Alltoall, Barrier, Bcast, Blocks, Costs, Gather, Level, Operands, Operator, Reduce,
    ReduceScatter, Root, Scan, Scatter, Shares,
};
use tutti_mpi_engine::sim::Simulation;
use tutti_mpi_engine::{Buf, Comm, Rank, Result};
use tutti_transport::Limits;

use crate::levels::place;

const RANKS: usize = 16;
const ROOT: Root = Root::Rank(Rank(6));
/// Each collective, with the fewest blocks that must cross the network.
const LEAST: [(&str, usize); 15] = [
    ("barrier", 0),
    ("bcast", 3),
    ("reduce", 3),
    ("allreduce", 6),
    ("reduce_scatter", 48),
    ("scan", 3),
    ("exscan", 3),
    ("gather", 12),
    ("gatherv", 12),
    ("scatter", 12),
    ("scatterv", 12),
    ("allgather", 48),
    ("allgatherv", 48),
    ("alltoall", 192),
    ("alltoallv", 192),
];

async fn run(world: &Comm, name: &str, each: usize) -> Result<()> {
    let mut memory = vec![0u8; 2 * RANKS * each];
    // SAFETY: the memory outlives the operation, which is awaited here.
    let both = unsafe { Buf::bytes(memory.as_mut_ptr(), memory.len()) };
    let [send, receive] = [0, 1].map(|half| both.part(half * RANKS * each, RANKS * each));
    let (even, own) = (!name.ends_with('v'), Some(send.part(0, each)));
    let blocks = |whole: &Buf| match even {
        true => Blocks::Even { whole: whole.clone(), each },
        false => Blocks::Listed((0..RANKS).map(|rank| whole.part(rank * each, each)).collect()),
    };
    let (all, is_root) = (blocks(&receive), Root::Rank(world.rank()) == ROOT);
    let rooted = if is_root { all.clone() } else { Blocks::NONE };
    let operator = Operator::Kernel(Builtin::Sum.kernel(Datatype::predefined(Predefined::Int64)).unwrap());
    let operands = Operands { input: send.part(0, each), output: receive.part(0, each), operator };
    match name.trim_end_matches('v') {
        "barrier" => world.run(&Barrier).await,
        "bcast" => world.run(&Bcast { buf: operands.input, root: ROOT }).await,
        "reduce" => world.run(&Reduce { operands, root: ROOT }).await,
        "allreduce" => world.run(&Allreduce(operands)).await,
        "reduce_scatter" => {
            let operands = Operands { input: send, ..operands };
            world.run(&ReduceScatter { operands, shares: Shares::even(each, RANKS) }).await
        }
        "scan" | "exscan" => world.run(&Scan { operands, exclusive: name == "exscan" }).await,
        "gather" => world.run(&Gather { own, all: rooted, root: ROOT, even }).await,
        "scatter" => world.run(&Scatter { own, all: rooted, root: ROOT, even }).await,
        "allgather" => world.run(&Allgather { own, all }).await,
        _ => world.run(&Alltoall { send: Some(blocks(&send)), receive: all }).await,
    }
}

/// The messages and bytes that this rank has sent to other nodes.
fn sent_away(world: &Comm) -> [u64; 2] {
    let (directory, statistics) = (world.engine().directory(), world.engine().statistics());
    let away = statistics.sent.iter().filter(|sent| !directory.is_nearby(sent.0));
    away.fold([0, 0], |[messages, bytes], sent| [messages + sent.2.messages, bytes + sent.2.bytes])
}

#[test]
fn the_bytes_are_near_the_least_and_short_operations_take_few_messages() {
    let mut failures = Vec::new();
    for (stride, network) in [
        (1, Costs::CLUSTER.link(Level::Network)),
        (4, Costs::CLUSTER.link(Level::Network)),
        (1, Costs::TCP),
        (4, Costs::TCP),
    ] {
        let mut simulation = place(Simulation { remote: None, ..Simulation::new(1, 0) }, "4x4", stride);
        simulation.limits = Limits::new(1 << 20, 1 << 20, 1 << 20);
        simulation.costs.links[Level::Network as usize] = network;
        let cases = || {
            [8, 64, 512, 4 << 10, 32 << 10, 256 << 10]
                .into_iter()
                .flat_map(|each| LEAST.map(|case| (case, each)))
        };
        let counts = simulation.run(async |world| {
            let mut counts = vec![sent_away(&world)];
            for ((name, _), each) in cases() {
                run(&world, name, each).await.unwrap();
                counts.push(sent_away(&world));
            }
            counts
        });
        for (index, ((name, least), each)) in cases().enumerate() {
            let [messages, bytes] =
                [0, 1].map(|it| counts.iter().map(|rank| rank[index + 1][it] - rank[index][it]).sum::<u64>());
            // Dealt out, every rank of a scan but the first needs a sum of its own from another node.
            let least = each * if stride > 1 && name.ends_with("scan") { RANKS - 1 } else { least };
            let is_short = each <= 64;
            if (is_short && messages > 16) || (!is_short && 10 * bytes > 14 * least as u64) {
                failures.push(format!(
                    "{name} of {each}, stride {stride}: {messages} messages, {bytes} bytes for {least}"
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
