//! Swapping the library changes nothing else that a program can see, and gives each name the right ABI.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tutti_harness::{
    Abi, Peer, Program, Run, Scratch, any_abi, has_abi, has_programs, mpirun, programs_folder, skip, tree,
};

use crate::vendors::{WHOAMI, can_run, conda_peers, rpath_to, with_rpath};

const INITIAL_EXEC: &str = "-ftls-model=initial-exec";

/// Compiles a program or library of this topic with no MPI.
fn cc(scratch: &Scratch, source: &str, flags: &str, name: &str) -> PathBuf {
    let compiler = Run::new("cc").arg(programs_folder().join("swapping").join(source)).words(flags);
    compiler.words("-pthread -ldl -o").arg(scratch.join(name)).run().success();
    scratch.join(name)
}

fn thread_data(scratch: &Scratch, flags: &str, name: &str) -> PathBuf {
    cc(scratch, "thread_data.c", &format!("-shared -fPIC {flags}"), name)
}

fn preloading(library: &Path) -> [String; 2] {
    ["env".into(), format!("LD_PRELOAD={}", library.display())]
}

fn linking(library: &Path) -> [String; 2] {
    ["-Wl,--no-as-needed".into(), library.display().to_string()]
}

fn exec() -> Run {
    tree().run("tutti").arg("exec")
}

/// Completes a run of `whoami`, which fails on any library but Tutti's.
#[track_caller]
fn is_one_job(run: Run, whoami: &Path) {
    run.arg(whoami).arg(tree().root()).limit(180).run().success().stdout_is("2 ranks\n").quiet();
}

/// A file of the compiler's or of the system's.
fn system_library(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(Run::new("cc").arg(format!("-print-file-name={name}")).output().unwrap().trim());
    if !path.is_absolute() {
        skip(name, "it is not installed");
    }
    path.canonicalize().ok().filter(|_| path.is_absolute())
}

#[test]
fn thread_local_data_of_any_size_and_alignment_works_and_an_rpath_still_loses() {
    let Some(peer) = conda_peers().next() else { return };
    let (scratch, program) = (Scratch::new("tls"), with_rpath(peer));
    let wrapper = scratch.script("wrapper", "export LD_LIBRARY_PATH=/nowhere\n\"$@\"\nexit $?");
    for flags in [
        format!("{INITIAL_EXEC} -DSIZE=2632"),
        format!("{INITIAL_EXEC} -DSIZE=1000000"),
        format!("{INITIAL_EXEC} -DSIZE=8 -DALIGNMENT=4096"),
        "-DSIZE=8 -DALLOCATOR".into(),
    ] {
        let library = thread_data(&scratch, &flags, "libdata.so");
        is_one_job(mpirun().ranks(2).args(preloading(&library)), &program);
        is_one_job(mpirun().ranks(2).args(preloading(&library)).arg(&wrapper), &program);
    }

    let library = thread_data(&scratch, "-DSIZE=50000", "libdata.so");
    let compiler = peer.run("mpicc").unwrap().arg("-I").arg(programs_folder()).arg(rpath_to(peer));
    let sources = [WHOAMI, "swapping/importer.c"].map(|source| programs_folder().join(source));
    compiler.args(sources).arg(library).current_dir(&scratch).run().success();
    is_one_job(mpirun().ranks(2), &scratch.join("a.out"));
}

#[test]
fn real_allocators_work_linked_and_preloaded() {
    let names = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"];
    for allocator in names.into_iter().filter_map(system_library) {
        for peer in conda_peers() {
            is_one_job(mpirun().ranks(2).args(preloading(&allocator)), &with_rpath(peer));
            let linked = Program::new(WHOAMI).flags([rpath_to(peer)]).flags(linking(&allocator));
            is_one_job(mpirun().ranks(2), &linked.build_with(peer));
        }
    }
}

#[test]
fn each_sanitizer_passes_a_correct_program_and_reports_a_fault() {
    let Some(peer) = conda_peers().next() else { return };
    for (sanitizer, report) in [
        ("address", "heap-buffer-overflow"),
        ("thread", "data race"),
        ("leak", "detected memory leaks"),
        ("undefined", "signed integer overflow"),
    ] {
        let flag = format!("-fsanitize={sanitizer}");
        // The path to the system's own runtime comes first, since conda has another.
        let runtimes = system_library("libasan.so").unwrap().parent().unwrap().display().to_string();
        let correct = Program::new(WHOAMI).flags([&flag, &format!("-Wl,-rpath,{runtimes}"), &rpath_to(peer)]);
        is_one_job(mpirun().ranks(2), &correct.build_with(peer));
        let faulty = Program::new("swapping/faults.c").flags([&flag]).build(any_abi());
        mpirun().ranks(1).arg(faulty).limit(180).run().stderr_has(report);
    }
}

