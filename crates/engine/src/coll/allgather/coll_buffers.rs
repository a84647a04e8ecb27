//! Every rank writes its block in its collective buffer, and reads the others'. Cost: one round, and `p` copies of a
//! block.

use crate::Result;
use crate::coll::Blocks;
use crate::coll::rounds::Table;

/// Each block is `each` bytes long.
pub fn run(table: &Table<'_>, all: &Blocks, each: usize) -> Result<()> {
    let (team, mut round) = (table.team, table.round(each));
    round.write_to_all(0, &all.get(team.me));
    round.meet(each)?;
    for from in (1..team.size).map(|distance| team.after(distance)) {
        all.get(from).copy_from(&round.common(from, 0, each));
    }
    Ok(())
}
