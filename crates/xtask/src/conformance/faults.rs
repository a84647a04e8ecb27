//! A small job, with each of its system calls and libfabric calls failing in turn.

use std::path::Path;

use anyhow::Result;
use tutti_harness::faults::{self, Injector};
use tutti_harness::random::{OFI_TCP, SM, TCP};
use tutti_workbench::{Abi, Outcome};

use super::case::{Case, Context, Suite, Tally};

pub const SUITE: Suite = Suite {
    name: "faults",
    abis: &Abi::ALL,
    usual_abis: &[Abi::Mpich],
    fetch: super::random::programs,
    cases,
};

/// A run that never made the failing call counts as skipped.
fn judge(outcome: &Outcome) -> Result<Tally, String> {
    faults::judge(outcome).map(|()| Tally { tests: 1, skipped: (!faults::was_injected(outcome)).into() })
}

fn cases(context: &Context, _: &Path) -> Result<Vec<Case>> {
    let injector = Injector::new(context.tree, context.abi);
    let mut faults = Vec::new();
    for setup in [SM, TCP].into_iter().filter(|setup| context.reaches(&format!("faults/{}", setup.name))) {
        faults.extend(injector.system_faults(setup));
    }
    if context.reaches(&format!("faults/{}", OFI_TCP.name)) {
        faults.extend(injector.fabric_faults());
    }
    let case = |fault: &faults::Fault| {
        let name = format!("faults/{}/{}", fault.setup.name, fault.call);
        Case { limit: 90, judge, ..context.case(name, fault.to_string(), injector.run(fault)) }
    };
    Ok(faults.iter().map(case).collect())
}
