//! Waiting for this PE's own symmetric variables to change, and testing whether they have.

use std::cmp::Ordering;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use tutti_engine::{Result, error};

use crate::{Local, Pe};

/// One of the `SHMEM_CMP_` constants.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Comparison(pub i32);

impl Comparison {
    /// `SHMEM_CMP_NE`.
    pub const NOT_EQUAL: Self = Self(1);

    /// The tests of `EQ`, `NE`, `GT`, `LE`, `LT` and `GE`.
    const TESTS: [fn(Ordering) -> bool; 6] = [
        Ordering::is_eq,
        Ordering::is_ne,
        Ordering::is_gt,
        Ordering::is_le,
        Ordering::is_lt,
        Ordering::is_ge,
    ];
}

/// What the variables are compared with.
#[derive(Clone, Copy)]
pub enum Expected {
    /// The low bits of this, for all of them.
    Same(u64),
    /// An array with a value for each.
    Each(Local),
}

/// Whether a call waits or tests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// It returns once the condition holds.
    Wait,
    /// It returns at once.
    Test,
}

/// A condition on each of an array of integers.
#[derive(Clone, Copy)]
pub struct Condition {
    /// Where the array is.
    pub address: usize,
    /// Its length.
    pub count: usize,
    /// The bytes in an element: 2, 4 or 8.
    pub size: usize,
    /// Whether they have a sign.
    pub signed: bool,
    /// Null, or a C `int` for each element, which is left out unless that is 0.
    pub status: Local,
    /// How each is compared.
    pub comparison: Comparison,
    /// With what.
    pub expected: Expected,
}

/// A [`Condition`] whose arguments have been checked.
struct Checked(Condition, fn(Ordering) -> bool);

impl Checked {
    /// The bits of an element, in a form whose order as an unsigned number is the element's own.
    #[inline]
    fn key(&self, bits: u64) -> u64 {
        (bits << (64 - 8 * self.0.size)) ^ (u64::from(self.0.signed) << 63)
    }

    /// # Safety
    /// `array` must be valid and aligned, and have an element at `index`.
    #[inline]
    unsafe fn load(&self, array: *mut u8, index: usize) -> u64 {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match self.0.size {
                2 => AtomicU16::from_ptr(array.cast::<u16>().add(index)).load(Acquire).into(),
                4 => AtomicU32::from_ptr(array.cast::<u32>().add(index)).load(Acquire).into(),
                _ => AtomicU64::from_ptr(array.cast::<u64>().add(index)).load(Acquire),
            }
        }
    }

    /// The value of the element at `index`, which is below the count, if it meets the condition.
    #[inline]
    fn met(&self, index: usize) -> Option<u64> {
        // SAFETY: the elements are symmetric and aligned, and the maker of the other array vouched for it.
        let (value, expected) = unsafe {
            let expected = match self.0.expected {
                Expected::Same(bits) => bits,
                Expected::Each(array) => self.load(array.pointer(), index),
            };
            (self.load(self.0.address as *mut u8, index), expected)
        };
        self.1(self.key(value).cmp(&self.key(expected))).then_some(value)
    }

    /// The inrandom_states that the status does not leave out, from `first` and round to it again.
    fn members(&self, first: usize) -> impl Iterator<Item = usize> + Clone {
        let status = self.0.status.pointer().cast::<i32>();
        // SAFETY: the maker of the status vouched for an entry for each element.
        let is_member = move |&index: &usize| status.is_null() || unsafe { status.add(index).read() } == 0;
        (first..self.0.count).chain(0..first).filter(is_member)
    }
}

impl Pe {
    #[inline]
    fn validate(&self, condition: Condition) -> Result<Checked> {
        let Condition { address, count, size, comparison: Comparison(code), .. } = condition;
        let test = Comparison::TESTS.get(code as usize);
        let test =
            test.ok_or_else(|| error!(Arg, "cmp is {code}, which is none of the SHMEM_CMP_ constants"))?;
        if count > 0 {
            self.locate_word("ivar", address, size, self.comm.rank())?;
            self.memory.locate("ivars", address, count.saturating_mul(size), self.comm.rank())?;
            if let Expected::Each(array) = condition.expected {
                array.require("cmp_values")?;
            }
        }
        Ok(Checked(condition, *test))
    }

    #[inline]
    fn look<T>(&self, mode: Mode, mut ready: impl FnMut() -> Option<T>) -> Result<Option<T>> {
        match mode {
            Mode::Wait => self.wait(ready).map(Some),
            Mode::Test => ready().map_or_else(|| self.idle().map(|()| None), |found| Ok(Some(found))),
        }
    }

    /// `shmem_wait_until` and `shmem_test`, for a condition on one element. Gives its value if it meets the condition.
    pub fn check_one(&self, condition: Condition, mode: Mode) -> Result<Option<u64>> {
        let checked = self.validate(Condition { count: 1, ..condition })?;
        self.look(mode, || checked.met(0))
    }

    /// `shmem_wait_until_all` and `shmem_test_all`.
    pub fn check_all(&self, condition: Condition, mode: Mode) -> Result<bool> {
        let checked = self.validate(condition)?;
        let mut open = checked.members(0).peekable();
        let all_met = || {
            while open.next_if(|&index| checked.met(index).is_some()).is_some() {}
            open.peek().is_none().then_some(())
        };
        Ok(self.look(mode, all_met)?.is_some())
    }

    /// `shmem_wait_until_any` and `shmem_test_any`. The search starts at random, so that every index gets its turn.
    pub fn check_any(&self, condition: Condition, mode: Mode) -> Result<Option<usize>> {
        let checked = self.validate(condition)?;
        let random = self.random_state.load(Relaxed).wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        self.random_state.store(random, Relaxed);
        let members = checked.members(((u128::from(random) * condition.count as u128) >> 32) as usize);
        if members.clone().next().is_none() {
            return Ok(None);
        }
        self.look(mode, || members.clone().find(|&index| checked.met(index).is_some()))
    }

    /// `shmem_wait_until_some` and `shmem_test_some`. Gives how many `inrandom_states` it has written.
    pub fn check_some(&self, condition: Condition, inrandom_states: Local, mode: Mode) -> Result<usize> {
        let checked = self.validate(condition)?;
        if checked.members(0).next().is_none() {
            return Ok(0);
        }
        let inrandom_states = inrandom_states.require("inrandom_states")?.cast::<usize>();
        let gather = || {
            let met = checked.members(0).filter(|&index| checked.met(index).is_some());
            // SAFETY: the maker of `inrandom_states` vouched for room for all of them.
            let count = met
                .enumerate()
                .map(|(place, index)| unsafe { inrandom_states.add(place).write(index) })
                .count();
            (count > 0).then_some(count)
        };
        Ok(self.look(mode, gather)?.unwrap_or(0))
    }

    /// `shmem_signal_fetch`. Programs call it in a loop, so it makes progress.
    pub fn fetch_signal(&self, address: usize) -> Result<u64> {
        self.locate_word("sig_addr", address, size_of::<u64>(), self.comm.rank())?;
        self.idle()?;
        // SAFETY: the word is symmetric and aligned.
        Ok(unsafe { AtomicU64::from_ptr(address as *mut u64) }.load(Acquire))
    }
}
