//! The objects that only a server makes: `cluster`, `point` and `event`.

use kvouch_core::Timestamp;
use kvouch_core::lag::{Loss, Verdict};
use kvouch_engine::service::{Snapshot, Wording};
use kvouch_store::Point;
use schemars::JsonSchema;
use serde::Serialize;

use super::lag_json::rounded;
use super::{AlertJson, AuditFinding, FindingJson, LagJson};

pub const WORDING: Wording = Wording {
    lag: |cluster, report| text(&LagJson::without_partitions(cluster, report)),
    alert: |cluster, alert| text(&AlertJson::new(Some(cluster), alert)),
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
#[schemars(rename = "Point")]
pub struct PointJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    group_id: &'a str,
    topic: &'a str,
    at: Timestamp,
    verdict: &'static str,
    total_lag: Option<u64>,
    oldest_unread_age_seconds: Option<f64>,
    drain_eta_seconds: Option<f64>,
    remaining_budget_seconds: Option<f64>,
    throughput_msgs_s: Option<f64>,
    produce_msgs_s: Option<f64>,
}

impl<'a> PointJson<'a> {
    pub fn new(cluster: &'a str, point: &'a Point) -> Self {
        Self {
            r#type: "point",
            cluster,
            group_id: &point.group_id,
            topic: &point.topic,
            at: point.at,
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
