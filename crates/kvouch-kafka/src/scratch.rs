//! A topic that is made to be thrown away. It is the only kind that kvouch can delete: nobody can choose its name.

use std::hash::{BuildHasher, RandomState};

use kacrab_protocol::generated::{DeleteTopicsRequestData, ErrorCode};
use kvouch_core::Text;

use crate::error::{Error, ErrorKind, Result};
use crate::wire::text;
use crate::{Cluster, NewTopic};

/// A scratch topic that is left behind empties itself after a day.
const RETENTION_MILLIS: u64 = 86_400_000;

#[derive(Debug)]
pub struct ScratchTopic {
    topic: NewTopic,
    /// A request that was not answered may have created the topic too.
    may_exist: bool,
}

impl ScratchTopic {
    pub fn new(partitions: i32, replication_factor: i16) -> Self {
        let name = format!("kvouch-drill-{:016x}", RandomState::new().hash_one(())).into();
        let configs = vec![("cleanup.policy", "delete".into()), ("retention.ms", RETENTION_MILLIS.to_string())];
        Self { topic: NewTopic { name, partitions, replication_factor, configs }, may_exist: false }
    }

    pub fn name(&self) -> &Text {
        &self.topic.name
    }

    /// The brokers must have been listed.
    pub async fn create(&mut self, cluster: &Cluster) -> Result<()> {
        let created = cluster.create_topic(&self.topic).await;
        self.may_exist = created.as_ref().map_or_else(|error| error.kind() != ErrorKind::Denied, |is_new| *is_new);
        let taken = || Error::new(ErrorKind::Unsupported, format!("topic {} exists already", self.name()));
        created?.then_some(()).ok_or_else(taken)
    }

    /// Returns whether there was a topic to delete.
    pub async fn delete(&self, cluster: &Cluster) -> Result<bool> {
        if !self.may_exist {
            return Ok(false);
        }
        let request = |_| DeleteTopicsRequestData {
            topic_names: vec![text(self.name())],
            timeout_ms: i32::try_from(cluster.settings().timeout.as_millis() / 2).unwrap_or(i32::MAX),
            ..Default::default()
        };
        cluster.reconnect().await;
        let mut outcome = Err(Error::omitted());
        // Under ZooKeeper only the controller takes this request.
        for (_, broker) in cluster.brokers() {
            let reply = broker.call(0, request).await;
            outcome = reply.and_then(|mut reply| Ok(reply.responses.pop().ok_or_else(Error::omitted)?.error_code));
            if outcome.as_ref().is_ok_and(|code| *code != ErrorCode::NotController.code()) {
                break;
            }
        }
        match outcome? {
            code if code == ErrorCode::UnknownTopicOrPartition.code() => Ok(false),
            code => {
                Error::check(code, format_args!("delete topic {}", self.name()), "Delete on the topic").map(|()| true)
            }
        }
    }
}
