//! Installing Debian packages.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use tutti_workbench::cache::{self, FETCH_LIMIT};
use tutti_workbench::{Run, find_program, in_ci, repository};

use crate::arch::Arch;
use crate::cargo::show;

/// Installs `.ci/packages.txt`. Where that cannot be done, the tests that need a package will name themselves.
pub fn install() -> Result<()> {
    try_install().or_else(|error| {
        ensure!(!in_ci(), "cannot install the packages that the tests need: {error:#}");
        eprintln!("Some tests may be skipped: {error:#}");
        Ok(())
    })
}

fn try_install() -> Result<()> {
    let list = fs::read_to_string(repository().join(".ci/packages.txt"))?;
    let wanted = list.lines().flat_map(|line| line.split('#').next().unwrap_or_default().split_whitespace());
    ensure_installed(&wanted.collect::<Vec<_>>())
}

/// Installs those of `wanted` that are missing.
pub fn ensure_installed(wanted: &[&str]) -> Result<()> {
    ensure!(find_program("apt-get").is_some(), "there is no apt-get to install {}", wanted.join(" "));
    let known =
        Run::new("dpkg-query").args(["--show", "--showformat=${db:Status-Status} ${Package}\n"]).output()?;
    let installed: Vec<_> = known.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let missing: Vec<_> = wanted.iter().copied().filter(|package| !installed.contains(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let is_root = Run::new("id").arg("-u").output()?.trim() == "0";
    ensure!(is_root, "only root can run: apt-get install --no-install-recommends {}", missing.join(" "));

    let apt_get = |verb| {
        let mut command = Command::new("apt-get");
        command.env("DEBIAN_FRONTEND", "noninteractive").args([
            "-qq",
            "--option=DPkg::Lock::Timeout=300",
            verb,
        ]);
        command
    };
    // An unrelated repository that cannot be reached must not stop the installation.
    if let Err(error) = show(&mut apt_get("update")) {
        eprintln!("{error}");
    }
    show(
        apt_get("install")
            .args(["--yes", "--no-install-recommends", "--option=Dpkg::Use-Pty=0"])
            .args(missing),
    )
}

/// Unpacks `wanted`, and what it needs that the machine lacks, into the cache. It needs no root and changes nothing
/// else, so the machine's choice of MPI stays as it is. Returns the folder that stands for `/usr`.
pub fn unpack(wanted: &[&str]) -> Result<PathBuf> {
    let root = cache::once(&format!("programs/{}", wanted[0]), |root| {
        let plan =
            Run::new("apt-get").words("install --simulate --no-install-recommends").args(wanted).output()?;
        // A line for a package that would only be upgraded has the present version in brackets.
        let new = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split_once(' '));
        let names = new.filter(|(_, versions)| versions.starts_with('(')).map(|(name, _)| name);
        let names: BTreeSet<_> = names.chain(wanted.iter().copied()).collect();
        download_and_extract(Run::new("apt-get"), names, root)
    })?;
    Ok(root.join("usr"))
}

fn download_and_extract(apt_get: Run, names: BTreeSet<&str>, root: &Path) -> Result<()> {
    let archives = root.join("archives");
    fs::create_dir_all(&archives)?;
    apt_get.arg("download").args(names).current_dir(&archives).limit(FETCH_LIMIT).output()?;
    for archive in fs::read_dir(&archives)? {
        Run::new("dpkg-deb").arg("--extract").arg(archive?.path()).arg(root).limit(FETCH_LIMIT).output()?;
    }
    Ok(fs::remove_dir_all(archives)?)
}

/// Unpacks into `root` those of `wanted`, and of all that it needs, whose names `is_kept` picks. It has lists of packages
/// of its own, so the machine need not know `arch`.
pub fn unpack_for(arch: Arch, wanted: &[&str], is_kept: impl Fn(&str) -> bool, root: &Path) -> Result<()> {
    let (arch, state) = (arch.debian_name(), cache::root().join(format!("apt/{}", arch.name())));
    let _lock = cache::lock(&state)?;
    fs::create_dir_all(state.join("lists/partial"))?;
    let folder = state.display();
    let options = [
        format!("APT::Architecture={arch}"),
        format!("APT::Architectures={arch}"),
        format!("Dir::State={folder}"),
        format!("Dir::Cache={folder}"),
        "Dir::State::status=/dev/null".into(),
    ];
    let apt_get =
        || Run::new("apt-get").args(options.iter().map(|it| format!("--option={it}"))).limit(FETCH_LIMIT);
    // An unrelated repository that cannot be reached must not stop it. A list that is needed fails the next step.
    drop(apt_get().arg("update").try_run()?);
    let plan = apt_get().words("install --simulate --no-install-recommends").args(wanted).output()?;
    let names = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    download_and_extract(apt_get(), names.filter(|name| is_kept(name)).collect(), root)
}
