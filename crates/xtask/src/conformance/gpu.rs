//! GPU buffers: on the stand-in drivers, and on the machine's own if it has a GPU.

use std::path::Path;

use anyhow::Result;
use tutti_harness::gpu::Gpu;
use tutti_harness::programs_folder;
use tutti_harness::random::{self, HOSTS, SM, SM_NO_CMA, SM_SMALL, TCP};
use tutti_workbench::{Abi, Run, cache, gpu, repository};

use super::case::{Case, Context, Suite, Tally};

pub const SUITE: Suite = Suite {
    name: "gpu",
    abis: &Abi::ALL,
    usual_abis: &[Abi::Mpich],
    fetch: || gpu::cuda_headers().and_then(|_| super::random::programs()),
    cases,
};

const SEEDS: u64 = 3;

/// Compiles the kernels, fails unless that gives the PTX that is shipped, and assembles it for old and new devices.
const CHECK_PTX: &str = r#"set -e
    clang++-14 -x cuda --cuda-device-only --cuda-gpu-arch=sm_50 -nocudainc -nocudalib -O2 -ffp-contract=off -S \
        "$1/kernels.cu" -o "$3"
    cmp -s "$3" "$1/generated/kernels.ptx" || { echo "the PTX is out of date: copy $3 to $1/generated" >&2; exit 1; }
    for device in sm_75 sm_90 sm_120; do "$2" -arch $device "$3" -o /dev/null; done"#;

fn cases(context: &Context, _: &Path) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    if context.wants("gpu/ptx") && !context.is_quick() {
        crate::packages::ensure_installed(&["clang-14"])?;
        let made = super::work_folder().join("kernels.ptx");
        let places =
            [repository().join("crates/gpu/kernels"), gpu::cuda_wheel("nvcc")?.join("bin/ptxas"), made];
        cases.push(context.case(
            "gpu/ptx".into(),
            String::new(),
            Run::new("sh").args(["-c", CHECK_PTX, "sh"]).args(places),
        ));
    }
    for vendor in Gpu::VENDORS {
        for gpu in Gpu::real(vendor)?.into_iter().chain([Gpu::stand_in(vendor)?]) {
            let folder = format!("gpu/{vendor}{}", if gpu.is_stand_in() { "-stand-in" } else { "" });
            if context.reaches(&folder) {
                cases.extend(on_driver(context, &gpu, &folder)?);
            }
        }
    }
    Ok(cases)
}

fn on_driver(context: &Context, gpu: &Gpu, folder: &str) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    // The second has every reduction and pipeline take its long way.
    let tunings = ["", "--mca mpi_gpu_reduce_from 1 --mca mpi_gpu_chunk_size 4k"];
    let mpirun = |ranks| gpu.apply(context.mpirun(ranks)).words("--memory-alloc-kinds cuda,rocm");
    let (chapters, random) = (
        gpu.program().build_in(context.tree, context.abi),
        gpu.random_program().build_in(context.tree, context.abi),
    );
    for chapter in ["kinds", "reductions", "operations", "staged", "progress", "devices", "queries"] {
        cases.push(context.case(
            format!("{folder}/{chapter}"),
            "-n 3".into(),
            mpirun(3).arg(&chapters).arg(chapter),
        ));
    }
    let first = context.options.seed.unwrap_or(1);
    for seed in (first..first + SEEDS).take(if context.is_quick() { 1 } else { usize::MAX }) {
        for setup in [SM, SM_NO_CMA, SM_SMALL, TCP, HOSTS] {
            let (ranks, tuning) = (2 + seed as usize % 3, tunings[seed as usize % 2]);
            let arguments = format!(
                "--seed {seed} --steps {} --threads {}",
                if context.is_quick() { 30 } else { 150 },
                1 + seed % 3
            );
            let run = setup.apply(mpirun(ranks).words(tuning)).arg(&random).words(&arguments);
            let case = context.case(
                format!("{folder}/random-{}", setup.name),
                format!("-n {ranks} {arguments}"),
                run,
            );
            cases.push(Case {
                limit: 900,
                judge: |outcome| random::judge(outcome).map(|()| Tally::ONE),
                ..case
            });
        }
    }
    let arrays = format!("{folder}/mpi4py");
    if !gpu.is_stand_in() && gpu.vendor == "cuda" && context.abi != Abi::Standard && context.wants(&arrays) {
        let python = cache::python_environment("gpu/python", &["mpi4py", "cupy-cuda12x[ctk]", "torch"])?
            .join("bin/python");
        let run = mpirun(2)
            .env("MPI4PY_MPIABI", context.abi.name())
            .arg(python)
            .arg(programs_folder().join("gpu/arrays.py"));
        cases.push(context.case(arrays, "-n 2".into(), run));
    }
    Ok(cases)
}
