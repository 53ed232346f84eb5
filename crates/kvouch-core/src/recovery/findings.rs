//! Drafts a contract from what `audit`, `diff`, `lag` or `reconcile` has found.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::contract::{Expectations, Reconciliation, is_name};
use super::whole_number::whole_number;
use super::{BUILT_IN, Contract, Source, SourceRange};
use crate::{Timestamp, words};

const JUMP: &str = "commit_jumped";
/// The records of such findings are still in the log, and somebody has not had them.
const USUAL_KINDS: [&str; 4] = ["skipped", "missing", "altered", JUMP];
/// Stands for the kind of a row's finding that no record mends.
const BY_HAND: &str = "that no replay mends";

#[derive(Debug, Default)]
pub struct Wanted {
    pub kinds: Vec<String>,
    pub topic: Option<String>,
    pub group: Option<String>,
}

pub struct Gathered {
    pub contract: Contract,
    /// Whether the contract's count is one of records, and not only of offsets.
    pub is_counted: bool,
    /// The records of other findings, by kind.
    pub left_out: BTreeMap<String, u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum FindingsError {
    #[error("line {0}: it has no `partition`, `from` and `to` that make a range")]
    NoRange(u64),
    #[error("a run has one topic and group, and these findings are of {}: choose with --topic and --group", words::list(.0))]
    SeveralSubjects(Vec<String>),
    #[error("a run repairs one table, and these findings are of the checks {}", words::list(.0))]
    SeveralChecks(Vec<String>),
    #[error("it has no finding whose records could be delivered again")]
    NoFinding,
    #[error("it has no finding whose records could be delivered again, only {}: choose with --kind", words::list_all(.0))]
    OtherKinds(Vec<String>),
}

fn range(object: &Value) -> Option<SourceRange> {
    let range = SourceRange {
        partition: whole_number(&object["partition"])?.try_into().ok()?,
        from: whole_number(&object["from"])?,
        to: whole_number(&object["to"])?,
    };
    (range.from <= range.to && range.to < i64::MAX as u64).then_some(range)
}

/// `objects` are findings, events and alerts among others, each with its line.
pub fn gather(
    objects: impl Iterator<Item = (u64, Value)>,
    wanted: &Wanted,
    now: Timestamp,
) -> Result<Gathered, FindingsError> {
    let (mut found, mut left_out) = (BTreeMap::<_, Vec<(SourceRange, Option<u64>, String)>>::new(), BTreeMap::new());
    let mut checks = BTreeSet::new();
    for (line, object) in objects {
        let text = |key: &str| object[key].as_str().map(str::trim).filter(|text| !text.is_empty()).map(String::from);
        let Some(kind) = text("event")
            .or(text("alert").filter(|kind| kind == JUMP))
            .or(text("kind"))
            .map(|kind| kind.to_lowercase())
        else {
            continue;
        };
        let (topic, group) = (text("topic").unwrap_or_default(), text("group_id"));
        if wanted.topic.as_ref().is_some_and(|name| *name != topic) || (wanted.group.is_some() && wanted.group != group)
        {
            continue;
        }
        // Only a finding of `reconcile` has columns. Its count is of rows, and it names one record.
        let is_of_row = object.get("columns").is_some();
        if is_of_row && ((text("from").is_none() && !object["from"].is_number()) || object["cause"] == "soft_deleted") {
            *left_out.entry(format!("{kind} {BY_HAND}")).or_default() += 1;
            continue;
        }
        checks.extend(text("check").filter(|_| is_of_row));
        let ranges: Option<Vec<SourceRange>> = object["ranges"]
            .as_array()
            .map_or(std::slice::from_ref(&object), |ranges| ranges)
            .iter()
            .map(range)
            .collect();
        let ranges = ranges.ok_or(FindingsError::NoRange(line))?;
        let is_wanted = if wanted.kinds.is_empty() {
            is_of_row || USUAL_KINDS.contains(&&*kind)
        } else {
            wanted.kinds.iter().any(|one| one.eq_ignore_ascii_case(&kind))
        };
        let count = if is_of_row { Some(1) } else { whole_number(&object["count"]).filter(|_| kind != JUMP) };
        match is_wanted {
            true => found
                .entry((text("cluster"), topic, group))
                .or_default()
                .extend(ranges.into_iter().map(|range| (range, count, kind.clone()))),
            false => *left_out.entry(kind).or_default() += count.unwrap_or(0),
        }
    }
    if found.len() > 1 {
        let named = found
            .keys()
            .map(|(_, topic, group)| group.as_ref().map_or(topic.clone(), |group| format!("{group} on {topic}")));
        return Err(FindingsError::SeveralSubjects(named.collect()));
    }
    let Some(((cluster, topic, consumer_group), mut found)) = found.pop_first() else {
        let kinds = Vec::from_iter(left_out.into_keys());
        return Err(if kinds.is_empty() { FindingsError::NoFinding } else { FindingsError::OtherKinds(kinds) });
    };
    found.sort();
    found.dedup();
    let mut offsets: Vec<SourceRange> = found.iter().map(|(range, ..)| *range).collect();
    offsets.dedup_by(|next, kept| {
        let overlaps = next.partition == kept.partition && next.from <= kept.to;
        kept.to = if overlaps { kept.to.max(next.to) } else { kept.to };
        overlaps
    });
    let counted = found
        .iter()
        .try_fold(0u64, |sum, (_, count, _)| sum.checked_add((*count)?))
        .filter(|_| offsets.len() == found.len());
    let kinds: BTreeSet<&str> = found.iter().map(|(.., kind)| &**kind).collect();
    let stamp = now.to_jiff().strftime("%Y%m%d-%H%M%S");
    let id =
        Some(format!("{topic}-{stamp}")).filter(|id| is_name(id, 128)).unwrap_or_else(|| format!("recovery-{stamp}"));
    let contract = Contract {
        id,
        reason: format!("{} records", words::list_all(kinds)),
        run_type: "incident_repair".into(),
        consumer_group,
        expectations: Expectations { expected_record_count: counted.unwrap_or(1), max_failed: 0 },
        reconciliation: Reconciliation {
            source_of_truth: format!("the log of {topic}"),
            checks: BUILT_IN.map(String::from).into(),
            observed_by: None,
        },
        source: Source { cluster, topic, offsets, ..Source::default() },
        ..Contract::default()
    };
    if checks.len() > 1 {
        return Err(FindingsError::SeveralChecks(checks.into_iter().collect()));
    }
    let contract = checks.iter().fold(contract, |contract, check| contract.observed_by(check));
    Ok(Gathered { contract, is_counted: counted.is_some(), left_out })
}
