//! AMD's HIP runtime. It has no contexts, so a context here is a device's number.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use crate::declarations::{declare, output, text};
use crate::driver::{Allocation, Driver, Handle, IpcHandle, Library, Memory, Result, Rows, Vendor};

declare! {
    const hipMemoryTypeDevice: c_int = 1;
    const HIP_POINTER_ATTRIBUTE_BUFFER_ID: c_int = 7;
    const hipMemcpyDefault: c_int = 4;
    const hipStreamNonBlocking: c_uint = 1;
    const hipHostRegisterPortable: c_uint = 1;
    const hipIpcMemLazyEnablePeerAccess: c_uint = 0;

    struct Attributes = "hipPointerAttribute_t" {
        kind: c_int = "memoryType",
        device: c_int = "device",
        on_device: usize = "devicePointer",
        on_host: usize = "hostPointer",
        is_managed: c_int = "isManaged",
        flags: c_uint = "allocationFlags",
    }

    fn hipGetLastError();
    fn hipRuntimeGetVersion(version: *mut c_int);
    fn hipGetDeviceCount(count: *mut c_int);
    fn hipDeviceGetName(name: *mut u8, len: c_int, device: c_int);
    fn hipGetDevice(device: *mut c_int);
    fn hipSetDevice(device: c_int);
    fn hipPointerGetAttributes(attributes: *mut Attributes, address: *const u8);
    fn hipPointerGetAttribute(value: *mut u64, attribute: c_int, address: *const u8) optional;
    fn hipStreamCreateWithFlags(stream: *mut Handle, flags: c_uint);
    fn hipStreamSynchronize(stream: Handle);
    fn hipMalloc(start: *mut *mut u8, len: usize);
    fn hipFree(start: *mut u8);
    fn hipHostRegister(start: *mut u8, len: usize, flags: c_uint);
    fn hipMemGetAddressRange(base: *mut *mut u8, len: *mut usize, address: *const u8);
    fn hipMemcpyAsync(to: *mut u8, from: *const u8, len: usize, kind: c_int, stream: Handle);
    fn hipMemcpy2DAsync(
        to: *mut u8, to_pitch: usize, from: *const u8, from_pitch: usize, width: usize, height: usize, kind: c_int,
        stream: Handle
    );
    fn hipIpcGetMemHandle(handle: *mut IpcHandle, base: *mut u8);
    fn hipIpcOpenMemHandle(start: *mut *mut u8, handle: IpcHandle, flags: c_uint);
    fn hipIpcCloseMemHandle(start: *mut u8);
}

/// A version is `major * MAJOR + minor * MINOR + patch`.
const MAJOR: c_int = 10_000_000;
const MINOR: c_int = 100_000;

static ERROR_NAME: std::sync::OnceLock<unsafe extern "C" fn(c_int) -> *const c_char> =
    std::sync::OnceLock::new();

impl Api {
    /// The runtime keeps each thread's last error, where the program would take one of Tutti's for its own.
    fn forget_error(&self) {
        // SAFETY: the function takes nothing.
        self.hipGetLastError.inspect(|function| _ = unsafe { function() });
    }

    fn explain(&self, code: c_int) -> String {
        self.forget_error();
        ERROR_NAME.get().map_or(format!("error {code}"), |name| {
            // SAFETY: the function gives a static C string for any code.
            unsafe { CStr::from_ptr(name(code)) }.to_string_lossy().into()
        })
    }
}

pub(crate) struct Hip {
    api: Api,
    version: c_int,
}

impl Hip {
    pub fn new(library: &Library) -> Result<Self> {
        let (api, name) = (Api::new(library)?, library.symbol("hipGetErrorName\0"));
        if !name.is_null() {
            // SAFETY: the header gives the function this type.
            ERROR_NAME.get_or_init(|| unsafe {
                std::mem::transmute::<*mut c_void, unsafe extern "C" fn(c_int) -> *const c_char>(name)
            });
        }
        // SAFETY: the pointer is to a local variable. It fails on a machine with no device, where no memory is on one.
        let version = output(|version| unsafe { api.hipRuntimeGetVersion(version) }).unwrap_or(0);
        Ok(Self { api, version })
    }

    /// ROCm 6 took CUDA's numbers for the kinds of memory, and for this flag.
    fn renumbered(&self) -> c_int {
        (self.version >= 6 * MAJOR).into()
    }
}

impl Driver for Hip {
    fn vendor(&self) -> Vendor {
        Vendor::Hip
    }

    fn devices(&self) -> Result<(String, Vec<String>)> {
        // SAFETY: every pointer is to a local variable of the function's type.
        unsafe {
            let name = |device| text(|name, len| self.api.hipDeviceGetName(name, len, device));
            let names = (0..output(|it| self.api.hipGetDeviceCount(it))?).map(name).collect::<Result<_>>()?;
            Ok((format!("{}.{}", self.version / MAJOR, self.version % MAJOR / MINOR), names))
        }
    }

