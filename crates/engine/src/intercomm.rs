//! How two groups become an intercommunicator. They may be of different jobs, whose processes then exchange addresses.

use std::sync::Arc;

use tutti_transport::Identity;

use crate::construct::{roster, shard_of};
use crate::{Class, Comm, Context, Engine, Error, Group, Rank, Result, error};

/// How the leader of one group talks to that of another.
pub trait LeaderLink {
    /// Swaps `ours` for what the other leader has.
    fn swap(&self, ours: &[u8]) -> impl Future<Output = Result<Vec<u8>>>;
}

/// Encodes and reads the addresses by which processes of different jobs reach each other.
pub trait AddressExchange: Send + Sync {
    /// This process's address, with its networks if it must be reached from `afar`. Addresses can be joined end to end.
    fn own_address(&self, afar: bool) -> Vec<u8>;

    /// Learns how to reach the owners of `addresses`. Returns whether shared memory joins them all.
    fn admit(&self, addresses: &[u8]) -> Result<bool>;
}

impl Engine {
    /// Lets this engine's communicators meet those of other jobs. Only the first call counts.
    pub fn set_address_exchange(&self, address_exchange: Box<dyn AddressExchange>) {
        self.address_exchange.get_or_init(|| address_exchange);
    }
}

/// The leader's result, with a last byte that is 0 for success and otherwise tells the error's class.
fn encode(result: &Result<Vec<u8>>) -> Vec<u8> {
    match result {
        Ok(bytes) => [bytes, &[0][..]].concat(),
        Err(error) => [error.cause().as_bytes(), &[error.class() as u8 + 1]].concat(),
    }
}

fn decode(mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    let class = bytes.pop().and_then(|last| Class::ALL.get(usize::from(last).checked_sub(1)?));
    match class {
        Some(&class) => Err(Error::new(class, String::from_utf8_lossy(&bytes))),
        None => Ok(bytes),
    }
}

/// One of the two groups that become an intercommunicator.
struct Side<'a, P> {
    comm: &'a Comm,
    leader: Rank,
    /// Only the leader has it.
    leader_link: Option<Result<P>>,
}

impl<P: LeaderLink> Side<'_, P> {
    /// Swaps the leader's `ours` for the other leader's. Every member gets that, or the leader's error.
    async fn swap(&self, ours: &[u8]) -> Result<Vec<u8>> {
        let heard = match &self.leader_link {
            Some(Ok(leader_link)) => leader_link.swap(ours).await,
            Some(Err(error)) => Err(error.clone()),
            None => Ok(Vec::new()),
        };
        decode(self.comm.bcast_vec(encode(&heard), self.leader).await?)
    }

    async fn exchange_addresses(&self, address_exchange: &dyn AddressExchange) -> Result<()> {
        // No network is opened until it is known that someone is out of reach without one.
        for afar in [false, true] {
            let ours = self.comm.allgather_vecs(&address_exchange.own_address(afar)).await?.concat();
            let theirs = self.swap(&ours).await?;
            if address_exchange.admit(&[ours, theirs].concat())? {
                break;
            }
        }
        // Nobody may connect to a process of the other job before that has its address.
        self.comm.barrier().await?;
        self.swap(&[]).await.map(drop)
    }
}

impl Comm {
    /// `MPI_Intercomm_create`: joins this group with another. Only the `leader` calls `leader_link`, and if that fails,
    /// so does every rank of this group.
    pub async fn intercomm_create<P: LeaderLink>(
        &self,
        leader: Rank,
        leader_link: impl FnOnce() -> Result<P>,
    ) -> Result<Arc<Self>> {
        self.require_intra()?;
        self.group().member(leader).map_err(|error| error!(Rank, "local_leader: {}", error.cause()))?;
        let (engine, ours) = (self.engine(), self.next_child().0);
        let side = Side { comm: self, leader, leader_link: (self.rank() == leader).then(leader_link) };

        let introduction = side.swap(&[&ours.to_bytes()[..], &roster(engine, self.group())].concat()).await?;
        let (&theirs, members) = introduction
            .split_first_chunk()
            .ok_or_else(|| error!(Intern, "the remote leader did not say who is in its group"))?;
        let intern = |bytes: &[u8; Identity::BYTES]| engine.directory().intern(Identity::from_bytes(*bytes));
        let remote: Group = members.as_chunks().0.iter().map(intern).collect();
        if remote.intersection(self.group()).size() > 0 {
            return Err(error!(Comm, "the local and remote groups have processes in common"));
        }

        let theirs = Context::from_bytes(theirs);
        let identity = ours.min(theirs).derive(&[b"inter", &ours.max(theirs).to_bytes()]);
        let comm = Self::new(engine, identity, shard_of(identity), self.group().clone(), Some(remote));
        if let Some(address_exchange) = engine.address_exchange.get().filter(|_| comm.spans_jobs()) {
            side.exchange_addresses(&**address_exchange).await?;
        }
        Ok(comm)
    }
}
