//! Alerts: what they are called, and when they go pending, fire and resolve.

mod lifecycle;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use lifecycle::{Alerts, Gate, Signal};

use crate::{OffsetRange, Text, Timestamp};

const MOST_RANGES: usize = 100;

/// Stored by position: add new kinds at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AlertKind {
    BacklogAtRisk,
    Stalled,
    OffsetsUnreadable,
    ClusterUnreachable,
    CommitBeyondEnd,
    OffsetsExpired,
    CommitJumped,
    CommitsVanished,
    PartitionOffline,
    UnderMinIsr,
    WatermarkFrozen,
    TransactionStuck,
    UnderReplicated,
    IsrFlapping,
    LogTruncated,
    /// Sent only by `kvouch notify test`.
    Test,
    CopyDiffers,
    MirrorStalled,
    MirrorUnreadable,
    DeliveryViolated,
    DeliveryUnknown,
    AuditBlind,
    RecoveryOverdue,
    RecoveryMismatch,
    RecoveryStalled,
    OpenDeadline,
    DeadlineUnreadable,
    StoreUnavailable,
}

impl AlertKind {
    pub const ALL: [Self; 28] = [
        Self::BacklogAtRisk,
        Self::Stalled,
        Self::OffsetsUnreadable,
        Self::ClusterUnreachable,
        Self::CommitBeyondEnd,
        Self::OffsetsExpired,
        Self::CommitJumped,
        Self::CommitsVanished,
        Self::PartitionOffline,
        Self::UnderMinIsr,
        Self::WatermarkFrozen,
        Self::TransactionStuck,
        Self::UnderReplicated,
        Self::IsrFlapping,
        Self::LogTruncated,
        Self::Test,
        Self::CopyDiffers,
        Self::MirrorStalled,
        Self::MirrorUnreadable,
        Self::DeliveryViolated,
        Self::DeliveryUnknown,
        Self::AuditBlind,
        Self::RecoveryOverdue,
        Self::RecoveryMismatch,
        Self::RecoveryStalled,
        Self::OpenDeadline,
        Self::DeadlineUnreadable,
        Self::StoreUnavailable,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::BacklogAtRisk => "backlog_at_risk",
            Self::Stalled => "stalled",
            Self::OffsetsUnreadable => "offsets_unreadable",
            Self::ClusterUnreachable => "cluster_unreachable",
            Self::CommitBeyondEnd => "commit_beyond_end",
            Self::OffsetsExpired => "offsets_expired",
            Self::CommitJumped => "commit_jumped",
            Self::CommitsVanished => "commits_vanished",
            Self::PartitionOffline => "partition_offline",
            Self::UnderMinIsr => "under_min_isr",
            Self::WatermarkFrozen => "watermark_frozen",
            Self::TransactionStuck => "transaction_stuck",
            Self::UnderReplicated => "under_replicated",
            Self::IsrFlapping => "isr_flapping",
            Self::LogTruncated => "log_truncated",
            Self::Test => "test",
            Self::CopyDiffers => "copy_differs",
            Self::MirrorStalled => "mirror_stalled",
            Self::MirrorUnreadable => "mirror_unreadable",
            Self::DeliveryViolated => "delivery_violated",
            Self::DeliveryUnknown => "delivery_unknown",
            Self::AuditBlind => "audit_blind",
            Self::RecoveryOverdue => "recovery_overdue",
            Self::RecoveryMismatch => "recovery_mismatch",
            Self::RecoveryStalled => "recovery_stalled",
            Self::OpenDeadline => "open_deadline",
            Self::DeadlineUnreadable => "deadline_unreadable",
            Self::StoreUnavailable => "store_unavailable",
        }
    }

    /// Whether this kind reports records that left a backlog without being processed.
    pub fn is_loss(self) -> bool {
        matches!(
            self,
            Self::OffsetsExpired | Self::CommitJumped | Self::CommitsVanished | Self::LogTruncated | Self::CopyDiffers
        )
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Severity {
    Ticket,
    Page,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ticket => "ticket",
            Self::Page => "page",
        }
    }
}

/// How an alert ended. Only `Recovered` is a success.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Recovered,
    /// The backlog, or the thing that was watched, went away without being put right.
    Vanished,
    /// The alert reported an event, which has not recurred for a while. Nothing was repaired.
    Lapsed,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Recovered => "recovered",
            Self::Vanished => "vanished",
            Self::Lapsed => "lapsed",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum AlertState {
    Pending,
    Firing,
    Resolved(Outcome),
}

impl AlertState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Firing => "firing",
            Self::Resolved(_) => "resolved",
        }
    }
}

/// What an alert is about. With neither a group nor a topic, it is about the whole cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Subject {
    pub group_id: Option<Text>,
    pub topic: Option<Text>,
}

impl Subject {
    /// An id for an alert or event of this subject. It is the same in every process and release, so that receivers can
    /// drop repeats.
    pub fn id(&self, cluster: &str, what: &str, at: Timestamp) -> String {
        let parts = [Some(cluster), Some(what), self.group_id.as_deref(), self.topic.as_deref()];
        let text: String =
            parts.iter().map(|part| part.map_or("-".into(), |part| format!("{}:{part}", part.len()))).collect();
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(format!("{text}@{}", at.millis()).as_bytes()))
    }
}

/// What an alert says is wrong, and how severe that is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Complaint {
    pub severity: Severity,
    pub reason: String,
    /// Set where exactly one partition is at fault.
    pub partition: Option<i32>,
    pub ranges: Vec<OffsetRange>,
}

impl Complaint {
    pub fn new(severity: Severity, reason: String, partitions: &[i32]) -> Self {
        let partition = if let [only] = partitions { Some(*only) } else { None };
        Self { severity, reason, partition, ranges: Vec::new() }
    }

    pub fn with_ranges(self, ranges: impl Iterator<Item = OffsetRange>) -> Self {
        let mut ranges: Vec<OffsetRange> = ranges.take(MOST_RANGES).collect();
        ranges.shrink_to_fit();
        Self { ranges, ..self }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub kind: AlertKind,
    pub subject: Subject,
    pub state: AlertState,
    /// When the alert's condition was last evaluated.
    pub at: Timestamp,
    /// When the alert fired or, until it has, when it went pending.
    pub since: Timestamp,
    /// Shared, since each sweep reports every open alert anew.
    pub complaint: Arc<Complaint>,
}

impl Alert {
    /// The id is the same when the alert fires and when it resolves, so that a receiver can match the two.
    pub fn id(&self, cluster: &str) -> String {
        self.subject.id(cluster, &format!("{} {}", self.kind.name(), self.complaint.severity.name()), self.since)
    }
}

/// Every state, severity and kind that an open alert can have.
pub fn words() -> Vec<&'static str> {
    let states = [AlertState::Pending, AlertState::Firing].map(AlertState::name);
    [&states[..], &[Severity::Page, Severity::Ticket].map(Severity::name), &AlertKind::ALL.map(AlertKind::name)]
        .concat()
}
