//! From addresses to functions and source lines.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};

use addr2line::gimli::{self, DwarfSections, EndianSlice, NativeEndian};
use tutti_evidence::{Address, Module};

use crate::elf::{Elf, Mapped};
use crate::words::printable;

/// A place in the source, as far as it is known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    pub function: Option<String>,
    /// The file's name and the line.
    pub line: Option<(String, u32)>,
    /// The name of the program or library, and without a line, the address in it.
    pub module: String,
    offset: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { module, offset, .. } = self;
        match (&self.function, &self.line) {
            (Some(function), Some((file, line))) => write!(f, "{function} at {file}:{line}"),
            (None, Some((file, line))) => write!(f, "{file}:{line}"),
            (Some(function), None) => write!(f, "{function} ({module}+{offset:#x})"),
            (None, None) => write!(f, "{module}+{offset:#x}"),
        }
    }
}

/// What is known of some addresses.
#[derive(Default)]
pub(crate) struct Symbols {
    /// Several places where a function was inlined: the innermost first.
    places: HashMap<Module, HashMap<u64, Vec<Place>>>,
    /// The exported name of each of Tutti's entry points.
    calls: HashMap<Module, HashMap<u64, String>>,
}

fn file_name(path: &Path) -> String {
    printable(&path.file_name().unwrap_or_default().to_string_lossy())
}

fn demangle(name: &str) -> String {
    let cxx = || {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(name).ok()?.demangle_with_options(&options).ok()
    };
    let rust = || Some(format!("{:#}", rustc_demangle::try_demangle(name).ok()?));
    let fortran =
        || name.strip_prefix("__")?.split_once("_MOD_").map(|(module, name)| format!("{module}::{name}"));
    printable(
        &if name.starts_with('_') { rust().or_else(fortran).or_else(cxx) } else { None }
            .unwrap_or(name.into()),
    )
}

/// The first of `paths` that is the very build that `module` was.
fn open(module: &Module, paths: impl IntoIterator<Item = PathBuf>) -> Option<Mapped> {
    let mut files = paths.into_iter().filter_map(|path| Mapped::open(&path).ok());
    files.find(|file| file.elf().is_some_and(|elf| elf.build_id() == module.build_id))
}

/// Where debugging information that has been split off may be.
fn debug_paths(module: &Module, elf: &Elf) -> Vec<PathBuf> {
    let id = tutti_os::secret::to_hex(&module.build_id);
    let by_id = id
        .split_at_checked(2)
        .map(|(head, rest)| format!("/usr/lib/debug/.build-id/{head}/{rest}.debug").into());
    let beside = |link| [module.path.with_file_name(link), module.path.with_file_name(".debug").join(link)];
    by_id.into_iter().chain(elf.debug_link().into_iter().flat_map(beside)).collect()
}

/// Adds what the debugging information in `elf` says to `places`, which are by the address to which a call returns.
fn add_lines(elf: &Elf, places: &mut BTreeMap<u64, Vec<Place>>) -> gimli::Result<()> {
    let sections = DwarfSections::load(|id| gimli::Result::Ok(elf.section(id.name()).unwrap_or_default()))?;
    let context =
        addr2line::Context::from_dwarf(sections.borrow(|data| EndianSlice::new(data, NativeEndian)))?;
    for (offset, known) in places {
        let (mut frames, mut found) =
            (context.find_frames(offset.wrapping_sub(1)).skip_all_loads()?, Vec::new());
        while let Some(frame) = frames.next()? {
            let function =
                frame.function.as_ref().and_then(|name| name.raw_name().ok()).map(|name| demangle(&name));
            let line = frame.location.and_then(|at| Some((file_name(at.file?.as_ref()), at.line?)));
            let offset = if line.is_some() { 0 } else { known[0].offset };
            found.push(Place {
                function: function.or(known[0].function.clone()),
                line,
                offset,
                ..known[0].clone()
            });
        }
        if !found.is_empty() {
            *known = found;
        }
    }
    Ok(())
}

fn add_functions(elf: &Elf, places: &mut BTreeMap<u64, Vec<Place>>) {
    for function in elf.functions().filter(|function| function.size > 0) {
        let inside = function.start.saturating_add(1)..=function.start.saturating_add(function.size);
        for (_, known) in places.range_mut(inside) {
            known[0].function.get_or_insert_with(|| demangle(function.name));
        }
    }
}

/// Of the names of one function, C's own is best: not `PMPI_Send`, `mpi_send_` or `MPI_SEND`.
fn best_name(names: Vec<&str>) -> Option<String> {
    let rank = |name: &&str| (name.starts_with(['P', 'p']), !is_c_name(name), name.len(), name.to_string());
    // OpenSHMEM's calls share a function between types, so the generic name stands for them.
    let untyped = |name: &str| match name.starts_with("shmem") {
        true => ["_int_", "_long_", "_uint_", "_ulong_"]
            .iter()
            .fold(name.into(), |it: String, of| it.replace(of, "_")),
        false => name.into(),
    };
    let names: Vec<_> = names.into_iter().map(untyped).collect();
    names.iter().map(String::as_str).min_by_key(rank).map(String::from)
}

