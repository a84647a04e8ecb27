//! Writes the entry points of a chapter: `crates/capi/README.md` has the rules that join them to the logic.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, ensure};

use crate::functions::{Chapter, Direction, Family, Function, Parameter};
use crate::logic::{Input, Logic};
use crate::roles::Role;
use crate::{NOTICE, camel_case};

/// The module that lists the chapters.
pub fn index(chapters: &[Chapter]) -> String {
    let mut out = format!("//! {NOTICE}\n\n");
    out += "#![allow(non_snake_case, missing_docs, unused_imports, unsafe_op_in_unsafe_fn)]\n";
    out += "#![allow(clippy::missing_safety_doc, clippy::let_unit_value)]\n\n";
    for chapter in chapters {
        emit!(out, "pub mod {};", chapter.name);
    }
    out += "\n#[macro_export]\nmacro_rules! export_functions {\n    ($abi:expr) => {\n";
    for chapter in chapters {
        emit!(out, "        $crate::export_{}!($abi);", chapter.name);
    }
    out + "    };\n}\n"
}

/// The entry points of the functions of `chapter`, each of which must have logic.
pub fn chapter(chapter: &Chapter, all: &BTreeMap<String, Logic>) -> Result<String> {
    let mut out = format!("//! {NOTICE}\n\nuse crate::entry::prelude::*;\n");
    let mut exports = String::new();
    for function in &chapter.functions {
        let logic = find(function, all).with_context(|| {
            let (name, folder) = (logic_name(function), &chapter.name);
            format!(
                "{} has no logic: no file in crates/capi/src/{folder} has a top-level `pub fn {name}`",
                function.name
            )
        })?;
        out += &body(function, logic).with_context(|| format!("{} and {}", function.name, logic.path))?;
        let fast_path = all.get(&format!("{}_at_once", short_name(function))).filter(|_| function.is("hot"));
        if let Some(logic) = fast_path {
            let (name, call) = (short_name(function), call(function, logic, &mut BTreeSet::new())?);
            emit!(
                out,
                "\n#[inline(always)]\nfn {name}_at_once(args: &Args) -> Option<()> {{\n    {call}\n}}"
            );
        }
        for (name, large) in function.forms() {
            let hot = function.is("hot") && !large;
            out += &entry(function, &name, large, hot, fast_path.is_some());
            let generic = if hot { "::<{ $abi as usize }>" } else { "" };
            emit!(exports, "        $crate::export!({name} P{name} = {}::{name}{generic});", chapter.name);
        }
    }
    emit!(out, "\n#[macro_export]\nmacro_rules! export_{} {{", chapter.name);
    emit!(out, "    ($abi:expr) => {{\n{exports}    }};\n}}");
    Ok(out)
}

/// The name without `MPI_`, as Rust spells it.
fn short_name(function: &Function) -> String {
    function.name.split_once('_').map_or("", |(_, rest)| rest).to_lowercase()
}

fn logic_name(function: &Function) -> String {
    function.logic.clone().unwrap_or_else(|| short_name(function))
}

/// The function's own logic, or else that of its blocking form if that serves every form.
fn find<'a>(function: &Function, all: &'a BTreeMap<String, Logic>) -> Option<&'a Logic> {
    let name = logic_name(function);
    all.get(&name).or_else(|| {
        let blocking = all.get(name.strip_suffix("_init").or(name.strip_prefix('i'))?)?;
        // Logic that cannot be used is found, so that the error says what is wrong with it.
        blocking.inputs.as_deref().map_or(true, takes_form).then_some(blocking)
    })
}

fn takes_form(inputs: &[Input]) -> bool {
    inputs.iter().any(|input| input.name == "form")
}

fn position(function: &Function, name: &str) -> Result<usize> {
    let find = |test: &dyn Fn(&Parameter) -> bool| function.parameters.iter().position(test);
    find(&|parameter| parameter.name == name)
        .or_else(|| find(&|parameter| name == "object" && parameter.family == Family::Handle))
        .or_else(|| find(&|parameter| parameter.name.ends_with(&format!("_{name}"))))
        .or_else(|| ["first", "second"].iter().position(|ordinal| *ordinal == name))
        .with_context(|| format!("the table has no parameter `{name}`"))
}

/// The type that stands for the kind of one value, which Rust checks against the logic's type.
fn element(parameter: &Parameter) -> String {
    match parameter.family {
        Family::Integer | Family::Double => "kinds::Integer".into(),
        Family::Handle => format!("kinds::{}", camel_case(&parameter.kind)),
        Family::Buffer | Family::Pointer => "kinds::Address".into(),
        Family::Text => "kinds::Text".into(),
        Family::Texts => "kinds::Pointer<kinds::Text>".into(),
        Family::Status => "kinds::Status".into(),
    }
}

