//! Explains a deadlock: who waits for whom, and what was probably meant.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tutti_evidence::RankId;
use tutti_evidence::status::{Communicator, Kind, Operation, Purpose, Status};

use super::fold::{self, Group};
use super::{RankState, Row, Snapshot, communicator, members, queued, title};
use crate::words::{self, capital, ranks_do};

/// How many remarks of one kind are made.
const MOST_REMARKS: usize = 3;
/// How many of the ranks that one rank waits for are followed in search of a cycle.
const MOST_EDGES: usize = 16;

/// A collective operation that some ranks are in.
struct OpenCollective<'a> {
    comm: &'a Communicator,
    /// By their calls.
    present: BTreeMap<&'a str, Vec<RankId>>,
    absent: Vec<RankId>,
}

/// A collective operation's communicator, and its number there.
type CollectiveId = ([u8; 16], u32);

fn collective_id<'a>(row: &Row<'a>, operation: &Operation) -> Option<(CollectiveId, &'a Communicator)> {
    let comm = communicator(row.status?, operation).filter(|_| operation.purpose == Purpose::Collective)?;
    Some(((comm.context, operation.tag?), comm))
}

pub(super) fn is_finalizing(row: &Row) -> bool {
    row.doing == "MPI_Finalize"
}

fn chain(cycle: &[RankId]) -> String {
    let mut names: Vec<_> = cycle.iter().chain(&cycle[..1]).map(|&id| words::number(id)).collect();
    if names.len() > 10 {
        names.splice(4..names.len() - 2, ["…".into()]);
    }
    names.join(" → ")
}

/// How a waiting `message` differs from what `receive` wants, if in only one way: a name for that, and words.
fn difference(status: &Status, receive: &Operation, message: &Operation) -> Option<(&'static str, String)> {
    let (comm, from) = (communicator(status, message)?, fold::peer(message));
    let same_comm = receive.communicator == message.communicator;
    // A rank that was meant for another communicator may name another process in this one.
    let same_source = receive.rank.is_none() || receive.peer == message.peer || receive.rank == message.rank;
    let wanted = fold::peer(receive);
    match (same_comm, same_source, receive.tag.is_none() || receive.tag == message.tag) {
        (true, true, false) => {
            let [wanted, sent] = [receive.tag, message.tag].map(fold::tag);
            Some(("tag", format!("wants {wanted}, but the message that waits from {from} has {sent}")))
        }
        (true, false, true) => {
            let tag = fold::tag(message.tag);
            Some((
                "source",
                format!("wants a message from {wanted}, but the one that waits with {tag} is from {from}"),
            ))
        }
        (false, true, true) => {
            let (wanted, sent) = (title(communicator(status, receive)?), title(comm));
            Some((
                "communicator",
                format!("wants a message on {wanted}, but the one that waits from {from} is on {sent}"),
            ))
        }
        _ => None,
    }
}

fn arrivals(status: &Status) -> impl Iterator<Item = &Operation> {
    queued(status).filter(|it| (it.kind, it.purpose) == (Kind::Arrival, Purpose::User))
}

fn near_misses(rows: &[Row]) -> Vec<String> {
    let context = |status, operation| communicator(status, operation).map(|comm| comm.context);
    let mut strays = HashMap::new();
    for (id, status) in rows.iter().filter_map(|row| Some((row.id, row.status?))) {
        arrivals(status)
            .for_each(|it| _ = strays.entry((context(status, it), it.peer, it.tag)).or_insert(id));
    }
    let mut misses = BTreeMap::<_, (String, Vec<RankId>)>::new();
    for (row, status) in rows.iter().filter_map(|row| Some((row, row.status?))) {
        let mut receives =
            row.awaited.iter().filter(|it| (it.kind, it.purpose) == (Kind::Receive, Purpose::User));
        let miss = receives.find_map(|&receive| {
            arrivals(status)
                .filter_map(|message| difference(status, receive, message))
                .max_by_key(|it| it.0)
                .or_else(|| {
                    let holder = strays.get(&(context(status, receive), receive.peer, receive.tag))?;
                    let (tag, from, to) =
                        (fold::tag(receive.tag), fold::peer(receive), words::ranks([*holder]));
                    Some((
                        "destination",
                        format!("wants {tag} from {from}, but such a message waits at {to}"),
                    ))
                })
        });
        if let Some((kind, text)) = miss {
            misses.entry(kind).or_insert((text, Vec::new())).1.push(row.id);
        }
    }
    let remark = |(text, ids): (String, Vec<RankId>)| {
        let others =
            (ids.len() > 1).then(|| format!(" Likewise {}.", words::ranks(ids[1..].iter().copied())));
        format!("Near miss: {} {text}.{}", words::ranks([ids[0]]), others.unwrap_or_default())
    };
    misses.into_values().map(remark).collect()
}

