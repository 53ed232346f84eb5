//! Holds one side's rows in buckets by their keys, on disk once they are many.

use kvouch_core::recovery::{CohortKeys, KeySet};
use kvouch_sources::value::{Cell, Reading, Unreadable};
use xxhash_rust::xxh3::xxh3_64;

use super::hash_buckets::HashBuckets;
use super::packing::{put, take};
use super::{KeyHasher, Side};

/// In a bucket, a row is two cells: its key's cells, each in its one spelling, and its other cells.
pub(super) struct Buckets {
    pub rows: HashBuckets,
    /// The last row's key, where that row may hold totals.
    pub totals_key: Option<Vec<u8>>,
    /// The first key that could not be read: its column, and why.
    pub unreadable: Option<(usize, Unreadable)>,
    /// For each column of the key, the cohort's keys that the side has there.
    pub covered: Vec<KeySet>,
}

impl Buckets {
    /// `readings` are those of the key's columns.
    pub fn of(side: &mut Side, readings: &[Reading], cohort: Option<(&CohortKeys, &KeyHasher)>) -> Self {
        let rows = HashBuckets::new(&side.spill);
        let mut all = Self { rows, totals_key: None, unreadable: None, covered: Vec::new() };
        let (mut key, mut covered) = (Vec::new(), vec![KeySet::default(); readings.len()]);
        for block in side.blocks() {
            let (mut rest, mut sought) = (&block[..], Vec::new());
            while !rest.is_empty() {
                key.clear();
                for (column, reading) in readings.iter().enumerate() {
                    let cell = take(&mut rest).unwrap_or(Cell::NULL);
                    let spelt = reading.key(cell).unwrap_or_else(|why| {
                        all.unreadable.get_or_insert((column, why));
                        Some(cell.bytes.into())
                    });
                    put(&mut key, spelt.as_deref().map_or(Cell::NULL, Cell::value));
                    if let Some(((_, hasher), spelt)) = cohort.zip(spelt) {
                        sought.push((column, hasher.short_hash(&spelt), cell, spelt));
                    }
                }
                let values = rest;
                (readings.len()..side.columns.len()).for_each(|_| _ = take(&mut rest));
                all.rows.add(xxh3_64(&key), &key, &values[..values.len() - rest.len()]);
            }
            let Some((keys, hasher)) = cohort else { continue };
            // In a loop of their own, the look-ups' misses of the processor's cache overlap.
            let positions = Vec::from_iter(sought.iter().map(|(_, hash, ..)| keys.position(*hash)));
            for ((column, _, cell, spelt), position) in sought.into_iter().zip(positions) {
                let find = |spelling: &[u8]| keys.position(hasher.short_hash(spelling));
                let other = || readings[column].other_spellings(cell, &spelt).find_map(|spelling| find(&spelling));
                covered[column].extend(position.or_else(other));
            }
        }
        Self { totals_key: side.may_end_with_totals.then_some(key), covered, ..all }
    }
}
