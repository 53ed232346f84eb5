//! Real consumers of every kind, which work at a chosen pace and can be paused.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Driver;
use crate::wait_for;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupKind {
    Classic,
    /// `group.protocol=consumer`, from KIP-848.
    Consumer,
    /// Commits under the group's name, but takes every partition with `assign()` and is no member.
    AssignOnly,
    Share,
    /// Kafka Streams with `group.protocol=streams`.
    Streams,
}

/// How to consume. It starts at the earliest offset, and commits the last record's offset plus one.
#[derive(Debug, Clone, Serialize)]
pub struct Consume {
    group: String,
    topic: String,
    kind: GroupKind,
    rate: Option<f64>,
    commit_interval_ms: u128,
    paused: bool,
    stuck_after: Option<u64>,
    configs: BTreeMap<String, String>,
}

impl Consume {
    /// A classic consumer that works as fast as it can, and commits every 100 ms.
    pub fn new(group: &str, topic: &str) -> Self {
        Self {
            group: group.to_owned(),
            topic: topic.to_owned(),
            kind: GroupKind::Classic,
            rate: None,
            commit_interval_ms: 100,
            paused: false,
            stuck_after: None,
            configs: BTreeMap::new(),
        }
    }

    pub fn kind(mut self, kind: GroupKind) -> Self {
        self.kind = kind;
        self
    }

    pub fn rate(mut self, per_second: f64) -> Self {
        self.rate = Some(per_second);
        self
    }

    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.commit_interval_ms = interval.as_millis();
        self
    }

    /// Joins the group, but takes no record until resumed.
    pub fn paused(mut self) -> Self {
        self.paused = true;
        self
    }

    /// Does this many records, then stays in the group and does no more. Streams has no exact equivalent: pause it.
    pub fn stuck_after(mut self, records: u64) -> Self {
        self.stuck_after = Some(records);
        self
    }

    pub fn read_committed(self) -> Self {
        self.config("isolation.level", "read_committed")
    }

    pub fn client_id(self, id: &str) -> Self {
        self.config("client.id", id)
    }

    /// Any setting of the client.
    pub fn config(mut self, key: &str, value: &str) -> Self {
        self.configs.insert(key.to_owned(), value.to_owned());
        self
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct ConsumerStatus {
    pub consumed: u64,
    /// Empty for a share or streams consumer, whose clients don't tell.
    pub partitions: Vec<i32>,
    pub member_id: Option<String>,
}

impl Driver {
    pub fn consume(&self, how: Consume) -> Result<Consumer<'_>> {
        Ok(Consumer { driver: self, handle: self.call("start_consumer", how)? })
    }
}

/// Leaves its group when dropped.
#[derive(Debug)]
#[must_use = "the consumer stops when this is dropped"]
pub struct Consumer<'a> {
    driver: &'a Driver,
    handle: u64,
}

impl Consumer<'_> {
    /// Stops taking records, and stays in the group.
    pub fn pause(&self) -> Result<()> {
        self.driver.call("pause_consumer", json!({ "handle": self.handle, "paused": true }))
    }

    pub fn resume(&self) -> Result<()> {
        self.driver.call("pause_consumer", json!({ "handle": self.handle, "paused": false }))
    }

    pub fn set_rate(&self, per_second: f64) -> Result<()> {
        self.driver.call("set_rate", json!({ "handle": self.handle, "rate": per_second }))
    }

    /// Fails if the consumer has.
    pub fn status(&self) -> Result<ConsumerStatus> {
        self.driver.call("consumer_status", self.handle)
    }

    /// Waits until the consumer holds exactly this many partitions.
    pub fn wait_for_partitions(&self, count: usize) -> Result<ConsumerStatus> {
        wait_for(&format!("the consumer holds {count} partitions"), || {
            Ok(Some(self.status()?).filter(|status| status.partitions.len() == count))
        })
    }
}

impl Drop for Consumer<'_> {
    fn drop(&mut self) {
        let _ = self.driver.call::<()>("stop_consumer", self.handle);
    }
}
