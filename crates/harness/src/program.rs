//! Compiling the test programs, once for each change.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tutti_workbench::{Abi, Peer, Run, Tree, cache, repository, target_folder};

use crate::tree;

/// The folder of the test programs' sources.
pub fn programs_folder() -> PathBuf {
    repository().join("crates/harness/programs")
}

/// Compiles `source`, a path inside [`programs_folder`], with Tutti's wrapper, and returns the executable.
#[track_caller]
pub fn compile(source: &str, abi: Abi) -> PathBuf {
    Program::new(source).build(abi)
}

/// A program in C, C++ or Fortran, for when [`compile`] is not enough.
#[derive(Clone, Debug, Hash)]
#[must_use]
pub struct Program {
    source: PathBuf,
    wrapper: &'static str,
    flags: Vec<String>,
}

impl Program {
    /// The program in `source`, an absolute path or one inside [`programs_folder`].
    pub fn new(source: impl AsRef<Path>) -> Program {
        let source = programs_folder().join(source);
        let (wrapper, flags) = match source.extension().and_then(|extension| extension.to_str()) {
            Some("c") => ("mpicc", &["-pthread", "-Werror=implicit-function-declaration"][..]),
            Some("cc" | "cpp" | "cxx") => ("mpicxx", &["-pthread"][..]),
            _ => ("mpifort", &[][..]),
        };
        Program { source, wrapper, flags: Vec::new() }.flags(flags)
    }

    /// Uses another wrapper than the language's usual one, such as `oshcc` or `mpicc_abi`.
    pub fn wrapper(self, wrapper: &'static str) -> Program {
        Program { wrapper, ..self }
    }

    /// Adds compiler flags, after the source.
    pub fn flags(mut self, flags: impl IntoIterator<Item: AsRef<str>>) -> Program {
        self.flags.extend(flags.into_iter().map(|flag| flag.as_ref().to_owned()));
        self
    }

    /// Compiles it with Tutti's wrapper.
    #[track_caller]
    pub fn build(&self, abi: Abi) -> PathBuf {
        self.build_in(tree(), abi)
    }

    /// Compiles it with the wrapper of another tree than the one under test.
    #[track_caller]
    pub fn build_in(&self, tree: &Tree, abi: Abi) -> PathBuf {
        self.build_by(tree.compiler(self.wrapper, abi), abi.name(), &tree.include(abi))
    }

    /// Compiles it with a peer's wrapper. Ask [`has_peer`](crate::has_peer) first.
    #[track_caller]
    pub fn build_with(&self, peer: Peer) -> PathBuf {
        let compiler = peer.run(self.wrapper).expect("the peer is installed");
        self.build_by(compiler, peer.name(), &peer.bin(self.wrapper).expect("the peer is installed"))
    }

    /// Compiles it, unless the executable is newer than the sources beside it and than `stack_files`.
    #[track_caller]
    fn build_by(&self, compiler: Run, stack: &str, stack_files: &Path) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        (self, stack_files).hash(&mut hasher);
        let folder = target_folder().join(format!("programs/{stack}-{:016x}", hasher.finish()));
        let executable = folder.join(self.source.file_stem().expect("the source is a file"));
        let topic = self.source.parent().expect("the source is in a folder");

        let _lock = cache::lock(&executable).expect("the build folder is writable");
        let inputs = [topic, &programs_folder().join("check.h"), stack_files];
        if last_change(&executable) <= inputs.into_iter().map(last_change).max().flatten() {
            let compiler = compiler.arg("-g").arg("-I").arg(programs_folder()).arg(&self.source);
            // Fortran writes its modules into the working directory.
            compiler
                .arg("-o")
                .arg(&executable)
                .args(&self.flags)
                .current_dir(&folder)
                .limit(300)
                .run()
                .success();
        }
        executable
    }
}

/// When a file, or the newest entry of a folder, was last written.
fn last_change(path: &Path) -> Option<SystemTime> {
    match fs::read_dir(path) {
        Ok(entries) => entries.filter_map(|entry| entry.ok()?.metadata().ok()?.modified().ok()).max(),
        Err(_) => fs::metadata(path).ok()?.modified().ok(),
    }
}
