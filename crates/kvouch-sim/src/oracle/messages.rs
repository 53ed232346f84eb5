//! Reads the bodies that one receiver has accepted.

use std::collections::HashMap;

use kvouch_engine::notify::Kind;
use serde_json::Value;

use super::objects::Alert;
use crate::time::Millis;

const SLACK_MOST_BLOCKS: usize = 50;
const SLACK_LONGEST_TEXT: usize = 3000;

#[derive(Clone, Copy)]
pub struct Heard {
    pub at: Millis,
    pub is_firing: bool,
}

pub enum Messages {
    /// By the alert's id.
    Exact(HashMap<String, Vec<Heard>>),
    /// A digest has no ids. It counts each sort of news, and names groups.
    Slack(Vec<SlackMessage>),
}

pub struct SlackMessage {
    at: Millis,
    /// Whether they fire, their severity and kind, and how many there are.
    sorts: Vec<(bool, String, usize)>,
    text: String,
}

impl Messages {
    /// Fails with the time of a body that the real receiver would refuse or misread, and why.
    pub fn read(kind: Kind, bodies: &[(Millis, String)]) -> Result<Self, (Millis, &'static str)> {
        let (mut by_id, mut slack) = (HashMap::<String, Vec<Heard>>::new(), Vec::new());
        for (at, body) in bodies {
            let body: Value = serde_json::from_str(body).map_err(|_| (*at, "a body that is not JSON"))?;
            let mut hear =
                |id: &Value, is_firing| by_id.entry(text(id).into()).or_default().push(Heard { at: *at, is_firing });
            match kind {
                Kind::Webhook => hear(&body["id"], body["state"] == "firing"),
                Kind::Alertmanager => {
                    let notes = body.as_array().into_iter().flatten().map(|alert| &alert["annotations"]);
                    notes.for_each(|notes| hear(&notes["id"], notes["outcome"].is_null()));
                }
                Kind::Slack => slack.push(SlackMessage::read(*at, &body).map_err(|why| (*at, why))?),
            }
        }
        Ok(if kind == Kind::Slack { Self::Slack(slack) } else { Self::Exact(by_id) })
    }

    /// For Slack: all that may be about this alert.
    pub fn about(&self, alert: &Alert) -> Vec<Heard> {
        let messages = match self {
            Self::Exact(by_id) => return by_id.get(&alert.id).cloned().unwrap_or_default(),
            Self::Slack(messages) => messages,
        };
        let name = alert.group_id.as_ref().or(alert.topic.as_ref()).unwrap_or(&alert.cluster);
        let name =
            String::from_iter(name.chars().take(40)).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let (sort, mut heard) = (sort_of(alert), Vec::new());
        for message in messages.iter().filter(|message| message.text.contains(&name)) {
            let sorts = message.sorts.iter().filter(|one| one.1 == sort);
            heard.extend(sorts.map(|(is_firing, ..)| Heard { at: message.at, is_firing: *is_firing }));
        }
        heard
    }
}

/// Such as "page stalled".
pub fn sort_of(alert: &Alert) -> String {
    format!("{} {}", alert.severity, alert.alert)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl SlackMessage {
    fn read(at: Millis, body: &Value) -> Result<Self, &'static str> {
        let blocks = body["blocks"].as_array().ok_or("a message without blocks")?;
        let plain = blocks.iter().filter(|block| block["text"]["type"] == "plain_text");
        let sections: Vec<&str> = plain.map(|block| text(&block["text"]["text"])).collect();
        if blocks.len() > SLACK_MOST_BLOCKS || sections.iter().any(|one| one.chars().count() > SLACK_LONGEST_TEXT) {
            return Err("a message that is too long for Slack");
        } else if sections.iter().chain([&text(&body["text"])]).any(|one| one.contains('<')) {
            return Err("a name that Slack would take for a link or a mention");
        }
        // "FIRING page stalled: group …", or "FIRING page stalled (2 alerts), Resolved (lapsed) ticket …: cluster …".
        let (headline, _) = text(&body["text"]).split_once(": ").ok_or("a message without a headline")?;
        let sort = |news: &str| {
            let counted = news.strip_suffix(')').and_then(|news| news.rsplit_once(" ("));
            let (what, count) = counted.unwrap_or((news, "1"));
            let count = String::from_iter(count.chars().filter(char::is_ascii_digit)).parse().ok()?;
            let sort = what.strip_prefix("FIRING ").or_else(|| Some(what.split_once(") ")?.1))?;
            Some((what.starts_with("FIRING"), sort.into(), count))
        };
        let sorts = headline.split(", ").map(sort).collect::<Option<_>>().ok_or("a headline that can't be read")?;
        Ok(Self { at, sorts, text: sections.join("\n") })
    }

    pub fn count(&self, is_firing: bool, sort: &str) -> usize {
        self.sorts.iter().filter(|one| one.0 == is_firing && one.1 == sort).map(|one| one.2).sum()
    }

    pub fn is_digest(&self) -> bool {
        self.sorts.iter().any(|one| one.2 > 1)
    }
}
