//! Turning rounds of figures into a Markdown table, with ratios to the best peer.

use std::collections::BTreeMap;

use super::suites::Suite;
use super::wide;

/// The most that one case's ratio counts for in a mean.
pub const RATIO_CAP: f64 = 3.0;
/// A ratio below this is a loss, and not noise.
pub const LEVEL: f64 = 0.9;
/// A kind of case with fewer sizes than this is no sweep, and gets neither a summary nor a plot.
pub const FEWEST_SIZES: usize = 8;

/// One stack's figures.
pub struct Column {
    pub name: String,
    pub is_peer: bool,
    pub rounds: Vec<BTreeMap<String, f64>>,
}

impl Column {
    /// The second-best round: noise mostly slows a run, but a single round can also be lucky.
    pub fn figure(&self, case: &str, suite: &Suite) -> Option<f64> {
        let mut figures: Vec<f64> = self.rounds.iter().filter_map(|round| round.get(case).copied()).collect();
        figures.sort_by(f64::total_cmp);
        if suite.is_share {
            figures.reverse();
        }
        figures.get(usize::from(figures.len() > 2)).copied()
    }
}

/// The first column is the one that is compared with the peers.
pub fn render(suite: &Suite, cases: &[String], columns: &[Column]) -> String {
    let compares = !suite.is_share && columns.iter().any(|column| column.is_peer);
    let row = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let mut heads = vec!["Case".to_owned()];
    heads.extend(
        columns.iter().map(|column| column.name.clone()).chain(compares.then(|| "Best peer ÷ Tutti".into())),
    );
    let rule = format!("|---|{}\n", "--:|".repeat(heads.len() - 1));
    let mut text = format!("### `{}`: {}\n\n{}{rule}", suite.name, suite.title, row(heads));

    let mut ratios = Vec::new();
    for case in cases {
        let figures: Vec<_> = columns.iter().map(|column| column.figure(case, suite)).collect();
        let mut cells = vec![format!("`{case}`")];
        let missing = |column: &Column| if column.rounds.is_empty() { "failed" } else { "–" }.to_owned();
        cells
            .extend(figures.iter().zip(columns).map(|(it, column)| it.map_or(missing(column), three_digits)));
        if compares {
            let peers = columns.iter().zip(&figures).filter(|(column, _)| column.is_peer);
            let best = peers.filter_map(|(_, figure)| *figure).min_by(f64::total_cmp);
            let ratio = best.zip(figures[0]).map(|(best, ours)| best / ours);
            cells.push(ratio.map_or(String::new(), |ratio| format!("{ratio:.2}×")));
            ratios.extend(ratio.map(|ratio| (ratio, case)));
        }
        text += &row(cells);
    }
    if suite.is_wide() {
        text += &wide::report::summarise(&ratios);
    } else if let Some((ratio, case)) =
        weakest(&ratios).filter(|_| cases.len() > 1 && ratios.len() == cases.len())
    {
        let mean = capped_geometric_mean(ratios.iter().map(|(ratio, _)| *ratio));
        text += &format!(
            "\nGeometric mean {mean:.2}×, counting no case above {RATIO_CAP}×. Weakest: `{case}`, {ratio:.2}×.\n"
        );
        text += &summarise_sweeps(&ratios);
    }
    text
}

pub fn weakest<'a>(ratios: &[(f64, &'a String)]) -> Option<(f64, &'a String)> {
    ratios.iter().copied().min_by(|left, right| left.0.total_cmp(&right.0))
}

/// A row for each kind of case that was run at many sizes.
fn summarise_sweeps(ratios: &[(f64, &String)]) -> String {
    let kinds = ratios.chunk_by(|left, right| left.1.split(':').next() == right.1.split(':').next());
    let row = |sweep: &[(f64, &String)]| {
        let (ratio, case) = weakest(sweep).filter(|_| sweep.len() >= FEWEST_SIZES)?;
        let (kind, size) = case.split_once(':')?;
        let mean = capped_geometric_mean(sweep.iter().map(|(ratio, _)| *ratio));
        let behind = sweep.iter().filter(|(ratio, _)| *ratio < LEVEL).count();
        Some(format!("| `{kind}` | {mean:.2}× | {behind} of {} | {ratio:.2}× at {size} |\n", sweep.len()))
    };
    let rows: String = kinds.filter_map(row).collect();
    let heads = format!("\n| Kind | Geometric mean | Sizes below {LEVEL}× | Weakest |\n|---|--:|--:|--:|\n");
    if rows.is_empty() { rows } else { heads + &rows }
}

pub fn capped_geometric_mean(ratios: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = ratios.len() as f64;
    (ratios.map(|ratio| ratio.min(RATIO_CAP).ln()).sum::<f64>() / count).exp()
}

pub fn three_digits(figure: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&bound| figure < bound).count();
    format!("{figure:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::super::suites::SUITES;
    use super::*;

    fn column(name: &str, rounds: [[f64; 2]; 3]) -> Column {
        let rounds = rounds.map(|[a, b]| BTreeMap::from([("a".into(), a), ("b".into(), b)])).into();
        Column { name: name.into(), is_peer: name != "tutti", rounds }
    }

    #[test]
    fn ratios_are_of_second_best_rounds_to_the_best_peer_and_capped_in_the_mean() {
        let columns = [
            column("tutti", [[0.1, 4.0], [1.0, 4.0], [9.0, 4.0]]),
            column("x", [[10.0, 50.0]; 3]),
            column("y", [[200.0, 3.0]; 3]),
        ];
        let table = render(&SUITES[0], &["a".into(), "b".into()], &columns);
        assert!(table.contains("| `a` | 1.00 | 10.0 | 200 | 10.00× |"), "{table}");
        assert!(table.contains("Geometric mean 1.50×") && table.contains("Weakest: `b`, 0.75×"), "{table}");
    }

    #[test]
    fn only_a_kind_with_many_sizes_is_summarised() {
        let cases: Vec<_> = (1..=8).map(|size| format!("a:{size}")).chain(["b:1".into()]).collect();
        let ratios: Vec<_> = [2.0, 2.0, 0.5, 0.8, 1.25, 1.0, 1.0, 0.5, 0.1].into_iter().zip(&cases).collect();
        assert!(summarise_sweeps(&ratios).ends_with("--:|\n| `a` | 1.00× | 3 of 8 | 0.50× at 3 |\n"));
        assert_eq!(summarise_sweeps(&ratios[1..]), "");
    }
}
