//! Building and running a benchmark on one MPI, with that MPI's best settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use tutti_harness::gpu::Gpu;
use tutti_workbench::{Abi, Peer, Run, Tree, repository, target_folder};

use super::placement::HandOff;
use super::suites::{Measure, Ranks, Setting, Suite};
use super::{encryption, fabrics, gpu, imb, solvers, wide};
use crate::applications::{HPCC, LAMMPS};
use crate::cargo::{cargo, show};
use crate::empty_folder;

const RUN_LIMIT: u64 = 300;

/// How many operations `path.c` counts.
const COUNTED_CALLS: f64 = 200.0;

/// When a file in or below `path` last changed.
fn last_change(path: &Path) -> Result<SystemTime> {
    let own = path.metadata()?.modified()?;
    let mut entries = fs::read_dir(path).into_iter().flatten();
    entries.try_fold(own, |last, entry| Ok(last.max(last_change(&entry?.path())?)))
}

/// Runs a program that takes the cases as arguments, and prints each with its figure.
pub fn printed_figures(mpirun: Run, program: &Path, cases: &[String]) -> Result<BTreeMap<String, f64>> {
    let printed = mpirun.arg(program).args(cases).output()?;
    let figure = |case: &String| {
        let figure =
            printed.lines().find_map(|line| line.strip_prefix(case)?.strip_prefix(' ')?.parse().ok());
        Ok((case.clone(), figure.with_context(|| format!("{} has no case {case}", program.display()))?))
    };
    cases.iter().map(figure).collect()
}

/// An MPI to measure.
pub enum Stack<'a> {
    Tutti {
        tree: &'a Tree,
        abi: Abi,
        options: &'a str,
    },
    /// The Rust API, built with a Cargo profile and started by the tree's `mpirun`.
    Rust {
        tree: &'a Tree,
        profile: &'a str,
        options: &'a str,
    },
    Peer(Peer),
    /// `fi_pingpong` or `ucx_perftest`, whose two ends the tree's `mpirun` starts and binds.
    Pingpong(&'a Tree),
}

