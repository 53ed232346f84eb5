//! What must be known of one topic before it is scanned: its partitions' bounds, its settings, and a group's commits.

use kvouch_core::copy::Bounds;
use kvouch_core::lag::Commit;
use kvouch_core::pattern::{Pattern, Selection};
use kvouch_core::{Offset, Text};

use crate::error::{Error, ErrorKind, Result};
use crate::offsets::Bound;
use crate::{Cluster, Topic, Topology};

/// A group's commits, each with its topic and partition.
pub type GroupCommits = foldhash::HashMap<(Text, i32), Commit>;

impl Cluster {
    /// For each partition. The stable offset is read after the watermark, so that one below it is a real transaction.
    pub async fn log_bounds(&self, topology: &Topology, topic: &Topic) -> Vec<Result<Bounds>> {
        let partitions: Vec<usize> = topic.partitions.clone().collect();
        let watermarks = self.bounds(topology, &partitions, Bound::HighWatermark, 0).await;
        let (stable, starts) = tokio::join!(
            self.bounds(topology, &partitions, Bound::LastStable, 0),
            self.bounds(topology, &partitions, Bound::LogStart, 0)
        );
        let bounds = |((high_watermark, stable), start): ((Result<Offset>, Result<Offset>), Result<Offset>)| {
            let (high_watermark, start) = (high_watermark?, start?);
            let start = start.min(high_watermark);
            Ok(Bounds { start, last_stable: stable?.clamp(start, high_watermark), high_watermark })
        };
        watermarks.into_iter().zip(stable).zip(starts).map(bounds).collect()
    }

    /// Empty for a group that does not exist.
    pub async fn group_commits(&self, group: &Text) -> Result<GroupCommits> {
        let pattern = group.parse::<Pattern>().map_err(|error| Error::new(ErrorKind::Other, error.to_string()))?;
        let (listed, errors) = self.list_groups(&Selection { include: vec![pattern], exclude: Vec::new() }).await;
        let Some(found) = listed.iter().find(|one| one.id == *group) else {
            let denied = self.denied_groups(std::slice::from_ref(group)).await?.into_iter().map(|(_, error)| error);
            return denied.chain(errors).next().map_or(Ok(GroupCommits::default()), Err);
        };
        let topics = self.commits(&[found]).await.pop().ok_or_else(Error::omitted)??;
        let commits = topics
            .iter()
            .flat_map(|(topic, commits)| commits.iter().map(|one| ((topic.clone(), one.partition), one.commit)));
        Ok(commits.collect())
    }
}
