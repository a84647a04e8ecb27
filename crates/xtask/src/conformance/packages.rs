//! The ways to install Tutti that build it afresh, each in a folder outside the checkout. A git URL gives what has
//! been committed. The job tests cover the packages that can be made from a tree that is built already.

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use anyhow::{Context as _, Result};
use tutti_workbench::{Abi, Run, repository};

use super::case::{Case, Context, Suite};
use crate::dist::glibc;
use crate::empty_folder;

pub const SUITE: Suite = Suite {
    name: "packages",
    abis: &[Abi::Mpich],
    usual_abis: &[Abi::Mpich],
    fetch: || Ok(repository().join("crates/harness")),
    cases,
};

const BUILD_LIMIT: u64 = 3600;

/// Fetches and builds in a folder, and gives the shell script that tests the result there, with no network.
type Preparation = fn(&Context, &Path) -> Result<&'static str>;

const WAYS: &[(&str, Preparation)] =
    &[("cargo", cargo_project), ("pip", pip_from_git), ("dist", portable_packages)];

fn cases(context: &Context, harness: &Path) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (way, prepare) in WAYS.iter().filter(|_| !context.is_quick()) {
        let (name, folder) =
            (format!("packages/{way}"), env::temp_dir().join(format!("tutti-{way}-{}", process::id())));
        if !context.wants(&name) {
            continue;
        }
        empty_folder(&folder)?;
        let script = if context.options.only_list { Ok("") } else { prepare(context, &folder) };
        let run = |script| {
            let shell = outside("sh", &folder).args(["-ec", script]).env("HARNESS", harness);
            shell.env("REPOSITORY", repository()).env("MPIRUN", context.tree.bin("mpirun"))
        };
        let case = Case {
            run: script.map(run).map_err(|error| format!("{error:#}")),
            limit: 600,
            ..context.case(name, String::new(), Run::new("sh"))
        };
        cases.push(
            case.in_folder(folder.clone(), |_| fs::remove_dir_all(folder).map_err(|error| error.to_string())),
        );
    }
    Ok(cases)
}

/// A program that knows nothing of the checkout.
fn outside(program: impl AsRef<Path>, folder: &Path) -> Run {
    let run = Run::new(program.as_ref()).current_dir(folder).limit(BUILD_LIMIT);
    run.env_remove("CARGO_TARGET_DIR").env_remove("LD_LIBRARY_PATH")
}

fn git_url() -> String {
    format!("file://{}", repository().display())
}

fn profile<'a>(context: &Context<'a>) -> &'a str {
    context.options.profile.as_deref().unwrap_or("dev")
}

/// A new project, made of the program and the test in the manual.
fn cargo_project(_: &Context, folder: &Path) -> Result<&'static str> {
    let manual = fs::read_to_string(repository().join("docs/rust.md"))?;
    let example = |with| {
        let mut blocks = manual.split("```").filter_map(|block| block.strip_prefix("rust\n"));
        blocks.find(|block| block.contains(with)).with_context(|| format!("docs/rust.md shows no {with}"))
    };
    outside("cargo", folder).words("init --name hello --vcs none").output()?;
    outside("cargo", folder).words("add tutti-mpi --git").arg(git_url()).output()?;
    fs::write(folder.join("src/main.rs"), [example("fn main")?, example("#[tutti_mpi::test")?].concat())?;
    outside("cargo", folder).words("build --all-targets").env("CARGO_PROFILE_DEV_DEBUG", "false").output()?;
    Ok(r#"export CARGO_PROFILE_DEV_DEBUG=false
        test "$(cargo run --offline)" = "rank 0 of 1: the ranks add up to 0"
        test "$("$MPIRUN" -n 4 target/debug/hello | grep -c "of 4: the ranks add up to 6")" = 4
        cargo test --offline | grep "ok. 1 passed""#)
}

fn python_environment(folder: &Path) -> Result<PathBuf> {
    outside("python3", folder).words("-m venv environment").output()?;
    let pip = folder.join("environment/bin/pip");
    outside(&pip, folder).words("install --only-binary=:all: mpi4py").output().map(|_| pip)
}

/// Runs jobs from the Python environment.
macro_rules! in_environment {
    () => {
        r#"(. environment/bin/activate
            "$HARNESS/programs/install/jobs.sh" "$PWD/environment"
            python -c 'from mpi4py import MPI; assert MPI.Get_library_version().startswith("Tutti")'
            mpirun -n 2 python -c 'from mpi4py import MPI; assert MPI.COMM_WORLD.allreduce(1) == 2')
        "#
    };
}

fn pip_from_git(context: &Context, folder: &Path) -> Result<&'static str> {
    let pip = outside(python_environment(folder)?, folder).arg("install").arg(format!("git+{}", git_url()));
    pip.arg(format!("--config-settings=profile={}", profile(context))).output()?;
    Ok(in_environment!())
}

/// What `cargo xtask dist` makes. The Debian package is installed over a private copy of the system's folders, and
/// the tarball goes into an image that has nothing else but the oldest glibc.
fn portable_packages(context: &Context, folder: &Path) -> Result<&'static str> {
    let dist = Run::new(env::current_exe()?).args(["dist", "--profile", profile(context), "--out"]);
    dist.arg(folder).limit(BUILD_LIMIT).output()?;
    python_environment(folder)?;
    std::os::unix::fs::symlink(glibc::sysroot(crate::arch::Arch::HOST)?, folder.join("sysroot"))?;
    Ok(concat!(
        "environment/bin/pip install --no-index ./*-manylinux_2_28_*.whl\n",
        in_environment!(),
        r#"unshare --mount sh -ec '
            mkdir layers && mount -t tmpfs tmpfs layers
            for system in /usr /var; do
                mkdir -p layers$system/upper layers$system/work
                mount -t overlay overlay -o lowerdir=$system,upperdir=layers$system/upper,workdir=layers$system/work $system
            done
            dpkg --install ./*.deb
            "$HARNESS/programs/install/jobs.sh" /usr/lib/tutti-mpi .tutti
            man -w mpirun.tutti'

        tar xf ./*.tar.gz
        ./tutti-mpi-*/bin/mpicc --sysroot="$PWD/sysroot" -B"$PWD/sysroot/usr/lib64" -Wl,--allow-shlib-undefined \
            -I "$HARNESS/programs" "$HARNESS/programs/install/whoami.c"
        mkdir -p old/lib64
        cp -a sysroot/lib64/*.so* sysroot/../../lib/libgcc_s.so.1 old/lib64
        cp a.out old
        cp "$REPOSITORY/packaging/Containerfile" .
        tar -C old -cf old.tar .
        "$HARNESS/rigs/with-podman" sh -ec 'podman import "$0/old.tar" old
            mkdir context && cp "$0"/*.tar.gz "$0/Containerfile" context
            podman build --build-arg BASE=old -t tutti context
            test "$(podman run --rm --net=none tutti mpirun -n 2 /a.out /opt/tutti 2>&1)" = "2 ranks"' "$PWD""#
    ))
}
