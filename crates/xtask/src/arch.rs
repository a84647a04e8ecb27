//! The processor to build for, and the tools that build for AArch64 on another.

use std::env::consts::ARCH;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use anyhow::{Result, bail};
use tutti_workbench::{Run, cache};

use crate::packages;

/// A processor that Tutti runs on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Aarch64,
}

impl FromStr for Arch {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "x86_64" | "amd64" if Self::HOST == Self::X86_64 => Ok(Self::X86_64),
            "aarch64" | "arm64" => Ok(Self::Aarch64),
            _ => bail!("this machine can build only for {ARCH} and aarch64"),
        }
    }
}

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// That of an ELF file.
    pub fn of(file: &Path) -> Result<Self> {
        let mut header = [0; 20];
        std::fs::File::open(file)?.read_exact(&mut header)?;
        match u16::from_le_bytes([header[18], header[19]]) {
            62 => Ok(Self::X86_64),
            183 => Ok(Self::Aarch64),
            _ => bail!("{} is for neither x86-64 nor AArch64", file.display()),
        }
    }

    pub fn name(self) -> &'static str {
        ["x86_64", "aarch64"][self as usize]
    }

    pub fn debian_name(self) -> &'static str {
        ["amd64", "arm64"][self as usize]
    }

    /// Rust's name for it, unless it is this machine's.
    pub fn cross_target(self) -> Option<String> {
        (self != Self::HOST).then(|| format!("{}-unknown-linux-gnu", self.name()))
    }

    /// The name of the compiler `native`, which is `cc`, `c++` or `gfortran`, that builds for it.
    pub fn compiler(self, native: &str) -> String {
        let gnu = if native == "cc" { "gcc".into() } else { native.replace("c++", "g++") };
        if self == Self::HOST { native.into() } else { format!("{}-linux-gnu-{gnu}", self.name()) }
    }

    /// Makes a run of Cargo build for it. `flags` are for rustc.
    pub fn configure(self, cargo: &mut Command, mut flags: Vec<String>) -> Result<()> {
        if let Some(target) = self.cross_target() {
            if tutti_workbench::find_program(&self.compiler("cc")).is_none() {
                packages::ensure_installed(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
            }
            cargo.args(["--target", &target]);
            flags.push(format!("-Clinker={}", self.compiler("cc")));
            let libraries =
                Run::new("rustc").args(["--print=target-libdir", "--target", &target]).output()?;
            if !Path::new(libraries.trim()).exists() {
                cargo.env("RUSTC", debians_rustc()?);
            }
        }
        if !flags.is_empty() {
            cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        }
        Ok(())
    }
}

/// A compiler that has a standard library for AArch64, where `rustup target add` cannot fetch one.
fn debians_rustc() -> Result<PathBuf> {
    let root = cache::once("aarch64/rust", |root| {
        let is_rusts =
            |name: &str| name.contains("rust") || name.starts_with("libllvm") || name.starts_with("libz3");
        packages::unpack_for(Arch::HOST, &["rustc-web"], is_rusts, root)?;
        packages::unpack_for(
            Arch::Aarch64,
            &["libstd-rust-web-dev"],
            |name| name.starts_with("libstd-rust"),
            root,
        )?;
        let usr = root.join("usr").display().to_string();
        let script = format!(
            "#!/bin/sh\nLD_LIBRARY_PATH='{usr}/lib/{ARCH}-linux-gnu' exec '{usr}/bin/rustc' --sysroot '{usr}' \"$@\"\n"
        );
        std::fs::write(root.join("rustc"), script)?;
        Run::new("chmod").arg("+x").arg(root.join("rustc")).output().map(drop)
    })?;
    Ok(root.join("rustc"))
}
