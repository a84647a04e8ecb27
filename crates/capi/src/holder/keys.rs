//! The keys of attributes.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use tutti_engine::{Result, error};
use tutti_os::sync::lock;

use super::Value;
use crate::abi::constants::{CommKey, KEYVAL_INVALID, WinKey};
use crate::abi::{Kind, Named, Word};

/// A user's function in any language. It takes the object's handle in C, the key and the value.
pub type Callback<T> = Box<dyn Fn(Word, c_int, &Value) -> Result<T> + Send + Sync>;

/// A key. It lives until the user has freed it and no object has an attribute under it.
pub struct Key {
    pub(super) number: c_int,
    kind: Kind,
    pub(super) copy: Callback<Option<Value>>,
    pub(super) delete: Callback<()>,
}

struct Entry {
    key: Weak<Key>,
    /// The user's own reference.
    held: Option<Arc<Key>>,
}

static KEYS: Mutex<BTreeMap<c_int, Entry>> = Mutex::new(BTreeMap::new());
/// The numbers of keys, which lie above the small predefined keys and below MPICH's constants. They are given out
/// in turn, so that a stale one is noticed.
const NUMBERS: Range<c_int> = 1024..1 << 29;
static NEXT: AtomicI32 = AtomicI32::new(NUMBERS.start);

impl Key {
    /// Makes a key for objects of `kind`, and returns its number.
    pub fn create(kind: Kind, copy: Callback<Option<Value>>, delete: Callback<()>) -> c_int {
        let mut keys = lock(&KEYS);
        let mut numbers = (NEXT.load(Relaxed)..NUMBERS.end).chain(NUMBERS);
        let number = numbers
            .find(|number| !keys.contains_key(number))
            .expect("there are 2^29 keys: the program leaks them");
        NEXT.store(number + 1, Relaxed);
        let key = Arc::new(Self { number, kind, copy, delete });
        keys.insert(number, Entry { key: Arc::downgrade(&key), held: Some(key) });
        number
    }

    /// Gives up the user's own reference to the key of `kind` with this number.
    pub(crate) fn free(number: c_int, kind: Kind) -> Result<()> {
        // This reference goes last, when the lock that dropping a key takes is free again.
        let key = Self::find(number, kind)?;
        if let Some(entry) = lock(&KEYS).get_mut(&key.number) {
            entry.held = None;
        }
        Ok(())
    }

    pub(crate) fn find(number: c_int, kind: Kind) -> Result<Arc<Self>> {
        let mut found = lock(&KEYS).get(&number).and_then(|entry| entry.key.upgrade());
        if let Some(key) = found.take_if(|key| key.kind == kind) {
            return Ok(key);
        }
        let word = Word::from(number);
        let builtin =
            CommKey::from_value(word).map(Named::name).or(WinKey::from_value(word).map(Named::name));
        match (found, builtin) {
            (Some(key), _) => {
                Err(error!(Keyval, "the key {number} is for a {}, not a {}", key.kind.noun(), kind.noun()))
            }
            (None, Some(name)) => Err(error!(Keyval, "the key is {name}, which is predefined")),
            _ if word == KEYVAL_INVALID.get() => Err(error!(Keyval, "the key is MPI_KEYVAL_INVALID")),
            _ => Err(error!(Keyval, "the key {number} has been freed or never existed")),
        }
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        lock(&KEYS).remove(&self.number);
    }
}
