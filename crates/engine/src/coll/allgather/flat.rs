//! Every rank sends its block to every other. Cost: that of an alltoall.

use crate::Buf;
use crate::coll::cost::Model;
use crate::coll::team::Team;
use crate::coll::{Blocks, alltoall};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    alltoall::flat::cost(model, n, alltoall::flat::WINDOW)
}

pub async fn run(team: &Team<'_>, own: Option<&Buf>, all: &Blocks) {
    let send = Blocks::Same(own.map_or_else(|| all.get(team.me), Buf::clone));
    alltoall::flat::run(team, &send, all, alltoall::flat::WINDOW, own.is_some()).await;
}
