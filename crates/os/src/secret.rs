//! A job's secret, and what is derived from it. [`crate::auth`] proves it to a peer.

use std::fmt;
use std::io;

use hmac::{Hmac, Mac};
use sha2::Sha256;

/// A value used once, so that a proof cannot be replayed.
pub type Nonce = [u8; 16];
/// Evidence that its maker knows a [`Secret`].
pub type Proof = [u8; 32];

/// 256 random bits that only the members of a job know.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret([u8; 32]);

impl Secret {
    /// Draws a fresh secret from the kernel.
    pub fn random() -> io::Result<Self> {
        random().map(Self)
    }

    /// The secret with these bits.
    pub const fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The bits, for a channel that is already private.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// Reads what [`Secret::to_hex`] wrote.
    pub fn from_hex(text: &str) -> Option<Self> {
        from_hex(text)?.try_into().ok().map(Self)
    }

    /// The bits as text, for the environment or a launcher's key-value store.
    pub fn to_hex(&self) -> String {
        to_hex(&self.0)
    }

    /// Proves knowledge of the secret, bound to `parts`: a purpose, both nonces and whatever is claimed.
    pub fn prove(&self, parts: &[&[u8]]) -> Proof {
        self.mac(parts).finalize().into_bytes().into()
    }

    /// Checks in constant time that `proof` was made from this secret and these `parts`.
    pub fn verify(&self, parts: &[&[u8]], proof: &[u8]) -> bool {
        self.mac(parts).verify_slice(proof).is_ok()
    }

    /// A value for `purpose` that every member computes alike, and that may be shown to anyone.
    pub fn derive(&self, purpose: &str) -> [u8; 16] {
        let proof = self.prove(&[b"derive", purpose.as_bytes()]);
        std::array::from_fn(|i| proof[i])
    }

    fn mac(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        let mut mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        for part in parts {
            mac.update(&(part.len() as u64).to_le_bytes());
            mac.update(part);
        }
        mac
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Draws `N` random bytes from the kernel.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    fill_randomly(&mut bytes).map(|()| bytes)
}

pub(crate) fn fill_randomly(bytes: &mut [u8]) -> io::Result<()> {
    let mut filled = 0;
    while filled < bytes.len() {
        let flags = rustix::rand::GetRandomFlags::empty();
        filled += rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes[filled..], flags))?;
    }
    Ok(())
}

/// Two lower-case digits for each byte.
pub fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Reads what [`to_hex`] wrote.
pub fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |c: u8| char::from(c).to_digit(16).map(|d| d as u8);
    text.as_bytes().chunks(2).map(|pair| Some(digit(pair[0])? << 4 | digit(*pair.get(1)?)?)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_only_for_its_secret_and_its_parts() {
        let (ours, theirs) = (Secret::random().unwrap(), Secret::random().unwrap());
        let proof = ours.prove(&[b"ab", b"c"]);
        assert!(ours.verify(&[b"ab", b"c"], &proof));
        assert!(!ours.verify(&[b"a", b"bc"], &proof));
        assert!(!theirs.verify(&[b"ab", b"c"], &proof));
    }

    #[test]
    fn hex_round_trips_and_rejects_other_text() {
        let secret = Secret::random().unwrap();
        assert_eq!(Secret::from_hex(&secret.to_hex()), Some(secret));
        assert_eq!(from_hex("abc"), None);
        assert_eq!(from_hex("zz"), None);
    }
}
