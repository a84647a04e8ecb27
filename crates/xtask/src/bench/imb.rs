//! Intel's `IMB-MPI1`, as Intel built it. A case is one of its benchmarks and a size: `PingPong:4096`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tutti_workbench::{Peer, Run};

/// At most so many repetitions and megabytes, and so many seconds, for each size. Without `-msglog`, a size above
/// 4 MiB is silently run as 4 MiB.
const EFFORT: &str = "-iter 4000,256 -time 1 -msglog 0:26";

/// Runs each benchmark among `cases` once, under an `mpirun` that starts in `folder`.
pub fn measure(
    mpirun: impl Fn() -> Result<Run>,
    folder: &Path,
    cases: &[String],
) -> Result<BTreeMap<String, f64>> {
    let mut sizes = BTreeMap::<&str, Vec<&str>>::new();
    for case in cases {
        let (benchmark, size) = case.split_once(':').context("a case is BENCHMARK:BYTES")?;
        sizes.entry(benchmark).or_default().push(size);
    }
    let mut figures = BTreeMap::new();
    for (benchmark, sizes) in sizes {
        fs::write(folder.join("lengths"), sizes.join("\n") + "\n")?;
        let run = mpirun()?.arg(Peer::Intel.bin("IMB-MPI1")?).words(EFFORT).words("-msglen lengths");
        let printed = run.arg(benchmark).output()?;
        let times = times(&printed);
        ensure!(times.len() == sizes.len(), "{benchmark} gave no time for some sizes:\n{printed}");
        figures.extend(sizes.iter().map(|size| format!("{benchmark}:{size}")).zip(times));
    }
    Ok(figures)
}

/// The slowest rank's time in each row of the first table.
fn times(printed: &str) -> Vec<f64> {
    let mut lines = printed.lines().skip_while(|line| !line.contains("#repetitions"));
    let is_time = |head: &str| ["t[usec]", "t_max[usec]"].contains(&head);
    let column = lines.next().and_then(|heads| heads.split_whitespace().position(is_time));
    lines.map_while(|row| row.split_whitespace().nth(column?)?.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_slowest_ranks_column_is_read_to_the_end_of_the_table() {
        let printed = "# Benchmarking Bcast\n #bytes #repetitions t_min[usec] t_max[usec] t_avg[usec]\n \
                       4 100 0.36 0.87 0.61\n 8 100 0.34 0.99 0.66\n\n 9 9 9 9 9\n";
        assert_eq!(super::times(printed), [0.87, 0.99]);
        assert_eq!(super::times(" #bytes #repetitions t[usec] Mbytes/sec\n 1 100 0.25 4.00\n"), [0.25]);
    }
}
