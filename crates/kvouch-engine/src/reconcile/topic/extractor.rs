//! Divides the topic's records into buckets, by the key of the row that each is for.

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

use super::absences::Presence;
use super::comparer::bit;
use super::entry::Entry;
use super::field_index::FieldIndex;
use super::record_reader::RecordReader;
use super::scanned::Scanned;
use super::{Mapping, Origin, Surroundings};
use crate::Clock;
use crate::reconcile::hash_buckets::{BUCKETS, HashBuckets, Staged};

/// A record that has waited for longer than this shows a consumer that is behind, and not one that is at work.
pub(super) const OLD_SECONDS: f64 = 300.0;
/// The first 64 records of a range, and then every 64th, are checked for a Kafka key that is their row's key.
const KEYS_TRIED: u64 = 64;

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
    pub fn new(mapping: &Arc<Mapping>, decoder: Arc<Decoder>, around: &Surroundings<'_>, spill: &Spill) -> Arc<Self> {
        Arc::new(Self {
            mapping: mapping.clone(),
            buckets: RwLock::new(HashBuckets::new(spill)),
            scanned: Mutex::new(Scanned { has_column: vec![false; mapping.columns.len()], ..Scanned::default() }),
            decoder,
            since: around.since,
            cohort: around.cohort_records.clone(),
            old_before: Clock::default().now().plus(-OLD_SECONDS),
        })
    }

    pub fn distinct_keys(&self) -> Vec<Vec<u8>> {
        let (buckets, mut keys) = (self.buckets.read(), foldhash::HashSet::default());
        (0..BUCKETS).for_each(|bucket| buckets.visit(bucket, |key, _| _ = keys.insert(key.to_vec())));
        keys.into_iter().collect()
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
        let may_be_delete = content == Content::Value && counts && mapping.guesses_deletes && reader.may_be_delete();
        if may_be_delete {
            scanned.possible_deletes.note(position);
        }
        // A backfill comes after the period's first record, whatever its own timestamp.
        self.is_in_period |=
            since.is_none() || record.timestamp.is_some_and(|at| Some(at) >= *since && at.is_plausible());
        let is_filtered = !reader.passes_filter(&mut scanned.filter_uses);
        if is_filtered {
            if cohort.contains(partition, record.offset) {
                scanned.filtered_of_cohort.insert(partition, record.offset);
            }
            scanned.filtered += u64::from(counts);
            if content != Content::Value || !counts {
                return;
            }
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
            scanned.note_keyless(position);
            match content {
                _ if !counts || is_filtered => {}
                Content::Value => scanned.keyless_values.note(position),
                Content::Delete => scanned.keyless_tombstones.note(position),
                Content::Unreadable => scanned.has_keyless_undecodable = true,
            }
            return staged.truncate(start);
        }
        let key_end = staged.len();
        self.seen += 1;
        if content == Content::Value
            && !is_filtered
            && mapping.mode == Mode::Latest
            && record.key.is_some()
            && (self.seen < KEYS_TRIED || self.seen.is_multiple_of(KEYS_TRIED))
        {
            scanned.record_keys_differ |= !has_own_key(&mut reader, &staged[start..], value, other_key);
        }

        let is_selected = self.is_in_period || record.timestamp.is_none_or(|at| !at.is_plausible());
        let is_old = record.timestamp.is_none_or(|at| at < *old_before);
        scanned.has_old_undecided |= is_old && !self.is_decided;
        let place = place(record, position, &mapping.topic);
        let counts = counts && !is_filtered;
        scanned.copies += u64::from(counts && place.is_some_and(|place| place != position));
        // Nothing says that two records without a key are about one thing.
        let own_key = || place.unwrap_or(position).1.get() as u32;
        let record_key = record.key.map_or_else(own_key, |key| xxh3_64(key) as u32) ^ unrounded;
        scanned.has_records_without_key |= counts && record.key.is_none();
        scanned.rounded_keys += u64::from(unrounded != 0 && counts);
        let (is_decided, reports_delete) = (self.is_decided, reader.reports_delete && reader.has_key_in_value());
        scanned.reported_deletes += u64::from(reports_delete && counts);
        Entry {
            position,
            place,
            record_key,
            content,
            is_aborted,
            is_decided,
            is_selected,
            is_old,
            may_be_delete,
            is_filtered,
            reports_delete,
        }
        .put(staged);
        scanned.tombstones += u64::from(content == Content::Delete && counts);
        if content == Content::Value && !is_filtered {
            scanned.has_column.resize(mapping.columns.len(), false);
            let mut empty = 0;
            for column in mapping.key_columns..mapping.columns.len() {
                let value_start = staged.len();
                let is_present = reader.put(column, staged);
                if counts {
                    self.presence.note(column, is_present);
                }
                scanned.has_column[column] |= is_present;
                *match staged[value_start] {
                    tag if !is_present || tag == Tag::Null as u8 => &mut empty,
                    tag if tag == Tag::Absent as u8 => &mut scanned.placeholder_columns,
                    tag if tag == Tag::Misfit as u8 => &mut scanned.misfit_columns,
                    _ => &mut scanned.typed_columns,
                } |= bit(column);
            }
            if index.has_two_spellings && counts {
                scanned.two_spellings.note(position);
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
        all.add(own, index.fields);
        all.absences.add(&mut self.presence);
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
