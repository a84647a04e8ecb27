//! Symmetric memory: which addresses are symmetric, and where each PE has the same object.
//!
//! A PE's part of the node's segment holds its heap, then its globals, then room for the node's barriers.

use std::ops::Range;
use std::sync::Arc;

use rustix::mm::{Advice, MapFlags, madvise};
use tutti_engine::{Comm, Error, Rank, Result, error};
use tutti_os::memory::{SharedMemory, page_size};
use tutti_rma::{Needs, Segment, exchange};

use crate::aligned::AlignedMapping;
use crate::globals::{self, Program};

/// The heap, and up to three runs of globals.
const AREAS: usize = 4;
/// Every PE's part starts at a multiple of this.
const PART_ALIGNMENT: usize = 2 << 20;

/// A run of symmetric addresses in this process.
#[derive(Clone, Copy, Default)]
pub struct Area {
    pub start: usize,
    pub len: usize,
    /// Where it is in a PE's part.
    pub offset: usize,
}

impl Area {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// How far into the area `len` bytes at `address` are, if it has them all.
    #[inline(always)]
    fn holds(&self, address: usize, len: usize) -> Option<usize> {
        let offset = address.wrapping_sub(self.start);
        (offset < self.len && len <= self.len - offset).then_some(offset)
    }
}

struct Peer {
    /// Where its areas start: in this process if it is `direct`, and otherwise in its own.
    starts: [usize; AREAS],
    direct: bool,
    /// Where they start in its own.
    own_starts: [usize; AREAS],
}

/// Where a PE has a symmetric object.
#[derive(Clone, Copy)]
pub enum Location {
    /// In memory that this process has mapped.
    Mapped(*mut u8),
    /// At this address in its own process.
    Remote(usize),
}

/// The node's segment as a file.
pub struct Backing {
    pub file: SharedMemory,
    /// Where all of it is mapped.
    pub whole: Range<usize>,
    /// Where this PE's part is in it.
    pub part: usize,
}

pub struct Memory {
    /// The heap comes first. Those that are not needed are empty.
    pub areas: [Area; AREAS],
    /// Every PE's heap starts at a multiple of this.
    pub alignment: usize,
    /// Where this PE sees its own heap, unless that is in its part.
    _heap: Option<AlignedMapping>,
    peers: Box<[Peer]>,
    /// There is none if this PE has no neighbour to share with.
    pub backing: Option<Backing>,
    pub segment: Arc<Segment>,
    /// Where the room for barriers is in a part.
    spare: usize,
    /// Whether all PEs run one program. Otherwise only the heap is symmetric.
    is_uniform: bool,
}

impl Memory {
    /// Makes a heap as long as any PE asks for, with `spare` bytes beside it, and shares the globals.
    ///
    /// # Safety
    /// No other thread may write the program's globals meanwhile.
    pub async unsafe fn new(comm: &Comm, heap_size: usize, spare: usize) -> Result<Self> {
        let (program, me) = (Program::of_this_process(), comm.rank());
        let requests = exchange(comm, [heap_size, program.fingerprint]).await?;
        let is_uniform = requests.iter().all(|request| request[1] == program.fingerprint);
        let heap_size = requests.iter().fold(1, |most, request| request[0].clamp(most, 1 << 60));

        let mut areas = [Area::default(); AREAS];
        let mut end = heap_size.next_multiple_of(page_size());
        areas[0].len = end;
        for (area, pages) in areas[1..].iter_mut().zip(program.globals).filter(|_| is_uniform) {
            *area = Area { start: pages.start, len: pages.len(), offset: end };
            end += area.len;
        }
        let needs = Needs { len: end + spare, alignment: PART_ALIGNMENT, ..Needs::default() };
        let mut segment = Segment::new(comm, needs).await.map_err(|cause| {
            error!(NoMem, "{} for symmetric memory; lower SHMEM_SYMMETRIC_SIZE", cause.cause())
        })?;
        let part = segment.part(me).expect("a rank has its own part");
        let (file, wanted) = (segment.take_memory(), areas[0].len.next_power_of_two().max(PART_ALIGNMENT));
        // Without the address space for a second mapping the heap stays in the part, and only large alignments fail.
        let heap =
            AlignedMapping::new(file.as_ref().map(|(file, offset)| (file, *offset)), areas[0].len, wanted)
                .ok();
        areas[0].start = heap.as_ref().map_or(part as usize, |heap| heap.start);
        // SAFETY: the part is new and has room for the areas, and the caller keeps other threads away.
        let share = |(file, offset)| unsafe { Backing::new(file, offset, part, &areas) };
        let backing = file.map(share).transpose();
        let backing =
            backing.map_err(|cause| error!(Other, "cannot share the program's globals: {cause}"))?;

        // Nobody gets past this before everyone's globals are in place.
        let starts = exchange(comm, areas.map(|area| area.start)).await?;
        let alignment =
            starts.iter().fold(wanted, |least, starts| least.min(1 << starts[0].trailing_zeros()));
        let peer = |(rank, starts): (Rank, [usize; AREAS])| {
            let direct = segment.reaches(rank);
            let mapped = segment.part(rank).filter(|_| direct && rank != me);
            Peer {
                starts: mapped.map_or(starts, |part| areas.map(|area| part as usize + area.offset)),
                direct,
                own_starts: starts,
            }
        };
        let peers = (0..).map(Rank).zip(starts).map(peer).collect();
        Ok(Self {
            areas,
            alignment,
            _heap: heap,
            peers,
            backing,
            segment: Arc::new(segment),
            spare: end,
            is_uniform,
        })
    }

