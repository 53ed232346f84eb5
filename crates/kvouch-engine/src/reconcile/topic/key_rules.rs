//! Applies a key's records to its row, and judges the key with all that is known of the topic.

use std::collections::BTreeMap;

use kvouch_core::Offset;
use kvouch_core::reconcile::{Cause, Content, Doubt, Judgement, KeyRecord, Kind, Mode, Standing, TopicFacts};
use kvouch_sources::value::Packed;
use xxhash_rust::xxh3::xxh3_64;

use super::bucket::{Bucket, Key};
use super::comparer::{Allowances, Comparer, accumulate};
use super::entry::Entry;
use super::extractor::TopicSide;
use super::log::Log;
use super::pipeline::Pipeline;
use super::soft_delete::Mark;
use super::{Origin, Remedy, Surroundings};

pub(super) const UNEXPECTED: Judgement = Judgement::Fault { kind: Kind::Unexpected, cause: None, count: 1 };

pub(super) struct KeyRules {
    pub comparer: Comparer,
    topic: TopicFacts,
    starts: Vec<Offset>,
    first_ends: Vec<Offset>,
    due_until: Vec<Option<Offset>>,
    /// By partition, the last record that names no row.
    last_keyless: BTreeMap<i32, Offset>,
    ignores_tombstones: bool,
    /// Whether records with different Kafka keys may be different things, which the row's key takes for one.
    doubts_key: bool,
    /// Whether an event that is sent twice must have the same values, as it has not where a column holds its offset.
    compares_repeats: bool,
    /// Whether a row may hold values from several records.
    pub accumulates: bool,
    /// Whether other topics are written to the table too.
    shares_table: bool,
    is_partial: bool,
    has_since: bool,
    unreadable_columns: u64,
}

impl KeyRules {
    pub fn new(pipeline: &Pipeline, around: &Surroundings<'_>, log: &Log, records: &TopicSide) -> Self {
        let (scanned, mapping) = (records.scanned(), &records.mapping);
        Self {
            comparer: Comparer::new(mapping.clone(), &scanned.has_column, log.has_lost_start() || log.has_holes),
            topic: TopicFacts {
                mode: mapping.mode,
                // Compaction takes a deleted key's records, whose row stays where deletes are not applied.
                has_lost_start: log.has_lost_start() || (log.has_holes && log.transformed().ignored_deletes > 0),
                is_compacted: log.may_be_compacted,
                has_keyless_values: scanned.keyless_values.count > 0 || scanned.has_keyless_undecodable,
                has_keyless_tombstones: scanned.keyless_tombstones.count > 0
                    || (scanned.record_keys_differ && scanned.tombstones > scanned.reported_deletes),
            },
            last_keyless: scanned.last_keyless.clone(),
            starts: log.starts.clone(),
            first_ends: log.first_ends.clone(),
            due_until: log.due_until.clone(),
            doubts_key: (scanned.record_keys_differ
                || mapping.has_wider_record_keys
                || scanned.rounded_keys > 0
                || scanned.has_records_without_key)
                && !mapping.is_key_confirmed,
            compares_repeats: mapping.mode == Mode::Append
                && mapping.columns[mapping.key_columns..].iter().all(|one| !one.is_coordinate()),
            ignores_tombstones: scanned.record_keys_differ,
            accumulates: mapping.mode == Mode::Latest
                && (scanned.placeholder_columns != 0
                    || scanned
                        .absences
                        .counts
                        .iter()
                        .zip(&scanned.has_column)
                        .any(|(absent, has)| *absent > 0 && *has)),
            shares_table: !pipeline.other_topics.is_empty(),
            unreadable_columns: scanned.unreadable_columns(),
            is_partial: log.is_partial,
            has_since: around.since.is_some(),
        }
    }

