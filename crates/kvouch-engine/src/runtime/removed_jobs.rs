//! Finds the jobs that left the config while the server was stopped, by the checkpoints that they have left.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kvouch_core::Text;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::context::Context;
use super::grants::RETRY_IN;
use super::plan::JobSpec;
use super::snapshot::life;

/// Sends every job that has checkpoints on one of the `watched` clusters, and later those of clusters that nobody watches.
pub(super) async fn find(
    context: Arc<Context>,
    watched: BTreeSet<Text>,
    owner_of: fn(&Text, &str) -> Option<JobSpec>,
    found: mpsc::UnboundedSender<Vec<JobSpec>>,
) {
    let (store, mut clock) = (&context.options.store, context.options.clock.clone());
    let mut by_cluster: BTreeMap<Text, BTreeMap<_, _>> = BTreeMap::new();
    loop {
        let Ok(keys) = store.checkpoint_keys().await else {
            sleep(RETRY_IN).await;
            continue;
        };
        for (cluster, key) in keys {
            let owner = owner_of(&cluster, &key).map(|spec| (spec.id.clone(), spec));
            by_cluster.entry(cluster).or_default().extend(owner);
        }
        break;
    }
    let own = by_cluster.extract_if(.., |cluster, _| watched.contains(cluster));
    found.send(own.flat_map(|(_, jobs)| jobs.into_values()).collect()).ok();

    // Another server may use this store for other clusters. One look could fall just after an outage or in its restart.
    for (cluster, jobs) in by_cluster {
        let mut times_unwatched = 0;
        while times_unwatched < 2 {
            sleep(life(context.poll_interval())).await;
            times_unwatched = match store.is_watched(&cluster, clock.now()).await {
                Ok(true) => break,
                Ok(false) => times_unwatched + 1,
                Err(_) => 0,
            };
        }
        if times_unwatched == 2 {
            found.send(jobs.into_values().collect()).ok();
        }
    }
}
