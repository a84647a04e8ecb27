//! One call from C: its arguments, its outputs, and where its error goes.

use std::ffi::c_int;
use std::marker::PhantomData;

use tutti_engine::{Class, Error, Result};

use super::{Arg, Decode, Duty, Encode, LazyData, Param, Passing, Ptr, Role, Shape, Word};
use crate::environment::forked;
use crate::errors::{self, Errhandler};
use crate::generated::constants::ToolError;
use crate::handle::{Handle, Hold, release_deferred};
use crate::holder::Holder;
use crate::{Abi, Kind, observe};

/// The most objects that one call names, which `MPI_Get_accumulate` does.
const MOST_OBJECTS: usize = 5;

/// Which form of an operation was called, for logic that serves all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As `MPI_Bcast`.
    Blocking,
    /// As `MPI_Ibcast`.
    Nonblocking,
    /// As `MPI_Bcast_init`.
    Persistent,
}

/// Whose error handler hears that a call has failed.
#[derive(Clone, Copy, Debug)]
pub enum Blame {
    /// The default one.
    Nobody,
    /// That of `MPI_FILE_NULL`.
    Files,
    /// That of the object, or the handler itself, at this place among the arguments.
    Argument(usize),
}

/// A C function.
pub struct Call {
    /// Its name.
    pub name: &'static str,
    /// Whether it is a large-count form.
    pub large: bool,
    /// Where its errors go.
    pub blame: Blame,
    /// Its parameters.
    pub params: &'static [Param],
    /// What it does.
    pub role: Role,
    /// Whether it makes a persistent request.
    pub is_persistent: bool,
    /// Whether it belongs to the tool interface, where any output may be null.
    pub is_tool: bool,
    /// Whether a forked child may call it, as exit handlers and error reports do.
    pub works_after_fork: bool,
    /// Whether the handles that it returns are not the caller's to free.
    pub lends_handles: bool,
}

impl Call {
    /// A function with no role and no flags in the table.
    pub const PLAIN: Self = Self {
        name: "",
        large: false,
        blame: Blame::Nobody,
        params: &[],
        role: Role::Other,
        is_persistent: false,
        is_tool: false,
        works_after_fork: false,
        lends_handles: false,
    };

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
        let result = match Duty::any() {
            _ if forked::forbids(self) => Err(forked::error()),
            true => args.run_with_duties(body),
            false => body(&args),
        };
        release_deferred();
        crate::environment::assert_progress();
        let Err(error) = result else { return 0 };
        args.clear_handles();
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
        if Duty::any() {
            std::hint::cold_path();
            // With a copy, only this branch needs the words in memory.
            let code = holding(&{ *words });
            // As in `run`.
            std::hint::black_box(());
            return code;
        }
        let args = Args { abi, call: self, words };
        let result = body(&args);
        crate::environment::assert_progress();
        match result {
            Ok(()) => 0,
            Err(error) => self.fail(args.blamed(), error),
        }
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
        if !Duty::Hold.is_alone() {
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
        crate::environment::assert_progress();
        result.map_or_else(|error| self.fail(args.blamed(), error), |()| 0)
    }

    /// [`run`](Self::run) for the tool interface, which has its own codes and no error handlers.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(never)]
    pub unsafe fn run_tool(&'static self, words: &[Word], body: fn(&Args) -> Result<(), ToolError>) -> c_int {
        let abi = Abi::current();
        if forked::forbids(self) {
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

    /// The kind of object that it makes.
    fn made(&self) -> Option<Kind> {
        self.params.iter().find_map(|param| match (param.shape, param.passing) {
            (Shape::Handle(kind), Passing::Out) => Some(kind),
            _ => None,
        })
    }

    #[cold]
    #[inline(never)]
    fn fail(&self, blamed: Word, error: Error) -> c_int {
        if tutti_os::fork::in_child() {
            return forked::refuse(self.name);
        }
        let label = match self.blame {
            Blame::Nobody => None,
            Blame::Files => Some(Holder::file_defaults().label()),
            Blame::Argument(index) => match self.params[index].shape {
                Shape::Handle(Kind::Errhandler) => {
                    let id = Kind::Errhandler.id(blamed).unwrap_or(0);
                    let _hold = Hold::on(Kind::Errhandler, id);
                    match Handle::<Errhandler>::from_word(blamed, "") {
                        Ok(handler) => {
                            let kind = self.made().unwrap_or(Kind::Comm);
                            return errors::raise_without_object(&handler, kind, self.name, &error);
                        }
                        Err(_) => None,
                    }
                }
                Shape::Handle(kind) => {
                    // An object that was freed during the call still has a handler, but a stale handle has none.
                    let is_stale =
                        error.class() == kind.class() && Holder::from_word(kind, blamed, "").is_err();
                    let defaults = (kind == Kind::File).then(|| Holder::file_defaults().label());
                    kind.id(blamed).filter(|_| !is_stale).map(|id| Holder::label_of(kind, id)).or(defaults)
                }
                Shape::Int | Shape::Wide => None,
            },
        };
        errors::raise_on(label, self.name, &error)
    }
}

impl From<Error> for ToolError {
    fn from(error: Error) -> Self {
        if error.class() == Class::NoMem { Self::Memory } else { Self::Invalid }
    }
}

/// The arguments of a call in progress. A method with an `_inline` twin is compiled once for each type.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    abi: Abi,
    call: &'static Call,
    words: &'a [Word],
}

impl Args<'_> {
    /// The argument at `index`, as it is.
    #[inline(always)]
    pub fn raw(&self, index: usize) -> Arg {
        Arg { abi: self.abi, word: self.words[index], param: &self.call.params[index] }
    }

