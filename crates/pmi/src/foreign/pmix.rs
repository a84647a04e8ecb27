//! The client of PMIx, through the system's library. Its declarations have not changed since PMIx 2.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::ManuallyDrop;
use std::ptr;

use libloading::Library;

use super::job::number_from_zero;
use super::{Identity, Launcher};
use crate::{Error, NodeMap, Result};

const JOINED_KEY: &str = "job.joined";

const SUCCESS: c_int = 0;
const ERR_TIMEOUT: c_int = -24;
const ERR_NOT_FOUND: c_int = -46;
const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
const TYPE_STRING: u16 = 3;
const TYPE_UINT32: u16 = 14;
const TYPE_BYTE_OBJECT: u16 = 27;

/// `pmix_proc_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Proc {
    namespace: [c_char; 256],
    rank: u32,
}

/// The union in `pmix_value_t`.
#[repr(C)]
union Data {
    flag: bool,
    string: *mut c_char,
    uint32: u32,
    bytes: ByteObject,
    largest: [usize; 3],
}

/// `pmix_byte_object_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct ByteObject {
    start: *mut u8,
    length: usize,
}

/// `pmix_value_t`.
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

/// `pmix_info_t`.
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Info {
    /// The directive `name`, turned on.
    fn enabled(name: &str) -> Self {
        let mut info = Self {
            key: [0; 512],
            flags: 0,
            value: Value { kind: TYPE_BOOL, data: Data { largest: [0; 3] } },
        };
        info.key[..name.len()].copy_from_slice(name.as_bytes());
        info.value.data.flag = true;
        info
    }
}

struct Functions {
    init: unsafe extern "C" fn(*mut Proc, *const Info, usize) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Proc, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Functions {
    fn load(name: &str) -> std::result::Result<Self, libloading::Error> {
        // SAFETY: the library is PMIx, whose header declares these functions so. It is never unloaded, both
        // for their sake and because it starts a thread.
        unsafe {
            let library = ManuallyDrop::new(Library::new(name)?);
            Ok(Self {
                init: *library.get(b"PMIx_Init\0")?,
                finalize: *library.get(b"PMIx_Finalize\0")?,
                abort: *library.get(b"PMIx_Abort\0")?,
                put: *library.get(b"PMIx_Put\0")?,
                commit: *library.get(b"PMIx_Commit\0")?,
                fence: *library.get(b"PMIx_Fence\0")?,
                get: *library.get(b"PMIx_Get\0")?,
                error_string: *library.get(b"PMIx_Error_string\0")?,
            })
        }
    }

    fn check(&self, function: &str, status: c_int) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: it gives a static string for any status.
        let reason = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(Error(format!("{function} failed with {}", reason.to_string_lossy())))
    }
}

/// A value that PMIx found.
enum Found {
    Number(u32),
    Bytes(Vec<u8>),
}

pub(super) struct Pmix {
    functions: Functions,
    me: Proc,
}

impl Pmix {
    /// Gives `None` if an earlier program has been this rank.
    pub fn connect(library: &str) -> Result<Option<(Self, Identity)>> {
        let functions = Functions::load(library).map_err(|error| {
            Error(format!(
                "the launcher speaks PMIx, but its library cannot be loaded ({error}){}; install libpmix, or give \
                 its path in the setting {}",
                tutti_os::limits::InForce(tutti_os::limits::MEMORY),
                super::PMIX_LIBRARY.name()
            ))
        })?;
        let mut me = Proc { namespace: [0; 256], rank: 0 };
        // SAFETY: `me` is writable, and the list of directives is empty.
        let init = || unsafe { (functions.init)(&mut me, ptr::null(), 0) };
        let status = tutti_os::fork::with_close_on_exec(|| tutti_os::thread_states::adopting_threads(init));
        functions.check("PMIx_Init", status)?;
        let pmix = Self { functions, me };

        // Servers let a rank in again. PMIx 4 then tells it nothing, and PMIx 5 gives it stale values.
        let is_first = || !pmix.get(me.rank, JOINED_KEY).is_ok_and(|mark| mark.is_some());
        let Some(size) = pmix.number(RANK_WILDCARD, c"pmix.job.size").filter(|_| is_first()) else {
            pmix.finalize();
            return Ok(None);
        };
        pmix.put(JOINED_KEY, b"yes")?;

        let identity = Identity {
            rank: me.rank,
            size,
            appnum: pmix.number(me.rank, c"pmix.appnum").unwrap_or(0),
            universe_size: pmix.number(RANK_WILDCARD, c"pmix.univ.size").unwrap_or(size),
            nodes: None,
        };
        Ok(Some((pmix, identity)))
    }

