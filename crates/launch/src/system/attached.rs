//! The event loop of `tutti daemon --attach`, which watches one node of a job that another launcher has started.
//!
//! Its standard input is a socket to the node's first rank. That sends an [`Attach`], gets a [`Listening`], and later
//! sends the address of the parent. The daemon's last message is an [`Outcome`].

use std::collections::HashMap;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use tutti_codec::{FRAME_LIMIT, GREETING_LIMIT, decode, frame, receive_one};
use tutti_evidence::{CHECK, PROFILE};
use tutti_os::secret::Secret;
use tutti_params::Registry;
use tutti_pmi::native::protocol::{Attach, Listening, Outcome, VERSION};
use tutti_pmi::{NodeMap, Program};

use super::calls::{CallContext, Calls};
use super::handshake::{Bootstrap, Uplink};
use super::head_driver::HeadDriver;
use super::links::Links;
use super::output::Output;
use super::pmi::Pmi;
use super::poller::{Owner, Poller, Token};
use super::ps::PsServer;
use super::ranks::Ranks;
use super::signals::Signals;
use super::{limits, network};
use crate::logic::message::{Config, Down, Input, Layout, Plan, Up};
use crate::logic::{Action, Head, Node, Planner, Policy, Role};
use crate::options::Request;
use crate::{Setup, monitors, run};

/// How long the other ranks get to send their last reports, once rank 0 is exiting.
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// The other launcher has placed the ranks.
struct Placed(Layout);

impl Planner for Placed {
    fn learn(&mut self, _node: u32, _topology: &str) {}

    fn place(&mut self, _programs: Vec<Program>, _load: &[u32]) -> Result<Layout, String> {
        Ok(self.0.clone())
    }
}

/// The job's nodes, numbered as those of the tree: in the order of their first ranks.
struct Job {
    layout: Layout,
    first_ranks: Vec<u32>,
    index: u32,
}

impl Job {
    fn new(attach: &Attach) -> Option<Self> {
        let map = NodeMap::parse(&attach.nodes, attach.size)?;
        let (mut indices, mut first_ranks) = (HashMap::new(), Vec::new());
        let index_of = |rank| {
            Some(*indices.entry(map.node(rank)?).or_insert_with(|| {
                first_ranks.push(rank);
                first_ranks.len() as u32 - 1
            }))
        };
        let nodes = (0..attach.size).map(index_of).collect::<Option<_>>()?;
        let program = Program { command: (&attach.command).into(), count: attach.size, ..Program::default() };
        let layout = Layout { programs: vec![program], nodes, universe_size: attach.size };
        Some(Self { layout, first_ranks, index: *indices.get(&attach.node)? })
    }
}

struct Daemon<'a> {
    poller: Poller,
    signals: Signals,
    /// Comes to its end when the helper thread does. At node 0, rank 0 is then exiting. Elsewhere `parent` has a result.
    helper: PipeReader,
    parent: Receiver<io::Result<Uplink>>,
    /// What waits for the link to the parent, until that is there.
    unsent: Option<Vec<Up>>,
    /// This host's name, which the head is told only when it is about to need it.
    name: Option<Up>,
    node: Node,
    head_driver: Option<HeadDriver>,
    links: Links<'a>,
    calls: Calls,
    // Calls act on these, which stay empty here.
    ranks: Ranks<'a>,
    output: Output,
    pmi: Pmi,
    /// Once the run is over: whether the job must be ended.
    closing: Option<bool>,
}

/// Leaves the rank that started this process, so that it has no child, and drops the descriptors that it handed down.
fn detach() -> io::Result<()> {
    let inherited = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let inherited: Vec<i32> =
        inherited.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: there is one thread, so the child is a complete copy, and nothing in it owns a descriptor above 2 yet.
    unsafe {
        inherited.into_iter().filter(|&number| number > 2).for_each(|number| _ = libc::close(number));
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(()),
            _ => libc::_exit(0),
        }
    }
}

/// Runs to the end. The rank is told why the daemon cannot start; after that, a failure only ends the watching.
pub(crate) fn serve(setup: &Setup) -> io::Result<()> {
    detach()?;
    let rank = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    if let Err(error) = start_and_run(&rank, setup) {
        (&rank).write_all(&frame(&Err::<Listening, _>(error.to_string())))?;
    }
    Ok(())
}

