//! Asks whether a run's topics are still those that its offsets were taken from.

use std::time::Duration;

use kvouch_kafka::ErrorKind;

use super::clusters::Clusters;
use super::runs::{Runs, Started};
use super::{CouldNotRun, Result};

pub(super) const PATIENCE: Duration = Duration::from_secs(20);

/// Why decisions that name only an offset may be about other records. None if they can't be.
pub(super) async fn topic_problem(runs: &Runs, clusters: &Clusters, started: &Started) -> Result<Option<String>> {
    let (scan, replay) = (&started.frozen.scan, runs.replay(started.key).await?);
    let source = scan.topic_id.iter().map(|id| (&scan.cluster, &scan.topic, id, false));
    let targets = replay
        .iter()
        .flat_map(|replay| replay.topic_ids.iter().map(|(topic, id)| (&replay.progress.to_cluster, topic, id, true)));
    for (cluster, topic, id, is_target) in Vec::from_iter(targets.chain(source)) {
        let asking = tokio::time::timeout(PATIENCE, is_replaced(clusters, cluster, topic, id));
        let why = match asking.await.unwrap_or_else(|_| Err(CouldNotRun(format!("cluster {cluster} does not answer"))))
        {
            Ok(true) => format!("{topic} has been created again, so other records have its offsets"),
            // A verdict needs no cluster, unless it rests on where kvouch has put copies.
            Err(error) if is_target => format!("{topic} may have been created again ({error})"),
            _ => continue,
        };
        let is_elsewhere = is_target && (cluster, topic) != (&scan.cluster, &scan.topic);
        if runs.store.has_match_by_offset(started.key, is_elsewhere).await? {
            return Ok(Some(format!("which records the decisions without an event id are about: {why}")));
        }
    }
    Ok(None)
}

/// A topic that is merely gone has given its offsets to no other record.
async fn is_replaced(clusters: &Clusters, cluster: &str, topic: &str, id: &str) -> Result<bool> {
    let cluster = clusters.get(cluster)?;
    cluster.reconnect().await;
    match cluster.topology(Some(&[topic.into()])).await?.whole_topic(topic) {
        Ok(found) => Ok(found.id.as_deref() != Some(id)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// A run that began under another config may have another name for the cluster. Its topic's id then tells.
pub(super) async fn is_on_cluster(runs: &Runs, name: &str, Started { run, frozen, .. }: &Started) -> Result<bool> {
    let Some(id) = &frozen.scan.topic_id else { return Ok(run.cluster == name) };
    if runs.clusters.get(&run.cluster).is_ok() || run.closed_at.is_some() || runs.is_watched(&run.cluster).await? {
        return Ok(run.cluster == name);
    }
    let cluster = runs.clusters.get(name)?;
    cluster.reconnect().await;
    let topology = cluster.topology(Some(&[frozen.scan.topic.as_str().into()])).await?;
    Ok(topology.topic(&frozen.scan.topic).is_some_and(|topic| topic.id.as_deref() == Some(id)))
}
