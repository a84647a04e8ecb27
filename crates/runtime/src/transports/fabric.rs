//! Agreeing on a fabric's library: either every rank of the job uses it, or none does.
//!
//! The first rank of each node probes in a child process, before the job's first fence. If rank 0 found a
//! provider, every rank opens it, and all then learn whether any has failed to.

pub mod predict;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;
use tutti_params::Registry;
use tutti_pmi::Job;
use tutti_transport::fabric::{Endpoint, Network, Opened, Opening, Purpose};
use tutti_transport::liveness::Liveness;
use tutti_transport::{Directory, Error, PeerId, Result};

use super::Ends;

/// The ends of keys, which start with the component's name.
const CPUS: &str = "cpus";
const PROBED: &str = "probed";
const OPENED: &str = "opened";

/// The name of a provider, or none if there is no fabric, or why the library cannot be used.
type Outcome = Result<Option<String>>;

fn encode(outcome: &Outcome) -> Vec<u8> {
    match outcome {
        Ok(provider) => format!("+{}", provider.as_deref().unwrap_or_default()).into_bytes(),
        Err(why) => format!("-{why}").into_bytes(),
    }
}

fn decode(bytes: &[u8]) -> Outcome {
    let text = String::from_utf8_lossy(bytes.get(1..).unwrap_or_default()).into_owned();
    if bytes.starts_with(b"+") { Ok(Some(text).filter(|name| !name.is_empty())) } else { Err(Error(text)) }
}

/// A job's attempt to use one library.
pub struct Attempt {
    pub network: &'static Network,
    pub registry: Arc<Registry>,
    pub directory: Arc<Directory>,
    pub job: Arc<dyn Job>,
    /// Whether the job cannot do without it. Then any provider will do, and a failure is an error.
    pub is_required: bool,
    /// Why the job has gone on without it, if it has.
    pub failure: OnceLock<String>,
}

impl Attempt {
    fn key(&self, end: &str) -> String {
        format!("{}-{end}", self.network.btl)
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.job.put(key, value).map_err(|cause| Error(cause.0))
    }

    fn get(&self, rank: u32, step: &str) -> Outcome {
        decode(&self.directory.address(PeerId(rank), &self.key(step))?)
    }

    fn first_on_node(&self) -> u32 {
        self.directory.on_node()[0].0
    }

    fn on_host(&self, why: Error) -> Error {
        Error(format!("{} cannot be used on {}: {why}", self.network.library, self.job.info().host))
    }

    /// Opens the library for the job if the probe has found a `provider`, and otherwise as that probe.
    fn open(&self, shards: usize, provider: Option<&str>) -> Result<Option<Opened>> {
        let purpose = if provider.is_some() { Purpose::Job } else { Purpose::Probe };
        let (me, job) = (self.directory.me(), Arc::clone(&self.job));
        let ranks: Vec<_> = self
            .directory
            .on_node()
            .iter()
            .copied()
            .filter(|&rank| purpose == Purpose::Job || rank == me)
            .collect();
        let cpus_of = |&rank: &PeerId| {
            if rank == me {
                tutti_os::cpus::allowed_mask()
            } else {
                self.directory.address(rank, &self.key(CPUS)).unwrap_or_default()
            }
        };
        (self.network.open)(&Opening {
            registry: &self.registry,
            directory: &self.directory,
            purpose,
            is_required: self.is_required,
            tolerates_failures: crate::failures::are_tolerated(&self.registry, &*self.job),
            provider,
            shards,
            place: (ranks.partition_point(|&rank| rank < me), ranks.len()),
            cpus: &|| ranks.iter().map(cpus_of).collect(),
            notice: Arc::new(move |message| _ = (purpose == Purpose::Job).then(|| job.notice(message))),
        })
    }

