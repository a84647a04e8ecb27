//! libfabric's objects, and the tables of their functions.

use std::ffi::c_int;

use super::{AvAttr, CqAttr, CqEntry, CqError, Info, MrAttr, MsgRma, Pointer, Unused};

/// A function that makes a `Child` of a `Parent`.
type Opener<Parent, Attr, Child> =
    unsafe extern "C" fn(*mut Parent, *mut Attr, *mut *mut Child, Pointer) -> c_int;
/// Takes a range, its descriptor, the peer and a context.
type Transfer = unsafe extern "C" fn(*mut Ep, *mut u8, usize, Pointer, u64, Pointer) -> isize;
/// Takes a type and an operation, and writes how many elements it can do at once.
type AtomicQuery = unsafe extern "C" fn(*mut Ep, c_int, c_int, *mut usize) -> c_int;

structures! {
    Fid = "fid" {
        _class_and_context: [Unused; 2],
        ops: &'static FidOps,
    }
    FidOps = "fi_ops" {
        _size: usize,
        close: unsafe extern "C" fn(*mut Fid) -> c_int,
        bind: unsafe extern "C" fn(*mut Fid, *mut Fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut Fid, c_int, Pointer) -> c_int,
    }
    Fabric = "fid_fabric" {
        _fid: Fid,
        ops: &'static FabricOps,
    }
    FabricOps = "fi_ops_fabric" {
        _size: usize,
        domain: Opener<Fabric, Info, Domain>,
        _others: [Unused; 3],
        trywait: unsafe extern "C" fn(*mut Fabric, *mut *mut Fid, c_int) -> c_int,
    }
    Domain = "fid_domain" {
        _fid: Fid,
        ops: &'static DomainOps,
        mr: &'static MrOps,
    }
    DomainOps = "fi_ops_domain" {
        _size: usize,
        av_open: Opener<Domain, AvAttr, Av>,
        cq_open: Opener<Domain, CqAttr, Cq>,
        endpoint: Opener<Domain, Info, Ep>,
    }
    MrOps = "fi_ops_mr" {
        _size: usize,
        // The numbers after the range are the access, an offset, the key asked for, and flags.
        reg: unsafe extern "C" fn(*mut Fid, *const u8, usize, u64, u64, u64, u64, *mut *mut Mr, Pointer) -> c_int,
        _regv: Unused,
        regattr: unsafe extern "C" fn(*mut Fid, *const MrAttr, u64, *mut *mut Mr) -> c_int,
    }
    Mr = "fid_mr" {
        _fid: Fid,
        mem_desc: Pointer,
        key: u64,
    }
    Av = "fid_av" {
        _fid: Fid,
        ops: &'static AvOps,
    }
    AvOps = "fi_ops_av" {
        _size: usize,
        insert: unsafe extern "C" fn(*mut Av, *const u8, usize, *mut u64, u64, Pointer) -> c_int,
    }
    Cq = "fid_cq" {
        _fid: Fid,
        ops: &'static CqOps,
    }
    CqOps = "fi_ops_cq" {
        _size: usize,
        read: unsafe extern "C" fn(*mut Cq, *mut CqEntry, usize) -> isize,
        _readfrom: Unused,
        readerr: unsafe extern "C" fn(*mut Cq, *mut CqError, u64) -> isize,
    }
    Ep = "fid_ep" {
        _fid: Fid,
        ops: &'static EpOps,
        cm: &'static CmOps,
        msg: &'static MsgOps,
        rma: &'static RmaOps,
        _tagged: Unused,
        atomic: Option<&'static AtomicOps>,
    }
    EpOps = "fi_ops_ep" {
        _size_and_cancel: [Unused; 2],
        getopt: unsafe extern "C" fn(*mut Fid, c_int, c_int, *mut usize, *mut usize) -> c_int,
    }
    CmOps = "fi_ops_cm" {
        _size_and_setname: [Unused; 2],
        getname: unsafe extern "C" fn(*mut Fid, *mut u8, *mut usize) -> c_int,
    }
    MsgOps = "fi_ops_msg" {
        _size: usize,
        recv: Transfer,
        _other_recvs: [Unused; 2],
        send: Transfer,
        _other_sends: [Unused; 2],
        inject: unsafe extern "C" fn(*mut Ep, *const u8, usize, u64) -> isize,
    }
    RmaOps = "fi_ops_rma" {
        _size: usize,
        // As a `Transfer`, with the remote address and key before the context.
        read: unsafe extern "C" fn(*mut Ep, *mut u8, usize, Pointer, u64, u64, u64, Pointer) -> isize,
        _others: [Unused; 4],
        writemsg: unsafe extern "C" fn(*mut Ep, *const MsgRma, u64) -> isize,
    }
    AtomicOps = "fi_ops_atomic" {
        _size_and_writes: [Unused; 5],
        // The operand, its count and descriptor; the result and its descriptor; the peer, address and key; the type
        // and operation; the context.
        readwrite: unsafe extern "C" fn(
            *mut Ep, *const u8, usize, Pointer, *mut u8, Pointer, u64, u64, u64, c_int, c_int, Pointer,
        ) -> isize,
        _other_readwrites: [Unused; 2],
        // The same, with the value to compare and its descriptor before the result.
        compwrite: unsafe extern "C" fn(
            *mut Ep, *const u8, usize, Pointer, *const u8, Pointer, *mut u8, Pointer, u64, u64, u64, c_int, c_int, Pointer,
        ) -> isize,
        _others: [Unused; 3],
        readwritevalid: AtomicQuery,
        compwritevalid: AtomicQuery,
    }
}
