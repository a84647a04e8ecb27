//! Writes `mpi.h` for one ABI.

use crate::constants::{Abi, Constants, Origin, Sort};
use crate::functions::{Direction, Family, Function, Parameter};
use crate::{NOTICE, Table, camel_case};

const VERSIONS: &str = "\
#define MPI_VERSION 5
#define MPI_SUBVERSION 0
#define TUTTI_MPI 1
";

const ALIASES: &str = "\
#define MPI_LONG_LONG_INT MPI_LONG_LONG
#define MPI_C_COMPLEX MPI_C_FLOAT_COMPLEX
";

const VENDOR_INTEGERS: &str = "\
typedef long MPI_Aint;
typedef long long MPI_Offset;
typedef long long MPI_Count;
";

const STANDARD_INTEGERS: &str = "\
typedef intptr_t MPI_Aint;
typedef int64_t MPI_Offset;
typedef int64_t MPI_Count;
";

const FORTRAN_SENTINELS: &str = "\
extern MPI_Fint *MPI_F_STATUS_IGNORE;
extern MPI_Fint *MPI_F_STATUSES_IGNORE;
extern MPI_F08_status *MPI_F08_STATUS_IGNORE;
extern MPI_F08_status *MPI_F08_STATUSES_IGNORE;
";

/// The vendors' macros turn the bindings off, and so does a macro that has the name of their namespace.
const CXX_BINDINGS: &str = "\
#if defined(__cplusplus) && !defined(MPI) && !defined(MPICH_SKIP_MPICXX) && !defined(OMPI_SKIP_MPICXX)
#include \"mpicxx.h\"
#endif
";

/// The whole header.
pub fn header(table: &Table, abi: Abi) -> String {
    let mut out = format!("/* Tutti's MPI 5.0 interface, for the {} ABI.\n * {NOTICE} */\n", abi.name());
    out += "#ifndef TUTTI_MPI_H\n#define TUTTI_MPI_H\n\n#include <stddef.h>\n#include <stdint.h>\n\n";
    out += "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n";
    emit!(out, "{VERSIONS}\n{}", types(&table.constants, abi));
    emit!(out, "{}{ALIASES}\n{FORTRAN_SENTINELS}", constants(&table.constants, abi));
    emit!(out, "{}{}", include_str!("../table/callbacks.h"), attribute_callbacks(abi));
    for prefix in ["", "P"] {
        for chapter in &table.chapters {
            emit!(out, "/* {prefix}MPI: {} */", chapter.name);
            for function in chapter.functions.iter().filter(|function| !function.is("vendor")) {
                for (name, large) in function.forms() {
                    emit!(out, "{};", prototype(function, &format!("{prefix}{name}"), large, abi));
                }
            }
            out.push('\n');
        }
    }
    out + "#ifdef __cplusplus\n}\n#endif\n\n" + CXX_BINDINGS + "\n#endif\n"
}

/// The structure that a handle points to. The tags are the vendors', because C++ puts them in symbol names.
fn pointee(kind: &str, abi: Abi) -> Option<String> {
    Some(match (abi, kind) {
        (Abi::Mpich, "File") => "ADIOI_FileD".into(),
        (Abi::Mpich, _) => return None,
        (Abi::OpenMpi, "Comm") => "ompi_communicator_t".into(),
        (Abi::OpenMpi, "Session") => "ompi_instance_t".into(),
        (Abi::OpenMpi, _) => format!("ompi_{}_t", kind.to_lowercase()),
        (Abi::Standard, _) => format!("MPI_ABI_{kind}"),
    })
}

fn types(table: &Constants, abi: Abi) -> String {
    let mut out = String::from(if abi == Abi::Standard { STANDARD_INTEGERS } else { VENDOR_INTEGERS });
    out += "typedef int MPI_Fint;\n\n";
    for (kind, _) in table.handles() {
        match pointee(kind, abi) {
            Some(tag) => emit!(out, "typedef struct {tag} *MPI_{kind};"),
            None => emit!(out, "typedef int MPI_{kind};"),
        }
    }
    for kind in ["enum", "cvar_handle", "pvar_handle", "pvar_session", "event_registration", "event_instance"]
    {
        emit!(out, "typedef struct MPI_T_{kind}_t *MPI_T_{kind};");
    }
    out += "typedef int MPI_T_cb_safety;\ntypedef int MPI_T_source_order;\n\n";
    let public = "    int MPI_SOURCE;\n    int MPI_TAG;\n    int MPI_ERROR;\n";
    let (tag, fields) = match abi {
        Abi::Mpich => {
            ("MPI_Status ", format!("    int count_lo;\n    int count_hi_and_cancelled;\n{public}"))
        }
        Abi::OpenMpi => {
            ("ompi_status_public_t ", format!("{public}    int _cancelled;\n    size_t _ucount;\n"))
        }
        Abi::Standard => ("", format!("{public}    int MPI_internal[5];\n")),
    };
    emit!(out, "typedef struct {tag}{{\n{fields}}} MPI_Status;\n");
    emit!(out, "typedef struct {{\n{fields}}} MPI_F08_status;");
    out
}

