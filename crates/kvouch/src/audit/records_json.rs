//! The `records` object: the offsets of a window or a finding, the findings among them, and a contract to deliver them again.

use kvouch_core::audit::continuous::Overview;
use kvouch_core::finding::{Counts, Kind};
use kvouch_core::recovery::{SourceRange, Wanted, gather};
use kvouch_core::words::counted;
use kvouch_core::{OffsetRange, Timestamp};
use kvouch_engine::recovery::{Selection, Stamped};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::config::UNNAMED_CLUSTER;
use crate::recovery::files::draft_text;
use kvouch_engine::json::AuditFinding;
use kvouch_engine::json::RangeJson;

/// The server does not know who asks.
const OWNER: &str = "on-call";

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "WindowRecords")]
pub struct RecordsJson {
    r#type: &'static str,
    /// The offsets of the committed records that the log has now.
    ranges: Vec<CountedRange>,
    /// The group's and the producers' findings, cut to the ranges. None is `pending`.
    #[schemars(with = "Vec<AuditFinding<'static>>")]
    findings: Vec<Value>,
    /// YAML, for `kvouch recovery plan`.
    contract: Option<String>,
    /// Which records the contract is for, or why there is none.
    contract_reason: String,
}

#[derive(Serialize, JsonSchema)]
struct CountedRange {
    #[serde(flatten)]
    range: RangeJson,
    count: u64,
}

pub struct WindowFacts<'a> {
    pub cluster: &'a str,
    pub topic: &'a str,
    pub group: Option<&'a str>,
    pub selection: Selection,
    pub stamped: Stamped,
    /// `logged` and `counts` are what the audit has counted in the windows that lie wholly inside.
    pub logged: u64,
    pub counts: Counts,
    pub findings: Vec<Piece>,
}

/// The part of a finding that lies in one range.
pub struct Piece {
    kind: Kind,
    range: OffsetRange,
    count: u64,
    json: Value,
}

fn overlap(one: OffsetRange, other: OffsetRange) -> Option<OffsetRange> {
    let both = OffsetRange { from: one.from.max(other.from), to: one.to.min(other.to), ..one };
    (one.partition == other.partition && both.from <= both.to).then_some(both)
}

