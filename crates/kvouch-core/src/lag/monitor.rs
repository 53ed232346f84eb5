//! Keeps the history of one cluster's groups, and runs each new sample through the rules.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::alerting::{Alerter, Rebalances};
use super::deletion::{self, FormerUse};
use super::first_commit::{UncommittedTopics, is_made_up};
use super::group::{GroupTopic, PartitionResult, judge_group};
use super::job_cycle::{Activity, JobCycle};
use super::judgement::TopicContext;
use super::loss_detector::{DetectedLoss, LossSign};
use super::progress::PartitionHistory;
use super::report::blank;
use super::reset_search::{ResetSearch, member_key};
use super::roll_up::roll_up;
use super::topic::{TopicHistory, TopicLog, is_recreated};
use super::{Arrivals, Findings, GroupSample, Head, Owner, PartitionSample, Policies, Presence, Status, TopicSample};
use crate::alert::{Alert, AlertKind, Alerts, EVENT_HOLD_SECONDS, Gate, Subject};
use crate::checkpoint::{self, CheckpointError};
use crate::{Text, Timestamp, TopicId};

/// A topic's log history is dropped once no group has been seen on it for this long.
const FORGET_LOG_SECONDS: f64 = 3600.0;
/// Timestamps count as out of order once a record was older than an earlier one by this share of the time allowed.
const TELLING_DISORDER: f64 = 0.1;
/// A backlog without a subscriber that was this old when we first saw it is taken to be left on purpose.
const LONG_UNSUBSCRIBED_SECONDS: f64 = 86_400.0;
/// Polls are at most one `stall_after` apart, so a gap of this many means that we were not watching.
const LONG_GAP: f64 = 1.5;

const GROUP_KEY: &str = "group:";
const LOG_KEY: &str = "log:";
const CLUSTER_KEY: &str = "cluster";

/// The outage of something that can be unreadable as a whole: a cluster, or a group whose topics are not known.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Outage {
    since: Option<Timestamp>,
    alerts: Alerts,
}

