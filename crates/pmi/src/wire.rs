//! The wire formats of PMI-1 and PMI-2, with no I/O.
//!
//! A PMI-1 message is a line, `cmd=put key=a value=b`. A PMI-2 message is its length in six characters, and
//! then `cmd=kvs-put;key=a;value=b;` with `;;` for a semicolon. Both kinds of connection open with a PMI-1 line.

use std::fmt::Display;
use std::str::FromStr;

use crate::{Error, Result};

/// The longest message, in bytes.
pub const MAX_MESSAGE: usize = 64 << 10;
/// The key under which launchers keep the job's [`NodeMap`](crate::NodeMap).
pub(crate) const MAPPING_KEY: &str = "PMI_process_mapping";
const LENGTH_WIDTH: usize = 6;

/// A version of the protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    /// Lines, as Hydra and MPICH speak.
    #[default]
    One,
    /// Counted messages, as Slurm speaks.
    Two,
}

/// A command and its fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    command: String,
    fields: Vec<(String, String)>,
}

impl Message {
    /// A message with no fields.
    pub fn new(command: &str) -> Self {
        Self { command: command.to_owned(), fields: Vec::new() }
    }

    /// Adds a field.
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.fields.push((name.to_owned(), value.to_string()));
        self
    }

    /// The value of `cmd`.
    pub fn command(&self) -> &str {
        &self.command
    }

    /// The first field called `name`.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|field| field.0 == name).map(|field| field.1.as_str())
    }

    /// A field that must be there, and must be a `T`.
    pub fn required<T: FromStr>(&self, name: &str) -> Result<T> {
        let value = self.field(name).and_then(|value| value.parse().ok());
        value.ok_or_else(|| Error(format!("the PMI message {:?} has no valid {name}", self.command)))
    }

    /// The bytes to send.
    pub fn encode(&self, version: Version) -> Vec<u8> {
        let fields = self.fields.iter().map(|(name, value)| (name.as_str(), value));
        let fields = [("cmd", &self.command)].into_iter().chain(fields);
        let text = match version {
            Version::One => {
                let words: Vec<_> =
                    fields.map(|(name, it)| format!("{name}={}", it.replace('\n', " "))).collect();
                words.join(" ") + "\n"
            }
            Version::Two => {
                let body: String =
                    fields.map(|(name, it)| format!("{name}={};", it.replace(';', ";;"))).collect();
                format!("{:<LENGTH_WIDTH$}{body}", body.len())
            }
        };
        text.into_bytes()
    }

    fn from_fields(mut fields: Vec<(String, String)>) -> Result<Self> {
        match fields.first() {
            // `mcmd` opens PMI-1's request to spawn, the one message of several lines.
            Some((name, _)) if name == "cmd" || name == "mcmd" => {
                Ok(Self { command: fields.remove(0).1, fields })
            }
            _ => Err(malformed("it does not start with cmd=")),
        }
    }
}

/// Cuts a stream of bytes into messages.
#[derive(Debug, Default)]
pub struct Decoder {
    /// The format of the messages to come.
    pub version: Version,
    buffer: Vec<u8>,
}

impl Decoder {
    /// Adds bytes from the stream.
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// Takes the next whole message. After an error the stream is of no more use.
    pub fn pop(&mut self) -> Result<Option<Message>> {
        let (start, length) = match self.version {
            Version::One => (0, self.line_length()),
            Version::Two => (LENGTH_WIDTH, self.counted_length()?),
        };
        if length.unwrap_or(self.buffer.len()) > MAX_MESSAGE {
            return Err(malformed(&format!("it is longer than {MAX_MESSAGE} bytes")));
        }
        let Some(body) = length.and_then(|length| self.buffer.get(start..start + length)) else {
            return Ok(None);
        };
        let text = str::from_utf8(body).map_err(|_| malformed("it is not text"))?;
        let fields = match self.version {
            Version::One => line_fields(text),
            Version::Two => counted_fields(text)?,
        };
        self.buffer.drain(..start + body.len());
        Message::from_fields(fields).map(Some)
    }

    fn line_length(&self) -> Option<usize> {
        let end: &[u8] = if self.buffer.starts_with(b"mcmd=") { b"\nendcmd\n" } else { b"\n" };
        self.buffer.windows(end.len()).position(|window| window == end).map(|at| at + end.len())
    }

    fn counted_length(&self) -> Result<Option<usize>> {
        let parse = |header| str::from_utf8(header).ok()?.trim().parse().ok();
        let header = self.buffer.get(..LENGTH_WIDTH);
        header
            .map(|header| parse(header).ok_or_else(|| malformed("it does not start with a length")))
            .transpose()
    }
}

/// A word with no `=`, or one after a backslash, belongs to the value before it.
fn line_fields(line: &str) -> Vec<(String, String)> {
    let mut fields: Vec<(String, String)> = Vec::new();
    for word in line.split([' ', '\n']).filter(|word| !word.is_empty()) {
        match (word.split_once('='), fields.last_mut()) {
            (pair, Some((_, value))) if pair.is_none() || value.ends_with('\\') => {
                *value += &format!(" {word}")
            }
            (Some((name, value)), _) => fields.push((name.to_owned(), value.to_owned())),
            (None, _) => fields.push((word.to_owned(), String::new())),
        }
    }
    fields
}

fn counted_fields(mut rest: &str) -> Result<Vec<(String, String)>> {
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let name;
        (name, rest) = rest.split_once('=').ok_or_else(|| malformed("a field has no ="))?;
        let mut value = String::new();
        loop {
            let piece;
            (piece, rest) = rest.split_once(';').ok_or_else(|| malformed("a field does not end with ;"))?;
            value.push_str(piece);
            let Some(after) = rest.strip_prefix(';') else { break };
            value.push(';');
            rest = after;
        }
        fields.push((name.to_owned(), value));
    }
    Ok(fields)
}

fn malformed(why: &str) -> Error {
    Error(format!("a PMI message is malformed: {why}"))
}
