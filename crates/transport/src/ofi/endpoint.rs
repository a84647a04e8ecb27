//! A reliable-datagram endpoint, with the objects that it needs. One thread at a time uses it.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::{NonNull, null_mut};

use super::provider::Provider;
use super::sys::{self, Fid, Library, Object, Pointer};
use crate::{Error, PeerId, Result};

/// One of libfabric's objects, which is closed when this is dropped.
pub struct Owned<T>(NonNull<Object<T>>);

impl<T> Owned<T> {
    /// Takes the object that `open` writes to the place that it is given.
    fn open(library: &Library, call: &str, open: impl FnOnce(*mut *mut Object<T>) -> c_int) -> Result<Self> {
        let mut object = null_mut();
        library.check(call, open(&mut object))?;
        NonNull::new(object).map(Self).ok_or_else(|| library.error(call, libc::EINVAL))
    }

    fn raw(&self) -> *mut Object<T> {
        self.0.as_ptr()
    }

    fn fid(&self) -> *mut Fid {
        self.raw().cast()
    }

    /// Binds `others` to this, each with its flags, and then enables it.
    fn enable(&self, library: &Library, others: &[(*mut Fid, u64)]) -> Result<()> {
        // SAFETY: all are open, and only endpoints and memory regions come here, which have both functions.
        unsafe {
            let ops = (*self.fid()).ops;
            others.iter().try_for_each(|&(other, flags)| {
                library.check("fi_bind", (ops.bind)(self.fid(), other, flags))
            })?;
            library.check("fi_enable", (ops.control)(self.fid(), sys::ENABLE, null_mut()))
        }
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the object is open, and these fields do not change while they are borrowed.
        unsafe { &(*self.raw()).own }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: it is open, and nothing uses it after this.
        unsafe { ((*self.fid()).ops.close)(self.fid()) };
    }
}

/// Memory that the provider knows.
pub type Registration = Owned<sys::Mr>;

/// What an operation is for. The numbers name buffers.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    Receive(usize),
    Send(usize),
    Read(PeerId),
}

/// What stands for an operation while the provider has it.
#[repr(C)]
pub struct Context {
    /// A `fi_context2`, for the provider to use.
    scratch: UnsafeCell<[usize; 8]>,
    work: Work,
}

impl Context {
    pub fn new(work: Work) -> Self {
        Self { scratch: UnsafeCell::default(), work }
    }

    /// What the operation of `entry` was for. An injected message has no context, and ends only if its peer has gone.
    ///
    /// # Safety
    /// The entry must have just come from [`Endpoint::complete`], so that its context is still there.
    #[inline]
    pub unsafe fn work_of(entry: &sys::CqEntry) -> Option<Work> {
        // SAFETY: the caller vouches for it.
        unsafe { entry.context.cast::<Self>().as_ref() }.map(|context| context.work)
    }