impl Outage {
    fn observe(&mut self, alerter: &mut Alerter<'_>, kind: AlertKind, problem: Option<&Text>) {
        self.since = problem.map(|_| self.since.unwrap_or(alerter.now).min(alerter.now));
        alerter.unreadable(&mut self.alerts, kind, self.since, || problem.map(Text::to_string).unwrap_or_default());
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct GroupHistory {
    observed_at: Option<Timestamp>,
    /// Sorted by topic name.
    topics: Vec<TopicHistory>,
    rebalances: Rebalances,
    outage: Outage,
    #[serde(deserialize_with = "checkpoint::appended")]
    habits: GroupHabits,
    /// The topics' recent `unverified_at`, for which their own layout has no place.
    #[serde(deserialize_with = "checkpoint::appended")]
    unverified: Vec<(Text, Timestamp)>,
    #[serde(skip)]
    uncommitted: UncommittedTopics,
    /// False until the first sample after a restore.
    #[serde(skip)]
    is_watched: bool,
}

impl GroupHistory {
    fn note_unverified(&mut self) {
        let recent = self.topics.iter().filter(|one| one.unverified_at == one.unproven_at);
        self.unverified = recent.filter_map(|one| Some((one.topic.clone(), one.unverified_at?))).collect();
    }

    fn restored(mut self) -> Self {
        for history in &mut self.topics {
            history.unverified_at =
                self.unverified.iter().find(|(topic, _)| *topic == history.topic).map(|(_, at)| *at);
            history.unproven_at = history.unverified_at;
        }
        self
    }

    fn topics_with_commits(&self) -> usize {
        self.topics.iter().filter(|topic| topic.has_commits()).count()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct GroupHabits {
    cycle: JobCycle,
    /// For each topic with an alert, the fingerprint of the policy under which that was raised.
    policies: BTreeMap<Text, u32>,
}

#[derive(Debug, Clone, Default)]
pub struct Monitor {
    logs: HashMap<Text, TopicLog>,
    groups: HashMap<Text, GroupHistory>,
    pruned_at: Option<Timestamp>,
    outage: Outage,
}

impl Monitor {
    /// Judges a sample, and adds the results to `findings`. A second sample with the same time is ignored.
    pub fn observe(&mut self, policies: &Policies, sample: &GroupSample, findings: &mut Findings) {
        let now = sample.at;
        let group = self.groups.entry(sample.group_id.clone()).or_default();
        if group.observed_at == Some(now) {
            return;
        }
        if group.observed_at > Some(now) {
            // The history was measured by a clock that was ahead, perhaps another instance's. Only the alerts are kept.
            group.topics.iter_mut().for_each(|history| drop(history.start_over()));
            (group.rebalances, group.habits.cycle) = Default::default();
        }
        let gap_seconds = group.observed_at.replace(now).map_or(0.0, |before| now.seconds_since(before));
        let is_restored = !std::mem::replace(&mut group.is_watched, true);
        group.rebalances.observe(now, sample.is_rebalancing());
        let problem = sample.presence.problem();
        for topic in &sample.topics {
            self.logs.entry(topic.topic.clone()).or_default().observe(now, topic);
            if let Err(index) = group.topics.binary_search_by(|known| known.topic.cmp(&topic.topic)) {
                group.topics.reserve_exact(1);
                group.topics.insert(index, TopicHistory::new(topic.topic.clone()));
            }
        }
        let (reported, committed_before) = (findings.reports.len(), group.topics_with_commits());
        let rebalances = group.rebalances;
        let mut evaluation = Evaluation { policies, sample, rebalances, gap_seconds, is_restored, findings };
        let samples: Vec<_> = group.topics.iter_mut().map(|history| evaluation.prepare(history, problem)).collect();
        evaluation.judge(&mut group.topics, &mut group.habits, &samples, &self.logs);
        let mut present = samples.iter().map(Option::is_some);
        group.topics.retain(|history| {
            present.next() == Some(true) || !history.alerts.is_quiet() || !history.former_ends.is_empty()
        });

        group.note_unverified();
        if group.topics_with_commits() > committed_before {
            evaluation.findings.newly_committed.push(sample.group_id.clone());
        }
        group.uncommitted.observe(sample, |topic| {
            let is_named = policies.names_group(&sample.group_id, topic);
            let is_service = policies.policy(&sample.group_id, topic).has_deadline() && !is_made_up(&sample.group_id);
            sample.named
                || is_named
                || is_service
                || group.topics.iter().any(|one| *one.topic == *topic && !one.alerts.is_quiet())
        });

        let unseen = evaluation.findings.reports.len() == reported;
        let cluster_down = matches!(sample.presence, Presence::ClusterDown(_));
        let mut alerter = evaluation.alerter(None);
        if !cluster_down {
            group.outage.observe(&mut alerter, AlertKind::OffsetsUnreadable, problem.filter(|_| unseen));
        }
        if unseen && (problem.is_some() || sample.named) {
            let mut report = match problem {
                Some(why) => blank(sample, None, Status::Unknown, why.to_string()),
                None => blank(sample, None, Status::NotFound, not_found(sample).into()),
            };
            alerter.show(&group.outage.alerts, &mut report);
            findings.reports.push(report);
        }
        if group.topics.is_empty()
            && group.uncommitted.is_empty()
            && problem.is_none()
            && group.outage.alerts.is_quiet()
        {
            self.groups.remove(&sample.group_id);
        }
    }

    /// Notes whether the cluster as a whole could be read. Call it once for each sweep.
    pub fn observe_cluster(
        &mut self,
        policies: &Policies,
        now: Timestamp,
        problem: Option<&Text>,
        findings: &mut Findings,
    ) {
        let stall_after_seconds = policies.all().map(super::Policy::stall_after_seconds).fold(f64::INFINITY, f64::min);
        let patience_seconds = policies.all().map(|policy| policy.patience_seconds(now)).fold(f64::INFINITY, f64::min);
        let mut alerter = Alerter {
            now,
            subject: Subject::default(),
            gate: Gate::open(stall_after_seconds),
            patience_seconds,
            has_deadline: false,
            gap_seconds: 0.0,
            may_have_missed_page: false,
            findings,
        };
        self.outage.observe(&mut alerter, AlertKind::ClusterUnreachable, problem);
        if problem.is_none() && self.pruned_at.is_none_or(|at| now.seconds_since(at) >= FORGET_LOG_SECONDS / 10.0) {
            self.pruned_at = Some(now);
            let in_use: foldhash::HashSet<&Text> =
                self.groups.values().flat_map(|group| &group.topics).map(|history| &history.topic).collect();
            self.logs.retain(|topic, log| {
                in_use.contains(topic) || log.observed_at.is_some_and(|at| now.seconds_since(at) < FORGET_LOG_SECONDS)
            });
        }
    }

    /// Every alert that is pending or firing.
    pub fn active_alerts(&self, now: Timestamp) -> Vec<Alert> {
        let mut active = self.outage.alerts.active(&Subject::default(), now);
        for (id, group) in &self.groups {
            let subject = |topic| Subject { group_id: Some(id.clone()), topic };
            active.extend(group.outage.alerts.active(&subject(None), now));
            active
                .extend(group.topics.iter().flat_map(|one| one.alerts.active(&subject(Some(one.topic.clone())), now)));
        }
        active
    }

    /// The keys of all checkpoints that together hold the monitor's state.
    pub fn checkpoint_keys(&self) -> impl Iterator<Item = String> {
        let logs = self.logs.keys().map(|topic| format!("{LOG_KEY}{topic}"));
        self.groups.keys().map(|group| Self::key_of(Some(group))).chain(logs).chain([Self::key_of(None)])
    }

    /// The key of the checkpoint that holds a group's alerts or, without a group, the cluster's.
    pub fn key_of(group: Option<&str>) -> String {
        group.map_or_else(|| CLUSTER_KEY.into(), |group| format!("{GROUP_KEY}{group}"))
    }

    /// The bytes to store under a key. None if the monitor has nothing there, so that the stored checkpoint can go.
    pub fn checkpoint(&self, key: &str) -> Option<Vec<u8>> {
        match (key.strip_prefix(GROUP_KEY), key.strip_prefix(LOG_KEY)) {
            (Some(group), _) => self.groups.get(group).map(checkpoint::to_bytes),
            (_, Some(topic)) => self.logs.get(topic).map(checkpoint::to_bytes),
            _ => (key == CLUSTER_KEY).then(|| checkpoint::to_bytes(&self.outage)),
        }
    }

    /// The groups that have a history. Each needs a sample in every sweep, if only to say that the group is gone.
    pub fn groups(&self) -> impl Iterator<Item = &Text> {
        self.groups.keys()
    }

    pub fn knows(&self, group: &str) -> bool {
        self.groups.contains_key(group)
    }

    pub fn groups_with_commits(&self) -> Vec<Text> {
        let known =
            self.groups.iter().filter(|(_, group)| group.topics.iter().any(|topic| topic.observed_at.is_some()));
        known.map(|(id, _)| id.clone()).collect()
    }

    /// Each group and topic with commits.
    pub fn committed_topics(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.topic_histories().filter(|(_, one)| one.has_commits()).map(|(id, one)| (id, &one.topic))
    }

    pub(super) fn topic_histories(&self) -> impl Iterator<Item = (&Text, &TopicHistory)> {
        self.groups.iter().flat_map(|(id, group)| group.topics.iter().map(move |topic| (id, topic)))
    }

    /// Each group and topic that a sweep is to read although the group has neither a commit nor a member there.
    pub fn uncommitted_topics(&self) -> Vec<(Text, Text)> {
        let pairs =
            self.groups.iter().flat_map(|(id, group)| group.uncommitted.remembered().map(move |topic| (id, topic)));
        pairs.map(|(id, topic)| (id.clone(), topic.clone())).collect()
    }

    /// Notes which topics are back under a new id, of those on which a group's commits have gone. No sample has them.
    pub fn observe_topic_ids<'a>(&mut self, now: Timestamp, id_of: impl Fn(&str) -> Option<&'a TopicId>) {
        let histories = self.groups.values_mut().flat_map(|group| &mut group.topics);
        for history in histories.filter(|one| !one.former_ends.is_empty() && one.topic_id.is_some()) {
            let is_recreated = id_of(&history.topic).is_some_and(|id| Some(id) != history.topic_id.as_ref());
            history.recreated_at = is_recreated.then(|| history.recreated_at.unwrap_or(now));
        }
    }

    /// The search to make for a group, if its members are not those of the last sample, or may have come and gone since.
    pub fn reset_search<'a>(
        &self,
        (group, now): (&str, Timestamp),
        members: u32,
        owners: impl Iterator<Item = &'a Owner>,
        commit: impl Fn(&str, i32) -> Option<crate::Offset>,
    ) -> Option<ResetSearch> {
        let group = self.groups.get(group)?;
        let partitions = || group.topics.iter().flat_map(|topic| &topic.partitions);
        let sampled_at = partitions().find_map(|one| one.seen)?.at;
        let mut before: BTreeSet<u32> = partitions().filter(|one| one.had_owner).filter_map(|one| one.member).collect();
        if before.is_empty() && members == 0 {
            let moves = group.topics.iter().flat_map(|topic| {
                topic
                    .partitions
                    .iter()
                    .filter_map(|one| Some((one, commit(&topic.topic, one.partition)?.past(one.seen?.commit?))))
            });
            let is_doubted = |(one, offsets): &(&PartitionHistory, u64)| {
                (*offsets > 0 && one.signs.doubts_a_lone_move())
                    || one.loss_detector.is_unheard_of(*offsets as f64, now.seconds_since(sampled_at))
            };
            // The commit before a reset shows whether the group's consumers name leader epochs.
            let since = moves.filter(is_doubted).map(|(one, _)| one.last_progress_at.unwrap_or(sampled_at)).min()?;
            let needs_members = partitions().all(|one| one.signs.moves_only_with_members());
            return Some(ResetSearch::for_passing_members(
                since.max(sampled_at.plus(-EVENT_HOLD_SECONDS)),
                needs_members,
            ));
        }
        let is_same =
            !before.is_empty() && before.is_subset(&owners.map(|owner| member_key(&owner.consumer_id)).collect());
        // A group that rebalances shows no owners, but its members still commit.
        if before.is_empty() && !partitions().any(|one| one.signs.was_empty) {
            before = partitions().map(|one| one.member.unwrap_or_default()).collect();
        }
        (!is_same).then(|| ResetSearch::new(sampled_at, before))
    }

    /// Loads one checkpoint. A key that belongs to another kind of monitor is ignored.
    pub fn restore(&mut self, key: &str, bytes: &[u8]) -> Result<(), CheckpointError> {
        if let Some(group) = key.strip_prefix(GROUP_KEY) {
            let mut history = checkpoint::read::<GroupHistory>(bytes)?.restored();
            let is_troubled =
                |one: &&TopicHistory| !one.has_commits() && !one.partitions.is_empty() && !one.alerts.is_quiet();
            for one in history.topics.iter().filter(is_troubled) {
                one.observed_at.into_iter().for_each(|at| history.uncommitted.restore(one.topic.clone(), at));
            }
            self.groups.insert(group.into(), history);
        } else if let Some(topic) = key.strip_prefix(LOG_KEY) {
            self.logs.insert(topic.into(), checkpoint::read(bytes)?);
        } else if key == CLUSTER_KEY {
            self.outage = checkpoint::read(bytes)?;
        }
        Ok(())
    }

    pub fn forget(&mut self, group: &str) {
        self.groups.remove(group);
    }

    pub fn arrivals_mut(&mut self, topic: &Text, topic_id: Option<&TopicId>, partition: i32) -> &mut Arrivals {
        let log = self.logs.entry(topic.clone()).or_default();
        log.identify(topic_id);
        log.arrivals_mut(partition)
    }
}

fn not_found(sample: &GroupSample) -> &'static str {
    match sample.presence {
        Presence::Absent => "there is no such group: the name is mistyped, or its offsets have expired",
        _ => "the group has no commits on the topics asked for, or on any that we may describe",
    }
}

/// The evaluation of one group's sample.
struct Evaluation<'a> {
    policies: &'a Policies,
    sample: &'a GroupSample,
    rebalances: Rebalances,
    /// The time since the group's last sample.
    gap_seconds: f64,
    /// Whether that sample comes from a checkpoint, which may be minutes older than the last one that was taken.
    is_restored: bool,
    findings: &'a mut Findings,
}

