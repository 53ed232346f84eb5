//! The business keys of a cohort, and which of them a check has seen.

use foldhash::HashMap;

use super::Records;
use super::replay::Sources;
use crate::Offset;

/// A keyed hash is as good as random, so its start stands for it.
pub fn short_hash(hash: &str) -> Option<u64> {
    u64::from_str_radix(hash.get(..16)?, 16).ok()
}

/// Whether a field and a column have one name, in snake or camel case.
pub fn is_same_name(one: &str, other: &str) -> bool {
    let plain = |name: &str| name.replace(['_', '-'], "").to_lowercase();
    plain(one) == plain(other)
}

/// Some of a cohort's keys, by their positions.
#[derive(Debug, Clone, Default)]
pub struct KeySet(Vec<bool>);

impl KeySet {
    pub fn contains(&self, position: usize) -> bool {
        self.0.get(position) == Some(&true)
    }

    pub fn count(&self) -> u64 {
        self.positions().count() as u64
    }

    pub fn positions(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|position| self.0[*position])
    }

    fn set(&mut self, position: usize, is_in: bool) {
        self.0.resize(self.0.len().max(position + 1), false);
        self.0[position] = is_in;
    }
}

impl Extend<usize> for KeySet {
    fn extend<I: IntoIterator<Item = usize>>(&mut self, positions: I) {
        positions.into_iter().for_each(|position| self.set(position, true));
    }
}

#[derive(Debug, Default)]
pub struct CohortKeys {
    /// The name of the business key's field.
    name: Option<String>,
    positions: HashMap<u64, u32>,
    keyed_records: Sources,
    /// For each of `keyed_records`, the position of its key.
    key_positions: Vec<u32>,
    /// Keys whose last record is a tombstone, and which therefore belong in no table.
    pub deleted: KeySet,
}

impl CohortKeys {
    pub fn named(name: Option<&str>) -> Self {
        Self { name: name.map(String::from), ..Self::default() }
    }

    /// Chooses the column of a check's key that holds these keys, from each column's name and the keys found in it.
    /// The name decides where it can, since small numbers occur in any column.
    pub fn choose_column(&self, columns: Vec<(String, KeySet)>) -> (String, KeySet) {
        columns.into_iter().max_by_key(|(column, keys)| (self.has_name(column), keys.count())).unwrap_or_default()
    }

    /// A gap for a column that has only its values in common with the business key.
    pub fn doubt_about(&self, column: &str) -> Option<String> {
        let name = self.name.as_ref().filter(|_| !self.has_name(column))?;
        Some(format!("whether {column} is the business key {name}: it only has the same values"))
    }

    fn has_name(&self, column: &str) -> bool {
        self.name.as_deref().is_some_and(|name| is_same_name(name, column))
    }

    /// Each key's records must come in their order. Taking many at once lets their misses of the processor's cache overlap.
    pub fn add(&mut self, records: &[((i32, Offset), u64)], tombstones: &Records) {
        let (known, first) = (&mut self.positions, self.key_positions.len());
        self.key_positions.extend(records.iter().map(|(_, short_hash)| {
            let next = known.len() as u32;
            *known.entry(*short_hash).or_insert(next)
        }));
        for (&((partition, offset), _), position) in records.iter().zip(&self.key_positions[first..]) {
            self.keyed_records.push((partition, offset));
            self.deleted.set(*position as usize, tombstones.contains(partition, offset));
        }
    }

    /// Each record that has a key, with that key's position.
    pub fn records(&self) -> impl Iterator<Item = ((i32, Offset), usize)> {
        self.keyed_records.iter().zip(self.key_positions.iter().map(|position| *position as usize))
    }

    pub fn position(&self, short_hash: u64) -> Option<usize> {
        self.positions.get(&short_hash).map(|position| *position as usize)
    }

    pub fn count(&self) -> u64 {
        self.positions.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }
}
