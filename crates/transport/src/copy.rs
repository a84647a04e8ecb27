//! Copying bytes to and from memory that another core uses.
//!
//! The C library's `memcpy` turns to `rep movsb` at a few kilobytes, which on AMD cores is two to five times slower
//! than a vector loop at some alignments. So it is used only where it is known to be quick: see [`Copier`].

use std::mem::MaybeUninit;

/// Below this `memcpy` is a vector loop itself, and no other way is worth starting.
pub const SHORTEST_SPECIAL: usize = 1024;
/// Above this `memcpy` stops filling the cache, as it should.
#[cfg(target_arch = "x86_64")]
const VECTOR_RANGE: std::ops::RangeInclusive<usize> = SHORTEST_SPECIAL..=1 << 20;

/// Copies `len` bytes, with no call if they are at most 32.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn cached(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(loom)]
    tutti_os::sync::note_copy(from, to, len);
    // SAFETY: each arm stays within the caller's `len` bytes.
    unsafe {
        if (8..=16).contains(&len) {
            return ends::<8>(from, to, len);
        }
        match len {
            33.. => long(from, to, len),
            16.. => ends::<16>(from, to, len),
            4.. => ends::<4>(from, to, len),
            2.. => ends::<2>(from, to, len),
            1 => ends::<1>(from, to, len),
            0 => {}
        }
    }
}

/// As [`cached`], for at most 96 bytes, and with no call.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn short(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each arm stays within the caller's `len` bytes.
    unsafe {
        if len.wrapping_sub(8) <= 8 {
            return ends::<8>(from, to, len);
        }
        std::hint::cold_path();
        match len {
            ..=32 => cached(from, to, len),
            33..=64 => ends::<32>(from, to, len),
            _ => ends::<48>(from, to, len),
        }
    }
}

/// Copies the first and the last `N` bytes, which between them cover `N..=2 * N`.
#[inline(always)]
unsafe fn ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    type Bytes<const N: usize> = MaybeUninit<[u8; N]>;
    // SAFETY: `len >= N`, so both pieces lie in the caller's ranges, and byte arrays need no alignment.
    unsafe {
        let (first, last) = (from.cast::<Bytes<N>>().read(), from.add(len - N).cast::<Bytes<N>>().read());
        to.cast::<Bytes<N>>().write(first);
        to.add(len - N).cast::<Bytes<N>>().write(last);
    }
}

#[inline(never)]
unsafe fn long(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for the ranges, and the vector loop's needs are checked.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if VECTOR_RANGE.contains(&len) && is_x86_feature_detected!("avx") {
            return x86::lines::<false>(from, to, len);
        }
        to.copy_from_nonoverlapping(from, len);
    }
}

/// Whether to write for another core with `rep movsb`, which takes whole lines without first fetching what that core
/// has of them.
#[derive(Clone, Copy)]
pub struct Copier {
    /// No shorter copy is worth starting the instruction for.
    shortest: usize,
}

impl Copier {
    /// One that uses the instruction, or one that does not.
    pub fn new(string_copy: bool) -> Self {
        Self { shortest: if string_copy { SHORTEST_SPECIAL } else { usize::MAX } }
    }

    /// The better of the two here.
    pub fn for_this_processor() -> Self {
        #[cfg(target_arch = "x86_64")]
        return Self::new(x86::has_quick_strings());
        #[cfg(not(target_arch = "x86_64"))]
        Self::new(false)
    }

    /// Whether it uses the instruction.
    pub fn writes_whole_lines(self) -> bool {
        cfg!(target_arch = "x86_64") && self.shortest != usize::MAX
    }

