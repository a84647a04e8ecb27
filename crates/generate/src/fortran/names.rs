//! Writes the names that the library exports to Fortran. No two vendors give one name different meanings, so every
//! ABI has them all.

use std::collections::BTreeSet;

use super::{Routine, SENTINELS, predefined_callbacks};
use crate::constants::Abi;
use crate::{NOTICE, Table};

// The flags of a selector, which `tutti_fortran::Selector` reads.
const TWIN: usize = 1;
const DESCRIPTORS: usize = 2;
const F08: usize = 4;

pub fn names(table: &Table, routines: &[Routine]) -> String {
    let mut out =
        format!("//! {NOTICE}\n\n#![allow(non_snake_case, non_upper_case_globals, missing_docs)]\n\n");
    out += "use crate::helpers::*;\n\ncrate::variables! {\n";
    out += &variables();
    out += "}\n\ncrate::procedures! {\n";
    out += &procedures(table);
    out += "}\n\n";
    for (kind, _) in table.constants.handles() {
        for module in ["mpi_f08_types", "mpi_types"] {
            emit!(out, "crate::derived_type!(\"{module}\" \"Mpi_{}\" 4);", kind.to_lowercase());
        }
    }
    out += "\ncrate::routines! {\n";
    for (index, routine) in routines.iter().enumerate() {
        let mut line = String::from("   ");
        for (flags, names) in [0, TWIN].into_iter().flat_map(|twin| names_of(routine, twin)) {
            line += &format!(" {} {};", index << 3 | flags, names.join(" "));
        }
        emit!(out, "{line}");
    }
    out + "}\n"
}

/// The flags and the names of each way to call a routine, or its twin.
fn names_of(routine: &Routine, twin: usize) -> Vec<(usize, Vec<String>)> {
    let (family, name) = routine.name.split_once('_').unwrap_or_default();
    let mut found = Vec::new();
    let prefix = format!("{}{family}", if twin == 0 { "" } else { "P" }).to_lowercase();
    if !routine.large {
        let forms =
            [name.to_owned()].into_iter().chain(routine.has_pointer_form().then(|| format!("{name}_cptr")));
        found.push((twin, forms.flat_map(|name| spellings(&format!("{prefix}_{name}"))).collect()));
    }
    if !routine.is_in_f08() {
        return found;
    }
    let name = name.to_lowercase();
    // MPICH's twins begin with `pmpir`, and before 4.1 it had its own suffix for large counts.
    let prefixes = [prefix.clone()].into_iter().chain((twin != 0).then(|| prefix + "r")).collect::<Vec<_>>();
    let specific = |suffix: &str| {
        let older =
            name.strip_suffix("_c").filter(|_| routine.large).map(|name| format!("{name}_{suffix}_large_"));
        let names = [format!("{name}_{suffix}_")].into_iter().chain(older);
        names.flat_map(|name| prefixes.iter().map(move |prefix| format!("{prefix}_{name}"))).collect()
    };
    if routine.has_choice() {
        found.push((twin | F08 | DESCRIPTORS, specific("f08ts")));
    }
    // Open MPI passes addresses, and has no large counts.
    if !(routine.has_choice() && routine.large) {
        found.push((twin | F08, specific("f08")));
    }
    found
}

fn variables() -> String {
    let declare = |size: usize, names: &[String]| {
        let rust =
            if size.is_multiple_of(4) { format!("[i32; {}]", size / 4) } else { format!("[u8; {size}]") };
        format!("    {rust}: {};\n", names.join(" "))
    };
    let mut lines = BTreeSet::new();
    for sentinel in SENTINELS {
        for abi in [Abi::Mpich, Abi::OpenMpi] {
            let size = sentinel.block_members(abi).map(|member| member.size(abi)).sum();
            lines.insert(declare(size, &spellings(&sentinel.block(abi))));
        }
        lines.insert(declare(sentinel.size(Abi::Mpich), &[sentinel.f08_symbol(Abi::Mpich)]));
    }
    lines.into_iter().collect()
}

fn procedures(table: &Table) -> String {
    let mut out = String::new();
    let mut export = |helper: &str, names: &[String]| emit!(out, "    {helper}: {};", names.join(" "));
    for (name, _, helper) in predefined_callbacks() {
        export(helper, &callback_symbols(&name));
    }
    export("nothing", &spellings("mpirinitf"));
    export("nothing", &["pmpir_f_sync_reg_f08ts_".into()]);
    for prefix in ["mpi", "pmpi"] {
        export("nothing", &spellings(&format!("{prefix}_f_sync_reg")));
        export("nothing", &["f08", "f08ts"].map(|suffix| format!("{prefix}_f_sync_reg_{suffix}_")));
        export("size_of_element", &[format!("{prefix}_sizeof_f08ts_")]);
    }
    for kind in table.constants.handles().map(|(kind, _)| kind.to_lowercase()) {
        for (helper, mpich, open_mpi) in [("equal", "eq", "eq"), ("unequal", "neq", "ne")] {
            let names = [
                format!("tutti_{kind}_{helper}_"),
                format!("__mpi_constants_MOD_{kind}{mpich}"),
                format!("__mpi_f08_types_MOD_mpi_{kind}_{mpich}"),
                format!("__mpi_f08_types_MOD_mpi_{kind}_f08_{mpich}_f"),
                format!("__mpi_f08_types_MOD_mpi_{kind}_f_{mpich}_f08"),
                format!("__mpi_f08_types_MOD_ompi_{kind}_op_{open_mpi}"),
                format!("__mpi_types_MOD_ompi_{kind}_op_{open_mpi}"),
            ];
            export(helper, &names);
        }
    }
    for (size, types, abbreviations) in SIZES {
        let mut names = Vec::new();
        for name in types.split(' ') {
            let ranks = (1..=15).map(|rank| format!("r{rank}")).chain(["scalar".into()]);
            names.extend(
                ranks.flat_map(|rank| ["", "p"].map(|twin| format!("{twin}mpi_sizeof_{name}_{rank}_"))),
            );
            let mark = if name.ends_with(char::is_numeric) { "x" } else { "" };
            names.push(format!("__mpi_f08_types_MOD_mpi_sizeof_{mark}{name}"));
        }
        for name in abbreviations.split_whitespace() {
            names.extend(["", "v"].map(|array| format!("__mpi_sizeofs_MOD_mpi_sizeof_{name}{array}")));
        }
        export(&format!("size_is::<{size}>"), &names);
    }
    out
}

/// The types in the names of the vendors' `MPI_Sizeof`, by size: in full, and as MPICH's `mpi` module has them.
const SIZES: [(usize, &str, &str); 6] = [
    (1, "character int8", "ch ch1 i1"),
    (2, "int16 real16", "i2"),
    (4, "logical int32 real32 complex16", "i i4 l l4 r r4"),
    (8, "int64 real64 complex32", "i8 d r8 cx cx8"),
    (16, "real128 complex64", "cx16"),
    (32, "complex128", ""),
];

/// The four ways in which Fortran compilers spell an external name.
pub(super) fn spellings(name: &str) -> [String; 4] {
    let lower = name.to_lowercase();
    [format!("{lower}_"), format!("{lower}__"), lower, name.to_uppercase()]
}

/// The symbols of a predefined callback: its own, and that of the vendors' `mpi_f08` modules.
pub(super) fn callback_symbols(name: &str) -> Vec<String> {
    let in_module = format!("__mpi_f08_callbacks_MOD_mpi_{}", name.to_lowercase());
    spellings(&format!("MPI_{name}")).into_iter().chain([in_module]).collect()
}
