//! A proven connection, and its sending side, which the shard shares with the I/O thread.

use std::net::TcpStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use tutti_os::noise::Encryptor;
use tutti_os::sync::lock;

use super::alignment::needs_padding;
use super::encrypted::{PIECE, Writer};
use super::mailbox::Mailbox;
use super::socket::{self, range};
use crate::framing::{FAREWELL, PADDING, prefix};
use crate::{Header, Payload, PeerId};

/// A payload no longer than this is copied behind its prefix, which costs less than a vectored write.
pub const COPIED: usize = 16 << 10;
/// How much may be gathered for one write.
const GATHERED: usize = 60 << 10;
/// How long the kernel may have no memory for writes before the connection counts as lost.
const LONGEST_SHORTAGE: Duration = Duration::from_secs(10);

/// How a frame is to be sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// At once. What the socket has no room for is copied.
    Prompt,
    /// With those that follow it, or at the next flush.
    Gathered,
    /// At once, and with no copy: it will be offered again until all of it has gone.
    Steady,
}

#[derive(Default)]
struct Outbox {
    bytes: Vec<u8>,
    /// How many of them have gone.
    sent: usize,
    /// A steady frame that has begun to go, and how much of its payload has.
    open: Option<(Header, usize)>,
    /// Whether the socket is full, and watched for room.
    blocked: bool,
    closed: bool,
    /// Why a write failed. The socket tells its error only once, and the reading side needs it.
    failure: Option<Errno>,
    /// When the kernel first and last had no memory for a write.
    shortage: Option<(Instant, Instant)>,
    encrypted: Option<Box<Writer>>,
}

impl Outbox {
    /// Whether the socket has been given all that was taken.
    fn is_empty(&self) -> bool {
        self.bytes.is_empty() && !self.has_unsent_records()
    }

    fn has_unsent_records(&self) -> bool {
        self.encrypted.as_ref().is_some_and(|writer| writer.has_unsent())
    }

    /// Notes that the kernel has no memory for a write, and gives how long that has lasted.
    #[cold]
    fn note_shortage(&mut self) -> Duration {
        let now = Instant::now();
        // A write that fails so is repeated at once, so after a gap this is a new shortage.
        let ongoing = self.shortage.filter(|&(_, last)| now - last < LONGEST_SHORTAGE / 2);
        now - self.shortage.insert((ongoing.map_or(now, |(first, _)| first), now)).0
    }
}

/// One shard's connection to one peer.
pub struct Link {
    pub peer: PeerId,
    /// The peer and its host, for messages.
    pub name: String,
    pub socket: Arc<TcpStream>,
    outbox: Mutex<Outbox>,
}

impl Link {
    pub fn new(peer: PeerId, name: String, socket: Arc<TcpStream>, encryptor: Option<Encryptor>) -> Self {
        let encrypted = encryptor.map(|encryptor| Box::new(Writer::new(encryptor)));
        Self { peer, name, socket, outbox: Mutex::new(Outbox { encrypted, ..Outbox::default() }) }
    }

    /// Takes a frame, or returns false if there is no room for all of it just now.
    pub fn send(&self, mailbox: &Mailbox, header: &Header, payload: Payload<'_>, manner: Manner) -> bool {
        let (out, len) = (&mut *lock(&self.outbox), payload.size());
        let address = payload.address().filter(|_| len > COPIED);
        let done = match out.open {
            _ if out.closed => return true,
            Some((open, done)) if manner == Manner::Steady && open == *header && !out.blocked => done,
            Some(_) => return false,
            None if out.blocked && out.bytes.len() + len > GATHERED => return false,
            None => {
                if address.is_some_and(needs_padding) && out.bytes.is_empty() {
                    out.bytes.extend_from_slice(PADDING.as_flattened());
                }
                out.bytes.extend_from_slice(&prefix(header, len));
                0
            }
        };
        let Some(address) = address.filter(|_| !out.blocked) else {
            // A payload that was in one piece stays so, and therefore none of this one has gone.
            payload.append_to(&mut out.bytes);
            if !out.blocked && (manner != Manner::Gathered || out.bytes.len() >= GATHERED) {
                self.write(mailbox, out, Payload::bytes(&[]));
            }
            return true;
        };
        // SAFETY: both are ends of the payload.
        let rest = |done: usize| unsafe { Payload::raw(address.add(done), len - done) };
        let done = done + self.write(mailbox, out, rest(done));
        out.open = (done < len && manner == Manner::Steady).then_some((*header, done));
        if out.open.is_none() {
            rest(done).append_to(&mut out.bytes);
        }
        out.open.is_none()
    }

