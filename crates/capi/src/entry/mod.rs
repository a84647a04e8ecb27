//! Runs one call from C: its duties, its logic, and the error handler if it fails.

mod gpu;
mod raise;

use std::ffi::c_int;

use tutti_engine::{Error, Result};

pub use raise::raise;

use crate::abi::constants::ToolError;
use crate::abi::{Abi, Kind, Word};
use crate::arguments::{Encode, Passing, Shape};
use crate::call::{Args, Blame, Call};
use crate::duties::{Duty, notice_loads};
use crate::handle::{Hold, release_deferred};
use crate::{instance, objects, observe};

/// What the generated files use.
pub mod prelude {
    pub use std::ffi::c_int;

    pub use tutti_engine::{Class, Mode, Result};

    pub use crate::abi::constants::ToolError;
    pub use crate::abi::{Abi, Kind, Word};
    pub use crate::arguments::{Form, Param, Passing, Shape};
    pub use crate::call::{Access, Args, Blame, Call, Pattern, Role, WindowRole};
    pub use crate::objects::kinds;
}

/// The most objects that one call names, which `MPI_Get_accumulate` does.
const MOST_OBJECTS: usize = 5;

/// Whether a hot function of so many arguments may take a buffer. With its count, type and peer that is five at least.
const fn may_have_buffer(arguments: usize) -> bool {
    arguments >= 5
}

impl Call {
    /// Whether this is a forked child, in which the call must fail.
    #[inline(always)]
    fn is_forbidden(&self) -> bool {
        tutti_os::fork::in_child() && !self.works_after_fork
    }

    /// Runs `body` on the arguments, and returns the error code.
    ///
    /// # Safety
    /// `words` must be arguments of this function, whose pointers are as the standard requires or null.
    #[inline(always)]
    pub unsafe fn run(&'static self, words: &[Word], body: fn(&Args) -> Result<()>) -> c_int {
        let code = self.run_shared(words, &body);
        // With no arguments that would be a tail call, and a diagnosis names a call by its entry point's frame.
        std::hint::black_box(());
        code
    }

    #[inline(never)]
    fn run_shared(&'static self, words: &[Word], body: &dyn Fn(&Args) -> Result<()>) -> c_int {
        let args = Args { abi: Abi::current(), call: self, words };
        // The body may overwrite a handle that is passed by address.
        let blamed = args.blamed();
        let result = match Duty::any(true) {
            _ if self.is_forbidden() => Err(instance::forked_error()),
            true => args.run_with_duties(body),
            false => body(&args),
        };
        release_deferred();
        instance::assert_progress();
        let Err(error) = result else { return 0 };
        (0..words.len()).for_each(|index| args.clear_handle(index));
        self.fail(blamed, error)
    }

    /// [`run`](Self::run) for a hot function, where all that depends on the ABI or the table is constant. `holding`
    /// calls [`run_holding`](Self::run_holding), and is never inlined.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(always)]
    pub unsafe fn run_inline<const N: usize>(
        &'static self,
        abi: Abi,
        words: &[Word; N],
        body: fn(&Args) -> Result<()>,
        holding: impl Fn(&[Word; N]) -> c_int,
    ) -> c_int {
        if Duty::any(may_have_buffer(N)) {
            std::hint::cold_path();
            // With a copy, only this branch needs the words in memory.
            let code = holding(&{ *words });
            // As in `run`.
            std::hint::black_box(());
            return code;
        }
        let args = Args { abi, call: self, words };
        let result = body(&args);
        instance::assert_progress();
        match result {
            Ok(()) => 0,
            Err(error) => args.fail_inline(error),
        }
    }

    /// Tries the fast path of a hot function, which changes nothing if it declines. Then `general` makes the call.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(always)]
    pub unsafe fn run_at_once<const N: usize>(
        &'static self,
        abi: Abi,
        words: &[Word; N],
        at_once: fn(&Args) -> Option<()>,
        general: impl Fn(&[Word; N]) -> c_int,
    ) -> c_int {
        // With the words in memory from the start, the fast path has every register to itself.
        let mut saved = [std::mem::MaybeUninit::<Word>::uninit(); N];
        // SAFETY: each place is a local variable.
        saved
            .iter_mut()
            .zip(words)
            .for_each(|(place, &word)| unsafe { place.as_mut_ptr().write_volatile(word) });
        if !Duty::any(may_have_buffer(N)) && at_once(&Args { abi, call: self, words }).is_some() {
            instance::assert_progress();
            return 0;
        }
        std::hint::cold_path();
        // SAFETY: every word has just been written.
        general(unsafe { &*saved.as_ptr().cast() })
    }

