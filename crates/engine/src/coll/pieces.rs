//! Operands that travel in pieces, so that each is combined while it is in the cache and scratch stays small.

use super::Operator;
use super::arena::Room;
use super::blocks::piece;
use super::team::{Batch, SHORT, Team};
use crate::{Buf, Result};

/// Cuts operands up, and combines those that arrive.
pub struct Pieces<'a> {
    team: &'a Team<'a>,
    operator: &'a Operator,
    step: usize,
    /// One piece arrives in one of these while the other is combined.
    rooms: Option<[Room<'a>; 2]>,
}

impl<'a> Pieces<'a> {
    pub fn new(team: &'a Team<'a>, operator: &'a Operator) -> Self {
        Self { team, operator, step: team.tuning().piece.next_multiple_of(operator.unit()), rooms: None }
    }

    /// How many pieces `buf` has.
    pub fn count(&self, buf: &Buf) -> usize {
        buf.size().div_ceil(self.step)
    }

    pub fn piece(&self, buf: &Buf, number: usize) -> Buf {
        piece(buf, number * self.step, self.step)
    }

    /// Sends an operand to a member that will [`absorb`](Self::absorb) it.
    pub fn send(&self, batch: &mut Batch<'_>, buf: &Buf, to: usize) {
        (0..self.count(buf)).for_each(|number| batch.send(&self.piece(buf, number), to));
    }

    /// As [`send`](Self::send), and waits.
    pub async fn deliver(&self, buf: &Buf, to: usize) {
        let mut batch = self.team.batch();
        self.send(&mut batch, buf, to);
        batch.finish().await;
    }

    /// Combines `own` with the operand of each of `sources` in turn, into `out`. Those of lower members go on the
    /// left, and those of higher ones on the right.
    pub async fn absorb(
        &mut self,
        own: &Buf,
        sources: impl Iterator<Item = usize> + Clone,
        out: &Buf,
    ) -> Result<()> {
        let (me, operator) = (self.team.me, self.operator);
        if sources.clone().next().is_none() {
            out.copy_from(own);
        }
        let merge = |turn: usize, from: usize, theirs: &Buf, [own, out]: [Buf; 2]| {
            operator.merge(if turn == 0 { &own } else { &out }, theirs, from < me, &out)
        };
        self.receive(own, sources, out, merge).await
    }

    /// Combines the operands of all members into `out`, from the first to the last.
    pub async fn fold(&mut self, own: &Buf, out: &Buf) -> Result<()> {
        let (Team { me, size, call, .. }, operator) = (*self.team, self.operator);
        if me < 2 {
            return self.absorb(own, (0..size).filter(|&member| member != me), out).await;
        }
        // In place, the result so far must not take the place of this rank's operand.
        let aside =
            call.scratch(if own.address() == out.address() { self.step.min(own.size()) } else { 0 })?;
        let merge = |_, from: usize, theirs: &Buf, [own, out]: [Buf; 2]| {
            let so_far = if aside.size() > 0 && from < me { aside.part(0, out.size()) } else { out.clone() };
            match from {
                0 => so_far.copy_from(theirs),
                _ => operator.combine(&so_far, theirs, &so_far)?,
            }
            if from + 1 == me { operator.combine(&so_far, &own, &out) } else { Ok(()) }
        };
        self.receive(own, (0..me).chain(me + 1..size), out, merge).await
    }

    /// Receives each piece from each of `sources` in turn. `merge` gets the turn, the source, what it sent, and the
    /// same piece of `own` and `out`.
    async fn receive(
        &mut self,
        own: &Buf,
        sources: impl Iterator<Item = usize> + Clone,
        out: &Buf,
        merge: impl Fn(usize, usize, &Buf, [Buf; 2]) -> Result<()>,
    ) -> Result<()> {
        let (team, longest, per_piece) = (self.team, self.step.min(own.size()), sources.clone().count());
        let turns = per_piece * self.count(own);
        if turns == 0 {
            return Ok(());
        }
        let spare = if longest > SHORT { longest } else { 0 };
        let rooms =
            match self.rooms.take().filter(|rooms| rooms[0].size() >= longest && rooms[1].size() >= spare) {
                Some(rooms) => rooms,
                None => [team.call.scratch(longest)?, team.call.scratch(spare)?],
            };
        let room = |turn: usize| {
            rooms[if spare > 0 { turn % 2 } else { 0 }].part(0, self.piece(own, turn / per_piece).size())
        };
        let (mut sources, mut posted) = (sources.cycle().peekable(), None);
        for turn in 0..turns {
            let Some(from) = sources.next() else { break };
            let theirs = room(turn);
            if spare == 0 {
                team.fill(&theirs, from).await;
            } else {
                let arrival = posted.take().unwrap_or_else(|| team.post(&theirs, from));
                posted =
                    sources.peek().filter(|_| turn + 1 < turns).map(|&next| team.post(&room(turn + 1), next));
                team.require_full(team.finish(arrival).await, &theirs);
            }
            merge(turn % per_piece, from, &theirs, [own, out].map(|buf| self.piece(buf, turn / per_piece)))?;
        }
        self.rooms = Some(rooms);
        Ok(())
    }
}
