//! Records of one partition and window, in rising order of offset.

use std::ops::RangeInclusive;

use kvouch_core::Offset;
use kvouch_core::audit::{Sums, bucket_of, receipt};

/// Kafka's own value, and also the window of such records.
pub const NO_TIMESTAMP: i64 = -1;

/// The most that an entry without runs, a run and a bucket add to a receipt.
pub const ENTRY_BYTES: usize = 90;
const RUN_BYTES: usize = 40;
const BUCKET_BYTES: usize = 12;

const LATENCY_SLACK_MS: i64 = 100;

#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    pub topic: &'a [u8],
    pub partition: u32,
    pub offset: u64,
    /// Not below [`NO_TIMESTAMP`].
    pub timestamp: i64,
    pub key_size: Option<usize>,
    pub value: Option<&'a [u8]>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Run {
    start: u64,
    end: u64,
    least: i64,
    greatest: i64,
}

#[derive(Debug)]
pub struct Entry {
    pub partition: u32,
    window: RangeInclusive<i64>,
    count: u64,
    greatest_timestamp: i64,
    sums: Sums,
    earlier_runs: Vec<Run>,
    run: Run,
    /// Those that are not empty, in rising order, with their counts.
    buckets: Vec<(i64, i64)>,
    latency_sum: i64,
    /// The latency of the last record, and the index of its bucket.
    last: (i64, usize),
}

pub fn window_start(timestamp: i64, window_ms: u32) -> i64 {
    if timestamp == NO_TIMESTAMP { timestamp } else { timestamp - timestamp % i64::from(window_ms) }
}

impl Entry {
    pub fn new(partition: u32, start: i64, window_ms: u32) -> Self {
        let last = if start == NO_TIMESTAMP { start } else { start.saturating_add(i64::from(window_ms) - 1) };
        Self {
            partition,
            window: start..=last,
            count: 0,
            greatest_timestamp: start,
            sums: Sums::default(),
            earlier_runs: Vec::new(),
            run: Run::default(),
            buckets: Vec::new(),
            latency_sum: 0,
            last: (0, 0),
        }
    }

    #[inline]
    pub fn accepts(&self, record: &Record<'_>) -> bool {
        record.partition == self.partition && record.offset >= self.run.end && self.window.contains(&record.timestamp)
    }

    /// Returns the most bytes that this has added to the receipt.
    #[inline(always)]
    pub fn add(&mut self, record: &Record<'_>, now_ms: i64) -> usize {
        let latency = if record.timestamp == NO_TIMESTAMP { 0 } else { now_ms.saturating_sub(record.timestamp) };
        let is_like_the_last = record.offset == self.run.end && latency == self.last.0 && self.count > 0;
        let grown =
            if is_like_the_last { 0 } else { self.find_run(record.offset, latency) + self.find_bucket(latency) };
        self.run.end = record.offset + 1;
        self.buckets[self.last.1].1 += 1;
        self.count += 1;
        self.latency_sum = self.latency_sum.wrapping_add(latency);
        self.greatest_timestamp = self.greatest_timestamp.max(record.timestamp);
        self.sums.add(Sums::of(Offset::new(record.offset), record.timestamp, record.key_size, record.value, true));
        grown
    }

    fn find_run(&mut self, offset: u64, latency: i64) -> usize {
        if self.count > 0 {
            let (least, greatest) = (self.run.least.min(latency), self.run.greatest.max(latency));
            if offset == self.run.end && greatest <= least.max(0).saturating_mul(2).saturating_add(LATENCY_SLACK_MS) {
                self.run = Run { least, greatest, ..self.run };
                return 0;
            }
            self.earlier_runs.push(self.run);
        }
        self.run = Run { start: offset, end: offset, least: latency, greatest: latency };
        RUN_BYTES
    }

    fn find_bucket(&mut self, latency: i64) -> usize {
        let bucket = bucket_of(latency);
        let found = self.buckets.binary_search_by_key(&bucket, |(bucket, _)| *bucket);
        let (Ok(index) | Err(index)) = found;
        self.last = (latency, index);
        if found.is_ok() {
            return 0;
        }
        self.buckets.insert(index, (bucket, 0));
        BUCKET_BYTES
    }

    pub fn to_message(&self) -> receipt::Entry {
        let window_start = *self.window.start();
        let runs = || self.earlier_runs.iter().chain([&self.run]);
        let offsets =
            runs().scan(0, |end, run| Some([run.start - std::mem::replace(end, run.end), run.end - run.start]));
        let mut message = receipt::Entry {
            partition: self.partition,
            window_start,
            greatest_timestamp: (self.greatest_timestamp - window_start) as u32,
            count: self.count,
            runs: offsets.flatten().collect(),
            places: self.sums.places,
            positions: self.sums.positions,
            content: Some(self.sums.content),
            ..receipt::Entry::default()
        };
        if window_start != NO_TIMESTAMP {
            let steps = self
                .buckets
                .iter()
                .scan(0, |last, &(bucket, count)| Some([bucket - std::mem::replace(last, bucket), count]));
            message.run_latencies =
                runs().flat_map(|run| [run.least, run.greatest.saturating_sub(run.least)]).collect();
            message.latency_buckets = steps.flatten().collect();
            message.latency_sum = self.latency_sum;
        }
        message
    }
}
