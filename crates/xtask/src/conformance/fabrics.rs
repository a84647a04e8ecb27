//! The software fabrics that `--fabric` runs suites over.

use anyhow::{Result, ensure};
use tutti_workbench::{Peer, Run};

/// A library, in one version, on one of its software providers.
pub struct Fabric {
    pub name: &'static str,
    /// Makes an `mpirun` use it between all ranks of a job. It may fetch the library.
    pub select: fn(Run) -> Result<Run>,
}

pub const FABRICS: &[Fabric] = &[
    Fabric { name: "ofi1-tcp", select: |run| Ok(libfabric(run, "tcp")) },
    Fabric { name: "ofi1-rxm", select: |run| Ok(libfabric(run, "tcp;ofi_rxm")) },
    Fabric { name: "ofi1-shm", select: |run| Ok(libfabric(run, "shm")) },
    Fabric { name: "ofi2-tcp", select: |run| libfabric_2(run, "tcp") },
    Fabric { name: "ofi2-rxm", select: |run| libfabric_2(run, "tcp;ofi_rxm") },
    Fabric { name: "ofi2-shm", select: |run| libfabric_2(run, "shm") },
    Fabric { name: "ucx-debian", select: |run| Ok(ucx(run)) },
    Fabric { name: "ucx-debian-rma", select: |run| Ok(ucx(run).words(EMULATED_RMA)) },
    Fabric { name: "ucx-conda", select: newest_ucx },
    Fabric { name: "ucx-conda-rma", select: |run| newest_ucx(run.words(EMULATED_RMA)) },
];

/// Makes Tutti use UCX's gets, puts and atomic operations over TCP, as it does on a card.
const EMULATED_RMA: &str = "--mca btl_ucx_rma always";

/// Debian's libfabric. TCP reaches only spawned processes.
fn libfabric(run: Run, provider: &str) -> Run {
    run.words("--mca btl ofi,tcp,self --mca btl_ofi_provider_include").arg(provider)
}

/// conda-forge's, which comes with its MPICH.
fn libfabric_2(run: Run, provider: &str) -> Result<Run> {
    let library = Peer::Mpich5.prefix()?.join("lib/libfabric.so.1");
    Ok(libfabric(run, provider).words("--mca btl_ofi_library").arg(library))
}

/// Debian's UCX.
fn ucx(run: Run) -> Run {
    run.words("--mca btl ucx,tcp,self").env("UCX_TLS", "tcp")
}

/// conda-forge's, which comes with its Open MPI.
fn newest_ucx(run: Run) -> Result<Run> {
    Ok(ucx(run).words("--mca btl_ucx_library").arg(Peer::OpenMpi5.prefix()?.join("lib/libucp.so.0")))
}

/// The fabrics whose names start with `prefix`. With `all`, every one.
pub fn named(prefix: &str) -> Result<Vec<&'static Fabric>> {
    let found: Vec<_> = FABRICS.iter().filter(|it| prefix == "all" || it.name.starts_with(prefix)).collect();
    let names: Vec<_> = FABRICS.iter().map(|fabric| fabric.name).collect();
    ensure!(!found.is_empty(), "there is no fabric {prefix:?}; the fabrics are {}", names.join(", "));
    Ok(found)
}
