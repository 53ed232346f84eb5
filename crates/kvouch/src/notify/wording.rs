//! The JSON that a server stores and sends.

use kvouch_engine::runtime::Wording;
use serde::Serialize;

use crate::alert::json::AlertJson;
use crate::audit::finding::AuditFinding;
use crate::diff::finding::FindingJson;
use crate::lag::event_json::EventJson;
use crate::lag::json::LagJson;

pub const WORDING: Wording = Wording {
    lag: |cluster, report| text(&LagJson::without_partitions(cluster, report)),
    alert: |cluster, alert, page_url| text(&AlertJson::new(Some(cluster), alert).linked(page_url)),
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
