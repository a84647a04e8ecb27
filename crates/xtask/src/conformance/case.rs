//! What a suite gives the runner.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tutti_workbench::{Abi, Outcome, Run, Tree};

use super::Options;
use super::fabrics::Fabric;

/// The seconds that a case may take, unless its suite allows it more.
pub const USUAL_LIMIT: u64 = 180;

/// An outside test suite.
pub struct Suite {
    /// The first part of its tests' names.
    pub name: &'static str,
    /// The ABIs that it can test.
    pub abis: &'static [Abi],
    /// Those that it tests unless the user chooses.
    pub usual_abis: &'static [Abi],
    /// Fetches it, and returns its folder. An error here means that this machine cannot run it.
    pub fetch: fn() -> Result<PathBuf>,
    /// Builds and lists its tests for one ABI. It may leave out those that [`Context::wants`] refuses.
    pub cases: fn(&Context, &Path) -> Result<Vec<Case>>,
}

/// The Tutti and the ABI under test.
pub struct Context<'a> {
    pub tree: &'a Tree,
    pub abi: Abi,
    pub(super) options: &'a Options,
    /// What `--fabric` asks for. Then a suite leaves out the forms that choose transports of their own.
    pub(super) fabric: Option<&'a Fabric>,
}

impl Context<'_> {
    /// Whether any form of the test called `name` will be run.
    pub fn wants(&self, name: &str) -> bool {
        self.options.selection.wants(self.abi, name)
    }

    /// Whether any test whose name starts with `folder/` might be run.
    pub fn reaches(&self, folder: &str) -> bool {
        self.options.selection.reaches(self.abi, folder)
    }

    /// Whether to leave out what is slow.
    pub fn is_quick(&self) -> bool {
        self.options.selection.quick
    }

    /// Tutti's `mpirun`, with the user's options and a rank count.
    pub fn mpirun(&self, ranks: usize) -> Run {
        let run = self.tree.run("mpirun").words(&self.options.mpirun_options).ranks(ranks);
        let Some(fabric) = self.fabric else { return run };
        (fabric.select)(run).expect("its library has been fetched")
    }

    /// A test that passes if `run` exits with status 0 within three minutes.
    pub fn case(&self, name: String, form: String, run: Run) -> Case {
        let group = name.rsplit_once('/').map_or(&*name, |(folder, _)| folder).into();
        let judge = |outcome: &Outcome| exited_cleanly(outcome).map(|()| Tally::ONE);
        let (abi, run, files) = (self.abi, Ok(run), Vec::new());
        Case {
            abi,
            name,
            form,
            group,
            run,
            files,
            limit: USUAL_LIMIT,
            gigabytes: 0.0,
            skips_allowed: None,
            judge,
            own_folder: None,
        }
    }

    /// Makes sure that a vendor's binary gets Tutti's library, since it would also pass on its own.
    pub fn ensure_swapped(&self, binary: &Path) -> Result<()> {
        let listed = self.tree.run("tutti").args(["exec", "ldd"]).arg(binary).output()?;
        let ours = self.tree.root().canonicalize()?.display().to_string();
        let mut mpi = listed.lines().filter(|line| line.contains("libmpi")).peekable();
        let swapped = mpi.peek().is_some() && mpi.all(|line| line.contains(&ours));
        ensure!(swapped || self.options.only_list, "{} would not run on Tutti:\n{listed}", binary.display());
        Ok(())
    }
}

/// One run of one test.
pub struct Case {
    pub abi: Abi,
    /// A path: `SUITE/TEST` or `SUITE/FOLDER/TEST`.
    pub name: String,
    /// What sets it apart from the test's other runs, such as the rank count.
    pub form: String,
    /// The row of the summary that counts it.
    pub group: String,
    /// What to run, in a fresh folder; or why it could not be built.
    pub run: Result<Run, String>,
    /// Files to link into that folder.
    pub files: Vec<PathBuf>,
    /// The time limit in seconds.
    pub limit: u64,
    /// The memory that it needs, if that is much.
    pub gigabytes: f64,
    /// The most tests that its whole group may skip.
    pub skips_allowed: Option<usize>,
    /// Says why the outcome is wrong, if it is. A run that reached its time limit has already failed.
    pub judge: fn(&Outcome) -> Result<Tally, String>,
    /// See [`Case::in_folder`].
    pub own_folder: Option<OwnFolder>,
}

type Inspection = Box<dyn FnOnce(&Outcome) -> Result<(), String> + Send>;

/// A working directory that a suite has prepared, and its check of what a run left there.
pub struct OwnFolder {
    pub path: PathBuf,
    pub inspect: Inspection,
}

impl Case {
    /// Runs it in `path`, which is kept. Once the judge is content, `inspect` has the last word.
    pub fn in_folder(
        self,
        path: PathBuf,
        inspect: impl FnOnce(&Outcome) -> Result<(), String> + Send + 'static,
    ) -> Case {
        Case { own_folder: Some(OwnFolder { path, inspect: Box::new(inspect) }), ..self }
    }

    /// Sets it apart from the same run over other fabrics.
    pub(super) fn over(self, fabric: Option<&Fabric>) -> Case {
        let Some(Fabric { name, .. }) = fabric else { return self };
        Case { form: format!("{name} {}", self.form), group: format!("{} over {name}", self.group), ..self }
    }

    /// The ABI, name and form, which no other case shares.
    pub fn id(&self) -> String {
        format!("{} {} {}", self.abi, self.name, self.form)
    }
}

/// How many of a suite's own tests a run held.
#[derive(Clone, Copy)]
pub struct Tally {
    pub tests: usize,
    pub skipped: usize,
}

impl Tally {
    pub const ONE: Tally = Tally { tests: 1, skipped: 0 };
}

/// Refuses any status but 0, with the first thing that the program said.
pub fn exited_cleanly(outcome: &Outcome) -> Result<(), String> {
    let said = outcome.stderr.lines().chain(outcome.stdout.lines()).find(|line| !line.trim().is_empty());
    if outcome.succeeded() {
        Ok(())
    } else {
        Err(format!("{}: {}", outcome.status, said.unwrap_or("no output")))
    }
}
