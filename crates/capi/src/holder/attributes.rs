//! The attributes that an object has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use tutti_engine::Result;
use tutti_os::sync::lock;

use super::{Common, Holder, Key};
use crate::abi::constants::WinKey;
use crate::abi::{Kind, Named, Word};
use crate::handle::call_user;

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

    /// What Fortran sees.
    pub fn for_fortran(&self) -> Word {
        match self {
            Self::Pointer(word) => *word,
            Self::Integer(value) => value.load(Relaxed),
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
    /// The value of an attribute, unless it is one of those that every communicator has.
    pub fn attribute(self, keyval: i32) -> Result<Option<Value>> {
        match (self.kind, WinKey::from_value(keyval.into())) {
            (Kind::Win, Some(key)) => {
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

    pub(crate) fn delete_attribute(self, key: &Arc<Key>) -> Result<()> {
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
