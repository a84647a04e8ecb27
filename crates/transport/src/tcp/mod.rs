//! The TCP transport, as one shard sees it: which socket to read, and when to write.

mod alignment;
mod answer;
mod dial;
mod encrypted;
mod handshake;
mod link;
mod mailbox;
mod manager;
pub(crate) mod routes;
pub mod settings;
pub(crate) mod socket;

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use alignment::PageAligned;
use encrypted::Ending;
use link::{Link, Manner};
use mailbox::{Mailbox, News};
pub use manager::ConnectionManager;
pub use routes::addresses;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use socket::range;
use tutti_os::auth::Privacy;
use tutti_os::noise::Decryptor;

use crate::burst::Burst;
use crate::framing::{self, Decoder};
use crate::watcher::AT_ONCE;
use crate::{Description, Error, Header, Limits, Payload, PeerId, Result, Sink, Transport, Urgency};

/// How much is read while the next frame is unknown. If that is long, its rest goes straight to where it belongs.
const GLIMPSE: usize = 33 << 10;
/// How much is read at once of a long frame that has no such place.
const INBOX: usize = 128 << 10;
/// The length of a long message's frames, unless they are encrypted.
const PIECE: usize = 512 << 10;
/// How many reads one socket gets before the others have a turn.
const READS: usize = 16;
/// After sending this much a shard must poll, or it might never hear that the receiver is out of room.
const MOST_UNPOLLED: usize = 4 << 20;
/// What a frame counts for besides its payload.
const FRAME_COST: usize = 256;

/// What a shard knows of a peer.
#[derive(Default)]
enum Line {
    #[default]
    Unconnected,
    Open(Box<Open>),
    /// The connection ended after the peer's farewell.
    Left,
    /// The peer's loss has been reported, and frames for it are dropped.
    Closed,
}

/// How far this rank has got with a farewell.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leave {
    Staying,
    Due,
    /// It has been written, and the peer's host may not have it yet.
    Said,
    /// It has arrived, and only expendable frames have been sent since.
    Done,
}

struct Open {
    link: Arc<Link>,
    decoder: Decoder,
    decryptor: Option<Decryptor>,
    /// Whether a frame that the peer needs has been sent since anything last came from it.
    is_unanswered: bool,
    leave: Leave,
    burst: Burst,
}

/// One shard's TCP transport.
pub struct Tcp {
    manager: Arc<ConnectionManager>,
    shard: usize,
    mailbox: Arc<Mailbox>,
    /// By peer.
    lines: Vec<Line>,
    open_lines: usize,
    inbox: PageAligned,
    /// Room for the records of an encrypted connection.
    records: PageAligned,
    /// The peer that was heard from last, and how many times in a row.
    hot: PeerId,
    streak: u32,
    polls: u32,
    unpolled: usize,
    is_holding: bool,
    is_leaving: bool,
}

impl Tcp {
    fn new(manager: Arc<ConnectionManager>, shard: usize, mailbox: Arc<Mailbox>) -> Self {
        Self {
            records: encrypted::room_to_read(manager.privacy),
            manager,
            shard,
            mailbox,
            lines: Vec::new(),
            open_lines: 0,
            inbox: PageAligned::zeroed(INBOX),
            hot: PeerId(0),
            streak: 0,
            polls: 0,
            unpolled: 0,
            is_holding: false,
            is_leaving: false,
        }
    }

    fn line(&mut self, peer: PeerId) -> &mut Line {
        if self.lines.len() <= peer.index() {
            self.lines.resize_with(peer.index() + 1, Line::default);
        }
        &mut self.lines[peer.index()]
    }

