//! `tutti doctor`.

use std::os::unix::fs::symlink;

use tutti_harness::{Abi, Rig, Run, Scratch, abis, compile, has_abi, has_programs, programs_folder, tree};

use crate::deadlocks::snapshot;
use crate::profile::query;

fn doctor() -> Run {
    tree().run("tutti").arg("doctor")
}

#[test]
fn it_covers_the_host_and_names_each_abi() {
    let outcome = doctor().run();
    for topic in ["launcher", "hosts", "cores", "shared memory", "copy method", "fabric", "TCP", "open files"]
    {
        outcome.success().stdout_has(&format!(" {topic} "));
    }
    for abi in abis() {
        let outcome = doctor().arg(compile("p2p/basics.c", abi)).run();
        outcome.success().stdout_has(&format!("ABI           {abi}\n")).stdout_has("none is missing");
    }
}

#[test]
fn a_missing_symbol_an_old_abi_and_a_lost_library_come_with_fixes() {
    if !has_abi("doctor", Abi::Mpich) {
        return;
    }
    let (scratch, source) = (Scratch::new("doctor"), programs_folder().join("diagnosis/private.c"));
    let cc =
        |words: &str| Run::new("cc").arg(&source).words(words).current_dir(&scratch).run().success().status;
    let mut text = String::new();
    for library in ["libmpi.so.12", "libmpi.so.20", "libgone.so.1"] {
        cc(&format!("-DLIBRARY -shared -fPIC -Wl,-soname,{library} -o {library}"));
        cc(&format!("-o solver {library}"));
        let report = doctor().arg("./solver").current_dir(&scratch).run().code(1).stdout.clone();
        let lines = report.lines().skip_while(|line| line.split_whitespace().nth(1) != Some("program"));
        text.extend(lines.take_while(|line| !line.is_empty()).chain([""]).map(|line| format!("{line}\n")));
    }
    snapshot("doctor", &text.replace(&scratch.canonicalize().unwrap().display().to_string(), "."));
    doctor().arg(scratch.join("nothing")).run().code(1).stdout_has("It cannot be read");
    doctor()
        .arg(scratch.write("notes", "text"))
        .run()
        .code(1)
        .stdout_has("neither a 64-bit ELF file nor a script");
}

#[test]
fn names_that_lead_to_one_file_are_found_and_copied_variables_are_needed() {
    if !has_abi("doctor", Abi::Mpich) {
        return;
    }
    let scratch = Scratch::new("aliases");
    let cc = |source: &str, words: &str| {
        Run::new("cc")
            .words("-xc - -xnone")
            .words(words)
            .stdin(source)
            .current_dir(&scratch)
            .run()
            .success()
            .status
    };
    // As conda's BLAS: programs are linked with three libraries, and run with three links to a fourth.
    let names = ["libblas.so.3", "libcblas.so.3", "liblapack.so.3"];
    for name in names.into_iter().chain(["libopenblas.so.0"]) {
        cc("int shared_by_all;", &format!("-shared -Wl,-soname,{name} -o {name}"));
    }
    cc("int MPIR_Variable, vendors_variable;", "-shared -Wl,-soname,libmpi.so.12 -o libmpi.so.12");
    cc(
        "extern int MPIR_Variable, vendors_variable, shared_by_all;
         int main(void) { return MPIR_Variable + vendors_variable + shared_by_all; }",
        &format!(
            "-no-pie -fno-pic -o solver -Wl,--no-as-needed,-rpath,$ORIGIN libmpi.so.12 {}",
            names.join(" ")
        ),
    );
    for name in names {
        std::fs::remove_file(scratch.join(name)).unwrap();
        symlink("libopenblas.so.0", scratch.join(name)).unwrap();
    }
    std::fs::create_dir(scratch.join("bin")).unwrap();
    symlink("../solver", scratch.join("bin/solver")).unwrap();
    doctor()
        .arg(scratch.join("bin/solver"))
        .run()
        .code(1)
        .stdout_has("The loader finds its libraries.")
        .stdout_has("Tutti does not have MPIR_Variable (for solver), vendors_variable (for solver).");
}

#[test]
fn limits_settings_and_launchers_are_judged() {
    let limited = Run::new("sh").args(["-c", r#"ulimit -n 32; exec "$@""#, "sh"]);
    doctor()
        .under(limited)
        .run()
        .success()
        .stdout_has("warning  open files    at most 32")
        .stdout_has("ulimit -Hn");
    doctor().words("--mca smsc none").run().success().stdout_has("two copies");
    doctor().words("--mca btl_sm_eager_limit much").run().code(1).stdout_has("error    settings");
    doctor()
        .words("--mca btl ofi,self --mca btl_ofi_library /no/libfabric.so")
        .run()
        .code(1)
        .stdout_has("error    fabric");
    doctor().env("SLURM_STEP_NUM_TASKS", "4").run().code(1).stdout_has("Fix: Pass --mpi=pmi2");
    let launched = tree().run("mpirun").ranks(1).arg(tree().bin("tutti")).arg("doctor").run();
    launched.success().stdout_has("launcher      Tutti's mpirun\n");
    if Rig::Loopback.is_available() {
        doctor().under(Rig::Loopback.command()).run().success().stdout_has("within this host only");
    }
}

#[test]
fn the_json_has_a_fix_for_each_problem() {
    if has_programs("doctor", &["python3"]) {
        let scratch = Scratch::new("json");
        let path =
            scratch.write("report.json", &doctor().args(["--json", "no \"such\" file"]).run().code(1).stdout);
        assert_eq!(query(&path, "it['version'], it['ok'], it['items'][-1]['status']"), "1 False error");
        assert_eq!(
            query(&path, "all((i['fix'] is None) == (i['status'] == 'ok') for i in it['items'])"),
            "True"
        );
    }
}
