//! Changing a cluster through Kafka's Admin client: topics, configs, ACLs and commits.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Driver;

#[derive(Debug, Clone, Serialize)]
pub struct Topic {
    name: String,
    partitions: usize,
    assignment: Vec<Vec<i32>>,
    configs: BTreeMap<String, String>,
}

impl Topic {
    /// One replica of each partition, placed by the controller.
    pub fn new(name: &str, partitions: usize) -> Self {
        Self { name: name.to_owned(), partitions, assignment: Vec::new(), configs: BTreeMap::new() }
    }

    /// The nodes of each partition, with its leader first.
    pub fn assigned(name: &str, replicas: &[&[i32]]) -> Self {
        Self { assignment: replicas.iter().map(|nodes| nodes.to_vec()).collect(), ..Self::new(name, replicas.len()) }
    }

    pub fn config(mut self, key: &str, value: &str) -> Self {
        self.configs.insert(key.to_owned(), value.to_owned());
        self
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Commit {
    pub group: String,
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
}

/// A permission, in the words of Kafka's enums: `User:watcher` may `DESCRIBE` the `TOPIC` `orders`.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Acl<'a> {
    pub principal: &'a str,
    pub operation: &'a str,
    pub resource: &'a str,
    pub name: &'a str,
}

impl Driver {
    /// Returns once every partition's leader answers.
    pub fn create_topic(&self, topic: Topic) -> Result<()> {
        self.create_topics(&[topic])
    }

    pub fn create_topics(&self, topics: &[Topic]) -> Result<()> {
        self.call("create_topics", topics)
    }

    /// Returns once the topic is gone from the metadata.
    pub fn delete_topic(&self, topic: &str) -> Result<()> {
        self.call("delete_topic", topic)
    }

    /// `resource` is `TOPIC`, `BROKER` or `GROUP`.
    pub fn set_config(&self, resource: &str, name: &str, key: &str, value: &str) -> Result<()> {
        self.call("set_config", json!({ "resource": resource, "name": name, "key": key, "value": value }))
    }

    pub fn allow(&self, acl: Acl<'_>) -> Result<()> {
        self.call("allow", acl)
    }

    /// Leaves a partition to one of its in-sync replicas, whatever that has not fetched yet. Returns once it leads.
    pub fn force_leader(&self, topic: &str, partition: i32, node: i32) -> Result<()> {
        self.call("force_leader", json!({ "topic": topic, "partition": partition, "node": node }))
    }

    /// Has a node that holds a replica of each partition lead them all, once it is in sync. The replicas stay.
    pub fn move_leaders(&self, topic: &str, node: i32) -> Result<()> {
        self.call("move_leaders", json!({ "topic": topic, "node": node }))
    }

    /// Moves the log start to `before`.
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) -> Result<()> {
        self.call("delete_records", json!({ "topic": topic, "partition": partition, "offset": before }))
    }

    /// Sets `(partition, offset)` commits for a group without members, creating it if need be.
    pub fn commit(&self, group: &str, topic: &str, offsets: &[(i32, i64)]) -> Result<()> {
        let commit = |&(partition, offset)| Commit { group: group.into(), topic: topic.into(), partition, offset };
        self.commit_all(&offsets.iter().map(commit).collect::<Vec<_>>())
    }

    pub fn commit_all(&self, commits: &[Commit]) -> Result<()> {
        self.call("commit", commits)
    }

    pub fn delete_groups(&self, groups: &[String]) -> Result<()> {
        self.call("delete_groups", groups)
    }
}
