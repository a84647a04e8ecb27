//! Describes OpenSHMEM's calls to the observer, for `--check` and `--profile`. To it, symmetric memory is one window.

use tutti_datatype::{Datatype, Predefined};
use tutti_engine::{Rank, Result, Status};
use tutti_observer::{Buffer, Call, Collective, Counts, Form, Items, Operation, Usage};
use tutti_shmem::{Local, Pe, Strides, Target, Team, TeamId};

/// On which PEs a collective call is.
#[derive(Clone, Copy)]
pub enum Members {
    Team(TeamId),
    /// An active set: its start, the logarithm of its stride, and its size.
    Set([i32; 3]),
}

/// What all PEs must give a collective call alike.
#[derive(Clone, Copy, Default)]
pub struct Agreed {
    /// Whether it completes the PE's earlier operations.
    pub quiets: bool,
    /// How many elements, and their type.
    pub data: Option<(usize, &'static Datatype)>,
    pub root: Option<i32>,
    /// Whether a PE has that much for each other PE.
    pub is_to_each: bool,
}

/// A put or a get.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub target: Target,
    pub local: Local,
    /// Its bytes, or with strides, its elements.
    pub len: usize,
    pub strides: Option<Strides>,
    /// Whether it keeps the local buffer until a quiet.
    pub is_deferred: bool,
}

impl Transfer {
    pub fn new(target: Target, local: Local, len: usize, is_deferred: bool) -> Self {
        Self { target, local, len, strides: None, is_deferred }
    }
}

/// What a call does.
#[derive(Clone, Copy)]
pub enum Action {
    Put(Transfer),
    Get(Transfer),
    /// A put, and then an update of the signal at this address.
    PutAndSignal(Transfer, usize),
    /// An atomic operation on a word of this size, and whether it writes and whether it fetches.
    Atomic(Target, usize, bool, bool),
    Fence,
    Quiet,
    /// It waits for, or tests, this many bytes at this address.
    Poll(usize, usize),
    Lock,
    Unlock,
    /// It gives a pointer to another PE's memory.
    Pointer,
    Collective(Members, Agreed),
    Finalize,
    Other,
}

impl Action {
    /// A barrier of all PEs, for which each gives `bytes`.
    pub fn barrier(bytes: Option<usize>) -> Self {
        let data = bytes.map(|bytes| (bytes, Datatype::byte()));
        Self::Collective(Members::Team(TeamId::WORLD), Agreed { quiets: true, data, ..Agreed::default() })
    }
}

fn bytes(len: usize) -> Items {
    Items::named(len, Datatype::byte(), "byte")
}

/// `count` elements of `size` bytes, which lie `stride` elements apart.
fn strided(count: usize, size: usize, stride: isize) -> Option<Items> {
    let element = Datatype::contiguous(size as i64, Datatype::byte()).ok()?;
    let element = Datatype::resized(0, stride.checked_mul(size as isize)? as i64, &element).ok()?;
    Some(Items::named(count, &element, "element"))
}

struct Watch<'a> {
    call: Call,
    own: &'a Pe,
}

