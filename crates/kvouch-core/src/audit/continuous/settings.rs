//! The settings of a continuous audit, and the constants that its parts share.

use crate::Timestamp;
use crate::finding::Weights;

/// The audit of a new topic or group starts at the beginning of the previous full hour.
pub(super) const HOUR_MILLIS: i64 = 3_600_000;
/// Evidence may be missing for this long before it raises an alert.
pub(super) const ALERT_AFTER_MILLIS: i64 = 300_000;
/// The key of the client that stands for the log and its producers. No group has this name.
pub(super) const PRODUCERS: &str = "";

#[derive(Debug, Clone)]
pub struct AuditRules {
    pub latency_objective_millis: Option<i64>,
    pub weights: Weights,
    /// Records older than this get no time window of their own, since the store would delete it at once.
    pub retention_seconds: f64,
    /// Receipts from before this are ignored.
    pub since: Option<Timestamp>,
}
