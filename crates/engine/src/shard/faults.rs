//! What becomes of sends and receives when a peer has failed or a communicator has been revoked.
//!
//! The short paths know nothing of either. The first fault closes them for good: it marks every peer as needing
//! checks, and makes every context look as if a message waited in it. The longer paths then come here.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tutti_transport::{Limits, PeerId};

use super::endpoints::Route;
use super::frames::Control;
use super::outbound::Message;
use super::{Caller, Receive, Shard, State};
use crate::request::Activity;
use crate::{Class, Context, Envelope, Error, Group, Rank, Result, error};

/// The way to a peer that has none. Frames for it are dropped.
pub(super) const NO_ROUTE: (Route, Limits) = (Route::Lost, Limits::new(1 << 20, 1 << 20, 0));

/// Who is in a family of contexts. It is recorded only where failures are tolerated.
struct Scope {
    /// The first context of the family.
    identity: Context,
    /// The family whose revocation covers this one.
    owner: Context,
    peers: Group,
    /// This process's own group, if the family is a communicator's. Its other contexts are then for collectives.
    local: Option<Group>,
    /// How many of the failures, in the order of their news, the program has acknowledged here.
    acknowledged: usize,
    channels: Weak<()>,
}

impl Scope {
    fn has(&self, peer: PeerId) -> bool {
        self.local.iter().chain([&self.peers]).any(|group| group.rank_of(peer).is_some())
    }

    fn is_collective(&self, context: Context) -> bool {
        self.local.is_some() && context != self.identity
    }
}

/// A suspected failure: a peer that a transport has lost, and that the launcher has yet to call dead.
struct Suspect {
    peer: PeerId,
    since: Instant,
    why: String,
}

#[derive(Default)]
pub struct Faults {
    /// Whether anything has failed or been revoked.
    pub any: bool,
    /// How long a peer may stay suspected, if failures are tolerated.
    pub patience: Option<Duration>,
    suspects: Vec<Suspect>,
    /// The peers that have failed, with their names.
    lost: Vec<(PeerId, String)>,
    /// The revoked families, each with the peer that told of it.
    revoked: HashMap<Context, PeerId>,
    scopes: HashMap<Context, Scope>,
}

fn failed((_, name): &(PeerId, String)) -> Error {
    error!(ProcFailed, "{name} has failed")
}

impl Faults {
    /// Fails if `context` is revoked.
    pub fn require_open(&self, context: Context) -> Result<()> {
        let family = context.family();
        let owner = || self.scopes.get(&family).map_or(family, |scope| scope.owner);
        if self.any && self.revoked.contains_key(&owner()) {
            return Err(error!(Revoked, "the communicator has been revoked"));
        }
        Ok(())
    }

    /// Fails if `peer` has.
    pub fn require_alive(&self, peer: PeerId) -> Result<()> {
        self.lost.iter().find(|lost| lost.0 == peer).map(failed).map_or(Ok(()), Err)
    }

    /// Fails if `context` is revoked, or is for collectives and any member has failed. A collective that went on
    /// would pass on data that never came.
    pub fn require_whole(&self, context: Context) -> Result<()> {
        self.require_open(context)?;
        let scope = self.scopes.get(&context.family()).filter(|scope| scope.is_collective(context));
        scope
            .and_then(|scope| self.lost.iter().find(|lost| scope.has(lost.0)))
            .map(failed)
            .map_or(Ok(()), Err)
    }

    /// Fails if `message` must not be sent.
    pub fn check_send(&self, message: &Message) -> Result<()> {
        self.require_whole(message.envelope.context)?;
        self.require_alive(message.to)
    }

    /// Fails if a receive that has found no message must not wait for one.
    pub fn check_receive(&self, pattern: &Envelope) -> Result<()> {
        self.require_whole(pattern.context)?;
        let Some(scope) = self.scopes.get(&pattern.context.family()) else { return Ok(()) };
        if pattern.source != Rank::ANY {
            return scope.peers.get(pattern.source).map_or(Ok(()), |peer| self.require_alive(peer));
        }
        let mut news = self.lost.iter().skip(scope.acknowledged);
        match news.find(|lost| scope.local.is_some() && scope.peers.rank_of(lost.0).is_some()) {
            Some((_, name)) => Err(error!(
                ProcFailedPending,
                "{name} has failed, and may have been the one to send; MPIX_Comm_ack_failed lets the receive go on"
            )),
            None => Ok(()),
        }
    }

