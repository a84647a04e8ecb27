//! The first step of placement: a host for each rank.

use crate::policy::{DefaultSlots, RankBy};
use crate::{Error, Host, Level, MAX_RANKS, Policy, Result, Topology};

impl Policy {
    /// The index in `hosts` of each rank's host, as Open MPI would choose. With no number of `ranks`, there is one
    /// for each slot.
    ///
    /// `topology` stands for every host, where slots depend on the hardware. Each host gets an equal number of the
    /// ranks beyond the slots. Unless ranked by node or dealt by `-ppn`, each host gets consecutive ranks.
    pub fn assign(&self, ranks: Option<u32>, hosts: &[Host], topology: &Topology) -> Result<Vec<u32>> {
        let slots = self.slots(hosts, topology);
        let (ranks, total) = self.count_ranks(ranks, &slots)?;
        let by_node = self.maps_by_node();
        let is_spread = by_node || self.span;
        let unlimited = vec![MAX_RANKS; hosts.len()];
        let order = match ranks.checked_sub(total).filter(|&beyond| beyond > 0) {
            None if is_spread => in_turns(&slots, ranks),
            Some(_) if is_spread => in_turns(&unlimited, ranks),
            Some(beyond) if self.per_node.is_none() => {
                [in_blocks(&slots, total), in_turns(&unlimited, beyond)].concat()
            }
            _ => in_rounds(&slots, ranks),
        };
        let mut counts = vec![0; hosts.len()];
        order.iter().for_each(|&host| counts[host as usize] += 1);
        let is_within_limits = !respect_limits(&mut counts, hosts)?;

        // Hydra's `-ppn` goes round the hosts again, a block at a time.
        if self.per_node.is_some() && !is_spread && self.rank_by.is_none() && is_within_limits {
            return Ok(order);
        }
        let turn = match self.rank_by {
            None if by_node => Some(Level::Machine),
            Some(RankBy::Turns(level)) if level == Level::Machine || self.rank_span => Some(level),
            _ => self.rank_span.then(|| self.map_by.unwrap_or(self.unit())),
        };
        Ok(match turn {
            Some(level) => in_turns_of(topology.parts(level).len() as u32, &counts, ranks),
            None => in_blocks(&counts, ranks),
        })
    }

    /// Like [`Policy::assign`], but as Hydra would choose: each entry of `hosts` takes as many ranks as it has slots,
    /// and after the last it is the first one's turn again.
    pub fn assign_in_rounds(
        &self,
        ranks: Option<u32>,
        hosts: &[Host],
        topology: &Topology,
    ) -> Result<Vec<u32>> {
        let slots = self.slots(hosts, topology);
        Ok(in_rounds(&slots, self.count_ranks(ranks, &slots)?.0))
    }

    /// Whether the policy says how to spread the ranks over hosts, in a way that only Open MPI has.
    pub(crate) fn chooses_hosts(&self) -> bool {
        let is_by_node = self.maps_by_node() || self.rank_by == Some(RankBy::Turns(Level::Machine));
        is_by_node || self.per_part.is_some() || self.span || self.rank_span
    }

    /// Whether the hosts take one rank each in turn.
    pub fn maps_by_node(&self) -> bool {
        self.map_by == Some(Level::Machine)
    }

    /// Whether each host takes the same number of ranks, whatever its slots.
    pub fn overrules_slots(&self) -> bool {
        self.per_node.or(self.per_part).is_some()
    }

    /// The number of ranks, and the number of `slots`.
    fn count_ranks(&self, ranks: Option<u32>, slots: &[u32]) -> Result<(usize, usize)> {
        let total: usize = slots.iter().map(|&slots| slots as usize).sum();
        let ranks = ranks.map_or(total, |ranks| ranks as usize);
        if total == 0 {
            return Err(Error("there is no host with a slot to run on".to_owned()));
        }
        if ranks > MAX_RANKS as usize {
            return Err(Error(format!("a job may have at most {MAX_RANKS} ranks, not {ranks}")));
        }
        if ranks > total && self.refuse_oversubscription {
            return Err(Error(format!(
                "{ranks} ranks do not fit in {total} slots, and nooversubscribe is set"
            )));
        }
        Ok((ranks, total))
    }

