//! Reads the logs for records that are newer than those of a replay, and have the same keys.
//!
//! In a partition of the source, newer is a later offset. In a dead letter's origin, it is an offset after the one at which
//! that failed. In any other target, and in other partitions where records have a business key, it is a later timestamp.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kvouch_core::recovery::Records;
use kvouch_core::recovery::replay::headers::Stamp;
use kvouch_core::recovery::replay::{KeyMark, NewerKeys, Order, Overtaken};
use kvouch_core::spill::Spill;
use kvouch_core::{Offset, Text, Timestamp};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, ScanRange, Topology, Visitor};
use parking_lot::Mutex;

use super::keys::{KeyReader, Written};
use super::setup::ReplaySetup;
use super::source_reader::ReplayRecord;
use super::targets::Targets;
use crate::recovery::clusters::unmetered;
use crate::recovery::{CouldNotRun, Result};
use crate::scan::SpillFile;

const MARKS_AT_ONCE: usize = 4096;
const NO_END: Offset = Offset::new(i64::MAX as u64);

struct Shared {
    topic: String,
    cohort: Records,
    sendable: Records,
    reader: Arc<KeyReader>,
    /// Whether a target is compacted.
    is_compacted: bool,
    keys: Mutex<NewerKeys>,
    are_dead_letters: bool,
    /// An open transaction may yet abort, so its records supersede nothing. They are left to the replay's watch.
    is_latest_per_key: bool,
    has_others: AtomicBool,
    /// Whether one of those has a value, and lacks the key by which records are told apart.
    has_keyless_others: AtomicBool,
    /// Whether the source may hold dead letters, even if they do not say so. A dead letter is stamped when it fails, so
    /// its timestamp does not place it among the target's records.
    timestamps_may_mislead: bool,
    is_order_unknown: AtomicBool,
    /// The run, if it has sent before. Its copies in doubt are dealt with elsewhere.
    resumed: Option<String>,
    copied: Mutex<Records>,
}

struct KeyVisitor {
    shared: Arc<Shared>,
    topic: Text,
    partition: i32,
    written: Written,
    orders: Vec<Order>,
    marks: Vec<KeyMark>,
}

impl Visitor for KeyVisitor {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let Shared { topic, cohort, sendable, reader, is_compacted, are_dead_letters, has_others, .. } = &*self.shared;
        let is_in =
            |records: &Records| self.written == Written::OnSource && records.contains(self.partition, record.offset);
        let stamp = Stamp::of(record.headers());
        let original = stamp.copied_from(topic);
        if let Some((partition, offset)) = original.filter(|(id, at)| !aborted && sendable.contains(*id, *at))
            && stamp.run != self.shared.resumed.as_ref().map(String::as_bytes)
        {
            self.shared.copied.lock().insert(partition, offset);
        }
        if aborted || is_in(sendable) || original.is_some_and(|(id, at)| cohort.contains(id, at)) {
            return;
        }
        has_others.fetch_or(!is_in(cohort), Ordering::Relaxed);
        // In another partition of the source, a record with the same timestamp may be the newer.
        let millis = record.wire_timestamp.saturating_add((self.written == Written::OnSource).into());
        let place = |order| if order == Order::Time { millis } else { record.offset.to_wire() };
        let keys = reader.keys(&self.topic, record, self.written);
        let is_untied =
            if keys.has_business_field { keys.is_doubtful } else { keys.is_keyless() && record.value.is_some() };
        if is_untied && !is_in(cohort) {
            self.shared.has_keyless_others.store(true, Ordering::Relaxed);
        }
        let is_unordered =
            self.shared.timestamps_may_mislead && self.written == Written::OnTarget && stamp.run.is_none();
        for id in keys.ids_as_newer(*is_compacted) {
            // Offsets order the records of the partition in which a dead letter has failed.
            let has = |order: &Order| self.shared.keys.lock().may_have(KeyMark::new(id, *order, 0));
            if is_unordered && has(&Order::Time) && !self.orders.iter().filter(|order| **order != Order::Time).any(has)
            {
                self.shared.is_order_unknown.store(true, Ordering::Relaxed);
            }
            match original.filter(|_| !are_dead_letters) {
                // An earlier replay's copy is as old as its original.
                Some((log, at)) => self.marks.push(KeyMark::new(id, Order::Offset { log: log as u64 }, at.to_wire())),
                None => self.marks.extend(self.orders.iter().map(|order| KeyMark::new(id, *order, place(*order)))),
            }
        }
        if self.marks.len() >= MARKS_AT_ONCE {
            self.fetch_ended();
        }
    }

    fn fetch_ended(&mut self) {
        let mut keys = self.shared.keys.lock();
        let partition = (self.written == Written::OnSource).then_some(self.partition);
        self.marks.drain(..).for_each(|mark| keys.other(mark, partition));
    }
}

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
    /// By partition of the source: the first records to be sent, as far as they follow on without a gap.
    sources: BTreeMap<i32, Range<Offset>>,
    /// By index among the targets: the first offset at which a dead letter has failed.
    origins: BTreeMap<usize, Offset>,
    earliest_millis: i64,
    keyless: u64,
    strays: u64,
    passed_on: u64,
    /// Whether one key's records may lie in several partitions.
    is_spread: bool,
    has_partitions_and_other_records: bool,
}

