//! MPICH's `test/mpi`, from Debian's source package.

mod build;
mod testlist;

use std::path::Path;

use anyhow::Result;
use tutti_workbench::{Abi, Outcome, find_program};

use super::case::{Case, Context, Suite, Tally, exited_cleanly};
use build::Configured;
use testlist::Entry;

pub const SUITE: Suite = Suite { name: "mpich", abis: &Abi::ALL, usual_abis: &[Abi::Mpich], fetch, cases };

const C_FOLDERS: &[&str] = &[
    "attr", "coll", "comm", "datatype", "errhan", "errors", "group", "info", "init", "io", "mpi_t", "part",
    "pt2pt", "rma", "spawn", "threads", "topo",
];

const FORTRAN_FOLDERS: &[&str] = &["f77", "f90", "f08", "errors/f77", "errors/f90", "errors/f08"];

fn cases(context: &Context, source: &Path) -> Result<Vec<Case>> {
    // Only Tutti's wrappers compile these, which takes minutes.
    let has_fortran = !context.is_quick()
        && context.tree.include(context.abi).join("mpi_f08.mod").exists()
        && find_program("gfortran").is_some();
    let mut cases = Vec::new();
    for &top in C_FOLDERS.iter().chain(FORTRAN_FOLDERS.iter().filter(|_| has_fortran)) {
        if !context.reaches(&format!("mpich/{top}")) {
            continue;
        }
        let configured = Configured::new(context, source, FORTRAN_FOLDERS.contains(&top))?;
        for (folder, mut entries) in testlist::read(configured.root(), top)? {
            entries.retain(|entry| {
                entry.is_standard() && context.wants(&format!("mpich/{folder}/{}", entry.program))
            });
            entries.retain(|entry| !(context.is_quick() && entry.is_heavy()));
            if !entries.is_empty() {
                cases.extend(folder_cases(context, &configured, top, &folder, &entries)?);
            }
        }
    }
    Ok(cases)
}

fn folder_cases(
    context: &Context,
    configured: &Configured,
    top: &str,
    folder: &str,
    entries: &[Entry],
) -> Result<Vec<Case>> {
    let programs: Vec<_> = entries.iter().map(|entry| entry.program.as_str()).collect();
    // These tests start programs that no list names.
    let companions = if folder.ends_with("spawn") { configured.make_all(folder)? } else { Vec::new() };
    let complaints = configured.make(folder, &programs)?;
    let binary = |program: &str| configured.root().join(folder).join(program);
    if let Some(built) = programs.iter().map(|program| binary(program)).find(|binary| binary.exists()) {
        context.ensure_swapped(&built)?;
    }

    let case = |entry: &Entry| {
        // With no slot to spare, a test passes without spawning.
        let slots = if folder.ends_with("spawn") { "--host localhost:64" } else { "" };
        let run = context.mpirun(entry.ranks).words(slots).arg(format!("./{}", entry.program));
        let run = run.args(&entry.arguments).envs(entry.environment.clone());
        // One test never ends, and expects the launcher to end it at the limit, which MPICH's runner passes so.
        let deadline = entry.limit.filter(|_| entry.must_fail);
        let run = run.envs(deadline.map(|seconds| ("MPIEXEC_TIMEOUT", seconds.to_string())));
        let mut case = context.case(format!("mpich/{folder}/{}", entry.program), entry.form(), run);
        let binary = binary(&entry.program);
        if !binary.exists() {
            case.run = Err(complaints.clone());
        }
        let others = companions.iter().filter(|other| **other != binary);
        Case {
            files: [&binary].into_iter().chain(others).cloned().collect(),
            group: format!("mpich/{top}"),
            limit: entry.limit.filter(|_| !entry.must_fail).unwrap_or(case.limit),
            gigabytes: entry.gigabytes,
            judge: if entry.must_fail { judge_fatal } else { judge },
            ..case
        }
    };
    Ok(entries.iter().map(case).collect())
}

/// MPICH's own rule: status 0, one "No Errors", and nothing else on either stream.
fn judge(outcome: &Outcome) -> Result<Tally, String> {
    exited_cleanly(outcome)?;
    let lines = outcome.stdout.lines().chain(outcome.stderr.lines()).map(str::trim);
    let (verdicts, rest): (Vec<_>, Vec<_>) = lines.partition(|line| line.eq_ignore_ascii_case("No Errors"));
    match (verdicts.len(), rest.iter().find(|&&line| line != "Test Passed")) {
        (1, None) => Ok(Tally::ONE),
        (_, Some(line)) => Err(format!("it printed: {line}")),
        (count, None) => Err(format!("it printed \"No Errors\" {count} times")),
    }
}

/// For tests of how a job ends. A program that could not start, or lacked a function, fails for the wrong reason.
fn judge_fatal(outcome: &Outcome) -> Result<Tally, String> {
    match outcome.status.code() {
        Some(0) => Err("the job should have failed".into()),
        Some(126 | 127) | None => exited_cleanly(outcome).map(|()| Tally::ONE),
        Some(_) => Ok(Tally::ONE),
    }
}

/// Returns the folder `test/mpi` of Debian's source.
fn fetch() -> Result<std::path::PathBuf> {
    tutti_workbench::Peer::Mpich4.bin("mpicc")?;
    tutti_workbench::cache::once("mpich-tests/source", |folder| {
        super::debian_source::unpack("mpich", "mpich-*/test/mpi", folder)
    })
}
