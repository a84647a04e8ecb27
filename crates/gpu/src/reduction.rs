//! Predefined reductions on a device. Each is used there only after it has given the same bits as the host's code does.

use tutti_datatype::{Builtin, Format, Kernel, Predefined};
use tutti_os::sync::lock;

use crate::device::{Device, Place, Room};
use crate::driver::Result;
use crate::kernels::{Kernels, Reduce};
use crate::notice;

/// An operation on one type of element, on one device.
#[derive(Clone, Copy)]
pub struct Reduction {
    device: &'static Device,
    kernels: Kernels,
    operation: Builtin,
    element: Predefined,
    /// The kernel's number for the element.
    code: usize,
}

fn code_of(format: Format) -> Option<usize> {
    Some(match format {
        Format::Signed(bytes @ ..=8) => bytes.ilog2() as usize,
        Format::Unsigned(bytes @ ..=8) | Format::Logical(bytes @ ..=8) => 4 + bytes.ilog2() as usize,
        Format::Byte => 4,
        Format::Float(bytes @ (4 | 8)) => 6 + bytes.ilog2() as usize,
        Format::Complex(part) if matches!(part.format(), Format::Float(_)) => 2 + code_of(part.format())?,
        _ => return None,
    })
}

impl Reduction {
    /// What `kernel` does on the host, if the device at `place` can do it too.
    pub fn new(place: Place, kernel: &Kernel) -> Option<Self> {
        let (operation, element) =
            kernel.on_elements().filter(|&(operation, _)| operation as u8 <= Builtin::Bxor as u8)?;
        let (device, code) = (place.device(), code_of(element.format())?);
        let reduction = Self { device, kernels: Kernels::of(device)?, operation, element, code };
        let complain = |error: &String| {
            let (operation, element) = (operation.name(), element.name());
            notice(format_args!(
                "{operation} of {element} runs on the host, and not on GPU {}: {error}",
                device.ordinal
            ));
        };
        let works = || reduction.check(kernel).inspect_err(complain).is_ok();
        lock(&device.reductions)
            .entry((operation as u8, element as u8))
            .or_insert_with(works)
            .then_some(reduction)
    }

    /// Whether it can work on operands that start at `address`.
    pub fn is_aligned(&self, address: *const u8) -> bool {
        address.addr().is_multiple_of(self.element.alignment())
    }

    /// Computes `out = a op b` over `len` bytes.
    ///
    /// # Safety
    /// All must be on its device, aligned, and valid for `len` bytes. `out` is one of the others or overlaps neither.
    pub unsafe fn combine(&self, a: *const u8, b: *const u8, out: *mut u8, len: usize) {
        let mut lane = self.device.lane();
        // SAFETY: the caller vouches for the operands, and dropping the lane waits for it.
        let started = unsafe { self.kernels.reduce(&mut lane, &self.argument(a, b, out, len)) };
        lane.expect(started);
    }

    fn argument(&self, a: *const u8, b: *const u8, out: *mut u8, len: usize) -> Reduce {
        Reduce {
            a,
            b,
            out,
            count: len / self.element.size(),
            operation: self.operation as usize,
            element: self.code,
        }
    }

    /// Operands of both signs, with zeros among them. They are no NaNs, whose bits a device may choose differently.
    fn sample(&self, len: usize) -> Vec<u8> {
        let part = if let Format::Complex(part) = self.element.format() { part } else { self.element };
        let value = |index: usize| {
            let number = if index % 7 == 3 { 0 } else { (index as i64).wrapping_mul(0x1e37_79b9_7f4a_7c15) };
            let bits = match part.format() {
                Format::Float(4) => (number as f32 / 3e17).to_bits().into(),
                Format::Float(_) => (number as f64 / 3e17).to_bits(),
                _ => number as u64,
            };
            bits.to_le_bytes().into_iter().take(part.size())
        };
        (0..len / part.size()).flat_map(value).collect()
    }

    fn check(&self, kernel: &Kernel) -> Result<()> {
        // More than a block of threads, and no multiple of one.
        let len = 300 * self.element.size();
        let (room, mut lane) = (Room::on(self.device, 3 * len)?, self.device.lane());
        // The results have a place of their own, where one that is left unwritten shows.
        let mut expected = [self.sample(2 * len), vec![0x5a; len]].concat();
        let (mut actual, a) = (expected.clone(), room.start());
        // SAFETY: the room and both vectors have three parts of `len` bytes, and the lane is waited for.
        unsafe {
            lane.copy(actual.as_ptr(), a, 3 * len);
            let argument = self.argument(a, a.wrapping_add(len), a.wrapping_add(2 * len), len);
            let started = self.kernels.reduce(&mut lane, &argument);
            lane.copy(a, actual.as_mut_ptr(), 3 * len);
            lane.try_wait().and(started)?;
            let a = expected.as_mut_ptr();
            kernel.combine_packed(a, a.add(len), a.add(2 * len), len);
        }
        if actual == expected { Ok(()) } else { Err("a sample came out differently from the host's".into()) }
    }
}
