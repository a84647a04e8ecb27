//! The seeded random program, for many steps in every setup.

use std::path::Path;

use anyhow::Result;
use tutti_harness::random::{self, SETUPS, SM, Setup};
use tutti_harness::{Rig, programs_folder};
use tutti_workbench::{Abi, Run};

use super::case::{Case, Context, Suite, Tally};

pub const SUITE: Suite =
    Suite { name: "random", abis: &Abi::ALL, usual_abis: &[Abi::Mpich], fetch: programs, cases };

const SEEDS_PER_SETUP: u64 = 20;

/// The folder of the test programs, if this machine can make the namespaces that they run in.
pub fn programs() -> Result<std::path::PathBuf> {
    Run::new("true").under(Rig::Loopback.command()).output().map(|_| programs_folder())
}

fn cases(context: &Context, _: &Path) -> Result<Vec<Case>> {
    let program = random::program().build_in(context.tree, context.abi);
    let (first, steps) = (context.options.seed.unwrap_or(1), if context.is_quick() { 100 } else { 1000 });
    let setups = if context.fabric.is_some() { &[Setup { name: "fabric", ..SM }] } else { SETUPS };
    let mut cases = Vec::new();
    for seed in first..first + SEEDS_PER_SETUP {
        // Sizes of two, of odd numbers, and past the limit of the flat collectives take different algorithms.
        let ranks = [4, 2, 3, 5, 8, 2, 7, 3, 18][seed as usize % 9];
        let threads = if seed % 2 == 0 { 4 } else { 1 };
        let arguments = format!("--seed {seed} --steps {} --threads {threads}", steps * 2 / ranks);
        for setup in setups {
            let run = setup.apply(context.mpirun(ranks)).arg(&program).words(&arguments);
            let case = context.case(format!("random/{}", setup.name), format!("-n {ranks} {arguments}"), run);
            cases.push(Case {
                limit: 900,
                judge: |outcome| random::judge(outcome).map(|()| Tally::ONE),
                ..case
            });
        }
    }
    Ok(cases)
}