impl WindowFacts<'_> {
    pub fn start(&self) -> Timestamp {
        match &self.selection {
            Selection::Span(span) => span.start,
            Selection::Offsets(_) => self.stamped.first_at.unwrap_or(Timestamp::EPOCH),
        }
    }

    pub fn add_shown(&mut self, overview: &Overview) {
        for finding in overview.clients.iter().flat_map(|client| &client.findings) {
            let pieces = self.pieces(&json!(AuditFinding::new(self.cluster, self.topic, finding)));
            self.findings.extend(pieces.unwrap_or_default());
        }
    }

    pub fn lacks_findings(&self) -> bool {
        self.counts.found().any(|(kind, _)| kind != Kind::Pending && self.lacks(kind))
    }

    /// A receipt may have corrected a finding since it joined the trail, so only those that the counts call for are taken.
    pub fn add_past(&mut self, trail: impl Iterator<Item = Value>) {
        // A finding with a `side` is a mirror's.
        for finding in trail.filter(|finding| finding.get("side").is_none()) {
            for piece in self.pieces(&finding).unwrap_or_default() {
                let is_known = self.of(piece.kind).any(|known| overlap(known.range, piece.range).is_some());
                self.findings.extend((!is_known && self.lacks(piece.kind)).then_some(piece));
            }
        }
    }

    fn of(&self, kind: Kind) -> impl Iterator<Item = &Piece> {
        self.findings.iter().filter(move |piece| piece.kind == kind)
    }

    fn named(&self, kind: Kind) -> u64 {
        self.of(kind).map(|piece| piece.count).sum()
    }

    fn lacks(&self, kind: Kind) -> bool {
        self.named(kind) < self.counts[kind]
    }

    fn pieces(&self, finding: &Value) -> Option<Vec<Piece>> {
        let kind = finding["kind"].as_str()?.parse().ok().filter(|kind| *kind != Kind::Pending)?;
        if finding["group_id"].as_str().is_some_and(|group| Some(group) != self.group) {
            return None;
        }
        let (partition, from, to) =
            (finding["partition"].as_i64()?, finding["from"].as_u64()?, finding["to"].as_u64()?);
        let whole = SourceRange { partition: partition.try_into().ok()?, from, to }.into();
        let piece = |range: OffsetRange| {
            let (count, mut json) = (self.stamped.records.count_in(range), finding.clone());
            (json["from"], json["to"], json["count"]) = (range.from.get().into(), range.to.get().into(), count.into());
            (count > 0).then_some(Piece { kind, range, count, json })
        };
        Some(self.stamped.ranges.iter().filter_map(|range| piece(overlap(whole, *range)?)).collect())
    }

    /// A contract for the skipped records or, where there are none, for all.
    fn contract(&self) -> Result<String, String> {
        let skipped: Vec<OffsetRange> = self.of(Kind::Skipped).map(|piece| piece.range).collect();
        let (ranges, kind) = (if skipped.is_empty() { &self.stamped.ranges } else { &skipped }, Kind::Skipped.name());
        let finding =
            |range: &OffsetRange| (0, json!({ "kind": kind, "topic": self.topic, "ranges": [RangeJson::from(range)] }));
        // The start gives the id, so that asking again gives the same contract.
        let mut contract = gather(ranges.iter().map(finding), &Wanted::default(), self.start())
            .map_err(|error| error.to_string())?
            .contract;
        contract.expectations.expected_record_count =
            contract.source.offsets.iter().map(|range| self.stamped.records.count_in((*range).into())).sum();
        if skipped.is_empty() {
            contract.reason = match &self.selection {
                Selection::Span(span) => format!("the records stamped from {} until {}", span.start, span.end),
                Selection::Offsets(range) => {
                    format!("offsets {}-{} of partition {}", range.from, range.to, range.partition)
                }
            };
        }
        (contract.owner, contract.consumer_group) = (OWNER.into(), self.group.map(String::from));
        contract.source.cluster = (self.cluster != UNNAMED_CLUSTER).then(|| self.cluster.into());
        contract.check().map_err(|error| error.to_string())?;
        draft_text(&contract).map_err(|failure| failure.to_string())
    }

    fn contract_with_reason(&self) -> (Option<String>, String) {
        let (all, skipped) = (self.stamped.records.count(), self.named(Kind::Skipped));
        let whole = if matches!(self.selection, Selection::Span(_)) { "window" } else { "range" };
        let (contract, mut reason) = match self.contract() {
            _ if all == 0 => (None, format!("The log has no record in this {whole}.")),
            Err(why) => (None, format!("No contract can be drafted: {why}.")),
            Ok(text) if skipped > 0 => {
                (Some(text), format!("This contract is for the {whole}'s {}.", counted(skipped, "skipped record")))
            }
            Ok(text) => (
                Some(text),
                format!(
                    "No finding names a skipped record, so this contract is for all of the {whole}'s {}.",
                    counted(all, "record")
                ),
            ),
        };
        if all < self.logged {
            reason += &format!(" The audit counted {} in it, and not all were found.", counted(self.logged, "record"));
        }
        if self.lacks(Kind::Skipped) {
            let found = counted(self.counts[Kind::Skipped], "skipped record");
            reason += &format!(" The audit counted {found} in it, and not all can be named here: run `kvouch audit`.");
        }
        (contract, reason)
    }
}

impl From<WindowFacts<'_>> for RecordsJson {
    fn from(mut facts: WindowFacts<'_>) -> Self {
        facts.findings.sort_by_key(|piece| (piece.range.partition, piece.range.from));
        let ((contract, contract_reason), Stamped { ranges, records, .. }) =
            (facts.contract_with_reason(), facts.stamped);
        Self {
            r#type: "records",
            ranges: ranges
                .iter()
                .map(|range| CountedRange { range: range.into(), count: records.count_in(*range) })
                .collect(),
            findings: facts.findings.into_iter().map(|piece| piece.json).collect(),
            contract,
            contract_reason,
        }
    }
}
