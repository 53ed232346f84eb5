//! Reads the records around a replay's, and notes where each stands in the order of its key.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kvouch_core::recovery::Records;
use kvouch_core::recovery::replay::headers::Stamp;
use kvouch_core::recovery::replay::{KeyMark, NewerKeys, Order};
use kvouch_core::{Offset, Text, Timestamp};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, ScanRange, Topology, Visitor};
use parking_lot::Mutex;

use super::keys::{KeyReader, Written};
use crate::recovery::Result;
use crate::recovery::clusters::unmetered;

pub(super) const MARKS_AT_ONCE: usize = 4096;
pub(super) const NO_END: Offset = Offset::new(i64::MAX as u64);
/// Producers that share a partition always stamp a little out of order.
const JITTER_MILLIS: i64 = 1000;

/// Whether a record is stamped well before one that precedes it in its partition, as by a slow clock.
pub(super) fn is_backdated(millis: i64, latest_millis: i64) -> bool {
    latest_millis.saturating_sub(millis) > JITTER_MILLIS
}

/// What all the reads of one search know, and have found.
pub(super) struct KeySearch {
    pub topic: String,
    pub cohort: Records,
    pub sendable: Records,
    pub reader: Arc<KeyReader>,
    /// Whether a target is compacted.
    pub is_compacted: bool,
    pub keys: Mutex<NewerKeys>,
    pub are_dead_letters: bool,
    /// An open transaction may yet abort, so its records supersede nothing. They are left to the replay's watch.
    pub is_latest_per_key: bool,
    /// Whether a record outside the cohort was read.
    pub has_others: AtomicBool,
    /// Whether a record outside the cohort has a value, and lacks the key by which records are told apart.
    pub has_keyless_others: AtomicBool,
    /// Whether the source may hold dead letters, even if they do not say so. A dead letter is stamped when it fails, so
    /// its timestamp does not place it among the target's records.
    pub timestamps_may_mislead: bool,
    pub is_order_unknown: AtomicBool,
    /// The run, if it has sent before. Its copies in doubt are dealt with elsewhere.
    pub resumed: Option<String>,
    pub copied: Mutex<Records>,
    /// By partition of the source: where it ended when the run began.
    pub ends_at_start: Vec<u64>,
}

impl KeySearch {
    /// A partition that was added since had no records. A run from 0.1.0 has no ends at all.
    pub fn end_at_start(&self, partition: usize) -> Offset {
        let absent = if self.ends_at_start.is_empty() { NO_END } else { Offset::ZERO };
        self.ends_at_start.get(partition).map_or(absent, |end| Offset::new(NO_END.get().min(*end)))
    }
}

/// A range of the partition with this index.
pub(super) struct KeyRead {
    pub index: usize,
    pub offsets: Range<Offset>,
    /// The orders that its records are in.
    pub orders: Vec<Order>,
    /// The latest timestamp that is known before the range.
    pub latest_millis: i64,
}

impl KeyRead {
    pub fn new(index: usize, offsets: Range<Offset>, orders: Vec<Order>) -> Self {
        Self { index, offsets, orders, latest_millis: i64::MIN }
    }
}

struct KeyVisitor {
    shared: Arc<KeySearch>,
    topic: Text,
    partition: i32,
    written: Written,
    orders: Vec<Order>,
    marks: Vec<KeyMark>,
    /// From this offset on, records were written after the run began.
    after_start: Offset,
    /// The latest timestamp so far in the partition.
    latest_millis: i64,
}

impl Visitor for KeyVisitor {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let KeySearch { topic, cohort, sendable, reader, is_compacted, are_dead_letters, has_others, .. } =
            &*self.shared;
        let is_in =
            |records: &Records| self.written == Written::OnSource && records.contains(self.partition, record.offset);
        let stamp = Stamp::of(record.headers());
        let original = stamp.copied_from(topic);
        if let Some((partition, offset)) = original.filter(|(id, at)| !aborted && sendable.contains(*id, *at))
            && stamp.run != self.shared.resumed.as_ref().map(String::as_bytes)
        {
            self.shared.copied.lock().insert(partition, offset);
        }
        self.latest_millis = self.latest_millis.max(record.wire_timestamp);
        if aborted || is_in(sendable) || original.is_some_and(|(id, at)| cohort.contains(id, at)) {
            return;
        }
        has_others.fetch_or(!is_in(cohort), Ordering::Relaxed);
        // In another partition of the source, a record with the same timestamp may be the newer.
        let millis = match self.written {
            Written::OnSource if record.offset >= self.after_start => i64::MAX,
            Written::OnSource => record.wire_timestamp.saturating_add(1),
            Written::OnTarget => record.wire_timestamp,
        };
        let is_backdated =
            self.written == Written::OnSource && original.is_none() && is_backdated(millis, self.latest_millis);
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
            if is_backdated {
                let (mark, mut keys) = (KeyMark::new(id, Order::Time, self.latest_millis), self.shared.keys.lock());
                if keys.may_have(mark) {
                    keys.add_backdated(mark, self.partition);
                }
            }
            match original.filter(|_| !are_dead_letters) {
                // An earlier replay's copy is as old as its original.
                Some((log, at)) => self.marks.push(KeyMark::new(id, Order::Offset { log: log as u64 }, at.to_wire())),
                None => self.marks.extend(self.orders.iter().map(|order| KeyMark::new(id, *order, place(*order)))),
            }
        }
        if let Some(id) = keys.id_by_kafka_key().filter(|_| reader.may_not_be_row_key && original.is_none()) {
            for order in self.orders.iter().filter(|order| **order != Order::Time) {
                self.shared.keys.lock().add_by_kafka_key(KeyMark::new(id, *order, record.offset.to_wire()));
            }
        }
        if self.marks.len() >= MARKS_AT_ONCE {
            self.fetch_ended();
        }
    }

    fn fetch_ended(&mut self) {
        let mut keys = self.shared.keys.lock();
        let partition = (self.written == Written::OnSource).then_some(self.partition);
        self.marks.drain(..).for_each(|mark| keys.add_other(mark, partition));
    }
}

/// By index, the first offset of each partition that has a record from that time on. Empty without a time.
pub(super) async fn first_offsets(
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

pub(super) async fn read(
    cluster: &Arc<Cluster>,
    topology: &Arc<Topology>,
    reads: Vec<KeyRead>,
    shared: &Arc<KeySearch>,
    written: Written,
) -> Result<()> {
    let mut partitions = Vec::from_iter(reads.iter().map(|read| read.index));
    partitions.sort_unstable();
    partitions.dedup();
    let bounds = BTreeMap::from_iter(partitions.iter().copied().zip(cluster.bounds_of(topology, &partitions).await));
    let mut ranges = Vec::new();
    for KeyRead { index, offsets, orders, latest_millis } in reads {
        let (topic, partition) = (&topology.topic_of(index).name, topology.partitions[index].id);
        let visitor = || KeyVisitor {
            shared: shared.clone(),
            topic: topic.clone(),
            partition,
            written,
            orders: orders.clone(),
            marks: Vec::new(),
            after_start: shared.end_at_start(index),
            latest_millis,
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
