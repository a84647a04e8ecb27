//! One-sided communication: making windows, and asking about them.

pub mod access;
pub mod epochs;

use std::ops::Deref;
use std::sync::Mutex;

use tutti_engine::{Rank, Result, error};
use tutti_os::sync::lock;
use tutti_rma::Memory;

use crate::abi::constants::{Flavor, Model, WinKey};
use crate::abi::{Abi, Word};
use crate::arguments::{Address, Encode, Ptr};
use crate::communicators::Communicator;
use crate::groups::{Group, Origin};
use crate::handle::Handle;
use crate::holder::{Common, Holder, Value, holder};
use crate::info::{Hints, MEMORY_KINDS, memory_kinds};

const NONCONTIGUOUS: &str = "alloc_shared_noncontig";
const ASSERTED_KINDS: &str = "mpi_assert_memory_alloc_kinds";
const ALIGNMENT: &str = "mpi_minimum_memory_alignment";

fn is_flag(value: &str) -> bool {
    matches!(value, "true" | "false")
}

/// A hint of the standard: its key, its default if it has one, and which values it takes.
type Hint = (&'static str, Option<&'static str>, fn(&str) -> bool);

/// Beyond the layout of new memory, these only ever promise less, so they change nothing.
const HINTS: [Hint; 9] = [
    ("no_locks", Some("false"), is_flag),
    ("accumulate_ordering", Some("rar,raw,war,waw"), |value| {
        value == "none" || value.split(',').all(|order| matches!(order.trim(), "rar" | "raw" | "war" | "waw"))
    }),
    ("accumulate_ops", Some("same_op_no_op"), |value| matches!(value, "same_op" | "same_op_no_op")),
    ("mpi_accumulate_granularity", Some("0"), |value| value.parse::<usize>().is_ok()),
    ("same_size", Some("false"), is_flag),
    ("same_disp_unit", Some("false"), is_flag),
    (NONCONTIGUOUS, Some("false"), is_flag),
    (ALIGNMENT, None, |value| value.parse().is_ok_and(usize::is_power_of_two)),
    (ASSERTED_KINDS, None, |_| true),
];

/// Those of `info` that mean something, over `known`.
fn merge(mut known: Hints, info: &Hints) -> Hints {
    for (key, _, is_valid) in HINTS {
        info.get(key).filter(|value| is_valid(value)).inspect(|value| known.set(key, value));
    }
    known
}

/// What an `MPI_Win` names.
pub struct Window {
    window: tutti_rma::Window,
    /// What the window has in common with other objects.
    pub common: Common,
    hints: Mutex<Hints>,
    /// As in [`Group`].
    session: Option<Origin>,
}

holder!(Window, Win);

impl Deref for Window {
    type Target = tutti_rma::Window;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.window
    }
}

impl Window {
    fn create(comm: &Communicator, memory: Memory, disp_unit: isize, info: &Hints) -> Result<Handle<Self>> {
        if disp_unit <= 0 {
            return Err(error!(Disp, "disp_unit is {disp_unit}, but must be positive"));
        }
        // SAFETY: the standard has the user keep a window's memory until it is freed.
        let window =
            comm.engine().block_on(unsafe { tutti_rma::Window::new(comm, memory, disp_unit as usize) })?;
        let flavor = match memory {
            Memory::Existing(..) => Flavor::Create,
            Memory::Allocated { .. } => Flavor::Allocate,
            Memory::Shared { .. } => Flavor::Shared,
            Memory::Dynamic => Flavor::Dynamic,
        };
        let (own, common) = (window.part(comm.rank())?, Common::default());
        common.define_attribute(WinKey::Base, Value::Pointer(own.base as Word));
        common.define_attribute(WinKey::Size, Value::integer(own.len as Word));
        common.define_attribute(WinKey::DispUnit, Value::integer(disp_unit as Word));
        common.define_attribute(WinKey::CreateFlavor, Value::integer(flavor.encode(Abi::current())));
        common.define_attribute(WinKey::Model, Value::integer(Model::Unified.encode(Abi::current())));
        let defaults = HINTS.iter().filter_map(|&(key, default, _)| Some((key, default?)));
        common.assert_memory_kinds(info.get(ASSERTED_KINDS));
        let hints = Mutex::new(merge(defaults.collect(), info));
        let handle = Handle::new(Self { window, common, hints, session: comm.session.clone() });
        handle.set_label(Holder::from(handle).label());
        Ok(handle)
    }

