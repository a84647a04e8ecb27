//! The benchmarks: which program, on how many ranks, against whom.

use tutti_workbench::Peer;

use super::fabrics;

/// How the ranks are placed and connected.
#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    /// One rank to a core, over shared memory.
    Bound,
    /// Perhaps more threads than cores, over shared memory.
    Crowded,
    /// One rank to a core, over TCP on loopback.
    Tcp,
    /// One rank to a core, over the fabric that [`fabrics`] knows by this name.
    Fabric(&'static str),
    /// More threads than cores, over TCP on loopback.
    CrowdedTcp,
}

impl Setting {
    pub fn is_crowded(self) -> bool {
        matches!(self, Setting::Crowded | Setting::CrowdedTcp)
    }
}

/// Which cases of the wide benchmark are timed in a job's first calls.
#[derive(Clone, Copy, PartialEq)]
pub enum Cold {
    /// A few of each family, which share a job. All are timed warm too.
    Sample,
    /// All, each in a job of its own, and none warm.
    Each,
}

/// Where a case's figure comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    /// The program takes the cases as arguments, and prints each with its figure.
    Printed,
    /// The time from launch to exit. The case ends with the number of ranks.
    Elapsed,
    /// The latency over the fabric that the case names.
    Provider,
    /// Callgrind's count for one operation.
    Instructions,
    /// The time from launch to exit of a prebuilt application. The case is its name, the number of ranks, and
    /// perhaps an option of `mpirun`.
    Application,
    /// The time that a prebuilt application spends in its solver.
    Solver,
    /// As `Printed`, with a GPU driver.
    Gpu,
    /// As `Printed`, with encryption and without.
    Encrypted,
    /// `IMB-MPI1` prints it.
    Imb,
    /// The program lists its cases and prints their figures. Each case names its own setting.
    Wide(Cold),
}

/// How many ranks run.
#[derive(Clone, Copy)]
pub enum Ranks {
    Fixed(usize),
    PerCore(usize),
}

pub struct Suite {
    pub name: &'static str,
    /// The heading of its table, with the unit.
    pub title: &'static str,
    /// The source in `bench/`, and its compiler flags.
    pub program: &'static str,
    /// Whether the program has a twin on the Rust API, which is measured beside it.
    pub has_twin: bool,
    /// The compiler wrapper that builds it.
    pub wrapper: &'static str,
    pub cases: &'static [&'static str],
    pub ranks: Ranks,
    pub setting: Setting,
    pub measure: Measure,
    pub peers: &'static [Peer],
    /// Whether the figure is a share, of which more is better, and not a cost.
    pub is_share: bool,
    /// Whether noise makes several rounds necessary.
    pub is_noisy: bool,
    /// Whether it runs when no suite is named.
    pub is_usual: bool,
}

impl Suite {
    /// Whether every stack runs a program that can wait for a placement of its two cores (`bench/placement.h`).
    pub fn can_await_placement(&self) -> bool {
        ["probe.c", "floor.c", "overlap.c", "wide.c"].iter().any(|source| self.program.starts_with(source))
            && matches!(self.setting, Setting::Bound | Setting::Tcp)
            && !self.has_twin
    }

    pub fn is_wide(&self) -> bool {
        matches!(self.measure, Measure::Wide(_))
    }

    /// How often the stacks take turns, unless the user says.
    pub fn rounds(&self) -> usize {
        match self.measure {
            _ if !self.is_noisy => 1,
            Measure::Wide(_) | Measure::Solver => 3,
            _ => 5,
        }
    }
}

/// MPICH spins when ranks outnumber cores, and is then hundreds of times slower.
pub const YIELDING_PEERS: &[Peer] = &[Peer::OpenMpi4, Peer::OpenMpi5, Peer::Intel];

#[rustfmt::skip]
pub const SHM: Suite = Suite {
    name: "shm",
    title: "2 bound ranks over shared memory, µs",
    program: "probe.c -DNO_RMA",
    wrapper: "mpicc",
    has_twin: false,
    cases: &[
        "latency:8", "latency:1024", "latency:65536", "latency:4194304", "fresh:65536", "fresh:4194304", "stream:8",
        "stream:262144", "halo:16384", "vector:65536", "match", "barrier", "allreduce:8", "allreduce:1048576",
        "bcast:1048576", "alltoall:1024", "dup",
    ],
    ranks: Ranks::Fixed(2),
    setting: Setting::Bound,
    measure: Measure::Printed,
    peers: &Peer::ALL,
    is_share: false,
    is_noisy: true,
    is_usual: true,
};

