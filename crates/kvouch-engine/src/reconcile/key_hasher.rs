//! Keyed hashes, which stand in for keys wherever those would be kept or shown.

use aws_lc_rs::hmac;

#[derive(Clone)]
pub struct KeyHasher(hmac::Key);

impl KeyHasher {
    pub fn new(secret: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }

    /// For hashes that are not kept.
    pub fn random() -> Self {
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret).expect("the system has random numbers");
        Self::new(&hex::encode(secret))
    }

    pub fn hash(&self, key: &[u8]) -> String {
        let mut digits = [0; 64];
        hex::encode_to_slice(hmac::sign(&self.0, key), &mut digits).expect("a hash has 32 bytes");
        String::from_utf8_lossy(&digits).into()
    }

    /// The hash of a key of several columns.
    pub fn hash_all(&self, parts: &[&[u8]]) -> String {
        self.hash(&parts.join(&0x1f))
    }

    /// The start of the hash, as [`kvouch_core::recovery::short_hash`] reads it from the text.
    pub fn short_hash(&self, key: &[u8]) -> u64 {
        hmac::sign(&self.0, key).as_ref().first_chunk().map_or(0, |start| u64::from_be_bytes(*start))
    }

    /// Tells this secret from another.
    pub fn fingerprint(&self) -> String {
        self.hash(b"kvouch")[..16].into()
    }
}
