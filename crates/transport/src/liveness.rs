//! Noticing a dead host or a cut link on a fabric, within `btl_tcp_timeout`.
//!
//! A peer that falls silent is sent heartbeats. If it answers none, it may only be stopped, as in a debugger, which is
//! no error. So it is then called over TCP, where its kernel accepts for it, and its I/O thread answers only if it runs.
//!
//! | Over TCP | Verdict |
//! |---|---|
//! | no connection, or its kernel falls silent too | the process has ended, its host is down, or the link is cut |
//! | a connection, but no answer, or "I have not been polling" | it is stopped or held up: wait on |
//! | "I have been polling" | the fabric alone is cut |

use std::collections::HashMap;
use std::net::TcpStream;
use std::ops::ControlFlow::Continue;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tutti_os::descriptors::Shortage;
use tutti_os::reactor::Reactor;
use tutti_os::sync::lock;
use tutti_params::Registry;

use crate::tcp::routes::Listing;
use crate::tcp::socket::{self, Tuning};
use crate::tcp::{ConnectionManager, settings};
use crate::wakeup::Wakeup;
use crate::watcher::{Timer, Watcher};
use crate::{Directory, Error, PeerId, Result};

/// After how many ticks of silence a peer is sent heartbeats, is called over TCP, and is judged.
const HEARTBEATS: std::ops::RangeInclusive<u8> = 2..=4;
const INQUIRY: u8 = 6;
const VERDICT: u8 = 8;
/// A rank that has polled at each of this many ticks would have answered a heartbeat.
const RESPONSIVE: u32 = 3;
/// An answer is a tag that only the job can compute for that rank, and whether it has been polling.
const ANSWER: usize = 17;

struct Ticks {
    /// For each shard, whether it has yet to act on the last tick, and how to wake it.
    shards: Vec<(Arc<AtomicBool>, Arc<Watcher>)>,
    last: Instant,
    /// How many ticks in a row have come on time, and been acted on by every shard.
    punctual: u32,
}

/// What a rank's shards have in common.
pub struct Liveness {
    directory: Arc<Directory>,
    listing: Listing,
    tuning: Tuning,
    timer: Timer,
    ticks: Mutex<Ticks>,
}

impl Liveness {
    /// The key under which [`Liveness::address`] is published.
    pub const KEY: &str = "alive";

    /// Starts to tick and to answer, if the job spans nodes. Within one, the launcher notices every death.
    pub fn start(
        registry: &Registry,
        directory: &Arc<Directory>,
        reactor: &Reactor,
        host: &str,
    ) -> Result<Arc<Self>> {
        let failure = |error| Error(format!("cannot watch the fabric's links: {error}"));
        let spans_nodes = directory.ranks_on_node() < directory.job_size();
        // A rank that cannot listen is judged only by the errors that the fabric itself reports.
        let listening =
            spans_nodes.then(|| ConnectionManager::listen_apart(registry)).and_then(|listening| {
                listening
                    .inspect_err(|why| {
                        tutti_params::verbose!(Transport, "peers cannot ask whether this rank runs: {why}")
                    })
                    .ok()
            });
        let (listeners, addresses) = listening.unwrap_or_default();
        let liveness = Arc::new(Self {
            directory: Arc::clone(directory),
            listing: Listing { host: host.into(), addresses },
            tuning: Tuning { patience: settings::patience(registry), congestion: String::new() },
            timer: Timer::new().map_err(failure)?,
            ticks: Mutex::new(Ticks { shards: Vec::new(), last: Instant::now(), punctual: 0 }),
        });
        for listener in listeners {
            let (answering, mut shortage) = (Arc::clone(&liveness), Shortage::default());
            let answer = move |_: &Reactor, listener: &mut _| {
                let _ = shortage.retry_if_transient(
                    tutti_os::tcp::accept(listener).map(|caller| answering.answer(&caller)),
                );
                Continue(())
            };
            reactor.watch(listener, answer).map_err(failure)?;
        }
        if spans_nodes {
            let ticking = Arc::clone(&liveness);
            liveness.timer.watch(reactor, move || ticking.tick()).map_err(failure)?;
            liveness.timer.set(liveness.period());
        }
        Ok(liveness)
    }

    /// What peers need to call this rank.
    pub fn address(&self) -> Vec<u8> {
        self.listing.encode()
    }

    /// The monitor of the shard that `wakeup` wakes.
    pub fn monitor(self: &Arc<Self>, wakeup: &Wakeup) -> Monitor {
        let is_due = Arc::new(AtomicBool::new(false));
        lock(&self.ticks).shards.push((Arc::clone(&is_due), wakeup.watcher()));
        Monitor { liveness: Arc::clone(self), is_due, inquiries: HashMap::new() }
    }

    fn period(&self) -> Duration {
        self.tuning.patience / VERDICT.into()
    }

    fn tag(&self, rank: PeerId) -> [u8; ANSWER - 1] {
        let identity = self.directory.identity(rank);
        self.directory.secret(identity.job).derive(&format!("liveness {identity:?}"))
    }

