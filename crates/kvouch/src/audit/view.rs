//! Writes an audit: whole as JSON, its findings as CSV, or a summary that fits a screen.

use std::cmp::Reverse;

use kvouch_core::audit::pipeline::{Pipeline, Stage};
use kvouch_core::audit::{Finding, GroupReport};
use kvouch_core::coverage::Coverage;
use kvouch_core::diff;
use kvouch_core::finding::Verdict;
use kvouch_core::spill::Queue;
use kvouch_core::words::{self, count};

use super::json::{SummaryJson, audit_verdict, is_content_checked, windows};
use crate::console::sample::{Sample, headline, more, offsets, tone};
use crate::console::table::Column::{Figure, Name, Word};
use crate::console::table::{Table, Tone, not_covered, or_dash, paragraph};
use crate::console::{Console, Format, csv};
use crate::exit::Failure;
use kvouch_engine::json::AuditFinding;

const COLUMNS: [&str; 14] = [
    "cluster",
    "kind",
    "topic",
    "partition",
    "from",
    "to",
    "count",
    "upper_bound",
    "group_id",
    "client_id",
    "cause",
    "reason",
    "latency_seconds",
    "hop",
];
const MOST_GROUPS: usize = 5;
const MOST_HOPS: usize = 12;
const MOST_FINDINGS: usize = 8;
const MOST_REMARKS: usize = 6;

/// What was found at one stage, and by the comparison that leads to it.
pub struct StageFindings {
    pub own: Option<Queue<Finding>>,
    pub of_copy: Option<Queue<diff::Finding>>,
}

impl StageFindings {
    /// Each finding comes with its weight.
    fn read<'a>(&mut self, pipeline: &'a Pipeline, index: usize) -> impl Iterator<Item = (Verdict, AuditFinding<'a>)> {
        let (stage, name) = (&pipeline.stages[index], |hop: Option<usize>| Some(&*pipeline.hops[hop?].name));
        let of_copy = self.of_copy.iter_mut().flatten().filter_map(move |finding| {
            let copy = stage.copy.as_ref()?;
            let mut shown = AuditFinding::of_copy([&pipeline.stages[copy.source], stage], &finding);
            shown.hop = name(pipeline.arrival(index));
            Some((copy.weights.of(finding.kind), shown))
        });
        of_copy.chain(self.own.iter_mut().flatten().map(move |finding| {
            let mut shown = AuditFinding::new(&stage.cluster, &stage.topic, &finding);
            shown.hop = name(pipeline.hop_at_fault(index, &finding));
            (stage.weights.of(finding.kind), shown)
        }))
    }
}

/// `asked` is the stage that was named.
pub fn show_audit(
    console: &mut Console,
    pipeline: &Pipeline,
    asked: usize,
    mut findings: Vec<StageFindings>,
) -> Result<(), Failure> {
    let mut sample = Sample::new(MOST_FINDINGS);
    let all = findings.iter_mut().enumerate().flat_map(|(index, found)| found.read(pipeline, index));
    let seen = all.map(|(weight, finding)| {
        sample.offer(finding.what.0, weight, || finding.clone());
        finding
    });
    match console.format {
        _ if console.is_csv() => console.write(|out| csv::header(out, &COLUMNS))?,
        Format::Json => console.json_lines(pipeline.stages.iter().flat_map(windows))?,
        Format::Table => {}
    }
    console.findings(&COLUMNS, seen)?;
    let checks = findings
        .iter()
        .flat_map(|found| found.own.iter().map(Queue::check).chain(found.of_copy.iter().map(Queue::check)));
    checks
        .collect::<Result<(), _>>()
        .map_err(|error| Failure::could_not_run(format!("the findings could not be read back: {error}")))?;
    let table = || {
        let (stage, is_alone) = (&pipeline.stages[asked], pipeline.stages.len() == 1);
        let details = if is_alone { groups(stage) } else { hops(pipeline) };
        let parts = [totals(pipeline, stage), details, findings_table(&sample, is_alone), remarks(pipeline)];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
    };
    console.summary(SummaryJson::new(pipeline, asked), table)
}

