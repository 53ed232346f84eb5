//! The `finding` object of an audit. Its fields are also the columns of the CSV.

use kvouch_core::audit::Finding;
use kvouch_core::audit::pipeline::Stage;
use kvouch_core::diff::{self, Side};
use kvouch_core::finding::Kind;
use kvouch_core::{OffsetRange, Text, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

/// Records that were not delivered once and on time.
#[derive(Clone, Serialize, JsonSchema)]
pub struct AuditFinding<'a> {
    r#type: &'static str,
    cluster: &'a str,
    /// Such as `lost` or `skipped`.
    kind: &'static str,
    topic: &'a str,
    partition: i32,
    from: u64,
    to: u64,
    pub count: u64,
    /// Whether fewer records than `count` may be at fault.
    pub upper_bound: bool,
    pub group_id: Option<Text>,
    /// The client that is responsible, where that is known.
    pub client_id: Option<Text>,
    /// More about the kind, such as `commit_moved`.
    pub cause: Option<&'static str>,
    pub reason: String,
    /// For `late`, the greatest.
    latency_seconds: Option<f64>,
    /// The name of the hop at fault. A server leaves it null.
    pub hop: Option<&'a str>,
    /// When a server found it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    #[serde(skip)]
    pub what: (Kind, OffsetRange),
}

impl<'a> AuditFinding<'a> {
    pub fn new(cluster: &'a str, topic: &'a str, finding: &Finding) -> Self {
        Self {
            upper_bound: finding.upper_bound,
            cause: finding.cause.map(|cause| cause.words().0),
            latency_seconds: finding.latency_millis.map(|millis| millis as f64 / 1000.0),
            group_id: finding.group_id.clone(),
            client_id: finding.client_id.clone(),
            ..Self::plain(cluster, topic, (finding.kind, finding.range), finding.count, finding.reason())
        }
    }

    pub fn found_at(self, at: Timestamp) -> Self {
        Self { at: Some(at), ..self }
    }

    /// The offsets are those of the source or of the target, which its cluster and topic name.
    pub fn of_copy([source, target]: [&'a Stage; 2], finding: &diff::Finding) -> Self {
        let Stage { cluster, topic, .. } = if finding.side == Side::Source { source } else { target };
        let plain = Self::plain(cluster, topic, (finding.kind, finding.range), finding.count, finding.reason());
        Self { cause: finding.cause.map(|cause| cause.name()), ..plain }
    }

    fn plain(
        cluster: &'a str,
        topic: &'a str,
        what @ (kind, range): (Kind, OffsetRange),
        count: u64,
        reason: String,
    ) -> Self {
        Self {
            r#type: "finding",
            cluster,
            kind: kind.name(),
            topic,
            partition: range.partition,
            from: range.from.get(),
            to: range.to.get(),
            count,
            upper_bound: false,
            group_id: None,
            client_id: None,
            cause: None,
            reason,
            latency_seconds: None,
            hop: None,
            at: None,
            what,
        }
    }
}
