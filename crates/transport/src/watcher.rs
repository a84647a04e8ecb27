//! Watches a shard's network from the I/O thread, but only while nobody polls it.
//!
//! An alarm on the network's descriptor goes off once. It rings the doorbell, and wakes the progress thread if
//! the user is away. It is set again by a thread that goes to sleep, by the progress thread when that is done, or
//! when a timer finds that polling has stopped. So a rank that polls pays for a rare tick, not for each packet.
//!
//! The kernel still calls an alarm that has gone off for each packet, under a lock. So while polling goes on, the
//! descriptor is taken out of the alarm's set altogether.

use std::io;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;
use tutti_os::sync::lock;

/// The pause between ticks doubles from the first of these to the second, for as long as polling goes on, or an
/// alert goes unanswered.
const SHORTEST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(8);
/// The sources are detached once the pause is this long. To attach one again, the kernel goes through all its sockets.
const DETACH_AT: Duration = Duration::from_millis(2);
const ONCE: EventFlags = EventFlags::IN.union(EventFlags::ONESHOT);

/// The timeout of an `epoll_wait` that only looks.
pub const AT_ONCE: Option<&Timespec> = Some(&Timespec { tv_sec: 0, tv_nsec: 0 });

/// A timer that goes off once each time it is set.
pub struct Timer(Arc<OwnedFd>);

impl Timer {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Ok(Self(Arc::new(rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?)))
    }

    /// A descriptor that is readable from when it goes off until it is set again.
    pub fn descriptor(&self) -> Arc<OwnedFd> {
        Arc::clone(&self.0)
    }

    /// Has `reactor` run `handler` whenever it goes off.
    pub fn watch(&self, reactor: &Reactor, handler: impl Fn() + Send + 'static) -> io::Result<()> {
        reactor.watch(self.descriptor(), move |_, timer| {
            if rustix::io::read(timer, &mut [0; 8]).is_ok() {
                handler();
            }
            ControlFlow::Continue(())
        })
    }

    /// Replaces any earlier setting. A `delay` of zero stops the timer.
    pub fn set(&self, delay: Duration) {
        let it_value = Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos().into() };
        let time = Itimerspec { it_interval: Timespec::default(), it_value };
        // It fails only for a time that is out of range.
        let _ = rustix::time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &time);
    }
}

struct Watch {
    armed: bool,
    /// How many of the sources, from the first, are in the alarm's set.
    attached: usize,
    /// The count of polls when it was last looked at.
    seen: u32,
    pause: Duration,
}

/// One shard's watch.
pub struct Watcher {
    bell: Bell,
    sources: Vec<Arc<OwnedFd>>,
    alarm: Arc<OwnedFd>,
    timer: Timer,
    /// Whether a source is readable only after a call that needs the shard's lock, which the I/O thread cannot make.
    needs_shard_to_arm: bool,
    watch: Mutex<Watch>,
    polls: AtomicU32,
    alerted: AtomicBool,
    progress_requested: AtomicBool,
}

impl Watcher {
    /// Watches `source`, which is readable whenever a poll has work.
    pub fn start(source: Arc<OwnedFd>, bell: Bell, reactor: &Reactor) -> io::Result<Arc<Self>> {
        Self::start_with(vec![source], false, bell, reactor)
    }

    /// As [`Watcher::start`]. If a source `needs_shard_to_arm`, a timer that finds that polling has stopped leaves
    /// the alarm to the progress thread.
    pub fn start_with(
        sources: Vec<Arc<OwnedFd>>,
        needs_shard_to_arm: bool,
        bell: Bell,
        reactor: &Reactor,
    ) -> io::Result<Arc<Self>> {
        let alarm = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        for source in &sources {
            epoll::add(&alarm, source, EventData::new_u64(0), ONCE)?;
        }
        let watcher = Arc::new(Self {
            bell,
            watch: Mutex::new(Watch { armed: true, attached: sources.len(), seen: 0, pause: SHORTEST_PAUSE }),
            sources,
            alarm: Arc::clone(&alarm),
            timer: Timer::new()?,
            needs_shard_to_arm,
            polls: AtomicU32::new(0),
            alerted: AtomicBool::new(false),
            progress_requested: AtomicBool::new(false),
        });
        let (ticking, alarmed) = (Arc::clone(&watcher), Arc::clone(&watcher));
        watcher.timer.watch(reactor, move || ticking.tick())?;
        reactor.watch(alarm, move |_, alarm| {
            if epoll::wait(alarm, &mut [MaybeUninit::uninit()], AT_ONCE)
                .is_ok_and(|(fired, _)| fired.len() == 1)
            {
                lock(&alarmed.watch).armed = false;
                alarmed.alert();
            }
            ControlFlow::Continue(())
        })?;
        Ok(watcher)
    }

