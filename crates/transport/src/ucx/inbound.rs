//! Taking the packets that arrive, in the order in which they were sent.

use super::packet::{self, HEARTBEAT, Head, MATTERS, SIGNALS, Token};
use super::peer::{Line, Peer};
use crate::framing::{self, PREFIX};
use crate::{Directory, PeerId, Sink};

/// A shard's peers.
pub struct Peers {
    /// By rank.
    table: Vec<Option<Box<Peer>>>,
    /// Those that [have work](Peer::has_work).
    pub busy: Vec<PeerId>,
    /// What packets for this rank carry.
    token: Token,
}

impl Peers {
    pub fn new(directory: &Directory) -> Self {
        let table = std::iter::repeat_with(|| None).take(directory.job_size()).collect();
        Self { table, busy: Vec::new(), token: super::peer::token(directory, directory.me()) }
    }

    /// The peer, which is met now if it is new, and the list of the busy. There is none in another job.
    #[inline]
    pub fn meet(&mut self, id: PeerId, directory: &Directory) -> Option<(&mut Peer, &mut Vec<PeerId>)> {
        let peer = self.table.get_mut(id.index())?.get_or_insert_with(|| Box::new(Peer::new(id, directory)));
        Some((peer, &mut self.busy))
    }

    /// Those that have been met.
    pub fn iter(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.table.iter_mut().flatten().map(|peer| &mut **peer)
    }

    /// Takes an active message. A packet is its header, if it has one, and then its data. Returns whether that has
    /// brought anything but heartbeats.
    #[inline]
    pub fn accept(&mut self, header: &[u8], data: &[u8], directory: &Directory, sink: &mut dyn Sink) -> bool {
        let (first, rest) = if header.is_empty() { (data, header) } else { (header, data) };
        let Some((head, frames)) = Head::split(first).filter(|(head, _)| head.token == self.token) else {
            return false;
        };
        let Some((peer, busy)) = self.meet(PeerId(head.sender), directory) else { return false };
        peer.silence.end();
        if matches!(peer.line, Line::Lost) {
            return false;
        } else if head.number != peer.due {
            peer.early.insert(head.number, [first, rest].concat());
            return false;
        }
        let mut any = peer.take(head.flags, frames, rest, sink);
        while !peer.early.is_empty()
            && let Some((head, frames)) = peer.early.remove(&peer.due).as_deref().and_then(Head::split)
        {
            any |= peer.take(head.flags, frames, &[], sink);
        }
        peer.enlist(busy);
        any
    }
}

impl Peer {
    /// Acts on the packet that is due. If there is a `rest`, it is the payload of the only frame.
    #[inline]
    fn take<'a>(&mut self, flags: u8, mut frames: &'a [u8], rest: &'a [u8], sink: &mut dyn Sink) -> bool {
        let any = !frames.is_empty() || flags & !HEARTBEAT != 0;
        self.due = self.due.wrapping_add(1);
        if flags & MATTERS != 0 {
            self.note_business();
        }
        while let Some((prefix, after)) = frames.split_first_chunk::<PREFIX>() {
            let bytes = if rest.is_empty() { after } else { rest };
            let split = |part: crate::Part| Some((part.header, bytes.split_at_checked(part.len)?));
            let (header, (payload, others)) =
                framing::parse(prefix).ok().and_then(split).expect("a packet is malformed");
            sink.deliver(self.id, &header, payload);
            frames = others;
        }
        if flags & !MATTERS != 0 {
            self.hear(flags);
        }
        any
    }

    #[cold]
    fn hear(&mut self, flags: u8) {
        let signals = SIGNALS.iter().filter(|(flag, _)| flags & flag != 0);
        let answers = signals.filter_map(|&(_, signal)| self.closing.hear(signal)).map(packet::flag);
        self.outbox.owed.extend(answers.chain((flags & HEARTBEAT != 0).then_some(0)));
    }
}

#[cfg(test)]
mod tests {
    use tutti_os::secret::Secret;

    use super::super::peer::FIRST_PACKET;
    use super::*;
    use crate::{Error, Header, Identity, Member};

    impl Sink for Vec<(u32, Vec<u8>)> {
        fn deliver(&mut self, _: PeerId, header: &Header, payload: &[u8]) {
            self.push((header.tag, payload.into()));
        }
    }

    #[test]
    fn packets_are_taken_in_order_and_only_with_the_token() {
        let directory = Directory::new(Member {
            identity: Identity { job: [1; 16], rank: 0 },
            nodes: crate::NodeMap::new(&[0, 1]),
            secret: Secret::from_bytes([2; _]),
            lookup: Box::new(|_, _| Err(Error("nothing is published".into()))),
        });
        let (mut peers, mut frames) = (Peers::new(&directory), Vec::<(u32, Vec<u8>)>::new());
        let head = Head { token: peers.token, flags: MATTERS, sender: 1, number: FIRST_PACKET };
        let start = |head: Head, tag| {
            [&head.encode()[..], &framing::prefix(&Header { tag, ..Header::default() }, 1)].concat()
        };
        for stray in [Head { token: [0; 7], ..head }, Head { sender: 2, ..head }] {
            assert!(!peers.accept(&start(stray, 0), &[0], &directory, &mut frames));
        }
        // Each ten come backwards, and the numbers wrap. Half of the payloads are apart from their prefixes.
        for tag in (0..100).map(|place| place / 10 * 10 + 9 - place % 10) {
            let (start, payload) =
                (start(Head { number: FIRST_PACKET.wrapping_add(tag), ..head }, tag), [tag as u8]);
            let whole = [&start[..], &payload].concat();
            let (header, data) =
                if tag % 20 < 10 { (&start[..], &payload[..]) } else { (&[][..], &whole[..]) };
            assert_eq!(peers.accept(header, data, &directory, &mut frames), tag % 10 == 0);
        }
        assert!(frames.into_iter().eq((0..100).map(|tag| (tag, vec![tag as u8]))));
    }
}
