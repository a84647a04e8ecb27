//! The event loop of one host, which feeds its [`Node`] and does what that asks.

use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use tutti_os::secret::Secret;

use super::calls::{CallContext, Calls};
use super::channel::Channel;
use super::handshake::Uplink;
use super::head_driver::HeadDriver;
use super::input::Input;
use super::links::Links;
use super::output::Output;
use super::pmi::Pmi;
use super::poller::{Owner, Poller, Token};
use super::ranks::{RankEndpoints, Ranks};
use super::signals::Signals;
use super::watchdog::WatchdogHandle;
use super::{context, plain, process};
use crate::Setup;
use crate::logic::message::{Config, End, HostKind, HostLimits, Up};
use crate::logic::{Action, ENDING_SIGNALS, Node, RankId};
use crate::place::local_topology;

/// Ranks wait with their output while this many bytes wait for the link to the parent.
const LINK_BACKLOG_LIMIT: usize = 1 << 20;
/// How long daemons and agents get to exit once the run is over.
const CLOSING_GRACE: Duration = Duration::from_secs(2);

/// How long the news of a regular exit may wait for that of others.
const EXIT_DELAY: Duration = Duration::from_secs(1);

/// What is above a node.
pub(crate) enum Above {
    /// The head, in this process.
    Head(Box<HeadDriver>),
    /// The node that started this one, whose number is given too.
    Parent(Uplink, u32),
}

pub(crate) struct Supervisor<'a> {
    watchdog: Channel,
    signals: Signals,
    poller: Poller,
    index: u32,
    host: &'a str,
    node: Node,
    head_driver: Option<Box<HeadDriver>>,
    links: Links<'a>,
    ranks: Ranks<'a>,
    calls: Calls,
    output: Output,
    input: Input,
    pmi: Pmi,
    throttled: bool,
    /// When the exits that the node holds are to be reported.
    exits_due: Option<Instant>,
    /// Whether the user has asked for the end, and so will not wait for a reader of the output.
    interrupted: bool,
    /// Once the run is over: whether to sweep, and how long to wait for those below.
    closing: Option<(bool, Instant)>,
}

impl<'a> Supervisor<'a> {
    /// Listens for ranks, and starts the daemons below this node.
    pub(crate) fn new(
        watchdog: WatchdogHandle,
        setup: &'a Setup,
        config: &'a Config,
        secret: &Secret,
        folder: Option<&Path>,
        above: Above,
    ) -> io::Result<Self> {
        let poller = Poller::new()?;
        let WatchdogHandle { socket, signals } = watchdog;
        let watchdog = Channel::new(socket, &poller, (Owner::Watchdog, 0))?;
        poller.watch(&signals, (Owner::Signals, 0))?;
        let (head_driver, parent, index) = match above {
            Above::Head(mut head_driver) => {
                (head_driver.attach(&poller).map(|()| Some(head_driver))?, None, 0)
            }
            Above::Parent(uplink, index) => (None, Some(uplink), index),
        };
        let mut it = Self {
            watchdog,
            signals,
            index,
            host: &config.hosts[index as usize],
            node: Node::new(index, config),
            head_driver,
            links: Links::new(&poller, config, secret, parent)?,
            ranks: Ranks::new(setup, config, index),
            calls: Calls::listen(&poller, secret, index, folder)?,
            output: Output::new(&poller)?,
            input: Input::new(&poller),
            pmi: Pmi::new(&poller, secret, index),
            poller,
            throttled: false,
            exits_due: None,
            interrupted: false,
            closing: None,
        };
        if index != 0 {
            let own = HostKind {
                topology: local_topology().to_string(),
                limits: HostLimits::here(),
                nodes: vec![index],
            };
            it.node.send(Up::Ready { hosts: vec![own] });
        }
        it.links.start_children(index, folder, &mut it.node);
        Ok(it)
    }

    /// Runs to the end, and gives the exit status.
    pub(crate) fn run(mut self) -> io::Result<u8> {
        let result = self.serve();
        let status = self.head_driver.as_ref().map_or(0, |head_driver| head_driver.status());
        if result.is_err() || self.closing.is_none_or(|(sweep, _)| sweep) {
            self.ranks.kill_all();
            // The daemons below clean up as soon as their links close.
            drop(self.links);
            process::sweep(&[]);
        }
        result.map(|()| status)
    }

