//! Starting the clocks of a node's ranks together, under a launcher that does not do so. The node's first rank decides.

use tutti_os::clock;
use tutti_pmi::{Job, Result};

const KEY: &str = "clock";

/// Call this before the job's first fence.
pub(crate) fn publish(job: &dyn Job) -> Result<()> {
    if job.info().first_on_node() == job.info().rank {
        job.put(KEY, &clock::origin().to_le_bytes())
    } else {
        Ok(())
    }
}

/// Call this after that fence.
pub(crate) fn adopt(job: &dyn Job) {
    clock::start(|| {
        Some(i64::from_le_bytes(job.get(job.info().first_on_node(), KEY).ok()?.try_into().ok()?))
    });
}
