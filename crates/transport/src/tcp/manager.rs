//! A rank's TCP connection manager: it listens, makes each connection once, and watches over them, all on the I/O
//! thread.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tutti_os::auth::{Privacy, Session};
use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;
use tutti_os::sync::lock;
use tutti_params::Registry;

use super::dial::Dial;
use super::link::Link;
use super::mailbox::{Mailbox, News};
use super::routes::{self, Interface, Listing};
use super::socket::Tuning;
use super::{Tcp, settings};
use crate::watcher::Timer;
use crate::{Directory, Error, Identity, PeerId, Result};

/// A connection joins the shards of one number in two ranks.
pub(super) type Line = (PeerId, usize);

#[derive(Default)]
pub(super) struct Lines {
    pub mailboxes: Vec<Arc<Mailbox>>,
    /// The connections, which the shards own. One within the job stays listed when it ends, and is not made again.
    pub links: HashMap<Line, Weak<Link>>,
    pub dials: HashMap<Line, Dial>,
    /// Callers that have proved nothing yet, oldest first.
    pub unproven: VecDeque<(Arc<TcpStream>, Instant)>,
    /// A descriptor to give up, so that a caller can be turned away when there is no other.
    pub spare: Option<OwnedFd>,
    last_inspection: Option<Instant>,
}

/// What a rank's shards have in common.
pub struct ConnectionManager {
    pub(super) directory: Arc<Directory>,
    pub(super) reactor: Arc<Reactor>,
    pub(super) lines: Mutex<Lines>,
    pub(super) tuning: Tuning,
    pub(super) interfaces: Vec<Interface>,
    pub(super) listing: Listing,
    pub(super) eager_limits: (usize, usize),
    pub(super) privacy: Privacy,
    pub(super) timer: Timer,
    listeners: Mutex<Vec<TcpListener>>,
}

/// Listens on the addresses that the settings allow, and says which those are.
fn listen(registry: &Registry, all: &[Interface]) -> Result<(Vec<TcpListener>, Vec<SocketAddr>)> {
    let (include, exclude) = (registry.get(&settings::IF_INCLUDE), registry.get(&settings::IF_EXCLUDE));
    let allowed = routes::select(all, &include, &exclude)?;
    let first = registry.get(&settings::PORT_MIN) as u16;
    let last =
        if first == 0 { 0 } else { first.saturating_add(registry.get(&settings::PORT_RANGE) as u16 - 1) };
    let is_restricted = allowed.len() < all.len();
    let (mut listeners, mut addresses, mut failure) = (Vec::new(), Vec::new(), String::new());
    for ip in if is_restricted { allowed.clone() } else { vec![Ipv6Addr::UNSPECIFIED.into()] } {
        match tutti_os::tcp::listen(ip, first..=last)
            .and_then(|listener| Ok((listener.local_addr()?, listener)))
        {
            Ok((bound, listener)) => {
                let is_served =
                    |it: &&IpAddr| if is_restricted { **it == ip } else { bound.is_ipv6() || it.is_ipv4() };
                addresses
                    .extend(allowed.iter().filter(is_served).map(|&it| SocketAddr::new(it, bound.port())));
                listeners.push(listener);
            }
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && first != 0 => {
                failure = format!("no port from {first} to {last} is free; widen btl_tcp_port_range_v4");
            }
            Err(error) => failure = error.to_string(),
        }
    }
    if addresses.is_empty() {
        Err(Error(format!("cannot listen for TCP: {failure}")))
    } else {
        Ok((listeners, addresses))
    }
}

fn no_resources(error: io::Error) -> Error {
    Error(format!("cannot set up TCP: {error}"))
}

impl ConnectionManager {
    /// The key under which [`ConnectionManager::address`] is published.
    pub const KEY: &str = "tcp";

    /// Opens the listening sockets. Callers wait there until [`ConnectionManager::serve`].
    pub fn open(
        registry: &Registry,
        directory: &Arc<Directory>,
        reactor: &Arc<Reactor>,
        host: &str,
    ) -> Result<Arc<Self>> {
        let interfaces = routes::interfaces();
        let (listeners, addresses) = listen(registry, &interfaces)?;
        let patience = settings::patience(registry);
        Ok(Arc::new(Self {
            directory: Arc::clone(directory),
            reactor: Arc::clone(reactor),
            lines: Mutex::default(),
            tuning: Tuning { patience, congestion: registry.get(&settings::CONGESTION) },
            interfaces,
            listing: Listing { host: host.into(), addresses },
            eager_limits: settings::eager_limits(registry),
            privacy: Privacy::new(registry.get(&tutti_params::ENCRYPT)),
            timer: Timer::new().map_err(no_resources)?,
            listeners: Mutex::new(listeners),
        }))
    }

