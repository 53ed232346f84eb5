//! What a server knows of one table: from its last full pass, and from the keys that it has looked up since.
//!
//! A look-up can only add wrong rows. Only a full pass sees a row that was mended by hand, so only that takes any back.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Kind, Position};
use crate::coverage::Coverage;
use crate::finding::Verdict;
use crate::words::{count, counted, list_all, list_some};
use crate::{Offset, Timestamp};

/// Beyond so many, a key that is found wrong twice is counted twice until the next full pass.
const MOST_KEYS: usize = 100_000;
const MOST_POINTS: usize = 500;
const MOST_COLUMNS_NAMED: usize = 5;

pub struct WrongRow<'a> {
    pub key_hash: u64,
    pub kind: Kind,
    pub count: u64,
    pub columns: &'a [String],
    pub record: Option<Position>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WrongRows {
    pub by_kind: BTreeMap<Kind, u64>,
    pub by_column: BTreeMap<String, u64>,
    /// By partition, the first and the last of their records. A row is not seen to be wrong once retention has taken its
    /// record, or while the group is back before it.
    records: BTreeMap<i32, (Offset, Offset)>,
    /// Any retention hides such a row, which may then be older than the log.
    has_row_without_record: bool,
    #[serde(skip)]
    keys: HashSet<u64>,
}

impl WrongRows {
    /// Returns false for a key that is known.
    pub fn add(&mut self, row: WrongRow<'_>) -> bool {
        if self.keys.contains(&row.key_hash) {
            return false;
        }
        self.keys.extend((self.keys.len() < MOST_KEYS).then_some(row.key_hash));
        *self.by_kind.entry(row.kind).or_default() += row.count;
        row.columns.iter().for_each(|column| *self.by_column.entry(column.clone()).or_default() += 1);
        self.has_row_without_record |= row.kind == Kind::Unexpected && row.record.is_none();
        if let Some((partition, offset)) = row.record {
            let (first, last) = self.records.entry(partition).or_insert((offset, offset));
            (*first, *last) = (offset.min(*first), offset.max(*last));
        }
        true
    }

    /// The keys themselves are not known after a restart, or where there are too many.
    fn has_more_than(&self, earlier: &Self) -> bool {
        let are_known = |rows: &Self| (1..MOST_KEYS).contains(&rows.keys.len());
        self.total() > earlier.total() || (are_known(self) && are_known(earlier) && !self.keys.is_subset(&earlier.keys))
    }

