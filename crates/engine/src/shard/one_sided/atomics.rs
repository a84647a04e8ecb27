//! Atomic operations that a network carries out. It may do them in any order, so one waits here for those before it on
//! the same word.

use std::collections::VecDeque;
use std::mem::discriminant;

use tutti_transport::remote::{Access, Atomic, MemoryKind, RemoteKey, Span, Started};

use super::ATOMIC_TOKEN;
use crate::shard::endpoints::Route;
use crate::shard::{Shard, State};
use crate::{Buf, Rank, Result, error};

/// How many a link keeps in flight.
const DEPTH: usize = 64;

pub struct NetworkAtomic {
    link: u32,
    serial: u64,
    key: RemoteKey,
    address: usize,
    width: usize,
    atomic: Atomic,
    /// Where the network leaves the old value, and where that is wanted.
    old: Box<u64>,
    result: Buf,
}

impl NetworkAtomic {
    /// Whether anyone could tell if it took effect before `earlier`.
    fn must_follow(&self, earlier: &Self) -> bool {
        let commutes = !matches!(self.atomic, Atomic::Swap(_) | Atomic::CompareSwap { .. })
            && discriminant(&self.atomic) == discriminant(&earlier.atomic)
            && self.result.size() + earlier.result.size() == 0;
        self.address / 8 == earlier.address / 8 && !commutes
    }
}

/// One link's atomic operations.
#[derive(Default)]
pub struct Atomics {
    queued: VecDeque<u32>,
    in_flight: Vec<u32>,
    /// Whether the target's data must no longer be updated by the network.
    pub has_ended: bool,
}

impl Atomics {
    #[inline]
    pub fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Sets `has_ended`, and returns whether any operation is still under way.
    pub fn end(&mut self) -> bool {
        self.has_ended = true;
        self.has_queued() || !self.in_flight.is_empty()
    }
}

impl Shard {
    /// Whether this rank has been told to update the data of `rank` through the network no longer.
    pub fn have_network_atomics_ended(&mut self, window: u32, rank: Rank) -> bool {
        let id = self.origin_link(window, rank);
        self.state.one_sided.links[id].remote.atomics.has_ended
    }

    /// Has the window's network update a word of `width` bytes at `address` of `rank`.
    pub fn network_atomic(
        &mut self,
        window: u32,
        (rank, address, width): (Rank, usize, usize),
        atomic: Atomic,
        result: &Buf,
    ) -> Result<()> {
        let id = self.origin_link(window, rank);
        let key = self.network_key(id, address, width).ok_or_else(|| {
            error!(
                Other,
                "the network cannot reach the memory of rank {rank}: set rma_network_atomics to false"
            )
        })?;
        let remote = &mut self.state.one_sided.links[id].remote;
        let (serial, old, result) = (remote.begin(result.size() > 0), Box::new(0), result.clone());
        let operation = NetworkAtomic { link: id, serial, key, address, width, atomic, old, result };
        remote.atomics.queued.push_back(self.state.one_sided.atomics.insert(operation));
        self.push_link(id);
        Ok(())
    }

    /// Returns whether any operation began, and whether one found no room.
    pub(super) fn start_atomics(&mut self, id: u32, network: Route) -> (bool, bool) {
        let mut any = false;
        loop {
            let (link, all) = (&mut self.state.one_sided.links[id], &mut self.state.one_sided.atomics);
            let Atomics { queued, in_flight, .. } = &mut link.remote.atomics;
            let is_free = |&next: &u32| {
                in_flight.len() < DEPTH
                    && !in_flight.iter().any(|&earlier| all[next].must_follow(&all[earlier]))
            };
            let Some(number) = queued.front().copied().filter(is_free) else { return (any, false) };
            let NetworkAtomic { key, address, width, atomic, ref mut old, .. } = all[number];
            let local = Span { start: (&raw mut **old).cast(), len: width, kind: MemoryKind::Host };
            let (peer, address, token) = (link.peer, address as u64, ATOMIC_TOKEN | u64::from(number));
            let access = Access { peer, key, address, local, registration: None, token };
            let memory = self.endpoints.remote_memory(network);
            // SAFETY: the word is exposed, and the room for its old value stays until the operation has ended.
            let started =
                memory.map_or(Ok(Started::Refused), |memory| unsafe { memory.atomic(&access, atomic) });
            if let Ok(Started::NoRoom) = started {
                return (any, true);
            }
            queued.pop_front();
            in_flight.push(number);
            any = true;
            if !matches!(started, Ok(Started::Pending)) {
                self.state.end_atomic(token, matches!(started, Ok(Started::Done)));
                let suspect = started.map(drop).or_else(|why| self.state.faults.suspect(peer, why.0));
                self.or_fatal(suspect);
            }
        }
    }
}

impl State {
    /// Hears that an atomic operation is over. One that has failed cannot go in frames instead: it may have taken effect,
    /// and the target's processor could not keep out of the network's way.
    pub(in crate::shard) fn end_atomic(&mut self, token: u64, succeeded: bool) {
        let NetworkAtomic { link: id, serial, width, old, result, .. } =
            self.one_sided.atomics.remove(token as u32);
        let link = &mut self.one_sided.links[id];
        if succeeded {
            result.write(0, &old.to_ne_bytes()[..width]);
        } else {
            let rank = link.rank;
            link.flushes.fail(error!(
                Other,
                "the network failed an atomic operation on rank {rank}: set rma_network_atomics to false"
            ));
        }
        link.remote.atomics.in_flight.retain(|&number| number != token as u32);
        link.remote.end(serial);
        if link.remote.atomics.has_queued() {
            self.list_link(id);
        }
        self.review_link(id);
    }
}
