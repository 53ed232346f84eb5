//! OAUTHBEARER, with a token from an identity provider, a file or the settings.

mod provider;
mod token;

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use reqwest::Url;

use self::provider::Provider;
use self::token::Token;
use super::exchange::Exchange;
use super::mechanism::OAUTHBEARER;
use super::options::{Options, Setting};
use super::renewal::CredentialCache;
use crate::error::{Error, Result};
use crate::properties::{PropertyError, read};

const URL_KEYS: [&str; 2] = ["sasl.oauthbearer.token.endpoint.url", "jaas:oauth.token.endpoint.uri"];
const TOKEN_FILE: &str = "jaas:oauth.access.token.location";
const TOKEN: &str = "jaas:oauth.access.token";
const EXTENSION_PREFIXES: [&str; 2] = ["jaas:extension_", "jaas:oauth.sasl.extension."];
const STRIMZI_TUNING: [&str; 7] = [
    "jaas:oauth.access.token.is.jwt",
    "jaas:oauth.connect.timeout.seconds",
    "jaas:oauth.read.timeout.seconds",
    "jaas:oauth.http.retries",
    "jaas:oauth.http.retry.pause.millis",
    "jaas:oauth.enable.metrics",
    "jaas:oauth.username.claim",
];

pub(super) struct OAuth {
    source: Source,
    extensions: Vec<(String, String)>,
}

enum Source {
    Provider(Arc<Provider>, CredentialCache<Token>),
    /// Read for each connection, since something else keeps it fresh.
    File(PathBuf),
    Fixed(Token),
}

impl OAuth {
    pub fn from_options(options: &mut Options) -> std::result::Result<Self, PropertyError> {
        options.take(&STRIMZI_TUNING);
        let extensions = extensions(options)?;
        let Some(place) = options.take(&[URL_KEYS[0], URL_KEYS[1], TOKEN_FILE, TOKEN]) else {
            return Err(PropertyError::new(format!("{OAUTHBEARER} needs a token, and kvouch makes no unsecured ones"))
                .with_hint(format!("set {} to an identity provider's URL, or to file:PATH", URL_KEYS[0])));
        };
        let source = if place.name == TOKEN {
            Source::Fixed(Token::new(&place.value).ok_or_else(|| place.error("it is not a bearer token"))?)
        } else if place.name == TOKEN_FILE {
            Source::File(place.value.into())
        } else if let Some(path) = place.value.strip_prefix("file:") {
            let absolute = Url::parse(&place.value).ok().filter(|_| path.starts_with('/'));
            Source::File(absolute.and_then(|url| url.to_file_path().ok()).unwrap_or_else(|| path.into()))
        } else {
            Source::Provider(Provider::from_options(&place, options)?.into(), CredentialCache::new())
        };
        Ok(Self { source, extensions })
    }

    pub async fn log_in(&self, exchange: &mut Exchange<'_>) -> Result<String> {
        let (token, origin) = match &self.source {
            Source::Provider(provider, cache) => {
                (cache.get(|| provider.clone().fetch()).await?, provider.name().into())
            }
            Source::File(path) => (from_file(path)?, path.display().to_string()),
            Source::Fixed(token) => (token.clone(), "the settings".into()),
        };
        let peer = exchange.peer();
        let refused = |words: &str| refusal(peer, &origin, &token, words);
        let outcome = exchange.send_bearer(token.text(), &self.extensions, refused).await;
        if let (Err(_), Source::Provider(_, cache)) = (&outcome, &self.source) {
            cache.renew_soon().await;
        }
        outcome.map(|()| match token.subject() {
            Some(subject) => format!("as {}", subject.escape_debug()),
            None => format!("with a token from {origin}"),
        })
    }
}

fn from_file(path: &std::path::Path) -> Result<Token> {
    let unusable = |why: String| {
        Error::security(format!("cannot use the token file {}: {why}", path.display()), "it must hold one access token")
    };
    let bytes = read(path).map_err(|error| unusable(error.to_string()))?;
    let text = kvouch_core::text::decode(&bytes).map_err(|error| unusable(error.to_string()))?;
    Token::new(&text).ok_or_else(|| unusable("it holds no bearer token".into()))
}

fn refusal(peer: &str, origin: &str, token: &Token, words: &str) -> Error {
    let (cause, hint) = match token.expiry().filter(|expiry| *expiry <= Timestamp::now()) {
        Some(expiry) => (format!("it expired at {expiry}"), "get a fresh token, and check this machine's clock"),
        None if words.contains("insufficient_scope") => {
            ("it lacks a scope".into(), "ask for the scope that the broker needs")
        }
        None if words.contains("extensions are invalid") => {
            ("an extension is invalid".into(), "check the SASL extensions")
        }
        None => {
            ("it is not valid there".into(), "check its issuer, audience and scope; the broker's log has the cause")
        }
    };
    Error::security(format!("{peer} refused the token from {origin}: {cause}"), hint)
}

fn extensions(options: &mut Options) -> std::result::Result<Vec<(String, String)>, PropertyError> {
    fn in_jaas(name: &str) -> Option<&str> {
        EXTENSION_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))
    }
    let mut all: Vec<(String, String)> = Vec::new();
    let mut add = |setting: &Setting, name: &str, value: &str| {
        let named = !name.is_empty() && name != "auth" && name.chars().all(|c| c.is_ascii_alphabetic());
        if !named || value.is_empty() || !value.chars().all(|c| c.is_ascii_graphic() || c == ' ') {
            return Err(setting.error("an extension needs a name of letters, other than auth, and a value in ASCII"));
        }
        all.retain(|(earlier, _)| earlier != name);
        all.push((name.into(), value.into()));
        Ok(())
    };
    for setting in options.take_if(|name| name == "sasl.oauthbearer.extensions" || in_jaas(name).is_some()) {
        if let Some(name) = in_jaas(&setting.name) {
            add(&setting, name, &setting.value)?;
            continue;
        }
        for pair in setting.value.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or_default();
            add(&setting, name, value)?;
        }
    }
    Ok(all)
}
