//! The registry: what the user said, which settings are declared, and the value that follows from both.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::source::Assignment;
use crate::{Error, Framework, Result, Selection, Setting, Source, Spec, Typed, Value};
use crate::{file, handover, launcher, open_mpi, text};

const FILE_NAME: &str = "mca-params.conf";
/// A name this close to one of Tutti's is misspelt, even if it starts as Open MPI's names do.
const TYPO_DISTANCE: usize = 2;

/// The owner of every setting's value.
#[derive(Debug, Default)]
pub struct Registry {
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Oldest first, whether or not anything of that name is registered.
    assignments: Vec<Assignment>,
    /// Only ever grows, so that an index means one setting for good.
    entries: Vec<Entry>,
    /// The index of each name and alias.
    indices: BTreeMap<&'static str, usize>,
    warned: BTreeSet<String>,
}

#[derive(Debug)]
struct Entry {
    spec: &'static Spec,
    registrations: usize,
}

/// A setting as it stands.
#[derive(Clone, Debug)]
pub struct Description {
    /// Its declaration.
    pub spec: &'static Spec,
    /// Its value.
    pub value: Value,
    /// Where the value came from.
    pub source: Source,
    /// False once everyone who registered it has deregistered it.
    pub registered: bool,
}

/// What the user said of a name that no setting has.
#[derive(Clone, Debug)]
pub struct Undeclared {
    /// The name.
    pub name: String,
    /// The value, as it was written.
    pub text: String,
    /// Where it came from.
    pub source: Source,
    /// Where to look for it, to follow the word "from".
    pub origin: String,
    /// Whether the user has been told that the name is unknown.
    pub is_warned_of: bool,
}

impl Registry {
    /// A registry in which every setting has its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the system's file, the user's file, the environment and what the launcher handed over.
    pub fn from_environment() -> Result<Self> {
        Self::from_variables(std::env::vars_os())
    }

