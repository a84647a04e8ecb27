//! The Fortran interface: the names that the library exports, how each argument becomes C's, and the sources of
//! `mpif.h` and the modules, which are made when Tutti is installed.

#[cfg(feature = "committed")]
mod bindings;
mod constants;
mod interfaces;
#[cfg(feature = "committed")]
mod names;

use crate::Table;
use crate::constants::Abi;
use crate::functions::{Family, Function, Parameter};

#[cfg(feature = "committed")]
pub(crate) use bindings::bindings;
pub use constants::header;
#[cfg(feature = "committed")]
pub(crate) use names::names;

/// One form of a function that Fortran has.
pub(crate) struct Routine<'a> {
    pub chapter: &'a str,
    pub function: &'a Function,
    /// The name in C.
    name: String,
    large: bool,
    /// All of C's but `argc` and `argv`.
    parameters: Vec<&'a Parameter>,
}

impl Routine<'_> {
    /// Whether C's first two parameters are the command line.
    fn omits_command_line(&self) -> bool {
        self.function.parameters.first().is_some_and(|first| first.name == "argc")
    }

    fn has_ierror(&self) -> bool {
        self.function.returns.is_none() && !self.function.variadic
    }

    fn has_choice(&self) -> bool {
        self.parameters.iter().any(|parameter| is_choice(parameter))
    }

    /// Whether the `mpi_f08` module has it, which came after the first attribute functions were deprecated.
    fn is_in_f08(&self) -> bool {
        !self.function.is("removed") && !self.function.is("no-f08")
    }

    /// Whether the `mpi` module has a second form of it, which returns a `TYPE(C_PTR)`.
    fn has_pointer_form(&self) -> bool {
        self.parameters.iter().any(|parameter| parameter.name == "baseptr")
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.parameters.iter().position(|parameter| parameter.name == name)
    }
}

/// Every routine, in the order of the table of bindings.
pub(crate) fn routines(table: &Table) -> Vec<Routine<'_>> {
    let mut routines = Vec::new();
    for chapter in &table.chapters {
        for function in chapter.functions.iter().filter(|function| !function.is("c-only")) {
            for (name, large) in function.forms() {
                let parameters = function.parameters_of(large).collect();
                let mut routine = Routine { chapter: &chapter.name, function, name, large, parameters };
                routine.parameters.drain(..if routine.omits_command_line() { 2 } else { 0 });
                routines.push(routine);
            }
        }
    }
    routines
}

/// The source of the modules `mpi` and `mpi_f08`, for gfortran.
pub fn modules(table: &Table, abi: Abi) -> String {
    let mut routines = routines(table);
    routines.retain(|routine| !routine.function.is("vendor") && !routine.function.is("removed"));
    let mut out = format!("! Tutti's Fortran modules, for the {} ABI.\n", abi.name());
    out += &constants::shared_modules(table, abi);
    for f08 in [false, true] {
        let name = if f08 { "mpi_f08" } else { "mpi" };
        emit!(out, "\nmodule {name}\n  use, intrinsic :: iso_c_binding, only: c_ptr");
        emit!(out, "  use mpi_f08_types\n  use tutti_mpi_shared\n  implicit none\n  private :: c_ptr");
        out.extend(f08.then(interfaces::callbacks));
        out += &constants::own_constants(table, abi, f08);
        out += &interfaces::interfaces(&routines, f08);
        emit!(out, "end module {name}");
    }
    out
}

/// Whether it is a buffer of any type. The table gives `logical_true` and `logical_false` C's `void *`.
fn is_choice(parameter: &Parameter) -> bool {
    parameter.kind == "buffer" && !is_logical(parameter)
}

fn is_logical(parameter: &Parameter) -> bool {
    parameter.kind == "bool"
        || (parameter.family != Family::Integer && parameter.name.starts_with("logical_"))
}

/// Whether an integer is a default `INTEGER`, and not one of 64 bits.
fn is_default_integer(parameter: &Parameter, large: bool) -> bool {
    parameter.widths[usize::from(large)] == "int"
}

/// A constant that is known by its address.
struct Sentinel {
    /// The name without `MPI_`.
    name: &'static str,
    /// Its common block in MPICH's `mpif.h`, which holds the sentinels that name it, in this order.
    mpich_block: &'static str,
    /// Its dimensions in Fortran.
    shape: &'static str,
}

