//! Which Kafka cluster each name in the store stands for. History is stored by name, and must follow a change of name.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kvouch_core::{Text, Timestamp, checkpoint};
use kvouch_kafka::Cluster;
use kvouch_store::{Duty, Store, StoreError, with_timeout};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::context::{Context, InstanceStatus};

pub const CLUSTER_ID_KEY: &str = "store:cluster_id";
/// Jobs wait 10 s for their checkpoints, and this is part of that.
const KAFKA_WAIT: Duration = Duration::from_secs(5);
/// A name that has been out of use for longer is no longer the one that was just changed.
const LONGEST_DISUSE_SECONDS: f64 = 7.0 * 86_400.0;

/// The Kafka cluster that was last swept under a name.
#[derive(Serialize, Deserialize)]
pub struct SweptCluster {
    pub id: String,
    pub at: Timestamp,
}

pub async fn swept_clusters(store: &Store) -> Result<BTreeMap<Text, SweptCluster>, StoreError> {
    let all = store.checkpoint_of_each_cluster(CLUSTER_ID_KEY).await?;
    Ok(all.into_iter().filter_map(|(name, state)| Some((name, checkpoint::read::<Option<_>>(&state).ok()??))).collect())
}

/// None if no broker answers.
pub async fn kafka_id(cluster: &Cluster) -> Option<String> {
    timeout(KAFKA_WAIT, cluster.topology(Some(&[]))).await.ok()?.ok()?.cluster_id
}

/// The name, no longer in the config, under which this cluster was last swept.
pub(super) async fn former_name(context: &Context, name: &str) -> Result<Option<Text>, StoreError> {
    let (connections, now) = (context.status().connections.clone(), context.options.clock.clone().now());
    let mut others = swept_clusters(&context.options.store).await?;
    others.retain(|other, swept| {
        !connections.contains_key(other) && now.seconds_since(swept.at) < LONGEST_DISUSE_SECONDS
    });
    let Some(own) = connections.get(name).filter(|_| !others.is_empty()) else { return Ok(None) };
    let id = kafka_id(&own.cluster).await;
    others.retain(|_, swept| Some(&swept.id) == id.as_ref());
    Ok(others.into_iter().max_by_key(|(_, swept)| swept.at).map(|(other, _)| other))
}

/// The names that lead this instance to another Kafka cluster than the instance that sweeps them.
pub(super) async fn swept_elsewhere(context: &Context) -> Result<BTreeSet<Text>, StoreError> {
    let (InstanceStatus { connections, duties, .. }, mut found) = (context.status().clone(), BTreeSet::new());
    for (name, swept) in with_timeout(swept_clusters(&context.options.store)).await? {
        if let Some(own) = connections.get(&name).filter(|_| !duties.contains(&Duty::Sweep(name.clone())))
            && kafka_id(&own.cluster).await.is_some_and(|id| id != swept.id)
        {
            found.insert(name);
        }
    }
    Ok(found)
}
