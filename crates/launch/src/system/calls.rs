//! The launcher's side of the sockets on which ranks speak Tutti's protocol.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::process::{Pid, PidfdFlags, geteuid, pidfd_open};
use tutti_codec::{FRAME_LIMIT, GREETING_LIMIT, Message, decode, encode};
use tutti_os::auth::{Challenge, Session};
use tutti_os::memory::{SharedMemory, page_size};
use tutti_os::secret::Secret;
use tutti_os::socket::peer_credentials;
use tutti_pmi::native::protocol::{
    Call, Contact, FLUSH_QUERY, Hello, Notification, PROTOCOL, Reply, network_namespace, socket_name,
};
use tutti_pmi::native::{table, with_short_path};

use super::channel::Channel;
use super::output::Output;
use super::pmi::Pmi;
use super::poller::{Owner, Poller};
use super::ranks::Ranks;
use super::{context, process};
use crate::logic::message::Up;
use crate::logic::{Node, RankId};

/// How many connections may be silent at once, beyond two for each rank, before the oldest is dropped.
const SPARE_UNPROVEN: usize = 64;

struct Member {
    channel: Channel,
    id: RankId,
    events: bool,
}

/// The parts of the supervisor that calls act on.
pub(super) struct CallContext<'a, 'b> {
    pub(super) node: &'a mut Node,
    pub(super) ranks: &'a mut Ranks<'b>,
    pub(super) output: &'a mut Output,
    pub(super) pmi: &'a mut Pmi,
}

pub(super) struct Calls {
    poller: Poller,
    secret: Secret,
    index: u32,
    network: u64,
    file: Option<PathBuf>,
    listeners: Vec<UnixListener>,
    next_number: u32,
    /// Connections that have not said who they are, with the caller's pid.
    unproven: BTreeMap<u32, (Channel, Challenge, i32)>,
    members: HashMap<u32, Member>,
    /// The number of each rank's connection for calls and, with `true`, for events.
    numbers: HashMap<(RankId, bool), u32>,
    /// A pidfd for each MPI program behind a wrapper. It tells of a death that a forked child, which holds the
    /// socket open, would hide.
    wrapped: HashMap<RankId, OwnedFd>,
}

impl Calls {
    /// Listens for the ranks of node `index`, in `folder` too if there is one.
    pub(super) fn listen(
        poller: &Poller,
        secret: &Secret,
        index: u32,
        folder: Option<&Path>,
    ) -> io::Result<Self> {
        let address = SocketAddr::from_abstract_name(socket_name(secret, index))?;
        let mut listeners =
            vec![UnixListener::bind_addr(&address).map_err(context("cannot listen for ranks"))?];
        let file = folder.map(|folder| folder.join(format!("launcher-{index}")));
        if let Some(file) = &file {
            let listener = with_short_path(file, |file| UnixListener::bind(file));
            listeners.push(listener.map_err(context(format!("cannot listen on {}", file.display())))?);
        }
        for (number, listener) in (0..).zip(&listeners) {
            listener.set_nonblocking(true)?;
            poller.watch(listener, (Owner::RankListener, number))?;
        }
        Ok(Self {
            poller: poller.clone(),
            secret: secret.clone(),
            index,
            network: network_namespace(),
            file,
            listeners,
            next_number: 0,
            unproven: BTreeMap::new(),
            members: HashMap::new(),
            numbers: HashMap::new(),
            wrapped: HashMap::new(),
        })
    }

    /// What `id` needs to call.
    pub(super) fn contact(&self, id: RankId) -> Contact {
        Contact {
            id,
            node: self.index,
            network: self.network,
            file: self.file.clone(),
            secret: self.secret.clone(),
        }
    }

    pub(super) fn accept(&mut self, listener: u32, call_context: &mut CallContext) -> io::Result<()> {
        let stream = match self.listeners[listener as usize].accept() {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            Err(error) => {
                // It would stay readable.
                self.poller.want(
                    &self.listeners[listener as usize],
                    (Owner::RankListener, listener),
                    false,
                    false,
                );
                return Err(error);
            }
        };
        // Root is on one side when a container or `sudo` changes the user, and can do as it likes anyway.
        let (peer, me) = (peer_credentials(&stream)?, geteuid());
        if peer.uid == me.as_raw() || peer.uid == 0 || me.is_root() {
            if self.unproven.len() >= 2 * call_context.node.rank_count() + SPARE_UNPROVEN {
                self.unproven.pop_first();
            }
            self.next_number += 1;
            let mut channel = Channel::new(stream, &self.poller, (Owner::RankConnection, self.next_number))?;
            let challenge = Challenge::new(PROTOCOL, &self.index.to_le_bytes())?;
            channel.send(&challenge.as_bytes().to_vec());
            self.unproven.insert(self.next_number, (channel, challenge, peer.pid));
        }
        Ok(())
    }

