//! The `summary` and `mirror` objects.

use kvouch_core::coverage::{Coverage, What};
use kvouch_core::diff::{MirrorReport, Position, Sides};
use kvouch_core::finding::{Counts, Kind, OffsetCounts, Verdict};
use kvouch_core::{Offset, Timestamp};
use kvouch_engine::diff::MirrorNames;
use schemars::JsonSchema;
use serde::Serialize;

use kvouch_engine::json::{FindingJson, GapJson, not_covered, rounded, target_topic};

pub fn copy_verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Holds => "equal",
        Verdict::Inconclusive => "inconclusive",
        Verdict::Violated => "different",
    }
}

/// Records of each kind.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Counts")]
pub struct CountsJson {
    lost: u64,
    skipped: u64,
    expired: u64,
    missing: u64,
    unexpected: u64,
    altered: u64,
    reordered: u64,
    duplicated: u64,
    late: u64,
    redelivered: u64,
    pending: u64,
    unknown: u64,
}

impl From<&Counts> for CountsJson {
    fn from(counts: &Counts) -> Self {
        Self {
            lost: counts[Kind::Lost],
            skipped: counts[Kind::Skipped],
            expired: counts[Kind::Expired],
            missing: counts[Kind::Missing],
            unexpected: counts[Kind::Unexpected],
            altered: counts[Kind::Altered],
            reordered: counts[Kind::Reordered],
            duplicated: counts[Kind::Duplicated],
            late: counts[Kind::Late],
            redelivered: counts[Kind::Redelivered],
            pending: counts[Kind::Pending],
            unknown: counts[Kind::Unknown],
        }
    }
}

/// What is kept of one topic's comparison once its findings are written.
#[derive(Debug)]
pub struct TopicSummary {
    pub names: MirrorNames,
    pub verdict: Verdict,
    pub counts: Counts,
    pub scanned: Sides<OffsetCounts>,
    pub joined: u64,
    pub by_key: bool,
    pub problems: Vec<String>,
    pub not_covered: Coverage,
    pub notes: Vec<String>,
    pub positions: Vec<Position>,
}

#[derive(Serialize)]
pub struct SummaryJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    target_cluster: &'a str,
    verdict: &'static str,
    not_covered: Vec<GapJson>,
    source_records: u64,
    target_records: u64,
    /// Whether some partition is left out of the counts.
    partial: bool,
    #[serde(flatten)]
    counts: CountsJson,
    group_id: Option<&'a str>,
    bytes_read: u64,
    seconds: f64,
    topics: Vec<TopicJson<'a>>,
}

#[derive(Serialize)]
struct TopicJson<'a> {
    topic: &'a str,
    target_topic: Option<&'a str>,
    verdict: &'static str,
    not_covered: Vec<GapJson>,
    compared: &'static str,
    source: CensusJson,
    target: CensusJson,
    joined_records: u64,
    #[serde(flatten)]
    counts: CountsJson,
    problems: &'a [String],
    notes: Vec<&'a str>,
    positions: Vec<PositionJson>,
}

#[derive(Serialize)]
struct CensusJson {
    records: u64,
    aborted: u64,
    markers: u64,
    holes: u64,
}

#[derive(Serialize)]
struct PositionJson {
    partition: i32,
    source_commit: Option<u64>,
    target_commit: Option<u64>,
    resumes_at: Option<u64>,
}

impl<'a> SummaryJson<'a> {
    pub fn new(
        clusters: [&'a str; 2],
        topics: &'a [TopicSummary],
        coverage: &'a Coverage,
        group: Option<&'a str>,
        bytes: u64,
        seconds: f64,
    ) -> Self {
        let mut counts = Counts::default();
        topics.iter().for_each(|topic| counts.add(&topic.counts));
        Self {
            r#type: "summary",
            cluster: clusters[0],
            target_cluster: clusters[1],
            verdict: copy_verdict(topics.iter().map(|topic| topic.verdict).fold(Verdict::Holds, Verdict::max)),
            not_covered: not_covered(coverage),
            source_records: topics.iter().map(|topic| topic.scanned.source.records).sum(),
            target_records: topics.iter().map(|topic| topic.scanned.target.records).sum(),
            partial: topics.iter().any(|topic| !topic.problems.is_empty()),
            counts: (&counts).into(),
            group_id: group,
            bytes_read: bytes,
            seconds: rounded(seconds),
            topics: topics.iter().map(TopicJson::new).collect(),
        }
    }
}

impl<'a> TopicJson<'a> {
    fn new(topic: &'a TopicSummary) -> Self {
        let scanned =
            |OffsetCounts { records, aborted, markers, holes }| CensusJson { records, aborted, markers, holes };
        let deleted = topic.not_covered.listed().filter(|gap| gap.what == What::Deleted);
        let position = |one: &Position| PositionJson {
            partition: one.partition,
            source_commit: one.commits.source.map(Offset::get),
            target_commit: one.commits.target.map(Offset::get),
            resumes_at: one.resumes_at.map(Offset::get),
        };
        Self {
            topic: &topic.names.topics.source,
            target_topic: target_topic(&topic.names),
            verdict: copy_verdict(topic.verdict),
            not_covered: not_covered(&topic.not_covered),
            compared: if topic.by_key { "last_values" } else { "records" },
            source: scanned(topic.scanned.source),
            target: scanned(topic.scanned.target),
            joined_records: topic.joined,
            counts: (&topic.counts).into(),
            problems: &topic.problems,
            notes: topic.notes.iter().map(String::as_str).chain(deleted.map(|gap| &*gap.detail)).collect(),
            positions: topic.positions.iter().map(position).collect(),
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Mirror")]
pub struct MirrorJson<'a> {
    r#type: &'static str,
    /// The target's cluster. `topic` is the target's too.
    cluster: &'a str,
    topic: &'a str,
    source_cluster: &'a str,
    source_topic: &'a str,
    observed_at: Timestamp,
    status: &'static str,
    /// The verdict stays `different` after the first finding that fails.
    verdict: &'static str,
    reason: &'a str,
    not_covered: Vec<GapJson>,
    /// How long the oldest record that is not copied has waited.
    delay_seconds: Option<f64>,
    /// An upper bound where the source was not read to its end.
    waiting_records: Option<u64>,
    /// When the counts began.
    since: Option<Timestamp>,
    verified_records: u64,
    /// Counts the final findings.
    totals: CountsJson,
    /// The places where the copy has stalled, and then the latest final findings. The trail has more.
    findings: Vec<FindingJson<'a>>,
}

impl<'a> MirrorJson<'a> {
    pub fn new(names: &'a MirrorNames, report: &'a MirrorReport) -> Self {
        Self {
            r#type: "mirror",
            cluster: &names.clusters.target,
            topic: &names.topics.target,
            source_cluster: &names.clusters.source,
            source_topic: &names.topics.source,
            observed_at: report.observed_at,
            status: report.status.name(),
            verdict: copy_verdict(report.verdict),
            reason: &report.reason,
            not_covered: not_covered(&report.not_covered),
            delay_seconds: report.delay_seconds.map(rounded),
            waiting_records: report.waiting,
            since: report.since,
            verified_records: report.verified,
            totals: (&report.totals).into(),
            findings: report.findings.iter().map(|finding| FindingJson::new(names, finding, None, None)).collect(),
        }
    }
}
