//! The kinds of memory that buffers may be in.

/// The info key that lists the kinds of memory that buffers may be in.
pub const MEMORY_KINDS: &str = "mpi_memory_alloc_kinds";

/// Reads the settings for GPUs, for a query that may come before `MPI_Init`.
pub(crate) fn configure_gpus() {
    if let Ok(registry) = tutti_runtime::registry() {
        tutti_gpu::configure(&registry);
    }
}

/// The value of [`MEMORY_KINDS`], for a program that has asked for the `wanted` kinds.
pub fn memory_kinds(wanted: Option<&str>) -> String {
    configure_gpus();
    tutti_gpu::memory_kinds(wanted.unwrap_or_default())
}
