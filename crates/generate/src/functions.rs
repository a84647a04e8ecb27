//! Reads the table of functions, whose grammar is in `table/README.md`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::roles::Role;
use crate::{rows, split_call, split_list};

const HANDLES: &[&str] = &[
    "comm",
    "datatype",
    "errhandler",
    "file",
    "group",
    "info",
    "message",
    "op",
    "request",
    "session",
    "win",
];
const FLAGS: &[&str] = &[
    "address-only",
    "after-fork",
    "any-thread",
    "asynchronous",
    "c-only",
    "deprecated",
    "file-errors",
    "hot",
    "intent-in",
    "keeps-blanks",
    "lends",
    "narrow-state",
    "no-f08",
    "no-intent",
    "persistent",
    "removed",
    "signals",
    "state-by-address",
    "synchronizing",
    "tool",
    "vendor",
];
const WIDTHS: &[&str] = &["int", "Fint", "Aint", "Count", "Offset", "Partition"];
/// The integers that have a meaning, with the error class of a bad value.
const ROLES: &[(&str, &str)] = &[
    ("amode", "Amode"),
    ("assert", "Assert"),
    ("bool", "Arg"),
    ("count", "Count"),
    ("dims", "Dims"),
    ("disp", "Disp"),
    ("index", "Arg"),
    ("keyval", "Keyval"),
    ("length", "Count"),
    ("locktype", "Locktype"),
    ("range", "Arg"),
    ("rank", "Rank"),
    ("root", "Root"),
    ("size", "Size"),
    ("tag", "Tag"),
    ("weight", "Arg"),
];

/// The functions of one file.
pub struct Chapter {
    /// The name of the file, and of the module that holds the logic.
    pub name: String,
    /// Its functions.
    pub functions: Vec<Function>,
}

/// One MPI function, with its large-count form if it has one.
#[derive(Debug)]
pub struct Function {
    /// The name in C.
    pub name: String,
    /// The parameters in C.
    pub parameters: Vec<Parameter>,
    /// Whether `...` follows them.
    pub variadic: bool,
    /// What it returns in place of an error code.
    pub returns: Option<Parameter>,
    /// What it does, if `--check` or `--profile` must know.
    pub role: Option<Role>,
    /// The kind of handle that it is about, for logic that serves several kinds.
    pub subject: Option<String>,
    /// Its flags, such as `hot`.
    pub flags: Vec<String>,
    /// The Rust function behind it, where that has another name.
    pub logic: Option<String>,
}

/// Which way a parameter's value goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// In, by value or as a constant array.
    In,
    /// In, through a pointer to one constant value.
    Ref,
    /// In, though C does not say `const`.
    Mut,
    /// Out.
    Out,
    /// Both ways.
    InOut,
}

/// How a kind is represented.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// An integer of the parameter's width.
    Integer,
    /// A `double`, which is only ever returned.
    Double,
    /// The handle of an MPI object.
    Handle,
    /// A user buffer or function, which is an address whichever way the data goes.
    Buffer,
    /// An address that is itself the value.
    Pointer,
    /// A string.
    Text,
    /// An array of strings.
    Texts,
    /// A status in any language's layout, or an array of them.
    Status,
}

/// One parameter.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// The standard's name for it.
    pub name: String,
    /// Which way it goes.
    pub direction: Direction,
    /// Its kind, such as `rank` or `comm`. A plain integer is `int` whatever its width.
    pub kind: String,
    /// How the kind is represented.
    pub family: Family,
    /// What follows the kind in parentheses.
    pub details: Vec<String>,
    /// An integer's C type without `MPI_`, or a callback's, in the ordinary and in the large-count form.
    pub widths: [String; 2],
    /// For an array, the parameter that holds its length, or an empty string.
    pub length: Option<String>,
    /// Whether only the large-count form has it.
    pub large_only: bool,
}

impl Function {
    /// Whether the table gives it `flag`.
    pub fn is(&self, flag: &str) -> bool {
        assert!(FLAGS.contains(&flag), "the table has no flag `{flag}`");
        self.flags.iter().any(|own| own == flag)
    }

    /// The name of each form, and whether it is the large-count one.
    pub fn forms(&self) -> impl Iterator<Item = (String, bool)> {
        let large = self.parameters.iter().any(|parameter| parameter.widths[0] != parameter.widths[1]);
        [(self.name.clone(), false)].into_iter().chain(large.then(|| (format!("{}_c", self.name), true)))
    }