    fn allocate(
        comm: &Communicator,
        memory: Memory,
        disp_unit: isize,
        info: &Hints,
    ) -> Result<(Address, Handle<Self>)> {
        let handle = Self::create(comm, memory, disp_unit, info)?;
        Ok((Address(handle.part(comm.rank())?.base as Word), handle))
    }
}

fn alignment(info: &Hints) -> usize {
    merge(Hints::default(), info).get(ALIGNMENT).and_then(|value| value.parse().ok()).unwrap_or(0)
}

/// `MPI_Win_create`.
pub fn win_create(
    base: Address,
    size: usize,
    disp_unit: isize,
    info: Hints,
    comm: &Communicator,
) -> Result<Handle<Window>> {
    Window::create(comm, Memory::Existing(base.0 as usize, size), disp_unit, &info)
}

/// `MPI_Win_create_dynamic`.
pub fn win_create_dynamic(info: Hints, comm: &Communicator) -> Result<Handle<Window>> {
    Window::create(comm, Memory::Dynamic, 1, &info)
}

/// `MPI_Win_allocate`.
pub fn win_allocate(
    size: usize,
    disp_unit: isize,
    info: Hints,
    comm: &Communicator,
) -> Result<(Address, Handle<Window>)> {
    Window::allocate(comm, Memory::Allocated { len: size, alignment: alignment(&info) }, disp_unit, &info)
}

/// `MPI_Win_allocate_shared`.
pub fn win_allocate_shared(
    size: usize,
    disp_unit: isize,
    info: Hints,
    comm: &Communicator,
) -> Result<(Address, Handle<Window>)> {
    let contiguous = info.get(NONCONTIGUOUS) != Some("true");
    Window::allocate(
        comm,
        Memory::Shared { len: size, alignment: alignment(&info), contiguous },
        disp_unit,
        &info,
    )
}

/// `MPI_Win_free`.
pub fn win_free(win: Ptr<Handle<Window>>) -> Result<()> {
    let handle = win.get_freeable()?;
    handle.require_no_epoch()?;
    Holder::from(handle).delete_attributes()?;
    let freed = handle.comm().engine().block_on(handle.free());
    win.free().and(freed)
}

/// `MPI_Win_attach`.
pub fn win_attach(win: &Window, base: Address, size: usize) -> Result<()> {
    // SAFETY: the standard has the user keep the memory while it is attached.
    unsafe { win.attach(base.pointer(), size) }
}

/// `MPI_Win_detach`.
pub fn win_detach(win: &Window, base: Address) -> Result<()> {
    win.detach(base.pointer())
}

/// `MPI_Win_shared_query`.
pub fn win_shared_query(win: &Window, rank: Rank) -> Result<(usize, usize, Address)> {
    if win.flavor() == tutti_rma::Flavor::Dynamic {
        return Err(error!(RmaFlavor, "win is a dynamic window, which has no memory to ask about"));
    }
    let part = win.part(rank)?;
    // An empty part has a place only between contiguous ones.
    let is_nowhere = part.len == 0 && lock(&win.hints).get(NONCONTIGUOUS) == Some("true");
    Ok((part.len, part.unit, Address(if is_nowhere { 0 } else { part.base as Word })))
}

/// `MPI_Win_get_group`.
pub fn win_get_group(win: &Window) -> Result<Handle<Group>> {
    Group { members: win.comm().group().clone(), session: win.session.clone() }.handle()
}

/// `MPI_Win_set_info`.
pub fn win_set_info(win: &Window, info: Hints) -> Result<()> {
    win.common.assert_memory_kinds(info.get(ASSERTED_KINDS));
    let mut hints = lock(&win.hints);
    *hints = merge(hints.clone(), &info);
    Ok(())
}

/// `MPI_Win_get_info`.
pub fn win_get_info(win: &Window) -> Result<Hints> {
    let mut hints = lock(&win.hints).clone();
    hints.set(MEMORY_KINDS, memory_kinds(None));
    Ok(hints)
}
