//! Finds where reading must begin for a period. The broker's time index passes over records without a usable timestamp,
//! although those just before the period's first record may belong to it.

use std::sync::Arc;

use kvouch_core::log::{Bounds, Read};
use kvouch_core::{Offset, Timestamp};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, Error, Topology, Visitor};

use super::Scanner;

/// If no record among so many before the period has a usable timestamp, the whole log is read.
const LOOK_BEHIND: u64 = 200;

/// The trailing run of records without a usable timestamp, and whether any record before that run has one.
#[derive(Default)]
struct UnplacedTail {
    from: Option<Offset>,
    follows_placed: bool,
}

impl Visitor for UnplacedTail {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        match record.timestamp.is_some_and(Timestamp::is_plausible) {
            _ if aborted => {}
            true => *self = Self { from: None, follows_placed: true },
            false => self.from = self.from.or(Some(record.offset)),
        }
    }
}

pub(crate) struct PeriodStart {
    pub offset: Offset,
    /// Whether `offset` is earlier than the time index says, to take in records without a usable timestamp.
    pub is_widened: bool,
}

/// For each partition of the one topic in `topology`. Empty if no time is given.
pub(crate) async fn period_starts(
    cluster: &Arc<Cluster>,
    topology: &Arc<Topology>,
    bounds: &[Result<Bounds, Error>],
    since: Option<Timestamp>,
) -> Vec<Result<PeriodStart, Error>> {
    let Some(topic) = topology.topics.first() else { return Vec::new() };
    let (mut starts, mut reads) = (Vec::new(), Vec::new());
    for (partition, (first, bounds)) in
        cluster.first_records(topology, topic, since).await.into_iter().zip(bounds).enumerate()
    {
        starts.push(first.and_then(|first| {
            let Bounds { start, last_stable, .. } = bounds.clone()?;
            let offset = first.map_or(last_stable, |found| found.offset.min(last_stable));
            let offsets = start.max(Offset::new(offset.get().saturating_sub(LOOK_BEHIND)))..offset;
            reads.extend(Read::covering(partition, offsets, last_stable));
            Ok(PeriodStart { offset, is_widened: false })
        }));
    }
    for (range, tail) in Scanner::default().scan(cluster, topology, &reads, None, |_| UnplacedTail::default()).await {
        let whole = || bounds[range.partition].as_ref().map_or(Offset::ZERO, |bounds| bounds.start);
        match (range.failure, tail.from) {
            (None, None) => {}
            (None, Some(offset)) if tail.follows_placed => {
                starts[range.partition] = Ok(PeriodStart { offset, is_widened: true })
            }
            _ => starts[range.partition] = Ok(PeriodStart { offset: whole(), is_widened: true }),
        }
    }
    starts
}
