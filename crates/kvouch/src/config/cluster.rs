//! The `clusters` section.

use std::time::Duration;

use kvouch_kafka::Address;
use schemars::JsonSchema;
use serde::Deserialize;

use super::value::{Interval, List, Value};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ClusterConfig {
    /// Brokers, each as HOST:PORT.
    bootstrap_servers: List<Vec<Address>>,
    /// How long a broker has to answer. The default is 10s.
    timeout: Option<Value<Interval>>,
}

impl ClusterConfig {
    pub fn addresses(&self) -> Vec<Address> {
        self.bootstrap_servers.0.concat()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.timeout.as_ref().map(|timeout| timeout.value.0)
    }
}
