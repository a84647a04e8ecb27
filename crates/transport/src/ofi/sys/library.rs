//! Loading libfabric.

use std::ffi::{CStr, CString, c_char, c_int};

use tutti_os::limits::{InForce, MEMORY};

use super::{Fabric, FabricAttr, Info, Pointer};
use crate::{Error, Result};

/// The exported functions. The library is never unloaded, since providers leave threads and handlers behind.
#[derive(Clone, Copy)]
pub struct Library {
    pub version: unsafe extern "C" fn() -> u32,
    pub getinfo:
        unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const Info, *mut *mut Info) -> c_int,
    pub dupinfo: unsafe extern "C" fn(*const Info) -> *mut Info,
    pub freeinfo: unsafe extern "C" fn(*mut Info),
    pub fabric: unsafe extern "C" fn(*mut FabricAttr, *mut *mut Fabric, Pointer) -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

/// A copy of a C string, which may be null.
///
/// # Safety
/// If it is not, it must be valid.
pub unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        String::new()
    } else {
        // SAFETY: the caller vouches for it.
        unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
    }
}

/// The function `name`, whose type in `version` must be `F`.
unsafe fn function<F>(library: Pointer, name: &CStr, version: &CStr) -> Result<F> {
    // SAFETY: the strings are valid, and the caller vouches for the handle and the type.
    unsafe {
        let found = libc::dlvsym(library, name.as_ptr(), version.as_ptr());
        (!found.is_null())
            .then(|| std::mem::transmute_copy(&found))
            .ok_or_else(|| Error(format!("libfabric 1.9 or later is needed: {}", text(libc::dlerror()))))
    }
}

impl Library {
    pub fn load(path: &str) -> Result<Self> {
        let path = CString::new(path).map_err(|error| Error(error.to_string()))?;
        // SAFETY: whatever the user names as libfabric is trusted to be that, and so to have these types.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            if library.is_null() {
                return Err(Error(format!("{}{}", text(libc::dlerror()), InForce(MEMORY))));
            }
            Ok(Self {
                version: function(library, c"fi_version", c"FABRIC_1.0")?,
                getinfo: function(library, c"fi_getinfo", c"FABRIC_1.3")?,
                dupinfo: function(library, c"fi_dupinfo", c"FABRIC_1.3")?,
                freeinfo: function(library, c"fi_freeinfo", c"FABRIC_1.3")?,
                fabric: function(library, c"fi_fabric", c"FABRIC_1.1")?,
                strerror: function(library, c"fi_strerror", c"FABRIC_1.0")?,
            })
        }
    }

    /// The error for a positive `code` from `call`.
    #[cold]
    pub fn error(&self, call: &str, code: c_int) -> Error {
        // SAFETY: it gives a static string for any number.
        Error(format!("{call} failed: {}", unsafe { text((self.strerror)(code)) }))
    }

    /// Turns the negative result of `call` into an error.
    pub fn check(&self, call: &str, result: c_int) -> Result<()> {
        if result < 0 { Err(self.error(call, -result)) } else { Ok(()) }
    }
}
