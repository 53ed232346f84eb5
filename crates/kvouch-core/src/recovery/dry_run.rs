//! Which records of a contract's ranges are in its cohort, and why the others are not.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Contract, SourceRange};
use crate::finding::Verdict;
use crate::log::Period;
use crate::{OffsetRange, Timestamp, words};

/// A committed record, with its fields.
pub struct Candidate<'a> {
    pub at: Option<Timestamp>,
    pub event_type: Option<&'a str>,
    /// Whether the selector has its business key, if it has one.
    pub is_selected: Option<bool>,
}

/// Each record is counted under the first that applies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    pub outside_period: u64,
    pub other_event_type: u64,
    pub no_event_type: u64,
    pub other_business_key: u64,
    pub no_business_key: u64,
}

/// What became of each offset of the ranges.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub offsets: u64,
    pub deleted: u64,
    pub beyond_end: u64,
    /// Behind an open transaction.
    pub undecided: u64,
    pub markers: u64,
    pub aborted: u64,
    pub holes: u64,
    pub left_out: LeftOut,
    pub selected: u64,
    /// Among those selected.
    pub without_event_id: u64,
}

impl Tally {
    /// All but the first and the last two, in words.
    pub fn deductions(&self) -> [(&'static str, u64); 11] {
        [
            ("deleted by retention", self.deleted),
            ("beyond the log's end", self.beyond_end),
            ("behind an open transaction", self.undecided),
            ("transaction markers", self.markers),
            ("aborted records", self.aborted),
            ("holes left by compaction", self.holes),
            ("stamped outside the period", self.left_out.outside_period),
            ("of another event type", self.left_out.other_event_type),
            ("without an event type", self.left_out.no_event_type),
            ("with another business key", self.left_out.other_business_key),
            ("without a business key", self.left_out.no_business_key),
        ]
    }

    pub fn add_left_out(&mut self, more: LeftOut) {
        let own = &mut self.left_out;
        own.outside_period += more.outside_period;
        own.other_event_type += more.other_event_type;
        own.no_event_type += more.no_event_type;
        own.other_business_key += more.other_business_key;
        own.no_business_key += more.no_business_key;
    }
}

pub struct Filter {
    period: Period,
    event_types: Vec<String>,
    has_scope: bool,
}

impl Filter {
    pub fn of(Contract { source, business_scope, .. }: &Contract) -> Self {
        Self {
            period: Period { since: source.since, until: source.until },
            event_types: source.event_types.clone(),
            has_scope: business_scope.is_some(),
        }
    }

    pub fn admits(&self, record: &Candidate<'_>, left_out: &mut LeftOut) -> bool {
        let is_wanted = |name: &str| self.event_types.iter().any(|wanted| wanted == name);
        *match (record.event_type.map(is_wanted), record.is_selected) {
            _ if !self.period.holds(record.at) => &mut left_out.outside_period,
            (None, _) if !self.event_types.is_empty() => &mut left_out.no_event_type,
            (Some(false), _) if !self.event_types.is_empty() => &mut left_out.other_event_type,
            (_, None) if self.has_scope => &mut left_out.no_business_key,
            (_, Some(false)) if self.has_scope => &mut left_out.other_business_key,
            _ => return true,
        } += 1;
        false
    }
}

/// What retention may take.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Loss {
    /// When the cohort's oldest record may go; null if age removes none.
    pub first_at: Option<Timestamp>,
    pub records_before_deadline: u64,
    /// Whether records may also go at any time, for the topic's size or by compaction.
    pub by_size: bool,
    pub by_compaction: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DryRun {
    pub run_id: String,
    pub cluster: String,
    pub topic: String,
    pub topic_id: Option<String>,
    pub planned_at: Timestamp,
    /// Where the contract has none, that of a run which starts now.
    pub deadline: Timestamp,
    pub expected: u64,
    #[serde(flatten)]
    pub tally: Tally,
    pub event_types: BTreeMap<String, u64>,
    /// The first ranges that are deleted, beyond the end or undecided.
    pub unreadable: Vec<SourceRange>,
    /// Null where the topic's settings can't be read.
    pub retention: Option<Loss>,
    pub warnings: Vec<String>,
}

impl DryRun {
    pub fn verdict(&self) -> Verdict {
        match self.tally {
            Tally { undecided: 1.., .. } => Verdict::Inconclusive,
            _ if self.refusal().is_some() => Verdict::Violated,
            _ => Verdict::Holds,
        }
    }

    /// Why its cohort can't be frozen.
    pub fn refusal(&self) -> Option<String> {
        let Tally { selected, .. } = self.tally;
        let unread = self.tally.deductions().into_iter().take(3).filter(|(_, count)| *count > 0);
        let unread: Vec<String> =
            unread.map(|(why, count)| format!("{} {why}", words::counted(count, "offset"))).collect();
        match self.unreadable.first() {
            Some(first) => {
                Some(format!("the ranges have {}, first {}", words::list_all(unread), OffsetRange::from(*first)))
            }
            None if selected != self.expected => Some(format!(
                "the contract expects {}, and its cohort has {}",
                words::counted(self.expected, "record"),
                words::count(selected)
            )),
            None => None,
        }
    }
}
