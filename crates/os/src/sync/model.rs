//! Loom's models, in a form that can lie in shared memory, so that loom runs the same code as a job does.
//!
//! Each has the size of the real thing, and all zeros is valid. An atomic holds only the number of loom's, which it gets
//! at its first use. Plain bytes are known by their place in their file, since each rank maps them at its own address.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::{Deref, Range};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use loom::sync::Condvar;
pub use loom::sync::atomic::{Ordering, fence};
pub use loom::sync::{Mutex, MutexGuard};

/// How many atomics of each width one execution may find in zeroed memory. Loom counts making one as a write, so they
/// are all made before there is a second thread.
const ZEROED: usize = 128;
/// Loom sees so many of the first bytes of a copy, in words.
const CHECKED_BYTES: usize = 128;

struct Atomics<A> {
    all: RefCell<Vec<Box<A>>>,
    zeroed: RefCell<Range<usize>>,
}

impl<A: Default> Default for Atomics<A> {
    fn default() -> Self {
        let all = std::iter::repeat_with(Box::default).take(ZEROED).collect();
        Self { all: RefCell::new(all), zeroed: RefCell::new(0..ZEROED) }
    }
}

/// An inode and an offset, or 0 and an address in private memory.
type Place = (u64, usize);

/// What loom knows in one execution.
#[derive(Default)]
struct Execution {
    narrow: Atomics<loom::sync::atomic::AtomicU32>,
    wide: Atomics<loom::sync::atomic::AtomicU64>,
    mappings: RefCell<Vec<(Range<usize>, Place)>>,
    cells: RefCell<HashMap<Place, loom::cell::UnsafeCell<()>>>,
    sleepers: RefCell<HashMap<Place, Rc<(Mutex<()>, Condvar)>>>,
    /// A word for each thread that has made a light fence. That updates its own, and a heavy one updates all. So light
    /// fences are ordered against heavy ones, and against no other kind.
    fences: [loom::sync::atomic::AtomicU32; 3],
    threads: RefCell<Vec<loom::thread::ThreadId>>,
}

loom::lazy_static! {
    static ref EXECUTION: Execution = Execution::default();
}

impl Execution {
    fn shared_place(&self, address: usize) -> Option<Place> {
        let mappings = self.mappings.borrow();
        let (range, (inode, offset)) = mappings.iter().rfind(|(range, _)| range.contains(&address))?;
        Some((*inode, offset + address - range.start))
    }

    fn place<T>(&self, pointer: *const T) -> Place {
        self.shared_place(pointer.addr()).unwrap_or((0, pointer.addr()))
    }

    fn access(&self, place: Place, is_write: bool) {
        let mut cells = self.cells.borrow_mut();
        let cell = cells.entry(place).or_default();
        if is_write { cell.with_mut(drop) } else { cell.with(drop) }
    }
}

/// Notes that `len` bytes from `start` show a file from `offset`.
pub fn note_mapping(start: *const u8, len: usize, inode: u64, offset: usize) {
    EXECUTION.mappings.borrow_mut().push((start.addr()..start.addr() + len, (inode, offset)));
}

/// Has loom check a copy for races, at whichever end lies in shared memory.
pub fn note_copy(from: *const u8, to: *const u8, len: usize) {
    for (start, is_write) in [(from, false), (to, true)] {
        let Some((inode, offset)) = EXECUTION.shared_place(start.addr()) else { continue };
        let words = (offset..offset + len.min(CHECKED_BYTES)).step_by(8);
        words.for_each(|word| EXECUTION.access((inode, word / 8 * 8), is_write));
    }
}

/// Stands for a [light](crate::fence::light) fence.
pub fn note_light_fence() {
    let (me, mut threads) = (loom::thread::current().id(), EXECUTION.threads.borrow_mut());
    if !threads.contains(&me) {
        threads.push(me);
    }
    let own = EXECUTION.fences.iter().zip(&*threads).find(|(_, thread)| **thread == me);
    let word = own.expect("only three threads of a model may make light fences").0;
    drop(threads);
    word.swap(0, Ordering::AcqRel);
}

