//! The report on one partition, which the command line, the API and the metrics all render.

use serde::{Deserialize, Serialize};

use super::Transaction;
use crate::coverage::{Coverage, Gap, What};
use crate::named_enum::named_enum;
use crate::{Offset, Text, Timestamp};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LogReport {
    pub observed_at: Timestamp,
    pub topic: Text,
    pub partition: i32,
    pub leader: Option<i32>,
    pub min_isr: Option<u32>,
    pub log_start: Option<Offset>,
    pub last_stable: Option<Offset>,
    pub high_watermark: Option<Offset>,
    pub log_end: Option<Offset>,
    pub unreplicated: Option<u64>,
    pub in_open_transactions: Option<u64>,
    /// How long the oldest hidden record has waited.
    pub visibility_delay: Option<Delay>,
    /// The most offsets that would be gone if the leader failed now.
    pub lost_on_leader_failure: Option<u64>,
    pub status: Status,
    pub verdict: Verdict,
    pub not_covered: Coverage,
    /// None for a healthy partition.
    pub reason: Option<String>,
    /// Whether records have been hidden since the first sample, and it is too early to say whether they are stuck.
    pub undecided: bool,
    pub replicas: Vec<ReplicaReport>,
    pub transaction: Option<Box<Transaction>>,
}

impl LogReport {
    /// The report to show once this one is too old to trust: the same partition, and no figures.
    pub fn gone_stale(&self, why: &str) -> Self {
        Self {
            observed_at: self.observed_at,
            topic: self.topic.clone(),
            partition: self.partition,
            leader: None,
            min_isr: None,
            log_start: None,
            last_stable: None,
            high_watermark: None,
            log_end: None,
            unreplicated: None,
            in_open_transactions: None,
            visibility_delay: None,
            lost_on_leader_failure: None,
            status: Status::Unknown,
            verdict: Verdict::Unknown,
            not_covered: Coverage::from_iter([Gap::blocking(What::Offsets, why.to_owned())]),
            reason: Some(why.into()),
            undecided: false,
            replicas: Vec::new(),
            transaction: None,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReplicaReport {
    pub broker: i32,
    pub in_sync: bool,
    pub silent: bool,
    pub log_end: Option<Offset>,
    pub behind: Option<u64>,
    /// How long the leader has had the first record that this replica lacks.
    pub behind_for: Option<Delay>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Delay {
    pub seconds: f64,
    /// How uncertain `seconds` is. None if `seconds` is a lower bound, as the wait began before the first sample.
    pub resolution_seconds: Option<f64>,
}

impl Delay {
    pub(super) const NONE: Self = Self { seconds: 0.0, resolution_seconds: Some(0.0) };
}

named_enum! {
    /// Ordered by severity. A partition has the greatest status that applies.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    pub enum Status {
        Healthy => "healthy",
        OpenTransaction => "open_transaction",
        UnderReplicated => "under_replicated",
        AtMinIsr => "at_min_isr",
        IsrFlapping => "isr_flapping",
        FollowerSilent => "follower_silent",
        /// Records that no consumer could see yet were cut off, as in any failover under load.
        TailTruncated => "tail_truncated",
        WatermarkWentBack => "watermark_went_back",
        /// The last stable offset is stuck for an unknown reason, or the coordinator fails to end the transaction.
        StuckTransaction => "stuck_transaction",
        Unknown => "unknown",
        Truncated => "truncated",
        HangingTransaction => "hanging_transaction",
        FrozenWatermark => "frozen_watermark",
        UnderMinIsr => "under_min_isr",
        Offline => "offline",
    }
}

named_enum! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    pub enum Verdict {
        Ok => "ok",
        Warning => "warning",
        Unknown => "unknown",
        Violation => "violation",
    }
}

impl Status {
    pub(super) fn verdict(self, coverage: &Coverage) -> Verdict {
        match self {
            _ if self <= Self::Unknown && !coverage.allows_pass() => Verdict::Unknown,
            Self::Healthy => Verdict::Ok,
            _ if self <= Self::WatermarkWentBack => Verdict::Warning,
            _ if self <= Self::Unknown => Verdict::Unknown,
            _ => Verdict::Violation,
        }
    }
}

/// The name of every verdict and status, for filters.
pub fn words() -> Vec<&'static str> {
    let mut words = Verdict::ALL.map(Verdict::name).to_vec();
    words.extend(Status::ALL.into_iter().filter(|status| *status != Status::Unknown).map(Status::name));
    words
}
