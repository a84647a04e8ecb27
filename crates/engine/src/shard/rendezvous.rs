//! The rendezvous protocol: what an RTS offers, and how the message moves once it is matched.
//!
//! The receiver gets it from the sender's memory where the transport can, and otherwise asks for frames with a CTS.
//!
//! Where a get is the processor's work, the message is moved by whichever rank has the time. If both are waiting, frames
//! are quickest, since the two copies overlap. If one is computing, the other copies from buffer to buffer. Neither can
//! know the other's state, so they [claim](super::claims) the pieces. A receiver that begins to wait after the match
//! invites the sender a second time, now to send frames.

use std::time::{Duration, Instant};

use tutti_params::verbose;
use tutti_transport::PeerId;
use tutti_transport::remote::{Registration, Span, Usage};

use super::Shard;
use super::claims::{Claim, Slots};
use super::endpoints::Route;
use super::frames::CONTROL_LEN;
use super::transfer::{Direction, Owner, Remaining, Transfer};
use crate::Buf;

/// Receives with more room than this are told to peers, who may then interrupt this rank with an RTS.
pub const LONG: usize = 16 << 10;

/// A program whose polls are no further apart than this does nothing else.
pub const POLLING_LOOP: Duration = Duration::from_micros(2);

/// Where an RTS says that its message is. The address is 0 if it can only be sent in frames.
#[derive(Default)]
pub struct Source {
    pub address: u64,
    pub key: Box<[u8]>,
}

/// What has happened in a poll, and needs the transports to act on.
pub enum Event {
    /// An RTS has met its receive, which takes `len` bytes.
    Matched { peer: PeerId, send: u32, receive: u32, source: Source, len: usize },
    /// A receiver invites this rank to write pieces to `address`, or if that is 0, to send them in frames.
    Invited { peer: PeerId, send: u32, receive: u32, claim: Claim, address: u64, local: Option<Span> },
    /// A send that had registered its buffer is over.
    Ended(Route, Registration),
}

// SAFETY: a span is only used once a claim has shown that its send is still under way, whichever thread does that.
unsafe impl Send for Event {}

/// What the thread that is in a shard does next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// It may go back to the program before its receives are complete.
    Passing,
    /// Likewise, and it is in a call that polls.
    Polling,
    /// It waits for them, and shares its core.
    Yielding,
    /// It waits for them, with a core of its own.
    Spinning,
}

impl Caller {
    pub fn will_wait(self) -> bool {
        matches!(self, Self::Yielding | Self::Spinning)
    }
}

/// A shard's side of the protocol.
pub struct Rendezvous {
    events: Vec<Event>,
    pub slots: Slots,
    /// How many receives with room for a long message are posted.
    expecting: u32,
    has_news: bool,
    pub caller: Caller,
    /// A poll before then is part of a loop.
    pub next_poll_in_loop: Option<Instant>,
    /// Valgrind can follow only the copies that its own process makes into its own memory.
    may_put: bool,
}

impl Rendezvous {
    pub fn new() -> Self {
        Self {
            events: Vec::new(),
            slots: Slots::default(),
            expecting: 0,
            has_news: false,
            caller: Caller::Passing,
            next_poll_in_loop: None,
            may_put: !tutti_os::cross::under_valgrind(),
        }
    }

    /// Whether [`Shard::advance_rendezvous`] has anything to do.
    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.has_news
    }

    /// Whether a receive with room for a long message is posted.
    #[inline(always)]
    pub fn is_expecting(&self) -> bool {
        self.expecting > 0
    }

    /// Counts a receive into `buf` as posted, or with a `change` of -1, as no longer posted.
    #[inline(always)]
    pub fn expect(&mut self, buf: &Buf, change: i32) {
        if buf.size() > LONG {
            self.expecting = self.expecting.wrapping_add_signed(change);
            self.has_news = true;
        }
    }

    pub fn push(&mut self, event: Event) {
        self.events.push(event);
        self.has_news = true;
    }

    /// Drops what has come from a peer that has died.
    pub fn forget(&mut self, dead: PeerId) {
        self.events.retain(
            |event| !matches!(event, Event::Matched { peer, .. } | Event::Invited { peer, .. } if *peer == dead),
        );
    }
}

impl Shard {
    /// Registers a send's buffer if its receiver could get it, and gives what the RTS is to say.
    pub(super) fn offer(&mut self, route: Route, longest_frame: usize, send: u32) -> Option<(u64, Vec<u8>)> {
        let send = &mut self.state.sends[send];
        let (span, memory) = (send.buf.span()?, self.endpoints.remote_memory(route)?);
        memory.limits(send.message.to).filter(|limits| span.len >= limits.shortest)?;
        // An RTS that found no room has done this before.
        if send.registration.is_none() {
            // SAFETY: the send keeps its buffer until its end, and it is deregistered before the lock is next released.
            send.registration = Some((route, unsafe { memory.register(span, Usage::Source) }?));
        }
        let mut key = Vec::new();
        memory.write_key(send.registration?.1, &mut key);
        (CONTROL_LEN + key.len() <= longest_frame).then_some((span.start as u64, key))
    }

