//! Reads the logs for records that are newer than those of a replay, and have the same keys.
//!
//! In a partition of the source, newer is a later offset. In a dead letter's origin, it is an offset after the one at which
//! that failed. In any other target, and in other partitions where records have a business key, it is a later timestamp.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kvouch_core::recovery::Records;
use kvouch_core::recovery::replay::{KeyMark, NewerKeys, Order, Overtaken};
use kvouch_core::spill::Spill;
use kvouch_core::{Offset, Timestamp};
use parking_lot::Mutex;

use super::key_scan::{KeyRead, KeySearch, MARKS_AT_ONCE, NO_END, first_offsets, is_backdated, read};
use super::keys::Written;
use super::setup::ReplaySetup;
use super::source_reader::ReplayRecord;
use super::targets::Targets;
use crate::recovery::{CouldNotRun, Result};
use crate::scan::SpillFile;

/// What a search has found.
pub(super) struct Newer {
    pub overtaken: Overtaken,
    /// Records whose keys can't be compared with those of the records that have come after the cohort's.
    pub keyless: u64,
    /// The offsets that retention has taken from where dead letters have failed, after they did.
    pub expired_in_origins: u64,
    /// Whether the target has records of the same keys, and nothing tells which are the newer.
    pub is_order_unknown: bool,
    /// Dead letters that do not go back to where they failed, which is where their newer records would be.
    pub strays: u64,
    /// Records that come from a topic which is neither the source nor where they last failed.
    pub passed_on: u64,
    /// Records to be sent of which the target has a copy that this store does not know.
    pub copied: Records,
}

pub(super) struct NewerSearch<'a> {
    setup: &'a ReplaySetup,
    spill: Spill,
    keys: NewerKeys,
    /// Marks that are not in `keys` yet.
    noted: Vec<(KeyMark, (i32, Offset))>,
    /// By partition of the source: the first records to be sent, as far as they follow on without a gap, and their
    /// latest timestamp.
    sources: BTreeMap<i32, (Range<Offset>, i64)>,
    /// By index among the targets: the first offset at which a dead letter has failed.
    origins: BTreeMap<usize, Offset>,
    earliest_millis: i64,
    keyless: u64,
    strays: u64,
    passed_on: u64,
    /// Whether one key's records may lie in several partitions.
    is_spread: bool,
    /// Whether the source has more than the cohort.
    has_other_records: bool,
    /// Whether all goes to another topic that has records, which only timestamps can order against the replay's.
    has_filled_target: bool,
}

impl<'a> NewerSearch<'a> {
    pub fn new(setup: &'a ReplaySetup, has_filled_target: bool) -> Self {
        let spill = Spill::new(Arc::new(SpillFile::new(std::env::temp_dir())));
        let (keys, (noted, sources, origins, keyless, is_spread)) = (NewerKeys::new(&spill), Default::default());
        let offsets: u64 = setup.bounds.iter().flatten().map(|bounds| bounds.high_watermark.past(bounds.start)).sum();
        let has_other_records = offsets > setup.cohort.all().count();
        Self {
            has_other_records,
            has_filled_target,
            setup,
            spill,
            keys,
            noted,
            sources,
            origins,
            earliest_millis: i64::MAX,
            keyless,
            strays: 0,
            passed_on: 0,
            is_spread,
        }
    }

    /// `index` is that of the record's target.
    pub fn note(&mut self, item: &ReplayRecord, index: usize, targets: &Targets) {
        let (partition, offset) = item.record;
        let (origin, index) = match (self.setup.replay.topic(), item.origin.as_deref()) {
            (Some(_), Some((topic, ..))) if **topic == *self.setup.topic() => (None, index),
            (Some(target), Some((topic, own, _))) => {
                let index = own.filter(|_| **topic == *target).and_then(|own| targets.index_of(target, own));
                self.strays += u64::from(index.is_none());
                (item.origin.as_deref().filter(|_| index.is_some()), index.unwrap_or_default())
            }
            (_, origin) => (origin, index),
        };
        self.passed_on += u64::from(item.has_earlier_topic);
        let (log, place) = match origin {
            Some(&(.., failed_at)) => {
                let from = failed_at.unwrap_or(Offset::ZERO);
                self.origins.entry(index).and_modify(|first| *first = from.min(*first)).or_insert(from);
                (index as u64, failed_at.map_or(-1, Offset::to_wire))
            }
            None => {
                let (first, latest_millis) = self.sources.entry(partition).or_insert((offset..offset, i64::MIN));
                if first.end == offset {
                    (first.end, *latest_millis) = (offset.plus(1), item.timestamp_millis.max(*latest_millis));
                }
                if is_backdated(item.timestamp_millis, *latest_millis) && item.original.is_none() {
                    let marks = item.keys.ids_as_replayed().map(|id| KeyMark::new(id, Order::Time, *latest_millis));
                    marks.for_each(|mark| self.keys.add_backdated(mark, partition));
                }
                // An earlier replay's copy is as old as its original.
                let (partition, offset) = *item.original.as_deref().unwrap_or(&item.record);
                (partition as u64, offset.to_wire())
            }
        };
        self.keyless += u64::from(item.keys.is_keyless() || item.keys.is_doubtful);
        let may_move = self.setup.replay.is_by_key()
            || match origin {
                Some((_, own, _)) => own.is_none() || targets.topology.topic_of(index).partitions.len() > 1,
                None => self.may_have_key_elsewhere(item),
            };
        self.is_spread |= item.keys.has_business_field || item.keys.is_keyless() || may_move || item.original.is_some();
        self.earliest_millis = self.earliest_millis.min(item.timestamp_millis);
        let is_timed = (item.keys.has_business_field || may_move || self.has_filled_target)
            && (item.original.is_none() || origin.is_some());
        for id in item.keys.ids_as_replayed() {
            self.noted.push((KeyMark::new(id, Order::Offset { log }, place), item.record));
            self.noted.extend(is_timed.then(|| (KeyMark::new(id, Order::Time, item.timestamp_millis), item.record)));
        }
        if self.noted.len() >= MARKS_AT_ONCE {
            self.keys.add_replayed(&self.noted);
            self.noted.clear();
        }
    }

