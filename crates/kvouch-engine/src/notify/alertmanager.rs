//! Alerts as Alertmanager's API takes and lists them.

use std::time::Duration;

use kvouch_core::Timestamp;
use kvouch_core::alert::{Alert, AlertDetails, AlertKind, AlertState, Severity, Subject};
use serde_json::{Value, json};

use super::name_clashes::NameClashes;
use super::notification::Notification;

pub(super) const PATH: &str = "/api/v2/alerts";
/// A server that runs repeats its alerts at least each minute, so it has posted each of them within this time.
pub(crate) const REPEATED_WITHIN: Duration = Duration::from_secs(75);
/// Alertmanager resolves an alert by itself at its end. If kvouch is down, that must not soon read as "all is well".
const LIFE_SECONDS: f64 = 86_400.0;
/// For an alert that nobody might resolve: a copy, or one about the store, which a replaced instance can't have stored.
const SHORT_LIFE_SECONDS: f64 = 300.0;

pub(super) fn message(notifications: &[&Notification], page_url: &str, clashes: &NameClashes, now: Timestamp) -> Value {
    let posted = |one: &&Notification| {
        let alert = &one.alert;
        let what = [("alertname", alert.kind.name()), ("severity", alert.details.severity.name())];
        let mut posted = json!({
            "labels": Value::from_iter(one.names().chain(what)),
            "annotations": { "summary": one.headline(), "description": alert.details.reason, "id": alert.id(&one.cluster) },
            "startsAt": alert.since,
            "endsAt": now.plus(if alert.kind == AlertKind::StoreUnavailable { SHORT_LIFE_SECONDS } else { LIFE_SECONDS }),
            "generatorURL": one.url(page_url),
        });
        if let Some(id) = clashes.own.get(&one.cluster) {
            posted["annotations"]["kafka_cluster_id"] = id.as_str().into();
        }
        // Each instance has its own alert about the store, whose end must not end the others'. A second loss is news too.
        if alert.kind == AlertKind::StoreUnavailable || alert.kind.is_event() {
            posted["labels"]["id"] = alert.id(&one.cluster).into();
        }
        if let AlertState::Resolved(outcome) = alert.state {
            posted["annotations"]["outcome"] = outcome.name().into();
            posted["endsAt"] = json!(alert.at);
        }
        posted
    };
    // While another Kafka has the same name, a copy that names ours keeps its alerts from hiding and ending this one.
    let with_copy = |one: &&Notification| {
        let (posted, alert) = (posted(one), &one.alert);
        let is_merged = alert.subject.topic.is_some() && !alert.kind.is_event();
        let copy = (is_merged && clashes.other_kafka(&one.cluster).is_some()).then(|| {
            let mut copy = posted.clone();
            copy["labels"]["kafka_cluster_id"] = posted["annotations"]["kafka_cluster_id"].clone();
            if alert.state == AlertState::Firing {
                copy["endsAt"] = json!(now.plus(SHORT_LIFE_SECONDS));
            }
            copy
        });
        [posted].into_iter().chain(copy)
    };
    notifications.iter().flat_map(with_copy).collect()
}

pub(crate) struct ListedAlert {
    pub alert: Alert,
    /// The id under which it was last posted.
    pub id: String,
    pub kafka_id: Option<String>,
    /// By Alertmanager's clock.
    pub updated_at: Timestamp,
}

/// Reads back what [`message`] has posted, from Alertmanager's list of the alerts that fire.
pub(super) fn listed_alerts(listed: &str) -> Option<Vec<ListedAlert>> {
    let read = |one: &Value| {
        // An alert of another program may have one of our names, but hardly this annotation too.
        let id = one["annotations"]["id"].as_str()?.into();
        let label = |name: &str| one["labels"][name].as_str();
        let kind = AlertKind::ALL.into_iter().find(|kind| label("alertname") == Some(kind.name()))?;
        let severity = Severity::ALL.into_iter().find(|severity| label("severity") == Some(severity.name()))?;
        let subject = Subject { group_id: label("group").map(Into::into), topic: label("topic").map(Into::into) };
        let since = one["startsAt"].as_str()?.parse().ok()?;
        let details = AlertDetails::new(severity, one["annotations"]["description"].as_str()?.into(), &[]).into();
        let alert = Alert { kind, subject, state: AlertState::Firing, at: since, since, details };
        let kafka_id = one["annotations"]["kafka_cluster_id"].as_str().map(String::from);
        Some(ListedAlert { alert, id, kafka_id, updated_at: one["updatedAt"].as_str()?.parse().ok()? })
    };
    Some(serde_json::from_str::<Vec<Value>>(listed).ok()?.iter().filter_map(read).collect())
}
