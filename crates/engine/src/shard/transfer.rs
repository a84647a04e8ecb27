//! Transfers: the one way in which the engine gets from a peer's memory, or puts there.
//!
//! A transfer is cut into pieces, of which several are in flight, within the transport's limits. Its owner hears of the
//! bytes that have moved. Whatever the transport refuses, or fails to move, goes in frames by [`State::fall_back`].

use std::collections::VecDeque;
use std::ops::Range;

use tutti_transport::PeerId;
use tutti_transport::remote::{Access, Registration, RemoteKey, RemoteLimits, Span, Started};

use super::claims::Claim;
use super::endpoints::Route;
use super::frames::Control;
use super::{Caller, Shard, State};
use crate::slab::Slab;

/// Which way the bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Get,
    Put,
}

/// Whom a transfer is for. `send` and `receive` name entries in the tables of a message's two sides.
#[derive(Clone, Copy)]
pub enum Owner {
    /// The receiver of a long message.
    Receiver { send: u32, receive: u32 },
    /// The sender of one, which helps to copy it.
    Sender { send: u32, receive: u32 },
    /// A put or a get of a window, which keeps the key.
    Window(u32),
}

/// The part of a transfer that has not begun.
pub enum Remaining {
    Range(Range<usize>),
    /// Whatever the peer does not claim first.
    Shared(Claim),
}

/// A get or a put. Offsets count from the start of `local`, and from `address`.
pub struct Transfer {
    pub owner: Owner,
    pub direction: Direction,
    pub peer: PeerId,
    pub route: Route,
    pub limits: RemoteLimits,
    pub local: Span,
    /// What covers `local`. The transfer deregisters it at its end.
    pub registration: Option<Registration>,
    pub key: RemoteKey,
    pub address: u64,
    pub remaining: Remaining,
}

// SAFETY: the owner's buffer stays valid until the owner has heard of every byte, whichever thread moves them.
unsafe impl Send for Transfer {}

struct Running {
    transfer: Transfer,
    in_flight: usize,
    /// The bytes that have moved, and that the owner has yet to hear of.
    moved: usize,
    is_queued: bool,
    /// Whether its peer has died, and its owner has been ended.
    is_abandoned: bool,
}

/// A shard's transfers.
#[derive(Default)]
pub struct Transfers {
    running: Slab<Running>,
    /// The pieces in flight, by token.
    pieces: Slab<(u32, Range<usize>)>,
    /// The transfers that a card moves, and that can start a piece or have ended one.
    ready: VecDeque<u32>,
    /// Those that this rank's threads copy, gets first. Copying takes long, so it is done a piece at a time.
    copies: VecDeque<u32>,
    /// Whether a sender may have been invited to copy, and not yet to send frames.
    may_want_frames: bool,
}

impl Transfers {
    /// Whether [`Shard::advance_transfers`] has anything to do.
    #[inline(always)]
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Whether [`Shard::copy_piece`] has anything to do.
    #[inline(always)]
    pub fn has_copies(&self) -> bool {
        !self.copies.is_empty()
    }

    /// Whether a transfer with a live peer is under way.
    pub fn is_busy(&self) -> bool {
        self.running.len() > 0 && self.running.iter().any(|(_, running)| !running.is_abandoned)
    }

    /// Takes on a transfer, which begins in the next [`Shard::settle`] or [`Shard::copy_piece`].
    pub fn start(&mut self, transfer: Transfer) {
        self.may_want_frames |=
            matches!(transfer.remaining, Remaining::Shared(Claim { wants_frames: false, .. }));
        let running = Running { transfer, in_flight: 0, moved: 0, is_queued: false, is_abandoned: false };
        let id = self.running.insert(running);
        self.queue(id);
    }

    fn queue(&mut self, id: u32) {
        if std::mem::replace(&mut self.running[id].is_queued, true) {
            return;
        }
        match &self.running[id].transfer {
            transfer if !transfer.limits.uses_processor => self.ready.push_back(id),
            // A rank's own receives come first, since in an exchange the peer is busy with its own.
            Transfer { direction: Direction::Get, .. } => {
                let is_get = |&other: &u32| self.running[other].transfer.direction == Direction::Get;
                self.copies.insert(self.copies.iter().rposition(is_get).map_or(0, |last| last + 1), id);
            }
            _ => self.copies.push_back(id),
        }
    }

