//! Handles: the names by which C knows objects.

mod hold;
mod table;

use std::ops::Deref;

use tutti_engine::{Error, Result};

pub use hold::Hold;
pub(crate) use hold::{call_user, release_deferred};
use table::Entry;
pub use table::Table;

use crate::abi::{Abi, FIRST_DYNAMIC, Kind, Word};
use crate::arguments::{Arg, Decode, Encode, Param, Ptr};

/// Something that handles name. [`object!`] implements it.
pub trait Object: Sized + Send + Sync + 'static {
    /// The kind of its handles.
    const KIND: Kind;

    /// Where the live ones are.
    fn table() -> &'static Table<Self>;

    /// Makes the predefined object that C calls `name`, at its first use.
    fn predefined(name: &str) -> Result<Self> {
        Err(crate::instance::not_running(name))
    }

    /// Runs when the user is about to free `handle`.
    fn before_free(_handle: Handle<Self>) {}
}

/// Gives a type a table and a kind of handle, and optionally the function that makes its predefined objects and
/// its [`Object::before_free`].
macro_rules! object {
    ($type:ty, $kind:ident $(, $predefined:path)? $(; before_free $before_free:path)?) => {
        impl $crate::handle::Object for $type {
            const KIND: $crate::Kind = $crate::Kind::$kind;

            #[inline(always)]
            fn table() -> &'static $crate::handle::Table<Self> {
                static TABLE: $crate::handle::Table<$type> = $crate::handle::Table::new();
                &TABLE
            }

            $(fn predefined(name: &str) -> tutti_engine::Result<Self> {
                $predefined(name)
            })?

            $(fn before_free(handle: $crate::handle::Handle<Self>) {
                $before_free(handle)
            })?
        }
    };
}
pub(crate) use object;

/// A live object with its handle. It is good for the length of a call: keep the [`id`](Self::id) for longer.
pub struct Handle<T: 'static>(&'static Entry<T>);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> Deref for Handle<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0.object
    }
}

impl<T: Object> Handle<T> {
    /// Gives `object` a new handle.
    pub fn new(object: T) -> Self {
        Self(T::table().insert(None, object))
    }

    /// Makes `object` the one that C calls `name`, unless there is one already.
    pub fn define(name: &str, object: T) -> Self {
        Self(T::table().insert(Some(Self::id_of(name)), object))
    }

    /// The predefined object that C calls `name`.
    pub fn named(name: &str) -> Result<Self> {
        match Self::find(Self::id_of(name)) {
            Some(handle) => Ok(handle),
            None => Ok(Self::define(name, T::predefined(name)?)),
        }
    }

    fn id_of(name: &str) -> u32 {
        T::KIND.id_of(name).unwrap_or_else(|| panic!("{name} is not in the table of constants"))
    }

    /// The object with this id, if it is live.
    #[inline(always)]
    pub fn find(id: u32) -> Option<Self> {
        T::table().get(id).map(Self)
    }

    /// The object that an argument names, if a few instructions find it.
    #[inline(always)]
    pub fn usual(arg: Arg) -> Option<Self> {
        T::table().get_quickly(arg.word(), arg.abi()).map(Self)
    }

    /// As [`find`](Self::find), for an object that the call does not name, and that another thread may be freeing.
    pub fn find_and_hold(id: u32) -> Option<(Self, Option<Hold>)> {
        let hold = Hold::on::<T>(id);
        let handle = Self::find(id).filter(|_| hold.is_some() || id < FIRST_DYNAMIC)?;
        Some((handle, hold))
    }

