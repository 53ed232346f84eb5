//! Creates a topic.

use std::time::Duration;

use kacrab_protocol::generated::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kacrab_protocol::generated::{CreateTopicsRequestData, ErrorCode};
use kvouch_core::Text;
use tokio::time::Instant;

use crate::Cluster;
use crate::error::{Error, Result};
use crate::wire::text;

#[derive(Debug, Clone)]
pub struct NewTopic {
    pub name: Text,
    pub partitions: i32,
    pub replication_factor: i16,
    pub configs: Vec<(&'static str, String)>,
}

impl Cluster {
    /// Returns whether the topic is new, once it has leaders or the time-out has passed. The brokers must have been listed.
    pub async fn create_topic(&self, topic: &NewTopic) -> Result<bool> {
        let config = |(name, value): &(&str, String)| CreatableTopicConfig {
            name: text(name),
            value: Some(text(value)),
            ..Default::default()
        };
        let request = |_| CreateTopicsRequestData {
            topics: vec![CreatableTopic {
                name: text(&topic.name),
                num_partitions: topic.partitions,
                replication_factor: topic.replication_factor,
                configs: topic.configs.iter().map(config).collect(),
                ..Default::default()
            }],
            timeout_ms: i32::try_from(self.settings().timeout.as_millis() / 2).unwrap_or(i32::MAX),
            ..Default::default()
        };
        let mut outcome = Err(Error::omitted());
        // Under ZooKeeper only the controller takes this request.
        for (_, broker) in self.brokers() {
            outcome = broker.call(0, request).await.and_then(|mut reply| reply.topics.pop().ok_or_else(Error::omitted));
            if outcome.as_ref().is_ok_and(|result| result.error_code != ErrorCode::NotController.code()) {
                break;
            }
        }
        let result = outcome?;
        if result.error_code == ErrorCode::TopicAlreadyExists.code() {
            return Ok(false);
        }
        let checked =
            Error::check(result.error_code, format_args!("create topic {}", topic.name), "Create on the topic");
        checked.map_err(|error| result.error_message.iter().fold(error, |error, why| error.with_hint(why.as_str())))?;
        let until = Instant::now() + self.settings().timeout;
        while Instant::now() < until {
            let topology = self.topology(Some(std::slice::from_ref(&topic.name))).await?;
            if topology.whole_topic(&topic.name).is_ok() && topology.partitions.iter().all(|one| one.leader.is_some()) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(true)
    }
}
