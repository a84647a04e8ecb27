//! Reading and writing an encrypted connection, whose frames lie in the records of [`tutti_os::noise`].

use std::net::TcpStream;

use rustix::io::Errno;
use tutti_os::auth::Privacy;
use tutti_os::noise::{self, Decryptor, Encryptor};

use super::alignment::PageAligned;
use super::socket::{self, range};
use crate::framing::Decoder;
use crate::{PeerId, Sink};

/// The length of a long message's frames, and the most that is encrypted for one write. The kernel's work for each write
/// is on the sender's core, as the cipher's is, so there should be few.
pub const PIECE: usize = 1 << 20;
/// How much is encrypted for one write while the socket is often full. What it refuses must be kept.
const LEAST_BATCH: usize = 2 * noise::LONGEST;

fn room(privacy: Privacy, batch: usize) -> PageAligned {
    PageAligned::zeroed(if privacy == Privacy::Encrypted { 2 * noise::encrypted_len(batch) } else { 0 })
}

/// The room that a shard needs for records on their way in.
pub fn room_to_read(privacy: Privacy) -> PageAligned {
    room(privacy, LEAST_BATCH)
}

/// The room for those on their way out.
pub fn room_to_write(privacy: Privacy) -> PageAligned {
    room(privacy, PIECE)
}

/// Sends as much of `bytes` as there is room for.
fn send(socket: &TcpStream, bytes: &[u8]) -> Result<usize, Errno> {
    // SAFETY: the one range is a slice, and the other is empty.
    match unsafe { socket::write(socket, [range(bytes.as_ptr(), bytes.len()), range(std::ptr::null(), 0)]) } {
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        result => result,
    }
}

/// The sending side.
pub struct Writer {
    encryptor: Encryptor,
    /// Records for which the socket had no room.
    unsent: Vec<u8>,
    /// How much of each part is encrypted for one write. It grows while the socket takes all.
    batch: usize,
    /// Whether the last record had data. Only a later one would show that it was dropped.
    pub is_unconfirmed: bool,
}

impl Writer {
    pub fn new(encryptor: Encryptor) -> Self {
        Self { encryptor, unsent: Vec::new(), batch: LEAST_BATCH, is_unconfirmed: false }
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Forgets what is unsent, when the connection has failed.
    pub fn discard(&mut self) {
        (self.unsent, self.is_unconfirmed) = (Vec::new(), false);
    }

    /// Adds a record without data to what is to be sent.
    pub fn confirm(&mut self) {
        self.unsent.extend(self.encryptor.encrypt(&[]));
        self.is_unconfirmed = false;
    }

    /// Encrypts `parts` in `room` and sends them, until the socket is full. Returns how much of them it has taken. An error
    /// comes only if that is nothing.
    pub fn write(
        &mut self,
        socket: &TcpStream,
        mut parts: [&[u8]; 2],
        room: &mut [u8],
    ) -> Result<usize, Errno> {
        if self.has_unsent() {
            let sent = send(socket, &self.unsent)?;
            self.unsent = self.unsent.split_off(sent);
        }
        let mut taken = 0;
        while !self.has_unsent() && parts.iter().any(|part| !part.is_empty()) {
            let mut len = 0;
            for part in &mut parts {
                let share = part.len().div_ceil(part.len().div_ceil(self.batch).max(1));
                let data = part.split_off(..share).unwrap_or_default();
                if !data.is_empty() {
                    len += self.encryptor.encrypt_into(data, &mut room[len..]);
                }
                taken += share;
                if !part.is_empty() {
                    break;
                }
            }
            // A failure that lasts comes again at the next write.
            self.unsent.extend_from_slice(&room[send(socket, &room[..len]).unwrap_or(0)..len]);
            self.is_unconfirmed = true;
            self.batch = if self.has_unsent() { LEAST_BATCH } else { self.batch.max(2 * len).min(PIECE) };
        }
        Ok(taken)
    }
}

/// Why no more can be read.
pub enum Ending {
    /// The stream has ended, perhaps with an error.
    Closed(Option<Errno>),
    Malformed,
    Tampered(std::io::Error),
}

/// What one read has brought.
pub struct Arrival {
    pub has_data: bool,
    /// Whether the socket may have more.
    pub is_full: bool,
}

/// Reads `socket` once into `room`, and delivers the frames in the records that are then complete. `plain` has room for
/// one record's data. It gives nothing if nothing has come.
pub fn read(
    (socket, peer): (&TcpStream, PeerId),
    (decryptor, decoder): (&mut Decryptor, &mut Decoder),
    [room, plain]: [&mut [u8]; 2],
    sink: &mut dyn Sink,
) -> Result<Option<Arrival>, Ending> {
    let kept = decryptor.kept.len();
    // SAFETY: the one range is a slice, and the other is empty.
    let end = match unsafe {
        socket::read(
            socket,
            [range(room[kept..].as_mut_ptr(), room.len() - kept), range(std::ptr::null(), 0)],
        )
    } {
        Ok(len @ 1..) => kept + len,
        Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
        ended => return Err(Ending::Closed(ended.err())),
    };
    room[..kept].copy_from_slice(&decryptor.kept);
    let (mut stream, mut has_data) = (&room[..end], false);
    while let Some(len) = decryptor.next_len(&mut stream).map_err(Ending::Tampered)? {
        has_data = true;
        let part = decoder.open.filter(|part| part.rest() >= len);
        if let Some((part, destination)) = part.and_then(|part| Some((part, sink.destination(peer, &part)?)))
        {
            // SAFETY: the sink vouches for the rest of the frame, which is written before it is read.
            let out = unsafe { std::slice::from_raw_parts_mut(destination, len) };
            decryptor.decrypt_into(&mut stream, out).map_err(Ending::Tampered)?;
            sink.written_in_place(peer, &part, len);
            decoder.advance(len);
        } else {
            decryptor.decrypt_into(&mut stream, plain).map_err(Ending::Tampered)?;
            decoder.feed(&plain[..len], peer, sink).map_err(|_| Ending::Malformed)?;
        }
    }
    decryptor.kept = stream.into();
    Ok(Some(Arrival { has_data, is_full: end == room.len() }))
}
