//! The keys of attributes.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use tutti_engine::{Result, error};
use tutti_os::sync::lock;

use super::Value;
use crate::Kind;
use crate::entry::{Address, Named, Ptr, Word};
use crate::errors::codes::from_callback;
use crate::fortran::callbacks as fortran;
use crate::generated::constants::{CommKey, KEYVAL_INVALID, WinKey};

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

    pub(super) fn find(number: c_int, kind: Kind) -> Result<Arc<Self>> {
        let found = lock(&KEYS).get(&number).and_then(|entry| entry.key.upgrade());
        let word = Word::from(number);
        let builtin =
            CommKey::from_value(word).map(Named::name).or(WinKey::from_value(word).map(Named::name));
        match (found, builtin) {
            (Some(key), _) if key.kind == kind => Ok(key),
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

/// `MPI_Comm_create_keyval` and its kin.
pub fn create_keyval(kind: Kind, first: Address, second: Address, extra_state: Address) -> Result<i32> {
    type Copy = unsafe extern "C-unwind" fn(Word, c_int, Word, Word, *mut Word, *mut c_int) -> c_int;
    type Delete = unsafe extern "C-unwind" fn(Word, c_int, Word, Word) -> c_int;
    /// The standard ABI's `MPI_COMM_DUP_FN`.
    const DUPLICATE: Address = Address(1);

    if let Some(width) = fortran::claim(second) {
        return Ok(fortran::key(kind, first, second, extra_state, width));
    }
    let copy = move |object, key, value: &Value| {
        if first == DUPLICATE {
            return Ok(Some(value.clone()));
        }
        let (mut copy, mut flag) = (0, 0);
        // SAFETY: the user gave a function of this type. A handle that is an `int` is the low half of a word.
        let code = unsafe {
            let Some(function) = first.function::<Copy>() else { return Ok(None) };
            function(object, key, extra_state.0, value.for_c(), &mut copy, &mut flag)
        };
        from_callback(code, "attribute's copy function")?;
        Ok((flag != 0).then(|| if copy == value.for_c() { value.clone() } else { Value::Pointer(copy) }))
    };
    let delete = move |object, key, value: &Value| {
        // SAFETY: as above.
        let code = unsafe {
            second
                .function::<Delete>()
                .map_or(0, |function| function(object, key, value.for_c(), extra_state.0))
        };
        from_callback(code, "attribute's delete function")
    };
    Ok(Key::create(kind, Box::new(copy), Box::new(delete)))
}

/// `MPI_Comm_free_keyval` and its kin.
pub fn free_keyval(kind: Kind, keyval: Ptr<i32>) -> Result<()> {
    // This reference goes last, when the lock that dropping a key takes is free again.
    let key = Key::find(keyval.get()?, kind)?;
    if let Some(entry) = lock(&KEYS).get_mut(&key.number) {
        entry.held = None;
    }
    keyval.set(KEYVAL_INVALID.get() as i32)
}
