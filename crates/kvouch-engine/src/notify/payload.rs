//! An alert in the form that each kind of receiver takes.

use kvouch_core::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Kind;

/// Slack refuses a section of more than 3,000 characters. An escape takes up to five for one.
const SLACK_CHARACTERS: usize = 2900;
/// Alertmanager resolves an alert by itself at its end. If kvouch is down, that must not soon read as "all is well".
const ALERTMANAGER_LIFE_SECONDS: f64 = 86_400.0;

#[derive(Deserialize)]
struct Alert {
    id: String,
    cluster: Option<String>,
    at: Timestamp,
    since: Timestamp,
    group_id: Option<String>,
    topic: Option<String>,
    alert: String,
    severity: String,
    state: String,
    outcome: Option<String>,
    reason: String,
    /// An earlier release has stored none.
    url: Option<String>,
}

pub(super) fn body(kind: Kind, alerts: &[&str], now: Timestamp) -> serde_json::Result<String> {
    let first = alerts.first().copied().unwrap_or_default();
    Ok(match kind {
        Kind::Webhook => first.into(),
        Kind::Slack => slack(&serde_json::from_str(first)?).to_string(),
        Kind::Alertmanager => alerts
            .iter()
            .map(|json| Ok(alertmanager(&serde_json::from_str(json)?, now)))
            .collect::<serde_json::Result<Value>>()?
            .to_string(),
    })
}

fn headline(alert: &Alert) -> String {
    let state =
        alert.outcome.as_ref().map_or_else(|| alert.state.to_uppercase(), |outcome| format!("Resolved ({outcome})"));
    let names = [("group", &alert.group_id), ("topic", &alert.topic), ("cluster", &alert.cluster)];
    let names: Vec<String> =
        names.iter().filter_map(|(kind, name)| Some(format!("{kind} {}", name.as_ref()?))).collect();
    format!("{state} {} {}: {}", alert.severity, alert.alert, names.join(", "))
}

/// Plain text but for our own link, with Slack's three control characters escaped, so that no name can format, link or mention.
fn slack(alert: &Alert) -> Value {
    let escaped = |text: &str| {
        let mut escaped = String::new();
        for c in text.chars() {
            match c {
                _ if escaped.len() >= SLACK_CHARACTERS => return escaped + "…",
                '&' => escaped += "&amp;",
                '<' => escaped += "&lt;",
                '>' => escaped += "&gt;",
                _ => escaped.push(c),
            }
        }
        escaped
    };
    let plain = |text: &str| json!({ "type": "plain_text", "text": escaped(text), "emoji": false });
    let mut message = json!({
        "text": escaped(&headline(alert)),
        "mrkdwn": false,
        "blocks": [
            { "type": "section", "text": plain(&headline(alert)) },
            { "type": "section", "text": plain(&alert.reason) },
            { "type": "context", "elements": [plain(&format!("since {:.0}, id {}", alert.since, alert.id))] },
        ],
    });
    // Its names are percent-encoded. One that is too long is left out, since a part of it would lead elsewhere.
    let url =
        alert.url.as_ref().map(|url| escaped(&url.replace('|', "%7C"))).filter(|url| url.len() < SLACK_CHARACTERS);
    if let Some((url, blocks)) = url.zip(message["blocks"].as_array_mut()) {
        let link = json!({ "type": "mrkdwn", "text": format!("<{url}|Open in kvouch>"), "verbatim": true });
        blocks.push(json!({ "type": "section", "text": link }));
    }
    message
}

fn alertmanager(alert: &Alert, now: Timestamp) -> Value {
    let present = |pairs: &[(&str, Option<&String>)]| -> Value {
        pairs.iter().filter_map(|(name, value)| Some((*name, (*value)?.clone()))).collect()
    };
    let (cluster, group, topic) = (alert.cluster.as_ref(), alert.group_id.as_ref(), alert.topic.as_ref());
    let mut posted = json!({
        "labels": present(&[("alertname", Some(&alert.alert)), ("severity", Some(&alert.severity)), ("cluster", cluster), ("group", group), ("topic", topic)]),
        "annotations": present(&[
            ("summary", Some(&headline(alert))),
            ("description", Some(&alert.reason)),
            ("outcome", alert.outcome.as_ref()),
            ("id", Some(&alert.id)),
        ]),
        "startsAt": alert.since,
        "endsAt": if alert.outcome.is_some() { alert.at } else { now.plus(ALERTMANAGER_LIFE_SECONDS) },
    });
    if let Some(url) = &alert.url {
        posted["generatorURL"] = url.as_str().into();
    }
    posted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text_in_slack_and_within_its_limits() {
        kvouch_testbed::capped(32, || {
            let at = "2026-03-02T00:00:00Z";
            let alert = json!({ "id": "1", "at": at, "since": at, "group_id": "<!channel> *x*", "alert": "stalled", "severity": "page", "state": "firing", "reason": "&é".repeat(5000) });
            let body = body(Kind::Slack, &[&alert.to_string()], Timestamp::EPOCH).unwrap();
            assert!(
                body.contains("&lt;!channel&gt; *x*") && !body.contains('<') && !body.contains("\"type\":\"mrkdwn\"")
            );
            let reason = serde_json::from_str::<Value>(&body).unwrap()["blocks"][1]["text"]["text"]
                .as_str()
                .unwrap()
                .chars()
                .count();
            assert!((2000..=3000).contains(&reason));
        });
    }
}
