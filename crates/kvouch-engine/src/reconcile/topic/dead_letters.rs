//! Finds the records that a connector has sent to its dead-letter topic, and why.

use std::collections::HashMap;
use std::sync::Arc;

use kvouch_core::Text;
use kvouch_core::reconcile::Position;
use kvouch_core::recovery::replay::headers::{Stamp, failed_at};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, ScanRange, Visitor};

use super::ReconcileError;
use super::log::bounds;
use crate::scan::Scanner;

/// The latest so many offsets of each partition are read.
const MOST_OFFSETS: u64 = 100_000;
const LONGEST_CLASS: usize = 200;

/// The class of each record's exception. Its message may quote the record, and is not read.
pub(super) type DeadLetters = HashMap<Position, Arc<str>>;

struct Reader {
    topic: Text,
    connector: String,
    found: DeadLetters,
}

impl Visitor for Reader {
    fn visit(&mut self, record: &Record<'_>, _aborted: bool) {
        let header = |name: &str| {
            let last = record
                .headers()
                .filter(|(own, _)| own.strip_prefix(b"__connect.errors.") == Some(name.as_bytes()))
                .last();
            str::from_utf8(last?.1?).ok()
        };
        let failed = failed_at(record.headers(), None).filter(|at| *at.topic == *self.topic);
        let Some(position) = failed.and_then(|at| at.partition.zip(at.offset)) else { return };
        if header("connector.name") == Some(&self.connector) {
            let class = header("exception.class.name").unwrap_or("an exception");
            let class = Arc::<str>::from(&class[..class.floor_char_boundary(LONGEST_CLASS)]);
            let original = Stamp::of(record.headers()).copied_from(&self.topic);
            self.found.extend([position].into_iter().chain(original).map(|position| (position, class.clone())));
        }
    }
}

pub(super) async fn read(
    cluster: &Arc<Cluster>,
    queue: &Text,
    topic: &Text,
    connector: &str,
) -> Result<DeadLetters, ReconcileError> {
    let (topology, bounds) = bounds(cluster, queue).await?;
    let ranges = bounds.iter().enumerate().filter(|(_, one)| one.start < one.last_stable).map(|(index, one)| {
        let from = one.start.plus(one.last_stable.past(one.start).saturating_sub(MOST_OFFSETS));
        let reader = Reader { topic: topic.clone(), connector: connector.into(), found: DeadLetters::new() };
        (ScanRange::new(index, from..one.last_stable, true), reader)
    });
    let mut all = DeadLetters::new();
    for (range, reader) in cluster.scan(&topology, ranges.collect(), &Scanner::default().options(cluster, None)).await {
        range.failure.map_or(Ok(()), Err)?;
        all.extend(reader.found);
    }
    Ok(all)
}
