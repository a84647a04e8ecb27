//! What a user can tell `mpirun`: its command line, other launchers' variables and MCA names, and a spawn's info keys.
//!
//! Each name is a row of a table, which says what becomes of it. Parsing, `--help` and the manual come from those.

mod actions;
mod hosts;
mod intel;
mod names;
mod reference;
pub(crate) mod spawn_keys;
mod table;
#[cfg(test)]
mod tests;
mod values;
mod variables;

use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::mem;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tutti_params::text;
use tutti_placement::Policy;
use tutti_pmi::Program;

use hosts::HostSource;
pub use reference::reference;
pub use table::OPTIONS;

use crate::logic::message::{Input, Withheld};
use crate::system::console::Style;

/// Files of options may name further ones, but not without end.
const MOST_FILES: usize = 64;

/// Options that only Open MPI has. They tell whose rules an option follows that Hydra has too.
const OPEN_MPI_ONLY: &str = "x mca gmca omca prtemca oversubscribe nooversubscribe allow-run-as-root H N npernode \
    pernode npersocket rank-by bynode byslot tag-output use-hwthread-cpus cpu-set app prefix display-map";

/// Options that Hydra has too, but whose manual gives them one dash.
const OPEN_MPI_WITH_TWO_DASHES: &str = "map-by bind-to report-bindings";

/// Options that hold for all programs, although a user might give each its own. Each is its row's first name.
const FOR_ALL_PROGRAMS: &str =
    "N npersocket map-by ppr rankfile rank-by bind-to cpus-per-rank cpu-set cpu-bind timeout";

/// What becomes of an option, a variable or a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    /// It does what it does in the launcher that it comes from.
    Works,
    /// It is accepted in silence, since Tutti has no need of it.
    Harmless,
    /// A message says that it is ignored, and the job runs.
    Warns,
    /// It is an error, since the job would not be the one that was asked for.
    Refused,
}

/// One option. Each of its names works with one dash or two, and with `-` and `_` exchanged.
pub struct Flag {
    /// The names without dashes, the usual one first.
    pub names: &'static [&'static str],
    /// What the words that follow it stand for.
    pub values: &'static [&'static str],
    /// What it does, or why it does nothing.
    pub help: &'static str,
    /// What becomes of it.
    pub support: Support,
    apply: fn(&mut Request, &[OsString]) -> Result<(), String>,
}

impl Flag {
    fn named(name: &str) -> Option<&'static Self> {
        OPTIONS.iter().find(|flag| flag.names.contains(&name))
    }

    /// The names, with the dashes that they are usually written with.
    pub fn spellings(&self) -> impl Iterator<Item = String> {
        self.names.iter().map(|name| spelling(name))
    }

    /// For example `-n, -np, -c COUNT`.
    pub fn synopsis(&self) -> String {
        let names = self.spellings().collect::<Vec<_>>().join(", ");
        self.values.iter().fold(names, |text, value| text + " " + value)
    }
}

fn spelling(name: &str) -> String {
    format!("{}{name}", if name.len() <= 2 { "-" } else { "--" })
}

/// Something to print instead of running a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Information {
    Help,
    Version,
}

/// What the options say of one program, beyond what its [`Program`] holds.
#[derive(Debug, Default)]
struct Section {
    hostfiles: Vec<HostSource>,
    host_lists: Vec<HostSource>,
    /// Its own `-x` options.
    exported: Vec<(OsString, OsString)>,
    /// Variables of `mpirun`'s environment that it does not get.
    withheld: Vec<OsString>,
    /// Whether it has `-envlist`.
    has_env_list: bool,
}

