//! Opening ports, accepting on them and connecting to them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tutti_engine::{Class, Comm, Error, Rank, Result, error};
use tutti_os::sync::lock;
use tutti_transport::BTL;

use super::leader_socket::LeaderSocket;
use super::name::PortName;
use super::open_port::{self, OpenPort, Queue};
use super::{connect_groups, on_helper_thread};
use crate::Instance;

/// The ports that this process has open, by id.
pub(crate) type Ports = Mutex<HashMap<[u8; 16], OpenPort>>;

/// The name is not shown: with a slip in it, it may still hold a secret.
fn parse(text: &str) -> Result<PortName> {
    PortName::parse(text).ok_or_else(|| error!(Port, "port_name is not a name that MPI_Open_port gave"))
}

fn not_open() -> Error {
    error!(Port, "the port is not open in this process")
}

fn deadline(limit: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(limit?)
}

impl Instance {
    pub(super) fn listen_at_port(&self, afar: bool) -> Result<OpenPort> {
        let open_port = OpenPort::open(self.engine(), self.reactor(), afar);
        open_port.map_err(|cause| error!(Other, "cannot open a port: {cause}"))
    }

    /// Waits for a caller. Gives `None` after `limit`.
    pub(super) fn take_call(
        &self,
        queue: &Queue,
        limit: Option<Duration>,
        class: Class,
    ) -> Result<Option<LeaderSocket>> {
        let (engine, deadline) = (self.engine(), deadline(limit));
        loop {
            let next = engine.wait_until(|| {
                match queue.with(|queue| queue.as_mut().map(|queue| queue.pop_front())) {
                    None => Some(Err(error!(Port, "the port was closed meanwhile"))),
                    Some(None) if deadline.is_none_or(|deadline| Instant::now() < deadline) => None,
                    Some(caller) => Some(Ok(caller)),
                }
            });
            let Some(caller) = next? else { return Ok(None) };
            let caller =
                caller.map_err(|cause| error!(Other, "cannot answer a caller at the port: {cause}"))?;
            if let Some((socket, session)) = engine.block_on(on_helper_thread(engine, || caller.accept()))? {
                return Ok(Some(LeaderSocket::new(engine, socket, session, class)));
            }
        }
    }

    pub(super) fn make_call(&self, name: PortName, limit: Option<Duration>) -> Result<LeaderSocket> {
        let (engine, deadline, privacy) = (self.engine(), deadline(limit), open_port::privacy(self.engine()));
        let answer =
            engine.block_on(on_helper_thread(engine, move || open_port::call(&name, privacy, deadline)))?;
        let (socket, session) =
            answer.map_err(|cause| error!(Port, "cannot connect to the port: {cause}"))?;
        Ok(LeaderSocket::new(engine, socket, session, Class::Port))
    }

    /// `MPI_Open_port`. It listens on the network too, unless the setting `btl` leaves TCP out.
    pub fn open_port(&self) -> Result<String> {
        let afar = self.engine().registry().select(&BTL).is_ok_and(|chosen| chosen.contains("tcp"));
        // A host with no network can still serve its own processes.
        let open_port = self.listen_at_port(afar).or_else(|error| {
            self.job().notice(&format!("tutti: only this host can connect: {}", error.cause()));
            self.listen_at_port(false)
        })?;
        let name = open_port.name.to_string();
        lock(&self.ports).insert(open_port.name.id(), open_port);
        Ok(name)
    }

    /// `MPI_Close_port`.
    pub fn close_port(&self, name: &str) -> Result<()> {
        lock(&self.ports).remove(&parse(name)?.id()).map(drop).ok_or_else(not_open)
    }

    /// `MPI_Comm_accept`. Only `root` calls `port`, for the port's name and any limit on the wait.
    pub fn accept(
        &self,
        comm: &Comm,
        root: Rank,
        port: impl FnOnce() -> Result<(String, Option<Duration>)>,
    ) -> Result<Arc<Comm>> {
        connect_groups(comm, root, || {
            let (name, limit) = port()?;
            let queue =
                lock(&self.ports).get(&parse(&name)?.id()).map(|open_port| Arc::clone(&open_port.queue));
            let leader_socket = self.take_call(&*queue.ok_or_else(not_open)?, limit, Class::Port)?;
            leader_socket
                .ok_or_else(|| error!(Port, "nobody connected within the time of the info key `timeout`"))
        })
    }

    /// `MPI_Comm_connect`, with the arguments of [`Instance::accept`]. The usual limit is the setting `dpm_timeout`.
    pub fn connect(
        &self,
        comm: &Comm,
        root: Rank,
        port: impl FnOnce() -> Result<(String, Option<Duration>)>,
    ) -> Result<Arc<Comm>> {
        connect_groups(comm, root, || {
            let (name, limit) = port()?;
            self.make_call(parse(&name)?, limit.or(self.timeout()))
        })
    }
}
