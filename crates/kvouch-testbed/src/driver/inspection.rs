//! Reading a cluster's state through Kafka's Java client, as the source of expected values.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::{Commit, Driver, Header};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct PartitionOffsets {
    pub log_start: i64,
    pub last_stable: i64,
    pub high_watermark: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct ShareOffsets {
    pub start: i64,
    pub lag: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct StoredRecord {
    pub offset: i64,
    pub timestamp_ms: i64,
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: Vec<Header>,
}

impl Driver {
    /// The nodes that the metadata lists; none if the cluster does not answer within a second.
    pub fn live_nodes(&self) -> Result<BTreeSet<i32>> {
        self.call("live_nodes", ())
    }

    /// The id of every topic, internal ones too, by name.
    pub fn topics(&self) -> Result<BTreeMap<String, String>> {
        self.call("topics", ())
    }

    /// The leader of each partition, in order.
    pub fn leaders(&self, topic: &str) -> Result<Vec<Option<i32>>> {
        self.call("leaders", topic)
    }

    /// The offsets of each partition, in order.
    pub fn offsets(&self, topic: &str) -> Result<Vec<PartitionOffsets>> {
        self.call("offsets", topic)
    }

    /// The state of every group, by name.
    pub fn groups(&self) -> Result<BTreeMap<String, String>> {
        self.call("groups", ())
    }

    /// A group's commits, sorted.
    pub fn commits(&self, group: &str) -> Result<Vec<Commit>> {
        let mut commits: Vec<Commit> = self.call("commits", group)?;
        commits.sort();
        Ok(commits)
    }

    /// The sum of a group's commits, which is how many records it has done where logs start at 0 and have no gaps.
    pub fn committed(&self, group: &str) -> Result<i64> {
        Ok(self.commits(group)?.iter().map(|commit| commit.offset).sum())
    }

    /// Where a share group stands on a topic, by partition.
    pub fn share_offsets(&self, group: &str, topic: &str) -> Result<BTreeMap<i32, ShareOffsets>> {
        self.call("share_offsets", json!({ "group": group, "topic": topic }))
    }

    /// Every record of a partition that a `read_committed` consumer is given.
    pub fn read(&self, topic: &str, partition: i32) -> Result<Vec<StoredRecord>> {
        self.call("read", json!({ "topic": topic, "partition": partition }))
    }
}
