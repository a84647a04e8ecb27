//! The data representations that the program has registered.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use tutti_datatype::{Datatype, Predefined};
use tutti_engine::{Result, error};
use tutti_io::{Conversion, Direction, Representation};
use tutti_os::sync::lock;

use crate::abi::Word;
use crate::abi::constants::{MAX_DATAREP_STRING, UNDEFINED};
use crate::arguments::Address;
use crate::datatypes::Type;
use crate::handle::call_user;

// Handles and counts arrive in registers, of which a function that takes an `int` reads the lower half.
// So one type serves every ABI, and the large-count form too.
type Convert = unsafe extern "C-unwind" fn(*mut u8, Word, Word, *mut u8, i64, Word) -> c_int;
type Extent = unsafe extern "C-unwind" fn(Word, &mut isize, Word) -> c_int;

static REGISTERED: Mutex<BTreeMap<String, Arc<Functions>>> = Mutex::new(BTreeMap::new());

struct Functions {
    name: String,
    read: Option<Convert>,
    write: Option<Convert>,
    extent: Extent,
    state: Word,
}

impl Functions {
    fn converter(&self, direction: Direction) -> Option<Convert> {
        if direction == Direction::Read { self.read } else { self.write }
    }

    fn check(&self, function: &str, code: c_int) -> Result<()> {
        match code {
            0 => Ok(()),
            _ => Err(error!(Conversion, "the {function} function of {:?} returned {code}", self.name)),
        }
    }
}

impl Conversion for Functions {
    fn name(&self) -> &str {
        &self.name
    }

    fn size_of(&self, element: Predefined) -> Result<usize> {
        let (handle, mut extent) = (Type::handle(element.datatype().clone(), true)?, 0);
        // SAFETY: the user registered a function of this type.
        self.check("extent", call_user(|| unsafe { (self.extent)(handle.word(), &mut extent, self.state) }))?;
        usize::try_from(extent).map_err(|_| match extent as Word == UNDEFINED.get() {
            true => error!(ValueTooLarge, "the extent of {} in {:?} is undefined", element.name(), self.name),
            false => error!(Conversion, "the extent of {} in {:?} is {extent}", element.name(), self.name),
        })
    }

    fn converts(&self, direction: Direction) -> bool {
        self.converter(direction).is_some()
    }

    unsafe fn convert(
        &self,
        direction: Direction,
        base: *mut u8,
        datatype: &Datatype,
        first: usize,
        elements: usize,
        stored: *mut u8,
    ) -> Result<()> {
        let Some(convert) = self.converter(direction) else { return Ok(()) };
        // SAFETY: the user registered a function of this type, and the caller vouches for both buffers.
        let code = Type::with_handle(Type::id_of(datatype)?, datatype, |handle| unsafe {
            convert(base, handle, elements as Word, stored, first as i64, self.state)
        });
        self.check("conversion", code)
    }
}

pub(super) fn find(name: &str) -> Result<Representation> {
    let registered = || lock(&REGISTERED).get(name).cloned();
    let found = Representation::predefined(name).or_else(|| Some(Representation::Registered(registered()?)));
    found.ok_or_else(|| {
        error!(
            UnsupportedDatarep,
            "datarep is {name:?}, which is not native, internal, external32 or registered"
        )
    })
}

/// `MPI_Register_datarep`.
pub fn register_datarep(
    datarep: String,
    read_conversion_fn: Address,
    write_conversion_fn: Address,
    dtype_file_extent_fn: Address,
    extra_state: Address,
) -> Result<()> {
    let room = MAX_DATAREP_STRING.get() as usize;
    if !(1..room).contains(&datarep.len()) {
        return Err(error!(Arg, "datarep has {} characters, but must have 1 to {}", datarep.len(), room - 1));
    }
    let given = [read_conversion_fn, write_conversion_fn, dtype_file_extent_fn, extra_state];
    let [read, write, extent, extra_state] = crate::languages::fortran::representation(given);
    // SAFETY: the standard gives the three functions these types.
    let (read, write, extent) = unsafe { (read.function(), write.function(), extent.function()) };
    let extent = extent.ok_or_else(|| error!(Arg, "dtype_file_extent_fn is a null pointer"))?;
    let mut registered = lock(&REGISTERED);
    if Representation::predefined(&datarep).is_some() || registered.contains_key(&datarep) {
        return Err(error!(DupDatarep, "datarep is {datarep:?}, which is registered already"));
    }
    registered.insert(
        datarep.clone(),
        Arc::new(Functions { name: datarep, read, write, extent, state: extra_state.0 }),
    );
    Ok(())
}
