//! Java's own key store format.
//!
//! The `jks` crate checks the password and unlocks keys. The entries are walked here, since its reader can't do without
//! a password, and allocates on the word of a length field.

use jks::common::{PRIVATE_KEY_TAG, TRUSTED_CERT_TAG, WHITENER_MESSAGE};
use jks::decoder::Decoder;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::contents::{Store, StoreError, Wanted};

const JKS: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
/// The same layout, with another cipher for keys.
const JCEKS: [u8; 4] = [0xce; 4];
const DIGEST_BYTES: usize = 20;
const DATE_BYTES: usize = 8;

pub(super) fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(&JKS) || bytes.starts_with(&JCEKS)
}

pub(super) fn parse(bytes: &[u8], password: Option<&str>, wanted: Wanted) -> Result<Store, StoreError> {
    let (body, mut digest) =
        bytes.split_last_chunk::<DIGEST_BYTES>().map(|(a, b)| (a, &b[..])).ok_or(StoreError::Damaged)?;
    let entries = Reader(body).entries().ok_or(StoreError::Damaged)?;
    // As in Java, the password only proves the file intact, and certificates can be read without it.
    if let Some(password) = password {
        let mut check = Decoder::new(&mut digest);
        [&utf16(password), WHITENER_MESSAGE, body].into_iter().for_each(|part| check.update_digest(part));
        check.verify_digest().map_err(|_| StoreError::StorePassword)?;
    }
    let mut store = Store::default();
    for Entry { locked_key, mut chain } in entries {
        match (wanted, locked_key) {
            // Of a key's chain, Java trusts the first certificate alone.
            (Wanted::Trusted, _) => chain.truncate(1),
            (Wanted::Keys { .. }, Some(_)) if bytes.starts_with(&JCEKS) => return Err(StoreError::StoreCipher),
            (Wanted::Keys { password: own }, Some(locked)) => {
                // Only a store that was proved intact may get here: the crate does not check a key's bounds.
                let password = password.ok_or(StoreError::StorePassword)?;
                let key = jks::keyprotector::decrypt(locked, &utf16(own.unwrap_or(password)), <[u8]>::to_vec);
                store.keys.push(PrivateKeyDer::Pkcs8(key.map_err(|_| StoreError::KeyPassword)?.into()));
            }
            _ => {}
        }
        store.certificates.extend(chain);
    }
    Ok(store)
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

struct Entry<'a> {
    locked_key: Option<&'a [u8]>,
    chain: Vec<CertificateDer<'static>>,
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn entries(&mut self) -> Option<Vec<Entry<'a>>> {
        let (_magic, version, count) = (self.number()?, self.number()?, self.number()?);
        (0..count).map(|_| self.entry(version)).collect()
    }

    fn entry(&mut self, version: u32) -> Option<Entry<'a>> {
        let (tag, _alias, _date) = (self.number()?, self.text()?, self.0.split_off(..DATE_BYTES)?);
        let (locked_key, count) = match tag {
            PRIVATE_KEY_TAG => (Some(self.blob()?), self.number()?),
            TRUSTED_CERT_TAG => (None, 1),
            _ => return None,
        };
        Some(Entry { locked_key, chain: (0..count).map(|_| self.certificate(version)).collect::<Option<_>>()? })
    }

    fn certificate(&mut self, version: u32) -> Option<CertificateDer<'static>> {
        if version >= 2 {
            let _type = self.text()?;
        }
        Some(self.blob()?.to_vec().into())
    }

    fn number(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.0.split_off(..4)?.try_into().ok()?))
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let length = u16::from_be_bytes(self.0.split_off(..2)?.try_into().ok()?);
        self.0.split_off(..usize::from(length))
    }

    fn blob(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.number()?).ok()?;
        self.0.split_off(..length)
    }
}
