//! Communicator constructors. Most send nothing, since every member can derive the new identity by itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{Buf, Channel, Comm, Context, Engine, Group, LeaderLink, Rank, Result, Tag, error};

/// How many communicators this process has made with constructors that only their members call.
pub(crate) type Foundings = AtomicU64;

/// The members of `group`, in a form that means the same in every job.
pub(crate) fn roster(engine: &Engine, group: &Group) -> Vec<u8> {
    group.members().iter().flat_map(|&peer| engine.directory().identity(peer).to_bytes()).collect()
}

/// A shard on which all who share `identity` agree.
pub(crate) fn shard_of(identity: Context) -> usize {
    usize::from(identity.0[1] as u8)
}

/// How the leader of one group reaches that of another.
pub struct Bridge {
    channel: Channel,
    leader: Rank,
    tag: Tag,
}

impl Bridge {
    /// To the rank `leader` of `comm`. Its messages never meet the user's.
    pub fn new(comm: &Channel, leader: Rank, tag: Tag) -> Result<Self> {
        comm.peers().member(leader).map_err(|error| error!(Rank, "remote_leader: {}", error.cause()))?;
        if tag > Tag::MAX {
            return Err(error!(Tag, "tag is {tag}, but must be 0 to {}", Tag::MAX));
        }
        Ok(Self { channel: comm.with_context(comm.context().derive(&[b"bridge"])), leader, tag })
    }

    async fn swap_into(&self, ours: &[u8], theirs: &mut [u8]) -> Result<()> {
        // SAFETY: both are borrowed for as long as this future, whose operations end before it does.
        let (ours, theirs) =
            unsafe { (Buf::bytes(ours.as_ptr(), ours.len()), Buf::bytes(theirs.as_mut_ptr(), theirs.len())) };
        let arrival = self.channel.recv_async(&theirs, self.leader, self.tag);
        self.channel.send_async(&ours, self.leader, self.tag).await?;
        arrival.await.map(drop)
    }
}

impl LeaderLink for Bridge {
    async fn swap(&self, ours: &[u8]) -> Result<Vec<u8>> {
        let mut len = (ours.len() as u64).to_le_bytes();
        self.swap_into(&len.clone(), &mut len).await?;
        let mut theirs = vec![0; u64::from_le_bytes(len) as usize];
        self.swap_into(ours, &mut theirs).await?;
        Ok(theirs)
    }
}

impl Comm {
    fn has_me(&self, group: &Group) -> bool {
        group.rank_of(self.engine().directory().me()).is_some()
    }

    /// Fails if this is an intercommunicator.
    pub fn require_intra(&self) -> Result<()> {
        match self.remote_group() {
            None => Ok(()),
            Some(_) => {
                Err(error!(Comm, "the communicator is an intercommunicator, which this call does not take"))
            }
        }
    }

    fn require_subgroup(&self, group: &Group) -> Result<()> {
        if group.is_within(self.group()) {
            return Ok(());
        }
        Err(error!(Group, "group has processes that are not in the communicator"))
    }

    /// The next child of an intracommunicator, over `group`, if that has this process. Other ranks may give other
    /// groups, which share no member with it.
    pub(crate) fn subset(&self, group: Group) -> Option<Arc<Self>> {
        let (identity, shard) = self.next_child();
        let first = self.engine().directory().identity(group.get(Rank(0))?).to_bytes();
        self.has_me(&group).then(|| Self::new(self.engine(), identity.derive(&[&first]), shard, group, None))
    }

    /// `MPI_Comm_split`. There is no `color` for `MPI_UNDEFINED`.
    pub async fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Arc<Self>>> {
        self.split_by_hash(color.map(u64::from), key).await
    }

    /// As [`Comm::split`], with colors of 63 bits, so that they can be hashes.
    pub async fn split_by_hash(&self, color: Option<u64>, key: i32) -> Result<Option<Arc<Self>>> {
        let choice = [color.map_or(-1, |color| color as i64 & i64::MAX), key.into()];
        let alike = |group: &Group, choices: Vec<[i64; 2]>| -> Group {
            let all = choices.into_iter().zip(group.members().iter().copied());
            let mut members: Vec<_> =
                all.filter(|([color, _], _)| *color >= 0 && *color == choice[0]).collect();
            members.sort_by_key(|&([_, key], _)| key);
            members.into_iter().map(|(_, peer)| peer).collect()
        };
        let peers = alike(self.peers(), self.allgather_integers(choice).await?);
        if self.remote_group().is_none() {
            return Ok(self.subset(peers));
        }
        let local = alike(self.group(), self.own_side().allgather_integers(choice).await?);
        let (identity, shard) = self.next_child();
        let identity = identity.derive(&[&choice[0].to_le_bytes()]);
        Ok((peers.size() > 0).then(|| Self::new(self.engine(), identity, shard, local, Some(peers))))
    }

