//! What a replay would do, and what speaks against it.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::held::MOST_RANGES;
use crate::finding::Verdict;
use crate::recovery::{Hazard, Held, Records, SourceRange, Stamping};
use crate::{Offset, words};

impl Hazard {
    pub const ALL: [Self; 9] = [
        Self::OtherGroups,
        Self::Mirrors,
        Self::NewerRecords,
        Self::ReplayedBefore,
        Self::Gone,
        Self::Resend,
        Self::Partitions,
        Self::Unread,
        Self::Duplicates,
    ];

    /// The word that `--allow` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::OtherGroups => "other-groups",
            Self::Mirrors => "mirrors",
            Self::NewerRecords => "newer-records",
            Self::ReplayedBefore => "replayed-before",
            Self::Gone => "gone",
            Self::Resend => "resend",
            Self::Partitions => "partitions",
            Self::Unread => "unread",
            Self::Duplicates => "duplicates",
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("what can be allowed is {}", words::list_all(Hazard::ALL.map(Hazard::name)))]
pub struct UnknownHazard;

impl FromStr for Hazard {
    type Err = UnknownHazard;

    fn from_str(text: &str) -> Result<Self, UnknownHazard> {
        let name = text.trim().to_lowercase().replace('_', "-");
        Self::ALL.into_iter().find(|hazard| hazard.name() == name).ok_or(UnknownHazard)
    }
}

/// A hazard that was found, or could not be ruled out.
#[derive(Debug, Clone, PartialEq)]
pub struct Concern {
    pub hazard: Hazard,
    pub allowed: bool,
    /// None where the hazard could not be examined.
    pub count: Option<u64>,
    pub names: Vec<String>,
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
        Some(Self {
            count: Some(count),
            ranges: SourceRange::first(MOST_RANGES, records),
            ..Self::unknown(hazard, reason(count))
        })
    }
}

/// The end of each partition: of the source where that is not a target, and of each target by its name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LogEnds {
    pub source: Vec<Offset>,
    pub targets: BTreeMap<String, Vec<Offset>>,
    /// The other topics that the run's group reads.
    #[serde(default)]
    pub others: BTreeMap<String, Vec<Offset>>,
}

/// What one topic would get.
#[derive(Debug, Clone, PartialEq)]
pub struct TopicCount {
    pub topic: String,
    pub records: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Preflight {
    pub run_id: String,
    pub cluster: String,
    pub topic: String,
    pub to_cluster: String,
    pub ready: bool,
    /// A replay that was cut off a moment ago is examined again only for `unread`.
    pub carries_on: bool,
    pub republished: u64,
    pub to_send: u64,
    pub destinations: Vec<TopicCount>,
    pub held: Vec<Held>,
    pub hazards: Vec<Concern>,
    pub records_per_second: Option<u64>,
    pub first_batch: Option<u64>,
    pub timestamp: Stamping,
    pub warnings: Vec<String>,
    /// The records that are not their keys' latest, where only those are to be sent. In a run by observation, those that mend nothing.
    pub superseded: Records,
    /// Where the logs ended when they were searched for newer records.
    pub log_ends: LogEnds,
}

impl Preflight {
    pub fn allow(&mut self, allowed: &[Hazard]) {
        self.hazards.iter_mut().for_each(|concern| concern.allowed = allowed.contains(&concern.hazard));
        self.ready = self.hazards.iter().all(|concern| concern.allowed);
    }

    pub fn in_the_way(&self) -> impl Iterator<Item = &Concern> {
        self.hazards.iter().filter(|concern| !concern.allowed)
    }

    /// The flags that would let the replay go ahead, in words. Only the user knows what is right for newer records.
    pub fn way_ahead(&self) -> String {
        let has_choice = self.in_the_way().any(|one| one.hazard == Hazard::NewerRecords && one.count.is_some());
        let plain = self.hazards.iter().filter(|one| !has_choice || one.hazard != Hazard::NewerRecords);
        let mut names = Vec::from_iter(plain.map(|one| one.hazard.name()));
        names.dedup();
        let allow = (!names.is_empty()).then(|| format!("--allow {}", names.join(",")));
        let choice = "either --latest-per-key (if a record holds its key's whole state) or --allow newer-records (if order does not matter)";
        Vec::from_iter(allow.into_iter().chain(has_choice.then(|| choice.into()))).join(", and ")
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
