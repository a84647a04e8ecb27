//! Distributions' programs, unmodified. Each must give its right answer with no other MPI's library loaded.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tutti_workbench::{Abi, report_skip};

use super::case::{Case, Context, Suite};
use super::work_folder;
use crate::applications::{APPLICATIONS, Application, fenicsx};

const ABIS: &[Abi] = &[Abi::Mpich, Abi::OpenMpi];

pub const SUITE: Suite = Suite {
    name: "programs",
    abis: ABIS,
    usual_abis: ABIS,
    fetch: || Ok(work_folder().join("programs")),
    cases,
};

/// The applications, and how many ranks they run on.
const GROUPS: [(&[Application], usize); 2] = [(APPLICATIONS, 2), (fenicsx::BUILDS, 4)];

/// The loader writes what each process loads to a file of this name, followed by the process id.
const LOADER_LOG: &str = "loaded";

fn cases(context: &Context, folders: &Path) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    let all = GROUPS.into_iter().flat_map(|(group, ranks)| group.iter().map(move |it| (it, ranks)));
    for (application, ranks) in all.filter(|(application, _)| application.abi == context.abi) {
        let name = format!("programs/{}", application.name);
        if !context.wants(&name) {
            continue;
        }
        let job = match application.job(&folders.join(format!("{}-{}", application.name, context.abi)), ranks)
        {
            Ok(job) => job,
            Err(error) => {
                report_skip(&name, &format!("{error:#}"))?;
                continue;
            }
        };
        let logged =
            context.mpirun(ranks).args(["env", "LD_DEBUG=files", &format!("LD_DEBUG_OUTPUT={LOADER_LOG}")]);
        let case = context.case(name, format!("-n {ranks}"), application.run(logged, &job)?);
        let tree = context.tree.root().canonicalize()?;
        cases.push(case.in_folder(job.folder.clone(), move |outcome| {
            only_tutti_was_loaded(&job.folder, &tree, ranks)?;
            if (application.is_right)(outcome, &job) { Ok(()) } else { Err("its answer is wrong".into()) }
        }));
    }
    Ok(cases)
}

fn only_tutti_was_loaded(folder: &Path, tree: &Path, ranks: usize) -> Result<(), String> {
    let entries =
        fs::read_dir(folder).map_err(|error| error.to_string())?.filter_map(|entry| Some(entry.ok()?.path()));
    let logs = entries.filter(|file| file.file_stem().is_some_and(|stem| stem == LOADER_LOG));
    let logs: String = logs.filter_map(|file| fs::read_to_string(file).ok()).collect();
    let loaded = logs.lines().filter_map(|line| Some(PathBuf::from(line.split_once("calling init: ")?.1)));
    let is_mpi = |library: &PathBuf| {
        let name = library.file_name().unwrap_or_default().to_string_lossy();
        ["libmpi.", "libmpi_", "libmpich", "libmpifort", "libmpicxx", "libopen-"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    let (ours, theirs): (Vec<_>, Vec<_>) =
        loaded.filter(is_mpi).partition(|library| library.starts_with(tree));
    match theirs.first() {
        Some(library) => Err(format!("it loaded {}", library.display())),
        None if ours.len() < ranks => Err(format!("only {} of its processes loaded Tutti", ours.len())),
        None => Ok(()),
    }
}