/// The expression that yields the logic's parameter `input`. Adds the C parameters that it reads to `used`.
fn argument(function: &Function, input: &Input, used: &mut BTreeSet<usize>) -> Result<String> {
    let (name, rust) = (input.name.as_str(), input.type_name.as_deref().unwrap_or_default());
    match (name, rust) {
        ("large", "bool") => return Ok("args.is_large()".into()),
        ("kind", "Kind") => {
            let subject = function.subject.as_deref().context("`kind` needs a `subject` in the table")?;
            return Ok(format!("Kind::{}", camel_case(subject)));
        }
        ("form", "Form") if function.is("persistent") => return Ok("Form::Persistent".into()),
        ("form", "Form") if position(function, "request").is_ok() => return Ok("Form::Nonblocking".into()),
        ("form", "Form") => return Ok("Form::Blocking".into()),
        _ => {}
    }
    let mut take = |name: &str| position(function, name).inspect(|&index| _ = used.insert(index));
    let index = take(name)?;
    let parameter = &function.parameters[index];
    let (element, inline) = (element(parameter), if function.is("hot") { "_inline" } else { "" });
    Ok(match rust {
        "Arg" => format!("args.raw({index})"),
        "Holder" => format!("args.holder({index})?"),
        "OptionalHolder" => format!("args.optional_holder({index})?"),
        "Data" | "LazyData" => {
            ensure!(parameter.details.len() == 2, "`{name}` is not a `buffer(count, datatype)`");
            let (count, datatype) = (take(&parameter.details[0])?, take(&parameter.details[1])?);
            let method = if rust == "Data" { format!(".get{inline}()?") } else { String::new() };
            format!("args.data({index}, {count}, {datatype}){method}")
        }
        "Vec" => {
            let length = parameter.length.as_deref().filter(|length| !length.is_empty());
            let length = take(length.with_context(|| format!("the table gives `{name}` no length"))?)?;
            format!("args.array::<{element}, _>({index}, {length})?")
        }
        _ if parameter.is_indirect() => format!("args.get{inline}::<kinds::Pointer<{element}>, _>({index})?"),
        _ => format!("args.get{inline}::<{element}, _>({index})?"),
    })
}

/// The expression that calls `logic`. Adds the C parameters that it reads to `used`.
fn call(function: &Function, logic: &Logic, used: &mut BTreeSet<usize>) -> Result<String> {
    let inputs = logic.inputs.as_ref().map_err(|cause| anyhow!("{cause}"))?;
    let arguments = inputs.iter().map(|input| argument(function, input, used));
    Ok(format!("{}({})", logic.path, arguments.collect::<Result<Vec<_>>>()?.join(", ")))
}

/// The function that decodes the arguments, calls the logic and stores its results, for both forms.
fn body(function: &Function, logic: &Logic) -> Result<String> {
    let mut used = BTreeSet::new();
    let call = call(function, logic, &mut used)?;
    let args = if function.parameters.is_empty() { "_" } else { "args" };
    let name = short_name(function);
    if let Some(returns) = &function.returns {
        return Ok(match returns.family {
            Family::Double => format!("\nfn {name}() -> f64 {{\n    {call}\n}}\n"),
            _ => format!("\nfn {name}({args}: &Args) -> Word {{\n    {call}\n}}\n"),
        });
    }

    let (mut checks, mut stores, mut results) = (String::new(), String::new(), Vec::new());
    for (index, parameter) in
        function.parameters.iter().enumerate().filter(|(index, _)| !used.contains(index))
    {
        let Parameter { name, direction, family, length, .. } = parameter;
        let inline = if function.is("hot") { "_inline" } else { "" };
        if *direction == Direction::Out
            && length.is_none()
            && !matches!(family, Family::Buffer | Family::Text)
        {
            emit!(checks, "    let {name}_out = args.output{inline}::<{}>({index})?;", element(parameter));
            emit!(stores, "    {name}_out.store({name});");
            results.push(name.as_str());
        } else if *family == Family::Handle && !parameter.is_indirect() {
            emit!(checks, "    args.check({index})?;");
        }
    }
    let pattern = match results[..] {
        [] if logic.inputs.as_deref().is_ok_and(takes_form) => "let _ = ".into(),
        [] => "let () = ".into(),
        [one] => format!("let {one} = "),
        _ => format!("let ({}) = ", results.join(", ")),
    };
    let args = if checks.contains("args") || call.contains("args") { "args" } else { "_" };
    // A debug build would only take longer to compile the copies.
    let attribute =
        if function.is("hot") { "#[cfg_attr(not(debug_assertions), inline(always))]\n" } else { "" };
    let result = if function.is("tool") { "Result<(), ToolError>" } else { "Result<()>" };
    Ok(format!(
        "\n{attribute}fn {name}({args}: &Args) -> {result} {{\n{checks}    {pattern}{call}?;\n{stores}    Ok(())\n}}\n"
    ))
}