#[test]
fn an_interpreter_with_much_thread_local_data_still_has_its_modules_swapped() {
    let Some(peer) = conda_peers().next() else { return };
    let scratch = Scratch::new("interpreter");
    let opener = cc(&scratch, "opener.c", "", "opener");
    let module =
        Program::new("swapping/size.c").flags(["-shared", "-fPIC", &rpath_to(peer)]).build_with(peer);
    // Nearly all of the reserve that glibc keeps for libraries that are opened later.
    let late =
        thread_data(&scratch, &format!("{INITIAL_EXEC} -DSIZE=1400 -fvisibility=hidden"), "liblate.so");
    let own = [1000, 100_000].map(|size| {
        thread_data(&scratch, &format!("{INITIAL_EXEC} -DSIZE={size}"), &format!("lib{size}.so"))
    });
    let real = ["libjemalloc.so.2", "libasan.so", "libtsan.so", "liblsan.so"].map(system_library);
    for library in own.into_iter().chain(real.into_iter().flatten()) {
        let run = mpirun().ranks(1).args(preloading(&library)).args([&opener, &late, &module]);
        run.run().success().stdout_has("none\nTutti").quiet();
    }
}

#[test]
fn a_restarted_process_sees_what_it_would_have_seen() {
    let scratch = Scratch::new("observer");
    let large = thread_data(&scratch, &format!("{INITIAL_EXEC} -DSIZE=5000"), "liblarge.so");
    let plain = cc(&scratch, "observer.c", "", "plain");
    let with_mpi = Program::new("swapping/observer.c").flags(["-Wl,--no-as-needed"]).build(any_abi());
    for program in [plain, with_mpi] {
        let script = scratch.script("script", "");
        std::fs::write(&script, format!("#!{} an option\n", program.display())).unwrap();
        let headers = Run::new("readelf").arg("-l").arg(&program).output().unwrap();
        let loader = Path::new(headers.split_once("interpreter: ").unwrap().1.split_once(']').unwrap().0);
        for command in [&[&*program][..], &[&script], &[loader, &program]] {
            let sees = |library: &Path| {
                let run = exec().env("GLIBC_TUNABLES", "glibc.malloc.perturb=1").args(preloading(library));
                let outcome = run.args(command).args(["", "two words"]).run();
                let seen = &outcome.success().quiet().stdout;
                seen.replace(&preloading(library)[1], "LD_PRELOAD")
            };
            assert_eq!(sees(&large), sees(Path::new("libm.so.6")));
        }
    }
}

#[test]
fn a_linked_profiler_stays_first_in_a_restarted_process() {
    let Some(jemalloc) = system_library("libjemalloc.so.2") else { return };
    let profiler = Program::new("developer_tools/profiler.c").flags(["-shared", "-fPIC"]).build(any_abi());
    let program = Program::new("developer_tools/profiled.c").flags(linking(&profiler)).build(any_abi());
    mpirun().ranks(2).args(preloading(&jemalloc)).arg(program).run().success().stdout_has("2 reductions");
}

#[test]
fn an_rpath_loses_under_valgrind_and_gdb() {
    let Some(peer) = conda_peers().next() else { return };
    if has_programs("valgrind", &["valgrind"]) {
        is_one_job(
            mpirun().ranks(2).words("valgrind -q --error-exitcode=9 --leak-check=full"),
            &with_rpath(peer),
        );
    }
    if let Some(jemalloc) = system_library("libjemalloc.so.2").filter(|_| has_programs("gdb", &["gdb"])) {
        let program = Program::new(WHOAMI).flags([rpath_to(peer)]).flags(linking(&jemalloc)).build_with(peer);
        let commands = ["break main", "run", "continue"].into_iter().flat_map(|command| ["-ex", command]);
        let gdb = mpirun().ranks(2).words("gdb -batch -nx").args(commands).arg("--args").arg(program);
        let outcome = gdb.arg(tree().root()).limit(180).run();
        outcome.success().stdout_has("2 ranks\n");
        for line in [", main (argc=2", "exited normally"] {
            outcome.check(outcome.stdout.matches(line).count() == 2, &format!("each rank to print {line:?}"));
        }
    }
}

