//! Building for an older C library than this machine's, and checking the result.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tutti_workbench::{Abi, Run, Tree, cache};

use crate::arch::Arch;

/// The minor version of the oldest glibc that Tutti supports, RHEL 8's.
pub const OLDEST: u32 = 28;

/// Fetches that glibc, and returns its root.
pub fn sysroot(arch: Arch) -> Result<PathBuf> {
    let package = format!("sysroot_linux-{}=2.{OLDEST}", arch.name().trim_start_matches("x86_"));
    let environment =
        cache::conda_environment(&format!("glibc-2.{OLDEST}-{}", arch.name()), &[&package, "libgcc"]);
    Ok(environment
        .context("--native builds without the older glibc")?
        .join(format!("{}-conda-linux-gnu/sysroot", arch.name())))
}

fn binaries(tree: &Tree) -> impl Iterator<Item = PathBuf> {
    Abi::ALL.map(|abi| tree.library(abi)).into_iter().chain([tree.bin("tutti")]).filter(|file| file.exists())
}

/// The minor version of the newest glibc whose symbols the tree uses.
pub fn needed(tree: &Tree) -> Result<u32> {
    let bindings = Abi::ALL.map(|abi| tree.root().join("lib").join(abi.cxx_soname()));
    let files = binaries(tree).chain(bindings.into_iter().filter(|file| file.exists()));
    let versions = Run::new("readelf").args(["--version-info", "--wide"]).args(files).output()?;
    let minor = |rest: &str| rest.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok();
    versions
        .split("GLIBC_2.")
        .skip(1)
        .filter_map(minor)
        .max()
        .context("the binaries name no version of glibc")
}

/// Has the old loader itself resolve every symbol of every binary, if it can run here.
pub fn check_loading(tree: &Tree, sysroot: &Path, arch: Arch) -> Result<()> {
    if arch != Arch::HOST {
        return Ok(());
    }
    let libraries = sysroot.join("lib64");
    // conda's libgcc_s is built for the old glibc too.
    let path = std::env::join_paths([libraries.clone(), sysroot.join("../../lib")])?;
    for binary in binaries(tree) {
        let loader = Run::new(libraries.join(format!("ld-2.{OLDEST}.so"))).arg("--library-path").arg(&path);
        let checks = ["LD_TRACE_LOADED_OBJECTS", "LD_BIND_NOW", "LD_WARN"].map(|name| (name, "1"));
        let outcome = loader.arg(&binary).envs(checks).try_run()?;
        let loads = outcome.succeeded() && outcome.stderr.is_empty() && !outcome.stdout.contains("not found");
        ensure!(loads, "{} does not load on glibc 2.{OLDEST}: {outcome}", binary.display());
    }
    Ok(())
}
