//! Datatypes and packing.

pub mod construct;
mod data;
mod dense;
pub mod inspect;
pub mod pack;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use tutti_datatype::{Combiner, Contents, Datatype, Integer, Predefined};
use tutti_engine::{Class, Error, Result, error};
use tutti_os::sync::lock;

use crate::abi::{Abi, Kind, PerAbi, Word};
use crate::arguments::{Arg, Decode, Param, Ptr};
use crate::handle::{Handle, Object, call_user};
use crate::holder::{Common, Holder, holder};
pub(crate) use data::assuming_host;
pub use data::{Data, LazyData};

/// What an `MPI_Datatype` names.
pub struct Type {
    /// The description of the data.
    pub datatype: Datatype,
    committed: AtomicBool,
    /// Its name and attributes.
    pub common: Common,
}

holder!(Type, Datatype, Type::builtin);

/// The deepest that a program may nest constructors. It keeps a loop that wraps a type for ever from using all memory.
const MAX_NESTING: usize = 10_000;

/// The handles of the predefined types that have no name, Fortran's kinds and pairs of a value and an index, by
/// their constructors' arguments. The standard has them last for good.
static UNNAMED: Mutex<BTreeMap<Arguments, Handle<Type>>> = Mutex::new(BTreeMap::new());

/// A combiner, its integers, and the ids of its datatypes.
type Arguments = (Combiner, Vec<Integer>, Vec<usize>);

impl Type {
    fn builtin(name: &str) -> Result<Self> {
        let which = Predefined::from_name(name).ok_or_else(|| error!(Type, "{name} is not supported"))?;
        // Of two synonyms, the standard lists this one first.
        let common =
            Common::named(if which == Predefined::CFloatComplex { "MPI_C_COMPLEX" } else { which.name() });
        if let Some(id) = Kind::Datatype.id_of(name) {
            dense::note(Kind::Datatype.word(id, Abi::current()), which.datatype());
        }
        Ok(Self { datatype: which.datatype().clone(), committed: AtomicBool::new(true), common })
    }

    fn derived(datatype: Datatype, committed: bool) -> Handle<Self> {
        Handle::new(Self { datatype, committed: AtomicBool::new(committed), common: Common::default() })
    }

    /// Gives `call` the handle of `datatype`, whose id was `id`. An operation may outlive that handle, and then
    /// one is lent for the call, which is taken to run one of the user's functions.
    pub(crate) fn with_handle<R>(id: u32, datatype: &Datatype, call: impl FnOnce(Word) -> R) -> R {
        if let Some((own, _hold)) =
            Handle::<Self>::find_and_hold(id).filter(|(own, _)| own.datatype == *datatype)
        {
            return call_user(|| call(own.word()));
        }
        let lent = Self::derived(datatype.clone(), true);
        let result = call_user(|| call(lent.word()));
        lent.remove();
        result
    }

    /// The id of a handle that `datatype` has, or else 0.
    pub(crate) fn id_of(datatype: &Datatype) -> Result<u32> {
        if datatype.as_predefined().is_some() {
            return Self::handle(datatype.clone(), true).map(Handle::id);
        }
        // A conversion asks for one type again and again, and the search takes as long as there are types.
        static LAST: AtomicU32 = AtomicU32::new(0);
        let is_it =
            |&id: &u32| Handle::<Self>::find_and_hold(id).is_some_and(|(own, _)| own.datatype == *datatype);
        let id = std::iter::once(LAST.load(Relaxed)).chain(0..Self::table().end()).find(is_it).unwrap_or(0);
        LAST.store(id, Relaxed);
        Ok(id)
    }

    /// A handle for a type that the program has just made.
    fn constructed(datatype: Datatype, committed: bool) -> Result<Handle<Self>> {
        if datatype.nesting() > MAX_NESTING {
            return Err(error!(
                Type,
                "the new datatype would be nested more than {MAX_NESTING} deep, which is the limit"
            ));
        }
        Self::handle(datatype, committed)
    }