    /// How many ranks each of `hosts` takes before it is oversubscribed.
    pub fn slots(&self, hosts: &[Host], topology: &Topology) -> Vec<u32> {
        let per_part = self
            .per_part
            .zip(self.map_by)
            .map(|(ranks, level)| ranks.saturating_mul(topology.parts(level).len() as u32));
        let fixed = self.per_node.or(per_part).map(|slots| slots.min(MAX_RANKS));
        let by_hardware = std::cell::LazyCell::new(|| self.default_slots(topology));
        hosts.iter().map(|host| fixed.or(host.slots).unwrap_or_else(|| *by_hardware)).collect()
    }

    /// The slots of a host that has this `topology`, and was given no count.
    pub fn default_slots(&self, topology: &Topology) -> u32 {
        match self.default_slots {
            Some(DefaultSlots::Count(slots)) => slots,
            Some(DefaultSlots::Each(level)) => self.count_usable(topology, level),
            None => self.room(topology),
        }
    }

    /// How many ranks get CPUs of their own on a host that has this `topology`, or one if none does.
    pub fn room(&self, topology: &Topology) -> u32 {
        (self.count_usable(topology, self.unit()) / self.cpus_per_rank.unwrap_or(1)).max(1)
    }

    /// Whether each rank is to have several CPUs.
    pub fn has_wide_ranks(&self) -> bool {
        self.cpus_per_rank.is_some_and(|cpus| cpus > 1)
    }

    fn count_usable(&self, topology: &Topology, level: Level) -> u32 {
        // A CPU set that does not fit is reported when ranks are bound.
        self.usable(topology).map_or(1, |usable| usable.parts(level).len() as u32)
    }
}

/// Moves the ranks that a host's `max_slots` forbids to the other hosts, and says whether there were any.
fn respect_limits(counts: &mut [u32], hosts: &[Host]) -> Result<bool> {
    let mut excess = 0;
    let mut room = Vec::new();
    for (count, host) in counts.iter_mut().zip(hosts) {
        let limit = host.max_slots.unwrap_or(MAX_RANKS);
        excess += count.saturating_sub(limit) as usize;
        *count = limit.min(*count);
        room.push(limit - *count);
    }
    let takers = in_turns(&room, excess);
    takers.iter().for_each(|&host| counts[host as usize] += 1);
    if takers.len() < excess {
        let allowed: u32 = counts.iter().sum();
        return Err(Error(format!("the hostfile's max_slots allow only {allowed} ranks")));
    }
    Ok(excess > 0)
}

/// The first `limit` of: each index as often as its count says, one index after another.
fn in_blocks(counts: &[u32], limit: usize) -> Vec<u32> {
    (0..)
        .zip(counts)
        .flat_map(|(index, &count)| std::iter::repeat_n(index, count as usize))
        .take(limit)
        .collect()
}

/// The first `limit` of [`in_blocks`], over and over.
fn in_rounds(counts: &[u32], limit: usize) -> Vec<u32> {
    in_blocks(counts, limit).into_iter().cycle().take(limit).collect()
}

/// The first `limit` of: each index as often as its count says, the indices taking turns.
fn in_turns(counts: &[u32], limit: usize) -> Vec<u32> {
    in_turns_of(1, counts, limit)
}

/// Like [`in_turns`], with each index repeated `width` times in its turn.
fn in_turns_of(width: u32, counts: &[u32], limit: usize) -> Vec<u32> {
    let mut order = Vec::with_capacity(limit);
    let mut open: Vec<u32> = (0..counts.len() as u32).collect();
    for dealt in (0..).step_by(width as usize) {
        open.retain(|&index| counts[index as usize] > dealt);
        if open.is_empty() || order.len() == limit {
            break;
        }
        let turn =
            |&index: &u32| std::iter::repeat_n(index, width.min(counts[index as usize] - dealt) as usize);
        order.extend(open.iter().flat_map(turn).take(limit - order.len()));
    }
    order
}
