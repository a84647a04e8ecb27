//! Has the C compiler compare Tutti's declarations with libfabric's own headers.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Stdio};

use super::Library;

pub struct Structure {
    pub name: &'static str,
    /// Its size, if Tutti allocates it.
    pub whole_size: Option<usize>,
    pub fields: Vec<Field>,
}

pub struct Field {
    name: &'static str,
    offset: usize,
    size: usize,
    rust_type: &'static str,
}

impl Field {
    pub fn of<T>(name: &'static str, offset: usize) -> Self {
        let name = name.trim_start_matches("r#");
        Self { name, offset, size: size_of::<T>(), rust_type: std::any::type_name::<T>() }
    }
}

const PRELUDE: &str = "
#include <stddef.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) < FI_VERSION(1, 22)
/* What later versions add to the end of that list. */
enum { FI_OPT_MAX_MSG_SIZE = FI_OPT_XPU_TRIGGER + 3, FI_OPT_MAX_RMA_SIZE = FI_OPT_MAX_MSG_SIZE + 2,
       FI_OPT_INJECT_MSG_SIZE = FI_OPT_MAX_MSG_SIZE + 4 };
#endif
#define SAME(what) _Static_assert(what, #what)
extern void *pointer;
extern uint64_t u64;
extern int i32;
void check(void) {
";

/// A call of `function` that compiles only if it takes pointers and numbers where `rust_type` does, none of them
/// narrower, and returns as many bytes.
fn call(function: &str, rust_type: &str) -> Option<String> {
    let (parameters, result) = rust_type.split_once("fn(")?.1.split_once(')')?;
    let value = |rust_type: &str| match rust_type {
        "u64" | "usize" | "isize" => "u64",
        "i32" | "u32" => "i32",
        _ => "pointer",
    };
    let arguments: Vec<_> = parameters.split(", ").filter(|it| !it.is_empty()).map(value).collect();
    let call = format!("{function}({})", arguments.join(", "));
    Some(match result.strip_prefix(" -> ") {
        Some(result) => format!("{call}; SAME(sizeof {call} == sizeof {});\n", value(result)),
        None => format!("{call};\n"),
    })
}

fn assertions(structures: &[Structure]) -> String {
    let mut text = String::new();
    for (name, value) in super::CONSTANTS {
        writeln!(text, "SAME(FI_{name} == {value}u);").unwrap();
    }
    for Structure { name, whole_size, fields } in structures {
        whole_size.inspect(|size| writeln!(text, "SAME(sizeof(struct {name}) <= {size});").unwrap());
        for Field { name: field, offset, size, rust_type } in
            fields.iter().filter(|it| !it.name.starts_with('_'))
        {
            let member = format!("((struct {name} *)pointer)->{field}");
            writeln!(
                text,
                "SAME(offsetof(struct {name}, {field}) == {offset} && sizeof {member} == {size});"
            )
            .unwrap();
            text.extend(call(&member, rust_type));
        }
    }
    // Completions come in an array.
    writeln!(text, "SAME(sizeof(struct fi_cq_msg_entry) == {});", size_of::<super::CqEntry>()).unwrap();
    fn type_of<T>(_: fn(&Library) -> T) -> &'static str {
        std::any::type_name::<T>()
    }
    let exported = [
        call("fi_version", type_of(|it| it.version)),
        call("fi_getinfo", type_of(|it| it.getinfo)),
        call("fi_dupinfo", type_of(|it| it.dupinfo)),
        call("fi_freeinfo", type_of(|it| it.freeinfo)),
        call("fi_fabric", type_of(|it| it.fabric)),
    ];
    text + &exported.map(Option::unwrap).concat()
}

/// What the compiler objects to.
fn compile(body: &str) -> Result<(), String> {
    let options =
        "-fsyntax-only -Werror=int-conversion -Werror=conversion -Wno-sign-conversion -xc -".split(' ');
    let compiler = Command::new("cc").args(options).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut compiler = compiler.map_err(|error| error.to_string())?;
    write!(compiler.stdin.take().unwrap(), "{PRELUDE}{body}}}").unwrap();
    let output = compiler.wait_with_output().unwrap();
    output.status.success().then_some(()).ok_or_else(|| String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn the_declarations_match_the_headers() {
    if let Err(why) = compile("") {
        return tutti_workbench::report_skip("libfabric's headers", &why).unwrap();
    }
    let mut structures: Vec<_> = super::declared().into_iter().chain(super::objects::declared()).collect();
    compile(&assertions(&structures)).unwrap_or_else(|why| panic!("{why}"));

    structures[0].fields[1].offset += 8;
    assert!(compile(&assertions(&structures)).is_err(), "a wrong offset is noticed");
    for wrong in ["fn(*mut Info, u64)", "fn(u64)"] {
        assert!(compile(&call("fi_freeinfo", wrong).unwrap()).is_err(), "{wrong} is noticed");
    }
}
