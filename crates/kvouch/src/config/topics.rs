//! The `topics` section.

use kvouch_core::field::Field;
use kvouch_sources::RecordFields;
use schemars::JsonSchema;
use serde::Deserialize;

use super::value::{Value, get};

/// Where a record keeps its fields: key, header:NAME or value:/json/pointer.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TopicFields {
    /// What identifies an event, so that a copy with other content is found to be altered.
    pub event_id: Option<Value<Field>>,
    /// What a contract's `event_types` are matched with.
    event_type: Option<Value<Field>>,
    /// What a record is about. It ties checks to a recovery, and guards a replay. Only its keyed hash is kept.
    business_key: Option<Value<Field>>,
}

impl TopicFields {
    pub fn all(&self) -> RecordFields {
        RecordFields {
            event_id: get(&self.event_id),
            event_type: get(&self.event_type),
            business_key: get(&self.business_key),
        }
    }
}
