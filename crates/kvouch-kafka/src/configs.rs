//! The few settings of a topic that bear on its lag.

use foldhash::HashMap;
use kacrab_protocol::generated::DescribeConfigsRequestData;
use kacrab_protocol::generated::describe_configs_request::DescribeConfigsResource;
use kacrab_protocol::generated::describe_configs_response::DescribeConfigsResult;
use kvouch_core::Text;
use kvouch_core::lag::Retention;

use crate::Cluster;
use crate::error::{Error, Result};
use crate::wire::text;

const TOPIC: i8 = 2;
const KEYS: [&str; 4] = ["cleanup.policy", "retention.ms", "retention.bytes", "remote.storage.enable"];

#[derive(Debug, Clone, Copy)]
pub(crate) struct TopicConfig {
    pub retention: Retention,
    pub tiered: bool,
}

impl Cluster {
    pub(crate) async fn topic_configs(
        &self,
        topics: &[Text],
        lane: usize,
    ) -> Result<HashMap<Text, Result<TopicConfig>>> {
        if topics.is_empty() {
            return Ok(HashMap::default());
        }
        let resource = |name: &Text| DescribeConfigsResource {
            resource_type: TOPIC,
            resource_name: text(name),
            configuration_keys: Some(KEYS.map(text).into()),
            ..Default::default()
        };
        let request =
            |_| DescribeConfigsRequestData { resources: topics.iter().map(resource).collect(), ..Default::default() };
        let response = self.ask_any(lane, request).await?;
        Ok(response.results.iter().map(|result| (result.resource_name.as_str().into(), topic_config(result))).collect())
    }
}

fn topic_config(result: &DescribeConfigsResult) -> Result<TopicConfig> {
    Error::check(result.error_code, "read a topic's settings", "DescribeConfigs on the topic")?;
    let value =
        |key: &str| Some(result.configs.iter().find(|config| config.name.as_str() == key)?.value.as_ref()?.as_str());
    let limit = |key: &str| value(key)?.trim().parse::<u64>().ok();
    let policy = value("cleanup.policy").unwrap_or("delete");
    let deletes = policy.contains("delete");
    Ok(TopicConfig {
        retention: Retention {
            millis: limit("retention.ms").filter(|_| deletes),
            by_size: deletes && limit("retention.bytes").is_some(),
            compacted: policy.contains("compact"),
        },
        tiered: value("remote.storage.enable") == Some("true"),
    })
}
