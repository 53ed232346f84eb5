//! Reads the records that are to be replayed, a bounded chunk at a time, and makes of each what will be sent.

use std::collections::VecDeque;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use kvouch_core::recovery::replay::headers::{self, Stamp};
use kvouch_core::recovery::replay::{RecordKeys, Sources};
use kvouch_core::recovery::{OriginHeaders, Records};
use kvouch_core::{Offset, Text};
use kvouch_kafka::records::Record;
use kvouch_kafka::{ScanRange, Visitor};
use murmur2::{KAFKA_SEED, murmur2};
use tokio::task::JoinSet;

use super::keys::{KeyReader, Written};
use super::setup::ReplaySetup;
use crate::recovery::clusters::unmetered;
use crate::recovery::{CouldNotRun, Result};

const PARTITIONS_AT_ONCE: usize = 4;
/// A partition's share of a read ends with the fetch that brings it above the first, and never goes far above the second.
const SHARE_BYTES: Range<usize> = 1 << 20..8 << 20;
/// Bodies are kept in blocks that the allocator uses again. Buffers of many megabytes are new pages each time, which
/// cost more than all the visitor.
const BLOCK_BYTES: usize = 128 << 10;
const BLOCK_ITEMS: usize = BLOCK_BYTES / size_of::<ReplayRecord>();
/// More than our headers, at their longest, and a batch's own bytes add to a record.
const MOST_ADDED_BYTES: usize = 1024;
/// Enough for a whole batch to each of the partitions that are read at once.
const BLOCKS_A_CHUNK: usize = 32;
/// A narrower gap between two records is read through.
const WIDEST_GAP: u64 = 5000;

/// A topic, and perhaps a partition and an offset.
type FailedAt = (Text, Option<i32>, Option<Offset>);

/// Rare fields are boxed to keep this within 128 bytes, which moves without `memcpy`.
pub(super) struct ReplayRecord {
    pub record: (i32, Offset),
    /// Where the record has failed, by its headers.
    pub origin: Option<Box<FailedAt>>,
    /// The source's record of which it is an earlier replay's copy.
    pub original: Option<Box<(i32, Offset)>>,
    /// Whether it has been in yet another topic, as in a chain of retries.
    pub has_earlier_topic: bool,
    /// Whether it is a dead letter of another group than the run's.
    pub is_of_other_group: bool,
    /// The hash of its Kafka key, by which Java's producer would partition it.
    pub key_hash: Option<u32>,
    pub keys: RecordKeys,
    pub timestamp_millis: i64,
    pub attempt: u32,
    pub body: Bytes,
}

/// Records, in blocks.
pub(super) type Chunk = Vec<Vec<ReplayRecord>>;

#[derive(Default)]
struct CopyRules {
    run: String,
    topic: String,
    group: Option<String>,
    may_be_dead_letters: bool,
    origin_headers: Option<OriginHeaders>,
    keys: Arc<KeyReader>,
    wanted: Records,
    earlier: Vec<Records>,
    /// A record that is sure to fit a batch of this size gets no body.
    bodiless_within: usize,
}

#[derive(Default)]
struct CopyVisitor {
    rules: Arc<CopyRules>,
    partition: i32,
    /// The bodies of the block that is being filled.
    bodies: Vec<u8>,
    /// The records of that block, each with the end of its body.
    items: Vec<(ReplayRecord, usize)>,
    blocks: VecDeque<Vec<ReplayRecord>>,
    /// The size of all records that have been taken.
    bytes: usize,
    seen: Sources,
    /// The first record that there was no room for.
    cut_at: Option<Offset>,
    /// The header that names a record's origin, and the length of what all have in common.
    origin: (Vec<u8>, usize),
}

impl CopyVisitor {
    fn close_block(&mut self) {
        if self.items.is_empty() {
            return;
        }
        let (bodies, mut start) = (Bytes::copy_from_slice(&self.bodies), 0);
        let with_body =
            |(item, end)| ReplayRecord { body: bodies.slice(std::mem::replace(&mut start, end)..end), ..item };
        self.blocks.push_back(self.items.drain(..).map(with_body).collect());
        self.bodies.clear();
    }
}

