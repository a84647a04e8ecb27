//! Encrypted messages, beside plain TCP and the cipher alone (`bench/cipher.rs`).

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tutti_workbench::{Run, target_folder};

use super::stack::printed_figures;
use super::suites::Suite;
use super::table::{self, Column};
use crate::cargo::{cargo, show};

/// What follows a case's name in the names of its other two figures.
const LIMITS: [&str; 2] = [" plain", " cipher"];

/// Builds the program that times the cipher.
pub fn build() -> Result<()> {
    show(cargo("build").args(["--quiet", "--release", "--package=tutti-mpi-os", "--example=cipher"]))
}

fn cipher() -> PathBuf {
    target_folder().join("release/examples/cipher")
}

/// One round of all three.
pub fn measure(
    mpirun: impl Fn() -> Result<Run>,
    program: &Path,
    cases: &[String],
) -> Result<BTreeMap<String, f64>> {
    let mut figures = printed_figures(mpirun()?.arg("--encrypt"), program, cases)?;
    let plain = printed_figures(mpirun()?, program, cases)?;
    figures.extend(plain.into_iter().map(|(case, figure)| (case + LIMITS[0], figure)));
    let lengths = cases.iter().map(|case| case.rsplit(':').next().unwrap_or_default());
    for (case, line) in cases.iter().zip(Run::new(cipher()).args(lengths).output()?.lines()) {
        figures.insert(format!("{case}{}", LIMITS[1]), line.parse()?);
    }
    Ok(figures)
}

/// A table of the three, with the encrypted speed as a share of the slower of the other two.
pub fn render(suite: &Suite, cases: &[String], column: &Column) -> String {
    let row = |case: &String| {
        let [ours, plain, cipher] =
            ["", LIMITS[0], LIMITS[1]].map(|way| column.figure(&format!("{case}{way}"), suite));
        let cells = [ours?, plain?, cipher?].map(table::three_digits).join(" | ");
        Some(format!("| `{case}` | {cells} | {:.0}% |\n", 100.0 * plain?.max(cipher?) / ours?))
    };
    let heads =
        "| Case | Encrypted | Plain | The cipher alone | Of the slower one's speed |\n|---|--:|--:|--:|--:|";
    format!(
        "### `{}`: {}\n\n{heads}\n{}",
        suite.name,
        suite.title,
        String::from_iter(cases.iter().filter_map(row))
    )
}
