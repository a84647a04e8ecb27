//! Keeping memory registered between messages, for as long as it has the same pages.

use slab::Slab;

use crate::memory_monitor::{MemoryMonitor, Watch};
use crate::remote::{MemoryKind, Span, Usage};

struct Entry<H> {
    handle: H,
    span: Span,
    usage: Usage,
    /// Without one, it ends with its only use.
    watch: Option<Watch>,
    users: u32,
    last_use: u64,
}

/// One shard's registrations. Dropping a handle `H` must deregister its memory.
pub struct RegistrationCache<H> {
    entries: Slab<Entry<H>>,
    monitor: Option<&'static MemoryMonitor>,
    /// The most bytes, and the most entries, to keep while they are not in use.
    limits: (usize, usize),
    idle: (usize, usize),
    uses: u64,
    changes_seen: u64,
}

impl<H> RegistrationCache<H> {
    /// A cache that keeps at most `bytes` in `entries` that are not in use.
    pub fn new(bytes: usize, entries: usize) -> Self {
        let monitor = (bytes > 0).then(MemoryMonitor::get).flatten();
        Self {
            entries: Slab::new(),
            monitor,
            limits: (bytes, entries),
            idle: (0, 0),
            uses: 0,
            changes_seen: 0,
        }
    }

    /// Whether it can keep anything.
    pub fn is_on(&self) -> bool {
        self.monitor.is_some()
    }

    /// The number of an entry that covers `span`. If there is none, `register` is called, and if that fails, once more
    /// with the cache emptied. Windows and device memory are not kept.
    pub fn acquire<E>(
        &mut self,
        span: Span,
        usage: Usage,
        mut register: impl FnMut() -> Result<H, E>,
    ) -> Result<usize, E> {
        let monitor = self.monitor.filter(|_| span.kind == MemoryKind::Host && usage != Usage::Window);
        let bytes = span.start.addr()..span.start.addr() + span.len;
        let is_current = monitor.is_some_and(MemoryMonitor::is_current);
        self.drop_stale();
        let suits = |Entry { span: own, usage: own_usage, watch, .. }: &Entry<H>| {
            let covers = own.start.addr() <= bytes.start && bytes.end <= own.start.addr() + own.len;
            is_current && covers && *own_usage == usage && watch.as_ref().is_some_and(Watch::is_intact)
        };
        if let Some((number, entry)) = self.entries.iter_mut().find(|(_, entry)| suits(entry)) {
            if entry.users == 0 {
                self.idle = (self.idle.0 - entry.span.len, self.idle.1 - 1);
            }
            entry.users += 1;
            return Ok(number);
        }
        let watch = monitor.and_then(|monitor| monitor.watch(bytes));
        let handle = match register() {
            Err(_) if self.idle.1 > 0 => {
                self.drop_idle(|_| true);
                register()
            }
            registered => registered,
        }?;
        Ok(self.entries.insert(Entry { handle, span, usage, watch, users: 1, last_use: 0 }))
    }

    /// An entry that is in use, and all that it covers.
    pub fn get(&self, number: usize) -> (&H, Span) {
        (&self.entries[number].handle, self.entries[number].span)
    }

    /// Undoes [`RegistrationCache::acquire`].
    pub fn release(&mut self, number: usize) {
        let entry = &mut self.entries[number];
        self.uses += 1;
        (entry.users, entry.last_use) = (entry.users - 1, self.uses);
        if entry.users > 0 {
            return;
        }
        if entry.span.len > self.limits.0 || !entry.watch.as_ref().is_some_and(Watch::is_intact) {
            self.entries.remove(number);
            return;
        }
        self.idle = (self.idle.0 + entry.span.len, self.idle.1 + 1);
        while self.idle.0 > self.limits.0 || self.idle.1 > self.limits.1 {
            let oldest = self.entries.iter().filter(|(_, it)| it.users == 0).map(|(_, it)| it.last_use).min();
            self.drop_idle(|entry| Some(entry.last_use) == oldest);
        }
    }

    /// Lets go of pages that the program has given back, and that a card would keep pinned.
    pub fn drop_stale(&mut self) {
        let changes = self.monitor.map_or(0, MemoryMonitor::changes);
        if std::mem::replace(&mut self.changes_seen, changes) != changes {
            self.drop_idle(|entry| !entry.watch.as_ref().is_some_and(Watch::is_intact));
        }
    }

    fn drop_idle(&mut self, picks: impl Fn(&Entry<H>) -> bool) {
        self.entries.retain(|_, entry| {
            let goes = entry.users == 0 && picks(entry);
            if goes {
                self.idle = (self.idle.0 - entry.span.len, self.idle.1 - 1);
            }
            !goes
        });
    }

    /// Drops every entry, even those in use.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.idle = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    /// Uses a range once, on a card that holds two registrations. Returns whether it had to be registered.
    fn misses(cache: &mut RegistrationCache<Rc<()>>, card: &Rc<()>, bytes: &mut [u8], usage: Usage) -> bool {
        let (span, mut missed) =
            (Span { start: bytes.as_mut_ptr(), len: bytes.len(), kind: MemoryKind::Host }, false);
        let register = || {
            missed = true;
            if Rc::strong_count(card) > 2 { Err(()) } else { Ok(Rc::clone(card)) }
        };
        let number = cache.acquire(span, usage, register).unwrap();
        cache.release(number);
        missed
    }

    #[test]
    fn the_oldest_go_when_the_cache_or_the_card_is_full() {
        let (card, mut memory, mut cache) = (Rc::new(()), vec![1; 1000], RegistrationCache::new(250, 8));
        if cache.is_on() {
            // A miss is always safe, and another test's `munmap` may cause one, so only what is kept is checked.
            let mut keeps = |range: std::ops::Range<usize>, usage| {
                assert!(misses(&mut cache, &card, &mut memory[range], usage));
                cache.entries.iter().map(|(_, entry)| entry.span.len).sum::<usize>()
            };
            assert_eq!(keeps(0..100, Usage::Source), 100);
            assert_eq!(keeps(0..300, Usage::Source), 100);
            assert_eq!(keeps(0..50, Usage::Window), 100);
            assert_eq!(keeps(0..60, Usage::Destination), 160);
            assert_eq!(keeps(50..170, Usage::Source), 120);
            assert_eq!(keeps(500..700, Usage::Source), 200);
            assert_eq!(Rc::strong_count(&card), 2);
        }
    }
}
