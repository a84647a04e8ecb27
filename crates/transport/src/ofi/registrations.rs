//! The user's memory, registered on a shard's rails.

use slab::Slab;

use super::endpoint::{Endpoint, MemoryRegion};
use super::pages::Pages;
use super::sys::{self, Pointer};
use super::tuning::Tuning;
use crate::fabric::Notice;
use crate::registration_cache::RegistrationCache;
use crate::remote::{MemoryKind, Registration, Span, Usage};
use crate::{Error, Result, fork_safety};

/// What the engine has registered. The provider hears of it only once a descriptor or a key is needed.
struct Handle {
    span: Span,
    usage: Usage,
    /// Its number in the cache.
    entry: Option<usize>,
    /// Whether peers have been given its key.
    is_exposed: bool,
}

pub struct Registrations {
    handles: Slab<Handle>,
    /// Each entry has a region on the first rail, and on as many of the others as took it.
    pub cache: RegistrationCache<Vec<MemoryRegion>>,
    /// How many windows, and how many messages, peers have keys for.
    pub exposed_windows: usize,
    pub exposed_messages: usize,
    /// Whether the provider hides what it registers from children, though the kernel has no need of that.
    pub must_show: bool,
    notice: Option<Notice>,
}

/// Whether a provider marks what it registers `MADV_DONTFORK`, as several do if the environment asks.
pub fn hides_memory(endpoint: &Endpoint) -> bool {
    // SAFETY: the page and the region are dropped here, the region first.
    unsafe { Pages::new(None, rustix::param::page_size()) }.is_ok_and(|page| {
        let span = Span { start: page.part(0, 1).start, len: 1, kind: MemoryKind::Host };
        fork_safety::show_to_children(span.start, span.len);
        // SAFETY: as above.
        let region = unsafe { endpoint.register(span, sys::REMOTE_READ) };
        region.is_ok() && fork_safety::is_hidden_from_children(span.start)
    })
}

/// # Safety
/// As for [`Endpoint::register`].
unsafe fn register_on(rails: &[Endpoint], span: Span, usage: Usage) -> Result<Vec<MemoryRegion>> {
    // SAFETY: the caller's promise is the same.
    let register = |rail: &Endpoint| unsafe {
        match usage {
            // verbs takes `FI_WRITE` to need writable pages, and can do without it.
            Usage::Source => rail
                .register(span, sys::WRITE | sys::REMOTE_READ)
                .or_else(|why| rail.register(span, sys::REMOTE_READ).map_err(|_| why)),
            Usage::Destination => rail.register(span, sys::READ | sys::REMOTE_WRITE),
            Usage::Window => {
                rail.register(span, sys::READ | sys::WRITE | sys::REMOTE_READ | sys::REMOTE_WRITE)
            }
        }
    };
    let mut regions = vec![register(&rails[0])?];
    // A window stays on one NIC, which makes all atomic operations on it, and is the only one that is always polled.
    regions
        .extend(rails[1..].iter().filter(|_| usage != Usage::Window).map_while(|rail| register(rail).ok()));
    Ok(regions)
}

impl Registrations {
    pub fn new(tuning: &Tuning, must_show: bool, notice: Notice) -> Self {
        let (bytes, entries) = tuning.cache;
        Self {
            handles: Slab::new(),
            cache: RegistrationCache::new(if tuning.may_register { bytes } else { 0 }, entries),
            exposed_windows: 0,
            exposed_messages: 0,
            must_show,
            notice: Some(notice),
        }
    }

    /// Says why memory is copied, unless that has been said.
    pub fn explain(&mut self, cause: impl FnOnce() -> String) {
        if let Some(notice) = self.notice.take() {
            notice(&format!(
                "{}. Long messages and windows go through Tutti's own buffers instead, which is slower.",
                cause()
            ));
        }
    }

    /// # Safety
    /// The bytes must stay valid until the handle is [removed](Registrations::remove).
    pub unsafe fn insert(&mut self, span: Span, usage: Usage) -> Registration {
        Registration(self.handles.insert(Handle { span, usage, entry: None, is_exposed: false }) as u64)
    }

    /// Registers a handle's memory with the provider, unless that has been done. Gives its number in the cache.
    pub fn resolve(&mut self, registration: Registration, rails: &[Endpoint]) -> Option<usize> {
        let Handle { span, usage, entry, .. } = &mut self.handles[registration.0 as usize];
        let (span, usage) = (*span, *usage);
        if entry.is_some() {
            return *entry;
        }
        let register = || {
            // SAFETY: operations use a region only through a handle, whose memory is valid, and the cache gives out
            // none whose pages have changed. It is cleared before the rails are dropped.
            let regions = unsafe { register_on(rails, span, usage) };
            if self.must_show && span.kind == MemoryKind::Host {
                fork_safety::show_to_children(span.start, span.len);
            }
            regions
        };
        match self.cache.acquire(span, usage, register) {
            Ok(number) => Some(*entry.insert(number)),
            Err(Error(why)) => {
                self.explain(|| {
                    format!("libfabric cannot register some of the program's memory ({why}; see `ulimit -l`)")
                });
                None
            }
        }
    }

    /// The descriptors of a handle's memory, by rail, if the provider has it.
    pub fn descriptors(&self, registration: Registration) -> Option<impl ExactSizeIterator<Item = Pointer>> {
        let entry = self.handles[registration.0 as usize].entry?;
        Some(self.cache.get(entry).0.iter().map(|region| region.mem_desc))
    }

    /// Appends what to take off an address, and the key on each rail. That is nothing if the memory cannot be registered.
    pub fn write_key(&mut self, registration: Registration, rails: &[Endpoint], key: &mut Vec<u8>) {
        let Some(entry) = self.resolve(registration, rails) else { return };
        let (regions, span) = self.cache.get(entry);
        let base = if rails[0].uses_addresses() { 0 } else { span.start as u64 };
        key.extend(
            [base].into_iter().chain(regions.iter().map(|region| region.key)).flat_map(u64::to_le_bytes),
        );
        let handle = &mut self.handles[registration.0 as usize];
        if !std::mem::replace(&mut handle.is_exposed, true) {
            let usage = handle.usage;
            *self.exposed(usage) += 1;
        }
    }

    fn exposed(&mut self, usage: Usage) -> &mut usize {
        if usage == Usage::Window { &mut self.exposed_windows } else { &mut self.exposed_messages }
    }

    pub fn remove(&mut self, registration: Registration) {
        let Handle { usage, entry, is_exposed, .. } = self.handles.remove(registration.0 as usize);
        *self.exposed(usage) -= usize::from(is_exposed);
        entry.inspect(|&entry| self.cache.release(entry));
    }
}