    /// Returns whether a finding would compare the row with this record.
    #[inline]
    pub fn add(&self, key: &mut Key, row: &[u8], entry: Entry, values: &[u8]) -> bool {
        let Entry { position, place, record_key, content, is_aborted, is_decided, is_selected, is_old, .. } = entry;
        if entry.is_filtered {
            key.has_filtered_record |= is_selected;
            key.ends_filtered |= !is_aborted;
            return false;
        } else if content == Content::Delete && self.ignores_tombstones && !entry.reports_delete {
            return false;
        }
        let is_marked = content == Content::Value && self.comparer.mark(values) == Some(Mark::Deleted);
        let content = if is_marked { Content::Delete } else { content };
        let (mapping, is_original) = (&self.comparer.mapping, is_decided && !is_aborted && place == Some(position));
        if self.accumulates && is_original {
            key.drops_field = accumulate(&mut key.accumulated, if content == Content::Value { values } else { &[] });
        }
        if mapping.likely_version.is_some() && is_original {
            let version = self.comparer.rank(values, mapping.likely_version);
            key.has_version_gone_back = version.is_some() && version < key.greatest_version;
            key.greatest_version = version.max(key.greatest_version.filter(|_| content == Content::Value));
        }
        // Debezium fills the columns of a delete with zeros, where the database has not given their values.
        let version = self.comparer.rank(values, mapping.version).filter(|own| content != Content::Delete || *own != 0);
        if mapping.version.is_some() && is_original {
            key.versions.add(version, content == Content::Delete, xxh3_64(values));
        }
        let allowances = match content {
            Content::Value if key.rows > 0 && key.drops_field && is_original => {
                let [alone, kept] =
                    [values, &key.accumulated].map(|values| self.comparer.holds(values, row, key.was_deleted));
                match mapping.partial_updates {
                    Some(true) => kept,
                    // A value that an earlier record has was not made up by the database.
                    Some(false) => alone.filter(|alone| {
                        kept.is_none_or(|kept| !self.comparer.has_generated(alone.defaulted & !kept.defaulted))
                    }),
                    None => kept.or(alone),
                }
            }
            Content::Value if key.rows > 0 => self.comparer.holds(values, row, key.was_deleted),
            Content::Delete if key.rows == 0 => Some(Allowances::default()),
            _ => None,
        };
        let standing = match self.due_until.get(position.0 as usize) {
            _ if is_aborted => Standing::Aborted,
            _ if !is_decided => Standing::Undecided,
            Some(Some(until)) if position.1 < *until => Standing::Due,
            _ => Standing::Pending,
        };
        if is_original {
            (key.ends_filtered, key.ends_with_mark) =
                (false, content == Content::Value && self.comparer.has_mark(values));
            let lacks_row = is_marked && !(key.is_soft_deleted && self.comparer.holds_marked(values, row));
            key.lacks_marked_row = lacks_row && (standing == Standing::Due || key.lacks_marked_row);
        }
        key.has_several_record_keys |= !is_aborted && *key.record_key.get_or_insert(record_key) != record_key;
        key.was_deleted |= content == Content::Delete && is_original;
        key.may_be_deleted = if is_original { entry.may_be_delete } else { key.may_be_deleted };
        key.has_value |= entry.content != Content::Delete;
        key.is_selected |= is_selected;
        key.is_old |= is_old && standing == Standing::Pending;
        if allowances.is_some() && self.topic.mode != Mode::Multiset {
            key.waits_on = None;
        } else if standing == Standing::Pending && self.first_ends.get(position.0 as usize) > Some(&position.1) {
            key.waits_on = Some(position.0);
        }
        key.allowances = allowances.unwrap_or(key.allowances);
        let is_held = allowances.is_some();
        key.history.add(KeyRecord { position, place, version, content, standing, is_held })
    }

