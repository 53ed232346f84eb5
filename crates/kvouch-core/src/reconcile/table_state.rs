//! What a server knows of one table: from its last full pass, and from the keys that it has looked up since.
//!
//! A look-up can only add wrong rows. Only a full pass sees a row that was mended by hand, so only that takes any back.

use std::collections::{BTreeMap, HashSet, VecDeque};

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
    /// By partition, the first of their records. Once retention takes that, its row can't be seen to be wrong.
    first_records: BTreeMap<i32, Offset>,
    #[serde(skip)]
    keys: HashSet<u64>,
}

impl WrongRows {
    pub fn add(&mut self, row: WrongRow<'_>) {
        if self.keys.contains(&row.key_hash) {
            return;
        }
        self.keys.extend((self.keys.len() < MOST_KEYS).then_some(row.key_hash));
        *self.by_kind.entry(row.kind).or_default() += row.count;
        row.columns.iter().for_each(|column| *self.by_column.entry(column.clone()).or_default() += 1);
        if let Some((partition, offset)) = row.record {
            self.first_records.entry(partition).and_modify(|first| *first = offset.min(*first)).or_insert(offset);
        }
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
    pub coverage: Coverage,
    /// By partition, where the log began.
    pub starts: Vec<Offset>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TableState {
    /// By partition: the records before this have been looked up. Empty until the first look-up.
    pub place: Vec<Option<Offset>>,
    pub wrong: WrongRows,
    pub full_pass: Option<FullPass>,
    pub looked_up_at: Option<Timestamp>,
    pub keys_looked_up: u64,
    /// Why the last look-up, and the last full pass, could not be made.
    pub failures: [Option<String>; 2],
    /// When a look-up last met something that only a full pass can settle.
    pub doubted_at: Option<Timestamp>,
    /// Each change of the wrong rows by kind, oldest first.
    pub history: VecDeque<(Timestamp, BTreeMap<Kind, u64>)>,
    /// Set where wrong rows may have gone out of sight without being mended: why.
    pub lost_sight: Option<String>,
    found_at: Option<Timestamp>,
    /// A hash of the check's settings.
    definition: u64,
}

impl TableState {
    /// Returns whether the check has changed, and all that was known of the table must be found out again.
    pub fn follow(&mut self, definition: u64) -> bool {
        let has_changed = std::mem::replace(&mut self.definition, definition) != definition;
        if has_changed {
            (self.place, self.full_pass, self.failures) = Default::default();
            self.lose_sight("the check has been changed");
        }
        has_changed
    }

    fn lose_sight(&mut self, why: &str) {
        if self.wrong.total() > 0 {
            self.lost_sight = Some(why.into());
        }
    }

    pub fn add_wrong_row(&mut self, now: Timestamp, row: WrongRow<'_>) {
        self.wrong.add(row);
        self.found_at = Some(now);
    }

    pub fn note_look_up(&mut self, now: Timestamp, place: Vec<Option<Offset>>, keys: u64) {
        (self.place, self.looked_up_at, self.failures[0]) = (place, Some(now), None);
        self.keys_looked_up += keys;
        self.note_history(now);
    }

    pub fn note_full_pass(&mut self, pass: FullPass, wrong: WrongRows) {
        let has_expired = |(partition, first): (&i32, &Offset)| pass.starts.get(*partition as usize) > Some(first);
        if self.wrong.first_records.iter().any(has_expired) {
            self.lose_sight("retention has deleted the records of some wrong rows");
        }
        // A pass that could not judge every key, or that began before a look-up found a row, does not clear the table.
        if wrong.total() > 0 || (pass.coverage.allows_pass() && self.found_at < Some(pass.began_at)) {
            self.wrong = wrong;
        }
        self.note_history(pass.ended_at);
        (self.full_pass, self.failures[1]) = (Some(pass), None);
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
        self.failures.iter().flatten().next()
    }

    /// With its reason.
    pub fn verdict(&self) -> (Verdict, String) {
        let problem = self.full_pass.as_ref().and_then(|pass| pass.coverage.problems().next());
        match (&self.full_pass, self.failure(), problem) {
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
        format!("{}: {kinds}{columns}", counted(self.wrong.total(), "wrong row"))
    }
}
