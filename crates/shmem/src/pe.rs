//! One processing element: its start and end, the completion of its operations, and its way of waiting.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, fence};
use std::sync::{Arc, Mutex};

use tutti_engine::coll::Barrier;
use tutti_engine::one_sided::{Completion, Endpoint, Words};
use tutti_engine::{Comm, Engine, Result};
use tutti_os::sync::lock;
use tutti_rma::{Backoff, exchange};

use crate::heap::Heap;
use crate::memory::Memory;
use crate::teams::Teams;

/// What a [`Pe`] is made of.
pub struct Setup {
    /// The PEs. It carries no other messages.
    pub comm: Arc<Comm>,
    /// The least length of the symmetric heap.
    pub heap_size: usize,
    /// Whether several threads may call at once.
    pub threaded: bool,
    /// Shows the user a warning, once for the job.
    pub notice: Box<dyn Fn(&str) + Send + Sync>,
}

/// This process's part in OpenSHMEM. Until [`Pe::finalize`] has returned, other PEs may access its memory.
pub struct Pe {
    pub(crate) teams: Teams,
    /// There is none if every PE reaches every other directly.
    pub(crate) endpoint: Option<Endpoint>,
    /// Whether the network does all atomic operations, even those on this node. Otherwise processors do.
    pub(crate) uses_network_atomics: bool,
    pub(crate) memory: Memory,
    pub(crate) heap: Mutex<Heap>,
    /// For the library's own agreements.
    pub(crate) comm: Arc<Comm>,
    pub(crate) threaded: bool,
    /// The state of a random generator, by which waits for any of several variables take turns.
    pub(crate) random_state: AtomicU32,
    notice: Box<dyn Fn(&str) + Send + Sync>,
    noticed: Mutex<BTreeSet<String>>,
}

impl Pe {
    /// Returns once every PE has called it.
    ///
    /// # Safety
    /// No other thread may write the program's globals meanwhile, and the process may have no other PE.
    pub unsafe fn start(Setup { comm, heap_size, threaded, notice }: Setup) -> Result<Self> {
        // SAFETY: the caller's promise is the same.
        let memory =
            comm.engine().block_on(unsafe { Memory::new(&comm, heap_size, Teams::room(comm.size())) })?;
        if let Some(why) = memory.segment.obstacle() {
            notice(&format!(
                "PEs on one node cannot share memory, and send messages instead, which is slower: {why}"
            ));
        }
        let ranges = memory.areas.map(|area| (area.start, area.len));
        // SAFETY: the heap is dropped after the endpoint, and the globals are always there.
        let open = || unsafe { memory.segment.endpoint(&comm, &ranges, false, false) };
        let mut endpoint = (!memory.segment.is_all_direct()).then(open).transpose()?;
        if let Some(endpoint) = &mut endpoint {
            let connect = async { endpoint.connect(&comm, exchange(&comm, endpoint.address()).await?).await };
            comm.engine().block_on(connect)?;
        }
        Ok(Self {
            // SAFETY: the spare bytes are for the teams, which are dropped before the memory.
            teams: unsafe { Teams::new(&comm, &memory) },
            uses_network_atomics: endpoint
                .as_ref()
                .is_some_and(|endpoint| endpoint.words() == Words::Network),
            endpoint,
            heap: Mutex::new(Heap::new(memory.areas[0].len)),
            random_state: AtomicU32::new(0),
            noticed: Mutex::default(),
            memory,
            comm,
            threaded,
            notice,
        })
    }

    /// Completes every operation, and waits for all PEs. Nothing may follow but dropping.
    pub fn finalize(&self) -> Result<()> {
        self.quiet()?;
        self.teams.depart();
        self.comm.perform(&Barrier)
    }

    /// `shmem_my_pe`.
    pub fn number(&self) -> usize {
        self.comm.rank().index()
    }

    /// `shmem_n_pes`.
    pub fn count(&self) -> usize {
        self.comm.size()
    }

    /// The engine.
    #[inline]
    pub fn engine(&self) -> &Engine {
        self.comm.engine()
    }

    /// `shmem_quiet`, for every context.
    #[inline(always)]
    pub fn quiet(&self) -> Result<()> {
        fence(SeqCst);
        if self.endpoint.is_some() { self.flush() } else { Ok(()) }
    }

    /// Waits until every operation so far has taken effect.
    #[inline(never)]
    pub(crate) fn flush(&self) -> Result<()> {
        self.endpoint.as_ref().map_or(Ok(()), |endpoint| endpoint.flush(None, Completion::Remote))
    }

    /// Waits until `ready` gives something. At first it does nothing but look, so that it sees a store soonest.
    #[inline]
    pub(crate) fn wait<T>(&self, mut ready: impl FnMut() -> Option<T>) -> Result<T> {
        if let Some(value) = ready() {
            return Ok(value);
        }
        // What is awaited may be the answer to a command that has not left yet.
        self.flush()?;
        let engine = self.engine();
        let mut backoff = Backoff::new(engine.is_crowded());
        while backoff.is_spinning() {
            if !(self.endpoint.is_some() && engine.progress()) {
                backoff.pause();
            }
            if let Some(value) = ready() {
                return Ok(value);
            }
        }
        Ok(engine.watch(ready))
    }

    /// For a call that has found nothing yet. A program that loops on such calls is waiting.
    pub(crate) fn idle(&self) -> Result<()> {
        self.flush()?;
        self.engine().poll();
        Ok(())
    }

    /// Shows `warning`, unless that has been done.
    pub fn warn(&self, warning: &str) {
        let mut noticed = lock(&self.noticed);
        if !noticed.contains(warning) {
            noticed.insert(warning.to_owned());
            (self.notice)(warning);
        }
    }

    /// Where its symmetric memory is, and how it reaches the others.
    pub fn describe(&self) -> String {
        let area = |area: &crate::memory::Area| format!("{} bytes at {:#x}", area.len, area.start);
        let globals: Vec<_> = self.memory.globals().map(area).collect();
        format!(
            "heap: {}; globals: {}; {} of {} PEs are reached by loads and stores, and the rest by {}",
            area(&self.memory.areas[0]),
            if globals.is_empty() { "not symmetric".into() } else { globals.join(" and ") },
            self.teams.shared.size(),
            self.count(),
            if self.endpoint.as_ref().is_some_and(Endpoint::uses_network) { "RDMA" } else { "messages" }
        )
    }
}
