//! Who waited for whom. A send or receive waits for its peer, and a collective call for the last rank to make it.

use std::collections::{BTreeMap, HashMap};

use super::JobProfile;

/// A member's part in one collective operation.
struct Participation {
    member: usize,
    line: u32,
    arrival: i64,
    departure: i64,
}

impl JobProfile {
    /// The members' parts in each operation that all ranks have kept, and how many operations each stands for.
    fn open_collectives(&self) -> (HashMap<(u32, u64), Vec<Participation>>, u64) {
        let sparsity = self.members.iter().map(|member| member.profile.sparsity).max().unwrap_or(0);
        let mut open_collectives = HashMap::<_, Vec<_>>::new();
        for (index, member) in self.members.iter().enumerate() {
            for call in member.profile.collectives.iter().filter(|call| call.key.trailing_zeros() >= sparsity)
            {
                // Where all leave together, the hosts' clocks need not agree.
                let departure =
                    if call.synchronizing { 0 } else { (member.delay + call.start + call.time) as i64 };
                let participation = Participation {
                    member: index,
                    line: self.line(member, call.site),
                    arrival: departure - call.time as i64,
                    departure,
                };
                open_collectives.entry((member.id.job, call.key)).or_default().push(participation);
            }
        }
        (open_collectives, 1 << sparsity)
    }

    pub(super) fn blame(&self) -> BTreeMap<(usize, usize, u32), u64> {
        let mut waits = BTreeMap::new();
        for (index, member) in self.members.iter().enumerate() {
            for delay in &member.profile.delays {
                if let Some(peer) = self.member_index(member, delay.peer).filter(|&peer| peer != index) {
                    *waits.entry((index, peer, self.line(member, delay.site))).or_default() += delay.time;
                }
            }
        }
        let (open_collectives, weight) = self.open_collectives();
        for ((_, key), mut participations) in open_collectives {
            participations.sort_by_key(|participation| participation.arrival);
            for participation in &participations {
                let last = &participations
                    [participations.partition_point(|other| other.arrival <= participation.departure) - 1];
                if last.arrival > participation.arrival {
                    // `MPI_Finalize` has the key 0, and is always kept.
                    let time =
                        (last.arrival - participation.arrival) as u64 * if key == 0 { 1 } else { weight };
                    *waits.entry((participation.member, last.member, participation.line)).or_default() +=
                        time;
                }
            }
        }
        waits
    }
}
