//! Finds the offsets of the records that are stamped in a span of time.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::recovery::Records;
use kvouch_core::{OffsetRange, Timestamp};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, ScanOptions, ScanRange, Visitor};
use tokio::time::Instant;

use super::clusters::{open_topic, unmetered};
use super::{BadInput, CouldNotRun, Result};

/// Timestamps may be out of order, so a partition is read until this many records in a row are that far past the span.
const RECORDS_PAST: u64 = 100;
const SECONDS_PAST: f64 = 60.0;
const LONGEST_READ: Duration = Duration::from_secs(15);
const MOST_RANGES: usize = 5_000;

#[derive(Default)]
pub struct Stamped {
    /// The ranges are in order. Each may hold markers and aborted records, but no record of another time.
    pub ranges: Vec<OffsetRange>,
    pub records: Records,
}

struct SpanVisitor {
    span: Range<Timestamp>,
    partition: i32,
    found: Stamped,
    is_in_range: bool,
    past: u64,
}

impl Visitor for SpanVisitor {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        if aborted {
            return;
        }
        self.past = if record.timestamp >= Some(self.span.end.plus(SECONDS_PAST)) { self.past + 1 } else { 0 };
        let is_inside = record.timestamp.is_some_and(|at| self.span.contains(&at));
        let follows = std::mem::replace(&mut self.is_in_range, is_inside);
        if is_inside {
            let (partition, offset) = (self.partition, record.offset);
            self.found.records.insert(partition, offset);
            match self.found.ranges.last_mut().filter(|_| follows) {
                Some(range) => range.to = offset,
                None => self.found.ranges.push(OffsetRange { partition, from: offset, to: offset }),
            }
        }
    }

    fn has_enough(&self) -> bool {
        self.past >= RECORDS_PAST || self.found.ranges.len() > MOST_RANGES
    }
}

/// Fails rather than give only a part of the records.
pub(super) async fn stamped(cluster: &Arc<Cluster>, topic: &str, span: Range<Timestamp>) -> Result<Stamped> {
    let (topology, bounds) = open_topic(cluster, topic).await?;
    let firsts = cluster.first_records(&topology, topology.whole_topic(topic)?, Some(span.start)).await;
    let mut reads = Vec::new();
    for (partition, (first, bounds)) in firsts.into_iter().zip(bounds).enumerate() {
        let end = bounds?.last_stable;
        let Some(first) = first?.filter(|first| first.offset < end) else { continue };
        let (span, found) = (span.clone(), Stamped::default());
        let visitor = SpanVisitor { span, partition: partition as i32, found, is_in_range: false, past: 0 };
        reads.push((ScanRange::new(partition, first.offset..end, true), visitor));
    }
    let options = ScanOptions { until: Some(Instant::now() + LONGEST_READ), ..unmetered(cluster) };
    let mut all = Stamped::default();
    for (range, visitor) in cluster.scan(&topology, reads, &options).await {
        if let Some(error) = range.failure {
            return Err(CouldNotRun(format!("partition {}: {error}", range.partition)));
        }
        if range.next < range.end && !visitor.has_enough() {
            let most = LONGEST_READ.as_secs();
            return Err(CouldNotRun(format!("its records could not be read in {most} s: choose a shorter time")));
        }
        all.records.add(&visitor.found.records);
        all.ranges.extend(visitor.found.ranges);
    }
    if all.ranges.len() > MOST_RANGES {
        return Err(BadInput(format!(
            "its records lie in more than {MOST_RANGES} ranges, among those of other times: choose another span"
        )));
    }
    Ok(all)
}
