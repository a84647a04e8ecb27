//! Rows in words, with like ranks together.

use std::collections::BTreeMap;

use tutti_evidence::RankId;
use tutti_evidence::status::{Kind, Operation, Purpose, Status};

use super::{POLLING, Row, communicator, title};
use crate::words;

/// Ranks at one place are told apart if there are at most this many kinds of them.
const MOST_KINDS: usize = 4;
const MOST_GROUPS: usize = 10;
const MOST_OPERATIONS: usize = 3;
const MOST_CALLERS: usize = 2;
/// A running thread may be deep in a library.
const MOST_RUNNING_CALLERS: usize = 7;

/// How much is said of an operation. Each makes more ranks alike than the one before.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wording {
    Exact,
    /// The peer is given by its distance.
    Relative,
    /// And the communicator only by its name.
    AnyMembers,
    Vague,
}

/// Rows that read the same.
pub(super) struct Group<'a> {
    pub rows: Vec<&'a Row<'a>>,
    pub text: String,
}

pub(super) fn tag(tag: Option<u32>) -> String {
    tag.map_or("any tag".into(), |tag| format!("tag {tag}"))
}

/// For example "rank 2", or "rank 2 (world rank 6)".
pub(super) fn peer(operation: &Operation) -> String {
    match (operation.rank, operation.peer) {
        (Some(rank), Some(id)) if id != (RankId { job: 0, rank }) => {
            format!("rank {rank} (world rank {})", words::number(id))
        }
        (Some(rank), _) => format!("rank {rank}"),
        (None, Some(id)) => words::ranks([id]),
        (None, None) => "any rank".into(),
    }
}

/// For example "from rank 1, tag 7, on MPI_COMM_WORLD".
pub(super) fn operation(status: &Status, operation: &Operation, wording: Wording) -> String {
    let way = if operation.kind == Kind::Send { "to" } else { "from" };
    let Some(comm) = communicator(status, operation) else {
        return match operation.peer {
            Some(id) if wording == Wording::Exact => format!("{way} {}", words::ranks([id])),
            _ => String::new(),
        };
    };
    let on = if matches!(wording, Wording::Exact | Wording::Relative) {
        title(comm)
    } else {
        words::label(&comm.label)
    };
    let peer = match (wording, operation.rank) {
        _ if operation.purpose != Purpose::User => return format!("on {on}"),
        (Wording::Vague, _) => return format!("{way} various ranks, on {on}"),
        (Wording::Exact, _) | (_, None) => peer(operation),
        (_, Some(rank)) => match (rank + comm.size - comm.rank % comm.size) % comm.size {
            0 => "itself".into(),
            ahead if 2 * ahead <= comm.size => format!("rank+{ahead}"),
            ahead => format!("rank-{}", comm.size - ahead),
        },
    };
    format!("{way} {peer}, {}, on {on}", tag(operation.tag))
}

impl Row<'_> {
    pub(super) fn text(&self, wording: Wording) -> String {
        let Some(status) = self.status else { return self.doing.clone() };
        let is_for_requests = self.doing.starts_with("MPI_Wait")
            || (self.doing.starts_with(POLLING) && !self.doing.ends_with("probe"));
        let describe = |it: &&Operation| {
            let noun = match (it.purpose, it.kind) {
                _ if !is_for_requests => "",
                (Purpose::Collective, _) => "for a collective ",
                (_, Kind::Send) => "for a send ",
                _ => "for a receive ",
            };
            let is_the_users = ["MPI_Wait", "tutti"].iter().any(|start| self.doing.contains(start));
            match it.rank.filter(|_| is_the_users && it.communicator.is_none() && wording == Wording::Exact) {
                Some(rank) => {
                    format!("{noun}from rank {rank} of a communicator that was freed or has no handle")
                }
                None => format!("{noun}{}", operation(status, it, wording)),
            }
        };
        let mut parts: Vec<_> = self.awaited.iter().map(describe).collect();
        parts.dedup();
        if parts.len() > MOST_OPERATIONS {
            let more = parts.split_off(MOST_OPERATIONS).len();
            parts.push(format!("{more} more"));
        }
        format!("{} {}", self.doing, parts.join("; or ")).trim_end().into()
    }

    /// The lines that say where the call was made.
    pub(super) fn call_site_lines(&self) -> Vec<String> {
        let places: Vec<_> = match self.python {
            [] => self.call.places.iter().map(ToString::to_string).collect(),
            python => python.iter().map(|place| words::printable(place)).collect(),
        };
        let mut places =
            places.into_iter().take(1 + if self.is_current { MOST_RUNNING_CALLERS } else { MOST_CALLERS });
        let first =
            places.next().map(|place| format!("{}in {place}", if self.is_current { "now " } else { "" }));
        first.into_iter().chain(places.map(|place| format!("called from {place}"))).collect()
    }
}

/// Groups `rows` by place, and those of one place as exactly as brevity allows.
pub(super) fn fold<'a>(rows: &'a [Row<'a>]) -> Vec<Group<'a>> {
    let mut by_place = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| by_place.entry((&row.doing, row.call_site_lines())).or_default().push(row));
    let mut groups = Vec::new();
    for rows in by_place.into_values() {
        let split = |wording| {
            let mut kinds = BTreeMap::<_, Vec<_>>::new();
            rows.iter().for_each(|&row| kinds.entry(row.text(wording)).or_default().push(row));
            kinds
        };
        let exact_enough = [Wording::Exact, Wording::Relative, Wording::AnyMembers].into_iter().map(split);
        let kinds =
            { exact_enough }.find(|kinds| kinds.len() <= MOST_KINDS).unwrap_or_else(|| split(Wording::Vague));
        // A rank by itself has nothing to gain from vagueness.
        let group = |(text, rows): (_, Vec<&'a Row>)| Group {
            text: if let [only] = rows[..] { only.text(Wording::Exact) } else { text },
            rows,
        };
        groups.extend(kinds.into_iter().map(group));
    }
    groups.sort_by_key(|group| group.rows[0].id);
    groups
}

/// The [`words::columns`] of `groups`. If there are too many, the largest and the smallest stay: they are the rule and the
/// exceptions.
pub(super) fn render(groups: &[Group], lines: impl Fn(&Group) -> Vec<String>) -> String {
    let mut by_size: Vec<_> = (0..groups.len()).collect();
    by_size.sort_by_key(|&index| groups[index].rows.len());
    let hidden =
        by_size.get(MOST_GROUPS / 2..groups.len().saturating_sub(MOST_GROUPS / 2)).unwrap_or_default();
    let who = |indices: &[usize]| {
        words::ranks(indices.iter().flat_map(|&index| &groups[index].rows).map(|row| row.id))
    };
    let shown = (0..groups.len()).filter(|index| !hidden.contains(index));
    let rest = (!hidden.is_empty())
        .then(|| (who(hidden), vec![format!("in {}", words::count(hidden.len() as u64, "other call"))]));
    words::columns(shown.map(|index| (who(&[index]), lines(&groups[index]))).chain(rest).collect())
}
