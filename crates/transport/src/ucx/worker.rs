//! A shard's UCP worker, with its endpoints and requests.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::ptr::{from_mut, null_mut};
use std::rc::Rc;
use std::sync::Arc;

use tutti_os::thread::without_signals;

use super::context::Context;
use super::sys::*;
use crate::wakeup::Armed;
use crate::{Error, PeerId, Result};

/// The number of Tutti's one kind of active message.
const PACKETS: u32 = 0;
/// How often a worker that is being destroyed may find more to do.
const LAST_TURNS: usize = 1000;

/// Takes an active message's header and its data.
type Receiver<'a> = &'a mut dyn FnMut(&[u8], &[u8]);

/// What UCX's callbacks reach. It makes them only within calls on the worker.
#[derive(Default)]
struct Callbacks {
    /// A [`Receiver`], while the worker makes progress.
    receiver: Cell<Handle>,
    failures: RefCell<Vec<(Handle, ucs_status_t)>>,
}

unsafe extern "C" fn receive(
    callbacks: Handle,
    header: *const u8,
    header_len: usize,
    data: *mut u8,
    len: usize,
    parameters: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: the callbacks outlive the worker, and the receiver the call that set it. UCX vouches for the rest, but
    // its pointer may be null where there are no bytes.
    unsafe {
        let bytes = |start, len| if len == 0 { &[][..] } else { std::slice::from_raw_parts(start, len) };
        // Only a stranger asks for a rendezvous, and then there are no data yet.
        if (*parameters).recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV == 0
            && let Some(receiver) =
                (*callbacks.cast::<Callbacks>()).receiver.get().cast::<Receiver<'_>>().as_mut()
        {
            receiver(bytes(header, header_len), bytes(data, len));
        }
    }
    UCS_OK
}

unsafe extern "C" fn note_failure(callbacks: Handle, endpoint: Handle, status: ucs_status_t) {
    // SAFETY: the callbacks outlive the worker.
    unsafe { &*callbacks.cast::<Callbacks>() }.failures.borrow_mut().push((endpoint, status));
}

/// The way to one peer, until it is [closed](Worker::close).
pub struct Endpoint(Handle);

impl Endpoint {
    pub fn handle(&self) -> Handle {
        self.0
    }
}

/// An operation that is not complete. It ends in [`Worker::test`] or [`Worker::detach`].
pub struct Request(Handle);

pub struct Worker {
    handle: Handle,
    pub library: Library,
    pub context: Arc<Context>,
    callbacks: Rc<Callbacks>,
    /// The open endpoints.
    peers: HashMap<Handle, PeerId>,
}

