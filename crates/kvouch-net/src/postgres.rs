//! Where a PostgreSQL server is, and how to connect to it.

use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

/// The parser's error is left out, since it could quote part of a password.
#[derive(Debug, thiserror::Error)]
#[error("URL is malformed: write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded")]
pub struct MalformedUrl;

#[derive(Clone)]
pub struct Endpoint {
    /// For messages, without the password.
    pub name: String,
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Endpoint {
    pub fn parse(url: &str) -> Result<Self, MalformedUrl> {
        // We always verify, so libpq's two modes for that mean the same as `require`.
        let url = url.replace("sslmode=verify-full", "sslmode=require").replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config = url.parse().map_err(|_| MalformedUrl)?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let uses_tls = config.get_ssl_mode() == SslMode::Require;
        config.application_name("kvouch").ssl_mode(if uses_tls { SslMode::Require } else { SslMode::Disable });
        let host = match config.get_hosts().first() {
            Some(Host::Tcp(host)) => host.as_str(),
            _ => "",
        };
        let name = format!("postgres://{host}/{}", config.get_dbname().unwrap_or_default());
        Ok(Self { name, config, tls: MakeRustlsConnect::new(crate::tls::client_config(uses_tls)) })
    }

    /// A session of its own, outside any pool.
    pub async fn connect(&self) -> Result<Client, tokio_postgres::Error> {
        let (client, connection) = self.config.connect(self.tls.clone()).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}

/// Whether a database's location is a file's path. A mistyped URL or a list of settings must not become a file's name,
/// since it may hold a password.
pub fn is_path(location: &str) -> bool {
    let location = location.to_ascii_lowercase();
    !["://", "postgres:", "postgresql:", "password=", "dbname="].iter().any(|sign| location.contains(sign))
}
