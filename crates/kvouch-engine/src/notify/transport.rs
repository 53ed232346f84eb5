//! One request to a receiver. A URL is often the secret itself, so none is ever shown.

use std::error::Error;
use std::time::Duration;

use futures_util::future::BoxFuture;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, StatusCode, Url};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A receiver may ask for more, but a page can't wait for that.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

/// The way to a receiver: HTTP, or a simulation's stand-in.
pub trait Transport: Send + Sync {
    /// `key` is the same on each try of a message.
    fn post(&self, key: String, body: String) -> BoxFuture<'_, Result<(), DeliveryError>>;
    /// The body of a GET with this parameter. None if that fails.
    fn get(&self, parameter: (&'static str, String)) -> BoxFuture<'_, Option<String>>;
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct DeliveryError {
    pub cause: String,
    pub retry_after: Option<Duration>,
    /// Set where the receiver calls this message bad, so that another may pass.
    pub is_rejection: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("the URL must start with http:// or https://")]
    Url,
    #[error("the header {0:?} has a character that HTTP does not allow")]
    Header(String),
    #[error(transparent)]
    Client(reqwest::Error),
}

pub struct HttpTransport {
    url: Url,
    client: Client,
}

impl HttpTransport {
    /// `path` is added to a URL that does not end in it.
    pub fn new(url: &str, path: &str, headers: &[(&str, &str)]) -> Result<Self, SetupError> {
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or(SetupError::Url)?;
        if !url.path().ends_with(path) {
            url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
        }
        let mut all = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in headers {
            let header = HeaderName::try_from(*name).ok().zip(HeaderValue::try_from(*value).ok());
            let (name, mut value) = header.ok_or_else(|| SetupError::Header((*name).into()))?;
            value.set_sensitive(true);
            all.insert(name, value);
        }
        let client = kvouch_net::http::client_for(&url).default_headers(all).timeout(TIMEOUT).build();
        Ok(Self { url, client: client.map_err(|error| SetupError::Client(error.without_url()))? })
    }
}

impl Transport for HttpTransport {
    fn post(&self, key: String, body: String) -> BoxFuture<'_, Result<(), DeliveryError>> {
        Box::pin(async move {
            let sending = self.client.post(self.url.clone()).header("idempotency-key", key).body(body).send();
            let response = sending.await.map_err(|error| {
                let error = error.without_url();
                let root = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
                let cause = root.map(ToString::to_string).unwrap_or_default();
                DeliveryError { cause, retry_after: None, is_rejection: false }
            })?;
            let (status, asked) = (response.status(), response.headers().get(RETRY_AFTER));
            if status.is_success() {
                return Ok(());
            }
            let rejections = [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY];
            Err(DeliveryError {
                cause: format!("it answered {status}"),
                retry_after: asked.and_then(|value| retry_after(value.to_str().ok()?, jiff::Timestamp::now())),
                is_rejection: rejections.contains(&status),
            })
        })
    }

    fn get(&self, (name, value): (&'static str, String)) -> BoxFuture<'_, Option<String>> {
        let mut url = self.url.clone();
        url.query_pairs_mut().append_pair(name, &value);
        Box::pin(async move { self.client.get(url).send().await.ok()?.text().await.ok() })
    }
}

/// The header holds seconds, or a date.
fn retry_after(text: &str, now: jiff::Timestamp) -> Option<Duration> {
    let until_date = || now.duration_until(jiff::fmt::rfc2822::parse(text).ok()?.timestamp()).try_into().ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(until_date).map(|wait| wait.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-03-02T00:00:00Z".parse().unwrap();
        let cases =
            [("30", Some(30)), ("Mon, 02 Mar 2026 00:00:45 GMT", Some(45)), ("999999", Some(60)), ("soon", None)];
        for (text, seconds) in cases {
            assert_eq!(retry_after(text, now), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
