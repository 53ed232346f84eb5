//! The `audit` and `window` objects of a server.

use kvouch_core::audit::cannot_know;
use kvouch_core::audit::continuous::{ClientSummary, Overview, WindowReport};
use kvouch_core::coverage::What;
use kvouch_core::finding::Verdict;
use kvouch_core::{Offset, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::json::{LatencyJson, ReceiptsJson, WindowJson, audit_verdict};
use crate::diff::json::CountsJson;
use kvouch_engine::json::{AuditFinding, GapJson, not_covered};

/// The continuous audit of a topic. Its counts are as in an audit's summary.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Audit")]
pub struct AuditJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    topic: &'a str,
    observed_at: Timestamp,
    /// The verdict on all records since the counts began.
    verdict: &'static str,
    reason: String,
    not_covered: Vec<GapJson>,
    /// The details of the gaps that lie outside what receipts can show.
    cannot_know: Vec<String>,
    /// Why the audit itself can't see all that it should; null where it can.
    problem: Option<&'a str>,
    /// When the counts began.
    since: Timestamp,
    /// All that was stable in the log by then has been read.
    audited_until: Option<Timestamp>,
    /// The verdict on the hop from the producers to the log alone.
    producers_verdict: &'static str,
    /// The log's committed records.
    logged: Option<u64>,
    /// The log's aborted records.
    aborted: Option<u64>,
    /// Acknowledgements.
    produced: Option<u64>,
    /// Records that no producer claims.
    unattributed: Option<u64>,
    /// From the records' timestamps to their acknowledgement.
    produce_latency: Option<LatencyJson>,
    totals: CountsJson,
    groups: Vec<AuditedGroup<'a>>,
    /// For the producers and each group: the first findings that a receipt may yet correct, and the latest final ones.
    findings: Vec<AuditFinding<'a>>,
    receipts: ReceiptsJson,
    /// The groups that are left out.
    notes: Vec<String>,
}

/// One group of a continuous audit.
#[derive(Serialize, JsonSchema)]
struct AuditedGroup<'a> {
    group_id: &'a str,
    /// `delivered`, `violated` or `inconclusive`.
    verdict: &'static str,
    not_covered: Vec<GapJson>,
    /// The first offset that is audited on each partition.
    begins_at: Vec<BeginningJson>,
    /// Deliveries.
    consumed: Option<u64>,
    /// Offsets beyond those that are counted as pending, which the group has not reached either.
    unread_offsets: u64,
    latency: Option<LatencyJson>,
    totals: CountsJson,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Beginning")]
struct BeginningJson {
    partition: usize,
    /// The first that is audited.
    offset: u64,
}

impl<'a> AuditJson<'a> {
    pub fn new(cluster: &'a str, topic: &'a str, overview: &'a Overview) -> Self {
        let log = overview.log().map(|client| &client.tally).filter(|_| overview.audited_until.is_some());
        let group = |client: &'a ClientSummary| {
            let (verdict, coverage) = overview.verdict_of(client);
            let beginning = |&(partition, offset): &(usize, Offset)| BeginningJson { partition, offset: offset.get() };
            Some(AuditedGroup {
                group_id: client.group_id.as_deref()?,
                verdict: audit_verdict(verdict),
                not_covered: not_covered(&coverage),
                begins_at: client.begins_at.iter().map(beginning).collect(),
                consumed: client.tally.reported,
                unread_offsets: client.unread,
                latency: LatencyJson::new(&client.tally.latency),
                totals: (&client.tally.counts).into(),
            })
        };
        let coverage = overview.not_covered();
        let findings = overview.clients.iter().flat_map(|client| &client.findings);
        Self {
            r#type: "audit",
            cluster,
            topic,
            observed_at: overview.observed_at,
            verdict: audit_verdict(overview.verdict()),
            reason: overview.reason(),
            not_covered: not_covered(&coverage),
            cannot_know: cannot_know(&coverage).into_iter().map(String::from).collect(),
            problem: overview.problem.as_deref(),
            since: overview.since,
            audited_until: overview.audited_until,
            producers_verdict: audit_verdict(
                overview.log().map_or(Verdict::Inconclusive, |client| overview.verdict_of(client).0),
            ),
            logged: log.map(|log| log.logged),
            aborted: log.map(|log| log.aborted),
            produced: log.and_then(|log| log.reported),
            unattributed: log.map(|log| log.unclaimed),
            produce_latency: log.and_then(|log| LatencyJson::new(&log.latency)),
            totals: (&overview.counts()).into(),
            groups: overview.clients.iter().filter_map(group).collect(),
            findings: findings.map(|finding| AuditFinding::new(cluster, topic, finding)).collect(),
            receipts: overview.receipts.into(),
            notes: coverage
                .gaps()
                .iter()
                .filter(|gap| gap.what == What::Groups && gap.blocks_pass)
                .map(|gap| gap.detail.to_string())
                .collect(),
        }
    }
}

/// A window of a continuous audit.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Window")]
pub struct StoredWindowJson<'a> {
    #[serde(flatten)]
    window: WindowJson<'a>,
    /// Null for the one window, which starts in 1970, of all records whose timestamps are out of range.
    end: Option<Timestamp>,
    /// It is `inconclusive` until `audited_until` has passed its end.
    verdict: &'static str,
    not_covered: Vec<GapJson>,
    /// Covers the producers and this group.
    #[serde(flatten)]
    counts: CountsJson,
}

impl<'a> StoredWindowJson<'a> {
    pub fn new(cluster: &'a str, topic: &'a str, report: &'a WindowReport) -> Self {
        let own = report.group.as_ref().map(|(_, tally)| tally);
        let window = WindowJson {
            r#type: "window",
            cluster,
            topic,
            start: report.start,
            group_id: report.group.as_ref().map(|(id, _)| &**id),
            logged: report.log.logged,
            aborted: report.log.aborted,
            produced: report.log.reported,
            consumed: own.and_then(|own| own.reported),
            latency: own.and_then(|own| LatencyJson::new(&own.latency)),
            produce_latency: LatencyJson::new(&report.log.latency),
        };
        Self {
            window,
            end: report.end,
            verdict: audit_verdict(report.verdict),
            not_covered: not_covered(&report.not_covered),
            counts: (&report.counts).into(),
        }
    }
}
