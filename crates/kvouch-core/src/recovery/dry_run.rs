//! Which records of a contract's ranges are in its cohort, and why the others are not.

use super::{Contract, DryRun, LeftOut, Tally};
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

impl Tally {
    /// The counts that lead from `offsets` to `selected`, in words.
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
            period: Period::new(source.since, source.until),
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

impl DryRun {
    pub fn verdict(&self) -> Verdict {
        match self.tally {
            Tally { undecided: 1.., .. } => Verdict::Inconclusive,
            _ if self.refusal().is_some() => Verdict::Violated,
            _ => Verdict::Holds,
        }
    }

    /// Why the cohort can't be frozen.
    pub fn refusal(&self) -> Option<String> {
        let Tally { selected, .. } = self.tally;
        let unread = self.tally.deductions().into_iter().take(3).filter(|(_, count)| *count > 0);
        let unread: Vec<String> =
            unread.map(|(why, count)| format!("{} {why}", words::counted(count, "offset"))).collect();
        match self.unreadable.first() {
            Some(first) => {
                Some(format!("the ranges have {}, first {}", words::list_all(unread), OffsetRange::from(*first)))
            }
            None if selected == 0 && self.expected == 0 => Some("the cohort is empty, and would prove nothing".into()),
            None if selected != self.expected && self.expected > 0 => Some(format!(
                "the contract expects {}, and its cohort has {}",
                words::counted(self.expected, "record"),
                words::count(selected)
            )),
            None => None,
        }
    }
}
