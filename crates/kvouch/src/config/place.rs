//! A topic on one of the config's clusters.

use kvouch_core::Text;
use schemars::JsonSchema;
use serde::Deserialize;

use super::value::{Value, is_kafka_name};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Place {
    /// One of `clusters`. It may be left out where there is only one.
    pub cluster: Option<Value<String>>,
    /// An exact name.
    pub topic: Value<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("a topic's exact name has letters, digits, dots, underscores and hyphens")]
pub struct NotATopic;

pub fn topic_name(text: &str) -> Result<Text, NotATopic> {
    is_kafka_name(text, 249).then(|| text.into()).ok_or(NotATopic)
}

pub fn name_or(given: &Option<Value<String>>, default: &str) -> Text {
    given.as_ref().map_or(default, |name| name.value.trim()).into()
}
