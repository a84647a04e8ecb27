//! Fortran's calls. Each is turned into the C call, by the steps that `generated::fortran` lists for it.

pub mod binding;
#[rustfmt::skip]
#[path = "generated/bindings.rs"]
#[allow(non_snake_case, missing_docs, unused_imports, unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]
pub(crate) mod bindings;
mod convert;
mod sections;
mod sentinels;
mod text;

use std::ffi::c_int;
use std::sync::atomic::{AtomicI64, Ordering::Acquire, Ordering::Release};

use tutti_engine::{Error, Result};
use tutti_fortran::{Frame, Selector};
pub use tutti_fortran::{derived_type, generated as names};

use crate::abi::{Abi, Word};
use crate::holder::Holder;
use crate::{entry, objects};
use binding::{Binding, MOST_ARGUMENTS, Returns, Step};
use bindings::{BINDINGS, ROUTINES};

type Words = [Word; MOST_ARGUMENTS];

/// The C function behind each routine and its twin, once it has been called.
static TARGETS: [[AtomicI64; 2]; ROUTINES] = [const { [const { AtomicI64::new(0) }; 2] }; _];

/// One call from Fortran. Its arguments are as the standard requires, for that is the caller's promise.
struct Call {
    routine: usize,
    binding: &'static Binding,
    selector: Selector,
    frame: Frame,
    abi: Abi,
    /// The arguments for C. One that is not converted yet is as Fortran gave it.
    words: Words,
}

/// The memory that C's arguments point to, where Fortran's will not do.
#[derive(Default)]
struct Temporaries {
    /// One value for each argument.
    values: Words,
    arrays: Vec<Vec<Word>>,
    texts: Vec<Vec<u8>>,
    sections: sections::Prepared,
}

/// Reads what an argument points to.
fn read<T>(address: Word) -> T {
    // SAFETY: the caller in Fortran promises a variable of the type that the routine's step names.
    unsafe { (address as *const T).read_unaligned() }
}

/// Overwrites what an argument points to.
fn write<T>(address: Word, value: T) {
    // SAFETY: as in `read`, and only steps for outputs write.
    unsafe { (address as *mut T).write_unaligned(value) }
}

/// C's argument, if making it takes no more than a look at Fortran's.
#[cfg_attr(not(debug_assertions), inline(always))]
fn simple(step: Step, address: Word, selector: Selector, abi: Abi) -> Option<Word> {
    Some(match step {
        Step::Pass => address,
        Step::Int => read::<i32>(address).into(),
        Step::Wide => read(address),
        Step::Buffer(_) if selector.has_descriptors() => sentinels::translate(sections::contiguous(address)?),
        Step::Buffer(_) | Step::Special => sentinels::translate(address),
        Step::Handle(kind) if kind.is_narrow(abi) => read::<u32>(address).into(),
        Step::Handle(kind) => kind.from_fortran(read(address)),
        Step::HandleAt(kind, _) | Step::Handles(kind, ..) if kind.is_narrow(abi) => address,
        _ => return None,
    })
}

/// Performs a call of any routine.
///
/// # Safety
/// `frame` must hold the arguments of the routine that `selector` names.
#[inline(never)]
pub(crate) unsafe fn in_full(selector: Selector, frame: Frame) -> Word {
    let mut call = Call::new(selector.routine(), selector, frame);
    if call.target().load(Acquire) == 0 {
        call.find_target();
    }
    if !sentinels::are_known(call.caller()) {
        sentinels::learn(call.caller());
    }
    // A bit for each argument that is not simple.
    let mut unusual = 0_u32;
    for (index, &step) in call.binding.steps().iter().enumerate() {
        let address = call.argument(index);
        let word = simple(step, address, selector, call.abi);
        unusual |= u32::from(word.is_none()) << index;
        call.words[index] = word.unwrap_or(address);
    }
    let result =
        if unusual == 0 && !sections::are_held() { call.enter() } else { call.convert_around(unusual) };
    call.conclude(result)
}

/// [`in_full`] for a hot routine, whose steps are constants here. It leaves whatever is unusual to that.
///
/// # Safety
/// As for [`in_full`].
#[inline(never)]
pub(crate) unsafe fn quickly<const ROUTINE: usize>(selector: Selector, frame: Frame) -> Word {
    let attempt = || {
        let (mut call, mut handle) = (Call::new(ROUTINE, selector, frame), 0);
        if call.target().load(Acquire) == 0 || !sentinels::are_known(call.caller()) || sections::are_held() {
            return None;
        }
        // No hot routine writes more than one handle.
        let mut written = None;
        macro_rules! convert {
            ($($index:literal)*) => {$(
                if const { $index < BINDINGS[ROUTINE].steps().len() } {
                    let address = call.argument($index);
                    call.words[$index] = match const { BINDINGS[ROUTINE].step($index) } {
                        Step::HandleAt(kind, way) if !kind.is_narrow(call.abi) && written.is_none() => {
                            (handle, written) = (convert::handle_for_c(kind, way, address), Some((kind, way, address)));
                            &raw mut handle as Word
                        }
                        step => simple(step, address, selector, call.abi)?,
                    };
                }
            )*};
        }
        convert!(0 1 2 3 4 5 6 7 8 9 10 11 12);
        let result = call.enter();
        if let Some((kind, way, address)) = written {
            convert::hand_back(kind, way, address, handle);
        }
        Some(call.conclude(result))
    };
    // SAFETY: the caller's promise.
    attempt().unwrap_or_else(|| unsafe { in_full(selector, frame) })
}

