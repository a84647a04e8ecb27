//! Communicators, and making one from another.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use tutti_engine::{Result, Tag, error};
use tutti_runtime::FinalizeBarrier;

use crate::Group;
use crate::messages::rank_of;
use crate::observe::Pattern;
use crate::process::{Guarded, finalize_barriers};
use crate::topology::Shape;

/// A group of ranks, and a space of messages among them. [`init`](crate::init) gives the first.
///
/// Every rank makes the same *collective* calls on it, in the same order, with buffers of matching lengths. Threads
/// may share it for messages, but take turns for collective calls, or each use a [`dup`](Self::dup).
pub struct Comm {
    pub(crate) inner: Guarded<Arc<tutti_engine::Comm>>,
    in_collective: AtomicBool,
    pub(crate) shape: Option<Shape>,
    /// What keeps its members from leaving, unless the world does.
    pub(crate) finalize_barrier: Option<Arc<FinalizeBarrier>>,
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
        Self {
            inner: Guarded::new(inner),
            in_collective: AtomicBool::new(false),
            shape: None,
            finalize_barrier: None,
        }
    }

    /// A communicator whose members wait for each other at exit. They must all call this.
    pub(crate) fn tied(inner: Arc<tutti_engine::Comm>) -> Self {
        Self { finalize_barrier: Some(finalize_barriers().add(&inner)), ..Self::new(inner) }
    }

    /// A communicator of some of this one's members.
    pub(crate) fn child(&self, inner: Arc<tutti_engine::Comm>) -> Self {
        Self { finalize_barrier: self.finalize_barrier.clone(), ..Self::new(inner) }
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
        self.together("Comm::dup", Pattern::Local, || Ok(self.child(comm.dup())))
    }

    /// A communicator of the ranks that give the same `color`, in the order of their `key`s and then of their ranks.
    /// Collective.
    pub fn split(&self, color: u32, key: i32) -> Result<Self> {
        Ok(self.split_if_any(color, key)?.expect("a rank with a color is in a part"))
    }

    /// As [`split`](Self::split). An intercommunicator gives none if its other group lacks the color.
    pub(crate) fn split_if_any(&self, color: u32, key: i32) -> Result<Option<Self>> {
        let comm = self.turn()?;
        let split = || comm.engine().block_on(comm.split(Some(color), key));
        Ok(self.together("Comm::split", Pattern::Barrier, split)?.map(|part| self.child(part)))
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
            .map(|inner| self.child(inner)))
    }

    /// The ranks.
    pub fn group(&self) -> Group {
        Group::new(self.inner.group().clone())
    }

    /// A communicator of `group`, if this rank is in it. Only its members need call this, with one `tag`.
    pub fn create_group(&self, group: &Group, tag: u32) -> Result<Option<Self>> {
        let comm = self.turn()?;
        let create = || comm.engine().block_on(comm.create_group(&group.inner, Tag(tag)));
        Ok(crate::observe::signalling("Comm::create_group", create)?.map(|inner| self.child(inner)))
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comm").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
