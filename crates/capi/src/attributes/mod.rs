//! Attributes and names.

pub mod callbacks;
pub mod keys;

use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tutti_engine::{Result, Tag};
use tutti_os::sync::lock;

use crate::abi::constants::{ANY_SOURCE, CommKey, MAX_OBJECT_NAME, PROC_NULL};
use crate::abi::{Kind, Named, Word};
use crate::arguments::{Address, Ptr, TextOut};
use crate::holder::{Holder, Key, OptionalHolder, Value};
use crate::languages::fortran;

/// The value of an attribute that every communicator has.
fn predefined_attribute(key: CommKey) -> Option<Value> {
    /// C keeps pointers to these, so each key has one place for good.
    static VALUES: Mutex<[Option<Arc<AtomicI64>>; CommKey::ALL.len()]> = Mutex::new([const { None }; _]);

    let instance = tutti_runtime::instance()?;
    let job = instance.job().info();
    let value: Word = match key {
        CommKey::TagUb => Tag::MAX.0.into(),
        CommKey::Io => ANY_SOURCE.get(),
        CommKey::Host => PROC_NULL.get(),
        CommKey::WtimeIsGlobal => 0,
        CommKey::Appnum => instance.job().appnum().into(),
        CommKey::Lastusedcode => crate::errors::codes::last_used().into(),
        CommKey::Ft => instance.engine().tolerates_failures().into(),
        CommKey::UniverseSize => job.universe_size.into(),
    };
    let place = lock(&VALUES)[key.index()].get_or_insert_default().clone();
    place.store(value, Relaxed);
    Some(Value::Integer(place))
}

/// `MPI_Comm_set_attr` and its kin.
pub fn set_attr(object: Holder, keyval: i32, attribute_val: Address) -> Result<()> {
    let value = if fortran::claim(attribute_val).is_some() { Value::integer } else { Value::Pointer };
    object.set_attribute(keyval, value(attribute_val.0))
}

/// `MPI_Comm_get_attr` and its kin.
pub fn get_attr(object: Holder, keyval: i32, attribute_val: Ptr<Address>) -> Result<bool> {
    attribute_val.require(1)?;
    let value = match CommKey::from_value(keyval.into()).filter(|_| object.kind == Kind::Comm) {
        Some(key) => predefined_attribute(key),
        None => object.attribute(keyval)?,
    };
    let Some(value) = value else { return Ok(false) };
    let is_fortran = fortran::claim(attribute_val.address()).is_some();
    attribute_val.set(Address(if is_fortran { value.for_fortran() } else { value.for_c() }))?;
    Ok(true)
}

/// `MPI_Comm_delete_attr` and its kin.
pub fn delete_attr(object: Holder, keyval: i32) -> Result<()> {
    object.delete_attribute(&Key::find(keyval, object.kind)?)
}

/// `MPI_Comm_set_name` and its kin.
pub fn set_name(object: Holder, name: &CStr) -> Result<()> {
    *lock(&object.common.name) = CString::new(name.to_bytes().trim_ascii_end()).unwrap_or_default().into();
    Ok(())
}

/// `MPI_Comm_get_name` and its kin. A null handle is named after its constant.
pub fn get_name(kind: Kind, object: OptionalHolder, name: TextOut) -> Result<usize> {
    match object {
        Some(object) => name.write_within(lock(&object.common.name).to_bytes(), MAX_OBJECT_NAME),
        None => name.write_within(kind.builtins()[0].name, MAX_OBJECT_NAME),
    }
}
