//! What is stored, as plain values.

use std::time::Duration;

use kvouch_core::audit::continuous;
use kvouch_core::{Text, Timestamp};

/// What one transaction adds. It is stored whole or not at all, so an alert's state and its notification can't part.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    pub checkpoints: Vec<Checkpoint>,
    pub points: Vec<Point>,
    pub trail: Vec<TrailEntry>,
    pub notifications: Vec<Notification>,
    /// An audit's windows, each with its topic.
    pub windows: Vec<(Text, continuous::WindowRow)>,
}

/// One part of a job's state, alerts included. The store does not look inside.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    /// Any text, NUL included.
    pub key: String,
    pub version: u32,
    /// Empty to remove it.
    pub state: Vec<u8>,
}

/// A group and topic over the span that starts at `at`.
#[derive(Debug, Clone, PartialEq)]
pub struct Point {
    pub group_id: Text,
    pub topic: Text,
    pub at: Timestamp,
    /// At most a minute, until it is rolled up.
    pub width: Duration,
    /// The worst of the span: 0 ok, 1 no deadline, 2 unknown, 3 at risk, 4 violation.
    pub verdict: u8,
    /// The lag, the age and the ETA are the greatest of the span.
    pub lag: Option<u64>,
    pub oldest_unread_age_seconds: Option<f64>,
    pub drain_eta_seconds: Option<f64>,
    /// The least of the span.
    pub remaining_budget_seconds: Option<f64>,
    /// The rates are means.
    pub consumed_per_second: Option<f64>,
    pub produced_per_second: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrailKind {
    /// A lag report.
    Lag,
    /// An alert fired or resolved.
    Alert,
    /// A lasting event, such as offsets that expired unread. Retention never removes one.
    Event,
    /// What a comparison or an audit has found.
    Finding,
}

/// One line of the trail that an auditor reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TrailEntry {
    /// An entry whose id is already stored is passed over, so that a batch can be tried again.
    pub id: String,
    pub at: Timestamp,
    pub kind: TrailKind,
    pub group_id: Option<String>,
    pub topic: Option<String>,
    /// One JSON object.
    pub json: String,
}

/// Every part that is set must match.
#[derive(Debug, Clone, Default)]
pub struct TrailQuery {
    pub cluster: Option<String>,
    pub kind: Option<TrailKind>,
    pub group_id: Option<String>,
    pub topic: Option<String>,
    /// Inclusive at both ends.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// A position that an earlier query returned.
    pub after: Option<i64>,
    pub limit: usize,
}

/// One message for one receiver.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notification {
    /// With `receiver`, it identifies the message: one that is already stored, or was delivered, is passed over.
    pub id: String,
    pub receiver: Text,
    /// Of the receiver's URL and headers; 0 where version 0.1.0 has stored the message.
    pub fingerprint: u64,
    pub at: Timestamp,
    /// An `alert` object.
    pub json: String,
}
