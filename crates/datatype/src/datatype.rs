//! The datatype handle, and the questions that it answers in constant time.

use std::cell::UnsafeCell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::bounds::Bounds;
use crate::construct::Recipe;
use crate::error::narrow;
use crate::layout::{Layout, MAX_RECURSION};
use crate::signature::Signature;
use crate::{Predefined, Result};

/// All ones, until [`withhold_direct_spans`] clears it.
static DIRECT_MASK: AtomicUsize = AtomicUsize::new(usize::MAX);

/// From now on no data has a [`Datatype::direct_span`], since any buffer may be on a GPU.
pub fn withhold_direct_spans() {
    DIRECT_MASK.store(0, Relaxed);
}

/// An immutable description of data in memory. Two are equal when they are the same object.
pub struct Datatype(NonNull<Inner>);

/// Either a static, for a named type, or the contents of an [`Arc`].
pub(crate) struct Inner {
    pub named: Option<Predefined>,
    /// The greatest count of items that form one run of bytes.
    dense_up_to: usize,
    /// The same, or zero under AddressSanitizer. It is written only before the type is first used.
    direct_up_to: UnsafeCell<usize>,
    extent: isize,
    pub layout: Layout,
    pub bounds: Bounds,
    pub signature: Signature,
    pub recipe: Recipe,
}

impl Inner {
    pub const fn named(which: Predefined) -> Self {
        let mut inner =
            Self::new(Layout::named(which), Bounds::named(which), Signature::named(which), Recipe::NAMED);
        inner.named = Some(which);
        inner
    }

    #[inline]
    pub const fn new(layout: Layout, bounds: Bounds, signature: Signature, recipe: Recipe) -> Self {
        let extent = bounds.extent();
        let dense_up_to = match layout.size {
            0 => usize::MAX,
            _ if !layout.is_dense() => 0,
            size if size as isize == extent => usize::MAX,
            _ => 1,
        };
        let direct_up_to = UnsafeCell::new(dense_up_to);
        Self { named: None, dense_up_to, direct_up_to, extent, layout, bounds, signature, recipe }
    }

    /// Takes away the type's [`Datatype::direct_span`], if it has any data.
    ///
    /// # Safety
    /// Nothing else may be using the type.
    pub unsafe fn forbid_direct_access(&self) {
        if self.layout.size != 0 {
            // SAFETY: the caller promises that nothing reads it meanwhile.
            unsafe { self.direct_up_to.get().write(0) };
        }
    }
}

// SAFETY: its one mutable field is written only before the type is shared.
unsafe impl Sync for Inner {}

// SAFETY: a `Datatype` is a `&'static Inner` or an `Arc<Inner>`, and `Inner` is plain immutable data.
unsafe impl Send for Datatype {}
// SAFETY: as for `Send`.
unsafe impl Sync for Datatype {}

impl Datatype {
    pub(crate) const fn from_static(inner: &'static Inner) -> Self {
        Self(NonNull::from_ref(inner))
    }

    #[inline]
    pub(crate) fn from_inner(inner: Inner) -> Self {
        if crate::sanitizer::is_present() {
            // SAFETY: this function owns the type.
            unsafe { inner.forbid_direct_access() };
        }
        Self(NonNull::new(Arc::into_raw(Arc::new(inner)).cast_mut()).expect("an Arc is never null"))
    }

    #[inline]
    pub(crate) fn inner(&self) -> &Inner {
        // SAFETY: the pointer is to a static, or this handle holds one of its `Arc`'s references.
        unsafe { self.0.as_ref() }
    }

