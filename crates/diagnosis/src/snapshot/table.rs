//! What `tutti ps` and `--timeout` show.

use std::collections::BTreeMap;

use tutti_evidence::status::{Kind, Purpose, Queues};

use super::fold::{self, Group, Wording};
use super::{Detail, RankSnapshot, Row, Snapshot, queued};
use crate::words;

fn heading(text: &str, rows: &[&Row]) -> String {
    let seconds = || rows.iter().filter_map(|row| row.time);
    let [least, most] =
        [seconds().min(), seconds().max()].map(|time| time.map(|it| format!("{:.1}", it.as_secs_f64())));
    match least.zip(most) {
        None => text.into(),
        Some((least, most)) if least == most => format!("{text}, for {most} s"),
        Some((least, most)) => format!("{text}, for {least} to {most} s"),
    }
}

/// What the ranks of `rows` have queued between them, unless that is nothing.
fn queues(rows: &[&Row]) -> Option<String> {
    let ranks: BTreeMap<_, _> =
        rows.iter().filter_map(|row| Some((row.id, row.status?.queues.as_ref()?))).collect();
    let total = |pick: fn(&Queues) -> u64| ranks.values().map(|queues| pick(queues)).sum();
    let counts = [
        (total(|it| it.receives), "posted receive"),
        (total(|it| it.sends), "unfinished send"),
        (total(|it| it.arrivals), "unreceived message"),
    ];
    let parts: Vec<_> =
        counts.into_iter().filter(|it| it.0 > 0).map(|(count, noun)| words::count(count, noun)).collect();
    (!parts.is_empty())
        .then(|| format!("queues: {}{}", parts.join(", "), if ranks.len() > 1 { " in all" } else { "" }))
}

impl Snapshot {
    /// Where each rank is, for how long it has been, and what it has queued.
    pub fn table(&self, detail: Detail) -> String {
        if detail == Detail::Full {
            return words::columns(
                self.ranks.values().map(|it| (words::ranks([it.id]), self.in_full(it))).collect(),
            );
        }
        fold::render(&fold::fold(&self.rows()), |Group { rows, text }| {
            [heading(text, rows)].into_iter().chain(rows[0].call_site_lines()).chain(queues(rows)).collect()
        })
    }

    fn in_full(&self, snapshot: &RankSnapshot) -> Vec<String> {
        let process = snapshot.status().map(|status| format!(", process {}", status.pid)).unwrap_or_default();
        let (mut lines, rows) = (vec![format!("on host {}{process}", snapshot.host)], self.rows_of(snapshot));
        for row in &rows {
            lines.extend(
                [heading(&row.text(Wording::Exact), &[row])].into_iter().chain(row.call_site_lines()),
            );
        }
        lines.extend(queues(&rows.iter().collect::<Vec<_>>()));
        let Some(status) = snapshot.status() else { return lines };
        lines.extend(queued(status).filter(|it| it.purpose == Purpose::User).map(|it| {
            let noun = match it.kind {
                Kind::Receive => "receive",
                Kind::Send => "send",
                Kind::Arrival => "message",
            };
            format!("  {noun} of {} {}", words::size(it.bytes), fold::operation(status, it, Wording::Exact))
        }));
        lines
    }
}
