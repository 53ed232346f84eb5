//! Joins two sides by key, and keeps count of what does not match.

use std::collections::{BTreeMap, HashMap};

use super::hash_partitions::{BUCKETS, Packed, cells, rows};
use super::{Cell, HashPartitions, Tolerance};
use crate::recovery::replay::SettledKeys;
use crate::recovery::{CheckReport, Mismatch};
use crate::spill::Spill;
use crate::words;

const MOST_EXAMPLES: usize = 100;
const LONGEST_VALUE: usize = 200;

/// What a check says of its columns. Names are in lower case.
#[derive(Debug, Clone, Default)]
pub struct Comparison {
    pub key: Vec<String>,
    pub tolerance: BTreeMap<String, Tolerance>,
    pub reveal: Vec<String>,
}

/// A side's columns: the key's, and then the others in the order of their names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout(Vec<String>);

/// Why a result's columns will not do.
#[derive(Debug, thiserror::Error)]
pub enum ColumnError {
    #[error("it has no column `{0}`")]
    Absent(String),
    #[error("it has two columns called `{0}`")]
    Repeated(String),
    #[error("it must return one column")]
    NotOne,
    #[error("it has several columns, and none is `{0}`")]
    Ambiguous(String),
}

impl Comparison {
    /// A result's columns in lower case, if they will do.
    pub fn columns(&self, columns: &[String]) -> Result<Vec<String>, ColumnError> {
        let columns: Vec<String> = columns.iter().map(|name| name.trim().to_lowercase()).collect();

        if let Some(absent) =
            self.key.iter().chain(self.tolerance.keys()).chain(&self.reveal).find(|name| !columns.contains(name))
        {
            return Err(ColumnError::Absent(absent.clone()));
        }
        Ok(columns)
    }

    /// An empty side with these columns.
    pub fn side(&self, columns: &[String], spill: &Spill) -> Result<(Layout, HashPartitions), ColumnError> {
        let columns = self.columns(columns)?;
        if let Some(twice) = (1..columns.len()).find(|index| columns[..*index].contains(&columns[*index])) {
            return Err(ColumnError::Repeated(columns[twice].clone()));
        }
        let mut others: Vec<String> = columns.iter().filter(|name| !self.key.contains(name)).cloned().collect();
        others.sort();
        let layout = [self.key.clone(), others].concat();
        let order = layout.iter().filter_map(|name| columns.iter().position(|own| own == name)).collect();
        Ok((Layout(layout), HashPartitions::new(spill, order, self.key.len())))
    }
}

pub struct Comparer<'a> {
    pub comparison: &'a Comparison,
    /// The keyed hash, as text.
    pub hash: &'a dyn Fn(&[u8]) -> String,
    /// Names, by the hash of their key.
    pub exceptions: &'a HashMap<String, String>,
    /// If set, mismatches on other keys do not count, and `compared` says only whether any row is about the cohort.
    pub only: Option<&'a SettledKeys>,
    pub report: &'a mut CheckReport,
}

