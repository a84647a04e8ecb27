//! A node's connections to its parent and children: starting the children, admitting them, and noticing losses.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io;
use std::net::TcpListener;
use std::path::Path;
use std::time::{Duration, Instant};

use tutti_codec::{FRAME_LIMIT, GREETING_LIMIT, Message, decode};
use tutti_os::auth::{Challenge, Privacy};
use tutti_os::secret::Secret;

use super::channel::Channel;
use super::handshake::{Bootstrap, PROTOCOL, Uplink, parent_name};
use super::poller::{Owner, Poller};
use super::{agent, context, network, plain};
use crate::logic::message::{Agent, Config, Down, End, Up};
use crate::logic::{Node, signal_name};

/// How many pings are sent in the time that a link may be silent. Silence is counted in these and not by the
/// clock, so that a job that was suspended as a whole does not find all its links dead.
const HEARTBEATS: u32 = 8;
/// How many connections may be unproven at once, beyond those of the children, before the oldest is dropped.
const SPARE_UNPROVEN: usize = 256;
const PARENT: u32 = 0;
/// The status with which ssh says that it could not connect, and how long a host then gets before it is tried again.
const UNREACHABLE: i32 = 255;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

struct Link {
    channel: Channel,
    missed_heartbeats: u32,
}

impl Link {
    fn new(channel: Channel) -> Self {
        Self { channel, missed_heartbeats: 0 }
    }

    fn to_parent(Uplink { stream, ciphers }: Uplink, poller: &Poller) -> io::Result<Self> {
        let mut channel = Channel::new(stream, poller, (Owner::Link, PARENT))?;
        channel.encrypt(ciphers);
        Ok(Self::new(channel))
    }

    /// Hands over what has come, but reads no more than one message's worth, so that a flood cannot starve others.
    fn serve<T: Message>(&mut self, mut handle: impl FnMut(T)) -> io::Result<()> {
        self.channel.flush();
        self.missed_heartbeats = 0;
        let mut next = self.channel.receive(FRAME_LIMIT)?;
        while let Some(message) = next {
            handle(message);
            next = self.channel.receive_buffered(FRAME_LIMIT)?;
        }
        Ok(())
    }
}

struct Unproven {
    channel: Channel,
    challenge: Challenge,
}

pub(super) struct Links<'a> {
    poller: Poller,
    config: &'a Config,
    secret: Secret,
    parent: Option<Link>,
    listener: Option<TcpListener>,
    /// The children that have not called back, and until when they may.
    awaited: (BTreeSet<u32>, Instant),
    agents: HashMap<i32, agent::Running>,
    /// The agents to start again, and when, in that order.
    retries: VecDeque<(Instant, Bootstrap)>,
    next_number: u32,
    unproven: BTreeMap<u32, Unproven>,
    children: BTreeMap<u32, Link>,
    /// Which child each connection is.
    nodes: HashMap<u32, u32>,
    next_heartbeat: Instant,
    /// Whether the run is over, so that a link that closes is no loss.
    closing: bool,
}

impl<'a> Links<'a> {
    pub(super) fn new(
        poller: &Poller,
        config: &'a Config,
        secret: &Secret,
        parent: Option<Uplink>,
    ) -> io::Result<Self> {
        Ok(Self {
            poller: poller.clone(),
            config,
            secret: secret.clone(),
            parent: parent.map(|uplink| Link::to_parent(uplink, poller)).transpose()?,
            listener: None,
            awaited: (BTreeSet::new(), Instant::now() + config.start_timeout),
            agents: HashMap::new(),
            retries: VecDeque::new(),
            next_number: PARENT,
            unproven: BTreeMap::new(),
            children: BTreeMap::new(),
            nodes: HashMap::new(),
            next_heartbeat: Instant::now(),
            closing: false,
        })
    }

