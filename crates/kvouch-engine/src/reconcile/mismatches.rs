//! Counts a check's mismatches, but for those that are excepted, and keeps the first of them or all.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use kvouch_core::recovery::replay::SettledKeys;
use kvouch_core::recovery::{CheckReport, Mismatch};
use kvouch_core::spill::Queue;
use kvouch_sources::value::{Cell, Heading};
use kvouch_sources::{ColumnError, Rows};

use super::{Comparison, KeyHasher};

const MOST_EXAMPLES: usize = 100;
const LONGEST_VALUE: usize = 200;

pub(super) fn shortened(text: String) -> String {
    text[..text.floor_char_boundary(LONGEST_VALUE)].to_owned()
}

pub(crate) struct Mismatches {
    pub(super) comparison: Comparison,
    pub(super) hasher: KeyHasher,
    /// The names of the exceptions, by the hash of their key.
    pub exceptions: HashMap<String, String>,
    /// If set, mismatches on other keys do not count, and `compared` says only whether any row is about the cohort.
    pub only: Option<Arc<SettledKeys>>,
    /// If set, it gets every mismatch.
    pub all: Option<Queue<Mismatch>>,
    pub report: CheckReport,
    /// The column names of a query that must return no rows.
    columns: Vec<String>,
}

impl Mismatches {
    pub fn new(comparison: &Comparison, hasher: KeyHasher, report: CheckReport) -> Self {
        let exception = |(name, key): &(String, Vec<String>)| (hasher.hash(key.join("\x1f").as_bytes()), name.clone());
        let exceptions = comparison.exceptions.iter().map(exception).collect();
        Self { comparison: comparison.clone(), hasher, exceptions, only: None, all: None, report, columns: Vec::new() }
    }

    /// Returns false if the key is excepted or filtered out.
    pub fn note(&mut self, key: &[&[u8]], mismatch: impl FnOnce(&Self) -> Mismatch) -> bool {
        let hashes = || Vec::from_iter(key.iter().map(|part| self.hasher.hash(part)));
        if self.only.as_ref().is_some_and(|keys| !keys.has(&hashes())) {
            return false;
        }
        let has_room = self.report.examples.len() < MOST_EXAMPLES;
        let is_kept = has_room || self.all.is_some();
        let key_hash = (is_kept || !self.exceptions.is_empty()).then(|| self.hasher.hash_all(key));
        if let Some(name) = key_hash.as_ref().and_then(|hash| self.exceptions.get(hash)) {
            *self.report.excepted.entry(name.clone()).or_default() += 1;
            return false;
        }
        *self.report.mismatches.get_or_insert(0) += 1;
        if let Some(key_hash) = key_hash.filter(|_| is_kept) {
            let mismatch = Mismatch { key_hash, ..mismatch(self) };
            self.report.examples.extend(has_room.then(|| mismatch.clone()));
            if let Some(all) = &mut self.all {
                all.push(mismatch);
            }
        }
        true
    }

    /// The values of a row that the check may show.
    pub(super) fn revealed<'a>(
        &self,
        names: &[String],
        row: impl Iterator<Item = Cell<'a>>,
    ) -> BTreeMap<String, Option<String>> {
        let shown = names.iter().zip(row).filter(|(name, _)| self.comparison.reveal.contains(name));
        shown.map(|(name, cell)| (name.clone(), cell.text().map(shortened))).collect()
    }
}

/// Takes the rows of a query that must return none. Without a key, the whole row is its key.
impl Rows for Mismatches {
    fn begin(&mut self, heading: &Heading) -> Result<(), ColumnError> {
        (self.columns, self.report.mismatches) = (self.comparison.columns(heading)?, Some(0));
        Ok(())
    }

    fn row(&mut self, row: &[Cell<'_>]) {
        let names = &self.comparison.key;
        let of_key = names.iter().filter_map(|name| row.get(self.columns.iter().position(|own| own == name)?));
        let key = Vec::from_iter(of_key.chain(if names.is_empty() { row } else { &[] }).map(|cell| cell.bytes));
        self.note(&key, |own| Mismatch {
            kind: "returned".into(),
            actual: Some(own.revealed(&own.columns, row.iter().copied())),
            ..Mismatch::default()
        });
    }
}
