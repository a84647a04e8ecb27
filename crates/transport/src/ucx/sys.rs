//! The part of UCP's binary interface that Tutti uses, as of UCX 1.10.
//!
//! Each structure starts with a mask of the fields that are given, so it is declared only as far as its last field of
//! interest. The names are UCX's own, and a test compares them with its headers.

#![allow(non_camel_case_types)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use tutti_os::limits::{InForce, MEMORY};

use crate::{Error, Result};

/// The version of the interface.
pub const API: (c_uint, c_uint) = (1, 10);

/// An object that only UCX looks into.
pub type Handle = *mut c_void;
/// A packed enumeration, which takes a byte.
pub type ucs_status_t = i8;
/// Null for an operation that is complete, a negative status, or a request.
pub type ucs_status_ptr_t = *mut c_void;

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        pub const CONSTANTS: &[(&str, i64)] = &[$((stringify!($name), $name as i64)),*];
    };
}

constants! {
    UCS_OK: ucs_status_t = 0;
    UCS_INPROGRESS: ucs_status_t = 1;
    UCS_ERR_BUSY: ucs_status_t = -15;
    UCS_ERR_LAST: ucs_status_t = -100;

    UCS_THREAD_MODE_SERIALIZED: c_int = 1;
    UCS_MEMORY_TYPE_HOST: c_int = 0;
    UCS_MEMORY_TYPE_CUDA: c_int = 1;
    UCS_MEMORY_TYPE_ROCM: c_int = 3;

    UCP_FEATURE_RMA: u64 = 1 << 1;
    UCP_FEATURE_AMO32: u64 = 1 << 2;
    UCP_FEATURE_AMO64: u64 = 1 << 3;
    UCP_FEATURE_WAKEUP: u64 = 1 << 4;
    UCP_FEATURE_AM: u64 = 1 << 6;

    UCP_PARAM_FIELD_FEATURES: u64 = 1;
    UCP_PARAM_FIELD_MT_WORKERS_SHARED: u64 = 1 << 5;
    UCP_PARAM_FIELD_ESTIMATED_NUM_EPS: u64 = 1 << 6;
    UCP_PARAM_FIELD_ESTIMATED_NUM_PPN: u64 = 1 << 7;
    UCP_ATTR_FIELD_MEMORY_TYPES: u64 = 1 << 2;

    UCP_WORKER_PARAM_FIELD_THREAD_MODE: u64 = 1;
    UCP_WORKER_ATTR_FIELD_ADDRESS: u64 = 1 << 1;
    UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS: u64 = 1 << 2;
    UCP_WORKER_ADDRESS_FLAG_NET_ONLY: u32 = 1;

    UCP_EP_PARAM_FIELD_REMOTE_ADDRESS: u64 = 1;
    UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE: u64 = 1 << 1;
    UCP_EP_PARAM_FIELD_ERR_HANDLER: u64 = 1 << 2;
    UCP_ERR_HANDLING_MODE_NONE: c_int = 0;
    UCP_ERR_HANDLING_MODE_PEER: c_int = 1;
    UCP_EP_CLOSE_FLAG_FORCE: u32 = 1;

    UCP_AM_HANDLER_PARAM_FIELD_ID: u64 = 1;
    UCP_AM_HANDLER_PARAM_FIELD_FLAGS: u64 = 1 << 1;
    UCP_AM_HANDLER_PARAM_FIELD_CB: u64 = 1 << 2;
    UCP_AM_HANDLER_PARAM_FIELD_ARG: u64 = 1 << 3;
    UCP_AM_FLAG_WHOLE_MSG: u32 = 1;
    UCP_AM_SEND_FLAG_EAGER: u32 = 1 << 1;
    UCP_AM_RECV_ATTR_FLAG_RNDV: u64 = 1 << 17;

    UCP_OP_ATTR_FIELD_DATATYPE: u32 = 1 << 3;
    UCP_OP_ATTR_FIELD_FLAGS: u32 = 1 << 4;
    UCP_OP_ATTR_FIELD_REPLY_BUFFER: u32 = 1 << 5;
    UCP_OP_ATTR_FIELD_MEMORY_TYPE: u32 = 1 << 6;
    // Versions before 1.13 ignore it.
    UCP_OP_ATTR_FIELD_MEMH: u32 = 1 << 8;
    UCP_DATATYPE_SHIFT: u32 = 3;

    UCP_MEM_MAP_PARAM_FIELD_ADDRESS: u64 = 1;
    UCP_MEM_MAP_PARAM_FIELD_LENGTH: u64 = 1 << 1;
    UCP_MEM_MAP_PARAM_FIELD_PROT: u64 = 1 << 3;
    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE: u64 = 1 << 4;
    UCP_MEM_MAP_PROT_LOCAL_READ: c_uint = 1;
    UCP_MEM_MAP_PROT_LOCAL_WRITE: c_uint = 1 << 1;
    UCP_MEM_MAP_PROT_REMOTE_READ: c_uint = 1 << 8;
    UCP_MEM_MAP_PROT_REMOTE_WRITE: c_uint = 1 << 9;

    UCP_ATOMIC_OP_ADD: c_int = 0;
    UCP_ATOMIC_OP_SWAP: c_int = 1;
    UCP_ATOMIC_OP_CSWAP: c_int = 2;
    UCP_ATOMIC_OP_AND: c_int = 3;
    UCP_ATOMIC_OP_OR: c_int = 4;
    UCP_ATOMIC_OP_XOR: c_int = 5;
}

