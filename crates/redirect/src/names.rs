//! What the name of a library or a program means.

use tutti_layout::{Abi, PLAIN_LIBRARY};

/// Programs that pass their environment into another file system, whose loader would miss this module aloud.
const ROOT_CHANGERS: &[&str] = &[
    "apptainer",
    "singularity",
    "podman",
    "docker",
    "ch-run",
    "enroot",
    "shifter",
    "sarus",
    "bwrap",
    "chroot",
];

/// Memcheck makes glibc free its own memory at exit, and reports invalid frees if an audit module was loaded.
const VALGRIND: &[&str] = &["valgrind", "valgrind.bin"];

/// The vendors' programs that describe their own library, and so must have it.
const VENDORS_TOOLS: &[&str] = &["ompi_info", "oshmem_info", "mpichversion", "mpivars", "impi_info"];

/// What a process is asking the loader for.
#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    /// An MPI library of a known ABI.
    Library(Abi),
    /// One of [`Abi::internal_sonames`].
    Internal(Abi),
    /// `libmpi.so`.
    Plain,
    /// Nothing of ours.
    Other,
}

/// Splits a path into the folder, with its slash, and the file's name.
pub fn split_path(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}

/// Whether the last part of `path` is `name`.
pub fn is_named(path: &[u8], name: impl AsRef<[u8]>) -> bool {
    split_path(path).1 == name.as_ref()
}

pub fn classify(path: &[u8]) -> Request {
    let file = split_path(path).1;
    if is_named(path, PLAIN_LIBRARY) {
        return Request::Plain;
    }
    let is_version_of = |soname: &&str| matches!(file.strip_prefix(soname.as_bytes()), Some([] | [b'.', ..]));
    // Such as `libmpich.so`. Unlike `libmpi.so`, each belongs to one ABI.
    let is_link_to = |soname: &&str| file.ends_with(b".so") && soname.as_bytes().starts_with(file);
    for &abi in &Abi::ALL {
        if abi.sonames().iter().any(|soname| is_version_of(soname) || is_link_to(soname)) {
            return Request::Library(abi);
        }
        if abi.internal_sonames().iter().any(is_version_of) {
            return Request::Internal(abi);
        }
    }
    Request::Other
}

pub fn changes_root(program: &[u8]) -> bool {
    ROOT_CHANGERS.iter().any(|name| is_named(program, name))
}

pub fn is_valgrind(program: &[u8]) -> bool {
    VALGRIND.iter().any(|name| is_named(program, name))
}

/// Whether this value of `LD_PRELOAD` is that of valgrind's client.
pub fn has_valgrinds_library(preloaded: &[u8]) -> bool {
    preloaded.split(|&byte| byte == b'/').any(|part| part.starts_with(b"vgpreload_core"))
}

/// The name may have an ending, as in `ompi_info.openmpi`.
pub fn is_vendors_tool(program: &[u8]) -> bool {
    let stem = split_path(program).1.split(|&byte| byte == b'.').next();
    VENDORS_TOOLS.iter().any(|name| stem == Some(name.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_matched_whole() {
        for (name, request) in [
            ("libmpich.so.12", Request::Library(Abi::Mpich)),
            ("/opt/intel/lib/libmpi.so.12.0.0", Request::Library(Abi::Mpich)),
            ("libmpi_mpifh.so.40", Request::Library(Abi::OpenMpi)),
            ("libmpi_abi.so.1", Request::Library(Abi::Standard)),
            ("libopen-pal.so.80", Request::Internal(Abi::OpenMpi)),
            ("lib/libmpi.so", Request::Plain),
            ("libmpich.so", Request::Library(Abi::Mpich)),
            ("libmpi_mpifh.so", Request::Library(Abi::OpenMpi)),
            ("libmpi.so.120", Request::Other),
            ("libmpi.so.20", Request::Other),
            ("libhdf5_libmpi.so.12", Request::Other),
            ("/libmpi.so.12/libm.so.6", Request::Other),
            ("", Request::Other),
        ] {
            assert_eq!(classify(name.as_bytes()), request, "{name}");
        }
    }
}
