//! Waiting for descriptors, each known by what it is for.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};

/// Which part of the supervisor a descriptor belongs to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Owner {
    Watchdog,
    Signals,
    HeadDriver,
    Output,
    Input,
    RankListener,
    RankConnection,
    RankProcess,
    Pmi,
    LinkListener,
    Link,
    PsClient,
    Agent,
}

const OWNERS: [Owner; 13] = {
    use Owner::*;
    [
        Watchdog,
        Signals,
        HeadDriver,
        Output,
        Input,
        RankListener,
        RankConnection,
        RankProcess,
        Pmi,
        LinkListener,
        Link,
        PsClient,
        Agent,
    ]
};

/// An owner, and its number for the descriptor. Owners never reuse numbers, and ignore those they have dropped:
/// a child that has not yet closed its copy keeps a closed descriptor registered for a moment.
pub(super) type Token = (Owner, u32);

/// A level-triggered epoll instance.
#[derive(Clone)]
pub(super) struct Poller(Rc<OwnedFd>);

fn data((owner, number): Token) -> EventData {
    EventData::new_u64((owner as u64) << 32 | u64::from(number))
}

impl Poller {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self(Rc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?)))
    }

    /// Reports `token` while `source` is readable or closed.
    pub(super) fn watch(&self, source: impl AsFd, token: Token) -> io::Result<()> {
        Ok(epoll::add(&self.0, source, data(token), EventFlags::IN)?)
    }

    /// Stops watching a `source` that stays open.
    pub(super) fn unwatch(&self, source: impl AsFd) {
        epoll::delete(&self.0, source).expect("the descriptor is being watched");
    }

    /// Changes what is reported of a watched `source`. That it is closed always is.
    pub(super) fn want(&self, source: impl AsFd, token: Token, readable: bool, writable: bool) {
        let mut flags = EventFlags::empty();
        flags.set(EventFlags::IN, readable);
        flags.set(EventFlags::OUT, writable);
        epoll::modify(&self.0, source, data(token), flags).expect("the descriptor is being watched");
    }

    /// What is ready, after waiting up to `timeout` for anything to be.
    pub(super) fn wait(&self, timeout: Option<Duration>) -> Vec<Token> {
        let timeout =
            timeout.and_then(|timeout| Timespec::try_from(timeout.min(Duration::from_secs(3600))).ok());
        let mut events = [MaybeUninit::uninit(); 64];
        // The only error is an interruption, after which the caller comes again.
        let Ok((ready, _)) = epoll::wait(&self.0, &mut events, timeout.as_ref()) else { return Vec::new() };
        ready
            .iter()
            .map(|event| event.data.u64())
            .map(|bits| (OWNERS[(bits >> 32) as usize], bits as u32))
            .collect()
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