fn constants(table: &Constants, abi: Abi) -> String {
    let mut out = String::new();
    for section in &table.sections {
        for row in &section.rows {
            let Some(value) = row.value(abi) else { continue };
            let (name, text) = (&row.name, &value.text);
            match &section.sort {
                Sort::Handles(kind) if abi == Abi::OpenMpi => {
                    emit!(out, "extern struct tutti_predefined {text};");
                    emit!(out, "#define {name} ((MPI_{kind})(void *)&{text})");
                }
                Sort::Handles(kind) => emit!(out, "#define {name} ((MPI_{kind}){text})"),
                Sort::Pointers(c_type) if value.origin == Origin::Variable => {
                    emit!(out, "extern {c_type} const {name};");
                }
                Sort::Pointers(c_type) => emit!(out, "#define {name} (({c_type}){text})"),
                _ if text.starts_with('-') => emit!(out, "#define {name} ({text})"),
                _ => emit!(out, "#define {name} {text}"),
            }
        }
        out.push('\n');
    }
    out
}

/// The predefined functions that copy and delete attributes.
fn attribute_callbacks(abi: Abi) -> String {
    let mut out = String::new();
    if abi == Abi::Mpich {
        emit!(out, "MPI_Copy_function MPIR_Dup_fn;");
    }
    for (prefix, kind) in [("", "Comm"), ("COMM_", "Comm"), ("TYPE_", "Type"), ("WIN_", "Win")] {
        for (role, action) in [("NULL_COPY", "copy"), ("DUP", "copy"), ("NULL_DELETE", "delete")] {
            let (name, c_type) =
                (format!("MPI_{prefix}{role}_FN"), format!("MPI_{kind}_{action}_attr_function"));
            let value = match (abi, role) {
                (Abi::OpenMpi, _) => {
                    emit!(out, "{c_type} OMPI_C_{name};");
                    format!("OMPI_C_{name}")
                }
                (Abi::Mpich, "DUP") => "MPIR_Dup_fn".into(),
                (Abi::Standard, "DUP") => "1".into(),
                _ => "0".into(),
            };
            emit!(out, "#define {name} (({c_type} *){value})");
        }
    }
    out
}

/// The C declaration of one form of `function` under `name`, without its semicolon.
pub fn prototype(function: &Function, name: &str, large: bool, abi: Abi) -> String {
    let mut list: Vec<_> = function.parameters_of(large).map(|each| declaration(each, large, abi)).collect();
    if function.variadic {
        list.push("...".into());
    } else if list.is_empty() {
        list.push("void".into());
    }
    let returns = function.returns.as_ref().map_or("int".into(), |returns| base_type(returns, large, abi));
    format!("{returns} {name}({})", list.join(", "))
}

fn base_type(parameter: &Parameter, large: bool, abi: Abi) -> String {
    match (parameter.family, parameter.kind.as_str(), parameter.widths[usize::from(large)].as_str()) {
        (Family::Double, ..) => "double".into(),
        (Family::Handle, kind, _) => format!("MPI_{}", camel_case(kind)),
        (Family::Text | Family::Texts, ..) => "char".into(),
        (_, "status", _) => "MPI_Status".into(),
        (_, "fstatus", _) => "MPI_Fint".into(),
        (_, "f08status", _) => "MPI_F08_status".into(),
        (Family::Pointer, ..) | (_, "buffer", _) => "void".into(),
        (.., "Partition") if abi != Abi::Standard => "MPI_Count".into(),
        (.., "int" | "Partition") => "int".into(),
        (.., width) => format!("MPI_{width}"),
    }
}

fn declaration(parameter: &Parameter, large: bool, abi: Abi) -> String {
    let Parameter { name, direction, family, kind, length, .. } = parameter;
    let base = base_type(parameter, large, abi);
    let reads = matches!(direction, Direction::In | Direction::Ref);
    let constant = if reads { "const " } else { "" };
    match family {
        Family::Texts if !reads => format!("char ***{name}"),
        Family::Texts if length.is_some() => format!("char **{name}[]"),
        Family::Texts => format!("char *{name}[]"),
        Family::Pointer => format!("void *{name}"),
        _ if kind == "callback" => format!("{base} *{name}"),
        _ if kind == "range" => format!("int {name}[][3]"),
        // GCC takes `MPI_STATUSES_IGNORE` or `MPI_UNWEIGHTED` for too short an array if it sees brackets.
        _ if length.is_some() && *family != Family::Status && kind != "weight" => {
            format!("{constant}{base} {name}[]")
        }
        Family::Integer | Family::Handle if !parameter.is_indirect() => format!("{base} {name}"),
        _ => format!("{constant}{base} *{name}"),
    }
}
