//! Starting other jobs, and meeting those that run already.

use std::ffi::OsString;
use std::fmt;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tutti_engine::{Class, Error, Result, error};
use tutti_runtime::Instance;

use crate::messages::rank_of;
use crate::process::{Guarded, instance};
use crate::{Comm, InterComm, Session, observe};

/// A program for [`Comm::spawn`] to run on some ranks.
#[derive(Clone, Debug)]
#[must_use]
pub struct Program(tutti_runtime::Program);

impl Program {
    /// `ranks` processes of `command`, which is a path or a name in `PATH`.
    pub fn new(command: impl Into<OsString>, ranks: u32) -> Self {
        Self(tutti_runtime::Program { command: command.into(), count: ranks, ..Default::default() })
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.0.args.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Sets a variable, on top of those that this job was started with.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.0.env.push((name.into(), value.into()));
        self
    }

    /// Sets the working directory, which is otherwise the root's.
    pub fn current_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.wdir = Some(folder.into());
        self
    }

    /// Says where to run: host names with commas between them.
    pub fn hosts(mut self, hosts: impl Into<String>) -> Self {
        self.0.host = Some(hosts.into());
        self
    }

    /// Gives the launcher any other info key of `MPI_Comm_spawn`, such as `map_by`.
    pub fn info(mut self, key: &str, value: &str) -> Self {
        self.0.add_info(key, value);
        self
    }
}

/// Where another job can [connect](Comm::connect) to this process. Dropping it closes it, and withdraws its services.
///
/// ```
/// # tutti_mpi::testing::on_ranks(2);
/// use tutti_mpi::Port;
///
/// let world = tutti_mpi::init()?;
/// let alone = world.split(world.rank() as u32, 0)?;
/// if world.rank() == 0 {
///     let mut port = Port::open()?;
///     port.publish("ocean")?;
///     world.barrier()?;
///     alone.accept(Some(&port), 0)?.send(&[17.5], 0, 0)?;
/// } else {
///     world.barrier()?;
///     let name = Port::lookup("ocean")?.expect("it was published");
///     assert_eq!(alone.connect(&name, 0)?.recv_one::<f64>(0, 0)?.0, 17.5);
/// }
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
pub struct Port {
    instance: Guarded<Arc<Instance>>,
    name: String,
    services: Vec<String>,
    timeout: Option<Duration>,
}

/// The instance, which is started if this is the process's first call.
fn started() -> Result<Arc<Instance>> {
    if !crate::process::has_joined() {
        Session::new()?;
    }
    instance()
}

impl Port {
    /// Opens a port.
    pub fn open() -> Result<Self> {
        let instance = started()?;
        Ok(Self {
            name: instance.open_port()?,
            instance: Guarded::new(instance),
            services: Vec::new(),
            timeout: None,
        })
    }

    /// What a client needs to connect. It holds a secret, so whoever has it can connect.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Limits how long [`Comm::accept`] waits here. At first there is no limit.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    /// Lets others [look up](Self::lookup) its name as `service`.
    pub fn publish(&mut self, service: &str) -> Result<()> {
        let publish = || {
            self.instance
                .job()
                .publish(service, &self.name)
                .map_err(|cause| Error::new(Class::Service, cause))
        };
        observe::signalling("Port::publish", publish).map(|()| self.services.push(service.into()))
    }

    /// The name of the port that is published as `service`, if one is.
    pub fn lookup(service: &str) -> Result<Option<String>> {
        let instance = started()?;
        let lookup = || instance.job().lookup(service).map_err(|cause| Error::new(Class::Other, cause));
        observe::signalling("Port::lookup", lookup)
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // These fail only if the launcher or the port is gone already.
        for service in &self.services {
            let _ = self.instance.job().unpublish(service);
        }
        let _ = self.instance.close_port(&self.name);
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port").field("services", &self.services).finish_non_exhaustive()
    }
}

/// Other jobs. Each call is collective, and only the arguments of `root` count.
impl Comm {
    /// Starts `programs` as one new job, whose ranks reach these through [`parent`](crate::parent). Either all of the
    /// processes start, or none does.
    ///
    /// ```
    /// # tutti_mpi::testing::on_ranks(2);
    /// use tutti_mpi::{Program, Root};
    ///
    /// let (world, mut task) = (tutti_mpi::init()?, [0]);
    /// if let Some(parents) = tutti_mpi::parent()? {
    ///     parents.bcast(&mut task, Root::Remote(0))?;
    ///     assert_eq!(task, [42]);
    /// } else {
    ///     let workers = world.spawn(&[Program::new(std::env::current_exe()?, 3)], 0)?;
    ///     workers.bcast(&mut [42], if world.rank() == 0 { Root::Me } else { Root::Sibling })?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn spawn(&self, programs: &[Program], root: usize) -> Result<InterComm> {
        let (comm, root) = (self.turn()?, rank_of(root)?);
        let programs = || Ok(programs.iter().map(|program| program.0.clone()).collect());
        self.meet("Comm::spawn", || instance()?.spawn(&comm, root, programs))
    }

    /// Waits for another group to connect to the `port` of `root`.
    pub fn accept(&self, port: Option<&Port>, root: usize) -> Result<InterComm> {
        let (comm, root) = (self.turn()?, rank_of(root)?);
        let port = || {
            port.map(|port| (port.name.clone(), port.timeout))
                .ok_or_else(|| error!(Port, "the root has given no port"))
        };
        self.meet("Comm::accept", || instance()?.accept(&comm, root, port))
    }

    /// Connects to the group that accepts at the port `name`. It waits for as long as the setting `dpm_timeout` says.
    pub fn connect(&self, name: &str, root: usize) -> Result<InterComm> {
        let (comm, root) = (self.turn()?, rank_of(root)?);
        self.meet("Comm::connect", || instance()?.connect(&comm, root, || Ok((name.into(), None))))
    }
}

impl InterComm {
    /// Joins this process to the one at the other end of a connected `socket`, which makes the same call.
    pub fn join(socket: impl AsFd) -> Result<Self> {
        let instance = started()?;
        let joined = observe::signalling("InterComm::join", || instance.join(socket.as_fd()))?;
        Ok(Self::new(Comm::tied(joined)))
    }
}
