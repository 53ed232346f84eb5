//! The records of a cohort that a replay does not send, and why.

use std::collections::BTreeMap;

use crate::Offset;
use crate::recovery::{Held, Hold, Records, SourceRange};

pub(super) const MOST_RANGES: usize = 1000;

impl Hold {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Done => "has succeeded already",
            Self::Exhausted => "has had its max_retry_attempts",
            Self::Gone => "is no longer in the log",
            Self::NoOrigin => "has no header that names its origin",
            Self::NoDestination => "names an origin that is no partition of a user's topic",
            Self::TooLarge => "is too large for the target",
            Self::Refused => "is not accepted by the target",
            Self::Behind => "must not overtake an unsent record of its key",
            Self::Overtaken => "would follow a newer record of its key, which came during the replay",
            Self::Superseded => "is not its key's latest",
            Self::Unneeded => "would not mend its row now",
        }
    }

    /// Whether the record is left needing something.
    pub fn is_fault(self) -> bool {
        !matches!(self, Self::Done | Self::Superseded | Self::Unneeded)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Holds(BTreeMap<Hold, (Records, Option<String>)>);

impl Holds {
    pub fn add(&mut self, reason: Hold, (partition, offset): (i32, Offset), detail: impl FnOnce() -> Option<String>) {
        self.0.entry(reason).or_insert_with(|| (Records::default(), detail())).0.insert(partition, offset);
    }

    pub fn add_all(&mut self, reason: Hold, records: &Records) {
        if !records.is_empty() {
            self.0.entry(reason).or_default().0.add(records);
        }
    }

    pub fn records(&self, reason: Hold) -> Records {
        self.0.get(&reason).map(|(records, _)| records.clone()).unwrap_or_default()
    }

    pub fn count(&self) -> u64 {
        self.0.values().map(|(records, _)| records.count()).sum()
    }

    pub fn list(&self) -> Vec<Held> {
        let held = |(reason, (records, detail)): (&Hold, &(Records, Option<String>))| Held {
            reason: *reason,
            count: records.count(),
            ranges: SourceRange::first(MOST_RANGES, records),
            detail: detail.clone(),
        };
        self.0.iter().map(held).collect()
    }
}
