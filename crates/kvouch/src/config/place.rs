//! A topic on one of the config's clusters.

use kvouch_core::{Text, words};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Config;
use super::value::Value;
use crate::exit::Failure;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Place {
    /// One of `clusters`. It may be left out where there is only one.
    pub cluster: Option<Value<String>>,
    /// An exact name.
    pub topic: Value<String>,
}

pub fn topic_name(text: &str) -> Result<Text, String> {
    let is_legal =
        (1..=249).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    is_legal
        .then(|| text.into())
        .ok_or_else(|| "a topic's exact name has letters, digits, dots, underscores and hyphens".into())
}

pub(super) fn name_or(given: &Option<Value<String>>, usual: &str) -> Text {
    given.as_ref().map_or(usual, |name| name.value.trim()).into()
}

impl Config {
    pub(super) fn refuse(&self, at: &Value<String>, why: String) -> Failure {
        Failure::bad_input(format!("{}:{}:{}: {why}", self.path.display(), at.line, at.column))
    }

    pub(super) fn check_place(&self, cluster: &Option<Value<String>>, topic: &Value<String>) -> Result<(), Failure> {
        if cluster.is_none() && self.clusters.len() > 1 {
            return Err(self.refuse(topic, "say which `cluster` this topic is on".into()).hint(self.known_clusters()));
        }
        self.check_cluster(cluster).and_then(|()| self.check_topic(topic))
    }

    pub(super) fn check_cluster(&self, cluster: &Option<Value<String>>) -> Result<(), Failure> {
        let unknown = cluster.as_ref().filter(|name| !self.clusters.contains_key(&name.value));
        unknown.map_or(Ok(()), |name| {
            Err(self.refuse(name, format!("there is no cluster `{}`", name.value)).hint(self.known_clusters()))
        })
    }

    pub(super) fn check_topic(&self, topic: &Value<String>) -> Result<(), Failure> {
        let name = topic.value.trim();
        topic_name(name).map(drop).map_err(|_| self.refuse(topic, format!("{name:?} is not a topic's exact name")))
    }

    fn known_clusters(&self) -> String {
        format!(
            "`clusters` has {}",
            if self.clusters.is_empty() { "none".into() } else { words::list_all(self.clusters.keys()) }
        )
    }
}
