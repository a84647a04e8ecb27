//! Reading the ranks' standard output and error, a whole line at a time.

use std::collections::{HashMap, HashSet};
use std::io;
use std::mem;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::poller::{Owner, Poller};
use super::terminal;
use crate::logic::message::{Stream, Up};
use crate::logic::{Node, RankId};

/// How long a rank must be quiet for the start of a line, such as a prompt, to be shown.
const QUIET: Duration = Duration::from_millis(250);
/// How long the start of a line waits if it has a carriage return, as a progress bar does.
const REDRAW: Duration = Duration::from_millis(100);
/// How long a short line that keeps growing, such as a row of dots, waits while no other rank here prints.
const SLOW_LINE: Duration = Duration::from_secs(1);
const SHORT_LINE: usize = 4 << 10;
/// A line that is longer than this is passed on in pieces.
const LONGEST_LINE: usize = 16 << 20;
/// What one read takes, which is what a pipe holds unless it has been enlarged.
const CHUNK: usize = 64 << 10;
/// The largest pipe that a user can ask for.
const LARGEST_PIPE: usize = 1 << 20;
/// A host has 4,096 pseudo-terminals by default, and logins need them too.
const MOST_TERMINALS: usize = 1024;

/// A pipe or pseudo-terminal that a rank writes to.
struct Source {
    reader: OwnedFd,
    is_terminal: bool,
    id: RankId,
    stream: Stream,
    /// The start of a line, with the times at which its first and last bytes were read.
    partial: Vec<u8>,
    begun: Instant,
    extended: Instant,
    has_return: bool,
}

impl Source {
    fn release(&mut self, node: &mut Node) {
        self.has_return = false;
        if !self.partial.is_empty() {
            node.send(Up::Output { id: self.id, stream: self.stream, bytes: mem::take(&mut self.partial) });
        }
    }
}

/// The output of all ranks on this host.
pub(super) struct Output {
    main: Poller,
    /// The sources have a poller of their own, so that one call pauses them all.
    poller: Poller,
    paused: bool,
    sources: HashMap<u32, Source>,
    /// The sources of each rank. Standard output has an even number, and standard error the next.
    numbers: HashMap<RankId, [u32; 2]>,
    terminals: usize,
    /// The sources that have a partial line.
    unfinished: HashSet<u32>,
    /// The rank that was read last, and since when no other has been.
    last_writer: Option<(RankId, Instant)>,
    buffer: Vec<u8>,
    /// Why a source could not be read, until [`Output::check`] has said so.
    failure: Option<Errno>,
}

impl Output {
    pub(super) fn new(main: &Poller) -> io::Result<Self> {
        let poller = Poller::new()?;
        main.watch(&poller, (Owner::Output, 0))?;
        Ok(Self {
            main: main.clone(),
            poller,
            paused: false,
            sources: HashMap::new(),
            numbers: HashMap::new(),
            terminals: 0,
            unfinished: HashSet::new(),
            last_writer: None,
            buffer: vec![0; CHUNK],
            failure: None,
        })
    }

    /// The standard output and error of a new rank, and whether the first is a terminal. It is one only if the rank
    /// `wants_terminal` and the host has one to give.
    pub(super) fn open(&mut self, id: RankId, wants_terminal: bool) -> io::Result<([OwnedFd; 2], bool)> {
        let first = 2 * self.numbers.len() as u32;
        self.numbers.insert(id, [first, first + 1]);
        let pipe = || io::pipe().map(|(reader, writer)| (reader.into(), writer.into()));
        let terminal = (wants_terminal && self.terminals < MOST_TERMINALS).then(terminal::open);
        let terminal = terminal.and_then(Result::ok);
        let has_terminal = terminal.is_some();
        let mut add = |number, stream, is_terminal, (reader, writer): (OwnedFd, OwnedFd)| {
            rustix::io::ioctl_fionbio(&reader, true)?;
            self.poller.watch(&reader, (Owner::Output, number))?;
            let (partial, begun, extended) = (Vec::new(), Instant::now(), Instant::now());
            let source =
                Source { reader, is_terminal, id, stream, partial, begun, extended, has_return: false };
            self.sources.insert(number, source);
            self.terminals += usize::from(is_terminal);
            io::Result::Ok(writer)
        };
        let out = add(first, Stream::Out, has_terminal, terminal.map_or_else(pipe, Ok)?)?;
        Ok(([out, add(first + 1, Stream::Err, false, pipe()?)?], has_terminal))
    }