fn is_c_name(name: &str) -> bool {
    name.starts_with("shmem") || (name.starts_with("MPI") && name.contains(char::is_lowercase))
}

/// An MPI call on a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Call {
    pub name: Option<String>,
    /// The place of the call, and then those of its callers.
    pub places: Vec<Place>,
}

impl Symbols {
    /// Reads each module once, for all of its addresses. Each is given with the list of modules that it refers to.
    pub fn read<'a>(addresses: impl IntoIterator<Item = (&'a [Module], Address)>) -> Self {
        let mut wanted = HashMap::<_, BTreeSet<_>>::new();
        for (modules, address) in addresses {
            let module = address.module.and_then(|index| modules.get(index as usize));
            module.inspect(|&module| _ = wanted.entry(module).or_default().insert(address.offset));
        }
        let mut symbols = Self::default();
        wanted.into_iter().for_each(|(module, offsets)| symbols.read_module(module, offsets));
        symbols
    }

    fn read_module(&mut self, module: &Module, offsets: BTreeSet<u64>) {
        let name = file_name(&module.path);
        let bare =
            |offset| (offset, vec![Place { function: None, line: None, module: name.clone(), offset }]);
        let mut places = offsets.into_iter().map(bare).collect();
        // A container may have Tutti's library in another place than its host has.
        let installed =
            std::env::current_exe().ok().map(|program| program.with_file_name("../lib").join(&name));
        let file =
            open(module, [module.path.clone()].into_iter().chain(installed.filter(|_| module.is_tutti)));
        match file.as_ref().and_then(Mapped::elf) {
            Some(elf) if module.is_tutti => {
                let named = |(start, names)| Some((start, best_name(names)?));
                self.calls.insert(module.clone(), elf.entry_points().into_iter().filter_map(named).collect());
            }
            Some(elf) => {
                let apart = open(module, debug_paths(module, &elf));
                for elf in [elf].into_iter().chain(apart.as_ref().and_then(Mapped::elf)) {
                    add_functions(&elf, &mut places);
                    // The C library is on every stack, and its lines take long to read and say little.
                    if !name.starts_with("libc.so") {
                        // Information that is damaged leaves the functions' names.
                        let _ = add_lines(&elf, &mut places);
                    }
                }
            }
            None => {}
        }
        self.places.insert(module.clone(), places.into_iter().collect());
    }

    /// The places of an address that was read: the innermost first.
    pub fn places(&self, modules: &[Module], address: Address) -> Vec<Place> {
        let known = || self.places.get(modules.get(address.module? as usize)?)?.get(&address.offset).cloned();
        known().unwrap_or_else(|| {
            vec![Place { function: None, line: None, module: "?".into(), offset: address.offset }]
        })
    }

    /// The innermost call into Tutti on `stack`, whose addresses were read.
    pub fn call(&self, modules: &[Module], stack: &[Address]) -> Call {
        let library =
            |address: &Address| modules.get(address.module? as usize).filter(|module| module.is_tutti);
        let (inner, outer) =
            stack.split_at(stack.iter().take_while(|address| library(address).is_some()).count());
        let entries =
            inner.iter().filter_map(|address| self.calls.get(library(address)?)?.get(&address.function));
        let mut name = entries.max_by_key(|name| is_c_name(name)).cloned();
        let mut places: Vec<_> = outer.iter().flat_map(|&address| self.places(modules, address)).collect();
        if inner.is_empty() {
            // Tutti is linked into a Rust program, and its frames are mixed with the standard library's.
            let is_of = |place: &Place, crates: &[&str]| {
                let function = place.function.as_deref().unwrap_or_default().trim_start_matches('<');
                crates.iter().any(|name| function.starts_with(name))
            };
            let depth =
                places.iter().take_while(|it| is_of(it, &["tutti", "core::", "std::", "alloc::"])).count();
            name = places
                .drain(..depth)
                .rfind(|place| is_of(place, &["tutti"]))
                .and_then(|place| place.function);
        }
        let is_main = |place: &Place| {
            place
                .function
                .as_deref()
                .is_some_and(|name| ["main", "MAIN__"].contains(&name) || name.ends_with("::main"))
        };
        let is_start_up =
            |place: &Place| place.module.starts_with("libc.so") || place.module.starts_with("libpthread");
        let end =
            places.iter().position(is_main).map(|index| index + 1).or(places.iter().position(is_start_up));
        places.truncate(end.unwrap_or(usize::MAX));
        Call { name, places }
    }
}
