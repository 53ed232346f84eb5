//! Carries a mechanism's messages to a broker and back.

use std::time::Duration;

use bytes::Bytes;
use kacrab_protocol::generated::{ErrorCode, SaslAuthenticateRequestData, SaslHandshakeRequestData};
use kvouch_core::words;

use super::mechanism::MECHANISMS;
use crate::error::{Error, Result};
use crate::wire::{Connection, text};

pub(super) struct Exchange<'a> {
    connection: &'a Connection,
    pub mechanism: &'static str,
    /// The session's lifetime, from the broker's last reply. The broker counts a token's expiry in.
    pub lifetime: Option<Duration>,
}

impl<'a> Exchange<'a> {
    pub async fn start(connection: &'a Connection, mechanism: &'static str) -> Result<Self> {
        let request = |_| SaslHandshakeRequestData { mechanism: text(mechanism), ..Default::default() };
        let reply = connection.call(request).await?;
        let peer = &connection.peer;
        match ErrorCode::from(reply.error_code) {
            ErrorCode::UnsupportedSaslMechanism => {
                let offered = reply.mechanisms.iter().map(|name| name.to_string().escape_debug().to_string());
                let offered: Vec<String> = offered.collect();
                let hint = match offered.iter().find(|name| MECHANISMS.contains(&name.as_str())) {
                    Some(name) => format!("set sasl.mechanism={name}, or use the port of another listener"),
                    None => "kvouch supports none of those: use the port of another listener".into(),
                };
                Err(Error::security(
                    format!("{peer} does not offer {mechanism}; it offers {}", words::list_all(offered)),
                    hint,
                ))
            }
            ErrorCode::IllegalSaslState => {
                let protocol = if connection.security.is_empty() { "PLAINTEXT" } else { "SSL" };
                let hint = format!("use the port of a SASL listener, or set security.protocol={protocol}");
                Err(Error::security(format!("{peer} does not use SASL on this port"), hint))
            }
            _ => {
                Error::check(reply.error_code, format_args!("start SASL with {peer}"), "no ACL")?;
                Ok(Self { connection, mechanism, lifetime: None })
            }
        }
    }

    pub fn peer(&self) -> &'a str {
        &self.connection.peer
    }

    /// Returns the broker's answer. `refused` is given the broker's own words, to recognise but never to show.
    pub async fn send(&mut self, message: Vec<u8>, refused: impl FnOnce(&str) -> Error) -> Result<Bytes> {
        let request = |_| SaslAuthenticateRequestData { auth_bytes: message.into(), ..Default::default() };
        let reply = self.connection.call(request).await?;
        if reply.error_code == ErrorCode::SaslAuthenticationFailed.code() {
            return Err(refused(&reply.error_message.map(|words| words.to_string()).unwrap_or_default()));
        }
        Error::check(reply.error_code, format_args!("log in to {}", self.peer()), "no ACL")?;
        self.lifetime = u64::try_from(reply.session_lifetime_ms).ok().filter(|ms| *ms > 0).map(Duration::from_millis);
        Ok(reply.auth_bytes)
    }

    /// OAUTHBEARER (RFC 7628), whose refusal comes as a challenge. There is no need to answer it, as we hang up.
    pub async fn send_bearer(
        &mut self,
        token: &str,
        extensions: &[(String, String)],
        refused: impl Fn(&str) -> Error,
    ) -> Result<()> {
        let extensions: String = extensions.iter().map(|(name, value)| format!("{name}={value}\x01")).collect();
        let challenge = self.send(format!("n,,\x01auth=Bearer {token}\x01{extensions}\x01").into(), &refused).await?;
        if challenge.is_empty() { Ok(()) } else { Err(refused(&String::from_utf8_lossy(&challenge))) }
    }
}
