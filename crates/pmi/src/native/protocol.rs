//! What a rank and its launcher say to each other, and how the rank finds the launcher.

use std::env;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use borsh::{BorshDeserialize, BorshSerialize};
use tutti_os::auth::Protocol;
use tutti_os::secret::Secret;

use crate::job::{Error, Program, Result, Spawned};

/// Changes whenever a message or the form of a [`Contact`] does.
pub const VERSION: u32 = 2;
/// Begins the handshake, in which the launcher is named by its node's number and the rank claims a [`Hello`].
pub const PROTOCOL: Protocol = b"tutti-l2";
/// Holds a [`Contact`] without its secret. In every version it begins with the version and a colon.
pub const CONTACT_VARIABLE: &str = "TUTTI_LAUNCHER";
/// Holds the job's secret.
pub const SECRET_VARIABLE: &str = "TUTTI_LAUNCHER_SECRET";
/// Set for the launcher that a task of another project's launcher starts in order to spawn.
pub const TASK_VARIABLE: &str = "TUTTI_LAUNCHER_OF_TASK";
/// The number of the query that [`Notification::flush`] makes.
pub const FLUSH_QUERY: u64 = u64::MAX;

/// One of a launcher's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub struct RankId {
    /// 0 for the job on the command line; spawned jobs follow.
    pub job: u32,
    /// The rank in that job.
    pub rank: u32,
}

impl fmt::Display for RankId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.job {
            0 => write!(f, "rank {}", self.rank),
            job => write!(f, "rank {} of spawned job {job}", self.rank),
        }
    }
}

/// The [`JobInfo::id`](crate::JobInfo::id) of a launcher's job number `job`.
pub fn job_id(secret: &Secret, job: u32) -> [u8; 16] {
    secret.derive(&format!("job {job}"))
}

/// The name of the abstract socket of the launcher's `node`. Several nodes may share a network namespace.
pub fn socket_name(secret: &Secret, node: u32) -> String {
    format!("tutti-launcher-{}", tutti_os::secret::to_hex(&secret.derive(&format!("node {node}"))))
}

/// Tells this process's network namespace from all others; 0 if `/proc` does not say.
pub fn network_namespace() -> u64 {
    let identify = || {
        // The first namespace has the same number under every kernel.
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let boot = u64::from_str_radix(boot.trim().rsplit('-').next()?, 16).ok()?;
        Some(std::fs::metadata("/proc/self/ns/net").ok()?.ino() ^ boot)
    };
    identify().unwrap_or(0)
}

/// All that a rank needs to reach its launcher.
#[derive(Clone, Debug)]
pub struct Contact {
    /// Who the rank is.
    pub id: RankId,
    /// The node that it runs on.
    pub node: u32,
    /// The launcher's [`network_namespace`].
    pub network: u64,
    /// A socket file to try if the abstract socket is out of reach.
    pub file: Option<PathBuf>,
    /// The job's secret.
    pub secret: Secret,
}

impl Contact {
    /// The variables that [`Contact::from_environment`] reads.
    pub fn variables(&self) -> [(&'static str, String); 2] {
        let Self { id: RankId { job, rank }, node, network, file, secret } = self;
        let file = file.as_deref().map(|file| file.to_string_lossy()).unwrap_or_default();
        [
            (CONTACT_VARIABLE, format!("{VERSION}:{job}:{rank}:{node}:{network}:{file}")),
            (SECRET_VARIABLE, secret.to_hex()),
        ]
    }

    /// The contact in this process's environment, if there is one.
    pub fn from_environment() -> Result<Option<Self>> {
        let Ok(text) = env::var(CONTACT_VARIABLE) else { return Ok(None) };
        Self::parse(&text, &env::var(SECRET_VARIABLE).unwrap_or_default()).map(Some)
    }

    fn parse(text: &str, secret: &str) -> Result<Self> {
        let mut fields = text.splitn(6, ':');
        if let Some(version) = fields.next().and_then(|version| version.parse::<u32>().ok())
            && version != VERSION
        {
            return Err(Error(format!(
                "mpirun speaks version {version} of Tutti's launch protocol and this library version {VERSION}; \
                 use an mpirun and a library (in a container, the image's) from the same release"
            )));
        }
        let mut read = || {
            Some(Self {
                id: RankId { job: fields.next()?.parse().ok()?, rank: fields.next()?.parse().ok()? },
                node: fields.next()?.parse().ok()?,
                network: fields.next()?.parse().ok()?,
                file: Some(fields.next()?).filter(|file| !file.is_empty()).map(PathBuf::from),
                secret: Secret::from_hex(secret)?,
            })
        };
        read().ok_or_else(|| {
            Error(format!(
                "{CONTACT_VARIABLE} and {SECRET_VARIABLE} are not as mpirun set them; \
                 a wrapper or container must pass both on unchanged"
            ))
        })
    }
}

/// What a rank claims in the handshake.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Hello {
    /// Who is calling.
    pub id: RankId,
    /// Whether the connection is for events. Otherwise it claims the rank, and the reply is a [`Welcome`],
    /// or none if the rank had been claimed before.
    pub events: bool,
}

