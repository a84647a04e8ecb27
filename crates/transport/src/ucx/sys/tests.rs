//! Has the C++ compiler compare the declarations with UCX's headers.

use std::path::Path;

use tutti_workbench::{Peer, Run, find_program, report_skip};

use super::*;

/// `has_shape<RESULT, ARGUMENTS...>(f)` is whether the result and the arguments of `f` have those sizes.
const PRELUDE: &str = "#include <cstddef>
#include <ucp/api/ucp.h>
template <class T> constexpr size_t size = sizeof(T);
template <> constexpr size_t size<void> = 0;
template <size_t result, size_t... sizes, class R, class... A> constexpr bool has_shape(R (*)(A...)) {
    return size<R> == result && ((size<A> == sizes) && ...);
}
static_assert(has_shape<0, 8, 8, 1>(ucp_err_handler_cb_t()) && has_shape<1, 8, 8, 8, 8, 8, 8>(ucp_am_recv_callback_t()));
";

fn claims() -> Vec<String> {
    let constants = CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}"));
    let fields = FIELDS.iter().map(|(structure, field, offset, size)| {
        format!("offsetof({structure}, {field}) == {offset} && sizeof({structure}::{field}) == {size}")
    });
    let functions = FUNCTIONS.iter().map(|(name, arguments, result)| {
        let sizes: Vec<_> = [result].into_iter().chain(*arguments).map(usize::to_string).collect();
        format!("has_shape<{}>({name})", sizes.join(", "))
    });
    constants.chain(fields).chain(functions).collect()
}

fn compare_with(prefix: &Path) {
    if find_program("g++").is_none() || !prefix.join("include/ucp/api/ucp.h").exists() {
        return report_skip("UCX's headers", "g++ or libucx-dev is not installed").unwrap();
    }
    let source: String = claims().iter().map(|claim| format!("static_assert({claim});\n")).collect();
    let compiler = Run::new("g++").words("-std=c++17 -fsyntax-only -xc++ - -I").arg(prefix.join("include"));
    compiler.stdin(PRELUDE.to_owned() + &source).run().success();
}

#[test]
fn the_declarations_match_the_systems_headers() {
    compare_with(Path::new("/usr"));
}

#[test]
fn the_declarations_match_the_newest_headers() {
    match Peer::OpenMpi5.prefix() {
        Ok(prefix) => compare_with(&prefix),
        Err(why) => report_skip("the newest UCX's headers", &format!("{why:#}")).unwrap(),
    }
}
