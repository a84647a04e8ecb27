//! One process's access to a region of a file: locking, and serving many small pieces with few calls.
//!
//! Where pieces lie close together, their whole span is read into a buffer; a write then patches the
//! buffer and writes it back. That rewrites the holes, so it is safe only if *every* write takes a lock.

use std::sync::Arc;

use tutti_datatype::{Datatype, RunOrder};
use tutti_engine::Result;

use crate::filesystem::Kind;
use crate::hints::{Hint, Hints};
use crate::memory::{Memory, reserve};
use crate::storage::{Direction, Lock, Storage};

/// One direction of access, by one file's rules.
pub(crate) struct Access {
    pub storage: Arc<Storage>,
    pub hints: Hints,
    pub atomic: bool,
    pub is_across_nodes: bool,
    pub direction: Direction,
}

impl Access {
    fn sieves(&self) -> bool {
        match self.direction {
            Direction::Read => self.hints.switch(Hint::SieveReads).unwrap_or(true),
            Direction::Write => {
                let has_good_locks = matches!(self.storage.filesystem.kind, Kind::Local | Kind::Nfs);
                self.hints.switch(Hint::SieveWrites).unwrap_or(has_good_locks)
            }
        }
    }

    /// Skipping this many bytes takes about as long as one more call.
    fn call_cost(&self) -> usize {
        if self.storage.filesystem.kind == Kind::Local { 4 << 10 } else { 128 << 10 }
    }

    fn lock(&self, region: &Datatype) -> Result<Option<Lock<'_>>> {
        let (kind, writes) = (self.storage.filesystem.kind, self.direction == Direction::Write);
        let needed = self.atomic || kind == Kind::Nfs && self.storage.writable;
        // Dropping a lock makes many network file systems send what they have cached.
        let helps = kind == Kind::Nfs || writes && (kind == Kind::Unknown || self.sieves());
        if !(needed || helps) {
            return Ok(None);
        }
        match self.storage.lock(self.direction, (region.true_lb(), region.true_extent() as usize)) {
            Ok(lock) => Ok(Some(lock)),
            Err(cause) if self.atomic => Err(self.storage.failure(cause, "lock, as atomic mode needs,")),
            Err(cause) if needed => Err(self
                .storage
                .failure(cause, "lock (set io_filesystem=parallel if its caches are coherent)")),
            // A local file system has locks, so other ranks may be sieving, and would undo a write made without one.
            Err(cause) if kind == Kind::Local && cause.raw_os_error() == Some(libc::ENOLCK) => {
                Err(self.storage.failure(cause, "lock"))
            }
            Err(_) => Ok(None),
        }
    }

    /// Moves the bytes of `region`, whose offsets are the file's, and returns how many were moved.
    pub fn run(&self, region: &Datatype, memory: &Memory) -> Result<usize> {
        if region.size() == 0 {
            return Ok(0);
        }
        let _whole = if self.atomic { self.lock(region)? } else { None };
        // On the file systems that are known, the lock itself sees to the caches.
        let flushes = self.atomic && self.is_across_nodes && self.storage.filesystem.kind == Kind::Unknown;
        if flushes {
            self.storage.refresh();
        }
        let moved = self.piece_by_piece(region, memory)?;
        if flushes {
            self.storage.sync()?;
        }
        Ok(moved)
    }

    fn piece_by_piece(&self, region: &Datatype, memory: &Memory) -> Result<usize> {
        let reads = self.direction == Direction::Read;
        if let Some(((start, length), data)) = region.contiguous_span(1).zip(memory.address_of(0)) {
            let _lock = if self.atomic { None } else { self.lock(region)? };
            // SAFETY: the memory is in one piece, and as long as the region.
            return unsafe { self.storage.transfer(self.direction, start, data, length) };
        }
        let limit = self.hints.number(if reads { Hint::SieveReadBytes } else { Hint::SieveWriteBytes });
        let disjoint = region.survey().0 == RunOrder::Disjoint;
        let (mut flat, mut image, mut done) = (Vec::new(), Vec::new(), 0);
        while let Some((start, first)) = region.segments(1, done).next() {
            let length = match memory.address_of(done) {
                Some(_) if first >= limit || done + first == region.size() => first,
                _ if disjoint => region.bytes_below(start.saturating_add_unsigned(limit)) - done,
                _ => limit.min(region.size() - done),
            };
            let cut;
            let piece = if length == region.size() {
                region
            } else {
                cut = region.slice(0, done, length)?;
                &cut
            };
            // Outside atomic mode, ranks whose regions interleave take turns piece by piece.
            let lock = if self.atomic { None } else { self.lock(piece)? };
            let sieves = self.sieves() && (reads || self.storage.readable && (self.atomic || lock.is_some()));
            let data = memory.address_of(done).map_or_else(|| reserve(&mut flat, length), Ok)?;
            let staged = memory.address_of(done).is_none();
            // SAFETY: `data` has room for the piece, in the user's memory or in `flat`, which is
            // filled before it is written out and read only as far as it was filled.
            let moved = unsafe {
                if staged && !reads {
                    memory.buf().read(done, data, length);
                }
                let runs = piece.survey().1;
                let moved = if sieves
                    && disjoint
                    && runs > 2
                    && piece.true_extent() as usize / runs <= self.call_cost()
                {
                    self.sieve(piece, data, &mut image)?
                } else {
                    self.run_by_run(piece, data)?
                };
                if staged && reads {
                    memory.buf().write(done, std::slice::from_raw_parts(data, moved));
                }
                moved
            };
            done += moved;
            if moved < length {
                break;
            }
        }
        Ok(done)
    }

    /// # Safety
    /// `data` must hold, or have room for, the bytes of `piece`.
    unsafe fn run_by_run(&self, piece: &Datatype, data: *mut u8) -> Result<usize> {
        let mut done = 0;
        for (offset, length) in piece.segments(1, 0) {
            // SAFETY: the runs add up to the piece.
            let moved = unsafe { self.storage.transfer(self.direction, offset, data.add(done), length) }?;
            done += moved;
            if moved < length {
                break;
            }
        }
        Ok(done)
    }

    /// # Safety
    /// As for `run_by_run`.
    unsafe fn sieve(&self, piece: &Datatype, data: *mut u8, image: &mut Vec<u8>) -> Result<usize> {
        let (start, span) = (piece.true_lb(), piece.true_extent() as usize);
        let image = reserve(image, span)?;
        let origin = image.wrapping_offset(-start);
        // SAFETY: the image has room for the piece's span, and only what was read or zeroed is used.
        unsafe {
            let present = self.storage.transfer(Direction::Read, start, image, span)?;
            if self.direction == Direction::Read {
                let length = piece.bytes_below(start + present as isize);
                piece.pack(origin, 1, 0, data, length);
                return Ok(length);
            }
            image.add(present).write_bytes(0, span - present);
            piece.unpack(origin, 1, 0, data, piece.size());
            self.storage.transfer(Direction::Write, start, image, span).map(|_| piece.size())
        }
    }
}
