//! A run's evidence as one HTML page, which loads nothing and runs nothing.

use kvouch_core::recovery::{Evidence, Ruling, Signatories};
use kvouch_core::words::{self, count};
use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use super::report_checks::badge;
use super::report_checks::{checks, earlier_verdicts};
use super::view::{as_typed, replay_progress};

const STYLE: &str = include_str!("report.css");
const MOST_CLASSES: usize = 200;
const MOST_RANGES: usize = 20;

/// The verdict, for a reader who does not know kvouch.
fn meaning(Evidence { verdict, findings }: &Evidence) -> &'static str {
    match verdict.verdict {
        Ruling::Proven if findings.is_judged_by_0_1_0() => {
            "Each record has an outcome, and each check that the run had has passed."
        }
        Ruling::Proven if findings.contract.observer().is_some() => {
            "Proven by observation: the rows that were wrong now hold what their records say."
        }
        Ruling::Proven => "Each record has an outcome, and the repaired data has passed its checks.",
        Ruling::Accounted => {
            "Each record has an outcome. That the data is now right was not proven: that check was waived."
        }
        Ruling::Inconclusive => "The repair is neither shown to have worked nor to have failed.",
        Ruling::Failed => "The repair has not met its conditions.",
    }
}

fn condition(name: &str) -> &str {
    match name {
        "cohort_declared" => "The records were fixed at the start",
        "dry_run_made" => "They were counted beforehand",
        "every_record_terminal" => "Each has an outcome",
        "no_conflict" => "None was processed twice, or has outcomes that conflict",
        "failures_owned" => "Each failure has an owner",
        "failures_within_limit" => "The failures are within the limit",
        "checks_passed" => "The checks pass",
        "source_of_truth_named" => "A source of truth is named",
        "covered" => "None of the gaps listed here forbids a pass",
        other => other,
    }
}

