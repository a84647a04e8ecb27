//! What a function does, as the table says.

use tutti_engine::Mode;

/// What a function does, as far as `--check` and `--profile` must know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It sends or receives, or makes a request that does.
    Transfer {
        /// The mode of a send. A buffered send has none.
        mode: Option<Mode>,
    },
    /// It looks for a message.
    Probe {
        /// Whether it takes the message out of matching.
        reserves: bool,
    },
    /// It starts persistent requests.
    Start,
    /// It completes requests.
    Completion {
        /// Whether it returns only when all are complete.
        needs_all: bool,
    },
    /// It tells whether requests are complete, and leaves them.
    Inspection,
    /// It frees a request.
    FreeRequest,
    /// It is a collective operation, in any form.
    Collective {
        /// How it moves data.
        pattern: Pattern,
        /// Whether every rank needs something from every other.
        synchronizing: bool,
    },
    /// It names a communicator.
    Rename,
    /// It frees a communicator.
    Forget,
    /// It ends MPI or a session.
    Finalize,
    /// None of these.
    Other,
}

/// How a collective operation moves data. Its `v` and `w` variants have the same pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Every rank has one count and datatype, as in `MPI_Bcast` and `MPI_Reduce`.
    Uniform,
    /// As `MPI_Reduce_scatter`.
    ReduceScatter,
    /// As `MPI_Gather`.
    Gather,
    /// As `MPI_Scatter`.
    Scatter,
    /// As `MPI_Allgather`.
    Allgather,
    /// As `MPI_Alltoall`.
    Alltoall,
    /// Between the neighbours in a topology.
    Neighbor,
    /// It has no buffers, as `MPI_Barrier` and `MPI_Comm_dup`.
    NoData,
}
