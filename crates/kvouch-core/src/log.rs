//! What every check says of a partition's log: where it begins and ends, and which part of it is to be read.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::coverage::{Gap, What};
use crate::{Offset, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    pub start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
}

/// A partition's leader epoch, and what it shows of the log since an earlier one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Leadership {
    pub epoch: Option<i32>,
    /// Set if the leader has changed: the end offset of the epoch that we saw before. Records that were read at or
    /// above it have been truncated.
    pub previous_epoch_end: Option<Offset>,
}

impl Leadership {
    /// Whatever was read earlier from here on has been truncated.
    pub fn intact_until(&self, bounds: &Bounds) -> Offset {
        self.previous_epoch_end.map_or(bounds.high_watermark, |end| end.min(bounds.high_watermark))
    }
}

/// What some batches take in a log.
#[derive(Debug, Clone, Copy, Default)]
pub struct LogSize {
    pub bytes: u64,
    pub offsets: u64,
}

impl LogSize {
    pub fn add(&mut self, more: Self) {
        *self =
            Self { bytes: self.bytes.saturating_add(more.bytes), offsets: self.offsets.saturating_add(more.offsets) };
    }
}

/// Producers' clocks may differ by this much.
const CLOCK_SKEW_SECONDS: f64 = 60.0;

/// The range of record timestamps that a check covers, inclusive at both ends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// A later timestamp comes from a clock that is wrong, and so can't place its record after `until`.
    /// Checkpoints hold periods, and have no place for this.
    #[serde(skip)]
    pub latest_possible: Option<Timestamp>,
}

impl Period {
    pub fn new(since: Option<Timestamp>, until: Option<Timestamp>) -> Self {
        Self { since, until, latest_possible: None }
    }

    /// Whether a record with this timestamp counts. One that no period can place does, since it may be from within.
    pub fn holds(&self, at: Option<Timestamp>) -> bool {
        at.filter(|at| at.is_plausible() && self.latest_possible.is_none_or(|latest| *at <= latest))
            .is_none_or(|at| self.spans(at))
    }

    pub fn spans(&self, at: Timestamp) -> bool {
        self.since.is_none_or(|since| at >= since) && self.until.is_none_or(|until| at <= until)
    }

    /// Whether a timestamp is earlier than the period by more than producers' clocks differ. A record with one that follows
    /// a record of the period is a backfill.
    pub fn is_long_before(&self, at: Timestamp) -> bool {
        self.since.is_some_and(|since| since.seconds_since(at) > CLOCK_SKEW_SECONDS)
    }

    /// What a check leaves out by keeping to this period.
    pub fn gap(&self) -> Option<Gap> {
        let ends = [self.since.map(|at| format!("before {at:.0}")), self.until.map(|at| format!("after {at:.0}"))];
        let ends: Vec<String> = ends.into_iter().flatten().collect();
        (!ends.is_empty()).then(|| Gap::listed(What::Period, format!("records stamped {}", ends.join(" or "))))
    }
}

/// Offsets of one partition that the rules ask the engine to read. The engine may split them over several fetches.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Read {
    pub partition: usize,
    pub offsets: Range<Offset>,
    /// Whether the offsets lie past the last stable offset, so that only `read_uncommitted` returns them.
    pub undecided: bool,
}

impl Read {
    /// The reads that cover `offsets`, cut at the last stable offset. An empty one is left out.
    pub fn covering(partition: usize, offsets: Range<Offset>, last_stable: Offset) -> impl Iterator<Item = Self> {
        let Range { start, end } = offsets;
        let halves = [(start..end.min(last_stable), false), (start.max(last_stable)..end, true)];
        let reads = halves.map(|(offsets, undecided)| Self { partition, offsets, undecided });
        reads.into_iter().filter(|read| !read.offsets.is_empty())
    }
}