impl Worker {
    pub fn open(context: &Arc<Context>) -> Result<Self> {
        let (library, mut handle) = (context.library, null_mut());
        let parameters = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE,
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
        };
        // SAFETY: the mask names the field that is set.
        let create = || unsafe { (library.ucp_worker_create)(context.handle, &parameters, &mut handle) };
        // UCX starts a thread here.
        library.check("ucp_worker_create", context.tuning.during(|| without_signals(create)))?;
        let worker = Self {
            handle,
            library,
            context: Arc::clone(context),
            callbacks: Rc::default(),
            peers: HashMap::new(),
        };
        let parameters = ucp_am_handler_param_t {
            field_mask: UCP_AM_HANDLER_PARAM_FIELD_ID
                | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | UCP_AM_HANDLER_PARAM_FIELD_CB
                | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            id: PACKETS,
            flags: UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(receive),
            arg: Rc::as_ptr(&worker.callbacks).cast_mut().cast(),
        };
        // SAFETY: the mask names the fields that are set, and the argument is the one that the callback expects.
        let status = unsafe { (library.ucp_worker_set_am_recv_handler)(handle, &parameters) };
        library.check("ucp_worker_set_am_recv_handler", status).map(|()| worker)
    }

    /// Its address on the networks. Within a node Tutti has its own shared memory.
    pub fn address(&self) -> Result<Vec<u8>> {
        let mut attributes = ucp_worker_attr_t {
            field_mask: UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
            address_flags: UCP_WORKER_ADDRESS_FLAG_NET_ONLY,
            ..Default::default()
        };
        // SAFETY: on success it gives a buffer of that length, which is copied before it is released.
        unsafe {
            self.library
                .check("ucp_worker_query", (self.library.ucp_worker_query)(self.handle, &mut attributes))?;
            let address = std::slice::from_raw_parts(attributes.address, attributes.address_length).to_vec();
            (self.library.ucp_worker_release_address)(self.handle, attributes.address);
            Ok(address)
        }
    }

    /// What becomes readable when the worker has been [armed](Worker::arm) and has work.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        let mut descriptor = -1;
        // SAFETY: on success it gives a descriptor that lasts as long as the worker.
        unsafe {
            let status = (self.library.ucp_worker_get_efd)(self.handle, &mut descriptor);
            self.library.check("ucp_worker_get_efd", status).map(|()| BorrowedFd::borrow_raw(descriptor))
        }
    }

    pub fn arm(&mut self) -> Armed {
        // SAFETY: the worker is open.
        match unsafe { (self.library.ucp_worker_arm)(self.handle) } {
            UCS_OK => Armed::Yes,
            UCS_ERR_BUSY => Armed::Busy,
            _ => Armed::No,
        }
    }

    /// Gives `receiver` what has arrived, and moves on what is being sent. Returns whether UCX did anything.
    #[inline]
    pub fn progress(&mut self, mut receiver: Receiver<'_>) -> bool {
        self.callbacks.receiver.set(from_mut(&mut receiver).cast());
        // SAFETY: the worker is open.
        let events = unsafe { (self.library.ucp_worker_progress)(self.handle) };
        self.callbacks.receiver.set(null_mut());
        events > 0
    }

    /// The next peer whose endpoint has failed, and why.
    #[inline]
    pub fn take_failure(&mut self) -> Option<(PeerId, Error)> {
        let (endpoint, status) = self.callbacks.failures.borrow_mut().pop()?;
        Some((self.peers[&endpoint], self.library.error(status)))
    }

    /// Starts to connect to `peer`, which has published `address`.
    pub fn connect(&mut self, peer: PeerId, address: &[u8]) -> Result<Endpoint> {
        let parameters = ucp_ep_params_t {
            field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
                | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
                | UCP_EP_PARAM_FIELD_ERR_HANDLER,
            address: address.as_ptr(),
            // Either mode reports a failure, but only one promises to go on after it.
            err_mode: if self.context.has_atomics {
                UCP_ERR_HANDLING_MODE_NONE
            } else {
                UCP_ERR_HANDLING_MODE_PEER
            },
            err_handler: ucp_err_handler_t {
                cb: Some(note_failure),
                arg: Rc::as_ptr(&self.callbacks).cast_mut().cast(),
            },
        };
        let mut handle = null_mut();
        // SAFETY: the address comes from a worker of this job, and the argument is the one that the callback expects.
        let status = unsafe { (self.library.ucp_ep_create)(self.handle, &parameters, &mut handle) };
        self.library.check("ucp_ep_create", status)?;
        self.peers.insert(handle, peer);
        Ok(Endpoint(handle))
    }

    /// Drops a connection at once. Its requests fail in the next polls.
    pub fn close(&mut self, endpoint: Endpoint) {
        // One that was not made to survive errors can be closed only with its peer's help, so it ends with the worker.
        if self.context.has_atomics {
            return;
        }
        let parameters = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_FLAGS,
            flags: UCP_EP_CLOSE_FLAG_FORCE,
            ..Default::default()
        };
        // SAFETY: the endpoint is open, and is not used again.
        let closing = self.started(unsafe { (self.library.ucp_ep_close_nbx)(endpoint.0, &parameters) });
        closing.into_iter().flatten().for_each(|request| self.detach(request));
        self.peers.remove(&endpoint.0);
        self.callbacks.failures.borrow_mut().retain(|failure| failure.0 != endpoint.0);
    }

    /// Sends `header` and the `len` bytes at `data` as one active message.
    ///
    /// # Safety
    /// Both must be readable until it is complete.
    #[inline]
    pub unsafe fn send(
        &mut self,
        to: &Endpoint,
        header: &[u8],
        data: *const u8,
        len: usize,
    ) -> Result<Option<Request>> {
        let parameters = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
            flags: UCP_AM_SEND_FLAG_EAGER,
            memory_type: UCS_MEMORY_TYPE_HOST,
            ..Default::default()
        };
        // SAFETY: the endpoint is open, and the caller vouches for the bytes.
        self.started(unsafe {
            (self.library.ucp_am_send_nbx)(
                to.0,
                PACKETS,
                header.as_ptr(),
                header.len(),
                data,
                len,
                &parameters,
            )
        })
    }

    /// Reads what a nonblocking call has returned. There is no request if it is complete.
    #[inline]
    pub fn started(&self, result: ucs_status_ptr_t) -> Result<Option<Request>> {
        match result.addr() as isize {
            0 => Ok(None),
            status if (UCS_ERR_LAST.into()..0).contains(&status) => Err(self.library.error(status as _)),
            _ => Ok(Some(Request(result))),
        }
    }

    /// How the request has ended, if it has. It is then taken away.
    #[inline]
    pub fn test(&mut self, request: &mut Option<Request>) -> Option<Result<()>> {
        let Some(Request(handle)) = *request else { return Some(Ok(())) };
        // SAFETY: the request has not been freed.
        let status = unsafe { (self.library.ucp_request_check_status)(handle) };
        self.detach(request.take_if(|_| status != UCS_INPROGRESS)?);
        Some(if status == UCS_OK { Ok(()) } else { Err(self.library.error(status)) })
    }

    /// Lets the operation end unobserved.
    pub fn detach(&mut self, request: Request) {
        // SAFETY: the request has not been freed, and is not used again.
        unsafe { (self.library.ucp_request_free)(request.0) }
    }

    /// Closes every endpoint, and lets their requests fail.
    pub fn close_all(&mut self) {
        let handles: Vec<_> = self.peers.keys().copied().collect();
        handles.into_iter().for_each(|handle| self.close(Endpoint(handle)));
        (0..LAST_TURNS).find(|_| !self.progress(&mut |_, _| {}));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: nothing uses it afterwards.
        unsafe { (self.library.ucp_worker_destroy)(self.handle) }
    }
}
