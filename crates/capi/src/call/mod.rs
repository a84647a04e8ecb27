//! What the table says about a function, and the arguments of one call of it.

mod role;

use std::marker::PhantomData;

use tutti_engine::Result;

pub use role::{Access, Pattern, Role, WindowRole};

use crate::abi::{Abi, Kind, Word};
use crate::arguments::{Arg, Decode, Output, Param, Passing, Ptr, Shape};
use crate::datatypes::LazyData;
use crate::handle::Handle;
use crate::holder::Holder;
use crate::objects;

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
    /// Whether any thread may call it at any time, whatever the thread level.
    pub is_thread_safe: bool,
    /// Whether other ranks may learn from it how far this one has come, in a way that its role does not say.
    pub signals: bool,
    /// Whether it accesses a file, and writes its buffer.
    pub writes_buffer: bool,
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
        is_thread_safe: false,
        signals: false,
        writes_buffer: false,
    };
}

/// The arguments of a call in progress. A method with an `_inline` twin is compiled once for each type.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    pub(crate) abi: Abi,
    pub(crate) call: &'static Call,
    pub(crate) words: &'a [Word],
}

impl Args<'_> {
    /// The argument at `index`, as it is.
    #[inline(always)]
    pub fn raw(&self, index: usize) -> Arg {
        Arg::new(self.abi, self.words[index], &self.call.params[index])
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
        let Shape::Handle(kind) = arg.param().shape else {
            unreachable!("{} is no handle", arg.param().name)
        };
        objects::holder(kind, arg.word(), arg.param().name)
    }

    /// As [`holder`](Self::holder), where the handle may be null.
    pub fn optional_holder(&self, index: usize) -> Result<Option<Holder>> {
        let arg = self.raw(index);
        let is_null = matches!(arg.param().shape, Shape::Handle(kind) if kind.id(arg.word()) == Some(0));
        (!is_null).then(|| self.holder(index)).transpose()
    }

    /// Validates a handle that the logic has no use for.
    pub fn check(&self, index: usize) -> Result<()> {
        match self.raw(index).param().shape {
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
        let ignored = arg.param().passing == Passing::Value
            && arg.word() == crate::abi::constants::STATUS_IGNORE.of(self.abi);
        Ok(Out(if ignored { None } else { Some(arg.non_null()?) }, PhantomData))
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
