//! The report on one group and topic, which the command line, the API and the metrics all render.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AgeSource, GroupSample, GroupType, Owner, Presence};
use crate::alert::{Alert, AlertKind, AlertState, Severity, Subject};
use crate::coverage::{Coverage, Gap, What};
use crate::named_enum::named_enum;
use crate::{Offset, OffsetRange, Text, Timestamp, TopicId};

/// What the monitor has found in one or more samples.
#[derive(Debug, Clone, Default)]
pub struct Findings {
    pub reports: Vec<TopicReport>,
    /// The alerts that fired or resolved.
    pub alerts: Vec<Alert>,
    pub losses: Vec<Loss>,
    /// The groups that have their first commit on a topic. They are stored at once, so that a deletion after a crash is noticed.
    pub newly_committed: Vec<Text>,
    /// Whether a page has ended only because its SLA was changed.
    pub has_sla_ended_page: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TopicReport {
    pub observed_at: Timestamp,
    pub group_id: Text,
    pub group_type: Option<GroupType>,
    pub group_state: Option<Text>,
    pub members: Option<u32>,
    /// None if not even the group's topics are known.
    pub topic: Option<Text>,
    pub topic_id: Option<TopicId>,
    pub status: Status,
    pub verdict: Verdict,
    pub not_covered: Coverage,
    pub at_risk: Option<bool>,
    pub cause: Option<Cause>,
    pub reason: String,
    pub total_lag: Option<u64>,
    pub partial: bool,
    pub upper_bound: bool,
    pub expired: Option<u64>,
    /// The number of offsets that are written, but stuck above the high watermark.
    pub hidden: u64,
    pub consumed_per_second: Option<f64>,
    pub produced_per_second: Option<f64>,
    pub drain_eta: Eta,
    pub catch_up_eta: Eta,
    /// The time that the most urgent waiting record has left; negative once it is overdue, and none if nothing waits.
    pub remaining_budget_seconds: Option<f64>,
    /// When retention is expected to delete a record that now waits.
    pub retention_eta_seconds: Option<f64>,
    pub oldest_unread_age_seconds: Option<f64>,
    pub age_source: Option<AgeSource>,
    /// The worst of the records that will miss the deadline that they carry.
    pub misses: Vec<Miss>,
    /// How many records will miss their deadline. Known only if deadlines are read from records.
    pub records_missing_deadline: Option<u64>,
    pub records_without_deadline: Option<u64>,
    pub alerts: Vec<Alert>,
    pub partitions: Vec<PartitionReport>,
}

impl TopicReport {
    pub fn subject(&self) -> Subject {
        Subject { group_id: Some(self.group_id.clone()), topic: self.topic.clone() }
    }

    /// Whether somebody has been paged about the backlog as it is now. A page about an earlier loss does not count.
    pub fn is_paging(&self) -> bool {
        let is_page = |one: &Alert| one.state == AlertState::Firing && one.details.severity == Severity::Page;
        self.alerts.iter().any(|one| is_page(one) && !one.kind.is_event())
    }

    /// Puts the loss into the verdict and the reason.
    pub(super) fn reflect_loss(&mut self, loss: &Alert) {
        let verdict = if loss.details.severity == Severity::Page { Verdict::Violation } else { Verdict::Unknown };
        self.verdict = self.verdict.max(verdict);
        let offsets = loss.details.ranges.iter().map(|range| range.count()).fold(0, u64::saturating_add);
        let gap = Gap::blocking(What::Skips, "whether the offsets that left the backlog unread were needed");
        self.not_covered.extend((verdict == Verdict::Unknown).then(|| gap.counting(offsets)));
        if self.status != Status::Expired || loss.kind != AlertKind::OffsetsExpired {
            self.reason = format!("{}; {}", loss.details.reason, self.reason);
        }
    }

    /// The report to show once this one is too old to trust: the same subject and alerts, and no figures.
    pub fn gone_stale(&self, why: &str) -> Self {
        let group =
            GroupSample::without_topics(self.observed_at, self.group_id.clone(), Presence::Unreadable(why.into()));
        Self { alerts: self.alerts.clone(), ..blank(&group, self.topic.clone(), Status::Unknown, why.into()) }
    }

