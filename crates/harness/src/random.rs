//! The seeded random MPI program in `programs/random`, and the setups that it runs in.

use std::fs;

use tutti_workbench::{Outcome, Run};

use crate::{PASSED, Program, Rig, programs_folder};

/// The program. `main.c` lists its options.
pub fn program() -> Program {
    let entries = fs::read_dir(programs_folder().join("random")).expect("the sources are there");
    let mut others: Vec<_> = entries
        .map(|entry| entry.expect("the folder is readable").path().display().to_string())
        .filter(|path| path.ends_with(".c") && !path.ends_with("/main.c"))
        .collect();
    others.sort();
    Program::new("random/main.c").flags(["-O2"]).flags(others)
}

/// A choice of transports and settings, and where the job runs.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// Its name in the suites of `cargo xtask conformance`.
    pub name: &'static str,
    /// Even a job on shared memory needs one, because a port listens on the network.
    pub rig: Rig,
    /// The options of `mpirun`.
    pub options: &'static str,
}

impl Setup {
    const fn local(name: &'static str, options: &'static str) -> Setup {
        Setup { name, rig: Rig::Loopback, options }
    }

    /// Adds the setup to a run of `mpirun`, which has no program yet.
    pub fn apply(&self, mpirun: Run) -> Run {
        // libfabric's `shm` keeps files in /dev/shm, which a job that is killed would leave behind.
        let private = Run::new("sh").args(["-c", r#"mount -t tmpfs tmpfs /dev/shm && exec "$@""#, "sh"]);
        mpirun.words(self.options).under(private).under(self.rig.command())
    }
}

/// Shared memory, as by default.
pub const SM: Setup = Setup::local("sm", "");
/// Shared memory with no cross-memory copy, and windows that work by messages.
pub const SM_NO_CMA: Setup =
    Setup::local("sm-no-cma", "--mca btl_sm_single_copy_mechanism none --mca rma_shared_memory false");
/// Shared memory with the smallest buffers, which are often full, and ranks that sleep at once.
pub const SM_SMALL: Setup = Setup::local(
    "sm-small",
    "--mca btl_sm_pool_size 1 --mca btl_sm_ring_size 1 --mca btl_sm_eager_limit 1k --mca coll_piece_size 4k \
     --mca coll_flat_limit 2 --mca pml_unexpected_budget 16k --mca pml_unexpected_patience_ms 1 \
     --mca io_collective_buffer_size 4k --mca mpi_wait_spin_us 0 --mca mpi_wait_yield_us 0",
);
/// TCP alone.
pub const TCP: Setup = Setup::local("tcp", "--mca btl tcp,self");
/// libfabric over sockets. In every such setup, TCP reaches only spawned processes.
pub const OFI_TCP: Setup =
    Setup::local("ofi-tcp", "--mca btl ofi,tcp,self --mca btl_ofi_provider_include tcp;ofi_rxm");
/// libfabric over its own shared memory.
pub const OFI_SHM: Setup =
    Setup::local("ofi-shm", "--mca btl ofi,tcp,self --mca btl_ofi_provider_include shm");
/// libfabric with no RMA.
pub const OFI_NO_RMA: Setup = Setup::local(
    "ofi-no-rma",
    "--mca btl ofi,tcp,self --mca btl_ofi_provider_include tcp;ofi_rxm --mca btl_ofi_rma never",
);
/// Two hosts, with shared memory within each and TCP between them.
pub const HOSTS: Setup = Setup { name: "hosts", rig: Rig::Hosts, options: "--host a:2,b:3" };
/// The same with libfabric between them.
pub const HOSTS_OFI: Setup = Setup {
    name: "hosts-ofi",
    rig: Rig::Hosts,
    options: "--host a:2,b:3 --mca btl_ofi_provider_include tcp;ofi_rxm",
};

/// Every setup.
pub const SETUPS: &[Setup] = &[SM, SM_NO_CMA, SM_SMALL, TCP, OFI_TCP, OFI_SHM, OFI_NO_RMA, HOSTS, HOSTS_OFI];

/// Says why a run of the program is wrong, if it is. Even a suspicion of deadlock on stderr is.
pub fn judge(outcome: &Outcome) -> Result<(), String> {
    match outcome.stderr.lines().next() {
        None if outcome.succeeded() && outcome.stdout.ends_with(PASSED) => Ok(()),
        first => Err(format!("{}: {}", outcome.status, first.unwrap_or("no message"))),
    }
}
