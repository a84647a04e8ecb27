//! Writes the constants and types of `mpif.h` and the modules.

use super::{SENTINELS, predefined_callbacks};
use crate::Table;
use crate::constants::{Abi, Constant, Sort};

/// Second names of datatypes.
const ALIASES: [(&str, &str); 2] =
    [("MPI_LONG_LONG", "MPI_LONG_LONG_INT"), ("MPI_C_FLOAT_COMPLEX", "MPI_C_COMPLEX")];

fn number(text: &str) -> i64 {
    let parsed = text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| i64::from_str_radix(hex, 16));
    parsed.unwrap_or_else(|_| panic!("`{text}` in the table of constants is no number"))
}

/// The kind, name and value of each predefined handle.
fn handles(table: &Table, abi: Abi) -> Vec<(&str, &str, i32)> {
    let mut all = Vec::new();
    for (kind, rows) in table.constants.handles() {
        // The handler that throws is for C++ alone.
        for row in rows.iter().filter(|row| !row.name.starts_with("MPIR_")) {
            let value = if abi == Abi::OpenMpi { row.open_mpi_fortran() } else { row.value(abi) };
            let Some(value) = value else { continue };
            let alias = ALIASES.iter().find(|(first, _)| *first == row.name).map(|(_, second)| *second);
            let names = [row.name.as_str()].into_iter().chain(alias);
            all.extend(names.map(|name| (kind, name, number(&value.text) as i32)));
        }
    }
    all
}

/// The name and value of each constant that is a default `INTEGER` in all three interfaces.
fn integers(table: &Table, abi: Abi) -> Vec<(String, i64)> {
    let fixed = [
        ("VERSION", 5),
        ("SUBVERSION", 0),
        ("INTEGER_KIND", 4),
        ("ADDRESS_KIND", 8),
        ("OFFSET_KIND", 8),
        ("COUNT_KIND", 8),
    ];
    let mut all: Vec<_> = fixed.map(|(name, value)| (format!("MPI_{name}"), value)).into();
    for section in &table.constants.sections {
        let is_key = match &section.sort {
            Sort::Handles(_) | Sort::Pointers(_) => continue,
            Sort::Enum { name, .. } => name.ends_with("Key"),
            Sort::Classes | Sort::Integers => false,
        };
        for row in section.rows.iter().filter(|row| !row.name.starts_with("MPI_T_") && !is_offset(row)) {
            let Some(value) = row.value(abi).map(|value| number(&value.text)) else { continue };
            all.push(match row.name.strip_prefix("MPI_F_") {
                Some("STATUS_SIZE") => ("MPI_STATUS_SIZE".into(), value),
                Some(field) => (format!("MPI_{field}"), value + 1),
                // A string has no terminator.
                None if row.name.starts_with("MPI_MAX_") => (row.name.clone(), value - 1),
                None => (row.name.clone(), value + i64::from(is_key && abi == Abi::Mpich)),
            });
        }
    }
    // MPI 3.0 removed these, and the vendors' ABIs keep the number before each one's successor for it.
    for name in ["HVECTOR", "HINDEXED", "STRUCT"].map(|name| format!("MPI_COMBINER_{name}")) {
        let successor = all.iter().find(|(own, _)| *own == name && abi != Abi::Standard);
        all.extend(successor.map(|(_, value)| (format!("{name}_INTEGER"), value - 1)));
    }
    all
}

fn is_offset(row: &Constant) -> bool {
    row.name == "MPI_DISPLACEMENT_CURRENT"
}

/// A declaration that is both fixed and free source form.
fn parameter(fortran_type: &str, name: &str, value: impl std::fmt::Display) -> String {
    format!("      {fortran_type} {name}\n      PARAMETER ({name}={value})\n")
}

/// The constants that all three interfaces share.
fn numbers(table: &Table, abi: Abi) -> String {
    let mut out: String =
        integers(table, abi).iter().map(|(name, value)| parameter("INTEGER", name, value)).collect();
    for row in table.constants.sections.iter().flat_map(|section| &section.rows).filter(|row| is_offset(row))
    {
        out.extend(row.value(abi).map(|value| parameter("INTEGER(KIND=8)", &row.name, &value.text)));
    }
    out
}

