//! The head's dealings with the user: `mpirun`'s own standard streams.
//!
//! Those may block, and cannot be made non-blocking without harm to others who share them. So each direction gets
//! a thread, when it is first needed, and a pager that stops reading never stops the event loop.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;

use super::console::{Console, Style, Target, Write};
use super::poller::{Owner, Poller};
use super::ps::PsServer;
use super::{context, limits, plain};
use crate::logic::message::{Down, ProcessTable, Stream};
use crate::logic::{Effect, Head};

/// Ranks wait while this many bytes of output do, and go on when half of them have been written.
const BACKLOG_LIMIT: usize = 2 << 20;
const INPUT_CHUNK: usize = 256 << 10;

/// What a thread has done.
enum Done {
    Wrote(usize, io::Result<()>),
    Read(io::Result<Vec<u8>>),
}

/// The head, and what carries out its effects.
pub(crate) struct HeadDriver {
    pub(super) head: Head,
    pub(super) ps: PsServer,
    /// The table for a debugger, until it is taken.
    pub(super) processes: Option<ProcessTable>,
    console: Console,
    done: (Sender<Done>, Receiver<Done>),
    bell: Arc<OwnedFd>,
    writer: Option<Sender<Vec<Write>>>,
    reader: Option<Sender<()>>,
    unsent: Vec<Write>,
    backlog: usize,
    throttled: bool,
    lost_output: bool,
}

/// Retries `act` on a descriptor that someone else has made non-blocking.
fn retry_when_ready<T>(
    descriptor: BorrowedFd,
    until: PollFlags,
    mut act: impl FnMut() -> Result<T, Errno>,
) -> io::Result<T> {
    loop {
        match act() {
            Err(Errno::AGAIN | Errno::INTR) => drop(poll(&mut [PollFd::new(&descriptor, until)], None)),
            other => return Ok(other?),
        }
    }
}

fn write_all(descriptor: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes =
            &bytes[retry_when_ready(descriptor, PollFlags::OUT, || rustix::io::write(descriptor, bytes))?..];
    }
    Ok(())
}

fn write_batch(batch: Vec<Write>) -> Done {
    let results = batch.iter().map(|(target, bytes)| match target {
        Target::Standard(Stream::Out) => {
            write_all(io::stdout().as_fd(), bytes).map_err(context("cannot write standard output"))
        }
        Target::Standard(Stream::Err) => {
            write_all(io::stderr().as_fd(), bytes).map_err(context("cannot write standard error"))
        }
        Target::File(file) => write_all(file.0.as_fd(), bytes)
            .map_err(context(format_args!("cannot write {}", file.1.display()))),
    });
    // One stream's failure must not cost the other its lines.
    let results: Vec<_> = results.collect();
    Done::Wrote(batch.iter().map(|(_, bytes)| bytes.len()).sum(), results.into_iter().collect())
}

fn read_chunk((): ()) -> Done {
    let (stdin, mut chunk) = (io::stdin(), vec![0; INPUT_CHUNK]);
    let length = retry_when_ready(stdin.as_fd(), PollFlags::IN, || rustix::io::read(&stdin, &mut chunk[..]));
    Done::Read(length.map(|length| chunk[..length].to_vec()))
}

impl HeadDriver {
    pub(crate) fn new(head: Head, style: Style, ps: PsServer) -> io::Result<Self> {
        Ok(Self {
            head,
            ps,
            processes: None,
            console: Console::new(style),
            done: mpsc::channel(),
            bell: Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
            writer: None,
            reader: None,
            unsent: Vec::new(),
            backlog: 0,
            throttled: false,
            lost_output: false,
        })
    }

    pub(super) fn attach(&mut self, poller: &Poller) -> io::Result<()> {
        self.ps.listen(poller);
        poller.watch(&self.bell, (Owner::HeadDriver, 0))
    }

    fn start<T: Send + 'static>(&self, work: fn(T) -> Done) -> io::Result<Sender<T>> {
        let (sender, tasks) = mpsc::channel();
        let (done, bell) = (self.done.0.clone(), Arc::clone(&self.bell));
        let serve = move || {
            tasks.iter().all(|task| {
                done.send(work(task)).is_ok() && rustix::io::write(&bell, &1_u64.to_ne_bytes()).is_ok()
            })
        };
        limits::start_thread(serve).map_err(context("cannot start a thread"))?;
        Ok(sender)
    }

    /// Carries out the head's effects up to its next message for node 0.
    pub(super) fn next_message(&mut self) -> io::Result<Option<Down>> {
        self.ps.reply();
        while let Some(effect) = self.head.next_effect() {
            match effect {
                Effect::Down(message) => return Ok(Some(message)),
                Effect::Say(text) => {
                    let bytes = self.console.say(&text);
                    self.queue((Target::Standard(Stream::Err), bytes));
                }
                Effect::Output(id, stream, bytes) => {
                    match self.console.show(&self.head, id, stream, &bytes) {
                        Ok(writes) => writes.into_iter().for_each(|write| self.queue(write)),
                        Err(error) => self.lose_output(&error),
                    }
                }
                Effect::Processes(table) => self.processes = Some(table),
                Effect::ReadInput => {
                    let reader = self.reader.take().map_or_else(|| self.start(read_chunk), Ok)?;
                    self.reader.insert(reader).send(()).map_err(io::Error::other)?;
                }
            }
        }
        if !self.unsent.is_empty() {
            let writer = self.writer.take().map_or_else(|| self.start(write_batch), Ok)?;
            let batch = std::mem::take(&mut self.unsent);
            self.writer
                .insert(writer)
                .send(batch)
                .map_err(|_| io::Error::other("the output thread has ended"))?;
        }
        Ok(None)
    }

    fn queue(&mut self, write: Write) {
        self.backlog += write.1.len();
        self.unsent.push(write);
        self.throttle_output();
    }

    fn throttle_output(&mut self) {
        let limit = if self.throttled { BACKLOG_LIMIT / 2 } else { BACKLOG_LIMIT };
        if self.throttled != (self.backlog > limit) {
            self.throttled = !self.throttled;
            self.head.throttle(self.throttled);
        }
    }

    fn lose_output(&mut self, error: &io::Error) {
        if error.kind() == io::ErrorKind::BrokenPipe {
            // As for any program in a pipeline whose reader has seen enough.
            self.head.stop(128 + libc::SIGPIPE as u8);
        } else if !std::mem::replace(&mut self.lost_output, true) {
            self.head.say(format!("mpirun: {}", plain(error)));
            self.head.stop(1);
        }
    }

    /// Hears from the threads.
    pub(super) fn ready(&mut self) {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        while let Ok(done) = self.done.1.try_recv() {
            match done {
                Done::Wrote(length, result) => {
                    self.backlog -= length;
                    self.throttle_output();
                    result.unwrap_or_else(|error| self.lose_output(&error));
                }
                Done::Read(Ok(bytes)) => self.head.input(&bytes),
                // `nohup` leaves a standard input that is not open for reading.
                Done::Read(Err(error)) if error.raw_os_error() == Some(libc::EBADF) => self.head.input(&[]),
                Done::Read(Err(error)) => {
                    self.head.fail(1, &format!("cannot read standard input: {}", plain(&error)))
                }
            }
        }
    }

    /// Whether all output has been written.
    pub(super) fn is_idle(&self) -> bool {
        self.backlog == 0
    }

    /// `mpirun`'s exit status. Output that was lost is never a success.
    pub(super) fn status(&self) -> u8 {
        self.head.status().max(self.lost_output.into())
    }
}