    /// Starts the daemons below node `index`.
    pub(super) fn start_children(&mut self, index: u32, folder: Option<&Path>, node: &mut Node) {
        let started = self
            .await_children(index)
            .and_then(|port| port.map_or(Ok(()), |port| self.start_agents(port, folder)));
        if let Some((error, &first)) = started.err().zip(self.awaited.0.first()) {
            self.give_up(first, &plain(&error), node);
        }
    }

    /// Listens for the daemons below node `index`, if there are any, and gives the port.
    pub(super) fn await_children(&mut self, index: u32) -> io::Result<Option<u16>> {
        self.awaited.0 = self.config.tree().children(index).collect();
        if self.awaited.0.is_empty() {
            return Ok(None);
        }
        let (first, last) = self.config.ports;
        let listener = tutti_os::tcp::listen(std::net::Ipv6Addr::UNSPECIFIED.into(), first..=last)
            .map_err(context("cannot listen on a TCP port"))?;
        self.poller.watch(&listener, (Owner::LinkListener, 0))?;
        Ok(Some(self.listener.insert(listener).local_addr()?.port()))
    }

    /// Takes the connection to the parent, if that was made late.
    pub(super) fn set_parent(&mut self, uplink: Uplink) -> io::Result<()> {
        self.parent = Some(Link::to_parent(uplink, &self.poller)?);
        Ok(())
    }

    fn start_agents(&mut self, port: u16, folder: Option<&Path>) -> io::Result<()> {
        let addresses: Vec<_> = network::addresses().iter().map(ToString::to_string).collect();
        let mut nodes: Vec<_> =
            self.awaited.0.iter().map(|&node| (node, self.host(node).to_owned())).collect();
        let config = self.config;
        let options = |(_, host): &(u32, String)| agent::srun_options(config, host);
        let is_srun = matches!(config.agent, Agent::Slurm { .. });
        nodes.sort_by_key(options);
        for nodes in nodes.chunk_by(|one, other| is_srun && options(one) == options(other)) {
            let bootstrap = Bootstrap {
                secret: *self.secret.as_bytes(),
                addresses: addresses.clone(),
                port,
                nodes: nodes.to_vec(),
                folder: folder.map(Into::into),
                timeout: self.config.start_timeout,
                encrypts: config.encrypts,
            };
            self.agents.extend([agent::start(config, &bootstrap, &self.poller)?]);
        }
        Ok(())
    }

