//! The `event` object.

use kvouch_core::Timestamp;
use kvouch_core::lag::Loss;
use schemars::JsonSchema;
use serde::Serialize;

/// A loss, which the trail keeps for good.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Event")]
pub struct EventJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    at: Timestamp,
    /// The kind of its alert, such as `offsets_expired`.
    event: &'static str,
    group_id: Option<&'a str>,
    topic: Option<&'a str>,
    partition: i32,
    from: u64,
    to: u64,
    count: u64,
}

impl<'a> EventJson<'a> {
    pub fn new(cluster: &'a str, loss: &'a Loss) -> Self {
        Self {
            r#type: "event",
            cluster,
            at: loss.at,
            event: loss.kind.name(),
            group_id: loss.subject.group_id.as_deref(),
            topic: loss.subject.topic.as_deref(),
            partition: loss.range.partition,
            from: loss.range.from.get(),
            to: loss.range.to.get(),
            count: loss.range.count(),
        }
    }
}
