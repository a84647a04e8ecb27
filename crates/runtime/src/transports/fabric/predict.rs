//! The probe of a job across hosts, without the job.

use std::sync::Arc;

use tutti_params::{Registry, Selection};
use tutti_pmi::{Job, Singleton};
use tutti_transport::fabric::Network;
use tutti_transport::{Directory, Error, Identity, Member, Result};

use super::{Attempt, Outcome, PROBED};
use crate::transports::{Candidate, candidates};

/// What came of trying one library.
pub struct Foreseen {
    /// Which it is.
    pub network: &'static Network,
    /// Whether the job cannot do without it.
    pub is_required: bool,
    /// What it would run on, if on anything, or why it cannot be used.
    pub provider: Result<Option<String>>,
}

/// The libraries that this host would try, in order, to reach another. It would use the last, if that has a provider.
pub fn predict_fabric(registry: &Arc<Registry>, chosen: &Selection) -> Result<Vec<Foreseen>> {
    let mut tried = Vec::new();
    for Candidate { network, is_required, .. } in candidates(registry, chosen)? {
        tried.push(Foreseen { network, is_required, provider: probe(network, registry, is_required) });
        if matches!(tried.last(), Some(Foreseen { provider: Ok(Some(_)), .. })) {
            break;
        }
    }
    Ok(tried)
}

fn probe(network: &'static Network, registry: &Arc<Registry>, is_required: bool) -> Outcome {
    let job: Arc<dyn Job> = Arc::new(Singleton::new().map_err(|cause| Error(cause.0))?);
    let store = Arc::clone(&job);
    let directory = Arc::new(Directory::new(Member {
        identity: Identity { job: job.info().id, rank: 0 },
        nodes: tutti_transport::NodeMap::new(&[0, 1]),
        secret: job.info().secret.clone(),
        lookup: Box::new(move |rank, key| store.get(rank, key).map_err(|cause| Error(cause.0))),
    }));
    let attempt = Attempt {
        network,
        registry: Arc::clone(registry),
        directory,
        job,
        is_required,
        failure: Default::default(),
    };
    attempt
        .probe()
        .and_then(|()| attempt.job.fence().map_err(|cause| Error(cause.0)))
        .and_then(|()| attempt.get(0, PROBED))
}
