//! What `srun` does not tell its tasks: which of its programs each runs, and how many more the job has room for.
//!
//! Slurm gives every task the same `MPI_APPNUM`. In a heterogeneous step, each component has a port of its own in
//! `srun`. Under `--multi-prog` only `srun` knows the file, so rank 0 looks for that process. If it is on a host that
//! has no rank 0, the tasks' command lines are all that there is to go by.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::claim::digest;
use super::{Launcher, number, variable};
use crate::Result;

/// A task's port in `srun`, and a digest of its command line.
const TASK_KEY: &str = "job.task";
/// The ranks of each line of the file of `--multi-prog`, a line for each. It is there if rank 0 has found `srun`.
const PROGRAMS_KEY: &str = "job.programs";
/// `srun` refuses a longer file.
const LONGEST_FILE: u64 = 60_000;

/// How many tasks the job's CPUs are enough for.
pub(super) fn slots() -> u32 {
    let of_groups = |word| {
        (0..number("SLURM_HET_SIZE")?)
            .map(|group| slots_of(&format!("_{word}_GROUP_{group}")))
            .sum::<Option<u64>>()
    };
    let slots = of_groups("HET").or_else(|| of_groups("PACK")).or_else(|| slots_of(""));
    slots.and_then(|slots| slots.try_into().ok()).unwrap_or(0)
}

/// The slots of the job, or of the component whose variables end in `suffix`.
fn slots_of(suffix: &str) -> Option<u64> {
    let per_task = number(&format!("SLURM_CPUS_PER_TASK{suffix}")).unwrap_or(1).max(1);
    // Each entry is a node's CPUs, or `CPUS(xNODES)`.
    let slots = |entry: &str| {
        let (cpus, nodes) =
            entry.strip_suffix(')').and_then(|it| it.split_once("(x")).unwrap_or((entry, "1"));
        (cpus.parse::<u32>().ok()? / per_task).checked_mul(nodes.parse().ok()?).map(u64::from)
    };
    variable(&format!("SLURM_JOB_CPUS_PER_NODE{suffix}"))?.split(',').map(slots).sum()
}

/// Publishes what [`appnum`] needs. A fence must follow.
pub(super) fn describe_task(launcher: &dyn Launcher, rank: u32, size: u32) -> Result<()> {
    let port = number("SLURM_STEP_LAUNCHER_PORT").unwrap_or(0);
    let task = number("SLURM_TASK_PID").and_then(|task| fs::read(format!("/proc/{task}/cmdline")).ok());
    let line = String::from_utf8_lossy(task.as_deref().unwrap_or_default()).into_owned();
    let (program, arguments) = line.split_once('\0').unwrap_or_default();
    // Tasks of one program often have their rank in an argument.
    let command = format!("{program} {}", arguments.replace(|it: char| it.is_ascii_digit(), ""));
    launcher.put(TASK_KEY, format!("{port} {}", digest(&command)).as_bytes())?;
    match (rank == 0).then(|| programs(&find_srun(port)?, size)).flatten() {
        Some(lines) => launcher.put(PROGRAMS_KEY, lines.as_bytes()),
        None => Ok(()),
    }
}

/// The number of the component, or of the line of `--multi-prog`, that `rank` runs.
pub(super) fn appnum(launcher: &dyn Launcher, rank: u32, size: u32) -> Result<u32> {
    let text =
        |rank, key| launcher.get(rank, key).map(|it| it.map(|it| String::from_utf8_lossy(&it).into_owned()));
    let part = |rank, index| {
        let task = text(rank, TASK_KEY)?.unwrap_or_default();
        Ok(task.split(' ').nth(index).unwrap_or_default().to_owned())
    };
    let is_heterogeneous = part(0, 0)? != part(size - 1, 0)?;
    if !is_heterogeneous && let Some(lines) = text(0, PROGRAMS_KEY)? {
        return Ok(lines.lines().position(|ranks| has_rank(ranks, rank) == Some(true)).unwrap_or(0) as u32);
    }
    let index = usize::from(!is_heterogeneous);
    let (own, mut earlier) = (part(rank, index)?, std::collections::HashSet::new());
    for other in 0..rank {
        match part(other, index)? {
            same if same == own => break,
            different => earlier.insert(different),
        };
    }
    Ok(earlier.len() as u32)
}

