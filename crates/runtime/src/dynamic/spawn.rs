//! Spawning. The parents' root opens a port of its own, and rank 0 of the new job calls on it from `MPI_Init`.
//!
//! Only the launcher knows where that rank will run. So the port is local, and if the rank lands on another node the
//! root opens a second one on the network, and publishes it under a name that both derive from the first.

use std::sync::Arc;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use tutti_codec::{decode, encode};
use tutti_engine::{Class, Comm, Error, Rank, Result, error};
use tutti_os::secret::to_hex;
use tutti_pmi::Program;

use super::leader_socket::LeaderSocket;
use super::name::PortName;
use super::{connect_groups, on_helper_thread};
use crate::Instance;

/// How often a child on another node asks for its parent's port.
const LOOKUP_PAUSE: Duration = Duration::from_millis(5);

/// What the launcher carries from the parents' root to the children.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
struct Invitation {
    pub node: u32,
    pub port: String,
}

fn service(local: &PortName) -> String {
    format!("tutti-parent-{}", to_hex(&local.secret.derive("service")))
}

fn failed(cause: tutti_pmi::Error) -> Error {
    Error::new(Class::Spawn, cause)
}

impl Instance {
    /// `MPI_Comm_spawn_multiple`. Only `root` calls `programs`. Either all of the processes start, or none does.
    pub fn spawn(
        &self,
        comm: &Comm,
        root: Rank,
        programs: impl FnOnce() -> Result<Vec<Program>>,
    ) -> Result<Arc<Comm>> {
        connect_groups(comm, root, || self.start_children(programs()?))
    }

    fn start_children(&self, programs: Vec<Program>) -> Result<LeaderSocket> {
        if programs.iter().all(|program| program.count == 0) {
            return Err(error!(Arg, "maxprocs is 0, so there is nothing to start"));
        }
        let (engine, job, local) = (self.engine(), Arc::clone(self.job()), self.listen_at_port(false)?);
        let invitation = encode(&Invitation { node: job.spawner_node(), port: local.name.to_string() });
        let spawned = engine.block_on(on_helper_thread(engine, move || job.spawn(&programs, &invitation)))?;

        let leader_socket = if spawned.map_err(failed)?.nodes.first() == Some(&self.job().spawner_node()) {
            self.take_call(&local.queue, self.timeout(), Class::Spawn)
        } else {
            let (far, service) = (self.listen_at_port(true)?, service(&local.name));
            self.job().publish(&service, &far.name.to_string()).map_err(failed)?;
            let leader_socket = self.take_call(&far.queue, self.timeout(), Class::Spawn);
            self.job().unpublish(&service).map_err(failed)?;
            leader_socket
        };
        leader_socket?.ok_or_else(|| {
            error!(
                Spawn,
                "the new processes did not call MPI_Init within the time of the setting dpm_timeout"
            )
        })
    }

    /// The intercommunicator to this job's parents, if it has any. All of `world` call this once.
    pub(crate) fn meet_parents(&self, world: &Comm) -> Result<Option<Arc<Comm>>> {
        self.job()
            .parent()
            .map(|invitation| connect_groups(world, Rank(0), || self.call_parent(invitation)))
            .transpose()
    }

    fn call_parent(&self, invitation: &[u8]) -> Result<LeaderSocket> {
        let malformed = || error!(Spawn, "the parent job runs a version of Tutti with another protocol");
        let Invitation { node, port } = decode(invitation).ok_or_else(malformed)?;
        let mut name = PortName::parse(&port).ok_or_else(malformed)?;
        if node != self.job().info().node() {
            let (service, start) = (service(&name), std::time::Instant::now());
            name = loop {
                if let Some(port) = self.job().lookup(&service).map_err(failed)? {
                    break PortName::parse(&port).ok_or_else(malformed)?;
                }
                if self.timeout().is_some_and(|limit| start.elapsed() > limit) {
                    return Err(error!(Spawn, "the parent job does not wait for this one"));
                }
                std::thread::sleep(LOOKUP_PAUSE);
            };
        }
        let leader_socket = self.make_call(name, self.timeout());
        leader_socket.map_err(|error| error!(Spawn, "cannot reach the parent job: {}", error.cause()))
    }
}
