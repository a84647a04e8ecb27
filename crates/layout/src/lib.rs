//! Where things are in an installed tree. Every path is relative to the tree's root, so the tree can move.
//!
//! The installer writes by this table; the `tutti` program and the loader module read by it.

#![no_std]
#![forbid(unsafe_code)]

mod restart;

pub use restart::{RESTART_MARK, Restart, SAVED_PREFIX};

/// The folder that holds only the names that MPI binaries ask for, and so is safe on `LD_LIBRARY_PATH`.
pub const SWAP_FOLDER: &str = "lib/tutti/swap";

/// The way from [`SWAP_FOLDER`] to `lib`.
pub const UP_TO_LIBRARIES: &str = "../../";

/// The loader's audit module. It finds the libraries from its own path.
pub const REDIRECT_MODULE: &str = "lib/tutti/swap/libtutti_redirect.so";

/// What valgrind must overlook in a process that has the audit module.
pub const VALGRIND_SUPPRESSIONS: &str = "share/tutti/valgrind.supp";

/// The name that means "whichever MPI is here".
pub const PLAIN_LIBRARY: &str = "libmpi.so";

/// The empty library that calls itself `name`, one of [`Abi::replaced_names`], and needs the library of `abi`.
pub fn stand_in(abi: Abi, name: &str) -> impl core::fmt::Display {
    struct Path<'a>(Abi, &'a str);
    impl core::fmt::Display for Path<'_> {
        fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
            write!(f, "{SWAP_FOLDER}/{}-as-{}", self.0, self.1)
        }
    }
    Path(abi, name)
}

/// The launcher's conventional names.
pub const LAUNCHERS: &[&str] = &["mpirun", "mpiexec", "mpiexec.hydra", "oshrun"];

/// A language that a compiler wrapper serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// C.
    C,
    /// C++.
    Cxx,
    /// Fortran.
    Fortran,
}

/// The compiler wrappers: name, language and the ABI that each builds for unless told otherwise.
pub const WRAPPERS: &[(&str, Language, Abi)] = &[
    ("mpicc", Language::C, Abi::Mpich),
    ("mpicxx", Language::Cxx, Abi::Mpich),
    ("mpic++", Language::Cxx, Abi::Mpich),
    ("mpifort", Language::Fortran, Abi::Mpich),
    ("mpif90", Language::Fortran, Abi::Mpich),
    ("mpif77", Language::Fortran, Abi::Mpich),
    ("mpicc_abi", Language::C, Abi::Standard),
    ("mpicxx_abi", Language::Cxx, Abi::Standard),
    ("mpifort_abi", Language::Fortran, Abi::Standard),
    ("oshcc", Language::C, Abi::Mpich),
    ("oshcxx", Language::Cxx, Abi::Mpich),
];

/// One of the three binary interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Abi {
    /// MPICH's, which Intel MPI, Cray MPICH and MVAPICH share. The default.
    Mpich,
    /// Open MPI's.
    OpenMpi,
    /// The one that MPI 5.0 defines.
    Standard,
}

impl Abi {
    /// All of them, the default first.
    pub const ALL: [Abi; 3] = [Abi::Mpich, Abi::OpenMpi, Abi::Standard];

    /// The name on command lines.
    pub const fn name(self) -> &'static str {
        match self {
            Abi::Mpich => "mpich",
            Abi::OpenMpi => "openmpi",
            Abi::Standard => "standard",
        }
    }

    /// The folder of the headers and Fortran modules.
    pub const fn include_folder(self) -> &'static str {
        match self {
            Abi::Mpich => "include",
            Abi::OpenMpi => "include/tutti/openmpi",
            Abi::Standard => "include/tutti/standard",
        }
    }

    /// What follows `-l`.
    pub const fn link_name(self) -> &'static str {
        match self {
            Abi::Mpich => "mpi",
            Abi::OpenMpi => "mpi_openmpi",
            Abi::Standard => "mpi_abi",
        }
    }

    /// The library's own name, and its file in `lib`.
    pub const fn soname(self) -> &'static str {
        self.sonames()[0]
    }

    /// Every name that binaries of this ABI ask for. The one library answers to all but [`Abi::cxx_sonames`].
    pub const fn sonames(self) -> &'static [&'static str] {
        match self {
            Abi::Mpich => &[
                "libmpi.so.12",
                "libmpich.so.12",
                "libmpifort.so.12",
                "libmpichfort.so.12",
                "libmpicxx.so.12",
                "libmpichcxx.so.12",
            ],
            Abi::OpenMpi => &[
                "libmpi.so.40",
                "libmpi_mpifh.so.40",
                "libmpi_usempi_ignore_tkr.so.40",
                "libmpi_usempif08.so.40",
                "libmpi_cxx.so.40",
                "liboshmem.so.40",
            ],
            Abi::Standard => &["libmpi_abi.so.1", "libmpicxx_abi.so.1"],
        }
    }

    /// The names of the library of the C++ bindings, which needs the other. In a tree that was built with no C++
    /// compiler they lead to the other.
    pub const fn cxx_sonames(self) -> &'static [&'static str] {
        match self {
            Abi::Mpich => &["libmpicxx.so.12", "libmpichcxx.so.12"],
            Abi::OpenMpi => &["libmpi_cxx.so.40"],
            Abi::Standard => &["libmpicxx_abi.so.1"],
        }
    }

    /// That library's own name, and its file in `lib`.
    pub const fn cxx_soname(self) -> &'static str {
        self.cxx_sonames()[0]
    }

    /// The file in `lib` that answers to `name`, which is one of this ABI's names with any version or none.
    pub fn library_for(self, name: &[u8]) -> &'static str {
        let is_cxx = |soname: &&str| soname.bytes().zip(name).all(|(left, &right)| left == right);
        if self.cxx_sonames().iter().any(is_cxx) { self.cxx_soname() } else { self.soname() }
    }

    /// What may follow `-l` for the C++ library. Like `-lmpi`, the names in old makefiles all mean the default ABI.
    pub const fn cxx_link_names(self) -> &'static [&'static str] {
        match self {
            Abi::Mpich => &["mpicxx", "mpichcxx", "mpi_cxx"],
            Abi::OpenMpi => &["mpi_cxx_openmpi"],
            Abi::Standard => &["mpicxx_abi"],
        }
    }

    /// The vendor's internal libraries, which programs often list and never call. The vendor's launcher does
    /// call them, so they are replaced only in a process that has asked for one of [`Abi::sonames`].
    pub const fn internal_sonames(self) -> &'static [&'static str] {
        match self {
            Abi::OpenMpi => &["libopen-pal.so.40", "libopen-pal.so.80", "libopen-rte.so.40"],
            Abi::Mpich | Abi::Standard => &[],
        }
    }

    /// Every name that leads to this ABI's library in a process that has loaded it.
    pub fn replaced_names(self) -> impl Iterator<Item = &'static str> {
        self.sonames().iter().chain(self.internal_sonames()).copied().chain([PLAIN_LIBRARY])
    }
}

impl core::fmt::Display for Abi {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.pad(self.name())
    }
}

/// The error of parsing a name that is no ABI's.
#[derive(Debug, PartialEq, Eq)]
pub struct UnknownAbi;

impl core::fmt::Display for UnknownAbi {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("the ABIs are mpich, openmpi and standard")
    }
}

impl core::error::Error for UnknownAbi {}

impl core::str::FromStr for Abi {
    type Err = UnknownAbi;

    fn from_str(name: &str) -> Result<Abi, UnknownAbi> {
        Abi::ALL.into_iter().find(|abi| abi.name() == name).ok_or(UnknownAbi)
    }
}
