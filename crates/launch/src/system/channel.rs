//! A socket or pipe that never blocks the event loop: what cannot be written yet waits in memory.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};

use super::poller::{Poller, Token};
use tutti_codec::{Inbox, Message, frame};
use tutti_os::noise::{self, Ciphers};

pub(super) struct Channel {
    file: File,
    poller: Poller,
    token: Token,
    inbox: Inbox,
    outbox: VecDeque<u8>,
    waits_to_write: bool,
    broken: bool,
    ciphers: Option<Box<Ciphers>>,
}

impl Channel {
    pub(super) fn new(descriptor: impl Into<OwnedFd>, poller: &Poller, token: Token) -> io::Result<Self> {
        let file = File::from(descriptor.into());
        rustix::io::ioctl_fionbio(&file, true)?;
        poller.watch(&file, token)?;
        let (inbox, outbox) = Default::default();
        Ok(Self {
            file,
            poller: poller.clone(),
            token,
            inbox,
            outbox,
            waits_to_write: false,
            broken: false,
            ciphers: None,
        })
    }

    /// Encrypts all that follows, if there are `ciphers`.
    pub(super) fn encrypt(&mut self, ciphers: Option<Ciphers>) {
        if let Some(ciphers) = ciphers {
            // Anyone could have sent what has been read already.
            (self.inbox, self.ciphers) = (Inbox::default(), Some(Box::new(ciphers)));
        }
    }

    /// Reads until a message is here, or the descriptor gives an error such as `WouldBlock`.
    fn read<T: Message>(&mut self, limit: usize) -> io::Result<T> {
        let Some(ciphers) = &mut self.ciphers else { return self.inbox.receive(&self.file, limit) };
        let mut bytes = [0; noise::LONGEST];
        loop {
            if let Some(message) = self.inbox.take(limit)? {
                return Ok(message);
            }
            match (&self.file).read(&mut bytes)? {
                0 => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")),
                len => self.inbox.extend(&ciphers.decryptor.decrypt(&bytes[..len])?),
            }
        }
    }

    /// The next message, if all of it has come. The end of the stream is an error.
    pub(super) fn receive<T: Message>(&mut self, limit: usize) -> io::Result<Option<T>> {
        match self.read(limit) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            other => other.map(Some),
        }
    }

    /// The next message among the bytes that have been read already.
    pub(super) fn receive_buffered<T: Message>(&mut self, limit: usize) -> io::Result<Option<T>> {
        self.inbox.take(limit)
    }

    pub(super) fn send(&mut self, message: &impl Message) {
        self.write(&frame(message));
    }

    /// Sends `message` with a copy of `descriptor`, if that can be done at once.
    pub(super) fn try_send_with(&mut self, message: &impl Message, descriptor: BorrowedFd<'_>) -> bool {
        let bytes = frame(message);
        let send = || tutti_os::socket::send_with(&self.file, &bytes, Some(descriptor)).ok();
        let sent = self.outbox.is_empty().then(send).flatten();
        sent.map(|sent| self.write(&bytes[sent..])).is_some()
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        match &mut self.ciphers {
            Some(ciphers) => self.outbox.extend(ciphers.encryptor.encrypt(bytes)),
            None => self.outbox.extend(bytes),
        }
        if !self.waits_to_write {
            self.flush();
        }
    }

    /// Writes what it can. If a write fails, the bytes are dropped, and reading tells the owner.
    pub(super) fn flush(&mut self) {
        while !self.outbox.is_empty() {
            match (&self.file).write(self.outbox.as_slices().0) {
                Ok(written) => drop(self.outbox.drain(..written)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(_) => {
                    (self.outbox, self.broken) = (VecDeque::new(), true);
                    // If the other end of a socket is still there, it must not wait for the bytes. A pipe refuses this.
                    let _ = rustix::net::shutdown(&self.file, rustix::net::Shutdown::Write);
                }
            }
        }
        if self.waits_to_write == self.outbox.is_empty() {
            self.waits_to_write = !self.waits_to_write;
            self.poller.want(&self.file, self.token, true, self.waits_to_write);
        }
    }

    /// How many bytes wait to be written.
    pub(super) fn backlog(&self) -> usize {
        self.outbox.len()
    }

    /// Whether a write has failed.
    pub(super) fn is_broken(&self) -> bool {
        self.broken
    }

    /// The descriptor, for a protocol that is not made of frames.
    pub(super) fn file(&self) -> &File {
        &self.file
    }
}