    /// A hot function under `MPI_THREAD_MULTIPLE`. Each has a copy of this, in which the table is constant too.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(always)]
    pub unsafe fn run_holding<const N: usize>(
        &'static self,
        abi: Abi,
        words: &[Word; N],
        body: fn(&Args) -> Result<()>,
    ) -> c_int {
        if !Duty::only_hold(may_have_buffer(N)) {
            std::hint::cold_path();
            return self.run_shared(words, &{ body });
        }
        let args = Args { abi, call: self, words };
        // The compiler does not unroll a loop here, and would then look at every parameter at run time.
        macro_rules! holding {
            ($($index:literal)*) => {{
                const { assert!(N <= [$($index),*].len()) };
                $(let _hold = if $index < N { args.hold($index) } else { None };)*
                body(&args)
            }};
        }
        let result = holding!(0 1 2 3 4 5 6 7 8 9 10 11 12);
        instance::assert_progress();
        match result {
            Ok(()) => 0,
            Err(error) => args.fail_inline(error),
        }
    }

    /// [`run`](Self::run) for the tool interface, which has its own codes and no error handlers.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(never)]
    pub unsafe fn run_tool(&'static self, words: &[Word], body: fn(&Args) -> Result<(), ToolError>) -> c_int {
        let abi = Abi::current();
        if self.is_forbidden() {
            return ToolError::NotInitialized.encode(abi) as c_int;
        }
        body(&Args { abi, call: self, words }).map_or_else(|code| code.encode(abi) as c_int, |()| 0)
    }

    /// [`run`](Self::run) for a function that returns a value and cannot fail.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub unsafe fn evaluate(&'static self, words: &[Word], body: fn(&Args) -> Word) -> Word {
        body(&Args { abi: Abi::current(), call: self, words })
    }
}

impl Args<'_> {
    /// Holds the argument at `index`, if it names an object that the user can free.
    #[inline(always)]
    fn hold(&self, index: usize) -> Option<Hold> {
        let arg = self.raw(index);
        let (kind, word) = match (arg.param().shape, arg.param().passing) {
            (Shape::Handle(Kind::Request), _) => return None,
            (Shape::Handle(kind), Passing::Value) => (kind, arg.word()),
            (Shape::Handle(kind), Passing::InOut) => (kind, arg.pointee()?),
            // The datatypes of an array are cloned before the call does anything that another thread could notice.
            _ => return None,
        };
        objects::hold(kind, kind.dynamic_id(word, self.abi)?)
    }

    #[inline(never)]
    fn run_with_duties(&self, body: &dyn Fn(&Args) -> Result<()>) -> Result<()> {
        notice_loads();
        let held = |args: &Args| {
            let count = if Duty::Hold.is_on() { args.words.len() } else { 0 };
            let mut holds = (0..count).filter_map(|index| args.hold(index));
            let _holds: [_; MOST_OBJECTS] = std::array::from_fn(|_| holds.next());
            debug_assert!(holds.next().is_none(), "{} names more objects than are held", args.call.name);
            if Duty::Gpu.is_on() { args.run_with_gpus(body) } else { body(args) }
        };
        if Duty::Observe.is_on() { observe::run(self, &held) } else { held(self) }
    }

    #[inline(always)]
    fn blamed(&self) -> Word {
        let Blame::Argument(index) = self.call.blame else { return 0 };
        let arg = self.raw(index);
        if arg.param().passing == Passing::Value || arg.word() == 0 { arg.word() } else { arg.load(0).word() }
    }

    /// Ends a hot function that has failed. A handle that it makes is one of its last two arguments.
    #[inline(always)]
    fn fail_inline(&self, error: Error) -> c_int {
        self.clear_handle(self.words.len() - 1);
        self.clear_handle(self.words.len().saturating_sub(2));
        self.call.fail(self.blamed(), error)
    }

    /// Gives a null handle, if the argument at `index` is for an object that a failed call did not make.
    #[inline(always)]
    fn clear_handle(&self, index: usize) {
        let arg = self.raw(index);
        if let (Shape::Handle(kind), Passing::Out) = (arg.param().shape, arg.param().passing)
            && arg.word() != 0
        {
            arg.store(0, kind.null(self.abi));
        }
    }
}
