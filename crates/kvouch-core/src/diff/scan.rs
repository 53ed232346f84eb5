//! What is to be read of one partition on one side, and what reading it has shown.

use std::ops::Range;
use std::sync::Arc;

use super::digest::Digest;
use super::progress::SourceProgress;
use super::windows::joined;
use super::{Log, Side};
use crate::finding::OffsetCounts;
use crate::lag::Commit;
use crate::log::{Bounds, Read};
use crate::offset::length;
use crate::{Offset, Text, Timestamp};

pub(super) struct PartitionScan {
    pub bounds: Bounds,
    /// The offsets to compare. Only the source is read past its last stable offset, since a `read_uncommitted` mirror
    /// may have copied what lies there.
    pub offsets: Range<Offset>,
    /// The offsets that were to be compared, and have been deleted.
    pub gone: Vec<Range<Offset>>,
    pub first_at: Option<Timestamp>,
    /// The first record of the period, once that has been read.
    pub first_in_period: Option<Offset>,
    pub commit: Commit,
    pub progress: Option<Arc<SourceProgress>>,
    pub failure: Option<Text>,
    /// Set if this partition, or one that it is compared with, could not be read.
    pub left_out: bool,
    pub digest: Option<Digest>,
    pub scanned: OffsetCounts,
    /// The committed records that the current round has taken.
    pub taken: u64,
}

impl PartitionScan {
    /// An earlier comparison leaves `progress` for a source partition, and `accounted_until` for a target partition.
    pub fn new(side: Side, log: Log, progress: Option<Arc<SourceProgress>>, accounted_until: Option<Offset>) -> Self {
        let nothing = Bounds { start: Offset::ZERO, last_stable: Offset::ZERO, high_watermark: Offset::ZERO };
        let bounds = log.bounds.clone().unwrap_or(nothing);
        let end = if side == Side::Source { bounds.high_watermark } else { bounds.last_stable };
        let open_from = progress.as_ref().and_then(|progress| progress.open(end).map(|range| range.start).min());
        let base = open_from.or(accounted_until).unwrap_or(Offset::ZERO);
        let start = base.max(bounds.start).max(log.read_from).min(end);
        let mut gone =
            progress.as_ref().map_or_else(|| Vec::from([base..bounds.start]), |progress| progress.owed(bounds.start));
        gone.retain(|range| !range.is_empty());
        Self {
            bounds,
            offsets: start..end,
            gone,
            first_at: log.first_at,
            first_in_period: None,
            commit: log.commit,
            progress,
            failure: log.bounds.err(),
            left_out: false,
            digest: None,
            scanned: OffsetCounts::default(),
            taken: 0,
        }
    }

    pub fn size(&self) -> u64 {
        length(&self.offsets)
    }

    pub fn gone_offsets(&self) -> u64 {
        self.gone.iter().map(length).sum()
    }

    pub fn decided(&self) -> Range<Offset> {
        self.offsets.start..self.offsets.end.min(self.bounds.last_stable)
    }

    pub fn undecided(&self) -> Range<Offset> {
        self.offsets.start.max(self.bounds.last_stable)..self.offsets.end
    }

    /// The offsets that are not settled.
    pub fn open(&self) -> Vec<Range<Offset>> {
        let clipped = |range: Range<Offset>| range.start.max(self.offsets.start)..range.end;
        match &self.progress {
            Some(progress) => joined(progress.open(self.offsets.end).map(clipped).collect()),
            None => Vec::from([self.offsets.clone()]),
        }
    }

    /// Ends the reading once this many open offsets are covered. Returns whether that leaves any out.
    pub fn stop_after(&mut self, mut offsets: u64) -> bool {
        for range in self.open() {
            let size = length(&range);
            if size > offsets {
                self.offsets.end = range.start.plus(offsets);
                return true;
            }
            offsets -= size;
        }
        false
    }

    /// The reads that cover `ranges`.
    pub fn reads(&self, partition: usize, ranges: Vec<Range<Offset>>) -> impl Iterator<Item = Read> + use<> {
        let stable = self.bounds.last_stable;
        ranges.into_iter().flat_map(move |offsets| Read::covering(partition, offsets, stable))
    }

    /// Where a group would go on reading. On the source, one that has not committed has read nothing.
    pub fn position(&self, side: Side) -> Option<Offset> {
        match side {
            Side::Source => self.commit.position(self.bounds.start),
            Side::Target => {
                self.commit.offset().filter(|commit| (self.bounds.start..=self.bounds.high_watermark).contains(commit))
            }
        }
    }
}
