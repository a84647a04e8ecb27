//! Asking the loader which libraries a program would get, as `ldd` does. None of the program's code runs.

use std::env;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tutti_diagnosis::elf::Mapped;
use tutti_layout::{Abi, PLAIN_LIBRARY};

/// A library in the list. One that several names lead to appears only under the first.
pub struct Library {
    pub name: String,
    /// `None` if the loader does not find it.
    pub path: Option<PathBuf>,
}

/// A program's libraries, in the order in which they are loaded.
pub struct Listing(pub Vec<Library>);

/// The ABI whose binaries ask for the library `name`.
pub fn abi_of(name: &str) -> Option<Abi> {
    let answers = |abi: &Abi| abi.sonames().contains(&name) || abi.internal_sonames().contains(&name);
    Abi::ALL.into_iter().find(answers)
}

/// Whether `name` is an MPI's library, in any version.
pub fn is_mpi_library(name: &str) -> bool {
    let stem = |name: &'_ str| name.split(".so").next().map(String::from);
    Abi::ALL.iter().flat_map(|abi| abi.sonames()).any(|known| stem(known) == stem(name))
        || abi_of(name).is_some()
}

/// Looks for `program` as a shell would that has this `PATH` and works in `folder`.
pub fn find_program(program: &OsStr, search: Option<&OsStr>, folder: &Path) -> PathBuf {
    let search = search.filter(|_| !program.as_encoded_bytes().contains(&b'/')).unwrap_or_default();
    let mut candidates = env::split_paths(search).map(|entry| folder.join(entry).join(program));
    candidates.find(|path| path.is_file()).unwrap_or_else(|| folder.join(program))
}

/// Whether `path` is Python, which loads its MPI later.
pub fn is_python(path: &Path) -> bool {
    path.is_file() && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
}

/// A run of this host's loader on `program`, which is safe whatever that file is.
pub fn loader(program: &Path) -> io::Result<Command> {
    let own = Mapped::open(&env::current_exe()?)?;
    let loader = own.elf().and_then(|elf| elf.interpreter());
    let mut command = Command::new(loader.ok_or(io::Error::other("this system has no dynamic loader"))?);
    // Run in this way, the loader would take `$ORIGIN` from a symbolic link and not from its target.
    command.arg(program.canonicalize()?);
    Ok(command)
}

/// Whether the two paths lead to one file.
pub fn is_same_file(left: &Path, right: &Path) -> bool {
    let identity = |path: &Path| path.metadata().map(|data| (data.dev(), data.ino())).ok();
    identity(left).is_some_and(|left| Some(left) == identity(right))
}

impl Listing {
    /// The libraries of `command`, which must be the loader or a program that glibc's loader starts. The error is the
    /// loader's complaint.
    pub fn of(command: &mut Command) -> io::Result<Listing> {
        command.env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_DEBUG").env_remove("LD_VERBOSE");
        let (mut reader, writer) = io::pipe()?;
        let mut child = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
        // Until it is told otherwise, the command keeps the pipe open.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes)?;
        // This fails in a process that inherits an ignored SIGCHLD.
        let _ = child.wait();
        let entry = |line: &str| {
            let line = line.strip_prefix('\t')?;
            if let Some(name) = line.strip_suffix(" => not found") {
                return Some(Library { name: name.into(), path: None });
            }
            let line = line.rsplit_once(" (0x")?.0;
            let (name, path) = line.split_once(" => ").unwrap_or((line, line));
            Some(Library { name: name.into(), path: Some(path.into()) })
        };
        let text = String::from_utf8_lossy(&bytes);
        let libraries: Vec<_> = text.lines().filter_map(entry).collect();
        if libraries.is_empty() { Err(io::Error::other(text.trim())) } else { Ok(Listing(libraries)) }
    }

    /// The libraries of the program at `path`, if it is one that has any, in an environment of `variables`.
    pub fn of_file<N: AsRef<OsStr>, V: AsRef<OsStr>>(
        path: &Path,
        variables: impl IntoIterator<Item = (N, V)>,
    ) -> Option<Listing> {
        Mapped::open(path).ok()?.elf()?.interpreter()?;
        Listing::of(loader(path).ok()?.env_clear().envs(variables)).ok()
    }

    /// Those that belong to an MPI.
    pub fn mpi(&self) -> impl Iterator<Item = &Library> {
        self.0.iter().filter(|library| is_mpi_library(library.file_name()))
    }

    /// The ABIs that the Tutti at `root` provides among them.
    pub fn swapped(&self, root: &Path) -> Vec<Abi> {
        Abi::ALL.into_iter().filter(|abi| self.has_mpi_file(&root.join("lib").join(abi.soname()))).collect()
    }

    /// Whether `file` is among those that belong to an MPI.
    pub fn has_mpi_file(&self, file: &Path) -> bool {
        self.mpi().filter_map(|library| library.path.as_ref()).any(|path| is_same_file(path, file))
    }
}

impl Library {
    pub fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// The ABI of the file itself, for a name that does not tell.
    pub fn abi(&self) -> Option<Abi> {
        if self.file_name() != PLAIN_LIBRARY {
            return abi_of(self.file_name());
        }
        abi_of(Mapped::open(self.path.as_ref()?).ok()?.elf()?.soname()?)
    }

    /// Whether the file exports `symbol`.
    pub fn exports(&self, symbol: &str) -> bool {
        let file = self.path.as_ref().and_then(|path| Mapped::open(path).ok());
        file.as_ref().and_then(Mapped::elf).is_some_and(|elf| elf.exports().any(|name| name == symbol))
    }
}
