//! The server's certificate.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::config::read_text;

const LARGEST_PEM: usize = 4 << 20;

/// Fails with a message that names the file, and never quotes it.
pub fn tls_acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let read = |path: &Path| {
        read_text(path, LARGEST_PEM).map(String::into_bytes).map_err(|error| format!("{}: {error}", path.display()))
    };
    let chain: Option<Vec<_>> = CertificateDer::pem_slice_iter(&read(certificate)?).map(Result::ok).collect();
    let chain = chain
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| format!("{}: it holds no PEM certificate", certificate.display()))?;
    let private = PrivateKeyDer::from_pem_slice(&read(key)?)
        .map_err(|_| format!("{}: it holds no unencrypted PEM key", key.display()))?;
    let config = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
        .map_err(|error| format!("{} and {} can't be used together: {error}", certificate.display(), key.display()))?;
    Ok(Arc::new(config).into())
}
