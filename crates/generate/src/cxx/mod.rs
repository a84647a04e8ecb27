//! Writes the header and the library of the C++ bindings, from `table/cxx.txt` and the files in `cxx/`.
//!
//! The header has only declarations, so a program that does not use the bindings imports nothing of them.

mod forms;
mod table;

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::constants::Abi;
use crate::{Table, camel_case};
use forms::{Form, forms};
use table::{Bindings, Class, Constant, Method};

/// The files that a tree has of the bindings, for one ABI.
pub struct Sources {
    /// `mpicxx.h`, which `mpi.h` includes.
    pub header: String,
    /// The whole library.
    pub library: String,
}

/// Reads the bindings of the repository at `root`, and writes them for `abi`.
pub fn sources(root: &Path, table: &Table, abi: Abi) -> Result<Sources> {
    let read = |name: &str| {
        let path = root.join("crates/generate").join(name);
        std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    };
    let layout = if abi == Abi::Mpich { "mpich" } else { "openmpi" };
    let mut bindings = Bindings::read(&read("table/cxx.txt")?, layout)?;
    let mut in_c = table.constants.sections.iter().flat_map(|section| &section.rows);
    let absent: Vec<_> = in_c.by_ref().filter(|row| row.value(abi).is_none()).map(|row| &row.name).collect();
    bindings.constants.retain(|constant| !absent.contains(&&constant.value));

    let mut writer =
        Writer { table, bindings: &bindings, abi, header: String::new(), library: String::new() };
    bindings.classes.iter().try_for_each(|class| writer.class(class))?;
    bindings
        .namespace
        .methods
        .iter()
        .try_for_each(|method| writer.method(&bindings.namespace, method, false))?;
    bindings.constants.iter().for_each(|constant| writer.constant(constant));

    let banner = format!("/* Tutti's C++ bindings of MPI 2.2, for the {} ABI. */\n", abi.name());
    let mut library =
        format!("{banner}{}\nnamespace MPI {{\n{}}}\n", read("cxx/support.cpp")?, writer.library);
    for name in ["methods", "errors", "callbacks", layout] {
        library += &format!("\n{}", read(&format!("cxx/{name}.cpp"))?);
    }
    let fixed = [read("cxx/prologue.h")?, read("cxx/declarations.h")?];
    Ok(Sources { header: banner + &writer.whole_header(&fixed), library })
}

struct Writer<'a> {
    table: &'a Table,
    bindings: &'a Bindings,
    abi: Abi,
    header: String,
    library: String,
}

