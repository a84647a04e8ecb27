//! Reading a program or library that the loader has mapped.

use core::ffi::c_char;
use core::slice;

use crate::file::{self, PT_DYNAMIC, PT_TLS, Segment};
use crate::system::{Mapping, PathBuffer, c_string, is_readable};

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_STRSZ: usize = 10;
const DT_SONAME: usize = 14;
const DT_RPATH: usize = 15;
const DT_RUNPATH: usize = 29;
const DT_FLAGS: usize = 30;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_RELACOUNT: usize = 0x6fff_fff9;

const DF_STATIC_TLS: usize = 0x10;

/// The relocation of the initial-exec model: `R_X86_64_TPOFF64` or `R_AARCH64_TLS_TPREL`.
const INITIAL_EXEC: u32 = if cfg!(target_arch = "x86_64") { 18 } else { 1030 };

/// The smallest page.
const PAGE: usize = 4096;

/// The public start of the loader's `link_map`. References to one come only from the loader, for a mapped object.
#[repr(C)]
pub struct Object {
    base: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
    _next: *const Object,
    previous: *const Object,
}

/// An `Elf64_Sym`.
#[repr(C)]
struct Symbol {
    name: u32,
    _kind: u16,
    /// 0 if the object imports it.
    section: u16,
    _place: [usize; 2],
}

impl Object {
    /// Its path, which is empty for the program.
    pub fn path(&self) -> &[u8] {
        // SAFETY: the loader gives every object a name.
        unsafe { c_string(self.name) }
    }

    /// The first object of its namespace.
    pub fn program(&self) -> &Object {
        // SAFETY: the loader holds its lock, so the list stays as it is.
        core::iter::successors(Some(self), |object| unsafe { object.previous.as_ref() })
            .last()
            .unwrap_or(self)
    }

    fn value(&self, tag: usize) -> Option<usize> {
        (!self.dynamic.is_null()).then_some(())?;
        // SAFETY: the dynamic section ends with a tag of 0.
        let entries = (0..).map(|index| unsafe { self.dynamic.add(index).read() });
        entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    fn table<T>(&self, tag: usize) -> Option<*const T> {
        // The loader adds the base only where it can write to the section.
        self.value(tag).map(|address| (if address < self.base { address + self.base } else { address }) as _)
    }

    /// The names of its symbols and libraries, each ended by a zero.
    pub fn names(&self) -> &[u8] {
        match self.table(DT_STRTAB).zip(self.value(DT_STRSZ)) {
            // SAFETY: these two tags describe its table of strings.
            Some((start, length)) => unsafe { slice::from_raw_parts(start, length) },
            None => &[],
        }
    }

    fn string(&self, tag: usize) -> Option<&[u8]> {
        file::string(self.names(), self.value(tag)?)
    }

    pub fn soname(&self) -> &[u8] {
        self.string(DT_SONAME).unwrap_or_default()
    }

    pub fn runpath(&self) -> Option<&[u8]> {
        self.string(DT_RUNPATH)
    }

    /// Its `DT_RPATH`, unless a `DT_RUNPATH` overrides that.
    pub fn rpath(&self) -> Option<&[u8]> {
        self.string(DT_RPATH).filter(|_| self.runpath().is_none())
    }

    /// The name of a symbol, and whether the object defines it.
    ///
    /// # Safety
    /// `index` comes from one of the object's own tables.
    unsafe fn symbol(&self, index: u32) -> Option<(&[u8], bool)> {
        // SAFETY: the caller's promise.
        let symbol = unsafe { &*self.table::<Symbol>(DT_SYMTAB)?.add(index as usize) };
        Some((file::string(self.names(), symbol.name as usize)?, symbol.section != 0))
    }

    /// Whether it exports the symbol `name`.
    pub fn defines(&self, name: &[u8]) -> bool {
        // SAFETY: the tables are laid out as the ELF standard and GNU's linker say, and their indices are symbols'.
        unsafe {
            let matches = |index| self.symbol(index) == Some((name, true));
            let Some(table) = self.table::<u32>(DT_GNU_HASH) else {
                return self.table::<[u32; 2]>(DT_HASH).is_some_and(|table| (0..(*table)[1]).any(matches));
            };
            let [bucket_count, first_symbol, filter_words, _] = table.cast::<[u32; 4]>().read();
            let hash =
                name.iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
            let Some(bucket) = hash.checked_rem(bucket_count) else { return false };
            let buckets = table.add(4 + 2 * filter_words as usize);
            let ends_chain =
                |index: u32| *buckets.add((bucket_count + index - first_symbol) as usize) & 1 != 0;
            let first = Some(*buckets.add(bucket as usize)).filter(|&index| index != 0);
            core::iter::successors(first, |&index| (!ends_chain(index)).then_some(index + 1)).any(matches)
        }
    }

    /// The symbols that it reaches at a fixed offset from the thread pointer, and whether it defines each.
    pub fn initial_exec_symbols(&self) -> impl Iterator<Item = (&[u8], bool)> {
        let relocations: &[[usize; 3]] = match self.table(DT_RELA).zip(self.value(DT_RELASZ)) {
            // SAFETY: these two tags describe its relocations, which are three words each.
            Some((start, size)) if self.may_use_initial_exec() => unsafe {
                slice::from_raw_parts(start, size / 24)
            },
            _ => &[],
        };
        // The relative ones come first, and are most of them.
        let others = relocations.iter().skip(self.value(DT_RELACOUNT).unwrap_or(0));
        // SAFETY: the upper half of that word is a symbol's index.
        let symbol = |entry: &[usize; 3]| unsafe { self.symbol((entry[1] >> 32) as u32) };
        others.filter(|entry| entry[1] as u32 == INITIAL_EXEC).filter_map(symbol)
    }

    /// The linker flags only libraries, and on AArch64 not even those.
    fn may_use_initial_exec(&self) -> bool {
        let is_flagged = self.value(DT_FLAGS).is_some_and(|flags| flags & DF_STATIC_TLS != 0);
        is_flagged || self.path().is_empty() || cfg!(target_arch = "aarch64")
    }

    /// A library's thread-local data.
    pub fn thread_local_segment(&self) -> Option<Segment> {
        let find = |headers: &[u8], kind| file::segments(headers)?.find(|segment| segment.kind == kind);
        // The headers are nearly always in the first page, which spares a network file system a second `open`.
        if self.base != 0 && is_readable(self.base) {
            // SAFETY: that page can be read.
            let page = unsafe { slice::from_raw_parts(self.base as *const u8, PAGE) };
            if find(page, PT_DYNAMIC).is_some_and(|it| self.base + it.address == self.dynamic as usize) {
                return find(page, PT_TLS);
            }
        }
        let mut path = PathBuffer::EMPTY;
        find(Mapping::of_file(path.set(&[self.path()]))?.bytes(), PT_TLS)
    }
}
