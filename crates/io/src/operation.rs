//! A read or a write, from its arguments to its result.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tutti_datatype::Datatype;
use tutti_engine::{Comm, Result, Runner, error};

use crate::agreement::{agree, gather, on_first};
use crate::domains::{Domains, Share};
use crate::file::State;
use crate::representation::Staged;
use crate::sieve::Access;
use crate::two_phase::TwoPhase;
use crate::{Direction, File, Memory};

/// An access this short takes less time than handing it to another thread.
const BRIEF_BYTES: usize = 64 << 10;

/// Where in the view an access starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// At this offset.
    At(i64),
    /// At this rank's own pointer.
    Individual,
    /// At the shared pointer; in a collective call, in the order of ranks.
    Shared,
}

/// This rank's part of an operation.
struct Part {
    data: Staged,
    position: u64,
    region: Datatype,
}

/// A read or a write that has taken its place in the file, and has yet to move any data.
pub struct Operation {
    pub(crate) file: Arc<File>,
    pub(crate) state: Arc<State>,
    pub(crate) direction: Direction,
    place: Place,
    /// A communicator for this call alone, if it is collective, since several may be under way.
    comm: Option<Arc<Comm>>,
    /// In a collective call, a rank with bad arguments still takes part, so that all get its error.
    part: Result<Part>,
    background: bool,
}

impl File {
    /// Starts an operation: moves the file pointer, and converts data that is to be written. Only the shared
    /// pointer makes this wait for other ranks.
    pub async fn start(
        self: &Arc<Self>,
        direction: Direction,
        place: Place,
        collective: bool,
        memory: Memory,
    ) -> Result<Operation> {
        self.check_access(direction)?;
        if place != Place::Shared {
            self.check_seekable()?;
        }
        let (state, comm) = (self.state(), collective.then(|| self.comm.dup()));
        let data = Staged::new(memory, &state.view.representation, direction);
        let bytes = data.as_ref().map(|data| data.bytes as u64).map_err(Clone::clone);
        let position = match (place, &comm) {
            (Place::At(offset), _) => state.view.position(offset),
            (Place::Individual, _) => bytes.map(|bytes| self.individual.fetch_add(bytes, Relaxed)),
            (Place::Shared, None) => self.shared.advance(bytes?).await,
            (Place::Shared, Some(comm)) => {
                let sizes = gather(comm, bytes.map(|bytes| [bytes])).await?.concat();
                let [first] =
                    on_first(comm, || Ok([self.shared.position.fetch_add(sizes.iter().sum(), Relaxed)]))
                        .await?;
                Ok(first + sizes[..comm.rank().index()].iter().sum::<u64>())
            }
        };
        let mut part = data.and_then(|data| {
            let position = position?;
            let region = state.view.region(position, data.bytes)?;
            if direction == Direction::Write && region.size() < data.bytes {
                return Err(error!(
                    Arg,
                    "{} bytes cannot be written through a view whose filetype is empty", data.bytes
                ));
            }
            Ok(Part { data, position, region })
        });
        if !collective {
            part = Ok(part?);
        }
        Ok(Operation { file: Arc::clone(self), state, direction, place, comm, part, background: false })
    }
}

impl Operation {
    /// Has long system calls made by another thread, as a nonblocking call needs.
    #[must_use]
    pub fn in_background(self) -> Self {
        Self { background: true, ..self }
    }

    /// Which threads may poll [`run`](Self::run).
    pub fn runner(&self) -> Runner {
        let calls_back = self.part.as_ref().is_ok_and(|part| part.data.calls_back(self.direction));
        if calls_back { Runner::Caller } else { Runner::Anyone }
    }

    /// Moves the data, and returns how many of the user's bytes were read or written.
    pub async fn run(self) -> Result<usize> {
        let moved = match (&self.comm, &self.part) {
            (Some(comm), _) if comm.size() > 1 => self.run_together(comm).await,
            (_, Ok(part)) => self.access(&part.region, &part.data.memory).await,
            (_, Err(error)) => Err(error.clone()),
        };
        let Part { data, position, .. } = self.part?;
        if self.place == Place::Individual && !self.background {
            // The pointer stops at the end of the file or at a failure, unless it has been moved since.
            let (expected, reached) =
                (position + data.bytes as u64, position + *moved.as_ref().unwrap_or(&0) as u64);
            let _ = self.file.individual.compare_exchange(expected, reached, Relaxed, Relaxed);
        }
        data.finish(self.direction, moved?)
    }

    async fn run_together(&self, comm: &Comm) -> Result<usize> {
        let part = self.part.as_ref().map_err(Clone::clone);
        let is_local = self.file.is_local;
        if Domains::are_needless(&self.state, self.direction, is_local) {
            let moved = async { self.access(&part.clone()?.region, &part?.data.memory).await }.await;
            return agree(comm, moved).await;
        }
        let shares = gather(comm, part.clone().map(|part| Share::of(&part.region).to_words())).await?;
        let (Part { data, region, .. }, shares) =
            (part?, shares.into_iter().map(Share::from_words).collect::<Vec<_>>());
        let moved =
            match Domains::plan(&shares, &self.state, (self.direction, is_local), &self.file.candidates) {
                Some(domains) => {
                    TwoPhase { operation: self, comm, domains }.run(&shares, region, &data.memory).await
                }
                None => self.access(region, &data.memory).await,
            };
        agree(comm, moved).await
    }

    /// Moves the bytes of `region` with this rank's own system calls.
    pub(crate) async fn access(&self, region: &Datatype, memory: &Memory) -> Result<usize> {
        let State { hints, atomic, .. } = *self.state;
        let storage = Arc::clone(&self.file.storage);
        let access = Access {
            // Atomic mode orders the accesses through one open, which cannot conflict if they are all reads.
            atomic: atomic && storage.writable,
            is_across_nodes: self.file.nodes > 1,
            direction: self.direction,
            storage,
            hints,
        };
        if !self.background || region.true_extent() as usize <= BRIEF_BYTES {
            return access.run(region, memory);
        }
        let (region, memory) = (region.clone(), memory.clone());
        self.file.worker.run(self.file.comm.engine(), move || access.run(&region, &memory)).await
    }
}
