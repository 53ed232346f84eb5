//! Reads the logs for records that are newer than those of a replay, and have the same keys.
//!
//! In the source, newer is a later offset. In a dead letter's origin, it is an offset after the one at which that failed. In
//! any other target, it is a later timestamp.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::recovery::replay::headers::Stamp;
use kvouch_core::recovery::replay::{Concern, KeyMark, NewerKeys};
use kvouch_core::recovery::{Hazard, Records};
use kvouch_core::spill::Spill;
use kvouch_core::{Offset, Timestamp, words};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, ScanRange, Topology, Visitor};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::setup::ReplaySetup;
use super::source_reader::ReplayRecord;
use super::targets::Targets;
use crate::recovery::clusters::unmetered;
use crate::recovery::{CouldNotRun, Result};
use crate::scan::SpillFile;

/// Marks are handed on in bulk, so that their misses of the processor's cache overlap.
const MARKS_AT_ONCE: usize = 4096;

/// The records of one log are ordered among themselves.
#[derive(Clone, Copy)]
enum Log {
    Source(i32),
    Origin { index: usize },
    Target,
}

impl Log {
    fn mark(self, key_hash: u64, offset: Option<Offset>, timestamp_millis: i64) -> KeyMark {
        let by_offset = offset.map_or(-1, Offset::to_wire);
        let (number, order) = match self {
            Self::Source(partition) => (2 * partition as u64 + 1, by_offset),
            Self::Origin { index } => (2 * index as u64 + 2, by_offset),
            Self::Target => (0, timestamp_millis),
        };
        KeyMark { hash: key_hash ^ number.wrapping_mul(0x9e37_79b9_7f4a_7c15), order }
    }
}

struct Shared {
    topic: String,
    cohort: Records,
    sendable: Records,
    keys: Mutex<NewerKeys>,
}

struct KeyVisitor {
    shared: Arc<Shared>,
    log: Log,
    marks: Vec<KeyMark>,
}

impl Visitor for KeyVisitor {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let Shared { topic, cohort, sendable, .. } = &*self.shared;
        let is_replayed = matches!(self.log, Log::Source(partition) if sendable.contains(partition, record.offset));
        let is_copy = || Stamp::of(record.headers()).copied_from(topic).is_some_and(|(id, at)| cohort.contains(id, at));
        if let Some(key) = record.key.filter(|_| !aborted && !is_replayed && !is_copy()) {
            self.marks.push(self.log.mark(xxh3_64(key), Some(record.offset), record.wire_timestamp));
        }
        if self.marks.len() >= MARKS_AT_ONCE {
            self.fetch_ended();
        }
    }

    fn fetch_ended(&mut self) {
        let mut keys = self.shared.keys.lock();
        self.marks.drain(..).for_each(|mark| keys.other(mark));
    }
}

pub(super) struct NewerSearch<'a> {
    setup: &'a ReplaySetup,
    spill: Spill,
    keys: NewerKeys,
    /// Marks that are not in `keys` yet.
    noted: Vec<(KeyMark, (i32, Offset))>,
    has_other_target: bool,
    /// Where the reading of each partition of the source, and of each origin, begins.
    sources: BTreeMap<i32, Offset>,
    origins: BTreeMap<usize, Offset>,
    earliest_millis: Option<i64>,
}

impl<'a> NewerSearch<'a> {
    pub fn new(setup: &'a ReplaySetup) -> Self {
        let spill = Spill::new(Arc::new(SpillFile::new(std::env::temp_dir())));
        let is_other = |topic| topic != setup.topic() || setup.to_cluster != setup.started.run.cluster;
        let (keys, has_other_target) = (NewerKeys::new(&spill), setup.replay.topic().is_some_and(is_other));
        let (noted, sources, origins, earliest_millis) = Default::default();
        Self { setup, spill, keys, noted, has_other_target, sources, origins, earliest_millis }
    }

