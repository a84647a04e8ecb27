//! Sharing communicators with a C library in the same process. It needs the feature `c`.
//!
//! The program names the MPI that the library was built with, once, in [`c_interface!`](crate::c_interface). It then has
//! Tutti's C interface in it, and the library calls that and not its own MPI. So both use one engine, and a message that
//! one sends, the other can receive. The program must export those functions, with this line in its `build.rs`:
//!
//! ```text
//! println!("cargo::rustc-link-arg=-rdynamic");
//! ```
//!
//! [`init`](crate::init) then calls `MPI_Init_thread`, and `MPI_Finalize` at exit, unless C has initialised MPI already.
//! Threads follow C's rules: after `init` no call of C's may overlap with any other call, and after
//! [`init_for_threads`](crate::init_for_threads) any may.
#![doc = include_str!("c.md")]

use std::ffi::c_int;
use std::fmt;
use std::mem::MaybeUninit;
use std::sync::Arc;

use tutti_capi::Abi;
use tutti_capi::abi::{Word, constants};
use tutti_capi::communicators::Communicator;
use tutti_capi::environment::lifetime;
use tutti_capi::holder::Common;
use tutti_engine::{Result, error};
use tutti_runtime::{Runtime, ThreadLevel};

use crate::process::{self, Guarded};
use crate::sealed::Sealed;
use crate::topology::Shape;
use crate::{Comm, InterComm};

type CHandle = tutti_capi::handle::Handle<Communicator>;

#[doc(hidden)]
pub use tutti_capi as capi;

/// Gives the program the C interface of `mpich` (and so of Intel MPI), `openmpi` or the `standard` ABI. See [`c`](crate::c).
#[macro_export]
macro_rules! c_interface {
    (mpich) => {
        const _: () = {
            $crate::c::capi::mpich_interface!();
        };
    };
    (openmpi) => {
        const _: () = {
            $crate::c::capi::open_mpi_interface!();
        };
    };
    (standard) => {
        const _: () = {
            $crate::c::capi::standard_interface!();
        };
    };
}

/// A type that `MPI_Comm` has in C: an `int` in MPICH's ABI, and a pointer in the other two.
pub trait RawComm: Copy + Sealed {
    #[doc(hidden)]
    const IS_POINTER: bool;
    #[doc(hidden)]
    fn from_word(word: Word) -> Self;
    #[doc(hidden)]
    fn word(self) -> Word;
}

impl RawComm for c_int {
    const IS_POINTER: bool = false;

    fn from_word(word: Word) -> Self {
        word as Self
    }

    fn word(self) -> Word {
        self.into()
    }
}

impl<T> Sealed for *mut T {}

impl<T> RawComm for *mut T {
    const IS_POINTER: bool = true;

    fn from_word(word: Word) -> Self {
        std::ptr::with_exposed_provenance_mut(word as usize)
    }

    fn word(self) -> Word {
        self.expose_provenance() as Word
    }
}

/// Fails unless the program has a C interface whose `MPI_Comm` is an `R`.
fn require_interface<R: RawComm>() -> Result<()> {
    if !tutti_capi::is_loaded() {
        return Err(error!(Other, "this program has no C interface: add `tutti_mpi::c_interface!`"));
    }
    let abi = Abi::current();
    match (abi != Abi::Mpich, R::IS_POINTER) {
        (true, false) => {
            Err(error!(Comm, "MPI_Comm is given as an int, but in the ABI {abi:?} it is a pointer"))
        }
        (false, true) => {
            Err(error!(Comm, "MPI_Comm is given as a pointer, but in the ABI {abi:?} it is an int"))
        }
        _ => Ok(()),
    }
}

/// Fails unless C libraries find this copy's functions. A linker exports by itself only those that it sees used.
fn require_exports() -> Result<()> {
    let object_of = |address: *const libc::c_void| {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: `dladdr` takes any address, and fills `info` when it succeeds.
        unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fbase) }
    };
    // SAFETY: the name is a C string. No C library imports this function.
    let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"tutti_cxx_attach".as_ptr()) };
    if object_of(found) == object_of(require_exports as *const libc::c_void) {
        return Ok(());
    }
    Err(error!(
        Other,
        "C libraries would call another MPI than this program's, which does not export its own: add \
         `println!(\"cargo::rustc-link-arg=-rdynamic\");` to its build.rs"
    ))
}

