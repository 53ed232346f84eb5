//! What a topic's records have shown, besides their values.

use std::collections::{BTreeMap, BTreeSet};

use kvouch_core::Offset;
use kvouch_core::reconcile::Position;
use kvouch_core::recovery::Records;

use super::absences::{Absences, RecordCounts};
use super::field_index::{Field, MOST_FIELDS};
use super::filter_uses::FilterUses;

/// Some records, and the first of them.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct CountAndFirst {
    pub count: u64,
    pub first: Option<Position>,
}

impl CountAndFirst {
    fn add(&mut self, other: Self) {
        *self = Self { count: self.count + other.count, first: self.first.into_iter().chain(other.first).min() };
    }

    pub fn note(&mut self, position: Position) {
        self.add(Self { count: 1, first: Some(position) })
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Scanned {
    pub records: u64,
    pub filtered: u64,
    pub filtered_of_cohort: Records,
    pub filter_uses: FilterUses,
    /// With the records that report a delete in a field.
    pub tombstones: u64,
    pub reported_deletes: u64,
    /// In a mode in which they delete nothing.
    pub ignored_tombstones: u64,
    /// Records whose key the table's types round.
    pub rounded_keys: u64,
    /// A replay's copies of this topic's records.
    pub copies: u64,
    /// Records with two fields for one column, as `user_id` and `userId`, that differ.
    pub two_spellings: CountAndFirst,
    pub undecodable: CountAndFirst,
    pub delete_uses: FilterUses,
    /// Records that are taken for deletes, although `delete_when` does not name them.
    pub guessed_deletes: u64,
    /// Records that are taken for values, although a field or a header suggests a delete.
    pub possible_deletes: CountAndFirst,
    /// Values and tombstones that name no row.
    pub keyless_values: CountAndFirst,
    pub keyless_tombstones: CountAndFirst,
    pub has_keyless_undecodable: bool,
    /// By partition, the last of all those.
    pub last_keyless: BTreeMap<i32, Offset>,
    /// Whether a record behind an open transaction is older than a healthy transaction lasts.
    pub has_old_undecided: bool,
    /// Whether some record's key is not that of its row, so that a tombstone's key can't be trusted either.
    pub record_keys_differ: bool,
    pub has_records_without_key: bool,
    /// Sets of columns, as in `Allowances`: those for which some record has a value of the column's type, and of another.
    pub typed_columns: u64,
    pub misfit_columns: u64,
    /// The columns for which some record has Debezium's placeholder.
    pub placeholder_columns: u64,
    /// By column, whether any record has it.
    pub has_column: Vec<bool>,
    pub absences: Absences,
    pub fields: BTreeSet<String>,
    /// The records with a value, and those with each field that no column reads.
    pub values: RecordCounts,
    pub unread_fields: BTreeMap<String, RecordCounts>,
}

impl Scanned {
    pub fn note_keyless(&mut self, (partition, offset): Position) {
        let last = self.last_keyless.entry(partition).or_insert(offset);
        *last = offset.max(*last);
    }

    /// The columns for which no record's value reads as the column's type. A consumer may convert them in its own way.
    pub fn unreadable_columns(&self) -> u64 {
        self.misfit_columns & !self.typed_columns
    }

    /// Adds what one fetch has shown, apart from its absences.
    pub fn add(&mut self, more: Self, fields: Vec<Field>) {
        self.records += more.records;
        self.filtered += more.filtered;
        self.filtered_of_cohort.add(&more.filtered_of_cohort);
        self.filter_uses.add(more.filter_uses);
        self.ignored_tombstones += more.ignored_tombstones;
        self.rounded_keys += more.rounded_keys;
        self.copies += more.copies;
        self.values.add(&more.values);
        self.reported_deletes += more.reported_deletes;
        self.tombstones += more.tombstones;
        self.two_spellings.add(more.two_spellings);
        self.undecodable.add(more.undecodable);
        self.possible_deletes.add(more.possible_deletes);
        self.keyless_values.add(more.keyless_values);
        self.keyless_tombstones.add(more.keyless_tombstones);
        self.guessed_deletes += more.guessed_deletes;
        self.delete_uses.add(more.delete_uses);
        self.has_old_undecided |= more.has_old_undecided;
        self.has_keyless_undecodable |= more.has_keyless_undecodable;
        more.last_keyless.iter().for_each(|(partition, offset)| self.note_keyless((*partition, *offset)));
        self.has_records_without_key |= more.has_records_without_key;
        self.typed_columns |= more.typed_columns;
        self.placeholder_columns |= more.placeholder_columns;
        self.misfit_columns |= more.misfit_columns;
        self.record_keys_differ |= more.record_keys_differ;
        self.has_column.iter_mut().zip(more.has_column).for_each(|(has, more)| *has |= more);
        for Field { name, readers, records, .. } in fields {
            if !readers.is_empty() && self.fields.len() < MOST_FIELDS {
                self.fields.insert(name);
            } else if records.all > 0 && self.unread_fields.len() < MOST_FIELDS {
                self.unread_fields.entry(name).or_default().add(&records);
            }
        }
    }
}
