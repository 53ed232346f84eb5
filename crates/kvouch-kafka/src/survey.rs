//! What must be known of one topic before it is scanned: its partitions' bounds, its settings, and its groups' commits.

use kvouch_core::audit::{Group, GroupCommit};
use kvouch_core::lag::Commit;
use kvouch_core::log::Bounds;
use kvouch_core::pattern::{Pattern, Selection};
use kvouch_core::{Offset, Text, Timestamp};

use crate::error::{Error, ErrorKind, Result};
use crate::offsets::Bound;
use crate::{Cluster, Found, Topic, Topology};

/// A group's commits, each with its topic and partition.
pub type GroupCommits = foldhash::HashMap<(Text, i32), Commit>;

impl Cluster {
    /// For each partition. The stable offset is read after the watermark, so that one below it is a real transaction.
    pub async fn log_bounds(&self, topology: &Topology, topic: &Topic) -> Vec<Result<Bounds>> {
        self.bounds_of(topology, &Vec::from_iter(topic.partitions.clone())).await
    }

    /// The same for some partitions, in their order.
    pub async fn bounds_of(&self, topology: &Topology, partitions: &[usize]) -> Vec<Result<Bounds>> {
        let watermarks = self.bounds(topology, partitions, Bound::HighWatermark, 0).await;
        let (stable, starts) = tokio::join!(
            self.bounds(topology, partitions, Bound::LastStable, 0),
            self.bounds(topology, partitions, Bound::LogStart, 0)
        );
        let bounds = |((high_watermark, stable), start): ((Result<Offset>, Result<Offset>), Result<Offset>)| {
            let (high_watermark, start) = (high_watermark?, start?);
            let start = start.min(high_watermark);
            Ok(Bounds { start, last_stable: stable?.clamp(start, high_watermark), high_watermark })
        };
        watermarks.into_iter().zip(stable).zip(starts).map(bounds).collect()
    }

    /// For each partition, where its leader's log ends.
    pub async fn log_ends(&self, topology: &Topology, topic: &Topic) -> Vec<Result<Offset>> {
        self.bounds(topology, &topic.partitions.clone().collect::<Vec<_>>(), Bound::LogEnd, 0).await
    }

    /// For each partition, its first record stamped at or after a time. Empty without one.
    pub async fn first_records(
        &self,
        topology: &Topology,
        topic: &Topic,
        at: Option<Timestamp>,
    ) -> Vec<Result<Option<Found>>> {
        let wanted: Vec<_> = topic.partitions.clone().filter_map(|index| Some((index, at?))).collect();
        self.offsets_at(topology, &wanted).await
    }

    /// The chosen groups with their commits on one topic, and why some may be missing. Members are read after commits, so
    /// that whoever made a commit is among them unless it has left.
    pub async fn group_states(
        &self,
        selection: &Selection,
        expected: &[Text],
        topic: &str,
    ) -> (Vec<Group>, Option<Error>) {
        let (listed, errors) = self.list_groups(selection, expected).await;
        let listed: Vec<_> = listed.iter().collect();
        let (commits, memberships) = (self.commits(&listed).await, self.memberships(&listed).await);
        let groups = listed.iter().zip(commits).zip(memberships).map(|((listed, commits), membership)| {
            let own = commits.iter().flatten().filter(|(name, _)| **name == *topic).flat_map(|(_, commits)| commits);
            let unread =
                own.clone().any(|one| one.commit == Commit::Unknown).then(|| "a commit could not be read".into());
            let commit = |one: &crate::groups::Committed| {
                Some((one.partition, GroupCommit { offset: one.commit.offset()?, by_consumer: one.has_epoch }))
            };
            Group {
                id: listed.id.clone(),
                commits: own.filter_map(commit).collect(),
                problem: commits.as_ref().err().or(membership.as_ref().err()).map(Error::message).or(unread),
                members: membership.map(|membership| membership.client_ids).unwrap_or_default(),
                roster: None,
            }
        });
        (groups.collect(), errors.into_iter().next())
    }

    /// The groups that have a commit on one of these topics, or a member that wants one; and why some may be missing.
    pub async fn readers(&self, topics: &[Text]) -> (Vec<Text>, Option<Error>) {
        let (listed, mut errors) = self.list_groups(&Selection { include: Vec::new(), exclude: Vec::new() }, &[]).await;
        let listed: Vec<_> = listed.iter().collect();
        let (commits, memberships) = tokio::join!(self.commits(&listed), self.memberships(&listed));
        let mut readers = Vec::new();
        for ((group, commits), membership) in listed.iter().zip(commits).zip(memberships) {
            let committed =
                commits.iter().flatten().filter(|(_, all)| all.iter().any(|one| one.commit != Commit::Never));
            let wanted = membership.iter().flat_map(|one| one.subscriptions.iter().flatten().chain(one.owners.keys()));
            if committed.map(|(topic, _)| topic).chain(wanted).any(|topic| topics.contains(topic)) {
                readers.push(group.id.clone());
            } else {
                errors.extend(commits.err().or(membership.err()));
            }
        }
        (readers, errors.into_iter().next())
    }

    /// Empty for a group that does not exist.
    pub async fn group_commits(&self, group: &Text) -> Result<GroupCommits> {
        let pattern = group.parse::<Pattern>().map_err(|error| Error::new(ErrorKind::Other, error.to_string()))?;
        let (listed, errors) = self.list_groups(&Selection { include: vec![pattern], exclude: Vec::new() }, &[]).await;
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