impl Watch<'_> {
    fn on_world(&mut self) {
        if let Ok(Some(world)) = self.own.team(TeamId::WORLD) {
            self.call.on(world.comm(), &|| "SHMEM_TEAM_WORLD".into());
        }
    }

    fn access(
        &mut self,
        operation: Operation,
        target: Target,
        items: Items,
        buffers: Vec<(Buffer, Usage)>,
    ) -> Option<()> {
        let (rank, offset) =
            (Rank::from(self.own.world_number(target)?), self.own.symmetric_offset(target.address)?);
        self.on_world();
        self.call.access(operation, tutti_observer::Target { rank, offset, items }, buffers, false);
        Some(())
    }

    fn transfer(
        &mut self,
        operation: Operation,
        Transfer { target, local, len, strides, is_deferred }: Transfer,
    ) -> Option<()> {
        let (name, usage) =
            if operation == Operation::Put { ("source", Usage::Read) } else { ("dest", Usage::Write) };
        let (mut there, mut here) = match strides {
            Some(Strides { element, dest, source }) => {
                (strided(len, element, dest)?, strided(len, element, source)?)
            }
            None => (bytes(len), bytes(len)),
        };
        (operation == Operation::Get).then(|| std::mem::swap(&mut there, &mut here));
        // SAFETY: the standard has the user keep the buffer until the operation is done with it.
        let buffer = unsafe { Buffer::new(name, local.pointer().expose_provenance(), here) };
        if is_deferred {
            return self.access(operation, target, there, vec![(buffer, usage)]);
        }
        self.call.use_buffer(buffer, usage, false);
        self.access(operation, target, there, Vec::new())
    }

    fn atomic(&mut self, target: Target, size: usize, writes: bool, fetches: bool) -> Option<()> {
        let word = if size == 4 { Predefined::Uint32 } else { Predefined::Uint64 };
        self.access(
            Operation::Atomic { writes, fetches },
            target,
            Items::named(1, word.datatype(), "word"),
            Vec::new(),
        )
    }

    fn collective(&mut self, team: &Team, name: &str, agreed: Agreed) {
        if agreed.quiets {
            self.on_world();
            self.call.order(true);
        }
        self.call.on(team.comm(), &|| name.into());
        let items = agreed.data.map(|(count, datatype)| match datatype.as_predefined() {
            Some(Predefined::Byte) => bytes(count),
            element => Items::named(
                count,
                datatype,
                &element.map_or("", Predefined::name).trim_start_matches("MPI_").to_lowercase(),
            ),
        });
        let times = if agreed.is_to_each { team.size() } else { usize::from(!agreed.quiets) };
        self.call.count(items.as_ref().map_or(0, |items| items.size().saturating_mul(times)));
        let (counts, root) = (items.map(Counts::Same).unwrap_or_default(), agreed.root);
        let synchronizing = root.is_none();
        self.call.collective(Collective {
            synchronizing,
            root,
            gives: counts.clone(),
            takes: counts,
            ..Collective::default()
        });
    }

    fn before(&mut self, action: Action) -> Option<()> {
        match action {
            Action::Put(transfer) => self.transfer(Operation::Put, transfer)?,
            Action::Get(transfer) => self.transfer(Operation::Get, transfer)?,
            Action::PutAndSignal(transfer, address) => {
                self.transfer(Operation::Put, transfer);
                // Only this put is ordered before the signal. Taking the earlier ones to be so can only hide a race.
                self.call.order(false);
                self.atomic(Target { address, ..transfer.target }, 8, true, false)?;
            }
            Action::Atomic(target, size, writes, fetches) => self.atomic(target, size, writes, fetches)?,
            Action::Fence | Action::Quiet | Action::Unlock => {
                self.on_world();
                self.call.order(false);
                matches!(action, Action::Unlock).then(|| self.call.signal());
            }
            Action::Poll(address, len) => {
                self.on_world();
                self.call
                    .poll(self.own.symmetric_offset(address).map(|start| start..start.saturating_add(len))?);
            }
            Action::Lock => self.call.poll(0..0),
            Action::Pointer => self.call.share_memory(),
            Action::Collective(Members::Team(id), agreed) => {
                let name = match id {
                    TeamId::WORLD => "SHMEM_TEAM_WORLD",
                    TeamId::SHARED => "SHMEM_TEAM_SHARED",
                    _ => "a team",
                };
                self.collective(&*self.own.team(id).ok()??, name, agreed);
            }
            Action::Collective(Members::Set([start, log_stride, size]), agreed) => {
                self.collective(
                    &*self.own.active_set(start, log_stride, size).ok()?,
                    "an active set",
                    agreed,
                );
            }
            Action::Finalize => {
                self.before(Action::barrier(None));
                self.call.finalize(false);
            }
            Action::Other => {}
        }
        Some(())
    }

    fn after(&mut self, action: Action) {
        match action {
            Action::Put(transfer) | Action::PutAndSignal(transfer, _) => {
                self.call.accessed(!transfer.is_deferred)
            }
            Action::Get(transfer) => {
                self.call.accessed(!transfer.is_deferred);
                // What it has got may be a flag, which its PE has set with a plain store.
                self.call.poll(0..0);
            }
            Action::Atomic(..) => self.call.accessed(true),
            Action::Quiet
            | Action::Unlock
            | Action::Finalize
            | Action::Collective(_, Agreed { quiets: true, .. }) => {
                self.on_world();
                self.call.flush(None, false);
            }
            _ => {}
        }
        self.call.succeed(Status::EMPTY, false);
        matches!(action, Action::Finalize).then(|| self.call.conclude());
    }
}

/// Tells the observer of the PE that has just started.
pub fn start(own: &Pe) {
    if let Some(call) = Call::enter("shmem_init", Form::Blocking, false) {
        let mut watch = Watch { call, own };
        watch.on_world();
        watch.call.make_window(Vec::new(), false);
    }
}

/// Runs `work`, which does `action` for the call `name`, and takes note.
pub fn run(name: &'static str, own: &Pe, action: Action, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
    let Some(call) = Call::enter(name, Form::Blocking, true) else { return work() };
    let mut watch = Watch { call, own };
    watch.before(action);
    watch.call.run();
    work().inspect(|()| watch.after(action)).inspect_err(|error| watch.call.fail(error))
}
