//! Holds one side's rows in buckets by their keys, on disk once they are many.

use kvouch_core::recovery::{CohortKeys, KeySet};
use kvouch_core::spill::{Block, Spill};
use kvouch_sources::value::{Cell, Reading, Unreadable};
use xxhash_rust::xxh3::xxh3_64;

use super::packing::{put, take};
use super::{KeyHasher, Side};

pub(super) const BUCKETS: usize = 512;
/// What one bucket keeps in memory, so that a side takes at most 32 MiB.
const BLOCK_BYTES: usize = 64 << 10;

/// In a bucket, a row is two cells: its key's cells, each in its one spelling, and its other cells.
pub(super) struct Buckets {
    spill: Spill,
    buckets: Vec<(Vec<Block>, Vec<u8>)>,
    /// The last row's key, where that row may hold totals.
    pub totals_key: Option<Vec<u8>>,
    /// The first key that could not be read: its column, and why.
    pub unreadable: Option<(usize, Unreadable)>,
    /// The cohort's keys that the side has, in the column of its key that has the most.
    pub covered: KeySet,
}

impl Buckets {
    /// `readings` are those of the key's columns.
    pub fn of(side: &mut Side, readings: &[Reading], cohort: Option<(&CohortKeys, &KeyHasher)>) -> Self {
        let (spill, buckets) = (side.spill.clone(), vec![Default::default(); BUCKETS]);
        let mut all = Self { spill, buckets, totals_key: None, unreadable: None, covered: KeySet::default() };
        let (mut key, mut covered) = (Vec::new(), vec![KeySet::default(); readings.len()]);
        for block in side.blocks() {
            let mut rest = &block[..];
            while !rest.is_empty() {
                key.clear();
                for (column, reading) in readings.iter().enumerate() {
                    let cell = take(&mut rest).unwrap_or(Cell::NULL);
                    let spelt = reading.key(cell).unwrap_or_else(|why| {
                        all.unreadable.get_or_insert((column, why));
                        Some(cell.bytes.into())
                    });
                    put(&mut key, spelt.as_deref().map_or(Cell::NULL, Cell::value));
                    if let Some(((keys, hasher), spelt)) = cohort.zip(spelt) {
                        let find = |spelling: &[u8]| keys.position(hasher.short_hash(spelling));
                        let other = || reading.other_spellings(cell, &spelt).find_map(|spelling| find(&spelling));
                        covered[column].extend(find(&spelt).or_else(other));
                    }
                }
                let values = rest;
                (readings.len()..side.columns.len()).for_each(|_| _ = take(&mut rest));
                all.add(&key, &values[..values.len() - rest.len()]);
            }
        }
        let covered = covered.into_iter().max_by_key(KeySet::count).unwrap_or_default();
        Self { totals_key: side.may_end_with_totals.then_some(key), covered, ..all }
    }

    fn add(&mut self, key: &[u8], values: &[u8]) {
        let (blocks, held) = &mut self.buckets[xxh3_64(key) as usize % BUCKETS];
        if held.len() + key.len() + values.len() + 16 > BLOCK_BYTES {
            blocks.extend(self.spill.write_bytes(held));
            held.clear();
        }
        [key, values].into_iter().for_each(|bytes| put(held, Cell::value(bytes)));
    }

    /// Shows each row's key and values. One block is in memory at a time, since one key may have most of the rows.
    pub fn drain(&mut self, bucket: usize, mut visit: impl FnMut(&[u8], &[u8])) {
        let (blocks, last) = std::mem::take(&mut self.buckets[bucket]);
        for block in blocks.into_iter().filter_map(|block| self.spill.read_bytes(block)).chain([last]) {
            let mut rest = &block[..];
            while let Some((key, values)) = take(&mut rest).zip(take(&mut rest)) {
                visit(key.bytes, values.bytes);
            }
        }
    }
}