/// What the user asked for.
#[derive(Debug, Default)]
pub(crate) struct Request {
    pub(crate) information: Option<Information>,
    pub(crate) programs: Vec<Program>,
    /// One for each of `programs`.
    sections: Vec<Section>,
    /// Variables for all programs.
    pub(crate) env: Vec<(OsString, OsString)>,
    /// Variables of `mpirun`'s environment that no rank gets.
    pub(crate) withheld: Vec<OsString>,
    /// Whether there is a `-genvlist`.
    has_env_list: bool,
    pub(crate) wdir: Option<PathBuf>,
    /// Folders in which to look for all programs.
    pub(crate) path: Option<OsString>,
    /// A command to put before each program.
    pub(crate) exec_agent: Vec<String>,
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) tune_files: Vec<PathBuf>,
    /// The hosts of all programs.
    hosts: Vec<HostSource>,
    /// The hosts that a variable names, for programs that have no others.
    default_hosts: Option<HostSource>,
    /// The index of each rank's host.
    rankmap: Option<Vec<u32>>,
    /// Whether to sort the hosts by their slots, and if so whether the smallest comes first.
    ascending_hosts: Option<bool>,
    /// Whether a rankfile has the kernel's numbers for CPUs.
    is_rankfile_physical: bool,
    pub(crate) ignores_allocation: bool,
    /// Whether to start daemons with ssh even in a Slurm allocation.
    pub(crate) prefers_ssh: bool,
    universe_size: Option<u32>,
    report_hosts: bool,
    /// Where to write `mpirun`'s process id.
    pub(crate) report_pid: Option<OsString>,
    pub(crate) placement: Policy,
    /// Whether an option speaks of the CPUs within a host.
    pub(crate) binding_requested: bool,
    pub(crate) report_bindings: bool,
    pub(crate) style: Style,
    pub(crate) input: Option<Input>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) keep_library: bool,
    /// A line for each thing that the user asked for and does not get.
    pub(crate) warnings: Vec<String>,
    /// Whether an option is one that only Open MPI has.
    is_open_mpi: bool,
    /// Whether the option that is being read was written with one dash.
    has_one_dash: bool,
    /// For each option of [`FOR_ALL_PROGRAMS`] that was given, the program that it stood before, and its value.
    given_for_all: HashMap<&'static str, (usize, OsString)>,
    /// The program whose options are being read.
    current: Program,
    section: Section,
    /// The words that have not been read.
    words: VecDeque<OsString>,
    files_read: usize,
}

impl Request {
    /// Reads a command line.
    pub(crate) fn parse(words: Vec<OsString>) -> Result<Self, String> {
        let mut request = Self { words: words.into(), ..Self::default() };
        while request.information.is_none() {
            let Some(word) = request.words.pop_front() else { break };
            match word.to_str() {
                // Hydra allows a section with options for all programs, and none of its own.
                Some(":") if !request.awaits_program() => request.share_section(),
                Some(":") => return Err("there is no program before a `:`".into()),
                Some("--") => {
                    let command = request.words.pop_front().ok_or("there is no program after `--`")?;
                    request.take_program(command);
                }
                _ if word.as_encoded_bytes().starts_with(b"-") => request.take_option(&word)?,
                _ => request.take_program(word),
            }
        }
        if request.information.is_none() && (request.programs.is_empty() || request.awaits_program()) {
            return Err(
                "say which program to run, as in `mpirun -n 4 ./a.out`; --help lists the options".into()
            );
        }
        request.share_section();
        Ok(request)
    }

    fn awaits_program(&self) -> bool {
        self.current != Program::default() || !self.section.host_lists.is_empty()
    }

    /// Gives all programs the options of a section that has no program.
    fn share_section(&mut self) {
        let section = mem::take(&mut self.section);
        self.hosts.extend(section.hostfiles);
        self.withheld.extend(section.withheld);
        self.has_env_list |= section.has_env_list;
    }

    /// For each program, the variables of `mpirun`'s environment that it does not get.
    pub(crate) fn withheld_by_program(&self) -> Vec<Withheld> {
        let withheld = |section: &Section| {
            let unlisted = std::env::vars_os().filter(|_| self.has_env_list || section.has_env_list);
            let unlisted = unlisted.map(|(name, _)| name).filter(|name| !self.withheld.contains(name));
            Withheld { everywhere: section.withheld.clone(), on_other_hosts: unlisted.collect() }
        };
        self.sections.iter().map(withheld).collect()
    }

    fn take_program(&mut self, command: OsString) {
        let args = std::iter::from_fn(|| self.words.pop_front().filter(|word| word != ":")).collect();
        self.current.env.splice(..0, mem::take(&mut self.section.exported));
        self.programs.push(Program { command, args, ..mem::take(&mut self.current) });
        self.sections.push(mem::take(&mut self.section));
    }

