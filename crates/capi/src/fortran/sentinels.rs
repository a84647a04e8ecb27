//! The addresses that stand for constants such as `MPI_IN_PLACE`.
//!
//! Each is a common block or a module's variable. The program usually has its own, which takes the place of the
//! library's. But Fortran code that is loaded later with `RTLD_LOCAL` keeps its own copy to itself, so the blocks are
//! looked for in each object that calls, as well as in the whole process.

use std::collections::BTreeSet;
use std::ffi::{CString, c_void};
use std::sync::Mutex;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tutti_os::sync::lock;

use super::bindings::SENTINELS;
use crate::abi::Word;

const SLOTS: usize = 4096;
/// The bits of an entry that hold the address. Above them is the sentinel's place in the table.
const ADDRESS_BITS: u32 = 56;

/// A hash set with linear probing, in which 0 is a vacancy. It is never more than half full.
static KNOWN: [AtomicI64; SLOTS] = [const { AtomicI64::new(0) }; _];

#[inline(always)]
fn first_slot(address: Word) -> usize {
    (address as usize >> 2) % SLOTS
}

/// The slot that holds `address`, or the vacancy where it would be, and what is in it.
#[inline(always)]
fn probe(address: Word) -> (usize, Word) {
    let mut slot = first_slot(address);
    loop {
        let entry = KNOWN[slot].load(Relaxed);
        if entry == 0 || entry % (1 << ADDRESS_BITS) == address {
            return (slot, entry);
        }
        // Sentinels lie side by side, so a long step leaves their run at once.
        slot = (slot + 389) % SLOTS;
    }
}

/// C's constant if `address` is a sentinel, and otherwise `address`.
#[inline(always)]
pub(super) fn translate(address: Word) -> Word {
    match probe(address).1 {
        0 => address,
        entry => SENTINELS[(entry >> ADDRESS_BITS) as usize].value.get(),
    }
}

/// The pages of code that called last, each in the slot that its number picks.
static RECENT: [AtomicI64; 256] = [const { AtomicI64::new(0) }; _];
const PAGE_BITS: u32 = 12;

/// Whether the sentinels that the code at `caller` uses are certainly known.
#[inline(always)]
pub(super) fn are_known(caller: Word) -> bool {
    let page = caller >> PAGE_BITS;
    RECENT[usize::from(page as u8)].load(Acquire) == page
}

/// Makes them known.
#[cold]
#[inline(never)]
pub(super) fn learn(caller: Word) {
    static PAGES: Mutex<BTreeSet<Word>> = Mutex::new(BTreeSet::new());

    let page = caller >> PAGE_BITS;
    if !lock(&PAGES).contains(&page) {
        learn_object(caller);
        lock(&PAGES).insert(page);
    }
    RECENT[usize::from(page as u8)].store(page, Release);
}

/// Finds the sentinels of the object that `caller` lies in, unless it has been seen.
fn learn_object(caller: Word) {
    static SEEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());

    // SAFETY: the structure is plain data, and `dladdr` takes any address.
    let object = unsafe {
        let mut object: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(caller as *const c_void, &mut object);
        object
    };
    if lock(&SEEN).contains(&(object.dli_fbase as usize)) {
        return;
    }
    // The loader has a lock of its own, which a constructor that calls MPI holds. So it is asked with ours free.
    let mut found = look_in(libc::RTLD_DEFAULT);
    if !object.dli_fname.is_null() {
        // SAFETY: the name is a C string, and nothing is loaded. The object stays open, so that its addresses are
        // never given to a buffer.
        let own = unsafe { libc::dlopen(object.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        found.extend(if own.is_null() { Vec::new() } else { look_in(own) });
    }
    // SAFETY: it has no preconditions. The program is not to hear of the names that were missing.
    unsafe { libc::dlerror() };

    let mut seen = lock(&SEEN);
    let mut used = KNOWN.iter().filter(|slot| slot.load(Relaxed) != 0).count();
    for (address, sentinel) in found {
        if let (slot, 0) = probe(address) {
            used += 1;
            assert!(used <= SLOTS / 2, "too many libraries have copies of MPI's common blocks");
            KNOWN[slot].store(address | (sentinel as Word) << ADDRESS_BITS, Relaxed);
        }
    }
    seen.push(object.dli_fbase as usize);
}

/// The address and the place in the table of each sentinel that `scope` has.
fn look_in(scope: *mut c_void) -> Vec<(Word, usize)> {
    let find = |place: &str| {
        let (symbol, offset) = place.split_once('+')?;
        let symbol = CString::new(symbol).ok()?;
        // SAFETY: the scope is one of the loader's handles, and the name is a C string.
        let address = unsafe { libc::dlsym(scope, symbol.as_ptr()) } as Word;
        (address != 0).then_some(address + offset.parse::<Word>().ok()?)
    };
    let places = SENTINELS
        .iter()
        .enumerate()
        .flat_map(|(index, it)| it.places.split(' ').map(move |place| (place, index)));
    places.filter_map(|(place, index)| Some((find(place)?, index))).collect()
}