    /// Leaves no copy to a peer any longer, since no bell rings when a head start ends.
    pub fn end_head_starts(&mut self) {
        for &id in &self.copies {
            if let Remaining::Shared(claim) = &mut self.running[id].transfer.remaining {
                claim.end_head_start();
            }
        }
    }

    /// Stops the transfers with a peer that has died. Their owners hear nothing more.
    pub fn abandon(&mut self, peer: PeerId) {
        let doomed = self.running.iter().filter(|(_, running)| running.transfer.peer == peer);
        for id in doomed.map(|(id, _)| id).collect::<Vec<_>>() {
            self.running[id].is_abandoned = true;
            self.queue(id);
        }
    }
}

impl State {
    /// Hears from a transport that a piece is over.
    pub(super) fn end_piece(&mut self, token: u64, succeeded: bool) {
        let (id, range) = self.transfers.pieces.remove(token as u32);
        let running = &mut self.transfers.running[id];
        running.in_flight -= 1;
        if succeeded {
            running.moved += range.len();
        } else if !running.is_abandoned {
            let Transfer { peer, owner, .. } = running.transfer;
            self.fall_back(peer, owner, range);
        }
        self.transfers.queue(id);
    }

    /// Moves a range in frames, since remote memory cannot.
    pub(super) fn fall_back(&mut self, peer: PeerId, owner: Owner, range: Range<usize>) {
        match owner {
            Owner::Receiver { send, receive } => {
                self.peers.queue_control(
                    peer,
                    Control::Cts { send, receive, offset: range.start, len: range.len() },
                );
            }
            Owner::Sender { send, receive } => self.stream(peer, send, receive, range),
            Owner::Window(copy) => self.refuse_copy(copy, range),
        }
    }

    /// Asks for the rest of each message in frames, now that this rank waits.
    fn ask_for_frames(&mut self) {
        for &id in &self.transfers.copies {
            if let Transfer {
                owner: Owner::Receiver { send, receive },
                peer,
                remaining: Remaining::Shared(claim),
                ..
            } = &mut self.transfers.running[id].transfer
                && !claim.wants_frames
            {
                claim.give_head_start();
                self.peers.queue_control(*peer, claim.invitation(*send, *receive, 0));
            }
        }
    }

    /// Tells an owner, and its peer, that `bytes` have moved.
    fn report(&mut self, peer: PeerId, owner: Owner, bytes: usize) {
        match owner {
            Owner::Receiver { send, receive } => {
                self.peers.queue_control(peer, Control::Fin { send, bytes });
                self.account_received(receive, bytes);
            }
            Owner::Sender { send, receive } => {
                self.peers.queue_control(peer, Control::SenderFin { receive, bytes });
                self.account_sent(send, bytes);
            }
            Owner::Window(copy) => self.account_copy(copy, bytes),
        }
    }
}

/// What became of the attempt to start a piece.
#[derive(PartialEq, Eq)]
enum Attempt {
    Started,
    NoRoom,
    LeftToPeer,
    NothingLeft,
}

impl Shard {
    /// Gives the cards as many pieces as they take, and ends the transfers that are complete.
    #[inline(never)]
    pub(super) fn advance_transfers(&mut self) {
        for _ in 0..self.state.transfers.ready.len() {
            let Some(id) = self.state.transfers.ready.pop_front() else { break };
            let has_room = |running: &Running| running.in_flight < running.transfer.limits.depth;
            let mut attempt = Attempt::Started;
            while attempt == Attempt::Started && has_room(&self.state.transfers.running[id]) {
                attempt = self.start_piece(id);
            }
            if attempt == Attempt::NoRoom {
                self.state.transfers.ready.push_back(id);
            } else {
                self.state.transfers.running[id].is_queued = false;
                self.conclude(id, attempt == Attempt::NothingLeft);
            }
        }
    }

    /// Copies one piece. If `only_unshared`, it leaves alone what a peer has been invited to copy. Returns whether
    /// there was anything to do.
    #[inline(never)]
    pub fn copy_piece(&mut self, only_unshared: bool) -> bool {
        if self.state.rendezvous.caller.will_wait()
            && std::mem::take(&mut self.state.transfers.may_want_frames)
        {
            self.state.ask_for_frames();
        }
        let Transfers { copies, running, .. } = &self.state.transfers;
        let suits =
            |&id: &u32| !only_unshared || matches!(running[id].transfer.remaining, Remaining::Range(_));
        let Some(place) = copies.iter().position(suits) else { return false };
        let id = copies[place];
        let attempt = self.start_piece(id);
        if attempt == Attempt::LeftToPeer {
            return self.settle();
        }
        let is_over = attempt == Attempt::NothingLeft || !self.has_remaining(id);
        if is_over {
            self.state.transfers.copies.remove(place);
            self.state.transfers.running[id].is_queued = false;
        }
        self.conclude(id, is_over);
        self.settle();
        true
    }

