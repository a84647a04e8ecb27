//! `cargo xtask install`: builds Tutti and writes a tree that still works after it is moved.

mod build;
mod cxx;
mod fortran;
mod headers;
mod libraries;
mod pkgconfig;
mod prefix;
mod programs;
mod share;
mod stand_ins;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lexopt::prelude::*;
use tutti_workbench::{Tree, cache, target_folder};

use crate::Task;
pub use build::Build;
use prefix::Prefix;
pub use stand_ins::forwarding_library;

/// The parts of a tree, each written by a module of its own.
const PARTS: &[fn(&Build, &Prefix) -> Result<()>] = &[
    programs::install,
    libraries::install,
    stand_ins::install,
    headers::install,
    cxx::install,
    fortran::install,
    pkgconfig::install,
    share::install,
];

pub const TASK: Task = Task {
    name: "install",
    help: "--prefix DIR [--profile dev|quick|release] [--abi NAME]... [--arch aarch64]
Builds Tutti and installs it. The defaults are the release profile, all three ABIs and this machine's processor.",
    run,
};

fn run(arguments: &mut lexopt::Parser) -> Result<()> {
    let mut build = Build::new("release");
    let mut prefix = None;
    while let Some(argument) = arguments.next()? {
        match argument {
            Long("prefix") => prefix = Some(PathBuf::from(arguments.value()?)),
            Long("profile") => build.profile = arguments.value()?.string()?,
            Long("arch") => build.arch = arguments.value()?.parse()?,
            Long("abi") => build.choose_abi(arguments.value()?.parse()?),
            _ => return Err(argument.unexpected().into()),
        }
    }
    install(&build, &prefix.context("say where to install, with --prefix DIR")?).map(drop)
}

/// Builds Tutti and installs it at `root`, rewriting only the files that have changed.
pub fn install(build: &Build, root: &Path) -> Result<Tree> {
    let _lock = cache::lock(&target_folder().join("install"))?;
    let prefix = Prefix::create(root)?;
    build.compile()?;
    PARTS.iter().try_for_each(|part| part(build, &prefix))?;
    Ok(Tree::at(prefix.root()))
}

/// Builds Tutti and installs it inside the build folder.
pub fn install_for_tests(build: &Build) -> Result<Tree> {
    install(build, Tree::for_profile(&build.profile).root())
}