impl<'a> NewerSearch<'a> {
    pub fn new(setup: &'a ReplaySetup) -> Self {
        let spill = Spill::new(Arc::new(SpillFile::new(std::env::temp_dir())));
        let (keys, (noted, sources, origins, keyless, is_spread)) = (NewerKeys::new(&spill), Default::default());
        let offsets: u64 = setup.bounds.iter().flatten().map(|bounds| bounds.high_watermark.past(bounds.start)).sum();
        let has_partitions_and_other_records = setup.bounds.len() > 1 && offsets > setup.cohort.all().count();
        Self {
            has_partitions_and_other_records,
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
                let first = self.sources.entry(partition).or_insert(offset..offset);
                first.end = if first.end == offset { offset.plus(1) } else { first.end };
                // An earlier replay's copy is as old as its original.
                let (partition, offset) = *item.original.as_deref().unwrap_or(&item.record);
                (partition as u64, offset.to_wire())
            }
        };
        self.keyless += u64::from(item.keys.is_keyless() || item.keys.is_doubtful);
        let may_move = self.setup.replay.is_by_key()
            || origin.is_some_and(|(_, own, _)| own.is_none() || targets.topology.topic_of(index).partitions.len() > 1);
        // A record that is not where its key would go today may be from before partitions were added.
        let today = |hash: u32| (hash & 0x7fff_ffff) as usize % self.setup.bounds.len().max(1);
        // Where other records follow, a producer with another partitioner may have written them.
        let may_move = may_move || (origin.is_none() && self.has_partitions_and_other_records);
        let may_move =
            may_move || (origin.is_none() && item.key_hash.is_some_and(|hash| today(hash) != partition as usize));
        self.is_spread |= item.keys.has_business_field || item.keys.is_keyless() || may_move || item.original.is_some();
        self.earliest_millis = self.earliest_millis.min(item.timestamp_millis);
        let is_timed = (item.keys.has_business_field || may_move || self.setup.has_other_target())
            && (item.original.is_none() || origin.is_some());
        for id in item.keys.ids_as_replayed() {
            self.noted.push((KeyMark::new(id, Order::Offset { log }, place), item.record));
            self.noted.extend(is_timed.then(|| (KeyMark::new(id, Order::Time, item.timestamp_millis), item.record)));
        }
        if self.noted.len() >= MARKS_AT_ONCE {
            self.keys.replayed(&self.noted);
            self.noted.clear();
        }
    }

    /// With `finds_all`, records that another of the replay replaces are found too.
    pub async fn finish(
        mut self,
        targets: &Targets,
        sendable: Records,
        finds_all: bool,
        is_resumed: bool,
    ) -> Result<Newer> {
        self.keys.replayed(&self.noted);
        let (setup, target) = (self.setup, Arc::new(targets.topology.clone()));
        let timestamps_may_mislead =
            !self.origins.is_empty() || (setup.has_other_target() && setup.to_cluster == setup.started.run.cluster);
        let shared = Arc::new(Shared {
            topic: setup.topic().into(),
            cohort: setup.cohort.all(),
            sendable,
            reader: setup.keys.clone(),
            is_compacted: targets.is_any_compacted(),
            keys: Mutex::new(self.keys),
            are_dead_letters: !self.origins.is_empty(),
            is_latest_per_key: finds_all,
            has_others: false.into(),
            has_keyless_others: false.into(),
            timestamps_may_mislead,
            is_order_unknown: false.into(),
            resumed: is_resumed.then(|| setup.id().into()),
            copied: Mutex::default(),
        });
        let since = Timestamp::from_millis(self.earliest_millis.max(0));
        let time = self.is_spread.then_some(Order::Time);
        let orders = |index: usize| Vec::from_iter([Order::Offset { log: index as u64 }].into_iter().chain(time));
        let mut reads = Vec::new();
        if !self.sources.is_empty() {
            let mut firsts = first_offsets(&setup.source, &setup.topology, time.map(|_| since)).await?;
            for (partition, sent) in &self.sources {
                let index = *partition as usize;
                reads.extend(firsts.remove(&index).map(|first| (index, first..sent.start, orders(index))));
                reads.push((index, sent.end..NO_END, orders(index)));
            }
            reads.extend(firsts.into_iter().map(|(index, first)| (index, first..NO_END, orders(index))));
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
        let mut reads =
            Vec::from_iter(self.origins.iter().map(|(index, at)| (*index, from(*index, *at)..NO_END, orders(*index))));
        reads.extend(firsts.into_iter().map(|(index, first)| (index, first..NO_END, vec![Order::Time])));
        read(&setup.target, &target, reads, &shared, Written::OnTarget).await?;

        let origins = setup.target.bounds_of(&target, &Vec::from_iter(self.origins.keys().copied())).await;
        let mut expired_in_origins = 0;
        for (bounds, failed_at) in origins.into_iter().zip(self.origins.values()) {
            expired_in_origins += bounds?.start.past(failed_at.plus(1));
        }

        setup.keys.take_failure().map_or(Ok(()), |error| Err(CouldNotRun(error.to_string())))?;
        let overtaken = shared.keys.lock().finish(finds_all || self.is_spread || !self.origins.is_empty());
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

/// By index, the first offset of each partition that has a record from that time on. Empty without a time.
async fn first_offsets(
    cluster: &Cluster,
    topology: &Topology,
    since: Option<Timestamp>,
) -> Result<BTreeMap<usize, Offset>> {
    let mut firsts = BTreeMap::new();
    for topic in topology.topics.iter().filter(|topic| topic.problem.is_none() && !topic.internal) {
        for (index, first) in topic.partitions.clone().zip(cluster.first_records(topology, topic, since).await) {
            firsts.extend(first?.map(|found| (index, found.offset)));
        }
    }
    Ok(firsts)
}

/// Each read is a partition's index, its offsets, and the orders that its records are in.
async fn read(
    cluster: &Arc<Cluster>,
    topology: &Arc<Topology>,
    reads: Vec<(usize, Range<Offset>, Vec<Order>)>,
    shared: &Arc<Shared>,
    written: Written,
) -> Result<()> {
    let mut partitions = Vec::from_iter(reads.iter().map(|(index, ..)| *index));
    partitions.sort_unstable();
    partitions.dedup();
    let bounds = BTreeMap::from_iter(partitions.iter().copied().zip(cluster.bounds_of(topology, &partitions).await));
    let mut ranges = Vec::new();
    for (index, offsets, orders) in reads {
        let (topic, partition) = (&topology.topic_of(index).name, topology.partitions[index].id);
        let visitor = || KeyVisitor {
            shared: shared.clone(),
            topic: topic.clone(),
            partition,
            written,
            orders: orders.clone(),
            marks: Vec::new(),
        };
        let bounds = bounds[&index].clone()?;
        // A transaction that is open may yet commit.
        for (part, is_decided) in
            [(bounds.start..bounds.last_stable, true), (bounds.last_stable..bounds.high_watermark, false)]
        {
            let part = offsets.start.max(part.start)..offsets.end.min(part.end);
            let is_wanted = !part.is_empty() && (is_decided || !shared.is_latest_per_key);
            ranges.extend(is_wanted.then(|| (ScanRange::new(index, part, is_decided), visitor())));
        }
    }
    let scanned = cluster.scan(topology, ranges, &unmetered(cluster)).await;
    Ok(scanned.into_iter().find_map(|(range, _)| range.failure).map_or(Ok(()), Err)?)
}