impl Comparer<'_> {
    pub fn join(
        &mut self,
        (layout, mut expected): (Layout, HashPartitions),
        (other, mut actual): (Layout, HashPartitions),
    ) {
        let is_shared = |name: &String| layout.0.contains(name) && other.0.contains(name);
        let lone: Vec<&String> = layout.0.iter().chain(&other.0).filter(|name| !is_shared(name)).collect();
        self.report.problem = match (expected.rows, actual.rows) {
            _ if !lone.is_empty() => Some(format!("only one side has the column {}", words::list_all(lone))),
            (0, 0) => Some("both sides are empty, so it compared nothing".into()),
            (0, _) => Some("the expected side is empty, so it compared nothing".into()),
            (_, 0) => Some("the actual side is empty, so it compared nothing".into()),
            _ => None,
        };
        if self.report.problem.is_some() {
            return;
        }
        let names = &layout.0[self.comparison.key.len()..];
        let tolerances: Vec<_> = names.iter().map(|name| self.comparison.tolerance.get(name)).collect();
        let mut compared = 0;
        self.report.mismatches = Some(0);
        for bucket in 0..BUCKETS {
            let sides = [expected.take(bucket), actual.take(bucket)];
            // For each side, the first row with the key; and whether either has a second.
            let mut keys = foldhash::HashMap::<&[u8], ([Option<Packed<'_>>; 2], bool)>::default();
            keys.reserve(expected.rows as usize / BUCKETS);
            for (side, row) in
                sides.iter().enumerate().flat_map(|(side, bytes)| rows(bytes).map(move |row| (side, row)))
            {
                let (pair, is_repeated) = keys.entry(row.key).or_default();
                *is_repeated |= pair[side].is_some();
                pair[side].get_or_insert(row);
            }
            let hashes = |key| cells(key).map(|cell| (self.hash)(cell.bytes)).collect::<Vec<_>>();
            compared += match self.only {
                Some(only) => u64::from(compared == 0 && keys.keys().any(|key| only.knows(&hashes(key)))),
                None => keys.len() as u64,
            };
            for (key, (pair, is_repeated)) in keys {
                let mut columns = Vec::new();
                let kind = match pair {
                    _ if is_repeated => "repeated",
                    [_, None] => "missing",
                    [None, _] => "unexpected",
                    [Some(one), Some(other)] if one.values == other.values => continue,
                    [Some(one), Some(other)] => {
                        let each = names.iter().zip(&tolerances).zip(cells(one.values).zip(cells(other.values)));
                        columns.extend(
                            each.filter(|((_, most), (one, other))| !one.equals(other, **most))
                                .map(|((name, _), _)| name.clone()),
                        );
                        if columns.is_empty() {
                            continue;
                        }
                        "different"
                    }
                };
                let reveal = &self.comparison.reveal;
                let shown =
                    |row: Option<Packed<'_>>| Some(revealed(reveal, &layout.0, cells(key).chain(cells(row?.values))));
                self.note(cells(key), || Mismatch {
                    kind: kind.into(),
                    columns,
                    expected: shown(pair[0]),
                    actual: shown(pair[1]),
                    ..Mismatch::default()
                });
            }
        }
        self.report.compared = Some(compared);
        self.report.examples.sort();
    }

    /// Notes a row of a query that must return none. `columns` are in lower case. Without a key, the whole row is its key.
    pub fn returned(&mut self, columns: &[String], row: &[Cell<'_>]) {
        let Comparison { key, reveal, .. } = self.comparison;
        let of_key = key.iter().filter_map(|name| row.get(columns.iter().position(|own| own == name)?));
        let actual = || Some(revealed(reveal, columns, row.iter().copied()));
        self.note(of_key.chain(if key.is_empty() { row } else { &[] }).copied(), || Mismatch {
            kind: "returned".into(),
            actual: actual(),
            ..Mismatch::default()
        });
    }

    fn note<'k>(&mut self, key: impl Iterator<Item = Cell<'k>>, mismatch: impl FnOnce() -> Mismatch) {
        let key: Vec<&[u8]> = key.map(|cell| cell.bytes).collect();
        if self.only.is_some_and(|keys| !keys.has(&key.iter().map(|part| (self.hash)(part)).collect::<Vec<_>>())) {
            return;
        }
        let has_room = self.report.examples.len() < MOST_EXAMPLES;
        let key_hash = (has_room || !self.exceptions.is_empty()).then(|| (self.hash)(&key.join(&0x1f)));
        if let Some(name) = key_hash.as_ref().and_then(|hash| self.exceptions.get(hash)) {
            return *self.report.excepted.entry(name.clone()).or_default() += 1;
        }
        *self.report.mismatches.get_or_insert(0) += 1;
        self.report.examples.extend(key_hash.filter(|_| has_room).map(|key_hash| Mismatch { key_hash, ..mismatch() }));
    }
}

fn revealed<'a>(
    reveal: &[String],
    names: &[String],
    row: impl Iterator<Item = Cell<'a>>,
) -> BTreeMap<String, Option<String>> {
    let shortened = |text: String| text[..text.floor_char_boundary(LONGEST_VALUE)].to_owned();
    names
        .iter()
        .zip(row)
        .filter(|(name, _)| reveal.contains(name))
        .map(|(name, cell)| (name.clone(), cell.text().map(shortened)))
        .collect()
}
