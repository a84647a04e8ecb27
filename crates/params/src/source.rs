//! Where a value came from, which decides whether it holds against another.

use std::fmt;

/// Where a value came from, weakest first. Files are given as `path:line`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// Nobody set it.
    Default,
    /// The system's file.
    SystemFile(String),
    /// The user's file.
    UserFile(String),
    /// A file given to `--tune`.
    TuneFile(String),
    /// An `OMPI_MCA_` variable.
    OpenMpiEnvironment,
    /// A `TUTTI_MCA_` variable.
    Environment,
    /// `--mca`, or another option of the launcher.
    CommandLine,
    /// The program, through the tool interface `MPI_T`.
    Tool,
}

impl Source {
    /// Every kind of source, weakest first.
    fn all(place: &str) -> [Self; 8] {
        [
            Self::Default,
            Self::SystemFile(place.to_owned()),
            Self::UserFile(place.to_owned()),
            Self::TuneFile(place.to_owned()),
            Self::OpenMpiEnvironment,
            Self::Environment,
            Self::CommandLine,
            Self::Tool,
        ]
    }

    /// The inverse of [`Source::keyword`] and [`Source::place`].
    pub(crate) fn from_keyword(keyword: &str, place: &str) -> Option<Self> {
        Self::all(place).into_iter().find(|source| source.keyword() == keyword)
    }

    /// Of two sources, the one with the greater strength holds.
    pub fn strength(&self) -> usize {
        Self::all("").iter().take_while(|source| source.keyword() != self.keyword()).count()
    }

    /// One word for the kind of source, for programs to read.
    pub fn keyword(&self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::SystemFile(_) => "system-file",
            Self::UserFile(_) => "user-file",
            Self::TuneFile(_) => "tune-file",
            Self::OpenMpiEnvironment => "ompi-environment",
            Self::Environment => "environment",
            Self::CommandLine => "command-line",
            Self::Tool => "mpi-t",
        }
    }

    /// The file and line, if the source is a file.
    pub fn place(&self) -> Option<&str> {
        match self {
            Self::SystemFile(place) | Self::UserFile(place) | Self::TuneFile(place) => Some(place),
            _ => None,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::SystemFile(place) | Self::UserFile(place) | Self::TuneFile(place) => f.write_str(place),
            Self::OpenMpiEnvironment => f.write_str("an OMPI_MCA_ variable"),
            Self::Environment => f.write_str("a TUTTI_MCA_ variable"),
            Self::CommandLine => f.write_str("the command line"),
            Self::Tool => f.write_str("MPI_T"),
        }
    }
}

/// One thing that the user said, as it was written.
#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    pub name: String,
    pub text: String,
    pub source: Source,
}

impl Assignment {
    pub fn new(name: &str, text: &str, source: Source) -> Self {
        Self { name: name.to_owned(), text: text.to_owned(), source }
    }

    /// Where to look for it, to follow the word "from".
    pub fn origin(&self) -> String {
        match self.source {
            Source::OpenMpiEnvironment => format!("the variable OMPI_MCA_{}", self.name),
            Source::Environment => format!("the variable TUTTI_MCA_{}", self.name),
            _ => self.source.to_string(),
        }
    }
}