    fn host(&self, node: u32) -> &'a str {
        &self.config.hosts[node as usize]
    }

    /// Takes in what the agent with this `pid` has printed.
    pub(super) fn hear_agent(&mut self, pid: u32) {
        self.agents.get_mut(&(pid as i32)).into_iter().for_each(agent::Running::listen);
    }

    /// What the agent of `child` has printed, to end a message with.
    fn agent_output(&mut self, child: u32) -> String {
        let agent = self.agents.values_mut().find(|agent| agent.nodes.contains(&child));
        let words = agent.map(agent::Running::agent_output).filter(|words| !words.is_empty());
        words.map(|words| format!(" ({words})")).unwrap_or_default()
    }

    fn give_up(&mut self, child: u32, why: &str, node: &mut Node) {
        let reason = format!("cannot start on host {}: {why}{}", self.host(child), self.agent_output(child));
        self.awaited.0.clear();
        self.retries.clear();
        node.send(Up::Lost { node: child, reason });
    }

    /// Notes the end of a child process, which may be an agent.
    pub(super) fn reaped(&mut self, pid: i32, end: End, node: &mut Node) {
        let Some(agent) = self.agents.get(&pid) else { return };
        let again = Instant::now() + RETRY_PAUSE;
        let is_awaited = agent.nodes.iter().all(|child| self.awaited.0.contains(child));
        let why = match end {
            // Some agents return as soon as the daemon is on its way.
            End::Exit { status: 0 } => None,
            End::Exit { status: UNREACHABLE }
                if is_awaited && self.config.waits_for_hosts && again + RETRY_PAUSE < self.awaited.1 =>
            {
                self.retries.push_back((again, agent.bootstrap.clone()));
                None
            }
            End::Exit { status: 127 } => {
                Some(format!("Tutti must be at {} there too", self.config.program.display()))
            }
            End::Exit { status } => Some(format!("{} exited with status {status}", agent.name)),
            End::Signal { signal } => Some(format!("{} was killed by {}", agent.name, signal_name(signal))),
            End::Forwarded { .. } | End::Vanished => None,
        };
        if let Some((why, &child)) = why.zip(agent.nodes.iter().find(|child| self.awaited.0.contains(child)))
        {
            self.give_up(child, &why, node);
        }
        self.agents.remove(&pid);
    }

    pub(super) fn accept(&mut self, node: &mut Node) {
        let stream = match (self.listener.as_ref().map(TcpListener::accept), self.awaited.0.first()) {
            (Some(Ok((stream, _))), _) => stream,
            (Some(Err(error)), Some(&child)) if error.raw_os_error() == Some(libc::EMFILE) => {
                // The callers who have waited longest without a proof make room. Without any, none can be made.
                if self.unproven.len() > self.awaited.0.len() {
                    self.unproven.pop_first();
                } else if self.unproven.is_empty() {
                    self.stop_listening();
                    self.give_up(child, &format!("cannot accept its call: {}", plain(&error)), node);
                }
                return;
            }
            // A caller that has hung up already is as if it had not called.
            _ => return,
        };
        if self.unproven.len() >= 8 * self.awaited.0.len() + SPARE_UNPROVEN {
            self.unproven.pop_first();
        }
        self.next_number += 1;
        let greet = || {
            stream.set_nodelay(true)?;
            let name = parent_name(&self.secret, stream.local_addr()?.port());
            let challenge = Challenge::with_privacy(Privacy::new(self.config.encrypts), PROTOCOL, &name)?;
            let mut channel = Channel::new(stream, &self.poller, (Owner::Link, self.next_number))?;
            channel.send(&challenge.as_bytes().to_vec());
            io::Result::Ok(Unproven { channel, challenge })
        };
        if let Ok(caller) = greet() {
            self.unproven.insert(self.next_number, caller);
        }
    }

    /// Serves a connection. An error means that the parent is lost.
    pub(super) fn ready(&mut self, number: u32, node: &mut Node) -> io::Result<()> {
        if let Some(parent) = self.parent.as_mut().filter(|_| number == PARENT) {
            return parent.serve(|message| node.descend(message));
        }
        if let Some(mut caller) = self.unproven.remove(&number) {
            match self.authenticate(&mut caller) {
                Ok(None) => drop(self.unproven.insert(number, caller)),
                Ok(Some(child)) => self.admit(number, child, caller.channel),
                Err(_) => {}
            }
        } else if let Some(&child) = self.nodes.get(&number)
            && let Some(Err(error)) =
                self.children.get_mut(&child).map(|link| link.serve(|message| node.ascend(message)))
        {
            let what = if error.kind() == io::ErrorKind::InvalidData {
                "its link cannot be trusted"
            } else {
                "its daemon has ended"
            };
            self.lose(child, &format!("{what}: {}", plain(&error)), node);
        }
        Ok(())
    }

    /// Gives the caller's node once its response has come. A response that proves nothing is an error.
    fn authenticate(&self, Unproven { channel, challenge }: &mut Unproven) -> io::Result<Option<u32>> {
        let Some(response) = channel.receive::<Vec<u8>>(GREETING_LIMIT)? else { return Ok(None) };
        let refused = io::ErrorKind::PermissionDenied;
        let (claim, mut session) =
            challenge.verify(&response, |_| Some(self.secret.clone())).ok_or(refused)?;
        let child = decode(claim).filter(|child| self.awaited.0.contains(child)).ok_or(refused)?;
        channel.send(&session.seal(&[]));
        channel.encrypt(session.take_ciphers());
        Ok(Some(child))
    }

    fn admit(&mut self, number: u32, child: u32, mut channel: Channel) {
        channel.send(&Down::Configure { config: self.config.clone() });
        self.children.insert(child, Link::new(channel));
        self.nodes.insert(number, child);
        self.awaited.0.remove(&child);
        if self.awaited.0.is_empty() {
            self.stop_listening();
        }
    }

    fn stop_listening(&mut self) {
        self.listener = None;
        self.unproven.clear();
    }

    fn lose(&mut self, child: u32, why: &str, node: &mut Node) {
        self.children.remove(&child);
        if !self.closing {
            let reason = format!("lost host {}: {why}{}", self.host(child), self.agent_output(child));
            node.send(Up::Lost { node: child, reason });
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let beat = (self.parent.is_some() || !self.children.is_empty()).then_some(self.next_heartbeat);
        beat.into_iter()
            .chain(self.retries.front().map(|retry| retry.0))
            .chain((!self.awaited.0.is_empty()).then_some(self.awaited.1))
            .min()
    }

    /// Sends pings, and gives up on those who have sent none. An error means that the parent is lost.
    pub(super) fn tick(&mut self, now: Instant, node: &mut Node) -> io::Result<()> {
        if let Some(&child) = self.awaited.0.first().filter(|_| self.awaited.1 <= now) {
            let seconds = self.config.start_timeout.as_secs();
            self.give_up(
                child,
                &format!("no daemon called back within {seconds} s (launch_start_timeout)"),
                node,
            );
        }
        while let Some((_, bootstrap)) = self.retries.pop_front_if(|retry| retry.0 <= now) {
            match agent::start(self.config, &bootstrap, &self.poller) {
                Ok(agent) => self.agents.extend([agent]),
                Err(error) => self.give_up(bootstrap.nodes[0].0, &plain(&error), node),
            }
        }
        if now < self.next_heartbeat {
            return Ok(());
        }
        self.next_heartbeat = now + self.config.link_timeout / HEARTBEATS;
        let silence =
            || format!("nothing heard for {} s (launch_link_timeout)", self.config.link_timeout.as_secs());
        let mut dead = Vec::new();
        for (&child, link) in &mut self.children {
            link.channel.send(&Down::Ping);
            link.missed_heartbeats += 1;
            dead.extend((link.missed_heartbeats > HEARTBEATS).then(|| (child, silence())));
        }
        if let Some(parent) = &mut self.parent {
            parent.channel.send(&Up::Ping);
            parent.missed_heartbeats += 1;
            if parent.missed_heartbeats > HEARTBEATS {
                return Err(io::Error::other(silence()));
            }
        }
        dead.into_iter().for_each(|(child, why)| self.lose(child, &why, node));
        Ok(())
    }

    pub(super) fn send_up(&mut self, message: &Up) {
        if let Some(parent) = &mut self.parent {
            parent.channel.send(message);
        }
    }

    pub(super) fn send_down(&mut self, child: u32, message: &Down) {
        if let Some(link) = self.children.get_mut(&child) {
            link.channel.send(message);
        }
    }

    /// How many bytes wait to go to the parent.
    pub(super) fn backlog(&self) -> usize {
        self.parent.as_ref().map_or(0, |parent| parent.channel.backlog())
    }

    /// Admits nobody more, and lets the children go. It ends the agents that have no daemon left to wait for.
    pub(super) fn close(&mut self) {
        self.closing = true;
        self.retries.clear();
        self.awaited.0.clear();
        self.stop_listening();
        self.agents.retain(|&pid, agent| {
            agent.nodes.iter().any(|child| self.children.contains_key(child))
                || !super::signals::send(-pid, libc::SIGTERM)
        });
    }

    /// Whether all below has ended, and all has been sent up.
    pub(super) fn is_idle(&self) -> bool {
        self.children.is_empty() && self.agents.is_empty() && self.backlog() == 0
    }
}
