//! The `clusters` section.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use kvouch_kafka::{Address, Properties, PropertyError};
use kvouch_sources::Registry;
use schemars::JsonSchema;
use serde::Deserialize;

use super::value::{Interval, List, Secret, Value};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(rename = "Cluster")]
pub struct ClusterConfig {
    /// Brokers, each as HOST:PORT.
    bootstrap_servers: List<Vec<Address>>,
    /// A client.properties, in Java's or librdkafka's spelling. A relative path starts at this file's folder.
    properties_file: Option<Value<String>>,
    /// Client properties, which beat those of properties_file.
    properties: BTreeMap<String, Value<Secret>>,
    /// How long a broker has to answer. The default is 10s.
    timeout: Option<Value<Interval>>,
    /// With it, a `value:` field can be read from Avro: an event id, a deadline or a business key.
    schema_registry: Option<RegistryConfig>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SchemaRegistry")]
struct RegistryConfig {
    /// The registry's address.
    url: Value<String>,
    /// For HTTP's basic authentication.
    username: Option<Value<String>>,
    /// Its password.
    password: Option<Value<Secret>>,
}

impl ClusterConfig {
    pub fn addresses(&self) -> Vec<Address> {
        self.bootstrap_servers.0.concat()
    }

    pub fn lists_any(&self, given: Option<&[Address]>) -> bool {
        self.addresses().iter().any(|one| given.is_some_and(|given| given.contains(one)))
    }

    /// `config` is the path of the file that this section is in.
    pub fn properties(&self, config: &Path) -> Result<Properties, PropertyError> {
        let mut properties = Properties::default();
        let (file, folder) = (config.display(), config.parent().unwrap_or(Path::new("")));
        if let Some(path) = &self.properties_file {
            properties.add_file(&folder.join(&path.value))?;
        }
        for (name, value) in &self.properties {
            properties.add(name, value.value.reveal(), format!("{file}:{}:{}", value.line, value.column), Some(folder));
        }
        let addresses: Vec<String> = self.addresses().iter().map(Address::to_string).collect();
        if !addresses.is_empty() {
            properties.add("bootstrap.servers", &addresses.join(","), file.to_string(), None);
        }
        Ok(properties)
    }

    /// An error comes with the value that is at fault.
    pub fn registry(&self) -> Option<Result<Registry, (&Value<String>, String)>> {
        let RegistryConfig { url, username, password } = self.schema_registry.as_ref()?;
        let login = username
            .as_ref()
            .map(|name| (name.value.clone(), password.as_ref().map_or("", |secret| secret.value.reveal()).into()));
        Some(Registry::new(&url.value, login).map_err(|why| (url, why.to_string())))
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.timeout.as_ref().map(|timeout| timeout.value.0)
    }
}
