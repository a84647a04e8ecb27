//! Every rank writes its blocks in its collective buffer, and reads its own from the others'. Cost: one round, and two
//! copies.

use crate::Result;
use crate::coll::Blocks;
use crate::coll::blocks::span;
use crate::coll::rounds::Table;

/// Exchanges all blocks but each member's own. Each is `each` bytes long.
pub fn run(table: &Table<'_>, send: &Blocks, receive: &Blocks, each: usize) -> Result<()> {
    let team = table.team;
    let mut round = table.round(team.size * each);
    let others = (1..team.size).map(|distance| team.after(distance));
    others.clone().for_each(|to| round.write_to(to, each, &span(&send.get(to), 0..each)));
    round.meet(each)?;
    team.require_full(send.get(team.me).size(), &receive.get(team.me));
    others.for_each(|from| receive.get(from).copy_from(&round.between(from, team.me, each, each)));
    Ok(())
}
