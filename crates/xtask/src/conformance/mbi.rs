//! The MPI Bugs Initiative's labelled programs, under `--check`. A faulty one passes if it is reported as the kind of
//! error that its label names, and a correct one if nothing is reported.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use tutti_workbench::cache::{self, FETCH_LIMIT};
use tutti_workbench::{Abi, Outcome, Run};

use super::case::{Case, Context, Suite, Tally};
use super::{debian_source, work_folder};

pub const SUITE: Suite = Suite { name: "mbi", abis: &Abi::ALL, usual_abis: &[Abi::Mpich], fetch, cases };

/// `--quick` runs one program in this many of each kind.
const QUICK_SHARE: usize = 25;

/// Each label, with its kind, and the words of which a right report has one.
const LABELS: &[(&str, &str, &[&str])] = &[
    ("OK", "correct", &[]),
    ("InvalidBuffer", "invalid-parameter", &["Error: a buffer is shorter than its count", "MPI_ERR_BUFFER"]),
    ("InvalidCommunicator", "invalid-parameter", &["MPI_ERR_COMM", "MPI_ERR_TOPOLOGY"]),
    ("InvalidDatatype", "invalid-parameter", &["MPI_ERR_TYPE"]),
    ("InvalidOperator", "invalid-parameter", &["MPI_ERR_OP"]),
    ("InvalidOtherArg", "invalid-parameter", &["MPI_ERR_ARG", "MPI_ERR_DIMS"]),
    ("InvalidRoot", "invalid-parameter", &["MPI_ERR_ROOT"]),
    ("InvalidSrcDest", "invalid-parameter", &["MPI_ERR_RANK"]),
    ("InvalidTag", "invalid-parameter", &["MPI_ERR_TAG"]),
    ("CommunicatorLeak", "resource-leak", &["made 1 communicator", "communicators\n"]),
    ("GroupLeak", "resource-leak", &["made 1 group", "groups\n"]),
    ("OperatorLeak", "resource-leak", &["made 1 operation", "operations\n"]),
    ("RequestLeak", "resource-leak", &["Warning: a handle was never freed"]),
    ("TypeLeak", "resource-leak", &["made 1 datatype", "datatypes\n"]),
    ("MissingStart", "request-lifecycle", &["but never started", "MPI_ERR_RMA_SYNC"]),
    (
        "MissingWait",
        "request-lifecycle",
        &["was never completed", "epoch was never closed", "MPI_ERR_RMA_SYNC"],
    ),
    ("LocalConcurrency", "local-concurrency", &["buffer was changed before", "use one buffer at once"]),
    ("CommunicatorMatching", "parameter-matching", &["on different communicators", "wants a message on"]),
    ("DatatypeMatching", "parameter-matching", &["received as another", "different counts or types"]),
    ("OperatorMatching", "parameter-matching", &["different operations"]),
    ("RootMatching", "parameter-matching", &["different roots"]),
    ("TagMatching", "parameter-matching", &["wants tag"]),
    (
        "CallMatching",
        "call-ordering",
        &[
            "different collectives",
            "skipped a collective",
            "never received",
            "mpirun: deadlock",
            "would wait for each other",
        ],
    ),
    ("MessageRace", "message-race", &["could have matched another sender"]),
    (
        "GlobalConcurrency",
        "global-concurrency",
        &["accesses conflict", "a store conflicts", "before or after a one-sided read"],
    ),
];

/// Returns the folder of the programs, which the generators in SimGrid's source write.
fn fetch() -> Result<PathBuf> {
    cache::once("mbi", |folder| {
        debian_source::unpack("simgrid", "*/teshsuite/smpi/MBI", &folder.join("generators"))?;
        for entry in fs::read_dir(folder.join("generators"))? {
            let path = entry?.path();
            if path.to_string_lossy().ends_with("Generator.py") {
                Run::new("python3").arg(path).current_dir(folder).limit(FETCH_LIMIT).output()?;
            }
        }
        Ok(())
    })
}

/// The number of ranks and the label, from a program's header.
fn read_header(source: &str) -> Option<(usize, &str)> {
    let mut lines =
        source.split_once("BEGIN_MBI_TESTS")?.1.lines().map(str::trim).filter(|line| !line.is_empty());
    let ranks = lines.next()?.split_once("-np ")?.1.split(' ').next()?.parse().ok()?;
    Some((ranks, lines.next()?.trim_start_matches(['|', ' ']).trim_start_matches("ERROR: ")))
}

fn inspect(outcome: &Outcome, label: &str, words: &[&str]) -> Result<(), String> {
    let (said, is_clean) = (&outcome.stderr, outcome.stderr.contains("--check found nothing wrong"));
    let first = said
        .lines()
        .find(|line| line.starts_with("Error") || line.starts_with("Warning"))
        .or(said.lines().next());
    match words {
        [] if outcome.succeeded() && is_clean => Ok(()),
        [] => Err(format!("a false alarm: {}", first.unwrap_or("no report"))),
        _ if words.iter().any(|words| said.contains(words)) => Ok(()),
        _ => Err(format!("{label} is not reported: {}", first.unwrap_or("no report"))),
    }
}

fn cases(context: &Context, folder: &Path) -> Result<Vec<Case>> {
    let work = work_folder().join(format!("mbi-{}", context.abi));
    fs::create_dir_all(&work)?;
    let mut sources: Vec<_> = fs::read_dir(folder)?.filter_map(|entry| Some(entry.ok()?.path())).collect();
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    sources.sort();
    let (mut cases, mut counts) = (Vec::new(), [0; LABELS.len()]);
    for source in sources {
        let (text, stem) = (fs::read_to_string(&source)?, source.file_stem().unwrap_or_default());
        let (ranks, label) =
            read_header(&text).with_context(|| format!("{} has no test", source.display()))?;
        let index =
            LABELS.iter().position(|row| row.0 == label).with_context(|| format!("unknown label {label}"))?;
        let (label, kind, words) = LABELS[index];
        counts[index] += 1;
        if context.is_quick() && counts[index] % QUICK_SHARE != 1 {
            continue;
        }
        // A program is compiled when its turn comes, so that the runner's workers share that too.
        let script = r#""$1" -w "$2" -o "$3" || exit; program=$3; shift 3; "$@"; status=$?; rm "$program"; exit $status"#;
        let compile =
            Run::new("sh").args(["-c", script, "sh"]).arg(context.tree.bin("mpicc")).arg(&source).arg(stem);
        let run = context.mpirun(ranks).arg("--check").arg(work.join(stem)).under(compile);
        let case = context.case(
            format!("mbi/{kind}/{}", stem.display()),
            format!("-n {ranks}"),
            run.env("TUTTI_ABI", context.abi.name()),
        );
        let case = Case { limit: 60, judge: |_| Ok(Tally::ONE), ..case };
        cases.push(case.in_folder(work.clone(), move |outcome| inspect(outcome, label, words)));
    }
    Ok(cases)
}
