//! A table of objects by id, which is read without a lock.
//!
//! An entry counts its users: the table while the handle is live, and each [`Hold`]. The last one drops the object.
//! The entry's memory is then kept for another object, so a thread that has just read a slot may always touch the count.

use std::collections::VecDeque;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use tutti_os::sync::lock;

use super::{Hold, Object};
use crate::abi::{Abi, FIRST_DYNAMIC, ID_LIMIT, Kind, Word};

/// A freed id rests until this many others have been freed, so that a stale handle is noticed.
const QUARANTINE: usize = 4096;

/// An object in a table.
#[repr(C)]
pub(super) struct Entry<T> {
    pub object: ManuallyDrop<T>,
    pub id: u32,
    /// Its handle.
    pub word: Word,
    /// While this is 0, the other fields hold nothing.
    users: AtomicUsize,
}

/// The live objects of one kind.
pub struct Table<T> {
    /// Outgrown arrays are never freed, as a reader may still be in one. Together they are smaller than the last.
    slots: AtomicPtr<AtomicPtr<Entry<T>>>,
    len: AtomicUsize,
    /// By a hash of their handles: the predefined objects that were used last, and others that found their place empty.
    recent: [AtomicPtr<Entry<T>>; 256],
    ids: Mutex<Ids>,
    /// The entries that have no users.
    spare: Mutex<Vec<AtomicPtr<Entry<T>>>>,
    /// Every array that `slots` has been, so that a leak checker finds them.
    arrays: Mutex<Vec<AtomicPtr<AtomicPtr<Entry<T>>>>>,
}

struct Ids {
    unused: u32,
    freed: VecDeque<u32>,
}

impl<T: Object> Table<T> {
    /// An empty table.
    #[expect(clippy::new_without_default, reason = "a table is only ever a static")]
    pub const fn new() -> Self {
        Self {
            slots: AtomicPtr::new(ptr::dangling_mut()),
            len: AtomicUsize::new(0),
            recent: [const { AtomicPtr::new(ptr::null_mut()) }; _],
            ids: Mutex::new(Ids { unused: FIRST_DYNAMIC, freed: VecDeque::new() }),
            spare: Mutex::new(Vec::new()),
            arrays: Mutex::new(Vec::new()),
        }
    }

    #[inline(always)]
    fn slots(&self) -> &[AtomicPtr<Entry<T>>] {
        let len = self.len.load(Acquire);
        // SAFETY: an array is published before its length, arrays only grow, and none is freed.
        unsafe { std::slice::from_raw_parts(self.slots.load(Acquire), len) }
    }

