//! Compares the calls that the members of a communicator make for each collective operation.

use std::collections::{BTreeMap, HashSet};

use tutti_evidence::journal::{Collective, Data, Shares};

use super::findings::Fault;
use super::{FindingSink, differ};

/// A communicator, and the number of an operation on it.
pub type CollectiveId = ([u8; 16], u64);

/// A call, with its rank in the job.
type Member = (u32, Collective);

#[derive(Default)]
pub struct CollectiveChecker {
    /// Those that some members have yet to call.
    open: BTreeMap<CollectiveId, Vec<Member>>,
    /// The communicators whose ranks are out of step, so that nothing later can be compared.
    astray: HashSet<[u8; 16]>,
}

fn share(shares: &Shares, rank: u32) -> Option<&Data> {
    match shares {
        Shares::Nothing => None,
        Shares::Same { data } => Some(data),
        Shares::Each { data } => data.get(rank as usize),
    }
}

/// The first two members of which one gives what the other does not take, with those data.
fn mismatch(members: &[Member]) -> Option<[(&Member, &Data); 2]> {
    // Unless someone lists a share for each rank, all who give and take alike can be judged as one.
    let is_listed =
        |(_, call): &Member| [&call.gives, &call.takes].iter().any(|it| matches!(it, Shares::Each { .. }));
    let mut distinct: Vec<&Member> = members.iter().collect();
    if !members.iter().any(is_listed) {
        distinct.dedup_by_key(|(_, call)| (&call.gives, &call.takes));
    }
    let takers: Vec<_> = distinct.iter().copied().filter(|(_, call)| call.takes != Shares::Nothing).collect();
    distinct.iter().flat_map(|&giver| takers.iter().map(move |&taker| (giver, taker))).find_map(
        |(giver, taker)| {
            let (given, taken) = (share(&giver.1.gives, taker.1.rank)?, share(&taker.1.takes, giver.1.rank)?);
            differ(given, taken).then_some([(giver, given), (taker, taken)])
        },
    )
}

impl CollectiveChecker {
    pub fn add_call(&mut self, sink: &mut FindingSink, rank: u32, call: Collective) {
        let (collective_id, expected) = ((call.scope.context, call.number), call.members as usize);
        let members = self.open.entry(collective_id).or_default();
        members.push((rank, call));
        if members.len() == expected {
            let members = self.open.remove(&collective_id).unwrap_or_default();
            self.compare(sink, members);
        }
    }

    /// Compares the calls that were made, where the job ended before all were.
    pub fn conclude(&mut self, sink: &mut FindingSink) {
        std::mem::take(&mut self.open).into_values().for_each(|members| self.compare(sink, members));
    }

    fn compare(&mut self, sink: &mut FindingSink, mut members: Vec<Member>) {
        members.sort_by_key(|member| member.0);
        let (first, name_table) = (&members[0], sink.name_table);
        if self.astray.contains(&first.1.scope.context) {
            return;
        }
        let side = |(rank, call): &Member, detail: String| {
            sink.side(
                *rank,
                call.site,
                format!("{detail} on {}", name_table.text(call.scope.name)).trim_start(),
            )
        };
        let odd = |fault, describe: &dyn Fn(&Collective) -> String, is_like: &dyn Fn(&Collective) -> bool| {
            let other = members.iter().find(|member| !is_like(&member.1))?;
            Some((fault, [first, other].map(|member| side(member, describe(&member.1)))))
        };
        let root = |call: &Collective| format!("with root {}", call.root.unwrap_or_default());
        let operation = |call: &Collective| {
            format!("with {}", call.operation.map_or("no operation", |it| name_table.text(it)))
        };
        let found = odd(Fault::CollectiveKinds, &|_| String::new(), &|it| {
            name_table.call(it.site) == name_table.call(first.1.site)
        })
        .or_else(|| odd(Fault::CollectiveRoots, &root, &|it| it.root == first.1.root))
        .or_else(|| odd(Fault::CollectiveOperations, &operation, &|it| it.operation == first.1.operation))
        .or_else(|| {
            Some((
                Fault::CollectiveData,
                mismatch(&members)?.map(|(member, data)| side(member, sink.data(data))),
            ))
        });
        if let Some((fault, sides)) = found {
            self.astray.extend((fault == Fault::CollectiveKinds).then_some(first.1.scope.context));
            sink.findings.add(fault, sides.into());
        }
    }
}