const CROWDED: Suite = Suite {
    name: "crowded",
    title: "4 ranks to a core, µs",
    cases: &["barrier", "allreduce:8", "allreduce:1048576", "bcast:65536", "alltoall:1024", "halo:8"],
    ranks: Ranks::PerCore(4),
    setting: Setting::Crowded,
    peers: YIELDING_PEERS,
    ..SHM
};

const WIDE: Suite = Suite {
    name: "wide",
    title: "the calls that applications make, µs",
    program: "wide.c",
    // A pattern that every case matches.
    cases: &[""],
    measure: Measure::Wide(Cold::Sample),
    ..SHM
};

pub const SUITES: &[Suite] = &[
    SHM,
    WIDE,
    Suite {
        name: "untuned",
        title: "twenty cases that nothing is tuned for, µs",
        program: "wide.c -DUNTUNED",
        is_usual: false,
        ..WIDE
    },
    Suite {
        name: "cold",
        title: "each case of `wide` in the first calls of a job of its own, µs",
        measure: Measure::Wide(Cold::Each),
        is_usual: false,
        ..WIDE
    },
    Suite {
        name: "rma",
        title: "2 bound ranks, one-sided, µs",
        program: "probe.c",
        cases: &["fetchop"],
        ..SHM
    },
    Suite {
        name: "shmem",
        title: "2 bound PEs of OpenSHMEM, 8 bytes, ns",
        program: "shmem.c",
        wrapper: "oshcc",
        cases: &["put-quiet", "get", "fetch-add", "barrier"],
        peers: &[Peer::OpenMpi5],
        ..SHM
    },
    CROWDED,
    Suite {
        name: "threads",
        title: "2 ranks of 2 threads, µs",
        cases: &["threads"],
        ranks: Ranks::Fixed(2),
        ..CROWDED
    },
    Suite {
        name: "tcp",
        title: "2 bound ranks over TCP on loopback, µs",
        cases: &["latency:8", "latency:65536", "latency:4194304", "stream:8", "allreduce:1048576"],
        setting: Setting::Tcp,
        ..SHM
    },
    Suite {
        name: "encryption",
        title: "2 bound ranks over TCP on loopback with --encrypt, µs",
        cases: &[
            "latency:8",
            "latency:1024",
            "latency:65536",
            "latency:4194304",
            "stream:8",
            "stream:1048576",
        ],
        setting: Setting::Tcp,
        measure: Measure::Encrypted,
        peers: &[],
        ..SHM
    },
    fabrics::OFI_TCP,
    fabrics::OFI_RXM,
    fabrics::OFI_SHM,
    fabrics::UCX,
    fabrics::BESIDE_OWN_TOOLS,
    Suite {
        name: "launch",
        title: "launch to exit, ms",
        program: "launch.c",
        cases: &["ranks:2", "ranks:32"],
        measure: Measure::Elapsed,
        peers: &Peer::ALL,
        ..CROWDED
    },
    Suite {
        name: "instructions",
        title: "instructions for 8 bytes: a send and its receive, the same with requests, MPI_Iallreduce with its wait, and a put with its flush",
        program: "path.c",
        has_twin: true,
        cases: &["message", "nonblocking", "iallreduce", "put"],
        measure: Measure::Instructions,
        // The others' transports do not start under valgrind.
        peers: &[Peer::OpenMpi4, Peer::OpenMpi5, Peer::Mpich4],
        is_noisy: false,
        ..SHM
    },
    Suite {
        name: "rust",
        title: "the C interface and the Rust API, 2 bound ranks over shared memory, µs",
        program: "calls.c",
        has_twin: true,
        cases: &[
            "latency:8",
            "latency:65536",
            "barrier",
            "allreduce:8",
            "intercomm:8",
            "persistent:8",
            "partitioned:4096",
            "mprobe:8",
            "iscan:8",
            "persistent-allreduce:8",
            "neighbours:8",
            "column:8192",
            "shared:8",
            "agree",
            "put:8",
            "put:65536",
        ],
        peers: &[],
        ..SHM
    },
    Suite {
        name: "floor",
        title: "8-byte latency, as a multiple of a bare cache-line hand-off",
        program: "floor.c",
        cases: &["line-each-way", "one-shared-line"],
        ..SHM
    },
    Suite {
        name: "overlap",
        title: "the share of a transfer hidden behind one side's computation, %",
        program: "overlap.c",
        cases: &["sender:16777216", "receiver:16777216"],
        is_share: true,
        ..SHM
    },
    Suite {
        name: "memory",
        title: "256 ranks, MB for each (PSS)",
        program: "memory.c",
        cases: &["alltoall:8", "alltoall:1024"],
        ranks: Ranks::Fixed(256),
        peers: &[],
        is_noisy: false,
        ..CROWDED
    },
    Suite {
        name: "flat",
        title: "µs for each of many live objects",
        program: "flat.c",
        cases: &["communicators:1000", "communicators:100000", "requests:1000", "requests:100000"],
        peers: &[],
        ..SHM
    },
    Suite {
        name: "file",
        title: "a collective write of a block-distributed 3-D array by 2 ranks, µs",
        program: "file.c",
        cases: &["write:1073741824"],
        ..SHM
    },
    Suite {
        name: "applications",
        title: "Debian's binaries, built with Open MPI 4, launch to exit, ms",
        program: "",
        cases: &["lammps:2", "hpcc:2", "lammps:8", "hpcc:8"],
        measure: Measure::Application,
        peers: &[Peer::OpenMpi4],
        ..SHM
    },
    Suite {
        name: "solvers",
        title: "applications built with Open MPI 4: solver time, and then start-up and exit, s",
        program: "",
        cases: &[
            "lammps:2",
            "openfoam:2",
            "petsc:2",
            "armci:2",
            "lammps:8",
            "openfoam:8",
            "petsc:8",
            "armci:8",
        ],
        measure: Measure::Solver,
        peers: &[Peer::OpenMpi4],
        is_usual: false,
        ..SHM
    },
    Suite {
        name: "gpu",
        title: "device memory between 2 bound ranks: by MPI, by a bare copy on the device, and staged by hand, µs",
        program: "gpu.c",
        cases: &[
            "mpi:8",
            "bare:8",
            "staged:8",
            "mpi:65536",
            "bare:65536",
            "staged:65536",
            "mpi:4194304",
            "bare:4194304",
            "staged:4194304",
            "mpi:67108864",
            "bare:67108864",
            "staged:67108864",
        ],
        measure: Measure::Gpu,
        peers: &[],
        is_usual: false,
        ..SHM
    },
    Suite {
        name: "diagnosis",
        title: "LAMMPS by itself, with --profile and with --check, launch to exit, ms",
        program: "",
        cases: &["lammps:2", "lammps:2:--profile", "lammps:2:--check"],
        measure: Measure::Application,
        peers: &[],
        ..SHM
    },
    Suite {
        name: "sweep",
        title: "2 bound ranks at every size, with buffers reused (latency) and freshly written, µs",
        cases: &["latency:1..67108864", "fresh:1..67108864"],
        is_usual: false,
        ..SHM
    },
    Suite {
        name: "imb",
        title: "Intel's IMB-MPI1 on 2 bound ranks at every size, µs",
        program: "",
        cases: &[
            "PingPong:1..67108864",
            "PingPing:1..67108864",
            "Sendrecv:1..67108864",
            "Exchange:1..67108864",
            "Bcast:1..67108864",
            "Gather:1..67108864",
            "Scatter:1..67108864",
            "Allgather:1..67108864",
            "Alltoall:1..67108864",
            "Reduce:4..67108864",
            "Allreduce:4..67108864",
            "Reduce_scatter:4..67108864",
        ],
        measure: Measure::Imb,
        // The binary is of MPICH's ABI.
        peers: &[Peer::Mpich4, Peer::Mpich5, Peer::Intel],
        is_usual: false,
        ..SHM
    },
];

/// Expands `NAME:FIRST..LAST` to the doublings of `FIRST`, with an odd size between each two.
pub fn expand(case: &str) -> Vec<String> {
    let range = || {
        let (name, range) = case.split_once(':')?;
        let (first, last) = range.split_once("..")?;
        Some((name, first.parse::<u64>().ok().filter(|&first| first > 0)?, last.parse::<u64>().ok()?))
    };
    let Some((name, first, last)) = range() else { return vec![case.into()] };
    let doublings =
        std::iter::successors(Some(first), |size| size.checked_mul(2)).take_while(|&size| size <= last);
    let mut sizes: Vec<_> =
        doublings.flat_map(|size| [size, (size + size / 2) | 1]).filter(|&size| size <= last).collect();
    sizes.dedup();
    sizes.iter().map(|size| format!("{name}:{size}")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_range_has_powers_of_two_and_odd_sizes() {
        assert_eq!(super::expand("a:1..16"), ["a:1", "a:2", "a:3", "a:4", "a:7", "a:8", "a:13", "a:16"]);
        assert_eq!(super::expand("barrier"), ["barrier"]);
    }
}
