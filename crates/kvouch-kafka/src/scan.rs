//! Reads ranges of partitions from end to end, from all their leaders at once.

use kvouch_core::Offset;
use tokio::time::Instant;

use crate::error::{Error, ErrorKind};
use crate::fetch::{Ask, Fetched, fetch};
use crate::records::{BatchKind, Batches, Decompressor, Record, RecordError};
use crate::{Cluster, Topology};

const PARTITION_BYTES: usize = 2 << 20;
const REQUEST_BYTES: usize = 16 << 20;

/// What is left to read of one partition.
#[derive(Debug, Clone)]
pub struct ScanRange {
    /// An index of `Topology::partitions`.
    pub partition: usize,
    /// Everything below this has been read or passed over.
    pub next: Offset,
    pub end: Offset,
    /// Why the scan stopped short, unless it only ran out of time.
    pub failure: Option<Error>,
}

impl Cluster {
    /// Shows `visit` each record that a `read_committed` consumer would get, in order within a partition, with the
    /// position of its range in `ranges`. Those must be sorted by partition. They are advanced as far as the scan
    /// got by `until`, so that a later one can carry on.
    pub async fn scan(
        &self,
        topology: &Topology,
        ranges: &mut [ScanRange],
        until: Instant,
        mut visit: impl FnMut(usize, &Record<'_>),
    ) {
        let mut decompressor = Decompressor::default();
        while Instant::now() < until {
            let open: Vec<usize> = (0..ranges.len()).filter(|index| ranges[*index].is_open()).collect();
            let ask = |index: &usize| {
                (ranges[*index].partition, Ask { offset: ranges[*index].next, most_bytes: PARTITION_BYTES })
            };
            let wanted: Vec<(usize, Ask)> = open.iter().map(ask).collect();
            let answers = self
                .ask_leaders(topology, &wanted, |broker, share| async move {
                    fetch(&broker, 0, topology, &share, REQUEST_BYTES, true).await
                })
                .await;
            let mut advanced = false;
            for (index, answer) in open.into_iter().zip(answers) {
                let range = &mut ranges[index];
                let (from, topic) = (range.next, &topology.topic_of(range.partition).name);
                let read = |fetched| {
                    let read = range.read(fetched, &mut decompressor, &mut |record| visit(index, record));
                    read.map_err(|error| {
                        Error::new(ErrorKind::Other, format!("in topic {topic} at offset {}, {error}", range.next))
                    })
                };
                range.failure = answer.and_then(read).err();
                advanced |= range.next > from;
            }
            // The first partition of each fetch gets a batch if there is one, unless the broker throttles us.
            if !advanced {
                return;
            }
        }
    }
}

impl ScanRange {
    fn is_open(&self) -> bool {
        self.next < self.end && self.failure.is_none()
    }

    fn read(
        &mut self,
        mut fetched: Fetched,
        decompressor: &mut Decompressor,
        visit: &mut impl FnMut(&Record<'_>),
    ) -> Result<(), RecordError> {
        for batch in Batches::new(&fetched.batches) {
            let batch = batch?;
            if fetched.aborted.classify(&batch) == BatchKind::Data && batch.base_offset() < self.end {
                for record in batch.records(decompressor)? {
                    let record = record?;
                    if (self.next..self.end).contains(&record.offset) {
                        visit(&record);
                        self.next = record.offset.plus(1);
                    }
                }
            }
            self.next = self.next.max(batch.next_offset().min(self.end));
        }
        Ok(())
    }
}