/// Starts the C interface's world model unless it runs, and gives the world and the parents.
pub(crate) fn join(threads: ThreadLevel) -> Result<(Comm, Option<InterComm>)> {
    require_exports()?;
    let is_first = !lifetime::initialized()?;
    if is_first {
        let is_multiple = threads == ThreadLevel::Multiple;
        lifetime::init_thread(if is_multiple {
            constants::ThreadLevel::Multiple
        } else {
            constants::ThreadLevel::Serialized
        })?;
    }
    // C's main thread may be in a call while this one is.
    let threads = if lifetime::is_thread_main()? { threads } else { ThreadLevel::Multiple };
    // SAFETY: Rust lifts the bias for a second thread, and whoever calls C promises that those calls do not overlap.
    let hold = unsafe { Runtime::acquire(threads) }?;
    process::prepare(&hold)?;
    let world = adopt(CHandle::named("MPI_COMM_WORLD")?)?;
    let parent = tutti_capi::processes::spawn::comm_get_parent()?.map(adopt).transpose()?;
    process::at_exit(move || {
        let _hold = hold;
        if is_first && !lifetime::finalized()? { process::finalizing(lifetime::finalize) } else { Ok(()) }
    });
    Ok((world, parent.map(InterComm::new)))
}

fn adopt(handle: CHandle) -> Result<Comm> {
    let mut comm = Comm::new(Arc::clone(&handle.comm));
    comm.shape = handle.topology.clone().map(|topology| Shape::new(topology, handle.rank())).transpose()?;
    comm.finalize_barrier = handle.finalize_barrier.clone();
    Ok(comm)
}

fn from_c<R: RawComm>(raw: R, is_inter: bool) -> Result<Comm> {
    require_interface::<R>()?;
    crate::init()?;
    let handle = Guarded::new(CHandle::from_word(raw.word(), "the handle")?);
    match (handle.remote_group().is_some(), is_inter) {
        (true, false) => Err(error!(Comm, "the handle is of an intercommunicator: use `InterComm::from_c`")),
        (false, true) => Err(error!(Comm, "the handle is of no intercommunicator: use `Comm::from_c`")),
        _ => adopt(*handle),
    }
}

/// An `MPI_Comm` for a Rust communicator. Dropping it is `MPI_Comm_free`, so C must not free it, nor use it afterwards.
pub struct Handle<R> {
    raw: R,
    /// There is none for a handle that is predefined.
    owned: Option<Guarded<CHandle>>,
}

impl<R: RawComm> Handle<R> {
    /// The value to pass to C.
    pub fn raw(&self) -> R {
        self.raw
    }
}

impl<R> Drop for Handle<R> {
    fn drop(&mut self) {
        // It fails only if C's function for one of its attributes does.
        if let Some(Err(error)) =
            self.owned.as_ref().map(|handle| tutti_capi::communicators::release(**handle))
        {
            crate::abort(1, &format!("cannot free a communicator that C has used: {error}"));
        }
    }
}

impl<R> fmt::Debug for Handle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}

/// C libraries. See [`c`](crate::c).
impl Comm {
    /// A C handle of this same communicator, with its topology. That of the world is `MPI_COMM_WORLD`.
    pub fn to_c<R: RawComm>(&self) -> Result<Handle<R>> {
        require_interface::<R>()?;
        if process::is_world(&self.inner) {
            return Ok(Handle { raw: R::from_word(CHandle::named("MPI_COMM_WORLD")?.word()), owned: None });
        }
        let communicator = Communicator {
            topology: self.shape.as_ref().map(|shape| Arc::clone(&shape.topology)),
            finalize_barrier: self.finalize_barrier.clone(),
            ..Communicator::new(Arc::clone(&self.inner), Common::default())
        };
        let handle = communicator.handle();
        Ok(Handle { raw: R::from_word(handle.word()), owned: Some(Guarded::new(handle)) })
    }

    /// The communicator that C knows as `raw`. It stays usable after C has freed that handle. It calls [`init`](crate::init).
    ///
    /// # Safety
    /// No other thread may free the handle meanwhile. Collective calls on the result must never overlap with those on the
    /// handle, or on another `Comm` of the same communicator.
    pub unsafe fn from_c<R: RawComm>(raw: R) -> Result<Self> {
        from_c(raw, false)
    }
}

impl InterComm {
    /// As [`Comm::to_c`].
    pub fn to_c<R: RawComm>(&self) -> Result<Handle<R>> {
        self.comm.to_c()
    }

    /// As [`Comm::from_c`].
    ///
    /// # Safety
    /// The same.
    pub unsafe fn from_c<R: RawComm>(raw: R) -> Result<Self> {
        from_c(raw, true).map(Self::new)
    }
}
