//! A Lustre file's stripes: choosing them for a new file, and reading them. The numbers are from `lustre_user.h`.

use std::fs::{File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::hints::{self, Info};

/// `O_LOV_DELAY_CREATE`, which creates a file with no layout. It has the bits of both old and new clients.
const DELAY_LAYOUT: i32 = 0o100_000_000 | libc::O_NOCTTY | libc::O_ASYNC;
/// `LL_IOC_LOV_SETSTRIPE`.
const SET_STRIPES: libc::Ioctl = libc::_IOW::<libc::c_long>(b'f' as u32, 154);
const MAGIC_V1: u32 = 0x0bd1_0bd0;
const MAGIC_V3: u32 = 0x0bd3_0bd0;

/// A stripe's size must be a multiple of this.
const STRIPE_GRAIN: u32 = 64 << 10;
const MOST_STRIPES: i64 = 2000;
/// As a count, all the servers' targets. As the first target, whichever Lustre chooses.
const MINUS_ONE: u16 = u16::MAX;

/// `struct lov_user_md_v1`. A size or a count of zero is the default.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Layout {
    magic: u32,
    pattern: u32,
    object: [u64; 2],
    stripe_bytes: u32,
    stripe_count: u16,
    first_target: u16,
}

impl Layout {
    /// What the hints ask for, if anything. A value that Lustre would refuse is left out, so that the others still hold.
    pub fn wanted(info: &Info) -> Option<Self> {
        let number = |key| hints::given(info, key)?.parse::<i64>().ok();
        let bytes = number("striping_unit").and_then(|bytes| u32::try_from(bytes).ok());
        let bytes = bytes.filter(|&bytes| bytes != 0 && bytes.is_multiple_of(STRIPE_GRAIN));
        let count = number("striping_factor").and_then(|count| match count {
            -1 => Some(MINUS_ONE),
            1.. => Some(count.min(MOST_STRIPES) as u16),
            _ => None,
        });
        let first = number("romio_lustre_start_iodevice").and_then(|target| u16::try_from(target).ok());
        (bytes.is_some() || count.is_some() || first.is_some()).then(|| Self {
            magic: MAGIC_V1,
            stripe_bytes: bytes.unwrap_or(0),
            stripe_count: count.unwrap_or(0),
            first_target: first.unwrap_or(MINUS_ONE),
            ..Self::default()
        })
    }

    /// Creates a file with this layout. Returns whether the file is new, and its descriptor if it has the layout.
    /// Without one, the next open for writing gives it its folder's.
    pub fn create(&self, path: &Path, permissions: u32) -> (bool, Option<File>) {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create_new(true).mode(permissions).custom_flags(DELAY_LAYOUT);
        let Ok(file) = options.open(path) else { return (false, None) };
        // Some versions write the layout that they made back, with 24 bytes for each stripe.
        let mut room = vec![Self::default(); 1 + MOST_STRIPES as usize];
        room[0] = *self;
        // SAFETY: the request takes the address of a layout, and `room` is longer than any that it may write.
        let is_set = unsafe { libc::ioctl(file.as_raw_fd(), SET_STRIPES, room.as_mut_ptr()) } == 0;
        (true, is_set.then_some(file))
    }
}

/// The size and count of a file's stripes, if it is on Lustre and has the same throughout.
pub(crate) fn stripes(file: &File) -> Option<(usize, usize)> {
    let mut layout = vec![0_u8; 64 << 10];
    // SAFETY: the name is a C string, and the call writes at most the given length.
    let length = unsafe {
        libc::fgetxattr(file.as_raw_fd(), c"lustre.lov".as_ptr(), layout.as_mut_ptr().cast(), layout.len())
    };
    parse(&layout[..usize::try_from(length).ok()?])
}

fn parse(layout: &[u8]) -> Option<(usize, usize)> {
    let word = |at: usize| layout.get(at..)?.first_chunk().copied().map(u32::from_le_bytes);
    let stripes = (word(24)? as usize, word(28)? as usize & 0xffff);
    (matches!(word(0)?, MAGIC_V1 | MAGIC_V3) && stripes.0 != 0 && stripes.1 != 0).then_some(stripes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layout_gives_its_stripes() {
        let layout = [MAGIC_V1, 1, 0, 0, 0, 0, 1 << 20, 0x0003_0008].map(u32::to_le_bytes).concat();
        assert_eq!(parse(&layout), Some((1 << 20, 8)));
        assert_eq!(parse(&layout[..30]), None);
        assert_eq!(parse(&[&[0; 4], &layout[4..]].concat()), None);
    }
}
