//! The one handshake, in which the two ends of a connection prove that they know a secret without sending it.
//!
//! ```text
//! client                              server
//!                               <-    challenge: protocol, name, nonce
//!   response: nonce, claim, MAC ->
//!                               <-    reply, MAC
//! ```
//!
//! The server speaks first, so a client that reaches some other service sends it nothing. Both derive a key for each
//! direction from the secret, the challenge and the client's nonce. The claim and the reply are then the first
//! messages of a [`Session`], and the client may trust the server only once it has opened the reply.
//!
//! If the connection is to be [encrypted](Privacy), the claim and the reply each end with a message of [`noise`].
//!
//! This module does no I/O. Its users are the launcher's two protocols, shared memory, TCP and ports.

use std::io;

use crate::noise::{self, Ciphers, Handshake};
use crate::secret::{Nonce, Proof, Secret, random};

/// Names a protocol and its version. Each begins with `tutti-`.
pub type Protocol = &'static [u8; 8];

/// How much longer a sealed message is than its payload.
pub const SEAL_BYTES: usize = size_of::<Proof>();

/// Whether what follows the handshake is encrypted. Both ends must choose alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privacy {
    /// It is not.
    Plain,
    /// It is. The challenge then begins with `tutti+`.
    Encrypted,
}

impl Privacy {
    const MARK: usize = 5;

    /// [`Privacy::Encrypted`] if `is_encrypted`.
    pub fn new(is_encrypted: bool) -> Self {
        if is_encrypted { Self::Encrypted } else { Self::Plain }
    }

    /// How much longer that makes a response, and a reply.
    pub const fn added_bytes(self) -> usize {
        if matches!(self, Self::Encrypted) { noise::HANDSHAKE_BYTES } else { 0 }
    }

    fn mark(self, protocol: Protocol) -> [u8; 8] {
        let mut marked = *protocol;
        marked[Self::MARK] = if self == Self::Encrypted { b'+' } else { b'-' };
        marked
    }
}

/// The length of a challenge from a server whose name has `name` bytes.
pub const fn challenge_len(name: usize) -> usize {
    8 + name + size_of::<Nonce>()
}

/// The length of a response whose claim has `claim` bytes.
pub const fn response_len(claim: usize) -> usize {
    size_of::<Nonce>() + claim + SEAL_BYTES
}

/// The server's first message.
pub struct Challenge(Vec<u8>);

impl Challenge {
    /// A fresh challenge from the server `name`, which is no secret.
    pub fn new(protocol: Protocol, name: &[u8]) -> io::Result<Self> {
        Self::with_privacy(Privacy::Plain, protocol, name)
    }

    /// As [`Challenge::new`], for a connection that may cross a network.
    pub fn with_privacy(privacy: Privacy, protocol: Protocol, name: &[u8]) -> io::Result<Self> {
        Ok(Self([&privacy.mark(protocol)[..], name, &random::<{ size_of::<Nonce>() }>()?].concat()))
    }

    /// The client's view of `message`. The error says who is there, if that is not the server `name`.
    pub fn parse(message: &[u8], protocol: Protocol, name: &[u8]) -> io::Result<Self> {
        Self::parse_with_privacy(Privacy::Plain, message, protocol, name)
    }

    /// As [`Challenge::parse`], for a connection that may cross a network.
    pub fn parse_with_privacy(
        privacy: Privacy,
        message: &[u8],
        protocol: Protocol,
        name: &[u8],
    ) -> io::Result<Self> {
        let other = Privacy::new(privacy == Privacy::Plain);
        Err(io::Error::other(match message.strip_prefix(&privacy.mark(protocol)) {
            Some(rest) if rest.starts_with(name) && message.len() == challenge_len(name.len()) => {
                return Ok(Self(message.into()));
            }
            Some(_) => "another rank listens there",
            None if message.starts_with(&other.mark(protocol)) => {
                "only one of the two ends encrypts; give both --encrypt or the setting mpi_encrypt"
            }
            None if message.starts_with(b"tutti") => "a version of Tutti with another protocol listens there",
            None => "another program listens there",
        }))
    }

