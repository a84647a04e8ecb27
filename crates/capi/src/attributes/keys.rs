//! Making and freeing the keys of attributes.

use std::ffi::c_int;

use tutti_engine::Result;

use crate::abi::constants::KEYVAL_INVALID;
use crate::abi::{Kind, Word};
use crate::arguments::{Address, Ptr};
use crate::errors::codes::from_callback;
use crate::holder::{Key, Value};
use crate::languages::fortran::{self, Width};

/// Makes a key with Fortran's procedures, and returns its number.
fn fortran_key(kind: Kind, copy: Address, delete: Address, state: Address, width: Width) -> c_int {
    let seen = move |word: Word| if width == Width::Narrow { Word::from(word as i32) } else { word };
    let arguments = move |object, key: c_int, value: &Value| {
        [kind.to_fortran(object).into(), key.into(), state.0, value.for_fortran()]
    };
    let copy = move |object, key, value: &Value| {
        let ([mut object, mut key, mut state, mut old], mut new, mut flag) =
            (arguments(object, key, value), 0, 0);
        let code = fortran::call(copy, [&mut object, &mut key, &mut state, &mut old, &mut new, &mut flag]);
        from_callback(code, "attribute's copy procedure")?;
        // A pointer that C set stays one.
        let is_same = matches!(value, Value::Pointer(word) if seen(*word) == seen(new));
        Ok((flag as i32 != 0).then(|| if is_same { value.clone() } else { Value::integer(seen(new)) }))
    };
    let delete = move |object, key, value: &Value| {
        let [mut object, mut key, mut state, mut old] = arguments(object, key, value);
        from_callback(
            fortran::call(delete, [&mut object, &mut key, &mut old, &mut state]),
            "attribute's delete procedure",
        )
    };
    Key::create(kind, Box::new(copy), Box::new(delete))
}

/// `MPI_Comm_create_keyval` and its kin.
pub fn create_keyval(kind: Kind, first: Address, second: Address, extra_state: Address) -> Result<i32> {
    type Copy = unsafe extern "C-unwind" fn(Word, c_int, Word, Word, *mut Word, *mut c_int) -> c_int;
    type Delete = unsafe extern "C-unwind" fn(Word, c_int, Word, Word) -> c_int;
    /// The standard ABI's `MPI_COMM_DUP_FN`.
    const DUPLICATE: Address = Address(1);

    if let Some(width) = fortran::claim(second) {
        return Ok(fortran_key(kind, first, second, extra_state, width));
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
    Key::free(keyval.get()?, kind)?;
    keyval.set(KEYVAL_INVALID.get() as i32)
}
