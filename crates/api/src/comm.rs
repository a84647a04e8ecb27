//! Communicators, and making one from another.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use tutti_engine::{Result, error};

use crate::messages::rank_of;
use crate::observe::Pattern;
use crate::process::Guarded;

/// A group of ranks, and a space of messages among them. [`init`](crate::init) gives the first.
///
/// Every rank makes the same *collective* calls on it, in the same order, with buffers of matching lengths. Threads
/// may share it for messages, but take turns for collective calls, or each use a [`dup`](Self::dup).
pub struct Comm {
    pub(crate) inner: Guarded<Arc<tutti_engine::Comm>>,
    in_collective: AtomicBool,
}

/// The right to make a collective call, which the engine lets only one thread have at a time.
pub(crate) struct Turn<'a>(&'a Comm);

impl Deref for Turn<'_> {
    type Target = Arc<tutti_engine::Comm>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0.inner
    }
}

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.in_collective.store(false, Release);
    }
}

impl Comm {
    pub(crate) fn new(inner: Arc<tutti_engine::Comm>) -> Self {
        Self { inner: Guarded::new(inner), in_collective: AtomicBool::new(false) }
    }

    #[inline(always)]
    pub(crate) fn turn(&self) -> Result<Turn<'_>> {
        if self.in_collective.swap(true, Acquire) {
            return Err(error!(
                Comm,
                "another collective call is under way here: give each thread its own `dup`"
            ));
        }
        Ok(Turn(self))
    }

    /// This process's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.inner.rank().index()
    }

    /// How many ranks there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.inner.size()
    }

    /// A communicator of the same ranks, whose messages never meet this one's. Collective.
    pub fn dup(&self) -> Result<Self> {
        let comm = self.turn()?;
        self.together("Comm::dup", Pattern::Local, || Ok(Self::new(comm.dup())))
    }

    /// A communicator of the ranks that give the same `color`, in the order of their `key`s and then of their ranks.
    /// Collective.
    pub fn split(&self, color: u32, key: i32) -> Result<Self> {
        let comm = self.turn()?;
        let part = self.together("Comm::split", Pattern::Barrier, || {
            comm.engine().block_on(comm.split(Some(color), key))
        })?;
        Ok(Self::new(part.expect("a rank with a color is in a part")))
    }

    /// A communicator of the ranks on this one's node. Collective.
    pub fn split_by_node(&self) -> Result<Self> {
        let directory = self.inner.engine().directory();
        self.split(directory.node(directory.me()).unwrap_or_default(), 0)
    }

    /// A communicator of `ranks`, in that order, if this is one of them. Collective.
    pub fn subset(&self, ranks: &[usize]) -> Result<Option<Self>> {
        let comm = self.turn()?;
        let group = comm.group().include(ranks.iter().copied().map(rank_of).collect::<Result<Vec<_>>>()?)?;
        Ok(self
            .together("Comm::subset", Pattern::Local, || comm.engine().block_on(comm.create(&group)))?
            .map(Self::new))
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comm").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
