//! Follows each send and receive from the call that begins it to the one that finds it complete.

use tutti_engine::{Mode, Rank, Status, Tag};
use tutti_evidence::journal::{Completion, Event};

use crate::collectives::Communicator;
use crate::requests::{Ending, Operation};
use crate::{Call, Form, Items, is_checking, record};

/// A send or a receive.
#[derive(Clone)]
pub struct Message {
    pub is_send: bool,
    /// That of a send that is not buffered.
    mode: Option<Mode>,
    communicator: Communicator,
    rank: Rank,
    tag: Tag,
    site: u32,
    /// A matched probe has none yet.
    items: Option<Items>,
    /// Its place in the journal, once it has begun.
    begun: Option<u64>,
}

impl Message {
    /// The one rank that it depends on.
    pub fn peer(&self) -> Option<u32> {
        self.communicator.job_rank(self.rank)
    }

    pub fn begin(&mut self) {
        let Self { communicator: Communicator { scope, .. }, site, tag, mode, .. } = *self;
        let event = match (self.is_send, self.peer(), &self.items) {
            _ if !is_checking() || self.begun.is_some() => return,
            (true, Some(to), Some(items)) => {
                let (synchronous, buffered) = (mode == Some(Mode::Synchronous), mode.is_none());
                Event::Send { scope, to, tag: tag.0, data: items.whole(), site, synchronous, buffered }
            }
            (false, from, _) if from.is_some() || self.rank == Rank::ANY => {
                Event::Receive { context: scope.context, from, tag: (tag != Tag::ANY).then_some(tag.0) }
            }
            _ if self.rank.index() >= self.communicator.peers.size() => return,
            _ => {
                record::leave_unchecked("messages between jobs");
                record::push(Event::Signal);
                return;
            }
        };
        self.begun = Some(record::push(event));
    }

    /// It was refused.
    pub fn withdraw(&mut self) {
        self.begun.take().map(|begun| record::push(Event::Void { begun }));
    }

    /// It has ended in `call`. Without a status, a send that `was_cancelled` may or may not have gone.
    pub fn end(
        &mut self,
        call: &mut Call,
        Ending { status, needed, truncated }: Ending,
        was_cancelled: bool,
    ) {
        let (rank, tag) =
            status.filter(|_| !self.is_send).map_or((self.rank, self.tag), |it| (it.source, it.tag));
        let peer = self.communicator.job_rank(rank);
        call.sample.peers.extend(peer.map(|peer| (peer, None)));
        let (Some(begun), Some(items)) = (self.begun.take(), &self.items) else { return };
        let completion = Completion { begun, site: call.site, needed };
        record::push(match (status, peer) {
            (Some(Status { cancelled: true, .. }), _) => Event::Void { begun },
            (None, _) if was_cancelled || !self.is_send => Event::Abandoned { begun },
            (Some(Status { bytes, .. }), Some(from)) if !self.is_send => {
                let (data, full) = (items.start(bytes), truncated && bytes == items.size());
                Event::Received { completion, from, tag: tag.0, data, site: self.site, full }
            }
            _ if self.is_send => Event::Sent { completion },
            _ => Event::Void { begun },
        });
    }
}

impl Call {
    fn message(&self, is_send: bool, rank: Rank, tag: Tag) -> Option<Message> {
        let (communicator, site) = (self.communicator.clone()?, self.site);
        Some(Message { is_send, mode: None, communicator, rank, tag, site, items: None, begun: None })
    }

    fn add_message(&mut self, message: Option<Message>, items: Items) {
        self.count(items.size());
        if let Some(message) = message {
            let mut message = Message { items: Some(items), site: self.site, ..message };
            (self.form != Form::Persistent).then(|| message.begin());
            self.pending.operations.push(Operation::Message(message));
        }
    }

    /// It sends `items`. A buffered send has no `mode`.
    pub fn send(&mut self, items: Items, dest: Rank, tag: Tag, mode: Option<Mode>) {
        self.add_message(self.message(true, dest, tag).map(|message| Message { mode, ..message }), items);
    }

    /// It receives `items`. In a call that also sends, this comes first.
    pub fn receive(&mut self, items: Items, source: Rank, tag: Tag) {
        self.add_message(self.message(false, source, tag), items);
    }

    /// It receives the message that a probe has reserved under `key`.
    pub fn receive_reserved(&mut self, items: Items, key: u64) {
        self.add_message(crate::with(|state| state.requests.reserved.remove(&key)), items);
    }

    /// It has probed for `source` and `tag`, and `found` a message. If it `polls`, it might have found none. If it
    /// reserves the message, it gives a `key` for it.
    pub fn probed(
        &mut self,
        (source, tag): (Rank, Tag),
        found: Status,
        polls: bool,
        key: Option<u64>,
    ) -> Option<()> {
        self.stop();
        let mut message = self.message(false, found.source, found.tag)?;
        let from = message.peer()?;
        self.sample.peers.push((from, None));
        record::push(Event::Probed {
            context: message.communicator.scope.context,
            from,
            tag: found.tag.0,
            wanted: ((source != Rank::ANY).then_some(from), (tag != Tag::ANY).then_some(tag.0)),
            site: self.site,
            is_choice: polls || source == Rank::ANY,
        });
        let key = key?;
        message.begin();
        crate::with(|state| state.requests.reserved.insert(key, message)).map(drop)
    }
}