    /// Like [`Registry::from_environment`], with `variables` for the environment.
    pub fn from_variables(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self> {
        let mut state = State::default();
        let mut system_folder = PathBuf::from("/etc/tutti");
        for (name, value) in variables {
            let (Some(name), text) = (name.to_str(), value.to_string_lossy()) else { continue };
            if let Some(name) = name.strip_prefix("TUTTI_MCA_") {
                state.assignments.push(Assignment::new(name, &text, Source::Environment));
            } else if let Some(name) = name.strip_prefix("OMPI_MCA_") {
                state.assignments.push(Assignment::new(name, &text, Source::OpenMpiEnvironment));
            } else if name == handover::VARIABLE {
                state.take_over(&text)?;
            } else if name == "HOME" && !value.is_empty() {
                state.read_optional(&Path::new(&value).join(".tutti"), Source::UserFile)?;
            } else if name == "TUTTI_SYSCONFDIR" {
                system_folder = value.into();
            }
        }
        // Open MPI 4's launcher exports its own default as if the user had chosen it.
        if state.assignments.iter().any(|assignment| assignment.name == "orte_launch") {
            state.assignments.retain(|it| (&*it.name, &*it.text) != ("orte_tmpdir_base", "/tmp"));
        }
        state.read_optional(&system_folder, Source::SystemFile)?;
        let registry = Self { state: Mutex::new(state) };
        registry.register(crate::SETTINGS)?;
        Ok(registry)
    }

    /// Reads a `--tune` file. Returns the arguments of its `-x` options, each `NAME` or `NAME=VALUE`.
    pub fn load_tune_file(&self, path: &Path) -> Result<Vec<String>> {
        let content = text::read(path).map_err(|error| unreadable(path, &error))?;
        let contents = file::parse(path, &content, Source::TuneFile)?;
        let mut state = self.lock();
        state.assignments.extend(contents.assignments);
        state.entries.iter().try_for_each(|entry| state.resolve(entry.spec).map(drop))?;
        Ok(contents.variables)
    }

    /// The variable that gives a launcher's ranks its `--mca` and `--tune` values, with their sources, and
    /// keeps them from repeating its warnings. `None` if there is nothing to say.
    pub fn export(&self) -> Option<(&'static str, String)> {
        let state = self.lock();
        let record = |assignment: &Assignment| {
            let warned = state.warned.contains(&assignment.name);
            let ours_alone = matches!(assignment.source, Source::CommandLine | Source::TuneFile(_));
            (warned || ours_alone).then(|| handover::encode(assignment, warned))
        };
        let records: Vec<_> = state.assignments.iter().filter_map(record).collect();
        (!records.is_empty()).then(|| (handover::VARIABLE, records.join(";")))
    }

    /// Declares `settings`, and checks the values that the user gave them. Registrations are counted.
    pub fn register(&self, settings: &[&'static Spec]) -> Result<()> {
        let mut state = self.lock();
        settings.iter().try_for_each(|spec| state.resolve(spec).map(drop))?;
        for spec in settings {
            let index = state.declare(spec);
            state.entries[index].registrations += 1;
        }
        Ok(())
    }

    /// Undoes one [`Registry::register`]. Values and indices stay.
    pub fn deregister(&self, settings: &[&'static Spec]) {
        let mut state = self.lock();
        for spec in settings {
            if let Some(&index) = state.indices.get(spec.name) {
                let entry = &mut state.entries[index];
                entry.registrations = entry.registrations.saturating_sub(1);
            }
        }
    }

    /// Gives `name` the value `text`, unless a stronger source has spoken. A bad value for a declared
    /// setting is refused, and changes nothing.
    pub fn set(&self, name: &str, text: &str, source: Source) -> Result<()> {
        let mut state = self.lock();
        let assignment = Assignment::new(name, text, source);
        if let Some(&index) = state.indices.get(name) {
            read(state.entries[index].spec, &assignment)?;
        }
        state.assignments.retain(|old| old.name != name || old.source != assignment.source);
        state.assignments.push(assignment);
        Ok(())
    }

    /// The value of `setting`. A bad value, which [`Registry::register`] reports, counts as none.
    /// This takes a lock and parses text, so keep the result rather than ask on a hot path.
    pub fn get<T: Typed>(&self, setting: &Setting<T>) -> T {
        let (value, _) = self.lock().current(setting.spec());
        T::from_value(value).expect("a setting's constructors give it the kind of its type")
    }

    /// Where the value of `setting` came from.
    pub fn source<T>(&self, setting: &Setting<T>) -> Source {
        self.lock().current(setting.spec()).1
    }

    /// The value of a setting that has been set, and otherwise `default` in place of its own.
    pub fn get_or<T: Typed>(&self, setting: &Setting<T>, default: T) -> T {
        if self.source(setting) == Source::Default { default } else { self.get(setting) }
    }

    /// The components of `framework` that the user allows.
    pub fn select(&self, framework: &Framework) -> Result<Selection> {
        let (list, _) = self.lock().resolve(framework.spec())?;
        Selection::parse(framework.spec().name, framework.components, &list.to_string()).map_err(Error)
    }

    /// How many settings were ever registered. Their indices are `0..count`.
    pub fn count(&self) -> usize {
        self.lock().entries.len()
    }

    /// The index of the setting with this name or alias.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.lock().indices.get(name).copied()
    }

    /// The setting at `index`.
    pub fn describe(&self, index: usize) -> Option<Description> {
        let state = self.lock();
        let &Entry { spec, registrations } = state.entries.get(index)?;
        let (value, source) = state.current(spec);
        Some(Description { spec, value, source, registered: registrations > 0 })
    }

    /// Every setting that was ever registered, by index.
    pub fn descriptions(&self) -> Vec<Description> {
        (0..).map_while(|index| self.describe(index)).collect()
    }

    /// For each name that no setting has, the last word of the strongest source.
    pub fn undeclared(&self) -> Vec<Undeclared> {
        let state = self.lock();
        let mut said: Vec<_> =
            state.assignments.iter().filter(|it| !state.indices.contains_key(it.name.as_str())).collect();
        said.sort_by_key(|assignment| assignment.source.strength());
        let strongest: BTreeMap<_, _> = said.into_iter().map(|it| (&it.name, it)).collect();
        let describe = |assignment: &Assignment| Undeclared {
            name: assignment.name.clone(),
            text: assignment.text.clone(),
            source: assignment.source.clone(),
            origin: assignment.origin(),
            is_warned_of: state.warned.contains(&assignment.name),
        };
        strongest.into_values().map(describe).collect()
    }

    /// A line for each name that is neither Tutti's nor Open MPI's, unless it has had one already.
    /// Call this once everything is registered.
    pub fn take_warnings(&self) -> Vec<String> {
        let State { assignments, indices, warned, .. } = &mut *self.lock();
        let warn = |assignment: &Assignment| {
            let name = assignment.name.as_str();
            let is_launchers = || launcher::SETTINGS.iter().any(|spec| spec.answers_to(name));
            if indices.contains_key(name) || is_launchers() || open_mpi::is_setting(name) {
                return None;
            }
            // Few names are worth comparing, and under Open MPI's launcher every rank comes here.
            let foreign = open_mpi::is_in_family(name);
            let comparable = |known: &&str| !foreign || known.len().abs_diff(name.len()) <= TYPO_DISTANCE;
            let nearest = text::nearest(name, indices.keys().copied().filter(comparable));
            if foreign && nearest.is_none_or(|(_, distance)| distance > TYPO_DISTANCE) {
                return None;
            }
            let hint = nearest.map_or(String::new(), |(known, _)| format!("; the nearest is {known}"));
            let warning = format!("ignoring the unknown setting {name}, from {}{hint}", assignment.origin());
            warned.insert(name.to_owned()).then_some(warning)
        };
        assignments.iter().filter_map(warn).collect()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn declare(&mut self, spec: &'static Spec) -> usize {
        if let Some(&index) = self.indices.get(spec.name) {
            return index;
        }
        let index = self.entries.len();
        self.entries.push(Entry { spec, registrations: 0 });
        self.indices.extend(spec.aliases.iter().chain([&spec.name]).map(|&name| (name, index)));
        index
    }

    /// The last word of the strongest source.
    fn resolve(&self, spec: &Spec) -> Result<(Value, Source)> {
        let said = self.assignments.iter().filter(|assignment| spec.answers_to(&assignment.name));
        match said.max_by_key(|assignment| assignment.source.strength()) {
            Some(assignment) => Ok((read(spec, assignment)?, assignment.source.clone())),
            None => Ok((spec.kind.default_value(), Source::Default)),
        }
    }

    fn current(&self, spec: &Spec) -> (Value, Source) {
        self.resolve(spec).unwrap_or_else(|_| (spec.kind.default_value(), Source::Default))
    }

    fn take_over(&mut self, records: &str) -> Result<()> {
        for record in records.split_terminator(';') {
            let (assignment, warned) = handover::decode(record)?;
            if warned {
                self.warned.insert(assignment.name.clone());
            }
            self.assignments.push(assignment);
        }
        Ok(())
    }

    fn read_optional(&mut self, folder: &Path, source: fn(String) -> Source) -> Result<()> {
        let path = folder.join(FILE_NAME);
        match text::read(&path) {
            Ok(content) => self.assignments.extend(file::parse(&path, &content, source)?.assignments),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            // After `su`, or in a container, HOME may be a folder that this user cannot enter.
            Err(_) if !path.exists() => {}
            Err(error) => return Err(unreadable(&path, &error)),
        }
        Ok(())
    }
}

fn read(spec: &Spec, assignment: &Assignment) -> Result<Value> {
    let Assignment { name, text, .. } = assignment;
    let refuse = |why| Error(format!("bad value {text:?} for {name}, from {}: {why}", assignment.origin()));
    spec.kind.parse(spec.name, text).map_err(refuse)
}

fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error(format!("cannot read the settings file {}: {error}", path.display()))
}
