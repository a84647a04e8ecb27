//! Which ABI a program has, and whether Tutti has all that it needs. The program is read, and never run.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use tutti_diagnosis::elf::Mapped;
use tutti_diagnosis::words::count;
use tutti_layout::{Abi, PLAIN_LIBRARY, SWAP_FOLDER};

use super::Item;
use crate::swap::listing::{Library, Listing, abi_of, find_program, is_mpi_library, loader};

const REBUILD: &str = "rebuild it with Tutti's mpicc, or run it with its own MPI's mpirun";
const MOST_NAMES: usize = 12;

/// What a program and its libraries, other than MPI's, need of MPI.
#[derive(Default)]
struct Needs {
    /// MPI's libraries, and the symbols of MPI, each with the first file that asks for it.
    libraries: BTreeMap<String, String>,
    symbols: BTreeMap<String, String>,
    not_found: BTreeSet<String>,
    /// What `libmpi.so` stands for here.
    plain_abi: Option<Abi>,
}

fn is_of_mpi(symbol: &str) -> bool {
    let name = symbol.trim_start_matches('_').to_ascii_lowercase();
    let starts = ["mpi_", "mpii_", "mpir_", "mpix_", "ompi_", "opal_", "orte_", "shmem_", "shmemx_"];
    starts.iter().any(|start| name.strip_prefix('p').unwrap_or(&name).starts_with(start))
        || ["_ZN3MPI", "_ZNK3MPI", "_ZTVN3MPI", "_ZTIN3MPI"].iter().any(|start| symbol.starts_with(start))
}

/// The libraries that this host's loader would give `program` under Tutti.
fn list_libraries(root: &Path, program: &Path) -> Result<Listing> {
    Ok(Listing::of(loader(program)?.envs(crate::swap::variables(root, |name| env::var_os(name))?))?)
}