impl Visitor for CopyVisitor {
    fn visit(&mut self, record: &Record<'_>, _aborted: bool) {
        let (
            CopyRules {
                run,
                topic,
                group,
                may_be_dead_letters,
                origin_headers,
                keys,
                wanted,
                earlier,
                bodiless_within,
            },
            partition,
        ) = (&*self.rules, self.partition);
        if !wanted.contains(partition, record.offset) {
            return;
        }
        if self.bytes >= SHARE_BYTES.end {
            self.cut_at.get_or_insert(record.offset);
            return;
        }
        let before = earlier.iter().filter(|sent| sent.contains(partition, record.offset)).count() as u64;
        let stamp = Stamp::of(record.headers());
        let attempt = stamp.attempts.saturating_add(before + 1);
        let start = self.bodies.len();
        if record.bytes + MOST_ADDED_BYTES > *bodiless_within {
            let (origin, mut digits) = (&mut self.origin.0, itoa::Buffer::new());
            origin.truncate(self.origin.1);
            origin.extend_from_slice(digits.format(record.offset.get()).as_bytes());
            let added = [
                (headers::RUN, run.as_bytes()),
                (headers::ORIGIN, origin),
                (headers::ATTEMPT, digits.format(attempt).as_bytes()),
            ];
            record.copy_body(&mut self.bodies, &added);
        }
        self.bytes += record.bytes.max(self.bodies.len() - start).max(size_of::<ReplayRecord>());
        let failed_at =
            may_be_dead_letters.then(|| headers::failed_at(record.headers(), origin_headers.as_ref())).flatten();
        let item = ReplayRecord {
            record: (partition, record.offset),
            origin: failed_at
                .map(|place| Box::new((place.topic.into(), place.partition, place.partition.and(place.offset)))),
            has_earlier_topic: headers::names_earlier_topic(
                record.headers(),
                [topic, failed_at.map_or(topic, |place| place.topic)],
            ),
            is_of_other_group: failed_at.is_some()
                && headers::failed_in_group(record.headers())
                    .zip(group.as_ref())
                    .is_some_and(|(own, group)| own != group.as_bytes()),
            original: stamp.copied_from(topic).map(Box::new),
            key_hash: record.key.map(|key| murmur2(key, KAFKA_SEED)),
            keys: keys.keys(failed_at.map_or(topic, |place| place.topic), record, Written::OnSource),
            timestamp_millis: record.wire_timestamp,
            attempt: attempt.try_into().unwrap_or(u32::MAX),
            body: Bytes::new(),
        };
        self.seen.push(item.record);
        self.items.push((item, self.bodies.len()));
        if self.bodies.len() >= BLOCK_BYTES || self.items.len() >= BLOCK_ITEMS {
            self.close_block();
        }
    }

    fn has_enough(&self) -> bool {
        self.bytes >= SHARE_BYTES.start
    }
}

pub(super) struct SourceReader<'a> {
    setup: &'a ReplaySetup,
    rules: Arc<CopyRules>,
    /// By partition, whose turns come in this order.
    spans: VecDeque<(i32, VecDeque<Range<Offset>>)>,
    /// The read under way, which is for the first of `spans`. The caller works on the previous read meanwhile.
    reading: JoinSet<Vec<(ScanRange, CopyVisitor)>>,
    /// Blocks that have been read.
    ready: VecDeque<Vec<ReplayRecord>>,
    seen: Records,
}

impl<'a> SourceReader<'a> {
    pub fn new(setup: &'a ReplaySetup, wanted: Records) -> Result<Self> {
        Self::bodiless_within(0, setup, wanted)
    }