    fn tick(&self) {
        let ticks = &mut *lock(&self.ticks);
        let mut is_punctual = ticks.last.elapsed() < 2 * self.period();
        for (is_due, watcher) in &ticks.shards {
            is_punctual &= !is_due.swap(true, SeqCst);
            watcher.alert();
        }
        ticks.punctual = if is_punctual { ticks.punctual.saturating_add(1) } else { 0 };
        ticks.last = Instant::now();
        self.timer.set(self.period());
    }

    /// Reads nothing, and keeps no connection, so a stranger can neither learn nor hold anything.
    fn answer(&self, caller: &TcpStream) {
        let ticks = lock(&self.ticks);
        let is_responsive = ticks.punctual >= RESPONSIVE && ticks.last.elapsed() < 2 * self.period();
        let _ = socket::say(caller, &[&self.tag(self.directory.me())[..], &[is_responsive.into()]].concat());
    }
}

/// For how many ticks nothing has come from a peer. Ticks are counted, and not time, since this rank may be stopped too.
#[derive(Clone, Copy, Debug, Default)]
pub struct Silence(u8);

impl Silence {
    /// Notes that something has come.
    #[inline]
    pub fn end(&mut self) {
        self.0 = 0;
    }
}

/// What to do about a peer.
#[derive(Debug)]
pub enum Verdict {
    /// Nothing.
    Wait,
    /// Send it something that it answers at once. Neither may count as work in a poll, or no rank would seem stuck.
    SendHeartbeat,
    /// Give it up, for this reason.
    Lost(Error),
}

/// A call to a silent peer, at all of its addresses.
struct Inquiry {
    host: String,
    /// Each with what it has heard.
    calls: Vec<(TcpStream, Vec<u8>)>,
}

/// One shard's watch over its peers.
pub struct Monitor {
    liveness: Arc<Liveness>,
    is_due: Arc<AtomicBool>,
    inquiries: HashMap<PeerId, Inquiry>,
}

impl Monitor {
    /// Whether to [check](Monitor::check) each peer now. It can be true only after [`Wakeup::note_poll`] has been.
    pub fn take_due(&self) -> bool {
        self.is_due.swap(false, SeqCst)
    }

    /// How long a peer may be silent.
    pub fn patience(&self) -> Duration {
        self.liveness.tuning.patience
    }

    /// Counts a tick for a peer that is neither lost nor [leaving](crate::closing::Closing::has_begun).
    pub fn check(&mut self, peer: PeerId, silence: &mut Silence) -> Verdict {
        if self.liveness.directory.is_nearby(peer) {
            return Verdict::Wait;
        }
        silence.0 = VERDICT.min(silence.0 + 1);
        match silence.0 {
            VERDICT => return self.judge(peer, silence),
            INQUIRY => self.inquire(peer),
            ticks if HEARTBEATS.contains(&ticks) => return Verdict::SendHeartbeat,
            ..INQUIRY => _ = self.inquiries.remove(&peer),
            _ => {}
        }
        Verdict::Wait
    }

    fn inquire(&mut self, peer: PeerId) {
        let Liveness { directory, tuning, .. } = &*self.liveness;
        let listing = directory.address(peer, Liveness::KEY).ok().and_then(|bytes| Listing::decode(&bytes));
        if let Some(Listing { host, addresses }) = listing.filter(|listing| !listing.addresses.is_empty()) {
            let call = |&address| Some((tuning.connect(address).ok()?, Vec::new()));
            self.inquiries.insert(peer, Inquiry { host, calls: addresses.iter().filter_map(call).collect() });
        }
    }

    fn judge(&mut self, peer: PeerId, silence: &mut Silence) -> Verdict {
        let (tag, tuning) = (self.liveness.tag(peer), &self.liveness.tuning);
        let Some(Inquiry { host, calls }) = self.inquiries.get_mut(&peer) else {
            silence.end();
            return Verdict::Wait;
        };
        let mut is_responsive = None;
        calls.retain_mut(|(call, heard)| match socket::hear(call, heard, ANSWER) {
            Ok(true) if heard.starts_with(&tag) => {
                is_responsive = Some(heard[tag.len()] != 0);
                false
            }
            Ok(false) => call.peer_addr().is_ok() && !tuning.is_silent(call),
            _ => false,
        });
        let seconds = tuning.patience.as_secs();
        let why = match is_responsive {
            Some(true) => format!(
                "it runs on {host}, but has not answered on the fabric for {seconds} s, so the link is cut"
            ),
            Some(false) => {
                silence.end();
                return Verdict::Wait;
            }
            None if calls.is_empty() => format!(
                "it has not answered for {seconds} s, so it has ended, its host {host} is down or the link is cut"
            ),
            None => return Verdict::Wait,
        };
        self.inquiries.remove(&peer);
        Verdict::Lost(Error(format!("{why} (see btl_tcp_timeout)")))
    }
}
