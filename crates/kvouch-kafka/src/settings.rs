//! Where a cluster is, and how to connect to it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::properties::{Properties, PropertyError, is_security};
use crate::security::Security;

const BOOTSTRAP_KEYS: [&str; 2] = ["bootstrap.servers", "metadata.broker.list"];

#[derive(Debug)]
pub struct Settings {
    pub bootstrap: Vec<Address>,
    /// How long a broker has to connect, and to answer each request.
    pub timeout: Duration,
    /// What the user should know of these settings.
    pub warnings: Vec<String>,
    pub(crate) client_id: String,
    pub(crate) security: Security,
}

impl Settings {
    /// Reads every key and certificate, and connects to nothing. Settings for producers, consumers and tuning are passed
    /// over, so that an application's own file can be used.
    pub fn from_properties(mut properties: Properties) -> Result<Self, PropertyError> {
        properties
            .resolve_references(|name| is_security(name) || BOOTSTRAP_KEYS.contains(&name) || name == "client.id")?;
        let bootstrap = properties.take(&BOOTSTRAP_KEYS).filter(|one| !one.value().is_empty());
        let bootstrap =
            bootstrap.map(|one| Address::parse_list(one.value()).map_err(|error| one.error(error))).transpose()?;
        let mut warnings = Vec::new();
        Ok(Self {
            bootstrap: bootstrap.unwrap_or_default(),
            timeout: Duration::from_secs(10),
            client_id: properties.take(&["client.id"]).map_or_else(|| "kvouch".into(), |one| one.value().into()),
            security: Security::from_properties(&mut properties, &mut warnings)?,
            warnings,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum AddressError {
    #[error("{0:?} is not a broker's address: write HOST:PORT, as in localhost:9092")]
    Malformed(String),
    #[error("a broker's address must not hold a user name or password")]
    Credentials,
}

impl Address {
    /// Reads addresses with commas or spaces between them.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, AddressError> {
        let parts = text.split([',', ' ', '\t', '\n', '\r']).filter(|part| !part.is_empty());
        let list: Vec<Self> = parts.map(str::parse).collect::<Result<_, _>>()?;
        if list.is_empty() { Err(AddressError::Malformed(text.into())) } else { Ok(list) }
    }
}

impl FromStr for Address {
    type Err = AddressError;

    /// As in Kafka's own clients, a leading listener name such as `SASL_SSL://` is ignored.
    fn from_str(text: &str) -> Result<Self, AddressError> {
        if text.contains('@') {
            return Err(AddressError::Credentials);
        }
        let malformed = || AddressError::Malformed(text.into());
        let bare = text.split_once("://").map_or(text, |(_, rest)| rest).trim();
        let (host, port) = match bare.rsplit_once(':').filter(|_| !bare.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|port| *port > 0).ok_or_else(malformed)?),
            None => (bare, 9092),
        };
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let allowed = |c: char| c.is_alphanumeric() || "-._".contains(c) || (bracketed.is_some() && ":%".contains(c));
        let host = bracketed.unwrap_or(host);
        // A bare number is a port without its host, which a resolver would take for an address.
        if host.chars().all(|c| c.is_ascii_digit()) || !host.chars().all(allowed) {
            return Err(malformed());
        }
        Ok(Self { host: host.into(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_in_other_clients() {
        let list = Address::parse_list("a:1, SASL_SSL://b.example:2,[::1]:3 c,").unwrap();
        assert_eq!(
            list.iter().map(Address::to_string).collect::<Vec<_>>(),
            ["a:1", "b.example:2", "[::1]:3", "c:9092"]
        );
        for text in ["", ":9092", "9092", "a:b", "a:70000", "a:0", "::1", "a:1;b:2"] {
            assert!(Address::parse_list(text).is_err(), "{text}");
        }
    }
}
