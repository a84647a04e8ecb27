//! What every transport promises of frames.

use tutti_mpi_transport::{Header, Payload};

use crate::job::{End, Job, pattern, peer};

/// Every field differs from frame to frame, and has its highest bits set in some.
fn header(number: usize) -> Header {
    let bits = (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (source, kind, barrier) = ((bits >> 32) as u32, (bits >> 24) as u8, (bits >> 56) as u8);
    Header { context: [bits, !bits], source, tag: !(number as u32), kind, barrier }
}

/// The frames that one rank sends to another.
struct Stream {
    from: usize,
    to: usize,
    payloads: Vec<Vec<u8>>,
    sent: usize,
}

impl Stream {
    fn new((from, to): (usize, usize), lens: impl IntoIterator<Item = usize>) -> Self {
        let payload = |(number, len)| pattern(len, number * 16 + from * 4 + to);
        Self { from, to, payloads: lens.into_iter().enumerate().map(payload).collect(), sent: 0 }
    }

    /// Sends until there is no room, in each of the ways in turn. Returns whether all have been sent.
    fn send(&mut self, job: &mut Job) -> bool {
        let (transport, to) = (&mut job.ends[self.from].transport, peer(self.to));
        while let Some(bytes) = self.payloads.get(self.sent) {
            // SAFETY: a transport gives a packer room for the payload's length.
            let pack = |out: *mut u8| unsafe { out.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            let header = header(self.sent);
            let is_sent = match self.sent % 3 {
                0 => transport.send(to, &header, Payload::bytes(bytes)),
                1 => transport.send_steadily(to, &header, Payload::bytes(bytes)),
                // SAFETY: `pack` writes that many bytes.
                _ => transport.send(to, &header, unsafe { Payload::packed(bytes.len(), &pack) }),
            };
            if !is_sent.unwrap() {
                break;
            }
            self.sent += 1;
        }
        let is_done = self.sent == self.payloads.len();
        transport.set_blocked(to, !is_done);
        is_done
    }

    fn has_arrived(&self, job: &Job) -> bool {
        let frames = || job.ends[self.to].inbox.frames.iter().filter(|frame| frame.0 == peer(self.from));
        if frames().count() < self.payloads.len() {
            return false;
        }
        for (number, (_, found, payload)) in frames().enumerate() {
            assert_eq!(*found, header(number));
            assert!(*payload == self.payloads[number], "frame {number} of {} bytes differs", payload.len());
        }
        true
    }
}

/// Lengths on both sides of each power of two, of the transport's own limits, and of a cell's.
fn lengths(job: &Job) -> Vec<usize> {
    let switches = job.ends[0].transport.describe().map(|it| it.switches).unwrap_or_default();
    let edges =
        (0..=18).map(|bits| 1 << bits).chain([96, job.limits.piece, job.limits.frame]).chain(switches);
    let lens = edges.flat_map(|edge: usize| [edge.saturating_sub(1), edge, edge + 1]);
    lens.filter(|&len| len <= job.limits.frame.min(1 << 20)).collect()
}

/// More than any transport keeps for a receiver that does not poll.
fn flood(job: &Job) -> Stream {
    let len = job.limits.frame.min(60_000);
    Stream::new(job.pairs()[0], vec![len; 600])
}

fn exchange(job: &mut Job, lens: &[usize]) {
    let mut streams: Vec<_> = job.pairs().into_iter().map(|pair| Stream::new(pair, lens.to_vec())).collect();
    job.poll_until(|job| streams.iter_mut().fold(true, |all, stream| stream.send(job) & all));
    streams.iter().for_each(|stream| job.poll_until(|job| stream.has_arrived(job)));
    job.ends.iter_mut().for_each(|end| end.inbox.frames.clear());
}

pub fn arrive_whole_and_in_order(job: &mut Job) {
    let lens = lengths(job);
    exchange(job, &lens);
    // Enough to go round a ring, and past the wrap of a narrow count.
    exchange(job, &[0, 8, 40].repeat(250));
}

pub fn may_be_taken_in_parts(job: &mut Job) {
    job.ends.iter_mut().for_each(|end| end.inbox.takes_parts = true);
    let lens = lengths(job);
    exchange(job, &lens);
}

pub fn wait_for_room_and_are_not_lost(job: &mut Job) {
    exchange(job, &[8]);
    let mut stream = flood(job);
    assert!(!stream.send(job), "it has no limit, so a sender could never be asked to stop");
    job.poll_until(|job| stream.send(job) && stream.has_arrived(job));
}

/// What a rank does that sleeps whenever it can: it gets a turn only after its doorbell has rung.
fn take_turn_if_awake(job: &mut Job, rank: usize, mut work: impl FnMut(&mut Job)) {
    let mut is_awake = !job.ends[rank].bell.is_asleep();
    while is_awake {
        work(job);
        let End { transport, bell, .. } = &mut job.ends[rank];
        let _ticket = bell.prepare_to_sleep();
        transport.prepare_to_sleep();
        is_awake = job.ends[rank].poll();
        work(job);
    }
}

pub fn wake_a_receiver_that_sleeps(job: &mut Job) {
    let (from, to) = job.pairs()[0];
    // The first must wake it before the two have talked. After many frames, it polls for them unasked.
    for (before, len) in [(0, 8), (10, 8), (10, job.limits.frame.min(1 << 20))] {
        (0..before).for_each(|_| exchange(job, &[8]));
        job.ends[to].bell.ring();
        take_turn_if_awake(job, to, |_| {});
        let mut stream = Stream::new((from, to), [len]);
        job.repeat(|job| {
            stream.send(job);
            _ = from != to && job.ends[from].poll();
            take_turn_if_awake(job, to, |_| {});
            stream.has_arrived(job)
        });
        job.ends[to].inbox.frames.clear();
    }
}

pub fn wake_a_sender_that_sleeps_for_room(job: &mut Job) {
    let mut stream = flood(job);
    job.repeat(|job| {
        take_turn_if_awake(job, stream.from, |job| _ = stream.send(job));
        _ = stream.from != stream.to && job.ends[stream.to].poll();
        stream.has_arrived(job)
    });
}

pub fn have_arrived_when_their_sender_has_left(job: &mut Job) {
    let mut stream = Stream::new(job.pairs()[0], lengths(job));
    job.poll_until(|job| stream.send(job));
    job.ends[stream.from].transport.begin_leaving(&|_| true);
    job.poll_until(|job| job.ends[stream.from].transport.has_left());
    job.repeat(|job| {
        _ = stream.from != stream.to && job.ends[stream.to].poll();
        stream.has_arrived(job)
    });
}