    /// The parameters of one form.
    pub fn parameters_of(&self, large: bool) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(move |parameter| large || !parameter.large_only)
    }

    pub(crate) fn parse(line: &str) -> Result<Self> {
        let (name, list, rest) = split_call(line).context("expected `name(parameters)`")?;
        let mut list = split_list(list);
        let variadic = list.pop_if(|last| *last == "...").is_some();
        let parameters = list.into_iter().map(Parameter::parse).collect::<Result<_>>()?;
        let mut function = Self {
            name: name.into(),
            parameters,
            variadic,
            returns: None,
            role: None,
            subject: None,
            flags: Vec::new(),
            logic: None,
        };
        let mut words = rest.split_whitespace();
        while let Some(word) = words.next() {
            let mut next = || words.next().with_context(|| format!("nothing follows `{word}`"));
            match word {
                "->" => function.returns = Some(Parameter::parse(&format!("result: {}", next()?))?),
                "=" => function.logic = Some(next()?.into()),
                _ if FLAGS.contains(&word) => function.flags.push(word.into()),
                _ if let Some(("subject", kind, "")) = split_call(word) => {
                    ensure!(HANDLES.contains(&kind), "the subject `{kind}` is not a kind of handle");
                    function.subject = Some(kind.into());
                }
                _ => {
                    let role = Role::parse(word).with_context(|| format!("unknown flag or role `{word}`"))?;
                    ensure!(function.role.replace(role).is_none(), "`{word}` is a second role");
                }
            }
        }
        let is_collective = matches!(function.role, Some(Role::Collective(_)));
        ensure!(is_collective || !function.is("synchronizing"), "only a `collective` can be `synchronizing`");
        Ok(function)
    }
}

impl Parameter {
    /// Whether C passes the address of the value, or of an array of values.
    pub fn is_indirect(&self) -> bool {
        let by_value = matches!(self.family, Family::Buffer | Family::Text | Family::Status);
        !by_value && (self.length.is_some() || !matches!(self.direction, Direction::In | Direction::Mut))
    }

    /// The error class of a bad value, as the engine names it.
    pub fn class(&self) -> String {
        match self.kind.as_str() {
            "datatype" => "Type".into(),
            "message" => "Request".into(),
            "buffer" => "Buffer".into(),
            kind if self.family == Family::Handle => crate::camel_case(kind),
            kind => ROLES.iter().find(|role| role.0 == kind).map_or("Arg", |role| role.1).into(),
        }
    }

    fn parse(text: &str) -> Result<Self> {
        let (name, rest) = text.split_once(": ").with_context(|| format!("`{text}` is not `name: kind`"))?;
        let (direction, rest) = match rest.split_once(' ') {
            Some(("ref", rest)) => (Direction::Ref, rest),
            Some(("mut", rest)) => (Direction::Mut, rest),
            Some(("out", rest)) => (Direction::Out, rest),
            Some(("inout", rest)) => (Direction::InOut, rest),
            _ => (Direction::In, rest),
        };
        let large_only = rest.ends_with(" large-only");
        let rest = rest.trim_end_matches(" large-only");
        let (rest, length) = match rest.split_once('[') {
            Some((rest, length)) => (rest, Some(length.trim_end_matches(']').to_owned())),
            None => (rest, None),
        };
        let (kind, details, suffix) = split_call(rest).unwrap_or((rest, "", ""));
        let is_width = |text: &str| text.split('/').all(|width| WIDTHS.contains(&width));
        let (kind, width) = match kind.split_once(" as ") {
            Some((kind, width)) => {
                ensure!(is_width(width), "`{name}` has the unknown width `{width}`");
                (kind, width.to_owned())
            }
            None if is_width(kind) => ("int", kind.into()),
            None if kind == "count" => (kind, "int/Count".into()),
            None if kind.starts_with("T_") => (kind, kind.into()),
            None if kind == "callback" && suffix == "/c" => (kind, format!("{details}/{details}_c")),
            None if kind == "callback" => (kind, details.into()),
            None => (kind, "int".into()),
        };
        let family = match kind {
            "double" => Family::Double,
            "buffer" | "callback" => Family::Buffer,
            "pointer" | "attribute" | "attribute32" => Family::Pointer,
            "string" => Family::Text,
            "strings" => Family::Texts,
            "status" | "fstatus" | "f08status" => Family::Status,
            _ if HANDLES.contains(&kind) => Family::Handle,
            _ if kind == "int" || kind.starts_with("T_") || ROLES.iter().any(|role| role.0 == kind) => {
                Family::Integer
            }
            _ => bail!("`{name}` has the unknown kind `{kind}`"),
        };
        let widths = <[&str; 2]>::from(width.split_once('/').unwrap_or((&width, &width))).map(String::from);
        let details = split_list(details).into_iter().map(String::from).collect();
        let (name, kind) = (name.into(), kind.into());
        Ok(Self { name, direction, kind, family, details, widths, length, large_only })
    }
}

/// Reads every chapter in `folder`, in the order of their names.
pub(crate) fn read(folder: &Path) -> Result<Vec<Chapter>> {
    let mut chapters = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))? {
        let path = entry?.path();
        let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".mpi")) else {
            continue;
        };
        let functions = rows(&fs::read_to_string(&path)?)
            .map(|(number, line)| Function::parse(line).with_context(|| format!("{name}.mpi:{number}")))
            .collect::<Result<_>>()?;
        chapters.push(Chapter { name: name.into(), functions });
    }
    chapters.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(chapters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_role_is_refused() {
        for (words, cause) in [
            ("collective(ring)", "unknown flag or role `collective(ring)`"),
            ("transfer probe", "`probe` is a second role"),
            ("transfer synchronizing", "only a `collective` can be `synchronizing`"),
            ("subject(rank)", "the subject `rank` is not a kind of handle"),
        ] {
            assert_eq!(Function::parse(&format!("MPI_Call() {words}")).unwrap_err().to_string(), cause);
        }
    }
}
