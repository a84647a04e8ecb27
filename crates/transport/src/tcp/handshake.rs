//! TCP's part in the handshake of [`tutti_os::auth`]. Each message has a fixed length.
//!
//! The listener is named by its identity, and the caller claims a [`Call`]. The reply is one byte: whether the call
//! is accepted, which it is unless the two have another connection.

use tutti_os::auth::{self, Challenge, Protocol, Session};
use tutti_os::secret::Secret;

use crate::Identity;

/// Changes whenever the handshake, the framing or the engine's frames do.
pub const PROTOCOL: Protocol = b"tutti-t2";
const HOST: usize = 64;

pub const CHALLENGE: usize = auth::challenge_len(Identity::BYTES);
pub const RESPONSE: usize = auth::response_len(Identity::BYTES + 1 + HOST);
pub const REPLY: usize = 1 + auth::SEAL_BYTES;

/// What a caller claims.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub caller: Identity,
    pub shard: usize,
    pub host: String,
}

impl Call {
    pub fn encode(&self) -> Vec<u8> {
        let mut host = self.host.clone().into_bytes();
        host.resize(HOST, 0);
        [&self.caller.to_bytes()[..], &[self.shard as u8], &host].concat()
    }

    fn decode(claim: &[u8]) -> Option<Self> {
        let (&caller, rest) = claim.split_first_chunk()?;
        let (&shard, host) = rest.split_first().filter(|(_, host)| host.len() == HOST)?;
        let host = String::from_utf8_lossy(host).trim_end_matches('\0').to_owned();
        Some(Self { caller: Identity::from_bytes(caller), shard: shard.into(), host })
    }

    /// Reads a response, if it proves the secret that `secret_of` gives for its job.
    pub fn verify(
        response: &[u8],
        challenge: &Challenge,
        secret_of: impl Fn([u8; 16]) -> Secret,
    ) -> Option<(Self, Session)> {
        let (claim, session) = challenge.verify(response, |claim| Some(secret_of(*claim.first_chunk()?)))?;
        Some((Self::decode(claim)?, session))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_claims_with_a_true_proof_do_no_harm() {
        let (secret, caller) = (Secret::from_bytes([7; 32]), Identity { job: [3; 16], rank: 0 });
        let (call, challenge) =
            (Call { caller, shard: 2, host: "node1".into() }, Challenge::new(PROTOCOL, &[]).unwrap());
        let read = |claim: &[u8]| {
            let (response, _) = challenge.respond(claim, &secret).unwrap();
            let (call, _) = Call::verify(&response, &challenge, |_| secret.clone())?;
            assert_eq!(response.len(), RESPONSE);
            Some(call)
        };
        assert_eq!(read(&call.encode()).as_ref(), Some(&call));
        tutti_fuzz::Fuzzer::new([call.encode()]).run(|claim| read(claim).is_some());
    }
}