#[test]
fn pythons_modules_are_swapped_under_valgrind() {
    let Some(peer) = conda_peers().next().filter(|_| has_programs("valgrind", &["valgrind"])) else { return };
    let scratch = Scratch::new("python");
    // Python itself takes many seconds to start under valgrind, and is known only by its name.
    let python = cc(&scratch, "opener.c", "", "python3");
    let module =
        Program::new("swapping/size.c").flags(["-shared", "-fPIC", &rpath_to(peer)]).build_with(peer);
    let valgrind = mpirun().ranks(1).words("valgrind -q --error-exitcode=9").args([python, module]);
    valgrind.limit(180).run().success().stdout_has("Tutti").quiet();
}

#[test]
fn plain_libmpi_has_the_abi_that_the_loader_would_have_found() {
    let scratch = Scratch::new("plain");
    let opener = cc(&scratch, "opener.c", "", "opener");
    let answer = |abi| if abi == Abi::OpenMpi { "Tutti with Open MPI's ABI\n" } else { "Tutti\n" };
    for peer in conda_peers() {
        let (folder, answer) = (peer.prefix().unwrap().join("lib"), answer(peer.abi()));
        exec().arg(&opener).arg("libmpi.so").env("LD_LIBRARY_PATH", &folder).run().stdout_is(answer).quiet();
        exec().arg(&opener).arg(folder.join("libmpi.so")).run().stdout_is(answer).quiet();
        symlink(&folder, scratch.join(peer.name())).unwrap();
        for tags in ["--disable-new-dtags", "--enable-new-dtags"] {
            let near =
                cc(&scratch, "opener.c", &format!("-Wl,{tags},-rpath,$ORIGIN/{}", peer.name()), "near");
            exec().arg(near).arg("libmpi.so").run().stdout_is(answer).quiet();
        }
    }
    // The system's own choice, or Tutti's default if it has none.
    let alone = Run::new(&opener).arg("libmpi.so").run();
    let abi = if alone.stdout.contains("Open MPI's ABI") { Abi::OpenMpi } else { Abi::Mpich };
    if has_abi("libmpi.so", abi) {
        exec().arg(&opener).arg("libmpi.so").run().stdout_is(answer(abi)).quiet();
    }
    if has_abi("libmpich.so", Abi::Mpich) {
        exec().arg(&opener).arg("libmpich.so").run().stdout_is("Tutti\n").quiet();
    }
}

#[test]
fn two_abis_in_one_process_are_named() {
    if !(can_run(Peer::Mpich4) && can_run(Peer::OpenMpi4)) {
        return;
    }
    let part = Program::new("swapping/size.c").flags(["-shared", "-fPIC"]).build_with(Peer::OpenMpi4);
    let scratch = Scratch::new("abis");
    let opened = exec().arg(cc(&scratch, "opener.c", "", "opener")).arg("libmpi.so.12").arg(&part).run();
    opened.success().stderr_has(
        "two MPI ABIs, mpich (the program asked for libmpi.so.12) and openmpi (size asked for libmpi.so.40)",
    );
    let confused = Program::new("swapping/confused.c").flags(["-ldl"]).build(Abi::Mpich);
    let failed = Run::new(confused).arg(tree().library(Abi::OpenMpi)).run();
    failed.failure().stderr_has("different MPI ABIs (mpich and openmpi)");
    let linked = Program::new("swapping/size.c").flags(linking(&part)).build_with(Peer::Mpich4);
    let Some(jemalloc) = system_library("libjemalloc.so.2") else { return };
    for before in [&[][..], &preloading(&jemalloc)] {
        let outcome = mpirun().ranks(1).args(before).arg(&linked).run();
        outcome.check(outcome.stderr.matches("two MPI ABIs").count() == 1, "one warning");
    }
}

#[test]
fn the_vendors_own_tools_work_in_a_shell_that_is_on_tutti() {
    for peer in Peer::ALL.into_iter().filter(|&peer| can_run(peer)) {
        let (tool, says) = match peer {
            Peer::OpenMpi4 | Peer::OpenMpi5 => ("ompi_info", "MCA pml"),
            Peer::Mpich4 | Peer::Mpich5 => ("mpichversion", "MPICH Version"),
            Peer::Intel => ("impi_info", "I_MPI_"),
        };
        let shell = Run::new("sh").args(["-c", r#"eval "$("$0" env)" && "$1""#]).arg(tree().bin("tutti"));
        let prefix = peer.prefix().unwrap();
        let shell = shell.envs((peer == Peer::Intel).then(|| ("LD_LIBRARY_PATH", prefix.join("lib"))));
        shell.arg(prefix.join("bin").join(tool)).env("I_MPI_ROOT", prefix).run().success().stdout_has(says);
    }
}