    /// A new intracommunicator over this process's own group. Both groups of an intercommunicator call this.
    pub fn own_side(&self) -> Arc<Self> {
        self.subset(self.group().clone()).expect("a communicator's own group has this process")
    }

    /// `MPI_Comm_create`.
    pub async fn create(&self, group: &Group) -> Result<Option<Arc<Self>>> {
        self.require_subgroup(group)?;
        if self.remote_group().is_none() {
            return Ok(self.subset(group.clone()));
        }
        let rank = group.rank_of(self.engine().directory().me());
        self.split(rank.map(|_| 0), rank.map_or(0, |rank| rank.0 as i32)).await
    }

    /// `MPI_Comm_create_group`. Only the members of `group` need call it.
    pub async fn create_group(&self, group: &Group, tag: Tag) -> Result<Option<Arc<Self>>> {
        self.require_intra()?;
        self.require_subgroup(group)?;
        if tag > Tag::MAX {
            return Err(error!(Tag, "tag is {tag}, but must be 0 to {}", Tag::MAX));
        }
        self.found(self.context(), &tag.0.to_le_bytes(), group).await
    }

    /// `MPI_Comm_create_from_group`. This communicator only counts the calls, so a process must always use the same
    /// one: its first [`Comm::own`].
    pub async fn create_from_group(&self, group: &Group, tag: &str) -> Result<Option<Arc<Self>>> {
        self.found(Context::ROOT, tag.as_bytes(), group).await
    }

    /// The group's first member numbers the communicator and tells the others, so nothing is kept for the tag. Calls
    /// with one tag and group use one context for that, on which their messages stay in order.
    async fn found(&self, parent: Context, tag: &[u8], group: &Group) -> Result<Option<Arc<Self>>> {
        if !self.has_me(group) {
            return Ok(None);
        }
        let over = |identity| Self::new(self.engine(), identity, shard_of(identity), group.clone(), None);
        let name = parent.derive(&[b"group", tag, &roster(self.engine(), group)]);
        let [number] =
            over(name).bcast_integers([self.foundings.fetch_add(1, Relaxed) as i64], Rank(0)).await?;
        Ok(Some(over(name.derive(&[b"number", &number.to_le_bytes()]))))
    }

    /// `MPI_Intercomm_create_from_groups`, on the communicator of [`Comm::create_from_group`]. Each side is a group
    /// and the rank of its leader. Only the local leader calls `remote`.
    pub async fn intercomm_from_groups(
        &self,
        (group, leader): (&Group, Rank),
        remote: impl FnOnce() -> Result<(Group, Rank)>,
        tag: &str,
    ) -> Result<Arc<Self>> {
        let local = self.create_from_group(group, tag).await?;
        let local = local.ok_or_else(|| error!(Group, "local_group does not have this process"))?;
        let bridge = || {
            let ((group, leader), directory) = (remote()?, self.engine().directory());
            let other =
                group.member(leader).map_err(|error| error!(Rank, "remote_leader: {}", error.cause()))?;
            let mut pair = [directory.me(), other];
            pair.sort_by_key(|&peer| directory.identity(peer));
            let me = usize::from(pair[0] != directory.me());
            let pair = pair.into_iter().collect();
            let context = Context::ROOT.derive(&[b"leaders", tag.as_bytes(), &roster(self.engine(), &pair)]);
            Bridge::new(
                &Channel::new(self.engine(), 0, context, Rank::from(me), pair),
                Rank::from(1 - me),
                Tag(0),
            )
        };
        local.intercomm_create(leader, bridge).await
    }

    /// `MPI_Intercomm_merge`.
    pub async fn merge(&self, high: bool) -> Result<Arc<Self>> {
        let remote =
            self.remote_group().ok_or_else(|| error!(Comm, "intercomm is not an intercommunicator"))?;
        let [remote_high] = self.allreduce_integers([high.into()], tutti_datatype::Builtin::Max).await?;
        let first = |group: &Group| self.engine().directory().identity(group.members()[0]);
        let ours_first = (high, first(self.group())) < (remote_high != 0, first(remote));
        let group = if ours_first { self.group().union(remote) } else { remote.union(self.group()) };
        let (identity, shard) = self.next_child();
        Ok(Self::new(self.engine(), identity, shard, group, None))
    }
}
