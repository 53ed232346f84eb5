//! Reads a connector's config from a worker. That may hold passwords, so no error quotes the value of a connection's setting.

use std::collections::BTreeMap;
use std::time::Duration;

use kvouch_net::http::client_for;
use regex_lite::Regex;
use reqwest::{StatusCode, Url};

const TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("the URL of Kafka Connect must start with http:// or https://")]
    Url,
    #[error("Kafka Connect: {}", kvouch_net::with_causes(.0))]
    Request(reqwest::Error),
    #[error("Kafka Connect has no connector `{0}`")]
    NoConnector(String),
    #[error("Kafka Connect answered {0}, and not with a connector's config")]
    Status(StatusCode),
    #[error("the connector is a {0}, and kvouch knows the JDBC sinks of Debezium, Confluent and Aiven")]
    Class(String),
    #[error("the connector does not read the topic {0}")]
    OtherTopic(String),
    #[error("the connector's `{0}` {1}")]
    Setting(String, &'static str),
    /// kvouch can't tell what the connector writes.
    #[error("the connector's {0}, which kvouch does not know")]
    Unknown(String),
}

/// A connector, and the worker to ask about it.
#[derive(Clone)]
pub struct Connector {
    worker: Url,
    pub name: String,
}

/// The URL may hold a password.
impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Connector({:?})", self.name)
    }
}

impl Connector {
    pub fn new(worker: &str, name: &str) -> Result<Self, ConnectError> {
        let url = Url::parse(worker.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self { worker: url.ok_or(ConnectError::Url)?, name: name.trim().into() })
    }

    pub(super) async fn config(&self) -> Result<Config, ConnectError> {
        let said = |error: reqwest::Error| ConnectError::Request(error.without_url());
        let mut url = self.worker.clone();
        url.path_segments_mut().map_err(|()| ConnectError::Url)?.pop_if_empty().extend([
            "connectors",
            &self.name,
            "config",
        ]);
        let client = client_for(&url).timeout(TIMEOUT).build().map_err(said)?;
        let (mut response, mut body) = (client.get(url).send().await.map_err(said)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(said)?.filter(|_| body.len() <= LARGEST_ANSWER) {
            body.extend(chunk);
        }
        match (response.status(), serde_json::from_slice::<BTreeMap<String, Option<String>>>(&body)) {
            (StatusCode::OK, Ok(all)) => {
                Ok(Config(all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()))
            }
            (StatusCode::NOT_FOUND, _) => Err(ConnectError::NoConnector(self.name.clone())),
            (status, _) => Err(ConnectError::Status(status)),
        }
    }
}

pub(super) struct Config(pub BTreeMap<String, String>);

impl Config {
    /// None if it is absent or empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The first that is set of one setting's names.
    pub fn any(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }

    pub fn required(&self, name: &str) -> Result<&str, ConnectError> {
        self.get(name).ok_or_else(|| ConnectError::Setting(name.into(), "is not set"))
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn list(&self, names: &[&str]) -> Vec<String> {
        let parts = self.any(names).unwrap_or_default().split(',').map(str::trim);
        parts.filter(|part| !part.is_empty()).map(String::from).collect()
    }

    /// Kafka Connect's patterns must match a whole name.
    pub fn pattern(&self, name: &str) -> Result<Regex, ConnectError> {
        Regex::new(&format!("^(?:{})$", self.required(name)?))
            .map_err(|_| ConnectError::Unknown(format!("`{name}` has a syntax of regular expressions")))
    }

    /// A value that the worker takes from elsewhere, or masks, is not in its answer.
    pub fn literal(&self, names: &[&str]) -> Result<Option<&str>, ConnectError> {
        let is_hidden = |value: &&str| value.contains("${") || value.chars().all(|c| c == '*') || *value == "[hidden]";
        match self.any(names) {
            Some(value) if is_hidden(&value) => {
                Err(ConnectError::Setting(names[0].into(), "is masked, or comes from a config provider"))
            }
            value => Ok(value),
        }
    }
}
