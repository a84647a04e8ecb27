//! The figures of a profile, which the text and the page both show.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tutti_evidence::profile::Total;

use super::{JobProfile, time};
use crate::words;

/// How many rows of a table the text has.
const ROWS: usize = 10;

pub(super) struct Table {
    pub title: &'static str,
    /// With whether each column holds figures.
    pub headings: Vec<(&'static str, bool)>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    fn text(&self) -> String {
        let headings: Vec<_> = self.headings.iter().map(|heading| heading.0.to_owned()).collect();
        let rows: Vec<_> = [&headings].into_iter().chain(self.rows.iter().take(ROWS)).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let mut text = format!("\n{}\n", self.title);
        for row in &rows {
            let cell = |(column, cell): (usize, &String)| match (self.headings[column].1, width(column)) {
                (true, width) => format!("  {cell:>width$}"),
                (false, width) => format!("  {cell:width$}"),
            };
            text += row.iter().enumerate().map(cell).collect::<String>().trim_end();
            text += "\n";
        }
        text + &self
            .rows
            .get(ROWS)
            .map(|_| format!("  and {} more\n", self.rows.len() - ROWS))
            .unwrap_or_default()
    }
}

impl JobProfile {
    fn rank(&self, member: usize) -> String {
        words::ranks([self.members[member].id])
    }

    fn percent(&self, time: u64) -> String {
        format!(
            "{:.1}%",
            100.0 * time as f64 / self.members.iter().map(|it| it.profile.end).sum::<u64>().max(1) as f64
        )
    }

    /// A row for each distinct `key` of the lines, which follows its figures. The costliest come first.
    fn times<'a>(&'a self, key: impl Fn(&'a (String, String)) -> Vec<&'a String>) -> Vec<Vec<String>> {
        let mut groups = BTreeMap::<_, BTreeMap<usize, Total>>::new();
        for (index, member) in self.members.iter().enumerate() {
            for (site, total) in (0..).zip(&member.profile.totals).filter(|(_, total)| total.calls > 0) {
                let sum = groups
                    .entry(key(self.words(self.line(member, site))))
                    .or_default()
                    .entry(index)
                    .or_default();
                *sum = Total {
                    calls: sum.calls + total.calls,
                    time: sum.time + total.time,
                    bytes: sum.bytes + total.bytes,
                };
            }
        }
        let row = |(names, ranks): (Vec<&String>, BTreeMap<usize, Total>)| {
            let sum = |pick: fn(&Total) -> u64| ranks.values().map(pick).sum::<u64>();
            let (all, calls, bytes) = (sum(|it| it.time), sum(|it| it.calls), sum(|it| it.bytes));
            let least = ranks.values().map(|it| it.time).min().filter(|_| ranks.len() == self.members.len());
            let (most, slowest) =
                ranks.iter().map(|(&member, it)| (it.time, member)).max().unwrap_or_default();
            let figures = [
                self.percent(all),
                calls.to_string(),
                if bytes == 0 { String::new() } else { words::size(bytes / calls) },
                time(least.unwrap_or(0)),
                time(all / self.members.len() as u64),
                time(most),
                words::number(self.members[slowest].id),
            ];
            (Reverse(all), figures.into_iter().chain(names.into_iter().cloned()).collect())
        };
        let mut rows: Vec<(_, Vec<_>)> = groups.into_iter().map(row).collect();
        rows.sort();
        rows.into_iter().map(|row| row.1).collect()
    }

    /// A row for each rank that others waited for, and each line at which they did.
    fn culprits(&self) -> Vec<Vec<String>> {
        let mut groups = BTreeMap::<_, BTreeMap<usize, u64>>::new();
        for (&(waiter, culprit, line), &time) in &self.waits {
            groups.entry((culprit, line)).or_default().insert(waiter, time);
        }
        let row = |((culprit, line), waiters): ((usize, u32), BTreeMap<usize, u64>)| {
            let (all, (call, place)) = (waiters.values().sum(), self.words(line).clone());
            let who = words::ranks(waiters.keys().map(|&member| self.members[member].id));
            (Reverse(all), vec![self.percent(all), time(all), who, self.rank(culprit), call, place])
        };
        let mut rows: Vec<_> = groups.into_iter().map(row).collect();
        rows.sort();
        // What is left is the cost of the messages themselves.
        let noise = rows.first().map_or(0, |row| row.0.0 / 100);
        rows.into_iter().filter(|row| row.0.0 >= noise).map(|row| row.1).collect()
    }

    pub(super) fn tables(&self) -> [Table; 3] {
        let figures = ["share", "calls", "size", "least", "mean", "most", "on rank"].map(|name| (name, true));
        let headings = |names: &[&'static str]| {
            figures.into_iter().chain(names.iter().map(|&name| (name, false))).collect()
        };
        let waits = [
            ("share", true),
            ("in all", true),
            ("who", false),
            ("waited for", false),
            ("call", false),
            ("site", false),
        ];
        [
            Table {
                title: "Time of a rank in each call",
                headings: headings(&["call"]),
                rows: self.times(|(call, _)| vec![call]),
            },
            Table {
                title: "Time of a rank at each call site",
                headings: headings(&["call", "site"]),
                rows: self.times(|(call, place)| vec![call, place]),
            },
            Table { title: "Who waited for whom", headings: waits.into(), rows: self.culprits() },
        ]
    }

    /// The run, and its imbalance, in a sentence each.
    pub(super) fn summary(&self) -> [String; 2] {
        let (count, in_mpi) =
            (self.members.len() as u64, self.members.iter().map(|it| it.time_in_mpi()).sum());
        let work = || self.members.iter().map(|it| it.profile.end.saturating_sub(it.time_in_mpi())).zip(0..);
        let (least, most) = (work().min().unwrap_or_default(), work().max().unwrap_or_default());
        let mean = work().map(|it| it.0).sum::<u64>() / count;
        let [least_on, most_on] =
            [least, most].map(|(work, member)| format!("{} on {}", time(work), self.rank(member)));
        let unfinished: Vec<_> =
            self.members.iter().filter(|it| !it.profile.is_complete).map(|it| it.id).collect();
        let cut_short = match unfinished[..] {
            [] => String::new(),
            _ => {
                format!(" The profile is cut short on {}, which did not finalize.", words::ranks(unfinished))
            }
        };
        let excess = 100.0 * (most.0 - mean) as f64 / mean.max(1) as f64;
        [
            format!(
                "{} ran for {}, and spent {} of it in MPI.{cut_short}",
                words::count(count, "rank"),
                time(self.length()),
                self.percent(in_mpi)
            ),
            format!(
                "Imbalance: {excess:.0}%. The time outside MPI is {least_on}, {} on average, and {most_on}.",
                time(mean)
            ),
        ]
    }

    /// What `mpirun` prints.
    pub fn text(&self) -> String {
        let tables = self.tables().into_iter().filter(|table| !table.rows.is_empty());
        tables.fold(self.summary().join("\n") + "\n", |text, table| text + &table.text())
    }
}
