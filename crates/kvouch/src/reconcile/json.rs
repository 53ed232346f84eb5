//! The objects that `kvouch reconcile` prints.

use std::collections::BTreeMap;

use kvouch_core::reconcile::{Cause, Kind, Position};
use kvouch_engine::json::GapJson;
use kvouch_engine::reconcile::topic::Finding;
use schemars::JsonSchema;
use serde::Serialize;

pub const CSV_COLUMNS: [&str; 16] = [
    "cluster",
    "kind",
    "topic",
    "partition",
    "from",
    "to",
    "count",
    "key_hash",
    "columns",
    "cause",
    "reason",
    "expected",
    "actual",
    "check",
    "group_id",
    "exception",
];

/// A key whose row is wrong.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RowFinding")]
pub struct FindingJson<'a> {
    r#type: &'static str,
    cluster: Option<&'a str>,
    /// Its name in the config.
    check: Option<&'a str>,
    group_id: Option<&'a str>,
    /// `missing`, `stale`, `different`, `unexpected` or `repeated`; or `returned`, by a query that must return nothing.
    kind: &'static str,
    topic: Option<&'a str>,
    partition: Option<i32>,
    /// The offset of the record that would mend the row, which may be a tombstone. Null where there is none.
    from: Option<u64>,
    /// The same.
    to: Option<u64>,
    /// How many rows are missing or surplus. It is more than 1 only for repeats, and in a table without a key.
    count: u64,
    /// The keyed hash of the row's key.
    key_hash: String,
    /// Those that differ.
    columns: Vec<String>,
    /// `aborted`, `filtered`, `replayed`, `not_deleted`, `soft_deleted`, `collation`, `rounded`, `truncated`, `leading_zeros`, `absent`, `null`,
    /// `dead_lettered`, `placeholder` or `not_captured`.
    cause: Option<&'static str>,
    /// For `dead_lettered`: the class of the connector's exception.
    exception: Option<String>,
    reason: String,
    /// In the columns that are revealed: the values of the key's last record before the commit.
    expected: Option<BTreeMap<String, Option<String>>>,
    /// The row's values in those.
    actual: Option<BTreeMap<String, Option<String>>>,
}

pub fn position((partition, offset): Position) -> String {
    format!("{partition}:{offset}")
}

pub fn reason(finding: &Finding) -> String {
    let (columns, held) = (finding.columns.join(", "), finding.held.map(position).unwrap_or_default());
    let record = finding.record.map(position).unwrap_or_default();
    match (finding.kind, finding.cause) {
        (Kind::Missing, Some(Cause::NotCaptured)) if held.is_empty() => {
            "the table has a row, and the topic no record of it".into()
        }
        (Kind::Missing, Some(Cause::NotCaptured)) => format!("the table has a row that the record {held} deletes"),
        (Kind::Unexpected, Some(Cause::NotCaptured)) => {
            format!("the table has no row, and no delete follows the record {held}")
        }
        (Kind::Different, Some(Cause::NotCaptured)) => {
            format!("{columns}: the row is not as its last record, {held}")
        }
        (_, Some(Cause::DeadLettered)) => {
            format!(
                "the record is in the dead-letter topic, after {}",
                finding.exception.as_deref().unwrap_or_default()
            )
        }
        (_, Some(Cause::Placeholder)) => {
            format!("{columns}: the row has Debezium's placeholder for an unchanged value")
        }
        (Kind::Stale, Some(Cause::Replayed)) => {
            format!("the table has a replay's copy of an earlier record: {held}, not {record}")
        }
        (Kind::Stale, _) => format!("the table has an earlier record: {held}, not {record}"),
        (_, Some(Cause::Aborted)) => format!("the row is from the aborted record {held}"),
        (_, Some(Cause::Filtered)) => "the row is for a record that the filter leaves out".into(),
        (_, Some(Cause::Collation)) => "the collation of the key takes it for another key".into(),
        (_, Some(Cause::NotDeleted)) => "its last record should have deleted the row".into(),
        (_, Some(Cause::SoftDeleted)) => "the row is marked as deleted".into(),
        (_, Some(Cause::Rounded)) => format!("{columns}: the column's type can't hold the number"),
        (_, Some(Cause::Truncated)) => format!("{columns}: the column's type has cut off a part of the value"),
        (_, Some(Cause::LeadingZeros)) => {
            format!("{columns}: the column holds numbers, and has lost a leading zero or plus sign")
        }
        (_, Some(Cause::Absent)) => format!("{columns}: the record lacks the field, and the row has a value"),
        (_, Some(Cause::Null)) => format!("{columns}: the record has null, and the row has a value"),
        (Kind::Missing, _) => "no row".into(),
        (Kind::Unexpected, _) => "a row that nothing accounts for".into(),
        (Kind::Repeated, _) => "more rows than there should be".into(),
        (Kind::Returned, _) => "the query returns it".into(),
        (Kind::Different, _) if columns.is_empty() => "the row has kept a value from an earlier record".into(),
        (Kind::Different, _) => columns,
    }
}

impl<'a> FindingJson<'a> {
    pub fn new([cluster, check, topic, group_id]: [Option<&'a str>; 4], finding: Finding) -> Self {
        let (reason, offset) = (reason(&finding), finding.record.map(|(_, offset)| offset.get()));
        let Finding { kind, record, key_hash, cause, exception, count, columns, expected, actual, .. } = finding;
        let [expected, actual] = [expected, actual].map(|values| values.filter(|values| !values.is_empty()));
        Self {
            r#type: "finding",
            cluster,
            check,
            group_id,
            kind: kind.name(),
            topic,
            partition: record.map(|(partition, _)| partition),
            from: offset,
            to: offset,
            count,
            key_hash,
            columns,
            cause: cause.map(Cause::name),
            exception,
            reason,
            expected,
            actual,
        }
    }
}

/// The result of a check. What only a topic has is null for the other kinds.
#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "ReconcileSummary")]
pub struct SummaryJson<'a> {
    pub r#type: &'static str,
    pub cluster: Option<&'a str>,
    /// Its name in the config.
    pub check: Option<&'a str>,
    pub topic: Option<&'a str>,
    pub group_id: Option<&'a str>,
    /// With its schema.
    pub table: Option<&'a str>,
    /// `equal`, `different` or `inconclusive`.
    pub verdict: &'static str,
    pub not_covered: Vec<GapJson>,
    /// All that were looked at, on either side. Null for a query without `coverage`.
    pub keys: Option<u64>,
    /// Keys whose rows are right, or rightly gone.
    pub matching: Option<u64>,
    /// Rows that the table lacks.
    pub missing: u64,
    /// Rows that hold an earlier record of their key.
    pub stale: u64,
    /// Rows that hold none of their key's records.
    pub different: u64,
    /// Rows that should not be there.
    pub unexpected: u64,
    /// Surplus rows of a key.
    pub repeated: u64,
    /// Rows of a query that must return nothing.
    pub returned: u64,
    /// Keys that are right so far, and whose last records the consumer has yet to apply.
    pub pending: u64,
    /// Keys that could not be judged.
    pub unknown: u64,
    /// The committed records that were read.
    pub records: Option<u64>,
    /// The rows that were read.
    pub rows: Option<u64>,
    /// `latest`, `append` or `multiset`.
    pub mode: Option<&'static str>,
    /// The key's columns.
    pub key: Vec<&'a str>,
    /// By column that was compared: where the records have it.
    pub mapping: BTreeMap<&'a str, String>,
    /// How long it took.
    pub seconds: f64,
}
