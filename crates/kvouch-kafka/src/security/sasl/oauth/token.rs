//! A bearer token. If it is a JWT its claims are read, but checking them is the broker's job.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde_json::Value;

#[derive(Clone)]
pub(super) struct Token(String);

impl Token {
    pub fn new(text: &str) -> Option<Self> {
        let text = text.trim();
        (!text.is_empty() && text.chars().all(|c| c.is_ascii_graphic())).then(|| Self(text.into()))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.claims()?["exp"].as_f64()? as i64).ok()
    }

    pub fn subject(&self) -> Option<String> {
        self.claims()?["sub"].as_str().map(str::to_owned)
    }

    fn claims(&self) -> Option<Value> {
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(self.0.split('.').nth(1)?.trim_end_matches('=')).ok()?).ok()
    }
}
