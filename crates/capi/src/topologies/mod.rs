//! Topologies and neighbourhood collectives.

pub mod cartesian;
pub mod graphs;
pub mod neighbours;

use std::sync::Arc;

pub use tutti_engine::topology::Topology;
use tutti_engine::{Comm, Result, error};

use crate::abi::constants::Topology as Shape;
use crate::communicators::Communicator;
use crate::handle::Handle;

fn topology(comm: &Communicator) -> Result<&Topology> {
    comm.topology.as_deref().ok_or_else(|| error!(Topology, "comm has no topology"))
}

fn child(parent: &Communicator, comm: Arc<Comm>, topology: Topology) -> Handle<Communicator> {
    Communicator { topology: Some(Arc::new(topology)), ..parent.child(comm) }.handle()
}

/// `MPI_Topo_test`.
pub fn topo_test(comm: &Communicator) -> Result<Option<Shape>> {
    Ok(comm.topology.as_deref().map(|topology| match topology {
        Topology::Cartesian(_) => Shape::Cart,
        Topology::Graph(_) => Shape::Graph,
        Topology::Distributed(_) => Shape::DistGraph,
    }))
}
