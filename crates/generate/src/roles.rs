//! What the table says that a function does. `table/README.md` describes the words.

/// A function's role, which becomes the `Role` of `capi/src/call/role.rs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A collective operation, with its variant of `Pattern`.
    Collective(&'static str),
    /// It starts persistent requests.
    Start,
    /// Any other role, as Rust spells it after `Role::`.
    Variant(&'static str),
}

impl Role {
    /// The role that `word` names.
    pub(crate) fn parse(word: &str) -> Option<Self> {
        Some(match word {
            "collective" => Self::Collective("NoData"),
            "collective(allgather)" => Self::Collective("Allgather"),
            "collective(alltoall)" => Self::Collective("Alltoall"),
            "collective(gather)" => Self::Collective("Gather"),
            "collective(agreement)" => Self::Collective("Agreement"),
            "collective(bcast)" => Self::Collective("Bcast"),
            "collective(close)" => Self::Collective("Close"),
            "collective(exscan)" => Self::Collective("Exscan"),
            "collective(file)" => Self::Collective("File"),
            "collective(neighbor-allgather)" => Self::Collective("NeighborAllgather"),
            "collective(neighbor-alltoall)" => Self::Collective("NeighborAlltoall"),
            "collective(reduce)" => Self::Collective("Reduce"),
            "collective(window)" => Self::Collective("Window"),
            "collective(reduce-scatter)" => Self::Collective("ReduceScatter"),
            "collective(scatter)" => Self::Collective("Scatter"),
            "collective(uniform)" => Self::Collective("Uniform"),
            "access(atomic)" => Self::Variant("Access(Access::Atomic)"),
            "access(get)" => Self::Variant("Access(Access::Get)"),
            "access(put)" => Self::Variant("Access(Access::Put)"),
            "cancel" => Self::Variant("Cancel"),
            "completion" => Self::Variant("Completion { needs_all: false }"),
            "completion(all)" => Self::Variant("Completion { needs_all: true }"),
            "file-access" => Self::Variant("FileAccess"),
            "finalize" => Self::Variant("Finalize"),
            "free-comm" => Self::Variant("Forget"),
            "free-request" => Self::Variant("FreeRequest"),
            "inspection" => Self::Variant("Inspection"),
            "rename" => Self::Variant("Rename"),
            "probe" => Self::Variant("Probe { reserves: false }"),
            "probe(matching)" => Self::Variant("Probe { reserves: true }"),
            "revoke" => Self::Variant("Revoke"),
            "start" => Self::Start,
            "transfer" => Self::Variant("Transfer { mode: Some(Mode::Standard) }"),
            "transfer(buffered)" => Self::Variant("Transfer { mode: None }"),
            "transfer(partitioned)" => Self::Variant("Partitioned"),
            "transfer(synchronous)" => Self::Variant("Transfer { mode: Some(Mode::Synchronous) }"),
            "window(attach)" => Self::Variant("Window(WindowRole::Attach)"),
            "window(complete)" => Self::Variant("Window(WindowRole::Complete)"),
            "window(detach)" => Self::Variant("Window(WindowRole::Detach)"),
            "window(fence)" => Self::Variant("Window(WindowRole::Fence)"),
            "window(flush)" => Self::Variant("Window(WindowRole::Flush)"),
            "window(flush-local)" => Self::Variant("Window(WindowRole::FlushLocal)"),
            "window(lock)" => Self::Variant("Window(WindowRole::Lock)"),
            "window(post)" => Self::Variant("Window(WindowRole::Post)"),
            "window(query)" => Self::Variant("Window(WindowRole::Query)"),
            "window(start)" => Self::Variant("Window(WindowRole::Start)"),
            "window(sync)" => Self::Variant("Window(WindowRole::Sync)"),
            "window(unlock)" => Self::Variant("Window(WindowRole::Unlock)"),
            "window(wait)" => Self::Variant("Window(WindowRole::Wait)"),
            _ => return None,
        })
    }
}
