//! Other crates' implementations of the protocol's primitives, in the form that `snow` takes them.
//!
//! The cipher is AWS-LC's, which reads one buffer and writes another, and has code for AVX-512 and for Graviton. Those that
//! `snow` offers copy the data first, and take twice as long.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ed25519_compact::x25519::{PublicKey, SecretKey};
use sha2::Digest;
use snow::params::{CipherChoice, DHChoice, HashChoice};
use snow::resolvers::CryptoResolver;
use snow::types::{Cipher, Dh, Hash, Random};

use super::TAG;

/// The primitives that [`super::PROTOCOL`] names.
pub struct Primitives;

impl CryptoResolver for Primitives {
    fn resolve_rng(&self) -> Option<Box<dyn Random>> {
        Some(Box::new(Kernel))
    }

    fn resolve_dh(&self, _: &DHChoice) -> Option<Box<dyn Dh>> {
        Some(Box::<X25519>::default())
    }

    fn resolve_hash(&self, _: &HashChoice) -> Option<Box<dyn Hash>> {
        Some(Box::<Sha256>::default())
    }

    fn resolve_cipher(&self, _: &CipherChoice) -> Option<Box<dyn Cipher>> {
        Some(Box::<AesGcm>::default())
    }
}

struct Kernel;

impl Random for Kernel {
    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), snow::Error> {
        crate::secret::fill_randomly(bytes).map_err(|_| snow::Error::Rng)
    }
}

#[derive(Default)]
struct X25519 {
    private: [u8; 32],
    public: [u8; 32],
}

impl Dh for X25519 {
    fn name(&self) -> &'static str {
        "25519"
    }

    fn pub_len(&self) -> usize {
        self.public.len()
    }

    fn priv_len(&self) -> usize {
        self.private.len()
    }

    fn set(&mut self, private: &[u8]) {
        self.private.copy_from_slice(private);
        self.public =
            *SecretKey::new(self.private).recover_public_key().expect("a clamped scalar is never zero");
    }

    fn generate(&mut self, random: &mut dyn Random) -> Result<(), snow::Error> {
        let mut private = [0; 32];
        random.try_fill_bytes(&mut private).map(|()| self.set(&private))
    }

    fn pubkey(&self) -> &[u8] {
        &self.public
    }

    fn privkey(&self) -> &[u8] {
        &self.private
    }

    fn dh(&self, public: &[u8], out: &mut [u8]) -> Result<(), snow::Error> {
        let public = PublicKey::new(*public.first_chunk().ok_or(snow::Error::Dh)?);
        let shared = public.dh(&SecretKey::new(self.private)).map_err(|_| snow::Error::Dh)?;
        out[..shared.len()].copy_from_slice(&shared[..]);
        Ok(())
    }
}

#[derive(Default)]
struct Sha256(sha2::Sha256);

impl Hash for Sha256 {
    fn name(&self) -> &'static str {
        "SHA256"
    }

    fn block_len(&self) -> usize {
        64
    }

    fn hash_len(&self) -> usize {
        sha2::Sha256::output_size()
    }

    fn reset(&mut self) {
        self.0.reset();
    }

    fn input(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    fn result(&mut self, out: &mut [u8]) {
        let digest = self.0.finalize_reset();
        out[..digest.len()].copy_from_slice(&digest);
    }
}

#[derive(Default)]
struct AesGcm(Option<LessSafeKey>);

impl AesGcm {
    fn key(&self) -> &LessSafeKey {
        self.0.as_ref().expect("snow sets a key before it uses the cipher")
    }

    /// As section 12.4 of the specification has it.
    fn nonce(number: u64) -> Nonce {
        let mut nonce = [0; NONCE_LEN];
        nonce[NONCE_LEN - size_of::<u64>()..].copy_from_slice(&number.to_be_bytes());
        Nonce::assume_unique_for_key(nonce)
    }
}

impl Cipher for AesGcm {
    fn name(&self) -> &'static str {
        "AESGCM"
    }

    fn set(&mut self, key: &[u8; 32]) {
        self.0 = Some(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("the key has 256 bits")));
    }

    fn encrypt(&self, number: u64, associated: &[u8], data: &[u8], out: &mut [u8]) -> usize {
        let (out, tag) = out[..data.len() + TAG].split_at_mut(data.len());
        self.key()
            .seal_out_of_place_scatter(Self::nonce(number), Aad::from(associated), data, out, &[], tag)
            .expect("the lengths match");
        data.len() + TAG
    }

    fn decrypt(
        &self,
        number: u64,
        associated: &[u8],
        message: &[u8],
        out: &mut [u8],
    ) -> Result<usize, snow::Error> {
        let (data, tag) = message.split_last_chunk::<TAG>().ok_or(snow::Error::Decrypt)?;
        let (nonce, out) = (Self::nonce(number), &mut out[..data.len()]);
        let opened = self.key().open_separate_gather(nonce, Aad::from(associated), data, tag, out);
        opened.map(|()| data.len()).map_err(|_| snow::Error::Decrypt)
    }
}

#[cfg(test)]
mod tests {
    use snow::Builder;

    use super::*;
    use crate::noise::PROTOCOL;
    use crate::secret::{from_hex, to_hex};

    /// The inputs and results are from the test vectors of Cacophony, another implementation of Noise.
    #[test]
    fn messages_match_those_of_another_implementation() {
        let key = |hex| <[u8; 32]>::try_from(from_hex(hex).unwrap()).unwrap();
        let shared = key("54686973206973206d7920417573747269616e20706572737065637469766521");
        let own = [
            key("893e28b9dc6ca8d611ab664754b8ceb7bac5117349a4439a6b0569da977c464a"),
            key("bbdb4cdbd309f1a1f2e1456967fe288cadd6f712d65dc7b7793d5e63da6b375b"),
        ];
        let [client, server] = own.each_ref().map(|own| {
            let builder = Builder::with_resolver(PROTOCOL.parse().unwrap(), Box::new(Primitives));
            builder
                .psk(0, &shared)
                .unwrap()
                .prologue(b"John Galt")
                .unwrap()
                .fixed_ephemeral_key_for_testing_only(own)
        });
        let (mut client, mut server) = (client.build_initiator().unwrap(), server.build_responder().unwrap());
        let (mut message, mut data) = ([0; 100], [0; 100]);
        let len = client.write_message(b"Ludwig von Mises", &mut message).unwrap();
        server.read_message(&message[..len], &mut data).unwrap();
        let len = server.write_message(b"Murray Rothbard", &mut message).unwrap();
        client.read_message(&message[..len], &mut data).unwrap();
        let client = client.into_stateless_transport_mode().unwrap();
        let len = client.write_message(1, b"Jean-Baptiste Say", &mut message).unwrap();
        assert_eq!(
            to_hex(&message[..len]),
            "6cfc49a3e65472edc2d0152abe5ce950170a8a47c959f30bd48b5f0aacf29adbfd"
        );
    }
}
