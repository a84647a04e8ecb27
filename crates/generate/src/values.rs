//! Writes the constants as Rust.

use crate::constants::{Abi, Constant, Constants, Sort};
use crate::{NOTICE, camel_case};

fn per_abi(constant: &Constant) -> String {
    let values = Abi::ALL.map(|abi| match constant.value(abi) {
        // Open MPI's handles are addresses, which are known only once the library is loaded.
        Some(value) if !value.text.starts_with("ompi_") => value.text.as_str(),
        _ => "PerAbi::ABSENT",
    });
    format!("PerAbi([{}])", values.join(", "))
}

/// The constants of all three ABIs, for the entry layer.
pub fn constants(table: &Constants) -> String {
    let mut out =
        format!("//! {NOTICE}\n\nuse super::named::named_constants;\nuse super::{{Builtin, PerAbi}};\n");
    let mut enums = Vec::new();
    for section in &table.sections {
        out.push('\n');
        let rows = &section.rows;
        match &section.sort {
            Sort::Handles(kind) => {
                emit!(out, "pub const {}_HANDLES: &[Builtin] = &[", kind.to_uppercase());
                for row in rows {
                    let fortran = row.open_mpi_fortran().map_or("-1", |value| &value.text);
                    let (name, value) = (&row.name, per_abi(row));
                    emit!(
                        out,
                        "    Builtin {{ name: \"{name}\", value: {value}, open_mpi_fortran: {fortran} }},"
                    );
                }
                emit!(out, "];");
            }
            Sort::Classes => {
                emit!(out, "pub const CLASSES: &[(&str, PerAbi)] = &[");
                for row in rows {
                    emit!(out, "    (\"{}\", {}),", row.name, per_abi(row));
                }
                emit!(out, "];");
            }
            Sort::Enum { name, prefix } => {
                enums.push(name.as_str());
                emit!(out, "named_constants! {{ {name}:");
                for row in rows {
                    let variant = camel_case(row.name.split_once(prefix).map_or(&row.name, |(_, rest)| rest));
                    emit!(out, "    {variant} \"{}\" {},", row.name, per_abi(row));
                }
                emit!(out, "}}");
            }
            Sort::Integers | Sort::Pointers(_) => {
                for row in rows {
                    emit!(
                        out,
                        "pub const {}: PerAbi = {};",
                        row.name.trim_start_matches("MPI_"),
                        per_abi(row)
                    );
                }
            }
        }
    }
    emit!(out, "\nmacro_rules! with_enums {{\n    ($each:ident) => {{ $each!({}); }};\n}}", enums.join(" "));
    out + "pub(crate) use with_enums;\n"
}

/// The objects that Open MPI's predefined handles point to.
pub fn objects(table: &Constants) -> String {
    let mut out = format!(
        "// {NOTICE}\n\n/// Gives the macro `$then` the names of Open MPI's predefined objects, by kind.\n#[macro_export]\n\
         macro_rules! with_open_mpi_objects {{ ($then:ident) => {{ $crate::$then! {{\n"
    );
    for (kind, rows) in table.handles() {
        emit!(out, "    {kind} [");
        for value in rows.iter().filter_map(|row| row.value(Abi::OpenMpi)) {
            emit!(out, "        {}", value.text);
        }
        emit!(out, "    ]");
    }
    out + "} } }\n"
}