    fn pointer(&self) -> Pointer {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

/// A range of local memory, and the descriptor of its registration, or null.
#[derive(Clone, Copy)]
pub struct Local {
    pub start: *mut u8,
    pub len: usize,
    pub desc: Pointer,
}

/// Where a peer's registered memory is, as its provider names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    pub address: u64,
    pub key: u64,
}

/// The fields are closed in this order.
pub struct Endpoint {
    ep: Option<Owned<sys::Ep>>,
    av: Owned<sys::Av>,
    cq: Owned<sys::Cq>,
    domain: Owned<sys::Domain>,
    _fabric: Owned<sys::Fabric>,
    library: Library,
    mr_mode: c_int,
    key_mask: u64,
    pub inject_size: usize,
    pub longest: usize,
}

impl Endpoint {
    pub fn open(provider: &Provider, peers: usize) -> Result<Self> {
        let (library, info) = (&provider.library, provider.info);
        // SAFETY: each call gets objects that are open, and the description that libfabric gave.
        unsafe {
            let attributes = &*(*info).domain;
            let fabric =
                Owned::open(library, "fi_fabric", |out| (library.fabric)((*info).fabric, out, null_mut()))?;
            let domain = Owned::open(library, "fi_domain", |out| {
                ((*fabric).0.domain)(fabric.raw(), info, out, null_mut())
            })?;
            let mut queue = sys::CqAttr { size: 2048, format: sys::CQ_FORMAT_MSG, ..Default::default() };
            let cq = Owned::open(library, "fi_cq_open", |out| {
                (domain.ops.cq_open)(domain.raw(), &mut queue, out, null_mut())
            })?;
            let mut table = sys::AvAttr { kind: attributes.av_type, count: peers, ..Default::default() };
            let av = Owned::open(library, "fi_av_open", |out| {
                (domain.ops.av_open)(domain.raw(), &mut table, out, null_mut())
            })?;
            let mut code = 0;
            let ep = Owned::open(library, "fi_endpoint", |out| {
                code = (domain.ops.endpoint)(domain.raw(), info, out, null_mut());
                code
            });
            let ep = ep.map_err(|error| match -code {
                libc::EBUSY | libc::ENOSPC | libc::ENOMEM | libc::EAGAIN | libc::ENODEV => Error(format!(
                    "{error}, so the card has probably run out of hardware contexts; run fewer ranks on the node, or \
                     let them share (PSM_RANKS_PER_CONTEXT, PSM2_SHAREDCONTEXTS)"
                )),
                _ => error,
            })?;
            ep.enable(library, &[(av.fid(), 0), (cq.fid(), sys::SEND | sys::RECV)])?;
            Ok(Self {
                ep: Some(ep),
                av,
                cq,
                domain,
                _fabric: fabric,
                library: *library,
                mr_mode: attributes.mr_mode,
                key_mask: u64::MAX >> (65 - 8 * attributes.mr_key_size.clamp(1, 8)),
                inject_size: (*(*info).tx).inject_size,
                longest: (*(*info).ep).max_msg_size,
            })
        }
    }

    /// Ends every operation, so that their memory can be given up before the domain is.
    pub fn shut(&mut self) {
        self.ep = None;
    }

    /// Whether registrations belong to the endpoint, and so must be closed before it.
    pub fn binds_memory(&self) -> bool {
        self.mr_mode & sys::MR_ENDPOINT != 0
    }

    /// Whether the local memory of an operation must be registered.
    pub fn needs_local_registration(&self) -> bool {
        self.mr_mode & sys::MR_LOCAL != 0
    }

    fn ep(&self) -> &Owned<sys::Ep> {
        self.ep.as_ref().expect("it is shut only when it is dropped")
    }

    /// The address that peers need.
    pub fn name(&self) -> Result<Vec<u8>> {
        let (mut name, mut len) = (vec![0; 512], 512);
        // SAFETY: there is room for `len` bytes.
        self.library.check("fi_getname", unsafe {
            (self.ep().cm.getname)(self.ep().fid(), name.as_mut_ptr(), &mut len)
        })?;
        name.truncate(len);
        Ok(name)
    }

    /// The provider's number for the peer whose [`Endpoint::name`] is `name`.
    pub fn resolve(&self, name: &[u8]) -> Result<u64> {
        let (mut address, mut name) = (sys::ANY_ADDRESS, name.to_vec());
        name.resize(513, 0);
        // SAFETY: no name is longer than the copy, which also ends a string.
        match unsafe { ((*self.av).0.insert)(self.av.raw(), name.as_ptr(), 1, &mut address, 0, null_mut()) } {
            1 => Ok(address),
            result => Err(self
                .library
                .error("fi_av_insert", if result < 0 { -result } else { libc::EADDRNOTAVAIL })),
        }
    }

    /// Registers memory for `access`, and says how a peer would name its start.
    ///
    /// # Safety
    /// It must stay mapped until the registration is dropped, which must be before this is.
    pub unsafe fn register(
        &self,
        start: *const u8,
        len: usize,
        access: u64,
    ) -> Result<(Registration, Remote)> {
        // Where the key is Tutti's to choose, a stranger should not be able to guess it.
        let key = tutti_os::secret::random().map_err(|error| Error(error.to_string()))?;
        let key = u64::from_ne_bytes(key) & self.key_mask;
        // SAFETY: the caller vouches for the memory.
        let register = |out| unsafe {
            (self.domain.mr.reg)(self.domain.fid(), start, len, access, 0, key, 0, out, null_mut())
        };
        let registration = Owned::open(&self.library, "fi_mr_reg", register)?;
        if self.binds_memory() {
            registration.enable(&self.library, &[(self.ep().fid(), 0)])?;
        }
        let address = if self.mr_mode & sys::MR_VIRT_ADDR == 0 { 0 } else { start as u64 };
        let remote = Remote { address, key: registration.key };
        Ok((registration, remote))
    }

