//! `cargo xtask dist`: an installed tree, packed for other machines.

mod deb;
pub mod glibc;
mod unlink;
mod wheel;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lexopt::prelude::*;
use tutti_workbench::{Run, Tree, target_folder};

use crate::arch::Arch;
use crate::install::{Build, install};
use crate::{Task, VERSION, empty_folder};

pub const TASK: Task = Task {
    name: "dist",
    help: "[wheel] [tarball] [deb] [sdist] [OPTION]...
Builds Tutti for glibc 2.28 and later, packs it, and prints the files' paths. By default, all but the sdist.
--arch aarch64  build for that processor, with a cross compiler
--out DIR       where to put them; target/dist by default
--native        link against this machine's glibc, and fetch no older one from conda-forge
--profile NAME  release by default
--tree DIR      pack this installed tree, and build nothing",
    run,
};

const NAME: &str = "tutti-mpi";
const SUMMARY: &str = "MPI 5.0 and OpenSHMEM that also run binaries built for Open MPI, MPICH and Intel MPI";

/// How long a packing tool may take, in seconds.
const PACK_LIMIT: u64 = 600;

/// Each packer writes one file, and returns its path.
type Packer = fn(&Packing) -> Result<PathBuf>;

const PACKERS: &[(&str, Packer)] =
    &[("wheel", wheel::pack), ("tarball", tarball), ("deb", deb::pack), ("sdist", wheel::sdist)];

/// What a packer works with.
struct Packing<'a> {
    tree: &'a Tree,
    /// An empty folder to work in.
    stage: &'a Path,
    out: &'a Path,
}

impl Packing<'_> {
    fn arch(&self) -> Result<Arch> {
        Arch::of(&self.tree.bin("tutti"))
    }

    /// Copies the tree to `path` in the stage.
    fn stage_tree(&self, path: &str) -> Result<PathBuf> {
        let copy = self.stage.join(path);
        fs::create_dir_all(&copy)?;
        Run::new("cp")
            .args(["-RP", "--preserve=mode"])
            .arg(self.tree.root().join("."))
            .arg(&copy)
            .output()?;
        Ok(copy)
    }
}

fn run(arguments: &mut lexopt::Parser) -> Result<()> {
    let (mut kinds, mut native, mut tree) = (Vec::new(), false, None);
    let mut out = target_folder().join("dist");
    let mut build = Build::new("release");
    while let Some(argument) = arguments.next()? {
        match argument {
            Value(kind) => {
                let known = PACKERS.iter().find(|(name, _)| kind == *name);
                kinds.push(*known.with_context(|| format!("there is no package {kind:?}; see --help"))?);
            }
            Long("out") => out = std::path::absolute(arguments.value()?)?,
            Long("arch") => build.arch = arguments.value()?.parse()?,
            Long("native") => native = true,
            Long("profile") => build.profile = arguments.value()?.string()?,
            Long("tree") => tree = Some(Tree::at(std::path::absolute(arguments.value()?)?)),
            _ => return Err(argument.unexpected().into()),
        }
    }
    let is_binary = |(kind, _): &(&str, Packer)| *kind != "sdist";
    if kinds.is_empty() {
        kinds.extend(PACKERS.iter().copied().filter(is_binary));
    }

    let fresh = Tree::at(target_folder().join("tree/dist"));
    if tree.is_none() && kinds.iter().any(is_binary) {
        build.sysroot = if native { None } else { Some(glibc::sysroot(build.arch)?) };
        // Nothing of an earlier version may be packed.
        empty_folder(fresh.root())?;
        install(&build, fresh.root())?;
        if let Some(sysroot) = &build.sysroot {
            let needed = glibc::needed(&fresh)?;
            ensure!(needed <= glibc::OLDEST, "the binaries need glibc 2.{needed}");
            glibc::check_loading(&fresh, sysroot, build.arch)?;
        }
    }

    let stage = out.join(format!(".stage-{}", std::process::id()));
    for (_, pack) in kinds {
        empty_folder(&stage)?;
        let packed = pack(&Packing { tree: tree.as_ref().unwrap_or(&fresh), stage: &stage, out: &out });
        fs::remove_dir_all(&stage)?;
        println!("{}", packed?.display());
    }
    Ok(())
}

fn tarball(packing: &Packing) -> Result<PathBuf> {
    let folder = format!("{NAME}-{VERSION}");
    packing.stage_tree(&folder)?;
    let file = packing.out.join(format!("{folder}-linux-{}.tar.gz", packing.arch()?.name()));
    let tar = Run::new("tar").words("--owner=0 --group=0 --sort=name -czf").arg(&file).arg(folder);
    tar.current_dir(packing.stage).limit(PACK_LIMIT).output()?;
    Ok(file)
}

/// Every file and symbolic link below `folder`, in order.
fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        files.extend(if entry.file_type()?.is_dir() {
            files_below(&entry.path())?
        } else {
            vec![entry.path()]
        });
    }
    files.sort();
    Ok(files)
}
