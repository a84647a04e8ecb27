//! Tutti for AArch64, cross-compiled and run in an emulated guest with pages of 64 KiB. A case is one boot of that.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context as _, Result, ensure};
use tutti_workbench::cache::FETCH_LIMIT;
use tutti_workbench::{Abi, Outcome, Run, cache, repository, target_folder};

use super::case::{Case, Context, Suite, Tally, exited_cleanly};
use super::verbs::quoted;
use super::work_folder;
use crate::arch::Arch;
use crate::install::{Build, install};
use crate::packages;

/// Its cases test all three ABIs.
pub const SUITE: Suite =
    Suite { name: "aarch64", abis: &[Abi::Mpich], usual_abis: &[Abi::Mpich], fetch, cases };

/// The topics of the job tests that need no cluster, no peer and no download.
const TOPICS: &str = "abi check collectives crashes cxx deadlocks dynamic errors failures files fork fortran launch objects p2p \
                      profile progress ps shmem swapping windows";
/// The crates whose code differs on AArch64.
const CRATES: [&str; 4] = ["datatype", "os", "redirect", "transport"];

const ON_HOST: &str =
    "bc bison flex make gcc-aarch64-linux-gnu g++-aarch64-linux-gnu gfortran-aarch64-linux-gnu";
const IN_GUEST: &str = "bash coreutils dash diffutils findutils grep hostname iproute2 libc-bin mawk mount perl procps sed \
                        util-linux g++ gfortran libc6-dev libfabric-dev libmpich-dev libopenmpi-dev netpipe-mpich2 netpipe-openmpi";

/// The vendors' binaries must get Tutti's library, and then pass their own check at each of 28 lengths.
const NETPIPE: &str = r#"PATH=$TUTTI_TEST_TREE/bin:$PATH
for program in NPopenmpi NPmpich2; do
    tutti exec ldd /usr/bin/$program | grep libmpi | grep -F "$TUTTI_TEST_TREE" || exit
    timeout 600 mpirun -n 2 $program -i -u 65536 -n 10 >log 2>&1
    [ "$(grep -c 'Integrity check passed' log)" = 28 ] || { cat log; exit 1; }
    echo "test $program ... ok"
done"#;

fn kernel() -> Result<PathBuf> {
    let folder = cache::once("aarch64/kernel", |folder| {
        let work = folder.join("work");
        packages::unpack_for(Arch::HOST, &["linux-source"], |name| name.starts_with("linux-source-"), &work)?;
        let script = r#"tar xf usr/src/linux-source-*.tar.xz; cd linux-source-*/
            export ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-
            make -s KCONFIG_ALLCONFIG="$0" allnoconfig; make -s -j"$(nproc)" Image; cp arch/arm64/boot/Image ../.."#;
        let build = Run::new("sh")
            .args(["-ec", script])
            .arg(repository().join("crates/harness/rigs/arm-kernel.config"));
        build.current_dir(&work).limit(3 * FETCH_LIMIT).output()?;
        Ok(fs::remove_dir_all(work)?)
    })?;
    Ok(folder.join("Image"))
}

/// Gives the guest's root.
fn fetch() -> Result<PathBuf> {
    ensure!(Arch::HOST != Arch::Aarch64, "this machine is an AArch64, and runs the other suites itself");
    packages::ensure_installed(&Vec::from_iter(ON_HOST.split_whitespace()))?;
    kernel()?;
    cache::once("aarch64/root", |root| {
        packages::unpack_for(Arch::Aarch64, &Vec::from_iter(IN_GUEST.split_whitespace()), |_| true, root)?;
        // What the packages' scripts would have made.
        for (link, program) in [("cc", "gcc"), ("c++", "g++"), ("awk", "mawk")] {
            symlink(program, root.join("usr/bin").join(link))?;
        }
        symlink("openmpi/lib/libmpi.so", root.join("usr/lib/aarch64-linux-gnu/libmpi.so"))?;
        ["dev", "proc", "run", "sys", "tmp"]
            .iter()
            .try_for_each(|name| fs::create_dir_all(root.join(name)))?;
        fs::write(root.join("etc/hosts"), "127.0.0.1 localhost\n")?;
        Ok(fs::write(root.join("etc/passwd"), "root:x:0:0::/tmp:/bin/sh\n")?)
    })
}

