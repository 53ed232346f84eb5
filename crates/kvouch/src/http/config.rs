//! The `auth` and `tls` sections.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{List, Secret, Value};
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
    pub cert_file: Value<String>,
    /// Its PEM key, unencrypted.
    pub key_file: Value<String>,
}

impl Auth {
    /// Returns the read tokens and the write tokens.
    pub fn tokens(&self) -> (Vec<String>, Vec<String>) {
        let revealed = |tokens: &List<Secret>| tokens.0.iter().map(|token| token.reveal().to_owned()).collect();
        (revealed(&self.read_tokens), revealed(&self.write_tokens))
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
