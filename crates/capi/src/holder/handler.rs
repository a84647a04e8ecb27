//! The error handler that an object has.

use std::ffi::c_int;
use std::sync::Mutex;

use crate::abi::{Kind, Word};

/// A user's handler in any language. It takes the object's handle in C, and the error code, which it may change.
pub type Callback = Box<dyn Fn(Word, &mut c_int) + Send + Sync>;

/// What happens on an error. Objects share it, so it outlives its handle.
pub enum Handler {
    /// A predefined one, by its name in C.
    Predefined(&'static str),
    /// A user's function.
    User {
        /// The kind of object that it is for.
        kind: Kind,
        /// The function.
        callback: Callback,
        /// The id of its handle and the user's references to that, while there are any.
        handle: Mutex<Option<(u32, usize)>>,
    },
}