impl Stack<'_> {
    pub fn name(&self) -> String {
        match self {
            Stack::Tutti { abi: Abi::Mpich, .. } => "tutti".into(),
            Stack::Tutti { abi, .. } => format!("tutti-{abi}"),
            Stack::Rust { .. } => "tutti-rust".into(),
            Stack::Peer(peer) => peer.name().into(),
            Stack::Pingpong(_) => "own-tool".into(),
        }
    }

    /// Where its programs are built and run, and where callgrind's profiles stay.
    fn folder(&self) -> PathBuf {
        target_folder().join("bench").join(self.name())
    }

    /// The suite's program, once built.
    pub fn program(&self, suite: &Suite) -> PathBuf {
        self.folder().join(suite.name)
    }

    pub fn build(&self, suite: &Suite) -> Result<()> {
        if matches!(suite.measure, Measure::Application | Measure::Solver) {
            return Ok(());
        }
        fs::create_dir_all(self.folder())?;
        if suite.measure == Measure::Imb {
            return Ok(());
        }
        let compiler = match *self {
            Stack::Rust { profile, .. } => return self.build_twin(suite, profile),
            Stack::Tutti { tree, abi, .. } => tree.compiler(suite.wrapper, abi),
            Stack::Peer(peer) => peer.run(suite.wrapper)?,
            Stack::Pingpong(_) => return Ok(()),
        };
        let (sources, program) = (repository().join("bench"), self.program(suite));
        let compiler = compiler.words("-O2 -pthread").words(suite.program).arg("-o").arg(&program);
        let driver = (suite.measure == Measure::Gpu).then(gpu::driver).transpose()?;
        let compiler = compiler.args(driver.iter().flat_map(Gpu::flags));
        // The wide benchmark takes longer to compile than a few of its cases take to run.
        let (recipe, record) =
            (format!("{compiler:?} {:?}", last_change(&sources)?), program.with_extension("built"));
        if !(suite.is_wide()
            && program.exists()
            && fs::read_to_string(&record).is_ok_and(|last| last == recipe))
        {
            compiler.current_dir(sources).output()?;
        }
        Ok(fs::write(record, recipe)?)
    }

    fn build_twin(&self, suite: &Suite, profile: &str) -> Result<()> {
        let name = suite.program.split('.').next().unwrap_or_default();
        show(cargo("build").args([
            "--quiet",
            "--package=tutti-mpi",
            "--features=ndarray",
            "--profile",
            profile,
            "--example",
            name,
        ]))?;
        let built = target_folder().join(if profile == "dev" { "debug" } else { profile }).join("examples");
        Ok(fs::copy(built.join(name), self.folder().join(suite.name)).map(drop)?)
    }

    pub fn mpirun(&self, setting: Setting, ranks: usize) -> Result<Run> {
        let crowded = setting.is_crowded();
        let tcp = matches!(setting, Setting::Tcp | Setting::CrowdedTcp);
        let only_if = |condition, words| if condition { words } else { "" };
        let over_tcp = only_if(tcp, "--mca btl tcp,self --mca btl_tcp_if_include lo");
        let run = match *self {
            Stack::Tutti { tree, options, .. } | Stack::Rust { tree, options, .. } => {
                let run = tree.run("mpirun").words(only_if(!crowded, "--bind-to core")).words(over_tcp);
                run.words(options)
            }
            Stack::Pingpong(tree) => tree.run("mpirun").words("--bind-to core"),
            Stack::Peer(peer @ (Peer::OpenMpi4 | Peer::OpenMpi5)) => {
                let placement = if crowded { "--oversubscribe" } else { "--bind-to core" };
                peer.run("mpiexec")?.words(placement).words(only_if(tcp, "--mca pml ob1")).words(over_tcp)
            }
            Stack::Peer(peer @ (Peer::Mpich4 | Peer::Mpich5)) => {
                let over_tcp = [("MPIR_CVAR_NOLOCAL", "1"), ("UCX_TLS", "tcp,self"), ("FI_PROVIDER", "tcp")];
                peer.run("mpiexec")?
                    .words(only_if(!crowded, "-bind-to core"))
                    .envs(over_tcp.into_iter().filter(|_| tcp))
            }
            Stack::Peer(Peer::Intel) => {
                let fabric = match setting {
                    Setting::Bound | Setting::Crowded => vec![("I_MPI_FABRICS", "shm")],
                    _ => vec![
                        ("I_MPI_FABRICS", "ofi"),
                        ("FI_PROVIDER", "tcp"),
                        ("I_MPI_COLL_INTRANODE", "pt2pt"),
                    ],
                };
                let yielding = [("I_MPI_THREAD_YIELD", "2"), ("I_MPI_SPIN_COUNT", "1")];
                Peer::Intel.run("mpiexec")?.envs(fabric).envs(yielding.into_iter().filter(|_| crowded))
            }
        };
        let run =
            if let Setting::Fabric(fabric) = setting { fabrics::select(self, run, fabric)? } else { run };
        Ok(run.ranks(ranks).current_dir(self.folder()).limit(RUN_LIMIT))
    }

    /// As [`Stack::mpirun`], for a program that names the library `libmpi.so.12`, which Debian's MPICH does not.
    fn mpirun_of_abi(&self, setting: Setting, ranks: usize) -> Result<Run> {
        let run = self.mpirun(setting, ranks)?;
        let Stack::Peer(Peer::Mpich4) = self else { return Ok(run) };
        let (library, alias) =
            (Run::new("gcc").arg("-print-file-name=libmpich.so.12").output()?, self.folder().join("alias"));
        empty_folder(&alias)?;
        std::os::unix::fs::symlink(library.trim(), alias.join("libmpi.so.12"))?;
        Ok(run.env("LD_LIBRARY_PATH", alias))
    }

    /// Runs one round, and returns each case's figure.
    pub fn measure(
        &self,
        suite: &Suite,
        cases: &[String],
        hand_off: Option<HandOff>,
    ) -> Result<BTreeMap<String, f64>> {
        let program = self.program(suite);
        let ranks = match suite.ranks {
            Ranks::Fixed(ranks) => ranks,
            Ranks::PerCore(ranks) => ranks * thread::available_parallelism()?.get(),
        };
        let each_case = |figure: &dyn Fn(&str) -> Result<f64>| {
            cases.iter().map(|case| Ok((case.clone(), figure(case)?))).collect()
        };
        match suite.measure {
            Measure::Printed | Measure::Gpu => {
                let mpirun = self.mpirun(suite.setting, ranks)?.envs(hand_off.map(HandOff::variable));
                let mpirun =
                    if suite.measure == Measure::Gpu { gpu::driver()?.apply(mpirun) } else { mpirun };
                printed_figures(mpirun, &program, cases)
            }
            Measure::Encrypted => {
                let mpirun = || Ok(self.mpirun(suite.setting, ranks)?.envs(hand_off.map(HandOff::variable)));
                encryption::measure(mpirun, &program, cases)
            }
            Measure::Elapsed => each_case(&|case| {
                let ranks = case.strip_prefix("ranks:").and_then(|count| count.parse().ok());
                let outcome = self
                    .mpirun(suite.setting, ranks.context("a case is ranks:N")?)?
                    .arg(&program)
                    .try_run()?;
                ensure!(outcome.succeeded(), "{outcome}");
                Ok(outcome.elapsed.as_secs_f64() * 1e3)
            }),
            Measure::Provider => each_case(&|case| fabrics::latency(self, case, &program)),
            Measure::Application => each_case(&|case| self.time_application(case)),
            Measure::Solver => {
                solvers::measure(|ranks| self.mpirun_of_application(ranks), &self.folder(), cases)
            }
            Measure::Imb => imb::measure(|| self.mpirun_of_abi(suite.setting, ranks), &self.folder(), cases),
            Measure::Instructions => {
                // The twin has only the first case.
                let has = |case: &&String| !matches!(self, Stack::Rust { .. }) || *case == suite.cases[0];
                let count = |case| self.count_instructions(self.mpirun(suite.setting, ranks)?, suite, case);
                cases.iter().filter(has).map(|case| Ok((case.clone(), count(case)?))).collect()
            }
            Measure::Wide(cold) => wide::measure(self, suite, cold, cases, hand_off),
        }
    }

    fn mpirun_of_application(&self, ranks: usize) -> Result<Run> {
        let fits = ranks <= thread::available_parallelism()?.get();
        self.mpirun(if fits { Setting::Bound } else { Setting::Crowded }, ranks)
    }

    fn time_application(&self, case: &str) -> Result<f64> {
        let (name, ranks) = case.split_once(':').context("a case is NAME:RANKS[:OPTION]")?;
        let (ranks, option) = ranks.split_once(':').unwrap_or((ranks, ""));
        let application =
            [&HPCC, &LAMMPS].into_iter().find(|it| it.name == name).context("a case is of hpcc or lammps")?;
        let job = application.job(&self.folder().join(name), ranks.parse()?)?;
        let outcome =
            application.run(self.mpirun_of_application(job.ranks)?.words(option), &job)?.try_run()?;
        ensure!(outcome.succeeded() && (application.is_right)(&outcome, &job), "no right answer: {outcome}");
        Ok(outcome.elapsed.as_secs_f64() * 1e3)
    }

    fn count_instructions(&self, mpirun: Run, suite: &Suite, case: &str) -> Result<f64> {
        let profiles = self.folder().join("callgrind").join(case);
        empty_folder(&profiles)?;
        let counted =
            ["sent", "received", "sent_nonblocking", "received_nonblocking", "sent_sum", "sent_put"];
        mpirun
            .words("valgrind -q --tool=callgrind")
            .args(counted.map(|function| format!("--toggle-collect={function}")))
            .arg(format!("--callgrind-out-file=callgrind/{case}/%p"))
            .arg(self.program(suite))
            .arg(case)
            .output()?;
        let mut total = 0.0;
        for profile in fs::read_dir(&profiles)? {
            let profile = fs::read_to_string(profile?.path())?;
            let count = profile.lines().find_map(|line| line.strip_prefix("summary: ")?.parse::<f64>().ok());
            total += count.context("callgrind wrote no summary")?;
        }
        Ok(total / COUNTED_CALLS)
    }
}