fn totals(pipeline: &Pipeline, Stage { topic, report, .. }: &Stage) -> String {
    let verdict = pipeline.verdict;
    let replayed = (report.replayed > 0).then(|| count(report.replayed));
    let mut columns = vec![Word("VERDICT"), Name("TOPIC"), Figure("PRODUCED"), Figure("LOGGED")];
    columns.extend(replayed.is_some().then_some(Figure("REPLAYED")));
    columns.extend([Word("CONTENT"), Name("FOUND")]);
    let mut table = Table::new(&columns);
    let content = if is_content_checked(pipeline) { "checked" } else { "not checked" };
    let cells = [topic.to_string(), or_dash(report.produced(), count), count(report.scanned.records)];
    let cells = cells.into_iter().chain(replayed).chain([content.into(), pipeline.counts.in_words()]);
    table.row(tone(verdict, Tone::Good), [headline(verdict, audit_verdict(verdict))].into_iter().chain(cells));
    table.finish()
}

fn hops(pipeline: &Pipeline) -> String {
    let mut table = Table::new(&[
        Name("HOP"),
        Word("VERDICT"),
        Figure("RECORDS"),
        Figure("TAKES"),
        Figure("P99 SO FAR"),
        Name("FOUND"),
    ]);
    let mut shown: Vec<_> = pipeline.hops.iter().enumerate().collect();
    shown.sort_by_key(|(_, hop)| Reverse(hop.verdict));
    shown.truncate(MOST_HOPS);
    shown.sort_by_key(|(index, _)| *index);
    for (_, hop) in &shown {
        let so_far = hop.latency.as_ref().and_then(|latency| latency.percentile_seconds(0.99));
        let cells = [hop.name.clone(), headline(hop.verdict, audit_verdict(hop.verdict)), or_dash(hop.records, count)];
        let latencies = [hop.own_seconds, so_far].map(|seconds| or_dash(seconds, words::duration));
        table.row(tone(hop.verdict, Tone::Neutral), cells.into_iter().chain(latencies).chain([hop.counts.in_words()]));
    }
    table.finish() + &more((pipeline.hops.len() - shown.len()) as u64, "hop")
}

fn groups(audited: &Stage) -> String {
    let weight = |group: &GroupReport| audited.weights.verdict(&group.counts, &Coverage::default());
    let mut groups: Vec<_> = audited.report.groups.iter().collect();
    groups.sort_by_key(|(_, group)| Reverse(weight(group)));
    let mut table =
        Table::new(&[Name("GROUP"), Figure("CONSUMED"), Figure("P50"), Figure("P99"), Figure("MAX"), Name("FOUND")]);
    for (id, group) in groups.iter().take(MOST_GROUPS) {
        let latency = &group.latency;
        let latencies = [latency.percentile_seconds(0.5), latency.percentile_seconds(0.99), latency.greatest_seconds()];
        let cells = [id.to_string(), or_dash(group.consumed(), count)]
            .into_iter()
            .chain(latencies.map(|one| or_dash(one, words::duration)));
        table.row(tone(weight(group), Tone::Neutral), cells.chain([group.counts.in_words()]));
    }
    if groups.is_empty() {
        String::new()
    } else {
        table.finish() + &more(groups.len().saturating_sub(MOST_GROUPS) as u64, "group")
    }
}

fn findings_table(sample: &Sample<AuditFinding<'_>>, is_alone: bool) -> String {
    let mut table = Table::new(&[
        Word("FINDING"),
        Name(if is_alone { "GROUP" } else { "HOP" }),
        Name("CLIENT"),
        Figure("PARTITION"),
        Word("OFFSETS"),
        Figure("RECORDS"),
    ]);
    let mut reasons = Vec::new();
    for (weight, finding) in sample.shown() {
        let (kind, range) = finding.what;
        let (kind, records) =
            (kind.name(), format!("{}{}", if finding.upper_bound { "<=" } else { "" }, count(finding.count)));
        let [group, client] =
            [if is_alone { finding.group_id.as_deref() } else { finding.hop }, finding.client_id.as_deref()]
                .map(|name| or_dash(name, String::from));
        table.row(
            tone(weight, Tone::Neutral),
            [kind.into(), group, client, range.partition.to_string(), offsets(range), records],
        );
        if reasons.iter().all(|(sort, _)| *sort != (kind, finding.cause)) {
            reasons.push(((kind, finding.cause), paragraph(&format!("{kind}: {}", finding.reason))));
        }
    }
    let reasons: String = reasons.into_iter().map(|(_, reason)| reason).collect();
    if reasons.is_empty() { reasons } else { format!("{}{}\n{reasons}", table.finish(), sample.rest()) }
}

fn remarks(report: &Pipeline) -> String {
    let mut said = report.coverage.problems().chain(report.notes.iter().map(String::as_str)).map(paragraph);
    let shown: String = said.by_ref().take(MOST_REMARKS).collect();
    shown + &more(said.count() as u64, "remark") + &not_covered(report.not_covered.listed())
}