    pub fn total(&self) -> u64 {
        self.by_kind.values().sum()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FullPass {
    pub began_at: Timestamp,
    pub ended_at: Timestamp,
    /// How long the table and the topic took to read.
    pub reading_seconds: f64,
    pub keys: u64,
    /// Those that could not be judged.
    pub unknown_keys: u64,
    /// Those of the table that are not ignored.
    pub columns: Vec<String>,
    pub coverage: Coverage,
    /// By partition: where the log began, and how far its records were due.
    pub starts: Vec<Offset>,
    pub due_until: Vec<Option<Offset>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TableState {
    /// By partition: the records before this have been looked up. Empty until the first look-up.
    pub looked_up_until: Vec<Option<Offset>>,
    pub wrong: WrongRows,
    pub full_pass: Option<FullPass>,
    pub looked_up_at: Option<Timestamp>,
    pub keys_looked_up: u64,
    pub look_up_failure: Option<String>,
    pub full_pass_failure: Option<String>,
    /// When a look-up last met something that only a full pass can settle.
    pub doubted_at: Option<Timestamp>,
    /// Each change of the wrong rows by kind, oldest first.
    pub history: VecDeque<(Timestamp, BTreeMap<Kind, u64>)>,
    /// Set where wrong rows may have gone out of sight without being mended: why.
    pub lost_sight: Option<String>,
    /// The columns that have differed since the table was last right.
    differed: BTreeSet<String>,
    found_at: Option<Timestamp>,
    /// When a row was last found wrong that was not known to be.
    pub(super) grown_at: Option<Timestamp>,
    /// A hash of the check's settings.
    definition: u64,
}

impl TableState {
    /// Returns whether the check has changed, and all that was known of the table must be found out again.
    pub fn reset_if_changed(&mut self, definition: u64) -> bool {
        let has_changed = std::mem::replace(&mut self.definition, definition) != definition;
        if has_changed {
            (self.looked_up_until, self.full_pass, self.look_up_failure, self.full_pass_failure) = Default::default();
            self.lose_sight("the check has been changed");
            (self.wrong.by_column, self.differed) = Default::default();
        }
        has_changed
    }

    fn lose_sight(&mut self, why: &str) {
        if self.wrong.total() > 0 {
            self.lost_sight = Some(why.into());
        }
    }

    pub fn add_wrong_row(&mut self, now: Timestamp, row: WrongRow<'_>) {
        // After a restart the row may be one that is counted already. The full pass that is due will tell.
        let are_keys_known = self.wrong.total() == 0 || !self.wrong.keys.is_empty();
        if are_keys_known && self.wrong.add(row) {
            self.grown_at = Some(now);
        }
        self.found_at = Some(now);
    }

    pub fn note_look_up(&mut self, now: Timestamp, place: Vec<Option<Offset>>, keys: u64) {
        (self.looked_up_until, self.looked_up_at, self.look_up_failure) = (place, Some(now), None);
        self.keys_looked_up += keys;
        self.note_history(now);
    }

    pub fn note_full_pass(&mut self, pass: FullPass, wrong: WrongRows) {
        let records = || self.wrong.records.iter().map(|(partition, records)| (*partition as usize, *records));
        let has_expired = records().any(|(partition, (first, _))| pass.starts.get(partition) > Some(&first));
        let is_rewound =
            records().any(|(partition, (_, last))| pass.due_until.get(partition).is_some_and(|due| *due <= Some(last)));
        let is_trimmed = self.full_pass.as_ref().is_some_and(|last| last.starts != pass.starts);
        if is_trimmed && self.wrong.has_row_without_record {
            self.lose_sight("since retention has deleted records, a row without one may be older than the log");
        } else if has_expired {
            self.lose_sight("retention has deleted the records of some wrong rows");
        }
        // A pass that may not have judged the wrong rows, or that began before a look-up found one, does not clear the table.
        self.differed.extend(self.wrong.by_column.keys().cloned());
        let is_column_gone = !has_expired && self.differed.iter().any(|name| !pass.columns.contains(name));
        let clears = pass.unknown_keys == 0 && !is_rewound && !is_column_gone && self.found_at < Some(pass.began_at);
        if clears && wrong.total() == 0 && !pass.coverage.allows_pass() {
            self.lose_sight("the check is inconclusive");
        }
        if wrong.has_more_than(&self.wrong) {
            self.grown_at = Some(pass.ended_at);
        }
        if wrong.total() == 0 && clears {
            self.differed.clear();
        }
        if wrong.total() > 0 || clears {
            self.wrong = wrong;
        }
        self.note_history(pass.ended_at);
        (self.full_pass, self.full_pass_failure) = (Some(pass), None);
    }

    fn note_history(&mut self, now: Timestamp) {
        if self.history.back().is_none_or(|(_, last)| *last != self.wrong.by_kind) {
            self.history.push_back((now, self.wrong.by_kind.clone()));
            self.history.drain(..self.history.len().saturating_sub(MOST_POINTS));
        }
    }

    /// Whether a full pass could tell more than is known.
    pub fn needs_full_pass(&self) -> bool {
        self.verdict().0 != Verdict::Holds || self.doubted_at >= self.full_pass.as_ref().map(|pass| pass.began_at)
    }

    pub fn failure(&self) -> Option<&String> {
        self.look_up_failure.as_ref().or(self.full_pass_failure.as_ref())
    }

    /// What kept the last full pass from passing, besides wrong rows.
    pub fn problem(&self) -> Option<&str> {
        self.full_pass.as_ref()?.coverage.problems().next()
    }

    /// The verdict on the table, and the reason for it.
    pub fn verdict(&self) -> (Verdict, String) {
        match (&self.full_pass, self.failure(), self.problem()) {
            _ if self.wrong.total() > 0 => (Verdict::Violated, self.wrong_in_words()),
            (_, Some(failure), _) => (Verdict::Inconclusive, failure.clone()),
            (_, _, Some(problem)) => (Verdict::Inconclusive, problem.into()),
            (None, ..) => (Verdict::Inconclusive, "the first full pass is under way".into()),
            (Some(pass), ..) => (
                Verdict::Holds,
                format!("no wrong row among {} at {:.0}, or since", counted(pass.keys, "key"), pass.began_at),
            ),
        }
    }

    fn wrong_in_words(&self) -> String {
        let kinds = list_all(self.wrong.by_kind.iter().map(|(kind, rows)| format!("{} {}", count(*rows), kind.name())));
        let columns = list_some(self.wrong.by_column.keys(), MOST_COLUMNS_NAMED);
        let columns = if columns.is_empty() { columns } else { format!(", in {columns}") };
        let later_pass = self.full_pass.as_ref().filter(|pass| self.found_at < Some(pass.began_at));
        let gone = later_pass.and_then(|pass| self.differed.iter().find(|name| !pass.columns.contains(name)));
        let gone = gone.map(|name| format!(". The table no longer has {name}: restore it, or ignore it in the check"));
        format!("{}: {kinds}{columns}{}", counted(self.wrong.total(), "wrong row"), gone.unwrap_or_default())
    }
}
