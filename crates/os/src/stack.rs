//! The calling thread's stack, and the files that code was loaded from. Nothing here reads symbols.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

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

/// How many frames outside Tutti tell one call from another.
const CALLER_FRAMES: usize = 16;
/// Past this many steps, all are forgotten. Recursion makes new ones without end.
const MOST_STEPS: usize = 1 << 18;

/// What follows the return addresses that have been read so far.
#[derive(Clone, Copy)]
enum Step {
    /// The next one is at this address in the stack.
    Read { slot: usize, node: usize },
    /// They are all there, and stand for this number.
    Found(u32),
}

/// Recognises the stack from which Tutti was called, in a few loads. The unwinder takes microseconds, so it is asked
/// only about a stack that is new, and where it found the return addresses is kept as a tree.
pub struct Callers {
    /// Tutti's code, unless that is part of the program.
    own: Vec<Range<usize>>,
    /// By a node of the tree and what was read there. The first step is by the key and the stack pointer.
    steps: FxHashMap<(usize, usize), Step>,
    nodes: usize,
}

impl Default for Callers {
    fn default() -> Self {
        let program = std::env::current_exe().unwrap_or_default();
        let own =
            [Image::own(), Image::bindings()].into_iter().flatten().filter(|image| image.path != program);
        Self { own: own.map(|image| image.segment).collect(), steps: FxHashMap::default(), nodes: 0 }
    }
}

/// # Safety
/// `slot` must lie in the live part of this thread's stack.
unsafe fn read_slot(slot: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::with_exposed_provenance::<usize>(slot).read_volatile() }
}

impl Callers {
    /// The number of this thread's stack together with `key`, which is the address of something static. `number` is
    /// asked about a stack that may be new, and gets its return addresses from the innermost outside Tutti.
    #[inline(never)]
    pub fn identify(&mut self, key: usize, number: &mut dyn FnMut(&[usize]) -> u32) -> u32 {
        let anchor = 0_usize;
        let start = std::hint::black_box(&raw const anchor).expose_provenance();
        let mut step = self.steps.get(&(key, start));
        while let Some(&Step::Read { slot, node }) = step {
            // SAFETY: with this stack pointer and these inner frames, the unwinder found a frame at the slot.
            step = self.steps.get(&(node, unsafe { read_slot(slot) }));
        }
        match step {
            Some(&Step::Found(found)) => found,
            _ => self.learn((key, start), number),
        }
    }

    #[cold]
    #[inline(never)]
    fn learn(&mut self, mut edge: (usize, usize), number: &mut dyn FnMut(&[usize]) -> u32) -> u32 {
        let most = if self.own.is_empty() { 3 * CALLER_FRAMES } else { CALLER_FRAMES };
        let (mut floor, mut stack, mut slots) = (edge.1, Vec::new(), Some(Vec::new()));
        walk(&mut |frame| {
            if frame.stack <= edge.1 {
                return true;
            }
            // SAFETY: the slots lie between two live frames.
            let is_it = |&slot: &usize| unsafe { read_slot(slot) } == frame.address;
            match (floor..frame.stack).step_by(size_of::<usize>()).rev().find(is_it) {
                Some(slot) => slots.iter_mut().for_each(|slots| slots.push((slot, frame.address))),
                None if stack.is_empty() => slots = None,
                // A signal's frame, beyond which another stack may lie.
                None => return false,
            }
            floor = frame.stack;
            if !stack.is_empty() || !self.own.iter().any(|code| code.contains(&frame.address)) {
                stack.push(frame.address);
            }
            stack.len() < most
        });
        let found = number(&stack);
        let Some(slots) = slots else { return found };
        if self.steps.len() > MOST_STEPS {
            self.steps.clear();
        }
        for (slot, address) in slots {
            let node = match self.steps.get(&edge) {
                Some(&Step::Read { slot: known, node }) if known == slot => node,
                _ => {
                    // Counted down from the top, a node is never the address of a key.
                    self.nodes = self.nodes.wrapping_sub(1);
                    self.steps.insert(edge, Step::Read { slot, node: self.nodes });
                    self.nodes
                }
            };
            edge = (node, address);
        }
        self.steps.insert(edge, Step::Found(found));
        found
    }
}