/// The whole of `mpif.h`.
pub fn header(table: &Table, abi: Abi) -> String {
    let mut out = format!("! Tutti's MPI 5.0 interface, for the {} ABI.\n", abi.name());
    out += &numbers(table, abi);
    out += &own_constants(table, abi, false);
    for prefix in ["MPI", "PMPI"] {
        for (fortran_type, name) in
            [("REAL", "WTIME"), ("REAL", "WTICK"), ("INTEGER", "AINT_ADD"), ("INTEGER", "AINT_DIFF")]
        {
            emit!(out, "      {fortran_type}(KIND=8) {prefix}_{name}\n      EXTERNAL {prefix}_{name}");
        }
    }
    out
}

/// The constants that `mpi_f08` has in one way, and `mpif.h` and `mpi` in another.
pub fn own_constants(table: &Table, abi: Abi, f08: bool) -> String {
    let mut out = String::new();
    for name in ["MPI_SUBARRAYS_SUPPORTED", "MPI_ASYNC_PROTECTS_NONBLOCKING"] {
        out += &parameter("LOGICAL", name, if f08 { ".TRUE." } else { ".FALSE." });
    }
    for (kind, name, value) in handles(table, abi) {
        out += &match f08 {
            true => parameter(&format!("TYPE(MPI_{kind})"), name, format!("MPI_{kind}({value})")),
            false => parameter("INTEGER", name, value),
        };
    }
    for sentinel in SENTINELS {
        let (name, block) = (sentinel.name, sentinel.block(abi));
        let (fortran_type, shape) = match sentinel.shape {
            shape if sentinel.is_text() => ("CHARACTER", shape),
            _ if f08 && sentinel.is_status() => {
                ("TYPE(MPI_Status)", if name == "STATUS_IGNORE" { "" } else { "(1)" })
            }
            shape => ("INTEGER", shape),
        };
        emit!(out, "      {fortran_type} MPI_{name}{shape}");
        if f08 {
            emit!(out, "      BIND(C, NAME='{}') MPI_{name}", sentinel.f08_symbol(abi));
        } else {
            emit!(out, "      COMMON /{block}/ MPI_{name}");
            if sentinel.offset(abi) == 0 {
                emit!(out, "      SAVE /{block}/");
            }
        }
    }
    for (name, interface, _) in predefined_callbacks() {
        if !f08 && !name.ends_with("_C") {
            emit!(out, "      EXTERNAL MPI_{name}");
        } else if let Some(interface) = interface.filter(|_| f08) {
            emit!(out, "      PROCEDURE({interface}) MPI_{name}");
        }
    }
    out
}

/// The modules of what both `mpi` and `mpi_f08` offer, so that a program may use both. Neither has any code.
pub fn shared_modules(table: &Table, abi: Abi) -> String {
    let mut out = String::from("\nmodule mpi_f08_types\n  implicit none\n  private\n");
    out += "  public :: operator(==), operator(/=)\n";
    let constant =
        |wanted: &str| integers(table, abi).into_iter().find(|(name, _)| name == wanted).map(|it| it.1);
    emit!(out, "  type, bind(C), public :: MPI_Status");
    for index in 1..=constant("MPI_STATUS_SIZE").unwrap_or_default() {
        match ["MPI_SOURCE", "MPI_TAG", "MPI_ERROR"].iter().find(|field| constant(field) == Some(index)) {
            Some(field) => emit!(out, "    integer(4) :: {field}"),
            None => emit!(out, "    integer(4) :: MPI_internal{index}"),
        }
    }
    emit!(out, "  end type");
    for (kind, _) in table.constants.handles() {
        emit!(out, "  type, bind(C), public :: MPI_{kind}\n    integer(4) :: MPI_VAL\n  end type");
        for (operator, name) in [("==", "equal"), ("/=", "unequal")] {
            emit!(
                out,
                "  interface operator({operator})\n    elemental logical function tutti_{kind}_{name}(a, b)"
            );
            emit!(
                out,
                "      import\n      type(MPI_{kind}), intent(in) :: a, b\n    end function\n  end interface"
            );
        }
    }
    emit!(out, "end module mpi_f08_types\n\nmodule tutti_mpi_shared\n  implicit none");
    out += &numbers(table, abi);
    for prefix in ["MPI", "PMPI"] {
        emit!(out, "  interface {prefix}_Sizeof\n    subroutine {prefix}_Sizeof_f08ts(x, size, ierror)");
        emit!(out, "      type(*), dimension(..) :: x\n      integer, intent(out) :: size");
        emit!(out, "      integer, optional, intent(out) :: ierror\n    end subroutine\n  end interface");
    }
    out + "end module tutti_mpi_shared\n"
}
