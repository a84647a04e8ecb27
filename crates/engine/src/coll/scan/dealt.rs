//! For ranks that are dealt round the groups, so that each turn of the deal is a row with one rank of every group. The
//! leaders gather their columns and form a binary tree, in which each subtree is a range of adjacent groups. A range's
//! total in every row goes up, and what precedes the range comes down. Cost: a gather and a scatter within the groups,
//! and two rounds for each level of the tree that each move a column.

use std::ops::Range;

use crate::coll::choice::Kind;
use crate::coll::cost::Model;
use crate::coll::layout::Parts;
use crate::coll::team::Team;
use crate::coll::{Blocks, Operator, Shares, gather, scatter};
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, parts: &Parts, n: f64) -> f64 {
    let (leaders, column) = (Model { shape: &parts.leaders, ..*model }, parts.within.size as f64 * n);
    let round = leaders.fan(2.0, column, model.combine(2.0 * column), 1.0);
    2.0 * (model.best(Kind::Gather, &parts.within, n) + f64::from(parts.leaders.size.ilog2()) * round)
}

/// The first rank's output is left to the caller.
pub async fn run(
    team: &Team<'_>,
    input: &Buf,
    output: &Buf,
    operator: &Operator,
    exclusive: bool,
) -> Result<()> {
    let split = team.layout.split.as_deref().expect("only a team that is split is offered levels");
    let (within, each) = (&team.part(&split.within), input.size());
    let column = team.call.scratch(if within.me == 0 { within.size * each } else { 0 })?;
    let (blocks, shares) = (Blocks::Even { whole: column.clone(), each }, Shares::even(each, within.size));
    gather::among(within, Some(input), &blocks, Some(&shares), 0).await?;
    if within.me == 0 {
        let leaders = &team.part(&split.leaders);
        Tree { leaders, ranks: team.size, each, operator }.scan(&column, exclusive).await?;
    }
    scatter::among(within, &blocks, (team.me > 0).then_some(output), Some(&shares), 0).await
}

struct Tree<'a> {
    leaders: &'a Team<'a>,
    ranks: usize,
    /// The length of an operand.
    each: usize,
    operator: &'a Operator,
}

/// The root of the subtree of these groups.
fn middle(groups: &Range<usize>) -> usize {
    groups.start.midpoint(groups.end)
}

impl Tree<'_> {
    /// The groups of this leader's subtree, and its parent.
    fn place(&self) -> (Range<usize>, Option<usize>) {
        let (mut groups, mut parent) = (0..self.leaders.size, None);
        while middle(&groups) != self.leaders.me {
            let root = middle(&groups);
            groups = if self.leaders.me < root { groups.start..root } else { root + 1..groups.end };
            parent = Some(root);
        }
        (groups, parent)
    }

    /// How many rows have a rank at `group` or after it. The last row may end early.
    fn rows_reaching(&self, group: usize) -> usize {
        (self.ranks - group).div_ceil(self.leaders.size)
    }

    fn rows(&self, column: &Buf, rows: Range<usize>) -> Buf {
        column.part(rows.start * self.each, rows.len() * self.each)
    }

    /// Puts some rows of `front` in front of those of `column`.
    fn prepend(&self, front: &Buf, column: &Buf, rows: Range<usize>) -> Result<()> {
        let column = self.rows(column, rows.clone());
        if rows.is_empty() {
            Ok(())
        } else {
            self.operator.combine(&self.rows(front, rows), &column, &column)
        }
    }

    /// Replaces the operands in `column` with their results.
    async fn scan(&self, column: &Buf, exclusive: bool) -> Result<()> {
        let (team, me, (groups, parent)) = (self.leaders, self.leaders.me, self.place());
        let [left, right] =
            [groups.start..me, me + 1..groups.end].map(|range| (!range.is_empty()).then(|| middle(&range)));
        let (own, followed) = (0..self.rows_reaching(me), 0..self.rows_reaching(groups.end));
        // Nothing precedes the first group's first row.
        let preceded = usize::from(groups.start == 0)..self.rows_reaching(groups.start);
        let room = || team.call.scratch(self.rows_reaching(0) * self.each);
        let (of_left, total, before) = (room()?, room()?, room()?);

        if let Some(left) = left {
            team.fill(&self.rows(&of_left, own.clone()), left).await;
            self.prepend(&of_left, column, own.clone())?;
        }
        let upward = self.rows(&total, followed.clone());
        match right {
            Some(right) => {
                team.fill(&upward, right).await;
                self.prepend(column, &total, followed.clone())?;
            }
            None => upward.copy_from(&self.rows(column, followed.clone())),
        }
        let downward = self.rows(&before, preceded.clone());
        if let Some(parent) = parent {
            team.send(&upward, parent).await;
            team.fill(&downward, parent).await;
        } else {
            downward.copy_from(&upward);
            for row in 2..preceded.end {
                let [earlier, later] = [row - 1, row].map(|row| self.rows(&before, row..row + 1));
                self.operator.combine(&earlier, &later, &later)?;
            }
        }

        let (mut batch, preceded) = (team.batch(), preceded.start..own.end);
        left.inspect(|&left| batch.send(&downward, left));
        let combined = self.prepend(&before, column, preceded.clone());
        right.inspect(|&right| batch.send(&self.rows(column, 0..self.rows_reaching(me + 1)), right));
        batch.finish().await;
        combined?;
        if exclusive && left.is_some() {
            self.prepend(&before, &of_left, preceded)?;
            column.copy_from(&self.rows(&of_left, own));
        } else if exclusive {
            self.rows(column, preceded.clone()).copy_from(&self.rows(&before, preceded));
        }
        Ok(())
    }
}
