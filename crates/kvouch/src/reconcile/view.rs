//! Writes a check's findings as they are read back, and then its summary.

use std::collections::BTreeMap;
use std::time::Duration;

use kvouch_core::coverage::{Coverage, Gap, What};
use kvouch_core::finding::Verdict;
use kvouch_core::reconcile::{Kind, Mode, Truth};
use kvouch_core::recovery::{CheckReport, Mismatch};
use kvouch_core::spill::{Queue, SpillError};
use kvouch_core::words::{count, counted, list_some};
use kvouch_engine::json::{self, rounded};
use kvouch_engine::reconcile::topic::{Finding, MappedColumn, Mapping, Origin, Reconciled, Remedy};

use super::json::{CSV_COLUMNS, FindingJson, SummaryJson, position, reason};
use crate::console::table::{not_covered, paragraph};
use crate::console::{Console, csv};
use crate::display::printable;
use crate::exit::{Exit, Failure};

const MOST_LINES_A_KIND: usize = 5;
const MOST_EXAMPLES_A_KIND: u64 = 5;
const MOST_COLUMNS: usize = 30;

pub struct Subject<'a> {
    pub cluster: &'a str,
    pub check: Option<&'a str>,
}

/// Findings that are alike share a line: the first of them, and how many rows they have.
#[derive(Default)]
struct Digest {
    lines: BTreeMap<Kind, Vec<(Finding, u64)>>,
    totals: BTreeMap<Kind, u64>,
    examples: Vec<String>,
}

/// In quotes where it could be misread without.
fn shown(value: Option<&str>) -> String {
    match value {
        None => "NULL".into(),
        Some(text) if text.is_empty() || text.contains([' ', ';']) || text.eq_ignore_ascii_case("null") => {
            format!("{text:?}")
        }
        Some(text) => text.into(),
    }
}

impl Digest {
    fn add(&mut self, finding: &Finding) {
        *self.totals.entry(finding.kind).or_default() += finding.count;
        let lines = self.lines.entry(finding.kind).or_default();
        let is_alike = |first: &Finding| {
            (first.cause, &first.exception) == (finding.cause, &finding.exception)
                && (first.columns == finding.columns || first.kind != Kind::Different)
        };
        match lines.iter().position(|(first, _)| is_alike(first)) {
            Some(line) => lines[line].1 += finding.count,
            None => lines.extend((lines.len() < MOST_LINES_A_KIND).then(|| (finding.clone(), finding.count))),
        }
        let values = |(side, values): (&str, &Option<BTreeMap<String, Option<String>>>)| {
            let all = values.iter().flatten().map(|(column, value)| format!(" {column}={}", shown(value.as_deref())));
            Some(String::from_iter(all)).filter(|all| !all.is_empty()).map(|all| format!("{side}{all}"))
        };
        let sides = Vec::from_iter(
            [("expected", &finding.expected), ("actual", &finding.actual)].into_iter().filter_map(values),
        );
        if !sides.is_empty() && self.totals[&finding.kind] <= MOST_EXAMPLES_A_KIND {
            let at = finding.record.map(|record| format!(" at {}", position(record))).unwrap_or_default();
            let is_shown = |column: &&String| finding.actual.as_ref().is_none_or(|row| row.contains_key(*column));
            let hidden = Vec::from_iter(finding.columns.iter().filter(|column| !is_shown(column)).map(String::as_str));
            let hidden =
                if hidden.is_empty() { String::new() } else { format!("; not revealed: {}", hidden.join(", ")) };
            self.examples.push(format!("{}{at}: {}{hidden}", finding.kind.name(), sides.join("; ")));
        }
    }

    fn text(&self, pending: u64) -> String {
        let mut rows = Vec::new();
        for (kind, lines) in &self.lines {
            for (first, rows_alike) in lines {
                let at = first
                    .record
                    .filter(|_| *kind != Kind::Stale)
                    .map(|record| format!("; the first is at {}", position(record)));
                rows.push((kind.name(), *rows_alike, format!("{}{}", reason(first), at.unwrap_or_default())));
            }
            let others = self.totals[kind] - lines.iter().map(|(_, rows)| rows).sum::<u64>();
            rows.extend((others > 0).then(|| (kind.name(), others, "in other columns: see -o json".into())));
        }
        rows.extend(
            (pending > 0)
                .then(|| ("pending", pending, "no fault so far; their last records wait for the consumer".into())),
        );
        let width = rows.iter().map(|(_, rows, _)| count(*rows).len()).max().unwrap_or(0);
        let lines = rows
            .iter()
            .map(|(kind, rows, words)| format!("{kind:<10} {:>width$}  {}\n", count(*rows), printable(words)));
        lines.chain(self.examples.iter().map(|example| paragraph(example))).collect()
    }
}