/// Whether the loader would ignore the variables that swap the library, because the program gains privileges.
fn is_privileged(program: &Path) -> bool {
    let (user, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let changes = |data: std::fs::Metadata| {
        (data.mode() & 0o4000 != 0 && data.uid() != user)
            || (data.mode() & 0o2000 != 0 && data.gid() != group)
    };
    program.metadata().is_ok_and(changes)
}

impl Needs {
    fn of(program: &Path, listing: &Listing) -> Self {
        let mut needs = Self::default();
        let others = || listing.0.iter().filter(|library| !is_mpi_library(library.file_name()));
        needs.not_found.extend(others().filter(|it| it.path.is_none()).map(|it| it.name.clone()));
        // If it is not listed, another name has led to the same file.
        let plain =
            listing.mpi().find(|library| library.file_name() == PLAIN_LIBRARY).or(listing.mpi().next());
        needs.plain_abi = plain.and_then(Library::abi);

        let paths = [program].into_iter().chain(others().filter_map(|library| library.path.as_deref()));
        let files: Vec<_> = paths.filter_map(|path| Some((path, Mapped::open(path).ok()?))).collect();
        let files: Vec<_> = files.iter().filter_map(|(path, file)| Some((*path, file.elf()?))).collect();
        for (path, elf) in &files {
            let asker = || path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            for name in elf.needed().into_iter().filter(|name| is_mpi_library(name)) {
                needs.libraries.entry(name.into()).or_insert_with(asker);
            }
            // The linker found all of a program's symbols, so those that no other library has were in its MPI.
            let is_complete = *path == program && elf.interpreter().is_some() && needs.not_found.is_empty();
            for name in elf.imports().chain(elf.copies()).filter(|name| is_complete || is_of_mpi(name)) {
                needs.symbols.entry(name.into()).or_insert_with(asker);
            }
        }
        for (_, elf) in &files {
            let copies: BTreeSet<_> = elf.copies().collect();
            elf.exports()
                .filter(|name| !copies.contains(name))
                .for_each(|name| drop(needs.symbols.remove(name)));
        }
        needs
    }

    fn abi(&self) -> Result<(Abi, Item), Item> {
        let item = |value: &str, why: String| Item::new("ABI", value, why);
        let abi_of = |name: &str| if name == PLAIN_LIBRARY { self.plain_abi } else { abi_of(name) };
        let asks = |(library, asker): (&String, &String)| format!("{asker} asks for {library}");
        let Some(first) = self.libraries.iter().next() else {
            let why = "It links no MPI library. If it loads one later, as Python does, give the module's file to `tutti doctor`.";
            return Err(item("chosen when it loads MPI", why.into()));
        };
        if let Some(unknown) = self.libraries.iter().find(|(name, _)| abi_of(name).is_none()) {
            return Err(item("one that Tutti does not have", format!("{}.", asks(unknown))).error(REBUILD));
        }
        if let Some(other) = self.libraries.iter().find(|(name, _)| abi_of(name) != abi_of(first.0)) {
            return Err(item("two at once", format!("{}, but {}.", asks(first), asks(other)))
                .error("build all its parts with one MPI"));
        }
        let abi = abi_of(first.0).expect("every library has one");
        Ok((abi, item(abi.name(), format!("{}.", asks(first)))))
    }

    fn symbols(&self, root: &Path, abi: Abi) -> Item {
        let names = self.libraries.keys().map(|name| &name[..]).chain([abi.soname()]);
        let files: Vec<_> =
            names.filter_map(|name| Mapped::open(&root.join(SWAP_FOLDER).join(name)).ok()).collect();
        let libraries: Vec<_> = files.iter().filter_map(Mapped::elf).collect();
        let ours: BTreeSet<_> = libraries.iter().flat_map(|elf| elf.exports()).collect();
        if ours.is_empty() {
            return Item::new(
                "symbols",
                "all are missing",
                format!("This installation has no {}.", abi.soname()),
            )
            .error(format!("install Tutti again, with `--abi {abi}` or with no --abi"));
        }
        let missing: Vec<_> = self.symbols.iter().filter(|(name, _)| !ours.contains(&name[..])).collect();
        if missing.is_empty() {
            return Item::new(
                "symbols",
                "none is missing",
                format!("It needs {} of MPI.", count(self.symbols.len() as u64, "symbol")),
            );
        }
        let mut list: Vec<_> =
            missing.iter().take(MOST_NAMES).map(|(name, asker)| format!("{name} (for {asker})")).collect();
        list.extend(missing.get(MOST_NAMES).map(|_| "and more".into()));
        Item::new(
            "symbols",
            format!("{} missing", missing.len()),
            format!("Tutti does not have {}.", list.join(", ")),
        )
        .error(REBUILD)
    }
}

pub fn examine(root: &Path, program: &OsStr) -> Vec<Item> {
    let path = find_program(program, env::var_os("PATH").as_deref(), Path::new(""));
    let path = std::path::absolute(&path).unwrap_or(path);
    let item = |why: &str| Item::new("program", path.display().to_string(), why);
    let file = match Mapped::open(&path) {
        Ok(file) => file,
        Err(error) => {
            return vec![
                item(&format!("It cannot be read: {error}."))
                    .error("give its path, or put its folder in PATH"),
            ];
        }
    };
    let Some(elf) = file.elf() else {
        return vec![match file.is_script() {
            true => item("It is a script. Whatever it runs will load Tutti; give that to `tutti doctor`."),
            false => item("It is neither a 64-bit ELF file nor a script.").error("name the compiled program"),
        }];
    };
    if elf.needed().iter().all(|name| !is_mpi_library(name)) && elf.has_function("PMPI_Init") {
        return vec![item("It has an MPI linked in, which cannot be swapped.").error(REBUILD)];
    }
    if elf.needed().is_empty() {
        return vec![item("It loads no library, and so no MPI.")];
    }
    let needs = match list_libraries(root, &path) {
        Ok(listing) => Needs::of(&path, &listing),
        Err(why) => {
            return vec![
                item(&format!("It cannot be loaded here: {why}.")).error("build it for this machine"),
            ];
        }
    };
    let mut items = vec![match Vec::from_iter(needs.not_found.iter().cloned()).join(", ") {
        lost if lost.is_empty() => item("The loader finds its libraries."),
        lost => item(&format!("The loader does not find {lost}."))
            .error("install that, or add its folder to LD_LIBRARY_PATH"),
    }];
    if is_privileged(&path) && !needs.libraries.is_empty() {
        let why = "It is set-user-ID or set-group-ID, so the loader will not swap its library.";
        items.push(Item::new("privileges", "it gains some", why).error("run a copy without that mode"));
    }
    match needs.abi() {
        Ok((abi, item)) => items.extend([item, needs.symbols(root, abi)]),
        Err(item) => items.push(item),
    }
    items
}
