//! NVIDIA's driver API.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use crate::declarations::{declare, output, text};
use crate::driver::{Allocation, Driver, Handle, IpcHandle, Library, Memory, Result, Rows, Vendor};

declare! {
    const CU_POINTER_ATTRIBUTE_CONTEXT: c_int = 1;
    const CU_POINTER_ATTRIBUTE_MEMORY_TYPE: c_int = 2;
    const CU_POINTER_ATTRIBUTE_BUFFER_ID: c_int = 7;
    const CU_POINTER_ATTRIBUTE_IS_MANAGED: c_int = 8;
    const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
    const CU_MEMORYTYPE_DEVICE: c_uint = 2;
    const CU_MEMORYTYPE_UNIFIED: c_uint = 4;
    const CU_STREAM_NON_BLOCKING: c_uint = 1;
    const CU_MEMHOSTREGISTER_PORTABLE: c_uint = 1;
    const CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;

    struct Copy2D = "CUDA_MEMCPY2D" {
        from_x: usize = "srcXInBytes",
        from_y: usize = "srcY",
        from_kind: c_uint = "srcMemoryType",
        from_host: usize = "srcHost",
        from: usize = "srcDevice",
        from_array: usize = "srcArray",
        from_pitch: usize = "srcPitch",
        to_x: usize = "dstXInBytes",
        to_y: usize = "dstY",
        to_kind: c_uint = "dstMemoryType",
        to_host: usize = "dstHost",
        to: usize = "dstDevice",
        to_array: usize = "dstArray",
        to_pitch: usize = "dstPitch",
        width: usize = "WidthInBytes",
        height: usize = "Height",
    }

    fn cuInit(flags: c_uint);
    fn cuGetErrorName(code: c_int, name: *mut *const c_char);
    fn cuDriverGetVersion(version: *mut c_int);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut c_int, ordinal: c_int);
    fn cuDeviceGetName(name: *mut u8, len: c_int, device: c_int);
    fn cuDevicePrimaryCtxGetState(device: c_int, flags: *mut c_uint, is_active: *mut c_int);
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
    fn cuDevicePrimaryCtxRelease_v2(device: c_int);
    fn cuCtxGetCurrent(context: *mut Handle);
    fn cuCtxGetDevice(device: *mut c_int);
    fn cuCtxGetId(context: Handle, id: *mut u64) optional;
    fn cuCtxPushCurrent_v2(context: Handle);
    fn cuCtxPopCurrent_v2(context: *mut Handle);
    fn cuPointerGetAttributes(count: c_uint, attributes: *const c_int, values: *const *mut c_void, address: *const u8);
    fn cuStreamCreate(stream: *mut Handle, flags: c_uint);
    fn cuStreamSynchronize(stream: Handle);
    fn cuMemAlloc_v2(start: *mut *mut u8, len: usize);
    fn cuMemFree_v2(start: *mut u8);
    fn cuMemHostRegister_v2(start: *mut u8, len: usize, flags: c_uint);
    fn cuMemGetAddressRange_v2(base: *mut *mut u8, len: *mut usize, address: *const u8);
    fn cuMemcpyAsync(to: *mut u8, from: *const u8, len: usize, stream: Handle);
    fn cuMemcpy2DAsync_v2(copy: *const Copy2D, stream: Handle);
    fn cuIpcGetMemHandle(handle: *mut IpcHandle, base: *mut u8);
    fn cuIpcOpenMemHandle_v2(start: *mut *mut u8, handle: IpcHandle, flags: c_uint);
    fn cuIpcCloseMemHandle(start: *mut u8);
    fn cuModuleLoadData(module: *mut Handle, image: *const c_char);
    fn cuModuleGetFunction(kernel: *mut Handle, module: Handle, name: *const c_char);
    fn cuLaunchKernel(
        kernel: Handle, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads_x: c_uint, threads_y: c_uint,
        threads_z: c_uint, shared: c_uint, stream: Handle, arguments: *const *const c_void, extra: *mut c_void
    );
}

