//! How a rank reaches a peer, for those who examine a job.

use tutti_transport::remote::RemoteLimits;
use tutti_transport::{Description, Limits, PeerId};

use crate::Engine;

/// The transport that leads to a peer.
pub struct RouteInfo {
    /// Its component's name.
    pub transport: &'static str,
    /// The sizes of its frames for that peer.
    pub limits: Limits,
    /// Those of its gets and puts, if it has any.
    pub remote: Option<RemoteLimits>,
    /// What it chose, if it had any choice.
    pub description: Option<Description>,
}

impl Engine {
    /// The route to `peer`, which is connected now if it was not. There is none to a peer that is lost.
    pub fn route_to(&self, peer: PeerId) -> Option<RouteInfo> {
        let mut shard = self.shards[0].lock();
        let (route, limits) = shard.way(peer);
        let transport = shard.endpoints.get(route)?;
        let remote = transport.remote_memory().and_then(|memory| memory.limits(peer));
        Some(RouteInfo { transport: transport.name(), limits, remote, description: transport.describe() })
    }
}
