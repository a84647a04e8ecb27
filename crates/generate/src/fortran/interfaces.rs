//! Writes the explicit interfaces of the modules.

use super::{Routine, is_choice, is_default_integer, is_logical};
use crate::camel_case;
use crate::functions::{Direction, Family, Parameter};

const ADDRESS: &str = "integer(MPI_ADDRESS_KIND)";
const POINTER: &str = "type(c_ptr)";

/// The interfaces of `routines` and their twins, for `mpi_f08` or for `mpi`.
pub fn interfaces(routines: &[Routine], f08: bool) -> String {
    let mut out = String::new();
    for prefix in ["", "P"] {
        let buffer = if f08 { "type(*), dimension(..), asynchronous :: buf".into() } else { any_type("buf") };
        let name = format!("{prefix}MPI_F_sync_reg");
        let specific = if f08 { format!("{name}_f08ts") } else { name.clone() };
        out += &interface(if f08 { &name } else { "" }, &body("subroutine", &specific, &["buf"], &[buffer]));
        for routine in routines {
            out += &if f08 { in_f08(routine, prefix) } else { in_mpi(routine, prefix) };
        }
    }
    out
}

fn in_mpi(routine: &Routine, prefix: &str) -> String {
    let name = format!("{prefix}{}", routine.name);
    if routine.large {
        String::new()
    } else if routine.has_pointer_form() {
        let second = procedure(routine, &format!("{name}_cptr"), false, POINTER);
        interface(&name, &(procedure(routine, &name, false, ADDRESS) + &second))
    } else {
        interface("", &procedure(routine, &name, false, ADDRESS))
    }
}

fn in_f08(routine: &Routine, prefix: &str) -> String {
    // A generic name cannot tell procedures apart by their callbacks, or addresses from counts.
    let has_callback = routine.parameters.iter().any(|parameter| parameter.kind == "callback");
    let differs = |it: &&Parameter| is_default_integer(it, false) != is_default_integer(it, true);
    if !routine.is_in_f08() || (routine.large && !has_callback && !routine.parameters.iter().any(differs)) {
        return String::new();
    }
    let generic = if has_callback { &routine.name } else { &routine.function.name };
    let specific = format!("{prefix}{}_{}", routine.name, if routine.has_choice() { "f08ts" } else { "f08" });
    interface(&format!("{prefix}{generic}"), &procedure(routine, &specific, true, POINTER))
}

fn interface(generic: &str, bodies: &str) -> String {
    format!("  interface {generic}\n{bodies}  end interface\n")
}

fn body(sort: &str, name: &str, arguments: &[&str], declarations: &[String]) -> String {
    let arguments: Vec<_> = arguments.chunks(4).map(|line| line.join(", ")).collect();
    let mut out = format!("    {sort} {name}({})\n      import\n", arguments.join(", &\n        "));
    for line in declarations {
        emit!(out, "      {line}");
    }
    emit!(out, "    end {sort}");
    out
}

/// `pointer` is the type of an address that the routine returns.
fn procedure(routine: &Routine, name: &str, f08: bool, pointer: &str) -> String {
    let mut arguments: Vec<_> = routine.parameters.iter().map(|parameter| parameter.name.as_str()).collect();
    let mut lines: Vec<_> =
        routine.parameters.iter().map(|it| declaration(routine, it, f08, pointer)).collect();
    if routine.has_ierror() {
        arguments.push("ierror");
        lines.push(format!("integer{} :: ierror", if f08 { ", optional, intent(out)" } else { "" }));
    }
    let Some(result) = &routine.function.returns else { return body("subroutine", name, &arguments, &lines) };
    lines.push(format!("{} :: {name}", if result.family == Family::Double { "real(8)" } else { ADDRESS }));
    body("function", name, &arguments, &lines)
}

/// A buffer whose address is passed, whatever its type and rank.
fn any_type(name: &str) -> String {
    format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n      type(*), dimension(*) :: {name}")
}

