//! What a rank and its launcher say to each other, and how the rank finds the launcher.

use std::env;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use tutti_os::secret::{Nonce, Proof, Secret};

use crate::job::{Error, Program, Result, Spawned};
use crate::wire;

/// Changes whenever a message or the form of a [`Contact`] does.
pub const VERSION: u32 = 1;
/// Holds a [`Contact`] without its secret. In every version it begins with the version and a colon.
pub const CONTACT_VARIABLE: &str = "TUTTI_LAUNCHER";
/// Holds the job's secret.
pub const SECRET_VARIABLE: &str = "TUTTI_LAUNCHER_SECRET";
/// Set for the launcher that a task of another project's launcher starts in order to spawn.
pub const TASK_VARIABLE: &str = "TUTTI_LAUNCHER_OF_TASK";
/// The number of the query that [`Notification::flush`] makes. A library that does not know it still answers.
pub const FLUSH_QUERY: u64 = u64::MAX;

wire! {
    /// One of a launcher's processes.
    #[derive(Copy, Eq, Hash, PartialOrd, Ord)]
    pub struct RankId {
        /// 0 for the job on the command line; spawned jobs follow.
        pub job: u32,
        /// The rank in that job.
        pub rank: u32,
    }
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

wire! {
    /// The first message on a connection.
    pub struct Hello {
        /// Who is calling.
        pub id: RankId,
        /// Whether the connection is for events. Otherwise it claims the rank, and is answered by a [`Greeting`].
        pub events: bool,
        /// Makes the two proofs good for this connection only.
        pub nonce: Nonce,
        /// The rank's proof of the secret.
        pub proof: Proof,
    }
}

impl Hello {
    /// A hello that proves `secret`.
    pub fn new(secret: &Secret, id: RankId, events: bool, nonce: Nonce) -> Self {
        let mut hello = Self { id, events, nonce, proof: Proof::default() };
        hello.proof = secret.prove(&[b"rank", &hello.claim()]);
        hello
    }

    /// Whether its sender knows `secret`.
    pub fn is_genuine(&self, secret: &Secret) -> bool {
        secret.verify(&[b"rank", &self.claim()], &self.proof)
    }

    /// The proof with which a launcher that knows `secret` answers.
    pub fn counterproof(&self, secret: &Secret) -> Proof {
        secret.prove(&[b"launcher", &self.claim()])
    }

    fn claim(&self) -> Vec<u8> {
        super::wire::frame(&((VERSION, self.id), (self.events, self.nonce)))
    }
}

wire! {
    /// What a rank is told of its job.
    pub struct Welcome {
        /// The node of each rank.
        pub nodes: Vec<u32>,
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
}

wire! {
    /// The answer to a [`Hello`].
    pub struct Greeting {
        /// The launcher's proof of the secret.
        pub proof: Proof,
        /// Missing if the rank had been claimed before.
        pub welcome: Option<Welcome>,
    }
}

wire! {
    /// Something that a rank published.
    pub struct Entry {
        /// The publisher.
        pub rank: u32,
        /// The name that it chose.
        pub key: String,
        /// The contents.
        pub value: Vec<u8>,
    }
}

wire!(impl Program { command, args, count, env, wdir, host, path });
wire!(impl Spawned { id, nodes });

wire! {
    /// What a rank asks for. It is sent with a tag of the rank's choice, which any [`Reply`] repeats.
    pub enum Call {
        /// Publishes entries and waits for all ranks. The reply has the entries of the caller's node.
        Fence { entries: Vec<Entry> } = 0,
        /// Asks for the entries of the node on which a rank runs.
        Fetch { rank: u32 } = 1,
        /// Says whether MPI is in use. It has no reply.
        Active { active: bool } = 2,
        /// Shows a message once per job. It has no reply.
        Notice { message: String } = 3,
        /// Ends the job. The reply comes when that is under way.
        Abort { code: i32, message: String } = 4,
        /// Starts a job.
        Spawn { programs: Vec<Program>, parent: Vec<u8> } = 5,
        /// Adds a name. The reply has the port that the name had already, if any.
        Publish { service: String, port: String } = 6,
        /// Asks for a name's port.
        Lookup { service: String } = 7,
        /// Removes a name. The reply has the port that it had.
        Unpublish { service: String } = 8,
        /// Hands something to the launcher's monitors. It has no reply.
        Report { report: Vec<u8> } = 9,
    }
}

wire! {
    /// The answer to a [`Call`].
    pub enum Reply {
        /// It was done.
        Done = 0,
        /// It was not done, and why.
        Failed { reason: String } = 1,
        /// What the ranks of one node have published.
        Entries { entries: Vec<Entry> } = 2,
        /// The new job runs.
        Spawned { job: Spawned } = 3,
        /// A name's port, if it had one.
        Port { port: Option<String> } = 4,
    }
}

wire! {
    /// What the launcher sends on the connection for events.
    pub enum Notification {
        /// A question, to which the rank sends the same number and its answer.
        Query { number: u64, question: Vec<u8> } = 0,
        /// A rank has died, in a job that goes on without it.
        Failed { id: RankId } = 1,
        /// In such a job, the first rank has come to a regular end.
        Left = 2,
    }
}

impl Notification {
    /// Asks a rank to write out its buffered output, since it is about to get `signal`.
    pub fn flush(signal: i32) -> Self {
        Self::Query { number: FLUSH_QUERY, question: vec![u8::MAX, signal as u8] }
    }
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

    #[test]
    fn a_hello_holds_for_one_rank_and_one_secret() {
        let secret = Secret::from_bytes([1; 32]);
        let hello = Hello::new(&secret, RankId { job: 0, rank: 0 }, false, [2; 16]);
        assert!(hello.is_genuine(&secret));
        assert!(!hello.is_genuine(&Secret::from_bytes([3; 32])));
        assert_ne!(hello.counterproof(&secret), hello.proof);
        assert!(!Hello { id: RankId { job: 0, rank: 1 }, ..hello }.is_genuine(&secret));
    }
}
