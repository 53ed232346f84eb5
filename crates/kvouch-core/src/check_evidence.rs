//! The evidence of one `reconcile`, `diff` or `audit`. A field here may be added, but never renamed, retyped or removed.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Timestamp;

const MOST_FINDINGS: usize = 10_000;
/// The words of a verdict, from the worst to the best.
const VERDICTS: [&str; 5] = ["different", "violated", "inconclusive", "equal", "delivered"];
/// The kinds of finding that a summary of `reconcile` counts.
const ROW_KINDS: [&str; 6] = ["missing", "different", "stale", "unexpected", "repeated", "returned"];

/// What one command has found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckEvidence {
    /// `reconcile`, `diff` or `audit`.
    pub command: String,
    /// The version of kvouch that ran it.
    pub version: String,
    pub began_at: Timestamp,
    pub ended_at: Timestamp,
    /// What was read, and the settings that it was compared with. No password is among them.
    pub sources: BTreeMap<String, String>,
    /// The worst verdict among the summaries.
    pub verdict: String,
    /// The summaries, as `-o json` prints them.
    pub summaries: Vec<Value>,
    /// The first 10,000 findings, as `-o json` prints them.
    pub findings: Vec<Value>,
    /// The records or rows of all findings, by kind.
    pub found: BTreeMap<String, u64>,
}

fn add_counts<'a>(counts: &mut BTreeMap<String, u64>, findings: impl IntoIterator<Item = &'a Value>) {
    for finding in findings {
        let total = counts.entry(finding["kind"].as_str().unwrap_or_default().into()).or_default();
        *total = total.saturating_add(finding["count"].as_u64().unwrap_or(0));
    }
}

impl CheckEvidence {
    pub fn new(command: &str, version: &str, began_at: Timestamp) -> Self {
        let (sources, verdict, summaries, findings, found) = Default::default();
        Self {
            command: command.into(),
            version: version.into(),
            began_at,
            ended_at: began_at,
            sources,
            verdict,
            summaries,
            findings,
            found,
        }
    }

    pub fn add_finding(&mut self, finding: Value) {
        add_counts(&mut self.found, [&finding]);
        self.findings.extend((self.findings.len() < MOST_FINDINGS).then_some(finding));
    }

    pub fn add_summary(&mut self, summary: Value) {
        self.summaries.push(summary);
        self.verdict = self.worst_verdict().into();
    }

    fn worst_verdict(&self) -> &'static str {
        let is_given = |word: &&str| self.summaries.iter().any(|summary| summary["verdict"] == *word);
        VERDICTS.into_iter().find(is_given).unwrap_or("inconclusive")
    }

    pub fn passes(&self) -> bool {
        matches!(&*self.verdict, "equal" | "delivered")
    }

    pub fn has_all_findings(&self) -> bool {
        self.findings.len() < MOST_FINDINGS
    }

    pub fn gaps(&self) -> impl Iterator<Item = &Value> {
        self.summaries.iter().filter_map(|summary| summary["not_covered"].as_array()).flatten()
    }

    /// Each way in which the evidence contradicts itself.
    pub fn flaws(&self) -> Vec<String> {
        let mut listed = BTreeMap::new();
        add_counts(&mut listed, &self.findings);
        let summed =
            |kind: &str| self.summaries.iter().filter_map(|one| one[kind].as_u64()).fold(0, u64::saturating_add);
        let (is_of_rows, found) =
            (self.command == "reconcile", |kind: &str| self.found.get(kind).copied().unwrap_or(0));
        let flaws = [
            (self.verdict != self.worst_verdict(), "its verdict is not that of its summaries"),
            (
                self.passes() && self.gaps().any(|gap| gap["blocks_pass"] == true),
                "it passes in spite of a gap that forbids that",
            ),
            (self.passes() && is_of_rows && !self.found.is_empty(), "it passes in spite of its findings"),
            (self.has_all_findings() && listed != self.found, "its counts do not follow from its findings"),
            (
                is_of_rows && ROW_KINDS.iter().any(|kind| summed(kind) != found(kind)),
                "its summaries do not count its findings",
            ),
        ];
        flaws.into_iter().filter(|(applies, _)| *applies).map(|(_, flaw)| flaw.into()).collect()
    }
}
