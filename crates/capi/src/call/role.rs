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
    /// It makes a partitioned request.
    Partitioned,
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
    /// It cancels a request.
    Cancel,
    /// It frees a request.
    FreeRequest,
    /// It is a collective operation, in any form.
    Collective {
        /// How it moves data.
        pattern: Pattern,
        /// Whether every rank needs something from every other.
        synchronizing: bool,
    },
    /// It reads or writes a file by itself.
    FileAccess,
    /// It is a one-sided operation.
    Access(Access),
    /// It synchronises a window, or changes its memory.
    Window(WindowRole),
    /// It revokes a communicator.
    Revoke,
    /// It names a communicator or a window.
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
    /// Every rank has an input and a result of one count and datatype, as in `MPI_Allreduce` and `MPI_Scan`.
    Uniform,
    /// As `MPI_Bcast`.
    Bcast,
    /// As `MPI_Reduce`.
    Reduce,
    /// As `MPI_Exscan`.
    Exscan,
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
    /// As `MPI_Neighbor_allgather`.
    NeighborAllgather,
    /// As `MPI_Neighbor_alltoall`.
    NeighborAlltoall,
    /// It reads or writes a file.
    File,
    /// It makes a window.
    Window,
    /// It frees a window or closes a file.
    Close,
    /// It works even after a failure has interrupted the communicator's other collective operations.
    Agreement,
    /// It has no buffers, as `MPI_Barrier` and `MPI_Comm_dup`.
    NoData,
}

/// What a one-sided operation does at its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It writes.
    Put,
    /// It reads.
    Get,
    /// It updates items atomically.
    Atomic,
}

/// What a call on a window does. Its forms for all ranks, and `MPI_Win_test`, have the same roles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the standard's")]
pub enum WindowRole {
    Fence,
    Post,
    Start,
    Complete,
    Wait,
    Lock,
    Unlock,
    Flush,
    FlushLocal,
    Sync,
    Query,
    Attach,
    Detach,
}
