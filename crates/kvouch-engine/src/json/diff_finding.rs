//! The `finding` object of a comparison. Its fields are also the columns of the CSV.

use kvouch_core::Timestamp;
use kvouch_core::diff::Finding;
use kvouch_core::finding::Kind;
use schemars::JsonSchema;
use serde::Serialize;

use crate::diff::MirrorNames;

/// None for a source topic that has no copy on the target.
pub fn target_topic(names: &MirrorNames) -> Option<&str> {
    Some(&*names.topics.target).filter(|name| !name.is_empty())
}

/// Records in which a topic and its copy differ.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Finding")]
pub struct FindingJson<'a> {
    r#type: &'static str,
    /// That of `side`, as are the topic and the offsets.
    cluster: &'a str,
    /// Such as `missing` or `duplicated`.
    kind: &'static str,
    /// `source` or `target`.
    side: &'static str,
    topic: &'a str,
    partition: i32,
    from: u64,
    to: u64,
    count: u64,
    /// More about the kind, such as `stalled`.
    cause: Option<&'static str>,
    reason: String,
    /// That of the first record; null where it was not read.
    first_timestamp: Option<Timestamp>,
    /// Its size, unpacked.
    first_size_bytes: Option<u32>,
    group_id: Option<&'a str>,
    /// The topic that is copied.
    source_topic: &'a str,
    /// Its copy.
    target_topic: Option<&'a str>,
    /// When a server found it.
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<Timestamp>,
}

impl<'a> FindingJson<'a> {
    pub fn new(names: &'a MirrorNames, finding: &Finding, group: Option<&'a str>, at: Option<Timestamp>) -> Self {
        Self {
            r#type: "finding",
            cluster: &names.clusters[finding.side],
            kind: finding.kind.name(),
            side: finding.side.name(),
            topic: &names.topics[finding.side],
            partition: finding.range.partition,
            from: finding.range.from.get(),
            to: finding.range.to.get(),
            count: finding.count,
            cause: finding.cause.map(|cause| cause.name()),
            reason: finding.reason(),
            first_timestamp: finding.first_at,
            first_size_bytes: finding.first_bytes,
            group_id: group.filter(|_| matches!(finding.kind, Kind::Skipped | Kind::Redelivered)),
            source_topic: &names.topics.source,
            target_topic: target_topic(names),
            at,
        }
    }
}
