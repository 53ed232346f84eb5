//! A topic on one of the config's clusters.

use kvouch_core::Text;
use schemars::JsonSchema;
use serde::Deserialize;

use super::value::Value;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Place {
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

pub fn name_or(given: &Option<Value<String>>, usual: &str) -> Text {
    given.as_ref().map_or(usual, |name| name.value.trim()).into()
}