    pub(crate) fn call(&self) -> &'static Call {
        self.call
    }

    pub(crate) fn words(&self) -> &[Word] {
        self.words
    }

    /// The same call with other arguments, for which the caller vouches as C's does.
    pub(crate) fn with_words<'a>(&self, words: &'a [Word]) -> Args<'a> {
        Args { abi: self.abi, call: self.call, words }
    }

    /// Whether this is a large-count form.
    #[inline(always)]
    pub fn is_large(&self) -> bool {
        self.call.large
    }

    /// Decodes the argument at `index`.
    #[inline(never)]
    pub fn get<K, T: Decode<Kind = K>>(&self, index: usize) -> Result<T> {
        self.get_inline(index)
    }

    /// See [`get`](Self::get).
    #[inline(always)]
    pub fn get_inline<K, T: Decode<Kind = K>>(&self, index: usize) -> Result<T> {
        T::decode(self.raw(index))
    }

    /// Decodes the array at `index`, whose length is the argument at `length`.
    #[inline(never)]
    pub fn array<K, T: Decode<Kind = K>>(&self, index: usize, length: usize) -> Result<Vec<T>> {
        Ptr::decode(self.raw(index))?.read(usize::decode(self.raw(length))?)
    }

    /// The buffer, count and datatype at these places.
    #[inline(always)]
    pub fn data(&self, buffer: usize, count: usize, datatype: usize) -> LazyData {
        LazyData { buffer: self.raw(buffer), count: self.raw(count), datatype: self.raw(datatype) }
    }

    /// The object at `index`, whatever its kind.
    pub fn holder(&self, index: usize) -> Result<Holder> {
        let arg = self.raw(index);
        let Shape::Handle(kind) = arg.param.shape else { unreachable!("{} is no handle", arg.param.name) };
        Holder::from_word(kind, arg.word, arg.param.name)
    }

    /// Validates a handle that the logic has no use for.
    pub fn check(&self, index: usize) -> Result<()> {
        match self.raw(index).param.shape {
            Shape::Handle(Kind::Info) => self.get::<_, Option<Handle<crate::info::Info>>>(index).map(drop),
            Shape::Handle(kind) if Holder::KINDS.contains(&kind) => self.holder(index).map(drop),
            _ => Ok(()),
        }
    }

    /// Validates the address of an output, before the logic has done anything.
    #[inline(never)]
    pub fn output<K>(&self, index: usize) -> Result<Out<K>> {
        let optional = self.words[index] == 0 && self.call.is_tool;
        if optional { Ok(Out(None, PhantomData)) } else { self.output_inline(index) }
    }

    /// See [`output`](Self::output).
    #[inline(always)]
    pub fn output_inline<K>(&self, index: usize) -> Result<Out<K>> {
        let arg = self.raw(index);
        // A status is the only output that is passed as it is, and the only one that can be ignored.
        let ignored = arg.param.passing == Passing::Value
            && arg.word == crate::generated::constants::STATUS_IGNORE.of(self.abi);
        Ok(Out(if ignored { None } else { Some(arg.non_null()?) }, PhantomData))
    }

    /// Holds the argument at `index`, if it names an object that the user can free.
    #[inline(always)]
    fn hold(&self, index: usize) -> Option<Hold> {
        let arg = self.raw(index);
        let (kind, word) = match (arg.param.shape, arg.param.passing) {
            (Shape::Handle(Kind::Request), _) => return None,
            (Shape::Handle(kind), Passing::Value) => (kind, arg.word),
            (Shape::Handle(kind), Passing::InOut) => (kind, arg.pointee()?),
            // The datatypes of an array are cloned before the call does anything that another thread could notice.
            _ => return None,
        };
        Hold::on(kind, kind.dynamic_id(word, self.abi)?)
    }

    #[inline(never)]
    fn run_with_duties(&self, body: &dyn Fn(&Args) -> Result<()>) -> Result<()> {
        let held = |args: &Args| {
            let count = if Duty::Hold.is_on() { args.words.len() } else { 0 };
            let mut holds = (0..count).filter_map(|index| args.hold(index));
            let _holds: [_; MOST_OBJECTS] = std::array::from_fn(|_| holds.next());
            debug_assert!(holds.next().is_none(), "{} names more objects than are held", args.call.name);
            body(args)
        };
        if observe::is_on() { observe::run(self, &held) } else { held(self) }
    }

    #[inline(always)]
    fn blamed(&self) -> Word {
        let Blame::Argument(index) = self.call.blame else { return 0 };
        let arg = self.raw(index);
        if arg.param.passing == Passing::Value || arg.word == 0 { arg.word } else { arg.load(0).word }
    }

    /// Gives null handles for the objects that a failed call did not make.
    fn clear_handles(&self) {
        for arg in (0..self.words.len()).map(|index| self.raw(index)).filter(|arg| arg.word != 0) {
            if let (Shape::Handle(kind), Passing::Out) = (arg.param.shape, arg.param.passing) {
                arg.store(0, kind.null(self.abi));
            }
        }
    }
}

/// Where one result goes, if anywhere.
pub struct Out<K>(Option<Arg>, PhantomData<K>);

impl<K> Out<K> {
    /// Hands the result to C.
    #[inline(always)]
    pub fn store(self, value: impl Output<K>) {
        if let Some(arg) = self.0 {
            value.store(arg);
        }
    }
}

/// A type that the logic can return for an output of the kind `K`.
pub trait Output<K> {
    /// Writes the value where `place` points, which is not null.
    fn store(self, place: Arg);
}

impl<T: Encode> Output<T::Kind> for T {
    #[inline]
    fn store(self, place: Arg) {
        place.store(0, self.encode(place.abi));
    }
}
