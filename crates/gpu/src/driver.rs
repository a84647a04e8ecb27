//! What Tutti needs of a vendor's driver.

use std::ffi::{CStr, c_void};
use std::fmt;

use crate::cuda::Cuda;
use crate::hip::Hip;

/// Whose interface a device has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// NVIDIA's driver API, on which its runtime is built.
    Cuda,
    /// AMD's HIP runtime.
    Hip,
}

impl fmt::Display for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Cuda { "CUDA" } else { "HIP" })
    }
}

impl Vendor {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Cuda, Self::Hip];

    /// Its name among the standard's memory allocation kinds.
    pub fn kind(self) -> &'static str {
        if self == Self::Cuda { "cuda" } else { "rocm" }
    }

    /// The vendor whose driver is at `path`. Python's wheels put a hash after a library's name.
    pub(crate) fn of_library(path: &CStr) -> Option<Self> {
        match path
            .to_bytes()
            .rsplit(|&byte| byte == b'/')
            .next()?
            .split(|byte| b".-".contains(byte))
            .next()?
        {
            b"libcuda" => Some(Self::Cuda),
            b"libamdhip64" => Some(Self::Hip),
            _ => None,
        }
    }

    /// Loads its driver, if that is installed.
    pub(crate) fn load(self) -> Option<Library> {
        let names: &[&CStr] = match self {
            Self::Cuda => &[c"libcuda.so.1"],
            Self::Hip => &[c"libamdhip64.so", c"libamdhip64.so.7", c"libamdhip64.so.6", c"libamdhip64.so.5"],
        };
        names.iter().find_map(|name| Library::open(name, 0))
    }

    pub(crate) fn driver(self, library: Library) -> Result<Box<dyn Driver>> {
        Ok(match self {
            Self::Cuda => Box::new(Cuda::new(&library)?),
            Self::Hip => Box::new(Hip::new(&library)?),
        })
    }
}

/// A shared library, which stays loaded for good.
pub(crate) struct Library(*mut c_void);

impl Library {
    fn open(name: &CStr, flags: i32) -> Option<Self> {
        // SAFETY: the name is a C string, and a driver may be loaded at any time.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NODELETE | flags) };
        (!handle.is_null()).then_some(Self(handle))
    }

    /// The library that has been loaded from `path`.
    pub fn loaded(path: &CStr) -> Option<Self> {
        Self::open(path, libc::RTLD_NOLOAD)
    }

    /// `name` ends with a zero.
    pub fn symbol(&self, name: &str) -> *mut c_void {
        debug_assert!(name.ends_with('\0'));
        // SAFETY: the handle is open, and the name is a C string.
        unsafe { libc::dlsym(self.0, name.as_ptr().cast()) }
    }
}

/// The error names the driver's function and its complaint.
pub(crate) type Result<T> = std::result::Result<T, String>;

/// A context, a stream or a kernel of the driver's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Handle(pub usize);

/// What another process needs to open an allocation.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct IpcHandle(pub [u8; 64]);

/// What a driver knows about an address on a device.
#[derive(Clone, Copy)]
pub(crate) struct Memory {
    pub ordinal: i32,
    /// Memory from a pool or from the virtual-memory API belongs to no context.
    pub context: Option<Handle>,
    pub is_managed: bool,
}

/// An allocation that another process can open.
pub(crate) struct Allocation {
    pub base: usize,
    pub len: usize,
    /// It differs from that of every other allocation that the process has ever made.
    pub id: u64,
    pub handle: IpcHandle,
}

/// One side of a copy of evenly spaced rows: the first, and the bytes from one to the next.
pub(crate) type Rows = (*mut u8, usize);

/// A vendor's driver. The methods from `create_stream` on work in the context that has been entered. Addresses may be
/// of the host or of any device. Work on a stream is complete only once the stream has been waited for.
pub(crate) trait Driver: Send + Sync {
    fn vendor(&self) -> Vendor;
    /// The driver's version, and the name of each device. This starts the driver.
    fn devices(&self) -> Result<(String, Vec<String>)>;
    /// `None` for the host's memory, pinned or not.
    fn locate(&self, address: *const u8) -> Option<Memory>;
    /// A context of the program's in which `memory` can be used, and a number that no later context will share with it.
    fn context_for(&self, memory: Memory) -> Result<(Handle, u64)>;
    /// Makes a context this thread's, and returns what `leave` needs to undo that.
    fn enter(&self, context: Handle) -> Result<Handle>;
    fn leave(&self, before: Handle);

    /// A stream that does not wait for the program's.
    fn create_stream(&self) -> Result<Handle>;
    fn wait(&self, stream: Handle) -> Result<()>;
    fn allocate(&self, len: usize) -> Result<*mut u8>;
    fn export(&self, address: *const u8) -> Result<Allocation>;
    fn open(&self, handle: IpcHandle) -> Result<*mut u8>;

    /// # Safety
    /// The bytes must stay allocated for good.
    unsafe fn pin(&self, start: *mut u8, len: usize) -> Result<()>;
    /// # Safety
    /// `start` came from `allocate`, and is no longer in use.
    unsafe fn free(&self, start: *mut u8);
    /// # Safety
    /// `start` came from `open`, and is no longer in use.
    unsafe fn close(&self, start: *mut u8);
    /// # Safety
    /// Both ranges must stay valid until the stream has been waited for.
    unsafe fn copy(&self, from: *const u8, to: *mut u8, len: usize, stream: Handle) -> Result<()>;
    /// Copies `count` rows of `width` bytes, which do not overlap each other.
    ///
    /// # Safety
    /// As for `copy`.
    unsafe fn copy_rows(
        &self,
        from: Rows,
        to: Rows,
        width: usize,
        count: usize,
        stream: Handle,
    ) -> Result<()>;

    /// The kernels of these names in `ptx`, unless the driver runs no PTX.
    fn load_kernels(&self, _ptx: &CStr, _names: [&CStr; 2]) -> Option<Result<[Handle; 2]>> {
        None
    }

    /// Runs a kernel of one argument in `blocks` blocks of `threads`.
    ///
    /// # Safety
    /// The argument must be of the kernel's type, and what it points to valid as for `copy`.
    unsafe fn launch(
        &self,
        _kernel: Handle,
        _shape: (u32, u32),
        _argument: *const c_void,
        _stream: Handle,
    ) -> Result<()> {
        Err("it has no kernels".into())
    }
}
