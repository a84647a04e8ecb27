//! Keeping the kernel's copies to and from sockets quick.
//!
//! The kernel copies with `rep movsb`. On Zen 3 that is twenty times slower if the destination lies 1 to 31 bytes past the
//! source within a page. A write to an idle socket starts at the start of a page, and `malloc` puts a long buffer 16
//! bytes into one, so that would be the usual case.

use std::ops::{Deref, DerefMut};

use crate::framing::PREFIX;

const PAGE: usize = 4096;
const SLOW_DISTANCE: usize = 32;

/// Whether a payload at `address` should not follow its prefix at the start of a write.
#[inline]
pub fn needs_padding(address: *const u8) -> bool {
    (1..SLOW_DISTANCE).contains(&(address.addr() % PAGE).abs_diff(PREFIX))
}

/// Bytes that start at the start of a page. Those that are never used take no memory.
pub struct PageAligned {
    bytes: Box<[u8]>,
    len: usize,
}

impl PageAligned {
    pub fn zeroed(len: usize) -> Self {
        Self { bytes: vec![0; if len == 0 { 0 } else { len + PAGE }].into(), len }
    }

    #[inline]
    fn range(&self) -> std::ops::Range<usize> {
        let start = (self.bytes.as_ptr().addr().wrapping_neg() % PAGE).min(self.bytes.len());
        start..start + self.len
    }
}

impl Deref for PageAligned {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[self.range()]
    }
}

impl DerefMut for PageAligned {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let range = self.range();
        &mut self.bytes[range]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framing::PADDING;

    #[test]
    fn no_payload_lands_just_beside_its_own_place_in_a_page() {
        for offset in 0..PAGE {
            let is_padded = needs_padding(std::ptr::without_provenance(7 * PAGE + offset));
            let place = PREFIX + if is_padded { PADDING.as_flattened().len() } else { 0 };
            assert!(!(1..SLOW_DISTANCE).contains(&offset.abs_diff(place)), "{offset}");
        }
    }

    #[test]
    fn a_buffer_starts_a_page_and_has_its_length() {
        let buffer = PageAligned::zeroed(5000);
        assert_eq!((buffer.as_ptr().addr() % PAGE, buffer.len(), PageAligned::zeroed(0).len()), (0, 5000, 0));
    }
}