    /// Hears that a transport cannot reach `peer`. That ends the job, unless the launcher may soon call it dead.
    pub fn suspect(&mut self, peer: PeerId, why: String) -> tutti_transport::Result<()> {
        if self.patience.is_none() {
            return Err(tutti_transport::Error(why));
        }
        if self.require_alive(peer).is_ok() {
            self.suspects.push(Suspect { peer, since: Instant::now(), why });
        }
        Ok(())
    }

    /// Stops waiting for news of the peers that `is_left` picks.
    pub fn clear_suspects(&mut self, is_left: impl Fn(PeerId) -> bool) {
        self.suspects.retain(|suspect| !is_left(suspect.peer));
    }

    /// Whether news of a death may be on its way.
    pub fn has_suspects(&self) -> bool {
        !self.suspects.is_empty()
    }

    /// Fails if a peer has been out of reach for so long that it must be alive. Only the launcher may call a peer
    /// dead, since agreement rests on nobody being wrong about that.
    pub fn check_suspects(&self) -> tutti_transport::Result<()> {
        let overdue = self.suspects.first().filter(|suspect| Some(suspect.since.elapsed()) > self.patience);
        overdue.map_or(Ok(()), |suspect| Err(tutti_transport::Error(suspect.why.clone())))
    }

    /// Makes the revocation of `parent` cover `context`.
    pub fn adopt(&mut self, context: Context, parent: Context) {
        let owner = self.scopes.get(&parent.family()).map(|scope| scope.owner);
        if let Some((scope, owner)) = self.scopes.get_mut(&context.family()).zip(owner) {
            scope.owner = owner;
        }
    }

    /// Notes that `context` is that of a communicator, in which this process's group is `local`.
    pub fn found(&mut self, context: Context, local: &Group) {
        self.scopes.entry(context.family()).and_modify(|scope| scope.local = Some(local.clone()));
    }
}

impl State {
    /// Records whom ranks name in the family of `context`, for as long as the result lives or a receive may wait.
    pub fn register_scope(&mut self, context: Context, peers: &Group) -> Arc<()> {
        let (family, scopes) = (context.family(), &mut self.faults.scopes);
        if let Some(channels) = scopes.get(&family).and_then(|scope| scope.channels.upgrade()) {
            return channels;
        }
        if scopes.len() == scopes.capacity() {
            scopes
                .retain(|_, scope| scope.channels.strong_count() > 0 || self.posted.may_hold(scope.identity));
            scopes.reserve(scopes.len());
        }
        let channels = Arc::new(());
        let scope = Scope {
            identity: context,
            owner: family,
            peers: peers.clone(),
            local: None,
            acknowledged: 0,
            channels: Arc::downgrade(&channels),
        };
        scopes.insert(family, scope);
        channels
    }

    /// Gives back all that is kept for a process of another job that has ended. What still needed it fails.
    #[cold]
    pub(super) fn forget_peer(&mut self, peer: PeerId) {
        if self.faults.require_alive(peer).is_ok() {
            let error = error!(ProcFailed, "a process of another job has ended while it was still connected");
            self.abandon_sends(peer, &error);
            self.abandon_receives(peer, &error);
            self.rendezvous.forget(peer);
            self.transfers.abandon(peer);
            self.budget.forget(peer);
            self.peers.remove(peer);
        }
    }

    /// Lets wildcard receives in `context` go on despite the first `count` failures.
    pub fn acknowledge(&mut self, context: Context, count: usize) {
        self.faults.scopes.entry(context.family()).and_modify(|scope| scope.acknowledged = count);
        self.review_receives();
    }

    /// Revokes the family of `context`, on the word of `origin`. Returns whether that is news.
    pub(super) fn revoke(&mut self, context: Context, origin: PeerId) -> bool {
        let is_news = !self.faults.revoked.contains_key(&context.family());
        if is_news {
            self.faults.revoked.insert(context.family(), origin);
            self.review();
        }
        is_news
    }

