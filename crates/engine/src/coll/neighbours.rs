//! The neighbourhood collectives: one round, with a block along each edge.

use std::sync::Arc;

use super::choice::Kind;
use super::shared::{MOST_MEMBERS, Members, Pattern, Rounds, blocks};
use super::team::{Batch, Team};
use super::{Blocks, Boxed, Call, Collective};
use crate::{Rank, Result};

/// One rank's neighbours in a topology. Some may be `MPI_PROC_NULL`, and some may be listed twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbours {
    /// Those that it receives from.
    pub sources: Vec<Rank>,
    /// Those that it sends to.
    pub destinations: Vec<Rank>,
    /// Whether they come in pairs, down and up each dimension of a grid.
    pub paired: bool,
}

impl Neighbours {
    /// The sources that are ranks, each after the number of its block, in the order in which those were sent.
    #[inline(always)]
    fn arrivals(&self) -> impl Iterator<Item = (usize, usize)> {
        // What is sent down arrives from above. That matters where both neighbours are one rank.
        let indices = (0..self.sources.len()).map(|turn| turn ^ usize::from(self.paired));
        indices
            .filter(|&index| self.sources[index] != Rank::NULL)
            .map(|index| (index, self.sources[index].index()))
    }
}

/// `MPI_Neighbor_alltoall` with its `v` and `w` forms, and with [`Blocks::Same`], `MPI_Neighbor_allgather` too.
pub struct NeighbourExchange {
    /// The neighbours.
    pub neighbours: Arc<Neighbours>,
    /// A block for each destination.
    pub send: Blocks,
    /// A block for each source.
    pub receive: Blocks,
}

impl Collective for NeighbourExchange {
    #[inline(always)]
    async fn run(&self, call: &Call<'_>) -> Result<()> {
        let team = call.local();
        let Some(mut rounds) = team.rounds(Kind::Neighbours, Pattern::OneWay).await else {
            return self.with_messages(&team).await;
        };
        let mut batch = team.batch();
        let result = self.shared(&mut rounds, &mut batch).await;
        rounds.finish(result).await?;
        batch.finish().await;
        Ok(())
    }
}

impl NeighbourExchange {
    /// A block to send, with its reader.
    #[inline(always)]
    fn outgoing(&self, index: usize) -> (usize, crate::Buf) {
        match self.neighbours.destinations[index] {
            Rank::NULL => (blocks::NOBODY, crate::Buf::EMPTY),
            to => (to.index(), self.send.get(index)),
        }
    }

    #[inline(always)]
    async fn shared(&self, rounds: &mut Rounds<'_>, batch: &mut Batch<'_>) -> Result<()> {
        let neighbours = &*self.neighbours;
        let arrivals = |writers: Members| {
            let mut taken = [0u32; MOST_MEMBERS];
            neighbours.arrivals().filter(move |(_, from)| writers >> from & 1 != 0).map(
                move |(index, writer)| {
                    taken[writer] += 1;
                    blocks::Arrival {
                        writer,
                        skipped: taken[writer] as usize - 1,
                        room: self.receive.get(index),
                    }
                },
            )
        };
        let writers = neighbours.arrivals().fold(0, |members, (_, from)| members | 1 << from);
        blocks::exchange(
            rounds,
            batch,
            (
                Some(neighbours.destinations.len()),
                #[inline(always)]
                |index| self.outgoing(index),
            ),
            (writers, arrivals),
        )
        .await
    }

    #[inline(never)]
    fn with_messages<'a>(&'a self, team: &'a Team<'a>) -> Boxed<'a> {
        Box::pin(async move {
            team.stop_posting();
            let mut batch = team.batch();
            for (index, &to) in self.neighbours.destinations.iter().enumerate() {
                if to != Rank::NULL {
                    batch.send(&self.send.get(index), to.index());
                }
            }
            for (index, from) in self.neighbours.arrivals() {
                batch.receive(&self.receive.get(index), from).await;
            }
            batch.finish().await;
            Ok(())
        })
    }
}
