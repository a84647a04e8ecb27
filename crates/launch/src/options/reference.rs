//! The manual's list of options, variables, MCA names and spawn keys.

use super::names::{Effect, MCA_NAMES, Row, VARIABLES};
use super::spawn_keys::{self, SPAWN_KEYS};
use super::{OPTIONS, Support, spelling};

const INTRODUCTION: &str = "\
# Other launchers' options and variables

<!-- Generated from crates/launch/src/options. To update: TUTTI_TEST_BLESS=1 cargo test -p tutti-mpi-launch reference -->

What `mpirun` does with each name that Open MPI 4 and 5, MPICH's Hydra or Intel MPI gives a meaning.
[Launching](../launching.md) explains placement.

| Effect | Meaning |
|---|---|
| works | It does what the notes say. |
| harmless | It is accepted in silence. |
| message | `mpirun` says that it is ignored, and the job runs. |
| error | `mpirun` says that it is not supported, and starts nothing. |
";

/// The text of `docs/generated/launchers.md`.
pub fn reference() -> String {
    let options = OPTIONS.iter().map(|flag| {
        let values: String = flag.values.iter().map(|value| format!(" {value}")).collect();
        (quoted(flag.spellings()) + &values, flag.support, flag.help.to_owned())
    });
    let keys = SPAWN_KEYS.iter().map(|row| {
        use spawn_keys::Effect::*;
        let (support, notes) = match row.effect {
            Field(notes) | Hosts(notes, _) | Placement(notes, _) | Custom(notes, _) => {
                (Support::Works, notes)
            }
            Harmless(notes) => (Support::Harmless, notes),
            Warns(notes) => (Support::Warns, notes),
        };
        (quoted(row.names.split_whitespace()), support, notes.to_owned())
    });
    [
        INTRODUCTION.to_owned(),
        section("Options", "Each works with one dash or two. Any other option is an error.", options),
        section(
            "Variables",
            "An option overrules a variable. A value that cannot be used draws a message, but an unreadable hostfile \
             or a bad\ntime limit is an error. Intel MPI's variables may also be given with `-genv`. A `*` stands \
             for any text.",
            VARIABLES.iter().map(describe),
        ),
        section(
            "MCA names",
            "These are given as [settings](../settings.md) are, or in `PRTE_MCA_` variables. The rules for variables \
             hold for them too.",
            MCA_NAMES.iter().map(describe),
        ),
        section("Spawn keys", "The info keys of `MPI_Comm_spawn`. Any other is ignored, as the standard says.", keys),
    ]
    .join("\n")
}

fn quoted(names: impl Iterator<Item: std::fmt::Display>) -> String {
    names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

fn describe(row: &Row) -> (String, Support, String) {
    let notes = match row.effect {
        Effect::Value(option) => format!("As `{}`.", spelling(option)),
        Effect::Switch(words) => format!("If true, as `--{words}`."),
        Effect::Setting(name) => format!("Sets `{name}`."),
        Effect::TimeLimit => "As `--timeout`.".into(),
        Effect::Hosts(notes, _) | Effect::Custom(notes, _) | Effect::Harmless(notes) => notes.into(),
        Effect::Warns { unless: "", why } => why.into(),
        Effect::Warns { unless, why } => format!("{why} Harmless if {}.", unless.replace(' ', " or ")),
        Effect::Unknown => "Any other name of these families.".into(),
    };
    (quoted(row.names.split_whitespace()), row.effect.support(), notes)
}

fn section(title: &str, text: &str, rows: impl Iterator<Item = (String, Support, String)>) -> String {
    let line = |(names, support, notes): (String, Support, String)| {
        let effect = match support {
            Support::Works => "works",
            Support::Harmless => "harmless",
            Support::Warns => "message",
            Support::Refused => "error",
        };
        let escape = |text: String| text.replace('|', "\\|").replace('<', "\\<");
        format!("| {} | {effect} | {} |\n", escape(names), escape(notes))
    };
    format!(
        "## {title}\n\n{text}\n\n| Name | Effect | Notes |\n|---|---|---|\n{}",
        rows.map(line).collect::<String>()
    )
}
