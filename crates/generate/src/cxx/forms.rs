//! Derives a C++ function's parameters and body from those of the C function that it calls.

use anyhow::{Context, Result};

use super::table::{Class, Method};
use crate::functions::{Direction, Family, Function, Parameter};
use crate::{Table, camel_case};

/// One overload of a method.
pub struct Form {
    pub parameters: String,
    /// The statements, unless they are written by hand.
    pub body: Option<String>,
}

/// The overloads of `method`: two if it fills a status, of which the one that ignores it comes second.
pub fn forms(table: &Table, class: &Class, method: &Method) -> Result<Vec<Form>> {
    let Some(name) = &method.function else {
        return Ok(vec![Form { parameters: method.parameters.clone().unwrap_or_default(), body: None }]);
    };
    let mut functions = table.chapters.iter().flat_map(|chapter| &chapter.functions);
    let function = functions.find(|it| it.name == *name).with_context(|| format!("there is no {name}"))?;
    let fills_status = function.parameters.iter().any(is_status_output);
    let ignoring = [false, true].into_iter().take(1 + usize::from(fills_status));
    ignoring.map(|ignores_status| form(function, class, method, ignores_status)).collect()
}

fn is_status_output(parameter: &Parameter) -> bool {
    parameter.family == Family::Status && parameter.direction == Direction::Out
}

fn form(function: &Function, class: &Class, method: &Method, ignores_status: bool) -> Result<Form> {
    let all: Vec<_> = function.parameters_of(false).collect();
    let is_object = |it: &&Parameter| it.kind == class.kind && it.direction != Direction::Out;
    let object = all.iter().position(is_object).filter(|_| !method.is_static);
    let result = match method.returns.trim() {
        "void" => None,
        returns => Some(
            all.iter()
                .position(|it| is_result(it, returns))
                .with_context(|| format!("{} has no output for {} to return", function.name, method.name))?,
        ),
    };

    let (mut declarations, mut arguments) = (Vec::new(), Vec::new());
    for (index, parameter) in all.iter().enumerate() {
        arguments.push(if Some(index) == object {
            if parameter.direction == Direction::In { "handle" } else { "&handle" }.into()
        } else if Some(index) == result {
            "&result".into()
        } else if ignores_status && is_status_output(parameter) {
            if parameter.length.is_some() { "MPI_STATUSES_IGNORE" } else { "MPI_STATUS_IGNORE" }.into()
        } else {
            declarations.push(declaration(parameter, class));
            argument(parameter, class, &all[0].name)
        });
    }
    let call = format!("check({}({}));", function.name, arguments.join(", "));
    let body = match result.map(|index| all[index]) {
        None => call,
        Some(result) if result.family == Family::Handle => {
            let null = format!("MPI_{}_NULL", result.kind.to_uppercase());
            format!("{} result = {null}; {call} return result;", c_type(result))
        }
        Some(result) => format!("{} result = 0; {call} return result;", c_type(result)),
    };
    let parameters = method.parameters.clone().unwrap_or_else(|| declarations.join(", "));
    Ok(Form { parameters, body: Some(body) })
}

fn is_result(parameter: &Parameter, returns: &str) -> bool {
    let suits = match returns {
        "bool" => parameter.kind == "bool",
        "int" | "Aint" | "Offset" => parameter.family == Family::Integer && parameter.kind != "bool",
        "void *" => parameter.family == Family::Pointer,
        _ => parameter.family == Family::Handle,
    };
    suits && parameter.direction == Direction::Out && parameter.length.is_none()
}

/// The type of one value in C.
fn c_type(parameter: &Parameter) -> String {
    match (parameter.family, parameter.widths[0].as_str()) {
        (Family::Handle | Family::Status, _) => format!("MPI_{}", camel_case(&parameter.kind)),
        (Family::Pointer, _) => "void *".into(),
        (_, "int") => "int".into(),
        (_, width) => format!("MPI_{width}"),
    }
}

/// The type of one value in C++. In a derived class, an array of its own kind holds objects of that class.
fn cxx_type(parameter: &Parameter, class: &Class) -> String {
    match parameter.family {
        Family::Handle if parameter.kind == class.kind && parameter.length.is_some() => class.name.clone(),
        Family::Handle | Family::Status => camel_case(&parameter.kind),
        _ if parameter.kind == "bool" => "bool".into(),
        _ => parameter.widths[0].clone(),
    }
}

fn constness(parameter: &Parameter) -> &'static str {
    if parameter.direction == Direction::In { "const " } else { "" }
}

fn declaration(parameter: &Parameter, class: &Class) -> String {
    let (name, constant, base) = (&parameter.name, constness(parameter), cxx_type(parameter, class));
    match parameter.family {
        Family::Pointer if parameter.kind == "pointer" => format!("void *&{name}"),
        Family::Buffer | Family::Pointer => format!("{constant}void *{name}"),
        Family::Text => format!("{constant}char *{name}"),
        _ if parameter.kind == "range" => format!("const int {name}[][3]"),
        _ if parameter.length.is_some() => format!("{constant}{base} {name}[]"),
        Family::Integer if parameter.direction == Direction::In => format!("{base} {name}"),
        _ => format!("{constant}{base} &{name}"),
    }
}

/// What C is passed. An array whose length the table does not give is as long as the `first` parameter says.
fn argument(parameter: &Parameter, class: &Class, first: &str) -> String {
    let name = &parameter.name;
    let differs = matches!(parameter.family, Family::Handle | Family::Status) || parameter.kind == "bool";
    match (parameter.family, &parameter.length) {
        (Family::Pointer, _) if parameter.kind == "pointer" => format!("&{name}"),
        (Family::Buffer | Family::Pointer, _) => format!("const_cast<void *>({name})"),
        _ if parameter.kind == "range" => format!("const_cast<int(*)[3]>({name})"),
        (_, Some(length)) if differs => {
            let length = if length.is_empty() { first } else { length };
            let (in_c, object) = (c_type(parameter), cxx_type(parameter, class));
            format!("C_array<{in_c}, {}{object}>({name}, {length}).get()", constness(parameter))
        }
        (Family::Integer, None) if parameter.direction != Direction::In => format!("&{name}"),
        // An object converts itself to its handle, or to the address of that.
        _ => name.clone(),
    }
}