impl<'a> Evaluation<'a> {
    fn alerter(&mut self, topic: Option<&Text>) -> Alerter<'_> {
        let (now, group_id) = (self.sample.at, &self.sample.group_id);
        let policy = self.policies.policy(group_id, topic.map_or("", |topic| topic));
        let (gate, patience_seconds) =
            (self.rebalances.gate(now, policy.stall_after_seconds()), policy.patience_seconds(now));
        let subject = Subject { group_id: Some(group_id.clone()), topic: topic.cloned() };
        let has_deadline = policy.has_deadline();
        let may_have_missed_page = has_deadline && self.gap_seconds > LONG_GAP * policy.stall_after_seconds();
        let (gap_seconds, findings) = (self.gap_seconds, &mut *self.findings);
        Alerter { now, subject, gate, patience_seconds, has_deadline, gap_seconds, may_have_missed_page, findings }
    }

    /// Returns the topic's sample, in which each known partition that is absent counts as unreadable. Returns none if
    /// the group no longer has the topic, after reporting the backlog that went with it.
    fn prepare(&mut self, history: &mut TopicHistory, problem: Option<&Text>) -> Option<Cow<'a, TopicSample>> {
        let found = self.sample.topics.iter().find(|sample| sample.topic == history.topic);
        let recreated = found.is_some_and(|found| is_recreated(&mut history.topic_id, found.topic_id.as_ref()));
        // A topic that the config no longer selects has lost no records.
        let watched =
            self.policies.groups.matches(&self.sample.group_id) && self.policies.topics.matches(&history.topic);
        let gone = found.is_none() && (problem.is_none() || !watched || history.observed_at.is_none());
        if recreated || gone {
            let sign = if self.is_restored { LossSign::Unwatched } else { LossSign::default() };
            let vanished = |range| DetectedLoss { sign, ..DetectedLoss::sure(AlertKind::CommitsVanished, range) };
            let (ends, topic_id) = (history.last_ends(self.sample.at), history.topic_id.clone());
            let recreated_at = history.recreated_at.filter(|_| gone && watched);
            let (former_use, is_restored) = (FormerUse::of(history, self.sample.at), self.is_restored);
            let waited: Vec<DetectedLoss> =
                history.start_over().into_iter().filter(|_| watched).map(vanished).collect();
            history.topic_id = found.map_or(topic_id, |found| found.topic_id.clone());
            history.former_ends = if gone && watched { ends } else { Vec::new() };
            let (sample, topic) = (self.sample, history.topic.clone());
            let is_named = sample.named || self.policies.names_group(&sample.group_id, &topic);
            let mut alerter = self.alerter(Some(&topic));
            alerter.may_have_missed_page |= is_restored && alerter.has_deadline;
            alerter.losses(&mut history.alerts, &waited, false);
            let unseen = former_use.filter(|_| watched && waited.is_empty());
            if let Some(details) = unseen.and_then(|former_use| former_use.alert(&alerter, gone, is_named)) {
                alerter.announce(&mut history.alerts, AlertKind::CommitsVanished, details);
            }
            history.recreated_at = recreated_at;
            if let Some(details) = recreated_at.and_then(|since| deletion::not_returned(&alerter, since)) {
                history.former_ends = Vec::new();
                alerter.announce(&mut history.alerts, AlertKind::CommitsVanished, details);
            }
            if gone {
                let why =
                    if watched { "the group has no commits on this topic any more" } else { "it is no longer watched" };
                alerter.gone(&mut history.alerts, why);
                if !history.alerts.is_quiet() {
                    let mut report = blank(sample, Some(topic), Status::NotFound, why.into());
                    alerter.show(&history.alerts, &mut report);
                    self.findings.reports.push(report);
                }
                return None;
            }
        }
        let unread =
            || TopicSample { problem: problem.cloned(), ..TopicSample::new(history.topic.clone(), Vec::new()) };
        let mut sample = found.map_or_else(|| Cow::Owned(unread()), Cow::Borrowed);
        for (index, known) in history.partitions.iter().enumerate() {
            if sample.partitions.get(index).is_none_or(|usual| usual.partition != known.partition)
                && let Err(place) = sample.partitions.binary_search_by_key(&known.partition, |one| one.partition)
            {
                let unread = PartitionSample::unread(known.partition, sample.problem.clone());
                sample.to_mut().partitions.insert(place, unread);
            }
        }
        let passed = history.passed_on_return(&sample).into_iter();
        let jump = |range| DetectedLoss { kind: AlertKind::CommitJumped, range, sure: false, sign: LossSign::Return };
        let jumps: Vec<DetectedLoss> = passed.map(jump).collect();
        if !jumps.is_empty() {
            self.alerter(Some(&sample.topic)).losses(&mut history.alerts, &jumps, false);
        }
        history.align(&sample);
        history.unsubscribed = sample.subscribed.map_or(history.unsubscribed, |subscribed| !subscribed);
        Some(sample)
    }

    fn judge(
        &mut self,
        histories: &mut [TopicHistory],
        habits: &mut GroupHabits,
        samples: &[Option<Cow<'_, TopicSample>>],
        logs: &HashMap<Text, TopicLog>,
    ) {
        let (policies, group) = (self.policies, self.sample);
        let (now, no_log) = (group.at, TopicLog::default());
        let (is_empty, raised_under) = (group.is_empty(), std::mem::take(&mut habits.policies));
        let mut topics: Vec<GroupTopic<'_>> = Vec::with_capacity(samples.len());
        for (history, sample) in histories.iter_mut().zip(samples) {
            let Some(sample) = sample.as_deref() else { continue };
            let log = logs.get(&sample.topic).unwrap_or(&no_log);
            let policy = policies.policy(&group.group_id, &sample.topic);
            let deadline = policy.due(now).map(|due| due.seconds_since(now).max(0.0));
            let budget_seconds = deadline.into_iter().chain(log.retention_seconds(None)).reduce(f64::min);
            if sample.partitions.iter().any(|one| one.deadlines.as_ref().is_some_and(|read| read.has_shown_field)) {
                history.shown_field = policy.deadline_field.clone().map(Box::new);
            }
            let context = TopicContext {
                has_shown_field: history.shown_field.as_deref() == policy.deadline_field.as_ref(),
                now,
                policy,
                budget_seconds,
                rhythm_seconds: history.rhythm.seconds(),
                is_empty,
                never_joined: group.never_joined,
                is_purged_by_consumer: sample.topic.ends_with("-repartition"),
                job_pause_seconds: habits.cycle.pause_seconds.filter(|_| is_empty),
                is_disordered: deadline.is_some_and(|seconds| log.disorder_seconds() > seconds * TELLING_DISORDER),
            };
            // Where services share a group, the death of one looks just like a topic that was given up on purpose.
            let may_have_died = policy.has_deadline()
                && (history.was_subscribed || history.alerts.is_paging() || has_fresh_head(sample, now));
            let abandoned =
                history.unsubscribed && !may_have_died && !policies.names_topic(&group.group_id, &sample.topic);
            let is_readable =
                !sample.partitions.is_empty() && sample.partitions.iter().all(|one| one.problem.is_none());
            let has_new_policy =
                is_readable && raised_under.get(&sample.topic).is_some_and(|old| *old != policy.fingerprint());
            // To be left without an SLA is more likely a mistake than a decision, so it ends no page.
            let has_lost_sla = has_new_policy && !policy.has_deadline() && policy.stall_after.is_none();
            let has_new_policy = has_new_policy && !has_lost_sla;
            history.partitions.iter_mut().for_each(|partition| partition.stalled &= !has_new_policy);
            topics.push(GroupTopic { sample, history, log, context, abandoned, has_new_policy, has_lost_sla });
        }
        let judged = judge_group(now, &mut topics);
        if group.presence == Presence::Found {
            habits.cycle.observe(now, activity(is_empty, &judged));
        }
        for (mut topic, mut judged) in topics.into_iter().zip(judged) {
            let mut report = roll_up(group, &topic, &mut judged);
            let (name, policy) = (&topic.sample.topic, topic.context.policy);
            let mut alerter = self.alerter(Some(name));
            if topic.abandoned {
                alerter.unsubscribed(topic.history, &judged);
                alerter.gone(&mut topic.history.alerts, &report.reason);
                alerter.show(&topic.history.alerts, &mut report);
            } else {
                topic.history.was_subscribed |= topic.sample.subscribed == Some(true);
                alerter.topic(&mut topic, &judged, &mut report, matches!(group.presence, Presence::ClusterDown(_)));
            }
            if !report.alerts.is_empty() {
                let kept = raised_under.get(name).copied().filter(|_| !topic.has_new_policy);
                habits.policies.insert(name.clone(), kept.unwrap_or_else(|| policy.fingerprint()));
            }
            self.findings.reports.push(report);
        }
    }
}

fn has_fresh_head(sample: &TopicSample, now: Timestamp) -> bool {
    let is_fresh = |at: Timestamp| now.seconds_since(at) < LONG_UNSUBSCRIBED_SECONDS;
    sample.partitions.iter().any(|one| matches!(one.head, Head::Record { at: Some(at), .. } if is_fresh(at)))
}

fn activity(is_empty: bool, judged: &[Vec<PartitionResult>]) -> Activity {
    let all = || judged.iter().flatten();
    let is_busy = all().filter_map(|one| one.change.step).map(|step| step.busy).max();
    let nothing_waits = all().all(|one| one.reading.backlog().is_some_and(|backlog| backlog.waiting == 0));
    let has_skipped = all().any(|one| one.change.vanished.is_some());
    Activity {
        is_running: !is_empty || is_busy.is_some(),
        is_drained: is_busy.map(|is_busy| !is_busy).or(nothing_waits.then_some(true)).map(|is| is && !has_skipped),
        oldest_age_seconds: all().filter_map(|one| one.judgement.age).map(|(age, _)| age).fold(0.0, f64::max),
    }
}
