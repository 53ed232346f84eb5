//! Finds the certificates to trust, and the revocation lists.

use kvouch_net::certificate::roots;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};

use super::contents::Wanted;
use super::{certificate, pem, store};
use crate::properties::{self, Property, PropertyError};

pub(super) const SOURCES: [&str; 4] =
    ["ssl.truststore.location", "ssl.truststore.certificates", "ssl.ca.location", "ssl.ca.pem"];

/// Without a `source`, the system's roots, which `SSL_CERT_FILE` and `SSL_CERT_DIR` replace.
pub(super) fn read(
    source: Option<&Property>,
    password: Option<&str>,
) -> Result<Vec<CertificateDer<'static>>, PropertyError> {
    let Some(source) = source.filter(|source| !means_system(source)) else {
        return Ok(kvouch_net::tls::system_roots());
    };
    let certificates = if source.name.ends_with("location") && source.path().is_dir() {
        folder(source)?
    } else {
        store::read(source, password, Wanted::Trusted)?.certificates
    };
    if certificates.iter().all(|der| certificate::parse(der).is_none()) {
        let hint = "give the certificate of the authority that signed the brokers' certificates";
        return Err(source.error("it holds no certificate").with_hint(hint));
    }
    Ok(certificates)
}

/// For an HTTPS endpoint: the system's roots, or else those in the PEM file that `ca` names.
pub(crate) fn https_roots(ca: Option<&Property>) -> Result<RootCertStore, PropertyError> {
    Ok(roots(&read(ca, None)?))
}

pub(super) fn means_system(source: &Property) -> bool {
    source.name.ends_with("ca.location") && source.value() == "probe"
}

/// A folder of certificates also holds subfolders, dead links and notes, which OpenSSL passes over too.
fn folder(source: &Property) -> Result<Vec<CertificateDer<'static>>, PropertyError> {
    let entries = source.path().read_dir().map_err(|error| source.error(format!("cannot read the folder: {error}")))?;
    let files = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file());
    let texts = files.filter_map(|path| properties::read(&path).ok()).filter(|bytes| str::from_utf8(bytes).is_ok());
    let stores = texts.filter_map(|bytes| store::parse(&bytes, None, Wanted::Trusted).ok());
    Ok(stores.flat_map(|store| store.certificates).collect())
}

pub(super) fn revocations(source: &Property) -> Result<Vec<CertificateRevocationListDer<'static>>, PropertyError> {
    let bytes = source.read()?;
    let text = String::from_utf8_lossy(&bytes);
    let blocks = pem::blocks(&text).ok_or_else(|| source.error("it is damaged or cut off"))?;
    let lists = blocks.iter().filter(|block| block.label == "X509 CRL").map(|block| block.der().map(Into::into));
    match lists.collect::<Option<Vec<_>>>() {
        Some(lists) if !lists.is_empty() => Ok(lists),
        _ if blocks.is_empty() => Ok(vec![bytes.into()]),
        _ => Err(source.error("it holds no revocation list")),
    }
}
