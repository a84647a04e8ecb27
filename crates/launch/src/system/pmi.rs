//! The sockets on which programs that stay on another MPI library speak PMI-1 or PMI-2.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use tutti_os::secret::{Secret, to_hex};
use tutti_pmi::native::protocol::{Call, job_id};
use tutti_pmi::server::{Event, Layout, Server};

use super::channel::Channel;
use super::output::Output;
use super::poller::{Owner, Poller};
use crate::logic::message::{Plan, Stage, Up};
use crate::logic::{Node, RankId};

/// The variables by which a rank finds its socket.
type Variables = [(&'static str, String); 4];

pub(super) struct Pmi {
    poller: Poller,
    secret: Secret,
    index: u32,
    /// Each job's server, and how many ranks it has.
    servers: HashMap<u32, (Server, usize)>,
    /// The rank that each number was given to.
    ids: Vec<RankId>,
    channels: HashMap<RankId, Channel>,
}

impl Pmi {
    pub(super) fn new(poller: &Poller, secret: &Secret, index: u32) -> Self {
        let (servers, ids, channels) = Default::default();
        Self { poller: poller.clone(), secret: secret.clone(), index, servers, ids, channels }
    }

    /// The socket that a new rank inherits.
    pub(super) fn open(&mut self, plan: &Plan, id: RankId) -> io::Result<(UnixStream, Variables)> {
        let (server, ranks) = self.servers.entry(id.job).or_insert_with(|| {
            let layout = Layout {
                name: format!("tutti_{}", to_hex(&job_id(&self.secret, id.job)[..8])),
                nodes: plan.labelled_nodes(),
                node: plan.labels[self.index as usize],
                universe_size: plan.layout.universe_size,
            };
            (Server::new(layout), 0)
        });
        server.add_rank(id.rank, plan.appnum(id.rank) as u32);
        *ranks += 1;
        let (ours, theirs) = UnixStream::pair()?;
        self.channels.insert(id, Channel::new(ours, &self.poller, (Owner::Pmi, self.ids.len() as u32))?);
        self.ids.push(id);
        let variables = server.environment(id.rank, theirs.as_raw_fd());
        Ok((theirs, variables))
    }

    /// Closes the socket of a rank that has ended, or has turned out to speak Tutti's protocol.
    pub(super) fn close(&mut self, id: RankId, node: &mut Node, output: &mut Output) {
        self.serve(id, node, output);
        self.channels.remove(&id);
    }

    pub(super) fn ready(&mut self, number: u32, node: &mut Node, output: &mut Output) {
        self.serve(self.ids[number as usize], node, output);
    }

    fn serve(&mut self, id: RankId, node: &mut Node, output: &mut Output) {
        let (Some(channel), Some((server, _))) = (self.channels.get_mut(&id), self.servers.get_mut(&id.job))
        else {
            return;
        };
        channel.flush();
        let mut bytes = [0; 8192];
        match channel.file().read(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => drop(self.channels.remove(&id)),
            Ok(length) => {
                if let Err(error) = server.receive(id.rank, &bytes[..length]) {
                    self.channels.remove(&id);
                    abort(
                        id,
                        1,
                        format!("mpirun: {id} broke the PMI protocol: {error}. Ending the job."),
                        node,
                    );
                }
            }
        }
        self.poll(id.job, node, output);
    }

    /// Ends a fence, if it is the PMI clients that are in it.
    pub(super) fn release(
        &mut self,
        job: u32,
        shared: Vec<(String, String)>,
        node: &mut Node,
        output: &mut Output,
    ) {
        if let Some((server, _)) = self.servers.get_mut(&job) {
            server.release(shared);
            self.poll(job, node, output);
        }
    }

    fn poll(&mut self, job: u32, node: &mut Node, output: &mut Output) {
        let Some((server, ranks)) = self.servers.get_mut(&job) else { return };
        while let Some(event) = server.poll() {
            match event {
                Event::Send { rank, bytes } => {
                    if let Some(channel) = self.channels.get_mut(&RankId { job, rank }) {
                        channel.write(&bytes);
                    }
                }
                Event::Initialized { rank } => node.advance(RankId { job, rank }, Stage::Active),
                Event::Finalized { rank } => node.advance(RankId { job, rank }, Stage::Finalized),
                Event::Abort { rank, code, message } => {
                    output.drain(RankId { job, rank }, node);
                    abort(RankId { job, rank }, code, message, node);
                }
                Event::Fence(shared) => node.arrive(job, *ranks, shared),
            }
        }
    }
}

/// A PMI client waits to be killed, so unlike Tutti's it is not spared the signal that ends the job.
fn abort(id: RankId, code: i32, message: String, node: &mut Node) {
    node.send(Up::Call { id, tag: 0, call: Call::Abort { code, message } });
}
