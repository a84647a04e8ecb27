//! Encryption by the [Noise protocol](https://noiseprotocol.org), as the crate `snow` implements it.
//!
//! The handshake of [`auth`](crate::auth) carries Noise's two messages. After that a stream is a series of *records*, each
//! two Noise messages: the length of the data, and then the data, unless there are none. So a length that was changed
//! fails at once, and does not leave its reader waiting.

mod primitives;

use std::io::{self, Read};
use std::sync::Arc;

use primitives::Primitives;
use snow::{Builder, HandshakeState, StatelessTransportState};

use crate::secret::Secret;

const PROTOCOL: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
/// The length of each message of the handshake: a public key and a tag.
pub(crate) const HANDSHAKE_BYTES: usize = 32 + TAG;
/// How much longer a Noise message is than its data.
const TAG: usize = 16;
const HEADER: usize = size_of::<u16>() + TAG;
/// The most data in a record.
pub const LONGEST: usize = u16::MAX as usize - TAG;

/// The length of the records that hold `len` bytes.
pub const fn encrypted_len(len: usize) -> usize {
    if len == 0 { HEADER } else { len + len.div_ceil(LONGEST) * (HEADER + TAG) }
}

fn tampered(_: snow::Error) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "an encrypted record was changed, replayed or dropped on its way",
    )
}

/// One end's part in the handshake.
pub(crate) struct Handshake(Box<HandshakeState>);

impl Handshake {
    /// Both ends give the same `secret` and `challenge`.
    pub fn new(secret: &Secret, challenge: &[u8], is_client: bool) -> io::Result<Self> {
        let key = secret.prove(&[b"noise"]);
        let build = || {
            let builder = Builder::with_resolver(PROTOCOL.parse()?, Box::new(Primitives));
            let builder = builder.psk(0, &key)?.prologue(challenge)?;
            if is_client { builder.build_initiator() } else { builder.build_responder() }
        };
        build().map(|state| Self(Box::new(state))).map_err(io::Error::other)
    }

    pub fn write(&mut self) -> io::Result<[u8; HANDSHAKE_BYTES]> {
        let mut message = [0; HANDSHAKE_BYTES];
        self.0.write_message(&[], &mut message).map(|_| message).map_err(io::Error::other)
    }

    pub fn read(&mut self, message: &[u8]) -> io::Result<()> {
        self.0.read_message(message, &mut []).map(drop).map_err(tampered)
    }

    /// Ends it, once each end has written one message.
    pub fn finish(self) -> io::Result<Ciphers> {
        let keys = Arc::new(self.0.into_stateless_transport_mode().map_err(io::Error::other)?);
        let decryptor = Decryptor { keys: Arc::clone(&keys), received: 0, announced: None, kept: Vec::new() };
        Ok(Ciphers { encryptor: Encryptor { keys, sent: 0 }, decryptor })
    }
}

/// The two directions of an encrypted connection.
pub struct Ciphers {
    /// For what this end sends.
    pub encryptor: Encryptor,
    /// For what it receives.
    pub decryptor: Decryptor,
}

/// Makes one connection's records, each bound to its place in the order.
pub struct Encryptor {
    keys: Arc<StatelessTransportState>,
    sent: u64,
}

impl Encryptor {
    fn message(&mut self, data: &[u8], out: &mut [u8]) -> usize {
        self.sent += 1;
        self.keys.write_message(self.sent - 1, data, out).expect("the message fits")
    }

    /// Writes the records of `data` to `out`, which has room for [them](encrypted_len), and gives their length.
    pub fn encrypt_into(&mut self, data: &[u8], out: &mut [u8]) -> usize {
        if data.is_empty() {
            return self.message(&0_u16.to_le_bytes(), out);
        }
        // Equal pieces, so that the last is not a few bytes.
        data.chunks(data.len().div_ceil(data.len().div_ceil(LONGEST))).fold(0, |done, piece| {
            let done = done + self.message(&(piece.len() as u16).to_le_bytes(), &mut out[done..]);
            done + self.message(piece, &mut out[done..])
        })
    }

    /// The records of `data`.
    pub fn encrypt(&mut self, data: &[u8]) -> Vec<u8> {
        let mut records = vec![0; encrypted_len(data.len())];
        self.encrypt_into(data, &mut records);
        records
    }
}

/// Reads what an [`Encryptor`] made. After an error it must not be used again.
pub struct Decryptor {
    keys: Arc<StatelessTransportState>,
    received: u64,
    /// The length of the data that come next, if that has been read.
    announced: Option<usize>,
    /// The start of a message that has not all come, for whoever reads the stream to keep here.
    pub kept: Vec<u8>,
}