    #[inline]
    pub fn judge(&self, bucket: &Bucket, key: &Key) -> Judgement {
        let bytes = &bucket.bytes[key.key.clone()];
        let row = &bucket.bytes[key.row.clone()];
        let is_own_row = key.rows > key.rows_of_other_topics;
        // A record that names no row can't be the latest of a key that has a later one in its own partition.
        let is_after_keyless = |last: KeyRecord| self.last_keyless.get(&last.position.0) < Some(&last.position.1);
        let has_keyless_values = self.topic.has_keyless_values
            && (self.ignores_tombstones || !key.history.last.is_some_and(is_after_keyless));
        match key.history.judge(key.rows, &TopicFacts { has_keyless_values, ..self.topic }) {
            _ if is_own_row && key.history.last.is_none() && self.comparer.breaks_filter(bytes, row) => {
                Judgement::Fault { kind: Kind::Unexpected, cause: Some(Cause::Filtered), count: key.rows }
            }
            // An earlier record of the key, which the log has lost, may have passed the filter.
            Judgement::Unverifiable if is_own_row && key.has_filtered_record && key.rows == 1 => {
                Judgement::Unknown(Doubt::Filtered)
            }
            Judgement::Fault { kind: Kind::Unexpected, cause: None, count }
                if is_own_row && key.has_filtered_record =>
            {
                Judgement::Fault { kind: Kind::Unexpected, cause: Some(Cause::Filtered), count }
            }
            _ if self.has_since && !key.is_selected => Judgement::Nothing,
            _ if key.rows_of_other_topics > 0 && key.history.last.is_none() => Judgement::Nothing,
            Judgement::Fault { .. } if self.shares_table && key.history.last.is_none() => {
                Judgement::Unknown(Doubt::OtherTopic)
            }
            Judgement::Fault { kind, .. } if self.is_partial && self.needs_earlier_records(key, row, kind) => {
                Judgement::Unknown(Doubt::LostVersion)
            }
            // A copy has an offset of its own, with good reason. A timestamp of its own makes a wrong row.
            Judgement::Pending if key.history.holds_only_copy_of_last() => {
                match self.comparer.mapping.reads(&Origin::Offset) {
                    true => Judgement::Match,
                    false => Judgement::Fault { kind: Kind::Different, cause: Some(Cause::Replayed), count: 1 },
                }
            }
            Judgement::Match | Judgement::Fault { cause: Some(Cause::NotDeleted), .. }
                if !key.ends_with_mark && key.rows > 0 && self.comparer.mark(row) == Some(Mark::Unclear) =>
            {
                Judgement::Unknown(Doubt::UnclearMark)
            }
            Judgement::Fault { kind: Kind::Missing, .. } if key.ends_filtered => Judgement::Unknown(Doubt::LeftFilter),
            Judgement::Match if key.lacks_marked_row && key.rows == 0 => Judgement::Unknown(Doubt::Marked),
            Judgement::Match if key.drops_field && self.comparer.mapping.partial_updates.is_none() => {
                Judgement::Unknown(Doubt::PartialUpdate)
            }
            Judgement::Match | Judgement::Fault { kind: Kind::Missing | Kind::Unexpected, .. }
                if key.versions.is_doubtful =>
            {
                Judgement::Unknown(Doubt::Recreated)
            }
            Judgement::Match | Judgement::Fault { kind: Kind::Stale, .. } if key.has_version_gone_back => {
                Judgement::Unknown(Doubt::Version)
            }
            Judgement::Fault { kind: Kind::Different, .. } if self.may_hold_lost_version(key, row) => {
                Judgement::Unknown(Doubt::LostVersion)
            }
            Judgement::Fault { kind: Kind::Missing, .. } if key.may_be_deleted => {
                Judgement::Unknown(Doubt::PossibleDelete)
            }
            Judgement::Fault { kind: Kind::Different, .. }
                if self.comparer.differs_only_in(self.unreadable_columns, &key.expected, row) =>
            {
                Judgement::Unknown(Doubt::Spelling)
            }
            // Such rows are wrong at any age.
            Judgement::Unverifiable if self.topic.mode != Mode::Multiset && key.rows > 1 => {
                Judgement::Fault { kind: Kind::Repeated, cause: None, count: key.rows - 1 }
            }
            Judgement::Unverifiable
                if self.topic.mode != Mode::Multiset && Packed::all(bytes).all(Packed::is_nothing) =>
            {
                UNEXPECTED
            }
            Judgement::Nothing if key.is_soft_deleted && !self.topic.has_lost_start && !self.topic.is_compacted => {
                UNEXPECTED
            }
            Judgement::Unverifiable if self.is_retained(bytes, row) => {
                key.history.judge(key.rows, &TopicFacts { has_lost_start: false, ..self.topic })
            }
            Judgement::Match if key.history.has_unmatched_record && self.compares_repeats => {
                Judgement::Unknown(Doubt::ReusedId)
            }
            Judgement::Match if key.history.has_unmatched_record && self.doubts_key && key.has_several_record_keys => {
                Judgement::Unknown(Doubt::RecordKeys)
            }
            judgement => judgement,
        }
    }

