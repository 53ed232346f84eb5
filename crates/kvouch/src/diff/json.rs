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
    /// Records that were acknowledged, and are not in the log.
    lost: u64,
    /// Records that a group has passed without receiving them.
    skipped: u64,
    /// Records that were deleted before they were received or copied.
    expired: u64,
    /// Records that the copy lacks.
    missing: u64,
    /// Records that only the copy has.
    unexpected: u64,
    /// Records that arrived with other content.
    altered: u64,
    /// Records that are out of order in the copy.
    reordered: u64,
    /// Records that are in a log twice.
    duplicated: u64,
    /// Records that were received later than the objective.
    late: u64,
    /// Records that a group has received twice.
    redelivered: u64,
    /// Records that are still on their way.
    pending: u64,
    /// Records for which the evidence is missing.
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

/// The result of comparing topics with their copies.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "DiffSummary")]
pub struct SummaryJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    /// The copies' cluster.
    target_cluster: &'a str,
    /// `equal`, `different` or `inconclusive`.
    verdict: &'static str,
    not_covered: Vec<GapJson>,
    /// The source's committed records in the period.
    source_records: u64,
    /// The copies' committed records in the period.
    target_records: u64,
    /// Whether some partition is left out of the counts.
    partial: bool,
    #[serde(flatten)]
    counts: CountsJson,
    group_id: Option<&'a str>,
    /// From both sides.
    bytes_read: u64,
    /// How long it took.
    seconds: f64,
    topics: Vec<TopicJson<'a>>,
}

/// One topic and its copy.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ComparedTopic")]
struct TopicJson<'a> {
    topic: &'a str,
    /// Null where there is no copy.
    target_topic: Option<&'a str>,
    /// `equal`, `different` or `inconclusive`.
    verdict: &'static str,
    not_covered: Vec<GapJson>,
    /// `records` or `last_values`.
    compared: &'static str,
    source: CensusJson,
    target: CensusJson,
    /// How many had to be compared one by one.
    joined_records: u64,
    #[serde(flatten)]
    counts: CountsJson,
    /// Why evidence is missing.
    problems: &'a [String],
    /// Remarks that do not change the verdict.
    notes: Vec<&'a str>,
    positions: Vec<PositionJson>,
}

/// What the offsets of one side hold.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "LogCounts")]
struct CensusJson {
    /// Committed records.
    records: u64,
    /// Aborted records.
    aborted: u64,
    /// Transaction markers.
    markers: u64,
    /// Offsets that compaction has removed.
    holes: u64,
}

/// Where a group stands on both sides of a cut-over.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Position")]
struct PositionJson {
    partition: i32,
    /// Its commit on the source.
    source_commit: Option<u64>,
    /// Its commit on the copy.
    target_commit: Option<u64>,
    /// The source's offset of the first record that it would read on the copy.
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

/// A copy that a server compares continuously.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Mirror")]
pub struct MirrorJson<'a> {
    r#type: &'static str,
    /// The target's cluster. `topic` is the target's too.
    cluster: &'a str,
    topic: &'a str,
    /// The source's cluster.
    source_cluster: &'a str,
    /// The topic that is copied.
    source_topic: &'a str,
    observed_at: Timestamp,
    /// `caught_up`, `copying`, `stalled` or `unknown`.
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
    /// Records whose copies were found.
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
