//! The requests of a sweep, in an order that keeps numbers from different moments honest: commits are read before the
//! ends of the logs, so that lag is never negative by chance.

use std::collections::BTreeSet;

use kvouch_core::Text;
use kvouch_core::lag::Commit;
use tokio::join;

use super::{Group, GroupTopic, Log, Scope, Sweep};
use crate::broker::BACKOFF;
use crate::error::{Error, ErrorKind, Result};
use crate::groups::{Commits, Committed, Listed, Membership};
use crate::{Cluster, Topology};

const OFFSETS_TOPIC: &str = "__consumer_offsets";

impl Cluster {
    /// Fails only if no broker can be reached. Any other failure makes its own part unknown.
    /// Brokers that are down stay so until [`Cluster::reconnect`] is called. An `expected` group is missing only
    /// once its coordinator says so. Each group in `uncommitted` gets that topic, whatever its commits and members.
    pub async fn sweep(&self, scope: &Scope, expected: &[Text], uncommitted: &[(Text, Text)]) -> Result<Sweep> {
        let named: Vec<Text> = scope.topics.named().map(Text::from).collect();
        let topology = self.topology(scope.topics.is_exact().then_some(&named)).await?;
        let (mut listed, listing_errors) = self.list_groups(&scope.groups, expected).await;
        self.check_any_is_up()?;
        let likely = likely_consumed(&topology, scope, listed.len());
        let ((commits, memberships), early) = join!(self.read_groups(&mut listed), self.read_starts(&topology, likely));
        let mut sweep = Sweep {
            notices: Vec::from_iter(topology.warning()),
            topology,
            groups: Vec::with_capacity(listed.len()),
            logs: Vec::new(),
            configs: Vec::new(),
            unlisted: Vec::new(),
            listing_problem: listing_errors.first().cloned(),
            scope: scope.clone(),
        };
        let committed_on = commits.iter().flatten().flatten().map(|(topic, _)| topic);
        let assigned = memberships.iter().flatten().flat_map(|membership| membership.owners.keys());
        self.add_unlisted_topics(&mut sweep, committed_on.chain(assigned).chain(&named).collect()).await?;
        for ((listed, commits), membership) in listed.into_iter().zip(commits).zip(memberships) {
            let remembered = uncommitted.iter().filter(|(group, _)| *group == listed.id).map(|(_, topic)| topic);
            let others = membership.iter().flat_map(|one| one.owners.keys()).chain(remembered);
            let topics = commits.map(|commits| group_topics(&sweep.topology, scope, commits, others));
            sweep.groups.push(Group { listed, membership, topics });
        }
        self.read_logs(&mut sweep, early).await;
        self.recheck_commits_outside_logs(&mut sweep).await;
        self.account_for_missing_groups(&mut sweep).await;
        note_unread_topics(&mut sweep);
        let groups = scope.groups.unmatched(sweep.groups.iter().map(|group| &*group.listed.id));
        let topics = scope.topics.unmatched(sweep.topology.topics.iter().map(|topic| &*topic.name));
        for (kind, patterns) in [("group", groups), ("topic", topics)] {
            for glob in patterns.into_iter().filter(|pattern| pattern.exact().is_none()) {
                sweep.note(format!("no {kind} matches {glob}, among those that we may describe"), true);
            }
        }
        Ok(sweep)
    }

