//! Holds one side's rows in buckets by their keys, on disk once they are many.

use kvouch_sources::value::{Cell, Reading, Unreadable};
use xxhash_rust::xxh3::xxh3_64;

use super::Side;
use super::hash_buckets::HashBuckets;
use super::packing::{put, take};

/// In a bucket, a row is two cells: its key's cells, each in its one spelling, and its other cells.
pub(super) struct Buckets {
    pub rows: HashBuckets,
    /// The last row's key, where that row may hold totals.
    pub totals_key: Option<Vec<u8>>,
    /// The first key that could not be read: its column, and why.
    pub unreadable: Option<(usize, Unreadable)>,
}

impl Buckets {
    /// `readings` are those of the key's columns. `pass_on` takes each block of rows once it has been divided.
    pub fn of(side: &mut Side, readings: &[Reading], mut pass_on: impl FnMut(Vec<u8>)) -> Self {
        let mut all = Self { rows: HashBuckets::new(&side.spill), totals_key: None, unreadable: None };
        let mut key = Vec::new();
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
                }
                let values = rest;
                (readings.len()..side.columns.len()).for_each(|_| _ = take(&mut rest));
                all.rows.add(xxh3_64(&key), &key, &values[..values.len() - rest.len()]);
            }
            pass_on(block);
        }
        Self { totals_key: side.may_end_with_totals.then_some(key), ..all }
    }
}
