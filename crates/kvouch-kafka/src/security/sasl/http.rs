//! Requests to the HTTP servers that hand out credentials.

use std::time::Duration;

use kvouch_net::http::{client_for, client_with};
use kvouch_net::tls::config_trusting;
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder, StatusCode, Url};

use crate::error::{Error, Result};
use crate::properties::{Property, PropertyError};
use crate::security::tls::https_roots;

const LARGEST_REPLY: usize = 1 << 20;
/// Less than a broker is given by default, so that the blame for a silence falls on the right server.
pub(super) const TIMEOUT: Duration = Duration::from_secs(8);

pub(super) struct Endpoint {
    pub url: Url,
    /// For messages, without the URL's query, which may hold a secret.
    pub name: String,
    client: Client,
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum UrlError {
    #[error("the URL must not hold a user name or password")]
    Credentials,
    #[error("it is not an http or https URL")]
    NotHttp,
}

pub(super) fn parse_url(text: &str) -> std::result::Result<Url, UrlError> {
    match Url::parse(text) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => Err(UrlError::Credentials),
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(UrlError::NotHttp),
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

impl Endpoint {
    pub fn new(role: &str, url: Url, ca: Option<&Property>) -> std::result::Result<Self, PropertyError> {
        let name = format!("{role} at {}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        let unusable = |_| PropertyError::new(format!("cannot make an HTTP client for {name}"));
        let encrypted = url.scheme() == "https";
        let builder = if encrypted { client_with(config_trusting(https_roots(ca)?)) } else { client_for(&url) };
        // A proxy could read credentials that are not encrypted.
        let builder = if encrypted && !is_loopback(&url) { builder } else { builder.no_proxy() };
        let builder = builder.timeout(TIMEOUT).pool_max_idle_per_host(0);
        Ok(Self { client: builder.build().map_err(unusable)?, url, name })
    }

    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url)
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let mut response = request.send().await.map_err(|error| self.unreachable(error))?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(error))? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_REPLY {
                return Err(self.malformed("is too long"));
            }
        }
        Ok(Reply {
            status: response.status(),
            headers: response.headers().clone(),
            body: String::from_utf8_lossy(&body).into(),
        })
    }

    pub fn malformed(&self, how: &str) -> Error {
        Error::security(format!("the reply from {} {how}", self.name), "check the URL")
    }

    /// `code` is the server's word for the cause. It is shown only if it is a word, and no part of `secrets`.
    pub fn refusal(&self, reply: &Reply, code: Option<&str>, secrets: &[&str], hint: &str) -> Error {
        let is_word =
            |code: &str| (1..=40).contains(&code.len()) && code.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        let echoes = |code: &str| secrets.iter().any(|secret| secret.contains(code) || code.contains(secret));
        let code = code.filter(|code| is_word(code) && !echoes(code)).map(|code| format!(" ({code})"));
        let hint = match reply.status {
            status if status.is_redirection() => "kvouch follows no redirect with credentials: give the final URL",
            status if status.is_server_error() => "the fault is that server's: try again later",
            _ => hint,
        };
        Error::security(
            format!("{} answered HTTP {}{}", self.name, reply.status.as_u16(), code.unwrap_or_default()),
            hint,
        )
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let mut cause: &dyn std::error::Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        let cause = if error.is_timeout() { "it did not answer in time".into() } else { cause.to_string() };
        let hint = match cause.contains("certificate") {
            true => "name the PEM file of its certificate authority in https.ca.location or SSL_CERT_FILE",
            false => "check the URL, and that this machine can reach it",
        };
        Error::security(format!("cannot reach {}: {cause}", self.name), hint)
    }
}