    async fn read_groups(&self, listed: &mut [Listed]) -> (Vec<Result<Commits>>, Vec<Result<Membership>>) {
        let all: Vec<&Listed> = listed.iter().collect();
        let (mut commits, mut memberships) = join!(self.commits(&all), self.memberships(&all));
        for pause in BACKOFF {
            let has_moved =
                |index: &usize| commits[*index].as_ref().is_err_and(|error| error.kind() == ErrorKind::Moved);
            let moved: Vec<usize> = (0..listed.len()).filter(has_moved).collect();
            if moved.is_empty() {
                break;
            }
            tokio::time::sleep(pause).await;
            let ids: Vec<Text> = moved.iter().map(|index| listed[*index].id.clone()).collect();
            for (id, coordinator) in self.find_coordinators(&ids).await {
                if let Ok(index) = listed.binary_search_by(|group| group.id.cmp(&id)) {
                    listed[index].coordinator = coordinator;
                }
            }
            let again: Vec<&Listed> = moved.iter().map(|index| &listed[*index]).collect();
            let (new_commits, new_memberships) = join!(self.commits(&again), self.memberships(&again));
            for (index, answers) in moved.into_iter().zip(new_commits.into_iter().zip(new_memberships)) {
                (commits[index], memberships[index]) = answers;
            }
        }
        (commits, memberships)
    }

    /// A listing of all topics leaves out those that we may not describe, and those made since. Asking by name tells which.
    async fn add_unlisted_topics(&self, sweep: &mut Sweep, mentioned: BTreeSet<&Text>) -> Result<()> {
        let is_missing = |name: &&Text| sweep.scope.topics.matches(name) && sweep.topology.topic(name).is_none();
        let missing: Vec<Text> = mentioned.into_iter().filter(is_missing).cloned().collect();
        if !missing.is_empty() {
            sweep.topology.extend(self.topology(Some(&missing)).await?);
        }
        Ok(())
    }

    /// A commit outside the log may only have been read too early: a group can move on and delete what it has read, as
    /// Kafka Streams does. It counts if it is still outside on a second read.
    async fn recheck_commits_outside_logs(&self, sweep: &mut Sweep) {
        let Sweep { topology, groups, logs, .. } = sweep;
        let is_outside = |commit: Commit, log: &Log| {
            commit.offset().is_some_and(|at| log.start > Some(at) || log.high_watermark.is_some_and(|end| at > end))
        };
        let has_one_outside = |topic: &GroupTopic| {
            topology.topics[topic.topic]
                .partitions
                .clone()
                .zip(&topic.commits)
                .any(|(index, one)| is_outside(one.commit, &logs[index]))
        };
        let mut odd: Vec<&mut Group> =
            groups.iter_mut().filter(|group| group.topics.iter().flatten().any(has_one_outside)).collect();
        let again = self.commits(&odd.iter().map(|group| &group.listed).collect::<Vec<_>>()).await;
        let mut partitions = BTreeSet::new();
        for (group, again) in odd.iter_mut().zip(again) {
            for GroupTopic { topic, commits } in group.topics.iter_mut().flatten() {
                let topic = &topology.topics[*topic];
                let fresh = again
                    .iter()
                    .flatten()
                    .find(|(name, _)| *name == topic.name)
                    .map(|(_, fresh)| spread(topology, topic, fresh));
                for (position, (index, one)) in topic.partitions.clone().zip(commits).enumerate() {
                    if is_outside(one.commit, &logs[index]) {
                        *one = fresh
                            .as_ref()
                            .map_or(Committed { commit: Commit::Unknown, ..*one }, |fresh| fresh[position]);
                        partitions.insert(index);
                    }
                }
            }
        }
        self.read_ends(topology, &Vec::from_iter(partitions), logs).await;
    }

    /// A group that no broker listed does not exist only if every coordinator is up, and we may describe the group.
    async fn account_for_missing_groups(&self, sweep: &mut Sweep) {
        let is_unlisted = |name: &&str| sweep.groups.binary_search_by(|group| (*group.listed.id).cmp(name)).is_err();
        let unlisted: BTreeSet<&str> = sweep.scope.groups.named().filter(is_unlisted).collect();
        let unlisted: Vec<Text> = unlisted.into_iter().map(Text::from).collect();
        if sweep.scope.groups.is_exact() && unlisted.is_empty() {
            return;
        }
        if sweep.scope.topics.is_exact() {
            sweep.topology.extend(self.topology(Some(&[OFFSETS_TOPIC.into()])).await.unwrap_or_default());
        }
        sweep.listing_problem = sweep.listing_problem.take().or_else(|| offline_coordinators(&sweep.topology));
        let denied =
            if unlisted.is_empty() { Vec::new() } else { self.denied_groups(&unlisted).await.unwrap_or_default() };
        for id in unlisted {
            let denial = denied.iter().find(|(denied, _)| *denied == id).map(|(_, error)| error.clone());
            sweep.unlisted.push((id, denial.or(sweep.listing_problem.clone())));
        }
        if let Some(problem) = sweep.missing_groups() {
            sweep.note(format!("some groups may be missing: {problem}"), true);
        }
    }
}