fn start_and_run(mut rank: &UnixStream, setup: &Setup) -> Result<(), Box<dyn std::error::Error>> {
    if receive_one::<u32>(rank, GREETING_LIMIT)? != VERSION {
        return Err(format!("{} is of another release than the library", setup.program.display()).into());
    }
    let attach: Attach = receive_one(rank, FRAME_LIMIT)?;
    let Job { layout, first_ranks, index } = Job::new(&attach).ok_or("the map of nodes is malformed")?;
    let mut request = Request::default();
    let registry = run::read_settings(&mut request, setup)?;
    request.programs = layout.programs.clone();
    let mut hosts: Vec<_> = first_ranks.iter().map(|rank| format!("of rank {rank}")).collect();
    hosts[index as usize] = attach.host.clone();
    let config = Config { hosts, is_attached: true, ..run::tree_config(&registry)? };
    let (secret, tree, poller, signals) =
        (Secret::from_bytes(attach.secret), config.tree(), Poller::new()?, Signals::capture()?);
    poller.watch(&signals, (Owner::Signals, 0))?;

    let (mut node, mut links) = (Node::new(index, &config), Links::new(&poller, &config, &secret, None)?);
    let port = links.await_children(index)?;
    let mut head_driver = None;
    if index == 0 {
        head_driver.insert(start_head(&attach, &config, layout, request, &registry)?).attach(&poller)?;
    } else {
        let plan = Plan::new(0, layout, (0..tree.size).collect(), tree);
        node.descend(Down::Launch { plan: Rc::new(plan) });
    }
    let calls = Calls::listen(&poller, &secret, attach.node, None)?;

    let ((helper, held), (sender, parent), mut from_rank) = (io::pipe()?, mpsc::channel(), rank.try_clone()?);
    poller.watch(&helper, (Owner::Agent, 0))?;
    let (timeout, encrypts) = (config.start_timeout, config.encrypts);
    let call_parent = move |from_rank: &UnixStream| {
        let published: Vec<u8> = receive_one(from_rank, FRAME_LIMIT)?;
        let (addresses, port) = decode::<Option<_>>(&published).flatten().ok_or(io::ErrorKind::NotFound)?;
        let bootstrap = Bootstrap {
            secret: attach.secret,
            addresses,
            port,
            nodes: Vec::new(),
            folder: None,
            timeout,
            encrypts,
        };
        bootstrap.call_parent(index).map(|(uplink, _)| uplink)
    };
    limits::start_thread(move || {
        let _held = held;
        if index == 0 {
            from_rank.read(&mut [0]).is_ok()
        } else {
            sender.send(call_parent(&from_rank)).is_ok()
        }
    })?;

    let (ranks, output, pmi) =
        (Ranks::new(setup, &config, index), Output::new(&poller)?, Pmi::new(&poller, &secret, index));
    let addresses = port.map(|_| network::addresses().iter().map(ToString::to_string).collect());
    rank.write_all(&frame(&Ok::<_, String>(Listening {
        address: (addresses.unwrap_or_default(), port.unwrap_or(0)),
        parent: tree.path_to_root(index).nth(1).map(|parent| first_ranks[parent as usize]),
        has_final_report: has_final_report(&registry),
    })))?;
    let (unsent, name) = (Some(Vec::new()), Some(Up::Named { node: index, host: attach.host }));
    let mut daemon = Daemon {
        poller,
        signals,
        helper,
        parent,
        unsent,
        name,
        node,
        head_driver,
        links,
        calls,
        ranks,
        output,
        pmi,
        closing: None,
    };
    // The rank may have exited.
    let _ = rank.write_all(&frame(&daemon.run().unwrap_or_default()));
    Ok(())
}

fn has_final_report(registry: &Registry) -> bool {
    registry.get(&CHECK) || registry.get(&PROFILE)
}

