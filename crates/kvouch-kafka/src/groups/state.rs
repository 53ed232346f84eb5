//! Groups' commits and members, for the checks that read records: audits and recoveries.

use kvouch_core::Text;
use kvouch_core::audit::{Group, GroupCommit};
use kvouch_core::lag::Commit;
use kvouch_core::pattern::{Pattern, Selection};

use super::Committed;
use crate::Cluster;
use crate::error::{Error, ErrorKind, Result};

/// A group's commits, each with its topic and partition.
pub type GroupCommits = foldhash::HashMap<(Text, i32), Commit>;

impl Cluster {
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
            let commit = |one: &Committed| {
                Some((one.partition, GroupCommit { offset: one.commit.offset()?, by_consumer: one.has_epoch }))
            };
            Group {
                id: listed.id.clone(),
                commits: own.filter_map(commit).collect(),
                problem: commits.as_ref().err().or(membership.as_ref().err()).map(Error::message).or(unread),
                is_assigned: membership.as_ref().is_ok_and(|one| one.owners.contains_key(topic)),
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

    /// None for a group that does not exist.
    async fn find_group(&self, group: &Text) -> Result<Option<super::listed::Listed>> {
        let pattern = group.parse::<Pattern>().map_err(|error| Error::new(ErrorKind::Other, error.to_string()))?;
        // Without brokers to ask, no group would be listed, and that is no answer.
        if self.brokers().is_empty() {
            self.topology(Some(&[])).await?;
        }
        let (listed, errors) = self.list_groups(&Selection { include: vec![pattern], exclude: Vec::new() }, &[]).await;
        let Some(found) = listed.into_iter().find(|one| one.id == *group) else {
            let denied = self.denied_groups(std::slice::from_ref(group)).await?.into_iter().map(|(_, error)| error);
            return denied.chain(errors).next().map_or(Ok(None), Err);
        };
        Ok(Some(found))
    }

    /// Empty for a group that does not exist.
    pub async fn group_commits(&self, group: &Text) -> Result<GroupCommits> {
        let Some(found) = self.find_group(group).await? else { return Ok(GroupCommits::default()) };
        let topics = self.commits(&[&found]).await.pop().ok_or_else(Error::omitted)??;
        let commits = topics
            .iter()
            .flat_map(|(topic, commits)| commits.iter().map(|one| ((topic.clone(), one.partition), one.commit)));
        Ok(commits.collect())
    }
}
