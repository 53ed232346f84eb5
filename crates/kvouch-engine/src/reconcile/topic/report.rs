//! What comparing a topic with a table has found.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kvouch_core::coverage::Coverage;
use kvouch_core::reconcile::{Cause, Doubt, Kind, Position};
use kvouch_core::recovery::KeySet;
use kvouch_core::recovery::Records;
use kvouch_core::spill::{Sorted, Spill};
use kvouch_core::{Offset, Text};
use serde::{Deserialize, Serialize};

use super::dead_letters::DeadLetters;
use super::{Mapping, Remedy};

/// Findings sort by their kind, and then by their records.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    /// The record that would mend it.
    pub record: Option<Position>,
    pub remedy: Remedy,
    pub key_hash: String,
    pub cause: Option<Cause>,
    /// The class of the exception with which a connector has sent the record to its dead-letter topic.
    pub exception: Option<String>,
    /// The earlier or aborted record that the table holds. Where the table is the truth, the key's last record.
    pub held: Option<Position>,
    pub count: u64,
    pub columns: Vec<String>,
    /// The revealed values of the record, and of the row.
    pub expected: Option<BTreeMap<String, Option<String>>>,
    pub actual: Option<BTreeMap<String, Option<String>>>,
    /// In the clear, for a recovery to find among its own. It is never shown.
    pub key: Vec<String>,
}

impl Finding {
    pub(super) fn with_dead_letter(self, dead_letters: &DeadLetters) -> Self {
        match self.record.and_then(|record| dead_letters.get(&record)) {
            Some(class) => Self { cause: Some(Cause::DeadLettered), exception: Some(class.to_string()), ..self },
            None => self,
        }
    }

    /// Where the table is the truth, a row without a record is missing from the topic, and no record mends anything.
    pub(super) fn of_the_topic(self) -> Self {
        let kind = match self.kind {
            Kind::Missing => Kind::Unexpected,
            Kind::Unexpected => Kind::Missing,
            Kind::Stale => Kind::Different,
            kind => kind,
        };
        let (expected, actual) = (self.actual, self.expected);
        Self { kind, cause: Some(Cause::NotCaptured), record: None, held: self.record, expected, actual, ..self }
    }
}

/// Counts of keys, but for `faults`, which counts as a finding does.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    pub keys: u64,
    pub matching: u64,
    pub pending: u64,
    /// Pending keys whose last record is old.
    pub overdue: u64,
    /// The partitions with a pending record from before the check began.
    pub(super) waiting_partitions: BTreeSet<i32>,
    /// Keys whose rows had values that no record has, until a later record came.
    pub(super) overwritten: u64,
    /// Keys whose rows lacked a due record at the first look, and have it at the second.
    pub(super) late: u64,
    /// Keys whose rows lacked a due record at the first look, and have a later one at the second.
    pub(super) overtaken: u64,
    pub(super) soft_deleted: u64,
    pub unverifiable: u64,
    /// Matching keys of which the log has only tombstones.
    pub(super) lone_tombstones: u64,
    pub(super) rows_of_other_topics: u64,
    pub unknown: BTreeMap<Doubt, u64>,
    pub faults: BTreeMap<Kind, u64>,
    pub excepted: BTreeMap<String, u64>,
    /// By the column's bit.
    pub(super) rounded: BTreeMap<u64, u64>,
    pub(super) defaulted: BTreeMap<u64, u64>,
    /// By column of the key: a recovery's keys that were judged.
    pub covered: Vec<KeySet>,
    /// A recovery's records that the log still has, and those whose keys' rows are right.
    pub retained: Records,
    pub observed: Records,
}

fn merge<K: Ord>(all: &mut BTreeMap<K, u64>, more: BTreeMap<K, u64>) {
    more.into_iter().for_each(|(key, count)| *all.entry(key).or_default() += count);
}

impl Tally {
    /// Takes back all faults.
    pub(super) fn doubt_faults(&mut self, doubt: Doubt) {
        *self.unknown.entry(doubt).or_default() += std::mem::take(&mut self.faults).values().sum::<u64>();
    }

    pub(super) fn add(&mut self, other: Self) {
        self.keys += other.keys;
        self.matching += other.matching;
        self.pending += other.pending;
        self.overdue += other.overdue;
        self.waiting_partitions.extend(other.waiting_partitions);
        self.lone_tombstones += other.lone_tombstones;
        self.rows_of_other_topics += other.rows_of_other_topics;
        self.overwritten += other.overwritten;
        self.overtaken += other.overtaken;
        self.soft_deleted += other.soft_deleted;
        self.late += other.late;
        self.retained.add(&other.retained);
        self.observed.add(&other.observed);
        self.unverifiable += other.unverifiable;
        merge(&mut self.unknown, other.unknown);
        merge(&mut self.faults, other.faults);
        merge(&mut self.excepted, other.excepted);
        merge(&mut self.rounded, other.rounded);
        merge(&mut self.defaulted, other.defaulted);
        self.covered.resize(self.covered.len().max(other.covered.len()), KeySet::default());
        self.covered.iter_mut().zip(other.covered).for_each(|(all, more)| all.extend(more.positions()));
    }
}

pub struct Reconciled {
    pub mapping: Mapping,
    /// The check's own, or its connector's.
    pub group: Option<Text>,
    pub records: u64,
    /// The records of a recovery's cohort that the filter has left out.
    pub filtered_out: Records,
    pub rows: u64,
    /// Whether a later record of a Kafka key may erase the earlier ones, although the table keeps a row for each event, or
    /// by compaction.
    pub may_erase_by_key: bool,
    /// Whether some records can't be decoded, and each of those has its row's key.
    pub(super) has_keyed_undecodable: bool,
    /// Whether each record has its row's key as its Kafka key.
    pub is_keyed_by_row: bool,
    /// The columns of amounts whose type has rounded a record's value.
    pub rounding_columns: Vec<String>,
    /// By partition: the records from here on were taken as pending.
    pub due_until: Vec<Option<Offset>>,
    /// By partition, where the log began.
    pub starts: Vec<Offset>,
    /// How long the first look took.
    pub reading_time: Duration,
    pub tally: Tally,
    pub coverage: Coverage,
    pub findings: Sorted<Finding>,
    /// Ask it, after the last finding, whether any was lost.
    pub spill: Spill,
}

/// What a look at the newly committed records has given. Each case says, by partition, how far the records are due.
pub enum Recent {
    Nothing(Vec<Option<Offset>>),
    /// Their rows can't be looked up by key, or they are too many.
    NeedsFullPass(Vec<Option<Offset>>),
    Judged(Box<Reconciled>),
}
