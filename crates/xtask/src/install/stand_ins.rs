//! Empty libraries that have another MPI's names and need Tutti's, for processes that run with no audit module.

use std::fs;
use std::path::Path;

use anyhow::Result;
use tutti_layout::{UP_TO_LIBRARIES, stand_in};
use tutti_workbench::{Run, target_folder};

use super::{Build, Prefix};
use crate::arch::Arch;

pub fn install(build: &Build, prefix: &Prefix) -> Result<()> {
    let built = target_folder().join("stand-in.so");
    for abi in build.abis() {
        for name in abi.replaced_names() {
            let target = format!("{UP_TO_LIBRARIES}{}", abi.library_for(name.as_bytes()));
            forwarding_library(build.arch, &built, Some(name), Path::new(&target))?;
            prefix.copy(stand_in(abi, name).to_string(), &built)?;
        }
    }
    Ok(())
}

/// Makes an empty library at `path` that needs `target`, a path from its own folder.
pub fn forwarding_library(arch: Arch, path: &Path, soname: Option<&str>, target: &Path) -> Result<()> {
    let empty_library = |file: &Path, soname: Option<&str>| {
        let linker =
            Run::new(arch.compiler("cc")).words("-shared -nostdlib -s -Wl,-z,noseparate-code,-z,noexecstack");
        linker
            .args(soname.map(|name| format!("-Wl,-soname,{name}")))
            .words("-xc /dev/null -xnone -o")
            .arg(file)
    };
    // The linker records the name that a library gives itself, so a placeholder gives the path as its name.
    let placeholder = path.with_added_extension("target");
    empty_library(&placeholder, Some(&format!("$ORIGIN/{}", target.display()))).output()?;
    empty_library(path, soname).arg("-Wl,--no-as-needed").arg(&placeholder).output()?;
    Ok(fs::remove_file(placeholder)?)
}
