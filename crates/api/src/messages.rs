//! Blocking point-to-point calls.

use tutti_engine::{Error, Mode, Rank, Result, Tag, error};

use crate::data::{buf, count_in, room, zero};
use crate::observe::{self, Call};
use crate::{Comm, Data};

/// The other end of a message. A rank converts to one, and so does an `Option` of a rank, where `None` is nobody:
/// the call does nothing, as at the edge of a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// This rank.
    Rank(usize),
    /// For a receive, whoever sends.
    Any,
    /// `MPI_PROC_NULL`.
    Nobody,
}

/// Receives from whoever sends.
pub const ANY_SOURCE: Peer = Peer::Any;
/// Receives a message whatever its tag is. A message's own tag is at most `i32::MAX`.
pub const ANY_TAG: u32 = Tag::ANY.0;

impl From<usize> for Peer {
    #[inline(always)]
    fn from(rank: usize) -> Self {
        Self::Rank(rank)
    }
}

impl From<Option<usize>> for Peer {
    #[inline(always)]
    fn from(rank: Option<usize>) -> Self {
        rank.map_or(Self::Nobody, Self::Rank)
    }
}

/// Refuses what would be cut short, or taken for a wildcard. The engine checks the rest.
#[inline(always)]
pub fn rank_of(rank: usize) -> Result<Rank> {
    #[cold]
    fn too_great(rank: usize) -> Error {
        error!(Rank, "there is no rank {rank}")
    }

    if rank <= i32::MAX as usize { Ok(Rank::from(rank)) } else { Err(too_great(rank)) }
}

#[inline(always)]
pub fn peer_of(peer: impl Into<Peer>) -> Result<Rank> {
    match peer.into() {
        Peer::Rank(rank) => rank_of(rank),
        Peer::Any => Ok(Rank::ANY),
        Peer::Nobody => Ok(Rank::NULL),
    }
}

/// A rank that the engine gives, unless it is nobody's.
#[inline(always)]
pub fn somebody(rank: Rank) -> Option<usize> {
    (rank != Rank::NULL).then_some(rank.index())
}

/// What is known of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// Who sent it, unless it was received from nobody.
    pub source: Option<usize>,
    /// Its tag.
    pub tag: u32,
    /// How many items it has.
    pub count: usize,
}

impl Status {
    #[inline(always)]
    pub(crate) fn of<T: Data>(status: tutti_engine::Status) -> Result<Self> {
        Ok(Self { source: somebody(status.source), tag: status.tag.0, count: count_in::<T>(status.bytes)? })
    }
}

/// Point-to-point calls. Messages from one rank that match one receive arrive in the order in which they were sent.
impl Comm {
    /// Sends `items`. A long message may wait for its receive.
    #[inline]
    pub fn send<T: Data>(&self, items: &[T], dest: impl Into<Peer>, tag: u32) -> Result<()> {
        self.blocking().send(items, dest, tag).map(drop)
    }

    /// Sends `items`, and waits until a receive has matched them.
    pub fn ssend<T: Data>(&self, items: &[T], dest: impl Into<Peer>, tag: u32) -> Result<()> {
        self.blocking().ssend(items, dest, tag).map(drop)
    }

    /// Receives into the start of `items`. A longer message is an error, as is one that ends inside an item.
    #[inline]
    pub fn recv<T: Data>(&self, items: &mut [T], source: impl Into<Peer>, tag: u32) -> Result<Status> {
        self.blocking().recv(items, source, tag).map(|(_, status)| status)
    }

    /// Receives a message of exactly one item.
    #[inline]
    pub fn recv_one<T: Data>(&self, source: impl Into<Peer>, tag: u32) -> Result<(T, Status)> {
        let mut item = [zero()];
        match self.recv(&mut item, source, tag)? {
            Status { count: 0, .. } => Err(error!(Count, "the message is empty, but one item was expected")),
            status => Ok((item[0], status)),
        }
    }

    /// Receives a message of any length.
    pub fn recv_vec<T: Data>(&self, source: impl Into<Peer>, tag: u32) -> Result<(Vec<T>, Status)> {
        self.reserve::<T>("Comm::recv_vec", source, tag)?.take_vec("Comm::recv_vec")
    }

    /// Sends and receives at once, with one `tag`, so that ranks which all do so cannot deadlock.
    #[inline]
    pub fn sendrecv<S: Data, R: Data>(
        &self,
        send: &[S],
        dest: impl Into<Peer>,
        recv: &mut [R],
        source: impl Into<Peer>,
        tag: u32,
    ) -> Result<Status> {
        let (dest, source) = (peer_of(dest)?, peer_of(source)?);
        let (sent, len) = (send.len(), recv.len());
        let describe = |call: &mut Call| {
            self.name_in(call).receive(observe::items::<R>(len), source, Tag(tag));
            call.send(observe::items::<S>(sent), dest, Tag(tag), Some(Mode::Standard));
        };
        let exchange = || {
            // SAFETY: both are over when this returns.
            let (send, recv) = unsafe { (buf(send), room(recv)) };
            self.inner.sendrecv((&send, dest, Tag(tag)), (&recv, source, Tag(tag)))
        };
        Status::of::<R>(observe::receiving("Comm::sendrecv", describe, exchange)?)
    }

    /// Waits for a message of `T`s, and describes it without receiving it.
    pub fn probe<T: Data>(&self, source: impl Into<Peer>, tag: u32) -> Result<Status> {
        let wanted = (peer_of(source)?, Tag(tag));
        let probe = || self.inner.probe(wanted.0, wanted.1);
        Status::of::<T>(self.probing(("Comm::probe", false), wanted, probe, |&found| Some((found, None)))?)
    }

    /// As [`probe`](Self::probe), without waiting.
    pub fn try_probe<T: Data>(&self, source: impl Into<Peer>, tag: u32) -> Result<Option<Status>> {
        let wanted = (peer_of(source)?, Tag(tag));
        let probe = || self.inner.iprobe(wanted.0, wanted.1);
        self.probing(("Comm::try_probe", true), wanted, probe, |found| Some(((*found)?, None)))?
            .map(Status::of::<T>)
            .transpose()
    }
}
