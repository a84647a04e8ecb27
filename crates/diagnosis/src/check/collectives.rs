//! Compares the calls that the members of a communicator make for each collective operation.

use std::collections::{BTreeMap, HashMap, HashSet};

use tutti_evidence::Fault;
use tutti_evidence::journal::{Collective, Data, PeerData};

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
    /// The members of each communicator, as runs of ranks. One whose calls were interrupted has none.
    members: HashMap<[u8; 16], Vec<(u32, u32)>>,
}

fn share(shares: &PeerData, rank: u32) -> Option<&Data> {
    match shares {
        PeerData::Nothing => None,
        PeerData::Same { data } => Some(data),
        PeerData::Each { data } => data.get(rank as usize),
    }
}

/// The first two members of which one gives what the other does not take, with those data.
fn mismatch(members: &[Member]) -> Option<[(&Member, &Data); 2]> {
    // Unless someone lists a share for each rank, all who give and take alike can be judged as one.
    let is_listed =
        |(_, call): &Member| [&call.gives, &call.takes].iter().any(|it| matches!(it, PeerData::Each { .. }));
    let mut distinct: Vec<&Member> = members.iter().collect();
    if !members.iter().any(is_listed) {
        distinct.dedup_by_key(|(_, call)| (&call.gives, &call.takes));
    }
    let takers: Vec<_> =
        distinct.iter().copied().filter(|(_, call)| call.takes != PeerData::Nothing).collect();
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

    pub fn add_members(&mut self, context: [u8; 16], members: Vec<(u32, u32)>) {
        self.members.entry(context).or_insert(members);
    }

    pub fn interrupt(&mut self, context: [u8; 16]) {
        self.members.insert(context, Vec::new());
    }

    /// Notes that `rank` does nothing more until the nonblocking operation is complete.
    pub fn add_wait(&mut self, rank: u32, id: CollectiveId) {
        let members = self.open.get_mut(&id).into_iter().flatten();
        members.filter(|member| member.0 == rank).for_each(|(_, call)| call.may_synchronize = true);
    }

    /// The members that have not made the call of which `calls` are the others'.
    fn missing(&self, calls: &[Member]) -> Vec<u32> {
        let runs = self.members.get(&calls[0].1.scope.context).into_iter().flatten();
        let callers: HashSet<_> = calls.iter().map(|member| member.0).collect();
        let members = runs.flat_map(|&(first, count)| first..first.saturating_add(count));
        members.filter(|rank| !callers.contains(rank)).collect()
    }

    /// Judges the operations that the job ended before all members had called. `end` is where a rank has finalized.
    pub fn conclude(&mut self, sink: &mut FindingSink, end: &dyn Fn(u32) -> Option<u32>) {
        let open = std::mem::take(&mut self.open);
        open.values().for_each(|calls| self.compare(sink, calls.clone()));
        // What follows the first on a communicator tells nothing new.
        let mut firsts: Vec<_> = open.iter().filter(|(id, _)| !self.astray.contains(&id.0)).collect();
        firsts.dedup_by_key(|(id, _)| id.0);
        let firsts: Vec<_> = firsts.into_iter().map(|(_, calls)| (calls, self.missing(calls))).collect();
        let name_table = sink.name_table;
        let on = |call: &Collective| format!("on {}", name_table.text(call.scope.name));
        let is_stuck = |(rank, call): &&Member| call.may_synchronize || end(*rank).is_some();
        for (calls, missing) in &firsts {
            let absent = |member: &&Member| missing.contains(&member.0);
            // Each of two ranks has made the same call, on a communicator on which the other has not.
            let crossed = firsts.iter().find_map(|(others, their_missing)| {
                let one = calls.iter().filter(is_stuck).find(|member| their_missing.contains(&member.0))?;
                let other = others.iter().filter(is_stuck).find(absent)?;
                (name_table.call(one.1.site) == name_table.call(other.1.site)).then_some([one, other])
            });
            if let Some(pair) = crossed {
                if pair[0].0 < pair[1].0 {
                    let sides = pair.map(|(rank, call)| sink.side(*rank, call.site, &on(call)));
                    sink.findings.add(Fault::CollectiveCommunicators, sides.into());
                }
                continue;
            }
            let ended = missing
                .iter()
                .filter_map(|&rank| Some(sink.side(rank, end(rank)?, ", without having called it")));
            let ended: Vec<_> = ended.collect();
            if let Some((rank, call)) =
                calls.iter().min_by_key(|member| member.0).filter(|_| !ended.is_empty())
            {
                let sides = [sink.side(*rank, call.site, &on(call))].into_iter().chain(ended).collect();
                sink.findings.add(Fault::CollectiveSkipped, sides);
            }
        }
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
        let assertions = |call: &Collective| match call.assertions {
            Some(assertions) => format!("with {}", name_table.text(assertions)),
            None => "with neither MPI_MODE_NOPRECEDE nor MPI_MODE_NOSUCCEED".into(),
        };
        let found = odd(Fault::CollectiveKinds, &|_| String::new(), &|it| {
            name_table.call(it.site) == name_table.call(first.1.site)
        })
        .or_else(|| odd(Fault::FalseAssertion, &assertions, &|it| it.assertions == first.1.assertions))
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
