//! Peers that have no rings yet: when their frames go through the [inbox](super::inbox), and how a pair changes over.
//!
//! A pair gets rings when one of the two writes often or sends anything long. The first frame in each ring is then a
//! marker, at which the reader drains its inbox. So order holds.

use std::sync::Arc;

use super::inbox::{self, Inbox};
use super::node::Link;
use super::{Pair, Sm};
use crate::{Error, Header, Payload, PeerId, Result, Sink, Urgency};

/// The kind of that marker. The fast path takes only messages, so it leaves the marker to the general one.
const MARKER: u8 = u8::MAX;

impl Sm {
    /// The inbox and the index of `peer`, if both have one.
    pub(super) fn inbox_with(&mut self, peer: PeerId) -> Option<(&mut Inbox, usize)> {
        let inbox = self.inbox.as_deref_mut()?;
        inbox.index_of(peer).map(|index| (inbox, index))
    }

    /// How many [blocked](crate::Transport::set_blocked) peers share an outbox that is still full.
    #[inline]
    pub fn peers_without_room(&mut self) -> usize {
        self.inbox.as_mut().map_or(0, |inbox| inbox.peers_without_room())
    }

    /// Makes rings with `peer`, unless the two have them.
    pub(super) fn make_rings(&mut self, peer: PeerId) -> Result<()> {
        self.adopt_links();
        if self.pair(peer).is_none() {
            self.node.meet(peer).map_err(|error| Error(error.to_string()))?;
            self.adopt_links();
        }
        Ok(())
    }

    /// The segment of a peer that this transport reaches. It is mapped now if the two have had no rings.
    pub(super) fn link(&mut self, peer: PeerId) -> Option<&Arc<Link>> {
        if self.pair(peer).is_none() && self.inbox_with(peer).is_some() {
            self.make_rings(peer).ok()?;
        }
        Some(&self.pair(peer)?.link)
    }

    #[inline(never)]
    pub(super) fn send_without_rings(
        &mut self,
        to: PeerId,
        header: &Header,
        payload: Payload<'_>,
    ) -> Result<bool> {
        let ring_after = self.node.ring_after;
        let (inbox, index) = self.inbox_with(to).expect("only peers that were connected are sent to");
        // Rendezvous needs the peer's own segment.
        let needs_rings = payload.size() > inbox::LARGEST || payload.urgency == Urgency::IfExpected;
        if needs_rings || u32::from(inbox.traffic(index)) >= ring_after {
            match self.make_rings(to) {
                Ok(()) => return self.try_send(to, header, payload),
                Err(Error(why)) if needs_rings => {
                    return Err(Error(format!(
                        "cannot reach {}: sm: {why}",
                        self.node.directory.describe(to)
                    )));
                }
                // Most likely it has ended, and then the launcher says what that means.
                Err(_) => {}
            }
        }
        Ok(self.inbox_with(to).is_some_and(|(inbox, index)| inbox.try_send(index, header, payload)))
    }

    /// Takes the marker from `peer`'s ring, after the frames that it sent before. Returns whether that had come.
    #[cold]
    pub(super) fn pass_marker(&mut self, peer: PeerId, sink: &mut (impl Sink + ?Sized)) -> bool {
        let has_come = self.met(peer).has_frame();
        if has_come {
            self.inbox.iter_mut().for_each(|inbox| inbox.drain(sink));
            let pair = self.met(peer);
            pair.awaits_marker = false;
            pair.consume();
        }
        has_come
    }

    /// Carries over to a new `pair` what the inbox knows of `peer`.
    pub(super) fn change_over(&mut self, peer: PeerId, pair: &mut Pair) {
        let Some((inbox, index)) = self.inbox_with(peer) else { return };
        pair.awaits_marker = true;
        // SAFETY: a new ring has room, and nothing is written to the payload.
        unsafe { pair.push(&Header { kind: MARKER, ..Header::default() }, 0, Urgency::Never, |_| {}) };
        if inbox.set_blocked(index, false) {
            pair.blocked = true;
            pair.writer.set_blocked(true);
        }
        tutti_params::verbose!(Transport, "sm to rank {}: rings replace the inbox", peer.0);
    }
}
