//! The `alert` object.

use kvouch_core::alert::{Alert, AlertDetails, AlertKind, AlertState, Resolution, Severity, Subject};
use kvouch_core::{Offset, OffsetRange, Text, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::page_link::page_link;

/// The name of a cluster that flags alone describe.
pub const UNNAMED_CLUSTER: &str = "default";

/// An alert that is pending, has fired or has resolved. This is also what a webhook gets.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Alert")]
pub struct AlertJson<'a> {
    r#type: &'static str,
    /// The same when it fires and when it resolves.
    id: String,
    cluster: Option<&'a str>,
    at: Timestamp,
    group_id: Option<&'a str>,
    topic: Option<&'a str>,
    /// Present where exactly one was at fault when it fired.
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<i32>,
    /// Its kind, such as `backlog_at_risk`.
    alert: &'static str,
    /// `page` or `ticket`.
    severity: &'static str,
    /// `pending`, `firing` or `resolved`.
    state: &'static str,
    /// Present when it resolves: `recovered`, `vanished`, `unverified` or `lapsed`. Only the first is a success.
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<&'static str>,
    /// When it fired.
    since: Timestamp,
    reason: &'a str,
    /// For a loss: up to 100 ranges of offsets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ranges: Vec<RangeJson>,
    /// The view that explains it, relative to the address of a server's web page.
    page: String,
    /// The same, as an absolute address. Only notifications and the trail have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Range")]
pub struct RangeJson {
    partition: i32,
    from: u64,
    to: u64,
}

impl From<&OffsetRange> for RangeJson {
    fn from(range: &OffsetRange) -> Self {
        Self { partition: range.partition, from: range.from.get(), to: range.to.get() }
    }
}

impl<'a> AlertJson<'a> {
    pub fn new(cluster: Option<&'a str>, alert: &'a Alert) -> Self {
        let name = cluster.unwrap_or(UNNAMED_CLUSTER);
        Self {
            r#type: "alert",
            id: alert.id(name),
            cluster,
            at: alert.at,
            group_id: alert.subject.group_id.as_deref(),
            topic: alert.subject.topic.as_deref(),
            partition: alert.details.partition,
            alert: alert.kind.name(),
            severity: alert.details.severity.name(),
            state: alert.state.name(),
            outcome: if let AlertState::Resolved(outcome) = alert.state { Some(outcome.name()) } else { None },
            since: alert.since,
            reason: &alert.details.reason,
            ranges: alert.details.ranges.iter().map(RangeJson::from).collect(),
            page: page_link(name, alert),
            url: None,
        }
    }

    pub fn linked(self, page_url: &str) -> Self {
        Self { url: Some(format!("{page_url}{}", self.page)), ..self }
    }
}

/// Reads an `alert` object that the outbox has stored, and gives its cluster too. None if it is damaged.
pub fn stored_alert(json: &str) -> Option<(Text, Alert)> {
    #[derive(Deserialize)]
    struct Stored {
        cluster: Text,
        at: Timestamp,
        group_id: Option<Text>,
        topic: Option<Text>,
        partition: Option<i32>,
        alert: String,
        severity: String,
        outcome: Option<String>,
        since: Timestamp,
        reason: String,
        #[serde(default)]
        ranges: Vec<RangeJson>,
    }
    let Stored { cluster, at, group_id, topic, partition, alert, severity, outcome, since, reason, ranges } =
        serde_json::from_str(json).ok()?;
    let kind = AlertKind::ALL.into_iter().find(|kind| kind.name() == alert)?;
    let severity = [Severity::Page, Severity::Ticket].into_iter().find(|one| one.name() == severity)?;
    let outcome = Resolution::ALL.into_iter().find(|one| Some(one.name()) == outcome.as_deref());
    let range = |one: &RangeJson| OffsetRange {
        partition: one.partition,
        from: Offset::new(one.from),
        to: Offset::new(one.to),
    };
    let details = AlertDetails { severity, reason, partition, ranges: ranges.iter().map(range).collect() }.into();
    let state = outcome.map_or(AlertState::Firing, AlertState::Resolved);
    Some((cluster, Alert { kind, subject: Subject { group_id, topic }, state, at, since, details }))
}
