//! One process's descriptor of a file: complete reads and writes, locks, and sizes.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use rustix::fs::{Advice, FallocateFlags, OFlags};
use tutti_engine::{Error, Result};
use tutti_os::limits::Limit;

use crate::failure::{failure, retry};
use crate::filesystem::{Filesystem, Kind, is_on_lustre};
use crate::hints::{self, Info};
use crate::{Mode, lustre};

/// Which way data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file to memory.
    Read,
    /// From memory to the file.
    Write,
}

pub(crate) struct Storage {
    file: File,
    pub path: PathBuf,
    pub filesystem: Filesystem,
    /// False for a write-only file that this user may not read, whose holes cannot be read back.
    pub readable: bool,
    pub writable: bool,
    /// The descriptor owns its locks, so they do not keep this process's threads apart.
    locking: Mutex<()>,
    /// Whether this process has changed the file since it last flushed it.
    dirty: AtomicBool,
    /// What `ulimit -f` allowed when the file was opened. It does not apply to devices.
    size_limit: Option<u64>,
}

/// A range of the file, locked until this is dropped.
pub(crate) struct Lock<'a> {
    storage: &'a Storage,
    range: (isize, usize),
    _threads: MutexGuard<'a, ()>,
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // Other ranks would wait for the range for ever. If both ways fail, closing the file still releases it.
        let unlocked = self.storage.set_lock(libc::F_OFD_SETLKW, libc::F_UNLCK, self.range);
        let _ = unlocked.or_else(|_| self.storage.reopen());
    }
}