    fn serve(&mut self) -> io::Result<()> {
        loop {
            self.settle()?;
            self.output.check().map_err(context("cannot read a rank's output"))?;
            let (now, closing_by) = (Instant::now(), self.closing.map(|(_, until)| until));
            self.head_driver.iter_mut().for_each(|head_driver| head_driver.head.settled(now));
            let is_overdue = closing_by.is_some_and(|until| until <= now);
            let is_written = self.head_driver.as_ref().is_none_or(|head_driver| head_driver.is_idle());
            // When the adopted process ends, Slurm kills this one. So it goes last, after the output of the others.
            if let Some((id, head_driver)) = self.ranks.adopted().zip(self.head_driver.as_ref())
                && is_written
                && head_driver.head.running().all(|other| other == id)
            {
                self.ranks.end_adopted(id, Some(head_driver.status()).filter(|_| !self.interrupted));
            }
            if closing_by.is_some()
                && (self.links.is_idle() || is_overdue)
                && (is_written || is_overdue && self.interrupted)
            {
                return Ok(());
            }
            self.output
                .pause(self.throttled || self.closing.is_some() || self.links.backlog() > LINK_BACKLOG_LIMIT);
            let head = self.head_driver.as_ref().and_then(|head_driver| head_driver.head.deadline());
            self.exits_due = self.node.holds_exits().then(|| self.exits_due.unwrap_or(now + EXIT_DELAY));
            let deadlines = [
                self.exits_due,
                head,
                self.links.deadline(),
                self.ranks.deadline(),
                self.output.deadline(),
                closing_by.filter(|_| !is_overdue),
            ];
            let ready = self
                .poller
                .wait(deadlines.into_iter().flatten().min().map(|at| at.saturating_duration_since(now)));

            let now = Instant::now();
            if let Some(head_driver) = &mut self.head_driver {
                head_driver.head.tick(now);
            }
            for token in ready {
                if token.0 == Owner::Watchdog && !self.hear_watchdog()? {
                    // The watchdog was killed. Whoever did that is told by their shell.
                    self.closing = None;
                    return Ok(());
                }
                self.dispatch(token)?;
            }
            self.output.tick(now, &mut self.node);
            self.ranks.deliver_overdue(now);
            if self.exits_due.take_if(|due| *due <= now).is_some() {
                self.node.report_exits();
            }
            for id in self.ranks.vanished(now) {
                // Its exit may be there to be seen, if this process has not run for a while.
                self.reap();
                self.report_exit(id, End::Vanished);
                self.ranks.signal(id, libc::SIGKILL);
            }
            self.links.tick(now, &mut self.node).map_err(context("lost the link to mpirun"))?;
        }
    }

    fn dispatch(&mut self, (owner, number): Token) -> io::Result<()> {
        let Self { node, ranks, output, pmi, .. } = self;
        let call_context = &mut CallContext { node, ranks, output, pmi };
        match owner {
            Owner::Watchdog => {}
            Owner::Pmi => self.pmi.ready(number, &mut self.node, &mut self.output),
            Owner::Signals => self.take_signals(),
            Owner::HeadDriver => self.head_driver.iter_mut().for_each(|head_driver| head_driver.ready()),
            Owner::PsClient => self
                .head_driver
                .iter_mut()
                .for_each(|head_driver| head_driver.ps.ready(number, &self.poller, &mut head_driver.head)),
            Owner::Output => self.output.ready(&mut self.node),
            Owner::Input => self.input.ready(number, &mut self.node),
            Owner::RankListener => {
                if let Err(error) = self.calls.accept(number, call_context) {
                    let reason =
                        format!("cannot accept a rank's call on host {}: {}", self.host, plain(&error));
                    self.node.send(Up::Lost { node: self.index, reason });
                }
            }
            Owner::RankConnection => self.calls.ready(number, call_context),
            Owner::RankProcess => self.calls.close(number, call_context),
            Owner::LinkListener => self.links.accept(&mut self.node),
            Owner::Agent => self.links.hear_agent(number),
            Owner::Link => {
                self.links.ready(number, &mut self.node).map_err(context("lost the link to mpirun"))?
            }
        }
        Ok(())
    }

