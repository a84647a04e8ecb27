//! Starting the clocks of a node's ranks together, under a launcher that does not do so. The node's first rank decides.

use tutti_os::clock;
use tutti_pmi::{Job, Result};

const KEY: &str = "clock";

fn first_on_node(job: &dyn Job) -> u32 {
    let info = job.info();
    let node = info.nodes[info.rank as usize];
    info.nodes.iter().position(|&other| other == node).map_or(info.rank, |rank| rank as u32)
}

/// Call this before the job's first fence.
pub(crate) fn publish(job: &dyn Job) -> Result<()> {
    if first_on_node(job) == job.info().rank { job.put(KEY, &clock::origin().to_le_bytes()) } else { Ok(()) }
}

/// Call this after that fence.
pub(crate) fn adopt(job: &dyn Job) {
    // A first rank that runs an older Tutti publishes nothing, and then each rank keeps its own time.
    clock::start(|| Some(i64::from_le_bytes(job.get(first_on_node(job), KEY).ok()?.try_into().ok()?)));
}
