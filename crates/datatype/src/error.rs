//! Why a datatype could not be made or used.

use std::fmt;

/// The result of a datatype operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a datatype could not be made or used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// A count is negative, or a size or bound does not fit in an address (`MPI_ERR_COUNT`).
    Count(String),
    /// Another argument is out of range (`MPI_ERR_ARG`).
    Argument(String),
    /// A value does not fit its external representation (`MPI_ERR_CONVERSION`).
    Conversion(String),
    /// The bytes are not an encoded datatype (`MPI_ERR_INTERN`).
    Malformed,
}

impl Error {
    #[cold]
    pub(crate) fn overflow() -> Self {
        Self::Count("the datatype's size or bounds do not fit in an address".into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(cause) | Self::Argument(cause) | Self::Conversion(cause) => f.write_str(cause),
            Self::Malformed => f.write_str("an encoded datatype is malformed"),
        }
    }
}

impl std::error::Error for Error {}

/// Returns [`Error::Argument`] with the given message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($cause:tt)+) => {
        if !$condition {
            return Err($crate::Error::Argument(format!($($cause)+)));
        }
    };
}
pub(crate) use require;

/// Narrows the result of arithmetic that was done in 128 bits so that it could not overflow.
#[inline(always)]
pub(crate) fn narrow(value: i128) -> Result<isize> {
    isize::try_from(value).map_err(|_| Error::overflow())
}
