//! Errors: one of the standard's classes, and words that name the cause.

use std::fmt;

use tutti_os::limits;

/// The result of an MPI operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! classes {
    ($($variant:ident $name:literal $text:literal,)*) => {
        /// The standard's error classes. Each ABI numbers them in its own way.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Class {
            $(#[doc = $text] $variant,)*
        }

        impl Class {
            /// Every class, in the order of its discriminant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The constant's name in C.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What the class means, in a few words.
            pub const fn text(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

classes! {
    Buffer "MPI_ERR_BUFFER" "invalid buffer pointer",
    Count "MPI_ERR_COUNT" "invalid count",
    Type "MPI_ERR_TYPE" "invalid datatype",
    Tag "MPI_ERR_TAG" "invalid tag",
    Comm "MPI_ERR_COMM" "invalid communicator",
    Rank "MPI_ERR_RANK" "invalid rank",
    Request "MPI_ERR_REQUEST" "invalid request",
    Root "MPI_ERR_ROOT" "invalid root",
    Group "MPI_ERR_GROUP" "invalid group",
    Op "MPI_ERR_OP" "invalid reduction operation",
    Topology "MPI_ERR_TOPOLOGY" "invalid topology",
    Dims "MPI_ERR_DIMS" "invalid dimensions",
    Arg "MPI_ERR_ARG" "invalid argument",
    Unknown "MPI_ERR_UNKNOWN" "unknown error",
    Truncate "MPI_ERR_TRUNCATE" "message truncated",
    Other "MPI_ERR_OTHER" "other error",
    Intern "MPI_ERR_INTERN" "internal error",
    Pending "MPI_ERR_PENDING" "request is still pending",
    InStatus "MPI_ERR_IN_STATUS" "the error code is in the status",
    Access "MPI_ERR_ACCESS" "permission denied",
    Amode "MPI_ERR_AMODE" "invalid file access mode",
    Assert "MPI_ERR_ASSERT" "invalid assertion",
    BadFile "MPI_ERR_BAD_FILE" "invalid file name",
    Base "MPI_ERR_BASE" "invalid base address",
    Conversion "MPI_ERR_CONVERSION" "data conversion failed",
    Disp "MPI_ERR_DISP" "invalid displacement",
    DupDatarep "MPI_ERR_DUP_DATAREP" "data representation is already registered",
    FileExists "MPI_ERR_FILE_EXISTS" "file exists",
    FileInUse "MPI_ERR_FILE_IN_USE" "file is in use",
    File "MPI_ERR_FILE" "invalid file handle",
    InfoKey "MPI_ERR_INFO_KEY" "invalid info key",
    InfoNokey "MPI_ERR_INFO_NOKEY" "no such info key",
    InfoValue "MPI_ERR_INFO_VALUE" "invalid info value",
    Info "MPI_ERR_INFO" "invalid info object",
    Io "MPI_ERR_IO" "input or output error",
    Keyval "MPI_ERR_KEYVAL" "invalid attribute key",
    Locktype "MPI_ERR_LOCKTYPE" "invalid lock type",
    Name "MPI_ERR_NAME" "service name is not published",
    NoMem "MPI_ERR_NO_MEM" "out of memory",
    NotSame "MPI_ERR_NOT_SAME" "argument differs between processes",
    NoSpace "MPI_ERR_NO_SPACE" "no space left",
    NoSuchFile "MPI_ERR_NO_SUCH_FILE" "no such file",
    Port "MPI_ERR_PORT" "invalid port name",
    Quota "MPI_ERR_QUOTA" "quota exceeded",
    ReadOnly "MPI_ERR_READ_ONLY" "file or file system is read-only",
    RmaAttach "MPI_ERR_RMA_ATTACH" "memory cannot be attached to the window",
    RmaConflict "MPI_ERR_RMA_CONFLICT" "conflicting accesses to a window",
    RmaRange "MPI_ERR_RMA_RANGE" "access outside the window",
    RmaShared "MPI_ERR_RMA_SHARED" "memory cannot be shared",
    RmaSync "MPI_ERR_RMA_SYNC" "wrong synchronisation of one-sided calls",
    Service "MPI_ERR_SERVICE" "invalid service name",
    Size "MPI_ERR_SIZE" "invalid size",
    Spawn "MPI_ERR_SPAWN" "processes could not be spawned",
    UnsupportedDatarep "MPI_ERR_UNSUPPORTED_DATAREP" "unsupported data representation",
    UnsupportedOperation "MPI_ERR_UNSUPPORTED_OPERATION" "unsupported operation",
    Win "MPI_ERR_WIN" "invalid window",
    RmaFlavor "MPI_ERR_RMA_FLAVOR" "wrong kind of window",
    ProcAborted "MPI_ERR_PROC_ABORTED" "a peer process has aborted",
    ValueTooLarge "MPI_ERR_VALUE_TOO_LARGE" "value is too large to be returned",
    Session "MPI_ERR_SESSION" "invalid session",
    Errhandler "MPI_ERR_ERRHANDLER" "invalid error handler",
    Abi "MPI_ERR_ABI" "ABI error",
    ProcFailed "MPIX_ERR_PROC_FAILED" "a process has failed",
    ProcFailedPending "MPIX_ERR_PROC_FAILED_PENDING" "a process has failed, and the request is still pending",
    Revoked "MPIX_ERR_REVOKED" "the communicator has been revoked",
}

/// A failed operation. It is one pointer wide, so that success costs a single comparison.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(Class, String)>);

impl Error {
    /// Whether it only passes on that a peer has failed or a communicator is revoked.
    pub fn is_peer_failure(&self) -> bool {
        matches!(self.class(), Class::ProcFailed | Class::ProcFailedPending | Class::Revoked)
    }

    /// An error of `class`, whose `cause` names the argument and its value where there is one.
    #[cold]
    #[inline(never)]
    pub fn new(class: Class, cause: impl fmt::Display) -> Self {
        let mut cause = cause.to_string();
        // The cause may quote an error that names the limit already.
        if class == Class::NoMem && !cause.contains("`ulimit") {
            cause += &limits::InForce(limits::MEMORY).to_string();
        }
        Self(Box::new((class, cause)))
    }

    /// The standard's class.
    pub fn class(&self) -> Class {
        self.0.0
    }

    /// What went wrong.
    pub fn cause(&self) -> &str {
        &self.0.1
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.cause(), self.class().name())
    }
}

impl std::error::Error for Error {}

impl From<tutti_datatype::Error> for Error {
    fn from(error: tutti_datatype::Error) -> Self {
        let class = match error {
            tutti_datatype::Error::Count(_) => Class::Count,
            tutti_datatype::Error::Argument(_) => Class::Arg,
            tutti_datatype::Error::Conversion(_) => Class::Conversion,
            tutti_datatype::Error::Malformed => Class::Intern,
        };
        Self::new(class, error)
    }
}

/// Makes an [`Error`] from a class's name and a format string.
#[macro_export]
macro_rules! error {
    ($class:ident, $($cause:tt)+) => {
        $crate::Error::new($crate::Class::$class, format_args!($($cause)+))
    };
}
