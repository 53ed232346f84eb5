//! Which versions of TLS and which cipher suites may be used.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ConfigBuilder, SupportedCipherSuite, WantsVerifier};

use crate::properties::{Properties, Property, PropertyError};

const OBSOLETE: [&str; 5] = ["tlsv1.1", "tlsv1", "sslv3", "sslv2", "sslv2hello"];

pub(super) fn from_properties(
    properties: &mut Properties,
) -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, PropertyError> {
    let mut provider = aws_lc_rs::default_provider();
    if let Some(property) = properties.take_nonblank(&["ssl.protocol"]) {
        // In Java this names the newest version.
        match property.value().to_ascii_lowercase().as_str() {
            "tlsv1.3" | "tls" | "ssl" | "default" => {}
            "tlsv1.2" => provider.cipher_suites.retain(|suite| suite.version() == &TLS12),
            _ => return Err(property.error("write TLSv1.2 or TLSv1.3, the versions that kvouch speaks")),
        }
    }
    if let Some(property) = properties.take_nonblank(&["ssl.enabled.protocols"]) {
        let names = split(&property.value().to_ascii_lowercase());
        let has = |name: &str| names.iter().any(|one| one == name);
        provider.cipher_suites.retain(|suite| has(if suite.version() == &TLS13 { "tlsv1.3" } else { "tlsv1.2" }));
        let is_known = |name: &String| OBSOLETE.contains(&name.as_str()) || name == "tlsv1.2" || name == "tlsv1.3";
        if provider.cipher_suites.is_empty() || !names.iter().all(is_known) {
            return Err(property.error("list TLSv1.2, TLSv1.3 or both, within what ssl.protocol allows"));
        }
    }
    if let Some(property) = properties.take_nonblank(&["ssl.cipher.suites"]) {
        restrict_suites(&mut provider, &property)?;
    }
    let offered = |version: &_| provider.cipher_suites.iter().any(|suite| suite.version() == *version);
    let versions: Vec<_> = [&TLS13, &TLS12].into_iter().filter(offered).collect();
    let builder = ClientConfig::builder_with_provider(Arc::new(provider)).with_protocol_versions(&versions);
    builder.map_err(|error| PropertyError::new(format!("cannot set up TLS: {error}")))
}

fn restrict_suites(provider: &mut CryptoProvider, property: &Property) -> Result<(), PropertyError> {
    let names = split(property.value());
    let offered: Vec<_> = provider.cipher_suites.iter().map(standard_name).collect();
    let refuse = |cause| property.error(cause).with_hint(format!("list some of {}", offered.join(", ")));
    // OpenSSL's classes and operators, such as `HIGH` and `!SHA1`, could exclude a suite without our knowing.
    if names.iter().any(|name| name.contains(['!', '+', '@']) || name.starts_with('-') || !name.contains(['-', '_'])) {
        return Err(refuse("kvouch takes the names of suites, and not OpenSSL's classes or operators"));
    }
    // OpenSSL's list says nothing of TLS 1.3, while Java's covers both versions.
    let is_openssl = !names.iter().any(|name| name.starts_with("TLS_") || name.starts_with("SSL_"));
    provider.cipher_suites.retain(|suite| {
        let name = standard_name(suite);
        (is_openssl && suite.version() == &TLS13) || names.contains(&openssl_name(&name)) || names.contains(&name)
    });
    if provider.cipher_suites.is_empty() { Err(refuse("kvouch offers none of these suites")) } else { Ok(()) }
}

fn standard_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

fn openssl_name(standard: &str) -> String {
    let name = standard.trim_start_matches("TLS_").replace("_WITH", "").replace("AES_", "AES");
    name.replace("POLY1305_SHA256", "POLY1305").replace('_', "-")
}

fn split(list: &str) -> Vec<String> {
    list.split([',', ':', ' ', '\t']).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}
