//! Ed25519 keys in PEM files, and the signatures that they make.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, ParsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kvouch_core::text::decoding;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::secret::sha256;

const ALGORITHM: &str = "ed25519";
const LARGEST_KEY_FILE: u64 = 64 << 10;

/// No message is the parser's own, which could quote the key.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("cannot read the key {}: {kind}", path.display())]
    Unreadable { path: PathBuf, kind: std::io::ErrorKind },
    #[error("{} is not an unencrypted Ed25519 private key in PEM, as `openssl genpkey -algorithm ed25519` makes", .0.display())]
    NotPrivate(PathBuf),
    #[error("{} is not an Ed25519 public key in PEM, as `openssl pkey -pubout` makes", .0.display())]
    NotPublic(PathBuf),
}

pub struct SigningKey {
    pair: Ed25519KeyPair,
    pub public: PublicKey,
}

pub struct PublicKey {
    key: ParsedPublicKey,
    /// The SHA-256 of the key's DER.
    pub fingerprint: String,
    der: Vec<u8>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    /// Always ed25519.
    algorithm: String,
    /// The key's SubjectPublicKeyInfo in DER, as Base64.
    public_key: String,
    /// The signature, as Base64.
    value: String,
}

/// None if the file holds no such object.
fn read_pem<T: PemObject>(path: &Path) -> Result<Option<T>, KeyError> {
    let mut text = Vec::new();
    File::open(path)
        .and_then(|file| decoding(file.take(LARGEST_KEY_FILE)).read_to_end(&mut text))
        .map_err(|error| KeyError::Unreadable { path: path.into(), kind: error.kind() })?;
    Ok(T::from_pem_slice(&text).ok())
}

impl SigningKey {
    pub fn read(path: &Path) -> Result<Self, KeyError> {
        let parse = |der: PrivatePkcs8KeyDer| {
            let pair = Ed25519KeyPair::from_pkcs8(der.secret_pkcs8_der()).ok()?;
            Some(Self { public: PublicKey::from_der(pair.public_key().as_der().ok()?.as_ref())?, pair })
        };
        read_pem(path)?.and_then(parse).ok_or_else(|| KeyError::NotPrivate(path.into()))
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
    pub fn read(path: &Path) -> Result<Self, KeyError> {
        let key = read_pem(path)?.and_then(|der: SubjectPublicKeyInfoDer| Self::from_der(&der));
        key.ok_or_else(|| KeyError::NotPublic(path.into()))
    }

    fn from_der(der: &[u8]) -> Option<Self> {
        Some(Self { key: ParsedPublicKey::new(&ED25519, der).ok()?, fingerprint: sha256(der), der: der.into() })
    }
}

impl Signature {
    /// The key that comes with the signature, if that key has signed this message. The key may be anybody's.
    pub(super) fn signer(&self, message: &[u8]) -> Option<PublicKey> {
        let signer = PublicKey::from_der(&BASE64_STANDARD.decode(&self.public_key).ok()?)?;
        signer.key.verify_sig(message, &BASE64_STANDARD.decode(&self.value).ok()?).ok()?;
        (self.algorithm == ALGORITHM).then_some(signer)
    }
}
