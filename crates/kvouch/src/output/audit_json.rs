//! The `window`, `finding` and `summary` objects of an audit. A finding's fields are also the columns of the CSV.

use kvouch_core::Timestamp;
use kvouch_core::audit::{ClientReport, Finding, Latency, Report};
use kvouch_core::finding::{Kind, Verdict, Weights};
use serde::Serialize;

use super::diff_json::CountsJson;

pub struct Audited<'a> {
    pub cluster: &'a str,
    pub topic: &'a str,
    pub report: &'a Report,
    pub weights: &'a Weights,
}

impl<'a> Audited<'a> {
    pub(super) fn verdict(&self) -> Verdict {
        let hides_a_fault = self.weights.deny.contains(&Kind::Redelivered) && self.report.may_hide_redeliveries();
        self.weights.verdict(&self.report.counts, hides_a_fault || !self.report.problems.is_empty())
    }

    /// In the order of time.
    pub(super) fn windows(&self) -> impl Iterator<Item = WindowJson<'a>> {
        let Self { cluster, topic, report, .. } = *self;
        let of_groups = report.groups.values().flat_map(|group| group.windows.keys());
        let starts: std::collections::BTreeSet<Timestamp> = report.windows.keys().chain(of_groups).copied().collect();
        starts.into_iter().flat_map(move |start| {
            let log = report.windows.get(&start).copied().unwrap_or_default();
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
                }
            })
        })
    }
}

pub(super) fn audit_verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Holds => "delivered",
        Verdict::Inconclusive => "inconclusive",
        Verdict::Violated => "violated",
    }
}

#[derive(Serialize)]
pub(super) struct WindowJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    topic: &'a str,
    start: Timestamp,
    group_id: Option<&'a str>,
    logged: u64,
    aborted: u64,
    produced: Option<u64>,
    consumed: Option<u64>,
    latency: Option<LatencyJson>,
}

#[derive(Serialize)]
struct LatencyJson {
    p50_seconds: f64,
    p90_seconds: f64,
    p99_seconds: f64,
    max_seconds: f64,
    min_seconds: f64,
    negative: u64,
}

impl LatencyJson {
    fn new(latency: &Latency) -> Option<Self> {
        Some(Self {
            p50_seconds: latency.percentile_seconds(0.5)?,
            p90_seconds: latency.percentile_seconds(0.9)?,
            p99_seconds: latency.percentile_seconds(0.99)?,
            max_seconds: latency.greatest_seconds()?,
            min_seconds: latency.least_seconds()?,
            negative: latency.negative(),
        })
    }
}

#[derive(Serialize)]
pub(super) struct FindingJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    kind: &'static str,
    topic: &'a str,
    partition: i32,
    from: u64,
    to: u64,
    count: u64,
    upper_bound: bool,
    group_id: Option<kvouch_core::Text>,
    client_id: Option<kvouch_core::Text>,
    cause: Option<&'static str>,
    reason: String,
    latency_seconds: Option<f64>,
}

impl<'a> FindingJson<'a> {
    pub fn new(audited: &Audited<'a>, finding: Finding) -> Self {
        Self {
            r#type: "finding",
            cluster: audited.cluster,
            kind: finding.kind.name(),
            topic: audited.topic,
            partition: finding.range.partition,
            from: finding.range.from.get(),
            to: finding.range.to.get(),
            count: finding.count,
            upper_bound: finding.upper_bound,
            cause: finding.cause.map(|cause| cause.words().0),
            reason: finding.reason(),
            latency_seconds: finding.latency_millis.map(|millis| millis as f64 / 1000.0),
            group_id: finding.group_id,
            client_id: finding.client_id,
        }
    }
}

#[derive(Serialize)]
pub(super) struct SummaryJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    topic: &'a str,
    verdict: &'static str,
    #[serde(flatten)]
    counts: CountsJson,
    logged: u64,
    aborted: u64,
    markers: u64,
    holes: u64,
    produced: Option<u64>,
    consumed: Option<u64>,
    unattributed: u64,
    content_checked: bool,
    clock_skew: bool,
    groups: Vec<GroupJson<'a>>,
    clients: Vec<ClientJson<'a>>,
    receipts: ReceiptsJson,
    problems: &'a [String],
    notes: &'a [String],
    cannot_know: &'a [&'static str],
}

#[derive(Serialize)]
struct GroupJson<'a> {
    group_id: &'a str,
    consumed: Option<u64>,
    latency: Option<LatencyJson>,
    #[serde(flatten)]
    counts: CountsJson,
}

#[derive(Serialize)]
struct ClientJson<'a> {
    role: &'static str,
    client_id: &'a str,
    group_id: Option<&'a str>,
    records: u64,
    latency: Option<LatencyJson>,
    closed: bool,
    missing_receipts: u64,
    dropped_receipts: u64,
    unrecorded: u64,
    in_doubt: u64,
    without_offset: u64,
}

#[derive(Serialize)]
struct ReceiptsJson {
    read: u64,
    repeated: u64,
    garbage: u64,
}

impl<'a> SummaryJson<'a> {
    pub fn new(audited: &Audited<'a>) -> Self {
        let report = audited.report;
        let groups = report.groups.iter().map(|(id, group)| GroupJson {
            group_id: id,
            consumed: group.consumed(),
            latency: LatencyJson::new(&group.latency),
            counts: (&group.counts).into(),
        });
        let mut clients: Vec<ClientJson<'a>> = report.clients.values().map(ClientJson::new).collect();
        clients.sort_by_key(|client| (client.group_id, client.client_id));
        Self {
            r#type: "summary",
            cluster: audited.cluster,
            topic: audited.topic,
            verdict: audit_verdict(audited.verdict()),
            counts: (&report.counts).into(),
            logged: report.census.records,
            aborted: report.census.aborted,
            markers: report.census.markers,
            holes: report.census.holes,
            produced: report.produced(),
            consumed: report.groups.values().filter_map(|group| group.consumed()).reduce(u64::saturating_add),
            unattributed: report.unattributed,
            content_checked: report.content_checked,
            clock_skew: report.has_clock_skew(),
            groups: groups.collect(),
            clients,
            receipts: ReceiptsJson {
                read: report.receipts.read,
                repeated: report.receipts.repeated,
                garbage: report.receipts.garbage,
            },
            problems: &report.problems,
            notes: &report.notes,
            cannot_know: &report.cannot_know,
        }
    }
}

impl<'a> ClientJson<'a> {
    fn new(client: &'a ClientReport) -> Self {
        Self {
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