    /// What the server sends.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    fn handshake(&self, secret: &Secret, is_client: bool) -> io::Result<Option<Handshake>> {
        (self.privacy() == Privacy::Encrypted).then(|| Handshake::new(secret, &self.0, is_client)).transpose()
    }

    /// What the server has chosen.
    pub fn privacy(&self) -> Privacy {
        Privacy::new(self.0[Privacy::MARK] == b'+')
    }

    /// The client's response, and its end of the session.
    pub fn respond(&self, claim: &[u8], secret: &Secret) -> io::Result<(Vec<u8>, Session)> {
        let nonce: Nonce = random()?;
        let mut session = Session::new(self.keys(secret, &nonce));
        let mut handshake = self.handshake(secret, true)?;
        let first = handshake.as_mut().map(Handshake::write).transpose()?;
        let sealed = session.seal(&[claim, first.as_slice().as_flattened()].concat());
        session.encryption = handshake.map_or(Encryption::None, Encryption::AwaitsReply);
        Ok(([&nonce[..], &sealed].concat(), session))
    }

    /// The client's claim and the server's end of the session, if `response` proves the secret. `secret_for` sees
    /// the claim before it is proven, in case the secret depends on who calls.
    pub fn verify<'a>(
        &self,
        response: &'a [u8],
        secret_for: impl FnOnce(&[u8]) -> Option<Secret>,
    ) -> Option<(&'a [u8], Session)> {
        let (nonce, sealed) = response.split_first_chunk()?;
        let claim = &sealed[..sealed.len().checked_sub(SEAL_BYTES + self.privacy().added_bytes())?];
        let secret = secret_for(claim)?;
        let [client, server] = self.keys(&secret, nonce);
        let mut session = Session::new([server, client]);
        let first = &session.open(sealed).ok()?[claim.len()..];
        if let Some(mut handshake) = self.handshake(&secret, false).ok()? {
            handshake.read(first).ok()?;
            session.encryption = Encryption::OwesReply(handshake.write().ok()?, handshake.finish().ok()?);
        }
        Some((claim, session))
    }

    fn keys(&self, secret: &Secret, nonce: &Nonce) -> [Secret; 2] {
        [b"client", b"server"].map(|side| Secret::from_bytes(secret.prove(&[side, &self.0, nonce])))
    }
}

/// One end of a connection. Each message is bound to that connection, its direction and its place in the order.
pub struct Session {
    send_key: Secret,
    receive_key: Secret,
    sent: u64,
    received: u64,
    encryption: Encryption,
}

#[derive(Default)]
enum Encryption {
    #[default]
    None,
    AwaitsReply(Handshake),
    OwesReply([u8; noise::HANDSHAKE_BYTES], Ciphers),
    Ready(Ciphers),
}

impl Session {
    fn new([send_key, receive_key]: [Secret; 2]) -> Self {
        Self { send_key, receive_key, sent: 0, received: 0, encryption: Encryption::None }
    }

    /// For a connection that is trusted without a handshake. It only tells Tutti's messages from others.
    pub fn without_secret() -> Self {
        Self::new([[0; 32]; 2].map(Secret::from_bytes))
    }

    /// The next message to send: `payload` and its MAC.
    pub fn seal(&mut self, payload: &[u8]) -> Vec<u8> {
        let mut message = payload.to_vec();
        self.encryption = match std::mem::take(&mut self.encryption) {
            Encryption::OwesReply(second, ciphers) => {
                message.extend(second);
                Encryption::Ready(ciphers)
            }
            other => other,
        };
        self.sent += 1;
        message.extend(self.send_key.prove(&[&self.sent.to_le_bytes(), &message]));
        message
    }