impl Storage {
    /// Opens a file. Only the one process that is given the hints for `creation` may create it.
    pub fn open(path: &Path, mode: Mode, creation: Option<&Info>, kind: Option<Kind>) -> Result<Self> {
        let (mut options, mut striped) = (OpenOptions::new(), None);
        options.write(!mode.has(Mode::READ_ONLY));
        if let Some(info) = creation.filter(|_| mode.has(Mode::CREATE)) {
            let (permissions, mut is_made) = (hints::permissions(info), false);
            if let Some(layout) = lustre::Layout::wanted(info).filter(|_| is_on_lustre(path)) {
                (is_made, striped) = layout.create(path, permissions);
            }
            options.create(true).create_new(mode.has(Mode::EXCLUSIVE) && !is_made).mode(permissions);
        }
        let opened = match striped.map_or_else(|| options.read(true).open(path), Ok) {
            Err(cause) if mode.has(Mode::WRITE_ONLY) && cause.kind() == io::ErrorKind::PermissionDenied => {
                options.read(false).open(path).map(|file| (file, false))
            }
            Ok(file) if file.metadata().is_ok_and(|status| status.is_dir()) => {
                Err(io::Error::from_raw_os_error(libc::EISDIR))
            }
            other => other.map(|file| (file, true)),
        };
        let (file, readable) = opened.map_err(|cause| failure(cause, format_args!("open {path:?}")))?;
        // The process may change its directory before a file is deleted on closing.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        Ok(Self {
            filesystem: Filesystem::of(&file, kind),
            size_limit: Limit::FileSize
                .get()
                .filter(|_| file.metadata().is_ok_and(|status| status.is_file())),
            file,
            path,
            readable,
            writable: !mode.has(Mode::READ_ONLY),
            locking: Mutex::new(()),
            dirty: false.into(),
        })
    }

    pub fn failure(&self, cause: io::Error, what: impl std::fmt::Display) -> Error {
        failure(cause, format_args!("{what} {:?}", self.path))
    }

    /// Refuses to reach `size` bytes if the kernel would answer with SIGXFSZ, which kills the process.
    fn check_size(&self, size: u64) -> Result<()> {
        if self.size_limit.is_some_and(|limit| size > limit) {
            let cause = io::Error::from_raw_os_error(libc::EFBIG);
            return Err(self.failure(cause, format_args!("reach {size} bytes in")));
        }
        Ok(())
    }

    /// Moves `length` bytes at `offset`, and returns how many: all, unless a read meets the end of the file.
    ///
    /// # Safety
    /// `memory` must be valid for `length` bytes of that direction.
    pub unsafe fn transfer(
        &self,
        direction: Direction,
        offset: isize,
        memory: *mut u8,
        length: usize,
    ) -> Result<usize> {
        let (descriptor, mut done) = (self.file.as_raw_fd(), 0);
        self.dirty.fetch_or(direction == Direction::Write, Relaxed);
        while done < length {
            let (at, rest, left) =
                (offset as i64 + done as i64, memory.wrapping_add(done).cast(), length - done);
            // A write that starts below the limit is only cut short.
            if direction == Direction::Write {
                self.check_size(at as u64 + 1)?;
            }
            // SAFETY: this is the rest of the caller's memory.
            let result = retry(|| unsafe {
                match direction {
                    Direction::Read => libc::pread(descriptor, rest, left, at),
                    Direction::Write => libc::pwrite(descriptor, rest, left, at),
                }
            });
            let (cause, verb) = match (result, direction) {
                (Ok(0), Direction::Read) => break,
                (Ok(0), Direction::Write) => (io::ErrorKind::WriteZero.into(), "write"),
                (Ok(moved), _) => {
                    done += moved;
                    continue;
                }
                (Err(cause), Direction::Read) => (cause, "read"),
                (Err(cause), Direction::Write) => (cause, "write"),
            };
            return Err(self.failure(cause, format_args!("{verb} {left} bytes at offset {at} of")));
        }
        Ok(done)
    }

    /// `command` is `F_OFD_SETLK`, or `F_OFD_SETLKW` to wait.
    pub fn set_lock(&self, command: i32, kind: i32, (start, length): (isize, usize)) -> io::Result<()> {
        let (l_type, l_whence) = (kind as i16, libc::SEEK_SET as i16);
        let range = libc::flock { l_type, l_whence, l_start: start as i64, l_len: length as i64, l_pid: 0 };
        // SAFETY: both commands take the address of a `flock`.
        retry(|| unsafe { libc::fcntl(self.file.as_raw_fd(), command, &range) } as isize).map(drop)
    }

    /// Puts a new open file behind the descriptor, which releases the old one's locks.
    fn reopen(&self) -> io::Result<()> {
        let descriptor = self.file.as_raw_fd();
        let access = rustix::fs::fcntl_getfl(&self.file)? & OFlags::RWMODE;
        let fresh =
            rustix::fs::open(format!("/proc/self/fd/{descriptor}"), access | OFlags::CLOEXEC, 0.into())?;
        // SAFETY: the descriptor stays open on the same file, and every access gives its own offset.
        retry(|| unsafe { libc::dup3(fresh.as_raw_fd(), descriptor, libc::O_CLOEXEC) } as isize).map(drop)
    }

    /// Waits for a range, given by its start and length. Readers share it.
    pub fn lock(&self, direction: Direction, range: (isize, usize)) -> io::Result<Lock<'_>> {
        let threads = tutti_os::sync::lock(&self.locking);
        let kind = if direction == Direction::Read { libc::F_RDLCK } else { libc::F_WRLCK };
        self.set_lock(libc::F_OFD_SETLKW, kind, range)?;
        Ok(Lock { storage: self, range, _threads: threads })
    }

    pub fn size(&self) -> Result<u64> {
        // Taking a lock makes an NFS client drop the size that it has cached.
        let stale = self.filesystem.kind == Kind::Nfs && self.readable;
        let _fresh = stale.then(|| self.lock(Direction::Read, (0, 1)));
        self.file
            .metadata()
            .map(|status| status.len())
            .map_err(|cause| self.failure(cause, "get the size of"))
    }

    /// As [`Storage::check_size`], for calls that may leave a file over the limit as long as they do not extend it.
    fn check_growth(&self, size: u64) -> Result<()> {
        self.check_size(size).or_else(|error| if size <= self.size()? { Ok(()) } else { Err(error) })
    }

    pub fn set_size(&self, size: u64) -> Result<()> {
        self.check_growth(size)?;
        self.dirty.store(true, Relaxed);
        self.file.set_len(size).map_err(|cause| self.failure(cause, format_args!("set the size {size} for")))
    }

    /// Reserves space for the first `size` bytes, and keeps what they hold.
    pub fn preallocate(&self, size: u64) -> Result<()> {
        self.check_growth(size)?;
        self.dirty.store(true, Relaxed);
        let allocate = || rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, size);
        let result = match if size == 0 { Ok(()) } else { rustix::io::retry_on_intr(allocate) } {
            // The C library then writes to every block, which is slow but works anywhere.
            Err(rustix::io::Errno::OPNOTSUPP) => {
                // SAFETY: the call takes no pointer.
                match unsafe { libc::posix_fallocate(self.file.as_raw_fd(), 0, size as i64) } {
                    0 => Ok(()),
                    number => Err(io::Error::from_raw_os_error(number)),
                }
            }
            other => other.map_err(io::Error::from),
        };
        result.map_err(|cause| self.failure(cause, format_args!("allocate {size} bytes for")))
    }

    pub fn sync(&self) -> Result<()> {
        if !self.dirty.swap(false, Relaxed) {
            return Ok(());
        }
        match self.file.sync_data() {
            // A device such as /dev/null has nothing to flush.
            Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            result => result.map_err(|cause| self.failure(cause, "flush")),
        }
    }

    /// Asks a client that may have a stale copy of the file to drop it. The copy stays if this fails, as with any
    /// other program, and a failure to write is for [`sync`](Self::sync) to report.
    pub fn refresh(&self) {
        if !self.filesystem.kind.needs_refreshing() {
            return;
        }
        // BeeGFS drops its buffer of what was read when it flushes. Others keep theirs in the kernel's page cache.
        if self.filesystem.kind == Kind::BeeGfs && !self.dirty.load(Relaxed) {
            let _ = self.file.sync_data();
        }
        let _ = rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed);
    }

    /// Reports the failure of any write that is still on its way, as closing the descriptor would.
    pub fn finish(&self) -> Result<()> {
        // A local file system reserves space during the write. A server may refuse it much later.
        if self.filesystem.kind != Kind::Local {
            self.sync()?;
        }
        let Ok(twin) = self.file.try_clone() else { return self.sync() };
        // SAFETY: the descriptor was just made, and is given up.
        match unsafe { libc::close(twin.into_raw_fd()) } {
            0 => Ok(()),
            _ => Err(self.failure(io::Error::last_os_error(), "close")),
        }
    }
}
