//! A few ranks' ends of one transport, which one thread drives in turn.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tutti_mpi_transport::{Header, Limits, Part, PeerId, Sink, Transport};
use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;

use crate::Offers;

/// No step takes this long, however loaded the machine is.
const LIMIT: Duration = Duration::from_secs(30);

/// Keeps what a transport delivers.
#[derive(Default)]
pub struct Inbox {
    pub frames: Vec<(PeerId, Header, Vec<u8>)>,
    pub completions: Vec<(u64, bool)>,
    /// Whether it takes frames bit by bit, and those with an odd tag in place.
    pub takes_parts: bool,
    /// The frames that have begun to arrive, each at its full length, and how much of it is there.
    unfinished: Vec<(PeerId, Header, Vec<u8>, usize)>,
}

impl Inbox {
    /// The payload that `part` continues.
    fn payload(&mut self, from: PeerId, part: &Part) -> &mut [u8] {
        let (_, header, payload, len) =
            self.unfinished.iter_mut().find(|it| it.0 == from).expect("it has begun");
        assert_eq!((*header, payload.len(), *len), (part.header, part.len, part.offset));
        &mut payload[part.offset..]
    }
}

impl Sink for Inbox {
    fn deliver(&mut self, from: PeerId, header: &Header, payload: &[u8]) {
        assert!(self.unfinished.iter().all(|it| it.0 != from), "a frame came between the parts of another");
        self.frames.push((from, *header, payload.into()));
    }

    fn deliver_part(&mut self, from: PeerId, part: &Part, bytes: &[u8]) -> bool {
        if self.takes_parts {
            self.unfinished.extend((part.offset == 0).then(|| (from, part.header, vec![0; part.len], 0)));
            self.payload(from, part)[..bytes.len()].copy_from_slice(bytes);
            self.written_in_place(from, part, bytes.len());
        }
        self.takes_parts
    }

    fn destination(&mut self, from: PeerId, part: &Part) -> Option<*mut u8> {
        (part.header.tag % 2 == 1).then(|| self.payload(from, part).as_mut_ptr())
    }

    fn written_in_place(&mut self, from: PeerId, part: &Part, len: usize) {
        self.payload(from, part);
        self.unfinished.iter_mut().filter(|it| it.0 == from).for_each(|it| it.3 += len);
        let whole = self.unfinished.extract_if(.., |it| it.3 == it.2.len());
        self.frames.extend(whole.map(|(from, header, payload, _)| (from, header, payload)));
    }

    fn complete(&mut self, token: u64, succeeded: bool) {
        self.completions.push((token, succeeded));
    }
}

pub struct End {
    pub transport: Box<dyn Transport>,
    pub bell: Bell,
    pub inbox: Inbox,
}

impl End {
    pub fn poll(&mut self) -> bool {
        self.transport.poll(&mut self.inbox).unwrap()
    }
}

pub struct Job {
    pub ends: Vec<End>,
    pub limits: Limits,
    pub offers: Offers,
    reactors: Vec<Arc<Reactor>>,
}

impl Job {
    /// Connects every rank to its peers.
    pub fn new(ends: Vec<(Box<dyn Transport>, Bell)>, reactors: Vec<Arc<Reactor>>) -> Self {
        let end = |(transport, bell)| End { transport, bell, inbox: Inbox::default() };
        let (ends, limits) = (ends.into_iter().map(end).collect(), Limits::new(0, 0, 0));
        let mut job = Self { ends, limits, offers: Offers::Frames, reactors };
        for (from, to) in job.pairs() {
            job.limits = job.ends[from].transport.connect(peer(to)).unwrap();
            assert!(job.limits.frame >= 64 && job.limits.piece > 0);
        }
        job
    }

    /// Each sender with each of its receivers. A rank sends to itself only if it is alone.
    pub fn pairs(&self) -> Vec<(usize, usize)> {
        let size = self.ends.len();
        let all = (0..size).flat_map(|from| (0..size).map(move |to| (from, to)));
        all.filter(|(from, to)| from != to || size == 1).collect()
    }

    /// Repeats `step` until it returns true. It does the polling itself.
    #[track_caller]
    pub fn repeat(&mut self, mut step: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !step(self) {
            assert!(start.elapsed() < LIMIT, "it never came about");
            // The I/O threads need a core too.
            std::thread::yield_now();
        }
    }

    /// Polls every rank until `is_done`.
    #[track_caller]
    pub fn poll_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        self.repeat(|job| {
            is_done(job) || {
                job.ends.iter_mut().for_each(|end| _ = end.poll());
                false
            }
        });
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.ends.drain(..).for_each(|end| end.transport.dismantle());
        self.reactors.iter().for_each(|reactor| reactor.stop());
    }
}

pub fn peer(rank: usize) -> PeerId {
    PeerId(rank as u32)
}

/// Bytes that differ for each `salt`, with a period that divides no buffer's length.
pub fn pattern(len: usize, salt: usize) -> Vec<u8> {
    let period: Vec<_> = (0..251).map(|index| (index * 7 + salt) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}
