//! The `window` and `summary` objects of an audit.

use kvouch_core::Timestamp;
use kvouch_core::audit::pipeline::{Hop, Pipeline, Stage};
use kvouch_core::audit::{ClientReport, Latency, ReceiptCounts, Report, cannot_know, notes};
use kvouch_core::finding::Verdict;
use schemars::JsonSchema;
use serde::Serialize;

use crate::diff::json::CountsJson;
use kvouch_engine::json::{GapJson, not_covered, rounded};

/// A stage's windows, oldest first, each once for each group.
pub fn windows(Stage { cluster, topic, report, .. }: &Stage) -> impl Iterator<Item = WindowJson<'_>> {
    let of_groups = report.groups.values().flat_map(|group| group.windows.keys());
    let starts: std::collections::BTreeSet<Timestamp> = report.windows.keys().chain(of_groups).copied().collect();
    starts.into_iter().flat_map(move |start| {
        let log = report.windows.get(&start).cloned().unwrap_or_default();
        let groups = report.groups.iter().map(Some).chain(report.groups.is_empty().then_some(None));
        groups.map(move |group| {
            let own = group.and_then(|(_, group)| group.windows.get(&start));
            WindowJson {
                r#type: "window",
                cluster,
                topic,
                start,
                group_id: group.map(|(id, _)| &**id),
                logged: log.logged,
                aborted: log.aborted,
                produced: log.produced,
                consumed: own.and_then(|own| own.0),
                latency: own.and_then(|own| LatencyJson::new(&own.1)),
                produce_latency: LatencyJson::new(&log.latency),
            }
        })
    })
}

pub fn audit_verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Holds => "delivered",
        Verdict::Inconclusive => "inconclusive",
        Verdict::Violated => "violated",
    }
}

/// The records that were stamped in one span of time, for one group.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AuditWindow")]
pub struct WindowJson<'a> {
    pub r#type: &'static str,
    pub cluster: &'a str,
    pub topic: &'a str,
    /// When the window begins.
    pub start: Timestamp,
    pub group_id: Option<&'a str>,
    /// The log's committed records.
    pub logged: u64,
    /// The log's aborted records.
    pub aborted: u64,
    /// Acknowledgements, without those of aborted records. Null where no receipt has any.
    pub produced: Option<u64>,
    /// Deliveries, counted in the same way.
    pub consumed: Option<u64>,
    /// From the records' timestamps to their delivery.
    pub latency: Option<LatencyJson>,
    /// From the records' timestamps to their acknowledgement.
    pub produce_latency: Option<LatencyJson>,
}

/// The time from records' timestamps to their delivery or acknowledgement.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Latency")]
pub struct LatencyJson {
    /// The mean.
    mean_seconds: f64,
    /// The median. Percentiles are up to 12.5% too high.
    p50_seconds: f64,
    /// The 90th percentile.
    p90_seconds: f64,
    /// The 99th percentile.
    p99_seconds: f64,
    /// The greatest.
    max_seconds: f64,
    /// The least.
    min_seconds: f64,
    /// How many records seem to have arrived before their timestamps.
    negative: u64,
}

impl LatencyJson {
    pub fn new(latency: &Latency) -> Option<Self> {
        Some(Self {
            mean_seconds: rounded(latency.mean_seconds()?),
            p50_seconds: latency.percentile_seconds(0.5)?,
            p90_seconds: latency.percentile_seconds(0.9)?,
            p99_seconds: latency.percentile_seconds(0.99)?,
            max_seconds: latency.greatest_seconds()?,
            min_seconds: latency.least_seconds()?,
            negative: latency.negative(),
        })
    }
}

/// An audit's result. The verdict and the findings cover the whole pipeline; the other counts are of the named topic.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AuditSummary")]
pub struct SummaryJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    topic: &'a str,
    /// `delivered`, `violated` or `inconclusive`.
    verdict: &'static str,
    not_covered: Vec<GapJson>,
    #[serde(flatten)]
    counts: CountsJson,
    /// The log's committed records in the period.
    logged: u64,
    /// Its aborted records.
    aborted: u64,
    /// Transaction markers, in all that was read.
    markers: u64,
    /// Offsets that compaction has removed, in all that was read.
    holes: u64,
    /// Acknowledgements. Null where no producer sends receipts.
    produced: Option<u64>,
    /// Deliveries. Null where no consumer sends receipts.
    consumed: Option<u64>,
    /// Records that no producer claims.
    unattributed: u64,
    /// Records among `logged` that a recovery's replay has written.
    replayed: u64,
    /// Whether every entry of every receipt had a checksum of values.
    content_checked: bool,
    /// Whether some latency was negative.
    clock_skew: bool,
    /// The names of the hops whose verdict is `violated`.
    at_fault: Vec<&'a str>,
    hops: Vec<HopJson<'a>>,
    groups: Vec<GroupJson<'a>>,
    clients: Vec<ClientJson<'a>>,
    receipts: ReceiptsJson,
    /// Why evidence is missing.
    problems: Vec<&'a str>,
    /// Remarks that do not change the verdict.
    notes: Vec<&'a str>,
    /// The details of `not_covered`.
    cannot_know: Vec<&'a str>,
}

/// One step of a pipeline.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Hop")]
struct HopJson<'a> {
    /// Such as `produce:main/orders`, `mirror:standby/main.orders` or `consume:standby/main.orders/billing`.
    name: &'a str,
    /// `produce`, `mirror` or `consume`.
    kind: &'static str,
    cluster: &'a str,
    topic: &'a str,
    group_id: Option<&'a str>,
    /// `delivered`, `violated` or `inconclusive`.
    verdict: &'static str,
    not_covered: Vec<GapJson>,
    /// How many have made this hop.
    records: Option<u64>,
    /// The mean latency at its end, less that of the hop before.
    mean_seconds: Option<f64>,
    latency: Option<LatencyJson>,
    #[serde(flatten)]
    counts: CountsJson,
}

