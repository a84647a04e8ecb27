//! The rules of file systems that a test cannot mount, on a mock of each.

use tutti_harness::{Program, Rig, Run, Scratch, any_abi, compile, mpirun};

/// Adds the program, on the mock of `filesystem`, to a run of `mpirun`.
fn on(filesystem: &str, job: Run, hints: &str) -> Run {
    let mock = Program::new("files/mock_filesystem.c").flags(["-shared", "-fPIC", "-ldl"]).build(any_abi());
    let settings = [format!("LD_PRELOAD={}", mock.display()), format!("MOCK_FILESYSTEM={filesystem}")];
    job.arg("env").args(settings).arg(compile("files/rules.c", any_abi())).words(hints)
}

#[track_caller]
fn prints(job: Run, text: &str) {
    let folder = Scratch::new("filesystem");
    job.current_dir(&folder).run().success().stdout_has(text);
}

#[test]
fn lustre_gets_its_stripes_from_the_hints_and_says_what_it_made_of_them() {
    for (hints, unit, factor) in [
        ("", 1 << 20, 1),
        ("striping_unit 131072 striping_factor 4", 131_072, 4),
        ("striping_factor -1", 1 << 20, 8),
        ("striping_factor 70000", 1 << 20, 8),
        ("striping_unit 1000 striping_factor 2", 1 << 20, 2),
        ("striping_factor 2 romio_lustre_start_iodevice 99", 1 << 20, 1),
    ] {
        prints(
            on("lustre", mpirun().ranks(2), hints),
            &format!("striping_unit={unit} striping_factor={factor} "),
        );
    }
}

#[test]
fn hints_that_were_not_applied_are_not_reported() {
    let hints = "striping_unit 131072 striping_factor 2 cb_nodes 50 romio_ds_write enable";
    let folder = Scratch::new("filesystem");
    let job = on("beegfs", mpirun().ranks(2), hints).current_dir(&folder);
    job.run().success().stdout_is("cb_nodes=2 romio_ds_write=disable atomic mode works\n");
}

#[test]
fn only_atomic_mode_needs_locks_on_an_unknown_file_system() {
    prints(on("no-locks", mpirun().ranks(2), "romio_ds_write enable"), "an atomic write fails");
}

#[test]
fn atomic_mode_across_nodes_needs_locks_that_all_of_them_see() {
    if !Rig::Hosts.is_available() {
        return;
    }
    let (cluster, folder) = (Rig::Hosts.start(), Scratch::new("filesystem"));
    for (filesystem, verdict) in [
        ("beegfs", "is refused"),
        ("beegfs-global", "works"),
        ("no-locks", "is refused"),
        ("local-locks", "is refused"),
        ("global-locks", "works"),
    ] {
        let job = on(filesystem, mpirun().words("-n 3 --host a:2,b:1"), "").current_dir(&folder);
        cluster.enter(job).run().success().stdout_has(&format!("atomic mode {verdict}"));
    }
}
