//! Which of this process's memory can be read and written.

use std::io;
use std::ops::Range;

/// A line of `/proc/self/maps`.
#[derive(Clone, Debug)]
pub struct Mapping {
    /// Its addresses.
    pub range: Range<usize>,
    /// Whether it can be read.
    pub is_readable: bool,
    /// Whether it can be written.
    pub is_writable: bool,
    /// Whether it is part of the heap that `brk` grows.
    pub is_heap: bool,
}

/// The mappings, in order.
pub fn read() -> io::Result<Vec<Mapping>> {
    let parse = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        Some(Mapping {
            range: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
            is_readable: rest.starts_with('r'),
            is_writable: rest.get(1..2) == Some("w"),
            is_heap: rest.ends_with(" [heap]"),
        })
    };
    Ok(String::from_utf8_lossy(&std::fs::read("/proc/self/maps")?).lines().filter_map(parse).collect())
}

/// How many bytes from `address` on can be read, or if `writes`, written.
pub fn accessible(mappings: &[Mapping], address: usize, writes: bool) -> usize {
    let mut end = address;
    for mapping in &mappings[mappings.partition_point(|mapping| mapping.range.end <= address)..] {
        if mapping.range.start > end || !if writes { mapping.is_writable } else { mapping.is_readable } {
            break;
        }
        end = mapping.range.end;
    }
    end - address
}

/// Whether all of `range` is mapped just now, with whatever rights. It takes one system call.
pub fn is_mapped(range: &Range<usize>) -> bool {
    let start = range.start & !(rustix::param::page_size() - 1);
    // SAFETY: with `MS_ASYNC` the kernel only looks the range up.
    let result = unsafe { libc::msync(start as *mut libc::c_void, range.end - start, libc::MS_ASYNC) };
    result == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ENOMEM)
}
