//! Messages for Slack. All is plain text but for our own link, so that no name can format, link or mention.

use std::collections::BTreeMap;

use kvouch_core::alert::{AlertState, Severity};
use kvouch_core::words::{counted, list};
use serde_json::{Value, json};

use super::notification::Notification;
use crate::json::overview_link;

/// Slack refuses a section of more than 3,000 characters. An escape takes up to five for one.
const LONGEST_TEXT: usize = 2900;
/// The groups or topics that a digest describes. Slack refuses a message of more than 50 blocks.
const MOST_DESCRIBED: usize = 20;

pub(super) fn message(notifications: &[&Notification], page_url: &str) -> Value {
    let (headline, mut blocks, url) = match notifications {
        [only] => {
            let footer = plain(&format!("since {:.0}, id {}", only.alert.since, only.alert.id(&only.cluster)));
            let blocks = vec![section(&only.alert.details.reason), json!({ "type": "context", "elements": [footer] })];
            (only.headline(), blocks, only.url(page_url))
        }
        several => {
            let cluster = several.first().map_or("", |first| &first.cluster);
            let (headline, sections) = digest(several);
            (format!("{headline}: cluster {cluster}"), sections, format!("{page_url}{}", overview_link(cluster)))
        }
    };
    blocks.insert(0, section(&headline));
    // A URL that is too long is left out, since a part of it would lead elsewhere.
    let url = escaped(&url.replace('|', "%7C"));
    if url.len() < LONGEST_TEXT {
        let link = json!({ "type": "mrkdwn", "text": format!("<{url}|Open in kvouch>"), "verbatim": true });
        blocks.push(json!({ "type": "section", "text": link }));
    }
    json!({ "text": escaped(&headline), "mrkdwn": false, "blocks": blocks })
}

/// A headline that counts each sort of news, and a section for each group or topic. Firing pages come first.
fn digest(notifications: &[&Notification]) -> (String, Vec<Value>) {
    let mut sorts: BTreeMap<_, BTreeMap<_, Vec<&Notification>>> = BTreeMap::new();
    for one in notifications {
        let sort = (one.alert.state != AlertState::Firing, one.alert.details.severity != Severity::Page, one.what());
        sorts.entry(sort).or_default().entry(one.names().next()).or_default().push(one);
    }
    let (mut counts, mut sections, mut rest) = (Vec::new(), Vec::new(), Vec::new());
    for ((.., what), subjects) in &sorts {
        counts.push(format!("{what} ({})", counted(subjects.values().map(|alike| alike.len() as u64).sum(), "alert")));
        for alike in subjects.values() {
            let (kind, name) = alike[0].names().next().unwrap_or_default();
            let reason = &alike[0].alert.details.reason;
            let topics = || alike.iter().filter_map(|one| one.alert.subject.topic.as_deref());
            match alike.len() {
                _ if sections.len() >= MOST_DESCRIBED => rest.push(name),
                1 => sections.push(section(&format!("{}\n{reason}", alike[0].headline()))),
                _ => sections
                    .push(section(&format!("{what}: {kind} {name}, topics {}\nThe first: {reason}", list(topics())))),
            }
        }
    }
    sections.extend((!rest.is_empty()).then(|| section(&format!("And {} more: {}", rest.len(), rest.join(", ")))));
    (counts.join(", "), sections)
}

fn section(text: &str) -> Value {
    json!({ "type": "section", "text": plain(text) })
}

fn plain(text: &str) -> Value {
    json!({ "type": "plain_text", "text": escaped(text), "emoji": false })
}

/// Escapes Slack's three control characters, and cuts the text to length.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            _ if escaped.len() >= LONGEST_TEXT => return escaped + "…",
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            _ => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use kvouch_core::Timestamp;
    use kvouch_core::alert::{Alert, AlertDetails, AlertKind, Subject};

    use super::*;

    fn page(group: &str) -> Notification {
        let alert = Alert {
            kind: AlertKind::BacklogAtRisk,
            subject: Subject { group_id: Some(group.into()), topic: Some("orders".into()) },
            state: AlertState::Firing,
            at: Timestamp::EPOCH,
            since: Timestamp::EPOCH,
            details: AlertDetails::new(Severity::Page, "&é".repeat(2000), &[]).into(),
        };
        Notification::new("main".into(), alert)
    }

    #[test]
    fn one_page_or_ten_thousand_fit_slacks_limits_and_names_stay_text() {
        for count in [1, 10_000] {
            let pages: Vec<_> = (0..count).map(|number| page(&format!("<!channel> *{number}*"))).collect();
            let message = message(&Vec::from_iter(&pages), "http://kvouch/");
            let (link, blocks) = message["blocks"].as_array().unwrap().split_last().unwrap();
            let said = json!([message["text"], blocks]).to_string();
            assert!(said.contains("&lt;!channel&gt; *0*") && !said.contains('<') && !said.contains("mrkdwn"));
            assert!(link["text"]["text"].as_str().unwrap().starts_with("<http://kvouch/#/"));
            let longest = blocks.iter().filter_map(|block| Some(block["text"]["text"].as_str()?.chars().count())).max();
            assert!(blocks.len() < 50 && (2000..=3000).contains(&longest.unwrap()));
            assert_eq!(said.contains("(10,000 alerts)") && said.contains("And 9980 more"), count > 1);
        }
    }
}
