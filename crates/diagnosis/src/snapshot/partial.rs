//! Finding the ranks that wait only for each other, in a job whose other ranks go on.

use std::collections::{BTreeMap, BTreeSet};

use tutti_evidence::RankId;
use tutti_evidence::status::{Activity, Kind, Operation, Purpose};

use super::deadlock::is_finalizing;
use super::{RankSnapshot, RankState, Row, Snapshot, communicator, members, queued};
use crate::symbols::Symbols;

/// The other ranks that could end the wait of `row`, if all of them are known.
fn wakers(row: &Row) -> Option<Vec<RankId>> {
    let status = row.status.filter(|status| matches!(status.activity, Activity::Waiting { .. }))?;
    let queues = status.queues.as_ref()?;
    // It will send no message of the program's, and cannot leave before the others come.
    if is_finalizing(row) {
        return Some(Vec::new());
    }
    let listed = queued(status).filter(|it| it.purpose == Purpose::User && it.kind != Kind::Arrival).count();
    let is_for_any = ["MPI_Waitany", "MPI_Waitsome"].contains(&&row.doing[..]);
    let is_of_messages = !["MPI_Win", "MPI_File", "shmem"].iter().any(|start| row.doing.starts_with(start));
    if row.awaited.is_empty()
        || !is_of_messages
        || (is_for_any && (listed as u64) < queues.receives + queues.sends)
    {
        return None;
    }
    // A nonblocking collective goes on during the wait, and may pass something on to a rank that waits for this one.
    let background =
        queued(status).filter(|it| it.purpose == Purpose::Collective && it.kind != Kind::Arrival);
    let peers = |operation: &Operation| match (operation.purpose, operation.peer, operation.rank) {
        (Purpose::Other, ..) => None,
        (_, Some(peer), _) => Some(vec![peer]),
        (_, None, None) => {
            let comm = communicator(status, operation)?;
            // Those of another launcher's job are not listed.
            Some(members(comm).collect::<Vec<_>>()).filter(|members| members.len() >= comm.size as usize)
        }
        (_, None, Some(_)) => None,
    };
    Some(row.awaited.iter().copied().chain(background).map(peers).collect::<Option<Vec<_>>>()?.concat())
}

impl Snapshot {
    /// The largest set of ranks whose `wakers` all lie within it or have ended.
    fn closed_set(&self, wakers: impl Fn(&Row) -> Option<Vec<RankId>>) -> BTreeSet<RankId> {
        let mut stuck: BTreeSet<_> = self.ranks.keys().copied().filter(|&id| !self.has_ended(id)).collect();
        let (mut waiters, mut free) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for row in self.rows().iter().filter(|row| !self.has_ended(row.id)) {
            match wakers(row).filter(|wakers| wakers.iter().all(|id| self.ranks.contains_key(id))) {
                Some(wakers) => {
                    wakers.into_iter().for_each(|waker| waiters.entry(waker).or_default().push(row.id))
                }
                None => free.push(row.id),
            }
        }
        while let Some(id) = free.pop() {
            stuck.remove(&id);
            free.extend(waiters.remove(&id).unwrap_or_default());
        }
        stuck
    }

    fn keep(self, ranks: &BTreeSet<RankId>) -> Self {
        let is_kept =
            |(id, snapshot): &(RankId, RankSnapshot)| ranks.contains(id) || snapshot.seen == RankState::Ended;
        Self { ranks: self.ranks.into_iter().filter(is_kept).collect(), ..self }
    }

    /// The ranks whose waits only they themselves could end, and the snapshot of those alone, if there are any. That
    /// they stay so, with nothing in flight, is for a [`Proof`](crate::Proof) to show.
    pub fn of_deadlocked_ranks(snapshots: Vec<RankSnapshot>) -> Option<(BTreeSet<RankId>, Self)> {
        // Reading symbols can take seconds, so a healthy job is told without the names of its calls where it can be.
        let nameless = Self {
            ranks: snapshots.into_iter().map(|it| (it.id, it)).collect(),
            symbols: Symbols::default(),
        };
        let is_waiting =
            |row: &Row| row.status.is_some_and(|it| matches!(it.activity, Activity::Waiting { .. }));
        let candidates = nameless.closed_set(|row| {
            if row.awaited.is_empty() { is_waiting(row).then(Vec::new) } else { wakers(row) }
        });
        let has_operations =
            |id| nameless.ranks[id].status().is_some_and(|it| queued(it).any(|it| it.kind != Kind::Arrival));
        let awaits_any =
            nameless.rows().iter().any(|row| candidates.contains(&row.id) && !row.awaited.is_empty());
        (awaits_any || candidates.iter().any(has_operations)).then_some(())?;

        let snapshot = Self::new(nameless.keep(&candidates).ranks.into_values().collect());
        let (stuck, rows) = (snapshot.closed_set(wakers), snapshot.rows());
        let waiting = rows.iter().filter(|row| stuck.contains(&row.id) && !is_finalizing(row));
        // Of the ranks that finalize, only those that are waited for have a part in it.
        let involved = waiting.flat_map(|row| wakers(row).into_iter().flatten().chain([row.id]));
        let involved: BTreeSet<_> = involved.filter(|id| stuck.contains(id)).collect();
        (!involved.is_empty()).then(|| (involved.clone(), snapshot.keep(&involved)))
    }
}
