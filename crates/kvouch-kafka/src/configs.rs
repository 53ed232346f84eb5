//! The few settings of a topic that bear on its lag, visibility and copies, and one of a broker.

use foldhash::HashMap;
use kacrab_protocol::generated::DescribeConfigsRequestData;
use kacrab_protocol::generated::describe_configs_request::DescribeConfigsResource;
use kacrab_protocol::generated::describe_configs_response::DescribeConfigsResult;
use kvouch_core::Text;
use kvouch_core::lag::{Retention, SizeLimit};

use crate::Cluster;
use crate::error::{Error, Result};
use crate::wire::text;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const KEYS: [&str; 6] = [
    "min.insync.replicas",
    "cleanup.policy",
    "retention.ms",
    "retention.bytes",
    "segment.bytes",
    "remote.storage.enable",
];

#[derive(Debug, Clone, Copy)]
pub(crate) struct TopicConfig {
    pub retention: Retention,
    pub tiered: bool,
    pub min_isr: Option<u32>,
}

/// How a topic treats what is written to it.
#[derive(Debug, Clone, Copy)]
pub struct Storage {
    pub retention: Retention,
    /// Whether the broker replaces each record's timestamp with its own time.
    pub restamps: bool,
    pub largest_batch: Option<u64>,
}

impl Cluster {
    pub async fn storage(&self, topic: &Text) -> Result<Storage> {
        let own = ["message.timestamp.type", "max.message.bytes"];
        let response = self.describe_topics(std::slice::from_ref(topic), &[&KEYS[..], &own].concat(), 1).await?;
        let result = response.first().ok_or_else(Error::omitted)?;
        let [stamps, largest] = own.map(|key| value(result, key));
        Ok(Storage {
            retention: topic_config(result)?.retention,
            restamps: stamps == Some("LogAppendTime"),
            largest_batch: largest.and_then(|bytes| bytes.parse().ok()),
        })
    }

    pub async fn retention(&self, topic: &Text) -> Result<Retention> {
        let response = self.describe_topics(std::slice::from_ref(topic), &KEYS, 1).await?;
        Ok(topic_config(response.first().ok_or_else(Error::omitted)?)?.retention)
    }

    /// A broker's `replica.lag.time.max.ms`, which only that broker knows.
    pub(crate) async fn max_follower_lag_seconds(&self, broker: i32) -> Result<f64> {
        let resource = DescribeConfigsResource {
            resource_type: BROKER,
            resource_name: text(&broker.to_string()),
            configuration_keys: Some(vec![text("replica.lag.time.max.ms")]),
            ..Default::default()
        };
        let request = |_| DescribeConfigsRequestData { resources: vec![resource.clone()], ..Default::default() };
        let response = self.broker(broker)?.call(0, request).await?;
        let result = response.results.first().ok_or_else(Error::omitted)?;
        Error::check(result.error_code, "read a broker's settings", "DescribeConfigs on the cluster")?;
        let millis = result.configs.first().and_then(|config| config.value.as_ref()?.as_str().parse::<u64>().ok());
        millis.map(|millis| millis as f64 / 1000.0).ok_or_else(Error::omitted)
    }

    pub(crate) async fn topic_configs(
        &self,
        topics: &[Text],
        slot: usize,
    ) -> Result<HashMap<Text, Result<TopicConfig>>> {
        if topics.is_empty() {
            return Ok(HashMap::default());
        }
        let results = self.describe_topics(topics, &KEYS, slot).await?;
        Ok(results.iter().map(|result| (result.resource_name.as_str().into(), topic_config(result))).collect())
    }

    async fn describe_topics(&self, topics: &[Text], keys: &[&str], slot: usize) -> Result<Vec<DescribeConfigsResult>> {
        let resource = |name: &Text| DescribeConfigsResource {
            resource_type: TOPIC,
            resource_name: text(name),
            configuration_keys: Some(keys.iter().map(|key| text(key)).collect()),
            ..Default::default()
        };
        let request =
            |_| DescribeConfigsRequestData { resources: topics.iter().map(resource).collect(), ..Default::default() };
        Ok(self.ask_any(slot, request).await?.results)
    }
}

fn check(result: &DescribeConfigsResult) -> Result<()> {
    Error::check(result.error_code, "read a topic's settings", "DescribeConfigs on the topic")
}

fn value<'a>(result: &'a DescribeConfigsResult, key: &str) -> Option<&'a str> {
    Some(result.configs.iter().find(|config| config.name.as_str() == key)?.value.as_ref()?.as_str())
}

fn topic_config(result: &DescribeConfigsResult) -> Result<TopicConfig> {
    check(result)?;
    let value = |key: &str| value(result, key);
    let limit = |key: &str| value(key)?.trim().parse::<u64>().ok();
    let policy = value("cleanup.policy").unwrap_or("delete");
    let deletes = policy.contains("delete");
    Ok(TopicConfig {
        retention: Retention {
            millis: limit("retention.ms").filter(|_| deletes),
            by_size: deletes && limit("retention.bytes").is_some(),
            compacted: policy.contains("compact"),
            size_limit: (limit("retention.bytes").filter(|_| deletes).zip(limit("segment.bytes")))
                .map(|(retention_bytes, segment_bytes)| SizeLimit { retention_bytes, segment_bytes }),
        },
        min_isr: limit("min.insync.replicas").and_then(|least| least.try_into().ok()),
        tiered: value("remote.storage.enable") == Some("true"),
    })
}
