//! Where notifications go, and one attempt to send one. A URL is often the secret itself, so none is ever shown.

use std::error::Error;
use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::quality::FixedState;
use kvouch_core::alert::{Alert, Severity};
use kvouch_core::pattern::Selection;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, StatusCode, Url};

use super::payload;

const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Webhook,
    Slack,
    Alertmanager,
}

/// Which alerts a receiver takes. An empty part takes all.
#[derive(Debug, Clone, Default)]
pub struct Route {
    pub clusters: Selection,
    pub groups: Selection,
    pub topics: Selection,
    pub severities: Vec<Severity>,
}

impl Route {
    /// An alert about a whole cluster, topic or group bears on all its parts, so no name that it lacks keeps it away.
    pub(super) fn takes(&self, cluster: &str, alert: &Alert) -> bool {
        self.clusters.matches(cluster)
            && alert.subject.group_id.as_ref().is_none_or(|group| self.groups.matches(group))
            && alert.subject.topic.as_ref().is_none_or(|topic| self.topics.matches(topic))
            && (self.severities.is_empty() || self.severities.contains(&alert.complaint.severity))
    }
}

pub struct Receiver {
    pub name: String,
    pub kind: Kind,
    pub route: Route,
    /// Differs if any setting does.
    pub(super) fingerprint: u64,
    url: Url,
    client: Client,
}

#[derive(Debug)]
pub struct Refusal {
    pub cause: String,
    pub(super) retry_after: Option<Duration>,
    /// Whether it was this message that was refused, so that the next may pass.
    pub(super) of_the_message: bool,
}

impl Receiver {
    pub fn new(name: String, kind: Kind, url: &str, headers: &[(&str, &str)], route: Route) -> Result<Self, String> {
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or("the URL must start with http:// or https://")?;
        if kind == Kind::Alertmanager && !url.path().ends_with("/api/v2/alerts") {
            url.set_path(&format!("{}/api/v2/alerts", url.path().trim_end_matches('/')));
        }
        let mut all = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in headers {
            let header = HeaderName::try_from(*name).ok().zip(HeaderValue::try_from(*value).ok());
            let (name, mut value) =
                header.ok_or_else(|| format!("the header {name:?} has a character that HTTP does not allow"))?;
            value.set_sensitive(true);
            all.insert(name, value);
        }
        let client = kvouch_net::http::client_for(&url).default_headers(all).timeout(TIMEOUT);
        let fingerprint = FixedState::default().hash_one(format!("{kind:?} {url} {headers:?} {route:?}"));
        Ok(Self {
            name,
            kind,
            route,
            fingerprint,
            url,
            client: client.build().map_err(|error| error.without_url().to_string())?,
        })
    }

    /// `alerts` are `alert` objects. Only Alertmanager takes more than one.
    pub async fn send(&self, id: &str, alerts: &[&str]) -> Result<(), Refusal> {
        let refusal = |cause: String, of_the_message| Refusal { cause, retry_after: None, of_the_message };
        let now = jiff::Timestamp::now();
        let body = payload::body(self.kind, alerts, now.into())
            .map_err(|error| refusal(format!("it is damaged: {error}"), true))?;
        let response =
            self.client.post(self.url.clone()).header("idempotency-key", id).body(body).send().await.map_err(
                |error| {
                    let error = error.without_url();
                    let root = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
                    refusal(root.map(ToString::to_string).unwrap_or_default(), false)
                },
            )?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let of_the_message = [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY]
            .contains(&status);
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?, now));
        Err(Refusal { retry_after, ..refusal(format!("it answered {status}"), of_the_message) })
    }
}

/// Seconds, or a date.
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
            [("30", Some(30)), ("Mon, 02 Mar 2026 00:02:00 GMT", Some(120)), ("999999", Some(3600)), ("soon", None)];
        for (text, seconds) in cases {
            assert_eq!(retry_after(text, now), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