    fn take_option(&mut self, word: &OsStr) -> Result<(), String> {
        let (written, attached) = values::split_assignment(word);
        let written = written.to_string_lossy();
        let name = written.strip_prefix("--").unwrap_or(&written[1..]).replace('_', "-");
        if let Ok(count) = name.parse::<u32>() {
            return values::count(count.to_string().as_ref()).map(|count| self.current.count = count);
        }
        let Some(flag) = Flag::named(&name) else {
            let nearest = text::nearest(&name, OPTIONS.iter().flat_map(|flag| flag.names).copied());
            return Err(match nearest.filter(|&(_, distance)| distance <= 2 && distance * 2 < name.len()) {
                Some((known, _)) => {
                    format!("there is no option {written}; did you mean {}?", spelling(known))
                }
                None => format!("there is no option {written}; --help lists the options"),
            });
        };
        if flag.support == Support::Refused {
            return Err(format!("{written} is not supported. {}", flag.help));
        }
        if let Some(value) = attached {
            if flag.values.is_empty() {
                return Err(format!("{written} takes no value"));
            }
            self.words.push_front(value.into());
        }
        let mut values: Vec<OsString> = Vec::new();
        while values.len() < flag.values.len() {
            let value =
                self.words.pop_front().ok_or_else(|| format!("{written} needs {}", flag.values.join(" ")))?;
            // Hydra takes `NAME=VALUE` for `NAME VALUE`.
            match values::split_assignment(&value) {
                (name, Some(rest)) if values.is_empty() && flag.values.len() == 2 => {
                    values.extend([name.into(), rest.into()])
                }
                _ => values.push(value),
            }
        }
        if flag.support == Support::Warns {
            self.ignore(&written, flag.help);
        }
        let is_among = |list: &str, name: &str| list.split(' ').any(|own| own == name);
        self.has_one_dash = !written.starts_with("--");
        self.is_open_mpi |= is_among(OPEN_MPI_ONLY, &name)
            || (!self.has_one_dash && is_among(OPEN_MPI_WITH_TWO_DASHES, &name));
        if is_among(FOR_ALL_PROGRAMS, flag.names[0])
            && let Some((program, earlier)) =
                self.given_for_all.insert(flag.names[0], (self.programs.len(), values[0].clone()))
            && program < self.programs.len()
            && earlier != values[0]
        {
            let why =
                format!("That option holds for all programs, and a later one has {}.", values[0].display());
            self.ignore(&format!("{written} {}", earlier.display()), &why);
        }
        (flag.apply)(self, &values).map_err(|reason| format!("{written}: {reason}"))
    }

    /// Reads a file in which each line is what would stand between two `:`.
    fn include(&mut self, path: &Path) -> Result<(), String> {
        self.files_read += 1;
        if self.files_read > MOST_FILES {
            return Err(format!("{} includes itself", path.display()));
        }
        let content = text::read(path)
            .map_err(|error| format!("cannot read {}: {}", path.display(), crate::system::plain(&error)))?;
        let mut words = Vec::new();
        for (number, line) in (1..).zip(content.lines()) {
            let line = values::split_words(line)
                .map_err(|reason| format!("{}:{number}: {reason}", path.display()))?;
            if !line.is_empty() {
                words.extend(line.into_iter().map(OsString::from).chain([":".into()]));
            }
        }
        self.words = words.into_iter().chain(mem::take(&mut self.words)).collect();
        Ok(())
    }

    /// Passes a variable to all programs. `argument` is as for `-x`.
    pub(crate) fn export(&mut self, argument: &OsStr) -> Result<(), String> {
        values::variables(argument).map(|variables| self.env.extend(variables))
    }

    fn ignore(&mut self, what: &str, why: &str) {
        let warning = format!("ignoring {what}. {why}");
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

pub(crate) use values::split_words;

/// The options under headings that say what becomes of them.
pub fn groups() -> impl Iterator<Item = (&'static str, &'static [Flag])> {
    let heading = |support| match support {
        Support::Works => "Options",
        Support::Harmless => "Other launchers' options that Tutti has no need of",
        Support::Warns => "Other launchers' options that are ignored, with a message",
        Support::Refused => "Other launchers' options that are refused",
    };
    OPTIONS
        .chunk_by(|one, next| one.support == next.support)
        .map(move |group| (heading(group[0].support), group))
}

/// The text of `--help`.
pub fn help() -> String {
    let mut text = String::from(
        "Usage: mpirun [OPTION]... PROGRAM [ARGUMENT]... [: [OPTION]... PROGRAM [ARGUMENT]...]...\n\n\
         Runs an MPI job. Every option works with one dash or two.\n",
    );
    for (heading, group) in groups() {
        text += &format!("\n{heading}:\n\n");
        for flag in group {
            text += &format!("  {}\n        {}\n", flag.synopsis(), flag.help);
        }
    }
    text
}