    /// Every live object.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..T::table().end()).filter_map(Self::find)
    }

    /// Decodes a handle that is not an argument, such as one that a pointer leads to. `name` is for messages.
    #[inline(never)]
    pub fn from_word(word: Word, name: &str) -> Result<Self> {
        if let Some(entry) = T::table().get_quickly(word, Abi::current()) {
            return Ok(Self(entry));
        }
        let builtin =
            T::KIND.id(word).filter(|&id| id != 0).and_then(|id| T::KIND.builtins().get(id as usize));
        let handle = Self::named(builtin.ok_or_else(|| invalid(T::KIND, word, name))?.name)?;
        T::table().remember(handle.0);
        Ok(handle)
    }

    /// The number that the handle stands for.
    pub fn id(self) -> u32 {
        self.0.id
    }

    /// The handle as C has it.
    pub fn word(self) -> Word {
        self.0.word
    }

    /// The object.
    #[inline(always)]
    pub fn object(self) -> &'static T {
        &self.0.object
    }

    /// The name in C of a predefined handle.
    pub fn builtin_name(self) -> Option<&'static str> {
        T::KIND.builtins().get(self.id() as usize).map(|builtin| builtin.name)
    }

    /// Makes a handle that has just been created stand for `object`.
    pub fn replace(self, object: T) {
        drop(T::table().replace(self.id(), object));
    }

    /// Ends the handle's life, and so that of every copy of it. The object lives until no call uses it.
    pub fn remove(self) {
        if let Some(hold) = T::table().remove(self.id()) {
            hold.retire();
        }
    }
}

/// The error that a null, freed or made-up handle is.
#[cold]
pub(crate) fn invalid(kind: Kind, word: Word, name: &str) -> Error {
    let (noun, word) = (kind.noun(), kind.normalise(word, Abi::current()));
    let cause = match kind.id(word) {
        Some(0) => format!("{name} is {}", kind.builtins()[0].name),
        Some(_) => format!("{name} is {word:#x}, and that {noun} has been freed or never existed"),
        None => format!("{name} is {word:#x}, which is not the handle of any {noun}"),
    };
    Error::new(kind.class(), cause)
}

impl<T: Object> Decode for Handle<T> {
    type Kind = T;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        match T::table().get_quickly(arg.word(), arg.abi()) {
            Some(entry) => Ok(Self(entry)),
            None => {
                // Returned through memory, a failure costs the usual path no test.
                let mut failure = None;
                decode_slowly(arg.word(), arg.param(), &mut failure)
                    .ok_or_else(|| failure.expect("it failed"))
            }
        }
    }
}

#[cold]
#[inline(never)]
fn decode_slowly<T: Object>(word: Word, param: &Param, failure: &mut Option<Error>) -> Option<Handle<T>> {
    Handle::from_word(word, param.name).map_err(|error| *failure = Some(error)).ok()
}

impl<T: Object> Decode for &T {
    type Kind = T;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        Ok(Handle::<T>::decode(arg)?.object())
    }
}

/// `None` is the null handle.
impl<T: Object> Decode for Option<Handle<T>> {
    type Kind = T;

    fn decode(arg: Arg) -> Result<Self> {
        let is_null = T::KIND.normalise(arg.word(), arg.abi()) == T::KIND.null(arg.abi());
        if is_null { Ok(None) } else { Handle::decode(arg).map(Some) }
    }
}

impl<T: Object> Encode for Handle<T> {
    type Kind = T;

    fn encode(self, _: Abi) -> Word {
        self.word()
    }
}

/// `None` is the null handle.
impl<T: Object> Encode for Option<Handle<T>> {
    type Kind = T;

    fn encode(self, abi: Abi) -> Word {
        self.map_or(T::KIND.null(abi), Handle::word)
    }
}

impl<T: Object> Ptr<Handle<T>> {
    /// The handle, which must be one that the user may free.
    pub fn get_freeable(self) -> Result<Handle<T>> {
        let handle = self.get()?;
        match handle.builtin_name() {
            Some(name) => Err(Error::new(T::KIND.class(), format_args!("{name} cannot be freed"))),
            None => Ok(handle),
        }
    }

    /// Overwrites the user's handle with the null one.
    pub fn clear(self) -> Result<()> {
        self.cast::<Option<Handle<T>>>().set(None)
    }

    /// Frees the object, unless it is predefined, and overwrites the user's handle with the null one.
    pub fn free(self) -> Result<()> {
        let handle = self.get()?;
        if handle.id() >= FIRST_DYNAMIC {
            T::before_free(handle);
            handle.remove();
        }
        self.clear()
    }
}