impl OpenCollective<'_> {
    fn remark(&self) -> Option<String> {
        let (on, mut calls) =
            (title(self.comm), self.present.iter().filter(|it| !it.0.starts_with("MPI_Wait")));
        if calls.clone().count() > 1 {
            let sides: Vec<_> =
                calls.map(|(call, ids)| format!("{} {call}", ranks_do(ids, ["calls", "call"]))).collect();
            return Some(format!("The collectives on {on} differ: {}.", sides.join(", but ")));
        }
        let call = calls.next().map_or("nonblocking collective", |it| it.0);
        let absent = (!self.absent.is_empty()).then(|| ranks_do(&self.absent, ["has", "have"]))?;
        Some(format!("{} not called the {call} on {on}.", capital(&absent)))
    }
}

impl Snapshot {
    pub(super) fn has_ended(&self, id: RankId) -> bool {
        self.ranks.get(&id).is_some_and(|snapshot| snapshot.seen == RankState::Ended)
    }

    fn open_collectives<'a>(&self, rows: &'a [Row]) -> BTreeMap<CollectiveId, OpenCollective<'a>> {
        let mut open_collectives = BTreeMap::new();
        for row in rows {
            for ((context, number), comm) in row.awaited.iter().filter_map(|it| collective_id(row, it)) {
                let is_absent = |id: &RankId| {
                    let own = self
                        .ranks
                        .get(id)
                        .and_then(|it| it.status()?.communicators.iter().find(|it| it.context == context));
                    // A persistent operation's number lies beyond the count that its own callers have.
                    own.is_some_and(|own| own.collectives <= number && number < comm.collectives)
                };
                let new = || OpenCollective {
                    comm,
                    present: BTreeMap::new(),
                    absent: members(comm).filter(is_absent).collect(),
                };
                open_collectives
                    .entry((context, number))
                    .or_insert_with(new)
                    .present
                    .entry(&row.doing[..])
                    .or_default()
                    .push(row.id);
            }
        }
        open_collectives
    }

    /// The report on a job that is known to be deadlocked.
    pub fn deadlock(&self) -> String {
        let mut rows = self.rows();
        rows.retain(|row| !self.has_ended(row.id));
        let open_collectives = self.open_collectives(&rows);
        let finalizing: BTreeSet<_> =
            rows.iter().filter(|row| is_finalizing(row)).map(|row| row.id).collect();

        let mut edges = BTreeMap::<_, Vec<_>>::new();
        for (row, operation) in rows.iter().flat_map(|row| row.awaited.iter().map(move |it| (row, it))) {
            let absent =
                collective_id(row, operation).map_or(&[][..], |(key, _)| &open_collectives[&key].absent);
            let awaited = if absent.is_empty() { operation.peer.as_slice() } else { absent };
            edges.entry(row.id).or_default().extend(awaited.iter().take(MOST_EDGES));
        }
        let awaited: BTreeSet<RankId> = edges.values().flatten().copied().collect();
        let cycle =
            crate::cycle::find(edges.keys().copied(), |id| edges.get(&id).cloned().unwrap_or_default());

        let mut remarks = Vec::from_iter(cycle.map(|cycle| match cycle[..] {
            [only] => format!("Cycle: {} waits for itself.", words::ranks([only])),
            _ => format!("Cycle: {}, where each rank waits for the next.", chain(&cycle)),
        }));
        let of_collectives: BTreeSet<_> =
            open_collectives.values().filter_map(OpenCollective::remark).collect();
        remarks.extend(of_collectives.into_iter().take(MOST_REMARKS));
        let mut gone = |verbs, is_gone: &dyn Fn(RankId) -> bool| {
            let ids: Vec<_> = awaited.iter().copied().filter(|&id| is_gone(id)).collect();
            let waiting =
                edges.iter().filter(|(_, awaited)| awaited.iter().any(|&id| is_gone(id))).map(|it| *it.0);
            let waiting: Vec<_> = waiting.collect();
            if !ids.is_empty() {
                remarks.push(format!(
                    "{} for {}.",
                    capital(&ranks_do(&waiting, ["waits", "wait"])),
                    ranks_do(&ids, verbs).replacen(" ,", ",", 1)
                ));
            }
        };
        gone([", which has called MPI_Finalize", ", which have called MPI_Finalize"], &|id| {
            finalizing.contains(&id)
        });
        gone([", which has ended", ", which have ended"], &|id| self.has_ended(id));
        let ended: Vec<_> =
            self.ranks.keys().copied().filter(|&id| self.has_ended(id) && !awaited.contains(&id)).collect();
        remarks.extend(
            (!ended.is_empty()).then(|| format!("{} ended.", capital(&ranks_do(&ended, ["has", "have"])))),
        );
        remarks.extend(near_misses(&rows));
        let sending: Vec<_> = (rows.iter())
            .filter(|row| ["MPI_Send", "MPI_Send_c"].contains(&&row.doing[..]) && !row.awaited.is_empty())
            .collect();
        if let Some(shortest) = sending.iter().map(|row| row.awaited[0].bytes).min() {
            remarks.push(format!(
                "An MPI_Send of {} is not buffered, and waits for its receive.",
                words::size(shortest)
            ));
        }

        let lines =
            |group: &Group| [group.text.clone()].into_iter().chain(group.rows[0].call_site_lines()).collect();
        let table = fold::render(&fold::fold(&rows), lines);
        let gap = if remarks.is_empty() { "" } else { "\n" };
        remarks.iter().fold(table + gap, |text, remark| text + "  " + remark + "\n")
    }
}
