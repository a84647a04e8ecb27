//! Puts and gets. Each has a short form for memory that is mapped here, and a full one that also explains mistakes.

use std::sync::atomic::Ordering::Release;
use std::sync::atomic::fence;

use tutti_datatype::Datatype;
use tutti_engine::one_sided::{self, Action, Endpoint, Manner, Place, copy};
use tutti_engine::{Buf, Rank, Result, error};

use crate::memory::Location;
use crate::{ContextId, Local, Pe, Update};

/// A symmetric object on some PE.
#[derive(Clone, Copy)]
pub struct Target {
    /// Whose team numbers the PEs.
    pub context: ContextId,
    /// Where this PE has the object.
    pub address: usize,
    /// The PE.
    pub pe: i32,
}

/// When an operation is done with the caller's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Completion {
    /// On return. It is under way by then, and needs no further call to take effect.
    Blocking,
    /// After the next quiet. Until then it may wait for others to share its message.
    Deferred,
}

/// How far apart the elements of a strided transfer are, in elements.
#[derive(Clone, Copy)]
pub struct Strides {
    /// The bytes in an element.
    pub element: usize,
    /// At the destination.
    pub dest: isize,
    /// At the source.
    pub source: isize,
}

impl Strides {
    /// `count` elements, `stride` apart, as a number of items and their type.
    pub(crate) fn layout(self, stride: isize, count: usize) -> Result<(usize, Datatype)> {
        if stride == 1 {
            return Ok((count.saturating_mul(self.element), Datatype::byte().clone()));
        }
        let (count, element) = (i64::try_from(count).unwrap_or(i64::MAX), self.element as i64);
        Ok((1, Datatype::hvector(count, element, (stride as i64).saturating_mul(element), Datatype::byte())?))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Put,
    Get,
}

impl Direction {
    /// The names of the symmetric argument and of the local one.
    fn names(self) -> (&'static str, &'static str) {
        if self == Self::Put { ("dest", "source") } else { ("source", "dest") }
    }

    /// The first of a pair for a put, and the second for a get, comes first.
    fn order<T>(self, first: T, second: T) -> (T, T) {
        if self == Self::Put { (first, second) } else { (second, first) }
    }
}

impl Pe {
    /// Where `len` bytes of `target` are, if a few instructions find them in this process.
    #[inline(always)]
    pub(crate) fn mapped(&self, target: Target, len: usize) -> Option<*mut u8> {
        let pe = match target.context {
            ContextId::DEFAULT => target.pe as u32 as usize,
            context => self.teams.of_context(context)?.member(target.pe)?,
        };
        self.memory.mapped(target.address, len, pe)
    }

    /// The number in the world of the PE of `target`.
    pub(crate) fn rank_of(&self, target: Target) -> Result<Rank> {
        let team = self.teams.require_context(target.context)?;
        team.member(target.pe).map(Rank::from).ok_or_else(|| team.no_member("pe", target.pe))
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        self.endpoint.as_ref().expect("there is an endpoint if any PE is out of reach")
    }

    /// Sends what has collected for `rank`, and does not wait.
    pub(crate) fn push(&self, rank: Rank) -> Result<()> {
        let request = self.endpoint().start_flush(Some(rank), one_sided::Completion::Local)?;
        request.map_or(Ok(()), |request| self.engine().free(request))
    }

    /// Puts to or gets from `rank`, which is out of reach.
    fn copy_remotely(
        &self,
        (rank, place): (Rank, &Place),
        bufs: (&Buf, &Buf),
        completion: Completion,
    ) -> Result<()> {
        let is_blocking = completion == Completion::Blocking;
        let manner = Manner { is_passive: true, is_requested: is_blocking };
        match self.endpoint().access((rank, place), Action::Copy, bufs, manner)? {
            Some(request) => self.engine().wait(request)?.outcome.into_result().map(drop),
            None if is_blocking => self.push(rank),
            None => Ok(()),
        }
    }

    /// The short form of [`Pe::put`]. It gives nothing where the full one is needed.
    #[inline(always)]
    pub fn put_mapped(&self, dest: Target, source: Local, len: usize) -> Option<()> {
        let to = self.mapped(dest, len).filter(|_| !source.pointer().is_null())?;
        // SAFETY: the symmetric bytes are mapped, and the maker of `source` vouched for the others.
        unsafe { copy(source.pointer(), to, len) };
        Some(())
    }

    /// The short form of [`Pe::get`].
    #[inline(always)]
    pub fn get_mapped(&self, dest: Local, source: Target, len: usize) -> Option<()> {
        let from = self.mapped(source, len).filter(|_| !dest.pointer().is_null())?;
        // SAFETY: as for a put.
        unsafe { copy(from, dest.pointer(), len) };
        Some(())
    }

    /// `shmem_putmem` and `shmem_putmem_nbi`.
    pub fn put(&self, dest: Target, source: Local, len: usize, completion: Completion) -> Result<()> {
        self.transfer(Direction::Put, dest, source, len, completion)
    }

    /// `shmem_getmem` and `shmem_getmem_nbi`.
    pub fn get(&self, dest: Local, source: Target, len: usize, completion: Completion) -> Result<()> {
        self.transfer(Direction::Get, source, dest, len, completion)
    }