    fn read_news(&mut self, sink: &mut dyn Sink) -> Result<()> {
        for news in self.mailbox.take_news() {
            match news {
                News::Linked(link, _) if matches!(self.line(link.peer), Line::Closed) => {
                    link.close(&self.mailbox)
                }
                News::Linked(link, decryptor) => {
                    let (peer, key) = (link.peer, EventData::new_u64(link.peer.0.into()));
                    epoll::add(&self.mailbox.sockets, &link.socket, key, EventFlags::IN).map_err(
                        |error| Error(format!("cannot watch the connection to {}: {error}", link.name)),
                    )?;
                    let open = Open {
                        link,
                        decoder: Decoder::default(),
                        decryptor,
                        is_unanswered: false,
                        leave: if self.is_leaving { Leave::Due } else { Leave::Staying },
                        burst: Burst::default(),
                    };
                    *self.line(peer) = Line::Open(Box::new(open));
                    (self.open_lines, self.hot, self.streak) = (self.open_lines + 1, peer, 0);
                }
                News::Unreachable(peer, why) => {
                    *self.line(peer) = Line::Closed;
                    sink.lose(peer, why)?;
                }
                News::Failure(why) => return Err(why),
                News::Silent(peer) => {
                    let seconds = self.manager.tuning.patience.as_secs();
                    let why = format!(
                        "its host has not answered for {seconds} s, so that is down or the link is cut (see btl_tcp_timeout)"
                    );
                    self.close(peer, &why, sink)?;
                }
            }
        }
        Ok(())
    }

    /// Ends the connection to `peer`, and gives it, if there is one.
    fn hang_up(&mut self, peer: PeerId) -> Option<Box<Open>> {
        let Line::Open(open) = std::mem::replace(self.line(peer), Line::Closed) else { return None };
        open.link.close(&self.mailbox);
        (self.open_lines, self.streak) = (self.open_lines - 1, 0);
        Some(open)
    }

    /// Ends a connection that has failed for the reason `why`. That is no loss only if the peer's farewell was the
    /// last word on it, either way.
    #[cold]
    fn close(&mut self, peer: PeerId, why: &str, sink: &mut dyn Sink) -> Result<()> {
        let Some(open) = self.hang_up(peer) else { return Ok(()) };
        if !open.decoder.has_left || open.is_unanswered {
            return sink.lose(peer, Error(format!("lost the connection to {}: {why}", open.link.name)));
        }
        if self.manager.directory.is_in_other_job(peer) {
            *self.line(peer) = Line::Unconnected;
            self.manager.unlink((peer, self.shard));
            sink.part_with(peer);
        } else {
            *self.line(peer) = Line::Left;
        }
        Ok(())
    }

    fn open_lines(lines: &mut [Line]) -> impl Iterator<Item = &mut Open> {
        lines.iter_mut().filter_map(|line| if let Line::Open(open) = line { Some(&mut **open) } else { None })
    }

    /// Delivers what has come from `peer`. Returns whether there was anything.
    fn receive(&mut self, peer: PeerId, sink: &mut dyn Sink) -> Result<bool> {
        for reads in 0..READS {
            let Some(Line::Open(open)) = self.lines.get_mut(peer.index()) else { return Ok(false) };
            if open.decryptor.is_some() {
                return self.receive_encrypted(peer, sink);
            }
            let part = open.decoder.open;
            let destination = part.and_then(|part| Some(range(sink.destination(peer, &part)?, part.rest())));
            let ranges = match (destination, part) {
                (Some(destination), _) => [destination, range(self.inbox.as_mut_ptr(), GLIMPSE)],
                (None, part) => {
                    let len = INBOX.min(GLIMPSE + part.map_or(0, |part| part.rest()));
                    [range(self.inbox.as_mut_ptr(), len), range(std::ptr::null(), 0)]
                }
            };
            // SAFETY: the sink vouches for the destination, and the other range lies in the inbox.
            let len = match unsafe { socket::read(&open.link.socket, ranges) } {
                Ok(len @ 1..) => len,
                Err(Errno::AGAIN | Errno::INTR) => return Ok(reads > 0),
                ended => return self.reach_end(peer, Ending::Closed(ended.err()), sink),
            };
            open.is_unanswered = false;
            let written_in_place = destination.map_or(0, |destination| len.min(destination.iov_len));
            if let Some(part) = part.filter(|_| written_in_place > 0) {
                sink.written_in_place(peer, &part, written_in_place);
                open.decoder.advance(written_in_place);
            }
            if open.decoder.feed(&self.inbox[..len - written_in_place], peer, sink).is_err() {
                return self.reach_end(peer, Ending::Malformed, sink);
            }
            self.note_arrival(peer);
            if len < ranges[0].iov_len + ranges[1].iov_len {
                break;
            }
        }
        Ok(true)
    }

