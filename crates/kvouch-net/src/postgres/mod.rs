//! Where a PostgreSQL server is, and how to connect to it. TLS follows libpq's settings and defaults.

mod tls;
mod verifier;

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use tokio::task::JoinHandle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use self::tls::Mode;

#[derive(Debug, thiserror::Error)]
pub enum EndpointError {
    /// The parser's error is left out, since it could quote part of a password.
    #[error(
        "URL is malformed: write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded"
    )]
    Malformed,
    #[error("`{setting}` {problem}")]
    Tls { setting: &'static str, problem: String },
}

#[derive(Clone)]
pub struct Endpoint {
    /// For messages, without the password.
    pub name: String,
    config: Config,
    mode: Mode,
    tls: MakeRustlsConnect,
}

/// The driver's config, and the settings of TLS, which the driver does not know.
fn split(url: &str) -> Result<(Config, BTreeMap<String, String>), EndpointError> {
    // The driver lets a password hold a `?`.
    let host_at = url.find('@').filter(|at| !url[..*at].contains("?ssl")).unwrap_or(0);
    let (address, query) =
        url[host_at..].find('?').map_or((url, ""), |at| (&url[..host_at + at], &url[host_at + at + 1..]));
    let (mut others, mut settings) = (Vec::new(), BTreeMap::new());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').filter(|(name, _)| tls::SETTINGS.contains(name)) {
            Some((name, value)) => {
                drop(settings.insert(name.into(), percent_decode_str(value).decode_utf8_lossy().into()))
            }
            None => others.push(pair),
        }
    }
    Ok((format!("{address}?{}", others.join("&")).parse().map_err(|_| EndpointError::Malformed)?, settings))
}

fn host_name(host: &Host) -> String {
    match host {
        Host::Tcp(name) => name.clone(),
        Host::Unix(folder) => folder.display().to_string(),
    }
}

impl Endpoint {
    pub fn parse(url: &str) -> Result<Self, EndpointError> {
        let (mut config, settings) = split(url)?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        config.application_name("kvouch");
        let host = config.get_hosts().first();
        let name = format!(
            "postgres://{}/{}",
            host.map(host_name).unwrap_or_default(),
            config.get_dbname().unwrap_or_default()
        );
        let (mode, tls) = tls::config(&settings)?;
        let mode = if matches!(host, Some(Host::Unix(_))) { Mode::Disable } else { mode };
        Ok(Self { name, config, mode, tls: MakeRustlsConnect::new(tls) })
    }

    /// A session of its own, outside any pool.
    pub async fn connect(&self) -> Result<Client, tokio_postgres::Error> {
        Ok(self.connect_with_task().await?.0)
    }

    /// A session, and the task that drives it.
    pub async fn connect_with_task(&self) -> Result<(Client, JoinHandle<()>), tokio_postgres::Error> {
        let attempt = async |mode| {
            let (client, connection) = self.config.clone().ssl_mode(mode).connect(self.tls.clone()).await?;
            Ok::<_, tokio_postgres::Error>((client, tokio::spawn(async move { drop(connection.await) })))
        };
        let (first, second) = match self.mode {
            Mode::Disable => (SslMode::Disable, None),
            Mode::Allow => (SslMode::Disable, Some(SslMode::Require)),
            Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => (SslMode::Require, None),
        };
        match (attempt(first).await, second) {
            (Err(error), Some(second)) if is_about_tls(&error) => attempt(second).await.map_err(|_| error),
            (outcome, _) => outcome,
        }
    }
}

/// Whether the handshake has failed, or `pg_hba.conf` has no line for this kind of connection. A wrong password is
/// neither, and so is not sent again in the clear.
fn is_about_tls(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&tokio_postgres::error::SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        || error.to_string().contains("TLS handshake")
}

/// All of a URL that decides which tables a query sees, and no password.
pub fn location(url: &str) -> String {
    let Ok((config, _)) = split(url) else { return "a malformed URL".into() };
    let port = |index: usize| config.get_ports().get(index).copied().unwrap_or(5432);
    let hosts =
        config.get_hosts().iter().enumerate().map(|(index, host)| format!("{}:{}", host_name(host), port(index)));
    let (user, database) = (config.get_user().unwrap_or_default(), config.get_dbname().unwrap_or_default());
    let options = config.get_options().map(|options| format!("?options={options}")).unwrap_or_default();
    format!("postgres://{user}@{}/{database}{options}", Vec::from_iter(hosts).join(","))
}

/// Whether a database's location is a file's path. A mistyped URL or a list of settings must not become a file's name,
/// since it may hold a password.
pub fn is_path(location: &str) -> bool {
    let location = location.to_ascii_lowercase();
    let before_at = location.trim_start_matches("sqlite:").split_once('@').map(|(before, _)| before);
    !before_at.is_some_and(|login| login.contains(':'))
        && !["://", "postgres:", "postgresql:", "mysql:", "mariadb:", "password=", "dbname="]
            .iter()
            .any(|sign| location.contains(sign))
}
