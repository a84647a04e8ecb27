//! Fortran's `mpif.h`, the source of the modules, and the modules themselves if there is a gfortran.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tutti_generate::{Table, constants, fortran};
use tutti_workbench::{Run, cache, find_program, repository};

use super::{Build, Prefix};

const SOURCE: &str = "mpi_modules.f90";

pub fn install(build: &Build, prefix: &Prefix) -> Result<()> {
    let table = Table::read(repository())?;
    let compiler = std::env::var("TUTTI_FC").ok().filter(|name| !name.is_empty());
    let compiler = find_program(&compiler.unwrap_or_else(|| build.arch.compiler("gfortran")));
    if compiler.is_none() {
        eprintln!("There is no gfortran, so the modules mpi and mpi_f08 are installed only as their source.");
    }
    for abi in build.abis() {
        let (folder, column) = (Path::new(abi.include_folder()), constants::Abi::ALL[abi as usize]);
        let source = fortran::modules(&table, column);
        prefix.write(folder.join("mpif.h"), fortran::header(&table, column))?;
        prefix.write(folder.join(SOURCE), &source)?;
        let Some(compiler) = &compiler else { continue };
        for entry in fs::read_dir(compile(compiler, &source)?)? {
            let module = entry?;
            prefix.copy(folder.join(module.file_name()), &module.path())?;
        }
    }
    Ok(())
}

/// Returns a folder of the modules. They have no code, so any build with the same source and compiler shares them.
fn compile(compiler: &Path, source: &str) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    (source, Run::new(compiler).arg("--version").output()?).hash(&mut hasher);
    cache::once(&format!("fortran/{:016x}", hasher.finish()), |folder| {
        fs::create_dir_all(folder)?;
        fs::write(folder.join(SOURCE), source)?;
        Run::new(compiler).args(["-fsyntax-only", SOURCE]).current_dir(folder).limit(600).output()?;
        Ok(fs::remove_file(folder.join(SOURCE))?)
    })
}
