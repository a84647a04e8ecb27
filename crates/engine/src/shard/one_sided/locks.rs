//! The lock of a window whose ranks ask for it in frames.

use std::collections::VecDeque;

use crate::one_sided::{Lock, LockRequest};

/// A readers-writer lock that is granted in the order of asking.
#[derive(Default)]
pub struct LockQueue {
    readers: u32,
    is_written: bool,
    /// The links of the origins that wait.
    waiting: VecDeque<(u32, Lock)>,
}

impl LockQueue {
    /// Queues a request, or returns false to turn it down.
    pub fn ask(&mut self, link: u32, request: LockRequest) -> bool {
        match request {
            LockRequest::Exclusive => self.waiting.push_back((link, Lock::Exclusive)),
            LockRequest::SharedIfFree if self.is_written || !self.waiting.is_empty() => return false,
            LockRequest::Shared | LockRequest::SharedIfFree => self.waiting.push_back((link, Lock::Shared)),
            LockRequest::SharedFirst => self.waiting.push_front((link, Lock::Shared)),
        }
        true
    }

    pub fn release(&mut self, kind: Lock) {
        match kind {
            Lock::Exclusive => self.is_written = false,
            Lock::Shared => self.readers -= 1,
        }
    }

    /// Gives the lock to the next in line, if it can have it now.
    pub fn grant(&mut self) -> Option<u32> {
        let (is_written, readers) = (self.is_written, self.readers);
        let (link, kind) =
            self.waiting.pop_front_if(|(_, kind)| !is_written && (*kind == Lock::Shared || readers == 0))?;
        match kind {
            Lock::Exclusive => self.is_written = true,
            Lock::Shared => self.readers += 1,
        }
        Some(link)
    }
}