    /// Leaves output unread, so that ranks wait, or goes back to reading it.
    pub(super) fn pause(&mut self, paused: bool) {
        if mem::replace(&mut self.paused, paused) != paused {
            self.main.want(&self.poller, (Owner::Output, 0), !paused, false);
        }
    }

    pub(super) fn ready(&mut self, node: &mut Node) {
        for (_, number) in self.poller.wait(Some(Duration::ZERO)) {
            // The kernel passes on a terminal's bytes a moment late, and 4 KiB at a time. So it is read first, lest
            // an error message overtake the lines before it, and until it has given as much as a pipe would.
            let out = number - number % 2;
            let has_terminal = self.sources.get(&out).is_some_and(|source| source.is_terminal);
            if has_terminal {
                self.catch_up(out, CHUNK, node);
            }
            if !has_terminal || number != out {
                self.read(number, node);
            }
        }
    }

    /// Fails if some rank's output has been lost.
    pub(super) fn check(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Reads a source once, and says how many bytes it had.
    fn read(&mut self, number: u32, node: &mut Node) -> usize {
        let Some(source) = self.sources.get_mut(&number) else { return 0 };
        let fresh = match rustix::io::read(&source.reader, &mut self.buffer[..]) {
            Err(Errno::AGAIN | Errno::INTR) => return 0,
            // This is how a terminal comes to its end.
            Err(Errno::IO) if source.is_terminal => &[],
            result => &self.buffer[..result.inspect_err(|&error| self.failure = Some(error)).unwrap_or(0)],
        };
        let now = Instant::now();
        if self.last_writer.is_none_or(|(id, _)| id != source.id) {
            self.last_writer = Some((source.id, now));
        }
        let (lines, rest) =
            fresh.split_at(fresh.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        source.partial.extend_from_slice(lines);
        if !lines.is_empty() || fresh.is_empty() || source.partial.len() >= LONGEST_LINE {
            source.release(node);
        }
        if source.partial.is_empty() {
            source.begun = now;
        }
        source.partial.extend_from_slice(rest);
        source.extended = now;
        source.has_return |= rest.contains(&b'\r');
        if source.partial.is_empty() {
            self.unfinished.remove(&number);
        } else {
            self.unfinished.insert(number);
        }
        if fresh.is_empty() {
            self.terminals -= usize::from(source.is_terminal);
            self.sources.remove(&number);
        }
        fresh.len()
    }

    /// Reads a source until it is empty or has given `limit` bytes, so that a busy writer cannot hold this up.
    fn catch_up(&mut self, number: u32, limit: usize, node: &mut Node) {
        let mut total = 0;
        while total < limit {
            match self.read(number, node) {
                0 => return,
                length => total += length,
            }
        }
    }

    /// Passes on all that a rank has written so far.
    pub(super) fn drain(&mut self, id: RankId, node: &mut Node) {
        for number in self.numbers.get(&id).copied().into_iter().flatten() {
            self.catch_up(number, LARGEST_PIPE, node);
            self.release(number, node);
        }
    }

    pub(super) fn drain_all(&mut self, node: &mut Node) {
        let open: Vec<_> = self.sources.values().map(|source| source.id).collect();
        open.into_iter().for_each(|id| self.drain(id, node));
    }

    fn release(&mut self, number: u32, node: &mut Node) {
        self.unfinished.remove(&number);
        if let Some(source) = self.sources.get_mut(&number) {
            source.release(node);
        }
    }

    /// When the partial line of a source is to be shown, if it has one.
    fn due(&self, number: u32) -> Option<Instant> {
        let source = self.sources.get(&number).filter(|source| !source.partial.is_empty() && !self.paused)?;
        let alone = self.last_writer.filter(|&(id, _)| id == source.id && source.partial.len() < SHORT_LINE);
        let slow = alone.map(|(_, since)| since.max(source.begun) + SLOW_LINE);
        let redraw = source.has_return.then(|| source.begun + REDRAW);
        [source.extended + QUIET].into_iter().chain(slow).chain(redraw).min()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.unfinished.iter().filter_map(|&number| self.due(number)).min()
    }

    /// Shows the partial lines that have waited long enough.
    pub(super) fn tick(&mut self, now: Instant, node: &mut Node) {
        let is_due = |output: &Self, number| output.due(number).is_some_and(|at| at <= now);
        let due: Vec<_> = self.unfinished.iter().copied().filter(|&number| is_due(self, number)).collect();
        for number in due {
            // It may be the launcher that was slow.
            self.read(number, node);
            if is_due(self, number) {
                self.release(number, node);
            }
        }
    }
}