    /// The step before the job's first fence.
    pub fn probe(&self) -> Result<()> {
        let is_tried = self.is_required || (self.network.is_likely)(&self.registry);
        if is_tried {
            self.put(&self.key(CPUS), &[tutti_os::cpus::allowed_mask(), vec![0]].concat())?;
        }
        if self.first_on_node() != self.directory.me().0 {
            return Ok(());
        }
        let outcome = if is_tried {
            let setting = self.network.probe_timeout;
            let limit = Duration::from_secs(self.registry.get(setting) as u64);
            let probe = || encode(&self.open(1, None).map(|opened| opened.map(|it| it.provider)));
            tutti_transport::probe::in_child(limit, setting.name(), probe)
                .and_then(|answer| decode(&answer))
                .map_err(|why| self.on_host(why))
        } else {
            Ok(None)
        };
        self.put(&self.key(PROBED), &encode(&outcome))
    }

    /// Opens and publishes this rank's endpoints, if the probe on its node found `provider` too.
    fn join(&self, provider: &str, shards: usize) -> Result<Vec<Box<dyn Endpoint>>> {
        let differs = || Error(format!("it lacks the provider {provider}, which rank 0 has"));
        self.get(self.first_on_node(), PROBED)?
            .filter(|found| found == provider)
            .ok_or_else(|| self.on_host(differs()))?;
        let opened = tutti_os::fork::with_close_on_exec(|| {
            tutti_os::thread_states::adopting_threads(|| self.open(shards, Some(provider)))
        })
        .and_then(|opened| opened.filter(|it| it.provider == provider).ok_or_else(differs));
        let publish = |Opened { endpoints, .. }| {
            (endpoints.iter())
                .try_for_each(|end| end.address().and_then(|(key, address)| self.put(&key, &address)))
                .map(|()| endpoints)
        };
        opened.and_then(publish).map_err(|why| self.on_host(why))
    }

    /// The steps after that fence. Gives the transport of each of `shards` shards, unless there is no such fabric.
    fn agree(
        &self,
        shards: usize,
        bell: &Bell,
        reactor: &Reactor,
        liveness: &mut Option<Arc<Liveness>>,
    ) -> Result<Option<Ends>> {
        let Some(provider) = self.get(0, PROBED)? else { return Ok(None) };
        let ends = self.join(&provider, shards).and_then(|mut ends| {
            if liveness.is_none() {
                let started =
                    Liveness::start(&self.registry, &self.directory, reactor, &self.job.info().host)?;
                self.put(Liveness::KEY, &liveness.insert(started).address())?;
            }
            let liveness = liveness.as_ref().expect("it has been started");
            ends.iter_mut().try_for_each(|end| end.watch(bell.clone(), reactor, liveness)).map(|()| ends)
        });
        let own = ends.as_ref().err().map(|why| why.0.as_str());
        match tutti_pmi::first_objection(&*self.job, &self.key(OPENED), own)
            .map_err(|cause| Error(cause.0))?
        {
            Some(why) => Err(Error(why)),
            None => Ok(Some(ends?.into_iter().map(|end| end as _).collect())),
        }
    }
}

/// Gives the transports of the first of `attempts` that every rank can use, and says why any before it failed.
pub fn conclude(attempts: &[Attempt], shards: usize, bell: &Bell, reactor: &Reactor) -> Result<Option<Ends>> {
    let (mut failures, mut liveness, mut chosen) = (Vec::new(), None, None);
    for attempt in attempts {
        match attempt.agree(shards, bell, reactor, &mut liveness) {
            Ok(None) => tutti_params::verbose!(Transport, "{} finds no fabric", attempt.network.library),
            Ok(Some(ends)) => {
                chosen = Some((attempt.network.library, ends));
                break;
            }
            Err(why) => failures.push((attempt, attempt.failure.get_or_init(|| why.0))),
        }
    }
    if let Some((_, why)) = failures.iter().find(|(attempt, _)| attempt.is_required && chosen.is_none()) {
        return Err(Error(format!("{why}. The setting btl asks for it")));
    }
    for (attempt, why) in failures.iter().filter(|(attempt, _)| attempt.directory.me().0 == 0) {
        let (instead, btl) = (chosen.as_ref().map_or("TCP", |it| it.0), attempt.network.btl);
        attempt
            .job
            .notice(&format!("{why}. The job goes on over {instead}; `--mca btl ^{btl}` skips the attempt."));
    }
    Ok(chosen.map(|(_, ends)| ends))
}
