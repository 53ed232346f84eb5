//! Hands a sweep to the rules, one group at a time.

use kvouch_core::Offset;
use kvouch_core::lag::{Commit, GroupSample, GroupType, Head, Owner, PartitionSample, Presence, Reset, TopicSample};
use kvouch_core::{Text, Timestamp};

use super::{Group, GroupTopic, Sweep};
use crate::Error;

impl Sweep {
    /// A sample of each group that was found, of each that was asked for by name, and of each in `known`.
    pub fn samples(&self, at: Timestamp, known: Vec<Text>) -> impl Iterator<Item = GroupSample> {
        let is_missing = move |id: &Text| {
            self.groups.binary_search_by(|group| group.listed.id.cmp(id)).is_err() && !self.scope.groups.names(id)
        };
        let missing = known.into_iter().filter(is_missing).map(|id| (id, self.listing_problem.clone()));
        let missing = self.unlisted.iter().cloned().chain(missing).map(move |(id, problem)| {
            GroupSample::without_topics(
                at,
                id,
                problem.map_or(Presence::Absent, |error| Presence::Unreadable(error.message())),
            )
        });
        let all = self.groups.iter().map(move |group| self.group_sample(at, group)).chain(missing);
        all.map(|sample| GroupSample { named: self.scope.groups.names(&sample.group_id), ..sample })
    }

    /// Each group whose members are known, with how many it has, and the owners of its partitions.
    pub fn members(&self) -> impl Iterator<Item = (&Text, u32, impl Iterator<Item = &Owner>)> {
        self.groups.iter().filter_map(|group| {
            let membership = group.membership.as_ref().ok()?;
            let owners = membership.owners.values().flat_map(|owners| owners.values().map(|owner| &**owner));
            Some((&group.listed.id, membership.members, owners))
        })
    }

    pub fn has_topics(&self, group: &str) -> bool {
        let found = self.groups.binary_search_by(|one| (*one.listed.id).cmp(group));
        found.is_ok_and(|index| self.groups[index].topics.iter().flatten().next().is_some())
    }

    pub fn commit(&self, group: &str, topic: &str, partition: i32) -> Option<Offset> {
        let group = &self.groups[self.groups.binary_search_by(|one| (*one.listed.id).cmp(group)).ok()?];
        let topic = group.topics.iter().flatten().find(|one| *self.topology.topics[one.topic].name == *topic)?;
        topic.commits.get(usize::try_from(partition).ok()?)?.commit.offset()
    }

    fn group_sample(&self, at: Timestamp, group: &Group) -> GroupSample {
        let (listed, membership) = (&group.listed, group.membership.as_ref().ok());
        GroupSample {
            at,
            group_id: listed.id.clone(),
            group_type: membership.and_then(|one| one.kind).or(listed.kind).or(Some(GroupType::Classic)),
            state: membership.and_then(|one| one.state.clone()).or_else(|| listed.state.clone()),
            members: membership.map(|one| one.members),
            presence: group
                .topics
                .as_ref()
                .map_or_else(|error| Presence::Unreadable(error.message()), |_| Presence::Found),
            named: false,
            never_joined: listed.never_joined,
            topics: group.topics.iter().flatten().map(|topic| self.topic_sample(group, topic)).collect(),
        }
    }

    fn topic_sample(&self, group: &Group, read: &GroupTopic) -> TopicSample {
        let topic = &self.topology.topics[read.topic];
        let membership = group.membership.as_ref().ok();
        let owners = membership.and_then(|one| one.owners.get(&topic.name));
        let partitions = topic.partitions.clone().zip(&read.commits).map(|(index, committed)| {
            let log = &self.logs[index];
            let refused =
                (committed.commit == Commit::Unknown).then(|| "the coordinator did not give the commit".into());
            PartitionSample {
                partition: committed.partition,
                commit: committed.commit,
                log_start: log.start,
                last_stable: log.last_stable,
                high_watermark: log.high_watermark,
                head: log
                    .start
                    .and_then(|start| committed.commit.position(start))
                    .map_or(Head::Unknown, |at| log.head(at)),
                owner: owners.and_then(|owners| owners.get(&committed.partition)).cloned(),
                share_lag: committed.share_lag,
                commit_has_epoch: committed.has_epoch,
                reset: Reset::Unknown,
                deadlines: None,
                times: None,
                is_end_unread: log.is_end_unread,
                hidden: log.hidden.clone(),
                problem: log.problem.as_ref().map(Error::message).or(refused),
            }
        });
        TopicSample {
            topic_id: topic.id.clone(),
            subscribed: membership
                .and_then(|one| one.subscriptions.as_ref())
                .map(|topics| topics.contains(&topic.name)),
            retention: self.configs[read.topic].map(|config| config.retention),
            problem: topic.problem.as_ref().map(Error::message),
            ..TopicSample::new(topic.name.clone(), partitions.collect())
        }
    }
}
