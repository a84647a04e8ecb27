//! Writes the table that says how each routine's arguments become C's. `capi/src/fortran/binding.rs` has its terms.

use anyhow::{Context, Result, bail};

use super::names::{callback_symbols, spellings};
use super::{Routine, SENTINELS, is_choice, is_default_integer, is_logical};
use crate::constants::Abi;
use crate::functions::{Direction, Family, Parameter};
use crate::roles::Role;
use crate::{NOTICE, camel_case};

pub fn bindings(routines: &[Routine]) -> Result<String> {
    let mut out =
        format!("//! {NOTICE}\n\nuse super::binding::prelude::*;\nuse crate::abi::constants::*;\n\n");
    emit!(out, "pub static SENTINELS: [Sentinel; {}] = [", SENTINELS.len() + 1);
    for sentinel in SENTINELS {
        let mut places = vec![(sentinel.f08_symbol(Abi::Mpich), 0)];
        for abi in [Abi::Mpich, Abi::OpenMpi] {
            places.extend(spellings(&sentinel.block(abi)).map(|name| (name, sentinel.offset(abi))));
        }
        out += &describe(sentinel.name, places);
    }
    let no_conversion = ["CONVERSION_FN_NULL", "CONVERSION_FN_NULL_C"].into_iter().flat_map(callback_symbols);
    out += &describe("PerAbi([0; 3])", no_conversion.map(|name| (name, 0)).collect());
    emit!(out, "];\n\npub const ROUTINES: usize = {};\n", routines.len());
    emit!(out, "pub static BINDINGS: [Binding; ROUTINES] = [");
    for routine in routines {
        let steps = routine.parameters.iter().map(|parameter| {
            step(routine, parameter).with_context(|| format!("`{}` of {}", parameter.name, routine.name))
        });
        let steps = steps.collect::<Result<Vec<_>>>()?.join(", ");
        let ending = match &routine.function.returns {
            _ if routine.omits_command_line() => ".without_command_line()",
            Some(result) if result.family == Family::Double => ".returning(Returns::Seconds)",
            _ if !routine.has_ierror() => ".returning(Returns::Value)",
            _ => "",
        };
        let role = match routine.function.role {
            Some(Role::Start) => ".starting_requests()",
            _ if routine.function.is("persistent") => ".persistent()",
            _ => "",
        };
        emit!(out, "    Binding::new(\"P{}\", &[{steps}]){ending}{role},", routine.name);
    }
    emit!(out, "];\n\npub unsafe extern \"C-unwind\" fn serve(selector: Selector, frame: Frame) -> i64 {{");
    emit!(out, "    match selector.routine() {{");
    for (index, routine) in routines.iter().enumerate().filter(|(_, it)| it.function.is("hot") && !it.large) {
        emit!(out, "        {index} => quickly::<{index}>(selector, frame), // {}", routine.name);
    }
    Ok(out + "        _ => in_full(selector, frame),\n    }\n}\n")
}

fn describe(value: &str, places: Vec<(String, usize)>) -> String {
    let places: Vec<_> = places.iter().map(|(symbol, offset)| format!("{symbol}+{offset}")).collect();
    format!("    Sentinel {{ value: {value}, places: \"{}\" }},\n", places.join(" "))
}