    /// Orders reports by verdict, then stalls first, then by the least time left, then by the longest backlog.
    pub fn worst_first(&self, other: &Self) -> std::cmp::Ordering {
        let time_left = |report: &Self| report.remaining_budget_seconds.unwrap_or(f64::INFINITY);
        (other.verdict.cmp(&self.verdict))
            .then((other.status == Status::Stalled).cmp(&(self.status == Status::Stalled)))
            .then(time_left(self).total_cmp(&time_left(other)))
            .then(other.total_lag.cmp(&self.total_lag))
            .then_with(|| (&self.group_id, &self.topic).cmp(&(&other.group_id, &other.topic)))
    }
}

/// A report that holds no figures, and claims nothing.
pub(super) fn blank(group: &GroupSample, topic: Option<Text>, status: Status, reason: String) -> TopicReport {
    TopicReport {
        observed_at: group.at,
        group_id: group.group_id.clone(),
        group_type: group.group_type,
        group_state: group.state.clone(),
        members: group.members,
        topic,
        topic_id: None,
        status,
        verdict: Verdict::Unknown,
        not_covered: (!reason.is_empty()).then(|| Gap::blocking(What::Offsets, reason.clone())).into_iter().collect(),
        at_risk: None,
        cause: None,
        reason,
        total_lag: None,
        partial: true,
        upper_bound: false,
        expired: None,
        hidden: 0,
        consumed_per_second: None,
        produced_per_second: None,
        drain_eta: Eta::Unknown,
        catch_up_eta: Eta::Unknown,
        remaining_budget_seconds: None,
        retention_eta_seconds: None,
        oldest_unread_age_seconds: None,
        age_source: None,
        misses: Vec::new(),
        records_missing_deadline: None,
        records_without_deadline: None,
        alerts: Vec::new(),
        partitions: Vec::new(),
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PartitionReport {
    pub partition: i32,
    pub committed: Option<Offset>,
    pub log_start: Option<Offset>,
    pub last_stable: Option<Offset>,
    pub high_watermark: Option<Offset>,
    pub lag: Option<u64>,
    pub upper_bound: bool,
    pub expired: Option<u64>,
    pub status: Status,
    pub at_risk: Option<bool>,
    pub oldest_unread_age_seconds: Option<f32>,
    pub drain_eta_seconds: Option<f32>,
    pub last_progress_at: Option<Timestamp>,
    pub owner: Option<Arc<Owner>>,
    /// Why one of the offsets could not be read.
    pub problem: Option<Text>,
}

impl PartitionReport {
    /// High watermark − commit, as Kafka's own tool prints it.
    pub fn offset_lag(&self) -> Option<i64> {
        Some(self.high_watermark?.to_wire() - self.committed?.to_wire())
    }

    pub fn in_open_transactions(&self) -> Option<u64> {
        Some(self.high_watermark?.past(self.last_stable?))
    }
}

named_enum! {
    /// Ordered so that a topic has the greatest status among its partitions.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    pub enum Status {
        Unsubscribed => "unsubscribed",
        CaughtUp => "caught_up",
        NeverCommitted => "never_committed",
        Waiting => "waiting",
        Draining => "draining",
        Blocked => "blocked",
        Hidden => "hidden",
        NotFound => "not_found",
        Unknown => "unknown",
        Stalled => "stalled",
        Expired => "expired",
        BeyondEnd => "beyond_end",
    }
}

named_enum! {
    /// Ordered from best to worst: a proven violation outranks unknown.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    pub enum Verdict {
        Ok => "ok",
        /// Work waits, and no deadline was given to judge it by.
        NoDeadline => "no_deadline",
        Unknown => "unknown",
        AtRisk => "at_risk",
        Violation => "violation",
    }
}

impl Verdict {
    /// The verdict on a backlog that is not found to be at risk.
    pub(super) fn unless_at_risk(coverage: &Coverage, lacks_deadline: bool) -> Self {
        match (coverage.allows_pass(), lacks_deadline) {
            (false, _) => Self::Unknown,
            (true, true) => Self::NoDeadline,
            (true, false) => Self::Ok,
        }
    }
}

named_enum! {
    /// Why a backlog is at risk. A topic reports the greatest cause among its partitions, which explains the most.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    pub enum Cause {
        Retention => "retention",
        TooSlow => "too_slow",
        Overdue => "overdue",
        Hidden => "hidden",
        Blocked => "blocked",
        Stalled => "stalled",
    }
}

impl Cause {
    pub(super) fn is_standstill(self) -> bool {
        matches!(self, Self::Hidden | Self::Blocked | Self::Stalled)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Eta {
    Seconds(f64),
    Never,
    Unknown,
}

impl Eta {
    pub fn seconds(self) -> Option<f64> {
        match self {
            Self::Seconds(seconds) => Some(seconds),
            Self::Never | Self::Unknown => None,
        }
    }

    /// When the later of two things will be done.
    pub(super) fn later(self, other: Self) -> Self {
        match (self, other) {
            (Self::Never, _) | (_, Self::Never) => Self::Never,
            (Self::Seconds(one), Self::Seconds(two)) => Self::Seconds(one.max(two)),
            _ => Self::Unknown,
        }
    }
}

/// Neighbouring records that will miss the deadlines that they carry.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Miss {
    pub range: OffsetRange,
    pub records: u64,
    /// The earliest of the records' deadlines.
    pub due: Timestamp,
    /// By how much the worst record will be late. If the rate is unknown, by how much it is late already.
    pub late_by_seconds: f64,
}

/// Offsets that left a backlog without being processed. Each loss is reported once.
#[derive(Debug, Clone, PartialEq)]
pub struct Loss {
    pub kind: AlertKind,
    pub subject: Subject,
    pub at: Timestamp,
    pub range: OffsetRange,
}

/// The name of every verdict and status, for filters.
pub fn words() -> Vec<&'static str> {
    let mut words = Verdict::ALL.map(Verdict::name).to_vec();
    words.extend(Status::ALL.into_iter().filter(|status| *status != Status::Unknown).map(Status::name));
    words
}