/// Stands for `membarrier`.
pub fn note_heavy_fence() {
    EXECUTION.fences.iter().for_each(|word| _ = word.swap(0, Ordering::AcqRel));
}

loom::thread_local! {
    /// Whether the thread has made a `SeqCst` write since its last `SeqCst` load.
    static HAS_WRITTEN: Cell<bool> = Cell::new(false);
}

/// Loom takes `SeqCst` for `AcqRel` in all but fences. So a fence goes between such a write and the next such load.
fn before_load(order: Ordering) {
    if order == Ordering::SeqCst && HAS_WRITTEN.with(Cell::take) {
        fence(order);
    }
}

fn before_write(order: Ordering) {
    if order == Ordering::SeqCst {
        HAS_WRITTEN.with(|it| it.set(true));
    }
}

macro_rules! atomic {
    ($name:ident, $integer:ty, $atomics:ident) => {
        /// The number of loom's atomic, from 1.
        #[repr(transparent)]
        pub struct $name(std::sync::atomic::$name);

        impl $name {
            /// One that holds `value`.
            pub fn new(value: $integer) -> Self {
                let mut all = EXECUTION.$atomics.all.borrow_mut();
                all.push(Box::new(value.into()));
                Self((all.len() as $integer).into())
            }

            /// As loom's.
            pub fn load(&self, order: Ordering) -> $integer {
                before_load(order);
                (**self).load(order)
            }

            /// As loom's.
            pub fn swap(&self, value: $integer, order: Ordering) -> $integer {
                before_write(order);
                (**self).swap(value, order)
            }

            /// As loom's.
            pub fn fetch_add(&self, value: $integer, order: Ordering) -> $integer {
                before_write(order);
                (**self).fetch_add(value, order)
            }

            /// As loom's.
            pub fn compare_exchange(
                &self,
                expected: $integer,
                new: $integer,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$integer, $integer> {
                before_write(success);
                (**self).compare_exchange(expected, new, success, failure)
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new(0)
            }
        }

        impl Deref for $name {
            type Target = loom::sync::atomic::$name;

            fn deref(&self) -> &Self::Target {
                let atomics = &EXECUTION.$atomics;
                if self.0.load(Relaxed) == 0 {
                    let index = atomics.zeroed.borrow_mut().next().expect("the model needs a larger ZEROED");
                    self.0.store(index as $integer + 1, Relaxed);
                }
                // SAFETY: it is boxed, and lasts as long as the execution.
                unsafe { &*std::ptr::from_ref(&*atomics.all.borrow()[self.0.load(Relaxed) as usize - 1]) }
            }
        }
    };
}

atomic!(AtomicU32, u32, narrow);
atomic!(AtomicU64, u64, wide);

/// A cell whose accesses loom checks for races.
#[derive(Default)]
#[repr(transparent)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    /// Wraps `value`.
    pub fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    /// Gives `read` the address of the value.
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        EXECUTION.access(EXECUTION.place(self), false);
        read(self.0.get())
    }

    /// Gives `write` the address of the value.
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        EXECUTION.access(EXECUTION.place(self), true);
        write(self.0.get())
    }
}

/// A futex that never times out, so that a lost wake-up is a deadlock.
#[derive(Default)]
#[repr(transparent)]
pub struct Futex(AtomicU32);

impl Futex {
    fn sleepers(&self) -> Rc<(Mutex<()>, Condvar)> {
        Rc::clone(EXECUTION.sleepers.borrow_mut().entry(EXECUTION.place(self)).or_default())
    }

    /// Sleeps while the word is `expected`.
    pub fn wait(&self, expected: u32, _limit: Option<Duration>) {
        let sleepers = self.sleepers();
        let queue = sleepers.0.lock().unwrap();
        if self.0.load(Relaxed) == expected {
            drop(sleepers.1.wait(queue));
        }
    }

    /// Wakes all who sleep on the word.
    pub fn wake_all(&self) {
        let sleepers = self.sleepers();
        let _queue = sleepers.0.lock().unwrap();
        sleepers.1.notify_all();
    }
}

impl Deref for Futex {
    type Target = AtomicU32;

    fn deref(&self) -> &AtomicU32 {
        &self.0
    }
}
