//! Error codes and their strings, the user's own included. A predefined code is simply its class.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int};
use std::sync::Mutex;

use tutti_engine::{Class, Error, Result, error};
use tutti_os::sync::lock;

use crate::abi::constants::{CLASSES, ERR_LASTCODE, MAX_ERROR_STRING, ToolError};
use crate::abi::{Abi, Named};
use crate::arguments::TextOut;

struct UserCode {
    class: c_int,
    text: CString,
    /// How many codes it has, if it is a class.
    members: usize,
}

static USER_CODES: Mutex<BTreeMap<c_int, UserCode>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The class and the story of this thread's latest error, which `MPI_Error_string` tells.
    static LATEST: RefCell<Option<(Class, String)>> = const { RefCell::new(None) };
    /// The latest error that a user's function has caused on this thread, and the code that it returned.
    static RETURNED: RefCell<Option<(Error, c_int)>> = const { RefCell::new(None) };
}

/// The code of a class in this library.
pub fn of_class(class: Class) -> c_int {
    let row = CLASSES.iter().find(|(name, _)| *name == class.name());
    row.expect("every class is in the table of constants").1.get() as c_int
}

fn predefined_class(code: c_int) -> Option<Class> {
    let (name, _) = CLASSES.iter().find(|(_, value)| value.get() == code.into())?;
    Class::ALL.iter().copied().find(|class| class.name() == *name)
}

/// The class that the program is told. Open MPI's binaries know no `MPI_ERR_ERRHANDLER`.
fn class_told(error: &Error) -> Class {
    match error.class() {
        Class::Errhandler if Abi::current() == Abi::OpenMpi => Class::Arg,
        class => class,
    }
}

/// Remembers why `call` failed, and returns the code.
pub(crate) fn record(call: &str, error: &Error) -> c_int {
    // The thread's variables are gone if it calls MPI from a destructor, and then only the story is lost.
    let _ = LATEST
        .try_with(|latest| latest.replace(Some((class_told(error), format!("{call}: {}", error.cause())))));
    of_error(error)
}

/// The code of an error: what the user's function returned if that is the cause, or else the class.
pub fn of_error(error: &Error) -> c_int {
    let returned = RETURNED.try_with(|returned| returned.borrow().clone()).ok().flatten();
    returned
        .filter(|returned| returned.0 == *error)
        .map_or_else(|| of_class(class_told(error)), |returned| returned.1)
}

/// Turns what a user's `function` has returned into a result.
pub fn from_callback(code: c_int, function: &str) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    let class = error_class(code);
    let predefined = class.clone().ok().and_then(predefined_class).unwrap_or(Class::Other);
    let error = Error::new(predefined, format_args!("the {function} returned the error code {code}"));
    if class.is_ok() {
        let _ = RETURNED.try_with(|returned| returned.replace(Some((error.clone(), code))));
    }
    Err(error)
}

/// `MPI_LASTUSEDCODE`.
pub(crate) fn last_used() -> c_int {
    let codes = lock(&USER_CODES);
    codes.last_key_value().map_or(ERR_LASTCODE.get() as c_int, |(&code, _)| code)
}

fn unknown(code: c_int) -> Error {
    error!(Arg, "{code} is not an error code")
}

fn not_added(code: c_int) -> Error {
    error!(Arg, "{code} is not an error code or class that the program has added")
}

/// What a code means.
pub(super) fn describe(code: c_int) -> Result<Vec<u8>> {
    if let Some(class) = predefined_class(code) {
        let latest = LATEST.try_with(|latest| latest.borrow().clone()).ok().flatten();
        let story =
            latest.filter(|latest| latest.0 == class).map(|latest| format!(" (latest: {})", latest.1));
        Ok(format!("{}: {}{}", class.name(), class.text(), story.unwrap_or_default()).into())
    } else if code == 0 {
        Ok("MPI_SUCCESS: no error".into())
    } else if let Some(tool) = ToolError::from_value(code.into()) {
        Ok(tool.name().into())
    } else if ERR_LASTCODE.get() == code.into() {
        Ok("MPI_ERR_LASTCODE: the last predefined error code".into())
    } else {
        lock(&USER_CODES).get(&code).map(|user| user.text.as_bytes().into()).ok_or_else(|| unknown(code))
    }
}

/// `MPI_Error_class`.
pub fn error_class(errorcode: i32) -> Result<i32> {
    let user = lock(&USER_CODES).get(&errorcode).map(|user| user.class);
    user.map_or_else(|| describe(errorcode).map(|_| errorcode), Ok)
}

/// `MPI_Error_string`.
pub fn error_string(errorcode: i32, string: TextOut) -> Result<usize> {
    string.write_within(describe(errorcode)?, MAX_ERROR_STRING)
}

fn add(class: Option<c_int>) -> c_int {
    let mut codes = lock(&USER_CODES);
    let code = codes.last_key_value().map_or(ERR_LASTCODE.get() as c_int, |(&code, _)| code) + 1;
    codes.insert(code, UserCode { class: class.unwrap_or(code), text: CString::default(), members: 0 });
    if let Some(class) = class.and_then(|class| codes.get_mut(&class)) {
        class.members += 1;
    }
    code
}

/// `MPI_Add_error_class`.
pub fn add_error_class() -> Result<i32> {
    Ok(add(None))
}

/// `MPI_Add_error_code`.
pub fn add_error_code(errorclass: i32) -> Result<i32> {
    if error_class(errorclass)? != errorclass {
        return Err(error!(Arg, "errorclass is {errorclass}, which is a code and not a class"));
    }
    Ok(add(Some(errorclass)))
}

/// `MPI_Add_error_string`.
pub fn add_error_string(errorcode: i32, string: &CStr) -> Result<()> {
    let (len, limit) = (string.count_bytes(), MAX_ERROR_STRING.get() as usize);
    if len > limit {
        return Err(error!(Arg, "string has {len} characters, and MPI_MAX_ERROR_STRING is {limit}"));
    }
    lock(&USER_CODES).get_mut(&errorcode).ok_or_else(|| not_added(errorcode))?.text = string.into();
    Ok(())
}

/// `MPI_Remove_error_string`.
pub fn remove_error_string(errorcode: i32) -> Result<()> {
    add_error_string(errorcode, c"")
}

fn remove(code: c_int, is_class: bool) -> Result<()> {
    let mut codes = lock(&USER_CODES);
    let user = codes.get(&code).ok_or_else(|| not_added(code))?;
    if (user.class == code) != is_class {
        return Err(error!(Arg, "{code} is an error {}", if is_class { "code" } else { "class" }));
    }
    if !user.text.is_empty() {
        return Err(error!(Arg, "{code} still has a string"));
    }
    if user.members > 0
        && let Some((member, _)) = codes.range(code + 1..).find(|(_, user)| user.class == code)
    {
        return Err(error!(Arg, "the class {code} still has the code {member}"));
    }
    if let Some(class) = codes.remove(&code).and_then(|user| codes.get_mut(&user.class)) {
        class.members -= 1;
    }
    Ok(())
}

/// `MPI_Remove_error_class`.
pub fn remove_error_class(errorclass: i32) -> Result<()> {
    remove(errorclass, true)
}

/// `MPI_Remove_error_code`.
pub fn remove_error_code(errorcode: i32) -> Result<()> {
    remove(errorcode, false)
}
