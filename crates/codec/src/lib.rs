//! Control messages on a stream: [Borsh](https://borsh.io) values in frames that begin with their length.
//!
//! The launcher, diagnosis and dynamic processes use this. MPI's own messages never do.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

pub mod std_types;

use std::io::{self, Read};

use borsh::{BorshDeserialize, BorshSerialize};

/// The longest frame that is accepted from a peer that has not yet proved the secret.
pub const GREETING_LIMIT: usize = 256;
/// The longest frame that is accepted from anyone.
pub const FRAME_LIMIT: usize = 64 << 20;

/// A value that can be sent.
pub trait Message: BorshSerialize + BorshDeserialize {}

impl<T: BorshSerialize + BorshDeserialize> Message for T {}

/// The bytes of `message`, with no frame.
pub fn encode(message: &impl Message) -> Vec<u8> {
    borsh::to_vec(message).expect("no list in a message has 2^32 items")
}

/// Reads what [`encode`] wrote, if `bytes` are that and no more.
pub fn decode<T: Message>(bytes: &[u8]) -> Option<T> {
    borsh::from_slice(bytes).ok()
}

/// The frame that holds `message`.
pub fn frame(message: &impl Message) -> Vec<u8> {
    encode(&encode(message))
}

/// Reads one frame, and leaves what follows it in `source`.
pub fn receive_one<T: Message>(mut source: impl Read, limit: usize) -> io::Result<T> {
    let mut length = [0; 4];
    source.read_exact(&mut length)?;
    Inbox::default().receive(length.chain(source.take(u32::from_le_bytes(length).into())), limit)
}

/// Bytes that have arrived, from which whole messages are taken.
#[derive(Debug, Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    consumed: usize,
}

impl Inbox {
    /// Reads from `source` once. Its end is an error, of the kind `UnexpectedEof`.
    pub fn fill(&mut self, mut source: impl Read) -> io::Result<()> {
        self.bytes.drain(..self.consumed);
        self.consumed = 0;
        let held = self.bytes.len();
        // Most messages are tiny, and a launcher has an inbox for every rank.
        self.bytes.resize(held + held.clamp(512, 1 << 18), 0);
        let result = loop {
            match source.read(&mut self.bytes[held..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) => {
                    break Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"));
                }
                other => break other,
            }
        };
        self.bytes.truncate(held + result.as_ref().unwrap_or(&0));
        result.map(drop)
    }

    /// Takes bytes that the caller has read.
    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        self.bytes.extend_from_slice(bytes);
    }

    /// The next message, if all of it is here. A frame longer than `limit`, or a malformed one, is an error.
    pub fn take<T: Message>(&mut self, limit: usize) -> io::Result<Option<T>> {
        let invalid = |text: String| io::Error::new(io::ErrorKind::InvalidData, text);
        let Some((&length, rest)) = self.bytes[self.consumed..].split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(length) as usize;
        if length > limit {
            return Err(invalid(format!("a message of {length} bytes is over the limit of {limit}")));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        self.consumed += 4 + length;
        decode(body).map(Some).ok_or_else(|| invalid("a message is malformed".into()))
    }

    /// Reads from `source` until a message is here, or `source` gives an error such as `WouldBlock`.
    pub fn receive<T: Message>(&mut self, mut source: impl Read, limit: usize) -> io::Result<T> {
        loop {
            match self.take(limit)? {
                Some(message) => return Ok(message),
                None => self.fill(&mut source)?,
            }
        }
    }
}
