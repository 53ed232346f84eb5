//! Finds the offsets of the records that are stamped in a span of time, or that lie in a range of offsets.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::recovery::Records;
use kvouch_core::{Offset, OffsetRange, Timestamp};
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
    pub first_at: Option<Timestamp>,
}

#[derive(Clone)]
pub enum Selection {
    Span(Range<Timestamp>),
    Offsets(OffsetRange),
}

struct SpanVisitor {
    /// None takes every record.
    span: Option<Range<Timestamp>>,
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
        let is_past = self.span.as_ref().is_some_and(|span| record.timestamp >= Some(span.end.plus(SECONDS_PAST)));
        self.past = if is_past { self.past + 1 } else { 0 };
        let is_inside = self.span.as_ref().is_none_or(|span| record.timestamp.is_some_and(|at| span.contains(&at)));
        let follows = std::mem::replace(&mut self.is_in_range, is_inside);
        if is_inside {
            let (partition, offset) = (self.partition, record.offset);
            self.found.records.insert(partition, offset);
            self.found.first_at = self.found.first_at.or(record.timestamp);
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
pub(super) async fn stamped(cluster: &Arc<Cluster>, topic: &str, selection: Selection) -> Result<Stamped> {
    let (topology, bounds) = open_topic(cluster, topic).await?;
    let mut reads = Vec::new();
    let mut read = |partition: usize, offsets: Range<Offset>, span: Option<Range<Timestamp>>| {
        let visitor =
            SpanVisitor { span, partition: partition as i32, found: Stamped::default(), is_in_range: false, past: 0 };
        reads.extend((!offsets.is_empty()).then(|| (ScanRange::new(partition, offsets, true), visitor)));
    };
    match selection {
        Selection::Span(span) => {
            let firsts = cluster.first_records(&topology, topology.whole_topic(topic)?, Some(span.start)).await;
            for (partition, (first, bounds)) in firsts.into_iter().zip(bounds).enumerate() {
                let end = bounds?.last_stable;
                read(partition, first?.map_or(end, |first| first.offset)..end, Some(span.clone()));
            }
        }
        Selection::Offsets(OffsetRange { partition, from, to }) => {
            let found = bounds.into_iter().nth(partition as usize);
            let bounds = found.ok_or_else(|| BadInput(format!("{topic} has no partition {partition}")))??;
            read(partition as usize, from.max(bounds.start)..to.plus(1).min(bounds.last_stable), None);
        }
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
        all.first_at = all.first_at.or(visitor.found.first_at);
        all.ranges.extend(visitor.found.ranges);
    }
    if all.ranges.len() > MOST_RANGES {
        return Err(BadInput(format!(
            "its records lie in more than {MOST_RANGES} ranges, among those of other times: choose another span"
        )));
    }
    Ok(all)
}
