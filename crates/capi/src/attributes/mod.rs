//! Attributes and names.

pub mod callbacks;
pub mod keys;

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use tutti_engine::Result;
use tutti_os::sync::lock;

use crate::Kind;
use crate::entry::{Address, Arg, Named, Ptr, TextOut, Word};
use crate::fortran::callbacks as fortran;
use crate::generated::constants::{CommKey, MAX_OBJECT_NAME, WinKey};
use crate::handle::call_user;
use crate::holder::{Common, Holder};
use keys::Key;

/// An attribute's value. How another language sees it depends on which kind it is.
#[derive(Clone, Debug)]
pub enum Value {
    /// A pointer, from C.
    Pointer(Word),
    /// An integer, from Fortran or predefined. C sees its address, and may read an `int` or an `MPI_Aint` there.
    Integer(Arc<AtomicI64>),
}

impl Value {
    /// An integer.
    pub fn integer(value: Word) -> Self {
        Self::Integer(Arc::new(value.into()))
    }

    /// What C sees.
    pub fn for_c(&self) -> Word {
        match self {
            Self::Pointer(word) => *word,
            Self::Integer(value) => Arc::as_ptr(value) as Word,
        }
    }
}

/// The attributes of one object.
#[derive(Default)]
pub struct Attributes {
    /// By a serial number, which gives the order in which they were set.
    user: BTreeMap<u64, (Arc<Key>, Value)>,
    /// The serial number of each key's.
    serials: BTreeMap<i32, u64>,
    window: Vec<(WinKey, Value)>,
}

impl Attributes {
    fn insert(&mut self, key: Arc<Key>, value: Value) {
        self.remove(&key);
        let serial = self.user.last_key_value().map_or(0, |(last, _)| last + 1);
        self.serials.insert(key.number, serial);
        self.user.insert(serial, (key, value));
    }

    fn remove(&mut self, key: &Key) {
        if let Some(serial) = self.serials.remove(&key.number) {
            self.user.remove(&serial);
        }
    }
}

impl Common {
    /// Gives a window one of its predefined attributes.
    pub fn define_attribute(&self, key: WinKey, value: Value) {
        lock(&self.attributes).window.push((key, value));
    }

    fn attribute(&self, key: &Arc<Key>) -> Option<Value> {
        let attributes = lock(&self.attributes);
        Some(attributes.user[attributes.serials.get(&key.number)?].1.clone())
    }
}

/// Every user function runs with no lock held, since it may call MPI on the same object.
impl Holder {
    /// The value of an attribute, predefined or not.
    pub fn attribute(self, keyval: i32) -> Result<Option<Value>> {
        match (self.kind, CommKey::from_value(keyval.into()), WinKey::from_value(keyval.into())) {
            (Kind::Comm, Some(key), _) => Ok(crate::environment::predefined_attribute(key)),
            (Kind::Win, _, Some(key)) => {
                let attributes = lock(&self.common.attributes);
                Ok(attributes.window.iter().find(|(own, _)| *own == key).map(|(_, value)| value.clone()))
            }
            _ => Ok(self.common.attribute(&Key::find(keyval, self.kind)?)),
        }
    }

    /// Sets an attribute, after deleting the value that it had.
    pub fn set_attribute(self, keyval: i32, value: Value) -> Result<()> {
        let key = Key::find(keyval, self.kind)?;
        self.delete_attribute(&key)?;
        lock(&self.common.attributes).insert(key, value);
        Ok(())
    }

    fn delete_attribute(self, key: &Arc<Key>) -> Result<()> {
        if let Some(value) = self.common.attribute(key) {
            call_user(|| (key.delete)(self.word, key.number, &value))?;
            lock(&self.common.attributes).remove(key);
        }
        Ok(())
    }

    /// Deletes every attribute, the latest first. Call this before freeing the object, and keep it on failure.
    pub fn delete_attributes(self) -> Result<()> {
        let latest = || lock(&self.common.attributes).user.values().next_back().map(|(key, _)| key.clone());
        while let Some(key) = latest() {
            self.delete_attribute(&key)?;
        }
        Ok(())
    }

    /// Offers every attribute to `duplicate`, which is left with none on failure.
    pub fn copy_attributes(self, duplicate: Self) -> Result<()> {
        let attributes = lock(&self.common.attributes).user.clone();
        for (key, value) in attributes.into_values() {
            match call_user(|| (key.copy)(self.word, key.number, &value)) {
                Ok(Some(copy)) => lock(&duplicate.common.attributes).insert(key, copy),
                Ok(None) => {}
                Err(error) => return duplicate.delete_attributes().and(Err(error)),
            }
        }
        Ok(())
    }
}

/// `MPI_Comm_set_attr` and its kin.
pub fn set_attr(object: Holder, keyval: i32, attribute_val: Address) -> Result<()> {
    let value = if fortran::claim(attribute_val).is_some() { Value::integer } else { Value::Pointer };
    object.set_attribute(keyval, value(attribute_val.0))
}

/// `MPI_Comm_get_attr` and its kin.
pub fn get_attr(object: Holder, keyval: i32, attribute_val: Ptr<Address>) -> Result<bool> {
    attribute_val.require(1)?;
    let Some(value) = object.attribute(keyval)? else { return Ok(false) };
    let is_fortran = fortran::claim(attribute_val.address()).is_some();
    attribute_val.set(Address(if is_fortran { fortran::view(&value) } else { value.for_c() }))?;
    Ok(true)
}

/// `MPI_Comm_delete_attr` and its kin.
pub fn delete_attr(object: Holder, keyval: i32) -> Result<()> {
    object.delete_attribute(&Key::find(keyval, object.kind)?)
}

/// `MPI_Comm_set_name` and its kin.
pub fn set_name(object: Holder, name: &CStr) -> Result<()> {
    *lock(&object.common.name) = CString::new(name.to_bytes().trim_ascii_end()).unwrap_or_default();
    Ok(())
}

/// `MPI_Comm_get_name` and its kin. A null handle is named after its constant.
pub fn get_name(kind: Kind, object: Arg, name: TextOut) -> Result<usize> {
    if kind.id(object.word()) == Some(0) {
        return name.write_within(kind.builtins()[0].name, MAX_OBJECT_NAME);
    }
    let holder = Holder::from_word(kind, object.word(), object.param().name)?;
    name.write_within(lock(&holder.common.name).as_bytes(), MAX_OBJECT_NAME)
}