    /// Copies `len` bytes if that is quick. Returns whether it did.
    ///
    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`].
    #[inline(always)]
    pub unsafe fn whole_lines(self, from: *const u8, to: *mut u8, len: usize) -> bool {
        // The microcode takes a destination that is just past the source within a page for one that overlaps it.
        let is_quick =
            len >= self.shortest && !(1..64).contains(&(to.addr().wrapping_sub(from.addr()) % 4096));
        #[cfg(target_arch = "x86_64")]
        if is_quick {
            // SAFETY: the caller vouches for the ranges. Later stores are ordered after all of the instruction's.
            unsafe {
                std::arch::asm!(
                    "rep movsb",
                    inout("rsi") from => _,
                    inout("rdi") to => _,
                    inout("rcx") len => _,
                    options(nostack, preserves_flags),
                );
            }
        }
        is_quick && cfg!(target_arch = "x86_64")
    }
}

/// Starts to fetch the line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is only a hint.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it is only a hint.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}

/// Starts to fetch the line at `address`, which need not be valid, so that a store to it will not have to wait.
#[inline(always)]
pub fn prefetch_for_writing(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is only a hint, which the few processors that lack it ignore.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it is only a hint.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}

/// Copies `len` bytes past the caches, where the processor can. A core that shares no cache with this one reads them
/// from memory sooner than it could take them from here. They are visible before any later store.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
pub unsafe fn streaming(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for the ranges, and the vector loop's needs are checked.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if len >= SHORTEST_SPECIAL && is_x86_feature_detected!("avx") {
            return x86::lines::<true>(from, to, len);
        }
        #[cfg(target_arch = "aarch64")]
        if len >= SHORTEST_SPECIAL {
            return stream_with_neon(from, to, len);
        }
        to.copy_from_nonoverlapping(from, len);
    }
}

/// Copies 64 bytes at a time with non-temporal stores, and the rest with `memcpy`, which uses NEON too.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], with `len` at least 64.
#[cfg(target_arch = "aarch64")]
unsafe fn stream_with_neon(from: *const u8, to: *mut u8, len: usize) {
    let end = len / 64 * 64;
    // SAFETY: the loop covers `0..end`, which is not empty. These stores are ordered like any others.
    unsafe {
        std::arch::asm!(
            "2:",
            "ldp q0, q1, [{from}], 32",
            "ldp q2, q3, [{from}], 32",
            "stnp q0, q1, [{to}]",
            "stnp q2, q3, [{to}, 32]",
            "add {to}, {to}, 64",
            "subs {left}, {left}, 64",
            "b.ne 2b",
            from = inout(reg) from => _,
            to = inout(reg) to => _,
            left = inout(reg) end => _,
            out("v0") _,
            out("v1") _,
            out("v2") _,
            out("v3") _,
            options(nostack),
        );
        to.add(end).copy_from_nonoverlapping(from.add(end), len - end);
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::__cpuid;

    const LINE: usize = 64;

    fn is_amd() -> bool {
        __cpuid(0).ebx == u32::from_le_bytes(*b"Auth")
    }

    /// Whether the processor is of Zen 5's family or later. On Zen 3 and on Skylake, vectors write for another core
    /// sooner.
    pub fn has_quick_strings() -> bool {
        const ZEN_5: u32 = 0x1a;
        let signature = __cpuid(1).eax;
        let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
        is_x86_feature_detected!("ermsb") && is_amd() && family >= ZEN_5
    }

    /// Copies whole lines with vectors, and the odd bytes at each end with `memcpy`. They are lines of the source if
    /// that starts on one, as what is in shared memory does, and otherwise of the destination. It is
    /// assembly because the bytes may be uninitialised, and so that the compiler does not turn it into `memcpy`.
    ///
    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`], with AVX, and `len` at least two lines.
    #[target_feature(enable = "avx")]
    pub unsafe fn lines<const STREAMING: bool>(from: *const u8, to: *mut u8, len: usize) {
        let head =
            if !STREAMING && from.addr().is_multiple_of(LINE) { 0 } else { to.addr().wrapping_neg() % LINE };
        let end = head + (len - head) / LINE * LINE;
        macro_rules! body {
            ($store:literal, $last:literal) => {
                asm!(
                    "2:",
                    "vmovdqu ymm0, [{from} + {at}]",
                    "vmovdqu ymm1, [{from} + {at} + 32]",
                    concat!($store, " [{to} + {at}], ymm0"),
                    concat!($store, " [{to} + {at} + 32], ymm1"),
                    "add {at}, 64",
                    "jnz 2b",
                    $last,
                    from = in(reg) from.add(end),
                    to = in(reg) to.add(end),
                    at = inout(reg) head.wrapping_sub(end) => _,
                    out("ymm0") _,
                    out("ymm1") _,
                    options(nostack),
                )
            };
        }
        // SAFETY: the loop covers `head..end`, at least one line, aligned in the destination if the stores need that.
        unsafe {
            if head > 0 {
                to.copy_from_nonoverlapping(from, head);
            }
            if end < len {
                to.add(end).copy_from_nonoverlapping(from.add(end), len - end);
            }
            if STREAMING {
                body!("vmovntdq", "sfence")
            } else {
                body!("vmovdqu", "")
            }
            std::arch::x86_64::_mm256_zeroupper();
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_copy_moves_exactly_its_bytes_at_any_alignment() {
        let from: Vec<u8> = (0..1300).map(|i| (i % 251 + 1) as u8).collect();
        unsafe fn string(from: *const u8, to: *mut u8, len: usize) {
            // SAFETY: the caller vouches for the ranges.
            unsafe {
                if !super::Copier::new(true).whole_lines(from, to, len) {
                    super::cached(from, to, len);
                }
            }
        }
        type Copy = unsafe fn(*const u8, *mut u8, usize);
        let copies: [(Copy, usize); 4] =
            [(super::cached, 1160), (super::streaming, 1160), (string, 1160), (super::short, 97)];
        for (copy, limit) in copies {
            for (len, shift) in
                (0..97).chain(1020..limit).flat_map(|len| [1, 16, 63, 64].map(|shift| (len, shift)))
            {
                let mut to = [0; 1300];
                // SAFETY: both arrays are long enough.
                unsafe { copy(from.as_ptr().add(3), to.as_mut_ptr().add(shift), len) };
                assert_eq!(to[shift..][..len], from[3..][..len]);
                assert_eq!((to[shift - 1], to[shift + len]), (0, 0));
            }
        }
    }
}