    fn locate(&self, address: *const u8) -> Option<Memory> {
        let mut found = Attributes::default();
        // Before ROCm 6 it fails for ordinary memory. That is common, so no message is made for it.
        // SAFETY: the pointer is to a local variable, and the address is only looked up.
        if unsafe { self.api.hipPointerGetAttributes?(&mut found, address) } != 0 {
            self.api.forget_error();
            return None;
        }
        let (ordinal, is_managed) = (found.device.max(0), found.is_managed != 0);
        let memory = Memory { ordinal, context: Some(Handle(ordinal as usize)), is_managed };
        (is_managed || found.kind == hipMemoryTypeDevice + self.renumbered()).then_some(memory)
    }

    fn context_for(&self, memory: Memory) -> Result<(Handle, u64)> {
        Ok((Handle(memory.ordinal as usize), 0))
    }

    fn enter(&self, device: Handle) -> Result<Handle> {
        // SAFETY: the pointer is to a local variable.
        unsafe {
            let before = output(|before| self.api.hipGetDevice(before))?;
            self.api.hipSetDevice(device.0 as c_int).map(|()| Handle(before as usize))
        }
    }

    fn leave(&self, before: Handle) {
        // SAFETY: it takes no pointer, and the device was this thread's a moment ago.
        let _ = unsafe { self.api.hipSetDevice(before.0 as c_int) };
    }

    fn create_stream(&self) -> Result<Handle> {
        // SAFETY: the pointer is to a local variable.
        output(|stream| unsafe { self.api.hipStreamCreateWithFlags(stream, hipStreamNonBlocking) })
    }

    fn wait(&self, stream: Handle) -> Result<()> {
        // SAFETY: streams are never destroyed.
        unsafe { self.api.hipStreamSynchronize(stream) }
    }

    fn allocate(&self, len: usize) -> Result<*mut u8> {
        // SAFETY: the pointer is to a local variable.
        output(|start| unsafe { self.api.hipMalloc(start, len) })
    }

    fn export(&self, address: *const u8) -> Result<Allocation> {
        let (mut base, mut len, mut id, mut handle) = (null_mut(), 0, 0, IpcHandle([0; _]));
        // SAFETY: every pointer but `address`, which is only looked up, is to a local variable of the function's type.
        unsafe {
            self.api.hipMemGetAddressRange(&mut base, &mut len, address)?;
            self.api.hipPointerGetAttribute(&mut id, HIP_POINTER_ATTRIBUTE_BUFFER_ID, base)?;
            self.api.hipIpcGetMemHandle(&mut handle, base)?;
        }
        Ok(Allocation { base: base.addr(), len, id, handle })
    }

    fn open(&self, handle: IpcHandle) -> Result<*mut u8> {
        // Which release changed the flag is not documented, so the other value is tried too.
        let flag = hipIpcMemLazyEnablePeerAccess + self.renumbered() as c_uint;
        // SAFETY: the pointer is to a local variable.
        let open = |flag| output(|start| unsafe { self.api.hipIpcOpenMemHandle(start, handle, flag) });
        open(flag).or_else(|error| open(flag ^ 1).map_err(|_| error))
    }

    unsafe fn pin(&self, start: *mut u8, len: usize) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.api.hipHostRegister(start, len, hipHostRegisterPortable) }
    }

    unsafe fn free(&self, start: *mut u8) {
        // SAFETY: the contract is the same. It fails only if the memory has gone with a reset of its device.
        let _ = unsafe { self.api.hipFree(start) };
    }

    unsafe fn close(&self, start: *mut u8) {
        // SAFETY: as in `free`.
        let _ = unsafe { self.api.hipIpcCloseMemHandle(start) };
    }

    unsafe fn copy(&self, from: *const u8, to: *mut u8, len: usize, stream: Handle) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.api.hipMemcpyAsync(to, from, len, hipMemcpyDefault, stream) }
    }

    unsafe fn copy_rows(
        &self,
        from: Rows,
        to: Rows,
        width: usize,
        count: usize,
        stream: Handle,
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe {
            self.api.hipMemcpy2DAsync(to.0, to.1, from.0, from.1, width, count, hipMemcpyDefault, stream)
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_declarations_are_those_of_the_header() {
        let assertions = super::assertions()
            .replace("::as(hipMalloc)", "::as((hipError_t (*)(void **, size_t))hipMalloc)");
        crate::declarations::check("hip/hip_runtime_api.h", tutti_workbench::gpu::hip_headers(), &assertions);
    }
}
