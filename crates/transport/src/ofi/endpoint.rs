//! A reliable-datagram endpoint on one NIC, with the objects that it needs. One thread at a time uses it.

use std::ffi::c_int;
use std::ops::Deref;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::{NonNull, null_mut};

use super::info::Offer;
use super::sys::{self, Fid, Library};
use crate::remote::{MemoryKind, Span};
use crate::wakeup::Armed;
use crate::{Error, Result};

/// More than all of the operations that a shard can have in flight, since EFA does not guard against an overrun.
const COMPLETIONS: usize = 2048;

/// One of libfabric's objects, which is closed when this is dropped.
pub struct Owned<T>(NonNull<T>);

impl<T> Owned<T> {
    /// Takes the object that `open` writes to the place that it is given.
    fn open(library: &Library, call: &str, open: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self> {
        let mut object = null_mut();
        library.check(call, open(&mut object))?;
        NonNull::new(object).map(Self).ok_or_else(|| library.error(call, libc::EINVAL))
    }

    pub(super) fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }

    /// Every object starts with one.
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
        // SAFETY: the object is open, and the declared fields do not change while they are borrowed.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: it is open, and nothing uses it after this.
        unsafe { ((*self.fid()).ops.close)(self.fid()) };
    }
}

/// Memory that the provider knows.
pub type MemoryRegion = Owned<sys::Mr>;

/// The fields are closed in this order.
pub struct Endpoint {
    ep: Option<Owned<sys::Ep>>,
    av: Owned<sys::Av>,
    pub(super) cq: Owned<sys::Cq>,
    domain: Owned<sys::Domain>,
    fabric: Owned<sys::Fabric>,
    pub(super) library: Library,
    wait_object: Option<RawFd>,
    mr_mode: c_int,
    key_mask: u64,
    pub longest_inject: usize,
    pub longest_send: usize,
    pub longest_rma: usize,
    pub most_receives: usize,
}

