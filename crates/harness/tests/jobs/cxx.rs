//! The C++ bindings of MPI 2.2: old sources, and the vendors' binaries.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use tutti_harness::{
    Abi, PASSED, Peer, Program, Run, Scratch, abis, any_abi, compile, has_abi, has_peer, has_programs,
    mpirun, tree,
};

use crate::abi::exports;

const BINDINGS: &str = "cxx/bindings.cpp";

/// Open MPI 5 has no bindings.
fn peers() -> impl Iterator<Item = Peer> {
    let all = Peer::ALL.into_iter().filter(|&peer| peer != Peer::OpenMpi5 && has_compiler());
    all.filter(|&peer| has_abi(peer.name(), peer.abi()) && has_peer(peer))
}

fn has_compiler() -> bool {
    has_programs("C++", &["c++"])
}

fn our_library(abi: Abi) -> PathBuf {
    tree().root().join("lib").join(abi.cxx_soname())
}

fn library_of(peer: Peer) -> PathBuf {
    peer.prefix().unwrap().join(match peer {
        Peer::OpenMpi4 => format!("lib/{ARCH}-linux-gnu/libmpi_cxx.so.40"),
        Peer::Mpich4 => format!("lib/{ARCH}-linux-gnu/libmpichcxx.so.12"),
        _ => "lib/libmpicxx.so.12".into(),
    })
}

#[track_caller]
fn passes(program: &Path, ranks: usize) {
    let folder = Scratch::new("cxx");
    mpirun().ranks(ranks).arg(program).current_dir(&folder).run().success().stdout_is(PASSED).quiet();
}

#[test]
fn old_sources_compile_and_run() {
    for abi in abis().into_iter().filter(|_| has_compiler()) {
        passes(&compile(BINDINGS, abi), 3);
        let strict = ["-std=c++98", "-Wall", "-Wextra", "-Werror", "-Wno-variadic-macros"];
        passes(&Program::new("cxx/old_source.cpp").flags(strict).build(abi), 1);
    }
}

#[test]
fn the_vendors_binaries_run() {
    for peer in peers() {
        // Between them they have copy relocations, a search path that beats the environment's, no lazy binding,
        // and a sanitizer, for which the library is swapped in another way.
        let flags = match peer {
            Peer::Mpich5 => {
                format!(
                    "-O1 -fsanitize=leak -Wl,--disable-new-dtags,-rpath,{}/lib",
                    peer.prefix().unwrap().display()
                )
            }
            Peer::Intel => "-fno-pie -no-pie".into(),
            _ => "-Wl,-z,now".into(),
        };
        passes(&Program::new(BINDINGS).flags(flags.split(' ')).build_with(peer), 3);
    }
}

#[test]
fn every_export_of_the_vendors_is_there_and_objects_have_their_sizes() {
    // The linker's own, and what Open MPI's C++ library shares with its C half and declares in no public header.
    let is_private = |name: &str| {
        ["_init", "_fini", "_end", "_edata", "__bss_start"].contains(&name) || name.starts_with("ompi_cxx_")
    };
    for peer in peers() {
        let (ours, theirs) = (exports(&our_library(peer.abi())), exports(&library_of(peer)));
        assert!(theirs.contains_key("_ZN3MPI10COMM_WORLDE"));
        let is_wrong = |(name, (sort, size)): &(&String, &(char, u64))| {
            !is_private(name) && ours.get(*name).is_none_or(|own| !"TW".contains(*sort) && own.1 != *size)
        };
        let wrong: Vec<_> = theirs.iter().filter(is_wrong).collect();
        assert!(wrong.is_empty(), "{} has {wrong:?}", peer.name());
    }
}

/// The symbol in each slot of each table of virtual functions, by the table's symbol and the slot's offset.
fn virtual_functions(library: &Path) -> BTreeMap<(String, u64), String> {
    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let [symbols, relocations] = [("nm", "-DP --defined-only"), ("objdump", "-R")]
        .map(|(tool, options)| Run::new(tool).words(options).arg(library).output().unwrap());
    let rows = |text| str::lines(text).map(|line| line.split_whitespace().collect::<Vec<_>>());
    let mut slots = BTreeMap::new();
    for table in rows(&symbols).filter(|row| row[0].starts_with("_ZTVN3MPI")) {
        for slot in rows(&relocations).filter(|row| row.len() == 3 && row[1].starts_with("R_")) {
            if let Some(offset) = hex(slot[0]).checked_sub(hex(table[2])).filter(|&at| at < hex(table[3])) {
                slots.insert((table[0].into(), offset), slot[2].split('@').next().unwrap().into());
            }
        }
    }
    slots
}

#[test]
fn virtual_functions_are_in_the_vendors_order() {
    // Debian's MPICH differs from Intel's only in the type of an offset, and MPICH 5 hides these symbols.
    for peer in peers().filter(|peer| matches!(peer, Peer::OpenMpi4 | Peer::Intel)) {
        let (ours, theirs) =
            (virtual_functions(&our_library(peer.abi())), virtual_functions(&library_of(peer)));
        assert!(theirs.len() > 400, "{} has only {} slots", peer.name(), theirs.len());
        // Compilers leave out the destructors of an abstract class, or give one for another.
        for (slot, function) in theirs.iter().filter(|(_, name)| !is_destructor(name)) {
            assert_eq!(ours.get(slot), Some(function), "{}: {slot:?}", peer.name());
        }
    }
}

fn is_destructor(symbol: &str) -> bool {
    ["D0Ev", "D1Ev", "D2Ev"].iter().any(|ending| symbol.ends_with(ending))
}

#[test]
fn a_program_without_the_bindings_needs_nothing_of_them() {
    if has_compiler() {
        let program = Program::new("cxx/no_bindings.cpp").wrapper("mpicc");
        let program =
            program.flags(["-fno-exceptions", "-Wall", "-Wextra", "-pedantic", "-Werror"]).build(any_abi());
        mpirun().ranks(2).arg(program).run().success().quiet();
    }
}

#[test]
fn a_deadlock_is_placed_in_the_users_code() {
    if has_compiler() {
        let job = mpirun().ranks(2).arg(compile("cxx/stuck.cpp", any_abi()));
        job.run().failure().stderr_has("MPI_Recv from rank 1").stderr_has("in main at stuck.cpp:5");
    }
}
