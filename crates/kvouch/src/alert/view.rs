//! Alerts in words.

use std::io::Write;

use kvouch_core::alert::{Alert, AlertState};

use crate::console::table::paragraph;
use crate::console::{Console, Format};
use crate::exit::Failure;
use kvouch_engine::json::AlertJson;

pub fn show_alerts(console: &mut Console, cluster: Option<&str>, alerts: &[Alert]) -> Result<(), Failure> {
    match console.format {
        Format::Json => console.json_lines(alerts.iter().map(|alert| AlertJson::new(cluster, alert))),
        Format::Table => console
            .write(|out| alerts.iter().try_for_each(|alert| out.write_all(paragraph(&alert_line(alert)).as_bytes()))),
    }
}

/// Names what an alert or a report is about, as in "billing on orders".
pub fn subject(group: Option<&str>, topic: Option<&str>) -> String {
    match (group, topic) {
        (Some(group), Some(topic)) => format!("{group} on {topic}"),
        (Some(name), None) | (None, Some(name)) => name.into(),
        (None, None) => "the cluster".into(),
    }
}

pub fn alert_line(alert: &Alert) -> String {
    let state = match alert.state {
        AlertState::Resolved(outcome) => format!("resolved ({})", outcome.name()),
        state => state.name().to_uppercase(),
    };
    format!(
        "{:.0} {state} {} {}: {}: {}",
        alert.at,
        alert.details.severity.name(),
        alert.kind.name(),
        subject(alert.subject.group_id.as_deref(), alert.subject.topic.as_deref()),
        alert.details.reason
    )
}
