//! What to build, and the Cargo runs that build it.

use std::path::PathBuf;

use anyhow::Result;
use tutti_layout::Abi;
use tutti_workbench::target_folder;

use crate::cargo::{cargo, show};

/// A Cargo profile and a choice of ABIs.
pub struct Build {
    pub profile: String,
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
        Build { profile: profile.into(), with_tests: false, sysroot: None, chosen: Vec::new() }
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
        if self.sysroot.is_some() { target_folder().join("portable") } else { target_folder() }
    }

    /// Where Cargo has put `file`.
    pub fn artifact(&self, file: &str) -> PathBuf {
        self.folder().join(if self.profile == "dev" { "debug" } else { &self.profile }).join(file)
    }

    /// Where Cargo has put the loader module.
    pub fn redirect_module(&self) -> PathBuf {
        target_folder().join("redirect/release/libtutti_mpi_redirect.so")
    }

    pub(super) fn compile(&self) -> Result<()> {
        let mut build = cargo("build");
        build.args(["--profile", &self.profile]);
        if let Some(sysroot) = &self.sysroot {
            let root = sysroot.display();
            // This machine's libgcc_s needs a newer glibc than the other system's own will.
            let flags = [
                format!("--sysroot={root}"),
                format!("-B{root}/usr/lib64"),
                "-Wl,--allow-shlib-undefined".into(),
            ];
            let flags = flags.map(|flag| format!("-Clink-arg={flag}")).join("\x1f");
            build.env("CARGO_ENCODED_RUSTFLAGS", flags).env("CARGO_TARGET_DIR", self.folder());
        }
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
        module
            .env("CARGO_TARGET_DIR", target_folder().join("redirect"))
            .env("CARGO_PROFILE_RELEASE_PANIC", "abort");
        show(module.args(["--", "-Clink-arg=-nostdlib", "-Clink-arg=-Wl,-z,defs,-z,initfirst"]))
    }
}
