//! Finds the receivers and routes of the last server, with which a start is compared.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use kvouch_core::{Text, checkpoint};
use kvouch_engine::jobs::{LAST_CONFIG_KEY, LastConfig};
use kvouch_engine::notify::Routing;
use kvouch_engine::runtime::{kafka_id, swept_clusters};
use tokio::time::timeout;
use xxhash_rust::xxh3::xxh3_64;

use super::setup::{Setup, state_dir};
use super::takeover::STORE_WAIT;

/// The clusters and the routing that a config file last had on a port. The store may be down at the next start, or have left the config too.
pub struct RoutingFile(Option<PathBuf>);

impl RoutingFile {
    pub fn new(config: Option<&Path>, port: u16) -> Self {
        let config = config.and_then(|path| std::path::absolute(path).ok());
        let name = config.map(|path| format!("routing-{:016x}", xxh3_64(path.as_os_str().as_encoded_bytes())));
        Self(state_dir(port).zip(name).map(|(folder, name)| folder.join(name)))
    }

    pub fn read(&self) -> Option<(Vec<String>, Routing)> {
        checkpoint::read(&fs::read(self.0.as_ref()?).ok()?).ok()
    }

    pub fn write(&self, clusters: &[String], routing: &Routing) {
        let write = |path: &PathBuf| {
            path.parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::write(path, checkpoint::to_bytes(&(clusters, routing))))
        };
        if let Some(Err(error)) = self.0.as_ref().map(write) {
            tracing::warn!(%error, "the receivers' routes could not be noted for the next start");
        }
    }
}

/// Each cluster that the store knows, with the name and the routing that it last had there.
pub async fn stored_routings(Setup { store, plan, rules, .. }: &Setup) -> Vec<(&str, Text, Routing)> {
    let asking = async { tokio::try_join!(store.checkpoint_of_each_cluster(LAST_CONFIG_KEY), swept_clusters(store)) };
    let (stored, mut others) = timeout(STORE_WAIT, asking).await.ok().and_then(Result::ok).unwrap_or_default();
    others.retain(|name, _| !rules.flags.contains_key(&**name));
    let (stored, mut found) = (BTreeMap::from_iter(stored), Vec::new());
    for cluster in rules.flags.keys().map(String::as_str) {
        // Without --config a cluster has another name, and is known only by Kafka's id.
        let renamed = plan.connections.get(cluster).filter(|_| !stored.contains_key(cluster) && !others.is_empty());
        let id = match renamed {
            Some(own) => kafka_id(&own.cluster).await,
            None => None,
        };
        let former =
            others.iter().filter(|(_, swept)| Some(&swept.id) == id.as_ref()).max_by_key(|(_, swept)| swept.sweep.at);
        let name = former.map_or_else(|| cluster.into(), |(name, _)| name.clone());
        let last = stored.get(&name).and_then(|state| checkpoint::read::<LastConfig>(state).ok());
        found.extend(last.map(|last| (cluster, name, last.routing)));
    }
    found
}
