//! A plain client that makes receipts as `docs/reference/formats.md` says.

use std::collections::BTreeMap;

use kvouch_core::Offset;
use kvouch_core::audit::receipt::{Entry, Receipt, Topic};
use kvouch_core::audit::{Sums, bucket_of};

#[derive(Debug, Clone)]
pub struct HandledRecord {
    pub topic: String,
    pub partition: u32,
    pub offset: u64,
    pub timestamp: i64,
    pub key_size: Option<usize>,
    pub value: Option<Vec<u8>>,
    pub received_at: Option<i64>,
}

impl HandledRecord {
    pub fn sums(&self) -> Sums {
        Sums::of(Offset::new(self.offset), self.timestamp, self.key_size, self.value.as_deref(), true)
    }

    fn latency(&self) -> Option<i64> {
        self.received_at.filter(|_| self.timestamp >= 0).map(|at| at - self.timestamp)
    }
}

/// Builds a receipt for `records`, with the session's fields from `envelope`.
pub fn receipt(envelope: Receipt, records: &[HandledRecord], with_content: bool) -> Receipt {
    let width = i64::from(envelope.window_ms);
    let window = |record: &HandledRecord| if record.timestamp < 0 { -1 } else { record.timestamp / width * width };
    let mut groups: Vec<Vec<&HandledRecord>> = Vec::new();
    for record in records {
        let key = |record: &HandledRecord| (record.topic.clone(), record.partition, window(record));
        match groups.iter_mut().rfind(|group| key(group[0]) == key(record)) {
            Some(group) if group[group.len() - 1].offset < record.offset => group.push(record),
            _ => groups.push(vec![record]),
        }
    }
    groups.sort_by_key(|group| group[0].partition);
    let mut topics: BTreeMap<String, Vec<Entry>> = BTreeMap::new();
    groups.iter().for_each(|group| {
        topics.entry(group[0].topic.clone()).or_default().push(entry(group, window(group[0]), with_content))
    });
    Receipt {
        topics: topics.into_iter().map(|(name, entries)| Topic { name, entries, ..Topic::default() }).collect(),
        ..envelope
    }
}

fn entry(records: &[&HandledRecord], window_start: i64, with_content: bool) -> Entry {
    let (mut sums, mut buckets) = (Sums::default(), BTreeMap::<i64, i64>::new());
    // Each run's first offset, its length, and its least and greatest latency.
    let mut runs: Vec<(u64, u64, i64, i64)> = Vec::new();
    for record in records {
        sums.add(record.sums());
        record.latency().into_iter().for_each(|latency| *buckets.entry(bucket_of(latency)).or_default() += 1);
        let latency = record.latency().unwrap_or(0);
        match runs
            .last_mut()
            .filter(|run| run.0 + run.1 == record.offset && run.3.max(latency) <= 2 * run.2.min(latency).max(0) + 100)
        {
            Some(run) => *run = (run.0, run.1 + 1, run.2.min(latency), run.3.max(latency)),
            None => runs.push((record.offset, 1, latency, latency)),
        }
    }
    let (mut end, mut bucket) = (0, 0);
    Entry {
        partition: records[0].partition,
        window_start,
        greatest_timestamp: records.iter().map(|record| (record.timestamp - window_start) as u32).max().unwrap(),
        count: records.len() as u64,
        runs: runs.iter().flat_map(|run| [run.0 - std::mem::replace(&mut end, run.0 + run.1), run.1]).collect(),
        places: sums.places,
        positions: sums.positions,
        content: with_content.then_some(sums.content),
        run_latencies: runs.iter().filter(|_| !buckets.is_empty()).flat_map(|run| [run.2, run.3 - run.2]).collect(),
        latency_sum: records.iter().filter_map(|record| record.latency()).sum(),
        latency_buckets: buckets
            .iter()
            .flat_map(|(index, count)| [index - std::mem::replace(&mut bucket, *index), *count])
            .collect(),
    }
}
