//! The part of libfabric's binary interface that Tutti uses, as of `FABRIC_1.3`, which 1.9 to 2.x all offer.
//!
//! Names are those of the C headers, and a test has the C compiler compare every declaration with them. A field whose
//! name starts with `_` only fills space. Structures that libfabric allocates end at their last field of interest.

/// Declares constants, each of which has `FI_` before its name in C.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*
        #[cfg(test)]
        const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

/// Declares structures, each with its name in C. Those with `Default` are Tutti's to allocate, and so are whole.
macro_rules! structures {
    ($($name:ident = $c_name:literal $(+ $default:ident)? { $($field:ident: $type:ty,)* })*) => {
        $(
            $(#[derive(Clone, Copy, $default)])?
            #[repr(C)]
            pub struct $name { $(pub $field: $type,)* }
        )*
        #[cfg(test)]
        pub(in crate::ofi::sys) fn declared() -> Vec<crate::ofi::sys::headers::Structure> {
            use crate::ofi::sys::headers::{Field, Structure};
            vec![$(Structure {
                name: $c_name,
                whole_size: (!stringify!($($default)?).is_empty()).then_some(size_of::<$name>()),
                fields: vec![$(Field::of::<$type>(stringify!($field), std::mem::offset_of!($name, $field))),*],
            }),*]
        }
    };
}

#[cfg(test)]
mod headers;
mod library;
mod objects;

use std::ffi::{c_char, c_int, c_void};

pub use library::{Library, text};
pub use objects::*;

/// A word that is never used.
type Unused = usize;
pub type Pointer = *mut c_void;

constants! {
    MSG: u64 = 1 << 1;
    RMA: u64 = 1 << 2;
    ATOMIC: u64 = 1 << 4;
    READ: u64 = 1 << 8;
    WRITE: u64 = 1 << 9;
    RECV: u64 = 1 << 10;
    SEND: u64 = 1 << 11;
    REMOTE_READ: u64 = 1 << 12;
    REMOTE_WRITE: u64 = 1 << 13;
    COMPLETION: u64 = 1 << 24;
    DELIVERY_COMPLETE: u64 = 1 << 28;
    HMEM: u64 = 1 << 47;
    REMOTE_COMM: u64 = 1 << 52;
    CONTEXT: u64 = 1 << 59;
    CONTEXT2: u64 = 1 << 52;

    MR_LOCAL: c_int = 1 << 2;
    MR_VIRT_ADDR: c_int = 1 << 4;
    MR_ALLOCATED: c_int = 1 << 5;
    MR_PROV_KEY: c_int = 1 << 6;
    MR_ENDPOINT: c_int = 1 << 9;
    MR_HMEM: c_int = 1 << 10;
    HMEM_CUDA: c_int = 1;
    HMEM_ROCR: c_int = 2;

    EP_RDM: c_int = 3;
    THREAD_DOMAIN: c_int = 3;
    PROGRESS_MANUAL: c_int = 2;
    RM_ENABLED: c_int = 2;
    CQ_FORMAT_MSG: c_int = 2;
    WAIT_NONE: c_int = 0;
    WAIT_FD: c_int = 3;
    GETWAIT: c_int = 5;
    ENABLE: c_int = 6;
    BUS_PCI: c_int = 1;
    LINK_DOWN: c_int = 1;

    OPT_ENDPOINT: c_int = 0;
    OPT_MAX_MSG_SIZE: c_int = 12;
    OPT_MAX_RMA_SIZE: c_int = 14;
    OPT_INJECT_MSG_SIZE: c_int = 16;

    UINT32: c_int = 5;
    UINT64: c_int = 7;
    SUM: c_int = 2;
    BOR: c_int = 6;
    BAND: c_int = 7;
    BXOR: c_int = 9;
    ATOMIC_WRITE: c_int = 11;
    CSWAP: c_int = 12;

    EAVAIL: isize = 259;
    ETRUNC: c_int = 265;
    ENOKEY: c_int = 266;
    ADDR_UNSPEC: u64 = u64::MAX;
}

structures! {
    Info = "fi_info" {
        next: *mut Info,
        caps: u64,
        mode: u64,
        addr_format: u32,
        _addresses: [Unused; 5],
        tx_attr: *mut TxAttr,
        rx_attr: *mut RxAttr,
        ep_attr: *mut EpAttr,
        domain_attr: *mut DomainAttr,
        fabric_attr: *mut FabricAttr,
        nic: *mut Nic,
    }
    TxAttr = "fi_tx_attr" {
        _flags: [u64; 5],
        inject_size: usize,
    }
    RxAttr = "fi_rx_attr" {
        _flags: [u64; 6],
        size: usize,
    }
    EpAttr = "fi_ep_attr" {
        r#type: c_int,
        _protocol: [u32; 2],
        max_msg_size: usize,
    }
    DomainAttr = "fi_domain_attr" {
        _domain: Unused,
        name: *mut c_char,
        threading: c_int,
        _control_progress: c_int,
        data_progress: c_int,
        resource_mgmt: c_int,
        av_type: c_int,
        mr_mode: c_int,
        mr_key_size: usize,
        _others: [Unused; 16],
        mr_cnt: usize,
    }
    FabricAttr = "fi_fabric_attr" {
        _fabric: Unused,
        name: *mut c_char,
        prov_name: *mut c_char,
    }
    Nic = "fid_nic" {
        _fid: Fid,
        device_attr: *mut DeviceAttr,
        bus_attr: *mut BusAttr,
        link_attr: *mut LinkAttr,
    }
    DeviceAttr = "fi_device_attr" {
        name: *mut c_char,
    }
    BusAttr = "fi_bus_attr" {
        bus_type: c_int,
        attr: PciAttr,
    }
    PciAttr = "fi_pci_attr" {
        domain_id: u16,
        bus_id: u8,
        device_id: u8,
        function_id: u8,
    }
    LinkAttr = "fi_link_attr" {
        _address_and_mtu: [Unused; 2],
        speed: usize,
        state: c_int,
        network_type: *mut c_char,
    }
    AvAttr = "fi_av_attr" + Default {
        r#type: c_int,
        _rx_ctx_bits: c_int,
        count: usize,
        _rest: [Unused; 4],
    }
    CqAttr = "fi_cq_attr" + Default {
        size: usize,
        _flags: u64,
        format: c_int,
        wait_obj: c_int,
        _rest: [Unused; 2],
    }
    CqEntry = "fi_cq_msg_entry" + Default {
        op_context: Pointer,
        _flags: u64,
        len: usize,
    }
    CqError = "fi_cq_err_entry" + Default {
        op_context: Pointer,
        _details: [u64; 6],
        err: c_int,
        _prov_errno: c_int,
        _rest: [Unused; 4],
    }
    MrAttr = "fi_mr_attr" + Default {
        mr_iov: *const libc::iovec,
        iov_count: usize,
        access: u64,
        _offset: u64,
        requested_key: u64,
        _context_and_auth_key: [Unused; 3],
        iface: c_int,
        device: u64,
        _added_later: [Unused; 8],
    }
    RmaIov = "fi_rma_iov" + Default {
        addr: u64,
        len: usize,
        key: u64,
    }
    MsgRma = "fi_msg_rma" + Default {
        msg_iov: *const libc::iovec,
        desc: *mut Pointer,
        iov_count: usize,
        addr: u64,
        rma_iov: *const RmaIov,
        rma_iov_count: usize,
        context: Pointer,
        _data: u64,
    }
    Context2 = "fi_context2" + Default {
        _internal: [Unused; 8],
    }
}