    /// Closes the short paths, and ends the operations that can no longer succeed.
    fn review(&mut self) {
        if !std::mem::replace(&mut self.faults.any, true) {
            self.unexpected.pretend_to_hold();
            self.peers.disable_short_paths();
        }
        self.review_receives();
        // The receiver may be copying from a send's buffer, so the send has to be taken back in the usual way.
        let doomed = self.sends.iter().filter(|(_, send)| self.faults.check_send(&send.message).is_err());
        for (id, request) in doomed.filter_map(|(id, send)| Some((id, send.request?))).collect::<Vec<_>>() {
            if self.requests.at(request).activity == Activity::Sending(id) {
                self.cancel_send(id);
            }
        }
        self.probers.drain(..).for_each(std::task::Waker::wake);
    }

    fn review_receives(&mut self) {
        let posted: Vec<_> = self.posted.iter().map(|(id, &pattern, it)| (id, pattern, it.request)).collect();
        posted.into_iter().for_each(|(id, pattern, request)| self.review_receive(id, &pattern, request));
    }

    fn review_receive(&mut self, id: u32, pattern: &Envelope, request: crate::RequestId) {
        match self.faults.check_receive(pattern) {
            Ok(()) => self.requests.resume(request),
            Err(error) if error.class() == Class::ProcFailedPending => self.requests.stall(request, error),
            Err(error) => {
                self.unpost(id);
                self.requests.complete(request, Err(error).into());
            }
        }
    }
}

impl Shard {
    /// [`Shard::post`], once there has been a fault. What a peer sent before it failed can still be received.
    #[cold]
    #[inline(never)]
    pub(super) fn post_checked(&mut self, pattern: Envelope, receive: Receive, caller: Caller) {
        let request = receive.request;
        if let Err(error) = self.state.faults.require_open(pattern.context) {
            return self.state.requests.complete(request, Err(error).into());
        }
        self.post_unchecked(pattern, receive, caller);
        if let Activity::Posted(id) = self.state.requests.at(request).activity {
            self.state.review_receive(id, &pattern, request);
        }
    }

    /// Revokes the family of `context`, here and at `members`.
    pub fn revoke(&mut self, context: Context, members: impl Iterator<Item = PeerId>) {
        if self.state.revoke(context, self.directory.me()) {
            self.broadcast_revoke(context, members);
        }
        self.settle();
    }

    fn broadcast_revoke(&mut self, context: Context, members: impl Iterator<Item = PeerId>) {
        for peer in members.filter(|&peer| peer != self.directory.me()) {
            self.state.peers.queue_control(peer, Control::Revoke { context });
        }
    }

    /// Whether word of a revocation has yet to leave.
    pub fn has_unsent_revoke(&self) -> bool {
        self.state
            .peers
            .iter()
            .flat_map(|(_, peer)| &peer.controls)
            .any(|control| matches!(control, Control::Revoke { .. }))
    }

    /// Takes what has come from a peer that has died, and ends everything that needs more of it.
    pub fn handle_death(&mut self, peer: PeerId) {
        self.endpoints.forget(peer, &mut self.state);
        let state = &mut self.state;
        let lost = (peer, self.directory.describe(peer));
        state.abandon_sends(peer, &failed(&lost));
        state.abandon_receives(peer, &failed(&lost));
        state.rendezvous.forget(peer);
        state.transfers.abandon(peer);
        state.faults.clear_suspects(|suspected| suspected == peer);
        state.faults.lost.push(lost);
        state.review();

        // It may not have got to tell everyone of its revocations.
        let heard = state.faults.revoked.iter().filter(|&(_, &origin)| origin == peer);
        for family in heard.map(|(&family, _)| family).collect::<Vec<_>>() {
            let members: Vec<_> = match self.state.faults.scopes.get(&family) {
                Some(Scope { peers, local: Some(local), .. }) => peers.union(local).members().to_vec(),
                _ => (0..self.directory.job_size() as u32).map(PeerId).collect(),
            };
            self.broadcast_revoke(family, members.into_iter());
        }
        self.settle();
    }
}
