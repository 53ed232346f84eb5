//! A check's evidence as one HTML page.

use kvouch_core::check_evidence::CheckEvidence;
use kvouch_core::words::count;
use kvouch_engine::recovery::EvidenceFile;
use maud::{Markup, html};
use serde_json::Value;

use crate::recovery::report::{badge, page};

const MOST_FINDINGS: usize = 500;

fn question(command: &str) -> &'static str {
    match command {
        "diff" => "Is the copy of a Kafka topic complete?",
        "audit" => "Did every record of a Kafka topic reach its consumers, once and on time?",
        _ => "Does the data in a table agree with its source?",
    }
}

/// Nothing for null, and for a list of objects, which only the JSON evidence has.
fn in_words(value: &Value) -> Option<String> {
    let joined = |parts: Option<Vec<String>>| parts.filter(|parts| !parts.is_empty()).map(|parts| parts.join(", "));
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.as_u64().map_or(number.to_string(), count)),
        Value::Bool(is) => Some(if *is { "yes" } else { "no" }.into()),
        Value::Array(items) => joined(items.iter().map(|item| item.as_str().map(String::from)).collect()),
        Value::Object(fields) => {
            joined(fields.iter().map(|(name, value)| Some(format!("{name}: {}", value.as_str()?))).collect())
        }
    }
}

fn summary(summary: &Value) -> Markup {
    let fields = summary.as_object().into_iter().flatten().filter(|(name, value)| *name != "type" && **value != 0);
    let topics = summary["topics"].as_array().into_iter().flatten();
    html! {
        dl {
            @for (name, words) in fields.filter_map(|(name, value)| Some((name, in_words(value)?))) { dt { (name.replace('_', " ")) } dd { (words) } }
            @for topic in topics {
                dt { (topic["topic"].as_str().unwrap_or_default()) }
                dd { (topic["verdict"].as_str().unwrap_or_default()) " in " (topic["target_topic"].as_str().unwrap_or("no topic")) }
            }
        }
    }
}

pub fn html_report(evidence: &CheckEvidence, file: &EvidenceFile) -> String {
    let columns = ["kind", "topic", "partition", "from", "to", "count", "reason"];
    let content = html! {
        h1 { "kvouch " (evidence.command) " " (badge(&evidence.verdict)) }
        p { strong { (question(&evidence.command)) " " @if evidence.passes() { "Yes, as far as it was examined." } @else if evidence.verdict == "inconclusive" { "That could not be told." } @else { "No." } } }
        p { "It was examined from " (evidence.began_at) " to " (evidence.ended_at) ", by kvouch " (evidence.version) "." }
        @if evidence.gaps().next().is_some() {
            h2 { "What this does not cover" }
            ul { @for gap in evidence.gaps() { li { (gap["detail"].as_str().unwrap_or_default()) @if gap["blocks_pass"] == true { strong { " (this forbids a pass)" } } } } }
        }
        h2 { "What was read" }
        dl { @for (name, value) in &evidence.sources { dt { (name) } dd { code.hash { (value) } } } }
        h2 { "The result" }
        @for one in &evidence.summaries { (summary(one)) }
        @if !evidence.findings.is_empty() {
            h2 { "Findings" }
            table {
                tr { @for name in columns { th { (name) } } }
                @for one in evidence.findings.iter().take(MOST_FINDINGS) { tr { @for name in columns { td { (in_words(&one[name]).unwrap_or_default()) } } } }
            }
            @if evidence.findings.len() > MOST_FINDINGS { p.note { "These are the first " (MOST_FINDINGS) ". The JSON evidence has more." } }
        }
    };
    page(
        &format!("kvouch {}: {}", evidence.command, evidence.verdict),
        content,
        &file.sha256,
        file.signed_with().as_deref(),
    )
}
