//! The sections of the config that several features read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kvouch_core::field::Field;
use kvouch_core::words;
use kvouch_sources::{Decoder, Registry};

use super::cluster::ClusterConfig;
use super::place::topic_name;
use super::topics::TopicFields;
use super::value::{Secret, Value, get};
use crate::exit::Failure;
pub use kvouch_engine::json::UNNAMED_CLUSTER;

#[derive(Debug, Default)]
pub struct BaseConfig {
    pub path: PathBuf,
    pub clusters: BTreeMap<String, ClusterConfig>,
    pub topics: BTreeMap<String, TopicFields>,
    pub databases: BTreeMap<String, Value<Secret>>,
    pub store: Option<Value<Secret>>,
    pub key_hash_secret: Option<Value<Secret>>,
}

impl BaseConfig {
    pub fn default_cluster_name(&self) -> &str {
        self.clusters.keys().next().filter(|_| self.clusters.len() == 1).map_or(UNNAMED_CLUSTER, String::as_str)
    }

    pub fn store(&self) -> Option<String> {
        let store = self.store.as_ref()?.value.reveal();
        Some(if store.contains("://") {
            store.into()
        } else {
            self.beside(store.strip_prefix("sqlite:").unwrap_or(store)).to_string_lossy().into()
        })
    }

    /// A relative path in the config starts at the config's own folder.
    pub fn beside(&self, path: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    pub fn refuse<T>(&self, at: &Value<T>, why: String) -> Failure {
        Failure::bad_input(format!("{}:{}:{}: {why}", self.path.display(), at.line, at.column))
    }

    pub fn refuse_in(&self, what: &str, name: &str, why: &str) -> Failure {
        Failure::bad_input(format!("{}: {what} `{name}`: {why}", self.path.display()))
    }

    pub fn event_id(&self, topic: &str) -> Option<Field> {
        get(&self.topics.get(topic)?.event_id)
    }

    /// Decodes the values of a cluster's records.
    pub fn decoder(&self, cluster: &str) -> Result<Arc<Decoder>, Failure> {
        Ok(Arc::new(Decoder::new(self.registry(cluster)?)))
    }

    pub fn registry(&self, cluster: &str) -> Result<Option<Registry>, Failure> {
        let registry = self.clusters.get(cluster).and_then(|cluster| cluster.registry()).transpose();
        registry.map_err(|(url, why)| self.refuse(url, why))
    }

    pub fn check_place(&self, cluster: &Option<Value<String>>, topic: &Value<String>) -> Result<(), Failure> {
        if cluster.is_none() && self.clusters.len() > 1 {
            return Err(self.refuse(topic, "say which `cluster` this topic is on".into()).hint(self.known_clusters()));
        }
        self.check_cluster(cluster).and_then(|()| self.check_topic(topic))
    }

    pub fn check_cluster(&self, cluster: &Option<Value<String>>) -> Result<(), Failure> {
        let unknown = cluster.as_ref().filter(|name| !self.clusters.contains_key(&name.value));
        unknown.map_or(Ok(()), |name| {
            Err(self.refuse(name, format!("there is no cluster `{}`", name.value)).hint(self.known_clusters()))
        })
    }

    pub fn check_topic(&self, topic: &Value<String>) -> Result<(), Failure> {
        let name = topic.value.trim();
        topic_name(name).map(drop).map_err(|_| self.refuse(topic, format!("{name:?} is not a topic's exact name")))
    }

    fn known_clusters(&self) -> String {
        format!(
            "`clusters` has {}",
            if self.clusters.is_empty() { "none".into() } else { words::list_all(self.clusters.keys()) }
        )
    }
}