    /// The spare bytes of a PE that this one reaches. They start as zeros if any other does too.
    pub fn spare_of(&self, pe: Rank) -> *mut u8 {
        self.segment.part(pe).expect("the PE is within reach").wrapping_add(self.spare)
    }

    /// The quick form of [`Memory::locate`], for what is mapped and in one of the two usual areas.
    #[inline(always)]
    pub fn mapped(&self, address: usize, len: usize, pe: usize) -> Option<*mut u8> {
        let peer = self.peers.get(pe).filter(|peer| peer.direct)?;
        let found = match self.areas[0].holds(address, len) {
            Some(offset) => peer.starts[0] + offset,
            None => peer.starts[1] + self.areas[1].holds(address, len)?,
        };
        Some(found as *mut u8)
    }

    /// The area that has `len` bytes at `address`, and how far into it they are.
    pub fn find(&self, address: usize, len: usize) -> Option<(usize, usize)> {
        self.areas.iter().enumerate().find_map(|(index, area)| Some((index, area.holds(address, len)?)))
    }

    /// Where `pe` has the `len` bytes that are at `address` here. `name` is the argument's.
    pub fn locate(&self, name: &str, address: usize, len: usize, pe: Rank) -> Result<Location> {
        let (area, offset) = self.find(address, len).ok_or_else(|| self.not_symmetric(name, address, len))?;
        let Peer { starts, direct, .. } = &self.peers[pe.index()];
        let found = starts[area] + offset;
        Ok(if *direct { Location::Mapped(found as *mut u8) } else { Location::Remote(found) })
    }

    /// Where `pe` has, in its own process, the symmetric object that is at `address` here.
    pub fn address_at(&self, address: usize, pe: Rank) -> usize {
        let (area, offset) = self.find(address, 1).expect("the address has been located");
        self.peers[pe.index()].own_starts[area] + offset
    }

    #[cold]
    fn not_symmetric(&self, name: &str, address: usize, len: usize) -> Error {
        let why = match self.find(address, 1) {
            Some((0, _)) => {
                return error!(RmaRange, "the {len} bytes at {name} run past the end of the symmetric heap");
            }
            Some(_) => {
                return error!(
                    RmaRange,
                    "the {len} bytes at {name} run past the end of the program's globals"
                );
            }
            None if self.is_uniform => {
                "only memory from shmem_malloc and the program's own global and static variables are, and not those \
                 that are const or in a shared library"
            }
            None => "the PEs run different programs, so only memory from shmem_malloc is",
        };
        error!(RmaRange, "{name} is {address:#x}, which is not a symmetric address: {why}")
    }

    /// The areas that hold globals.
    pub fn globals(&self) -> impl Iterator<Item = &Area> {
        self.areas[1..].iter().filter(|area| area.len > 0)
    }
}

impl Backing {
    /// # Safety
    /// `file` must be mapped so that `offset` is at `part`, which is as [`globals::share`] needs for each area.
    unsafe fn new(file: SharedMemory, offset: usize, part: *mut u8, areas: &[Area]) -> std::io::Result<Self> {
        let start = part as usize - offset;
        let whole = start..start + (rustix::fs::fstat(&file)?.st_size as usize).next_multiple_of(page_size());
        // SAFETY: this advice changes no contents. A core file would otherwise hold the heaps of the whole node.
        unsafe {
            let _ = madvise(whole.start as _, whole.len(), Advice::LinuxDontDump);
            let _ = madvise(areas[0].start as _, areas[0].len, Advice::LinuxDoDump);
        }
        for area in areas[1..].iter().filter(|area| area.len > 0) {
            // SAFETY: the caller's promise is the same.
            unsafe { globals::share(&area.range(), &file, offset + area.offset, part.add(area.offset)) }?;
        }
        Ok(Self { file, whole, part: offset })
    }
}

impl Drop for Memory {
    /// Makes the globals private again. They stay in the file, so nothing is copied and no thread's write is lost.
    fn drop(&mut self) {
        let Some(Backing { file, part, .. }) = &self.backing else { return };
        for area in self.globals() {
            // SAFETY: the pages keep their contents. If this fails they stay as they are, which does too.
            let _ = unsafe { globals::overlay(&area.range(), MapFlags::PRIVATE, file, part + area.offset) };
        }
        // SAFETY: the heap has ended. The globals keep the file alive, so its pages must be given back by hand.
        let _ = unsafe { madvise(self.areas[0].start as _, self.areas[0].len, Advice::LinuxRemove) };
    }
}
