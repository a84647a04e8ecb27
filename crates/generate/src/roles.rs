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
            "collective(neighbor)" => Self::Collective("Neighbor"),
            "collective(reduce-scatter)" => Self::Collective("ReduceScatter"),
            "collective(scatter)" => Self::Collective("Scatter"),
            "collective(uniform)" => Self::Collective("Uniform"),
            "completion" => Self::Variant("Completion { needs_all: false }"),
            "completion(all)" => Self::Variant("Completion { needs_all: true }"),
            "finalize" => Self::Variant("Finalize"),
            "free-comm" => Self::Variant("Forget"),
            "free-request" => Self::Variant("FreeRequest"),
            "inspection" => Self::Variant("Inspection"),
            "name-comm" => Self::Variant("Rename"),
            "probe" => Self::Variant("Probe { reserves: false }"),
            "probe(matching)" => Self::Variant("Probe { reserves: true }"),
            "start" => Self::Start,
            "transfer" => Self::Variant("Transfer { mode: Some(Mode::Standard) }"),
            "transfer(buffered)" => Self::Variant("Transfer { mode: None }"),
            "transfer(synchronous)" => Self::Variant("Transfer { mode: Some(Mode::Synchronous) }"),
            _ => return None,
        })
    }
}
