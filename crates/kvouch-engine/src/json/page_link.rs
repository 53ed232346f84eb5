//! Which view of the web page explains an alert.

use kvouch_core::alert::{Alert, AlertSource};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The link is relative to the page's own address.
pub fn page_link(cluster: &str, alert: &Alert) -> String {
    let number = alert.details.partition.map(|partition| partition.to_string());
    let (group, topic) = (("group", alert.subject.group_id.as_deref()), ("topic", alert.subject.topic.as_deref()));
    let view = match AlertSource::of(alert.kind) {
        AlertSource::Lag => Some(("group", [group, topic])),
        AlertSource::Replicas => Some(("partition", [topic, ("partition", number.as_deref())])),
        AlertSource::Mirror | AlertSource::Audit => Some(("delivery", [topic, group])),
        AlertSource::Recovery => Some(("recovery", [topic, group])),
        AlertSource::Table => Some(("table", [topic, group])),
        AlertSource::Cluster => None,
    };
    // A view can show nothing without its first name.
    let (path, names) = view.filter(|(_, [(_, first), _])| first.is_some()).unwrap_or_default();
    link(path, cluster, &names)
}

pub fn overview_link(cluster: &str) -> String {
    link("", cluster, &[])
}

fn link(path: &str, cluster: &str, names: &[(&str, Option<&str>)]) -> String {
    let parameters = [("cluster", Some(cluster))].into_iter().chain(names.iter().copied());
    let parameters: Vec<String> =
        parameters.filter_map(|(key, name)| Some(format!("{key}={}", utf8_percent_encode(name?, ENCODED)))).collect();
    format!("#/{path}?{}", parameters.join("&"))
}
