//! What to build, and the Cargo runs that build it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use tutti_layout::Abi;
use tutti_workbench::target_folder;

use crate::arch::Arch;
use crate::cargo::{cargo, show};

/// A Cargo profile and a choice of ABIs.
pub struct Build {
    pub profile: String,
    pub arch: Arch,
    /// Whether to build every crate's tests in the same run. Built apart, they would give the dependencies other
    /// features, and everything would be compiled twice.
    pub with_tests: bool,
    /// Another system's root, whose C library to link against in place of this machine's.
    pub sysroot: Option<PathBuf>,
    chosen: Vec<Abi>,
}

impl Build {
    /// All ABIs, until one is chosen.
    pub fn new(profile: &str) -> Build {
        Build {
            profile: profile.into(),
            arch: Arch::HOST,
            with_tests: false,
            sysroot: None,
            chosen: Vec::new(),
        }
    }

    pub fn choose_abi(&mut self, abi: Abi) {
        if !self.chosen.contains(&abi) {
            self.chosen.push(abi);
        }
    }

    pub fn abis(&self) -> Vec<Abi> {
        if self.chosen.is_empty() { Abi::ALL.to_vec() } else { self.chosen.clone() }
    }

    /// Cargo's folder. Builds with different flags in one folder would replace each other.
    fn folder(&self) -> PathBuf {
        let folder = if self.arch == Arch::HOST { target_folder() } else { target_folder().join("cross") };
        if self.sysroot.is_some() { folder.join("portable") } else { folder }
    }

    /// Where Cargo puts what it builds in `folder`, by profile.
    fn output(&self, folder: PathBuf) -> PathBuf {
        self.arch.cross_target().map_or(folder.clone(), |target| folder.join(target))
    }

    /// `cargo SUBCOMMAND` for this build's profile, processor and C library.
    pub fn cargo(&self, subcommand: &str) -> Result<Command> {
        let (mut command, mut flags) = (cargo(subcommand), Vec::new());
        command.args(["--profile", &self.profile]).env("CARGO_TARGET_DIR", self.folder());
        if let Some(sysroot) = &self.sysroot {
            let root = sysroot.display();
            // A cross compiler looks in its own C library's folder before the sysroot. This machine's libgcc_s needs a
            // newer glibc than the other system's own will.
            let all = [
                format!("--sysroot={root}"),
                format!("-B{root}/usr/lib64"),
                format!("-L{root}/usr/lib64"),
                "-Wl,--allow-shlib-undefined".into(),
            ];
            // The cipher is partly in C, and newer headers name newer functions.
            command.env("CFLAGS", format!("--sysroot={root} -isystem {root}/usr/include"));
            flags.extend(all.map(|flag| format!("-Clink-arg={flag}")));
        }
        self.arch.configure(&mut command, flags).map(|()| command)
    }

    /// Where Cargo has put `file`.
    pub fn artifact(&self, file: &str) -> PathBuf {
        self.output(self.folder())
            .join(if self.profile == "dev" { "debug" } else { &self.profile })
            .join(file)
    }

    /// Where Cargo has put the loader module.
    pub fn redirect_module(&self) -> PathBuf {
        self.output(self.redirect_folder()).join("release/libtutti_mpi_redirect.so")
    }

    fn redirect_folder(&self) -> PathBuf {
        target_folder().join(if self.arch == Arch::HOST { "redirect" } else { "cross/redirect" })
    }

    pub fn compile(&self) -> Result<()> {
        let mut build = self.cargo("build")?;
        if self.with_tests {
            build.args(["--workspace", "--exclude=xtask", "--lib", "--bins", "--tests"]);
        } else {
            build.arg("--package=tutti-mpi-cli");
            build.args(self.abis().iter().map(|abi| format!("--package=tutti-mpi-abi-{abi}")));
        }
        show(&mut build)?;

        // The loader module has no C library to unwind with, and is always optimised, which removes the last
        // references to one. `-z defs` makes any that remain an error here and not in every user's process.
        // Where it is preloaded, `initfirst` lets it restore the environment before any other constructor runs.
        let mut module = cargo("rustc");
        module.args(["--quiet", "--release", "--package=tutti-mpi-redirect", "--crate-type=cdylib"]);
        self.arch.configure(&mut module, Vec::new())?;
        module.env("CARGO_TARGET_DIR", self.redirect_folder()).env("CARGO_PROFILE_RELEASE_PANIC", "abort");
        show(module.args(["--", "-Clink-arg=-nostdlib", "-Clink-arg=-Wl,-z,defs,-z,initfirst"]))
    }
}
