//! The client for others' HTTP services.

use std::sync::Arc;

use reqwest::{Client, ClientBuilder, Url, redirect};

/// It trusts the system's certificates.
pub fn client_for(url: &Url) -> Result<ClientBuilder, String> {
    let mut roots = rustls::RootCertStore::empty();
    if url.scheme() == "https" {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    Ok(Client::builder()
        .tls_backend_preconfigured(tls.with_root_certificates(roots).with_no_client_auth())
        .user_agent(concat!("kvouch/", env!("CARGO_PKG_VERSION")))
        // A redirect would turn a POST into a GET, and a login page would then pass for an answer.
        .redirect(redirect::Policy::none()))
}

pub fn with_causes(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
