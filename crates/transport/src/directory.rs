//! The peer table: every process that this one may talk to, keyed by job and rank. It grows.

use std::collections::HashMap;
use std::sync::Mutex;

use tutti_os::secret::Secret;
use tutti_os::sync::lock;

use crate::{Error, NodeMap, Result};

/// This process's number for a peer. Within its own job that is the peer's rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct PeerId(pub u32);

impl PeerId {
    /// The number, for indexing.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A name for a process that means the same everywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    /// The job's random id.
    pub job: [u8; 16],
    /// The rank in that job.
    pub rank: u32,
}

impl Identity {
    /// The length of [`Identity::to_bytes`].
    pub const BYTES: usize = 20;

    /// The form that is sent.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let rank = self.rank.to_le_bytes();
        std::array::from_fn(|i| if i < 16 { self.job[i] } else { rank[i - 16] })
    }

    /// Reads what [`Identity::to_bytes`] wrote.
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let rank = u32::from_le_bytes(std::array::from_fn(|i| bytes[16 + i]));
        Self { job: std::array::from_fn(|i| bytes[i]), rank }
    }
}

/// Looks up what a rank of this job published under a key.
pub type Lookup = Box<dyn Fn(u32, &str) -> Result<Vec<u8>> + Send + Sync>;

/// This process's place in its job.
pub struct Member {
    /// Who it is.
    pub identity: Identity,
    /// The node of each rank of the job.
    pub nodes: NodeMap,
    /// The job's secret.
    pub secret: Secret,
    /// The launcher's store.
    pub lookup: Lookup,
}

/// What it takes to reach a process of another job.
#[derive(Clone, Debug)]
pub struct PeerAddress {
    /// Who it is.
    pub identity: Identity,
    /// Whether it may be on this node. The handshake decides.
    pub nearby: bool,
    /// What it published, by key.
    pub addresses: Vec<(String, Vec<u8>)>,
}

#[derive(Default)]
struct OtherJobs {
    addresses: Vec<PeerAddress>,
    ids: HashMap<Identity, PeerId>,
    secrets: HashMap<[u8; 16], Secret>,
}

/// The peer table.
pub struct Directory {
    member: Member,
    on_node: Vec<PeerId>,
    other_jobs: Mutex<OtherJobs>,
}

impl Directory {
    /// A table that holds `member`'s job.
    pub fn new(member: Member) -> Self {
        let on_node = member.nodes.ranks_beside(member.identity.rank).into_iter().map(PeerId).collect();
        Self { member, on_node, other_jobs: Mutex::default() }
    }

    /// This process.
    pub fn me(&self) -> PeerId {
        PeerId(self.member.identity.rank)
    }

    /// How many ranks this process's job has.
    pub fn job_size(&self) -> usize {
        self.member.nodes.size() as usize
    }

    /// The node of a peer in this job.
    pub fn node(&self, peer: PeerId) -> Option<u32> {
        self.member.nodes.node(peer.0)
    }

    /// How many of the job's ranks are on this node.
    pub fn ranks_on_node(&self) -> usize {
        self.on_node.len()
    }

    /// Those ranks, in order.
    pub fn on_node(&self) -> &[PeerId] {
        &self.on_node
    }

    /// The nodes of all of the job's ranks.
    pub fn node_map(&self) -> &NodeMap {
        &self.member.nodes
    }

    fn in_other_job<R>(&self, peer: PeerId, read: impl FnOnce(&PeerAddress) -> R) -> Option<R> {
        let index = peer.index().checked_sub(self.job_size())?;
        Some(read(&lock(&self.other_jobs).addresses[index]))
    }

    /// Whether `peer` belongs to another job.
    pub fn is_in_other_job(&self, peer: PeerId) -> bool {
        peer.index() >= self.job_size()
    }

    /// The processes of other jobs that this one has heard of.
    pub fn other_jobs(&self) -> impl Iterator<Item = PeerId> + use<> {
        (self.job_size()..self.job_size() + lock(&self.other_jobs).addresses.len())
            .map(|index| PeerId(index as u32))
    }

    /// Whether `peer` is said to be on this node.
    pub fn is_nearby(&self, peer: PeerId) -> bool {
        self.in_other_job(peer, |address| address.nearby)
            .unwrap_or_else(|| self.node(peer) == self.node(self.me()))
    }

    /// The name of `peer` that others understand.
    pub fn identity(&self, peer: PeerId) -> Identity {
        self.in_other_job(peer, |address| address.identity)
            .unwrap_or(Identity { rank: peer.0, ..self.member.identity })
    }

    /// This process's number for `identity`, which it is given now if it had none.
    pub fn intern(&self, identity: Identity) -> PeerId {
        if identity.job == self.member.identity.job && (identity.rank as usize) < self.job_size() {
            return PeerId(identity.rank);
        }
        let OtherJobs { addresses, ids, .. } = &mut *lock(&self.other_jobs);
        *ids.entry(identity).or_insert_with(|| {
            addresses.push(PeerAddress { identity, nearby: true, addresses: Vec::new() });
            PeerId((self.job_size() + addresses.len() - 1) as u32)
        })
    }

    /// Learns how to reach a process of another job.
    pub fn introduce(&self, address: PeerAddress) -> PeerId {
        let peer = self.intern(address.identity);
        if let Some(index) = peer.index().checked_sub(self.job_size()) {
            lock(&self.other_jobs).addresses[index] = address;
        }
        peer
    }

    /// Sets the secret that connections with `job` prove, in place of this job's own.
    pub fn trust(&self, job: [u8; 16], secret: Secret) {
        if job != self.member.identity.job {
            lock(&self.other_jobs).secrets.insert(job, secret);
        }
    }

    /// The secret that connections with `job` prove.
    pub fn secret(&self, job: [u8; 16]) -> Secret {
        lock(&self.other_jobs).secrets.get(&job).unwrap_or(&self.member.secret).clone()
    }

    /// What `peer` published under `key`. Within the job it comes from a table on this node.
    pub fn address(&self, peer: PeerId, key: &str) -> Result<Vec<u8>> {
        let find = |address: &PeerAddress| {
            address.addresses.iter().find(|(name, _)| name == key).map(|(_, value)| value.clone())
        };
        match self.in_other_job(peer, find) {
            Some(found) => {
                found.ok_or_else(|| Error(format!("{} has no {key} address", self.describe(peer))))
            }
            None => (self.member.lookup)(peer.0, key),
        }
    }

    /// `peer` in words, for messages.
    pub fn describe(&self, peer: PeerId) -> String {
        self.in_other_job(peer, |address| format!("rank {} of another job", address.identity.rank))
            .unwrap_or_else(|| format!("rank {}", peer.0))
    }
}
