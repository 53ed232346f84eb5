//! One bucket's keys, each with its row and what its records have shown.

use std::ops::Range;

use hashbrown::HashTable;
use kvouch_core::reconcile::{KeyHistory, Position};
use xxhash_rust::xxh3::xxh3_64;

use super::comparer::Allowances;
use super::versions::Versions;

/// What the first look has made of a key.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum FirstLook {
    #[default]
    NoFault,
    Different,
    OtherFault,
}

impl FirstLook {
    pub const ALL: [Self; 3] = [Self::NoFault, Self::Different, Self::OtherFault];
}

/// The ranges are in the bucket's bytes.
#[derive(Default)]
pub(super) struct Key {
    pub key: Range<usize>,
    /// The first row's values. Those of a row that is marked as deleted, if there is no other.
    pub row: Range<usize>,
    pub rows: u64,
    pub rows_of_other_topics: u64,
    pub history: KeyHistory,
    pub allowances: Allowances,
    pub first_look: FirstLook,
    pub has_value: bool,
    pub was_deleted: bool,
    /// Whether its last record suggests a delete.
    pub may_be_deleted: bool,
    pub has_filtered_record: bool,
    /// Whether the filter leaves out its last record.
    pub ends_filtered: bool,
    /// Whether its last record has a value for the soft-delete column.
    pub ends_with_mark: bool,
    pub versions: Versions,
    pub is_selected: bool,
    pub is_old: bool,
    /// The partition of a pending record that was there when the check began, and that the row has not reached.
    pub waits_on: Option<i32>,
    pub is_soft_deleted: bool,
    /// Whether its last due record is marked as deleted, and no marked row has that record's values or a later one's.
    pub lacks_marked_row: bool,
    /// Whether a collation takes it for another key.
    pub collides: bool,
    /// The hash of its first record's Kafka key, and whether a later one has another.
    pub record_key: Option<u32>,
    pub has_several_record_keys: bool,
    /// The greatest value in the column that looks like a version, where none is named.
    pub greatest_version: Option<i64>,
    /// Whether the last record has less than that.
    pub has_version_gone_back: bool,
    /// Kept only where some records lack fields: each column's last value, and whether the last record lacks one of those.
    pub accumulated: Vec<u8>,
    pub drops_field: bool,
    /// Those of its records that are in a recovery's cohort, or are the originals of its copies.
    pub cohort: Vec<Position>,
    /// Kept only for a suspect: the values that the row should have.
    pub expected: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Bucket {
    pub bytes: Vec<u8>,
    pub keys: Vec<Key>,
    index: HashTable<(u64, usize)>,
}

impl Bucket {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.keys.clear();
        self.index.clear();
    }

    pub fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    #[inline]
    pub fn find(&mut self, key: &[u8], adds: bool) -> Option<usize> {
        // The low bits have chosen the bucket, and so are alike.
        let hash = xxh3_64(key).rotate_right(16);
        let found =
            self.index.find(hash, |(own, index)| *own == hash && self.bytes[self.keys[*index].key.clone()] == *key);
        found.map(|(_, index)| *index).or_else(|| {
            adds.then_some(())?;
            let key = self.keep(key);
            self.index.insert_unique(hash, (hash, self.keys.len()), |(hash, _)| *hash);
            self.keys.push(Key { key, ..Key::default() });
            Some(self.keys.len() - 1)
        })
    }
}
