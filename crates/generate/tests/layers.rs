//! Each module of `capi` uses only those that its README lists before it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

/// What the crate's root has of its modules, and the module that each belongs to.
const REEXPORTS: [(&str, &str); 10] = [
    ("Abi", "abi"),
    ("Kind", "abi"),
    ("PerAbi", "abi"),
    ("callbacks", "attributes"),
    ("Allocator", "export"),
    ("interface", "export"),
    ("load", "export"),
    ("report_panics", "export"),
    ("size_of_open_mpi_object", "export"),
    ("with_open_mpi_objects", "export"),
];

/// The modules in the second column of the README's table of layers, in order.
fn layers(readme: &str) -> Vec<&str> {
    let table =
        readme.lines().skip_while(|line| *line != "## Layers").skip_while(|line| !line.starts_with('|'));
    let cells = table.take_while(|line| line.starts_with('|')).filter_map(|line| line.split('|').nth(2));
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect()
}

/// Adds the first name of each path from the root of the crate, in a module that is `depth` below the root.
fn find_roots(tokens: TokenStream, depth: usize, found: &mut BTreeSet<String>) {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let is = |index: usize, text: &str| match tokens.get(index) {
        Some(TokenTree::Group(_)) | None => false,
        Some(token) => token.to_string() == text,
    };
    for (index, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let is_module = index >= 2 && is(index - 2, "mod");
            find_roots(group.stream(), depth + usize::from(is_module), found);
        }
        // Each step of a path is three tokens: a name and two colons.
        let steps = if is(index, "crate") { 1 } else { depth };
        let is_root = is(index, "crate") || (0..depth).all(|step| is(index + 3 * step, "super"));
        match tokens.get(index + 3 * steps).filter(|_| is_root && is(index + 1, ":")) {
            Some(TokenTree::Ident(name)) => _ = found.insert(name.to_string()),
            Some(TokenTree::Group(list)) => {
                let list: Vec<_> = list.stream().into_iter().map(|token| token.to_string()).collect();
                found.extend(list.split(|token| token == ",").filter_map(|path| path.first().cloned()));
            }
            _ => {}
        }
    }
}

fn roots(source: &str, depth: usize) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    find_roots(source.parse().unwrap(), depth, &mut found);
    found
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

#[test]
fn no_module_of_capi_uses_a_later_one() {
    let capi = tutti_generate::root().join("crates/capi");
    let readme = fs::read_to_string(capi.join("README.md")).unwrap();
    let (layers, sources) = (layers(&readme), capi.join("src"));
    let place = |name: &str| {
        let name = REEXPORTS.iter().find(|row| row.0 == name).map_or(name, |row| row.1);
        layers.iter().position(|layer| *layer == name)
    };
    let mut faults = Vec::new();
    for file in files(sources.clone()).into_iter().filter(|file| *file != sources.join("lib.rs")) {
        let path = file.strip_prefix(&sources).unwrap();
        let module = Path::new(path.iter().next().unwrap()).with_extension("");
        let own = place(module.to_str().unwrap());
        let own = own.unwrap_or_else(|| panic!("the README's layers lack {}", module.display()));
        // A folder named `generated` inside a module is no module itself.
        let is_level = |&(index, name): &(usize, _)| name != "mod.rs" && (index == 0 || name != "generated");
        let depth = path.iter().enumerate().filter(is_level).count();
        for used in roots(&fs::read_to_string(&file).unwrap(), depth) {
            // The macros that export functions are at the root, and are expanded in other crates.
            let is_macro = used == "alias"
                || used.starts_with("export_")
                || (used == "export" && module == Path::new("generated"));
            if !is_macro && place(&used).is_none_or(|used| used > own) {
                faults.push(format!("{} uses `{used}`", path.display()));
            }
        }
    }
    assert!(faults.is_empty(), "against the layers in crates/capi/README.md:\n{}", faults.join("\n"));
}

#[test]
fn every_way_to_name_a_module_is_found() {
    let source = "use crate::{a::b, c}; pub(crate) fn f() { $crate::d::g(super::super::e::H, super::own) }
                  /// crate::remark
                  mod inner { use super::super::sibling; use super::super::super::i; }";
    assert_eq!(Vec::from_iter(roots(source, 2)), ["a", "c", "d", "e", "i"]);
}
