//! TLS for clients that trust the system's certificate authorities.

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore, crypto};

/// `SSL_CERT_FILE` and `SSL_CERT_DIR` replace the system's roots.
pub fn system_roots() -> Vec<CertificateDer<'static>> {
    let found = rustls_native_certs::load_native_certs();
    found.errors.iter().for_each(|error| tracing::debug!("reading the system's roots: {error}"));
    found.certs
}

/// Reading the roots takes time and memory, so a client that will not use TLS gets none.
pub fn client_config(uses_tls: bool) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(if uses_tls { system_roots() } else { Vec::new() });
    config_trusting(roots)
}

pub fn config_trusting(roots: RootCertStore) -> ClientConfig {
    ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the default provider supports the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}
