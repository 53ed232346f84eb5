//! Writes dry runs, statuses and verdicts, as JSON or as text that fits a screen.

use std::io::Write;

use kvouch_core::OffsetRange;
use kvouch_core::finding::Verdict;
use kvouch_core::recovery::replay::WeakerEvidence;
use kvouch_core::recovery::{
    CheckResult, DryRun, Figures, Held, Mismatch, ReplayProgress, Ruling, SourceRange, State, Status, VerdictReport,
    Waiver,
};
use kvouch_core::words::{self, count, counted};
use kvouch_engine::recovery::Ingested;
use serde::Serialize;

use super::json::{IngestTotalsJson, PlanJson, RejectedLineJson, StatusJson, Typed};
use crate::console::sample::{headline, offsets, tone};
use crate::console::table::Column::{Figure, Name, Word};
use crate::console::table::{Table, Tone, or_dash, paragraph};
use crate::console::{Console, Format};
use crate::display::printable;
use crate::exit::Failure;

const MOST_RANGES: usize = 8;
const MOST_MISMATCHES: usize = 3;
const MOST_REJECTIONS: u64 = 20;

pub fn show<T: Serialize>(
    console: &mut Console,
    r#type: &'static str,
    object: T,
    parts: impl FnOnce() -> Vec<String>,
) -> Result<(), Failure> {
    match console.format {
        Format::Json => console.json_lines([Typed { r#type, object }]),
        Format::Table => {
            let text = parts().into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n");
            console.write(|out| out.write_all(text.as_bytes()))
        }
    }
}

pub fn lines(texts: impl IntoIterator<Item = String>) -> String {
    texts.into_iter().map(|text| paragraph(&text)).collect()
}

pub fn show_dry_run(console: &mut Console, report: &DryRun) -> Result<(), Failure> {
    report.warnings.iter().for_each(|warning| console.warn(warning));
    show(console, "plan", PlanJson::from(report.clone()), || {
        let (verdict, tally) = (report.verdict(), &report.tally);
        let mut head = Table::new(&[
            Word("PLAN"),
            Name("RUN"),
            Name("TOPIC"),
            Figure("EXPECTED"),
            Figure("FOUND"),
            Word("DEADLINE"),
        ]);
        let word = headline(verdict, if verdict == Verdict::Holds { "ready" } else { "not ready" });
        head.row(
            tone(verdict, Tone::Good),
            [
                word,
                report.run_id.clone(),
                report.topic.clone(),
                or_dash(Some(report.expected).filter(|expected| *expected > 0), count),
                count(tally.selected),
                report.deadline.to_string(),
            ],
        );
        let mut sum = Table::new(&[Figure("COUNT"), Name("WHAT")]);
        sum.row(Tone::Neutral, [count(tally.offsets), "offsets in the ranges".into()]);
        for (why, number) in tally.deductions().into_iter().filter(|(_, number)| *number > 0) {
            sum.row(Tone::Neutral, [format!("- {}", count(number)), why.into()]);
        }
        let types = report.event_types.iter().map(|(name, number)| format!("{} {name}", count(*number)));
        let types = if report.event_types.is_empty() { String::new() } else { format!(": {}", words::list_all(types)) };
        sum.row(Tone::Neutral, [format!("= {}", count(tally.selected)), format!("records in the cohort{types}")]);
        let ask = (report.expected == 0 && verdict == Verdict::Holds).then(|| {
            format!(
                "If that is right, add `expectations: {{ expected_record_count: {} }}`, and start the run.",
                tally.selected
            )
        });
        vec![head.finish(), sum.finish(), lines(report.refusal().into_iter().chain(retention(report)).chain(ask))]
    })
}

fn retention(report: &DryRun) -> Vec<String> {
    let Some(loss) = &report.retention else {
        return vec!["retention is unknown, since the topic's settings can't be read".into()];
    };
    let by_age = loss.first_at.map(|at| {
        let when = if at > report.planned_at {
            format!("in {}", words::duration(at.seconds_since(report.planned_at)))
        } else {
            "at any moment".into()
        };
        format!(
            "retention may take the first record {when}, and {} before the deadline",
            counted(loss.records_before_deadline, "record")
        )
    });
    let others = [(loss.by_size, "the topic's limit on size"), (loss.by_compaction, "compaction")]
        .into_iter()
        .filter(|(applies, _)| *applies);
    by_age.into_iter().chain(others.map(|(_, what)| format!("{what} may take records at any time"))).collect()
}

fn outcomes(figures: &Figures) -> String {
    let mut table = Table::new(&[Word("OUTCOME"), Figure("RECORDS")]);
    for (name, number) in figures.outcomes.each().into_iter().filter(|(_, number)| *number > 0) {
        table.row(Tone::Neutral, [name.into(), count(number)]);
    }
    let retrying =
        if figures.retrying > 0 { format!(" ({} retrying)", count(figures.retrying)) } else { String::new() };
    table.row(
        if figures.unaccounted > 0 { Tone::Doubtful } else { Tone::Neutral },
        [format!("unaccounted{retrying}"), count(figures.unaccounted)],
    );
    table.row(Tone::Neutral, ["expected".into(), count(figures.expected)]);
    table.finish()
}

fn uncounted(figures: &Figures) -> impl Iterator<Item = String> {
    let all = [
        (figures.outside_cohort, "for records outside the cohort"),
        (figures.other_groups, "from other groups"),
        (figures.before_start, "from before the run began"),
        (figures.rejected, "that kvouch has rejected"),
    ];
    all.into_iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, what)| format!("not counted: {} {what}", counted(number, "decision")))
}

/// A verdict never stands without the fact that something was waived for it.
fn ruling(verdict: Ruling, waivers: &[Waiver]) -> String {
    let word = headline(verdict.weight(), verdict.name());
    if waivers.is_empty() { word } else { format!("{word} ({})", counted(waivers.len() as u64, "waiver")) }
}

fn runs(statuses: &[Status]) -> String {
    let mut table = Table::new(&[
        Name("RUN"),
        Word("STATE"),
        Word("VERDICT"),
        Figure("DONE"),
        Figure("OF"),
        Figure("ETA"),
        Figure("LEFT"),
    ]);
    for status in statuses {
        let (Figures { expected, unaccounted, .. }, left) =
            (status.figures, status.deadline.seconds_since(status.observed_at));
        let verdict = or_dash(status.verdict, |verdict| ruling(verdict, &status.waivers));
        let left = if unaccounted == 0 {
            "-".into()
        } else if left < 0.0 {
            "OVERDUE".into()
        } else {
            words::duration(left)
        };
        let eta = or_dash(status.eta_seconds.filter(|_| unaccounted > 0), words::duration);
        table.row(
            Tone::Neutral,
            [
                status.run_id.clone(),
                status.state.name().into(),
                verdict,
                count(expected - unaccounted),
                count(expected),
                eta,
                left,
            ],
        );
    }
    table.finish()
}

pub fn show_runs(console: &mut Console, statuses: &[Status]) -> Result<(), Failure> {
    match console.format {
        Format::Json => console.json_lines(
            statuses.iter().map(|status| Typed { r#type: "status", object: StatusJson::from(status.clone()) }),
        ),
        Format::Table => console.write(|out| out.write_all(runs(statuses).as_bytes())),
    }
}

pub fn show_status(console: &mut Console, status: &Status) -> Result<(), Failure> {
    show(console, "status", StatusJson::from(status.clone()), || {
        let named = |(what, ranges): (&str, &Vec<SourceRange>)| {
            (!ranges.is_empty()).then(|| format!("{what}: {}", listed(ranges)))
        };
        let lists = [
            ("unaccounted", &status.unaccounted_ranges),
            ("without an owner", &status.unowned_ranges),
            ("conflicting", &status.conflicting_ranges),
        ];
        let purged = status.purged_at.map(|at| format!("its cohort and decisions were purged at {at}"));
        vec![
            runs(std::slice::from_ref(status)),
            outcomes(&status.figures),
            lines(lists.into_iter().filter_map(named).chain(uncounted(&status.figures)).chain(purged)),
            lines(gaps(status)),
            lines(status.replay.iter().flat_map(replay_progress)),
            lines(next_step(status)),
            status.weaker_evidence.as_ref().map(weaker_evidence).unwrap_or_default(),
        ]
    })
}

fn next_step(status: &Status) -> Option<String> {
    let (id, check) = (&status.run_id, status.observed_by.as_ref().filter(|_| status.state == State::Active)?);
    Some(match status.awaits_verdict() {
        true if status.verdict == Some(Ruling::Failed) => {
            format!("Rows are still wrong. Fix the consumer, and start another run with --from-check {check}.")
        }
        true => {
            format!("The records stay unaccounted until their rows are checked: kvouch recovery close {id}")
        }
        false => format!("Fix the consumer first. Then: kvouch recovery replay {id} --execute"),
    })
}

fn gaps(status: &Status) -> Vec<String> {
    match status.verdict {
        Some(_) => status.not_covered.iter().map(|gap| format!("not covered: {}", gap.detail)).collect(),
        None => status.waivers.iter().map(|waiver| format!("`{}` is waived: {}", waiver.what, waiver.reason)).collect(),
    }
}

pub fn held(held: &Held) -> String {
    let detail = held.detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default();
    format!(
        "not sent, since it {}{detail}: {}, at {}",
        held.reason.in_words(),
        counted(held.count, "record"),
        listed(&held.ranges)
    )
}

pub fn replay_progress(progress: &ReplayProgress) -> impl Iterator<Item = String> {
    let why = progress.reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
    let doubt = if progress.in_doubt > 0 {
        format!(", of which {} may be on their way", count(progress.in_doubt))
    } else {
        String::new()
    };
    let (sent, left) = (count(progress.republished), count(progress.left));
    [format!("replay {}{why}: {sent} republished, {left} left{doubt}", progress.state.name())]
        .into_iter()
        .chain(progress.held.iter().map(held))
        .chain((!progress.raced.is_empty()).then(|| {
            let ranges = Vec::from_iter(progress.raced.ranges().take(MOST_RANGES + 1).map(SourceRange::from));
            let records = counted(progress.raced.count(), "record");
            format!(
                "RACED with a newer record of its key, and may have overwritten it: {records}, at {}",
                listed(&ranges)
            )
        }))
}

fn weaker_evidence(evidence: &WeakerEvidence) -> String {
    let mut table = Table::new(&[Word("WEAKER EVIDENCE"), Figure("RECORDS")]);
    let rows = [
        ("republished", Some(evidence.republished)),
        ("committed past", evidence.committed_past),
        ("of those, not back in the dead-letter topic", evidence.not_back_in_dead_letter_topic),
        ("back in the dead-letter topic", evidence.back_in_dead_letter_topic),
    ];
    rows.into_iter().for_each(|(what, number)| table.row(Tone::Neutral, [what.into(), or_dash(number, count)]));
    let caveat = "No decision counts yet, and none of this shows that a record was processed.".to_owned();
    format!("{}\n{}", table.finish(), lines(evidence.unknown.iter().cloned().chain([caveat])))
}

/// The first few ranges.
pub fn listed(ranges: &[SourceRange]) -> String {
    let shown: Vec<String> = ranges.iter().take(MOST_RANGES).map(|range| as_typed(*range)).collect();
    format!("{}{}", shown.join(" "), if ranges.len() > MOST_RANGES { " ..." } else { "" })
}

/// A range as `assign` takes it.
pub fn as_typed(range: SourceRange) -> String {
    format!("{}:{}", range.partition, offsets(OffsetRange::from(range)))
}

/// The revealed values of each side of a mismatch.
pub fn sides(mismatch: &Mismatch) -> [String; 2] {
    let cell = |(name, value): (&String, &Option<String>)| format!("{name}={}", value.as_deref().unwrap_or("NULL"));
    [&mismatch.expected, &mismatch.actual].map(|side| side.iter().flatten().map(cell).collect::<Vec<_>>().join(" "))
}

pub fn mismatch_line(check: &str, one: &Mismatch) -> String {
    let columns = if one.columns.is_empty() { String::new() } else { format!(" in {}", words::list_all(&one.columns)) };
    let rows =
        if one.repeated_rows > 0 { format!(" in {}", counted(one.repeated_rows, "more row")) } else { String::new() };
    let shown = ["expected", "actual"].into_iter().zip(sides(one)).filter(|(_, side)| !side.is_empty());
    let values: String = shown.map(|(name, side)| format!("; {name} {side}")).collect();
    format!("{check}: {}{columns}{rows}{values}; key {}", one.kind, one.key_hash)
}

pub fn show_verdict(console: &mut Console, report: &VerdictReport) -> Result<(), Failure> {
    show(console, "verdict", report, || {
        let weight = report.verdict.weight();
        let mut head = Table::new(&[Word("VERDICT"), Name("RUN"), Name("TOPIC"), Name("GROUP")]);
        head.row(
            tone(weight, Tone::Good),
            [
                ruling(report.verdict, &report.waivers),
                report.run_id.clone(),
                report.topic.clone(),
                or_dash(report.group_id.clone(), |id| id),
            ],
        );
        let list = |title, rows: &mut dyn Iterator<Item = (CheckResult, &String, &String)>| {
            let mut table = Table::new(&[Word("RESULT"), Word(title), Name("WHY")]);
            for (result, name, reason) in rows {
                let (tone, word) = match result {
                    CheckResult::Fail => (Tone::Bad, result.name().to_uppercase()),
                    CheckResult::Inconclusive => (Tone::Doubtful, result.name().to_uppercase()),
                    CheckResult::Pass => (Tone::Good, result.name().into()),
                    CheckResult::NotExamined => (Tone::Neutral, result.name().into()),
                };
                table.row(tone, [word, name.clone(), reason.clone()]);
            }
            table.finish()
        };
        let done = list(
            "DEFINITION OF DONE",
            &mut report.definition_of_done.iter().map(|one| (one.result, &one.name, &one.reason)),
        );
        let checks = (!report.checks.is_empty())
            .then(|| list("CHECK", &mut report.checks.iter().map(|one| (one.result, &one.name, &one.reason))));
        let examples = (report.checks.iter())
            .flat_map(|check| check.examples.iter().take(MOST_MISMATCHES).map(|one| mismatch_line(&check.name, one)));
        let more = (report
            .checks
            .iter()
            .any(|check| check.mismatches > Some(MOST_MISMATCHES as u64) && !check.examples.is_empty()))
        .then(|| format!("`kvouch recovery mismatches {}` lists them all", report.run_id));
        // The gaps that block a pass stand in the table.
        let is_listed =
            |detail: &&String| report.not_covered.iter().all(|gap| gap.detail != **detail || !gap.blocks_pass);
        let gaps = report.not_examined.iter().filter(is_listed).map(|what| format!("not covered: {what}"));
        let not_among_gaps = Figures { before_start: 0, rejected: 0, ..report.figures };
        let remarks = examples.chain(more).chain(uncounted(&not_among_gaps)).chain(gaps);
        vec![head.finish(), outcomes(&report.figures), done, checks.unwrap_or_default(), lines(remarks)]
    })
}

/// Tells of each rejected line as it comes, and of the totals at the end.
#[derive(Default)]
pub struct IngestReport {
    pub total: Ingested,
}

impl IngestReport {
    /// `place` gives a line's file and number, or its partition and offset.
    pub fn add(
        &mut self,
        console: &mut Console,
        mut done: Ingested,
        place: impl Fn(u64) -> (String, u64),
    ) -> Result<(), Failure> {
        let rejections = std::mem::take(&mut done.rejections).into_iter().map(|one| (place(one.line), one.reason));
        let room = MOST_REJECTIONS.saturating_sub(self.total.rejected) as usize;
        for ((source, line), reason) in rejections.clone().take(room) {
            writeln!(std::io::stderr(), "error: {}", printable(&format!("{source}:{line}: {reason}"))).ok();
        }
        if console.format == Format::Json {
            console.json_lines(rejections.map(|((source, line), reason)| Typed {
                r#type: "rejection",
                object: RejectedLineJson { source, line, reason },
            }))?;
        }
        self.total.add(done);
        Ok(())
    }

    pub fn finish(&self, console: &mut Console) -> Result<(), Failure> {
        let Ingested { accepted, repeated, outside_cohort, rejected, passed_over, .. } = self.total;
        let object = IngestTotalsJson { accepted, repeated, outside_cohort, rejected, passed_over };
        show(console, "ingest", object, || {
            let more = [
                (repeated, "there already"),
                (outside_cohort, "outside the cohort"),
                (rejected, "rejected"),
                (passed_over, "passed over"),
            ];
            let more = more
                .into_iter()
                .filter(|(number, _)| *number > 0)
                .map(|(number, what)| format!(", {} {what}", count(number)));
            let rest = (rejected > MOST_REJECTIONS).then(|| "-o json names every line that was rejected".into());
            vec![lines(
                [format!("{} stored{}", counted(accepted, "decision"), more.collect::<String>())]
                    .into_iter()
                    .chain(rest),
            )]
        })
    }
}
