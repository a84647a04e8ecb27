//! The C++ bindings: their header, the source of their library, and the library itself if there is a C++ compiler.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tutti_generate::{Table, constants, cxx};
use tutti_layout::{Abi, SWAP_FOLDER, UP_TO_LIBRARIES};
use tutti_workbench::{Run, cache, find_program, repository};

use super::{Build, Prefix};

const SOURCE: &str = "mpicxx.cpp";

/// The library stays loaded because the C library keeps pointers to its functions. C++11 makes it need nothing that
/// old systems' libstdc++ lacks.
const FLAGS: &str = "-std=c++11 -O2 -fPIC -shared -Wl,-z,nodelete,--enable-new-dtags,-rpath,$ORIGIN";

pub fn install(build: &Build, prefix: &Prefix) -> Result<()> {
    let table = Table::read(repository())?;
    let compiler = std::env::var("TUTTI_CXX").ok().filter(|name| !name.is_empty());
    let compiler = find_program(&compiler.unwrap_or_else(|| build.arch.compiler("c++")));
    if compiler.is_none() {
        eprintln!(
            "There is no C++ compiler, so the library of the MPI:: bindings is installed only as its source."
        );
    }
    for abi in build.abis() {
        let folder = Path::new(abi.include_folder());
        let sources = cxx::sources(repository(), &table, constants::Abi::ALL[abi as usize])?;
        prefix.write(folder.join("mpicxx.h"), &sources.header)?;
        prefix.write(folder.join(SOURCE), &sources.library)?;

        let soname = abi.cxx_soname();
        match &compiler {
            Some(compiler) => {
                prefix.artifact(format!("lib/{soname}"), &compile(compiler, abi, prefix.root())?)?;
                for name in abi.cxx_link_names() {
                    prefix.link(format!("lib/lib{name}.so"), soname)?;
                }
            }
            // The C library has what a C++ program imports if it does not use the bindings.
            None => {
                prefix.link(format!("lib/{soname}"), abi.soname())?;
                abi.cxx_link_names()
                    .iter()
                    .try_for_each(|name| prefix.remove(format!("lib/lib{name}.so")))?;
            }
        }
        for &name in abi.cxx_sonames() {
            prefix.link(format!("{SWAP_FOLDER}/{name}"), format!("{UP_TO_LIBRARIES}{soname}"))?;
            if name != soname {
                prefix.link(format!("lib/{name}"), soname)?;
            }
        }
    }
    Ok(())
}

/// Returns the library. It takes only a name from the C library, so builds with the same sources and compiler share it.
fn compile(compiler: &Path, abi: Abi, root: &Path) -> Result<PathBuf> {
    let include = root.join(abi.include_folder());
    let mut hasher = DefaultHasher::new();
    for name in ["mpi.h", "mpicxx.h", SOURCE] {
        fs::read(include.join(name))?.hash(&mut hasher);
    }
    (FLAGS, Run::new(compiler).arg("--version").output()?).hash(&mut hasher);
    let folder = cache::once(&format!("cxx/{:016x}", hasher.finish()), |folder| {
        fs::create_dir_all(folder)?;
        let compiler = Run::new(compiler).words(FLAGS).arg(format!("-Wl,-soname,{}", abi.cxx_soname()));
        let inputs = compiler.args(["-I.", SOURCE]).arg(root.join("lib").join(abi.soname()));
        inputs
            .arg("-o")
            .arg(folder.join(abi.cxx_soname()))
            .current_dir(&include)
            .limit(600)
            .output()
            .map(drop)
    })?;
    Ok(folder.join(abi.cxx_soname()))
}
