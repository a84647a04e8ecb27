//! A shard's transports, and which of them leads to a peer.

mod network_sink;

use network_sink::NetworkSink;
use tutti_transport::loopback::Loopback;
use tutti_transport::remote::RemoteMemory;
use tutti_transport::sm::Sm;
use tutti_transport::{Header, Limits, Payload, PeerId, Result, Transport};

use super::State;
use super::frames::{DATA, MORE};
use super::one_sided::{PIECE, STREAM};
use crate::Engine;

/// A network counts as active until this many polls have found work in shared memory alone.
const ACTIVE_POLLS: u32 = 16;
/// A thread that spins leaves networks that are not active out of this many polls, since theirs may be system calls.
const SKIPPED_POLLS: u32 = 512;

/// The transports of one shard. Shared memory is apart from the rest so that its path has no virtual call.
pub struct Endpoints {
    /// To this rank itself.
    pub own: Loopback,
    /// To ranks on this node.
    pub sm: Option<Sm>,
    /// To any rank, in order of preference.
    pub networks: Vec<Box<dyn Transport>>,
}

/// A shard's transports in use.
pub(crate) struct Transports {
    pub own: Loopback,
    pub sm: Option<Sm>,
    networks: Vec<Box<dyn Transport>>,
    /// What is left of [`ACTIVE_POLLS`], and of [`SKIPPED_POLLS`].
    active_polls: u32,
    skipped_polls: u32,
}

/// One of a shard's transports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Own,
    Sm,
    Network(usize),
    /// None: the peer has died, or is out of reach.
    Lost,
}

impl Transports {
    pub fn new(Endpoints { own, sm, networks }: Endpoints) -> Self {
        Self { own, sm, networks, active_polls: 0, skipped_polls: 0 }
    }

    #[inline]
    pub fn get(&mut self, route: Route) -> Option<&mut dyn Transport> {
        Some(match route {
            Route::Own => &mut self.own,
            Route::Sm => self.sm.as_mut()?,
            Route::Network(index) => &mut **self.networks.get_mut(index)?,
            Route::Lost => return None,
        })
    }

    #[inline]
    pub fn remote_memory(&mut self, route: Route) -> Option<&mut dyn RemoteMemory> {
        if matches!(route, Route::Network(_)) {
            self.active_polls = ACTIVE_POLLS;
        }
        self.get(route)?.remote_memory()
    }

    /// Tells the peers on this node how many receives with room for a long message are posted.
    pub fn set_expecting(&self, receives: u32) {
        self.sm.as_ref().inspect(|sm| sm.set_expecting(receives));
    }

    /// Whether a network has carried anything lately.
    #[inline]
    pub fn is_network_active(&self) -> bool {
        self.active_polls > 0
    }

    pub(crate) fn all(&mut self) -> impl Iterator<Item = (Route, &mut dyn Transport)> {
        let own = (Route::Own, &mut self.own as &mut dyn Transport);
        let sm = self.sm.iter_mut().map(|sm| (Route::Sm, sm as &mut dyn Transport));
        let networks = self.networks.iter_mut().enumerate();
        [own]
            .into_iter()
            .chain(sm)
            .chain(networks.map(|(i, network)| (Route::Network(i), &mut **network as _)))
    }

    /// Finds the first transport that reaches `peer`, or says why none does.
    pub(crate) fn connect(&mut self, peer: PeerId) -> std::result::Result<(Route, Limits), String> {
        let mut reasons = Vec::new();
        for (route, transport) in self.all() {
            match transport.connect(peer) {
                Ok(limits) => return Ok((route, limits)),
                Err(_) if route == Route::Own => {}
                Err(error) => reasons.push(format!("{}: {error}", transport.name())),
            }
        }
        Err(if reasons.is_empty() {
            "the setting btl leaves no transport for it".into()
        } else {
            reasons.join("; ")
        })
    }

    /// Sends a frame if there is room, and calls `count` if a network took it.
    #[inline]
    pub(crate) fn send(
        &mut self,
        route: Route,
        to: PeerId,
        header: &Header,
        payload: Payload<'_>,
        count: impl FnOnce(),
    ) -> Result<bool> {
        let counted = |sent: Result<bool>| sent.inspect(|sent| _ = sent.then(count));
        if matches!(route, Route::Network(_)) {
            self.active_polls = ACTIVE_POLLS;
        }
        match (route, &mut self.sm) {
            (Route::Sm, Some(sm)) => sm.try_send(to, header, payload),
            // These stay at the front of their queue until they are taken, and nothing cancels them.
            (Route::Network(index), _) if matches!(header.kind, MORE | DATA | PIECE | STREAM) => {
                counted(self.networks[index].send_steadily(to, header, payload))
            }
            (Route::Network(index), _) => counted(self.networks[index].send(to, header, payload)),
            (Route::Lost, _) => Ok(true),
            _ => self.own.send(to, header, payload),
        }
    }

    /// Delivers what has arrived from a peer that has died, and nothing after that.
    pub(crate) fn forget(&mut self, peer: PeerId, sink: &mut State) {
        self.all().for_each(|(_, transport)| transport.forget(peer, &mut NetworkSink(sink)));
    }

    /// Delivers what has arrived. A caller that `is_spinning` will be back at once.
    #[inline]
    pub(crate) fn poll(&mut self, sink: &mut State, is_spinning: bool) -> Result<bool> {
        let local = self.sm.as_mut().is_some_and(|sm| sm.drain(sink)) | self.own.poll(sink)?;
        if self.networks.is_empty() {
            return Ok(local);
        }
        if is_spinning && !self.is_network_active() && self.skipped_polls > 0 {
            self.skipped_polls -= 1;
            return Ok(local);
        }
        let mut remote = false;
        for network in &mut self.networks {
            remote |= network.poll(&mut NetworkSink(sink))?;
        }
        self.active_polls =
            if remote { ACTIVE_POLLS } else { self.active_polls.saturating_sub(local.into()) };
        self.skipped_polls = SKIPPED_POLLS;
        Ok(local | remote)
    }
}

impl Engine {
    /// Gives the shards one more network, of least preference. `open` makes its ends for a number of shards.
    pub fn add_network(&self, open: impl FnOnce(usize) -> Result<Vec<Box<dyn Transport>>>) -> Result<()> {
        for (shard, network) in self.shards.iter().zip(open(self.shards.len())?) {
            shard.lock().endpoints.networks.push(network);
        }
        Ok(())
    }

    /// Closes every network, since a fabric's provider may keep files until then. Nothing may be sent afterwards.
    pub fn close_networks(&self) {
        self.shards
            .iter()
            .for_each(|shard| shard.lock().endpoints.networks.drain(..).for_each(Transport::dismantle));
    }
}
