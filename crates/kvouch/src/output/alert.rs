//! Alerts, in JSON and in words.

use std::io::Write;

use kvouch_core::alert::{Alert, AlertState};
use kvouch_core::{OffsetRange, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::page_link::page_link;
use super::table::paragraph;
use super::{Console, Format};
use crate::exit::Failure;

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
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<i32>,
    alert: &'static str,
    severity: &'static str,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<&'static str>,
    since: Timestamp,
    reason: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ranges: Vec<RangeJson>,
    /// The view that explains it, relative to the address of a server's web page.
    page: String,
    /// The same, as an absolute address. Only notifications and the trail have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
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
        let name = cluster.unwrap_or(crate::config::UNNAMED_CLUSTER);
        Self {
            r#type: "alert",
            id: alert.id(name),
            cluster,
            at: alert.at,
            group_id: alert.subject.group_id.as_deref(),
            topic: alert.subject.topic.as_deref(),
            partition: alert.complaint.partition,
            alert: alert.kind.name(),
            severity: alert.complaint.severity.name(),
            state: alert.state.name(),
            outcome: if let AlertState::Resolved(outcome) = alert.state { Some(outcome.name()) } else { None },
            since: alert.since,
            reason: &alert.complaint.reason,
            ranges: alert.complaint.ranges.iter().map(RangeJson::from).collect(),
            page: page_link(name, alert),
            url: None,
        }
    }

    pub(super) fn linked(self, page_url: &str) -> Self {
        Self { url: Some(format!("{page_url}{}", self.page)), ..self }
    }
}

pub fn show_alerts(console: &mut Console, cluster: Option<&str>, alerts: &[Alert]) -> Result<(), Failure> {
    match console.format {
        Format::Json => console.json_lines(alerts.iter().map(|alert| AlertJson::new(cluster, alert))),
        Format::Table => {
            console.write(|out| alerts.iter().try_for_each(|alert| out.write_all(paragraph(&line(alert)).as_bytes())))
        }
    }
}

/// "billing on orders".
pub fn subject(group: Option<&str>, topic: Option<&str>) -> String {
    match (group, topic) {
        (Some(group), Some(topic)) => format!("{group} on {topic}"),
        (Some(name), None) | (None, Some(name)) => name.into(),
        (None, None) => "the cluster".into(),
    }
}

pub fn line(alert: &Alert) -> String {
    let state = match alert.state {
        AlertState::Resolved(outcome) => format!("resolved ({})", outcome.name()),
        state => state.name().to_uppercase(),
    };
    format!(
        "{:.0} {state} {} {}: {}: {}",
        alert.at,
        alert.complaint.severity.name(),
        alert.kind.name(),
        subject(alert.subject.group_id.as_deref(), alert.subject.topic.as_deref()),
        alert.complaint.reason
    )
}