/// Builds the test programs that `arguments` choose, and gives their paths.
fn test_programs(build: &Build, arguments: &[String]) -> Result<Vec<PathBuf>> {
    let output = build
        .cargo("test")?
        .args(["--no-run", "--color=never"])
        .args(arguments)
        .stdout(Stdio::inherit())
        .output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "cannot build the tests:\n{said}");
    let paths = said.lines().filter(|line| line.trim_start().starts_with("Executable"));
    paths
        .map(|line| {
            Ok(repository()
                .join(line.rsplit_once('(').context("Cargo names no file")?.1.trim_end_matches(')')))
        })
        .collect()
}

fn judge(outcome: &Outcome) -> Result<Tally, String> {
    let ending =
        |end| outcome.stdout.lines().filter(move |line| line.starts_with("test ") && line.ends_with(end));
    match Vec::from_iter(ending("FAILED")) {
        failed if !failed.is_empty() => Err(failed.join(", ")),
        _ if ending("ok").count() == 0 => Err("no test ran".into()),
        _ => {
            let skipped = outcome.stdout.matches("skipped `").count();
            exited_cleanly(outcome).map(|()| Tally { tests: ending("ok").count(), skipped })
        }
    }
}

fn cases(context: &Context, root: &Path) -> Result<Vec<Case>> {
    let mut build = Build::new(context.options.profile.as_deref().unwrap_or("quick"));
    build.arch = Arch::Aarch64;
    let tree = install(&build, &target_folder().join("tree/aarch64"))?;
    let (qemu, kernel) = (packages::unpack(&["qemu-system-arm"])?, kernel()?);

    let jobs = test_programs(&build, &["--package=tutti-mpi-harness".into(), "--test=jobs".into()])?;
    let jobs = quoted(jobs.first().context("there are no job tests")?);
    let mut scripts: Vec<_> =
        TOPICS.split(' ').map(|topic| (format!("jobs/{topic}"), format!("{jobs} {topic}::"))).collect();
    scripts.push(("random".into(), format!("{jobs} random::")));
    scripts.push(("netpipe".into(), NETPIPE.into()));
    if context.wants("aarch64/units") {
        let mut arguments = Vec::from(CRATES.map(|name| format!("--package=tutti-mpi-{name}")));
        arguments.push("--tests".into());
        let programs = test_programs(&build, &arguments)?;
        // Some build a mock in Cargo's folder for temporary files, which the guest cannot write to.
        let target =
            programs.first().and_then(|it| it.ancestors().nth(3)).context("there are no unit tests")?;
        let mut commands = vec![format!("mount -t tmpfs tmpfs {}", quoted(&target.join("tmp")))];
        commands.extend(programs.iter().map(|it| quoted(it)));
        scripts.push(("units".into(), commands.join(" &&\n")));
    }

    fs::create_dir_all(work_folder())?;
    // The memory hooks of Debian's UCX, which MPICH's own tools load, crash in the guest.
    let prelude = format!(
        "[ \"$(getconf PAGESIZE) $(uname -m)\" = '65536 aarch64' ] || exit
export TUTTI_TEST_TREE={} TUTTI_TEST_SLOWDOWN=10 CARGO_TARGET_DIR=/tmp/target UCX_MEM_EVENTS=no",
        quoted(tree.root())
    );
    let case = |(name, commands): (String, String)| {
        let script = work_folder().join(format!("aarch64-{}.sh", name.replace('/', "-")));
        fs::write(&script, format!("{prelude}\n{commands}\n"))?;
        let run =
            Run::new(repository().join("crates/harness/rigs/with-arm")).args([&qemu, &kernel, root, &script]);
        let run = run.args([repository(), &target_folder()]);
        Ok(Case { limit: 3600, judge, ..context.case(format!("aarch64/{name}"), "in a guest".into(), run) })
    };
    scripts.into_iter().map(case).collect()
}
