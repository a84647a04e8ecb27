//! The predefined reduction operations, on predefined types and on types made of one.

mod loops;

use std::cmp::Ordering;
use std::mem::MaybeUninit;

use self::loops::{Compare, Loop};
use crate::construct::Constructor;
use crate::{Datatype, Format, Predefined};

/// Data with gaps is reduced in packed pieces of at most this many bytes.
const PIECE_BYTES: usize = 4096;

macro_rules! builtins {
    ($($variant:ident $name:literal,)*) => {
        /// A predefined operation.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Builtin {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Builtin {
            /// Every operation, in the order of its discriminant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The constant's name in C.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

builtins! {
    Max "MPI_MAX",
    Min "MPI_MIN",
    Sum "MPI_SUM",
    Prod "MPI_PROD",
    Land "MPI_LAND",
    Band "MPI_BAND",
    Lor "MPI_LOR",
    Bor "MPI_BOR",
    Lxor "MPI_LXOR",
    Bxor "MPI_BXOR",
    Minloc "MPI_MINLOC",
    Maxloc "MPI_MAXLOC",
    Replace "MPI_REPLACE",
    NoOp "MPI_NO_OP",
}

/// How two packed streams are combined.
#[derive(Clone, Copy)]
enum Method {
    Loop(Loop),
    /// Any pair of a value and an index, by calls that compare each.
    Locate {
        wanted: Ordering,
        value: Compare,
        index: Compare,
        index_at: usize,
    },
}

unsafe fn keep_first(a: *const u8, _: *const u8, out: *mut u8, bytes: usize) {
    // SAFETY: by the contract of `Loop`, both are valid for `bytes`.
    unsafe { a.copy_to(out, bytes) }
}

unsafe fn keep_second(a: *const u8, b: *const u8, out: *mut u8, bytes: usize) {
    if b != out {
        // SAFETY: the contract is the same.
        unsafe { keep_first(b, a, out, bytes) }
    }
}

/// Whether `MPI_MINLOC` and `MPI_MAXLOC` are defined on an unnamed pair of these types.
pub(crate) fn can_locate(value: Predefined, index: Predefined) -> bool {
    loops::comparison(value).is_some() && matches!(index.format(), Format::Signed(_) | Format::Unsigned(_))
}

/// The pair of a value and an index that all the data of a type consists of.
fn pair_in(datatype: &Datatype) -> Option<(Predefined, Predefined)> {
    if let Some(Format::Pair(value, index)) = datatype.element().map(Predefined::format) {
        return Some((value, index));
    }
    let recipe = &datatype.inner().recipe;
    match (&recipe.constructor, &recipe.types[..]) {
        (Constructor::ValueIndex, [value, index]) => value.as_predefined().zip(index.as_predefined()),
        (_, [old, others @ ..]) if others.iter().all(|other| other == old) => pair_in(old),
        _ => None,
    }
}

impl Builtin {
    /// Whether the order of the operands makes no difference.
    pub const fn is_commutative(self) -> bool {
        !matches!(self, Self::Replace | Self::NoOp)
    }

    /// This operation on items of `datatype`, unless it is not defined on them.
    pub fn kernel(self, datatype: &Datatype) -> Option<Kernel> {
        let (method, unit) = match self {
            Self::Replace => (Method::Loop(keep_first), 1),
            Self::NoOp => (Method::Loop(keep_second), 1),
            _ if datatype.size() == 0 && datatype.as_predefined().is_none() => (Method::Loop(keep_second), 1),
            Self::Minloc | Self::Maxloc => {
                let (value, index) = pair_in(datatype)?;
                (self.locator(value, index)?, value.size() + index.size())
            }
            _ => {
                let element = datatype.element()?;
                (Method::Loop(loops::for_values(self, element)?), element.datatype().size())
            }
        };
        Some(Kernel { method, operation: self, unit, datatype: datatype.clone() })
    }

    fn locator(self, value: Predefined, index: Predefined) -> Option<Method> {
        let (wanted, fast) = match self {
            Self::Maxloc => (Ordering::Greater, loops::for_pairs::<true>(value, index)),
            _ => (Ordering::Less, loops::for_pairs::<false>(value, index)),
        };
        fast.map(Method::Loop).or_else(|| {
            let (index_at, value, index) =
                (value.size(), loops::comparison(value)?, loops::comparison(index)?);
            Some(Method::Locate { wanted, value, index, index_at })
        })
    }
}

/// An operation bound to a datatype. No buffer needs any alignment, and gaps are never written.
#[derive(Clone)]
pub struct Kernel {
    method: Method,
    operation: Builtin,
    unit: usize,
    datatype: Datatype,
}

type Piece = MaybeUninit<[u8; PIECE_BYTES]>;

impl Kernel {
    /// Packed bytes in one operand. A packed stream may be cut at any multiple of this.
    #[inline]
    pub fn unit(&self) -> usize {
        self.unit
    }

    /// The operation, and the one predefined type that all the data has, if it has one.
    pub fn on_elements(&self) -> Option<(Builtin, Predefined)> {
        Some((self.operation, self.datatype.element()?))
    }

    /// Computes `inout = input op inout` over `count` items.
    ///
    /// # Safety
    /// As for [`combine`](Self::combine).
    #[inline]
    pub unsafe fn apply(&self, input: *const u8, inout: *mut u8, count: usize) {
        // SAFETY: the contract is the same.
        unsafe { self.combine(input, inout, inout, count) }
    }

    /// Computes `out = a op b` over `count` items.
    ///
    /// # Safety
    /// The items must be readable at `a` and `b` and writable at `out`, which is one of them or overlaps neither.
    #[inline]
    pub unsafe fn combine(&self, a: *const u8, b: *const u8, out: *mut u8, count: usize) {
        // SAFETY: either way covers exactly the items' data.
        unsafe {
            match self.datatype.contiguous_span(count) {
                Some((at, bytes)) => {
                    self.combine_packed(
                        a.wrapping_offset(at),
                        b.wrapping_offset(at),
                        out.wrapping_offset(at),
                        bytes,
                    );
                }
                None => self.combine_with_gaps(a, b, out, count),
            }
        }
    }

    /// Computes `out = a op b` over `bytes` of three packed streams, a multiple of [`unit`](Self::unit).
    ///
    /// # Safety
    /// The bytes must be readable at `a` and `b` and writable at `out`, which is one of them or overlaps neither.
    #[inline]
    pub unsafe fn combine_packed(&self, a: *const u8, b: *const u8, out: *mut u8, bytes: usize) {
        // SAFETY: every operand lies within `bytes`.
        unsafe {
            match self.method {
                _ if bytes == 0 => {}
                Method::Loop(run) => run(a, b, out, bytes),
                Method::Locate { wanted, value, index, index_at } => {
                    for at in (0..bytes / self.unit).map(|pair| pair * self.unit) {
                        let (a, b) = (a.add(at), b.add(at));
                        let first = match value(a, b) {
                            Some(Ordering::Equal) => {
                                index(a.add(index_at), b.add(index_at)) == Some(Ordering::Less)
                            }
                            order => order == Some(wanted),
                        };
                        if first { a } else { b }.copy_to(out.add(at), self.unit);
                    }
                }
            }
        }
    }

    /// Computes `typed = packed op typed` over bytes `offset..offset + len` of the packed stream of
    /// `count` items at `base`. Both numbers are multiples of [`unit`](Self::unit).
    ///
    /// # Safety
    /// As for [`Datatype::unpack`], and the typed bytes must be readable too.
    pub unsafe fn accumulate(
        &self,
        base: *mut u8,
        count: usize,
        offset: usize,
        packed: *const u8,
        len: usize,
    ) {
        // SAFETY: each piece lies within the range, and the buffer is filled before it is read.
        unsafe {
            if let Some((at, _)) = self.datatype.contiguous_span(count) {
                let typed = base.wrapping_offset(at).wrapping_add(offset);
                return self.combine_packed(packed, typed, typed, len);
            }
            let mut piece = Piece::uninit();
            let piece = piece.as_mut_ptr().cast();
            for (done, step) in self.pieces(len) {
                self.datatype.pack(base, count, offset + done, piece, step);
                self.combine_packed(packed.add(done), piece, piece, step);
                self.datatype.unpack(base, count, offset + done, piece, step);
            }
        }
    }

    unsafe fn combine_with_gaps(&self, a: *const u8, b: *const u8, out: *mut u8, count: usize) {
        let mut buffers = [Piece::uninit(); 2];
        let [left, right] = buffers.each_mut().map(|piece| piece.as_mut_ptr().cast::<u8>());
        for (offset, step) in self.pieces(self.datatype.size() * count) {
            // SAFETY: the piece lies within the stream, and the buffers are filled before they are read.
            unsafe {
                self.datatype.pack(a, count, offset, left, step);
                self.datatype.pack(b, count, offset, right, step);
                self.combine_packed(left, right, right, step);
                self.datatype.unpack(out, count, offset, right, step);
            }
        }
    }

    /// Cuts `bytes` into offsets and lengths that fit a [`Piece`] and split no operand.
    fn pieces(&self, bytes: usize) -> impl Iterator<Item = (usize, usize)> {
        let most = PIECE_BYTES - PIECE_BYTES % self.unit;
        (0..bytes).step_by(most).map(move |offset| (offset, most.min(bytes - offset)))
    }
}
