//! The `point` object.

use std::time::Duration;

use kvouch_core::Timestamp;
use kvouch_core::lag::Verdict;
use kvouch_store::Point;
use schemars::JsonSchema;
use serde::Serialize;

use kvouch_engine::json::rounded;

/// A point in the history of a group on a topic. Its figures are as in a `lag` object.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Point")]
pub struct PointJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    group_id: &'a str,
    topic: &'a str,
    at: Timestamp,
    /// The longest time that it stands for. Where the next point is later than that, there is a gap.
    width_seconds: f64,
    /// The worst in that time.
    verdict: &'static str,
    /// The greatest.
    total_lag: Option<u64>,
    /// The greatest.
    oldest_unread_age_seconds: Option<f64>,
    /// The greatest.
    drain_eta_seconds: Option<f64>,
    /// The least.
    remaining_budget_seconds: Option<f64>,
    /// The mean.
    throughput_msgs_s: Option<f64>,
    /// The mean.
    produce_msgs_s: Option<f64>,
}

impl<'a> PointJson<'a> {
    pub fn new(cluster: &'a str, point: &'a Point, poll_interval: Duration) -> Self {
        // Points lie at the starts of steps, so slow sweeps leave whole steps between them.
        let steps = poll_interval.as_millis().div_ceil(point.width.as_millis().max(1)).max(1);
        Self {
            r#type: "point",
            cluster,
            group_id: &point.group_id,
            topic: &point.topic,
            at: point.at,
            width_seconds: (steps * point.width.as_millis()) as f64 / 1000.0,
            verdict: Verdict::ALL.get(usize::from(point.verdict)).unwrap_or(&Verdict::Unknown).name(),
            total_lag: point.lag,
            oldest_unread_age_seconds: point.oldest_unread_age_seconds.map(rounded),
            drain_eta_seconds: point.drain_eta_seconds.map(rounded),
            remaining_budget_seconds: point.remaining_budget_seconds.map(rounded),
            throughput_msgs_s: point.consumed_per_second.map(rounded),
            produce_msgs_s: point.produced_per_second.map(rounded),
        }
    }
}
