//! Where a MySQL or MariaDB server is, and how to connect to it. TLS follows the `ssl-mode` of MySQL's own client.

use std::path::PathBuf;

use mysql_async::{ClientIdentity, Conn, DriverError, Error, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use reqwest::Url;

#[derive(Debug, thiserror::Error)]
pub enum EndpointError {
    /// The parser's error is left out, since it could quote part of a password.
    #[error(
        "URL is malformed: write mysql://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded"
    )]
    Malformed,
    #[error("URL has the setting `{0}`, and may have ssl-mode, ssl-ca, ssl-cert and ssl-key")]
    Setting(String),
    #[error("`ssl-mode` must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")]
    Mode,
}

pub struct Endpoint {
    /// For messages and evidence, without the password.
    pub name: String,
    options: OptsBuilder,
    tls: Option<SslOpts>,
    may_be_plain: bool,
}

impl Endpoint {
    pub fn parse(url: &str) -> Result<Self, EndpointError> {
        let url = Url::parse(url).map_err(|_| EndpointError::Malformed)?;
        let (host, port) = (url.host_str().ok_or(EndpointError::Malformed)?, url.port().unwrap_or(3306));
        let decoded = |text: &str| {
            Some(percent_decode_str(text).decode_utf8_lossy().into_owned()).filter(|text| !text.is_empty())
        };
        let (mut mode, mut files) = (None, [const { None::<PathBuf> }; 3]);
        for (name, value) in url.query_pairs() {
            match ["ca", "cert", "key", "mode"]
                .iter()
                .position(|own| name.to_lowercase().replace(['-', '_'], "") == format!("ssl{own}"))
            {
                Some(3) => mode = Some(value.to_uppercase().replace('-', "_")),
                Some(index) => files[index] = Some(value.into_owned().into()),
                None => return Err(EndpointError::Setting(name.into())),
            }
        }
        let [roots, certificate, key] = files;
        let mode = mode.unwrap_or(if roots.is_some() { "VERIFY_CA" } else { "PREFERRED" }.into());
        let tls = SslOpts::default()
            .with_disable_built_in_roots(roots.is_some())
            .with_root_certs(roots.into_iter().map(Into::into).collect())
            .with_client_identity(
                certificate.zip(key).map(|(certificate, key)| ClientIdentity::new(certificate.into(), key.into())),
            );
        let tls = match &*mode {
            "DISABLED" => None,
            "PREFERRED" | "REQUIRED" => Some(tls.with_danger_accept_invalid_certs(true)),
            "VERIFY_CA" => Some(tls.with_danger_skip_domain_validation(true)),
            "VERIFY_IDENTITY" => Some(tls),
            _ => return Err(EndpointError::Mode),
        };
        let options = OptsBuilder::default()
            .ip_or_hostname(host.trim_matches(['[', ']']))
            .tcp_port(port)
            .prefer_socket(false)
            .user(decoded(url.username()))
            .pass(url.password().and_then(decoded).or_else(|| std::env::var("MYSQL_PWD").ok()))
            .db_name(decoded(url.path().trim_matches('/')));
        let name = format!("mysql://{}@{host}:{port}{}", url.username(), url.path());
        Ok(Self { name, options, tls, may_be_plain: mode == "PREFERRED" })
    }

    pub async fn connect(&self) -> Result<Conn, Error> {
        match Conn::new(self.options.clone().ssl_opts(self.tls.clone())).await {
            Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if self.may_be_plain => {
                Conn::new(self.options.clone()).await
            }
            outcome => outcome,
        }
    }
}
