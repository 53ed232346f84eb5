//! What all the objects share.

use kvouch_core::Timestamp;
use kvouch_core::alert::Subject;
use kvouch_store::{TrailEntry, TrailKind};
use serde::Serialize;

/// More digits would only be noise.
pub fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

/// These objects hold no map with other keys than text, which is all that can make this fail.
pub fn to_text(object: &impl Serialize) -> String {
    serde_json::to_string(object).unwrap_or_default()
}

pub fn trail_entry(id: String, at: Timestamp, kind: TrailKind, subject: &Subject, json: String) -> TrailEntry {
    let (group_id, topic) = (subject.group_id.as_deref().map(String::from), subject.topic.as_deref().map(String::from));
    TrailEntry { id, at, kind, group_id, topic, json }
}