    pub(super) fn ready(&mut self, number: u32, call_context: &mut CallContext) {
        if let Some((mut channel, challenge, pid)) = self.unproven.remove(&number) {
            match channel.receive::<Vec<u8>>(GREETING_LIMIT) {
                Ok(None) => drop(self.unproven.insert(number, (channel, challenge, pid))),
                Ok(Some(response)) => {
                    if let Some((claim, session)) = challenge.verify(&response, |_| Some(self.secret.clone()))
                        && let Some(Hello { id, events }) = decode(claim)
                    {
                        self.admit(number, Member { channel, id, events }, pid, session, call_context);
                    }
                }
                Err(_) => {}
            }
        }
        if self.members.get_mut(&number).is_some_and(|member| member.serve(call_context).is_err()) {
            self.close(number, call_context);
        }
    }

    fn admit(
        &mut self,
        number: u32,
        mut member: Member,
        pid: i32,
        mut session: Session,
        call_context: &mut CallContext,
    ) {
        let Member { id, events, .. } = member;
        if events {
            member.channel.send(&session.seal(&[]));
            call_context.node.listen(id, true);
        } else {
            let welcome = call_context.node.claim(id, call_context.ranks.node_cpus());
            let is_first = welcome.is_some();
            member.channel.send(&session.seal(&encode(&welcome)));
            if !is_first {
                return;
            }
            call_context.pmi.close(id, call_context.node, call_context.output);
            if !call_context.ranks.claimed(id, pid, call_context.node) {
                // Kernels before 5.3 have no such descriptor, and there the socket has to do.
                let process = Pid::from_raw(pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
                let watched = process
                    .filter(|process| self.poller.watch(process, (Owner::RankProcess, number)).is_ok());
                self.wrapped.extend(watched.map(|process| (id, process)));
            }
        }
        self.numbers.insert((id, events), number);
        self.members.insert(number, member);
    }

    /// Hears the last words on a connection whose process has ended, and drops it.
    pub(super) fn close(&mut self, number: u32, call_context: &mut CallContext) {
        let Some(mut member) = self.members.remove(&number) else { return };
        // Its end is what is expected here.
        let _ = member.serve(call_context);
        self.numbers.remove(&(member.id, member.events));
        if member.events {
            call_context.node.listen(member.id, false);
            call_context.ranks.deliver(member.id);
        } else {
            self.wrapped.get(&member.id).inspect(|process| self.poller.unwatch(process));
            call_context.ranks.hung_up(member.id, call_context.node);
        }
    }

    /// Closes the connections of a rank that has ended. If its MPI program was behind a wrapper, this may give
    /// the signal that killed it.
    pub(super) fn dismiss(&mut self, id: RankId, call_context: &mut CallContext) -> Option<i32> {
        for events in [false, true] {
            if let Some(&number) = self.numbers.get(&(id, events)) {
                self.close(number, call_context);
            }
        }
        process::fatal_signal(self.wrapped.remove(&id)?.as_fd())
    }

    /// Asks a rank to write out its buffers before it gets `signal`, and says whether it listens for that.
    pub(super) fn ask_to_flush(&mut self, id: RankId, signal: i32) -> bool {
        self.send(id, true, &Notification::flush(signal));
        self.numbers.contains_key(&(id, true))
    }

    /// Ends the fence of `callers`. They share one copy of its table, unless that is tiny or limits forbid it.
    pub(super) fn send_table(&mut self, callers: &[(RankId, u32)], entries: &[Rc<[u8]>]) {
        if entries.is_empty() {
            return callers.iter().for_each(|&(id, tag)| self.send(id, false, &(tag, Reply::Done)));
        }
        let bytes = table::build(entries.iter().map(|part| &**part));
        let memory =
            (bytes.len() > page_size()).then(|| SharedMemory::sealed("tutti-addresses", &bytes).ok());
        let memory = memory.flatten();
        for &(id, tag) in callers {
            let member = self.numbers.get(&(id, false)).and_then(|number| self.members.get_mut(number));
            let Some(Member { channel, .. }) = member else { continue };
            if !memory
                .as_ref()
                .is_some_and(|it| channel.try_send_with(&(tag, Reply::SharedTable), it.as_fd()))
            {
                channel.send(&(tag, Reply::Table { bytes: bytes.clone() }));
            }
        }
    }

    /// Sends `message` on a rank's connection for calls or for `events`, if it still has it.
    pub(super) fn send(&mut self, id: RankId, events: bool, message: &impl Message) {
        if let Some(member) = self.numbers.get(&(id, events)).and_then(|number| self.members.get_mut(number))
        {
            member.channel.send(message);
        }
    }
}

impl Member {
    fn serve(&mut self, CallContext { node, ranks, output, .. }: &mut CallContext) -> io::Result<()> {
        self.channel.flush();
        if self.events {
            while let Some((number, answer)) = self.channel.receive(FRAME_LIMIT)? {
                match number {
                    FLUSH_QUERY => ranks.deliver(self.id),
                    _ => node.send(Up::Answer { id: self.id, number, answer: Some(answer) }),
                }
            }
            return Ok(());
        }
        while let Some((tag, call)) = self.channel.receive(FRAME_LIMIT)? {
            if matches!(call, Call::Abort { .. }) {
                output.drain(self.id, node);
            }
            node.call(self.id, tag, call);
        }
        Ok(())
    }
}
