//! TLS and mutual TLS.

mod certificate;
mod contents;
mod failure;
mod identity;
mod jks;
mod pem;
mod pkcs12;
mod plain_port;
mod protocols;
mod store;
mod stream;
mod trust;
mod verifier;

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ProtocolVersion};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use self::identity::{CertResolver, Identities, Sent};
use self::stream::ExplainingStream;
pub(crate) use self::trust::https_roots;
use self::verifier::Verifier;
use crate::Address;
use crate::error::{Error, Result};
use crate::properties::{Properties, PropertyError};
use crate::wire::Stream;

/// Settings that ask for what we do anyway. The type of a store is told from its content.
const HARMLESS: [(&str, &[&str]); 7] = [
    ("ssl.truststore.type", &["JKS", "JCEKS", "PKCS12", "PEM"]),
    ("ssl.keystore.type", &["JKS", "JCEKS", "PKCS12", "PEM"]),
    ("ssl.trustmanager.algorithm", &["PKIX", "SunPKIX", "SunX509", "X509"]),
    ("ssl.engine.factory.class", &["org.apache.kafka.common.security.ssl.DefaultSslEngineFactory"]),
    ("ssl.providers", &["default", "default,legacy", "legacy,default"]),
    ("ssl.engine.id", &["dynamic"]),
    ("ssl.ca.certificate.stores", &["Root"]),
];

pub(crate) struct Tls {
    config: ClientConfig,
    verifier: Arc<Verifier>,
    identities: Identities,
}

impl Tls {
    /// Takes the TLS settings that it honours, or that are harmless, out of `properties`.
    pub fn from_properties(properties: &mut Properties) -> std::result::Result<Self, PropertyError> {
        // These choose Java's code, and not whom it trusts.
        properties.take(&["ssl.provider", "ssl.keymanager.algorithm"]);
        for (name, values) in HARMLESS {
            if let Some(property) = properties.take_nonblank(&[name])
                && !values.iter().any(|value| value.eq_ignore_ascii_case(property.value()))
            {
                let hint = format!("remove it, or write one of: {}", values.join(" "));
                return Err(property.error("kvouch can't honour this value").with_hint(hint));
            }
        }
        let builder = protocols::from_properties(properties)?;
        let provider = builder.crypto_provider().clone();
        let verifier = Arc::new(Verifier::from_properties(properties, &provider)?);
        let identities = Identities::from_properties(properties, &provider)?;
        let mut config = builder.dangerous().with_custom_certificate_verifier(verifier.clone()).with_no_client_auth();
        // A resumed session checks no certificate, and would hide one that has expired since.
        config.resumption = Resumption::disabled();
        Ok(Self { config, verifier, identities })
    }

    /// Returns the encrypted stream, and how it is secured in words. `peer` names the broker in errors.
    pub async fn connect(&self, stream: TcpStream, address: &Address, peer: &str) -> Result<(Box<dyn Stream>, String)> {
        let host = address.host.split('%').next().unwrap_or_default();
        let name = ServerName::try_from(host.to_owned()).map_err(|_| {
            Error::security(
                format!("the host name of {peer} can't be used with TLS"),
                "use a DNS name in ASCII, or an IP address",
            )
        })?;
        let resolver = Arc::new(CertResolver::new(self.identities.clone()));
        let mut config = self.config.clone();
        config.client_auth_cert_resolver = resolver.clone();

        let socket = stream.peer_addr().ok();
        let outcome = tokio::select! {
            outcome = TlsConnector::from(Arc::new(config)).connect(name, stream) => outcome,
            () = plain_port::explains_silence(socket) => return Err(failure::plain_port(peer)),
        };
        let stream = match outcome {
            Ok(stream) => stream,
            Err(error) => {
                return Err(match failure::explain(&error, peer, resolver.sent()) {
                    Some(explained) => explained,
                    None if plain_port::answers(socket).await => failure::plain_port(peer),
                    None => failure::closed(&error, peer),
                });
            }
        };
        let description = self.describe(stream.get_ref().1, resolver.sent());
        Ok((Box::new(ExplainingStream::new(stream, peer, resolver)), description))
    }

    fn describe(&self, session: &rustls::ClientConnection, sent: &Sent) -> String {
        let version = if session.protocol_version() == Some(ProtocolVersion::TLSv1_2) { "TLS 1.2" } else { "TLS 1.3" };
        let mut parts = vec![version.to_owned()];
        let leaf = session.peer_certificates().and_then(<[_]>::first).and_then(|der| certificate::parse(der));
        parts.extend(leaf.map(|leaf| format!("certificate valid until {}", certificate::last_day(&leaf))));
        parts.extend(self.verifier.caveat().map(str::to_owned));
        if matches!(sent, Sent::Certificate(_)) {
            parts.push("client certificate sent".into());
        }
        parts.join(", ")
    }
}
