//! Looks in the coordinators' logs for resets of the groups whose members have changed since the last sweep.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::lag::{Monitor, ResetSearch};
use kvouch_core::{Text, Timestamp};
use kvouch_kafka::{Cluster, ScanOptions, Sweep};
use tokio::time::Instant;

/// The search must not hold up a sweep's pages.
const TIME_ALLOWED: Duration = Duration::from_secs(2);

/// By group. A group whose log could not be read is left out, and so is judged by its samples alone.
/// With `looks_back`, it looks for earlier resets of the groups that have no history, back to the last sweep if there was one.
pub(super) async fn search(
    cluster: &Arc<Cluster>,
    sweep: &Sweep,
    monitor: &Monitor,
    (at, last_sweep_at): (Timestamp, Option<Timestamp>),
    looks_back: bool,
) -> BTreeMap<Text, ResetSearch> {
    let searches: BTreeMap<Text, ResetSearch> = sweep
        .members()
        .filter_map(|(group, members, owners)| {
            let commit = |topic: &str, partition| sweep.commit(group, topic, partition);
            let is_new = looks_back && !monitor.knows(group) && (last_sweep_at.is_none() || sweep.has_topics(group));
            let earlier = is_new.then(|| ResetSearch::before_first_sample(at, last_sweep_at));
            Some((group.clone(), earlier.or_else(|| monitor.reset_search((group, at), members, owners, commit))?))
        })
        .collect();
    if searches.is_empty() {
        return searches;
    }
    let until = Some(Instant::now() + TIME_ALLOWED);
    let options = ScanOptions { meter: Arc::default(), sessions: None, patience: Duration::ZERO, until };
    cluster.search_for_resets(searches, &options).await.unwrap_or_default()
}