fn is_narrow(parameter: &Parameter, large: bool) -> bool {
    let width = parameter.widths[usize::from(large)].as_str();
    parameter.family == Family::Integer && matches!(width, "int" | "Fint" | "T_cb_safety" | "T_source_order")
}

/// What the entry layer knows about a parameter at run time.
fn description(parameter: &Parameter, large: bool) -> String {
    let shape = match parameter.family {
        Family::Handle => format!("Shape::Handle(Kind::{})", camel_case(&parameter.kind)),
        _ if is_narrow(parameter, large) => "Shape::Int".into(),
        _ => "Shape::Wide".into(),
    };
    let passing = match parameter.direction {
        _ if !parameter.is_indirect() => "Value",
        _ if parameter.length.is_some() => "Array",
        Direction::Out => "Out",
        _ => "InOut",
    };
    format!("Param::new(\"{}\", Class::{}, {shape}, Passing::{passing})", parameter.name, parameter.class())
}

/// The parameter whose error handler hears of a failure.
fn blamed(function: &Function) -> Option<usize> {
    let first = |kinds: &[&str]| {
        function.parameters.iter().position(|parameter| {
            kinds.contains(&parameter.kind.as_str()) && parameter.direction != Direction::Out
        })
    };
    first(&["comm", "win", "file", "session"]).or_else(|| {
        let has_out = function.parameters.iter().any(|parameter| parameter.direction == Direction::Out);
        first(&["errhandler"]).filter(|_| has_out)
    })
}

/// The fields of the function's `Call` in which it differs from `Call::PLAIN`.
fn roles(function: &Function) -> String {
    let role = function.role.map(|role| match role {
        Role::Collective(pattern) => {
            let synchronizing = function.is("synchronizing");
            format!(
                "role: Role::Collective {{ pattern: Pattern::{pattern}, synchronizing: {synchronizing} }}, "
            )
        }
        Role::Start => "role: Role::Start, ".into(),
        Role::Variant(variant) => format!("role: Role::{variant}, "),
    });
    let fields = [
        ("persistent", "is_persistent"),
        ("tool", "is_tool"),
        ("after-fork", "works_after_fork"),
        ("lends", "lends_handles"),
        ("any-thread", "is_thread_safe"),
        ("signals", "signals"),
    ];
    let flags =
        fields.iter().filter(|(flag, _)| function.is(flag)).map(|(_, field)| format!("{field}: true, "));
    let is_file_access =
        matches!(function.role, Some(Role::Variant("FileAccess") | Role::Collective("File")));
    let is_written = |it: &Parameter| it.family == Family::Buffer && it.direction == Direction::Out;
    let writes = (is_file_access && function.parameters.iter().any(is_written))
        .then(|| "writes_buffer: true, ".into());
    role.into_iter().chain(flags).chain(writes).collect()
}