/// With a group for every other topic or more, most topics are consumed. It then pays to read where they all start
/// while the commits are still on their way.
fn likely_consumed(topology: &Topology, scope: &Scope, groups: usize) -> BTreeSet<usize> {
    let chosen =
        topology.topics.iter().enumerate().filter(|(_, topic)| !topic.internal && scope.topics.matches(&topic.name));
    Some(chosen.map(|(index, _)| index).collect::<BTreeSet<_>>())
        .filter(|topics| topics.len() <= 2 * groups)
        .unwrap_or_default()
}

/// A broker that the cluster has given up on drops out of the metadata, and nobody lists the groups that it held.
fn offline_coordinators(topology: &Topology) -> Option<Error> {
    let (partitions, what) = match topology.topic(OFFSETS_TOPIC).filter(|topic| !topic.partitions.is_empty()) {
        Some(topic) => (&topology.partitions[topic.partitions.clone()], "part of __consumer_offsets has no leader"),
        None => (&topology.partitions[..], "a broker is offline, and it may coordinate groups"),
    };
    partitions.iter().any(|partition| partition.leader.is_none()).then(|| Error::new(ErrorKind::Moved, what))
}

/// The chosen topics that a group has commits on, and its `others`, in the order of their names.
fn group_topics<'a>(
    topology: &Topology,
    scope: &Scope,
    mut commits: Commits,
    others: impl Iterator<Item = &'a Text>,
) -> Vec<GroupTopic> {
    commits.retain(|(_, partitions)| partitions.iter().any(|one| one.commit != Commit::Never));
    commits.extend(others.map(|topic| (topic.clone(), Vec::new())));
    commits.sort_by(|one, other| one.0.cmp(&other.0));
    commits.dedup_by(|later, first| later.0 == first.0);
    let chosen = commits.iter().filter(|(name, _)| scope.topics.matches(name)).filter_map(|(name, commits)| {
        let index = topology.topic_index(name)?;
        let topic = &topology.topics[index];
        // Commits outlive their deleted topic for a moment.
        let deleted = topic.problem.as_ref().is_some_and(|problem| problem.kind() == ErrorKind::NotFound);
        (!deleted).then(|| GroupTopic { topic: index, commits: spread(topology, topic, commits) })
    });
    chosen.collect()
}

/// One entry for each partition of the topic, committed on or not.
fn spread(topology: &Topology, topic: &crate::Topic, commits: &[Committed]) -> Vec<Committed> {
    let mut all: Vec<Committed> =
        topology.partitions[topic.partitions.clone()].iter().map(|one| Committed::never(one.id)).collect();
    for one in commits {
        if let Some(index) = topology.partition_index(topic, one.partition) {
            all[index - topic.partitions.start] = *one;
        }
    }
    all
}

fn note_unread_topics(sweep: &mut Sweep) {
    for name in sweep.scope.topics.named().map(String::from).collect::<Vec<_>>() {
        let index = sweep.topology.topic_index(&name);
        let is_read =
            sweep.groups.iter().flat_map(|group| group.topics.iter().flatten()).any(|one| Some(one.topic) == index);
        match index.and_then(|index| sweep.topology.topics[index].problem.as_ref()) {
            Some(problem) => sweep.note(problem.to_string(), true),
            None if !is_read => sweep.note(format!("none of the groups has commits on topic {name}"), true),
            None => {}
        }
    }
}
