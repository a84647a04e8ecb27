//! The calling thread's stack, and the files that code was loaded from. Nothing here reads symbols.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

/// A call that has not returned.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// Where it returns to.
    pub address: usize,
    /// The start of the function that made it.
    pub function: usize,
    /// That function's stack pointer.
    pub stack: usize,
}

// From libgcc_s, which unwinds panics too.
unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void)
    -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
    fn _Unwind_GetRegionStart(context: *mut c_void) -> usize;
}

/// Shows `visit` this thread's frames, from the innermost, for as long as it returns true.
pub fn walk(mut visit: &mut dyn FnMut(Frame) -> bool) {
    const GO_ON: c_int = 0;
    const END_OF_STACK: c_int = 5;

    extern "C" fn step(context: *mut c_void, visit: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes a live context, and the pointer that `walk` gave it.
        unsafe {
            let (address, stack) = (_Unwind_GetIP(context), _Unwind_GetCFA(context));
            let frame = Frame { address, function: _Unwind_GetRegionStart(context), stack };
            let visit = &mut *visit.cast::<&mut dyn FnMut(Frame) -> bool>();
            if address != 0 && visit(frame) { GO_ON } else { END_OF_STACK }
        }
    }

    // SAFETY: `visit` outlives the call, and `step` reads it as what it is.
    unsafe { _Unwind_Backtrace(step, (&raw mut visit).cast()) };
}

/// The program or a shared library, as it is loaded.
#[derive(Clone, Debug)]
pub struct Image {
    /// Its file.
    pub path: PathBuf,
    /// The linker's hash of that file, or nothing.
    pub build_id: Vec<u8>,
    /// What the loader added to the addresses in the file.
    pub bias: usize,
    /// The segment that was asked for.
    pub segment: Range<usize>,
}

/// An address in the code of the C++ bindings' library, if that is loaded.
static BINDINGS: OnceLock<usize> = OnceLock::new();

/// Counts the library that has code at `address` as a part of Tutti, so that its callers are the ones reported.
pub fn note_bindings(address: usize) {
    BINDINGS.get_or_init(|| address);
}

fn build_id(mut notes: &[u8], alignment: usize) -> Option<Vec<u8>> {
    const NT_GNU_BUILD_ID: usize = 3;
    loop {
        let word = |index: usize| Some(u32::from_ne_bytes(*notes.get(4 * index..)?.first_chunk()?) as usize);
        let (name, len, kind) = (word(0)?, word(1)?, word(2)?);
        let start = (12 + name).next_multiple_of(alignment);
        if kind == NT_GNU_BUILD_ID && notes.get(12..12 + name)? == b"GNU\0" {
            return notes.get(start..start + len).map(Vec::from);
        }
        notes = notes.get((start + len).next_multiple_of(alignment)..)?;
    }
}

impl Image {
    /// The image that holds `address`. Code that was made at run time has none.
    pub fn at(address: usize) -> Option<Self> {
        type Search = (usize, Option<Image>);

        unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
            // SAFETY: the loader passes a live description, and the pointer that `at` gave it.
            let (info, (address, found)) = unsafe { (&*info, &mut *search.cast::<Search>()) };
            // SAFETY: the description has that many headers.
            let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
            let bias = info.dlpi_addr as usize;
            let of_kind = |kind| {
                headers.iter().filter(move |header| header.p_type == kind).map(|header| {
                    let start = bias.wrapping_add(header.p_vaddr as usize);
                    (start..start + header.p_memsz as usize, header.p_align as usize)
                })
            };
            let Some((segment, _)) = of_kind(libc::PT_LOAD).find(|(range, _)| range.contains(address)) else {
                return 0;
            };
            let is_loaded = |notes: &Range<usize>| {
                of_kind(libc::PT_LOAD).any(|(range, _)| range.start <= notes.start && notes.end <= range.end)
            };
            let mut notes = of_kind(libc::PT_NOTE).filter(|(range, _)| is_loaded(range));
            let id = notes.find_map(|(range, alignment)| {
                // SAFETY: the notes lie in a loaded segment, which the loader keeps during this call.
                let notes = unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) };
                build_id(notes, alignment.max(4))
            });
            // SAFETY: the name is a string, which is empty for the program itself.
            let name = OsStr::from_bytes(unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes());
            *found = Some(Image { path: name.into(), build_id: id.unwrap_or_default(), bias, segment });
            1
        }

        let mut search: Search = (address, None);
        // SAFETY: `search` outlives the call, and `visit` reads it as what it is.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        let image = search.1?;
        let path = match image.path.as_os_str().is_empty() {
            true => std::env::current_exe(),
            false => image.path.canonicalize(),
        };
        Some(Self { path: path.unwrap_or(image.path), ..image })
    }

    /// The image that Tutti is in.
    pub fn own() -> Option<Self> {
        Self::at(walk as *const () as usize)
    }

    /// The image of the C++ bindings.
    pub fn bindings() -> Option<Self> {
        Self::at(*BINDINGS.get()?)
    }
}

/// Finds the place outside Tutti from which it was called, in a few loads. The unwinder takes microseconds, so it is
/// asked only about a place that is new, and what it shows of the sizes of Tutti's frames is kept.
pub struct Callers {
    own: Vec<Range<usize>>,
    /// From the slot of each return address within Tutti, the distance to the next. 0 stands for the start.
    steps: HashMap<usize, usize>,
    known: HashSet<usize>,
}

impl Default for Callers {
    fn default() -> Self {
        let own =
            [Image::own(), Image::bindings()].into_iter().flatten().map(|image| image.segment).collect();
        Self { own, steps: HashMap::new(), known: HashSet::new() }
    }
}

impl Callers {
    /// The address in the user's code to which the innermost call into Tutti returns, or 0.
    #[inline(never)]
    pub fn find(&mut self) -> usize {
        let anchor = 0_usize;
        let start = std::hint::black_box(&raw const anchor).expose_provenance();
        self.follow(start).unwrap_or_else(|| self.learn(start))
    }

    fn is_own(&self, address: usize) -> bool {
        self.own.iter().any(|code| code.contains(&address))
    }

    fn follow(&self, mut slot: usize) -> Option<usize> {
        let mut address = 0;
        while address == 0 || self.is_own(address) {
            slot += self.steps.get(&address)?;
            // SAFETY: the step was measured on a frame of the same function, so the slot is in this thread's stack.
            address = unsafe { std::ptr::with_exposed_provenance::<usize>(slot).read_volatile() }.max(1);
        }
        self.known.contains(&address).then_some(address)
    }

    #[cold]
    #[inline(never)]
    fn learn(&mut self, start: usize) -> usize {
        let (mut last, mut caller) = (Some((0, start)), 0);
        walk(&mut |frame| {
            if frame.stack <= start {
                return true;
            }
            last = last.and_then(|(address, from)| {
                let mut slots = (from..frame.stack).step_by(size_of::<usize>()).rev();
                // SAFETY: the slots lie in this thread's stack, between two live frames.
                let slot = slots.find(|&slot| unsafe {
                    std::ptr::with_exposed_provenance::<usize>(slot).read_volatile() == frame.address
                });
                let slot = slot.filter(|&slot| slot > from)?;
                self.steps.insert(address, slot - from);
                Some((frame.address, slot))
            });
            caller = frame.address;
            self.is_own(frame.address)
        });
        self.known.insert(caller);
        caller
    }
}