impl Endpoint {
    /// Opens what is offered, with a descriptor to wait on if `may_wait` and the provider has one.
    pub fn open(offer: &Offer, peers: usize, may_wait: bool) -> Result<Self> {
        let (library, info) = (&offer.library, offer.raw());
        // SAFETY: each call gets objects that are open, and the description that libfabric gave.
        unsafe {
            let attributes = &*(*info).domain_attr;
            let fabric = Owned::open(library, "fi_fabric", |out| {
                (library.fabric)((*info).fabric_attr, out, null_mut())
            })?;
            let domain = Owned::open(library, "fi_domain", |out| {
                (fabric.ops.domain)(fabric.raw(), info, out, null_mut())
            })?;
            let open_queue = |wait_obj| {
                let mut queue = sys::CqAttr {
                    size: COMPLETIONS,
                    format: sys::CQ_FORMAT_MSG,
                    wait_obj,
                    ..Default::default()
                };
                Owned::open(library, "fi_cq_open", |out| {
                    (domain.ops.cq_open)(domain.raw(), &mut queue, out, null_mut())
                })
            };
            let with_wait_object = may_wait.then(|| open_queue(sys::WAIT_FD).ok()).flatten().and_then(|cq| {
                let mut descriptor: RawFd = -1;
                let result = ((*cq.fid()).ops.control)(cq.fid(), sys::GETWAIT, (&raw mut descriptor).cast());
                (result == 0 && descriptor >= 0).then_some((cq, Some(descriptor)))
            });
            let (cq, wait_object) =
                with_wait_object.map_or_else(|| open_queue(sys::WAIT_NONE).map(|cq| (cq, None)), Ok)?;
            let mut table = sys::AvAttr { r#type: attributes.av_type, count: peers, ..Default::default() };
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
            // The attributes only bound all kinds of operation together. A provider whose kinds differ has an option.
            let limit = |option, bound: usize| {
                let (mut value, mut len) = (bound, size_of::<usize>());
                let result = (ep.ops.getopt)(ep.fid(), sys::OPT_ENDPOINT, option, &mut value, &mut len);
                if result == 0 { value.min(bound) } else { bound }
            };
            let longest = (*(*info).ep_attr).max_msg_size;
            Ok(Self {
                longest_inject: limit(sys::OPT_INJECT_MSG_SIZE, (*(*info).tx_attr).inject_size),
                longest_send: limit(sys::OPT_MAX_MSG_SIZE, longest),
                longest_rma: limit(sys::OPT_MAX_RMA_SIZE, longest),
                most_receives: (*(*info).rx_attr).size.max(1),
                ep: Some(ep),
                av,
                cq,
                domain,
                fabric,
                library: *library,
                wait_object,
                mr_mode: attributes.mr_mode,
                key_mask: u64::MAX >> (65 - 8 * attributes.mr_key_size.clamp(1, 8)),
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

    /// Whether peers name registered memory by its address, and not by an offset.
    pub fn uses_addresses(&self) -> bool {
        self.mr_mode & sys::MR_VIRT_ADDR != 0
    }

    #[inline]
    pub(super) fn ep(&self) -> &Owned<sys::Ep> {
        self.ep.as_ref().expect("it is shut only when it is dropped")
    }

    /// What becomes readable after [`Endpoint::arm`].
    pub fn wait_object(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: it is open for as long as the completion queue is.
        self.wait_object.map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) })
    }

    /// Asks for the wait object to be signalled when there is work.
    pub fn arm(&self) -> Armed {
        // SAFETY: the queue is open, belongs to that fabric, and has a wait object.
        let try_wait = |_| unsafe { -(self.fabric.ops.trywait)(self.fabric.raw(), &mut self.cq.fid(), 1) };
        match self.wait_object.map(try_wait) {
            Some(0) => Armed::Yes,
            Some(libc::EAGAIN) => Armed::Busy,
            _ => Armed::No,
        }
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
        let (mut address, mut name) = (sys::ADDR_UNSPEC, name.to_vec());
        name.resize(513, 0);
        // SAFETY: no name is longer than the copy, which also ends a string.
        match unsafe { (self.av.ops.insert)(self.av.raw(), name.as_ptr(), 1, &mut address, 0, null_mut()) } {
            1 => Ok(address),
            result => Err(self
                .library
                .error("fi_av_insert", if result < 0 { -result } else { libc::EADDRNOTAVAIL })),
        }
    }

    /// Registers memory for `access`. Device memory needs a provider that was opened for it.
    ///
    /// # Safety
    /// No operation may use the region unless the memory is mapped, and it must be dropped before this is.
    pub unsafe fn register(&self, Span { start, len, kind }: Span, access: u64) -> Result<MemoryRegion> {
        /// Keys may be as short as two bytes.
        const DRAWS: usize = 8;
        let (domain, range) = (&self.domain, libc::iovec { iov_base: start.cast(), iov_len: len });
        let device = match kind {
            MemoryKind::Host => None,
            MemoryKind::Cuda(number) => Some((sys::HMEM_CUDA, number.into())),
            MemoryKind::Hip(number) => Some((sys::HMEM_ROCR, number.into())),
        };
        let register_as = |key, out| match device {
            // SAFETY: the caller vouches for the memory.
            None => unsafe { (domain.mr.reg)(domain.fid(), start, len, access, 0, key, 0, out, null_mut()) },
            Some((iface, device)) => {
                let attributes = sys::MrAttr { mr_iov: &range, iov_count: 1, access, ..Default::default() };
                // SAFETY: as above, and the attributes outlive the call.
                unsafe {
                    (domain.mr.regattr)(
                        domain.fid(),
                        &sys::MrAttr { requested_key: key, iface, device, ..attributes },
                        0,
                        out,
                    )
                }
            }
        };
        let region = Owned::open(&self.library, "fi_mr_reg", |out| {
            // Where the key is Tutti's to choose, a stranger should not be able to guess it.
            let draw = |_| tutti_os::secret::random().map(|key| u64::from_ne_bytes(key) & self.key_mask);
            let mut results =
                (0..DRAWS).map(draw).map(|key| key.map_or(-libc::EIO, |key| register_as(key, out)));
            results.find(|&result| result != -sys::ENOKEY).unwrap_or(-sys::ENOKEY)
        })?;
        if self.binds_memory() {
            region.enable(&self.library, &[(self.ep().fid(), 0)])?;
        }
        Ok(region)
    }
}
