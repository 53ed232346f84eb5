//! What is read from a trust store or a key store, in any format.

use rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Default)]
pub(super) struct Store {
    pub certificates: Vec<CertificateDer<'static>>,
    pub keys: Vec<PrivateKeyDer<'static>>,
}

#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    /// What the store vouches for. Its keys stay locked.
    Trusted,
    /// Every certificate, and no key.
    Chain,
    Keys {
        password: Option<&'a str>,
    },
}

/// Why a store can't be read. No case holds any of its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StoreError {
    UnknownFormat,
    Damaged,
    StorePassword,
    KeyPassword,
    StoreCipher,
    KeyCipher,
}