    /// The object with this id. The reference is good for the length of a call that names it: see [`super::hold`].
    #[inline(always)]
    pub(super) fn get(&self, id: u32) -> Option<&'static Entry<T>> {
        // SAFETY: a slot is null or is a user of its entry.
        unsafe { self.slots().get(id as usize)?.load(Acquire).as_ref() }
    }

    /// Keeps the object with this id alive, even if another thread is freeing it just now.
    #[inline(always)]
    pub(super) fn hold(&self, id: u32) -> Option<Hold> {
        let entry = NonNull::new(self.slots().get(id as usize)?.load(Acquire))?;
        // SAFETY: an entry's memory is never freed, and its count is always initialised.
        let users = unsafe { &(*entry.as_ptr()).users };
        users.try_update(Acquire, Relaxed, |users| (users > 0).then_some(users + 1)).ok()?;
        // SAFETY: a user was added just now. If the entry has a new object by now, that is held in vain.
        Some(unsafe { Self::user(entry) })
    }

    /// # Safety
    /// The caller must own one of the entry's users, which passes to the result.
    #[inline(always)]
    unsafe fn user(entry: NonNull<Entry<T>>) -> Hold {
        // SAFETY: `release` takes such a pointer, and gives up that user.
        unsafe { Hold::new(entry.cast(), Self::release) }
    }

    /// # Safety
    /// As for [`Self::user`].
    #[inline]
    unsafe fn release(entry: NonNull<()>) {
        let entry = entry.cast::<Entry<T>>().as_ptr();
        // SAFETY: the entry has this user. If it was the last, nobody else refers to the object.
        unsafe {
            if (*entry).users.fetch_sub(1, AcqRel) == 1 {
                Self::recycle(entry);
            }
        }
    }

    /// # Safety
    /// The entry's last user must have just gone.
    #[cold]
    unsafe fn recycle(entry: *mut Entry<T>) {
        // SAFETY: the entry still has its object, which nobody refers to.
        unsafe { ManuallyDrop::drop(&mut (*entry).object) };
        lock(&T::table().spare).push(AtomicPtr::new(entry));
    }

    /// An entry with one user.
    fn entry(&self, id: u32, object: T) -> *mut Entry<T> {
        let new = || Box::into_raw(Box::new(MaybeUninit::<Entry<T>>::zeroed())).cast();
        let entry: *mut Entry<T> = lock(&self.spare).pop().map_or_else(new, AtomicPtr::into_inner);
        // SAFETY: the count is 0, so other threads touch nothing else until the store.
        unsafe {
            (&raw mut (*entry).object).write(ManuallyDrop::new(object));
            ((*entry).id, (*entry).word) = (id, T::KIND.word(id, Abi::current()));
            (*entry).users.store(1, Release);
        }
        entry
    }

    #[inline(always)]
    fn recent(&self, word: Word, abi: Abi) -> &AtomicPtr<Entry<T>> {
        let hash = match abi {
            Abi::Mpich if T::KIND == Kind::Datatype => word ^ (word >> 24),
            Abi::Mpich | Abi::Standard => word,
            Abi::OpenMpi => word >> 9,
        };
        &self.recent[usize::from(hash as u8)]
    }

    fn recent_of(&self, id: u32) -> &AtomicPtr<Entry<T>> {
        let abi = Abi::current();
        self.recent(T::KIND.word(id, abi), abi)
    }

    fn forget_recent(&self, id: u32, entry: NonNull<Entry<T>>) {
        let recent = self.recent_of(id);
        if recent.load(Relaxed) == entry.as_ptr() {
            recent.store(ptr::null_mut(), Release);
        }
    }

    /// The object with this handle, if a few instructions find it.
    #[inline(always)]
    pub(super) fn get_quickly(&self, word: Word, abi: Abi) -> Option<&'static Entry<T>> {
        let normal = T::KIND.normalise(word, abi);
        // SAFETY: as in `get`, since `remove` and `replace` clear this copy of the pointer too.
        match unsafe { self.recent(normal, abi).load(Acquire).as_ref() } {
            Some(entry) if entry.word == normal => Some(entry),
            _ => {
                std::hint::cold_path();
                self.get(T::KIND.dynamic_id(word, abi)?)
            }
        }
    }

    /// Lets [`get_quickly`](Self::get_quickly) find a predefined object.
    pub(super) fn remember(&self, entry: &'static Entry<T>) {
        self.recent(entry.word, Abi::current()).store(ptr::from_ref(entry).cast_mut(), Release);
    }

    /// Stores an object under `id`, unless one is there, or under a new id. Returns what is there then.
    pub(super) fn insert(&self, id: Option<u32>, object: T) -> &'static Entry<T> {
        let mut ids = lock(&self.ids);
        let id = id.unwrap_or_else(|| ids.take());
        if let Some(present) = self.get(id) {
            return present;
        }
        let old = self.slots();
        if id as usize >= old.len() {
            // Unloading the library would lose the arrays.
            tutti_runtime::stay_loaded();
            let copy = |index| {
                AtomicPtr::new(
                    old.get(index).map_or(ptr::null_mut(), |s: &AtomicPtr<Entry<T>>| s.load(Relaxed)),
                )
            };
            let new = (0..(id as usize + 1).next_power_of_two()).map(copy).collect::<Vec<_>>().leak();
            lock(&self.arrays).push(AtomicPtr::new(new.as_mut_ptr()));
            self.slots.store(new.as_mut_ptr(), Release);
            self.len.store(new.len(), Release);
        }
        let entry = self.entry(id, object);
        self.slots()[id as usize].store(entry, Release);
        let recent = self.recent_of(id);
        if id >= FIRST_DYNAMIC && recent.load(Relaxed).is_null() {
            recent.store(entry, Release);
        }
        // SAFETY: the entry was filled just now, and the slot is its user.
        unsafe { &*entry }
    }

    /// Puts another object in the place of a live one that is not predefined. Gives the table's hold on the old one.
    pub(super) fn replace(&self, id: u32, object: T) -> Option<Hold> {
        let _ids = lock(&self.ids);
        let old = NonNull::new(self.slots()[id as usize].swap(self.entry(id, object), AcqRel))?;
        self.forget_recent(id, old);
        // SAFETY: the slot was a user of the entry, and no longer is.
        Some(unsafe { Self::user(old) })
    }

    /// Makes an id name nothing. Gives the table's hold on its object.
    pub(super) fn remove(&self, id: u32) -> Option<Hold> {
        let mut ids = lock(&self.ids);
        let slot = self.slots().get(id as usize)?;
        let entry = NonNull::new(slot.load(Acquire))?;
        slot.store(ptr::null_mut(), Relaxed);
        if id >= FIRST_DYNAMIC {
            ids.freed.push_back(id);
        }
        self.forget_recent(id, entry);
        // SAFETY: the slot was a user of the entry, and no longer is.
        Some(unsafe { Self::user(entry) })
    }

    /// Shows `visit` every object with its id. None is freed meanwhile, so any thread may call this.
    pub(crate) fn each(&self, mut visit: impl FnMut(u32, &T)) {
        let _ids = lock(&self.ids);
        (0..self.end()).filter_map(|id| self.get(id)).for_each(|entry| visit(entry.id, &entry.object));
    }

    /// Makes every handle name nothing, for good. It takes no lock, so a forked child may call it.
    pub(crate) fn hide(&self) {
        self.len.store(0, Relaxed);
        self.recent.iter().for_each(|entry| entry.store(ptr::null_mut(), Relaxed));
    }

    /// Every id in use is below this.
    pub(crate) fn end(&self) -> u32 {
        self.len.load(Acquire) as u32
    }
}

impl Ids {
    fn take(&mut self) -> u32 {
        if self.freed.len() > QUARANTINE || self.unused == ID_LIMIT {
            return self
                .freed
                .pop_front()
                .expect("there are 2^26 objects of one kind: the program leaks handles");
        }
        self.unused += 1;
        self.unused - 1
    }
}
