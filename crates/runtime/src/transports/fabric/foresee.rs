//! The probe of a job across hosts, without the job.

use std::sync::Arc;

use tutti_params::Registry;
use tutti_pmi::{Job, Singleton};
use tutti_transport::{Directory, Error, Identity, Member};

use super::{Attempt, Outcome, PROBED};

/// The provider of libfabric that this host would use to reach another, if any, or why it could not.
pub fn foresee_fabric(registry: &Arc<Registry>, is_required: bool) -> Outcome {
    let job: Arc<dyn Job> = Arc::new(Singleton::new().map_err(|cause| Error(cause.0))?);
    let store = Arc::clone(&job);
    let directory = Arc::new(Directory::new(Member {
        identity: Identity { job: job.info().id, rank: 0 },
        nodes: tutti_transport::NodeMap::new(&[0, 1]),
        secret: job.info().secret.clone(),
        lookup: Box::new(move |rank, key| store.get(rank, key).map_err(|cause| Error(cause.0))),
    }));
    let attempt = Attempt {
        network: &tutti_transport::ofi::NETWORK,
        registry: Arc::clone(registry),
        directory,
        job,
        is_required,
    };
    attempt
        .probe()
        .and_then(|()| attempt.job.fence().map_err(|cause| Error(cause.0)))
        .and_then(|()| attempt.get(0, PROBED))
}
