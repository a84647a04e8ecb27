//! The part of libfabric's binary interface that Tutti uses, as of `FABRIC_1.3`, which 1.9 to 2.x all offer.
//!
//! Structures that libfabric allocates are declared only as far as their last field of interest.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

use tutti_os::limits::{InForce, MEMORY};

use crate::{Error, Result};

pub const MSG: u64 = 1 << 1;
pub const RMA: u64 = 1 << 2;
pub const READ: u64 = 1 << 8;
pub const RECV: u64 = 1 << 10;
pub const SEND: u64 = 1 << 11;
pub const REMOTE_READ: u64 = 1 << 12;
pub const REMOTE_COMM: u64 = 1 << 52;
pub const CONTEXT: u64 = 1 << 59;
pub const CONTEXT2: u64 = 1 << 52;

pub const MR_LOCAL: c_int = 1 << 2;
pub const MR_VIRT_ADDR: c_int = 1 << 4;
pub const MR_ALLOCATED: c_int = 1 << 5;
pub const MR_PROV_KEY: c_int = 1 << 6;
pub const MR_ENDPOINT: c_int = 1 << 9;

pub const EP_RDM: c_int = 3;
pub const THREAD_DOMAIN: c_int = 3;
pub const RM_ENABLED: c_int = 2;
pub const CQ_FORMAT_MSG: c_int = 2;
pub const ENABLE: c_int = 6;
pub const EAVAIL: isize = 259;
pub const ETRUNC: c_int = 265;
pub const ANY_ADDRESS: u64 = u64::MAX;

/// A function or a pointer that is never used.
type Unused = usize;
pub type Pointer = *mut c_void;

#[repr(C)]
pub struct Info {
    pub next: *mut Info,
    pub caps: u64,
    pub mode: u64,
    _addr_format: u32,
    _addresses: [Unused; 5],
    pub tx: *mut TxAttr,
    _rx: Unused,
    pub ep: *mut EpAttr,
    pub domain: *mut DomainAttr,
    pub fabric: *mut FabricAttr,
}

#[repr(C)]
pub struct TxAttr {
    _flags: [u64; 5],
    pub inject_size: usize,
}

#[repr(C)]
pub struct EpAttr {
    pub kind: c_int,
    _protocol: [u32; 2],
    pub max_msg_size: usize,
}

#[repr(C)]
pub struct DomainAttr {
    _domain: Unused,
    pub name: *mut c_char,
    pub threading: c_int,
    _progress: [c_int; 2],
    pub resource_mgmt: c_int,
    pub av_type: c_int,
    pub mr_mode: c_int,
    pub mr_key_size: usize,
}

#[repr(C)]
pub struct FabricAttr {
    _fabric_and_name: [Unused; 2],
    pub prov_name: *mut c_char,
}

#[derive(Default)]
#[repr(C)]
pub struct AvAttr {
    pub kind: c_int,
    pub rx_ctx_bits: c_int,
    pub count: usize,
    pub rest: [Unused; 4],
}

