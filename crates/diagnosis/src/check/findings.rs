//! What the checker has found, with each fault once however often it happened.

use std::collections::{BTreeMap, BTreeSet};

use tutti_evidence::{Fault, RankId};

use crate::sites::NameTable;
use crate::words;

/// How many faults of one kind are shown.
const MOST_SHOWN: usize = 8;
/// How many calls are shown for one fault.
const MOST_SIDES: usize = 6;

/// One call's part in a fault.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Side {
    pub id: RankId,
    pub site: u32,
    pub text: String,
}

struct Finding {
    /// Those of the lowest ranks that it happened to.
    sides: Vec<Side>,
    times: u64,
    ranks: BTreeSet<RankId>,
}

/// By kind and sites.
#[derive(Default)]
pub struct Findings(BTreeMap<(Fault, BTreeSet<u32>), Finding>);

impl Findings {
    pub fn add(&mut self, fault: Fault, sides: Vec<Side>) {
        let new = || Finding { sides: sides.clone(), times: 0, ranks: BTreeSet::new() };
        let finding = self.0.entry((fault, sides.iter().map(|side| side.site).collect())).or_insert_with(new);
        finding.times += 1;
        finding.ranks.extend(sides.iter().map(|side| side.id));
        if sides.iter().map(|side| side.id).lt(finding.sides.iter().map(|side| side.id)) {
            finding.sides = sides;
        }
    }

    /// Whether `site` has a part in such a fault.
    pub fn has(&self, fault: Fault, site: u32) -> bool {
        self.0.keys().any(|key| key.0 == fault && key.1.contains(&site))
    }

    /// The text, and whether it has any error.
    pub fn report(&self, name_table: &NameTable) -> (String, bool) {
        let places = name_table.places(self.0.keys().flat_map(|(_, sites)| sites).copied());
        let mut texts = BTreeMap::<_, Vec<_>>::new();
        for (&(fault, _), Finding { sides, times, ranks }) in &self.0 {
            let entry = |side: &Side| {
                (words::ranks([side.id]), vec![side.text.clone(), format!("in {}", places[&side.site])])
            };
            let mut text = words::columns(sides.iter().take(MOST_SIDES).map(entry).collect());
            if sides.len() > MOST_SIDES {
                text += &format!("  and {}\n", words::count((sides.len() - MOST_SIDES) as u64, "more rank"));
            }
            if *times > 1 {
                text +=
                    &format!("  This happened {times} times, to {}.\n", words::ranks(ranks.iter().copied()));
            }
            texts.entry(fault).or_default().push(text);
        }
        let count = |is_error| {
            texts.iter().filter(|it| it.0.is_error() == is_error).map(|it| it.1.len() as u64).sum()
        };
        let (errors, warnings) = (count(true), count(false));
        let mut report = match errors + warnings {
            0 => "--check found nothing wrong.\n".into(),
            _ => format!(
                "--check found {} and {}.\n",
                words::count(errors, "error"),
                words::count(warnings, "warning")
            ),
        };
        for (fault, mut texts) in texts {
            let heading =
                format!("\n{}: {}", if fault.is_error() { "Error" } else { "Warning" }, fault.title());
            texts.sort();
            texts.iter().take(MOST_SHOWN).for_each(|text| report += &format!("{heading}.\n{text}"));
            if texts.len() > MOST_SHOWN {
                report += &format!(
                    "{heading}, in {}.\n",
                    words::count((texts.len() - MOST_SHOWN) as u64, "more place")
                );
            }
        }
        (report, errors > 0)
    }
}
