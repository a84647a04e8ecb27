//! Which call was made, and what becomes of its errors.

use std::ffi::{CStr, c_char, c_int};

use tutti_datatype::{Datatype, Predefined};
use tutti_engine::{Error, Result};
use tutti_shmem::{ContextId, Pe, Target};

use crate::lifetime;
use crate::observe::{self, Action};

/// The address of a call's description: a letter for the class of its type, the type's size, and the call's name.
/// It travels as a float, because some calls have no integer register to spare.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Call(f64);

impl Call {
    #[inline(always)]
    fn description(self) -> *const [u8; 2] {
        self.0.to_bits() as *const _
    }

    #[inline(always)]
    fn class_and_size(self) -> [u8; 2] {
        // SAFETY: only an exported name makes a `Call`, and points it at its description.
        unsafe { self.description().read() }
    }

    pub fn name(self) -> &'static str {
        // SAFETY: as above.
        unsafe { CStr::from_ptr(self.description().add(1).cast::<c_char>()) }.to_str().unwrap_or_default()
    }

    /// The bytes in an element.
    #[inline(always)]
    pub fn size(self) -> usize {
        self.class_and_size()[1].into()
    }

    /// The bytes in `count` elements. No memory is as long as a product that overflows.
    #[inline(always)]
    pub fn bytes(self, count: usize) -> usize {
        count.saturating_mul(self.size())
    }

    pub fn is_signed(self) -> bool {
        self.class_and_size()[0] == b'i'
    }

    /// The type of an element, for a reduction.
    pub fn datatype(self) -> &'static Datatype {
        let by_size = |types: [Predefined; 4]| types[self.size().ilog2() as usize];
        let element = match self.class_and_size() {
            [b'i', _] => by_size([Predefined::Int8, Predefined::Int16, Predefined::Int32, Predefined::Int64]),
            [b'u', _] => {
                by_size([Predefined::Uint8, Predefined::Uint16, Predefined::Uint32, Predefined::Uint64])
            }
            [b'f', 4] => Predefined::Float,
            [b'f', 8] => Predefined::Double,
            [b'f', _] => Predefined::LongDouble,
            [b'z', 8] => Predefined::CFloatComplex,
            [b'z', _] => Predefined::CDoubleComplex,
            _ => Predefined::Char,
        };
        element.datatype()
    }

    /// Tries the short form of a call. It is not tried while calls are watched.
    #[inline(always)]
    pub fn quickly<T>(self, work: impl FnOnce(&Pe) -> Option<T>) -> Option<T> {
        work(lifetime::unwatched()?)
    }

    /// Runs `work` on the process's PE. OpenSHMEM has no error handlers, so an error ends the job.
    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce(&Pe) -> Result<T>) -> T {
        self.run_as(|| Action::Other, work)
    }

    /// [`run`](Self::run) for a call whose `action` matters to `--check` or `--profile`.
    #[inline(always)]
    pub fn run_as<T>(self, action: impl FnOnce() -> Action, work: impl FnOnce(&Pe) -> Result<T>) -> T {
        let result = match lifetime::unwatched() {
            Some(own) => self.expect(work(own)),
            None => self.run_watched(action(), work),
        };
        if cfg!(debug_assertions) {
            lifetime::current().inspect(|pe| pe.engine().assert_progress());
        }
        result
    }

    #[cold]
    #[inline(never)]
    fn run_watched<T>(self, action: Action, work: impl FnOnce(&Pe) -> Result<T>) -> T {
        let own = lifetime::current().unwrap_or_else(|| self.fail_without_pe());
        let (mut work, mut result) = (Some(work), None);
        let mut once = || work.take().map_or(Ok(()), |work| work(own).map(|value| result = Some(value)));
        self.expect(observe::run(self.name(), own, action, &mut once));
        result.expect("the work has run")
    }

    #[inline(always)]
    pub fn expect<T>(self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| self.fail(error))
    }

    #[cold]
    #[inline(never)]
    pub fn fail_without_pe(self) -> ! {
        self.fail(lifetime::not_running())
    }

    #[cold]
    #[inline(never)]
    fn fail(self, error: Error) -> ! {
        tutti_runtime::abort(1, &format!("{}: {}", self.name(), error.cause()))
    }
}

/// A place for a result. C passes a pointer for it.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    /// Stores `value`. `name` is the argument's.
    pub fn set(&self, name: &str, value: T) -> Result<()> {
        if self.0.is_null() {
            return Err(tutti_engine::error!(Arg, "{name} is a null pointer"));
        }
        // SAFETY: only C makes one, with a pointer that is null or writable.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

/// The first parameter of a call that has a form with a context.
pub trait Context: Copy {
    fn id(self) -> ContextId;

    #[inline(always)]
    fn target(self, address: usize, pe: c_int) -> Target {
        Target { context: self.id(), address, pe }
    }
}

/// The context of the form that has none. It has no size, and so takes no register.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Implicit;

impl Context for Implicit {
    #[inline(always)]
    fn id(self) -> ContextId {
        ContextId::DEFAULT
    }
}

impl Context for ContextId {
    #[inline(always)]
    fn id(self) -> ContextId {
        self
    }
}