    /// Counts a poll. Returns whether there has been an alert since the last.
    #[inline]
    pub fn note_poll(&self) -> bool {
        self.polls.store(self.polls.load(Relaxed).wrapping_add(1), Relaxed);
        self.alerted.load(Relaxed) && self.alerted.swap(false, SeqCst)
    }

    /// How many polls there have been. It wraps.
    pub fn polls(&self) -> u32 {
        self.polls.load(Relaxed)
    }

    /// Sees to it that some thread polls soon.
    pub fn alert(&self) {
        let is_unanswered = self.alerted.swap(true, SeqCst);
        let mut watch = lock(&self.watch);
        let polls = self.polls.load(Relaxed);
        let away = std::mem::replace(&mut watch.seen, polls) == polls && !self.bell.is_waiting();
        // The progress thread cannot answer while the user's is in a long call, and each try takes time from that.
        watch.pause = if is_unanswered { LONGEST_PAUSE.min(2 * watch.pause) } else { SHORTEST_PAUSE };
        self.timer.set(watch.pause);
        drop(watch);
        self.bell.ring();
        if away {
            self.progress_requested.store(true, SeqCst);
            self.bell.request_progress();
        }
    }

    /// Sets the alarm.
    pub fn arm(&self) {
        let mut watch = lock(&self.watch);
        watch.seen = self.polls.load(Relaxed);
        if watch.armed {
            return;
        }
        let (attached, detached) = self.sources.split_at(watch.attached);
        // Changing an entry that exists allocates nothing, and so cannot fail.
        attached
            .iter()
            .for_each(|source| _ = epoll::modify(&self.alarm, source, EventData::new_u64(0), ONCE));
        let attach =
            |source: &&Arc<OwnedFd>| epoll::add(&self.alarm, source, EventData::new_u64(0), ONCE).is_ok();
        watch.attached += detached.iter().take_while(attach).count();
        watch.armed = watch.attached == self.sources.len();
        if !watch.armed {
            // The kernel is short of memory or of watches. Until it has them, each tick is an alert.
            self.alerted.store(true, SeqCst);
            self.timer.set(SHORTEST_PAUSE);
        }
    }

    /// Whether the progress thread has been woken since this was last asked. Then the user is probably still
    /// away, and the alarm should be set as soon as the service is over.
    pub fn take_progress_request(&self) -> bool {
        self.progress_requested.load(Relaxed) && self.progress_requested.swap(false, SeqCst)
    }

    fn tick(&self) {
        let mut watch = lock(&self.watch);
        let polls = self.polls.load(Relaxed);
        if std::mem::replace(&mut watch.seen, polls) != polls {
            watch.pause = LONGEST_PAUSE.min(2 * watch.pause);
            if watch.pause >= DETACH_AT && !watch.armed {
                let attached = &self.sources[..std::mem::take(&mut watch.attached)];
                attached.iter().for_each(|source| _ = epoll::delete(&self.alarm, source));
            }
            return self.timer.set(watch.pause);
        }
        let needs_shard = self.needs_shard_to_arm && !watch.armed;
        drop(watch);
        if needs_shard || self.alerted.load(SeqCst) { self.alert() } else { self.arm() }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use rustix::event::{EventfdFlags, eventfd};

    use super::*;

    fn eventually(mut is_so: impl FnMut() -> bool) {
        let start = Instant::now();
        while !is_so() {
            assert!(start.elapsed() < Duration::from_secs(60));
            std::thread::yield_now();
        }
    }

    #[test]
    fn a_source_is_detached_while_polling_goes_on_and_watched_again_once_it_stops() {
        let (reactor, source) =
            (Reactor::start().unwrap(), Arc::new(eventfd(0, EventfdFlags::CLOEXEC).unwrap()));
        let watcher = Watcher::start(Arc::clone(&source), Bell::private(), &reactor).unwrap();
        for _ in 0..3 {
            rustix::io::write(&source, &1_u64.to_ne_bytes()).unwrap();
            eventually(|| watcher.alerted.load(SeqCst));
            // The ticks are made here, since this thread could lose its core between two of the timer's.
            eventually(|| {
                watcher.note_poll();
                watcher.tick();
                lock(&watcher.watch).attached == 0
            });
            rustix::io::read(&source, &mut [0; 8]).unwrap();
            eventually(|| {
                if watcher.alerted.load(SeqCst) {
                    watcher.note_poll();
                }
                matches!(*lock(&watcher.watch), Watch { armed: true, attached: 1, .. })
            });
        }
        reactor.stop();
    }
}