    fn transfer(
        &self,
        direction: Direction,
        target: Target,
        own: Local,
        len: usize,
        completion: Completion,
    ) -> Result<()> {
        let (rank, (symmetric, local)) = (self.rank_of(target)?, direction.names());
        if len == 0 {
            return Ok(());
        }
        match self.memory.locate(symmetric, target.address, len, rank)? {
            Location::Mapped(theirs) => {
                let (from, to) = direction.order(own.require(local)?, theirs);
                // SAFETY: as in the short form.
                unsafe { copy(from, to, len) };
                Ok(())
            }
            Location::Remote(address) => {
                let (sent, fetched) = direction.order(own.bytes(local, len)?, Buf::EMPTY);
                self.copy_remotely((rank, &Place::bytes(address, len)), (&sent, &fetched), completion)
            }
        }
    }

    /// `shmem_iput`.
    pub fn put_strided(&self, dest: Target, source: Local, strides: Strides, count: usize) -> Result<()> {
        self.transfer_strided(Direction::Put, dest, source, strides, count)
    }

    /// `shmem_iget`.
    pub fn get_strided(&self, dest: Local, source: Target, strides: Strides, count: usize) -> Result<()> {
        self.transfer_strided(Direction::Get, source, dest, strides, count)
    }

    fn transfer_strided(
        &self,
        direction: Direction,
        target: Target,
        own: Local,
        strides: Strides,
        count: usize,
    ) -> Result<()> {
        let (rank, (symmetric, local)) = (self.rank_of(target)?, direction.names());
        let Some(steps) = count.checked_sub(1) else { return Ok(()) };
        let (element, (their_stride, own_stride)) =
            (strides.element, direction.order(strides.dest, strides.source));
        let reach = steps.saturating_mul(element).saturating_mul(their_stride.unsigned_abs());
        let below = if their_stride < 0 { reach } else { 0 };
        let lowest = target.address.saturating_sub(below);
        match self.memory.locate(symmetric, lowest, reach.saturating_add(element), rank)? {
            Location::Mapped(lowest) => {
                let (mut from, mut to) = direction.order(own.require(local)?, lowest.wrapping_add(below));
                for _ in 0..count {
                    // SAFETY: as for a put, since every symmetric element lies within what was located.
                    unsafe { copy(from, to, element) };
                    from = from.wrapping_offset(strides.source.wrapping_mul(element as isize));
                    to = to.wrapping_offset(strides.dest.wrapping_mul(element as isize));
                }
                Ok(())
            }
            Location::Remote(lowest) => {
                let (items, datatype) = strides.layout(own_stride, count)?;
                let (sent, fetched) = direction.order(own.items(local, items, &datatype)?, Buf::EMPTY);
                let (count, datatype) = strides.layout(their_stride, count)?;
                let place = Place { address: lowest + below, count, datatype: &datatype };
                self.copy_remotely((rank, &place), (&sent, &fetched), Completion::Blocking)
            }
        }
    }

    /// `shmem_putmem_signal`: a put, and then an update of the word at `signal` on the same PE.
    pub fn put_and_signal(
        &self,
        (dest, source, len): (Target, Local, usize),
        (signal, update): (usize, Update<u64>),
        completion: Completion,
    ) -> Result<()> {
        let rank = self.rank_of(dest)?;
        let location = self.locate_word("sig_addr", signal, size_of::<u64>(), rank)?;
        self.put(dest, source, len, Completion::Deferred)?;
        let is_remote = matches!(location, Location::Remote(_));
        if is_remote && self.endpoint().uses_network() {
            self.endpoint().flush(Some(rank), one_sided::Completion::Remote)?;
        }
        fence(Release);
        self.update(Target { address: signal, ..dest }, update)?;
        if is_remote && completion == Completion::Blocking {
            self.endpoint().flush(Some(rank), one_sided::Completion::Local)?;
        }
        Ok(())
    }

    /// `shmem_fence`. Frames to one PE are carried out in order, but a network's own operations are not.
    #[inline(always)]
    pub fn fence(&self) -> Result<()> {
        fence(Release);
        if self.endpoint.as_ref().is_some_and(Endpoint::uses_network) { self.flush() } else { Ok(()) }
    }

    /// A number for the symmetric `address` that is the same on every PE, and grows with it.
    pub fn symmetric_offset(&self, address: usize) -> Option<usize> {
        self.memory.find(address, 1).map(|(area, offset)| (area << 48) + offset)
    }

    /// The number in `SHMEM_TEAM_WORLD` of the PE that `target` names.
    pub fn world_number(&self, target: Target) -> Option<usize> {
        self.teams.of_context(target.context)?.translate(target.pe, &self.teams.world)
    }

    /// Whether `address` is symmetric.
    pub fn is_symmetric(&self, address: usize) -> bool {
        self.memory.find(address, 1).is_some()
    }

    /// `shmem_ptr`.
    pub fn pointer(&self, address: usize, pe: i32) -> Option<*mut u8> {
        let rank = self.teams.world.member(pe)?.into();
        match self.memory.locate("dest", address, 1, rank).ok()? {
            Location::Mapped(pointer) => Some(pointer),
            Location::Remote(_) => None,
        }
    }

    /// Where `rank` has the word of `size` bytes at `address`, which must be aligned.
    pub(crate) fn locate_word(
        &self,
        name: &str,
        address: usize,
        size: usize,
        rank: Rank,
    ) -> Result<Location> {
        let location = self.memory.locate(name, address, size, rank)?;
        if !address.is_multiple_of(size) {
            return Err(error!(
                Arg,
                "{name} is {address:#x}, which is not aligned to its type's {size} bytes"
            ));
        }
        Ok(location)
    }
}
