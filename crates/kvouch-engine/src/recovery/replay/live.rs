//! Watches the logs while a replay sends, for records that the preflight could not have seen.
//!
//! Each record that another producer writes after the preflight is newer than the replay's. A record of its key that has
//! yet to go is held. One that went out between two looks has raced, since Kafka has no conditional write.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::{join_all, try_join_all};
use kvouch_core::log::Bounds;
use kvouch_core::recovery::replay::headers::Stamp;
use kvouch_core::recovery::replay::{LogEnds, RecordKeys};
use kvouch_core::recovery::{Records, Stamping};
use kvouch_core::{Offset, Text};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, ScanRange, Topology, Visitor};
use parking_lot::Mutex;

use super::keys::{KeyReader, Written};
use super::setup::ReplaySetup;
use crate::recovery::clusters::{open_topic, unmetered};
use crate::recovery::{CouldNotRun, Result};

const MOST_NEWER_KEYS: usize = 2_000_000;
/// Stands for the key of a record that has none, which any newer record may replace.
const ANY_KEY: u64 = 0;

/// Where a record lies: its log's position among the watched ones, its partition and its offset; and its timestamp.
#[derive(Clone, Copy)]
struct Place {
    partition: (u16, i32),
    offset: Offset,
    millis: i64,
    certainty: Certainty,
}

/// How sure it is that a key has a newer record.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    /// The record is behind an open transaction, or on another topic of the group.
    Possible,
    Certain,
}

/// For each key, the first record that has come since the preflight.
#[derive(Default)]
pub(super) struct NewerRecords(HashMap<u64, Place>);

impl NewerRecords {
    /// None if the key has no newer record.
    pub fn newer_than(&self, keys: RecordKeys) -> Option<Certainty> {
        if self.0.is_empty() { None } else { self.of(keys).map(|place| place.certainty).max() }
    }

    fn of(&self, keys: RecordKeys) -> impl Iterator<Item = &Place> {
        keys.ids_as_replayed()
            .map(|id| id.hash)
            .chain(keys.is_keyless().then_some(ANY_KEY))
            .filter_map(|id| self.0.get(&id))
    }
}

struct WatchedLog {
    cluster: Arc<Cluster>,
    topology: Arc<Topology>,
    topic: Text,
    written: Written,
    /// Whether it is another topic of the group, whose records may be about something else.
    is_other: bool,
    /// By partition: how far it has been looked at, and how many copies it has had since.
    partitions: Vec<(Offset, u64)>,
}

impl WatchedLog {
    /// The log's ends, if it has grown only by our own copies. That takes one request, and all its bounds take three.
    async fn ends_if_quiet(&self) -> Option<Vec<Offset>> {
        let ends = self.cluster.high_watermarks(&self.topology, self.topology.topic(&self.topic)?).await;
        let if_quiet = |(end, (seen, copies)): (Result<Offset, _>, &(Offset, u64))| {
            end.ok().filter(|end| *end == seen.plus(*copies))
        };
        ends.into_iter().zip(&self.partitions).map(if_quiet).collect()
    }

    fn move_on(&mut self, ends: impl IntoIterator<Item = Offset>) {
        self.partitions.iter_mut().zip(ends).for_each(|(seen, end)| *seen = (end.max(seen.0), 0));
    }
}

struct Shared {
    run: String,
    source: String,
    reader: Arc<KeyReader>,
    is_compacted: bool,
    /// The first look of a resumed replay spans its whole life, so only timestamps can tell what came first.
    is_first_look: bool,
    /// Whether a copy has the time at which it was sent.
    has_fresh_copies: bool,
    newer: Mutex<NewerRecords>,
}

/// A log's tail is read for newer records first, and then for copies that follow them, so that no copy need be kept.
struct TailVisitor {
    shared: Arc<Shared>,
    topic: Text,
    partition: (u16, i32),
    written: Written,
    seeks_copies: bool,
    certainty: Certainty,
    others: u64,
    raced: Records,
}

impl Visitor for TailVisitor {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let Shared { run, source, reader, is_compacted, is_first_look, has_fresh_copies, newer } = &*self.shared;
        let stamp = Some(Stamp::of(record.headers())).filter(|stamp| stamp.run == Some(run.as_bytes()));
        let here = Place {
            partition: self.partition,
            offset: record.offset,
            millis: record.wire_timestamp,
            certainty: self.certainty,
        };
        match (stamp.and_then(|stamp| stamp.copied_from(source)), self.seeks_copies) {
            (None, false) if !aborted => {
                let (ids, mut newer) =
                    (reader.keys(&self.topic, record, self.written).ids_as_newer(*is_compacted), newer.lock());
                for id in ids.map(|id| id.hash).chain([ANY_KEY]) {
                    let first = newer.0.entry(id).or_insert(here);
                    first.certainty = first.certainty.max(here.certainty);
                }
                self.others += 1;
            }
            (Some((partition, offset)), true) => {
                let is_before = |other: &Place| match other.partition == here.partition {
                    true => other.offset < here.offset,
                    false => !is_first_look || !has_fresh_copies || other.millis <= here.millis,
                };
                if newer.lock().of(reader.keys(&self.topic, record, Written::OnSource)).any(is_before) {
                    self.raced.insert(partition, offset);
                }
            }
            _ => {}
        }
    }

    fn has_enough(&self) -> bool {
        self.shared.newer.lock().0.len() > MOST_NEWER_KEYS
    }
}

pub(super) struct LiveWatch<'a> {
    setup: &'a ReplaySetup,
    logs: Vec<WatchedLog>,
    is_first_look: bool,
}