/// What a rank is told of its job.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Welcome {
    /// How many ranks it has.
    pub size: u32,
    /// Their [`NodeMap`](crate::NodeMap), as text.
    pub nodes: String,
    /// Which program the rank runs.
    pub appnum: u32,
    /// How many slots the launcher has.
    pub universe_size: u32,
    /// The name of the rank's host.
    pub host: String,
    /// How many CPUs the node's ranks have between them.
    pub node_cpus: u32,
    /// What the spawner passed on, if there is one.
    pub parent: Option<Vec<u8>>,
}

/// Something that a rank published.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Entry {
    /// The publisher.
    pub rank: u32,
    /// The name that it chose.
    pub key: String,
    /// The contents.
    pub value: Vec<u8>,
}

/// What a rank asks for. It is sent with a tag of the rank's choice, which any [`Reply`] repeats.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Call {
    /// Publishes entries and waits for all ranks. The reply has the [table](super::table) of all their entries.
    Fence { entries: Vec<Entry> },
    /// Says whether MPI is in use. It has no reply.
    Active { active: bool },
    /// Shows a message once per job. It has no reply.
    Notice { message: String },
    /// Ends the job. The reply comes when that is under way.
    Abort { code: i32, message: String },
    /// Starts a job.
    Spawn { programs: Vec<Program>, parent: Vec<u8> },
    /// Adds a name. The reply has the port that the name had already, if any.
    Publish { service: String, port: String },
    /// Asks for a name's port.
    Lookup { service: String },
    /// Removes a name. The reply has the port that it had.
    Unpublish { service: String },
    /// Hands something to the launcher's monitors. It has no reply.
    Report { report: Vec<u8> },
}

/// The answer to a [`Call`].
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Reply {
    /// It was done.
    Done,
    /// It was not done, and why.
    Failed { reason: String },
    /// A fence is over, and this is its table.
    Table { bytes: Vec<u8> },
    /// The same, with the table in sealed memory, whose descriptor comes with the message.
    SharedTable,
    /// The new job runs.
    Spawned { job: Spawned },
    /// A name's port, if it had one.
    Port { port: Option<String> },
}

/// What the launcher sends on the connection for events.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Notification {
    /// A question, to which the rank sends the same number and its answer.
    Query { number: u64, question: Vec<u8> },
    /// A rank has died, in a job that goes on without it.
    Failed { id: RankId },
    /// In such a job, the first rank has come to a regular end.
    Left,
}

impl Notification {
    /// Asks a rank to write out its buffered output, since it is about to get `signal`.
    pub fn flush(signal: i32) -> Self {
        Self::Query { number: FLUSH_QUERY, question: vec![u8::MAX, signal as u8] }
    }
}

/// What the first rank of a node tells the daemon that it starts under another launcher, after the [`VERSION`].
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Attach {
    /// The job's secret.
    pub secret: [u8; 32],
    /// How many ranks it has.
    pub size: u32,
    /// Their [`NodeMap`](crate::NodeMap), as text.
    pub nodes: String,
    /// This node's number there.
    pub node: u32,
    /// This host's name.
    pub host: String,
    /// The rank's process.
    pub pid: u32,
    /// Its command line.
    pub command: String,
}

/// That daemon's answer.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Listening {
    /// The IP addresses and the port at which its children reach it.
    pub address: (Vec<String>, u16),
    /// The rank that has started its parent.
    pub parent: Option<u32>,
    /// Whether there is a report at the job's end.
    pub has_final_report: bool,
}

/// That daemon's last message.
#[derive(Clone, Copy, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Outcome {
    /// The exit status that `mpirun` would have.
    pub status: u8,
    /// Whether the rank is to end the job.
    pub ends_the_job: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_contact_survives_the_environment_and_another_version_is_named() {
        let (id, secret) = (RankId { job: 1, rank: 7 }, Secret::from_bytes([9; 32]));
        let contact = Contact { id, node: 2, network: 3, file: Some("/a:b/c".into()), secret };
        let [(_, text), (_, secret)] = contact.variables();
        assert_eq!(Contact::parse(&text, &secret).unwrap().variables(), contact.variables());
        assert!(Contact::parse(&text, "").unwrap_err().0.contains(SECRET_VARIABLE));
        assert!(Contact::parse("99:anything", &secret).unwrap_err().0.contains("speaks version 99"));
    }
}
