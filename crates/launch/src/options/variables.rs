//! Applying other launchers' variables and MCA names, which hold where the command line says nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::mem;
use std::path::Path;

use tutti_params::{Registry, Source};

use super::names::{Effect, MCA_NAMES, Row, VARIABLES, find};
use super::values::{duration, flag, split_words};
use super::{Flag, Request, Support};
use crate::settings;

/// What the user gave a name.
struct Given {
    text: String,
    /// The name and where it was given, for messages.
    origin: String,
    strength: usize,
    /// Its position in the tables, and its row.
    row: (usize, &'static Row),
}

/// The values of all variables and MCA names that the user has given.
pub(super) type Values = BTreeMap<String, String>;

impl Request {
    /// Adds what the `environment` and the undeclared names of `registry` ask of another launcher.
    pub(crate) fn take_variables(
        &mut self,
        registry: &Registry,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<(), String> {
        let mut values = self.variables_for_launcher(environment);
        let mut given = BTreeMap::new();
        let of_variables = Source::OpenMpiEnvironment.strength();
        for (variable, text) in &values {
            let (name, row) = match variable.strip_prefix("PRTE_MCA_") {
                Some(name) => (name, find(MCA_NAMES, name).map(|(at, row)| (VARIABLES.len() + at, row))),
                None => (variable.as_str(), find(VARIABLES, variable)),
            };
            let of =
                |row| Given { text: text.clone(), origin: variable.clone(), strength: of_variables, row };
            given.extend(row.map(|row| (name.to_owned(), of(row))));
        }
        for said in registry.undeclared() {
            let Some((at, row)) = find(MCA_NAMES, &said.name) else { continue };
            let (origin, strength) = (format!("{}, from {}", said.name, said.origin), said.source.strength());
            let is_outdone = given.get(&said.name).is_some_and(|other| other.strength >= strength);
            let is_misspelt = said.is_warned_of && matches!(row.effect, Effect::Unknown);
            if !is_outdone && !is_misspelt {
                given.insert(
                    said.name,
                    Given { text: said.text, origin, strength, row: (VARIABLES.len() + at, row) },
                );
            }
        }
        values.extend(given.iter().map(|(name, given)| (name.clone(), given.text.clone())));
        self.warn_of_unread_files(registry, &values);

        let mut given: Vec<_> = given.into_values().filter(|given| !given.text.trim().is_empty()).collect();
        given.sort_by_key(|given| (given.strength, given.row.0));
        let (mut weaker, mut changed) = (Self::default(), BTreeSet::new());
        let is_agent_chosen = registry.source(&settings::AGENT) == Source::CommandLine;
        for Given { text, origin, row: (_, row), .. } in &given {
            let before = (weaker.placement.clone(), weaker.binding_requested);
            let applied = weaker.apply(&row.effect, text.trim(), origin, &values);
            let settings = mem::take(&mut weaker.settings);
            match applied.and_then(|()| change_settings(registry, settings, &mut changed)) {
                Ok(()) => {}
                Err(_) if matches!(row.effect, Effect::TimeLimit) && self.timeout.is_some() => {}
                Err(reason) if matches!(row.effect, Effect::TimeLimit) => {
                    return Err(format!("{origin}: {reason}"));
                }
                Err(reason) => {
                    (weaker.placement, weaker.binding_requested) = before;
                    self.warnings.push(format!("ignoring {origin}: {reason}"));
                }
            }
        }
        weaker.prefers_ssh &= !is_agent_chosen;
        self.fall_back_on(weaker);
        Ok(())
    }

    /// The `environment`, with what the options set for Intel MPI's launcher, which looks there too.
    fn variables_for_launcher(
        &mut self,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Values {
        let text =
            |(name, value): (OsString, OsString)| Some((name.into_string().ok()?, value.into_string().ok()?));
        let is_read = |(name, _): &(String, String)| name.starts_with("I_MPI_") || name == "OMP_NUM_THREADS";
        let read = |variables: &[(OsString, OsString)]| -> Values {
            variables.iter().cloned().filter_map(text).filter(is_read).collect()
        };
        let mut values: Values = environment.into_iter().filter_map(text).chain(read(&self.env)).collect();
        let own: Vec<_> = self.programs.iter().map(|program| read(&program.env)).collect();
        for (name, value) in own.iter().flatten() {
            if own.iter().all(|other| other.get(name).or(values.get(name)) == Some(value)) {
                values.insert(name.clone(), value.clone());
            } else if find(VARIABLES, name).is_some_and(|(_, row)| row.effect.support() != Support::Harmless)
            {
                self.ignore(&format!("{name} for one program"), "It can only be set for the whole job.");
            }
        }
        values
    }

    /// Open MPI would read these files. Tutti does so only when asked.
    fn warn_of_unread_files(&mut self, registry: &Registry, values: &Values) {
        let Some(home) = values.get("HOME") else { return };
        let is_given = |name: &str| match registry.index_of(name).and_then(|index| registry.describe(index)) {
            Some(setting) => setting.source != Source::Default,
            None => values.contains_key(name),
        };
        for folder in [".openmpi", ".prte"] {
            let unread = Registry::new();
            if unread.load_tune_file(&Path::new(home).join(folder).join("mca-params.conf")).is_err() {
                continue;
            }
            for said in unread.undeclared().iter().filter(|said| !is_given(&said.name)) {
                if find(MCA_NAMES, &said.name).is_some_and(|(_, row)| row.effect.matters(&said.text)) {
                    let advice = "Pass that file to --tune, or copy the line to ~/.tutti/mca-params.conf.";
                    self.ignore(&format!("{}, from {}", said.name, said.origin), advice);
                }
            }
        }
    }

    fn apply(&mut self, effect: &Effect, text: &str, origin: &str, values: &Values) -> Result<(), String> {
        match *effect {
            Effect::Value(name) => self.apply_words(&[name.into(), text.into()])?,
            Effect::Switch(words) if flag(text)? => self.apply_words(&split_words(words)?)?,
            Effect::Setting(name) => self.settings.push((name.into(), text.into())),
            Effect::Hosts(_, source) => {
                self.default_hosts = (text != "none").then(|| source(text.as_ref())).transpose()?;
                self.default_hosts.iter_mut().for_each(|source| source.origin = Some(origin.into()));
            }
            Effect::TimeLimit if text == "-1" => self.timeout = None,
            Effect::TimeLimit => self.timeout = duration(text.as_ref())?,
            Effect::Custom(_, apply) => apply(self, text, values)?,
            Effect::Warns { why, .. } if effect.matters(text) => self.ignore(origin, why),
            Effect::Unknown => self.ignore(origin, "Tutti does not know it."),
            Effect::Switch(_) | Effect::Warns { .. } | Effect::Harmless(_) => {}
        }
        Ok(())
    }

    /// Applies an option, without its dashes, and its values.
    fn apply_words(&mut self, words: &[String]) -> Result<(), String> {
        let flag = Flag::named(&words[0]).ok_or_else(|| format!("there is no option {}", words[0]))?;
        (flag.apply)(self, &words[1..].iter().map(OsString::from).collect::<Vec<_>>())
    }

    /// Takes from `weaker` what variables can ask for, wherever this request says nothing.
    fn fall_back_on(&mut self, mut weaker: Self) {
        self.placement = mem::take(&mut self.placement).or(weaker.placement);
        self.default_hosts = weaker.default_hosts;
        self.timeout = self.timeout.or(weaker.timeout);
        self.universe_size = self.universe_size.or(weaker.universe_size);
        self.env.splice(..0, weaker.env);
        self.withheld.append(&mut weaker.withheld);
        self.warnings.append(&mut weaker.warnings);
        self.binding_requested |= weaker.binding_requested;
        self.report_bindings |= weaker.report_bindings;
        self.report_hosts |= weaker.report_hosts;
        self.is_rankfile_physical |= weaker.is_rankfile_physical;
        self.ignores_allocation |= weaker.ignores_allocation;
        self.prefers_ssh |= weaker.prefers_ssh;
        self.style.merge |= weaker.style.merge;
        if self.style.prefix.is_empty() {
            self.style.prefix = weaker.style.prefix;
        }
        if self.style.files == [None, None] {
            (self.style.files, self.style.copy) = (weaker.style.files, weaker.style.copy);
        }
        if self.exec_agent.is_empty() {
            self.exec_agent = weaker.exec_agent;
        }
    }
}

/// Gives `settings` their values, unless the user has set them by their own names in a variable or an option.
fn change_settings(
    registry: &Registry,
    settings: Vec<(String, String)>,
    changed: &mut BTreeSet<String>,
) -> Result<(), String> {
    for (name, value) in settings {
        let Some(current) = registry.index_of(&name).and_then(|index| registry.describe(index)) else {
            continue;
        };
        if current.source.strength() < Source::OpenMpiEnvironment.strength() || changed.contains(&name) {
            let refuse = |_| format!("expected {}, not `{value}`", current.spec.kind.allowed());
            registry.set(&name, &value, Source::CommandLine).map_err(refuse)?;
            changed.insert(name);
        }
    }
    Ok(())
}
