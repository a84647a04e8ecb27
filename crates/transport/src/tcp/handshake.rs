//! The messages in which the two ends of a connection prove the job's secret. Each has a fixed length.
//!
//! ```text
//! caller                                         listener
//!                                          <-    greeting: version, identity, nonce
//!   call: identity, shard, host, nonce, proof ->
//!                                          <-    answer: verdict, proof
//! ```
//! The listener speaks first, so a caller that reaches some other service sends it nothing.

use tutti_os::secret::{Nonce, Proof, Secret};

use crate::Identity;

/// Changes whenever the handshake, the framing or the engine's frames do.
const VERSION: &[u8; 8] = b"tutti-t1";
const HOST: usize = 64;

pub const GREETING: usize = VERSION.len() + Identity::BYTES + size_of::<Nonce>();
pub const CALL: usize = Identity::BYTES + 1 + HOST + size_of::<Nonce>() + size_of::<Proof>();
pub const ANSWER: usize = 1 + size_of::<Proof>();

pub fn greeting(listener: Identity, nonce: Nonce) -> Vec<u8> {
    [&VERSION[..], &listener.to_bytes(), &nonce].concat()
}

/// Says why `greeting` does not come from `expected`, if it does not.
pub fn check_greeting(greeting: &[u8], expected: Identity) -> Result<(), &'static str> {
    match greeting.strip_prefix(VERSION) {
        Some(rest) if rest.starts_with(&expected.to_bytes()) => Ok(()),
        Some(_) => Err("another rank listens there"),
        None if greeting.starts_with(b"tutti-") => {
            Err("a version of Tutti with another protocol listens there")
        }
        None => Err("another program listens there"),
    }
}

/// What a caller claims.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub caller: Identity,
    pub shard: usize,
    pub host: String,
}

impl Call {
    pub fn encode(&self, greeting: &[u8], nonce: Nonce, secret: &Secret) -> Vec<u8> {
        let mut host = self.host.clone().into_bytes();
        host.resize(HOST, 0);
        let claim = [&self.caller.to_bytes()[..], &[self.shard as u8], &host, &nonce].concat();
        [&claim[..], &secret.prove(&[b"tcp caller", greeting, &claim])].concat()
    }

    /// Reads a call, if it proves the secret that `secret_of` gives for its job.
    pub fn decode(message: &[u8], greeting: &[u8], secret_of: impl Fn([u8; 16]) -> Secret) -> Option<Self> {
        let (claim, proof): (_, &Proof) = message.split_last_chunk()?;
        let (&caller, rest) = claim.split_first_chunk()?;
        let (caller, (&shard, rest)) = (Identity::from_bytes(caller), rest.split_first()?);
        secret_of(caller.job).verify(&[b"tcp caller", greeting, claim], proof).then_some(())?;
        let host = String::from_utf8_lossy(rest.get(..HOST)?).trim_end_matches('\0').to_owned();
        Some(Self { caller, shard: shard.into(), host })
    }
}

/// The answer to a call that was proven. It is turned down when the two have another connection.
pub fn answer(accepted: bool, call: &[u8], secret: &Secret) -> Vec<u8> {
    let verdict = [u8::from(accepted)];
    [&verdict[..], &secret.prove(&[b"tcp listener", call, &verdict])].concat()
}

/// Whether `call` was accepted, if `answer` proves the secret.
pub fn read_answer(answer: &[u8], call: &[u8], secret: &Secret) -> Option<bool> {
    let (&verdict, proof) = answer.split_first()?;
    secret.verify(&[b"tcp listener", call, &[verdict]], proof).then_some(verdict == 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Rng;

    /// `message` with a bit flipped, cut short, or made longer.
    fn damaged(message: &[u8], rng: &mut Rng) -> Vec<u8> {
        let (mut copy, at) = (message.to_vec(), rng.below(message.len()));
        match rng.below(3) {
            0 => copy[at] ^= 1 << rng.below(8),
            1 => copy.truncate(at),
            _ => copy.insert(at, rng.below(256) as u8),
        }
        copy
    }

    #[test]
    fn fuzzed_handshakes_are_refused() {
        let (secret, mut rng) = (Secret::from_bytes([7; 32]), Rng(1));
        let [caller, listener] = [0, 1].map(|rank| Identity { job: [3; 16], rank });
        let (claim, hello) = (Call { caller, shard: 2, host: "node1".into() }, greeting(listener, [1; 16]));
        let call = claim.encode(&hello, [2; 16], &secret);
        let reply = answer(true, &call, &secret);
        assert_eq!([hello.len(), call.len(), reply.len()], [GREETING, CALL, ANSWER]);
        assert_eq!(check_greeting(&hello, listener), Ok(()));
        assert!(check_greeting(&hello, caller).is_err());
        assert_eq!(Call::decode(&call, &hello, |_| secret.clone()), Some(claim));
        assert_eq!(Call::decode(&call, &hello, |_| Secret::from_bytes([8; 32])), None);
        assert_eq!(read_answer(&reply, &call, &secret), Some(true));
        for _ in 0..500 {
            assert_eq!(Call::decode(&damaged(&call, &mut rng), &hello, |_| secret.clone()), None);
            assert_eq!(Call::decode(&call, &damaged(&hello, &mut rng), |_| secret.clone()), None);
            assert_eq!(read_answer(&damaged(&reply, &mut rng), &call, &secret), None);
            assert_eq!(read_answer(&reply, &damaged(&call, &mut rng), &secret), None);
        }
    }

    #[test]
    fn fuzzed_claims_with_a_true_proof_do_no_harm() {
        let (secret, caller) = (Secret::from_bytes([7; 32]), Identity { job: [3; 16], rank: 0 });
        let call = Call { caller, shard: 2, host: "node1".into() }.encode(b"hello", [2; 16], &secret);
        tutti_fuzz::Fuzzer::new([&call[..CALL - size_of::<Proof>()]]).run(|claim| {
            let proven = [claim, &secret.prove(&[b"tcp caller", b"hello", claim])].concat();
            check_greeting(claim, caller).is_ok()
                | Call::decode(&proven, b"hello", |_| secret.clone()).is_some()
        });
    }
}
