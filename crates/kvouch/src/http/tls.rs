//! The server's certificate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig, crypto};

use crate::config::read_text;

const LARGEST_PEM: usize = 4 << 20;

/// Names the file at fault, and never quotes it.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("{0}: {1}")]
    Unreadable(PathBuf, std::io::Error),
    #[error("{0}: it holds no PEM certificate")]
    NoCertificate(PathBuf),
    #[error("{0}: it holds no unencrypted PEM key")]
    NoKey(PathBuf),
    #[error("{certificate} and {key} can't be used together: {error}")]
    Mismatch { certificate: PathBuf, key: PathBuf, error: rustls::Error },
}

pub fn tls_acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, TlsError> {
    let read = |path: &Path| {
        read_text(path, LARGEST_PEM).map(String::into_bytes).map_err(|error| TlsError::Unreadable(path.into(), error))
    };
    let chain: Option<Vec<_>> = CertificateDer::pem_slice_iter(&read(certificate)?).map(Result::ok).collect();
    let chain = chain.filter(|chain| !chain.is_empty()).ok_or_else(|| TlsError::NoCertificate(certificate.into()))?;
    let private = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|_| TlsError::NoKey(key.into()))?;
    let config = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
        .map_err(|error| TlsError::Mismatch { certificate: certificate.into(), key: key.into(), error })?;
    Ok(Arc::new(config).into())
}
