//! Ed25519 keys in PEM files, and the signatures that they make.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, ParsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::decoded;
use super::secret::sha256;

const ALGORITHM: &str = "ed25519";
const LARGEST_KEY_FILE: u64 = 64 << 10;

pub struct SigningKey {
    pair: Ed25519KeyPair,
    pub public: PublicKey,
}

pub struct PublicKey {
    key: ParsedPublicKey,
    /// The SHA-256 of its DER.
    pub fingerprint: String,
    der: Vec<u8>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    /// Always ed25519.
    algorithm: String,
    /// Its SubjectPublicKeyInfo in DER, as Base64.
    public_key: String,
    /// As Base64.
    value: String,
}

/// None if it holds no such object. The parser's own error may quote the file, and so is dropped.
fn read_pem<T: PemObject>(path: &Path) -> Result<Option<T>, String> {
    let mut text = Vec::new();
    File::open(path)
        .and_then(|file| decoded(file.take(LARGEST_KEY_FILE)).read_to_end(&mut text))
        .map_err(|error| format!("cannot read the key {}: {}", path.display(), error.kind()))?;
    Ok(T::from_pem_slice(&text).ok())
}

impl SigningKey {
    pub fn read(path: &Path) -> Result<Self, String> {
        let parse = |der: PrivatePkcs8KeyDer| {
            let pair = Ed25519KeyPair::from_pkcs8(der.secret_pkcs8_der()).ok()?;
            Some(Self { public: PublicKey::from_der(pair.public_key().as_der().ok()?.as_ref())?, pair })
        };
        read_pem(path)?.and_then(parse).ok_or_else(|| {
            format!(
                "{} is not an unencrypted Ed25519 private key in PEM, as `openssl genpkey -algorithm ed25519` makes",
                path.display()
            )
        })
    }

    pub(super) fn sign(&self, message: &[u8]) -> Signature {
        Signature {
            algorithm: ALGORITHM.into(),
            public_key: BASE64_STANDARD.encode(&self.public.der),
            value: BASE64_STANDARD.encode(self.pair.sign(message)),
        }
    }
}

impl PublicKey {
    pub fn read(path: &Path) -> Result<Self, String> {
        read_pem(path)?.and_then(|der: SubjectPublicKeyInfoDer| Self::from_der(&der)).ok_or_else(|| {
            format!("{} is not an Ed25519 public key in PEM, as `openssl pkey -pubout` makes", path.display())
        })
    }

    fn from_der(der: &[u8]) -> Option<Self> {
        Some(Self { key: ParsedPublicKey::new(&ED25519, der).ok()?, fingerprint: sha256(der), der: der.into() })
    }
}

impl Signature {
    /// The key that it comes with, if that key has signed this message. Whose key that is, is another question.
    pub(super) fn signer(&self, message: &[u8]) -> Option<PublicKey> {
        let signer = PublicKey::from_der(&BASE64_STANDARD.decode(&self.public_key).ok()?)?;
        signer.key.verify_sig(message, &BASE64_STANDARD.decode(&self.value).ok()?).ok()?;
        (self.algorithm == ALGORITHM).then_some(signer)
    }
}