    pub fn note(&mut self, item: &ReplayRecord, index: usize) {
        let (Some(key), (partition, offset)) = (item.key_hash, item.record) else { return };
        if self.noted.len() >= MARKS_AT_ONCE {
            self.flush();
        }
        let mut mark = |log: Log, offset| self.noted.push((log.mark(key, offset, item.timestamp_millis), item.record));
        if let Some((.., failed_at)) = item.origin {
            mark(Log::Origin { index }, failed_at);
            let from = failed_at.unwrap_or(Offset::ZERO);
            self.origins.entry(index).and_modify(|first| *first = from.min(*first)).or_insert(from);
            return;
        }
        mark(Log::Source(partition), Some(offset));
        // What follows on from the first record without a gap need not be read again.
        let from = self.sources.entry(partition).or_insert(offset);
        *from = if *from == offset { offset.plus(1) } else { *from };
        if self.has_other_target {
            mark(Log::Target, None);
            self.earliest_millis = Some(self.earliest_millis.unwrap_or(i64::MAX).min(item.timestamp_millis));
        }
    }

    fn flush(&mut self) {
        self.keys.replayed(&self.noted);
        self.noted.clear();
    }

    pub async fn finish(mut self, targets: &Targets, sendable: Records) -> Option<Concern> {
        self.flush();
        let reason =
            |count| format!("a newer record would be followed by an older one, for {}", words::counted(count, "key"));
        match self.search(targets, sendable).await {
            Ok(overtaken) => Concern::of_records(Hazard::NewerRecords, &overtaken, reason),
            Err(error) => Some(Concern::unknown(Hazard::NewerRecords, format!("keys may have newer records: {error}"))),
        }
    }

    async fn search(self, targets: &Targets, sendable: Records) -> Result<Records> {
        let (setup, target) = (self.setup, Arc::new(targets.topology.clone()));
        let shared =
            Shared { topic: setup.topic().into(), cohort: setup.cohort.all(), sendable, keys: Mutex::new(self.keys) };
        let shared = Arc::new(shared);
        let sources =
            self.sources.iter().map(|(partition, from)| (*partition as usize, (*from, Log::Source(*partition))));
        read(&setup.source, &setup.topology, sources.collect(), &shared).await?;
        let mut starts: BTreeMap<_, _> =
            self.origins.iter().map(|(index, from)| (*index, (*from, Log::Origin { index: *index }))).collect();
        if let Some((millis, topic)) = self.earliest_millis.zip(target.topics.first()) {
            let firsts = setup.target.first_records(&target, topic, Some(Timestamp::from_millis(millis))).await;
            for (index, first) in firsts.into_iter().enumerate() {
                starts.extend(first?.map(|found| (index, (found.offset, Log::Target))));
            }
        }
        read(&setup.target, &target, starts, &shared).await?;
        let overtaken = shared.keys.lock().finish();
        self.spill.check().map_err(|error| CouldNotRun(format!("cannot use a temporary file: {error}")))?;
        Ok(overtaken)
    }
}

/// Reads each of these partitions, from an offset to its end.
async fn read(
    cluster: &Arc<Cluster>,
    topology: &Arc<Topology>,
    starts: BTreeMap<usize, (Offset, Log)>,
    shared: &Arc<Shared>,
) -> Result<()> {
    let (partitions, mut ranges) = (Vec::from_iter(starts.keys().copied()), Vec::new());
    for ((index, (from, log)), bounds) in starts.into_iter().zip(cluster.bounds_of(topology, &partitions).await) {
        let (bounds, visitor) = (bounds?, || KeyVisitor { shared: shared.clone(), log, marks: Vec::new() });
        let from = from.max(bounds.start);
        ranges.push((ScanRange::new(index, from..bounds.last_stable, true), visitor()));
        // A transaction that is open may yet commit.
        ranges.push((ScanRange::new(index, from.max(bounds.last_stable)..bounds.high_watermark, false), visitor()));
    }
    let scanned = cluster.scan(topology, ranges, &unmetered(cluster)).await;
    Ok(scanned.into_iter().find_map(|(range, _)| range.failure).map_or(Ok(()), Err)?)
}
