//! `MPI_Alltoall`, `MPI_Alltoallv` and `MPI_Alltoallw`.

mod bruck;
mod coll_buffers;
pub(super) mod flat;
mod swap;

use super::rounds::{SIDE, Table};
use super::settings::Algorithm;
use super::{Blocks, Call, Collective};
use crate::Result;

/// Up to this length of a block, fewer messages are worth moving it several times.
const TINY: usize = 256;

/// `MPI_Alltoall`, `MPI_Alltoallv` and `MPI_Alltoallw`.
pub struct Alltoall {
    /// The block for each rank, unless they are in place.
    pub send: Option<Blocks>,
    /// The room for each rank's block. It is of the same variant on every rank.
    pub receive: Blocks,
}

impl Collective for Alltoall {
    #[inline(always)]
    async fn run(&self, call: &Call<'_>) -> Result<()> {
        let (team, send, receive) = (call.local(), self.send.as_ref(), &self.receive);
        if let Some(remote) = call.remote() {
            Box::pin(flat::across(&remote, team.size, send.unwrap_or(&Blocks::NONE), receive)).await;
            return Ok(());
        }
        let forced = team.tuning().alltoall;
        if let Blocks::Even { each, .. } = *receive
            && forced.map_or(each <= TINY && team.size > flat::WINDOW, |forced| forced == Algorithm::Bruck)
        {
            return Box::pin(bruck::run(&team, send.unwrap_or(receive), receive, each)).await;
        }
        send.inspect(|send| call.copy(&send.get(team.me), &receive.get(team.me)));
        if let Blocks::Even { each, .. } = *receive
            && forced.is_none()
            && each.saturating_mul(team.size) <= SIDE
            && let Some(table) = Table::of(&team)
        {
            return coll_buffers::run(&table, send.unwrap_or(receive), receive, each);
        }
        let Some(send) = send else { return Box::pin(swap::run(&team, receive)).await };
        let window = if forced == Some(Algorithm::Pairwise) { 1 } else { flat::WINDOW };
        flat::run(&team, send, receive, window).await;
        Ok(())
    }
}
