//! The wide benchmark's summary: each family's mean and weakest case in each place, and the mean of the whole.

use std::collections::BTreeMap;

use super::{Case, PLACES};
use crate::bench::table::{LEVEL, RATIO_CAP, capped_geometric_mean, weakest};

/// Summarises each case's ratio to the best peer.
pub fn summarise(ratios: &[(f64, &String)]) -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for &(ratio, name) in ratios {
        let case = Case::parse(name);
        let place = PLACES.iter().position(|&place| place == case.place);
        groups.entry((0, place, format!("{} {}", case.place, case.family))).or_default().push((ratio, name));
        if case.is_cold {
            groups.entry((1, None, "cold cases alone".into())).or_default().push((ratio, name));
        }
        groups.entry((2, None, "**whole**".into())).or_default().push((ratio, name));
    }
    let row = |((.., title), group): (&(i32, _, String), &Vec<(f64, &String)>)| {
        let (ratio, case) = weakest(group)?;
        let mean = capped_geometric_mean(group.iter().map(|(ratio, _)| *ratio));
        let behind = group.iter().filter(|(ratio, _)| *ratio < LEVEL).count();
        Some(format!("| {title} | {mean:.2}× | {behind} of {} | {ratio:.2}× in `{case}` |\n", group.len()))
    };
    let rows: String = groups.iter().filter_map(row).collect();
    let heads =
        format!("| Family | Geometric mean, none above {RATIO_CAP}× | Cases below {LEVEL}× | Weakest |");
    if rows.is_empty() { rows } else { format!("\n{heads}\n|---|--:|--:|---|\n{rows}") }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_family_of_each_place_has_a_capped_mean() {
        let cases = ["tcp/p2p/a:8", "pair/p2p/a:8", "pair/p2p/a:8/cold"].map(String::from);
        let summary = super::summarise(&[1.5, 30.0, 0.75].into_iter().zip(&cases).collect::<Vec<_>>());
        let rows: Vec<_> = summary.lines().skip(3).collect();
        assert_eq!(rows[0], "| pair p2p | 1.50× | 1 of 2 | 0.75× in `pair/p2p/a:8/cold` |");
        assert_eq!(rows[1], "| tcp p2p | 1.50× | 0 of 1 | 1.50× in `tcp/p2p/a:8` |");
        assert!(
            rows[2].starts_with("| cold cases alone | 0.75×") && rows[3].starts_with("| **whole** | 1.50×")
        );
    }
}
