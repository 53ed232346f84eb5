//! Joins the records with the rows, one bucket at a time on each core.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hashbrown::HashTable;
use kvouch_core::Offset;
use kvouch_core::reconcile::{
    Cause, Content, Doubt, Judgement, KeyHistory, KeyRecord, Kind, Mode, Standing, TopicFacts,
};
use kvouch_core::recovery::CohortKeys;
use kvouch_core::spill::{Sorter, Spill};
use kvouch_sources::value::{Packed, Scalar};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::comparer::{Allowances, Comparer, merge};
use super::entry::Entry;
use super::extractor::TopicSide;
use super::log::Log;
use super::{Finding, Origin, Surroundings, Tally};
use crate::reconcile::hash_buckets::{BUCKETS, HashBuckets};
use crate::reconcile::{Comparison, KeyHasher};

const MOST_THREADS: usize = 4;

/// The keys that get a second look. Each is stored with `+` if a collation merges it with another.
pub(super) struct Suspects {
    pub keys: HashBuckets,
    pub count: u64,
}

/// The ranges are in the bucket's bytes.
#[derive(Default)]
struct Key {
    key: Range<usize>,
    /// The first row's values.
    row: Range<usize>,
    rows: u64,
    rows_of_other_topics: u64,
    history: KeyHistory,
    allowances: Allowances,
    has_value: bool,
    is_selected: bool,
    is_old: bool,
    /// The partition of a pending record that was there when the check began, and that the row has not reached.
    waits_on: Option<i32>,
    is_soft_deleted: bool,
    is_merged: bool,
    /// The hash of its first record's Kafka key, and whether a later one has another.
    record_key: Option<u32>,
    has_several_record_keys: bool,
    /// The greatest value in a column that looks like a version, and whether the last record has less.
    likely_version: Option<i64>,
    has_version_gone_back: bool,
    /// Kept only where some records lack fields: each column's last value, and whether the last record lacks one of those.
    merged: Vec<u8>,
    drops_field: bool,
    /// Kept only for a suspect: the values that the row should have.
    expected: Vec<u8>,
}

#[derive(Default)]
struct Bucket {
    bytes: Vec<u8>,
    keys: Vec<Key>,
    index: HashTable<(u64, usize)>,
}

impl Bucket {
    fn clear(&mut self) {
        self.bytes.clear();
        self.keys.clear();
        self.index.clear();
    }

    fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    #[inline]
    fn find(&mut self, key: &[u8], adds: bool) -> Option<usize> {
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

pub(super) struct Judge {
    comparer: Comparer,
    records: Arc<TopicSide>,
    topic: TopicFacts,
    starts: Vec<Offset>,
    first_ends: Vec<Offset>,
    due_until: Vec<Option<Offset>>,
    ignores_tombstones: bool,
    /// Whether records with different Kafka keys may be different things, which the row's key takes for one.
    doubts_key: bool,
    /// Whether an event that is sent twice must have the same values, as it has not where a column holds its offset.
    compares_repeats: bool,
    /// Whether a row may hold values from several records.
    merges: bool,
    has_since: bool,
    hasher: KeyHasher,
    exceptions: HashMap<String, String>,
    cohort: Arc<CohortKeys>,
    spill: Spill,
}

impl Judge {
    pub fn new(
        comparison: &Comparison,
        around: &Surroundings<'_>,
        log: &Log,
        records: &Arc<TopicSide>,
        spill: &Spill,
    ) -> Self {
        let (scanned, mapping) = (records.scanned(), &records.mapping);
        let comparer =
            Comparer::new(mapping.clone(), &scanned.has_column, log.has_lost_start() || log.may_be_compacted);
        let exception = |(name, texts): &(String, Vec<String>)| {
            let mut key = Vec::new();
            texts
                .iter()
                .zip(&mapping.columns)
                .for_each(|(text, one)| one.column.declared.spell(Scalar::Text(text), &mut key));
            (around.hasher.hash(comparer.key_texts(&key).join("\x1f").as_bytes()), name.clone())
        };
        Self {
            topic: TopicFacts {
                mode: mapping.mode,
                has_lost_start: log.has_lost_start(),
                is_compacted: log.may_be_compacted,
                has_keyless_values: scanned.keyless_values.count > 0 || scanned.has_keyless_undecodable,
                has_keyless_tombstones: scanned.keyless_tombstones.count > 0
                    || (scanned.record_keys_differ && scanned.tombstones > 0),
            },
            exceptions: comparison.exceptions.iter().map(exception).chain(around.exceptions.clone()).collect(),
            comparer,
            records: records.clone(),
            starts: log.starts.clone(),
            first_ends: log.first_ends.clone(),
            due_until: log.due_until.clone(),
            doubts_key: (scanned.record_keys_differ || mapping.has_wider_record_keys || scanned.rounded_keys > 0)
                && !mapping.is_key_confirmed,
            compares_repeats: mapping.mode == Mode::Append
                && mapping.columns[mapping.key_columns..].iter().all(|one| !one.is_coordinate()),
            ignores_tombstones: scanned.record_keys_differ,
            merges: mapping.mode == Mode::Latest
                && mapping.partial_updates != Some(false)
                && scanned.absences.counts.iter().zip(&scanned.has_column).any(|(absent, has)| *absent > 0 && *has),
            has_since: around.since.is_some(),
            hasher: around.hasher.clone(),
            cohort: around.cohort.clone(),
            spill: spill.clone(),
        }
    }

    /// The first look, which counts every key that is not a suspect.
    pub fn screen(&self, rows: &HashBuckets) -> (Tally, Suspects) {
        let suspects = Mutex::new(Suspects { keys: HashBuckets::new(&self.spill), count: 0 });
        let tally = self.join(rows, None, |bucket, faulty, _| {
            let mapping = &self.comparer.mapping;
            let hash = |key: &Key| mapping.hash(&bucket.bytes[key.key.clone()]);
            let mut alike = foldhash::HashMap::<u64, u32>::default();
            bucket
                .keys
                .iter()
                .filter(|_| mapping.merges_keys())
                .for_each(|key| *alike.entry(hash(key)).or_default() += 1);
            let mut suspects = suspects.lock();
            for (key, _) in faulty {
                let is_merged = alike.get(&hash(key)).is_some_and(|count| *count > 1);
                suspects.keys.add(hash(key), &bucket.bytes[key.key.clone()], if is_merged { b"+" } else { b"" });
                suspects.count += 1;
            }
        });
        (tally, suspects.into_inner())
    }

    /// The second look, which counts the suspects.
    pub fn confirm(&self, rows: &HashBuckets, suspects: &Suspects) -> (Tally, Sorter<Finding>) {
        let findings = Mutex::new(self.spill.sorter());
        let tally = self.join(rows, Some(&suspects.keys), |bucket, faulty, tally| {
            for finding in faulty.iter().filter_map(|(key, fault)| self.finding(bucket, key, *fault)) {
                tally.keys += 1;
                if let Some(name) = self.exceptions.get(&finding.key_hash) {
                    *tally.excepted.entry(name.clone()).or_default() += 1;
                    continue;
                }
                *tally.faults.entry(finding.kind).or_default() += finding.count;
                findings.lock().push(finding);
            }
        });
        (tally, findings.into_inner())
    }

    /// `report` is given each bucket that has faulty keys. Those are not counted here.
    fn join(
        &self,
        rows: &HashBuckets,
        only: Option<&HashBuckets>,
        report: impl Fn(&Bucket, &[(&Key, Judgement)], &mut Tally) + Sync,
    ) -> Tally {
        let (next, records) = (AtomicUsize::new(0), self.records.buckets.read());
        let work = || {
            let (mut bucket, mut tally) = (Bucket::default(), Tally::default());
            let numbers =
                std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|number| *number < BUCKETS);
            for number in numbers.filter(|number| only.is_none_or(|only| !only.is_empty(*number))) {
                self.fill(&mut bucket, number, [rows, &records], only);
                let mut faulty = Vec::new();
                for key in &bucket.keys {
                    let judgement = self.judge(&bucket, key);
                    let is_waiting = only.is_none() && judgement == Judgement::Pending && key.waits_on.is_some();
                    if !is_waiting {
                        self.count(&bucket, key, judgement, &mut tally);
                    }
                    if is_waiting || matches!(judgement, Judgement::Fault { .. }) {
                        faulty.push((key, judgement));
                    }
                }
                if !faulty.is_empty() {
                    report(&bucket, &faulty, &mut tally);
                }
            }
            tally
        };
        let count = std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MOST_THREADS);
        std::thread::scope(|scope| {
            let (threads, mut all) = (Vec::from_iter((0..count).map(|_| scope.spawn(work))), Tally::default());
            threads
                .into_iter()
                .for_each(|thread| all.add(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))));
            all
        })
    }

    fn fill(&self, bucket: &mut Bucket, number: usize, [rows, records]: [&HashBuckets; 2], only: Option<&HashBuckets>) {
        bucket.clear();
        only.inspect(|only| {
            only.visit(number, |key, mark| {
                bucket.find(key, true).into_iter().for_each(|index| bucket.keys[index].is_merged = !mark.is_empty())
            })
        });
        rows.visit(number, |key, values| {
            let Some(index) = bucket.find(key, only.is_none()) else { return };
            if self.comparer.is_of_other_topic(key, values) {
                bucket.keys[index].rows_of_other_topics += 1;
                // Only under a unique key is it the row that this topic's records are for.
                if !self.comparer.mapping.is_indexed {
                    return;
                }
            }
            if self.comparer.is_soft_deleted(values) {
                return bucket.keys[index].is_soft_deleted = true;
            } else if bucket.keys[index].rows == 0 {
                bucket.keys[index].row = bucket.keep(values);
            }
            bucket.keys[index].rows += 1;
        });
        records.visit(number, |key, mut values| {
            let Some((index, entry)) = bucket.find(key, only.is_none()).zip(Entry::take(&mut values)) else { return };
            let key = &mut bucket.keys[index];
            if self.add(key, &bucket.bytes[key.row.clone()], entry, values) && only.is_some() {
                let is_merged = self.merges && self.comparer.mapping.partial_updates == Some(true);
                (if is_merged { &key.merged } else { values }).clone_into(&mut key.expected);
            }
        });
    }

    /// Returns whether a finding would compare the row with this record.
    #[inline]
    fn add(&self, key: &mut Key, row: &[u8], entry: Entry, values: &[u8]) -> bool {
        let Entry { position, place, record_key, content, is_aborted, is_decided, is_selected, is_old } = entry;
        if content == Content::Delete && self.ignores_tombstones {
            return false;
        }
        let content = if self.comparer.is_soft_deleted(values) { Content::Delete } else { content };
        let (mapping, is_original) = (&self.comparer.mapping, is_decided && !is_aborted && place == Some(position));
        if self.merges && is_original {
            key.drops_field = merge(&mut key.merged, if content == Content::Value { values } else { &[] });
        }
        if mapping.likely_version.is_some() && is_original {
            let version = self.comparer.rank(values, mapping.likely_version);
            key.has_version_gone_back = version.is_some() && version < key.likely_version;
            key.likely_version = version.max(key.likely_version.filter(|_| content == Content::Value));
        }
        let allowances = match content {
            Content::Value if key.rows > 0 && key.drops_field && is_original => {
                let alone = || self.comparer.holds(values, row).filter(|_| mapping.partial_updates.is_none());
                self.comparer.holds(&key.merged, row).or_else(alone)
            }
            Content::Value if key.rows > 0 => self.comparer.holds(values, row),
            Content::Delete if key.rows == 0 => Some(Allowances::default()),
            _ => None,
        };
        let standing = match self.due_until.get(position.0 as usize) {
            _ if is_aborted => Standing::Aborted,
            _ if !is_decided => Standing::Undecided,
            Some(Some(until)) if position.1 < *until => Standing::Due,
            _ => Standing::Pending,
        };
        key.has_several_record_keys |= !is_aborted && *key.record_key.get_or_insert(record_key) != record_key;
        key.has_value |= entry.content != Content::Delete;
        key.is_selected |= is_selected;
        key.is_old |= is_old && standing == Standing::Pending;
        if allowances.is_some() && self.topic.mode != Mode::Multiset {
            key.waits_on = None;
        } else if standing == Standing::Pending && self.first_ends.get(position.0 as usize) > Some(&position.1) {
            key.waits_on = Some(position.0);
        }
        key.allowances = allowances.unwrap_or(key.allowances);
        let (version, is_held) = (self.comparer.rank(values, mapping.version), allowances.is_some());
        key.history.add(KeyRecord { position, place, version, content, standing, is_held })
    }

    #[inline]
    fn judge(&self, bucket: &Bucket, key: &Key) -> Judgement {
        let bytes = &bucket.bytes[key.key.clone()];
        match key.history.judge(key.rows, &self.topic) {
            _ if self.has_since && !key.is_selected => Judgement::Nothing,
            _ if key.rows_of_other_topics > 0 && key.history.last.is_none() => Judgement::Nothing,
            Judgement::Match if key.drops_field && self.comparer.mapping.partial_updates.is_none() => {
                Judgement::Unknown(Doubt::PartialUpdate)
            }
            Judgement::Match | Judgement::Fault { kind: Kind::Stale, .. } if key.has_version_gone_back => {
                Judgement::Unknown(Doubt::Version)
            }
            Judgement::Unverifiable if self.is_retained(bytes, &bucket.bytes[key.row.clone()]) => {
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

    #[inline]
    fn count(&self, bucket: &Bucket, key: &Key, judgement: Judgement, tally: &mut Tally) {
        match judgement {
            Judgement::Nothing => tally.rows_of_other_topics += key.rows_of_other_topics,
            Judgement::Fault { .. } => {}
            Judgement::Unverifiable => tally.unverifiable += 1,
            Judgement::Match => {
                (tally.keys, tally.matching) = (tally.keys + 1, tally.matching + 1);
                tally.lone_tombstones += u64::from(!key.has_value);
                for (mut bits, counts) in
                    [(key.allowances.rounded, &mut tally.rounded), (key.allowances.defaulted, &mut tally.defaulted)]
                {
                    while bits != 0 {
                        *counts.entry(1 << bits.trailing_zeros()).or_default() += 1;
                        bits &= bits - 1;
                    }
                }
            }
            Judgement::Pending => {
                tally.waiting_partitions.extend(key.waits_on);
                (tally.keys, tally.pending, tally.overdue) =
                    (tally.keys + 1, tally.pending + 1, tally.overdue + u64::from(key.is_old))
            }
            Judgement::Unknown(doubt) => {
                tally.keys += 1;
                *tally.unknown.entry(doubt).or_default() += 1;
            }
        }
        if !self.cohort.is_empty() && matches!(judgement, Judgement::Match | Judgement::Fault { .. }) {
            let texts = self.comparer.key_texts(&bucket.bytes[key.key.clone()]);
            tally.covered.resize(texts.len(), Default::default());
            for (text, covered) in texts.iter().zip(&mut tally.covered) {
                let find = |text: &str| self.cohort.position(self.hasher.short_hash(text.as_bytes()));
                covered.extend(find(text).or_else(|| find(&text.to_ascii_uppercase()).filter(|_| text.contains('-'))));
            }
        }
    }

    /// Whether a row names an offset that the log still has.
    fn is_retained(&self, key: &[u8], values: &[u8]) -> bool {
        let part = |origin: Origin| {
            let (value, _) = Packed::all(key)
                .chain(Packed::all(values))
                .zip(&self.comparer.mapping.columns)
                .find(|(_, one)| one.found.as_ref() == Some(&origin))?;
            str::from_utf8(value.bytes).ok()?.parse::<u64>().ok()
        };
        let position = part(Origin::Partition).zip(part(Origin::Offset));
        position.is_some_and(|(partition, offset)| {
            self.starts.get(partition as usize).is_none_or(|start| offset >= start.get())
        })
    }

    fn finding(&self, bucket: &Bucket, key: &Key, fault: Judgement) -> Option<Finding> {
        let Judgement::Fault { kind, cause, count } = fault else { return None };
        let (bytes, row, history) = (&bucket.bytes[key.key.clone()], &bucket.bytes[key.row.clone()], &key.history);
        let (columns, of_values) = self.comparer.differences(&key.expected, row);
        let cause = match kind {
            _ if key.is_merged => Some(Cause::Collation),
            Kind::Missing if key.is_soft_deleted => Some(Cause::SoftDeleted),
            Kind::Different => cause.or(of_values),
            _ => cause,
        };
        let held = if kind == Kind::Stale { history.held.map(|held| held.position) } else { history.aborted };
        let has_value = history.last.is_some() && kind != Kind::Unexpected;
        let texts = self.comparer.key_texts(bytes);
        Some(Finding {
            kind,
            // No record removes a surplus row.
            record: history.last.filter(|_| kind != Kind::Repeated).map(|last| last.position),
            key_hash: self.hasher.hash(texts.join("\x1f").as_bytes()),
            cause,
            held,
            count,
            columns,
            expected: has_value.then(|| self.comparer.revealed(bytes, &key.expected)),
            actual: (key.rows > 0).then(|| self.comparer.revealed(bytes, row)),
            key: texts,
        })
    }
}
