//! The Rust API on memory from CUDA's driver, which is loaded after MPI has started.

use std::ffi::{CStr, c_int, c_void};

use tutti_mpi::op::{self, Sum};
use tutti_mpi::{Class, Device, DeviceBuffer, DeviceBufferMut, Result};

/// Calls a function of the driver, whose arguments are all integers or pointers.
fn call(name: &CStr, [first, second, third]: [usize; 3]) {
    // SAFETY: the callers give each function the arguments of its manual. It ignores any after those.
    let code = unsafe {
        let function = libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW), name.as_ptr());
        assert!(!function.is_null(), "there is no {name:?}");
        std::mem::transmute::<*mut c_void, extern "C" fn(usize, usize, usize) -> c_int>(function)(
            first, second, third,
        )
    };
    assert_eq!(code, 0, "{name:?}");
}

fn out(result: &mut usize) -> usize {
    std::ptr::from_mut(result).expose_provenance()
}

struct Floats {
    address: usize,
    count: usize,
}

// SAFETY: the allocation is never freed, and every copy is over before its call returns.
unsafe impl DeviceBuffer for Floats {
    type Item = f32;

    fn address(&self) -> *const f32 {
        std::ptr::without_provenance(self.address)
    }

    fn count(&self) -> usize {
        self.count
    }
}

// SAFETY: only this value knows the address.
unsafe impl DeviceBufferMut for Floats {}

impl Floats {
    fn filled(value: f32, count: usize) -> Self {
        let (mut address, items) = (0, vec![value; count]);
        call(c"cuMemAlloc_v2", [out(&mut address), 4 * count, 0]);
        call(c"cuMemcpy", [address, items.as_ptr().expose_provenance(), 4 * count]);
        call(c"cuCtxSynchronize", [0; 3]);
        Self { address, count }
    }

    fn all_are(&self, value: f32) -> bool {
        let mut items = vec![0.0_f32; self.count];
        call(c"cuMemcpy", [items.as_mut_ptr().expose_provenance(), self.address, 4 * self.count]);
        call(c"cuCtxSynchronize", [0; 3]);
        items.iter().all(|&item| item == value)
    }
}

fn main() -> Result<()> {
    let world = tutti_mpi::init()?;
    let (me, other, mut context) = (world.rank() as f32, 1 - world.rank(), 0);
    let early = world.blocking().send(Device(Floats { address: 4096, count: 1 }), other, 0);
    assert!(early.is_err_and(|error| error.class() == Class::Buffer));
    call(c"cuInit", [0; 3]);
    call(c"cuDevicePrimaryCtxRetain", [out(&mut context), 0, 0]);
    call(c"cuCtxSetCurrent", [context, 0, 0]);

    for count in [3, 1 << 18] {
        let (own, mut theirs) = (Floats::filled(me + 1.0, count), Floats::filled(0.0, count));
        world.scope(|start| {
            start.recv(Device(&mut theirs), other, 0)?;
            start.send(Device(&own), other, 0).map(drop)
        })?;
        assert!(theirs.all_are(2.0 - me));
        world.blocking().allreduce(Device(&mut theirs), op::closure(f32::max))?;
        assert!(theirs.all_are(2.0));
        let (_, on_host) = world.blocking().allreduce_into(Device(&own), vec![0.0; count], Sum)?;
        assert!(on_host.iter().all(|&item| item == 3.0));

        let mut sum = world.prepare().allreduce(Device(own), Sum)?;
        for expected in [3.0, 6.0] {
            sum.start()?;
            sum.wait()?;
            assert!(sum.buffers()?.0.all_are(expected));
        }
    }
    println!("on the device");
    Ok(())
}
