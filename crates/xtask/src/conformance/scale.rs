//! Every collective in jobs of 128 ranks, on hosts whose sizes, NUMA nodes and cache groups are uneven.

use std::path::Path;

use anyhow::Result;
use tutti_harness::{Program, Rig};
use tutti_workbench::Abi;

use super::case::{Case, Context, Suite};
use super::random::programs;

pub const SUITE: Suite =
    Suite { name: "scale", abis: &Abi::ALL, usual_abis: &[Abi::Mpich], fetch: programs, cases };

const RANKS: usize = 128;
const NODE_SHAPE: &str = "1x3x8+1x2x5+1x1x3";
const PLACEMENTS: [(&str, &str); 3] = [
    ("blocks", "-H h1:67,h2:37,h3:23,h4:1"),
    ("dealt-until-full", "-H h1:67,h2:37,h3:23,h4:1 --map-by node"),
    ("dealt", "-H h1:26,h2:26,h3:26,h4:25,h5:25 --map-by node"),
];
/// Each algorithm that works in levels, with the collectives that have it.
const FORCED: [(&str, &str); 3] = [
    ("auto", ""),
    ("levels", "barrier bcast reduce allreduce reduce_scatter scan gather scatter allgather alltoall"),
    ("lanes", "bcast reduce allreduce reduce_scatter allgather"),
];

fn cases(context: &Context, _: &Path) -> Result<Vec<Case>> {
    let program = Program::new("collectives/forms.c").flags(["-O2"]).build_in(context.tree, context.abi);
    let mut cases = Vec::new();
    for (placement, options) in PLACEMENTS {
        for (algorithm, collectives) in &FORCED[..if context.is_quick() { 1 } else { FORCED.len() }] {
            let forced = collectives
                .split_whitespace()
                .map(|it| (format!("TUTTI_MCA_coll_{it}_algorithm"), algorithm));
            let run = context.mpirun(RANKS).words(options).args(["--mca", "coll_node_shape", NODE_SHAPE]);
            let run =
                run.envs(forced).env("TUTTI_MCA_launch_agent", "sh /run/agent").arg(&program).arg("1100");
            let run = run.under(Rig::ManyHosts.command());
            cases.push(Case {
                limit: 600,
                ..context.case(format!("scale/{placement}"), (*algorithm).into(), run)
            });
        }
    }
    Ok(cases)
}
