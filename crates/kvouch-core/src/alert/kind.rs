//! The kinds, severities and states of alerts.

use serde::{Deserialize, Serialize};

use crate::named_enum::named_enum;

named_enum! {
    /// Stored by position: add new kinds at the end.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
    pub enum AlertKind {
        BacklogAtRisk => "backlog_at_risk",
        Stalled => "stalled",
        OffsetsUnreadable => "offsets_unreadable",
        ClusterUnreachable => "cluster_unreachable",
        CommitBeyondEnd => "commit_beyond_end",
        OffsetsExpired => "offsets_expired",
        CommitJumped => "commit_jumped",
        CommitsVanished => "commits_vanished",
        PartitionOffline => "partition_offline",
        UnderMinIsr => "under_min_isr",
        WatermarkFrozen => "watermark_frozen",
        TransactionStuck => "transaction_stuck",
        UnderReplicated => "under_replicated",
        IsrFlapping => "isr_flapping",
        LogTruncated => "log_truncated",
        /// Sent only by `kvouch notify test`.
        Test => "test",
        CopyDiffers => "copy_differs",
        MirrorStalled => "mirror_stalled",
        MirrorUnreadable => "mirror_unreadable",
        DeliveryViolated => "delivery_violated",
        DeliveryUnknown => "delivery_unknown",
        AuditBlind => "audit_blind",
        RecoveryOverdue => "recovery_overdue",
        RecoveryMismatch => "recovery_mismatch",
        RecoveryStalled => "recovery_stalled",
        OpenDeadline => "open_deadline",
        DeadlineUnreadable => "deadline_unreadable",
        StoreUnavailable => "store_unavailable",
        NeverCommitted => "never_committed",
        ConfigsDiffer => "configs_differ",
        ConfigSuspect => "config_suspect",
        ClusterChanged => "cluster_changed",
        ReceiverFailing => "receiver_failing",
        ReloadFailed => "reload_failed",
        NotWatched => "not_watched",
        PagingReduced => "paging_reduced",
        TableDiffers => "table_differs",
        TableUnchecked => "table_unchecked",
    }
}

impl AlertKind {
    /// Whether this kind tells of something that has happened, and not of a state that lasts.
    pub fn is_event(self) -> bool {
        self.is_loss()
            || matches!(
                self,
                Self::DeliveryViolated
                    | Self::DeliveryUnknown
                    | Self::ClusterChanged
                    | Self::NotWatched
                    | Self::PagingReduced
            )
    }

    /// Whether this kind reports records that left a backlog without being processed.
    pub fn is_loss(self) -> bool {
        matches!(
            self,
            Self::OffsetsExpired | Self::CommitJumped | Self::CommitsVanished | Self::LogTruncated | Self::CopyDiffers
        )
    }
}

named_enum! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    pub enum Severity {
        Ticket => "ticket",
        Page => "page",
    }
}

named_enum! {
    /// How an alert ended. Only `Recovered` is a success.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
    pub enum Resolution {
        Recovered => "recovered",
        /// The backlog, or the thing that was watched, went away without being put right.
        Vanished => "vanished",
        /// The alert reported an event, which has not recurred for a while. Nothing was repaired.
        Lapsed => "lapsed",
        /// The backlog is gone, and it could not be told whether it was worked off.
        Unverified => "unverified",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum AlertState {
    Pending,
    Firing,
    Resolved(Resolution),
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

/// Every state, severity and kind that an open alert can have.
pub fn words() -> Vec<&'static str> {
    let states = [AlertState::Pending, AlertState::Firing].map(AlertState::name);
    [&states[..], &[Severity::Page, Severity::Ticket].map(Severity::name), &AlertKind::ALL.map(AlertKind::name)]
        .concat()
}