/// The folder in `/proc` of this user's `srun` that listens on `port`, if that process can be seen from here.
fn find_srun(port: u32) -> Option<PathBuf> {
    let user = rustix::process::getuid().as_raw();
    let processes: Vec<_> = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.path()).collect();
    // The newest processes are listed last.
    processes.into_iter().rev().find(|process| {
        process.metadata().is_ok_and(|found| found.uid() == user)
            && fs::read(process.join("comm")).is_ok_and(|name| name == b"srun\n")
            && listens_on(process, port)
    })
}

fn listens_on(process: &Path, port: u32) -> bool {
    let ending = format!(":{port:04X}");
    // The listening sockets come first, in state 0A. The second column is the address, and the tenth the inode.
    let socket = ["net/tcp", "net/tcp6"].into_iter().find_map(|table| {
        let rows =
            BufReader::new(File::open(process.join(table)).ok()?).lines().skip(1).map_while(|row| row.ok());
        let column = |row: &str, index| row.split_whitespace().nth(index).unwrap_or_default().to_owned();
        let row =
            rows.take_while(|row| column(row, 3) == "0A").find(|row| column(row, 1).ends_with(&ending))?;
        Some(PathBuf::from(format!("socket:[{}]", column(&row, 9))))
    });
    let descriptors = || fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    socket.is_some_and(|socket| {
        descriptors().any(|entry| fs::read_link(entry.path()).is_ok_and(|it| it == socket))
    })
}

/// The ranks of each program of `srun`, a line for each. There are none if its file cannot be read again.
fn programs(srun: &Path, size: u32) -> Option<String> {
    let line = fs::read(srun.join("cmdline")).ok()?;
    let words: Vec<_> = line.split(|&byte| byte == 0).collect();
    let option = words.iter().position(|word| word.starts_with(b"--mu") && b"--multi-prog".starts_with(word));
    let Some(option) = option.or(variable("SLURM_SRUN_MULTI").map(|_| 0)) else {
        return Some("*".to_owned());
    };
    // More options may come before the file.
    words[option + 1..].iter().find_map(|word| {
        let path = srun.join("cwd").join(std::ffi::OsStr::from_bytes(word));
        let mut text = Vec::new();
        path.is_file().then(|| File::open(path))?.ok()?.take(LONGEST_FILE).read_to_end(&mut text).ok()?;
        ranks_of_lines(&String::from_utf8_lossy(&text), size)
    })
}

/// The first word of each line, if `text` is a file for `--multi-prog` with a program for the first and last rank.
fn ranks_of_lines(text: &str, size: u32) -> Option<String> {
    let joined = text.replace("\\\n", " ");
    let words = joined.lines().filter_map(|line| line.split_whitespace().next());
    let lines: Vec<_> = words.filter(|word| !word.starts_with('#')).collect();
    let has_program = |rank| {
        lines.iter().try_fold(false, |found, ranks| Some(found | has_rank(ranks, rank)?)) == Some(true)
    };
    (has_program(0) && has_program(size - 1)).then(|| lines.join("\n"))
}

/// Whether `rank` is in `ranks`, such as `*` or `0,4-7`. `None` means that it is no list of ranks.
fn has_rank(ranks: &str, rank: u32) -> Option<bool> {
    if ranks == "*" {
        return Some(true);
    }
    ranks.split(',').try_fold(false, |found, range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(found | (first.parse().ok()?..=last.parse().ok()?).contains(&rank))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_programs_gives_the_ranks_of_each_line() {
        let file = "# ocean first\n\n 1,3-4 ./ocean \\\n 7 --fast\r\n0 ./air\n* ./ice %t\n";
        assert_eq!(ranks_of_lines(file, 6).as_deref(), Some("1,3-4\n0\n*"));
        assert_eq!([2, 4].map(|rank| has_rank("1,3-4", rank)), [Some(false), Some(true)]);
        assert_eq!(ranks_of_lines("0 ./air\n", 2), None);
        assert_eq!(ranks_of_lines("* ./air\nstep 1 done\n", 2), None);
    }
}