impl Decryptor {
    fn message(&mut self, message: &[u8], out: &mut [u8]) -> io::Result<usize> {
        self.received += 1;
        self.keys.read_message(self.received - 1, message, out).map_err(tampered)
    }

    /// Moves `stream` past any lengths at its start. Gives the length of the data that are then next, if all are there.
    pub fn next_len(&mut self, stream: &mut &[u8]) -> io::Result<Option<usize>> {
        while self.announced.is_none()
            && let Some(header) = stream.split_off(..HEADER)
        {
            let mut len = [0; size_of::<u16>()];
            self.message(header, &mut len)?;
            self.announced = Some(u16::from_le_bytes(len).into()).filter(|&len| len > 0);
        }
        Ok(self.announced.filter(|&len| stream.len() >= len + TAG))
    }

    /// Takes the data that [`next_len`](Self::next_len) has found. `out` has room for them.
    pub fn decrypt_into(&mut self, stream: &mut &[u8], out: &mut [u8]) -> io::Result<()> {
        let len = self.announced.take().expect("the length has been read");
        self.message(stream.split_off(..len + TAG).expect("the data are there"), out).map(drop)
    }

    /// Takes the next bytes of the stream, and gives the data of the records that they complete.
    pub fn decrypt(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let (all, mut data) = ([&std::mem::take(&mut self.kept)[..], bytes].concat(), Vec::new());
        let mut stream = &all[..];
        while let Some(len) = self.next_len(&mut stream)? {
            let start = data.len();
            data.resize(start + len, 0);
            self.decrypt_into(&mut stream, &mut data[start..])?;
        }
        self.kept = stream.into();
        Ok(data)
    }

    /// Reads up to the end of the next record that has data, and no further.
    pub fn read_record(&mut self, mut source: impl Read) -> io::Result<Vec<u8>> {
        loop {
            let mut bytes = vec![0; self.announced.map_or(HEADER, |len| len + TAG) - self.kept.len()];
            source.read_exact(&mut bytes)?;
            if let Some(data) = Some(self.decrypt(&bytes)?).filter(|data| !data.is_empty()) {
                return Ok(data);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connection(secrets: [u8; 2]) -> io::Result<(Encryptor, Decryptor)> {
        let end = |secret, is_client| Handshake::new(&Secret::from_bytes([secret; 32]), b"hello", is_client);
        let (mut client, mut server) = (end(secrets[0], true)?, end(secrets[1], false)?);
        server.read(&client.write()?)?;
        client.read(&server.write()?)?;
        Ok((client.finish()?.encryptor, server.finish()?.decryptor))
    }

    #[test]
    fn data_survive_any_cutting_of_the_stream() {
        let (mut encryptor, mut decryptor) = connection([1, 1]).unwrap();
        for (len, step) in [(0, 1), (1, 1), (LONGEST, 4099), (LONGEST + 1, 70_000), (3 * LONGEST + 7, 50_000)]
        {
            let data: Vec<_> = (0..len).map(|index| (index % 251) as u8).collect();
            let records = encryptor.encrypt(&data);
            let read: Vec<_> =
                records.chunks(step).flat_map(|bytes| decryptor.decrypt(bytes).unwrap()).collect();
            assert!(read == data && decryptor.kept.is_empty(), "{len}");
        }
        let records = [encryptor.encrypt(&[]), encryptor.encrypt(b"one"), b"rest".into()].concat();
        let mut source = &records[..];
        assert_eq!((&decryptor.read_record(&mut source).unwrap()[..], source), (&b"one"[..], &b"rest"[..]));
    }

    #[test]
    fn a_record_holds_for_one_secret_connection_and_place() {
        assert!(connection([1, 2]).is_err());
        let is_refused = |choose: &dyn Fn([Vec<u8>; 2]) -> Vec<u8>| {
            let (mut encryptor, mut decryptor) = connection([1, 1]).unwrap();
            decryptor.decrypt(&choose([b"one", b"two"].map(|data| encryptor.encrypt(data)))).is_err()
        };
        assert!(!is_refused(&|both| both.concat()));
        assert!(is_refused(&|[_, second]| second));
        assert!(is_refused(&|[first, _]| first.repeat(2)));
        assert!(is_refused(&|_| connection([1, 1]).unwrap().0.encrypt(b"one")));
        for at in 0..encrypted_len(3) {
            assert!(is_refused(&|[mut first, _]| {
                first[at] ^= 1;
                first
            }));
        }
    }
}