/// What one group has received.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AuditGroup")]
struct GroupJson<'a> {
    cluster: &'a str,
    topic: &'a str,
    group_id: &'a str,
    /// Deliveries.
    consumed: Option<u64>,
    latency: Option<LatencyJson>,
    #[serde(flatten)]
    counts: CountsJson,
}

/// One session of a client that sends receipts.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AuditClient")]
struct ClientJson<'a> {
    cluster: &'a str,
    topic: &'a str,
    /// `producer` or `consumer`.
    role: &'static str,
    /// Its `client.id`.
    client_id: &'a str,
    group_id: Option<&'a str>,
    /// How many it has sent or received.
    records: u64,
    latency: Option<LatencyJson>,
    /// Whether it has sent its last receipt.
    closed: bool,
    /// Receipts whose numbers are missing from the topic.
    missing_receipts: u64,
    /// Receipts that it could not send.
    dropped_receipts: u64,
    /// Records that it has only counted.
    unrecorded: u64,
    /// Sends that failed, and may or may not be in the log.
    in_doubt: u64,
    /// Sends that got no offset, as with `acks=0`.
    without_offset: u64,
}

/// The records of the whole receipts topic.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Receipts")]
pub struct ReceiptsJson {
    /// All that were read.
    read: u64,
    /// Receipts that came twice.
    repeated: u64,
    /// Records that are no receipt.
    garbage: u64,
}

impl From<ReceiptCounts> for ReceiptsJson {
    fn from(ReceiptCounts { read, repeated, garbage }: ReceiptCounts) -> Self {
        Self { read, repeated, garbage }
    }
}

pub fn is_content_checked(pipeline: &Pipeline) -> bool {
    let mut with_clients = pipeline.stages.iter().filter(|stage| !stage.report.clients.is_empty()).peekable();
    with_clients.peek().is_some() && with_clients.all(|stage| stage.report.content_checked)
}

impl<'a> SummaryJson<'a> {
    /// `asked` is the stage that was named.
    pub fn new(pipeline: &'a Pipeline, asked: usize) -> Self {
        let (Stage { cluster, topic, report, .. }, stages) = (&pipeline.stages[asked], &pipeline.stages);
        let groups = stages.iter().flat_map(|stage| {
            stage.report.groups.iter().map(|(id, group)| GroupJson {
                cluster: &stage.cluster,
                topic: &stage.topic,
                group_id: id,
                consumed: group.consumed(),
                latency: LatencyJson::new(&group.latency),
                counts: (&group.counts).into(),
            })
        });
        let clients =
            stages.iter().flat_map(|stage| stage.report.clients.values().map(|one| ClientJson::new(stage, one)));
        let mut clients: Vec<ClientJson<'a>> = clients.collect();
        clients.sort_by_key(|client| (client.group_id, client.client_id));
        let hop = |hop: &'a Hop| HopJson {
            name: &hop.name,
            kind: hop.kind.name(),
            cluster: &stages[hop.stage].cluster,
            topic: &stages[hop.stage].topic,
            group_id: hop.group_id.as_deref(),
            verdict: audit_verdict(hop.verdict),
            not_covered: not_covered(&hop.not_covered),
            records: hop.records,
            mean_seconds: hop.own_seconds.map(rounded),
            latency: hop.latency.as_ref().and_then(LatencyJson::new),
            counts: (&hop.counts).into(),
        };
        Self {
            r#type: "summary",
            cluster,
            topic,
            verdict: audit_verdict(pipeline.verdict),
            not_covered: not_covered(&pipeline.not_covered),
            counts: (&pipeline.counts).into(),
            logged: report.scanned.records,
            aborted: report.scanned.aborted,
            markers: report.scanned.markers,
            holes: report.scanned.holes,
            produced: report.produced(),
            consumed: report.groups.values().filter_map(|group| group.consumed()).reduce(u64::saturating_add),
            unattributed: report.unattributed,
            replayed: report.replayed,
            content_checked: is_content_checked(pipeline),
            clock_skew: stages.iter().map(|stage| &stage.report).any(Report::has_clock_skew),
            at_fault: pipeline
                .hops
                .iter()
                .filter(|hop| hop.verdict == Verdict::Violated)
                .map(|hop| &*hop.name)
                .collect(),
            hops: pipeline.hops.iter().map(hop).collect(),
            groups: groups.collect(),
            clients,
            receipts: report.receipts.into(),
            problems: pipeline.coverage.problems().collect(),
            notes: notes(&pipeline.notes, &pipeline.coverage),
            cannot_know: cannot_know(&pipeline.coverage),
        }
    }
}

impl<'a> ClientJson<'a> {
    fn new(stage: &'a Stage, client: &'a ClientReport) -> Self {
        Self {
            cluster: &stage.cluster,
            topic: &stage.topic,
            role: client.role.name(),
            client_id: &client.client_id,
            group_id: client.group_id.as_deref(),
            records: client.records,
            latency: LatencyJson::new(&client.latency),
            closed: client.closed,
            missing_receipts: client.missing_receipts,
            dropped_receipts: client.dropped_receipts,
            unrecorded: client.unrecorded,
            in_doubt: client.in_doubt,
            without_offset: client.without_offset,
        }
    }
}
