//! A broker's host and port.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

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
