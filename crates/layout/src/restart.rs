//! How the loader module and the `tutti` program restart a process between them.

use core::ffi::CStr;

/// In a restarted process's environment, this entry and all after it are for the loader alone. They are an even
/// number.
pub const RESTART_MARK: &str = "TUTTI_RESTARTED=1";

/// Put before the name of a variable that has another value during a restart.
pub const SAVED_PREFIX: &str = "TUTTI_SAVED_";

/// Why the loader module wants its process restarted.
///
/// The module runs `tutti restart REASON PATH` as its child, with the path that the process was started by. Standard
/// input is a socket, on which the module sends its environment, each entry ended by a zero. The answer is nothing, or
/// what to give `execve`: strings that each begin with a tag and end with a zero, and then [`Restart::END`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    /// The program needs more static TLS than an audited one gets.
    StaticTls,
    /// The program cannot run with any audit module.
    WithoutAudit,
    /// The program is valgrind, whose client cannot be restarted.
    Valgrind,
    /// The program is `env -i` in a rank, whose command would find neither Tutti nor its job.
    EmptyEnvironment,
}

impl Restart {
    /// All of them.
    pub const ALL: [Restart; 4] =
        [Restart::StaticTls, Restart::WithoutAudit, Restart::Valgrind, Restart::EmptyEnvironment];

    /// The tag of the program's path.
    pub const PATH: u8 = b'P';
    /// The tag of an argument.
    pub const ARGUMENT: u8 = b'A';
    /// The tag of an entry of the environment.
    pub const VARIABLE: u8 = b'V';
    /// The last byte of a whole answer.
    pub const END: u8 = b'.';

    /// The name on the command line.
    pub const fn name(self) -> &'static CStr {
        match self {
            Restart::StaticTls => c"static-tls",
            Restart::WithoutAudit => c"without-audit",
            Restart::Valgrind => c"valgrind",
            Restart::EmptyEnvironment => c"empty-environment",
        }
    }

    /// Whether this option of `env` makes it start from an empty environment.
    pub fn empties_environment(option: &[u8]) -> bool {
        matches!(option, b"-" | b"-i" | b"--ignore-environment")
    }
}
