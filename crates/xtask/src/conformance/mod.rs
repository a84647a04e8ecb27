//! `cargo xtask conformance`: other people's test suites, run on Tutti.

mod aarch64;
mod case;
mod debian_source;
mod fabrics;
mod faults;
mod gpu;
mod imb;
mod lists;
mod mbi;
mod mpi4py;
mod mpich;
mod packages;
mod programs;
mod random;
mod report;
mod runner;
mod scale;
mod selection;
mod shmem4py;
mod soak;
mod verbs;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use lexopt::prelude::*;
use tutti_workbench::{Abi, Tree, report_skip, target_folder};

use crate::Task;
use crate::install::{Build, install_for_tests};
use case::{Case, Context, Suite};
use selection::Selection;

/// Each suite is a module of its own.
const SUITES: &[Suite] = &[
    mpich::SUITE,
    mpi4py::SUITE,
    shmem4py::SUITE,
    imb::SUITE,
    mbi::SUITE,
    programs::SUITE,
    soak::SUITE,
    random::SUITE,
    scale::SUITE,
    gpu::SUITE,
    faults::SUITE,
    packages::SUITE,
    verbs::SUITE,
    aarch64::SUITE,
];

pub const TASK: Task = Task {
    name: "conformance",
    help: "[SUITE[/FOLDER[/TEST]]]... [OPTION]...
Fetches outside test suites and runs them on Tutti: mpich, mpi4py, shmem4py, imb, mbi, programs. Tutti's own long suites
are soak, random, scale, gpu, faults, packages, verbs and aarch64. All of them by default.
--abi NAME       test this ABI (repeatable); by default, those that each suite is usually run on
--profile NAME   dev, quick (the default) or release
--tree DIR       test this installed tree, and build nothing
--quick          leave out the heavy tests, run each test in one form only, and allow each 30 s
--only NAME      only tests of this name (repeatable); a final * matches any ending
--failed         only the tests that failed when they were last run
--exceptions     also the tests that conformance/ lists as exceptions
--mpirun WORDS   more options for mpirun, such as \"--mca btl tcp,self\"
--fabric NAME    run over the fabrics whose names start so (repeatable), such as ofi1-shm, ofi2 or all
--seed N         the first seed of the suite `random`; 1 by default
--limit SECONDS  the most that any test may take
--jobs N         how many tests run at once; one for every two cores by default
--list           fetch and build the tests, and name them without running them",
    run: |arguments| run(&Options::parse(arguments)?),
};

/// What to run, and how.
#[derive(Default)]
pub struct Options {
    selection: Selection,
    abis: Vec<Abi>,
    profile: Option<String>,
    tree: Option<Tree>,
    mpirun_options: String,
    fabrics: Vec<&'static fabrics::Fabric>,
    seed: Option<u64>,
    limit: Option<u64>,
    jobs: Option<usize>,
    only_list: bool,
}

impl Options {
    pub fn parse(arguments: &mut lexopt::Parser) -> Result<Options> {
        let mut options = Options::default();
        while let Some(argument) = arguments.next()? {
            match argument {
                Value(path) => options.selection.paths.push(path.string()?.trim_end_matches('/').into()),
                Long("abi") => options.abis.push(arguments.value()?.parse()?),
                Long("profile") => options.profile = Some(arguments.value()?.string()?),
                Long("tree") => options.tree = Some(Tree::at(std::path::absolute(arguments.value()?)?)),
                Long("quick") => options.selection.quick = true,
                Long("only") => options.selection.names.push(arguments.value()?.string()?),
                Long("failed") => options.selection.failed = Some(report::earlier_failures()),
                Long("exceptions") => options.selection.with_exceptions = true,
                Long("mpirun") => options.mpirun_options = arguments.value()?.string()?,
                Long("fabric") => options.fabrics.extend(fabrics::named(&arguments.value()?.string()?)?),
                Long("seed") => options.seed = Some(arguments.value()?.parse()?),
                Long("limit") => options.limit = Some(arguments.value()?.parse()?),
                Long("jobs") => {
                    options.jobs = Some(arguments.value()?.parse::<std::num::NonZeroUsize>()?.get())
                }
                Long("list") => options.only_list = true,
                _ => return Err(argument.unexpected().into()),
            }
        }
        options.selection.read_lists()?;
        Ok(options)
    }

    /// The pairs of suite and ABI to run.
    fn plan(&self) -> Result<Vec<(&'static Suite, Abi)>> {
        for path in &self.selection.paths {
            let names: Vec<_> = SUITES.iter().map(|suite| suite.name).collect();
            let suite = path.split('/').next().unwrap_or_default();
            ensure!(
                names.contains(&suite),
                "there is no suite {suite:?}; the suites are {}",
                names.join(", ")
            );
        }
        let pairs = |suite: &'static Suite| {
            let abis = if self.abis.is_empty() { suite.usual_abis } else { &self.abis };
            abis.iter().filter(|abi| suite.abis.contains(abi)).map(move |&abi| (suite, abi))
        };
        let wanted =
            SUITES.iter().flat_map(pairs).filter(|(suite, abi)| self.selection.reaches(*abi, suite.name));
        Ok(wanted.collect())
    }
}

/// Where the logs and the results of the latest runs are.
fn work_folder() -> PathBuf {
    target_folder().join("conformance")
}

pub fn run(options: &Options) -> Result<()> {
    if options.selection.failed.as_ref().is_some_and(Vec::is_empty) {
        println!("No test failed when it was last run.");
        return Ok(());
    }
    let plan = options.plan()?;
    ensure!(!plan.is_empty(), "none of those suites runs on that ABI");
    let tree = match &options.tree {
        Some(tree) => tree.clone(),
        // That suite builds a tree of its own.
        None if plan.iter().all(|(suite, _)| suite.name == aarch64::SUITE.name) => Tree::for_profile("quick"),
        None => {
            let mut build = Build::new(options.profile.as_deref().unwrap_or("quick"));
            plan.iter().for_each(|&(_, abi)| build.choose_abi(abi));
            install_for_tests(&build)?
        }
    };

    let mut cases: Vec<Case> = Vec::new();
    let mut skipped = false;
    let mut fabrics: Vec<_> = options.fabrics.iter().copied().map(Some).collect();
    fabrics.resize(fabrics.len().max(1), None);
    for (&(suite, abi), fabric) in
        fabrics.into_iter().flat_map(|fabric| plan.iter().map(move |it| (it, fabric)))
    {
        if let Some(fabric) = fabric {
            drop((fabric.select)(tree.run("mpirun"))?);
        }
        let context = Context { tree: &tree, abi, options, fabric };
        match (suite.fetch)() {
            Ok(files) => {
                let listed = (suite.cases)(&context, &files)?.into_iter().map(|case| case.over(fabric));
                cases.extend(options.selection.narrow(listed.collect()));
            }
            // Someone who names a suite wants it run.
            Err(error) if !options.selection.quick && !options.selection.paths.is_empty() => {
                return Err(error);
            }
            Err(error) => {
                report_skip(suite.name, &format!("{error:#}"))?;
                skipped = true;
            }
        }
    }
    match cases.is_empty() {
        true if skipped => Ok(()),
        true => bail!("no test matches; --quick and the lists in conformance/ leave some out"),
        false if options.only_list => {
            cases.iter().for_each(|case| println!("{}", case.id()));
            Ok(())
        }
        false => report::summarise(&runner::run(cases, options)?, &options.selection),
    }
}
