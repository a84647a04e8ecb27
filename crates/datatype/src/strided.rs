//! The innermost copy loops: many equal runs, evenly spaced on both sides.

use std::mem::MaybeUninit;

/// The address of the first of some evenly spaced runs, and the bytes from one to the next.
#[derive(Clone, Copy)]
pub(crate) struct Lane {
    pub at: *mut u8,
    pub stride: isize,
}

impl Lane {
    #[inline(always)]
    pub fn nth(self, index: usize) -> *mut u8 {
        self.at.wrapping_offset(self.stride.wrapping_mul(index as isize))
    }

    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        Self { at: self.nth(count), ..self }
    }
}

/// Copies `count` runs of `length` bytes.
///
/// # Safety
/// Each run of `from` must be readable, each of `to` writable, and the two sides must not overlap.
pub(crate) unsafe fn copy_runs(from: Lane, to: Lane, length: usize, count: usize) {
    // SAFETY: each loop touches exactly the runs that the caller vouches for.
    unsafe {
        match length {
            1 => exact::<u8>(from, to, count),
            2 => exact::<u16>(from, to, count),
            3 => overlapped::<2>(from, to, length, count),
            4 => exact::<u32>(from, to, count),
            5..8 => overlapped::<4>(from, to, length, count),
            #[cfg(target_arch = "x86_64")]
            8 if from.stride == 16 && to.stride == 8 && is_x86_feature_detected!("avx2") => {
                every_other_word(from, to, count);
            }
            8 => exact::<u64>(from, to, count),
            9..16 => overlapped::<8>(from, to, length, count),
            16 => exact::<[u8; 16]>(from, to, count),
            17..=32 => overlapped::<16>(from, to, length, count),
            33..=64 => overlapped::<32>(from, to, length, count),
            65..=128 => overlapped::<64>(from, to, length, count),
            _ => (0..count).for_each(|index| from.nth(index).copy_to_nonoverlapping(to.nth(index), length)),
        }
    }
}

/// Copies one run, without a call if it is a few elements long.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy_run(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: each arm stays within `length` bytes.
    unsafe {
        match length {
            // Moves that may overlap, in place of branches that a list of uneven runs would mispredict.
            8..=32 => {
                let last = length - 8;
                for at in [0, last.min(8), last.min(16), last] {
                    from.add(at).copy_to_nonoverlapping(to.add(at), 8);
                }
            }
            33..=64 => both_ends::<32>(from, to, length),
            4..8 => both_ends::<4>(from, to, length),
            _ => from.copy_to_nonoverlapping(to, length),
        }
    }
}

/// Copies between `N` and `2 * N` bytes with two moves of `N`.
#[inline(always)]
unsafe fn both_ends<const N: usize>(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: `length` is at least `N`, so both moves lie within the run.
    unsafe {
        from.copy_to_nonoverlapping(to, N);
        from.add(length - N).copy_to_nonoverlapping(to.add(length - N), N);
    }
}

unsafe fn overlapped<const N: usize>(from: Lane, to: Lane, length: usize, count: usize) {
    for index in 0..count {
        // SAFETY: the caller vouches for this run, and chose `N` to suit its length.
        unsafe { both_ends::<N>(from.nth(index), to.nth(index), length) };
    }
}

/// Copies runs of the size of `T`, four loads and then four stores at a time.
unsafe fn exact<T: Copy>(mut from: Lane, mut to: Lane, count: usize) {
    // SAFETY: exactly `count` runs are read and written, as bytes that may be uninitialised.
    unsafe {
        let load = |lane: Lane, index| lane.nth(index).cast::<MaybeUninit<T>>().read_unaligned();
        let store =
            |lane: Lane, index, value| lane.nth(index).cast::<MaybeUninit<T>>().write_unaligned(value);
        for _ in 0..count / 4 {
            let values = [load(from, 0), load(from, 1), load(from, 2), load(from, 3)];
            store(to, 0, values[0]);
            store(to, 1, values[1]);
            store(to, 2, values[2]);
            store(to, 3, values[3]);
            (from, to) = (from.skip(4), to.skip(4));
        }
        for index in 0..count % 4 {
            store(to, index, load(from, index));
        }
    }
}

/// Packs every other 8-byte word, such as the real parts of complex doubles.
///
/// Wide stores matter when the target's cache lines belong to another core: more lines are in flight.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn every_other_word(mut from: Lane, mut to: Lane, count: usize) {
    use std::arch::x86_64::{_mm256_blend_pd, _mm256_loadu_pd, _mm256_permute4x64_pd, _mm256_storeu_pd};
    // SAFETY: the loads cover words 0 to 3 and 3 to 6, so they start and end on wanted words. The
    // gaps between are too small to be unmapped, and what is read from them is discarded.
    unsafe {
        for _ in 0..count / 4 {
            let (low, high) = (_mm256_loadu_pd(from.at.cast()), _mm256_loadu_pd(from.at.add(24).cast()));
            let wanted = _mm256_permute4x64_pd::<0b11_01_10_00>(_mm256_blend_pd::<0b1010>(low, high));
            _mm256_storeu_pd(to.at.cast(), wanted);
            (from.at, to.at) = (from.at.wrapping_add(64), to.at.add(32));
        }
        exact::<u64>(from, to, count % 4);
    }
}
