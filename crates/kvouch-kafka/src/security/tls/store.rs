//! Reads certificates and keys from a file or a setting, whose format is told from its content.

use rustls::pki_types::PrivateKeyDer;

use super::contents::{Store, StoreError, Wanted};
use super::{certificate, jks, pem, pkcs12};
use crate::properties::{Property, PropertyError};

/// `source` is a path if its name ends in `location`, and else PEM text.
pub(super) fn read(source: &Property, password: Option<&str>, wanted: Wanted) -> Result<Store, PropertyError> {
    let bytes = if source.name.ends_with("location") { source.read()? } else { source.value().into() };
    parse(&bytes, password, wanted).map_err(|error| explain(error, source, password, wanted))
}

pub(super) fn parse(bytes: &[u8], password: Option<&str>, wanted: Wanted) -> Result<Store, StoreError> {
    match bytes {
        _ if jks::recognises(bytes) => jks::parse(bytes, password, wanted),
        [0x30, 0x80..=0x84, ..] if certificate::parse(bytes).is_some() => {
            Ok(Store { certificates: vec![bytes.to_vec().into()], keys: Vec::new() })
        }
        [0x30, 0x80..=0x84, ..] => pkcs12::parse(bytes, password, wanted),
        _ => parse_pem(&String::from_utf8_lossy(bytes), password, wanted),
    }
}

fn parse_pem(text: &str, store_password: Option<&str>, wanted: Wanted) -> Result<Store, StoreError> {
    let blocks = pem::blocks(text).ok_or(StoreError::Damaged)?;
    if blocks.is_empty() {
        return Err(StoreError::UnknownFormat);
    }
    let mut store = Store::default();
    for block in blocks {
        let der = || block.der().ok_or(StoreError::Damaged);
        match (block.label, wanted) {
            ("CERTIFICATE" | "X509 CERTIFICATE", _) => store.certificates.push(der()?.into()),
            (_, Wanted::Trusted | Wanted::Chain) => {}
            _ if block.is_traditionally_encrypted() => return Err(StoreError::KeyCipher),
            ("PRIVATE KEY", _) => store.keys.push(PrivateKeyDer::Pkcs8(der()?.into())),
            ("RSA PRIVATE KEY", _) => store.keys.push(PrivateKeyDer::Pkcs1(der()?.into())),
            ("EC PRIVATE KEY", _) => store.keys.push(PrivateKeyDer::Sec1(der()?.into())),
            ("ENCRYPTED PRIVATE KEY", Wanted::Keys { password }) => {
                store.keys.push(pkcs12::decrypt_key(&der()?, password.or(store_password).unwrap_or_default())?);
            }
            _ => {}
        }
    }
    Ok(store)
}

fn explain(error: StoreError, source: &Property, password: Option<&str>, wanted: Wanted) -> PropertyError {
    let setting = if matches!(wanted, Wanted::Trusted) { "ssl.truststore.password" } else { "ssl.keystore.password" };
    let has_key_password = matches!(wanted, Wanted::Keys { password: Some(_) });
    let (cause, hint): (String, String) = match error {
        StoreError::UnknownFormat if !source.name.ends_with("location") => (
            "this is not PEM text".into(),
            "give the text from -----BEGIN to the last -----, and end each line but the last with a backslash".into(),
        ),
        StoreError::UnknownFormat => {
            ("the file is not PEM, PKCS#12 or JKS".into(), "check the path, and that the file is not in base64".into())
        }
        StoreError::Damaged => ("it is damaged or cut off".into(), "copy or export it again".into()),
        StoreError::StorePassword if password.is_none() => {
            ("the store needs a password".into(), format!("set {setting}"))
        }
        StoreError::StorePassword => {
            (format!("{setting} is wrong, or the store is damaged"), "try the password with keytool -list".into())
        }
        StoreError::KeyPassword if has_key_password => {
            ("ssl.key.password does not unlock the key".into(), "check that password".into())
        }
        StoreError::KeyPassword => ("the key has a password of its own".into(), "set ssl.key.password".into()),
        StoreError::StoreCipher => (
            "the store is protected in a way that kvouch can't read".into(),
            "convert it: keytool -importkeystore -srckeystore OLD -destkeystore new.p12 -deststoretype PKCS12".into(),
        ),
        StoreError::KeyCipher => (
            "the key is encrypted in an old way that kvouch can't read".into(),
            "convert it: openssl pkcs8 -topk8 -in old.key -out new.key".into(),
        ),
    };
    source.error(cause).with_hint(hint)
}