    /// The oldest timestamp of the records so far.
    pub fn earliest(&self) -> Timestamp {
        Timestamp::from_millis(self.earliest_millis.max(0))
    }

    /// Whether another partition of the source may have the record's Kafka key. Other records may be from a producer with
    /// another partitioner. A record that is not where its key would go today may be from before partitions were added.
    fn may_have_key_elsewhere(&self, item: &ReplayRecord) -> bool {
        let partitions = self.setup.bounds.len() as u32;
        let has_moved = |hash: u32| (hash & 0x7fff_ffff) % partitions != item.record.0 as u32;
        partitions > 1 && (self.has_other_records || item.key_hash.is_some_and(has_moved))
    }

    /// With `is_latest_per_key`, records that another of the replay replaces are found too.
    pub async fn finish(
        mut self,
        targets: &Targets,
        sendable: Records,
        is_latest_per_key: bool,
        is_resumed: bool,
    ) -> Result<Newer> {
        self.keys.add_replayed(&self.noted);
        let since = self.earliest();
        let (setup, target) = (self.setup, Arc::new(targets.topology.clone()));
        let timestamps_may_mislead =
            !self.origins.is_empty() || (setup.has_other_target() && setup.to_cluster == setup.started.run.cluster);
        let shared = Arc::new(KeySearch {
            topic: setup.topic().into(),
            cohort: setup.cohort.all(),
            sendable,
            reader: setup.keys.clone(),
            is_compacted: targets.is_any_compacted(),
            keys: Mutex::new(self.keys),
            are_dead_letters: !self.origins.is_empty(),
            is_latest_per_key,
            has_others: false.into(),
            has_keyless_others: false.into(),
            timestamps_may_mislead,
            is_order_unknown: false.into(),
            resumed: is_resumed.then(|| setup.id().into()),
            copied: Mutex::default(),
            ends_at_start: setup.started.frozen.log_ends.clone(),
        });
        let time = self.is_spread.then_some(Order::Time);
        let orders = |index: usize| Vec::from_iter([Order::Offset { log: index as u64 }].into_iter().chain(time));
        let mut reads = Vec::new();
        if !self.sources.is_empty() {
            let mut firsts = first_offsets(&setup.source, &setup.topology, time.map(|_| since)).await?;
            for index in (0..setup.bounds.len()).filter(|_| time.is_some()) {
                let end = shared.end_at_start(index);
                firsts.entry(index).and_modify(|first| *first = end.min(*first)).or_insert(end);
            }
            for (partition, (sent, latest_millis)) in &self.sources {
                let index = *partition as usize;
                reads.extend(firsts.remove(&index).map(|first| KeyRead::new(index, first..sent.start, orders(index))));
                reads.push(KeyRead {
                    latest_millis: *latest_millis,
                    ..KeyRead::new(index, sent.end..NO_END, orders(index))
                });
            }
            reads.extend(firsts.into_iter().map(|(index, first)| KeyRead::new(index, first..NO_END, orders(index))));
        }
        read(&setup.source, &setup.topology, reads, &shared, Written::OnSource).await?;

        let is_timed = setup.has_other_target() || (self.is_spread && !self.origins.is_empty());
        let mut firsts = first_offsets(
            &setup.target,
            &target,
            is_timed.then_some(if timestamps_may_mislead { Timestamp::EPOCH } else { since }),
        )
        .await?;
        let mut from =
            |index: usize, failed_at: Offset| firsts.remove(&index).map_or(failed_at, |first| first.min(failed_at));
        let mut reads = Vec::from_iter(
            self.origins.iter().map(|(index, at)| KeyRead::new(*index, from(*index, *at)..NO_END, orders(*index))),
        );
        reads.extend(firsts.into_iter().map(|(index, first)| KeyRead::new(index, first..NO_END, vec![Order::Time])));
        read(&setup.target, &target, reads, &shared, Written::OnTarget).await?;

        let origins = setup.target.bounds_of(&target, &Vec::from_iter(self.origins.keys().copied())).await;
        let mut expired_in_origins = 0;
        for (bounds, failed_at) in origins.into_iter().zip(self.origins.values()) {
            expired_in_origins += bounds?.start.past(failed_at.plus(1));
        }

        setup.keys.take_failure().map_or(Ok(()), |error| Err(CouldNotRun(error.to_string())))?;
        let overtaken = shared.keys.lock().finish(is_latest_per_key || self.is_spread || !self.origins.is_empty());
        self.spill.check().map_err(|error| CouldNotRun(format!("cannot use a temporary file: {error}")))?;
        let [has_others, has_keyless_others, is_order_unknown] =
            [&shared.has_others, &shared.has_keyless_others, &shared.is_order_unknown]
                .map(|flag| flag.load(Ordering::Relaxed));
        let keyless = if has_keyless_others { shared.sendable.count() } else { self.keyless * u64::from(has_others) };
        Ok(Newer {
            overtaken,
            keyless,
            expired_in_origins,
            is_order_unknown,
            strays: self.strays,
            passed_on: self.passed_on,
            copied: std::mem::take(&mut shared.copied.lock()),
        })
    }
}
