//! `MPI_Status` in each ABI's layout, which Fortran's statuses share.

use std::ffi::c_int;

use tutti_engine::{Result, Status};

use super::{Arg, Decode, Encode, Output, kinds};
use crate::abi::constants::{F_ERROR, F_SOURCE, F_STATUS_SIZE, F_TAG, STATUS_IGNORE};
use crate::abi::{Abi, Word};

impl Output<kinds::Status> for Status {
    #[inline(always)]
    fn store(self, place: Arg) {
        StatusPtr::of(place).write(self);
    }
}

/// `None` leaves the user's status alone.
impl Output<kinds::Status> for Option<Status> {
    #[inline(always)]
    fn store(self, place: Arg) {
        if let Some(status) = self {
            status.store(place);
        }
    }
}

/// The address of a status, or of the first of an array. It is neither null nor `MPI_STATUS_IGNORE`.
#[derive(Clone, Copy)]
pub struct StatusPtr {
    address: *mut c_int,
    /// A number, because an `Option` would keep its tag in an [`Abi`], which then is no constant in a hot function.
    abi: u8,
}

impl Decode for StatusPtr {
    type Kind = kinds::Status;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        match Option::decode(arg)? {
            Some(status) => Ok(status),
            None => Err(tutti_engine::error!(Arg, "{} is MPI_STATUS_IGNORE", arg.param.name)),
        }
    }
}

/// `None` is `MPI_STATUS_IGNORE` or `MPI_STATUSES_IGNORE`.
impl Decode for Option<StatusPtr> {
    type Kind = kinds::Status;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        Ok(if arg.word == STATUS_IGNORE.of(arg.abi) { None } else { Some(StatusPtr::of(arg.non_null()?)) })
    }
}

impl StatusPtr {
    /// Room for a status of any ABI.
    pub const ROOM: usize = 8;

    /// Decodes a status that may be ignored, unless it is an error.
    #[inline(always)]
    pub fn usual(arg: Arg) -> Option<Option<Self>> {
        if arg.word == STATUS_IGNORE.of(arg.abi) {
            Some(None)
        } else {
            (arg.word != 0).then(|| Some(Self::of(arg)))
        }
    }

    /// A status of the library's own, to pass to a user's function.
    ///
    /// # Safety
    /// `room` must outlive every use of the result.
    pub unsafe fn over(room: &mut [u64; Self::ROOM / 2]) -> Self {
        Self { address: room.as_mut_ptr().cast(), abi: Abi::current() as u8 }
    }

    #[inline(always)]
    fn of(arg: Arg) -> Self {
        Self { address: arg.word as *mut c_int, abi: arg.abi as u8 }
    }

    #[inline(always)]
    fn abi(self) -> Abi {
        Abi::ALL[usize::from(self.abi)]
    }

    /// The address in C.
    #[inline(always)]
    pub fn address(self) -> *mut c_int {
        self.address
    }

    /// The status at `index` of an array.
    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        Self { address: self.address.wrapping_add(index * F_STATUS_SIZE.of(self.abi()) as usize), ..self }
    }

    #[inline(always)]
    fn get<T>(self, field: Word) -> T {
        // SAFETY: the caller in C promises a status, and every field used here lies within one.
        unsafe { self.address().add(field as usize).cast::<T>().read_unaligned() }
    }

    #[inline(always)]
    fn set<T>(self, field: Word, value: T) {
        // SAFETY: as in `get`; only calls that the standard lets write a status do so.
        unsafe { self.address().add(field as usize).cast::<T>().write_unaligned(value) }
    }

    /// One of the public fields, by the constant that is its index in Fortran.
    pub fn field(self, field: crate::PerAbi) -> c_int {
        self.get(field.of(self.abi()))
    }

    /// Overwrites one of the public fields.
    #[inline(always)]
    pub fn set_field(self, field: crate::PerAbi, value: c_int) {
        self.set(field.of(self.abi()), value);
    }

    /// Overwrites `MPI_ERROR`.
    #[inline(always)]
    pub fn set_error(self, code: c_int) {
        self.set_field(F_ERROR, code);
    }

    /// The bytes of data, and whether the operation was cancelled.
    pub fn outcome(self) -> (usize, bool) {
        if self.abi() == Abi::Mpich {
            let (low, high) = (self.get::<u32>(0) as usize, self.get::<u32>(1) as usize);
            (high >> 1 << 32 | low, high & 1 != 0)
        } else {
            (self.get(4), self.get::<c_int>(3) != 0)
        }
    }

    /// Overwrites what [`outcome`](Self::outcome) reads.
    #[inline(always)]
    pub fn set_outcome(self, bytes: usize, cancelled: bool) {
        if self.abi() == Abi::Mpich {
            self.set(0, bytes as u32);
            self.set(1, ((bytes >> 32) as u32) << 1 | u32::from(cancelled));
        } else {
            self.set(3, c_int::from(cancelled));
            self.set(4, bytes);
        }
    }

    /// Overwrites all but `MPI_ERROR`.
    #[inline(always)]
    pub fn write(self, status: Status) {
        self.set_field(F_SOURCE, status.source.encode(self.abi()) as c_int);
        self.set_field(F_TAG, status.tag.encode(self.abi()) as c_int);
        self.set_outcome(status.bytes, status.cancelled);
    }

    /// Overwrites every field with that of `other`.
    pub fn copy_from(self, other: Self) {
        for field in 0..F_STATUS_SIZE.of(self.abi()) {
            self.set(field, other.get::<c_int>(field));
        }
    }
}