pub(super) struct Look {
    pub raced: Records,
    /// Whether more keys have newer records than can be remembered.
    pub is_full: bool,
}

impl<'a> LiveWatch<'a> {
    /// Without ends, nothing is watched.
    pub async fn new(setup: &'a ReplaySetup, ends: LogEnds) -> Result<Self> {
        let source = Some((setup.topic().to_owned(), ends.source)).filter(|(_, ends)| !ends.is_empty());
        let all = source
            .map(|log| (log, Written::OnSource))
            .into_iter()
            .chain(ends.targets.into_iter().chain(ends.others.clone()).map(|log| (log, Written::OnTarget)));
        let mut logs = Vec::new();
        for ((topic, from), written) in Vec::from_iter(all) {
            let cluster = if written == Written::OnSource { &setup.source } else { &setup.target };
            let (topology, bounds) = open_topic(cluster, &topic).await?;
            let partitions =
                (0..bounds.len()).map(|index| (from.get(index).copied().unwrap_or(Offset::ZERO), 0)).collect();
            let (is_other, topic) = (ends.others.contains_key(&topic), topic.into());
            logs.push(WatchedLog { cluster: cluster.clone(), topology, topic, written, is_other, partitions });
        }
        Ok(Self { setup, logs, is_first_look: true })
    }

    pub fn note_copies(&mut self, topic: &str, partition: i32, count: u64) {
        let log = self.logs.iter_mut().find(|log| log.written == Written::OnTarget && *log.topic == *topic);
        log.and_then(|log| log.partitions.get_mut(partition as usize))
            .into_iter()
            .for_each(|(_, copies)| *copies += count);
    }

    /// A partition that has grown only by our own copies is not read, so a quiet target costs no fetch.
    pub async fn look(&mut self, newer: &mut NewerRecords, is_compacted: bool) -> Result<Look> {
        let quiet = join_all(self.logs.iter().map(WatchedLog::ends_if_quiet)).await;
        if let Some(ends) = quiet.into_iter().collect::<Option<Vec<_>>>() {
            self.logs.iter_mut().zip(ends).for_each(|(log, ends)| log.move_on(ends));
            self.is_first_look = false;
            return Ok(Look { raced: Records::default(), is_full: false });
        }
        let ends =
            try_join_all(self.logs.iter().map(|log| partition_bounds(&log.cluster, &log.topology, &log.topic))).await?;
        let shared = Arc::new(Shared {
            run: self.setup.id().into(),
            source: self.setup.topic().into(),
            reader: self.setup.keys.clone(),
            is_compacted,
            is_first_look: std::mem::take(&mut self.is_first_look),
            has_fresh_copies: self.setup.replay.timestamp != Some(Stamping::Original),
            newer: Mutex::new(std::mem::take(newer)),
        });
        let (others, _) = self.read_tails(&ends, &shared, false).await?;
        let is_full = shared.newer.lock().0.len() > MOST_NEWER_KEYS;
        let (_, raced) = if others > 0 { self.read_tails(&ends, &shared, true).await? } else { Default::default() };
        self.setup.keys.take_failure().map_or(Ok(()), |error| Err(CouldNotRun(error.to_string())))?;
        for (log, ends) in self.logs.iter_mut().zip(ends) {
            log.move_on(ends.iter().map(|end| end.high_watermark));
        }
        *newer = std::mem::take(&mut *shared.newer.lock());
        Ok(Look { raced, is_full })
    }

    /// Returns the number of other producers' records, and the records that have raced.
    async fn read_tails(
        &self,
        ends: &[Vec<Bounds>],
        shared: &Arc<Shared>,
        seeks_copies: bool,
    ) -> Result<(u64, Records)> {
        let (mut others, mut raced) = (0, Records::default());
        for ((position, log), ends) in (0..).zip(&self.logs).zip(ends) {
            let mut ranges = Vec::new();
            for (index, (&(seen, copies), bounds)) in log.partitions.iter().zip(ends).enumerate() {
                let (from, end) = (seen.max(bounds.start), bounds.high_watermark);
                let is_wanted =
                    if seeks_copies { copies > 0 || shared.is_first_look } else { end.past(seen) != copies };
                let (topic, partition, written) = (log.topic.clone(), (position, index as i32), log.written);
                let visitor = |is_decided| TailVisitor {
                    shared: shared.clone(),
                    topic: topic.clone(),
                    partition,
                    written,
                    seeks_copies,
                    certainty: if is_decided && !log.is_other { Certainty::Certain } else { Certainty::Possible },
                    others: 0,
                    raced: Records::default(),
                };
                for (part, is_decided) in [(from..bounds.last_stable, true), (from.max(bounds.last_stable)..end, false)]
                {
                    if is_wanted && !part.is_empty() {
                        ranges.push((ScanRange::new(index, part, is_decided), visitor(is_decided)));
                    }
                }
            }
            for (range, visitor) in log.cluster.scan(&log.topology, ranges, &unmetered(&log.cluster)).await {
                range.failure.map_or(Ok(()), Err)?;
                others += visitor.others;
                raced.add(&visitor.raced);
            }
        }
        Ok((others, raced))
    }
}

/// The bounds of each partition of a topic. It waits for a leader that is being elected.
pub(super) async fn partition_bounds(cluster: &Cluster, topology: &Topology, topic: &str) -> Result<Vec<Bounds>> {
    let (topic, mut ends) = (topology.whole_topic(topic)?, Vec::new());
    for (index, bounds) in topic.partitions.clone().zip(cluster.log_bounds(topology, topic).await) {
        ends.push(if let Ok(bounds) = bounds { bounds } else { cluster.bounds_with_retries(topology, index).await? });
    }
    Ok(ends)
}
