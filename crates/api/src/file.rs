//! Files that the ranks of a communicator open together.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use tutti_datatype::{Datatype, Dimension, Order};
use tutti_engine::{Result, error};
use tutti_io::{Direction, Memory, Mode, Place, Representation};

use crate::data::{datatype, packed_datatype, packed_size};
use crate::nonblocking::in_background;
use crate::observe::{self, Call, Pattern};
use crate::process::{Guarded, engine};
use crate::{Comm, Data};

/// A file of `T`s, stored as in a message. An `index` counts the items that this rank sees: all of them, or those of
/// its [view](Self::view).
///
/// ```
/// # let world = tutti_mpi::init()?;
/// # let path = std::env::temp_dir().join(format!("tutti-squares-{}", std::process::id()));
/// let mut file = tutti_mpi::File::create(world, &path)?;
/// file.write_at_all(world.rank(), &[world.rank().pow(2)])?;
/// file.close()?;
/// # std::fs::remove_file(path).unwrap();
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
///
/// Dropping it closes it in the background, and an error in that fails the job at its end.
pub struct File<T: Data> {
    inner: Guarded<Arc<tutti_io::File>>,
    is_open: bool,
    items: PhantomData<T>,
}

/// A rank's share of one dimension of an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// The indices that the rank has.
    pub own: Range<usize>,
    /// The length of the dimension.
    pub of: usize,
}

fn offset(number: usize) -> Result<i64> {
    number.try_into().map_err(|_| error!(Arg, "{number} is beyond the end of any file"))
}

impl<T: Data> File<T> {
    /// Opens a file to read it. Collective.
    pub fn open(comm: &Comm, path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(comm, path, Mode::READ_ONLY, &[])
    }

    /// Creates a file, or empties it, to read and write it. Collective.
    pub fn create(comm: &Comm, path: impl AsRef<Path>) -> Result<Self> {
        let mut file = Self::open_with(comm, path, Mode::READ_WRITE | Mode::CREATE, &[])?;
        file.set_size(0).map(|()| file)
    }

    /// Opens a file with MPI's `hints`, such as `("cb_nodes", "4")`. Collective.
    pub fn open_with(
        comm: &Comm,
        path: impl AsRef<Path>,
        mode: Mode,
        hints: &[(&str, &str)],
    ) -> Result<Self> {
        let hints: Vec<_> = hints.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let path = path.as_ref();
        let turn = comm.turn()?;
        let open = || engine().block_on(tutti_io::File::open(&turn, path, mode, &hints));
        let inner = comm.together("File::open", Pattern::Barrier, open)?;
        let mut file = Self { inner: Guarded::new(inner), is_open: true, items: PhantomData };
        file.view(0, &[]).map(|()| file)
    }

    /// Makes this rank see only its `parts` of a row-major array that starts `skip` bytes into the file. With no
    /// parts, it sees every item from there on. Collective.
    pub fn view(&mut self, skip: usize, parts: &[Part]) -> Result<()> {
        let item = packed_datatype::<T>()?;
        let dimension = |Part { own, of }: &Part| {
            Ok(Dimension { size: offset(*of)?, subsize: offset(own.len())?, start: offset(own.start)? })
        };
        let shape = parts.iter().map(dimension).collect::<Result<Vec<_>>>().and_then(|dimensions| {
            let seen = if parts.is_empty() {
                item.clone()
            } else {
                Datatype::subarray(&dimensions, Order::C, &item)?
            };
            Ok((offset(skip)?, seen))
        });
        // A rank whose view is wrong still takes part, so that all get its error.
        let native = shape.clone().map(|_| Representation::Native);
        let (skip, seen) = shape.unwrap_or_else(|_| (0, item.clone()));
        engine().block_on(self.inner.set_view(Some(skip), (&item, &seen), native, &[]))
    }

    /// # Safety
    /// The items must be borrowed as `direction` needs.
    unsafe fn access(
        &self,
        direction: Direction,
        place: Place,
        together: bool,
        items: *mut [T],
    ) -> Result<usize> {
        // SAFETY: the access is over when this returns.
        let memory = unsafe { Memory::new(items.cast(), items.len(), datatype::<T>()) };
        let access = async { self.inner.start(direction, place, together, memory).await?.run().await };
        let name = if matches!(direction, Direction::Read) { "File::read" } else { "File::write" };
        let describe = |call: &mut Call| {
            call.count(items.len() * packed_size::<T>());
            call.signal();
            together.then(|| {
                call.leave_unchecked("whether the ranks of a Rust program agree on a file's collective calls")
            });
        };
        Ok(observe::blocking(name, describe, || engine().block_on(access))? / packed_size::<T>().max(1))
    }

    fn read(&self, index: usize, together: bool, items: &mut [T]) -> Result<usize> {
        // SAFETY: the items may be written.
        unsafe { self.access(Direction::Read, Place::At(offset(index)?), together, items) }
    }

    fn write(&self, place: Place, together: bool, items: &[T]) -> Result<()> {
        // SAFETY: the items are only read.
        unsafe { self.access(Direction::Write, place, together, std::ptr::from_ref(items).cast_mut()) }
            .map(drop)
    }

    /// Reads from `index` on, and gives how many items there were before the end of the file.
    pub fn read_at(&self, index: usize, items: &mut [T]) -> Result<usize> {
        self.read(index, false, items)
    }

    /// As [`read_at`](Self::read_at), in fewer and longer system calls. Collective.
    pub fn read_at_all(&mut self, index: usize, items: &mut [T]) -> Result<usize> {
        self.read(index, true, items)
    }

    /// Writes from `index` on.
    pub fn write_at(&self, index: usize, items: &[T]) -> Result<()> {
        self.write(Place::At(offset(index)?), false, items)
    }

    /// As [`write_at`](Self::write_at), in fewer and longer system calls. Collective.
    pub fn write_at_all(&mut self, index: usize, items: &[T]) -> Result<()> {
        self.write(Place::At(offset(index)?), true, items)
    }

    /// Writes the ranks' `items` in the order of the ranks, after those of the last such call. All must have the
    /// same view. Collective.
    pub fn write_ordered(&mut self, items: &[T]) -> Result<()> {
        self.write(Place::Shared, true, items)
    }

    /// The file's length in bytes.
    pub fn size(&self) -> Result<u64> {
        self.inner.size()
    }

    /// Cuts or extends the file to `bytes`. Collective.
    pub fn set_size(&mut self, bytes: usize) -> Result<()> {
        engine().block_on(self.inner.set_size(offset(bytes)?))
    }

    /// Stores what every rank has written, which the others can then read. Collective.
    pub fn sync(&mut self) -> Result<()> {
        engine().block_on(self.inner.sync())
    }

    /// Closes the file. Collective.
    pub fn close(mut self) -> Result<()> {
        self.is_open = false;
        engine().block_on(self.inner.close())
    }
}

impl<T: Data> Drop for File<T> {
    fn drop(&mut self) {
        if self.is_open {
            let file = Arc::clone(&self.inner);
            in_background(self.inner.comm(), async move { file.close().await });
        }
    }
}

impl<T: Data> fmt::Debug for File<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File").field("info", &self.inner.info()).finish()
    }
}