    /// Acts on what the last poll or call has brought.
    #[inline(never)]
    pub(super) fn advance_rendezvous(&mut self) {
        self.state.rendezvous.has_news = false;
        let mut events = std::mem::take(&mut self.state.rendezvous.events);
        for event in events.drain(..) {
            match event {
                Event::Matched { peer, send, receive, source, len } => {
                    self.fetch(peer, send, receive, &source, len)
                }
                Event::Invited { peer, send, receive, claim, address, local } => {
                    self.help(peer, Owner::Sender { send, receive }, claim, address, local);
                }
                Event::Ended(route, registration) => {
                    self.endpoints
                        .remote_memory(route)
                        .into_iter()
                        .for_each(|it| it.deregister(registration));
                }
            }
        }
        if self.state.rendezvous.events.is_empty() {
            self.state.rendezvous.events = events;
        }
        self.endpoints.set_expecting(self.state.rendezvous.expecting);
    }

    /// Starts to move a message that has been matched.
    fn fetch(&mut self, peer: PeerId, send: u32, receive: u32, source: &Source, len: usize) {
        if peer == self.directory.me() {
            let state = &mut self.state;
            state.receives[receive].buf.copy_from(&state.sends[send].buf);
            state.account_received(receive, len);
            return state.account_sent(send, len);
        }
        let transfer = self.prepare_get(peer, send, receive, source, len);
        let how = match &transfer {
            None => "in frames",
            Some(Transfer { remaining: Remaining::Shared(_), .. }) => "copied by whichever rank has the time",
            Some(_) => "by a get",
        };
        verbose!(Protocol, "{len} bytes from {}: rendezvous, {how}", self.directory.describe(peer));
        match transfer {
            Some(transfer) => self.state.transfers.start(transfer),
            None => self.state.fall_back(peer, Owner::Receiver { send, receive }, 0..len),
        }
    }

    fn prepare_get(
        &mut self,
        peer: PeerId,
        send: u32,
        receive: u32,
        source: &Source,
        len: usize,
    ) -> Option<Transfer> {
        let local = Span { len, ..self.state.receives[receive].buf.span().filter(|_| source.address != 0)? };
        let route = self.way(peer).0;
        let memory = self.endpoints.remote_memory(route)?;
        let (limits, key) = (memory.limits(peer)?, memory.import(peer, &source.key)?);
        // SAFETY: the receive is not complete before the transfer has ended.
        let Some(registration) = (unsafe { memory.register(local, Usage::Destination) }) else {
            memory.release(key);
            return None;
        };
        let Rendezvous { slots, caller, may_put, .. } = &mut self.state.rendezvous;
        let (will_wait, is_polled) = (caller.will_wait(), *caller == Caller::Polling);
        // A sender can help only where memory is reached without a key.
        let may_share = limits.uses_processor && source.key.is_empty() && (will_wait || *may_put);
        let mut claim = may_share.then(|| slots.open(memory, len)).flatten();
        if let Some(claim) = &mut claim {
            // A program that polls may turn out to do so in a loop.
            if will_wait || is_polled {
                claim.give_head_start();
            }
            let is_writable = !will_wait && self.state.receives[receive].buf.address().is_some();
            let address = if is_writable { local.start as u64 } else { 0 };
            self.state.peers.queue_control(peer, claim.invitation(send, receive, address));
        }
        Some(Transfer {
            owner: Owner::Receiver { send, receive },
            direction: Direction::Get,
            peer,
            route,
            limits,
            local,
            registration: Some(registration),
            key,
            address: source.address,
            remaining: claim.map_or(Remaining::Range(0..len), Remaining::Shared),
        })
    }

    /// Takes up a receiver's invitation.
    fn help(
        &mut self,
        peer: PeerId,
        owner: Owner,
        mut claim: Claim,
        address: u64,
        local: Option<Span>,
    ) -> Option<()> {
        let route = self.way(peer).0;
        let memory = self.endpoints.remote_memory(route)?;
        if address == 0 {
            return claim.take_rest(memory).map(|rest| self.state.fall_back(peer, owner, rest));
        }
        let local = local.filter(|_| self.state.rendezvous.may_put)?;
        let (limits, key) = (memory.limits(peer)?, memory.import(peer, &[])?);
        // The receiver may be just about to wait.
        claim.give_head_start();
        self.state.transfers.start(Transfer {
            owner,
            direction: Direction::Put,
            peer,
            route,
            limits,
            local,
            registration: None,
            key,
            address,
            remaining: Remaining::Shared(claim),
        });
        Some(())
    }
}