macro_rules! structures {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Default)]
            pub struct $name { $(pub $field: $type,)* }
        )*

        /// The structure, name, offset and size of each field.
        #[cfg(test)]
        pub const FIELDS: &[(&str, &str, usize, usize)] = &[$($(
            (stringify!($name), stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>()),
        )*)*];
    };
}

pub type ucp_err_handler_cb_t = unsafe extern "C" fn(Handle, Handle, ucs_status_t);
pub type ucp_am_recv_callback_t = unsafe extern "C" fn(
    Handle,
    *const u8,
    usize,
    *mut u8,
    usize,
    *const ucp_am_recv_param_t,
) -> ucs_status_t;

structures! {
    ucp_params_t {
        field_mask: u64,
        features: u64,
        request_size: usize,
        request_init: Handle,
        request_cleanup: Handle,
        tag_sender_mask: u64,
        mt_workers_shared: c_int,
        estimated_num_eps: usize,
        estimated_num_ppn: usize,
    }
    ucp_context_attr_t {
        field_mask: u64,
        request_size: usize,
        thread_mode: c_int,
        memory_types: u64,
    }
    ucp_worker_params_t {
        field_mask: u64,
        thread_mode: c_int,
    }
    ucp_worker_attr_t {
        field_mask: u64,
        thread_mode: c_int,
        address_flags: u32,
        address: *mut u8,
        address_length: usize,
    }
    ucp_err_handler_t {
        cb: Option<ucp_err_handler_cb_t>,
        arg: Handle,
    }
    ucp_ep_params_t {
        field_mask: u64,
        address: *const u8,
        err_mode: c_int,
        err_handler: ucp_err_handler_t,
    }
    ucp_am_handler_param_t {
        field_mask: u64,
        id: c_uint,
        flags: u32,
        cb: Option<ucp_am_recv_callback_t>,
        arg: Handle,
    }
    ucp_am_recv_param_t {
        recv_attr: u64,
    }
    ucp_request_param_t {
        op_attr_mask: u32,
        flags: u32,
        request: Handle,
        cb: Handle,
        datatype: u64,
        user_data: Handle,
        reply_buffer: *mut u8,
        memory_type: c_int,
        recv_info: Handle,
        memh: Handle,
    }
    ucp_mem_map_params_t {
        field_mask: u64,
        address: *mut u8,
        length: usize,
        flags: c_uint,
        prot: c_uint,
        memory_type: c_int,
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The exported functions. The library is never unloaded, since it leaves handlers for `fork` behind.
        #[derive(Clone, Copy)]
        pub struct Library { $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)* }

        impl Library {
            /// # Safety
            /// The library must be UCP, and stay loaded.
            unsafe fn find(library: &libloading::Library) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: the caller vouches for the types.
                unsafe { Ok(Self { $($name: *library.get(concat!(stringify!($name), "\0").as_bytes())?,)* }) }
            }
        }

        /// The name of each function, and the sizes of its arguments and its result.
        #[cfg(test)]
        pub const FUNCTIONS: &[(&str, &[usize], usize)] =
            &[$((stringify!($name), &[$(size_of::<$argument>()),*], 0 $(+ size_of::<$result>())?)),*];
    };
}

