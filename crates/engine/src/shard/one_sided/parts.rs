//! A [`PIECE`](super::PIECE) or a [`STREAM`] that a network hands over bit by bit, or writes straight to its place.

use tutti_transport::{Part, PeerId};

use super::wire::{Access, STREAM};
use crate::one_sided::Action;
use crate::shard::State;

impl State {
    /// The link of a frame, and the access of a whole piece, unless it must wait for the end of a fence.
    fn part_of(&mut self, from: PeerId, part: &Part) -> Option<(u32, Option<Access>)> {
        let id = self.one_sided.link_of(from, &part.header)?;
        if part.header.kind == STREAM {
            return Some((id, None));
        }
        let fences = &self.one_sided.windows[self.one_sided.links[id].window].fences;
        Access::of_piece(&part.header, part.len)
            .filter(|_| !fences.is_early(&part.header))
            .map(|it| (id, Some(it)))
    }

    /// As [`Sink::deliver_part`](tutti_transport::Sink::deliver_part). An update gets only whole operands.
    pub(in crate::shard) fn deliver_one_sided_part(
        &mut self,
        from: PeerId,
        part: &Part,
        mut bytes: &[u8],
    ) -> bool {
        let Some((id, whole)) = self.part_of(from, part) else { return false };
        let Some(whole) = whole else {
            self.deliver_one_sided(from, &part.header, bytes);
            return true;
        };
        let unit = if let Action::Update(operation) = whole.action { operation.unit() } else { 1 };
        let mut cut = std::mem::take(&mut self.one_sided.links[id].target.cut_operand);
        let mut offset = part.offset - cut.len();
        let mut deliver = |operands: &[u8]| {
            let wants_ack = whole.wants_ack && offset + operands.len() == part.len;
            let access = Access { position: whole.position + offset, wants_ack, ..whole };
            offset += operands.len();
            if !operands.is_empty() {
                self.deliver_one_sided(from, &access.header(part.header), operands);
            }
        };
        if !cut.is_empty() {
            cut.extend(bytes.split_off(..bytes.len().min(unit - cut.len())).unwrap_or_default());
            if cut.len() == unit {
                deliver(&cut);
                cut.clear();
            }
        }
        let (operands, rest) = bytes.split_at(bytes.len() - bytes.len() % unit);
        deliver(operands);
        cut.extend(rest);
        self.one_sided.links[id].target.cut_operand = cut;
        true
    }

    /// As [`Sink::destination`](tutti_transport::Sink::destination).
    pub(in crate::shard) fn one_sided_destination(&mut self, from: PeerId, part: &Part) -> Option<*mut u8> {
        let (id, whole) = self.part_of(from, part)?;
        let link = &self.one_sided.links[id];
        match whole {
            None => link.origin.destination(part.rest()),
            Some(whole @ Access { action: Action::Copy, .. }) => {
                let rest = Access { position: whole.position + part.offset, len: part.rest(), ..whole };
                link.target.locate(&mut self.one_sided.windows[link.window].exposure, &rest)?.address()
            }
            Some(_) => None,
        }
    }

    /// As [`Sink::written_in_place`](tutti_transport::Sink::written_in_place).
    pub(in crate::shard) fn one_sided_written(&mut self, from: PeerId, part: &Part, len: usize) {
        match self.part_of(from, part) {
            Some((id, None)) => {
                self.one_sided.links[id].origin.receive(&[], len);
                self.review_link(id);
            }
            Some((id, Some(whole))) if whole.wants_ack && len == part.rest() => {
                self.one_sided.links[id].target.tail.push(0);
                self.list_link(id);
            }
            _ => {}
        }
    }
}