    /// The payload of the next message from the other end.
    pub fn open<'a>(&mut self, message: &'a [u8]) -> io::Result<&'a [u8]> {
        self.received += 1;
        let (key, number) = (&self.receive_key, self.received.to_le_bytes());
        let proven = message
            .split_last_chunk::<SEAL_BYTES>()
            .filter(|(payload, mac)| key.verify(&[&number, payload], *mac));
        let stranger = || io::Error::other("it does not know the job's secret");
        let mut payload = proven.ok_or_else(stranger)?.0;
        self.encryption = match std::mem::take(&mut self.encryption) {
            Encryption::AwaitsReply(mut handshake) => {
                let (reply, second) =
                    payload.split_last_chunk::<{ noise::HANDSHAKE_BYTES }>().ok_or_else(stranger)?;
                handshake.read(second)?;
                payload = reply;
                Encryption::Ready(handshake.finish()?)
            }
            other => other,
        };
        Ok(payload)
    }

    /// The ciphers for all that follows the reply, if the connection is encrypted.
    ///
    /// # Panics
    /// If the reply has not been sealed or opened, since the caller would go on in plain text.
    pub fn take_ciphers(&mut self) -> Option<Ciphers> {
        match std::mem::take(&mut self.encryption) {
            Encryption::None => None,
            Encryption::Ready(ciphers) => Some(ciphers),
            _ => panic!("the handshake is not over"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROTOCOL: Protocol = b"tutti-x1";
    const SECRET: Secret = Secret::from_bytes([7; 32]);

    fn challenge() -> Challenge {
        Challenge::new(PROTOCOL, b"me").unwrap()
    }

    #[test]
    fn a_client_is_told_who_listens_instead() {
        let sent = challenge();
        let error =
            |message, protocol, name| Challenge::parse(message, protocol, name).err().unwrap().to_string();
        assert!(error(sent.as_bytes(), PROTOCOL, b"it").starts_with("another rank"));
        assert!(error(sent.as_bytes(), b"tutti-x2", b"me").starts_with("a version"));
        assert!(error(b"SSH-2.0", PROTOCOL, b"me").starts_with("another program"));
    }

    #[test]
    fn a_message_holds_for_one_secret_connection_direction_and_place() {
        let sent = challenge();
        let heard = Challenge::parse(sent.as_bytes(), PROTOCOL, b"me").unwrap();
        let (response, mut client) = heard.respond(b"claim", &SECRET).unwrap();
        assert_eq!([sent.as_bytes().len(), response.len()], [challenge_len(2), response_len(5)]);
        assert!(sent.verify(&response, |_| Some(Secret::from_bytes([8; 32]))).is_none());
        assert!(challenge().verify(&response, |_| Some(SECRET)).is_none());
        let (claim, mut server) = sent.verify(&response, |_| Some(SECRET)).unwrap();
        assert_eq!(claim, b"claim");
        let (reply, second) = (server.seal(b"yes"), server.seal(b"yes"));
        assert!(heard.respond(b"claim", &SECRET).unwrap().1.open(&reply).is_err());
        assert_eq!(client.open(&reply).unwrap(), b"yes");
        assert!(client.open(&reply).is_err());
        assert!(server.open(&second).is_err());
    }

    #[test]
    fn both_ends_encrypt_or_neither_does() {
        let sent = Challenge::with_privacy(Privacy::Encrypted, PROTOCOL, b"me").unwrap();
        let parse = |privacy, sent: &Challenge| {
            Challenge::parse_with_privacy(privacy, sent.as_bytes(), PROTOCOL, b"me")
        };
        for mixed in [parse(Privacy::Plain, &sent), parse(Privacy::Encrypted, &challenge())] {
            assert!(mixed.is_err_and(|error| error.to_string().contains("only one")));
        }
        let (response, mut client) =
            parse(Privacy::Encrypted, &sent).unwrap().respond(b"claim", &SECRET).unwrap();
        assert_eq!(response.len(), response_len(5) + Privacy::Encrypted.added_bytes());
        let (claim, mut server) = sent.verify(&response, |_| Some(SECRET)).unwrap();
        assert_eq!([claim, client.open(&server.seal(b"yes")).unwrap()], [&b"claim"[..], b"yes"]);
        let records = server.take_ciphers().unwrap().encryptor.encrypt(b"data");
        assert_eq!(client.take_ciphers().unwrap().decryptor.decrypt(&records).unwrap(), b"data");
    }

    #[test]
    fn fuzzed_messages_are_refused() {
        let sent = challenge();
        let (response, client) = sent.respond(b"claim", &SECRET).unwrap();
        let reply = sent.verify(&response, |_| Some(SECRET)).unwrap().1.seal(b"yes");
        tutti_fuzz::Fuzzer::new([sent.as_bytes(), &response, &reply]).run(|message| {
            let mut client = Session::new([client.send_key.clone(), client.receive_key.clone()]);
            assert_eq!(sent.verify(message, |_| Some(SECRET)).is_some(), message == response);
            assert_eq!(client.open(message).is_ok(), message == reply);
            Challenge::parse(message, PROTOCOL, b"me").is_ok() || message == response || message == reply
        });
    }
}