const SENTINELS: &[Sentinel] = &[
    Sentinel { name: "BOTTOM", mpich_block: "mpipriv1", shape: "" },
    Sentinel { name: "IN_PLACE", mpich_block: "mpipriv1", shape: "" },
    Sentinel { name: "STATUS_IGNORE", mpich_block: "mpipriv1", shape: "(MPI_STATUS_SIZE)" },
    Sentinel { name: "STATUSES_IGNORE", mpich_block: "mpipriv2", shape: "(MPI_STATUS_SIZE,1)" },
    Sentinel { name: "ERRCODES_IGNORE", mpich_block: "mpipriv2", shape: "(1)" },
    Sentinel { name: "ARGVS_NULL", mpich_block: "mpiprivc", shape: "(1,1)" },
    Sentinel { name: "ARGV_NULL", mpich_block: "mpiprivc", shape: "(1)" },
    Sentinel { name: "UNWEIGHTED", mpich_block: "mpifcmb5", shape: "(1)" },
    Sentinel { name: "WEIGHTS_EMPTY", mpich_block: "mpifcmb9", shape: "(1)" },
    Sentinel { name: "BUFFER_AUTOMATIC", mpich_block: "mpifcmba", shape: "" },
];

impl Sentinel {
    fn is_text(&self) -> bool {
        self.name.starts_with("ARGV")
    }

    fn is_status(&self) -> bool {
        self.name.starts_with("STATUS")
    }

    /// Its bytes in a vendor's ABI.
    fn size(&self, abi: Abi) -> usize {
        match abi {
            _ if self.is_text() => 1,
            Abi::Mpich if self.is_status() => 20,
            _ if self.is_status() => 24,
            _ => 4,
        }
    }

    /// Its common block. The standard ABI, which says nothing of these, has Open MPI's.
    fn block(&self, abi: Abi) -> String {
        match abi {
            Abi::Mpich => self.mpich_block.into(),
            _ => format!("mpi_fortran_{}", self.name.to_lowercase()),
        }
    }

    /// The sentinels of its common block.
    fn block_members(&self, abi: Abi) -> impl Iterator<Item = &'static Sentinel> {
        SENTINELS.iter().filter(move |other| other.block(abi) == self.block(abi))
    }

    /// Its place in its common block, in bytes.
    fn offset(&self, abi: Abi) -> usize {
        self.block_members(abi).take_while(|other| other.name != self.name).map(|other| other.size(abi)).sum()
    }

    /// The symbol of the `mpi_f08` module's variable.
    fn f08_symbol(&self, abi: Abi) -> String {
        match (abi, self.name) {
            (Abi::Mpich, "BOTTOM" | "IN_PLACE") => format!("MPIR_F08_MPI_{}", self.name),
            (Abi::Mpich, name) if self.is_status() => format!("MPIR_F08_MPI_{name}_OBJ"),
            (Abi::Mpich, name) => format!("__mpi_f08_link_constants_MOD_mpi_{}", name.to_lowercase()),
            _ => self.block(abi) + "_",
        }
    }
}

/// The predefined callbacks: the name without `MPI_`, the abstract interface in `mpi_f08` unless only the older
/// interfaces have it, and the helper that it is.
fn predefined_callbacks() -> Vec<(String, Option<String>, &'static str)> {
    let mut all = Vec::new();
    for kind in ["", "Comm_", "Type_", "Win_"] {
        let duplicate = if kind.is_empty() { "duplicate::<i32>" } else { "duplicate::<i64>" };
        for (role, action, helper) in [
            ("DUP", "copy", duplicate),
            ("NULL_COPY", "copy", "copy_nothing"),
            ("NULL_DELETE", "delete", "delete_nothing"),
        ] {
            let interface = (!kind.is_empty()).then(|| format!("MPI_{kind}{action}_attr_function"));
            all.push((format!("{}{role}_FN", kind.to_uppercase()), interface, helper));
        }
    }
    for (upper, lower) in [("", ""), ("_C", "_c")] {
        let interface = format!("MPI_Datarep_conversion_function{lower}");
        all.push((format!("CONVERSION_FN_NULL{upper}"), Some(interface), "nothing"));
    }
    all
}
