//! Divides the topic's records into buckets, by the key of the row that each is for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kvouch_core::Timestamp;
use kvouch_core::reconcile::{Content, Mode, Position};
use kvouch_core::recovery::Records;
use kvouch_core::recovery::replay::headers::{Stamp, failed_at};
use kvouch_core::spill::Spill;
use kvouch_kafka::Visitor;
use kvouch_kafka::records::Record;
use kvouch_sources::value::{Packed, Tag};
use kvouch_sources::{Decoder, Part, Scratch};
use parking_lot::{Mutex, RwLock};
use xxhash_rust::xxh3::xxh3_64;

use super::absences::{Absences, Presence, RecordCounts};
use super::comparer::bit;
use super::entry::Entry;
use super::field_index::{Field, FieldIndex, MOST_FIELDS};
use super::filter_uses::FilterUses;
use super::record_reader::RecordReader;
use super::{Mapping, Origin, Surroundings};
use crate::Clock;
use crate::reconcile::hash_buckets::{HashBuckets, Staged};

/// A record that has waited for longer than this shows a consumer that is behind, and not one that is at work.
pub(super) const OLD_SECONDS: f64 = 300.0;
/// The first 64 records of a range, and then every 64th, are checked for a Kafka key that is their row's key.
const KEYS_TRIED: u64 = 64;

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

    fn note(&mut self, position: Position) {
        self.add(Self { count: 1, first: Some(position) })
    }
}

/// What the records have shown, besides their values.
#[derive(Debug, Clone, Default)]
pub(super) struct Scanned {
    pub records: u64,
    pub filtered: u64,
    pub filtered_of_cohort: Records,
    pub filter_uses: FilterUses,
    /// With the records that report a delete in a field.
    pub tombstones: u64,
    /// In a mode in which they delete nothing.
    pub ignored_tombstones: u64,
    /// Records whose key the table's types round.
    pub rounded_keys: u64,
    /// A replay's copies of this topic's records.
    pub copies: u64,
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
    /// Whether a record behind an open transaction is older than a healthy transaction lasts.
    pub has_old_undecided: bool,
    /// Whether some record's key is not that of its row, so that a tombstone's key can't be trusted either.
    pub record_keys_differ: bool,
    /// By column, whether any record has it.
    pub has_column: Vec<bool>,
    pub absences: Absences,
    pub fields: BTreeSet<String>,
    /// The records with a value, and those with each field that no column reads.
    pub values: RecordCounts,
    pub unread_fields: BTreeMap<String, RecordCounts>,
}

pub(super) struct TopicSide {
    pub mapping: Arc<Mapping>,
    pub buckets: RwLock<HashBuckets>,
    scanned: Mutex<Scanned>,
    decoder: Arc<Decoder>,
    since: Option<Timestamp>,
    old_before: Timestamp,
    cohort: Records,
}

impl TopicSide {
    pub fn new(mapping: &Arc<Mapping>, around: &Surroundings<'_>, spill: &Spill) -> Arc<Self> {
        Arc::new(Self {
            mapping: mapping.clone(),
            buckets: RwLock::new(HashBuckets::new(spill)),
            scanned: Mutex::new(Scanned { has_column: vec![false; mapping.columns.len()], ..Scanned::default() }),
            decoder: around.decoder.clone(),
            since: around.since,
            cohort: around.cohort_records.clone(),
            old_before: Clock::default().now().plus(-OLD_SECONDS),
        })
    }

    pub fn scanned(&self) -> Scanned {
        self.scanned.lock().clone()
    }
}

/// All that is needed only while a fetch is decoded. A topic may have thousands of buckets.
#[derive(Default)]
struct Buffers {
    scanned: Scanned,
    index: FieldIndex,
    scratches: [Scratch; 2],
    text: String,
    value: Vec<u8>,
    other_key: Vec<u8>,
    staged: Staged,
}

pub(super) struct Extractor {
    side: Arc<TopicSide>,
    partition: i32,
    is_decided: bool,
    seen: u64,
    is_in_period: bool,
    presence: Presence,
    buffers: Buffers,
}