fn step(routine: &Routine, parameter: &Parameter) -> Result<String> {
    let Parameter { name, direction, kind, family, length, .. } = parameter;
    let place =
        |name: &str| routine.position(name).with_context(|| format!("there is no parameter `{name}`"));
    let width = if kind == "attribute32" || routine.function.is("narrow-state") { "Narrow" } else { "Full" };
    let writes = matches!(direction, Direction::Out | Direction::InOut);
    // The functions that MPI 3.0 removed have a default `INTEGER` where C has an address.
    let is_narrowed = routine.function.is("removed") && !is_default_integer(parameter, false);
    Ok(match (family, kind.as_str(), length.as_deref()) {
        (Family::Integer, "weight", _) | (Family::Status, ..) => "Special".into(),
        (Family::Integer, ..) if name == "array_of_errcodes" => "Special".into(),
        (Family::Integer, ..) if name == "buflen" || name == "pset_len" => "Room".into(),
        (Family::Integer, "index", None) => "Index".into(),
        (Family::Integer, "index", Some(_)) => format!("Indices({})", place("outcount")?),
        (Family::Integer, _, Some(length)) if is_narrowed => format!("Widened({})", place(length)?),
        (Family::Integer, ..) if is_narrowed && writes => "Truncated".into(),
        (Family::Integer, ..) if parameter.is_indirect() => "Pass".into(),
        (Family::Integer, "keyval", _) => "Key".into(),
        (Family::Integer, ..) if is_narrowed || is_default_integer(parameter, routine.large) => "Int".into(),
        (Family::Integer, ..) => "Wide".into(),
        (Family::Handle, _, None) if !writes => format!("Handle(Kind::{})", camel_case(kind)),
        (Family::Handle, _, None) => format!("HandleAt(Kind::{}, Way::{direction:?})", camel_case(kind)),
        (Family::Handle, _, Some(length)) => {
            let way = if writes { *direction } else { Direction::In };
            let length = match (length, routine.chapter, name.starts_with("send")) {
                ("", "topologies", true) => "Destinations".into(),
                ("", "topologies", false) => "Sources".into(),
                ("", _, true) => "Receivers".into(),
                ("", _, false) => "Senders".into(),
                _ if routine.position("root").is_some() => format!("AtRoot({})", place(length)?),
                _ => format!("At({})", place(length)?),
            };
            format!("Handles(Kind::{}, Way::{way:?}, Length::{length})", camel_case(kind))
        }
        _ if is_logical(parameter) => "Pass".into(),
        _ if is_choice(parameter) => format!("Buffer(Strided::{})", strided(routine, parameter)),
        (_, "callback", _) => format!("Procedure(Width::{width})"),
        (_, "pointer", _) => if name == "buffer_addr" { "Detached" } else { "Pass" }.into(),
        // The vendors keep the address of a generalized request's state, and programs change the state through it.
        (Family::Pointer, ..) if routine.function.is("state-by-address") => "Pass".into(),
        (Family::Pointer, ..) if name == "extra_state" => if width == "Full" { "Wide" } else { "Int" }.into(),
        (Family::Pointer, ..) => format!("Attribute{}(Width::{width})", if writes { "Out" } else { "" }),
        (Family::Text, ..) if writes => {
            let room = ["valuelen", "buflen", "pset_len"].iter().find_map(|name| routine.position(name));
            format!("TextOut({room:?})")
        }
        // Leading blanks count in an object's name and in an error's text.
        (Family::Text, ..) if routine.function.is("keeps-blanks") || name == "string" => "Label".into(),
        (Family::Text, ..) => "Text".into(),
        (Family::Texts, _, Some(_)) => "ArgumentLists".into(),
        (Family::Texts, ..) => if name == "argv" { "Arguments" } else { "Commands" }.into(),
        _ => bail!("Fortran has no such kind: mark the function `c-only`"),
    })
}

/// What to do with a buffer that is an array section with gaps.
fn strided(routine: &Routine, buffer: &Parameter) -> String {
    let items: Vec<_> = buffer.details.iter().filter_map(|name| routine.position(name)).collect();
    match items[..] {
        _ if routine.function.is("address-only") => "First".into(),
        _ if buffer.direction == Direction::Mut || routine.position("partitions").is_some() => {
            "Refuse".into()
        }
        _ if ["collectives", "topologies", "operations", "datatypes"].contains(&routine.chapter) => {
            if buffer.direction == Direction::In { "CopyIn" } else { "CopyBoth" }.into()
        }
        [count, datatype] => format!("Describe({count}, {datatype})"),
        _ => "First".into(),
    }
}