impl Call {
    #[inline(always)]
    fn new(routine: usize, selector: Selector, frame: Frame) -> Self {
        Self { routine, binding: &BINDINGS[routine], selector, frame, abi: Abi::current(), words: [0; _] }
    }

    /// Fortran's argument at `index`, which the routine has.
    #[inline(always)]
    fn argument(&self, index: usize) -> Word {
        // SAFETY: a `Call` lives within its call, and the steps say how many arguments there are.
        unsafe { self.frame.word(index) }
    }

    #[inline(always)]
    fn caller(&self) -> Word {
        // SAFETY: a `Call` lives within its call.
        unsafe { self.frame.caller() }
    }

    /// Where the address of the C function is kept, once it is known.
    #[inline(always)]
    fn target(&self) -> &'static AtomicI64 {
        &TARGETS[self.routine][usize::from(self.selector.is_twin())]
    }

    /// The loader finds the C function, so that a profiler's is found first. Profilers for MPICH wrap only C, and
    /// those for Open MPI wrap Fortran too and expect it to pass C's names by.
    #[cold]
    #[inline(never)]
    fn find_target(&self) {
        let symbol = self.binding.symbol(self.selector.is_twin() || self.abi == Abi::OpenMpi);
        // SAFETY: the name is a C string.
        let target = unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) } as Word;
        assert!(target != 0, "the library does not export {symbol:?}");
        self.target().store(target, Release);
    }

    /// Calls the C function. One with fewer parameters does not see the rest, and an `int` is half of a word.
    #[inline(always)]
    fn enter(&self) -> Word {
        type W = Word;
        type Function = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W, W, W, W, W, W) -> W;
        type Short = unsafe extern "C-unwind" fn(W, W, W, W, W, W) -> W;
        type Clock = unsafe extern "C" fn() -> f64;
        let target = self.target().load(Acquire);
        let [a, b, c, d, e, f, g, h, i, j, k, l, m] = self.words;
        // SAFETY: the target is this routine's function, and the steps have made its arguments.
        unsafe {
            let short = std::mem::transmute::<Word, Short>(target);
            match self.binding.returns {
                Returns::Seconds => std::mem::transmute::<Word, Clock>(target)().to_bits() as Word,
                _ if self.binding.has_command_line => short(0, 0, a, b, 0, 0),
                _ if self.binding.steps().len() <= 6 => short(a, b, c, d, e, f),
                _ => std::mem::transmute::<Word, Function>(target)(a, b, c, d, e, f, g, h, i, j, k, l, m),
            }
        }
    }

    /// Hands the C function's result to Fortran.
    #[inline(always)]
    fn conclude(&self, result: Word) -> Word {
        if self.binding.returns == Returns::Code {
            let ierror = self.argument(self.binding.steps().len());
            // It is optional in `mpi_f08`.
            if ierror != 0 {
                write(ierror, result as c_int);
            }
        }
        result
    }

    #[inline(never)]
    fn convert_around(&mut self, unusual: u32) -> Word {
        let mut temporaries = Temporaries::default();
        let indices = || {
            let rest = |&bits: &u32| Some(bits & bits.wrapping_sub(1));
            let sets = std::iter::successors(Some(unusual), rest).take_while(|&bits| bits != 0);
            sets.map(|bits| bits.trailing_zeros() as usize)
        };
        let prepared: Result<()> = indices().try_for_each(|index| {
            self.words[index] = self.before(index, &mut temporaries)?;
            Ok(())
        });
        if let Err(error) = prepared {
            return self.fail(&error).into();
        }
        let started = sections::before_start(self);
        let result = self.enter();
        indices().for_each(|index| self.after(index, &temporaries, result as c_int));
        temporaries.sections.finish(self, started, result as c_int == 0);
        result
    }

    /// The first argument that has an error handler, and its place.
    fn holder(&self) -> Option<(usize, Holder)> {
        self.binding.steps().iter().enumerate().find_map(|(index, step)| match *step {
            Step::Handle(kind) if kind != crate::Kind::Datatype && Holder::KINDS.contains(&kind) => {
                Some((index, objects::holder(kind, self.words[index], "").ok()?))
            }
            _ => None,
        })
    }

    #[cold]
    fn fail(&self, error: &Error) -> c_int {
        entry::raise(self.holder().map(|(_, holder)| holder), self.binding.name(), error)
    }
}
