//! Finds a replay's copies that its group may still apply, although every record has its outcome, as after a repair by hand.

use kvouch_core::recovery::replay::Placement;
use tokio::time::timeout;

use super::Result;
use super::runs::{Runs, Started};
use super::topic_ids::PATIENCE;

/// Only a commit before a copy counts, since a consumer may keep its offsets elsewhere. None if the commits can't be read.
pub(super) async fn unread_copies(runs: &Runs, started: &Started, group: Option<&str>) -> Result<Option<u64>> {
    let Some((progress, group)) = runs.replay_progress(started.key).await?.zip(group) else { return Ok(Some(0)) };
    if runs.store.count_decided_at_copies(started.key).await? >= progress.republished {
        return Ok(Some(0));
    }
    let Ok(cluster) = runs.clusters.get(&progress.to_cluster) else { return Ok(None) };
    let asking = async {
        cluster.reconnect().await;
        cluster.group_commits(&group.into()).await
    };
    let Ok(Ok(commits)) = timeout(PATIENCE, asking).await else { return Ok(None) };
    let mut unread = 0;
    let note = |batch: Placement| {
        let commit = commits.get(&(batch.topic.as_str().into(), batch.partition)).and_then(|commit| commit.offset());
        unread += commit.map_or(0, |commit| batch.end().past(commit.max(batch.first)));
    };
    runs.store.each_placement(started.key, note).await?;
    Ok(Some(unread))
}
