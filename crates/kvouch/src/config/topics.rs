//! The `topics` section.

use kvouch_core::field::Field;
use schemars::JsonSchema;
use serde::Deserialize;

use super::value::Value;
use super::{Config, get};

/// Where a record keeps its fields: key, header:NAME or value:/json/pointer.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TopicFields {
    /// What identifies an event, so that a copy with other content is found to be altered.
    event_id: Option<Value<Field>>,
    /// Reserved.
    pub(super) event_type: Option<Value<Field>>,
    /// Reserved.
    pub(super) business_key: Option<Value<Field>>,
}

impl Config {
    pub fn event_id(&self, topic: &str) -> Option<Field> {
        get(&self.topics.get(topic)?.event_id)
    }
}
