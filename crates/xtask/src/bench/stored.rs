//! Figures kept in a file, so that the peers need not run again. A line is `SUITE STACK CASE FIGURE`, with tabs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use super::table::Column;

/// Appends every round of `columns`.
pub fn save(path: &Path, suite: &str, columns: &[Column]) -> Result<()> {
    let mut text = String::new();
    for column in columns {
        for (case, figure) in column.rounds.iter().flatten() {
            text += &format!("{suite}\t{}\t{case}\t{figure}\n", column.name);
        }
    }
    let written = File::options()
        .create(true)
        .append(true)
        .open(path)
        .and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// The stored columns of `suite`. Tutti's own are shown, but are no peers.
pub fn load(path: &Path, suite: &str) -> Result<Vec<Column>> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut stacks = BTreeMap::<&str, Vec<BTreeMap<String, f64>>>::new();
    for line in text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().is_empty()) {
        let wrong = || format!("{}: {line:?} is not SUITE STACK CASE FIGURE", path.display());
        let [of_suite, stack, case, figure] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            anyhow::bail!(wrong());
        };
        if of_suite == suite {
            let rounds = stacks.entry(stack).or_default();
            let round = rounds.iter().take_while(|round| round.contains_key(case)).count();
            rounds.resize_with(rounds.len().max(round + 1), BTreeMap::new);
            rounds[round].insert(case.into(), figure.parse().with_context(wrong)?);
        }
    }
    let column = |(name, rounds): (&str, _)| Column {
        name: format!("{name} (stored)"),
        is_peer: !name.starts_with("tutti"),
        rounds,
    };
    Ok(stacks.into_iter().map(column).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_that_are_saved_one_after_another_are_rounds() {
        let scratch = tutti_harness::Scratch::new("stored");
        let path = scratch.join("figures");
        for (suite, figure) in [("wide", 1.0), ("shm", 9.0), ("wide", 2.0)] {
            let rounds = vec![[("a".into(), figure)].into()];
            save(&path, suite, &[Column { name: "intel".into(), is_peer: true, rounds }]).unwrap();
        }
        let columns = load(&path, "wide").unwrap();
        assert!(columns.len() == 1 && columns[0].is_peer);
        assert_eq!(columns[0].rounds.iter().map(|round| round["a"]).collect::<Vec<_>>(), [1.0, 2.0]);
    }
}
