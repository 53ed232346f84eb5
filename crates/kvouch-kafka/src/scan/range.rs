//! The ranges that a scan reads, and the visitors that are shown their records.

use std::ops::Range;

use kvouch_core::Offset;
use kvouch_core::finding::OffsetCounts;
use kvouch_core::log::LogSize;

use crate::error::Error;
use crate::records::Record;

/// A visitor is shown one range's records, in order.
pub trait Visitor: Send + 'static {
    /// Only a `read_committed` range tells aborted records from others.
    fn visit(&mut self, record: &Record<'_>, aborted: bool);

    /// Called after each fetch: no record will come until the next.
    fn fetch_ended(&mut self) {}

    /// Once this is true, the range ends where the last fetch did.
    fn has_enough(&self) -> bool {
        false
    }
}

/// What is left to read of one partition.
#[derive(Debug, Clone)]
pub struct ScanRange {
    /// An index of `Topology::partitions`.
    pub partition: usize,
    /// Everything below this has been read.
    pub next: Offset,
    pub end: Offset,
    pub read_committed: bool,
    pub scanned: OffsetCounts,
    /// Of the whole batches that were read.
    pub size: LogSize,
    /// Why the scan stopped short, unless it only ran out of time.
    pub failure: Option<Error>,
}

impl ScanRange {
    pub fn new(partition: usize, offsets: Range<Offset>, read_committed: bool) -> Self {
        Self {
            partition,
            next: offsets.start,
            end: offsets.end,
            read_committed,
            scanned: OffsetCounts::default(),
            size: LogSize::default(),
            failure: None,
        }
    }

    pub(super) fn left(&self) -> u64 {
        self.end.past(self.next)
    }
}
