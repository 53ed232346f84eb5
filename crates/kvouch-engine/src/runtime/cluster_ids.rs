//! Which Kafka cluster each name in the store stands for. History is stored by name, and must follow a change of name.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kvouch_core::alert::Subject;
use kvouch_core::{Text, Timestamp, checkpoint};
use kvouch_kafka::Cluster;
use kvouch_store::{Duty, Store, StoreError, with_timeout};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::context::{Context, InstanceStatus};

pub const CLUSTER_ID_KEY: &str = "store:cluster_id";
const KAFKA_WAIT: Duration = Duration::from_secs(5);
/// A name that has been out of use for longer is no longer the one that was just changed.
const LONGEST_DISUSE_SECONDS: f64 = 7.0 * 86_400.0;

/// The Kafka cluster that was last swept under a name, and when.
#[derive(Serialize, Deserialize)]
pub struct SweptCluster {
    pub id: String,
    pub sweep: LastSweep,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LastSweep {
    pub at: Timestamp,
    /// The next deadline of a backlog that was not paging.
    pub next_due: Option<(Timestamp, Subject)>,
}

pub async fn swept_clusters(store: &Store) -> Result<BTreeMap<Text, SweptCluster>, StoreError> {
    let all = store.checkpoint_of_each_cluster(CLUSTER_ID_KEY).await?;
    Ok(all.into_iter().filter_map(|(name, state)| Some((name, checkpoint::read::<Option<_>>(&state).ok()??))).collect())
}

/// None if no broker answers.
pub async fn kafka_id(cluster: &Cluster) -> Option<String> {
    cluster.reconnect().await;
    timeout(KAFKA_WAIT, cluster.topology(Some(&[]))).await.ok()?.ok()?.cluster_id
}

/// The name, no longer in the config, under which this cluster was last swept. If there may be one, this waits for Kafka,
/// and calls `on_wait` at each try.
pub(super) async fn former_name(context: &Context, name: &str, on_wait: impl Fn()) -> Result<Option<Text>, StoreError> {
    let store = &context.options.store;
    loop {
        let (connections, now) = (context.status().connections.clone(), context.options.clock.clone().now());
        let mut others = swept_clusters(store).await?;
        others.retain(|other, swept| {
            !connections.contains_key(other) && now.seconds_since(swept.sweep.at) < LONGEST_DISUSE_SECONDS
        });
        let Some(own) = connections.get(name).filter(|_| !others.is_empty()) else { return Ok(None) };
        on_wait();
        if let Some(id) = kafka_id(&own.cluster).await {
            let same = others.into_iter().filter(|(_, swept)| swept.id == id);
            return Ok(same.max_by_key(|(_, swept)| swept.sweep.at).map(|(other, _)| other));
        }
        sleep(context.poll_interval()).await;
    }
}

/// The names that lead this instance to another Kafka cluster than the instance that sweeps them.
pub(super) async fn swept_elsewhere(context: &Context) -> Result<BTreeSet<Text>, StoreError> {
    let InstanceStatus { connections, duties, swept_elsewhere: before, .. } = context.status().clone();
    let mut found = BTreeSet::new();
    for (name, swept) in with_timeout(swept_clusters(&context.options.store)).await? {
        if let Some(own) = connections.get(&name).filter(|_| !duties.contains(&Duty::Sweep(name.clone())))
            && kafka_id(&own.cluster).await.map_or(before.contains(&name), |id| id != swept.id)
        {
            found.insert(name);
        }
    }
    Ok(found)
}