/// Comes before the findings of all topics.
pub fn begin(console: &mut Console) -> Result<(), Failure> {
    if console.is_csv() { console.write(|out| csv::header(out, &CSV_COLUMNS)) } else { Ok(()) }
}

fn stream(
    console: &mut Console,
    names: [Option<&str>; 4],
    findings: impl Iterator<Item = Finding>,
) -> Result<Digest, Failure> {
    let mut digest = Digest::default();
    let seen = findings.inspect(|finding| digest.add(finding));
    console.findings(&CSV_COLUMNS, seen.map(|finding| FindingJson::new(names, finding)))?;
    Ok(digest)
}

fn lost(error: SpillError) -> Failure {
    Failure::could_not_run(format!("the findings could not be read back: {error}"))
}

fn finish(
    console: &mut Console,
    summary: SummaryJson<'_>,
    (title, mapping): (&str, &str),
    digest: &Digest,
    coverage: &Coverage,
) -> Result<Exit, Failure> {
    let (verdict, word) = match (digest.totals.is_empty(), coverage.allows_pass()) {
        (false, _) => (Verdict::Violated, "different"),
        (true, true) => (Verdict::Holds, "equal"),
        (true, false) => (Verdict::Inconclusive, "inconclusive"),
    };
    let [missing, different, stale, unexpected, repeated, returned] =
        Kind::ALL.map(|kind| digest.totals.get(&kind).copied().unwrap_or(0));
    let keys = summary
        .keys
        .zip(summary.matching)
        .map(|(keys, matching)| format!("   {}, {} match", counted(keys, "key"), count(matching)));
    let text = [
        format!("{}  {}{}\n", word.to_uppercase(), printable(title), keys.unwrap_or_default()),
        digest.text(summary.pending),
        coverage.problems().map(|problem| paragraph(&format!("no pass: {problem}"))).collect(),
        not_covered(coverage.listed()),
        mapping.into(),
    ];
    let not_covered = json::not_covered(coverage);
    let summary = SummaryJson {
        r#type: "summary",
        verdict: word,
        not_covered,
        missing,
        different,
        stale,
        unexpected,
        repeated,
        returned,
        ..summary
    };
    console.summary(summary, || text.concat()).map(|()| verdict.into())
}

fn mapping_in_words(mapping: &Mapping) -> String {
    let column = |one: &MappedColumn| {
        let unit = one.column.declared.guessed_unit().map(|unit| format!(" in {}", unit.name()));
        let factor = one.factor.as_ref().map(|factor| format!(" × {factor}"));
        let (name, factor) = (&one.column.name, factor.or(unit).unwrap_or_default());
        Some(match one.found.as_ref()? {
            Origin::Value(path) if *path == [name.clone()] => format!("{name}{factor}"),
            origin => format!("{name} ← {origin}{factor}"),
        })
    };
    let (key, others) = mapping.columns.split_at(mapping.key_columns);
    let [key, others] = [key, others].map(|columns| list_some(columns.iter().filter_map(column), MOST_COLUMNS));
    let order = mapping.version.map(|index| format!(" by {}", mapping.columns[index].column.name)).unwrap_or_default();
    let rows = match mapping.mode {
        Mode::Latest => format!("the last record{order} for each {key}"),
        Mode::Append => format!("one row for each {key}"),
        Mode::Multiset => format!("no key, so a row for each record, with {key}"),
    };
    let rules = |all: &[(Origin, Vec<String>)]| {
        list_some(all.iter().map(|(origin, values)| format!("{origin}={}", values.join("|"))), MOST_COLUMNS)
    };
    let parts = [
        ("compared", others),
        ("only records with", rules(&mapping.filter)),
        ("deleted by", rules(&mapping.delete_when)),
        (
            "marked as deleted in",
            mapping
                .soft_delete
                .as_ref()
                .map(|mark| mapping.columns[mark.index].column.name.clone())
                .unwrap_or_default(),
        ),
    ];
    let parts = parts.iter().filter(|(_, text)| !text.is_empty()).map(|(what, text)| format!("; {what}: {text}"));
    paragraph(&format!("mapping: {rows}{}", String::from_iter(parts)))
}