impl Writer<'_> {
    fn whole_header(&self, [prologue, declarations]: &[String; 2]) -> String {
        let classes = self.bindings.classes.iter().map(|class| &class.name);
        let names: Vec<_> =
            classes.clone().chain(self.bindings.constants.iter().map(|it| &it.name)).collect();
        let mut out =
            String::from("#ifndef TUTTI_MPICXX_H\n#define TUTTI_MPICXX_H\n\n#include \"mpi.h\"\n\n");
        match self.abi {
            Abi::Mpich => out += "#define TUTTI_CXX_MPICH_LAYOUT\n\n",
            Abi::OpenMpi => out += "#define TUTTI_CXX_OPENMPI_ABI\n\n",
            Abi::Standard => {}
        }
        emit!(out, "extern \"C++\" {{\n{prologue}");
        emit!(out, "/* A program may have macros with these names, such as REAL, ROOT or X11's Status. */");
        names.iter().for_each(|name| emit!(out, "#pragma push_macro(\"{name}\")\n#undef {name}"));
        emit!(out, "\n#pragma GCC visibility push(default)\nnamespace MPI {{\n");
        classes.for_each(|name| emit!(out, "class {name};"));
        emit!(out, "\n{declarations}\n{}\n}}\n#pragma GCC visibility pop\n", self.header);
        names.iter().for_each(|name| emit!(out, "#pragma pop_macro(\"{name}\")"));
        out + "}\n\n#endif\n"
    }

    fn class(&mut self, class: &Class) -> Result<()> {
        let base = class.base.as_ref().map(|base| format!(" : public {base}")).unwrap_or_default();
        emit!(self.header, "class {}{base} {{\npublic:", class.name);
        self.construction(class);
        class.typedefs.iter().for_each(|typedef| emit!(self.header, "    {typedef};"));
        let is_in = |slot: &String, method: &Method| method.name == *slot && !method.is_plain;
        for slot in &class.slots {
            let mut overloads = class.methods.iter().filter(|method| is_in(slot, method)).peekable();
            ensure!(overloads.peek().is_some(), "{} has a slot for {slot}, but no such row", class.name);
            overloads.try_for_each(|method| self.method(class, method, true))?;
        }
        for method in
            class.methods.iter().filter(|method| !class.slots.iter().any(|slot| is_in(slot, method)))
        {
            self.method(class, method, false)?;
        }
        if class.base.is_none() {
            emit!(self.header, "\nprotected:\n    mutable MPI_{} handle;", camel_case(&class.kind));
        }
        emit!(self.header, "}};\n");
        Ok(())
    }

    /// Constructors, the destructor, conversions and comparisons. Any class converts from the others of its family.
    fn construction(&mut self, class: &Class) {
        let (name, root) = (&class.name, &self.bindings.root_of(class).name);
        let handle = format!("MPI_{}", camel_case(&class.kind));
        let is_status = class.kind == "status";
        let null = if is_status { format!("{handle}()") } else { format!("{}_NULL", handle.to_uppercase()) };
        let mut constructors = vec![(String::new(), null), (format!("{handle} c_handle"), "c_handle".into())];
        for source in if name == root { vec![name] } else { vec![name, root] } {
            constructors.push((format!("const {source} &other"), format!("static_cast<{handle}>(other)")));
        }
        for (parameter, value) in constructors {
            emit!(self.header, "    {name}({parameter});");
            // A binary's own inline constructor of a base class would reject some handles.
            match &class.base {
                Some(_) => emit!(self.library, "{name}::{name}({parameter}) {{ handle = {value}; }}"),
                None => emit!(self.library, "{name}::{name}({parameter}) : handle({value}) {{}}"),
            }
        }
        emit!(self.header, "    virtual ~{name}();");
        emit!(self.library, "{name}::~{name}() {{}}");
        emit!(
            self.header,
            "    {name} &operator=(const {name} &other) {{ handle = other.handle; return *this; }}"
        );
        emit!(
            self.header,
            "    {name} &operator=(const {handle} &other) {{ handle = other; return *this; }}"
        );
        if name != root {
            let assignment = format!("handle = static_cast<{handle}>(other); return *this;");
            emit!(self.header, "    {name} &operator=(const {root} &other) {{ {assignment} }}");
            return;
        }
        emit!(self.header, "    operator {handle}() const {{ return handle; }}");
        emit!(self.header, "    operator {handle} *() {{ return &handle; }}");
        for operator in ["==", "!="].into_iter().filter(|_| !is_status) {
            for (other, value) in
                [(format!("const {name} &other"), "other.handle"), (handle.clone() + " other", "other")]
            {
                emit!(
                    self.header,
                    "    bool operator{operator}({other}) const {{ return handle {operator} {value}; }}"
                );
            }
        }
    }

    fn method(&mut self, class: &Class, method: &Method, is_virtual: bool) -> Result<()> {
        for form in forms(self.table, class, method)? {
            self.form(class, method, &form, is_virtual, method.is_hidden);
            // In Debian's MPICH an offset is a `long`, which gives these functions other symbols.
            if self.abi == Abi::Mpich && form.parameters.contains("Offset ") {
                let parameters = form.parameters.replace("Offset ", "long ");
                let body = form.body.map(|body| body.replace("&disp", "reinterpret_cast<Offset *>(&disp)"));
                self.form(class, method, &Form { parameters, body }, false, true);
            }
        }
        Ok(())
    }

    fn form(&mut self, class: &Class, method: &Method, form: &Form, is_virtual: bool, is_hidden: bool) {
        let when = |condition: bool, text: &'static str| if condition { text } else { "" };
        let is_member = !class.name.is_empty();
        let Method { name, returns, .. } = method;
        let signature = format!("{name}({}){}", form.parameters, when(method.is_const, " const"));
        let prefix =
            [when(is_member, "    "), when(is_virtual, "virtual "), when(method.is_static, "static ")];
        let declaration = format!("{}{returns}{signature}{};", prefix.concat(), when(method.is_pure, " = 0"));
        match is_hidden {
            true => emit!(self.header, "#ifdef TUTTI_CXX_LIBRARY\n{declaration}\n#endif"),
            false => emit!(self.header, "{declaration}"),
        }
        if let Some(body) = &form.body {
            emit!(self.library, "{returns}{}{}{signature} {{ {body} }}", class.name, when(is_member, "::"));
        }
    }

    fn constant(&mut self, Constant { cxx_type, name, value }: &Constant) {
        if matches!(cxx_type.as_str(), "int" | "Offset") {
            return emit!(self.header, "TUTTI_CXX_CONSTANT {cxx_type} {name} = {value};");
        }
        emit!(self.header, "extern {cxx_type} {name};");
        match cxx_type.strip_suffix("const") {
            Some(pointer) => emit!(self.library, "{cxx_type} {name} = ({pointer}){value};"),
            None => emit!(self.library, "{cxx_type} {name}({value});"),
        }
    }
}
