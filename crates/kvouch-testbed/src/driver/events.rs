//! Filling a topic with millions of JSON events, for benchmarks.

use anyhow::Result;
use serde::Serialize;

use super::Driver;

/// Events without keys, in batches of up to 128 KiB. All differ, and the same description gives the same events.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Events<'a> {
    pub topic: &'a str,
    pub count: u64,
    pub value_bytes: usize,
    /// Gives each event a type, a tenant and an id of its own.
    pub has_headers: bool,
    /// The producer's `compression.type`.
    pub compression: &'a str,
    /// Events go to each lane in turn, and a lane stays on one partition: its number modulo the topic's count.
    pub lanes: usize,
    pub first_timestamp_ms: i64,
    /// Timestamps rise evenly over this long.
    pub span_ms: i64,
}

impl Driver {
    pub fn write_events(&self, events: Events<'_>) -> Result<()> {
        self.call("write_events", events)
    }
}
