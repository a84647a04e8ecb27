//! Reading programs and shared libraries.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::path::Path;

use memmap2::Mmap;
use object::elf::{PT_TLS, R_AARCH64_COPY, R_X86_64_COPY};
use object::read::elf::ElfFile64;
use object::{
    Architecture, CompressionFormat, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationFlags,
    RelocationTarget, SymbolKind,
};

const DT_NEEDED: u64 = 1;
const DT_SONAME: u64 = 14;

/// A file in memory.
pub struct Mapped(Mmap);

/// Its contents.
pub struct Elf<'a>(ElfFile64<'a>);

/// A function that a symbol names.
pub(crate) struct Function<'a> {
    pub start: u64,
    pub size: u64,
    pub name: &'a str,
}

impl Mapped {
    /// Maps the file at `path`.
    pub fn open(path: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // SAFETY: it is only read. Whoever rewrites a program in place crashes the ranks that run it, too.
        unsafe { Mmap::map(&File::open(path)?) }.map(Self)
    }

    /// Whether it begins with `#!`.
    pub fn is_script(&self) -> bool {
        self.0.starts_with(b"#!")
    }

    /// Its contents, if it is a 64-bit ELF file.
    pub fn elf(&self) -> Option<Elf<'_>> {
        ElfFile64::parse(&self.0[..]).ok().map(Elf)
    }
}

impl<'a> Elf<'a> {
    /// The loader that it names.
    pub fn interpreter(&self) -> Option<&'a str> {
        CStr::from_bytes_until_nul(self.0.section_by_name(".interp")?.data().ok()?).ok()?.to_str().ok()
    }

    /// The libraries that it asks for.
    pub fn needed(&self) -> Vec<&'a str> {
        self.dynamic_strings(DT_NEEDED)
    }

    /// The name that a library gives itself.
    pub fn soname(&self) -> Option<&'a str> {
        self.dynamic_strings(DT_SONAME).pop()
    }

    fn dynamic_strings(&self, tag: u64) -> Vec<&'a str> {
        let section = |name| self.0.section_by_name(name).and_then(|it| it.data().ok()).unwrap_or_default();
        let (words, names) = (section(".dynamic").as_chunks::<8>().0, section(".dynstr"));
        let entries = words.as_chunks::<2>().0.iter().map(|entry| entry.map(u64::from_ne_bytes));
        let name = |[_, start]: [u64; 2]| {
            CStr::from_bytes_until_nul(names.get(start as usize..)?).ok()?.to_str().ok()
        };
        entries.take_while(|entry| entry[0] != 0).filter(|entry| entry[0] == tag).filter_map(name).collect()
    }

    /// The symbols that it cannot do without.
    pub fn imports(&self) -> impl Iterator<Item = &'a str> {
        self.0
            .dynamic_symbols()
            .filter(|it| it.is_undefined() && !it.is_weak())
            .filter_map(|it| it.name().ok())
    }

    /// The variables of libraries that a program holds a copy of. They look like exports, but a library must have them.
    pub fn copies(&self) -> impl Iterator<Item = &'a str> {
        let copy = if self.0.architecture() == Architecture::X86_64 { R_X86_64_COPY } else { R_AARCH64_COPY };
        let relocations = self.0.dynamic_relocations().into_iter().flatten();
        relocations.filter_map(move |(_, relocation)| match (relocation.flags(), relocation.target()) {
            (RelocationFlags::Elf { r_type }, RelocationTarget::Symbol(index)) if r_type == copy => {
                self.0.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()
            }
            _ => None,
        })
    }

    /// The most bytes that its thread-local data can take, with padding.
    pub fn thread_local_size(&self) -> Option<u64> {
        let order = self.0.endian();
        let segment =
            self.0.elf_program_headers().iter().find(|header| header.p_type.get(order) == PT_TLS)?;
        Some(segment.p_memsz.get(order).saturating_add(segment.p_align.get(order)))
    }

    /// The symbols that it offers.
    pub fn exports(&self) -> impl Iterator<Item = &'a str> {
        self.0.dynamic_symbols().filter(|it| !it.is_undefined()).filter_map(|it| it.name().ok())
    }

    /// Whether it holds the function `name`.
    pub fn has_function(&self, name: &str) -> bool {
        self.functions().any(|function| function.name == name)
    }

    pub(crate) fn build_id(&self) -> &[u8] {
        self.0.build_id().ok().flatten().unwrap_or_default()
    }

    /// The name of the file that has its debugging information, if that has been split off.
    pub(crate) fn debug_link(&self) -> Option<&str> {
        str::from_utf8(self.0.gnu_debuglink().ok()??.0).ok()
    }

    pub(crate) fn section(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        let stored = self.0.section_by_name(name)?.compressed_data().ok()?;
        match stored.format {
            CompressionFormat::None => Some(stored.data.into()),
            CompressionFormat::Zlib => {
                let limit = stored.uncompressed_size as usize;
                miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(stored.data, limit)
                    .ok()
                    .map(Cow::from)
            }
            _ => None,
        }
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = Function<'a>> {
        let code =
            self.0.symbols().chain(self.0.dynamic_symbols()).filter(|it| it.kind() == SymbolKind::Text);
        code.filter(ObjectSymbol::is_definition)
            .filter_map(|it| Some(Function { start: it.address(), size: it.size(), name: it.name().ok()? }))
    }

    /// The exported names of each function of Tutti's library, in which an export is often a stub that ends in a jump.
    pub(crate) fn entry_points(&self) -> HashMap<u64, Vec<&'a str>> {
        let text = self.0.section_by_name(".text");
        let target = |start: u64| {
            let code: [u8; 5] = text.as_ref()?.data_range(start, 5).ok()??.try_into().ok()?;
            let word = |at: usize| i32::from_le_bytes(std::array::from_fn(|index| code[at + index]));
            let distance = match self.0.architecture() {
                Architecture::X86_64 if code[0] == 0xe9 => i64::from(word(1)) + 5,
                Architecture::Aarch64 if word(0) >> 26 == 0b101 => i64::from(word(0) << 6 >> 4),
                _ => return None,
            };
            start.checked_add_signed(distance)
        };
        let jump_size = if self.0.architecture() == Architecture::X86_64 { 5 } else { 4 };
        let mut names = HashMap::<_, Vec<_>>::new();
        for symbol in self.0.dynamic_symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
            // OpenSHMEM's stubs first load their description, in 12 bytes.
            let lead = if symbol.size() == 12 + jump_size { 12 } else { 0 };
            let function = target(symbol.address() + lead).unwrap_or(symbol.address());
            names.entry(function).or_default().extend(symbol.name());
        }
        names
    }
}
