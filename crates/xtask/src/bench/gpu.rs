//! Messages between device buffers, beside a bare copy on the device and staging by hand (`bench/gpu.c`).

use anyhow::Result;
use tutti_harness::gpu::Gpu;

use super::suites::Suite;
use super::table::Column;

/// The machine's GPU driver, or else a stand-in.
pub fn driver() -> Result<Gpu> {
    let real = Gpu::VENDORS.into_iter().find_map(|vendor| Gpu::real(vendor).transpose());
    real.unwrap_or_else(|| Gpu::stand_in("cuda"))
}

/// How MPI's speed compares at each size. A stand-in's times are those of the host, so they get no ratios.
pub fn compare(suite: &Suite, cases: &[String], column: &Column) -> Result<String> {
    if driver()?.is_stand_in() {
        return Ok("\nThis machine has no GPU. The times are of a stand-in driver, and say nothing about a real one.\n".into());
    }
    let row = |size: &str| {
        let [mpi, bare, staged] =
            ["mpi", "bare", "staged"].map(|way| column.figure(&format!("{way}:{size}"), suite));
        Some(format!("| {size} | {:.0}% | {:.2}× |\n", 100.0 * bare? / mpi?, staged? / mpi?))
    };
    let rows: String = cases.iter().filter_map(|case| row(case.strip_prefix("mpi:")?)).collect();
    Ok(format!("\n| Bytes | Of the bare copy's bandwidth | Staging by hand ÷ MPI |\n|---|--:|--:|\n{rows}"))
}