pub fn show_topic(
    console: &mut Console,
    subject: &Subject<'_>,
    reconciled: Reconciled,
    took: Duration,
    see: impl FnMut(&Finding),
) -> Result<Exit, Failure> {
    let Reconciled { mapping, group, records, rows, tally, coverage, findings, spill, .. } = reconciled;
    let digest = stream(
        console,
        [Some(subject.cluster), subject.check, Some(&mapping.topic), group.as_deref()],
        findings.inspect(see),
    )?;
    spill.check().map_err(lost)?;
    let summary = SummaryJson {
        cluster: Some(subject.cluster),
        check: subject.check,
        topic: Some(&mapping.topic),
        group_id: group.as_deref(),
        table: Some(&mapping.table),
        keys: Some(tally.keys),
        matching: Some(tally.matching),
        pending: tally.pending,
        unknown: tally.unknown.values().sum(),
        records: Some(records),
        rows: Some(rows),
        mode: Some(mapping.mode.name()),
        key: mapping.columns[..mapping.key_columns].iter().map(|one| &*one.column.name).collect(),
        mapping: mapping
            .columns
            .iter()
            .filter_map(|one| Some((&*one.column.name, one.found.as_ref()?.to_string())))
            .collect(),
        seconds: rounded(took.as_secs_f64()),
        ..SummaryJson::default()
    };
    let title = match mapping.truth {
        Truth::Topic => format!("{} → {}", mapping.topic, mapping.table),
        Truth::Table => format!("{} → {}", mapping.table, mapping.topic),
    };
    finish(console, summary, (&title, &mapping_in_words(&mapping)), &digest, &coverage)
}

/// For a topic that can't be compared, because of a gap.
pub fn show_unexamined(console: &mut Console, subject: &Subject<'_>, topic: &str, gap: Gap) -> Result<Exit, Failure> {
    let summary = SummaryJson {
        cluster: Some(subject.cluster),
        check: subject.check,
        topic: Some(topic),
        ..SummaryJson::default()
    };
    finish(console, summary, (topic, ""), &Digest::default(), &[gap].into_iter().collect())
}

/// For a check of two sides, or of one query.
pub fn show_check(
    console: &mut Console,
    report: CheckReport,
    mut mismatches: Option<Queue<Mismatch>>,
    took: Duration,
) -> Result<Exit, Failure> {
    let finding = |Mismatch { kind, key_hash, columns, expected, actual, repeated_rows }| Finding {
        kind: Kind::ALL.into_iter().find(|own| own.name() == kind).unwrap_or(Kind::Different),
        count: repeated_rows.max(1),
        record: None,
        remedy: Remedy::ByHand,
        cause: None,
        exception: None,
        held: None,
        key: Vec::new(),
        key_hash,
        columns,
        expected,
        actual,
    };
    let digest = stream(console, [None, Some(&report.name), None, None], mismatches.iter_mut().flatten().map(finding))?;
    mismatches.map_or(Ok(()), |queue| queue.check()).map_err(lost)?;
    let (excepted, has_run) = (report.excepted.values().sum(), report.problem.is_none());
    let gaps = [
        report.problem.clone().map(|why| Gap::blocking(What::Rows, why)),
        (has_run && report.compared == Some(0)).then(|| Gap::blocking(What::Rows, "it compared nothing")),
        (has_run && report.compared.is_none())
            .then(|| Gap::listed(What::Rows, "whether it looked at anything: it has no `coverage`")),
        (report.cohort_keys.is_some() && report.columns.is_empty())
            .then(|| Gap::listed(What::Columns, "any value: it compares only which keys there are")),
        (excepted > 0).then(|| {
            Gap::listed(What::Exceptions, format!("{} that the check lets differ", counted(excepted, "key")))
                .counting(excepted)
        }),
    ];
    let summary = SummaryJson {
        check: Some(&report.name),
        keys: report.compared,
        matching: report.compared.zip(report.mismatches).map(|(keys, wrong)| keys.saturating_sub(wrong + excepted)),
        seconds: rounded(took.as_secs_f64()),
        ..SummaryJson::default()
    };
    finish(console, summary, (&report.name, ""), &digest, &gaps.into_iter().flatten().collect())
}
