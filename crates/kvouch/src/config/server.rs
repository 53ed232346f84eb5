//! The sections that only `kvouch serve` reads.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::Config;
use super::value::{FromText, List, Secret, Value};
use crate::exit::Failure;

const SHORTEST_TOKEN: usize = 16;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Auth {
    /// Tokens that may read. KVOUCH_READ_TOKEN beats them.
    read_tokens: List<Secret>,
    /// Tokens that may also change things. KVOUCH_WRITE_TOKEN beats them.
    write_tokens: List<Secret>,
    /// Without tokens, let anyone who can connect read.
    pub allow_unauthenticated: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// A PEM certificate chain.
    cert_file: Value<String>,
    /// Its PEM key, unencrypted.
    key_file: Value<String>,
}

impl FromText for SocketAddr {
    fn from_text(text: &str) -> Result<Self, String> {
        // As in other servers, a port alone means every address.
        let whole = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.into() };
        let address = whole.to_socket_addrs().ok().and_then(|found| found.min_by_key(Self::is_ipv6));
        address.ok_or_else(|| format!("{text:?} is not an address to listen on: write HOST:PORT, as in 127.0.0.1:9380"))
    }
}

impl Config {
    /// Those for reading, and those for writing.
    pub fn tokens(&self) -> (Vec<String>, Vec<String>) {
        let revealed = |tokens: &List<Secret>| tokens.0.iter().map(|token| token.reveal().to_owned()).collect();
        (revealed(&self.auth.read_tokens), revealed(&self.auth.write_tokens))
    }

    pub fn tls_files(&self) -> Option<(PathBuf, PathBuf)> {
        self.tls.as_ref().map(|tls| (self.beside(&tls.cert_file.value), self.beside(&tls.key_file.value)))
    }

    pub fn store(&self) -> Option<String> {
        let store = self.store.as_ref()?.value.reveal();
        Some(if store.contains("://") {
            store.into()
        } else {
            self.beside(store.strip_prefix("sqlite:").unwrap_or(store)).to_string_lossy().into()
        })
    }

    /// A relative path in the config starts at the config's own folder.
    pub(super) fn beside(&self, path: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }
}

pub fn check_tokens(read: &[String], write: &[String]) -> Result<(), Failure> {
    if read
        .iter()
        .chain(write)
        .any(|token| token.len() < SHORTEST_TOKEN || !token.chars().all(|c| c.is_ascii_graphic()))
    {
        let failure = Failure::bad_input(format!(
            "a token must have at least {SHORTEST_TOKEN} characters, all ASCII and none a space"
        ));
        return Err(failure.hint("make one with: openssl rand -hex 16"));
    }
    if read.iter().any(|token| write.contains(token)) {
        return Err(Failure::bad_input("a read token is also a write token: give each its own"));
    }
    Ok(())
}
