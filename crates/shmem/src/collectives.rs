//! Collectives over a team or an active set.
//!
//! Their data travels as messages, so a PE's `dest` is written only during its own call, and no `pSync` is touched.

use tutti_datatype::{Builtin, Datatype};
use tutti_engine::coll::{Allgather, Allreduce, Alltoall, Barrier, Bcast, Blocks, Operands, Operator, Root};
use tutti_engine::{Rank, Result, error};

use crate::barrier::{Counters, Goal};
use crate::{Local, Pe, Strides, Team};

impl Pe {
    /// `shmem_barrier_all`.
    #[inline(always)]
    pub fn barrier_all(&self) -> Result<()> {
        self.barrier(&self.teams.world)
    }

    /// `shmem_barrier`.
    #[inline(always)]
    pub fn barrier(&self, team: &Team) -> Result<()> {
        if self.endpoint.is_some() {
            self.flush()?;
        }
        self.sync(team)
    }

    /// `shmem_sync_all`.
    #[inline(always)]
    pub fn sync_all(&self) -> Result<()> {
        self.sync(&self.teams.world)
    }

    /// `shmem_team_sync`.
    #[inline(always)]
    pub fn sync(&self, team: &Team) -> Result<()> {
        let Some(counters) = &team.counters else { return team.sync_by_messages() };
        let goal = counters.arrive();
        if goal.is_reached() { Ok(()) } else { self.await_others(counters, goal) }
    }

    #[inline(never)]
    fn await_others(&self, counters: &Counters, goal: Goal) -> Result<()> {
        match self.wait(|| if goal.is_reached() { Some(None) } else { counters.departed_pe().map(Some) })? {
            None => Ok(()),
            Some(pe) => {
                Err(error!(Other, "PE {pe} has finalized or exited, and will never reach this barrier"))
            }
        }
    }
}

impl Team {
    #[inline(never)]
    fn sync_by_messages(&self) -> Result<()> {
        self.comm.perform(&Barrier)
    }

    /// `shmem_broadcastmem`. The root's `dest` is written only `for_all`, which the calls on active sets are not.
    pub fn broadcast(&self, dest: Local, source: Local, len: usize, root: i32, for_all: bool) -> Result<()> {
        self.member(root).ok_or_else(|| self.no_member("PE_root", root))?;
        let is_root = root as usize == self.me();
        let buf = if is_root { source.bytes("source", len)? } else { dest.bytes("dest", len)? };
        self.comm.perform(&Bcast { buf: buf.clone(), root: Root::Rank(Rank(root as u32)) })?;
        if is_root && for_all && dest != source {
            dest.bytes("dest", len)?.copy_from(&buf);
        }
        Ok(())
    }

    /// `shmem_collectmem`.
    pub fn collect(&self, dest: Local, source: Local, len: usize) -> Result<()> {
        let lengths = self.comm.engine().block_on(self.comm.allgather_integers([len as i64]))?;
        let lengths = || lengths.iter().map(|&[len]| len as usize);
        let whole = dest.bytes("dest", lengths().fold(0, usize::saturating_add))?;
        self.gather(Blocks::cut(&whole, lengths()), source, len)
    }

    /// `shmem_fcollectmem`.
    pub fn collect_evenly(&self, dest: Local, source: Local, len: usize) -> Result<()> {
        let whole = dest.bytes("dest", len.saturating_mul(self.size()))?;
        self.gather(Blocks::Even { whole, each: len }, source, len)
    }

    fn gather(&self, all: Blocks, source: Local, len: usize) -> Result<()> {
        let own =
            Some(source.bytes("source", len)?).filter(|own| own.location() != all.get(self.me()).location());
        self.comm.perform(&Allgather { own, all })
    }

    /// `shmem_alltoalls`, with `count` elements for each PE.
    pub fn alltoall(&self, dest: Local, source: Local, strides: Strides, count: usize) -> Result<()> {
        let blocks = |start: Local, name, stride| -> Result<Blocks> {
            let (items, datatype) = strides.layout(stride, count.saturating_mul(self.size()))?;
            Ok(Blocks::Even { whole: start.items(name, items, &datatype)?, each: count * strides.element })
        };
        let is_in_place = dest == source && strides.dest == strides.source;
        let send = (!is_in_place).then(|| blocks(source, "source", strides.source)).transpose()?;
        self.comm.perform(&Alltoall { send, receive: blocks(dest, "dest", strides.dest)? })
    }

    /// `shmem_sum_reduce` and its kin. `dest` may be `source`.
    pub fn reduce(
        &self,
        dest: Local,
        source: Local,
        count: usize,
        datatype: &Datatype,
        op: Builtin,
    ) -> Result<()> {
        let kernel =
            op.kernel(datatype).ok_or_else(|| error!(Op, "{} is not defined on {datatype:?}", op.name()))?;
        let (input, output) =
            (source.items("source", count, datatype)?, dest.items("dest", count, datatype)?);
        self.comm.perform(&Allreduce(Operands { input, output, operator: Operator::Kernel(kernel) }))
    }
}