    /// The datatype of one predefined value.
    #[inline]
    pub const fn predefined(which: Predefined) -> &'static Self {
        which.datatype()
    }

    /// `MPI_BYTE`.
    #[inline]
    pub const fn byte() -> &'static Self {
        Predefined::Byte.datatype()
    }

    /// Which predefined type this is, unless it came from a constructor.
    #[inline]
    pub fn as_predefined(&self) -> Option<Predefined> {
        self.inner().named
    }

    /// A number that clones share, and that no other live datatype has.
    #[inline]
    pub fn id(&self) -> usize {
        self.0.addr().get()
    }

    /// Bytes of data in one item.
    #[inline]
    pub fn size(&self) -> usize {
        self.inner().layout.size
    }

    /// The lower bound.
    #[inline]
    pub fn lb(&self) -> isize {
        self.inner().bounds.lower.at
    }

    /// The upper bound.
    #[inline]
    pub fn ub(&self) -> isize {
        self.inner().bounds.upper.at
    }

    /// Bytes from one item of an array to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.inner().extent
    }

    /// The offset of the lowest byte of data.
    #[inline]
    pub fn true_lb(&self) -> isize {
        self.inner().bounds.data().0
    }

    /// Bytes from the lowest byte of data to just past the highest.
    #[inline]
    pub fn true_extent(&self) -> isize {
        let (low, high) = self.inner().bounds.data();
        high - low
    }

    /// How many constructors, one within the other, lie between this type and a predefined one.
    pub fn nesting(&self) -> usize {
        self.inner().recipe.nesting
    }

    /// The strictest alignment among the elements.
    pub fn alignment(&self) -> usize {
        self.inner().bounds.alignment
    }

    /// The offset and length of `count` items, if their packed stream lies in memory as it is.
    ///
    /// The length wraps for a count that [`packed_size`](Self::packed_size) rejects.
    #[inline]
    pub fn contiguous_span(&self, count: usize) -> Option<(isize, usize)> {
        let inner = self.inner();
        (count <= inner.dense_up_to).then(|| (inner.layout.offset, inner.layout.size.wrapping_mul(count)))
    }

    /// The [`contiguous_span`](Self::contiguous_span) of a user's buffer, for code that would then move the bytes by
    /// other means than [`pack`](Self::pack) and [`unpack`](Self::unpack). See [`sanitizer`](crate::sanitizer)
    /// and [`withhold_direct_spans`].
    #[inline]
    pub fn direct_span(&self, count: usize) -> Option<(isize, usize)> {
        let inner = self.inner();
        // SAFETY: the field is not written once the type is in use.
        let most = unsafe { inner.direct_up_to.get().read() } & DIRECT_MASK.load(Relaxed);
        (count <= most).then(|| (inner.layout.offset, inner.layout.size.wrapping_mul(count)))
    }

    /// Bytes of data in `count` items.
    #[inline]
    pub fn packed_size(&self, count: usize) -> Result<usize> {
        match self.size().checked_mul(count) {
            Some(bytes) if isize::try_from(bytes).is_ok() => Ok(bytes),
            _ => Err(crate::Error::overflow()),
        }
    }

    /// The offset and length of the least range of memory that holds all the data of `count` items.
    pub fn span(&self, count: usize) -> Result<(isize, usize)> {
        if self.packed_size(count)? == 0 {
            return Ok((0, 0));
        }
        let last = (count as i128 - 1) * self.extent() as i128;
        let low = self.true_lb() as i128 + last.min(0);
        let length = self.true_extent() as i128 + last.abs();
        narrow(low + length)?;
        Ok((narrow(low)?, narrow(length)? as usize))
    }
}

impl Clone for Datatype {
    #[inline]
    fn clone(&self) -> Self {
        if self.inner().named.is_none() {
            // SAFETY: an unnamed type came from `Arc::into_raw`, and `self` keeps it alive.
            unsafe { Arc::increment_strong_count(self.0.as_ptr()) };
        }
        Self(self.0)
    }
}

impl Drop for Datatype {
    #[inline]
    fn drop(&mut self) {
        if self.inner().named.is_none() {
            // SAFETY: an unnamed type came from `Arc::into_raw`, and this gives up the reference of `self`.
            release(unsafe { Arc::from_raw(self.0.as_ptr()) });
        }
    }
}

/// Gives up a reference. Deeply nested types are dropped in a loop, since dropping each within its parent would
/// overflow the stack.
#[inline(never)]
fn release(inner: Arc<Inner>) {
    if inner.recipe.nesting <= MAX_RECURSION as usize {
        return;
    }
    let (mut next, mut members) = (Some(inner), Vec::new());
    while let Some(reference) = next {
        if let Some(Inner { signature, recipe, .. }) = Arc::into_inner(reference) {
            let derived =
                signature.into_members().chain(recipe.types).filter(|it| it.inner().named.is_none());
            // SAFETY: an unnamed type came from `Arc::into_raw`, and the handle's reference passes to the `Arc`.
            members.extend(derived.map(|it| unsafe { Arc::from_raw(ManuallyDrop::new(it).0.as_ptr()) }));
        }
        next = members.pop();
    }
}

impl PartialEq for Datatype {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Datatype {}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_predefined() {
            Some(which) => f.write_str(which.name()),
            None => write!(f, "{:?}(size {}, extent {})", self.combiner(), self.size(), self.extent()),
        }
    }
}
