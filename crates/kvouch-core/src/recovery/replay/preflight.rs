//! What a replay would do, and what speaks against it.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Held, first_ranges};
use crate::finding::Verdict;
use crate::recovery::{Records, SourceRange, Stamping};
use crate::words;

/// Each stops a replay until it is allowed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Hazard {
    OtherGroups,
    Mirrors,
    NewerRecords,
    ReplayedBefore,
    Gone,
    Resend,
}

impl Hazard {
    pub const ALL: [Self; 6] =
        [Self::OtherGroups, Self::Mirrors, Self::NewerRecords, Self::ReplayedBefore, Self::Gone, Self::Resend];

    /// As `--allow` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::OtherGroups => "other-groups",
            Self::Mirrors => "mirrors",
            Self::NewerRecords => "newer-records",
            Self::ReplayedBefore => "replayed-before",
            Self::Gone => "gone",
            Self::Resend => "resend",
        }
    }
}

impl FromStr for Hazard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase().replace('_', "-");
        let found = Self::ALL.into_iter().find(|hazard| hazard.name() == name);
        found.ok_or_else(|| format!("what can be allowed is {}", words::list_all(Self::ALL.map(Self::name))))
    }
}

/// A hazard that was found, or could not be ruled out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Concern {
    pub hazard: Hazard,
    pub allowed: bool,
    /// Of groups, mirrors, keys or records. Null where that is unknown.
    pub count: Option<u64>,
    /// Groups, mirrors or runs.
    pub names: Vec<String>,
    /// The first of the cohort's records that it is about.
    pub ranges: Vec<SourceRange>,
    pub reason: String,
}

impl Concern {
    pub fn unknown(hazard: Hazard, reason: String) -> Self {
        Self { hazard, allowed: false, count: None, names: Vec::new(), ranges: Vec::new(), reason }
    }

    /// None without names. `what` follows their number.
    pub fn of_names(hazard: Hazard, names: Vec<String>, (noun, what): (&str, &str)) -> Option<Self> {
        let count = names.len() as u64;
        let reason = format!("{} {what}: {}", words::counted(count, noun), words::list_all(&names));
        (count > 0).then(|| Self { count: Some(count), names, ..Self::unknown(hazard, reason) })
    }

    /// None without records.
    pub fn of_records(hazard: Hazard, records: &Records, reason: impl FnOnce(u64) -> String) -> Option<Self> {
        let count = Some(records.count()).filter(|count| *count > 0)?;
        Some(Self { count: Some(count), ranges: first_ranges(records), ..Self::unknown(hazard, reason(count)) })
    }
}

/// What one topic would get.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Share {
    pub topic: String,
    pub records: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Preflight {
    pub run_id: String,
    pub cluster: String,
    pub topic: String,
    pub to_cluster: String,
    /// Whether `--execute` would go ahead.
    pub ready: bool,
    /// A replay that was cut off a moment ago is not examined again, and the lists below are then empty.
    pub carries_on: bool,
    pub republished: u64,
    pub to_send: u64,
    pub destinations: Vec<Share>,
    pub held: Vec<Held>,
    pub hazards: Vec<Concern>,
    pub records_per_second: Option<u64>,
    pub first_batch: Option<u64>,
    pub timestamp: Stamping,
    pub warnings: Vec<String>,
}

impl Preflight {
    pub fn allow(&mut self, allowed: &[Hazard]) {
        self.hazards.iter_mut().for_each(|concern| concern.allowed = allowed.contains(&concern.hazard));
        self.ready = self.hazards.iter().all(|concern| concern.allowed);
    }

    pub fn in_the_way(&self) -> impl Iterator<Item = &Concern> {
        self.hazards.iter().filter(|concern| !concern.allowed)
    }

    /// The flag that would let it go ahead.
    pub fn flag(&self) -> String {
        let mut names: Vec<&str> = self.hazards.iter().map(|concern| concern.hazard.name()).collect();
        names.dedup();
        format!("--allow {}", names.join(","))
    }

    pub fn verdict(&self) -> Verdict {
        if self.in_the_way().any(|one| one.count.is_some()) || self.held.iter().any(|held| held.reason.is_fault()) {
            Verdict::Violated
        } else if self.ready {
            Verdict::Holds
        } else {
            Verdict::Inconclusive
        }
    }
}
