//! How much memory there is at an address, as far as the mappings and glibc's allocator tell.
//!
//! Tutti does not replace `malloc`, so it reads the chunks' headers. Those of the main heap are found by a walk from its
//! start, since what lies before an arbitrary address may only look like a header. They are read through the kernel,
//! because another thread may shrink the heap meanwhile.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tutti_os::mappings::{self, Mapping};
use tutti_os::stack::Image;

use crate::record;

/// The smallest page. Larger ones are multiples of it.
const PAGE: usize = 4096;
/// The two words before a chunk's memory: the size of the previous chunk if that is free, and its own with flags.
const HEADER: usize = 16;
const FLAGS: usize = 7;
const PREVIOUS_IN_USE: usize = 1;
const IS_MAPPED: usize = 2;
/// Walks of the heap may make this many reads, and then one more in each interval.
const FIRST_READS: u128 = 1000;
const READ_INTERVAL: Duration = Duration::from_millis(1);
const MOST_REMEMBERED: usize = 1 << 16;

/// Why a piece of a buffer does not fit.
pub enum Shortage {
    /// The memory that can be accessed ends after this many bytes.
    Mapping(usize),
    /// It starts in this block from `malloc`.
    Allocation(Range<usize>),
}

pub struct Allocator {
    mappings: Vec<Mapping>,
    /// The process's memory, if its allocator is glibc's.
    memory: Option<File>,
    /// By a site and the start of a piece, the end that was found to fit.
    known: FxHashMap<(u32, usize), usize>,
    start: Instant,
    reads: u128,
}

impl Default for Allocator {
    fn default() -> Self {
        // SAFETY: the name is a string.
        let malloc = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"malloc".as_ptr()) };
        let is_glibc = Image::at(malloc.addr()).is_some_and(|image| {
            image.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libc"))
        });
        let memory = File::open("/proc/self/mem").ok().filter(|_| is_glibc);
        Self { mappings: Vec::new(), memory, known: FxHashMap::default(), start: Instant::now(), reads: 0 }
    }
}

/// Reads words of the process's memory, a few pages at a time.
struct Reader<'a> {
    memory: &'a File,
    start: usize,
    bytes: Vec<u8>,
    reads: &'a mut u128,
}

impl Reader<'_> {
    fn word(&mut self, address: usize) -> Option<usize> {
        if !(self.start..self.start + self.bytes.len()).contains(&address) {
            *self.reads += 1;
            self.start = address / PAGE * PAGE;
            self.bytes.resize(4 * PAGE, 0);
            let len = self.memory.read_at(&mut self.bytes, self.start as u64).unwrap_or(0);
            self.bytes.truncate(len);
        }
        Some(usize::from_ne_bytes(*self.bytes.get(address - self.start..)?.first_chunk()?))
    }

    /// The memory of the chunk in use that holds `address`, in the heap that starts at `chunk`.
    fn walk(&mut self, mut chunk: usize, address: usize) -> Option<Range<usize>> {
        loop {
            let header = self.word(chunk + 8)?;
            let size = header & !FLAGS;
            if size < 2 * HEADER || !size.is_multiple_of(HEADER) || header & FLAGS > PREVIOUS_IN_USE {
                return None;
            }
            // A chunk in use has the first word of the next one too.
            let memory = chunk + HEADER..chunk.checked_add(size)?.checked_add(8)?;
            if address < memory.end {
                return (memory.contains(&address) && self.word(memory.end)? & PREVIOUS_IN_USE != 0)
                    .then_some(memory);
            }
            chunk += size;
        }
    }

    /// The memory of the chunk that has a mapping to itself, and starts at `address`.
    fn mapped(&mut self, address: usize) -> Option<Range<usize>> {
        let chunk = address.checked_sub(HEADER).filter(|chunk| chunk.is_multiple_of(PAGE))?;
        let size = self.word(chunk + 8)?.checked_sub(IS_MAPPED)?;
        (self.word(chunk)? == 0 && size > 0 && size.is_multiple_of(PAGE))
            .then(|| address..chunk.saturating_add(size))
    }
}

impl Allocator {
    /// Why `piece`, which the call at `site` reads or `writes`, does not fit where it lies.
    pub fn shortage(&mut self, site: u32, piece: &Range<usize>, writes: bool) -> Option<Shortage> {
        let accessible =
            |known: &[Mapping]| mappings::accessible(known, piece.start, writes).min(piece.len());
        let is_within_a_page = piece.start / PAGE == (piece.end - 1) / PAGE;
        if accessible(&self.mappings) < piece.len() || !(is_within_a_page || mappings::is_mapped(piece)) {
            self.mappings = mappings::read().unwrap_or_default();
            if self.mappings.is_empty() {
                record::leave_unchecked("the lengths of buffers, since /proc cannot be read");
                return None;
            }
            let len = accessible(&self.mappings);
            if len < piece.len() {
                return Some(Shortage::Mapping(len));
            }
        }
        if self.known.get(&(site, piece.start)).is_some_and(|&end| piece.end <= end) {
            return None;
        }
        let block = self.block_at(piece.start);
        if let Some(block) = block.clone().filter(|block| block.end < piece.end) {
            return Some(Shortage::Allocation(block));
        }
        if self.known.len() >= MOST_REMEMBERED {
            self.known.clear();
        }
        self.known.insert((site, piece.start), block.map_or(usize::MAX, |block| block.end));
        None
    }

    fn block_at(&mut self, address: usize) -> Option<Range<usize>> {
        let Some(memory) = &self.memory else {
            record::leave_unchecked("buffers against their allocations, since the allocator is not glibc's");
            return None;
        };
        let may_walk = self.reads <= FIRST_READS + self.start.elapsed().as_nanos() / READ_INTERVAL.as_nanos();
        let mut reader = Reader { memory, start: 0, bytes: Vec::new(), reads: &mut self.reads };
        let mapping = self.mappings.iter().find(|mapping| mapping.range.contains(&address))?;
        if !mapping.is_heap {
            return reader.mapped(address).filter(|block| block.end <= mapping.range.end);
        }
        if !may_walk {
            record::leave_unchecked("every buffer against its allocation, since that took too long");
            return None;
        }
        reader.walk(self.mappings.iter().find(|mapping| mapping.is_heap)?.range.start, address)
    }
}
