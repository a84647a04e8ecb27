//! Each package, installed outside the checkout, builds and runs a job.

use std::fs;
use std::path::{Path, PathBuf};

use tutti_harness::{
    Abi, PASSED, Peer, Program, Rig, Run, Scratch, any_abi, has_abi, has_peer, has_programs, programs_folder,
    repository, skip, tree,
};

fn pack(kind: &str, scratch: &Scratch) -> PathBuf {
    let xtask = Run::new(env!("CARGO")).args(["xtask", "dist", kind, "--tree"]).arg(tree().root());
    let outcome = xtask.arg("--out").arg(scratch.as_os_str()).current_dir(repository()).limit(600).run();
    outcome.success().stdout.trim().into()
}

/// After the shell command `setup`, the programs with this `suffix` make a job on a library inside `root`.
#[track_caller]
fn builds_and_runs(setup: &str, suffix: &str, root: &Path) {
    let shell = Run::new("sh").args(["-c", &format!(r#"{setup} && "$0" "$1" {suffix}"#)]);
    let jobs = shell.arg(programs_folder().join("install/jobs.sh")).arg(root).current_dir(root);
    jobs.env("TUTTI_ABI", any_abi().name()).run().success();
}

#[test]
fn the_containerfile_makes_an_image_that_runs_a_vendors_binary() {
    if !(Rig::Podman.is_available() && has_peer(Peer::Mpich4) && has_abi("image", Abi::Mpich)) {
        return;
    }
    let scratch = Scratch::new("image");
    pack("tarball", &scratch);
    fs::copy(repository().join("packaging/Containerfile"), scratch.join("Containerfile")).unwrap();
    fs::copy(Program::new("install/whoami.c").build_with(Peer::Mpich4), scratch.join("whoami")).unwrap();
    let script = r#"podman build --quiet --build-arg BASE=bare -t tutti "$0" >&2
        podman run --rm --net=none -v /usr:/usr:ro -v "$0:/job:ro" tutti mpirun -n 2 /job/whoami /opt/tutti"#;
    let podman = Run::new("sh").args(["-ec", script]).arg(&*scratch).under(Rig::Podman.command());
    podman.limit(300).run().success().stdout_is("2 ranks\n");
}

/// One container is both the launcher's pod and a worker's, with keys where mpi-operator mounts them.
#[test]
fn the_image_for_kubernetes_admits_the_jobs_key_and_knows_its_workers() {
    if !(Rig::Podman.is_available() && has_programs("image", &["sshd"]) && has_abi("image", Abi::Mpich)) {
        return;
    }
    let scratch = Scratch::new("image");
    pack("tarball", &scratch);
    for (from, to) in [("Containerfile", "Containerfile"), ("kubernetes/Containerfile", "Pods")] {
        fs::copy(repository().join("packaging").join(from), scratch.join(to)).unwrap();
    }
    fs::copy(Program::new(repository().join("examples/ring.c")).build(Abi::Mpich), scratch.join("ring"))
        .unwrap();
    let script = r#"podman build --quiet --build-arg BASE=bare -t tutti "$0" >&2
        podman build --quiet --net=none -v /usr:/usr:ro -f "$0/Pods" -t tutti-ring "$0" >&2
        mkdir keys; ssh-keygen -q -t ecdsa -b 521 -N '' -C '' -f keys/id_rsa; cp keys/id_rsa.pub keys/authorized_keys
        printf 'root:x:0:0::/root:/bin/sh\nsshd:x:100:100::/run/sshd:/bin/false\n' >passwd
        podman run --rm --net=none -v /usr:/usr:ro -v ./keys:/root/.ssh:ro -v ./passwd:/etc/passwd:ro \
            --add-host worker.svc:127.0.0.9 --cap-add AUDIT_WRITE,SYS_CHROOT -e K_MPI_JOB_ROLE=launcher tutti-ring sh -c \
            '/usr/sbin/sshd -De 2>/tmp/log & mpirun --encrypt --host worker.svc:2 sh -c "test \"\$SSH_CONNECTION\" && exec ./ring"'"#;
    let podman = Run::new("sh").args(["-ec", script]).arg(&*scratch).under(Rig::Podman.command());
    podman.limit(300).run().success().stdout_has("The token went round 2 ranks");
}

#[test]
fn the_tarball_works_through_its_environment_module() {
    if has_programs("environment modules", &["modulecmd"]) {
        let scratch = Scratch::new("tarball");
        Run::new("tar").arg("xf").arg(pack("tarball", &scratch)).current_dir(&scratch).run().success();
        let load = r#"eval "$(MODULEPATH=$(echo "$PWD"/*/share/tutti/modulefiles) modulecmd sh load tutti)""#;
        builds_and_runs(load, "", &scratch);
    }
}

#[test]
fn the_deb_has_no_file_of_debians_mpis() {
    if !has_programs("deb", &["dpkg-deb"]) {
        return;
    }
    let scratch = Scratch::new("deb");
    let unpacked =
        Run::new("dpkg-deb").arg("--vextract").arg(pack("deb", &scratch)).arg(scratch.join("root")).run();
    let files = unpacked.success().stdout.lines().filter(|line| !line.ends_with('/'));
    let owners = Run::new("dpkg-query").arg("--search").args(files.map(|file| &file[1..])).run();
    owners.check(owners.stdout.lines().all(|line| line.starts_with("tutti-mpi:")), "no other owner");
    builds_and_runs(r#"PATH="$PWD/root/usr/bin:$PATH""#, ".tutti", &scratch);
}

#[test]
fn the_wheel_serves_c_programs_vendors_binaries_and_mpi4py() {
    if !(has_programs("wheel", &["python3"]) && has_abi("wheel", Abi::Mpich)) {
        return;
    }
    let scratch = Scratch::new("wheel");
    let run =
        |program: &str| Run::new(scratch.join("bin").join(program)).env_remove("LD_LIBRARY_PATH").limit(300);
    let environment = Run::new("python3").args(["-m", "venv"]).arg(scratch.as_os_str()).limit(300).output();
    if let Err(error) =
        environment.and_then(|_| run("pip").words("install --only-binary=:all: mpi4py").output())
    {
        return skip("wheel", &format!("{error:#}"));
    }
    run("pip").args(["install", "--no-index"]).arg(pack("wheel", &scratch)).run().success();
    builds_and_runs(". bin/activate", "", &scratch);
    if has_programs("C++", &["c++"]) {
        let compiler = run("mpicxx").arg("-I").arg(programs_folder());
        compiler.arg(programs_folder().join("cxx/old_source.cpp")).current_dir(&scratch).run().success();
        run("mpirun").words("-n 1 ./a.out").current_dir(&scratch).run().success().stdout_is(PASSED);
    }

    let report = "from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(1), MPI.Get_library_version()[:5])";
    run("python").args(["-c", report]).run().success().stdout_is("1 Tutti\n");
    run("mpirun")
        .ranks(2)
        .arg(scratch.join("bin/python"))
        .args(["-c", report])
        .run()
        .success()
        .lines_are(["2 Tutti"; 2]);

    if has_peer(Peer::Mpich4) {
        // The search path alone leads to the empty libraries that stand in for links.
        let binary =
            Run::new(Program::new("install/whoami.c").build_with(Peer::Mpich4)).arg(scratch.as_os_str());
        binary.env("LD_LIBRARY_PATH", scratch.join("lib/tutti/swap")).run().success().stdout_is("1 ranks\n");
    }
}
