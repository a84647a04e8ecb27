//! Binaries that other MPIs built run unmodified on Tutti.

use std::path::{Path, PathBuf};

use tutti_harness::{
    Abi, PASSED, Peer, Program, Run, Scratch, abis, any_abi, compile, has_abi, has_peer, has_programs,
    mpirun, tree,
};

pub const WHOAMI: &str = "install/whoami.c";

pub fn can_run(peer: Peer) -> bool {
    has_abi(peer.name(), peer.abi()) && has_peer(peer)
}

/// conda-forge's MPIs, if they can be run.
pub fn conda_peers() -> impl Iterator<Item = Peer> {
    [Peer::Mpich5, Peer::OpenMpi5].into_iter().filter(|&peer| can_run(peer))
}

/// The flag to link as conda does: with a `DT_RPATH`, which the loader searches before `LD_LIBRARY_PATH`.
pub fn rpath_to(peer: Peer) -> String {
    format!("-Wl,--disable-new-dtags,-rpath,{}/lib", peer.prefix().unwrap().display())
}

pub fn with_rpath(peer: Peer) -> PathBuf {
    let program = Program::new(WHOAMI).flags([rpath_to(peer)]).build_with(peer);
    Run::new("readelf").arg("-d").arg(&program).run().stdout_has("(RPATH)");
    program
}

#[track_caller]
fn runs_on_tutti(command: &[&Path]) {
    mpirun().ranks(3).args(command).arg(tree().root()).run().success().stdout_is("3 ranks\n").quiet();
}

#[test]
fn each_vendors_binary_runs() {
    for peer in Peer::ALL.into_iter().filter(|&peer| can_run(peer)) {
        runs_on_tutti(&[&Program::new(WHOAMI).build_with(peer)]);
    }
}

#[test]
fn what_open_mpis_header_makes_cxx_programs_import_works() {
    if can_run(Peer::OpenMpi4) {
        let program =
            Program::new("install/inline_bindings.cpp").flags(["-Wl,-z,now"]).build_with(Peer::OpenMpi4);
        mpirun().ranks(3).arg(program).run().success().stdout_is("3 30 freed\n").quiet();
    }
}

#[test]
fn a_binary_of_mpichs_standard_abi_wrapper_runs() {
    if has_abi("mpicc_abi", Abi::Standard) && has_peer(Peer::Mpich5) {
        runs_on_tutti(&[&Program::new(WHOAMI).wrapper("mpicc_abi").build_with(Peer::Mpich5)]);
    }
}

#[test]
fn an_rpath_loses_also_behind_a_script_that_resets_the_library_path() {
    let scratch = Scratch::new("wrapper");
    let script = scratch.script("wrapper", "export LD_LIBRARY_PATH=/nowhere\n\"$@\"");
    for peer in conda_peers() {
        let program = with_rpath(peer);
        runs_on_tutti(&[&program]);
        runs_on_tutti(&[&script, &program]);
    }
}

#[test]
fn binaries_of_different_mpis_make_one_job() {
    let theirs = [Peer::OpenMpi4, Peer::Mpich4].into_iter().filter(|&peer| can_run(peer));
    let mut programs: Vec<_> = theirs.map(|peer| Program::new(WHOAMI).build_with(peer)).collect();
    programs.extend(abis().into_iter().map(|abi| compile(WHOAMI, abi)));
    let mut job = mpirun();
    for (index, program) in programs.iter().enumerate() {
        job = job.args((index > 0).then_some(":")).ranks(1).arg(program).arg(tree().root());
    }
    job.run().success().stdout_is(&format!("{} ranks\n", programs.len()));
}

#[test]
fn exec_and_env_swap_the_library_with_no_launcher() {
    if !can_run(Peer::Mpich5) {
        return;
    }
    let (program, root) = (with_rpath(Peer::Mpich5), tree().root());
    Run::new(&program).arg(root).env("UCX_TLS", "self").run().failure().stderr_has("the library is MPICH");
    tree().run("tutti").arg("exec").arg(&program).arg(root).run().success().stdout_is("1 ranks\n");
    let shell = Run::new("sh").args(["-c", r#"eval "$("$0" env)" && "$1" "$2" && mpirun -n 2 "$1" "$2""#]);
    shell.arg(tree().bin("tutti")).arg(&program).arg(root).run().success().stdout_is("1 ranks\n2 ranks\n");
}

#[test]
fn exec_names_a_missing_program() {
    tree().run("tutti").args(["exec", "./absent"]).run().code(127).stderr_has("./absent");
}

#[test]
fn plain_libmpi_is_the_abi_already_loaded() {
    for abi in abis() {
        let program = Program::new("install/plain_name.c").flags(["-ldl"]).build(abi);
        mpirun().ranks(1).arg(program).run().success().stdout_is(PASSED);
    }
}

#[test]
fn a_container_runtime_does_not_pass_the_loader_module_on() {
    let scratch = Scratch::new("runtime");
    std::os::unix::fs::symlink("/bin/sh", scratch.join("apptainer")).unwrap();
    let passes_it_on = |shell: &Path| {
        let outcome = tree().run("tutti").arg("exec").arg(shell).args(["-c", "env"]).run();
        outcome.success().quiet().stdout.contains("libtutti_redirect.so")
    };
    assert!(passes_it_on(Path::new("/bin/sh")));
    assert!(!passes_it_on(&scratch.join("apptainer")));
}

#[test]
fn valgrind_reports_nothing_in_a_correct_program() {
    if has_programs("valgrind", &["valgrind"]) {
        let valgrind = mpirun().ranks(2).words("valgrind -q --error-exitcode=9 --leak-check=full");
        valgrind.arg(compile(WHOAMI, any_abi())).arg(tree().root()).limit(120).run().success().quiet();
    }
}
