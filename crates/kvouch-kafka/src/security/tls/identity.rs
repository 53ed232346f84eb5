//! The client's certificates, and which of them a broker was sent.

use std::sync::{Arc, OnceLock};

use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::sign::{CertifiedKey, SigningKey};

use super::contents::Wanted;
use super::{certificate, store};
use crate::properties::{Properties, Property, PropertyError};

const KEYS: [&str; 4] = ["ssl.keystore.location", "ssl.keystore.key", "ssl.key.location", "ssl.key.pem"];
const CHAINS: [&str; 3] = ["ssl.keystore.certificate.chain", "ssl.certificate.location", "ssl.certificate.pem"];

#[derive(Clone, Default)]
pub(super) struct Identities(Vec<Arc<CertifiedKey>>);

impl Identities {
    pub fn from_properties(properties: &mut Properties, provider: &CryptoProvider) -> Result<Self, PropertyError> {
        let store_password = properties.take_nonblank(&["ssl.keystore.password"]);
        let store_password = store_password.as_ref().map(Property::value);
        let key_password = properties.take_nonblank(&["ssl.key.password"]);
        let (source, chain) = match (properties.take_nonblank(&KEYS), properties.take_nonblank(&CHAINS)) {
            (Some(source), chain) => (source, chain),
            (None, None) => return Ok(Self::default()),
            (None, Some(chain)) => {
                let error = chain.error("a client certificate needs its key");
                return Err(error.with_hint("set ssl.keystore.key, ssl.key.location or ssl.key.pem"));
            }
        };
        let wanted = Wanted::Keys { password: key_password.as_ref().map(Property::value) };
        let mut store = store::read(&source, store_password, wanted)?;
        if let Some(chain) = &chain {
            store.certificates.splice(..0, store::read(chain, store_password, Wanted::Chain)?.certificates);
        }
        // Java takes a store of certificates alone, and then sends none. Files often name the trust store twice.
        if store.keys.is_empty() && (chain.is_some() || source.name != "ssl.keystore.location") {
            return Err(source.error("it holds no private key").with_hint("give the key of the client's certificate"));
        }
        let identity = |key| {
            let key = provider.key_provider.load_private_key(key).map_err(|_| {
                let hint = "use RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519";
                source.error("the key is damaged, or of a kind that kvouch can't use").with_hint(hint)
            })?;
            let chain = chain_of(key.as_ref(), &store.certificates).ok_or_else(|| {
                let hint = "give its certificate in ssl.keystore.certificate.chain or ssl.certificate.location";
                source.error("no certificate belongs to this key").with_hint(hint)
            })?;
            // Not `from_der`, which refuses the X.509 v1 certificates that brokers accept.
            Ok(Arc::new(CertifiedKey::new(chain, key)))
        };
        store.keys.into_iter().map(identity).collect::<Result<_, _>>().map(Self)
    }
}

/// The key's own certificate, then its issuers in order. A store keeps them in any order, among others.
fn chain_of(key: &dyn SigningKey, pool: &[CertificateDer<'static>]) -> Option<Vec<CertificateDer<'static>>> {
    let public_key = key.public_key()?;
    let mut pool: Vec<_> = pool.iter().filter_map(|der| Some((der, certificate::parse(der)?))).collect();
    let mut next = Some(pool.iter().position(|(_, parsed)| parsed.public_key().raw == public_key.as_ref())?);
    let mut chain = Vec::new();
    while let Some(index) = next {
        let (der, last) = pool.remove(index);
        chain.push(der.clone());
        next = pool.iter().position(|(_, issuer)| certificate::is_issued_by(&last, issuer.subject()));
        next = next.filter(|_| !certificate::is_self_issued(&last));
    }
    Some(chain)
}

pub(super) enum Sent {
    NotAsked,
    Nothing,
    Certificate(CertificateDer<'static>),
}

/// Answers one broker's request for a certificate, and remembers how.
pub(super) struct CertResolver {
    identities: Identities,
    sent: OnceLock<Sent>,
}

impl CertResolver {
    pub fn new(identities: Identities) -> Self {
        Self { identities, sent: OnceLock::new() }
    }

    pub fn sent(&self) -> &Sent {
        self.sent.get().unwrap_or(&Sent::NotAsked)
    }
}

impl std::fmt::Debug for CertResolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CertResolver").finish_non_exhaustive()
    }
}

impl ResolvesClientCert for CertResolver {
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let has_listed_issuer = |identity: &&Arc<CertifiedKey>| {
            let mut chain = identity.cert.iter().filter_map(|der| certificate::parse(der));
            chain.any(|one| issuers.contains(&one.issuer().as_raw()))
        };
        let mut usable = self.identities.0.iter().filter(|identity| identity.key.choose_scheme(schemes).is_some());
        // The broker's list is only a hint, and may be empty.
        let chosen = usable.clone().find(has_listed_issuer).or_else(|| usable.next());
        let leaf = chosen.and_then(|identity| identity.cert.first());
        self.sent.get_or_init(|| leaf.cloned().map_or(Sent::Nothing, Sent::Certificate));
        chosen.cloned()
    }

    fn has_certs(&self) -> bool {
        !self.identities.0.is_empty()
    }
}
