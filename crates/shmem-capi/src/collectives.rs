//! Collectives: over a team, and in their deprecated forms over an active set, whose work arrays are left out.

use std::ffi::c_int;

use tutti_datatype::{Builtin, Datatype};
use tutti_engine::{Result, error};
use tutti_shmem::{ContextId, Local, Pe, Strides, Target, Team, TeamId, Update};

use crate::call::Call;
use crate::observe::{Action, Agreed, Members};

pub const AND: usize = Builtin::Band as usize;
pub const OR: usize = Builtin::Bor as usize;
pub const XOR: usize = Builtin::Bxor as usize;
pub const MAX: usize = Builtin::Max as usize;
pub const MIN: usize = Builtin::Min as usize;
pub const SUM: usize = Builtin::Sum as usize;
pub const PROD: usize = Builtin::Prod as usize;

/// What a collective does with `count` elements of `source`.
#[derive(Clone, Copy)]
enum Operation {
    Broadcast { root: c_int, for_all: bool },
    Collect,
    CollectEvenly,
    Alltoall { dst: isize, sst: isize },
    Reduce(Builtin),
}

use Operation::{Alltoall, Broadcast, Collect, CollectEvenly, Reduce};

type Data = (Local, Local, usize);

impl Operation {
    fn perform(self, own: &Pe, team: &Team, (dest, source, count): Data, call: Call) -> Result<()> {
        // Open MPI lets this pass, so its programs may rely on it.
        for (name, address) in [("dest", dest), ("source", source)] {
            if count > 0 && !address.pointer().is_null() && !own.is_symmetric(address.pointer() as usize) {
                let call = call.name();
                own.warn(&format!(
                    "{call}: {name} is not a symmetric address, which works here but is not portable"
                ));
            }
        }
        match self {
            Broadcast { root, for_all } => team.broadcast(dest, source, call.bytes(count), root, for_all),
            Collect => team.collect(dest, source, call.bytes(count)),
            CollectEvenly => team.collect_evenly(dest, source, call.bytes(count)),
            Alltoall { dst, sst } => {
                team.alltoall(dest, source, Strides { element: call.size(), dest: dst, source: sst }, count)
            }
            Reduce(op) => team.reduce(dest, source, count, call.datatype(), op),
        }
    }

    fn action(self, members: Members, (.., count): Data, call: Call) -> Action {
        let data = Some((call.bytes(count), Datatype::byte()));
        let agreed = match self {
            Broadcast { root, .. } => Agreed { data, root: Some(root), ..Agreed::default() },
            Collect => Agreed::default(),
            CollectEvenly => Agreed { data, ..Agreed::default() },
            Alltoall { .. } => Agreed { data, is_to_each: true, ..Agreed::default() },
            // The call's name has the operation.
            Reduce(_) => Agreed { data: Some((count, call.datatype())), ..Agreed::default() },
        };
        Action::Collective(members, agreed)
    }

    /// Gives 1 for `SHMEM_TEAM_INVALID`.
    fn on_team(self, team: TeamId, data: Data, call: Call) -> c_int {
        call.run_as(
            || self.action(Members::Team(team), data, call),
            |own| own.team(team)?.map_or(Ok(1), |team| self.perform(own, &team, data, call).map(|()| 0)),
        )
    }

    fn on_set(self, [start, log_stride, size]: [c_int; 3], data: Data, call: Call) {
        call.run_as(
            || self.action(Members::Set([start, log_stride, size]), data, call),
            |own| self.perform(own, &*own.active_set(start, log_stride, size)?, data, call),
        );
    }
}

pub extern "C" fn barrier_all(call: Call) {
    call.run_as(|| Action::barrier(None), |own| own.barrier_all());
}

pub extern "C" fn sync_all(call: Call) {
    call.run_as(|| Action::Collective(Members::Team(TeamId::WORLD), Agreed::default()), |own| own.sync_all());
}

pub extern "C" fn sync(team: TeamId, call: Call) -> c_int {
    call.run_as(
        || Action::Collective(Members::Team(team), Agreed::default()),
        |own| own.team(team)?.map_or(Ok(1), |team| own.sync(&team).map(|()| 0)),
    )
}

