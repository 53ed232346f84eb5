//! A run's evidence as one HTML page, which loads nothing and runs nothing.

use kvouch_core::recovery::{CheckReport, CheckResult, Evidence, Signatories};
use kvouch_core::words::{self, count};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::view::{as_typed, sides};

const STYLE: &str = include_str!("report.css");
const MOST_CLASSES: usize = 200;
const MOST_RANGES: usize = 20;

fn badge(word: &str) -> Markup {
    html! { span class={ "badge " (word.replace(' ', "-")) } { (word) } }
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
    let Signatories { closed_by, approved_by } = Signatories::of(&findings.acts);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Recovery " (verdict.run_id) ": " (verdict.verdict.name()) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "Recovery " (verdict.run_id) " " (badge(verdict.verdict.name())) }
                p { (contract.reason) }
                dl {
                    dt { "Owner" } dd { (contract.owner) " (" (contract.run_type) ")" }
                    dt { "Records of" } dd { (scan.topic) " on " (scan.cluster) @if let Some(id) = &scan.topic_id { ", with the id " code { (id) } } }
                    dt { "Decided by" } dd { (verdict.group_id.as_deref().unwrap_or("a group that is not named")) }
                    dt { "Started" } dd { (scan.planned_at) }
                    dt { "Deadline" } dd { (scan.deadline) }
                    dt { "Judged" } dd { (verdict.judged_at) @if verdict.closed { ", and closed" } @else { ", while the run was open" } }
                    @if let Some(name) = closed_by { dt { "Closed by" } dd { (name) } }
                    @if let Some(name) = approved_by { dt { "Approved by" } dd { (name) } }
                }
                h2 { "Definition of done" }
                table { @for one in &verdict.definition_of_done { tr { td { (badge(one.result.name())) } th { (one.name.replace('_', " ")) } td { (one.reason) } } } }
                @for what in &verdict.not_examined { p.note { "Not examined: " (what) "." } }
                h2 { "Outcomes of " (words::counted(figures.expected, "record")) }
                table { @for (name, number) in counts { tr { th { (name.replace('_', " ")) } td.number { (count(number)) } td { meter max=(figures.expected) value=(number) {} } } } }
                @if figures.outside_cohort + figures.other_groups > 0 {
                    p.note { "Not counted: " (words::counted(figures.outside_cohort, "decision")) " outside the cohort, and " (count(figures.other_groups)) " from other groups." }
                }
                (records(evidence))
                @if !verdict.checks.is_empty() { h2 { "Checks against " (contract.reconciliation.source_of_truth) } }
                @for one in &verdict.checks { (check(one)) }
                h2 { "The cohort" }
                table {
                    tr { td.number { (count(scan.tally.offsets)) } td { "offsets in the ranges" } }
                    @for (why, number) in scan.tally.deductions() { @if number > 0 { tr { td.number { "− " (count(number)) } td { (why) } } } }
                    tr { td.number { "= " (count(scan.tally.selected)) } th { "records in the cohort" } }
                }
                h2 { "Who did what" }
                table { @for act in &findings.acts { tr { td { (act.at) } th { (act.by) } td { (act.action) @if let Some(note) = &act.note { ": " (note) } } } } }
                p.note { "Names are as they were declared, and are not authenticated." }
                footer {
                    "Times are in UTC. The JSON evidence, which " code { "kvouch recovery verify" } " checks, has the SHA-256 " code { (sha256) } ". "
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
                    td { (class.decisions.state(attempts, verdict.closed).name().to_lowercase().replace('_', " ")) }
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

fn check(report: &CheckReport) -> Markup {
    html! {
        h3 { (badge(report.result.name())) " " (report.name) }
        p { (report.reason) }
        @for (name, number) in &report.excepted { p.note { (words::counted(*number, "key")) " excepted: " (name) } }
        @if !report.examples.is_empty() && report.result != CheckResult::Pass {
            table {
                tr { th { "Mismatch" } th { "Columns" } th { "Expected" } th { "Actual" } th { "Key's hash" } }
                @for one in &report.examples {
                    tr { td { (one.kind) } td { (one.columns.join(", ")) } @for side in sides(one) { td { (side) } } td { code.hash { (one.key_hash) } } }
                }
            }
        }
    }
}
