//! The summary of `kvouch diff`, on one screen however much was found.

use std::cmp::Reverse;

use indicatif::HumanBytes;
use kvouch_core::coverage::Coverage;
use kvouch_core::diff::Finding;
use kvouch_core::finding::{Kind, Verdict};
use kvouch_core::words::{self, count, counted};

use super::json::{TopicSummary, copy_verdict};
use crate::console::sample::{Sample, headline, more, offsets, tone};
use crate::console::table::Column::{Figure, Name, Word};
use crate::console::table::{Table, Tone, not_covered, or_dash, paragraph};

const MOST_TOPICS: usize = 6;
pub const MOST_FINDINGS: usize = 10;
const MOST_POSITIONS: usize = 6;
const MOST_REMARKS: usize = 6;

/// Each finding has its topic's index.
pub type Shown = Sample<(usize, Finding)>;

pub fn summary_table(topics: &[TopicSummary], coverage: &Coverage, sample: &Shown, bytes: u64, seconds: f64) -> String {
    let mut worst_first: Vec<&TopicSummary> = topics.iter().collect();
    worst_first.sort_by_key(|topic| Reverse(topic.verdict));
    let records: u64 = topics.iter().map(|topic| topic.scanned.source.records + topic.scanned.target.records).sum();
    let effort = format!(
        "Compared {} ({} read) in {}.\n",
        counted(records, "record"),
        HumanBytes(bytes),
        words::duration(seconds)
    );
    let parts = [
        verdicts(&worst_first),
        findings(topics, sample),
        positions(&worst_first),
        remarks(&worst_first) + &not_covered(coverage.listed()) + &effort,
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn verdicts(topics: &[&TopicSummary]) -> String {
    let mut table = Table::new(&[
        Word("VERDICT"),
        Name("SOURCE"),
        Figure("RECORDS"),
        Name("TARGET"),
        Figure("RECORDS"),
        Name("FOUND"),
    ]);
    for topic in topics.iter().take(MOST_TOPICS) {
        let verdict = headline(topic.verdict, copy_verdict(topic.verdict));
        let records = |number: u64| match (topic.problems.is_empty(), number) {
            (true, _) => count(number),
            (false, 0) => "-".into(),
            (false, _) => format!("{}+", count(number)),
        };
        let (names, scanned) = (&topic.names.topics, &topic.scanned);
        let target = if names.target.is_empty() { "-" } else { &names.target };
        let cells = [
            verdict,
            names.source.to_string(),
            records(scanned.source.records),
            target.into(),
            records(scanned.target.records),
        ];
        table.row(tone(topic.verdict, Tone::Good), cells.into_iter().chain([topic.counts.in_words()]));
    }
    let hidden = &topics[topics.len().min(MOST_TOPICS)..];
    let tally = [Verdict::Violated, Verdict::Inconclusive, Verdict::Holds].into_iter().filter_map(|verdict| {
        let number = hidden.iter().filter(|topic| topic.verdict == verdict).count();
        (number > 0).then(|| format!("{number} {}", copy_verdict(verdict)))
    });
    let rest = format!("... and {}: {}\n", counted(hidden.len() as u64, "more topic"), words::list_all(tally));
    table.finish() + if hidden.is_empty() { "" } else { &rest }
}

fn findings(topics: &[TopicSummary], sample: &Shown) -> String {
    let mut table = Table::new(&[
        Word("FINDING"),
        Name("TOPIC"),
        Word("SIDE"),
        Figure("PARTITION"),
        Word("OFFSETS"),
        Figure("RECORDS"),
    ]);
    let mut reasons = Vec::new();
    for (weight, (topic, finding)) in sample.shown() {
        let (range, kind) = (finding.range, finding.kind.name());

        let topic = topics[*topic].names.topics[finding.side].to_string();
        let cells = [
            kind.into(),
            topic,
            finding.side.name().into(),
            range.partition.to_string(),
            offsets(range),
            count(finding.count),
        ];
        table.row(tone(weight, Tone::Neutral), cells);
        if reasons.iter().all(|(sort, _)| *sort != (kind, finding.cause)) {
            let place = finding
                .is_open()
                .then(|| format!(" on partition {}", range.partition))
                .filter(|_| finding.kind != Kind::Pending);
            reasons.push((
                (kind, finding.cause),
                paragraph(&format!("{kind}{}: {}", place.unwrap_or_default(), finding.reason())),
            ));
        }
    }
    let reasons: String = reasons.into_iter().map(|(_, reason)| reason).collect();
    if reasons.is_empty() { reasons } else { format!("{}{}\n{reasons}", table.finish(), sample.rest()) }
}

fn positions(topics: &[&TopicSummary]) -> String {
    let mut all: Vec<_> =
        topics.iter().flat_map(|topic| topic.positions.iter().map(|one| (&topic.names.topics.source, one))).collect();
    all.sort_by_key(|(_, one)| one.resumes_at.is_some() && one.resumes_at == one.commits.source);
    let columns = [
        Name("TOPIC"),
        Figure("PARTITION"),
        Figure("SOURCE COMMIT"),
        Figure("TARGET COMMIT"),
        Figure("RESUMES AT SOURCE OFFSET"),
    ];
    let mut table = Table::new(&columns);
    for (topic, one) in all.iter().take(MOST_POSITIONS) {
        let offsets = [one.commits.source, one.commits.target, one.resumes_at]
            .map(|offset| or_dash(offset, |offset| offset.to_string()));
        table.row(Tone::Neutral, [topic.to_string(), one.partition.to_string()].into_iter().chain(offsets));
    }
    if all.is_empty() {
        String::new()
    } else {
        table.finish() + &more(all.len().saturating_sub(MOST_POSITIONS) as u64, "partition")
    }
}

fn remarks(topics: &[&TopicSummary]) -> String {
    let line = |topic: &TopicSummary, text: &str| paragraph(&format!("{}: {text}", topic.names.topics.source));
    let problems = topics.iter().flat_map(|topic| topic.problems.iter().map(|text| line(topic, text)));
    let notes = topics.iter().flat_map(|topic| topic.notes.iter().map(|text| line(topic, text)));
    let mut all = problems.chain(notes);
    let shown: String = all.by_ref().take(MOST_REMARKS).collect();
    shown + &more(all.count() as u64, "remark")
}
