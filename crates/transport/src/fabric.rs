//! What the runtime needs of a transport that drives a fabric through a library, which it loads when a job starts.

use std::sync::Arc;

use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;
use tutti_params::{Registry, Setting};

use crate::liveness::Liveness;
use crate::{Directory, Result, Transport};

/// Such a library. Either every rank of a job uses it, or none does.
pub struct Network {
    /// Its component's name in the setting `btl`.
    pub btl: &'static str,
    /// What people call it.
    pub library: &'static str,
    /// The seconds that the probe has.
    pub probe_timeout: &'static Setting<i64>,
    /// Whether to try it unasked, because this host has a card for it or the settings mention it.
    pub is_likely: fn(&Registry) -> bool,
    /// Loads it and opens it. Gives `None` if it has nothing for this job, and that is no error.
    pub open: fn(&Opening<'_>) -> Result<Option<Opened>>,
}

/// What a library is loaded for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A trial in a child process, where the rank counts as alone on its node.
    Probe,
    /// The job's messages.
    Job,
}

/// Shows a message to the user, once for the job however many ranks say the same.
pub type Notice = Arc<dyn Fn(&str) + Send + Sync>;

/// The circumstances in which a library is opened.
pub struct Opening<'a> {
    /// The settings.
    pub registry: &'a Registry,
    /// The job.
    pub directory: &'a Arc<Directory>,
    /// Whether this is only a trial.
    pub purpose: Purpose,
    /// Whether the job cannot do without it. Then it need drive no hardware.
    pub is_required: bool,
    /// Whether the job goes on when a rank dies.
    pub tolerates_failures: bool,
    /// What the trial found, once it has.
    pub provider: Option<&'a str>,
    /// How many endpoints to open.
    pub shards: usize,
    /// This rank's place among the ranks on its node, and their number.
    pub place: (usize, usize),
    /// Fetches the CPUs of each of those, for [`nics::assign`](crate::nics::assign).
    pub cpus: &'a dyn Fn() -> Vec<Vec<u8>>,
    /// It shows nothing in a trial.
    pub notice: Notice,
}

/// A library that has been opened.
pub struct Opened {
    /// What it runs on. This must be the same on every rank.
    pub provider: String,
    /// By shard.
    pub endpoints: Vec<Box<dyn Endpoint>>,
}

/// One shard's transport, before the ranks have agreed to use it.
pub trait Endpoint: Transport {
    /// The key and the value to publish, so that peers can reach it.
    fn address(&self) -> Result<(String, Vec<u8>)>;

    /// Sees to it that it is polled while the rank sleeps or computes, and that it notices a cut link.
    fn watch(&mut self, bell: Bell, reactor: &Reactor, liveness: &Arc<Liveness>) -> Result<()>;
}
