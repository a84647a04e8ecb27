//! An open file: opening and closing it, and the collective calls that change its state.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tutti_datatype::Datatype;
use tutti_engine::{Comm, Rank, Result, error};
use tutti_os::sync::lock;

use crate::agreement::{agree, gather, on_first, same, same_and_all};
use crate::failure::failure;
use crate::filesystem::Kind;
use crate::hints::{self, Hints, Info};
use crate::shared::SharedPointer;
use crate::storage::Storage;
use crate::worker::Worker;
use crate::{Direction, Mode, Representation, View};

/// What collective calls set. An operation works by the settings that it started with.
#[derive(Clone)]
pub(crate) struct State {
    pub view: View,
    pub hints: Hints,
    pub atomic: bool,
    /// Whether no rank's view has holes.
    pub are_views_dense: bool,
}

/// One rank's side of a file that a group has opened together. It must be [closed](Self::close).
pub struct File {
    pub(crate) comm: Arc<Comm>,
    pub(crate) storage: Arc<Storage>,
    pub(crate) individual: AtomicU64,
    pub(crate) shared: SharedPointer,
    pub(crate) worker: Worker,
    /// The ranks in the order in which they become aggregators: one of each node, then a second, and so on.
    pub(crate) candidates: Vec<Rank>,
    pub(crate) nodes: usize,
    /// Whether all ranks are on one node, and the file on a disk of that node.
    pub(crate) is_local: bool,
    name: String,
    mode: Mode,
    state: Mutex<Arc<State>>,
}

