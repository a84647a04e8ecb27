//! The buffers that libstdc++ gives `std::cout` and `std::clog` after `sync_with_stdio(false)`.
//!
//! They cannot be set to write each line, and a program may ask for them at any time. So they are written out when
//! the rank ends. That must work in a signal's handler and run no code of the program's, so it goes by the layout of
//! the classes, which is part of the C++ ABI.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use super::symbol;

/// `__gnu_cxx::stdio_filebuf<char>`.
const FILE_BUFFER: &CStr = c"N9__gnu_cxx13stdio_filebufIcSt11char_traitsIcEEE";
const STREAMS: [(&CStr, c_int); 2] =
    [(c"_ZSt4cout", libc::STDOUT_FILENO), (c"_ZSt4clog", libc::STDERR_FILENO)];

/// The start of `std::streambuf`.
#[repr(C)]
struct StreamBuffer {
    vtable: *const *const TypeInfo,
    get_area: [*mut u8; 3],
    put_start: *mut u8,
    put_next: *mut u8,
}

/// `std::type_info`.
#[repr(C)]
struct TypeInfo {
    vtable: *const c_void,
    name: *const c_char,
}

struct Library {
    /// `std::ios::rdbuf()`.
    buffer_of: unsafe extern "C" fn(*const u8) -> *mut StreamBuffer,
    /// The address of each stream, and the descriptor that it writes to.
    streams: Vec<(usize, c_int)>,
}

static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();

/// Looks for the streams.
pub fn find() {
    LIBRARY.get_or_init(|| {
        let buffer_of = symbol(c"_ZNKSt9basic_iosIcSt11char_traitsIcEE5rdbufEv")?;
        let address = |(name, descriptor)| Some((symbol(name)?.as_ptr().expose_provenance(), descriptor));
        let streams = STREAMS.into_iter().filter_map(address).collect();
        // SAFETY: the function takes `this` and returns a pointer.
        unsafe {
            let buffer_of =
                mem::transmute::<*mut c_void, unsafe extern "C" fn(*const u8) -> *mut StreamBuffer>(buffer_of.as_ptr());
            Some(Library { buffer_of, streams })
        }
    });
}

/// Writes out what the streams hold.
pub fn flush() {
    let Some(Some(library)) = LIBRARY.get() else { return };
    for &(stream, descriptor) in &library.streams {
        // SAFETY: the streams are never destroyed, and are all zeros until they are constructed. Three words before
        // its functions, a vtable has the offset of the virtual base `std::ios`, and one word before them the type.
        // The bytes between the two pointers are in a buffer that lives as long as the stream uses it.
        unsafe {
            let stream = ptr::with_exposed_provenance::<u8>(stream);
            let vtable = stream.cast::<*const isize>().read();
            if vtable.is_null() {
                continue;
            }
            let buffer = (library.buffer_of)(stream.offset(vtable.sub(3).read()));
            let kind = buffer.as_ref().and_then(|buffer| buffer.vtable.sub(1).read().as_ref());
            if kind.is_none_or(|kind| CStr::from_ptr(kind.name) != FILE_BUFFER) {
                continue;
            }
            let (mut next, end) = ((*buffer).put_start, (*buffer).put_next);
            if next.is_null() || end <= next {
                continue;
            }
            (*buffer).put_next = next;
            while next < end {
                let written = libc::write(descriptor, next.cast(), end.addr() - next.addr());
                let Ok(written @ 1..) = usize::try_from(written) else { break };
                next = next.add(written);
            }
        }
    }
}