    /// One of the facts that the server gave at the start.
    fn number(&self, rank: u32, key: &CStr) -> Option<u32> {
        match self.fetch(rank, key, "pmix.optional") {
            Ok(Some(Found::Number(number))) => Some(number),
            _ => None,
        }
    }

    fn fetch(&self, rank: u32, key: &CStr, directive: &str) -> Result<Option<Found>> {
        let (owner, directive) = (Proc { rank, ..self.me }, Info::enabled(directive));
        let mut value = ptr::null_mut();
        // SAFETY: every pointer is to a live value of the declared type.
        let status = unsafe { (self.functions.get)(&owner, key.as_ptr(), &directive, 1, &mut value) };
        if matches!(status, ERR_NOT_FOUND | ERR_TIMEOUT) {
            return Ok(None);
        }
        self.functions.check("PMIx_Get", status)?;
        // SAFETY: on success the value and its bytes are ours, from `malloc`, and `kind` names the live field.
        unsafe {
            let found = value.as_ref().and_then(|value| match value.kind {
                TYPE_UINT32 => Some(Found::Number(value.data.uint32)),
                TYPE_STRING if !value.data.string.is_null() => {
                    let text = CStr::from_ptr(value.data.string).to_bytes().to_vec();
                    libc::free(value.data.string.cast());
                    Some(Found::Bytes(text))
                }
                TYPE_BYTE_OBJECT => {
                    let ByteObject { start, length } = value.data.bytes;
                    let bytes =
                        (!start.is_null()).then(|| std::slice::from_raw_parts(start, length).to_vec());
                    libc::free(start.cast());
                    Some(Found::Bytes(bytes.unwrap_or_default()))
                }
                _ => None,
            });
            libc::free(value.cast());
            Ok(found)
        }
    }
}

impl Launcher for Pmix {
    fn protocol(&self) -> &'static str {
        "PMIx"
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let bytes = ByteObject { start: value.as_ptr().cast_mut(), length: value.len() };
        let value = Value { kind: TYPE_BYTE_OBJECT, data: Data { bytes } };
        // SAFETY: the key and the bytes outlive the call, which only copies them.
        let status = unsafe { (self.functions.put)(SCOPE_GLOBAL, full_key(key).as_ptr(), &value) };
        self.functions.check("PMIx_Put", status)
    }

    fn fence(&self) -> Result<()> {
        // SAFETY: it takes no arguments.
        self.functions.check("PMIx_Commit", unsafe { (self.functions.commit)() })?;
        // Data that the fence collects can be read after its owner has exited.
        let (all, collect) = (Proc { rank: RANK_WILDCARD, ..self.me }, Info::enabled("pmix.collect"));
        // SAFETY: each list is one live value.
        self.functions.check("PMIx_Fence", unsafe { (self.functions.fence)(&all, 1, &collect, 1) })
    }

    fn get(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(match self.fetch(rank, &full_key(key), "pmix.immediate")? {
            Some(Found::Bytes(bytes)) => Some(bytes),
            _ => None,
        })
    }

    fn find_nodes(&self, size: u32) -> Option<NodeMap> {
        // Slurm gives the whole map as one value.
        if let Ok(Some(Found::Bytes(text))) = self.fetch(RANK_WILDCARD, c"pmix.anlmap", "pmix.optional")
            && let Some(map) = NodeMap::parse(&String::from_utf8_lossy(&text), size)
        {
            return Some(map);
        }
        (0..size).map(|rank| self.number(rank, c"pmix.nodeid")).collect::<Option<_>>().map(number_from_zero)
    }

    fn abort(&self, status: i32) {
        // SAFETY: the message is a C string, and no list of processes means the whole job.
        unsafe { (self.functions.abort)(status, c"aborted".as_ptr(), ptr::null(), 0) };
    }

    fn finalize(&self) {
        // SAFETY: the list of directives is empty.
        unsafe { (self.functions.finalize)(ptr::null(), 0) };
    }

    fn notices_early_exit(&self) -> bool {
        true
    }
}

/// PMIx allows 511 characters in a key, and keeps those that start with `pmix` for itself.
fn full_key(key: &str) -> CString {
    let name =
        if key.len() < 256 && !key.contains('\0') { key.to_owned() } else { super::claim::digest(key) };
    CString::new(format!("tutti.{name}")).expect("the name has no NUL")
}