#[derive(Default)]
#[repr(C)]
pub struct CqAttr {
    pub size: usize,
    pub flags: u64,
    pub format: c_int,
    pub wait: [c_int; 3],
    pub wait_set: Unused,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CqEntry {
    pub context: Pointer,
    _flags: u64,
    pub len: usize,
}

#[derive(Default)]
#[repr(C)]
pub struct CqError {
    pub entry: CqEntry,
    _details: [u64; 4],
    pub err: c_int,
    _prov_errno: c_int,
    _err_data: [u64; 4],
}

/// What every object starts with.
#[repr(C)]
pub struct Fid {
    _class_and_context: [Unused; 2],
    pub ops: &'static FidOps,
}

/// An object, and what follows its start.
#[repr(C)]
pub struct Object<T> {
    pub fid: Fid,
    pub own: T,
}

#[repr(C)]
pub struct FidOps {
    _size: usize,
    pub close: unsafe extern "C" fn(*mut Fid) -> c_int,
    pub bind: unsafe extern "C" fn(*mut Fid, *mut Fid, u64) -> c_int,
    pub control: unsafe extern "C" fn(*mut Fid, c_int, Pointer) -> c_int,
}

/// A function that makes a `Child` of a `Parent`.
type Opener<Parent, Attr, Child> =
    unsafe extern "C" fn(*mut Object<Parent>, *mut Attr, *mut *mut Object<Child>, Pointer) -> c_int;

#[repr(C)]
pub struct Fabric(pub &'static FabricOps);

#[repr(C)]
pub struct FabricOps {
    _size: usize,
    pub domain: Opener<Fabric, Info, Domain>,
}

#[repr(C)]
pub struct Domain {
    pub ops: &'static DomainOps,
    pub mr: &'static MrOps,
}

#[repr(C)]
pub struct DomainOps {
    _size: usize,
    pub av_open: Opener<Domain, AvAttr, Av>,
    pub cq_open: Opener<Domain, CqAttr, Cq>,
    pub endpoint: Opener<Domain, Info, Ep>,
}

#[repr(C)]
pub struct MrOps {
    _size: usize,
    /// The numbers after the range are the access, an offset, the key asked for, and flags.
    pub reg: unsafe extern "C" fn(
        *mut Fid,
        *const u8,
        usize,
        u64,
        u64,
        u64,
        u64,
        *mut *mut Object<Mr>,
        Pointer,
    ) -> c_int,
}

#[repr(C)]
pub struct Mr {
    pub desc: Pointer,
    pub key: u64,
}

#[repr(C)]
pub struct Av(pub &'static AvOps);

#[repr(C)]
pub struct AvOps {
    _size: usize,
    pub insert: unsafe extern "C" fn(*mut Object<Av>, *const u8, usize, *mut u64, u64, Pointer) -> c_int,
}

#[repr(C)]
pub struct Cq(pub &'static CqOps);

#[repr(C)]
pub struct CqOps {
    _size: usize,
    pub read: unsafe extern "C" fn(*mut Object<Cq>, *mut CqEntry, usize) -> isize,
    _readfrom: Unused,
    pub readerr: unsafe extern "C" fn(*mut Object<Cq>, *mut CqError, u64) -> isize,
}

#[repr(C)]
pub struct Ep {
    _ops: Unused,
    pub cm: &'static CmOps,
    pub msg: &'static MsgOps,
    pub rma: &'static RmaOps,
}

#[repr(C)]
pub struct CmOps {
    _size_and_setname: [Unused; 2],
    pub getname: unsafe extern "C" fn(*mut Fid, *mut u8, *mut usize) -> c_int,
}

/// Takes a range, its descriptor, the peer and a context.
type Transfer = unsafe extern "C" fn(*mut Object<Ep>, *mut u8, usize, Pointer, u64, Pointer) -> isize;

#[repr(C)]
pub struct MsgOps {
    _size: usize,
    pub recv: Transfer,
    _other_recvs: [Unused; 2],
    pub send: Transfer,
    _other_sends: [Unused; 2],
    pub inject: unsafe extern "C" fn(*mut Object<Ep>, *const u8, usize, u64) -> isize,
}

#[repr(C)]
pub struct RmaOps {
    _size: usize,
    /// As a [`Transfer`], with the remote address and key before the context.
    pub read: unsafe extern "C" fn(*mut Object<Ep>, *mut u8, usize, Pointer, u64, u64, u64, Pointer) -> isize,
}

/// The exported functions. The library is never unloaded, since providers leave threads and handlers behind.
#[derive(Clone, Copy)]
pub struct Library {
    pub version: unsafe extern "C" fn() -> u32,
    pub getinfo:
        unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const Info, *mut *mut Info) -> c_int,
    pub dupinfo: unsafe extern "C" fn(*const Info) -> *mut Info,
    pub freeinfo: unsafe extern "C" fn(*mut Info),
    pub fabric: unsafe extern "C" fn(*mut FabricAttr, *mut *mut Object<Fabric>, Pointer) -> c_int,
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
