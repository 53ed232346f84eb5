//! Writes an audit: whole as JSON, its findings as CSV, or a summary that fits a screen.

use std::cmp::Reverse;
use std::io::Write;

use kvouch_core::audit::{Finding, GroupReport};
use kvouch_core::finding::Verdict;
use kvouch_core::spill::Queue;
use kvouch_core::words::{self, count};

use super::audit_json::{Audited, FindingJson, SummaryJson, audit_verdict};
use super::sample::{Sample, headline, more, offsets, tone};
use super::table::Column::{Figure, Name, Word};
use super::table::{Table, Tone, or_dash, paragraph};
use super::{Console, Format, csv};
use crate::exit::Failure;

const COLUMNS: [&str; 13] = [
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
];
const MOST_GROUPS: usize = 5;
const MOST_FINDINGS: usize = 8;
const MOST_REMARKS: usize = 6;

pub fn show_audit(
    console: &mut Console,
    audited: &Audited<'_>,
    mut findings: Queue<Finding>,
) -> Result<Verdict, Failure> {
    let mut sample = Sample::new(MOST_FINDINGS);
    let mut seen = findings
        .by_ref()
        .inspect(|finding| sample.offer(finding.kind, audited.weights.of(finding.kind), || finding.clone()));
    let objects = seen.by_ref().map(|finding| FindingJson::new(audited, finding));
    match console.format {
        _ if console.is_csv() => {
            console.write(|out| csv::header(&mut *out, &COLUMNS).and_then(|()| csv::rows(out, &COLUMNS, objects)))?
        }
        Format::Json => console.json_lines(audited.windows()).and_then(|()| console.json_lines(objects))?,
        Format::Table => {}
    }
    seen.for_each(drop);
    findings
        .check()
        .map_err(|error| Failure::could_not_run(format!("the findings could not be read back: {error}")))?;
    let table = || {
        let parts = [totals(audited), groups(audited), findings_table(&sample), remarks(audited)];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
    };
    match console.format {
        _ if console.is_csv() => drop(std::io::stderr().write_all(table().as_bytes())),
        Format::Json => console.json_lines([SummaryJson::new(audited)])?,
        Format::Table => console.write(|out| out.write_all(table().as_bytes()))?,
    }
    Ok(audited.verdict())
}

fn totals(audited: &Audited<'_>) -> String {
    let (report, verdict) = (audited.report, audited.verdict());
    let mut table = Table::new(&[
        Word("VERDICT"),
        Name("TOPIC"),
        Figure("PRODUCED"),
        Figure("LOGGED"),
        Word("CONTENT"),
        Name("FOUND"),
    ]);
    let content = if report.content_checked { "checked" } else { "not checked" };
    let cells = [
        audited.topic.into(),
        or_dash(report.produced(), count),
        count(report.census.records),
        content.into(),
        report.counts.in_words(),
    ];
    table.row(tone(verdict, Tone::Good), [headline(verdict, audit_verdict(verdict))].into_iter().chain(cells));
    table.finish()
}

fn groups(audited: &Audited<'_>) -> String {
    let weight = |group: &GroupReport| audited.weights.verdict(&group.counts, false);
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

fn findings_table(sample: &Sample<Finding>) -> String {
    let mut table = Table::new(&[
        Word("FINDING"),
        Name("GROUP"),
        Name("CLIENT"),
        Figure("PARTITION"),
        Word("OFFSETS"),
        Figure("RECORDS"),
    ]);
    let mut reasons = Vec::new();
    for (weight, finding) in sample.shown() {
        let (kind, records) =
            (finding.kind.name(), format!("{}{}", if finding.upper_bound { "<=" } else { "" }, count(finding.count)));
        let [group, client] =
            [&finding.group_id, &finding.client_id].map(|name| or_dash(name.as_deref(), String::from));
        table.row(
            tone(weight, Tone::Neutral),
            [kind.into(), group, client, finding.range.partition.to_string(), offsets(finding.range), records],
        );
        if reasons.iter().all(|(sort, _)| *sort != (kind, finding.cause)) {
            reasons.push(((kind, finding.cause), paragraph(&format!("{kind}: {}", finding.reason()))));
        }
    }
    let reasons: String = reasons.into_iter().map(|(_, reason)| reason).collect();
    if reasons.is_empty() { reasons } else { format!("{}{}\n{reasons}", table.finish(), sample.rest()) }
}

fn remarks(audited: &Audited<'_>) -> String {
    let report = audited.report;
    let mut said = report.problems.iter().chain(&report.notes).map(|text| paragraph(text));
    let shown: String = said.by_ref().take(MOST_REMARKS).collect();
    let limits: String = report.cannot_know.iter().map(|what| paragraph(&format!("can't know {what}"))).collect();
    shown + &more(said.count() as u64, "remark") + &limits
}
