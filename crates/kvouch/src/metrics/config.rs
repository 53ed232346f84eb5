//! The `metrics` section.

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{FromText, List, Value};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Metrics {
    /// topic or partition. The default is topic.
    pub detail: Option<Value<Detail>>,
    /// Also the series of these: kafka-exporter, kafka-lag-exporter.
    pub compat: List<Compat>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Detail {
    #[default]
    Topic,
    Partition,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Compat {
    #[value(alias = "kafka_exporter")]
    KafkaExporter,
    KafkaLagExporter,
}

impl FromText for Detail {
    fn from_text(text: &str) -> Result<Self, String> {
        Self::from_str(text, true).map_err(|_| format!("{text:?} is not a level of detail: write topic or partition"))
    }
}

impl FromText for Compat {
    fn from_text(text: &str) -> Result<Self, String> {
        Self::from_str(text, true).map_err(|_| {
            format!("{text:?} is not an exporter that we know: write kafka-exporter or kafka-lag-exporter")
        })
    }
}
