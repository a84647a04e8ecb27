//! The table and the libraries, against the vendors' headers and libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use tutti_generate::constants::{Abi as Column, Origin, Sort};
use tutti_generate::{Table, header};
use tutti_harness::{Abi, PASSED, Peer, Program, Run, Scratch, has_abi, has_peer, mpirun, repository, tree};

fn table() -> Table {
    Table::read(repository()).unwrap()
}

/// A C program that prints each constant on which the table and the `mpi.h` in use disagree.
fn probe(table: &Table, column: Column) -> String {
    let mut checks = String::new();
    for section in &table.constants.sections {
        for row in &section.rows {
            let Some(value) = row.value(column).filter(|value| value.origin == Origin::Vendor) else {
                continue;
            };
            // Open MPI exports these, but its header names them only if it was configured to.
            let optional = ["MPI_LB", "MPI_UB", "MPI_REAL2", "MPI_COMPLEX4", "MPI_INTEGER16"];
            checks += &match section.sort {
                Sort::Handles(_) if column == Column::OpenMpi && optional.contains(&row.name.as_str()) => {
                    continue;
                }
                Sort::Handles(_) if column == Column::OpenMpi => {
                    format!("SAME({}, &{});\n", row.name, value.text)
                }
                Sort::Handles(_) => format!("SAME((unsigned)(long){}, {});\n", row.name, value.text),
                _ => format!("SAME({}, {});\n", row.name, value.text),
            };
        }
    }
    format!(
        "#include <mpi.h>\n#ifdef OPEN_MPI\n#include <mpi-ext.h>\n#endif\n#include <stddef.h>\n#include <stdio.h>\n\
         #define SAME(a, b) if ((long)(a) != (long)(b)) puts(#a)\n\
         int main(void) {{\n{checks}\
         SAME(sizeof(MPI_Status), 4 * MPI_F_STATUS_SIZE);\n\
         SAME(offsetof(MPI_Status, MPI_SOURCE), 4 * MPI_F_SOURCE);\n\
         SAME(offsetof(MPI_Status, MPI_TAG), 4 * MPI_F_TAG);\n\
         SAME(offsetof(MPI_Status, MPI_ERROR), 4 * MPI_F_ERROR);\n\
         puts(\"checked\");\n}}\n"
    )
}

#[test]
fn constants_are_the_vendors() {
    let (table, scratch) = (table(), Scratch::new("constants"));
    for (column, peer, wrapper) in [
        (Column::Mpich, Peer::Mpich5, "mpicc"),
        (Column::OpenMpi, Peer::OpenMpi5, "mpicc"),
        (Column::Standard, Peer::Mpich5, "mpicc_abi"),
    ] {
        if has_peer(peer) {
            let source = scratch.write("probe.c", probe(&table, column));
            let program = source.with_extension("");
            peer.run(wrapper).unwrap().arg(&source).arg("-o").arg(&program).run().success();
            let libraries = peer.prefix().unwrap().join("lib");
            Run::new(program).env("LD_LIBRARY_PATH", libraries).run().success().stdout_is("checked\n");
        }
    }
}

#[test]
fn prototypes_do_not_conflict_with_mpichs() {
    if !has_peer(Peer::Mpich5) {
        return;
    }
    let mut source = String::from("#include <mpi.h>\n");
    for function in table().chapters.iter().flat_map(|chapter| &chapter.functions) {
        for (name, large) in function.forms() {
            // The parentheses keep MPICH's macros from expanding.
            source += &(header::prototype(function, &format!("({name})"), large, Column::Mpich) + ";\n");
        }
    }
    let scratch = Scratch::new("prototypes");
    let compiler = Peer::Mpich5.run("mpicc").unwrap();
    compiler.words("-w -fsyntax-only").arg(scratch.write("all.c", source)).run().success();
}

fn is_c_function(symbol: &str) -> bool {
    symbol.starts_with("MPI_") && symbol.contains(char::is_lowercase)
}

/// The sort and size of every symbol that a library exports, by name.
pub fn exports(library: &Path) -> BTreeMap<String, (char, u64)> {
    let listing = Run::new("nm").words("-D -P --defined-only").arg(library).output().unwrap();
    let symbol = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let size = words.get(3).map_or(0, |size| u64::from_str_radix(size, 16).unwrap());
        (words[0].to_owned(), (words[1].chars().next().unwrap(), size))
    };
    listing.lines().map(symbol).collect()
}

pub fn exported_names(library: &Path) -> BTreeSet<String> {
    exports(library).into_keys().collect()
}

#[test]
fn objects_have_open_mpis_sizes() {
    if !has_peer(Peer::OpenMpi5) || !has_abi("abi", Abi::OpenMpi) {
        return;
    }
    let ours = exports(&tree().library(Abi::OpenMpi));
    let theirs = exports(&Peer::OpenMpi5.prefix().unwrap().join("lib/libmpi.so.40"));
    for row in table().constants.handles().flat_map(|(_, rows)| rows) {
        let value = row.value(Column::OpenMpi).unwrap();
        if value.origin == Origin::Vendor {
            assert_eq!(ours[&value.text].1, theirs[&value.text].1, "{}", value.text);
        }
    }
}

#[test]
fn every_function_has_a_twin_and_only_one_abi_has_open_mpis_names() {
    for abi in tutti_harness::abis() {
        let symbols = exports(&tree().library(abi));
        assert!(symbols.contains_key("MPI_Send"));
        for (name, _) in symbols.iter().filter(|(name, (sort, _))| is_c_function(name) && *sort == 'T') {
            assert!(symbols.contains_key(&format!("P{name}")), "{abi} lacks P{name}");
        }
        assert_eq!(symbols.keys().any(|name| name.starts_with("ompi_")), abi == Abi::OpenMpi);
    }
}

#[test]
fn vendors_binaries_run() {
    for peer in Peer::ALL.into_iter().filter(|&peer| has_peer(peer) && has_abi("abi", peer.abi())) {
        for source in ["p2p/basics.c", "objects/attributes.c"] {
            let program = Program::new(source).build_with(peer);
            mpirun().ranks(2).arg(program).run().success().stdout_has(PASSED);
        }
    }
}

#[test]
fn each_abi_exports_every_function_of_its_newest_vendors() {
    for (abi, peer, library) in [
        (Abi::Mpich, Peer::Mpich5, "libmpi.so.12"),
        (Abi::Mpich, Peer::Intel, "libmpi.so.12"),
        (Abi::OpenMpi, Peer::OpenMpi5, "libmpi.so.40"),
        (Abi::Standard, Peer::Mpich5, "libmpi_abi.so"),
    ] {
        if has_peer(peer) && has_abi("abi", abi) {
            let ours = exports(&tree().library(abi));
            let theirs = exports(&peer.prefix().unwrap().join("lib").join(library));
            assert!(theirs.contains_key("PMPI_Send"));
            let functions = theirs.keys().filter(|name| is_c_function(name.trim_start_matches('P')));
            let missing: Vec<_> = functions.filter(|&name| !ours.contains_key(name)).collect();
            assert!(missing.is_empty(), "{}'s {library} has {missing:?}", peer.name());
        }
    }
}