    /// A reader for a preflight, which asks only whether the records would fit a batch of this size.
    pub fn bodiless_within(bodiless_within: usize, setup: &'a ReplaySetup, wanted: Records) -> Result<Self> {
        let mut spans: VecDeque<(i32, VecDeque<Range<Offset>>)> = VecDeque::new();
        for range in wanted.ranges() {
            let bounds = setup.bounds(range.partition)?;
            let span = range.from.max(bounds.start)..range.to.plus(1).min(bounds.high_watermark);
            match spans.back_mut().filter(|(partition, _)| *partition == range.partition) {
                _ if span.is_empty() => {}
                None => spans.push_back((range.partition, [span].into())),
                Some((_, own)) => match own.back_mut().filter(|last| span.start.past(last.end) <= WIDEST_GAP) {
                    Some(last) => last.end = span.end,
                    None => own.push_back(span),
                },
            }
        }
        let rules = CopyRules {
            run: setup.id().into(),
            topic: setup.topic().into(),
            group: setup.started.run.group().cloned(),
            may_be_dead_letters: setup.replay.topic().is_none() || setup.has_other_target(),
            origin_headers: setup.replay.origin_headers.clone(),
            keys: setup.keys.clone(),
            wanted,
            earlier: setup.earlier.iter().map(|(_, sent)| sent.clone()).collect(),
            bodiless_within,
        };
        let (reading, ready, seen) = Default::default();
        Ok(Self { setup, rules: Arc::new(rules), spans, reading, ready, seen })
    }

    /// Each partition's records come in their order.
    pub async fn next(&mut self) -> Result<Option<Chunk>> {
        while self.ready.is_empty() {
            self.begin_read();
            let Some(scanned) = std::mem::take(&mut self.reading).join_all().await.pop() else { return Ok(None) };
            self.end_read(scanned)?;
        }
        self.begin_read();
        Ok(Some(self.ready.drain(..self.ready.len().min(BLOCKS_A_CHUNK)).collect()))
    }

    /// Does nothing if a read is under way, or all is read.
    fn begin_read(&mut self) {
        if !self.reading.is_empty() || self.spans.is_empty() {
            return;
        }
        // The cohort has only committed records, and a transaction that is open now must not hold it back.
        let range = |(partition, spans): &(i32, VecDeque<Range<Offset>>)| {
            Some((ScanRange::new(*partition as usize, spans.front()?.clone(), false), self.visitor(*partition)))
        };
        let ranges = self.spans.iter().take(PARTITIONS_AT_ONCE).filter_map(range).collect();
        let (source, topology) = (self.setup.source.clone(), self.setup.topology.clone());
        self.reading.spawn(async move { source.scan(&topology, ranges, &unmetered(&source)).await });
    }

    fn end_read(&mut self, scanned: Vec<(ScanRange, CopyVisitor)>) -> Result<()> {
        let (turns, mut shares) = (Vec::from_iter(self.spans.drain(..scanned.len())), VecDeque::new());
        for ((partition, mut spans), (range, mut visitor)) in turns.into_iter().zip(scanned) {
            if let Some(error) = range.failure {
                return Err(CouldNotRun(format!("cannot read {}/{partition}: {error}", self.rules.topic)));
            }
            visitor.close_block();
            visitor.seen.add_to(&mut self.seen);
            shares.push_back(visitor.blocks);
            spans.front_mut().into_iter().for_each(|span| span.start = visitor.cut_at.unwrap_or(range.next));
            spans.pop_front_if(|span| span.is_empty());
            self.spans.extend((!spans.is_empty()).then_some((partition, spans)));
        }
        // A block of each in turn, so that a round has a batch for each.
        while let Some(mut blocks) = shares.pop_front() {
            self.ready.extend(blocks.pop_front());
            shares.extend((!blocks.is_empty()).then_some(blocks));
        }
        Ok(())
    }

    /// Once all is read: the records that retention or compaction has taken.
    pub fn gone(&self) -> Records {
        self.rules.wanted.clone().without(&self.seen)
    }

    fn visitor(&self, partition: i32) -> CopyVisitor {
        let mut origin = Vec::new();
        write!(origin, "{}:{partition}:", self.rules.topic).ok();
        CopyVisitor {
            rules: self.rules.clone(),
            partition,
            origin: (origin.clone(), origin.len()),
            ..CopyVisitor::default()
        }
    }
}
