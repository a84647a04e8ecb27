//! The terms in which the generated table describes a Fortran routine. A number is the place of another argument.

use std::ffi::CStr;

use crate::abi::{Kind, PerAbi};
pub use crate::languages::fortran::Width;

/// What the generated table uses.
pub mod prelude {
    pub use super::Step::*;
    pub use super::{Binding, Length, Returns, Sentinel, Strided, Way, Width};
    pub(crate) use crate::fortran::{in_full, quickly};
    pub use crate::{Kind, PerAbi};
    pub use tutti_fortran::{Frame, Selector};
}

/// The most arguments that a function has in C.
pub const MOST_ARGUMENTS: usize = 13;

/// How one of Fortran's arguments, which is an address, becomes C's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// C takes the same address.
    Pass,
    /// A default `INTEGER` or `LOGICAL`, by value.
    Int,
    /// An integer of 64 bits, by value.
    Wide,
    /// An address that may be a sentinel.
    Special,
    /// A choice buffer.
    Buffer(Strided),
    /// A handle, by value.
    Handle(Kind),
    /// A handle that the call writes.
    HandleAt(Kind, Way),
    /// An array of handles.
    Handles(Kind, Way, Length),
    /// An attribute's key, by value.
    Key,
    /// A result that counts from 1.
    Index,
    /// As many such results as an earlier one says.
    Indices(u8),
    /// A result of 64 bits, of which Fortran gets 32.
    Truncated,
    /// An array of default `INTEGER`s and its length, where C has 64 bits.
    Widened(u8),
    /// A string without blanks at either end.
    Text,
    /// A string whose leading blanks count.
    Label,
    /// A string that the call returns, and the argument that limits its length.
    TextOut(Option<u8>),
    /// The length of such a string, both ways, which in C includes the terminator.
    Room,
    /// The arguments of a program to spawn, ended by a blank one.
    Arguments,
    /// The programs to spawn.
    Commands,
    /// A row of arguments for each of those.
    ArgumentLists,
    /// A user's procedure, for attributes of that width if it is a key's.
    Procedure(Width),
    /// An attribute to set.
    Attribute(Width),
    /// An attribute to get.
    AttributeOut(Width),
    /// The address of a detached buffer, which only `mpi_f08` returns.
    Detached,
}

/// Which way handles go.
#[derive(Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the standard's")]
pub enum Way {
    In,
    Out,
    InOut,
}

/// How long an array of handles is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    /// An argument says.
    At(u8),
    /// An argument says at the root, and elsewhere there is no array.
    AtRoot(u8),
    /// It has one for each rank that is sent to, unless the data is in place.
    Receivers,
    /// It has one for each rank that is received from.
    Senders,
    /// It has one for each neighbour that is sent to.
    Destinations,
    /// It has one for each neighbour that is received from.
    Sources,
}

/// What to do with a buffer that is an array section with gaps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strided {
    /// Pass the address of its first element.
    First,
    /// Fail, since the standard requires a contiguous one.
    Refuse,
    /// Replace its count and datatype with one item of a type that has the gaps.
    Describe(u8, u8),
    /// Pass a contiguous copy.
    CopyIn,
    /// Pass a contiguous copy, and copy it back on completion.
    CopyBoth,
}

/// What becomes of the C function's result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Returns {
    /// It goes to `ierror`, which follows the other arguments.
    Code,
    /// It is returned.
    Value,
    /// It is a `double`, and is returned.
    Seconds,
}

/// One routine. It holds no pointer, so the loader has nothing to do for the table.
pub struct Binding {
    twin: [u8; 40],
    steps: [Step; MOST_ARGUMENTS],
    len: u8,
    pub(super) has_command_line: bool,
    pub(super) is_persistent: bool,
    pub(super) starts_requests: bool,
    pub(super) returns: Returns,
}

impl Binding {
    /// Describes a routine by the name of its profiling twin in C.
    pub const fn new(twin: &str, steps: &[Step]) -> Self {
        let (len, returns) = (steps.len() as u8, Returns::Code);
        let mut binding = Self {
            twin: [0; _],
            steps: [Step::Pass; _],
            len,
            has_command_line: false,
            is_persistent: false,
            starts_requests: false,
            returns,
        };
        assert!(twin.len() < binding.twin.len());
        binding.twin.split_at_mut(twin.len()).0.copy_from_slice(twin.as_bytes());
        binding.steps.split_at_mut(steps.len()).0.copy_from_slice(steps);
        binding
    }

    /// C has `argc` and `argv` before the other arguments.
    pub const fn without_command_line(self) -> Self {
        Self { has_command_line: true, ..self }
    }

    /// It makes a persistent request.
    pub const fn persistent(self) -> Self {
        Self { is_persistent: true, ..self }
    }

    /// It starts persistent requests: its only argument, or an array after its length.
    pub const fn starting_requests(self) -> Self {
        Self { starts_requests: true, ..self }
    }

    /// It has no `ierror`.
    pub const fn returning(self, returns: Returns) -> Self {
        Self { returns, ..self }
    }

    #[inline(always)]
    pub(super) const fn steps(&self) -> &[Step] {
        self.steps.split_at(self.len as usize).0
    }

    /// The step at `index`, which may be past the last.
    pub(super) const fn step(&self, index: usize) -> Step {
        self.steps[index]
    }

    /// The name of the C function, or of its twin.
    pub(super) fn symbol(&self, twin: bool) -> &CStr {
        CStr::from_bytes_until_nul(&self.twin[usize::from(!twin)..]).unwrap_or_default()
    }

    pub(super) fn name(&self) -> &str {
        self.symbol(false).to_str().unwrap_or_default()
    }
}

/// A constant that Fortran has as a variable or a procedure, and that is known by its address.
pub struct Sentinel {
    /// What it is in C.
    pub value: PerAbi,
    /// Where it may be: words of the form `SYMBOL+OFFSET`.
    pub places: &'static str,
}