pub extern "C" fn broadcast(
    team: TeamId,
    dest: Local,
    source: Local,
    count: usize,
    root: c_int,
    call: Call,
) -> c_int {
    Broadcast { root, for_all: true }.on_team(team, (dest, source, count), call)
}

pub extern "C" fn collect(team: TeamId, dest: Local, source: Local, count: usize, call: Call) -> c_int {
    Collect.on_team(team, (dest, source, count), call)
}

pub extern "C" fn fcollect(team: TeamId, dest: Local, source: Local, count: usize, call: Call) -> c_int {
    CollectEvenly.on_team(team, (dest, source, count), call)
}

pub extern "C" fn alltoall(team: TeamId, dest: Local, source: Local, count: usize, call: Call) -> c_int {
    alltoalls(team, dest, source, 1, 1, count, call)
}

pub extern "C" fn alltoalls(
    team: TeamId,
    dest: Local,
    source: Local,
    dst: isize,
    sst: isize,
    count: usize,
    call: Call,
) -> c_int {
    Alltoall { dst, sst }.on_team(team, (dest, source, count), call)
}

pub extern "C" fn reduce<const OP: usize>(
    team: TeamId,
    dest: Local,
    source: Local,
    count: usize,
    call: Call,
) -> c_int {
    Reduce(Builtin::ALL[OP]).on_team(team, (dest, source, count), call)
}

/// Open MPI's `shmemx_alltoall_global_nb`. It is complete on return.
pub extern "C" fn alltoall_and_count(dest: Local, source: Local, size: usize, counter: usize, call: Call) {
    alltoall(TeamId::WORLD, dest, source, size, call);
    let counter =
        |own: &Pe| Target { context: ContextId::DEFAULT, address: counter, pe: own.number() as c_int };
    call.run(|own| own.update(counter(own), Update::Add(1_u64)));
}

pub extern "C" fn set_barrier(start: c_int, log_stride: c_int, size: c_int, call: Call) {
    call.run_as(
        || {
            Action::Collective(
                Members::Set([start, log_stride, size]),
                Agreed { quiets: true, ..Agreed::default() },
            )
        },
        |own| own.barrier(&*own.active_set(start, log_stride, size)?),
    );
}

pub extern "C" fn set_sync(start: c_int, log_stride: c_int, size: c_int, call: Call) {
    call.run_as(
        || Action::Collective(Members::Set([start, log_stride, size]), Agreed::default()),
        |own| own.sync(&*own.active_set(start, log_stride, size)?),
    );
}

pub extern "C" fn set_broadcast(
    dest: Local,
    source: Local,
    count: usize,
    root: c_int,
    start: c_int,
    log_stride: c_int,
    size: c_int,
    call: Call,
) {
    Broadcast { root, for_all: false }.on_set([start, log_stride, size], (dest, source, count), call);
}

pub extern "C" fn set_collect<const EVENLY: bool>(
    dest: Local,
    source: Local,
    count: usize,
    start: c_int,
    log_stride: c_int,
    size: c_int,
    call: Call,
) {
    let operation = if EVENLY { CollectEvenly } else { Collect };
    operation.on_set([start, log_stride, size], (dest, source, count), call);
}

pub extern "C" fn set_alltoall(
    dest: Local,
    source: Local,
    count: usize,
    start: c_int,
    log_stride: c_int,
    size: c_int,
    call: Call,
) {
    set_alltoalls(dest, source, 1, 1, count, start, log_stride, size, call);
}

pub extern "C" fn set_alltoalls(
    dest: Local,
    source: Local,
    dst: isize,
    sst: isize,
    count: usize,
    start: c_int,
    log_stride: c_int,
    size: c_int,
    call: Call,
) {
    Alltoall { dst, sst }.on_set([start, log_stride, size], (dest, source, count), call);
}

pub extern "C" fn set_reduce<const OP: usize>(
    dest: Local,
    source: Local,
    count: c_int,
    start: c_int,
    log_stride: c_int,
    size: c_int,
    call: Call,
) {
    let count = usize::try_from(count).map_err(|_| error!(Count, "nreduce is {count}, which is negative"));
    Reduce(Builtin::ALL[OP]).on_set([start, log_stride, size], (dest, source, call.expect(count)), call);
}
