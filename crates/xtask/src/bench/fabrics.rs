//! The suites over libfabric's software providers and over UCX, each beside a peer on the very same library.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tutti_workbench::{Peer, Run};

use super::stack::Stack;
use super::suites::{Measure, SHM, Setting, Suite};

/// Starts the name of a fabric whose library is conda-forge's, and not the system's.
const CONDA: &str = "conda-";

#[rustfmt::skip]
pub const OFI_TCP: Suite = Suite {
    name: "ofi-tcp",
    title: "2 bound ranks over libfabric's tcp, µs",
    program: "fabric.c",
    cases: &[
        "latency:8", "latency:1024", "latency:8192", "latency:65536", "latency:262144", "latency:1048576",
        "latency:4194304", "latency:67108864", "stream:8", "stream:1024", "stream:65536", "stream:1048576",
        "stream:16777216", "put:8", "put:65536", "put:4194304", "put:67108864", "puts:8", "get:8", "get:65536",
        "get:4194304", "get:67108864", "fetchop", "late:1000", "late:10000", "late:50000", "late-get:10000",
    ],
    setting: Setting::Fabric("conda-tcp"),
    peers: &[Peer::Mpich5],
    ..SHM
};

pub const OFI_RXM: Suite = Suite {
    name: "ofi-rxm",
    title: "2 bound ranks over libfabric's tcp;ofi_rxm, µs",
    setting: Setting::Fabric("conda-tcp;ofi_rxm"),
    ..OFI_TCP
};

pub const OFI_SHM: Suite = Suite {
    name: "ofi-shm",
    title: "2 bound ranks over libfabric's shm, µs",
    setting: Setting::Fabric("conda-shm"),
    ..OFI_TCP
};

pub const UCX: Suite = Suite {
    name: "ucx",
    title: "2 bound ranks over UCX's tcp, µs",
    setting: Setting::Fabric("conda-ucx"),
    peers: &[Peer::OpenMpi5],
    ..OFI_TCP
};

/// A case is a fabric, and perhaps a length other than 8, as in `conda-shm:4096`.
pub const BESIDE_OWN_TOOLS: Suite = Suite {
    name: "fabric",
    title: "latency beside fi_pingpong and ucx_perftest, µs",
    cases: &[
        "tcp;ofi_rxm",
        "shm",
        "udp;ofi_rxd",
        "ucx",
        "conda-tcp",
        "conda-tcp;ofi_rxm",
        "conda-shm",
        "conda-ucx",
    ],
    setting: Setting::Bound,
    measure: Measure::Provider,
    peers: &[],
    ..OFI_TCP
};

/// A provider of libfabric, or `ucx`, and where its library is installed unless it is the system's.
fn locate(fabric: &str) -> Result<(&str, Option<PathBuf>)> {
    let Some(provider) = fabric.strip_prefix(CONDA) else { return Ok((fabric, None)) };
    Ok((provider, Some(if provider == "ucx" { Peer::OpenMpi5 } else { Peer::Mpich5 }.prefix()?)))
}

fn split(case: &str) -> (&str, &str) {
    case.split_once(':').unwrap_or((case, "8"))
}

/// Fetches the libraries that the cases need, while there is still a network.
pub fn fetch(suite: &Suite, cases: &[String]) -> Result<()> {
    match (suite.setting, suite.measure) {
        (Setting::Fabric(fabric), _) => locate(fabric).map(drop),
        (_, Measure::Provider) => cases.iter().try_for_each(|case| locate(split(case).0).map(drop)),
        _ => Ok(()),
    }
}

/// Makes `mpirun` send everything over `fabric`, even within a node.
pub fn select(stack: &Stack, mpirun: Run, fabric: &str) -> Result<Run> {
    let (provider, prefix) = locate(fabric)?;
    let is_ucx = provider == "ucx";
    let run = if is_ucx { mpirun.env("UCX_TLS", "tcp,self") } else { mpirun.env("FI_PROVIDER", provider) };
    Ok(match stack {
        Stack::Tutti { .. } | Stack::Rust { .. } => {
            let (btl, file) = if is_ucx { ("ucx", "lib/libucp.so.0") } else { ("ofi", "lib/libfabric.so.1") };
            let library = prefix.map(|prefix| (format!("TUTTI_MCA_btl_{btl}_library"), prefix.join(file)));
            run.words(&format!("--mca btl {btl},self")).envs(library)
        }
        Stack::Pingpong(_) => match prefix {
            Some(prefix) => run.env("LD_LIBRARY_PATH", prefix.join("lib")).path_first(prefix.join("bin")),
            None => run,
        },
        Stack::Peer(_) if is_ucx => run.words(
            "--mca pml ucx --mca osc ucx --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any",
        ),
        Stack::Peer(_) => run.envs([("MPIR_CVAR_CH4_NETMOD", "ofi"), ("MPIR_CVAR_NOLOCAL", "1")]),
    })
}

/// The latency for a case of [`BESIDE_OWN_TOOLS`], by `program` or by the library's own tool.
pub fn latency(stack: &Stack, case: &str, program: &Path) -> Result<f64> {
    const SERVER: &str = r#"[ "$PMI_RANK" = 0 ] || { sleep 1; server=127.0.0.1; }; "#;
    let (fabric, bytes) = split(case);
    let turns =
        ((64 << 20) / bytes.parse::<u64>().context("a case is FABRIC[:BYTES]")?.max(1)).clamp(10, 20_000);
    let mpirun = select(stack, stack.mpirun(Setting::Bound, 2)?, fabric)?;
    let both_ends = |tool: String| ["sh".into(), "-c".into(), format!("{SERVER}exec {tool} $server")];
    // The figure is so many words from the end of a line.
    let (command, place) = match stack {
        Stack::Pingpong(_) if fabric.ends_with("ucx") => (
            both_ends(format!("ucx_perftest -f -t tag_lat -s {bytes} -n {turns} -w {}", turns / 10)).into(),
            4,
        ),
        Stack::Pingpong(_) => {
            (both_ends(format!(r#"fi_pingpong -p "$FI_PROVIDER" -e rdm -S {bytes} -I {turns}"#)).into(), 1)
        }
        _ => (vec![program.display().to_string(), format!("latency:{bytes}")], 0),
    };
    let printed = mpirun.args(command).output()?;
    let figure = |line: &str| line.split_whitespace().nth_back(place)?.parse().ok();
    printed.lines().rev().find_map(figure).with_context(|| format!("there is no latency in {printed:?}"))
}