    /// Says whether the watchdog lives. The one thing that it sends is that any debugger is ready.
    fn hear_watchdog(&mut self) -> io::Result<bool> {
        use io::ErrorKind::{ConnectionReset, Interrupted, WouldBlock};
        self.watchdog.flush();
        match self.watchdog.file().read(&mut [0]) {
            Ok(0) => return Ok(false),
            Ok(_) => self.head_driver.iter_mut().for_each(|head_driver| head_driver.head.resume()),
            Err(error) if error.kind() == ConnectionReset => return Ok(false),
            Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {}
            Err(error) => return Err(context("cannot read from the watchdog")(error)),
        }
        Ok(true)
    }

    fn take_signals(&mut self) {
        while let Some(signal) = self.signals.take() {
            let asks_for_the_end = ENDING_SIGNALS.contains(&signal);
            self.interrupted |= asks_for_the_end;
            match &mut self.head_driver {
                _ if signal == libc::SIGCHLD => self.reap(),
                Some(head_driver) => head_driver.head.signal(signal),
                None if asks_for_the_end => self.node.send(Up::Signalled { node: self.index, signal }),
                // Slurm signals every process of a job, and so reaches `mpirun` without help.
                None => {}
            }
        }
    }

    fn reap(&mut self) {
        while let Some((pid, end)) = process::reap() {
            if !self.ranks.reaped(pid, end) {
                self.links.reaped(pid, end, &mut self.node);
            }
        }
        for (id, end) in self.ranks.ended() {
            self.report_exit(id, end);
        }
    }

    /// Reports a rank's end, after all that it said and wrote.
    fn report_exit(&mut self, id: RankId, end: End) {
        let Self { node, ranks, output, pmi, .. } = self;
        let signal = self.calls.dismiss(id, &mut CallContext { node, ranks, output, pmi });
        pmi.close(id, node, output);
        self.output.drain(id, &mut self.node);
        self.node.exited(id, signal.map_or(end, |signal| End::Signal { signal }));
    }

    /// Lets the node and the head talk until neither has more to say.
    fn settle(&mut self) -> io::Result<()> {
        loop {
            while let Some(action) = self.node.next_action() {
                self.perform(action);
            }
            let message = self
                .head_driver
                .as_mut()
                .map(|head_driver| head_driver.next_message())
                .transpose()?
                .flatten();
            if let Some(table) =
                self.head_driver.as_mut().and_then(|head_driver| head_driver.processes.take())
            {
                self.watchdog.send(&table);
            }
            match message {
                Some(message) => self.node.descend(message),
                None => return Ok(()),
            }
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Up(message) => match &mut self.head_driver {
                Some(head_driver) => head_driver.head.handle(message),
                None => self.links.send_up(&message),
            },
            Action::Down(child, message) => self.links.send_down(child, &message),
            Action::Launch(plan) => {
                let Self { node, calls, output, input, pmi, .. } = self;
                self.ranks.launch(&plan, &mut RankEndpoints { node, calls, output, input, pmi });
            }
            Action::Reply(id, tag, reply) => self.calls.send(id, false, &(tag, reply)),
            Action::Table(callers, entries) => self.calls.send_table(&callers, &entries),
            Action::Notify(id, notification) => self.calls.send(id, true, &notification),
            Action::Release(job, shared) => self.pmi.release(job, shared, &mut self.node, &mut self.output),
            Action::Signal(id, signal) => {
                let can_wait = ENDING_SIGNALS.contains(&signal)
                    && (self.ranks.adopted() == Some(id) || self.calls.ask_to_flush(id, signal));
                if can_wait { self.ranks.defer(id, signal) } else { self.ranks.signal(id, signal) }
            }
            Action::Input(bytes) => self.input.feed(&bytes, &mut self.node),
            Action::Throttle(on) => self.throttled = on,
            Action::Shutdown(sweep) => {
                if sweep {
                    self.ranks.kill_all();
                }
                self.output.drain_all(&mut self.node);
                self.links.close();
                if let Some(head_driver) = &mut self.head_driver {
                    head_driver.head.show_statistics(self.node.messages_taken());
                }
                self.closing = Some((sweep, Instant::now() + CLOSING_GRACE));
            }
        }
    }
}
