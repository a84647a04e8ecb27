//! Teams and contexts. Where the standard has a call fail by its result, that is 1.

use std::ffi::{c_int, c_long};

use tutti_engine::{Result, error};
use tutti_shmem::{ContextId, Pe, Span, Team, TeamId};

use crate::call::{Call, Out};
use crate::observe::{Action, Agreed, Members};

/// `SHMEM_TEAM_NUM_CONTEXTS`.
const NUM_CONTEXTS: c_long = 1;

/// `shmem_team_config_t`.
#[repr(C)]
pub struct Config {
    num_contexts: c_int,
}

fn num_contexts(config: Option<&Config>, mask: c_long) -> Result<c_int> {
    match config {
        _ if mask & NUM_CONTEXTS == 0 => Ok(0),
        Some(config) => Ok(config.num_contexts),
        None => Err(error!(Arg, "config is a null pointer, but its mask has SHMEM_TEAM_NUM_CONTEXTS")),
    }
}

fn number_or_minus_one(
    team: TeamId,
    call: Call,
    number: impl FnOnce(&Pe, &Team) -> Result<Option<usize>>,
) -> c_int {
    call.run(|own| own.team(team)?.map_or(Ok(None), |team| number(own, &team)))
        .map_or(-1, |found| found as c_int)
}

pub extern "C" fn my_pe(team: TeamId, call: Call) -> c_int {
    number_or_minus_one(team, call, |_, team| Ok(Some(team.me())))
}

pub extern "C" fn n_pes(team: TeamId, call: Call) -> c_int {
    number_or_minus_one(team, call, |_, team| Ok(Some(team.size())))
}

pub extern "C" fn translate_pe(from: TeamId, pe: c_int, to: TeamId, call: Call) -> c_int {
    number_or_minus_one(from, call, |own, from| Ok(own.team(to)?.and_then(|to| from.translate(pe, &to))))
}

pub extern "C" fn get_config(team: TeamId, mask: c_long, config: Out<Config>, call: Call) -> c_int {
    let Some(team) = call.run(|own| own.team(team)) else { return 1 };
    if mask & NUM_CONTEXTS != 0 {
        call.expect(config.set("config", Config { num_contexts: team.num_contexts }));
    }
    0
}

pub extern "C" fn split_strided(
    parent: TeamId,
    start: c_int,
    stride: c_int,
    size: c_int,
    config: Option<&Config>,
    mask: c_long,
    new_team: Out<TeamId>,
    call: Call,
) -> c_int {
    call.run_as(
        || Action::Collective(Members::Team(parent), Agreed::default()),
        |own| {
            let (span, contexts) = (Span { start, stride, size }, num_contexts(config, mask)?);
            let made = own.team(parent)?.and_then(|parent| own.split(&parent, span, contexts));
            new_team.set("new_team", made.unwrap_or(TeamId::INVALID))?;
            Ok(made.is_none().into())
        },
    )
}

pub extern "C" fn split_2d(
    parent: TeamId,
    xrange: c_int,
    x_config: Option<&Config>,
    x_mask: c_long,
    x_team: Out<TeamId>,
    y_config: Option<&Config>,
    y_mask: c_long,
    y_team: Out<TeamId>,
    call: Call,
) -> c_int {
    call.run_as(
        || Action::Collective(Members::Team(parent), Agreed::default()),
        |own| {
            let contexts = [num_contexts(x_config, x_mask)?, num_contexts(y_config, y_mask)?];
            let made = own.team(parent)?.and_then(|parent| own.split_grid(&parent, xrange, contexts));
            let [row, column] = made.unwrap_or([TeamId::INVALID; 2]);
            x_team.set("xaxis_team", row)?;
            y_team.set("yaxis_team", column)?;
            Ok(made.is_none().into())
        },
    )
}

pub extern "C" fn destroy(team: TeamId, call: Call) {
    call.run_as(|| Action::Quiet, |own| own.destroy_team(team));
}

/// The options are promises by the program, of which no use is made.
pub extern "C" fn create_ctx(team: TeamId, _options: c_long, ctx: Out<ContextId>, call: Call) -> c_int {
    call.run(|own| {
        let made = own.team(team)?.and_then(|team| own.create_context(&team));
        ctx.set("ctx", made.unwrap_or(ContextId::INVALID))?;
        Ok(made.is_none().into())
    })
}

pub extern "C" fn ctx_create(options: c_long, ctx: Out<ContextId>, call: Call) -> c_int {
    create_ctx(TeamId::WORLD, options, ctx, call)
}

pub extern "C" fn ctx_destroy(ctx: ContextId, call: Call) {
    call.run_as(|| Action::Quiet, |own| own.destroy_context(ctx));
}

pub extern "C" fn ctx_get_team(ctx: ContextId, team: Out<TeamId>, call: Call) -> c_int {
    let is_invalid = ctx == ContextId::INVALID;
    call.run(|own| team.set("team", if is_invalid { TeamId::INVALID } else { own.team_of_context(ctx)? }));
    is_invalid.into()
}