    /// Writes what is gathered and then `more`, which is in one piece. Returns how much of `more` went.
    fn write(&self, mailbox: &Mailbox, out: &mut Outbox, more: Payload<'_>) -> usize {
        let gathered = &out.bytes[out.sent..];
        let (first, all) = (gathered.len(), gathered.len() + more.size());
        let ranges =
            [range(gathered.as_ptr(), first), range(more.address().unwrap_or_default(), more.size())];
        let result = match &mut out.encrypted {
            // SAFETY: the one is a slice, and the other a payload.
            None => unsafe { socket::write(&self.socket, ranges) },
            Some(writer) => {
                // SAFETY: a payload's bytes are readable, and nothing changes them while it is sent.
                let bytes = |start| unsafe { std::slice::from_raw_parts(start, more.size()) };
                let more = more.address().filter(|_| more.size() > 0).map_or(&[][..], bytes);
                writer.write(&self.socket, [gathered, more], &mut lock(&mailbox.records))
            }
        };
        let written = match result {
            Ok(written) => written,
            Err(Errno::AGAIN | Errno::INTR) => 0,
            Err(Errno::NOBUFS | Errno::NOMEM) if out.note_shortage() < LONGEST_SHORTAGE => 0,
            // The reading side will come to the end of the stream, and judge.
            Err(error) => {
                (out.closed, out.failure) = (true, Some(error));
                out.encrypted.iter_mut().for_each(|writer| writer.discard());
                let _ = self.socket.shutdown(std::net::Shutdown::Both);
                all
            }
        };
        out.sent += written.min(first);
        if written >= first {
            out.bytes.clear();
            out.sent = 0;
            let most_kept = if out.encrypted.is_some() { 2 * PIECE } else { 16 * GATHERED };
            if out.bytes.capacity() > most_kept {
                out.bytes = Vec::new();
            }
        }
        let is_blocked = written < all || out.has_unsent_records();
        self.set_blocked(mailbox, out, is_blocked);
        written.saturating_sub(first)
    }

    fn set_blocked(&self, mailbox: &Mailbox, out: &mut Outbox, blocked: bool) {
        if std::mem::replace(&mut out.blocked, blocked) != blocked {
            mailbox.blocked.fetch_add(if blocked { 1 } else { -1 }, Relaxed);
            let flags = if blocked { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
            // Changing an entry that exists cannot fail.
            let _ =
                epoll::modify(&mailbox.sockets, &self.socket, EventData::new_u64(self.peer.0.into()), flags);
        }
    }

    /// Writes what is gathered, unless the socket is known to be full and there is no news that it `has_room`.
    pub fn flush(&self, mailbox: &Mailbox, has_room: bool) {
        let out = &mut *lock(&self.outbox);
        if out.is_empty() && has_room {
            self.set_blocked(mailbox, out, false);
        } else if !out.is_empty() && (has_room || !out.blocked) {
            self.write(mailbox, out, Payload::bytes(&[]));
        }
    }

    /// Follows the last record with an empty one, by which the peer can tell that it has had them all.
    pub fn confirm(&self, mailbox: &Mailbox) {
        let out = &mut *lock(&self.outbox);
        if let Some(writer) = out.encrypted.as_mut().filter(|writer| writer.is_unconfirmed && !out.blocked) {
            writer.confirm();
            self.write(mailbox, out, Payload::bytes(&[]));
        }
    }

    /// Why a write has failed, if one has.
    pub fn failure(&self) -> Option<Errno> {
        lock(&self.outbox).failure
    }

    /// Says that this process may now exit. Returns false if it is in the middle of a frame, and cannot yet.
    pub fn say_farewell(&self, mailbox: &Mailbox) -> bool {
        let out = &mut *lock(&self.outbox);
        if out.open.is_none() && !out.closed {
            out.bytes.extend_from_slice(&FAREWELL);
            self.write(mailbox, out, Payload::bytes(&[]));
        }
        out.open.is_none()
    }

    /// Whether the peer's host has everything that was sent. After a failure it never will.
    pub fn is_flushed(&self) -> bool {
        let out = &*lock(&self.outbox);
        // A socket that is closed with input unread is reset, and forgets what it may have had to send again.
        !out.closed && out.is_empty() && socket::unacknowledged(&self.socket) == 0
    }

    /// Drops what is waiting to go, and whatever is sent from now on.
    pub fn close(&self, mailbox: &Mailbox) {
        let out = &mut *lock(&self.outbox);
        self.set_blocked(mailbox, out, false);
        *out = Outbox { closed: true, ..Outbox::default() };
        let _ = epoll::delete(&mailbox.sockets, &self.socket);
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}
