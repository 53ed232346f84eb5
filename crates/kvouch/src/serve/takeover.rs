//! A server takes its clusters over from any other on its store. That must lose no page: one with other settings is
//! refused, and the one that is replaced stands by, in case the newcomer was started by mistake and ends again.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use kvouch_core::{Text, Timestamp};
use kvouch_engine::Clock;
use kvouch_engine::jobs::PLAN_KEY_PREFIX;
use kvouch_engine::runtime::{Plan, kafka_id, swept_clusters};
use kvouch_store::Store;
use tokio::time::{sleep, timeout};

use crate::exit::Failure;

pub const STORE_WAIT: Duration = Duration::from_secs(2);

/// Set for a process that has been replaced.
const STANDBY: &str = "KVOUCH_INTERNAL_STANDBY";
/// A newcomer needs a moment to tell the store that it watches, and so does one that is being restarted.
const UNWATCHED_POLLS_TO_RESUME: u32 = 8;

/// Starts this process anew, which ends all its work and frees its port. It returns only if that fails.
pub fn stand_by() -> std::io::Error {
    // After an upgrade in place, only the name that the program was started by still leads to it.
    let mut words = std::env::args_os();
    Command::new(words.next().unwrap_or_default()).args(words).env(STANDBY, "1").exec()
}

pub fn is_standing_by() -> bool {
    std::env::var_os(STANDBY).is_some()
}

/// Ends once one of the clusters has no server.
pub async fn wait_until_unwatched(store: &Store, clusters: &[&str]) {
    tracing::warn!("another server has taken over this store: this one stands by until that ends");
    let mut polls = 0;
    while polls < UNWATCHED_POLLS_TO_RESUME {
        sleep(Duration::from_secs(1)).await;
        let mut are_all_watched = true;
        for cluster in clusters {
            are_all_watched &= watched_until(store, cluster).await.is_some();
        }
        polls = if are_all_watched { 0 } else { polls + 1 };
    }
}

/// The other server may have failed with the store, so a store that does not answer vouches for nothing.
async fn watched_until(store: &Store, cluster: &str) -> Option<Timestamp> {
    timeout(STORE_WAIT, store.watched_until(cluster, Clock::default().now())).await.ok()?.ok()?
}

/// A standby displaces none, since it starts only once the other has ended or given way.
pub async fn displaces_another(store: &Store, clusters: &[&str]) -> bool {
    !is_standing_by()
        && join_all(clusters.iter().map(|cluster| watched_until(store, cluster))).await.iter().any(Option::is_some)
}

/// A server that was killed leaves its promise to watch behind. Only one that runs renews it.
async fn has_running_server(store: &Store, cluster: &str) -> bool {
    let Some(first) = watched_until(store, cluster).await else { return false };
    tracing::info!(
        cluster,
        "a server with other settings has been on this store: waiting to see whether it still runs"
    );
    loop {
        sleep(Duration::from_millis(500)).await;
        match watched_until(store, cluster).await {
            Some(until) if until == first => {}
            renewed => return renewed.is_some(),
        }
    }
}

/// A store that does not answer refuses nothing, since pages must go out without it.
pub async fn refuse_if_different(store: &Store, clusters: &[&str], plan: &Plan) -> Result<(), Failure> {
    let differing = last_watched_differently(store, clusters, plan.fingerprint()).await;
    let swept = timeout(STORE_WAIT, swept_clusters(store)).await.ok().and_then(Result::ok).unwrap_or_default();
    for cluster in clusters.iter().copied() {
        let difference = match (swept.get(cluster), plan.connections.get(cluster)) {
            _ if watched_until(store, cluster).await.is_none() => continue,
            _ if differing.iter().any(|name| **name == *cluster) => {
                "with other settings: what it watches, its SLAs, receivers or routes"
            }
            (Some(swept), Some(own)) if kafka_id(&own.cluster).await.as_ref() != Some(&swept.id) => {
                "and this one does not reach the same brokers"
            }
            _ => continue,
        };
        if has_running_server(store, cluster).await {
            return Err(Failure::could_not_run(format!(
                "another server on this store watches cluster {cluster}, {difference}"
            ))
            .hint("give this one a store of its own, or stop the other first"));
        }
    }
    Ok(())
}

/// Whether the last server may have told the receivers more than the store knows, as when a backup has been restored.
pub async fn store_may_be_stale(store: &Store, clusters: &[&str]) -> bool {
    let asking = try_join_all(clusters.iter().map(|cluster| store.has_lapsed_promise(cluster, Clock::default().now())));
    matches!(timeout(STORE_WAIT, asking).await, Ok(Ok(lapsed)) if lapsed.contains(&true))
}

/// The clusters whose last server had a plan with another fingerprint.
pub async fn last_watched_differently(store: &Store, clusters: &[&str], fingerprint: u32) -> Vec<Text> {
    let differs = |key: &str| key.strip_prefix(PLAN_KEY_PREFIX).is_some_and(|stored| stored != fingerprint.to_string());
    checkpoint_keys(store, clusters)
        .await
        .into_iter()
        .filter(|(_, key)| differs(key))
        .map(|(cluster, _)| cluster)
        .collect()
}

/// There are none while instances share the store, since the claim of a duty then gives a better error.
async fn checkpoint_keys(store: &Store, clusters: &[&str]) -> Vec<(Text, String)> {
    if is_shared(store).await {
        return Vec::new();
    }
    let keys = timeout(STORE_WAIT, store.checkpoint_keys()).await.ok().and_then(Result::ok).unwrap_or_default();
    keys.into_iter().filter(|(cluster, _)| clusters.contains(&&**cluster)).collect()
}

pub async fn is_shared(store: &Store) -> bool {
    let locks = timeout(STORE_WAIT, async { store.locks().await?.lock_table().await }).await;
    matches!(locks, Ok(Ok(table)) if table.fingerprints > 0)
}