fn start_head(
    attach: &Attach,
    config: &Config,
    layout: Layout,
    request: Request,
    registry: &Registry,
) -> Result<HeadDriver, Box<dyn std::error::Error>> {
    let secret = Secret::from_bytes(attach.secret);
    let ps = PsServer::new(attach.pid, &secret, &request.programs, config.hosts.len());
    let mut monitors = monitors::choose(&request, registry)?;
    monitors.push(ps.monitor());
    let role = Role::Monitor { has_final_report: has_final_report(registry) };
    let policy = Policy {
        programs: request.programs,
        input: Input::Nobody,
        role,
        adopted: false,
        survive: false,
        statistics: false,
        grace: EXIT_GRACE,
    };
    let head = Head::new(config, secret, policy, Box::new(Placed(layout)), monitors, Instant::now());
    Ok(HeadDriver::new(head, request.style, ps)?)
}

impl Daemon<'_> {
    fn run(&mut self) -> io::Result<Outcome> {
        loop {
            self.settle()?;
            let head_driver = self.head_driver.as_ref();
            if let Some(ends_the_job) = self.closing.filter(|_| head_driver.is_none_or(HeadDriver::is_idle)) {
                let status = head_driver.map_or(0, HeadDriver::status);
                return Ok(Outcome { status, ends_the_job: ends_the_job && status != 0 });
            }
            let deadline =
                head_driver.and_then(|it| it.head.deadline()).into_iter().chain(self.links.deadline()).min();
            let ready = self.poller.wait(deadline.map(|at| at.saturating_duration_since(Instant::now())));
            let now = Instant::now();
            self.head_driver.iter_mut().for_each(|head_driver| head_driver.head.tick(now));
            ready.into_iter().try_for_each(|token| self.dispatch(token))?;
            self.links.tick(now, &mut self.node)?;
        }
    }

    fn dispatch(&mut self, (owner, number): Token) -> io::Result<()> {
        let Self { node, ranks, output, pmi, .. } = self;
        let context = &mut CallContext { node, ranks, output, pmi };
        match (owner, &mut self.head_driver) {
            (Owner::RankListener, _) => self.calls.accept(number, context)?,
            (Owner::RankConnection, _) => self.calls.ready(number, context),
            (Owner::RankProcess, _) => self.calls.close(number, context),
            (Owner::LinkListener, _) => self.links.accept(node),
            (Owner::Link, _) => self.links.ready(number, node)?,
            (Owner::HeadDriver, Some(head_driver)) => head_driver.ready(),
            (Owner::PsClient, Some(head_driver)) => {
                head_driver.ps.ready(number, &self.poller, &mut head_driver.head)
            }
            // The launcher sends signals to the ranks too, whose ends will follow or not.
            (Owner::Signals, _) => while self.signals.take().is_some() {},
            (Owner::Agent, head_driver) => {
                self.poller.unwatch(&self.helper);
                match head_driver {
                    Some(head_driver) => head_driver.head.stop_watching(),
                    None => {
                        self.links.set_parent(self.parent.recv().map_err(io::Error::other)??)?;
                        self.unsent.take().iter().flatten().for_each(|message| self.links.send_up(message));
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn settle(&mut self) -> io::Result<()> {
        loop {
            while let Some(action) = self.node.next_action() {
                self.perform(action);
            }
            match self.head_driver.as_mut().map(HeadDriver::next_message).transpose()?.flatten() {
                Some(message) => self.node.descend(message),
                None => return Ok(()),
            }
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Up(message) => {
                let name = self.name.take_if(|_| matches!(message, Up::Call { .. } | Up::Answer { .. }));
                for message in name.into_iter().chain([message]) {
                    match (&mut self.head_driver, &mut self.unsent) {
                        (Some(head_driver), _) => head_driver.head.handle(message),
                        (None, Some(unsent)) => unsent.push(message),
                        (None, None) => self.links.send_up(&message),
                    }
                }
            }
            Action::Down(child, message) => self.links.send_down(child, &message),
            Action::Reply(id, tag, reply) => self.calls.send(id, false, &(tag, reply)),
            Action::Notify(id, notification) => self.calls.send(id, true, &notification),
            // The rank sends what it has for the monitors, and gets no signal from here.
            Action::Signal(id, signal @ libc::SIGTERM) => _ = self.calls.ask_to_flush(id, signal),
            Action::Shutdown(has_failed) => self.closing = Some(has_failed),
            _ => {}
        }
    }
}
