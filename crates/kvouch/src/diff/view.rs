//! Writes each topic's findings as its comparison ends, and the summary at the end.

use std::time::Duration;

use kvouch_core::coverage::{Coverage, Gap, What};
use kvouch_core::diff::{Cause, ComparisonResult, Finding, Sides};
use kvouch_core::finding::{Kind, Verdict, Weights};
use kvouch_core::{Text, words};
use kvouch_engine::diff::MirrorNames;

use super::json::{SummaryJson, TopicSummary};
use super::table::{MOST_FINDINGS, Shown, summary_table};
use crate::console::{Console, csv};
use crate::exit::Failure;
use kvouch_engine::json::FindingJson;

const COLUMNS: [&str; 15] = [
    "cluster",
    "kind",
    "side",
    "topic",
    "partition",
    "from",
    "to",
    "count",
    "cause",
    "reason",
    "first_timestamp",
    "first_size_bytes",
    "group_id",
    "source_topic",
    "target_topic",
];
/// A producer's `max.request.size`, unless it is set.
const USUAL_LARGEST_REQUEST: u64 = 1 << 20;

pub struct Compared {
    pub outcome: ComparisonResult,
    /// The target's `max.message.bytes`.
    pub largest_batch: Option<u64>,
    pub restamps: bool,
}

pub struct DiffView<'a> {
    console: &'a mut Console,
    group: Option<Text>,
    topics: Vec<TopicSummary>,
    passed_over: Vec<Gap>,
    sample: Shown,
    /// Where the sides are on two clusters. The table names them, so that a swap of the two shows.
    pub addresses: Option<Sides<String>>,
}

impl<'a> DiffView<'a> {
    pub fn new(console: &'a mut Console, group: Option<Text>, passed_over: Vec<Gap>) -> Result<Self, Failure> {
        if console.is_csv() {
            console.write(|out| csv::header(out, &COLUMNS))?;
        }
        Ok(Self { console, group, topics: Vec::new(), passed_over, sample: Shown::new(MOST_FINDINGS), addresses: None })
    }

    pub fn add(&mut self, names: MirrorNames, weights: &Weights, compared: Compared) -> Result<(), Failure> {
        let ComparisonResult { mut findings, counts, scanned, joined, by_key, coverage, mut notes, positions, .. } =
            compared.outcome;
        let mut too_large = None;
        let seen = findings.by_ref().inspect(|finding| {
            self.sample.offer(finding.kind, weights.of(finding.kind), || (self.topics.len(), *finding));
            too_large = too_large.take().or_else(|| size_hint(finding, compared.largest_batch));
        });
        self.console
            .findings(&COLUMNS, seen.map(|finding| FindingJson::new(&names, &finding, self.group.as_deref(), None)))?;
        findings
            .check()
            .map_err(|error| Failure::could_not_run(format!("the findings could not be read back: {error}")))?;
        notes.extend(too_large);
        let (verdict, problems) =
            (weights.verdict(&counts, &coverage), coverage.problems().map(String::from).collect());
        let not_covered = coverage.with(weights.gaps(&counts));
        self.topics.push(TopicSummary {
            names,
            verdict,
            counts,
            scanned,
            joined,
            by_key,
            problems,
            not_covered,
            notes,
            positions,
        });
        Ok(())
    }

    pub fn add_failure(&mut self, names: MirrorNames, why: String) {
        let (counts, scanned, notes, positions) = Default::default();
        let not_covered = Coverage::from_iter([Gap::blocking(What::Offsets, why.clone())]);
        let (verdict, problems) = (Verdict::Inconclusive, vec![why]);
        self.topics.push(TopicSummary {
            names,
            verdict,
            counts,
            scanned,
            joined: 0,
            by_key: false,
            problems,
            not_covered,
            notes,
            positions,
        });
    }

    pub fn finish(self, clusters: &Sides<Text>, bytes: u64, took: Duration) -> Result<Verdict, Failure> {
        let (group, seconds) = (self.group.as_deref(), took.as_secs_f64());
        let is_alone = self.topics.len() == 1;
        let of_topics = self.topics.iter().flat_map(|topic| {
            topic.not_covered.gaps().iter().map(move |gap| {
                match is_alone || (!gap.blocks_pass && matches!(gap.what, What::Period | What::Headers)) {
                    true => gap.clone(),
                    false => {
                        Gap { detail: format!("{}: {}", topic.names.topics.source, gap.detail).into(), ..gap.clone() }
                    }
                }
            })
        });
        let coverage: Coverage = self.passed_over.iter().cloned().chain(of_topics).collect();
        let ends = self
            .addresses
            .as_ref()
            .map(|ends| format!("The source is {}, and the target {}.\n", ends.source, ends.target));
        let table = || {
            summary_table(&self.topics, &coverage, &self.sample, bytes, seconds) + ends.as_deref().unwrap_or_default()
        };
        let summary =
            SummaryJson::new([&clusters.source, &clusters.target], &self.topics, &coverage, group, bytes, seconds);
        self.console.summary(summary, table)?;
        Ok(self.topics.iter().map(|topic| topic.verdict).fold(Verdict::Holds, Verdict::max))
    }
}

fn size_hint(finding: &Finding, largest_batch: Option<u64>) -> Option<String> {
    let is_next = finding.cause == Some(Cause::Stalled) || (finding.kind, finding.cause) == (Kind::Pending, None);
    let bytes = u64::from(finding.first_bytes.filter(|_| is_next)?);
    let limit = match largest_batch {
        Some(largest) if bytes > largest => format!("the target's max.message.bytes is {}", words::count(largest)),
        _ if bytes > USUAL_LARGEST_REQUEST => "a producer's max.request.size is 1 MiB unless it is raised".into(),
        _ => return None,
    };
    let (offset, partition) = (finding.range.from, finding.range.partition);
    Some(format!(
        "the record at offset {offset} of partition {partition} may be too large: it has {} bytes, and {limit}",
        words::count(bytes)
    ))
}
