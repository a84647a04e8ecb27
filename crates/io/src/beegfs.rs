//! Asking a BeeGFS client how it is set up. The numbers are from `beegfs_client.h`.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::AsRawFd;

/// `struct BeegfsIoctl_GetCfgFile_Arg`.
#[repr(C)]
struct ConfigurationFile {
    path: [u8; 4096],
    length: i32,
}

/// `BEEGFS_IOC_GET_RUNTIME_CFG_FILE`, which names the file in `/proc` that lists the mount's settings.
const GET_SETTINGS: libc::Ioctl = libc::_IOR::<ConfigurationFile>(b'f' as u32, 23);

/// Whether the mount of `file` has `tuneUseGlobalFileLocks`, which is off by default. Only with it do other nodes see
/// a lock, and only then does the client flush its cache when it takes or drops one.
pub(crate) fn has_global_locks(file: &File) -> bool {
    let mut answer = ConfigurationFile { path: [0; _], length: 4096 };
    // SAFETY: the request takes the address of this structure.
    let is_answered = unsafe { libc::ioctl(file.as_raw_fd(), GET_SETTINGS, &raw mut answer) } == 0;
    let path = CStr::from_bytes_until_nul(&answer.path).ok().filter(|_| is_answered);
    let settings =
        path.and_then(|path| std::fs::read_to_string(path.to_str().ok()?).ok()).unwrap_or_default();
    let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
    pairs.any(|(key, value)| key.trim() == "tuneUseGlobalFileLocks" && matches!(value.trim(), "1" | "true"))
}
