//! The objects that only a server makes: `cluster`, `point`, `event` and `decision`.

use std::time::Duration;

use kvouch_core::Timestamp;
use kvouch_core::lag::{Loss, Verdict};
use kvouch_core::recovery::Outcome;
use kvouch_engine::runtime::{Snapshot, Wording};
use kvouch_store::{Logged, Point};
use schemars::JsonSchema;
use serde::Serialize;

use super::lag_json::rounded;
use super::{AlertJson, AuditFinding, FindingJson, LagJson};

pub const WORDING: Wording = Wording {
    lag: |cluster, report| text(&LagJson::without_partitions(cluster, report)),
    alert: |cluster, alert, page_url| text(&AlertJson::new(Some(cluster), alert).linked(page_url)),
    loss: |cluster, loss| text(&EventJson::new(cluster, loss)),
    finding: |mirror, at, finding| text(&FindingJson::new(mirror, finding, None, Some(at))),
    audit_finding: |cluster, topic, at, finding| {
        let mut json = AuditFinding::new(cluster, topic, finding);
        json.at = Some(at);
        text(&json)
    },
};

/// These types hold no map with other keys than text, which is all that can make this fail.
fn text(object: &impl Serialize) -> String {
    serde_json::to_string(object).unwrap_or_default()
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Cluster")]
pub struct ClusterJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    /// Null before the first sweep.
    observed_at: Option<Timestamp>,
    age_seconds: Option<f64>,
    /// Whether the last sweep is too old to be trusted. Every figure is then unknown.
    stale: bool,
    reachable: Option<bool>,
    /// Whether groups or topics may be missing.
    incomplete: bool,
    warnings: Vec<&'a str>,
}

impl<'a> ClusterJson<'a> {
    pub fn new(cluster: &'a str, snapshot: Option<&'a Snapshot>) -> Self {
        let warnings = |snapshot: &'a Snapshot| {
            let notices = snapshot.notices.iter().map(|notice| notice.message.as_str());
            snapshot.outage.as_deref().into_iter().chain(notices).chain(snapshot.store_problem.as_deref()).collect()
        };
        Self {
            r#type: "cluster",
            cluster,
            observed_at: snapshot.map(|snapshot| snapshot.at),
            age_seconds: snapshot.map(|snapshot| rounded(snapshot.age().as_secs_f64())),
            stale: snapshot.is_none_or(Snapshot::is_stale),
            reachable: snapshot.filter(|snapshot| !snapshot.is_stale()).map(|snapshot| snapshot.outage.is_none()),
            incomplete: snapshot.is_none_or(Snapshot::is_incomplete),
            warnings: snapshot.map(warnings).unwrap_or_default(),
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "WatchedCluster")]
pub struct WatchedJson<'a> {
    #[serde(flatten)]
    pub cluster: ClusterJson<'a>,
    pub poll_interval_seconds: f64,
    /// The words that make a command on the server's machine reach this cluster. What -X has set is not among them.
    pub flags: &'a [String],
    /// The server's flags for deadlines and for reading records, as they were given.
    pub lag_flags: &'a [String],
}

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
    verdict: &'static str,
    total_lag: Option<u64>,
    oldest_unread_age_seconds: Option<f64>,
    drain_eta_seconds: Option<f64>,
    remaining_budget_seconds: Option<f64>,
    throughput_msgs_s: Option<f64>,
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

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Event")]
pub struct EventJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    at: Timestamp,
    event: &'static str,
    group_id: Option<&'a str>,
    topic: Option<&'a str>,
    partition: i32,
    from: u64,
    to: u64,
    count: u64,
}

impl<'a> EventJson<'a> {
    fn new(cluster: &'a str, loss: &'a Loss) -> Self {
        Self {
            r#type: "event",
            cluster,
            at: loss.at,
            event: loss.kind.name(),
            group_id: loss.subject.group_id.as_deref(),
            topic: loss.subject.topic.as_deref(),
            partition: loss.range.partition,
            from: loss.range.from.get(),
            to: loss.range.to.get(),
            count: loss.range.count(),
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Decision")]
pub struct DecisionJson<'a> {
    r#type: &'static str,
    /// This and the offset are null outside the cohort.
    partition: Option<i32>,
    offset: Option<u64>,
    /// A keyed hash, where the id may name a person.
    event_id: Option<&'a str>,
    outcome: Outcome,
    reason: Option<&'a str>,
    owner: Option<&'a str>,
    consumer_group: Option<&'a str>,
    attempt: Option<i64>,
    decided_at: Option<Timestamp>,
    received_at: Timestamp,
    /// The place that the decision names, where that is not its record's.
    logged_at: Option<&'a str>,
}

impl<'a> DecisionJson<'a> {
    /// None for a row that only assigns an owner.
    pub fn new(row: &'a Logged) -> Option<Self> {
        Some(Self {
            r#type: "decision",
            partition: row.record.map(|(partition, _)| partition),
            offset: row.record.map(|(_, offset)| offset.get()),
            event_id: row.event_id.as_deref(),
            outcome: row.outcome?,
            reason: row.reason.as_deref(),
            owner: row.owner.as_deref(),
            consumer_group: row.consumer_group.as_deref(),
            attempt: row.attempt,
            decided_at: row.decided_at,
            received_at: row.received_at,
            logged_at: row.logged_at.as_deref(),
        })
    }
}