    /// Listens as the settings allow, for a protocol other than this one. Gives the addresses too.
    pub fn listen_apart(registry: &Registry) -> Result<(Vec<TcpListener>, Vec<SocketAddr>)> {
        listen(registry, &routes::interfaces())
    }

    /// The `addresses` of another host, in the order in which to try them.
    pub fn likeliest_first(mut addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
        routes::rank(&mut addresses, &routes::interfaces(), false);
        addresses
    }

    /// Says why the congestion control that the settings ask for cannot be had, if it cannot. Call it before
    /// [`ConnectionManager::serve`].
    pub fn refused_congestion(&self) -> Option<String> {
        let name = Some(&self.tuning.congestion).filter(|name| !name.is_empty())?;
        let error = rustix::net::sockopt::set_tcp_congestion(lock(&self.listeners).first()?, name).err()?;
        Some(format!(
            "btl_tcp_congestion is `{name}`, which the kernel refuses ({error}), so its default is used"
        ))
    }

    /// What peers need to reach this rank.
    pub fn address(&self) -> Vec<u8> {
        self.listing.encode()
    }

    /// Starts to answer callers, and gives the transport of each of `shards` shards. Call it once.
    pub fn serve(self: &Arc<Self>, shards: usize, bell: &Bell) -> Result<Vec<Tcp>> {
        let start = || {
            let mailboxes: Vec<_> = (0..shards)
                .map(|_| Mailbox::new(bell.clone(), &self.reactor, self.privacy))
                .collect::<io::Result<_>>()?;
            lock(&self.lines).mailboxes.clone_from(&mailboxes);
            let manager = Arc::clone(self);
            self.timer.watch(&self.reactor, move || manager.tick())?;
            self.timer.set(self.inspection_pause());
            std::mem::take(&mut *lock(&self.listeners)).into_iter().try_for_each(|it| self.answer_on(it))?;
            Ok(mailboxes
                .into_iter()
                .enumerate()
                .map(|(shard, mailbox)| Tcp::new(Arc::clone(self), shard, mailbox))
                .collect())
        };
        start().map_err(no_resources)
    }

    pub(super) fn identity(&self) -> Identity {
        self.directory.identity(self.directory.me())
    }

    /// Hands a proven connection to its shard.
    pub(super) fn link(
        &self,
        lines: &mut Lines,
        line: Line,
        host: &str,
        socket: &Arc<TcpStream>,
        mut session: Session,
    ) {
        self.tuning.choose_congestion(socket);
        let name = format!("{} on {host}", self.directory.describe(line.0));
        let (encryptor, decryptor) = session.take_ciphers().map(|it| (it.encryptor, it.decryptor)).unzip();
        let link = Arc::new(Link::new(line.0, name, Arc::clone(socket), encryptor));
        lines.dials.remove(&line).inspect(|dial| dial.hang_up_except(Some(socket)));
        lines.links.insert(line, Arc::downgrade(&link));
        lines.mailboxes[line.1].post(News::Linked(link, decryptor));
    }

    /// Forgets a connection that has ended, so that another can be made.
    pub(super) fn unlink(&self, line: Line) {
        lock(&self.lines).links.remove(&line);
    }

    fn inspection_pause(&self) -> Duration {
        self.tuning.patience / 8
    }

    fn tick(self: &Arc<Self>) {
        let lines = &mut *lock(&self.lines);
        self.advance_dials(lines);
        if lines.last_inspection.is_none_or(|last| last.elapsed() >= self.inspection_pause()) {
            lines.last_inspection = Some(Instant::now());
            lines.dismiss_unproven(self.tuning.patience);
            for (&(peer, shard), link) in &lines.links {
                let Some(link) = link.upgrade() else { continue };
                if self.tuning.is_silent(&link.socket) {
                    lines.mailboxes[shard].post(News::Silent(peer));
                } else if self.privacy == Privacy::Encrypted {
                    link.confirm(&lines.mailboxes[shard]);
                }
            }
        }
        self.timer.set(if lines.dials.is_empty() { self.inspection_pause() } else { Dial::STAGGER });
    }
}