    fn has_remaining(&mut self, id: u32) -> bool {
        let transfer = &self.state.transfers.running[id].transfer;
        match &transfer.remaining {
            Remaining::Range(range) => !range.is_empty(),
            Remaining::Shared(claim) => {
                self.endpoints.remote_memory(transfer.route).is_some_and(|it| claim.is_open(it))
            }
        }
    }

    fn start_piece(&mut self, id: u32) -> Attempt {
        let Transfers { running, pieces, .. } = &mut self.state.transfers;
        let Running { transfer, in_flight, moved, is_abandoned, .. } = &mut running[id];
        let Some(memory) = self.endpoints.remote_memory(transfer.route).filter(|_| !*is_abandoned) else {
            return Attempt::NothingLeft;
        };
        let range = match &mut transfer.remaining {
            Remaining::Range(range) => {
                range.start..range.end.min(range.start.saturating_add(transfer.limits.piece))
            }
            Remaining::Shared(claim) => {
                // In a crowd, a sender that waits needs only its turn on a core.
                let is_crowded = claim.wants_frames && self.state.rendezvous.caller == Caller::Yielding;
                let is_about_to_answer = is_crowded && memory.is_waiting(transfer.peer);
                if claim.is_left_to_peer(memory, is_about_to_answer) {
                    return Attempt::LeftToPeer;
                }
                claim.take(memory, transfer.direction).unwrap_or_default()
            }
        };
        if range.is_empty() {
            return Attempt::NothingLeft;
        }
        let Transfer { peer, owner, key, registration, local, .. } = *transfer;
        let token = pieces.insert((id, range.clone()));
        let local = Span { start: local.start.wrapping_add(range.start), len: range.len(), ..local };
        let address = transfer.address + range.start as u64;
        let access = Access { peer, key, address, local, registration, token: token.into() };
        // SAFETY: the owner keeps both sides' bytes for this transfer until it has heard that they have moved.
        let started = unsafe {
            match transfer.direction {
                Direction::Get => memory.get(&access),
                Direction::Put => memory.put(&access),
            }
        };
        if !matches!(started, Ok(Started::Pending)) {
            pieces.remove(token);
        }
        let mut taken = range;
        match (&started, &transfer.remaining) {
            (Ok(Started::Done), _) => *moved += taken.len(),
            (Ok(Started::Pending), _) => *in_flight += 1,
            (Ok(Started::NoRoom), Remaining::Range(_)) => return Attempt::NoRoom,
            (_, Remaining::Range(rest)) => taken.end = rest.end,
            (_, Remaining::Shared(_)) => {}
        }
        if let Remaining::Range(rest) = &mut transfer.remaining {
            rest.start = taken.end;
        }
        if !matches!(started, Ok(Started::Done | Started::Pending)) {
            self.state.fall_back(peer, owner, taken);
            let suspect = started.map(drop).or_else(|why| self.state.faults.suspect(peer, why.0));
            self.or_fatal(suspect);
        }
        Attempt::Started
    }

    /// Once no piece is in flight: ends the transfer if it `is_all_started`, and tells its owner what has moved.
    fn conclude(&mut self, id: u32, is_all_started: bool) {
        let running = &mut self.state.transfers.running[id];
        if running.in_flight > 0 {
            return;
        }
        let Transfer { peer, owner, route, key, registration, .. } = running.transfer;
        let (moved, is_abandoned) = (std::mem::take(&mut running.moved), running.is_abandoned);
        if is_all_started {
            if let Remaining::Shared(claim) = self.state.transfers.running.remove(id).transfer.remaining {
                self.state.rendezvous.slots.close(&claim);
            }
            if let Some(memory) = self.endpoints.remote_memory(route) {
                registration.inspect(|&registration| memory.deregister(registration));
                if !matches!(owner, Owner::Window(_)) {
                    memory.release(key);
                }
            }
        }
        if moved > 0 && !is_abandoned {
            self.state.report(peer, owner, moved);
        }
    }
}
