//! The one interface that the library has to every launcher.

use std::ffi::OsString;
use std::path::PathBuf;

use borsh::{BorshDeserialize, BorshSerialize};
use tutti_codec::std_types;
use tutti_os::secret::Secret;

use crate::NodeMap;
use crate::native::{Events, names};

/// Why the launcher could not be found or did not answer. The text says what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// The result of talking to a launcher.
pub type Result<T> = std::result::Result<T, Error>;

/// What a process knows of its job once it has joined.
#[derive(Clone, Debug)]
pub struct JobInfo {
    /// This process's rank in the job.
    pub rank: u32,
    /// The job's size, and the node of each rank, numbered from 0.
    pub nodes: NodeMap,
    /// Which of its programs the launcher says that this process runs. [`Job::appnum`] may know better.
    pub appnum: u32,
    /// How many processes the launcher could usefully run in all.
    pub universe_size: u32,
    /// The name of this host, as the launcher knows it.
    pub host: String,
    /// Known to the job's processes alone. Jobs spawned by this one share it, unless it has a foreign launcher.
    pub secret: Secret,
    /// Tells this job from every other. It is random, and not secret.
    pub id: [u8; 16],
    /// How many CPUs the job's ranks on this node have between them, where the launcher knows.
    pub node_cpus: Option<u32>,
}

impl JobInfo {
    /// This process's node.
    pub fn node(&self) -> u32 {
        self.nodes.node(self.rank).expect("a job has its own ranks")
    }

    /// The lowest rank on that node.
    pub fn first_on_node(&self) -> u32 {
        self.nodes.ranks_beside(self.rank)[0]
    }
}

/// One of the programs of a job that is to be spawned.
#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Program {
    /// A path, or a name to look for in `PATH` and in the working directory.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub command: OsString,
    /// The arguments after the program's name.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub args: Vec<OsString>,
    /// How many ranks run it.
    pub count: u32,
    /// Variables to set on top of the environment that the spawner was started with.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub env: Vec<(OsString, OsString)>,
    /// The working directory, by default the spawner's.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub wdir: Option<PathBuf>,
    /// Where to run it: host names with commas between them. By default the launcher chooses.
    pub host: Option<String>,
    /// Folders to search before `PATH`, with colons between them.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub path: Option<OsString>,
}

impl Program {
    /// Info keys travel among the variables, under names that begin so.
    const INFO_PREFIX: &str = "TUTTI_SPAWN_INFO_";

    /// Passes on to the launcher an info key that has no field of its own.
    pub fn add_info(&mut self, key: &str, value: &str) {
        self.env.push((format!("{}{key}", Self::INFO_PREFIX).into(), value.into()));
    }

    /// Removes the keys that [`Program::add_info`] added, and gives them with their values.
    pub fn take_info(&mut self) -> Vec<(String, String)> {
        let key = |name: &OsString| Some(name.to_str()?.strip_prefix(Self::INFO_PREFIX)?.to_owned());
        let taken = self.env.extract_if(.., |(name, _)| key(name).is_some());
        taken.filter_map(|(name, value)| Some((key(&name)?, value.into_string().ok()?))).collect()
    }
}

/// A job whose processes have all been started.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Spawned {
    /// Its [`JobInfo::id`].
    pub id: [u8; 16],
    /// Its [`JobInfo::nodes`], numbered like [`Job::spawner_node`].
    pub nodes: Vec<u32>,
}

/// A connection to whatever started this process.
pub trait Job: Send + Sync {
    /// The protocol's name, for messages.
    fn protocol(&self) -> &'static str;

    /// Who this process is.
    fn info(&self) -> &JobInfo;

    /// Publishes `value`, of any length, under this rank's `key`. Others see it after the next fence.
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;

    /// Waits until every rank has called this.
    fn fence(&self) -> Result<()>;

    /// What `rank` published before the last fence. It is read from a table on this node: that of Tutti's launcher,
    /// or the store of another. Any thread may call this at any time.
    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>>;

    /// Says whether MPI is in use: from `true` until `false`, an exit of this process fails the job.
    fn set_active(&self, active: bool) -> Result<()>;

    /// Shows `message` to the user, once per job however many ranks say the same.
    fn notice(&self, message: &str);

    /// Shows `message`, once per job, and ends the job with exit status `code`.
    fn abort(&self, code: i32, message: &str) -> !;

    /// Leaves the job for good. The library calls this when the process exits.
    fn disconnect(&self);

    /// Which of the launcher's programs this process runs. A fence must come first.
    fn appnum(&self) -> u32 {
        self.info().appnum
    }

    /// How many CPUs the job's ranks on this node have between them, if that is known. A fence must come first.
    fn node_cpus(&self) -> Option<u32> {
        self.info().node_cpus
    }

    /// What the spawner passed to [`Job::spawn`], if this job was spawned.
    fn parent(&self) -> Option<&[u8]> {
        None
    }

    /// Starts a new job, which finds `parent` in [`Job::parent`]. One rank calls this. It returns once every
    /// process exists; after an error none does, and this job goes on.
    fn spawn(&self, _programs: &[Program], _parent: &[u8]) -> Result<Spawned> {
        Err(Error(format!("a job of the protocol {} cannot start more processes", self.protocol())))
    }

    /// The number that this process's node has among those of the jobs that it spawns.
    fn spawner_node(&self) -> u32 {
        self.info().node()
    }

    /// Makes `port` known as `service` to the user's jobs on this host and, under Tutti's launcher, to all
    /// the ranks of that launcher. It is an error if the name is taken.
    fn publish(&self, service: &str, port: &str) -> Result<()> {
        names::publish(service, port)
    }

    /// The port that was published as `service`, if any.
    fn lookup(&self, service: &str) -> Result<Option<String>> {
        Ok(names::lookup(service))
    }

    /// Withdraws `service`, and says whether it had been published.
    fn unpublish(&self, service: &str) -> Result<bool> {
        Ok(names::unpublish(service))
    }

    /// Opens the channel on which the launcher speaks first, if it has one. Call this at most once. Under
    /// another launcher a fence must come first.
    fn events(&self) -> Result<Option<Events>> {
        Ok(None)
    }

    /// Acts on the end of that channel. A rank of Tutti's launcher does not outlive it.
    fn lose_events(&self) {
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(1) }
    }

    /// Says why reports would reach nobody, if that is so. A fence must come first.
    fn monitoring(&self) -> Result<()> {
        Err(Error("the program has no launcher".into()))
    }

    /// For a rank that is about to die: waits until its reports have been shown, if the launcher could lose them.
    fn await_reports(&self) {}

    /// Hands `report` to the launcher's monitors, and says whether the launcher has any use for reports.
    fn report(&self, _report: &[u8]) -> bool {
        false
    }
}
