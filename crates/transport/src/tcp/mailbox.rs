//! What one shard shares with the I/O thread.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicI32;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::epoll;
use tutti_os::auth::Privacy;
use tutti_os::doorbell::Bell;
use tutti_os::noise::Decryptor;
use tutti_os::reactor::Reactor;
use tutti_os::sync::lock;

use super::encrypted;
use super::link::Link;
use crate::burst::Deadline;
use crate::watcher::{Timer, Watcher};
use crate::{Error, PeerId};

/// How long gathered frames may wait for the next poll before the I/O thread writes them.
const LONGEST_HOLD: Duration = Duration::from_micros(100);

/// What the I/O thread has to tell a shard.
pub enum News {
    Linked(Arc<Link>, Option<Decryptor>),
    /// No connection could be made.
    Unreachable(PeerId, Error),
    /// The peer's host has stopped answering.
    Silent(PeerId),
    /// This rank can take no more calls.
    Failure(Error),
}

#[derive(Default)]
struct Held {
    links: Vec<Arc<Link>>,
    deadline: Deadline,
}

pub struct Mailbox {
    /// An `epoll` set of the links, each under its peer's number.
    pub sockets: Arc<OwnedFd>,
    /// How many of them are watched for room.
    pub blocked: AtomicI32,
    pub watcher: Arc<Watcher>,
    /// Room for encrypting.
    pub records: Mutex<super::alignment::PageAligned>,
    news: Mutex<Vec<News>>,
    held: Mutex<Held>,
    timer: Timer,
}

impl Mailbox {
    pub fn new(bell: Bell, reactor: &Reactor, privacy: Privacy) -> io::Result<Arc<Self>> {
        let sockets = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let mailbox = Arc::new(Self {
            watcher: Watcher::start(Arc::clone(&sockets), bell, reactor)?,
            sockets,
            blocked: AtomicI32::new(0),
            records: Mutex::new(encrypted::room_to_write(privacy)),
            news: Mutex::default(),
            held: Mutex::default(),
            timer: Timer::new()?,
        });
        let overdue = Arc::clone(&mailbox);
        mailbox.timer.watch(reactor, move || overdue.release())?;
        Ok(mailbox)
    }

    pub fn post(&self, news: News) {
        lock(&self.news).push(news);
        self.watcher.alert();
    }

    pub fn has_news(&self) -> bool {
        !lock(&self.news).is_empty()
    }

    pub fn take_news(&self) -> Vec<News> {
        std::mem::take(&mut lock(&self.news))
    }

    /// Sees to it that what `link` has gathered is written soon.
    pub fn hold(&self, link: &Arc<Link>) {
        let held = &mut *lock(&self.held);
        if held.links.is_empty() && held.deadline.renew(Instant::now(), LONGEST_HOLD) {
            self.timer.set(LONGEST_HOLD);
        }
        if !held.links.last().is_some_and(|last| Arc::ptr_eq(last, link)) {
            held.links.push(Arc::clone(link));
        }
    }

    /// Writes what has been gathered.
    pub fn release(&self) {
        lock(&self.held).links.drain(..).for_each(|link| link.flush(self, false));
    }
}