/// A replay's copy stands where its original does, or where that failed if it comes from a dead-letter topic.
fn place(record: &Record<'_>, position: Position, topic: &str) -> Option<Position> {
    let stamp = Stamp::of(record.headers());
    let failed =
        || failed_at(record.headers(), None).filter(|at| at.topic == topic).and_then(|at| at.partition.zip(at.offset));
    if stamp.run.is_none() { Some(position) } else { stamp.copied_from(topic).or_else(failed) }
}

impl Extractor {
    pub fn new(side: &Arc<TopicSide>, partition: i32, is_decided: bool) -> Self {
        Self {
            side: side.clone(),
            partition,
            is_decided,
            seen: 0,
            is_in_period: false,
            presence: Presence::default(),
            buffers: Buffers::default(),
        }
    }

    fn hand_over(&mut self) {
        self.buffers.staged.move_to(&mut self.side.buckets.write());
    }
}

impl Visitor for Extractor {
    fn visit(&mut self, record: &Record<'_>, is_aborted: bool) {
        let TopicSide { mapping, decoder, since, old_before, cohort, .. } = &*self.side;
        let Buffers { scanned, index, scratches: [value_scratch, key_scratch], text, value, other_key, staged: rows } =
            &mut self.buffers;
        let staged = &mut rows.bytes;
        let (position, counts) = ((self.partition, record.offset), self.is_decided && !is_aborted);
        let json = decoder.json(record, Part::Value, value_scratch);
        let content = match json {
            _ if record.value.is_none() || json == Some("null") => Content::Delete,
            Some(json) if index.read(mapping, json) => Content::Value,
            Some(_) if mapping.takes_whole_values() => Content::Value,
            _ => Content::Unreadable,
        };
        let (partition, json) = (self.partition, json.unwrap_or_default());
        let mut reader = RecordReader {
            mapping,
            decoder,
            record,
            partition,
            content,
            reports_delete: false,
            json,
            index,
            key_scratch,
            text,
        };
        if content == Content::Value && mapping.mode == Mode::Latest {
            scanned.guessed_deletes += u64::from(reader.look_for_delete(&mut scanned.delete_uses) && counts);
        }
        let content = reader.content;
        scanned.records += u64::from(counts);
        // This comes before the filter, which may leave out the deletes by mistake.
        if content == Content::Value && counts && mapping.may_have_delete_records() && reader.may_be_delete() {
            scanned.possible_deletes.note(position);
        }
        if !reader.passes_filter(&mut scanned.filter_uses) {
            if cohort.contains(partition, record.offset) {
                scanned.filtered_of_cohort.insert(partition, record.offset);
            }
            return scanned.filtered += u64::from(counts);
        } else if content == Content::Delete && mapping.mode != Mode::Latest {
            return scanned.ignored_tombstones += u64::from(counts);
        } else if content == Content::Unreadable && counts {
            scanned.undecodable.note(position);
        }

        let (start, mut has_key, mut unrounded) = (staged.len(), true, 0);
        for (column, one) in mapping.columns[..mapping.key_columns].iter().enumerate() {
            value.clear();
            let is_found = reader.put(column, value);
            if !is_found && let Some(default) = one.column.constant_default() {
                *value = default;
            }
            let packed = Packed::take(&mut &value[..]).unwrap_or(Packed::NULL);
            has_key &= match content {
                Content::Value => mapping.mode == Mode::Multiset || (is_found && !packed.is_nothing()),
                _ => is_found && packed.tag != Tag::Misfit && mapping.mode != Mode::Multiset,
            };
            one.column.declared.put_key(packed, staged);
            let has_lost_zeros = packed.tag == Tag::Converted && one.column.declared.kind.is_number();
            if has_lost_zeros || (packed.tag == Tag::Typed && !staged.ends_with(packed.bytes)) {
                unrounded ^= xxh3_64(packed.bytes) as u32;
            }
        }
        if !has_key {
            match content {
                _ if !counts => {}
                Content::Value => scanned.keyless_values.note(position),
                Content::Delete => scanned.keyless_tombstones.note(position),
                Content::Unreadable => scanned.has_keyless_undecodable = true,
            }
            return staged.truncate(start);
        }
        let key_end = staged.len();
        self.seen += 1;
        if content == Content::Value
            && mapping.mode == Mode::Latest
            && record.key.is_some()
            && (self.seen < KEYS_TRIED || self.seen.is_multiple_of(KEYS_TRIED))
        {
            scanned.record_keys_differ |= !has_own_key(&mut reader, &staged[start..], value, other_key);
        }

        // A backfill comes after the period's first record, whatever its own timestamp.
        self.is_in_period |=
            since.is_none() || record.timestamp.is_some_and(|at| Some(at) >= *since && at.is_plausible());
        let is_selected = self.is_in_period || record.timestamp.is_none_or(|at| !at.is_plausible());
        let is_old = record.timestamp.is_none_or(|at| at < *old_before);
        scanned.has_old_undecided |= is_old && !self.is_decided;
        let place = place(record, position, &mapping.topic);
        scanned.copies += u64::from(counts && place.is_some_and(|place| place != position));
        let record_key = record.key.map_or(0, |key| xxh3_64(key) as u32) ^ unrounded;
        scanned.rounded_keys += u64::from(unrounded != 0 && counts);
        Entry { position, place, record_key, content, is_aborted, is_decided: self.is_decided, is_selected, is_old }
            .put(staged);
        scanned.tombstones += u64::from(content == Content::Delete && counts);
        if content == Content::Value {
            scanned.has_column.resize(mapping.columns.len(), false);
            let mut empty = 0;
            for column in mapping.key_columns..mapping.columns.len() {
                let value_start = staged.len();
                let is_present = reader.put(column, staged);
                if counts {
                    self.presence.note(column, is_present);
                }
                scanned.has_column[column] |= is_present;
                if !is_present || staged[value_start] == Tag::Null as u8 {
                    empty |= bit(column);
                }
            }
            scanned.values.note(empty);
            index.count_record(empty);
        } else if reader.reports_delete
            && let Some(version) = mapping.version
        {
            (mapping.key_columns..version).for_each(|_| Packed::ABSENT.put(staged));
            reader.put(version, staged);
        }
        let hash = mapping.hash(&staged[start..key_end]);
        if rows.end_row(hash, key_end) {
            self.hand_over();
        }
    }

