//! Reads the table of the C++ bindings, for one vendor's layout. Its grammar is in `table/README.md`.

use anyhow::{Context, Result, bail};

use crate::{rows, split_call};

/// The table's name for the section of functions outside any class.
const FUNCTIONS: &str = "[functions]";
const CONSTANTS: &str = "[constants]";

/// A class, or with no name, the namespace itself.
#[derive(Default)]
pub struct Class {
    pub name: String,
    /// The kind of C parameter that an object stands for, such as `comm`.
    pub kind: String,
    pub base: Option<String>,
    /// The names of the virtual functions, in order.
    pub slots: Vec<String>,
    pub typedefs: Vec<String>,
    pub methods: Vec<Method>,
}

/// One row of a class.
pub struct Method {
    pub name: String,
    pub returns: String,
    /// The list as written, where it is not derived from the C function's.
    pub parameters: Option<String>,
    /// The C function that the body calls. With none, the body is written by hand.
    pub function: Option<String>,
    pub is_const: bool,
    pub is_hidden: bool,
    pub is_plain: bool,
    pub is_pure: bool,
    pub is_static: bool,
}

/// A predefined object, pointer or integer.
pub struct Constant {
    pub cxx_type: String,
    pub name: String,
    /// A constant of C, or a number.
    pub value: String,
}

/// Everything that one layout has.
#[derive(Default)]
pub struct Bindings {
    pub classes: Vec<Class>,
    pub namespace: Class,
    pub constants: Vec<Constant>,
}

impl Bindings {
    /// `layout` is `mpich` or `openmpi`.
    pub fn read(text: &str, layout: &str) -> Result<Self> {
        let (mut bindings, mut section) = (Self::default(), "");
        for (number, line) in rows(text) {
            let line = match line.split_once(": ") {
                Some(("mpich" | "openmpi", _)) if !line.starts_with(layout) => continue,
                Some(("mpich" | "openmpi", rest)) => rest,
                _ => line,
            };
            if line.starts_with('[') {
                section = line;
            }
            bindings.add(section, line, layout).with_context(|| format!("cxx.txt:{number}"))?;
        }
        Ok(bindings)
    }

    fn add(&mut self, section: &str, line: &str, layout: &str) -> Result<()> {
        match (section, line) {
            (_, FUNCTIONS | CONSTANTS) => {}
            (FUNCTIONS, _) => self.namespace.methods.push(method(line)?),
            (CONSTANTS, _) => {
                let (cxx_type, names) = line.split_once(": ").context("expected `type: names`")?;
                self.constants.extend(names.split(' ').map(|word| constant(cxx_type, word)));
            }
            _ if line == section => self.classes.push(class(line)?),
            _ => {
                let class = self.classes.last_mut().context("a row comes before the first class")?;
                match line.strip_prefix("slots ").and_then(|rest| rest.split_once(": ")) {
                    Some((own, names)) if own == layout => {
                        class.slots.extend(names.split(' ').map(Into::into))
                    }
                    Some(_) => {}
                    None if line.starts_with("typedef ") => class.typedefs.push(line.into()),
                    None => class.methods.push(method(line)?),
                }
            }
        }
        Ok(())
    }

    /// The class at the top of those that `class` derives from.
    pub fn root_of<'a>(&'a self, class: &'a Class) -> &'a Class {
        let base = self.classes.iter().find(|other| class.base.as_ref() == Some(&other.name));
        base.map_or(class, |base| self.root_of(base))
    }
}

fn class(line: &str) -> Result<Class> {
    let (name, kind, base) = match line.trim_matches(['[', ']']).split(' ').collect::<Vec<_>>()[..] {
        [name, kind] => (name, kind, None),
        [name, kind, "<", base] => (name, kind, Some(base.into())),
        _ => bail!("unknown section {line}"),
    };
    Ok(Class { name: name.into(), kind: kind.into(), base, ..Class::default() })
}

fn constant(cxx_type: &str, word: &str) -> Constant {
    let (name, value) = word.split_once('=').map_or((word, format!("MPI_{word}")), |it| (it.0, it.1.into()));
    Constant { cxx_type: cxx_type.into(), name: name.into(), value }
}

fn method(line: &str) -> Result<Method> {
    let (mut declaration, function) = line.split_once(" = ").map_or((line, None), |it| (it.0, Some(it.1)));
    let [is_plain, is_hidden, is_static] = ["plain ", "hidden ", "static "]
        .map(|word| declaration.strip_prefix(word).inspect(|rest| declaration = rest).is_some());
    let is_const = declaration.strip_suffix(" const").inspect(|rest| declaration = rest).is_some();
    let (head, parameters) =
        split_call(declaration).map_or((declaration, None), |it| (it.0, Some(it.1.into())));
    let (returns, name) =
        head.split_at(head.rfind([' ', '*', '&']).context("expected a type and a name")? + 1);
    if function.is_none() && parameters.is_none() {
        bail!("{name} needs its parameters, or a C function to take them from");
    }
    Ok(Method {
        name: name.into(),
        returns: returns.into(),
        parameters,
        function: function.filter(|&name| name != "0").map(Into::into),
        is_pure: function == Some("0"),
        is_const,
        is_hidden,
        is_plain,
        is_static,
    })
}