impl Api {
    fn explain(&self, code: c_int) -> String {
        let mut name = null();
        // SAFETY: the function stores a static C string, or null for a code that it does not know.
        unsafe {
            self.cuGetErrorName.inspect(|function| _ = function(code, &mut name));
            if name.is_null() {
                format!("error {code}")
            } else {
                CStr::from_ptr(name).to_string_lossy().into()
            }
        }
    }
}

pub(crate) struct Cuda(Api);

impl Cuda {
    pub fn new(library: &Library) -> Result<Self> {
        Api::new(library).map(Self)
    }

    /// A context for memory that has none: this thread's if it is on that device, or else the device's primary context
    /// if the program uses that. None is ever made.
    fn context_on(&self, ordinal: i32) -> Result<Handle> {
        let api = &self.0;
        // SAFETY: every pointer is to a local variable of the function's type.
        unsafe {
            let (device, current) =
                (output(|it| api.cuDeviceGet(it, ordinal))?, output(|it| api.cuCtxGetCurrent(it))?);
            let has_current = current != Handle::default();
            if has_current && output(|it| api.cuCtxGetDevice(it))? == device {
                return Ok(current);
            }
            if output(|is_active| api.cuDevicePrimaryCtxGetState(device, &mut 0, is_active))? == 0 {
                return has_current
                    .then_some(current)
                    .ok_or(format!("the program has no context on device {ordinal}"));
            }
            let primary = output(|it| api.cuDevicePrimaryCtxRetain(it, device))?;
            api.cuDevicePrimaryCtxRelease_v2(device).map(|()| primary)
        }
    }
}

impl Driver for Cuda {
    fn vendor(&self) -> Vendor {
        Vendor::Cuda
    }

    fn devices(&self) -> Result<(String, Vec<String>)> {
        let api = &self.0;
        // SAFETY: every pointer is to a local variable of the function's type.
        unsafe {
            api.cuInit(0)?;
            let version = output(|it| api.cuDriverGetVersion(it))?;
            let name = |ordinal| {
                text(|name, len| api.cuDeviceGetName(name, len, output(|it| api.cuDeviceGet(it, ordinal))?))
            };
            let names = (0..output(|it| api.cuDeviceGetCount(it))?).map(name).collect::<Result<_>>()?;
            Ok((format!("{}.{}", version / 1000, version % 1000 / 10), names))
        }
    }

