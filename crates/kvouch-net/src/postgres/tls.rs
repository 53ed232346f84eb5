//! libpq's settings for TLS: from the URL, else from `PG…` variables, else from the files in `~/.postgresql`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, crypto};

use super::EndpointError;
use super::verifier::Verifier;
use crate::tls::system_roots;

pub(super) const SETTINGS: [&str; 5] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "sslcrl"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

struct Settings<'a>(&'a BTreeMap<String, String>);

fn wrong(setting: &'static str, problem: impl Into<String>) -> EndpointError {
    EndpointError::Tls { setting, problem: problem.into() }
}

impl Settings<'_> {
    fn get(&self, name: &str) -> Option<String> {
        let variable = || std::env::var(format!("PG{}", name.to_uppercase())).ok();
        self.0.get(name).cloned().or_else(variable).filter(|value| !value.is_empty())
    }

    /// What the setting's file holds. A file that is named must be there; the `usual` one need not.
    fn pem<T: PemObject>(&self, name: &'static str, usual: &str) -> Result<Vec<T>, EndpointError> {
        let usual = || Some(std::env::home_dir()?.join(".postgresql").join(usual)).filter(|path| path.exists());
        let Some(path) = self.get(name).map(PathBuf::from).or_else(usual) else { return Ok(Vec::new()) };
        let bytes =
            std::fs::read(&path).map_err(|error| wrong(name, format!("is {}: {}", path.display(), error.kind())))?;
        let found = T::pem_slice_iter(&bytes).collect::<Result<Vec<T>, _>>().ok().filter(|found| !found.is_empty());
        found.ok_or_else(|| {
            wrong(name, format!("is {}, which is not the unencrypted PEM that it needs", path.display()))
        })
    }

    fn mode(&self, trusts_system: bool) -> Result<Mode, EndpointError> {
        match self.get("sslmode").as_deref() {
            None | Some("verify-full") if trusts_system => Ok(Mode::VerifyFull),
            // Anybody can get a certificate from a public authority, for a name of their own.
            _ if trusts_system => Err(wrong("sslrootcert", "is `system`, which needs sslmode=verify-full")),
            Some("disable") => Ok(Mode::Disable),
            Some("allow") => Ok(Mode::Allow),
            None | Some("prefer") => Ok(Mode::Prefer),
            Some("require") => Ok(Mode::Require),
            Some("verify-ca") => Ok(Mode::VerifyCa),
            Some("verify-full") => Ok(Mode::VerifyFull),
            Some(_) => Err(wrong("sslmode", "must be disable, allow, prefer, require, verify-ca or verify-full")),
        }
    }
}

pub(super) fn config(settings: &BTreeMap<String, String>) -> Result<(Mode, ClientConfig), EndpointError> {
    let (settings, provider) = (Settings(settings), Arc::new(crypto::aws_lc_rs::default_provider()));
    let trusts_system = settings.get("sslrootcert").as_deref() == Some("system");
    let mode = settings.mode(trusts_system)?;
    if mode == Mode::Disable {
        return Ok((mode, crate::tls::client_config(false)));
    }
    let own: Vec<CertificateDer<'static>> =
        if trusts_system { Vec::new() } else { settings.pem("sslrootcert", "root.crt")? };
    let lists: Vec<CertificateRevocationListDer<'static>> = settings.pem("sslcrl", "root.crl")?;
    let (trusted, checks_name) = match mode {
        // Any mode verifies the chain once there is a file of roots.
        _ if !own.is_empty() => (Some(own), mode == Mode::VerifyFull),
        // libpq would fail here, for want of that file.
        Mode::VerifyCa | Mode::VerifyFull => (Some(system_roots()), true),
        _ => (None, false),
    };
    let verifier = Verifier::new(trusted, lists, checks_name, &provider)
        .map_err(|error| wrong("sslrootcert", format!("or `sslcrl` can't be used: {error}")))?;
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .expect("the default provider supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let chain: Vec<CertificateDer<'static>> = settings.pem("sslcert", "postgresql.crt")?;
    if chain.is_empty() {
        return Ok((mode, builder.with_no_client_auth()));
    }
    let key = settings.pem::<PrivateKeyDer<'static>>("sslkey", "postgresql.key")?.pop();
    let key = key.ok_or_else(|| wrong("sslkey", "must name the key of `sslcert`"))?;
    let key = provider
        .key_provider
        .load_private_key(key)
        .map_err(|error| wrong("sslkey", format!("can't be used: {error}")))?;
    Ok((mode, builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key))))))
}
