//! The parts of a frame.

use std::marker::PhantomData;

/// What a frame carries besides its payload. Transports pass these fields on unread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The communication context.
    pub context: [u64; 2],
    /// The sender's rank in that context.
    pub source: u32,
    /// The message's tag.
    pub tag: u32,
    /// Which step of which protocol the frame is.
    pub kind: u8,
    /// The number of the last nonblocking barrier that the sender has left in that context, modulo 256.
    pub barrier: u8,
}

/// Whether a frame is worth interrupting a receiver that is computing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Urgency {
    /// It only answers the receiver, so it may be dropped if that has left.
    Expendable,
    /// It can wait for the receiver's next MPI call.
    #[default]
    Never,
    /// It is the RTS of a long message, which can move only if a receive is posted.
    IfExpected,
    /// Someone waits for the receiver to act on it.
    Always,
}

#[derive(Clone, Copy)]
enum Origin<'a> {
    Memory(*const u8, PhantomData<&'a [u8]>),
    Packer(&'a dyn Fn(*mut u8)),
}

/// The bytes of an outgoing frame. They may be uninitialised, so they are never a slice.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    origin: Origin<'a>,
    len: usize,
    /// How soon the receiver should look.
    pub urgency: Urgency,
}

impl<'a> Payload<'a> {
    /// A payload of these bytes.
    #[inline]
    pub fn bytes(bytes: &'a [u8]) -> Self {
        // SAFETY: a slice is readable for its length and lifetime.
        unsafe { Self::raw(bytes.as_ptr(), bytes.len()) }
    }

    /// A payload of `len` bytes from `start`.
    ///
    /// # Safety
    /// They must be readable for `'a`.
    #[inline]
    pub unsafe fn raw(start: *const u8, len: usize) -> Self {
        Self { origin: Origin::Memory(start, PhantomData), len, urgency: Urgency::Never }
    }

    /// A payload that `pack` writes straight into the transport's memory.
    ///
    /// # Safety
    /// `pack` must write exactly `len` bytes at the address that it is given.
    #[inline]
    pub unsafe fn packed(len: usize, pack: &'a dyn Fn(*mut u8)) -> Self {
        Self { origin: Origin::Packer(pack), len, urgency: Urgency::Never }
    }

    /// The same payload with another urgency.
    #[inline]
    pub fn with(self, urgency: Urgency) -> Self {
        Self { urgency, ..self }
    }

    /// The length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Where the bytes are, if they are in one piece already.
    #[inline]
    pub fn address(&self) -> Option<*const u8> {
        match self.origin {
            Origin::Memory(start, _) => Some(start),
            Origin::Packer(_) => None,
        }
    }

    /// Copies the payload to `out`.
    ///
    /// # Safety
    /// `out` must be writable for [`Payload::size`] bytes, apart from the payload's own.
    #[inline(always)]
    pub unsafe fn write_to(&self, out: *mut u8) {
        match self.origin {
            // SAFETY: the constructor's caller vouches for the source, and this one's for `out`.
            Origin::Memory(start, _) => unsafe { crate::copy::cached(start, out, self.len) },
            Origin::Packer(pack) => pack(out),
        }
    }

    /// Copies the payload to the end of `out`.
    pub fn append_to(&self, out: &mut Vec<u8>) {
        out.reserve(self.len);
        // SAFETY: the room was just reserved, and is written before the length covers it.
        unsafe {
            self.write_to(out.as_mut_ptr().add(out.len()));
            out.set_len(out.len() + self.len);
        }
    }
}
