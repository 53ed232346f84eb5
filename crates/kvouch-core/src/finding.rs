//! What can be wrong with a record's delivery, and how each kind weighs on a verdict.

use std::ops::{Index, IndexMut};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::coverage::{Coverage, Gap, What};
use crate::named_enum::named_enum;
use crate::words;

named_enum! {
    /// Stored by position: add new kinds at the end.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
    pub enum Kind {
        Lost => "lost",
        Skipped => "skipped",
        Expired => "expired",
        Missing => "missing",
        Unexpected => "unexpected",
        Altered => "altered",
        Reordered => "reordered",
        Duplicated => "duplicated",
        Late => "late",
        Redelivered => "redelivered",
        Pending => "pending",
        Unknown => "unknown",
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a kind of finding: write one of {list}", list = Kind::ALL.map(Kind::name).join(", "))]
pub struct KindError(String);

impl FromStr for Kind {
    type Err = KindError;

    fn from_str(text: &str) -> Result<Self, KindError> {
        let known = Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text.trim()));
        known.ok_or_else(|| KindError(text.into()))
    }
}

/// Ordered from best to worst: a proven violation outranks unknown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Verdict {
    Holds,
    Inconclusive,
    Violated,
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::Holds, Self::Inconclusive, Self::Violated];
}

/// The user's overrides of how a kind of finding affects the verdict: `allow` passes it, and `deny` fails it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Weights {
    pub allow: Vec<Kind>,
    pub deny: Vec<Kind>,
}

impl Weights {
    pub fn of(&self, kind: Kind) -> Verdict {
        match kind {
            _ if self.deny.contains(&kind) => Verdict::Violated,
            _ if self.allow.contains(&kind) => Verdict::Holds,
            Kind::Redelivered => Verdict::Holds,
            Kind::Pending | Kind::Unknown => Verdict::Inconclusive,
            _ => Verdict::Violated,
        }
    }

    /// A gap that blocks a pass makes the verdict inconclusive at best, whatever kinds the user allows.
    pub fn verdict(&self, counts: &Counts, coverage: &Coverage) -> Verdict {
        let floor = if coverage.allows_pass() { Verdict::Holds } else { Verdict::Inconclusive };
        counts.found().map(|(kind, _)| self.of(kind)).fold(floor, Verdict::max)
    }

    /// The gaps that findings stand for: records that can't be judged, and faults that the user allows.
    pub fn gaps(&self, counts: &Counts) -> impl Iterator<Item = Gap> {
        counts.found().filter_map(|(kind, count)| {
            let gap = match (kind, self.of(kind)) {
                (Kind::Pending, Verdict::Inconclusive) => {
                    Gap::blocking(What::Records, "records that are still on their way: end the period earlier, or wait")
                }
                (_, Verdict::Inconclusive) => {
                    Gap::blocking(What::Records, "records whose fate is unknown: see each finding's cause")
                }
                _ if self.allow.contains(&kind) && self.of(kind) == Verdict::Holds => {
                    Gap::listed(What::Allowed, format!("records that are {}, which you allow", kind.name()))
                }
                _ => return None,
            };
            Some(gap.counting(count))
        })
    }
}

/// The number of records with each kind of finding.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts([u64; Kind::ALL.len()]);

impl Counts {
    pub fn found(&self) -> impl Iterator<Item = (Kind, u64)> {
        Kind::ALL.into_iter().zip(self.0).filter(|(_, count)| *count > 0)
    }

    pub fn add(&mut self, more: &Self) {
        more.found().for_each(|(kind, count)| self[kind] = self[kind].saturating_add(count));
    }

    /// The counts as a phrase, such as "3 missing and 1 duplicated".
    pub fn in_words(&self) -> String {
        words::list_all(self.found().map(|(kind, count)| format!("{} {}", words::count(count), kind.name())))
    }
}

impl Index<Kind> for Counts {
    type Output = u64;

    fn index(&self, kind: Kind) -> &u64 {
        &self.0[kind as usize]
    }
}

impl IndexMut<Kind> for Counts {
    fn index_mut(&mut self, kind: Kind) -> &mut u64 {
        &mut self.0[kind as usize]
    }
}

/// What a scan found at the offsets that it read. Not every offset holds a record that a consumer gets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OffsetCounts {
    pub records: u64,
    pub aborted: u64,
    pub markers: u64,
    /// Offsets that compaction has emptied.
    pub holes: u64,
}

impl OffsetCounts {
    pub fn add(&mut self, more: Self) {
        self.records += more.records;
        self.aborted += more.aborted;
        self.markers += more.markers;
        self.holes += more.holes;
    }

    /// Whether some offsets hold no record that a consumer would get.
    pub fn is_uneven(&self) -> bool {
        self.aborted + self.markers + self.holes > 0
    }
}
