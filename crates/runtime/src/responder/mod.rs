//! Answers the launcher's questions about this rank. That is done on the I/O thread, which must never wait for the
//! engine, and with no help from the user's threads.

mod status;

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use tutti_engine::{Backlog, Comm, Engine, PeerId};
use tutti_evidence::status::{IdleState, Label, Link, StallStatus};
use tutti_evidence::{CHECK, DEADLOCK, PROFILE, Question, RankId, Report, decode, encode};
use tutti_os::sample::Thread;
use tutti_os::thread_states::{self, Actor};
use tutti_pmi::Job;

type Visitor<'a> = &'a mut dyn FnMut(&Comm, Label);

/// What a language interface knows, and the runtime does not.
pub struct InterfaceHooks {
    /// Shows its argument every communicator that has a handle. Any thread may call it.
    pub communicators: fn(Visitor),
}

static INTERFACE_HOOKS: OnceLock<&InterfaceHooks> = OnceLock::new();

impl InterfaceHooks {
    /// Makes these the process's hooks.
    pub fn install(&'static self) {
        INTERFACE_HOOKS.get_or_init(|| self);
    }
}

/// Speaks for this rank, once it has an engine.
#[derive(Default)]
pub(crate) struct Responder(OnceLock<(Weak<Engine>, Instant, Option<Thread>)>);

/// The engine, and the launcher's numbers for jobs.
struct Inspector<'a> {
    engine: &'a Arc<Engine>,
    jobs: &'a [[u8; 16]],
}

impl Responder {
    pub fn serve(&self, engine: &Arc<Engine>, job: &Arc<dyn Job>) {
        self.0.get_or_init(|| (Arc::downgrade(engine), Instant::now(), Thread::current()));
        if engine.registry().get(&DEADLOCK) != "ignore" {
            let job = Arc::clone(job);
            engine.long_waits().on_stall(move |stalls| _ = job.report(&encode(&Report::Stalled { stalls })));
        }
        let job = Arc::clone(job);
        let monitoring = job.monitoring();
        if monitoring.is_ok() {
            let report = Box::new(move |report: &Report| _ = job.report(&encode(report)));
            tutti_observer::start(engine, report);
        } else if let Err(why) = monitoring
            && (engine.registry().get(&CHECK) || engine.registry().get(&PROFILE))
        {
            job.notice(&format!("tutti: mpi_check and mpi_profile are ignored, because {why}"));
        }
    }

    /// There is no answer while MPI starts.
    pub fn answer(&self, question: &[u8]) -> Option<Vec<u8>> {
        let (engine, started, main_thread) = self.0.get()?;
        let engine = &engine.upgrade()?;
        Some(match &decode(question)? {
            Question::StallStatus { jobs } => encode(&Inspector { engine, jobs }.stall_status()),
            Question::Status { jobs } => encode(&Inspector { engine, jobs }.status(*started, *main_thread)),
            Question::StatusIfStalled { jobs } => {
                let long_waits = engine.long_waits();
                let is_blocked = long_waits.blocked_threads().iter().any(|blocked| blocked.stalled);
                (is_blocked || long_waits.poller().is_some_and(|poller| poller.stalled)).then_some(())?;
                encode(&Inspector { engine, jobs }.status(*started, None))
            }
            Question::Journal => {
                tutti_observer::flush_journal();
                Vec::new()
            }
        })
    }
}

/// Tries a look inside the engine a few times, since even a sleeping thread goes in now and then.
fn with_retries<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    (0..20).find_map(|attempt| {
        std::thread::sleep(Duration::from_micros(50) * attempt);
        look()
    })
}

impl Inspector<'_> {
    /// The launcher's name for `peer`, if it started it.
    fn name(&self, peer: PeerId) -> Option<RankId> {
        let identity = self.engine.directory().identity(peer);
        Some(RankId {
            job: self.jobs.iter().position(|&job| job == identity.job)? as u32,
            rank: identity.rank,
        })
    }

    fn stall_status(&self) -> StallStatus {
        let long_waits = self.engine.long_waits();
        // Read first, so that a stall which begins meanwhile counts as a later one.
        let stalls = long_waits.stalls();
        let stalled = long_waits.blocked_threads().iter().any(|blocked| blocked.stalled);
        StallStatus { stalls, stalled, idle_state: stalled.then(|| self.idle_state()).flatten() }
    }

    fn idle_state(&self) -> Option<IdleState> {
        let (engine, long_waits) = (self.engine, self.engine.long_waits());
        let (epoch, blocked_threads) = (long_waits.epoch()?, long_waits.blocked_threads());
        let Backlog { links, messages, .. } =
            with_retries(|| engine.inspect_queues(None)).filter(|it| !it.busy)?;
        let threads: Vec<_> = blocked_threads.iter().filter_map(|blocked| blocked.thread).collect();
        let idle = self.prove_idle(&threads);
        let link = |it: tutti_engine::Link| {
            Some(Link { peer: self.name(it.peer)?, sent: it.sent, received: it.received, queued: it.queued })
        };
        let idle_state = IdleState {
            epoch: (epoch << 32).wrapping_add(messages).wrapping_add(*idle.as_ref().unwrap_or(&0)),
            looks: blocked_threads.iter().map(|it| it.looks).collect(),
            // A link to another launcher's job has no name, and `idle` tells of it.
            links: links.into_iter().filter_map(link).collect(),
            possible_wakeup: idle.err(),
        };
        (!blocked_threads.is_empty() && long_waits.epoch() == Some(epoch)).then_some(idle_state)
    }

    /// As [`thread_states::prove_idle`], which knows nothing of other jobs or of tolerated failures.
    fn prove_idle(&self, blocked: &[u32]) -> Result<u64, String> {
        if self.engine.long_waits().has_open_port() {
            return Err("another job may connect to an open port".into());
        }
        if self.engine.directory().other_jobs().any(|peer| self.name(peer).is_none()) {
            return Err("a job of another launcher has connected, and may send".into());
        }
        // An alarm with no handler ends this rank, which lets the others go on only if they survive that.
        if self.engine.tolerates_failures() && thread_states::has_alarm() {
            return Err(Actor::Timer.to_string());
        }
        thread_states::prove_idle(blocked).map_err(|actor| actor.to_string())
    }
}
