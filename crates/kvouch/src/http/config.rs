//! The `auth` and `tls` sections.

use std::collections::BTreeMap;

use kvouch_engine::recovery::sha256;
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
    /// Write tokens by the name of who holds each. The evidence of a recovery has those names.
    named_tokens: BTreeMap<String, Value<Secret>>,
    /// Let anyone who can connect read /metrics, and nothing else.
    pub public_metrics: bool,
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

pub struct Tokens {
    pub read: Vec<String>,
    /// Each with its name.
    pub write: Vec<(String, String)>,
}

impl Auth {
    /// `variable` gives the value of a variable, which beats the config's list.
    pub fn tokens(&self, variable: impl Fn(&str) -> Option<String>) -> Result<Tokens, Failure> {
        let listed = |name: &str, tokens: &List<Secret>| match variable(name) {
            Some(token) => vec![token.trim().to_owned()],
            None => tokens.0.iter().map(|token| token.reveal().to_owned()).collect(),
        };
        // A token without a name goes by its digest, which stays the same when the list changes.
        let unnamed = |token: String| (format!("token-{}", &sha256(token.as_bytes())[..8]), token);
        let named = self.named_tokens.iter().map(|(name, token)| (name.clone(), token.value.reveal().to_owned()));
        let write =
            Vec::from_iter(named.chain(listed("KVOUCH_WRITE_TOKEN", &self.write_tokens).into_iter().map(unnamed)));
        let read = listed("KVOUCH_READ_TOKEN", &self.read_tokens);
        check_tokens(&read, &write).map(|()| Tokens { read, write })
    }
}

fn check_tokens(read: &[String], write: &[(String, String)]) -> Result<(), Failure> {
    if read
        .iter()
        .chain(write.iter().map(|(_, token)| token))
        .any(|token| token.len() < SHORTEST_TOKEN || !token.chars().all(|c| c.is_ascii_graphic()))
    {
        let failure = Failure::bad_input(format!(
            "a token must have at least {SHORTEST_TOKEN} characters, all ASCII and none a space"
        ));
        return Err(failure.hint("make one with: openssl rand -hex 16"));
    }
    if write.iter().any(|(name, token)| write.iter().any(|other| other.1 == *token && other.0 != *name)) {
        return Err(Failure::bad_input("one token has two names: give each its own"));
    }
    if write.iter().any(|(_, token)| read.contains(token)) {
        return Err(Failure::bad_input("a read token is also a write token: give each its own"));
    }
    Ok(())
}