    fn locate(&self, address: *const u8) -> Option<Memory> {
        const ASKED: [c_int; 4] = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_CONTEXT,
        ];
        let (mut kind, mut is_managed, mut ordinal, mut context) =
            (0 as c_uint, 0 as c_uint, 0, Handle::default());
        let values = [
            (&raw mut kind).cast(),
            (&raw mut is_managed).cast(),
            (&raw mut ordinal).cast(),
            (&raw mut context).cast(),
        ];
        // It fails only while the driver has not been started. That is common, so no message is made for it.
        // SAFETY: each value has its attribute's type. The address is only looked up.
        let code = unsafe {
            self.0.cuPointerGetAttributes?(ASKED.len() as c_uint, ASKED.as_ptr(), values.as_ptr(), address)
        };
        let context = Some(context).filter(|&context| context != Handle::default());
        let is_managed = is_managed != 0;
        (code == 0 && (kind == CU_MEMORYTYPE_DEVICE || is_managed)).then_some(Memory {
            ordinal: ordinal.max(0),
            context,
            is_managed,
        })
    }

    fn context_for(&self, memory: Memory) -> Result<(Handle, u64)> {
        let context = memory.context.map_or_else(|| self.context_on(memory.ordinal), Ok)?;
        // SAFETY: the pointer is to a local variable. Drivers before CUDA 12 have no such numbers.
        Ok((
            context,
            self.0.cuCtxGetId.map_or(Ok(0), |_| output(|id| unsafe { self.0.cuCtxGetId(context, id) }))?,
        ))
    }

    fn enter(&self, context: Handle) -> Result<Handle> {
        // SAFETY: the context is the program's, which must keep it while its memory is in use.
        unsafe { self.0.cuCtxPushCurrent_v2(context) }.map(|()| context)
    }

    fn leave(&self, mut before: Handle) {
        // SAFETY: `enter` pushed a context, so this cannot fail.
        let _ = unsafe { self.0.cuCtxPopCurrent_v2(&mut before) };
    }

    fn create_stream(&self) -> Result<Handle> {
        // SAFETY: the pointer is to a local variable.
        output(|stream| unsafe { self.0.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING) })
    }

    fn wait(&self, stream: Handle) -> Result<()> {
        // SAFETY: streams are never destroyed.
        unsafe { self.0.cuStreamSynchronize(stream) }
    }

    fn allocate(&self, len: usize) -> Result<*mut u8> {
        // SAFETY: the pointer is to a local variable.
        output(|start| unsafe { self.0.cuMemAlloc_v2(start, len) })
    }

    fn export(&self, address: *const u8) -> Result<Allocation> {
        let (mut base, mut len, mut id, mut handle) = (null_mut(), 0, 0u64, IpcHandle([0; _]));
        // SAFETY: every pointer but `address`, which is only looked up, is to a local variable of the function's type.
        unsafe {
            self.0.cuMemGetAddressRange_v2(&mut base, &mut len, address)?;
            self.0.cuPointerGetAttributes(
                1,
                &CU_POINTER_ATTRIBUTE_BUFFER_ID,
                &(&raw mut id).cast(),
                address,
            )?;
            self.0.cuIpcGetMemHandle(&mut handle, base)?;
        }
        Ok(Allocation { base: base.addr(), len, id, handle })
    }

    fn open(&self, handle: IpcHandle) -> Result<*mut u8> {
        // SAFETY: the pointer is to a local variable.
        output(|start| unsafe {
            self.0.cuIpcOpenMemHandle_v2(start, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        })
    }

    unsafe fn pin(&self, start: *mut u8, len: usize) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.0.cuMemHostRegister_v2(start, len, CU_MEMHOSTREGISTER_PORTABLE) }
    }

    unsafe fn free(&self, start: *mut u8) {
        // SAFETY: the contract is the same. It fails only if the memory has gone with its context.
        let _ = unsafe { self.0.cuMemFree_v2(start) };
    }

    unsafe fn close(&self, start: *mut u8) {
        // SAFETY: as in `free`.
        let _ = unsafe { self.0.cuIpcCloseMemHandle(start) };
    }

    unsafe fn copy(&self, from: *const u8, to: *mut u8, len: usize, stream: Handle) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.0.cuMemcpyAsync(to, from, len, stream) }
    }

    unsafe fn copy_rows(
        &self,
        from: Rows,
        to: Rows,
        width: usize,
        height: usize,
        stream: Handle,
    ) -> Result<()> {
        let ((from, from_pitch), (to, to_pitch)) = ((from.0.addr(), from.1), (to.0.addr(), to.1));
        let (from_kind, to_kind) = (CU_MEMORYTYPE_UNIFIED, CU_MEMORYTYPE_UNIFIED);
        let copy =
            Copy2D { from_kind, from, from_pitch, to_kind, to, to_pitch, width, height, ..Copy2D::default() };
        // SAFETY: the contract is the same.
        unsafe { self.0.cuMemcpy2DAsync_v2(&copy, stream) }
    }

    fn load_kernels(&self, ptx: &CStr, [first, second]: [&CStr; 2]) -> Option<Result<[Handle; 2]>> {
        let kernel = |module, name: &CStr| {
            // SAFETY: the text is a C string, and the other pointer is to a local variable.
            output(|it| unsafe { self.0.cuModuleGetFunction(it, module, name.as_ptr()) })
        };
        // SAFETY: as above.
        let module = output(|module| unsafe { self.0.cuModuleLoadData(module, ptx.as_ptr()) });
        Some(module.and_then(|module| Ok([kernel(module, first)?, kernel(module, second)?])))
    }

    unsafe fn launch(
        &self,
        kernel: Handle,
        (blocks, threads): (u32, u32),
        argument: *const c_void,
        stream: Handle,
    ) -> Result<()> {
        // SAFETY: the contract is the same, and the driver copies the argument before it returns.
        unsafe {
            self.0.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, &argument, null_mut())
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_declarations_are_those_of_the_header() {
        crate::declarations::check("cuda.h", tutti_workbench::gpu::cuda_headers(), &super::assertions());
    }
}