    /// A handle for `datatype`: the one that it always has if it is predefined, or else a new one.
    pub fn handle(datatype: Datatype, committed: bool) -> Result<Handle<Self>> {
        if let Some(which) = datatype.as_predefined() {
            let mut builtins = Kind::Datatype.builtins().iter();
            let builtin = builtins.find(|builtin| Predefined::from_name(builtin.name) == Some(which));
            let abi = Abi::current();
            return match builtin
                .filter(|builtin| abi == Abi::OpenMpi || builtin.value.of(abi) != PerAbi::ABSENT)
            {
                Some(builtin) => Handle::named(builtin.name),
                None => Err(error!(Type, "this ABI has no {}", which.name())),
            };
        }
        if !is_unnamed(&datatype) {
            return Ok(Self::derived(datatype, committed));
        }
        let Contents { integers, datatypes, .. } = datatype.contents();
        let arguments = (datatype.combiner(), integers, datatypes.iter().map(Datatype::id).collect());
        Ok(*lock(&UNNAMED).entry(arguments).or_insert_with(|| Self::derived(datatype, true)))
    }
}

fn is_unnamed(datatype: &Datatype) -> bool {
    use Combiner::{F90Complex, F90Integer, F90Real, ValueIndex};
    matches!(datatype.combiner(), F90Integer | F90Real | F90Complex | ValueIndex)
}

/// Gives an error of the datatype crate its class.
#[cold]
pub fn convert(error: tutti_datatype::Error) -> Error {
    let class = match error {
        tutti_datatype::Error::Count(_) => Class::Count,
        tutti_datatype::Error::Argument(_) => Class::Arg,
        tutti_datatype::Error::Conversion(_) => Class::Conversion,
        tutti_datatype::Error::Malformed => Class::Intern,
    };
    Error::new(class, error)
}

/// A datatype that may be used in communication.
#[derive(Clone, Copy)]
pub struct Committed(pub Handle<Type>);

impl Committed {
    /// The description of the data, for the length of the call.
    #[inline(always)]
    pub fn get(self) -> &'static Datatype {
        &self.0.object().datatype
    }
}

impl Deref for Committed {
    type Target = Datatype;

    #[inline(always)]
    fn deref(&self) -> &Datatype {
        self.get()
    }
}

impl Decode for Committed {
    type Kind = Type;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        #[cold]
        #[inline(never)]
        fn uncommitted(param: &Param) -> Error {
            error!(Type, "{} has not been committed with MPI_Type_commit", param.name)
        }

        let handle = Handle::<Type>::decode(arg)?;
        if handle.committed.load(Relaxed) { Ok(Self(handle)) } else { Err(uncommitted(arg.param())) }
    }
}

/// Any datatype, committed or not.
impl Decode for Datatype {
    type Kind = Type;

    fn decode(arg: Arg) -> Result<Self> {
        Ok(<&Type>::decode(arg)?.datatype.clone())
    }
}

/// `MPI_Type_commit`. A type is normalised when it is made, so this only allows its use.
pub fn type_commit(datatype: Ptr<Handle<Type>>) -> Result<()> {
    datatype.get()?.committed.store(true, Relaxed);
    Ok(())
}

/// `MPI_Type_free`.
pub fn type_free(datatype: Ptr<Handle<Type>>) -> Result<()> {
    let handle = datatype.get_freeable()?;
    if is_unnamed(&handle.datatype) {
        return Err(error!(Type, "datatype is predefined, though it has no name, and cannot be freed"));
    }
    Holder::from(handle).delete_attributes()?;
    datatype.free()
}

/// `MPI_Type_dup`.
pub fn type_dup(oldtype: Handle<Type>) -> Result<Handle<Type>> {
    let new = Type::constructed(oldtype.datatype.dup(), oldtype.committed.load(Relaxed))?;
    Holder::from(oldtype).copy_attributes(new.into()).inspect_err(|_| new.remove())?;
    Ok(new)
}

/// `MPI_Get_address`.
pub fn get_address(location: crate::arguments::Address) -> Result<Word> {
    Ok(location.0)
}

/// `MPI_Aint_add`.
pub fn aint_add(base: Arg, disp: Arg) -> Word {
    base.word().wrapping_add(disp.word())
}

/// `MPI_Aint_diff`.
pub fn aint_diff(addr1: Arg, addr2: Arg) -> Word {
    addr1.word().wrapping_sub(addr2.word())
}
