//! From the system's error numbers to the standard's classes.

use std::fmt::Display;
use std::io;

use tutti_engine::{Class, Error};
use tutti_os::limits::{InForce, Limit};

/// The error for a system call that failed while trying to do `what`.
pub(crate) fn failure(cause: io::Error, what: impl Display) -> Error {
    let class = match cause.raw_os_error() {
        Some(libc::ENOENT) => Class::NoSuchFile,
        Some(libc::EEXIST) => Class::FileExists,
        Some(libc::EACCES | libc::EPERM) => Class::Access,
        Some(libc::EROFS) => Class::ReadOnly,
        Some(libc::ENOSPC) => Class::NoSpace,
        Some(libc::EDQUOT) => Class::Quota,
        Some(libc::EBUSY | libc::ETXTBSY) => Class::FileInUse,
        Some(libc::ENAMETOOLONG | libc::ENOTDIR | libc::EISDIR | libc::ELOOP) => Class::BadFile,
        Some(libc::ENOMEM) => Class::NoMem,
        Some(libc::EFAULT) => Class::Buffer,
        _ => Class::Io,
    };
    let limits = InForce(if cause.raw_os_error() == Some(libc::EFBIG) { &[Limit::FileSize] } else { &[] });
    Error::new(class, format_args!("cannot {what}: {cause}{limits}"))
}

/// Repeats a system call for as long as signals interrupt it.
pub(crate) fn retry(mut call: impl FnMut() -> isize) -> io::Result<usize> {
    loop {
        match usize::try_from(call()).map_err(|_| io::Error::last_os_error()) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