type Parameters = *const ucp_request_param_t;

functions! {
    ucp_get_version(*mut c_uint, *mut c_uint, *mut c_uint);
    ucs_status_string(ucs_status_t) -> *const c_char;
    ucp_init_version(c_uint, c_uint, *const ucp_params_t, Handle, *mut Handle) -> ucs_status_t;
    ucp_context_print_info(Handle, *mut libc::FILE);
    ucp_context_query(Handle, *mut ucp_context_attr_t) -> ucs_status_t;
    ucp_cleanup(Handle);
    ucp_worker_create(Handle, *const ucp_worker_params_t, *mut Handle) -> ucs_status_t;
    ucp_worker_query(Handle, *mut ucp_worker_attr_t) -> ucs_status_t;
    ucp_worker_release_address(Handle, *mut u8);
    ucp_worker_set_am_recv_handler(Handle, *const ucp_am_handler_param_t) -> ucs_status_t;
    ucp_worker_get_efd(Handle, *mut c_int) -> ucs_status_t;
    ucp_worker_arm(Handle) -> ucs_status_t;
    ucp_worker_progress(Handle) -> c_uint;
    ucp_worker_destroy(Handle);
    ucp_ep_create(Handle, *const ucp_ep_params_t, *mut Handle) -> ucs_status_t;
    ucp_ep_flush_nbx(Handle, Parameters) -> ucs_status_ptr_t;
    ucp_ep_close_nbx(Handle, Parameters) -> ucs_status_ptr_t;
    ucp_am_send_nbx(Handle, c_uint, *const u8, usize, *const u8, usize, Parameters) -> ucs_status_ptr_t;
    ucp_request_check_status(Handle) -> ucs_status_t;
    ucp_request_free(Handle);
    ucp_mem_map(Handle, *const ucp_mem_map_params_t, *mut Handle) -> ucs_status_t;
    ucp_mem_unmap(Handle, Handle) -> ucs_status_t;
    ucp_rkey_pack(Handle, Handle, *mut *mut u8, *mut usize) -> ucs_status_t;
    ucp_rkey_buffer_release(*mut u8);
    ucp_ep_rkey_unpack(Handle, *const u8, *mut Handle) -> ucs_status_t;
    ucp_rkey_destroy(Handle);
    ucp_get_nbx(Handle, *mut u8, usize, u64, Handle, Parameters) -> ucs_status_ptr_t;
    ucp_put_nbx(Handle, *const u8, usize, u64, Handle, Parameters) -> ucs_status_ptr_t;
    ucp_atomic_op_nbx(Handle, c_int, *const u8, usize, u64, Handle, Parameters) -> ucs_status_ptr_t;
}

#[cfg(test)]
mod tests;

impl Library {
    /// Loads UCP from `path`, which runs its constructors.
    pub fn load(path: &str) -> Result<Self> {
        // SAFETY: whatever the user names as UCX is trusted to be that.
        let library = unsafe { libloading::Library::new(path) }
            .map_err(|error| Error(format!("{error}{}", InForce(MEMORY))))?;
        // SAFETY: likewise, and it is never dropped.
        unsafe { Self::find(&std::mem::ManuallyDrop::new(library)) }
            .map_err(|error| Error(format!("UCX {}.{} or later is needed: {error}", API.0, API.1)))
    }

    /// Its version, such as `1.13.1`.
    pub fn version(&self) -> String {
        let (mut major, mut minor, mut release) = (0, 0, 0);
        // SAFETY: it writes the three numbers.
        unsafe { (self.ucp_get_version)(&mut major, &mut minor, &mut release) };
        format!("{major}.{minor}.{release}")
    }

    /// A status in UCX's words.
    #[cold]
    pub fn error(&self, status: ucs_status_t) -> Error {
        // SAFETY: it gives a string for any number, which is copied at once.
        Error(unsafe { CStr::from_ptr((self.ucs_status_string)(status)) }.to_string_lossy().into_owned())
    }

    /// Turns the failure of `call` into an error.
    pub fn check(&self, call: &str, status: ucs_status_t) -> Result<()> {
        if status == UCS_OK { Ok(()) } else { Err(Error(format!("{call} failed: {}", self.error(status)))) }
    }
}
