//! What a file's file system guarantees, and how it stripes the file.

use std::ffi::OsStr;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use crate::{beegfs, lustre};

const LUSTRE_MAGIC: u32 = 0x0bd0_0bd0;

/// A class of file systems with the same caching and locking rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// One kernel's cache serves every process, and locks cost little.
    Local,
    /// Each client caches whole pages, and only taking or dropping a lock makes it look again or
    /// write back.
    Nfs,
    /// Caches are coherent, locks are slow or missing, and clients that share a stripe slow each other.
    Parallel,
    /// Each client buffers what it reads and writes until a flush. By default a lock stays on its node and flushes
    /// nothing.
    BeeGfs,
    /// Nothing is known: it may have no locks, or locks that other nodes do not see, and caches that disagree.
    Unknown,
}

impl Kind {
    /// The kind that a file name's prefix or the `io_filesystem` setting stands for.
    pub fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"local" | b"ufs" | b"xfs" => Some(Self::Local),
            b"nfs" => Some(Self::Nfs),
            b"parallel" | b"lustre" | b"gpfs" | b"panfs" => Some(Self::Parallel),
            _ => None,
        }
    }

    /// Splits off a prefix such as `nfs:`, which other libraries understand too.
    pub fn split(name: &Path) -> (Option<Self>, &Path) {
        let bytes = name.as_os_str().as_bytes();
        let prefixed = bytes.iter().position(|&byte| byte == b':').and_then(|colon| {
            Some((Some(Self::named(&bytes[..colon])?), Path::new(OsStr::from_bytes(&bytes[colon + 1..]))))
        });
        prefixed.unwrap_or((None, name))
    }

    fn from_magic(magic: u32) -> Self {
        match magic {
            // ext2 to ext4, XFS, Btrfs, tmpfs, ramfs, overlayfs, ZFS, F2FS and SquashFS.
            0xef53 | 0x5846_5342 | 0x9123_683e | 0x0102_1994 | 0x8584_58f6 | 0x794c_7630 | 0x2fc1_2fc1
            | 0xf2f5_2010 | 0x7371_7368 => Self::Local,
            // Lustre, GPFS, CephFS, PanFS and OrangeFS.
            LUSTRE_MAGIC | 0x4750_4653 | 0x00c3_6400 | 0xaad7_aaea | 0x2003_0528 => Self::Parallel,
            0x1983_0326 => Self::BeeGfs,
            0x6969 => Self::Nfs,
            _ => Self::Unknown,
        }
    }

    /// Whether a client may go on reading its own stale copy until it is told to drop that.
    pub fn needs_refreshing(self) -> bool {
        matches!(self, Self::BeeGfs | Self::Unknown)
    }
}

/// The number of a file's type of file system. It comes through the C library, where user-space file systems answer.
fn magic(file: &File) -> Option<u32> {
    let mut status = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the call fills the structure, which is read only if it has.
    unsafe {
        (libc::fstatfs(file.as_raw_fd(), status.as_mut_ptr()) == 0)
            .then(|| status.assume_init().f_type as u32)
    }
}

/// Whether a new file at `path` would be on Lustre.
pub(crate) fn is_on_lustre(path: &Path) -> bool {
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    let folder = File::options().read(true).custom_flags(libc::O_PATH).open(folder);
    folder.is_ok_and(|folder| magic(&folder) == Some(LUSTRE_MAGIC))
}

/// What is known about the file system of an open file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Filesystem {
    pub kind: Kind,
    /// Locks are confined to a node, where they succeed and protect nothing.
    pub locks_stay_local: bool,
    pub block_bytes: usize,
    /// The size of the file's stripes, and how many servers they cycle over.
    pub stripes: Option<(usize, usize)>,
}

impl Filesystem {
    /// A `forced` kind changes the rules of access, but cannot make locks reach further.
    pub fn of(file: &File, forced: Option<Kind>) -> Self {
        let found = magic(file).map_or(Kind::Unknown, Kind::from_magic);
        let kind = forced.unwrap_or(found);
        let (device, block) =
            file.metadata().map_or((0, 0), |status| (status.dev(), status.blksize() as usize));
        let locks_stay_local = match found {
            Kind::Local => false,
            Kind::BeeGfs => !beegfs::has_global_locks(file),
            _ => std::fs::read_to_string("/proc/self/mountinfo")
                .is_ok_and(|mounts| has_local_locks(&mounts, device)),
        };
        let stripes = [kind, found].contains(&Kind::Parallel).then(|| lustre::stripes(file)).flatten();
        Self { kind, locks_stay_local, block_bytes: block.max(512), stripes }
    }
}

fn has_local_locks(mounts: &str, device: u64) -> bool {
    let number = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    (mounts.lines().filter(|line| line.split(' ').nth(2) == Some(&number)))
        .flat_map(|line| line.rsplit(' ').next().unwrap_or_default().split(','))
        .any(|option| matches!(option, "localflock" | "nolock" | "local_lock=all" | "local_lock=posix"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_prefixes_are_split_off() {
        assert_eq!(Kind::split("lustre:/a:b".as_ref()), (Some(Kind::Parallel), "/a:b".as_ref()));
        assert_eq!(Kind::split("12:30.dat".as_ref()), (None, "12:30.dat".as_ref()));
    }

    #[test]
    fn mount_options_reveal_local_locks() {
        let mounts = "40 1 0:50 / /home rw - nfs4 server:/home rw,vers=4.2,local_lock=none\n\
                      41 1 0:51 / /scratch rw shared:3 - lustre mds@tcp:/fs rw,localflock,lazystatfs\n";
        assert!(!has_local_locks(mounts, rustix::fs::makedev(0, 50)));
        assert!(has_local_locks(mounts, rustix::fs::makedev(0, 51)));
    }
}