/// `signed_with` is a key's fingerprint.
pub fn html_report(evidence: &Evidence, sha256: &str, signed_with: Option<&str>) -> String {
    let (verdict, findings) = (&evidence.verdict, &evidence.findings);
    let (contract, scan, figures) = (&findings.contract, &findings.frozen.scan, &verdict.figures);
    let counts = figures
        .outcomes
        .each()
        .into_iter()
        .chain([("unaccounted", figures.unaccounted)])
        .filter(|(_, number)| *number > 0);
    let Signatories { closed_by, approved_by, .. } = Signatories::of(&findings.acts);
    let content = html! {
        h1 { "Recovery " (verdict.run_id) " " (badge(verdict.verdict.name())) }
        p { strong { (meaning(evidence)) } }
        p {
            "After an incident, " (words::counted(figures.expected, "record")) " of the Kafka topic " (scan.topic) " had to be processed again. "
            "kvouch fixed that list, called the cohort, at the start. "
            @if contract.observer().is_some() { "A record has its outcome once a check finds its row right. The application reported nothing." }
            @else { "The application then reported what it did with each record, in a decision. Checks look at the data itself, and do not rest on those reports." }
        }
        @if !verdict.not_examined.is_empty() {
            h2 { "What this does not cover" }
            ul { @for what in &verdict.not_examined { li { (what) } } }
        }
        h2 { "The run" }
        dl {
            dt { "Reason" } dd { (contract.reason) }
            dt { "Owner" } dd { (contract.owner) " (" (contract.run_type) ")" }
            dt { "Records of" } dd { (scan.topic) " on " (scan.cluster) @if let Some(id) = &scan.topic_id { ", with the id " code { (id) } } }
            dt { "Decided by" } dd { (verdict.group_id.as_deref().unwrap_or("a group that is not named")) }
            dt { "Started" } dd { (scan.planned_at) }
            dt { "Deadline" } dd { (scan.deadline) }
            dt { "Judged" } dd { (verdict.judged_at) @if verdict.closed { ", and closed" } @else { ", while the run was open" } }
            @if let Some(name) = closed_by { dt { "Closed by" } dd { (name) } }
            @if let Some(name) = approved_by { dt { "Approved by" } dd { (name) } }
        }
        h2 { "The conditions" }
        table { @for one in &verdict.definition_of_done { tr { td { (badge(one.result.name())) } th { (condition(&one.name)) } td { (one.reason) } } } }
        (checks(evidence))
        (earlier_verdicts(evidence))
        h2 { "Outcomes of " (words::counted(figures.expected, "record")) }
        table { @for (name, number) in counts { tr { th { (name.replace('_', " ")) } td.number { (count(number)) } td { meter max=(figures.expected) value=(number) {} } } } }
        @if figures.outside_cohort + figures.other_groups > 0 {
            p.note { "Not counted: " (words::counted(figures.outside_cohort, "decision")) " outside the cohort, and " (count(figures.other_groups)) " from other groups." }
        }
        (records(evidence))
        @if !findings.rejections.is_empty() {
            h2 { "Decisions that were rejected" }
            table {
                tr { th { "Why" } th { "Outcome" } th.number { "Rejected" } th.number { "Not sent again" } th { "Such as" } }
                @for some in &findings.rejections {
                    tr { td { (some.reason) } td { (some.outcome.map_or("unreadable", |outcome| outcome.name())) } td.number { (count(some.count)) } td.number { (count(some.open)) } td { (some.example.as_deref().unwrap_or_default()) } }
                }
            }
        }
        @if let Some(replay) = &findings.replay {
            h2 { "The replay" }
            p { "kvouch wrote the records to " (contract.replay.as_ref().and_then(|own| own.topic()).unwrap_or("the topics that they came from")) " again, from " (replay.started_at) " on." }
            ul { @for line in replay_progress(replay) { li { (line) } } }
        }
        h2 { "The cohort" }
        table {
            tr { td.number { (count(scan.tally.offsets)) } td { "offsets in the ranges" } }
            @for (why, number) in scan.tally.deductions() { @if number > 0 { tr { td.number { "− " (count(number)) } td { (why) } } } }
            tr { td.number { "= " (count(scan.tally.selected)) } th { "records in the cohort" } }
        }
        h2 { "Who did what" }
        table { @for act in &findings.acts { tr { td { (act.at) } th { (act.by) } td.note { @if act.authenticated { "by token" } @else { "as typed" } } td { (act.action) @if let Some(note) = &act.note { ": " (note) } } } } }
        p.note { "A name by token is one that a server has checked. Nothing has checked a name as typed." }
    };
    page(&format!("Recovery {}: {}", verdict.run_id, verdict.verdict.name()), content, sha256, signed_with)
}

/// The frame of every report.
pub fn page(title: &str, content: Markup, sha256: &str, signed_with: Option<&str>) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                (content)
                footer {
                    "Times are in UTC. The JSON evidence, which " code { "kvouch verify" } " checks, has the SHA-256 " code { (sha256) } ". "
                    @if let Some(key) = signed_with { "It is signed with the key " code { (key) } "; this page is not." } @else { "It is not signed." }
                }
            }
        }
    };
    page.into_string()
}

fn records(Evidence { verdict, findings }: &Evidence) -> Markup {
    let attempts = findings.contract.safety.max_retry_attempts;
    html! {
        table {
            tr { th { "Counts as" } th { "Decisions" } th { "Owner" } th.number { "Records" } th { "Partition:offsets" } }
            @for class in findings.records.iter().take(MOST_CLASSES) {
                tr {
                    td { (class.state(attempts, verdict.closed).name().to_lowercase().replace('_', " ")) }
                    td { code { (class.decisions.in_words()) } }
                    td { (class.owner.as_deref().unwrap_or_default()) }
                    td.number { (count(class.offsets.count())) }
                    td {
                        @for range in class.offsets.ranges().take(MOST_RANGES) { code { (as_typed(range.into())) } " " }
                        @if class.offsets.ranges().nth(MOST_RANGES).is_some() { "…" }
                    }
                }
            }
        }
        @if findings.records.len() > MOST_CLASSES { p.note { "The JSON evidence has " (count((findings.records.len() - MOST_CLASSES) as u64)) " more rows." } }
    }
}
