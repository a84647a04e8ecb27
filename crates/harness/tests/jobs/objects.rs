//! The C interface's local objects: attributes, info, datatypes, groups, operations and the environment.

use tutti_harness::{PASSED, any_abi, compile, mpirun, passes};

#[test]
fn attributes_and_names() {
    passes("objects/attributes.c", &[2]);
}

#[test]
fn datatypes_and_packing() {
    passes("objects/datatypes.c", &[1]);
}

#[test]
fn groups_and_communicators() {
    passes("objects/groups.c", &[4]);
}

#[test]
fn environment_info_and_conversions() {
    passes("objects/environment.c", &[1]);
}

#[test]
fn objects_outlive_their_handles_while_calls_use_them() {
    let program = compile("objects/freed_in_use.c", any_abi());
    for arguments in ["", "single"] {
        let run = mpirun().ranks(2).arg(&program).words(arguments);
        let run = run.env("MALLOC_PERTURB_", "165").env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
        run.run().success().stdout_is(PASSED);
    }
}
