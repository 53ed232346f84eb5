//! PKCS#12 stores, and the encrypted PKCS#8 keys that they share their ciphers with.

use p12_keystore::error::Error;
use p12_keystore::{CertificateBag, Pkcs12Archive, PrivateKeyBag};
use rustls::pki_types::PrivateKeyDer;

use super::contents::{Store, StoreError, Wanted};

pub(super) fn parse(bytes: &[u8], password: Option<&str>, wanted: Wanted) -> Result<Store, StoreError> {
    let archive = Pkcs12Archive::from_pkcs12(bytes, password.unwrap_or_default()).map_err(|error| match error {
        Error::MacError(_) | Error::UnpadError | Error::Pkcs5Error(_) => StoreError::StorePassword,
        Error::UnsupportedEncryptionScheme | Error::UnsupportedMacAlgorithm | Error::InvalidParameters => {
            StoreError::StoreCipher
        }
        _ => StoreError::Damaged,
    })?;
    // As in Java, the issuers of a key's certificate are not trusted merely for standing in its chain.
    let all = !matches!(wanted, Wanted::Trusted) || archive.keys.is_empty();
    let counts = |bag: &&CertificateBag| all || bag.trusted || bag.local_key_id.is_some();
    Ok(Store {
        certificates: archive.certs.iter().filter(counts).map(|bag| bag.cert.as_der().to_vec().into()).collect(),
        keys: archive.keys.iter().map(key).collect(),
    })
}

/// Kafka's Java clients want PEM keys under PKCS#12's own 3DES scheme, which no PKCS#8 crate knows. So the key is
/// framed as a store of one entry, whose reader knows that scheme and the modern ones.
pub(super) fn decrypt_key(encrypted: &[u8], password: &str) -> Result<PrivateKeyDer<'static>, StoreError> {
    const SEQUENCE: u8 = 0x30;
    const OCTETS: u8 = 0x04;
    const EXPLICIT: u8 = 0xa0;
    const VERSION_3: &[u8] = b"\x02\x01\x03";
    const DATA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
    const SHROUDED_KEY: &[u8] = b"\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02";

    let typed = |oid: &[u8], content: &[u8]| frame(SEQUENCE, &[oid, &frame(EXPLICIT, content)].concat());
    let list_of = |entry: &[u8]| typed(DATA, &frame(OCTETS, &frame(SEQUENCE, entry)));
    let store = frame(SEQUENCE, &[VERSION_3, &list_of(&list_of(&typed(SHROUDED_KEY, encrypted)))].concat());
    match Pkcs12Archive::from_pkcs12(&store, password) {
        Ok(archive) => archive.keys.first().map(key).ok_or(StoreError::Damaged),
        // Now and then a wrong password yields good padding, and then no key.
        Err(Error::UnpadError | Error::Pkcs5Error(_) | Error::InvalidPrivateKey) => Err(StoreError::KeyPassword),
        Err(_) => Err(StoreError::KeyCipher),
    }
}

fn key(bag: &PrivateKeyBag) -> PrivateKeyDer<'static> {
    PrivateKeyDer::Pkcs8(bag.key.as_der().to_vec().into())
}

/// One DER value.
fn frame(tag: u8, content: &[u8]) -> Vec<u8> {
    let length: Vec<u8> = content.len().to_be_bytes().into_iter().skip_while(|byte| *byte == 0).collect();
    match u8::try_from(content.len()) {
        Ok(short @ ..0x80) => [&[tag, short], content].concat(),
        _ => [&[tag, 0x80 | length.len() as u8], &length[..], content].concat(),
    }
}
