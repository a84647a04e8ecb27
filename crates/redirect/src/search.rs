//! Finding the file that `libmpi.so` would have been without Tutti, in the order in which the loader looks.

use tutti_layout::{Abi, PLAIN_LIBRARY, SWAP_FOLDER};

use crate::file::{self, field};
use crate::names::{Request, classify, split_path};
use crate::object::Object;
use crate::system::{Mapping, PathBuffer};

const SYSTEM_FOLDERS: &[u8] = if cfg!(target_arch = "x86_64") {
    b"/usr/lib/x86_64-linux-gnu:/lib64:/usr/lib64:/lib:/usr/lib"
} else {
    b"/usr/lib/aarch64-linux-gnu:/lib64:/usr/lib64:/lib:/usr/lib"
};

/// What a library turns out to be.
#[derive(Debug, PartialEq, Eq)]
pub enum Found {
    Abi(Abi),
    /// An MPI whose ABI Tutti does not have.
    Unknown,
}

/// What the library at `path` is, if there is one.
pub fn identify(path: &PathBuffer) -> Option<Found> {
    let contents = Mapping::of_file(path)?;
    // The loader passes over a library of another word size.
    file::segments(contents.bytes()).map(drop)?;
    Some(match classify(file::soname(contents.bytes()).unwrap_or_default()) {
        Request::Library(abi) => Found::Abi(abi),
        _ => Found::Unknown,
    })
}

/// Whether this is the swap folder of any Tutti.
pub fn is_swap_folder(folder: &[u8]) -> bool {
    folder.strip_suffix(b"/").unwrap_or(folder).ends_with(SWAP_FOLDER.as_bytes())
}

/// Searches on behalf of `asker`, and leaves the path of what it finds in `path`.
pub fn find(asker: &Object, library_path: &[u8], path: &mut PathBuffer) -> Option<Found> {
    let program = asker.program();
    let lists = [
        (asker.rpath(), asker),
        (program.rpath().filter(|_| asker.runpath().is_none()), program),
        (Some(library_path).filter(|list| !list.is_empty()), program),
        (asker.runpath(), asker),
    ];
    let in_lists = lists.into_iter().find_map(|(list, owner)| in_folders(list?, owner, path));
    in_lists.or_else(|| in_cache(path)).or_else(|| in_folders(SYSTEM_FOLDERS, program, path))
}

/// `$ORIGIN` in the list stands for the folder of `owner`.
fn in_folders(list: &[u8], owner: &Object, path: &mut PathBuffer) -> Option<Found> {
    let mut program = PathBuffer::EMPTY;
    let owner = if owner.path().is_empty() { program.set_to_program().bytes() } else { owner.path() };
    list.split(|&byte| byte == b':').filter(|folder| !is_swap_folder(folder)).find_map(|folder| {
        let (origin, rest) = match folder.strip_prefix(b"$ORIGIN").or(folder.strip_prefix(b"${ORIGIN}")) {
            Some(rest) => (split_path(owner).0, rest),
            None if folder.is_empty() => (&b"."[..], folder),
            None => (&b""[..], folder),
        };
        identify(path.set(&[origin, rest, b"/", PLAIN_LIBRARY.as_bytes()]))
    })
}

/// Looks in the list that `ldconfig` keeps.
fn in_cache(path: &mut PathBuffer) -> Option<Found> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    const HEADER_SIZE: usize = 48;
    const ENTRY_SIZE: usize = 24;
    let contents = Mapping::of_file(path.set(&[b"/etc/ld.so.cache"]))?;
    // Before glibc 2.32, the same list comes first in an older form.
    let cache =
        &contents.bytes()[contents.bytes().windows(MAGIC.len()).position(|bytes| bytes == MAGIC)?..];
    let number = |offset| field(cache, offset).map(|bytes| u32::from_ne_bytes(bytes) as usize);
    (0..number(MAGIC.len())?).map(|index| HEADER_SIZE + index * ENTRY_SIZE).find_map(|entry| {
        (file::string(cache, number(entry + 4)?)? == PLAIN_LIBRARY.as_bytes()).then_some(())?;
        identify(path.set(&[file::string(cache, number(entry + 8)?)?]))
    })
}