    /// Whether the row has a greater version, or what looks like one, than any record that was read.
    fn is_row_newer(&self, key: &Key, row: &[u8]) -> bool {
        let (mapping, greatest) = (&self.comparer.mapping, key.versions.greatest.or(key.greatest_version));
        greatest.is_some() && self.comparer.rank(row, mapping.version.or(mapping.likely_version)) > greatest
    }

    /// Whether a record from before those that were read may outrank them: one with a greater version, one that a
    /// replay's copy is older than, or the first event with the same id.
    fn needs_earlier_records(&self, key: &Key, row: &[u8], kind: Kind) -> bool {
        self.is_row_newer(key, row)
            || key.history.last.is_some_and(|last| last.place != Some(last.position))
            || (kind == Kind::Different && self.topic.mode == Mode::Append)
            || (kind != Kind::Different && kind != Kind::Stale && self.comparer.mapping.version.is_some())
    }

    /// What would mend a key's wrong row.
    pub fn remedy(&self, key: &Key, row: &[u8], kind: Kind) -> Remedy {
        let mapping = &self.comparer.mapping;
        let may_be_patch = key.drops_field
            || (self.comparer.may_keep_older && Packed::all(&key.expected).any(|value| value == Packed::ABSENT));
        match kind {
            _ if key.history.last.is_none() || kind == Kind::Repeated => Remedy::ByHand,
            _ if key.history.is_pending() => Remedy::Wait,
            // The copy would follow a newer record of its key.
            _ if key.ends_filtered => Remedy::ByHand,
            // Somebody may have erased the row on purpose, or have changed it after the last record.
            Kind::Missing if key.is_soft_deleted => Remedy::ByHand,
            Kind::Different if self.is_row_newer(key, row) || self.comparer.seems_erased(&key.expected, row) => {
                Remedy::ByHand
            }
            Kind::Missing if may_be_patch && mapping.partial_updates == Some(true) => Remedy::ByHand,
            // Without a unique key, a consumer that only inserts would add a second row.
            Kind::Different if mapping.mode == Mode::Append && !mapping.is_indexed => Remedy::ByHand,
            _ => Remedy::Replay,
        }
    }

    /// Whether the row has a greater version than any retained record, and the log may have lost that one.
    fn may_hold_lost_version(&self, key: &Key, row: &[u8]) -> bool {
        (self.topic.has_lost_start || self.topic.is_compacted)
            && key.versions.greatest.is_some()
            && self.comparer.rank(row, self.comparer.mapping.version) > key.versions.greatest
    }

    /// Whether a row names an offset that the log still has, or a partition that has lost none.
    fn is_retained(&self, key: &[u8], values: &[u8]) -> bool {
        let part = |origin: Origin| {
            let (value, _) = Packed::all(key)
                .chain(Packed::all(values))
                .zip(&self.comparer.mapping.columns)
                .find(|(_, one)| one.found.as_ref() == Some(&origin))?;
            str::from_utf8(value.bytes).ok()?.parse::<u64>().ok()
        };
        part(Origin::Partition).is_some_and(|partition| {
            self.starts.get(partition as usize).is_none_or(|start| part(Origin::Offset).unwrap_or(0) >= start.get())
        })
    }
}