    fn fetch_ended(&mut self) {
        self.hand_over();
        let (Buffers { scanned: own, index, .. }, mut all) =
            (std::mem::take(&mut self.buffers), self.side.scanned.lock());
        all.records += own.records;
        all.filtered += own.filtered;
        all.filtered_of_cohort.add(&own.filtered_of_cohort);
        all.filter_uses.add(own.filter_uses);
        all.ignored_tombstones += own.ignored_tombstones;
        all.rounded_keys += own.rounded_keys;
        all.copies += own.copies;
        all.values.add(&own.values);
        all.absences.add(&mut self.presence);
        all.tombstones += own.tombstones;
        all.undecodable.add(own.undecodable);
        all.possible_deletes.add(own.possible_deletes);
        all.keyless_values.add(own.keyless_values);
        all.keyless_tombstones.add(own.keyless_tombstones);
        all.guessed_deletes += own.guessed_deletes;
        all.delete_uses.add(own.delete_uses);
        all.has_old_undecided |= own.has_old_undecided;
        all.has_keyless_undecodable |= own.has_keyless_undecodable;
        all.record_keys_differ |= own.record_keys_differ;
        all.has_column.iter_mut().zip(own.has_column).for_each(|(all, own)| *all |= own);
        for Field { name, readers, records, .. } in index.fields {
            if !readers.is_empty() && all.fields.len() < MOST_FIELDS {
                all.fields.insert(name);
            } else if records.all > 0 && all.unread_fields.len() < MOST_FIELDS {
                all.unread_fields.entry(name).or_default().add(&records);
            }
        }
    }
}

/// Whether a tombstone with this record's key would be taken to be for the row with `key`.
fn has_own_key(reader: &mut RecordReader<'_>, key: &[u8], value: &mut Vec<u8>, own: &mut Vec<u8>) -> bool {
    own.clear();
    for (column, one) in reader.mapping.columns[..reader.mapping.key_columns].iter().enumerate() {
        value.clear();
        _ = if matches!(one.found, Some(Origin::Value(_))) {
            reader.put_from_key(column, value)
        } else {
            reader.put(column, value)
        };
        one.column.declared.put_key(Packed::take(&mut &value[..]).unwrap_or(Packed::NULL), own);
    }
    own == key
}