/// `MPI_File_delete`.
pub fn delete(name: &Path) -> Result<()> {
    let path = Kind::split(name).1;
    std::fs::remove_file(path).map_err(|cause| failure(cause, format_args!("delete {path:?}")))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Sorts the ranks by their place on their node, and counts the nodes.
fn rank_by_node(nodes: impl Iterator<Item = u64>) -> (Vec<Rank>, usize) {
    let mut seen = HashMap::new();
    let mut places: Vec<_> = nodes
        .enumerate()
        .map(|(rank, node)| (*seen.entry(node).and_modify(|n| *n += 1).or_insert(0), rank))
        .collect();
    places.sort_unstable();
    (places.into_iter().map(|(_, rank)| Rank::from(rank)).collect(), seen.len())
}

impl File {
    /// `MPI_File_open`.
    pub async fn open(comm: &Comm, name: &Path, mode: Mode, info: &Info) -> Result<Arc<Self>> {
        if comm.remote_group().is_some() {
            return Err(error!(Comm, "comm is an intercommunicator, on which no file can be opened"));
        }
        let comm = comm.dup();
        let (registry, directory) = (comm.engine().registry(), comm.engine().directory());
        let (prefix, path) = Kind::split(name);
        let kind = prefix.or_else(|| hints::forced_filesystem(registry));
        same(&comm, "amode", mode.check().map(|()| mode.0.into())).await?;

        // Rank 0 goes first, so that the file is created once.
        let create = || Storage::open(path, mode, Some(info), kind);
        let created = agree(&comm, (comm.rank() == Rank(0)).then(create).transpose()).await?;
        let storage = created.map_or_else(|| Storage::open(path, mode, None, kind), Ok);
        let node = hash((directory.identity(directory.me()).job, directory.node(directory.me())));
        let facts = storage.as_ref().map(|storage| {
            [
                node,
                storage.filesystem.locks_stay_local.into(),
                (storage.filesystem.kind == Kind::Local).into(),
            ]
        });
        let facts = gather(&comm, facts.map_err(Clone::clone)).await?;
        let (candidates, nodes) = rank_by_node(facts.iter().map(|&[node, ..]| node));
        let mut storage = storage?;
        // Each node has its own mount, and one whose locks stay there defeats those of all.
        storage.filesystem.locks_stay_local = facts.iter().any(|&[_, stay_local, _]| stay_local != 0);
        let (filesystem, storage) = (storage.filesystem, Arc::new(storage));

        let first_hints = || Ok(Hints::new(registry, &filesystem, nodes).updated(info).fitted(&filesystem).0);
        let hints = Hints(on_first(&comm, first_hints).await?);
        let [start] =
            if mode.has(Mode::APPEND) { on_first(&comm, || Ok([storage.size()?])).await? } else { [0] };
        Ok(Arc::new(Self {
            shared: SharedPointer::new(&comm, start)?,
            individual: AtomicU64::new(start),
            state: Mutex::new(Arc::new(State {
                view: View::default(),
                hints,
                atomic: false,
                are_views_dense: true,
            })),
            name: name.to_string_lossy().into_owned(),
            worker: Worker::default(),
            comm,
            storage,
            candidates,
            is_local: nodes == 1 && facts.iter().all(|&[.., is_local]| is_local != 0),
            nodes,
            mode,
        }))
    }

    /// `MPI_File_close`. The file is closed even if this fails.
    pub async fn close(&self) -> Result<()> {
        let finished = agree(&self.comm, self.storage.finish()).await;
        self.shared.stop().await?;
        if self.mode.has(Mode::DELETE_ON_CLOSE) {
            on_first(&self.comm, || delete(&self.storage.path).map(|()| [])).await?;
        }
        finished
    }

    pub(crate) fn state(&self) -> Arc<State> {
        Arc::clone(&lock(&self.state))
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(Arc::make_mut(&mut lock(&self.state)));
    }

    /// The file's own communicator, whose group is the one that opened it.
    pub fn comm(&self) -> &Arc<Comm> {
        &self.comm
    }

    /// `MPI_File_get_amode`.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub(crate) fn check_access(&self, direction: Direction) -> Result<()> {
        match direction {
            Direction::Read if self.mode.has(Mode::WRITE_ONLY) => {
                Err(error!(Access, "{:?} was opened with MPI_MODE_WRONLY", self.name))
            }
            Direction::Write if self.mode.has(Mode::READ_ONLY) => {
                Err(error!(ReadOnly, "{:?} was opened with MPI_MODE_RDONLY", self.name))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_seekable(&self) -> Result<()> {
        if self.mode.has(Mode::SEQUENTIAL) {
            return Err(error!(UnsupportedOperation, "{:?} was opened with MPI_MODE_SEQUENTIAL", self.name));
        }
        Ok(())
    }

    /// `MPI_File_get_size`.
    pub fn size(&self) -> Result<u64> {
        self.storage.size()
    }

    async fn resize(&self, size: i64, how: fn(&Storage, u64) -> Result<()>) -> Result<()> {
        let size = u64::try_from(size).map_err(|_| error!(Arg, "size is {size}, which is negative"));
        same(&self.comm, "size", self.check_access(Direction::Write).and(size.clone())).await?;
        on_first(&self.comm, || how(&self.storage, size?).map(|()| [])).await.map(drop)
    }

    /// `MPI_File_set_size`.
    pub async fn set_size(&self, size: i64) -> Result<()> {
        self.resize(size, Storage::set_size).await
    }

    /// `MPI_File_preallocate`.
    pub async fn preallocate(&self, size: i64) -> Result<()> {
        self.resize(size, Storage::preallocate).await
    }

    /// `MPI_File_sync`.
    pub async fn sync(&self) -> Result<()> {
        agree(&self.comm, self.storage.sync()).await.inspect(|()| self.storage.refresh())
    }

    /// `MPI_File_get_info`.
    pub fn info(&self) -> Vec<(String, String)> {
        let hints = self.state().hints.report(&self.storage.filesystem, self.comm.size());
        [vec![("filename".into(), self.name.clone())], hints].concat()
    }

    /// `MPI_File_set_info`. Rank 0's hints hold for all, since ranks that differed would not meet.
    pub async fn set_info(&self, info: &Info) -> Result<()> {
        let updated = || Ok(self.state().hints.updated(info).fitted(&self.storage.filesystem).0);
        let hints = Hints(on_first(&self.comm, updated).await?);
        self.change(|state| state.hints = hints);
        Ok(())
    }

    /// `MPI_File_get_atomicity`.
    pub fn is_atomic(&self) -> bool {
        self.state().atomic
    }

    /// `MPI_File_set_atomicity`.
    pub async fn set_atomic(&self, atomic: bool) -> Result<()> {
        same(&self.comm, "flag", Ok(atomic.into())).await?;
        if atomic {
            self.require_shared_locks().await?;
        }
        self.change(|state| state.atomic = atomic);
        Ok(())
    }

    /// `MPI_File_get_view`.
    pub fn view(&self) -> View {
        self.state().view.clone()
    }

    /// `MPI_File_set_view`. No `displacement` is `MPI_DISPLACEMENT_CURRENT`. A rank that could not find its
    /// `representation` passes the error, so that all fail together.
    pub async fn set_view(
        &self,
        displacement: Option<i64>,
        (etype, filetype): (&Datatype, &Datatype),
        representation: Result<Representation>,
        info: &Info,
    ) -> Result<()> {
        let view = representation.and_then(|representation| match displacement {
            Some(bytes @ ..0) => Err(error!(Arg, "disp is {bytes}, which is negative")),
            None if !self.mode.has(Mode::SEQUENTIAL) => {
                Err(error!(Arg, "disp is MPI_DISPLACEMENT_CURRENT, which needs MPI_MODE_SEQUENTIAL"))
            }
            _ => View::new(etype, filetype, representation, !self.mode.has(Mode::READ_ONLY)),
        });
        let facts = view.as_ref().map(|view| (hash(view.representation.name()), view.is_dense()));
        let are_views_dense = same_and_all(&self.comm, "datarep", facts.map_err(Clone::clone)).await?;
        // Every rank has stopped using the shared pointer, and none goes on before it has heard from rank 0 again.
        let mut current = [self.shared.position.swap(0, Relaxed)];
        if self.mode.has(Mode::SEQUENTIAL) {
            current = on_first(&self.comm, || Ok(current)).await?;
        }
        let ([current], mut view) = (current, view?);
        self.set_info(info).await?;
        view.displacement =
            displacement.map_or_else(|| self.state().view.byte_at(current), |bytes| Ok(bytes as u64))?;
        self.individual.store(0, Relaxed);
        self.change(|state| (state.view, state.are_views_dense) = (view, are_views_dense));
        Ok(())
    }
}
