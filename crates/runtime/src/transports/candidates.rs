//! The libraries for fabrics that the settings allow.

use tutti_params::{ENCRYPT, Registry, Selection};
use tutti_transport::fabric::Network;
use tutti_transport::{Error, Result, ofi, ucx};

/// One of them.
pub struct Candidate {
    pub network: &'static Network,
    /// Whether a job that needs a network cannot do without it.
    pub is_required: bool,
    /// Whether such a job tries it even on one node.
    pub is_preferred: bool,
}

/// All of them, in the order in which they are tried. None can encrypt.
pub fn candidates(registry: &Registry, chosen: &Selection) -> Result<Vec<Candidate>> {
    let allowed = allowed(registry, chosen);
    if !registry.get(&ENCRYPT) {
        return Ok(allowed);
    }
    match allowed.iter().find(|it| it.is_required || it.is_preferred) {
        Some(Candidate { network, is_preferred, .. }) => Err(Error(format!(
            "{} cannot encrypt, but the setting {} asks for it, and mpi_encrypt is on. Only TCP can: drop one of the two",
            network.library,
            if *is_preferred { "pml" } else { "btl" }
        ))),
        None => Ok(Vec::new()),
    }
}

fn allowed(registry: &Registry, chosen: &Selection) -> Vec<Candidate> {
    let (has_ofi, has_tcp) = (chosen.contains("ofi"), chosen.contains("tcp"));
    let prefers_ucx = ucx::pml_names_ucx(registry) == Some(true);
    // Scripts for Open MPI say `--mca pml ucx --mca btl self`, since there `btl` has no say in UCX.
    let lists_no_network =
        !has_ofi && !has_tcp && ["self", "sm"].iter().any(|name| chosen.was_requested(name));
    let ucx = (chosen.contains("ucx") || (prefers_ucx && lists_no_network)).then(|| Candidate {
        network: &ucx::NETWORK,
        is_required: chosen.was_requested("ucx") || (!has_ofi && !has_tcp),
        is_preferred: prefers_ucx,
    });
    let ofi = has_ofi.then(|| Candidate {
        network: &ofi::NETWORK,
        is_required: chosen.was_requested("ofi") || !has_tcp,
        is_preferred: false,
    });
    ucx.into_iter().chain(ofi).collect()
}