    /// Whether an operation was taken. If not, it should be tried again after [`Endpoint::complete`].
    #[inline]
    fn taken(&self, call: &str, result: isize) -> Result<bool> {
        match -result as c_int {
            0 => Ok(true),
            libc::EAGAIN => Ok(false),
            code => Err(self.library.error(call, code)),
        }
    }

    /// Sends a short message, whose memory is free again at once.
    ///
    /// # Safety
    /// The memory must be readable.
    pub unsafe fn inject(&self, from: Local, to: u64) -> Result<bool> {
        // SAFETY: the caller vouches for the memory.
        self.taken("fi_inject", unsafe { (self.ep().msg.inject)(self.ep().raw(), from.start, from.len, to) })
    }

    /// Starts a send.
    ///
    /// # Safety
    /// The memory and the context must be left to the provider until the operation completes, or this is shut.
    pub unsafe fn send(&self, from: Local, to: u64, context: &Context) -> Result<bool> {
        let Local { start, len, desc } = from;
        // SAFETY: the caller vouches for both.
        self.taken("fi_send", unsafe {
            (self.ep().msg.send)(self.ep().raw(), start, len, desc, to, context.pointer())
        })
    }

    /// Starts a receive from any peer.
    ///
    /// # Safety
    /// As for [`Endpoint::send`].
    pub unsafe fn receive(&self, into: Local, context: &Context) -> Result<bool> {
        let (Local { start, len, desc }, ep) = (into, self.ep());
        // SAFETY: the caller vouches for both.
        self.taken("fi_recv", unsafe {
            (ep.msg.recv)(ep.raw(), start, len, desc, sys::ANY_ADDRESS, context.pointer())
        })
    }

    /// Starts to read a peer's memory.
    ///
    /// # Safety
    /// As for [`Endpoint::send`].
    pub unsafe fn read(&self, into: Local, peer: u64, from: Remote, context: &Context) -> Result<bool> {
        let (Local { start, len, desc }, ep) = (into, self.ep());
        // SAFETY: the caller vouches for both.
        let result = unsafe {
            (ep.rma.read)(ep.raw(), start, len, desc, peer, from.address, from.key, context.pointer())
        };
        self.taken("fi_read", result)
    }

    /// Makes progress, and writes the operations that have ended to `room`.
    #[inline]
    pub fn complete<'a>(&self, room: &'a mut MaybeUninit<[sys::CqEntry; 16]>) -> Result<Ended<'a>> {
        let entries = room.as_mut_ptr().cast();
        // SAFETY: there is room for that many entries, of which it fills as many as it says.
        unsafe {
            match ((*self.cq).0.read)(self.cq.raw(), entries, 16) {
                count @ 0.. => Ok(Ended::Well(std::slice::from_raw_parts(entries, count as usize))),
                code if code == -sys::EAVAIL => Ok(self.failure()),
                code => self.taken("fi_cq_read", code).map(|_| Ended::Well(&[])),
            }
        }
    }

    #[cold]
    fn failure(&self) -> Ended<'static> {
        let mut failure = sys::CqError::default();
        // SAFETY: the queue is open, and there is room for an error.
        match unsafe { ((*self.cq).0.readerr)(self.cq.raw(), &mut failure, 0) } {
            1 => Ended::Badly(
                failure.entry,
                failure.err.abs(),
                self.library.error("a transfer", failure.err.abs()),
            ),
            _ => Ended::Well(&[]),
        }
    }
}

/// What one look at the completion queue found.
pub enum Ended<'a> {
    Well(&'a [sys::CqEntry]),
    /// With libfabric's number for the error.
    Badly(sys::CqEntry, c_int, Error),
}