/// The C function of one form.
fn entry(function: &Function, name: &str, large: bool, hot: bool, has_fast_path: bool) -> String {
    let by_int = |parameter: &Parameter| is_narrow(parameter, large) && !parameter.is_indirect();
    let declared = function
        .parameters_of(large)
        .map(|parameter| format!("{}: {}", parameter.name, if by_int(parameter) { "c_int" } else { "Word" }));
    let declared = declared.collect::<Vec<_>>().join(", ");
    let body = format!("self::{}", short_name(function));
    let head = format!("\npub unsafe extern \"C-unwind\" fn {name}");
    if function.returns.as_ref().is_some_and(|returns| returns.family == Family::Double) {
        return format!("{head}() -> f64 {{\n    {body}()\n}}\n");
    }

    let words = function.parameters.iter().map(|parameter| match parameter {
        Parameter { large_only: true, .. } if !large => "0".into(),
        _ if by_int(parameter) => format!("{} as Word", parameter.name),
        _ => parameter.name.clone(),
    });
    let words = words.collect::<Vec<_>>().join(", ");
    let params = function.parameters.iter().map(|parameter| description(parameter, large));
    let params = params.collect::<Vec<_>>().join(", ");
    let blame = match blamed(function) {
        _ if function.is("file-errors") => "Blame::Files".into(),
        Some(index) => format!("Blame::Argument({index})"),
        None => "Blame::Nobody".into(),
    };
    let roles = roles(function);
    let (generic, returned, run) = match &function.returns {
        Some(_) => ("", "Word", "evaluate("),
        None if function.is("tool") => ("", "c_int", "run_tool("),
        None if hot => ("<const ABI: usize>", "c_int", "run_inline(Abi::ALL[ABI], "),
        None => ("", "c_int", "run("),
    };
    // The closure names the constants itself, since the compiler would not carry them into a function of its own.
    let holding = format!(", #[inline(never)] |words| CALL.run_holding(Abi::ALL[ABI], words, {body})");
    let holding = if generic.is_empty() { "" } else { &holding };
    let run = match hot && has_fast_path {
        true => format!(
            "run_at_once(Abi::ALL[ABI], &[{words}], {body}_at_once, #[inline(never)] |words| CALL.{run}words, {body}{holding}))"
        ),
        false => format!("{run}&[{words}], {body}{holding})"),
    };
    format!(
        "{head}{generic}({declared}) -> {returned} {{\n    \
         const CALL: &Call = &Call {{ name: \"{name}\", large: {large}, blame: {blame}, params: &[{params}], {roles}..Call::PLAIN }};\n    \
         CALL.{run}\n}}\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: &str = "MPI_Group_size(group: group, size: out int)";

    fn generate(line: &str, source: &str) -> Result<String, String> {
        let mut all = BTreeMap::new();
        crate::logic::read(source, "groups", &mut all).unwrap();
        let groups = Chapter { name: "groups".into(), functions: vec![Function::parse(line).unwrap()] };
        chapter(&groups, &all).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn the_layout_of_a_signature_does_not_matter() {
        let plain = generate(SIZE, "pub fn group_size(group: &Group) -> Result<u32> {}").unwrap();
        assert!(plain.contains("crate::groups::group_size(args.get::<kinds::Group, _>(0)?)"), "{plain}");
        for source in [
            "#[inline] pub const fn group_size<'a>(mut _group : &'a Group,) -> Result<u32> {}",
            "pub\r\nfn group_size(\r\n  // a remark: with (brackets, \r\n  r#group:&Group) -> Result<u32> {}",
            "/*\npub fn group_size(old: u8) {}\n*/ pub fn group_size(group: &Group) -> Result<u32> {}",
            "pub extern \"C\" fn helper(_: u8) {} pub fn group_size(group: &Group) -> Result<u32> {}",
        ] {
            assert_eq!(generate(SIZE, source).as_ref(), Ok(&plain), "{source}");
        }
    }

    #[test]
    fn a_function_without_logic_is_named() {
        for source in ["", "fn group_size() {}", "mod inner {\npub fn group_size() {}\n}"] {
            let error = generate(SIZE, source).unwrap_err();
            assert!(error.starts_with("MPI_Group_size has no logic"), "{error}");
            assert!(error.ends_with("src/groups has a top-level `pub fn group_size`"), "{error}");
        }
    }

    #[test]
    fn blocking_logic_serves_other_forms_only_if_it_takes_the_form() {
        let line = "MPI_Ibarrier(comm: comm, request: out request)";
        assert!(generate(line, "pub fn barrier(form: Form) {}").unwrap().contains("(Form::Nonblocking)"));
        assert!(generate(line, "pub fn barrier() {}").unwrap_err().contains("MPI_Ibarrier has no logic"));
    }

    #[test]
    fn roles_come_from_the_table_and_not_from_the_name() {
        let logic = "pub fn any(form: Form) {}";
        let named = generate("MPI_T_bcast_init() = any", logic).unwrap();
        assert!(named.contains("params: &[], ..Call::PLAIN") && named.contains("Form::Blocking"), "{named}");
        let marked = generate("MPI_Any() collective(gather) synchronizing persistent", logic).unwrap();
        let fields = "{ pattern: Pattern::Gather, synchronizing: true }, is_persistent: true, ..Call::PLAIN";
        assert!(marked.contains(fields) && marked.contains("Form::Persistent"), "{marked}");
    }

    #[test]
    fn a_signature_that_cannot_be_used_is_named_with_the_cause() {
        for (source, cause) in [
            ("pub fn group_size((a, b): (u8, u8)) {}", "parameter 1 is not a plain name"),
            ("pub fn group_size(group: &Group, _: u8) {}", "parameter 2 is not a plain name"),
            ("pub fn group_size(group: impl Sized) {}", "`group` has an `impl` type"),
            ("pub fn group_size<T>(group: T) {}", "logic cannot be generic"),
            ("pub async fn group_size() {}", "logic cannot be `async`"),
            ("pub unsafe fn group_size() {}", "logic cannot be `unsafe`"),
            ("pub fn group_size(kind: Kind) {}", "`kind` needs a `subject` in the table"),
            ("pub fn group_size(team: &Group) {}", "the table has no parameter `team`"),
            ("pub fn group_size(group: std::vec::Vec<u8>) {}", "the table gives `group` no length"),
        ] {
            let expected = format!("MPI_Group_size and crate::groups::group_size: {cause}");
            assert_eq!(generate(SIZE, source), Err(expected));
        }
    }
}
