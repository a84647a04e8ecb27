//! Atomic operations. Either the network carries out every one, or a processor does, at the origin or at the target. So
//! they are all atomic with respect to each other.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use tutti_engine::one_sided::{self, Atomic};
use tutti_engine::{Buf, Result};

use crate::memory::Location;
use crate::{Completion, Local, Pe, Target};

/// What is done to a word.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "they are named as the calls are")]
pub enum Update<T> {
    Fetch,
    /// A swap whose result is not wanted.
    Set(T),
    Swap(T),
    CompareSwap {
        expected: T,
        new: T,
    },
    Add(T),
    And(T),
    Or(T),
    Xor(T),
}

/// A word that can be updated. Signed and floating-point values go by their bits.
pub trait Operand: Copy + Default + Into<u64> {
    /// Carries out `update`, and gives the value before, unless that is not wanted.
    ///
    /// # Safety
    /// `word` must be valid and aligned.
    unsafe fn apply(word: *mut u8, update: Update<Self>) -> Self;
}

macro_rules! operands {
    ($($integer:ty, $atomic:ty;)*) => {$(
        impl Operand for $integer {
            #[inline(always)]
            unsafe fn apply(word: *mut u8, update: Update<Self>) -> Self {
                // SAFETY: the caller's promise is the same.
                let word = unsafe { <$atomic>::from_ptr(word.cast()) };
                match update {
                    Update::Fetch => word.load(Acquire),
                    Update::Set(value) => {
                        word.store(value, Release);
                        0
                    }
                    Update::Swap(value) => word.swap(value, SeqCst),
                    Update::CompareSwap { expected, new } => {
                        word.compare_exchange(expected, new, SeqCst, Acquire).unwrap_or_else(|found| found)
                    }
                    Update::Add(value) => word.fetch_add(value, SeqCst),
                    Update::And(value) => word.fetch_and(value, SeqCst),
                    Update::Or(value) => word.fetch_or(value, SeqCst),
                    Update::Xor(value) => word.fetch_xor(value, SeqCst),
                }
            }
        }
    )*};
}

operands! {
    u32, AtomicU32;
    u64, AtomicU64;
}

impl Pe {
    /// Carries out `update` here and now, if a few instructions find `target` in this process.
    #[inline(always)]
    pub fn update_mapped<T: Operand>(&self, target: Target, update: Update<T>) -> Option<T> {
        let is_for_cpu = |_: &_| target.address.is_multiple_of(size_of::<T>()) && !self.uses_network_atomics;
        let word = self.mapped(target, size_of::<T>()).filter(is_for_cpu)?;
        // SAFETY: it is mapped and aligned.
        Some(unsafe { T::apply(word, update) })
    }

    /// An atomic operation that gives nothing back.
    pub fn update<T: Operand>(&self, target: Target, update: Update<T>) -> Result<()> {
        match self.update_mapped(target, update) {
            Some(_) => Ok(()),
            None => self.update_in_full(target, update, None, Completion::Blocking),
        }
    }

    /// An atomic operation that gives the value before.
    pub fn fetch_update<T: Operand>(&self, target: Target, update: Update<T>) -> Result<T> {
        if let Some(before) = self.update_mapped(target, update) {
            return Ok(before);
        }
        let mut before = T::default();
        // SAFETY: a blocking operation is done with the value when it returns.
        let fetch = unsafe { Local::new(&raw mut before) };
        self.update_in_full(target, update, Some(fetch), Completion::Blocking)?;
        Ok(before)
    }

    /// An atomic operation that leaves the value before in `fetch`, by the next quiet.
    pub fn fetch_update_deferred<T: Operand>(
        &self,
        target: Target,
        update: Update<T>,
        fetch: Local,
    ) -> Result<()> {
        let result = fetch.require("fetch")?.cast::<T>();
        match self.update_mapped(target, update) {
            // SAFETY: the maker of `fetch` vouched for it.
            Some(before) => unsafe { result.write_unaligned(before) },
            None => self.update_in_full(target, update, Some(fetch), Completion::Deferred)?,
        }
        Ok(())
    }

    fn update_in_full<T: Operand>(
        &self,
        target: Target,
        update: Update<T>,
        fetch: Option<Local>,
        completion: Completion,
    ) -> Result<()> {
        let (rank, size) = (self.rank_of(target)?, size_of::<T>());
        let fetched = fetch.map_or(Ok(Buf::EMPTY), |fetch| fetch.bytes("fetch", size))?;
        let name = if let Update::Fetch = update { "source" } else { "dest" };
        let address = match self.locate_word(name, target.address, size, rank)? {
            Location::Remote(address) => address,
            Location::Mapped(_) if self.uses_network_atomics => self.memory.address_at(target.address, rank),
            Location::Mapped(word) => {
                // SAFETY: the word is mapped and aligned, and the result outlives its buffer.
                unsafe {
                    let before = T::apply(word, update);
                    fetched.copy_from(&Buf::bytes((&raw const before).cast(), size));
                }
                return Ok(());
            }
        };
        let atomic = match update {
            Update::Fetch => Atomic::Add(0),
            Update::Set(value) | Update::Swap(value) => Atomic::Swap(value.into()),
            Update::CompareSwap { expected, new } => {
                Atomic::CompareSwap { expected: expected.into(), new: new.into() }
            }
            Update::Add(value) => Atomic::Add(value.into()),
            Update::And(value) => Atomic::And(value.into()),
            Update::Or(value) => Atomic::Or(value.into()),
            Update::Xor(value) => Atomic::Xor(value.into()),
        };
        self.endpoint().atomic((rank, address, size), atomic, &fetched)?;
        match (completion, fetch) {
            (Completion::Deferred, _) => Ok(()),
            (Completion::Blocking, None) => self.push(rank),
            (Completion::Blocking, Some(_)) => {
                self.endpoint().flush(Some(rank), one_sided::Completion::Local)
            }
        }
    }
}