fn declaration(routine: &Routine, parameter: &Parameter, f08: bool, pointer: &str) -> String {
    let Parameter { name, kind, family, length, .. } = parameter;
    if !f08 && (is_choice(parameter) || name == "buffer_addr") {
        return any_type(name);
    }
    let array = if length.is_some() { "(*)" } else { "" };
    let (fortran_type, shape) = match (family, kind.as_str()) {
        _ if is_logical(parameter) => ("logical".into(), array),
        (_, "callback") if f08 => {
            return format!("procedure(MPI_{}) :: {name}", parameter.widths[usize::from(routine.large)]);
        }
        (_, "callback") => return format!("external :: {name}"),
        (_, "buffer") => ("type(*)".into(), "(..)"),
        (_, "range") => ("integer".into(), "(3,*)"),
        (_, "pointer") => (pointer.into(), ""),
        (_, "attribute") => (ADDRESS.into(), ""),
        (Family::Handle, _) if f08 => (format!("type(MPI_{})", camel_case(kind)), array),
        (Family::Status, _) if kind == "f08status" || (f08 && kind == "status") => {
            ("type(MPI_Status)".into(), array)
        }
        (Family::Status, _) if length.is_some() => ("integer".into(), "(MPI_STATUS_SIZE,*)"),
        (Family::Status, _) => ("integer".into(), "(MPI_STATUS_SIZE)"),
        (Family::Text, _) => ("character(len=*)".into(), ""),
        (Family::Texts, _) => ("character(len=*)".into(), if length.is_some() { "(count,*)" } else { "(*)" }),
        _ => match parameter.widths[usize::from(routine.large)].as_str() {
            "Aint" => (ADDRESS.into(), array),
            "Offset" => ("integer(MPI_OFFSET_KIND)".into(), array),
            "Count" | "Partition" => ("integer(MPI_COUNT_KIND)".into(), array),
            _ => ("integer".into(), array),
        },
    };
    let asynchronous = if is_choice(parameter) && outlasts_call(routine) { ", asynchronous" } else { "" };
    format!("{fortran_type}{}{asynchronous} :: {name}{shape}", intent(routine, parameter, f08))
}

/// Whether the routine's buffers are used after it has returned, or were before it was called.
fn outlasts_call(routine: &Routine) -> bool {
    routine.position("request").is_some()
        || ["windows", "buffers"].contains(&routine.chapter)
        || routine.function.is("asynchronous")
}

/// What may be a sentinel has no intent unless it is input. Nor has any output of the `mpi` module, since older
/// programs expect one that a call does not write to keep its value.
fn intent(routine: &Routine, parameter: &Parameter, f08: bool) -> &'static str {
    let may_be_sentinel = is_choice(parameter)
        || parameter.family == Family::Status
        || parameter.kind == "weight"
        || parameter.name == "array_of_errcodes";
    match parameter.direction {
        _ if routine.function.is("no-intent") && is_choice(parameter) => "",
        _ if routine.function.is("intent-in") => ", intent(in)",
        Direction::In | Direction::Ref => ", intent(in)",
        _ if !f08 || may_be_sentinel => "",
        Direction::Out => ", intent(out)",
        Direction::Mut | Direction::InOut => ", intent(inout)",
    }
}

/// The abstract interfaces of user functions, for `mpi_f08`.
pub fn callbacks() -> String {
    let mut out = String::from("  abstract interface\n");
    let mut add = |name: &str, list: &str| {
        let pairs: Vec<_> = list.split("; ").filter_map(|each| each.rsplit_once(' ')).collect();
        let arguments: Vec<_> = pairs.iter().map(|(_, name)| *name).collect();
        let lines: Vec<_> =
            pairs.iter().map(|(fortran_type, name)| format!("{fortran_type} :: {name}")).collect();
        out += &body("subroutine", &format!("MPI_{name}"), &arguments, &lines);
    };
    let (state, ierror) = (format!("{ADDRESS} extra_state"), "integer ierror");
    let (by_value, datatype) = ("type(c_ptr), value", "type(MPI_Datatype) datatype");
    for (suffix, count) in [("", "integer"), ("_c", "integer(MPI_COUNT_KIND)")] {
        add(
            &format!("User_function{suffix}"),
            &format!("{by_value} invec; {by_value} inoutvec; {count} len; {datatype}"),
        );
        let buffers = format!("{by_value} userbuf; {datatype}; {count} count; {by_value} filebuf");
        add(
            &format!("Datarep_conversion_function{suffix}"),
            &format!("{buffers}; integer(MPI_OFFSET_KIND) position; {state}; {ierror}"),
        );
    }
    add("Datarep_extent_function", &format!("{datatype}; {ADDRESS} extent; {state}; {ierror}"));
    for (kind, handle) in [("Comm", "Comm"), ("Type", "Datatype"), ("Win", "Win")] {
        let key = format!("integer {}_keyval", kind.to_lowercase());
        let values = format!("{ADDRESS} attribute_val_in; {ADDRESS} attribute_val_out; logical flag");
        let old = format!("type(MPI_{handle}) old{}", kind.to_lowercase());
        add(&format!("{kind}_copy_attr_function"), &format!("{old}; {key}; {state}; {values}; {ierror}"));
        let object = format!("type(MPI_{handle}) {}", handle.to_lowercase());
        add(
            &format!("{kind}_delete_attr_function"),
            &format!("{object}; {key}; {ADDRESS} attribute_val; {state}; {ierror}"),
        );
    }
    for kind in ["Comm", "File", "Session", "Win"] {
        let object = format!("type(MPI_{kind}) {}", kind.to_lowercase());
        add(&format!("{kind}_errhandler_function"), &format!("{object}; integer error_code"));
    }
    add("Grequest_query_function", &format!("{state}; type(MPI_Status) status; {ierror}"));
    add("Grequest_free_function", &format!("{state}; {ierror}"));
    add("Grequest_cancel_function", &format!("{state}; logical complete; {ierror}"));
    out + "  end interface\n"
}