    /// As [`Tcp::receive`], on an encrypted connection.
    #[inline(never)]
    fn receive_encrypted(&mut self, peer: PeerId, sink: &mut dyn Sink) -> Result<bool> {
        for reads in 0..READS {
            let Line::Open(open) = &mut self.lines[peer.index()] else { break };
            let Open { link, decoder, decryptor: Some(decryptor), .. } = &mut **open else { break };
            match encrypted::read(
                (&link.socket, peer),
                (decryptor, decoder),
                [&mut self.records, &mut self.inbox],
                sink,
            ) {
                Ok(None) => return Ok(reads > 0),
                Ok(Some(arrival)) => {
                    open.is_unanswered &= !arrival.has_data;
                    self.note_arrival(peer);
                    if !arrival.is_full {
                        break;
                    }
                }
                Err(ending) => return self.reach_end(peer, ending, sink),
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn note_arrival(&mut self, peer: PeerId) {
        if let Line::Open(open) = &self.lines[peer.index()]
            && open.decoder.has_left
        {
            // The peer waits for the acknowledgement before it exits.
            let _ = rustix::net::sockopt::set_tcp_quickack(&open.link.socket, true);
        }
        self.streak =
            if std::mem::replace(&mut self.hot, peer) == peer { self.streak.saturating_add(1) } else { 0 };
    }

    /// Ends a connection that can be read no further.
    #[cold]
    fn reach_end(&mut self, peer: PeerId, ending: Ending, sink: &mut dyn Sink) -> Result<bool> {
        let Line::Open(open) = &mut self.lines[peer.index()] else { return Ok(true) };
        let why = match ending {
            Ending::Closed(error) => match open.link.failure().or(error) {
                None => "it ended without finalizing MPI".into(),
                Some(Errno::CONNRESET | Errno::PIPE) => "it was reset, by a firewall or by that host".into(),
                Some(error) => error.to_string(),
            },
            Ending::Malformed => {
                open.decoder.has_left = false;
                "it sent a malformed frame".into()
            }
            // It is no loss that survivors could outlive. The connection stays open, so that the peer does not blame this rank.
            Ending::Tampered(error) => {
                return Err(Error(format!("cannot trust the connection to {}: {error}", open.link.name)));
            }
        };
        self.close(peer, &why, sink).map(|()| true)
    }

    /// Asks the kernel which sockets are ready, and serves those.
    fn sweep(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        let mut events = [MaybeUninit::uninit(); 64];
        let Ok((ready, _)) = epoll::wait(&self.mailbox.sockets, &mut events, AT_ONCE) else {
            return Ok(false);
        };
        for event in &*ready {
            let (peer, flags) = (PeerId(event.data.u64() as u32), event.flags);
            if let Line::Open(open) = &self.lines[peer.index()]
                && flags.contains(EventFlags::OUT)
            {
                open.link.flush(&self.mailbox, true);
            }
            if flags != EventFlags::OUT {
                self.receive(peer, sink)?;
            }
        }
        Ok(!ready.is_empty())
    }

    fn offer(
        &mut self,
        to: PeerId,
        header: &Header,
        payload: Payload<'_>,
        mut manner: Manner,
    ) -> Result<bool> {
        let is_needed = payload.urgency != Urgency::Expendable;
        let open = match self.lines.get_mut(to.index()) {
            Some(Line::Open(open)) => open,
            Some(line @ Line::Left) if is_needed => {
                *line = Line::Closed;
                let peer = self.manager.directory.describe(to);
                return Err(Error(format!(
                    "cannot send to {peer}: its connection was closed after it finalized MPI"
                )));
            }
            line => return Ok(matches!(line, Some(Line::Left | Line::Closed))),
        };
        open.is_unanswered |= is_needed;
        let is_short = manner == Manner::Prompt && payload.size() <= link::COPIED;
        if open.burst.gathers(is_short, self.polls) {
            manner = Manner::Gathered;
        }
        let taken = open.link.send(&self.mailbox, header, payload, manner);
        match open.leave {
            Leave::Said if is_needed => open.leave = Leave::Due,
            Leave::Done if is_needed => open.leave = Leave::Staying,
            // The peer judges an exit by the last thing that it has read.
            Leave::Said | Leave::Done if taken => _ = open.link.say_farewell(&self.mailbox),
            _ => {}
        }
        if manner == Manner::Gathered {
            self.mailbox.hold(&open.link);
            self.is_holding = true;
        }
        open.burst.note_sent(self.polls);
        Ok(taken)
    }
}

impl Transport for Tcp {
    fn name(&self) -> &'static str {
        "tcp"
    }

    fn describe(&self) -> Option<Description> {
        let address =
            |line: &Line| if let Line::Open(open) = line { open.link.socket.local_addr().ok() } else { None };
        let used: Vec<_> =
            self.lines.iter().filter_map(address).map(|address| address.ip().to_canonical()).collect();
        let nics =
            routes::interfaces().into_iter().filter(|interface| used.contains(&interface.subnet.address));
        let reasons = vec!["of a peer's addresses, the first that answers decides the NIC".into()];
        Some(Description {
            nics: nics.map(|interface| interface.name).collect(),
            reasons,
            ..Description::default()
        })
    }

    fn connect(&mut self, peer: PeerId) -> Result<Limits> {
        self.manager.dial((peer, self.shard))?;
        let piece = if self.manager.privacy == Privacy::Encrypted { encrypted::PIECE } else { PIECE };
        let (eager, nonblocking_eager) = self.manager.eager_limits;
        Ok(Limits { frame: framing::LONGEST, piece, eager, nonblocking_eager })
    }

    fn send(&mut self, to: PeerId, header: &Header, payload: Payload<'_>) -> Result<bool> {
        let taken = self.unpolled < MOST_UNPOLLED && self.offer(to, header, payload, Manner::Prompt)?;
        if taken {
            self.unpolled += FRAME_COST + payload.size();
            if self.unpolled >= MOST_UNPOLLED {
                self.mailbox.watcher.alert();
            }
        }
        Ok(taken)
    }

    fn send_steadily(&mut self, to: PeerId, header: &Header, payload: Payload<'_>) -> Result<bool> {
        self.offer(to, header, payload, Manner::Steady)
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        (self.polls, self.unpolled) = (self.polls.wrapping_add(1), 0);
        if std::mem::take(&mut self.is_holding) {
            self.mailbox.release();
        }
        if self.mailbox.watcher.note_poll() {
            self.read_news(sink)?;
            return self.sweep(sink).map(|_| true);
        }
        // Reading the likely socket saves a system call when it is the right one.
        let sweep_every = match self.open_lines {
            0 => return Ok(false),
            _ if self.mailbox.blocked.load(Relaxed) > 0 => 1,
            1 if self.streak > 0 => return self.receive(self.hot, sink),
            _ => 1 + self.streak.min(15) / 4,
        };
        if self.polls.is_multiple_of(sweep_every) { self.sweep(sink) } else { self.receive(self.hot, sink) }
    }

    fn forget(&mut self, peer: PeerId, sink: &mut dyn Sink) {
        // Only the sink could make these fail, and it tolerates losses.
        while let Ok(true) = self.receive(peer, sink) {}
        self.hang_up(peer);
    }

    fn prepare_to_sleep(&mut self) {
        self.streak = 0;
        self.mailbox.watcher.arm();
    }

    fn wake_peers(&mut self) -> bool {
        if self.mailbox.watcher.take_progress_request() {
            self.mailbox.watcher.arm();
        }
        // No bell rings for an acknowledgement, so a rank that waits for one must look again soon.
        self.is_leaving
    }

    fn begin_leaving(&mut self, is_left: &dyn Fn(PeerId) -> bool) {
        Self::open_lines(&mut self.lines)
            .filter(|open| is_left(open.link.peer))
            .for_each(|open| open.leave = Leave::Due);
    }

    fn has_left(&mut self) -> bool {
        self.is_leaving = self.mailbox.has_news();
        for open in Self::open_lines(&mut self.lines) {
            if open.leave == Leave::Due && open.link.say_farewell(&self.mailbox) {
                open.leave = Leave::Said;
            }
            if open.leave == Leave::Said && open.link.is_flushed() {
                open.leave = Leave::Done;
            }
            self.is_leaving |= matches!(open.leave, Leave::Due | Leave::Said);
        }
        !self.is_leaving
    }
}
