//! The channel on which the launcher speaks first, for a thread that is not busy with the user's work.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::net::RecvFlags;
use tutti_codec::{FRAME_LIMIT, Inbox};
use tutti_os::secret::Secret;

use super::connection::{authenticate, dial, send};
use super::protocol::{Contact, FLUSH_QUERY, Notification, job_id};

/// Something that a rank should act on whatever it is doing.
#[derive(Debug)]
pub enum Event<'a> {
    /// The launcher has a question.
    Query {
        /// What one of the launcher's monitors asked.
        question: &'a [u8],
        /// Where the handler puts its answer.
        answer: &'a mut Vec<u8>,
    },
    /// The launcher will send a signal that asks the process to end, as soon as the handler has returned.
    Ending {
        /// The signal.
        signal: i32,
    },
    /// A rank has died, and the launcher was told to let the others go on.
    Failed {
        /// The [`JobInfo::id`](crate::JobInfo::id) of its job.
        job: [u8; 16],
        /// Its rank there.
        rank: u32,
    },
    /// In a job that goes on after deaths, a first rank has finalized and exited.
    Left,
    /// The launcher is gone, so the process should end. The descriptor stays readable from now on.
    LauncherGone,
}

/// Becomes readable when [`Events::serve`] has something to do.
#[derive(Debug)]
pub struct Events {
    stream: UnixStream,
    inbox: Inbox,
    secret: Secret,
}

/// Reads without waiting from a socket on which writes do wait.
struct NonBlocking<'a>(&'a UnixStream);

impl Read for NonBlocking<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::net::recv(self.0, buffer, RecvFlags::DONTWAIT)?.0)
    }
}

impl Events {
    pub(super) fn open(contact: &Contact) -> io::Result<Self> {
        let stream = dial(contact)?;
        authenticate(&stream, contact, true)?;
        Ok(Self { stream, inbox: Inbox::default(), secret: contact.secret.clone() })
    }

    /// Calls `handler` for every event that has arrived, and sends its answers. It never waits for an event.
    pub fn serve(&mut self, mut handler: impl FnMut(Event<'_>)) {
        loop {
            match self.inbox.receive(NonBlocking(&self.stream), FRAME_LIMIT) {
                Ok(Notification::Query { number, question }) => {
                    let mut answer = Vec::new();
                    handler(match (number, &question[..]) {
                        (FLUSH_QUERY, &[_, signal]) => Event::Ending { signal: signal.into() },
                        _ => Event::Query { question: &question, answer: &mut answer },
                    });
                    // If the launcher is gone, the next read says so.
                    let _ = send(&self.stream, &(number, answer));
                }
                Ok(Notification::Failed { id }) => {
                    handler(Event::Failed { job: job_id(&self.secret, id.job), rank: id.rank });
                }
                Ok(Notification::Left) => handler(Event::Left),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(_) => return handler(Event::LauncherGone),
            }
        }
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
