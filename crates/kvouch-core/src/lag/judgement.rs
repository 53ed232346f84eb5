//! The result of judging one partition, and the limits of time that all of a topic's partitions are judged by.

use super::forecast::Urgency;
use super::policy::JUST_ARRIVED_SECONDS;
use super::{AgeSource, Cause, Eta, Miss, Policy, Status};
use crate::Timestamp;

/// By default a broker aborts a transaction within 15 minutes, so an older one is hanging.
const LONGEST_TRANSACTION_SECONDS: f64 = 16.0 * 60.0;
/// The longest that a partition may wait for its turn while its member works on others.
const LONGEST_TURN_SECONDS: f64 = 3600.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Risk {
    /// In time. `clear` is false near the threshold, where a firing alert must not resolve yet.
    Fine {
        clear: bool,
    },
    Unknown(Doubt),
    /// At risk. `firm` means that this holds even at the best recent rate, and so is worth a page.
    Real {
        cause: Cause,
        firm: bool,
    },
}

/// Why a partition can't be judged. The reason in the report names the greatest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Doubt {
    MayBeMarkers,
    NeverCommitted,
    RateUnknown,
    AgeUnknown,
    MayBeOlder,
    NearSizeLimit,
    DeadlinesUnread,
    NoDeadlineInRecord,
    FieldNeverSeen,
    NoProgressYet,
    Rewinding,
    NoMembers,
    DeadlineUnreadable,
    OpenTransaction,
    Hidden,
    Unreadable,
}

impl Doubt {
    pub fn may_be_nothing(self) -> bool {
        matches!(self, Self::MayBeMarkers | Self::NeverCommitted)
    }
}

#[derive(Debug, Clone)]
pub(super) struct Judgement {
    pub status: Status,
    pub risk: Risk,
    pub urgency: Option<Urgency>,
    pub age: Option<(f64, AgeSource)>,
    pub drain_eta: Eta,
    pub budget_seconds: Option<f64>,
    pub retention_eta_seconds: Option<f64>,
    /// How long work has waited without progress, and after how long that counts as a stall.
    pub idle_seconds: f64,
    pub stall_seconds: f64,
    /// Whether its member has gone on committing elsewhere while this partition's work waited.
    pub is_passed_over: bool,
    /// How long the watermark has stood with records hidden behind it.
    pub hidden_seconds: Option<f64>,
    pub misses: Vec<Miss>,
}

impl Judgement {
    pub fn plain(status: Status, risk: Risk) -> Self {
        Self {
            status,
            risk,
            urgency: None,
            age: None,
            drain_eta: if matches!(risk, Risk::Fine { .. }) { Eta::Seconds(0.0) } else { Eta::Unknown },
            budget_seconds: None,
            retention_eta_seconds: None,
            idle_seconds: 0.0,
            stall_seconds: 0.0,
            is_passed_over: false,
            hidden_seconds: None,
            misses: Vec::new(),
        }
    }
}

/// The time and the policy by which all partitions of one group and topic are judged.
#[derive(Clone, Copy)]
pub(super) struct TopicContext<'a> {
    pub now: Timestamp,
    pub policy: &'a Policy,
    /// The time that a new record has until its deadline, or until retention deletes it.
    pub budget_seconds: Option<f64>,
    /// How long the group habitually pauses; 0 if it does not.
    pub rhythm_seconds: f64,
    pub is_empty: bool,
    pub never_joined: bool,
    /// Kafka Streams deletes what it has read of its repartition topics.
    pub is_purged_by_consumer: bool,
    /// Set while a group that has shown itself to be a job is between runs: how long its last pause was.
    pub job_pause_seconds: Option<f64>,
    /// Whether the topic's timestamps have been so far out of order that an unread record may well be the oldest.
    pub is_disordered: bool,
    pub has_shown_field: bool,
}

impl TopicContext<'_> {
    /// The length of the window in which speed is measured. It is short against the budget, so that a slowdown shows in
    /// time, but spans several of the group's habitual pauses.
    pub fn horizon_seconds(&self) -> f64 {
        self.budget_seconds.map_or(600.0, |budget| (budget / 6.0).clamp(60.0, 1800.0)).max(6.0 * self.rhythm_seconds)
    }

    /// How long work may wait without progress before that is a stall. The default is extended for habitual pauses, an
    /// open transaction or a busy member, but never so far that the deadline passes. An explicit `stall_after` is not
    /// adjusted.
    pub fn stall_seconds(&self, blocked: bool, awaits_turn: bool) -> f64 {
        let (usual, rhythm) = (self.policy.stall_after_seconds(), self.rhythm_seconds);
        if self.policy.stall_after.is_some() {
            return usual;
        }
        let budget = self.budget_seconds.unwrap_or(f64::INFINITY);
        let for_cause = match (blocked, awaits_turn) {
            (true, _) => LONGEST_TRANSACTION_SECONDS.min(budget / 3.0),
            (false, true) => LONGEST_TURN_SECONDS.min(budget / 4.0),
            (false, false) => 0.0,
        };
        // If a record has only minutes, the default wait would page after its deadline.
        usual.min((budget / 2.0).max(JUST_ARRIVED_SECONDS)).max(self.allowed_pause(rhythm)).max(for_cause)
    }

    /// Whether a stall of this length is no more than the pause of a job whose rhythm is not known yet.
    pub fn is_pause_between_runs(&self, idle_seconds: f64) -> bool {
        self.policy.stall_after.is_none() && self.is_next_run_expected(idle_seconds)
    }

    pub fn is_next_run_expected(&self, idle_seconds: f64) -> bool {
        self.job_pause_seconds.is_some_and(|pause| idle_seconds < self.allowed_pause(pause))
    }

    /// If the budget allows, a batch job may skip one run.
    fn allowed_pause(&self, usual_seconds: f64) -> f64 {
        let budget = self.budget_seconds.unwrap_or(f64::INFINITY);
        (budget / 3.0).clamp(1.25 * usual_seconds, 2.25 * usual_seconds).min(budget * self.policy.safety)
    }
}
