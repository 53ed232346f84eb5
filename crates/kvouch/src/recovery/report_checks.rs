//! The part of the HTML report that shows the checks: what each compared, and what it found, now and before.

use kvouch_core::recovery::{CheckDefinition, CheckReport, CheckResult, Evidence, Mismatch};
use kvouch_core::words::{self, count, counted};
use maud::{Markup, html};

use super::view::sides;

pub fn badge(word: &str) -> Markup {
    html! { span class={ "badge " (word.replace(' ', "-")) } { (word) } }
}

pub fn checks(evidence @ Evidence { verdict, findings }: &Evidence) -> Markup {
    let own = verdict.checks.iter().filter(|check| findings.contract.own_checks().any(|name| name == check.name));
    html! {
        h2 { "How the state was checked" }
        p { "The source of truth is declared to be: " (findings.contract.reconciliation.source_of_truth) "." }
        @if findings.contract.own_checks().next().is_none() { p { strong { "No check looked at the state." } } }
        @if let Some(keys) = &findings.keys {
            p {
                "The records are about " (counted(keys.total, "business key")) ". The checks compared the rows of " (count(keys.covered)) " of them."
                @if keys.deleted > 0 { " " (count(keys.deleted)) " more were deleted by their last record, and have no row." }
            }
        }
        @for one in own { (check(one, evidence)) }
    }
}

fn check(report: &CheckReport, Evidence { findings, .. }: &Evidence) -> Markup {
    let changes = Vec::from_iter(findings.amendments.iter().filter(|one| one.check == report.name));
    let mut first = findings.earlier_verdicts.iter().take(1).flat_map(|first| &first.checks);
    let before = first.find(|one| one.name == report.name && !one.examples.is_empty());
    html! {
        h3 { (badge(report.result.name())) " " (report.name) }
        p { (report.reason) "." }
        @if let Some(checked) = &report.checked {
            (definition(checked, Some(report)))
            @if !report.columns.is_empty() { p { "Columns compared: " (words::list_all(&report.columns)) "." } }
        }
        @for (name, number) in &report.excepted { p { (counted(*number, "key")) " may differ, for this reason: " (name) } }
        @if !report.examples.is_empty() && report.result != CheckResult::Pass {
            (mismatches(&report.examples))
        }
        @if let Some(before) = before {
            p { strong { "Before the repair" } " it found " (count(before.mismatches.unwrap_or(0))) " wrong. The first are:" }
            (mismatches(&before.examples))
        }
        @if let Some(first) = findings.frozen.checks.get(&report.name).filter(|first| !changes.is_empty() || report.checked.as_ref().is_some_and(|now| now.sources != first.sources)) {
            p { strong { "This check was changed after the run began." } " At the start it was:" }
            (definition(first, None))
            @for change in changes { p { "At " (change.at) ", " (change.by) " changed it to:" } (definition(&change.definition, None)) }
        }
    }
}

fn mismatches(all: &[Mismatch]) -> Markup {
    html! {
        table {
            tr { th { "Mismatch" } th { "Columns" } th { "Expected" } th { "Actual" } th { "Key's hash" } }
            @for one in all {
                tr { td { (one.kind) } td { (one.columns.join(", ")) } @for side in sides(one) { td { (side) } } td { code.hash { (one.key_hash) } } }
            }
        }
    }
}

fn definition(definition: &CheckDefinition, found: Option<&CheckReport>) -> Markup {
    let role = |role: &str| match role {
        "expected" => "What should be",
        "topic" => "What should be, by the topic",
        "actual" => "What is",
        "coverage" => "Rows looked at",
        _ => "Must find no row",
    };
    html! {
        dl {
            @for source in &definition.sources {
                dt { (role(&source.role)) }
                dd {
                    code.hash { (source.location) }
                    @if let Some(rows) = found.and_then(|found| found.rows.get(&source.role)) { ", " (counted(*rows, "row")) }
                    @for (name, value) in &source.notation { ", " (name.replace('_', " ")) " " (value) }
                    @if let Some(sha256) = found.and_then(|found| found.file_digests.get(&source.role)) { br; "SHA-256 " code.hash { (sha256) } }
                    @if let Some(query) = &source.query { pre { (query) } }
                }
            }
            @if !definition.key.is_empty() { dt { "Rows are matched by" } dd { (words::list_all(&definition.key)) } }
            @for (column, most) in &definition.tolerance { dt { "Tolerance" } dd { (column) " may differ by " (most) } }
        }
    }
}

pub fn earlier_verdicts(Evidence { findings, .. }: &Evidence) -> Markup {
    html! {
        @if !findings.earlier_verdicts.is_empty() {
            h2 { "Earlier verdicts" }
            table {
                tr { th { "When" } th { "Asked by" } th { "Verdict" } th.number { "Records left" } th { "Checks" } }
                @for one in &findings.earlier_verdicts {
                    tr {
                        td { (one.at) } td { (one.by) } td { (badge(one.verdict.name())) } td.number { (count(one.unaccounted)) }
                        td {
                            @for check in &one.checks {
                                div { (check.name) ": " (check.reason) @for (role, sha256) in &check.file_digests { "; " (role) " file " code title=(sha256) { (sha256.get(..12).unwrap_or(sha256)) } } }
                            }
                        }
                    }
                }
            }
        }
    }
}
