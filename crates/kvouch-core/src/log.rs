//! What every check says of a partition's log: where it begins and ends, and which part of it is to be read.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Offset, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    pub start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
}

/// The range of record timestamps that a check covers, inclusive at both ends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Period {
    pub fn holds(&self, at: Option<Timestamp>) -> bool {
        at >= self.since && (self.until.is_none() || at <= self.until)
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
    pub(crate) fn covering(
        partition: usize,
        offsets: Range<Offset>,
        last_stable: Offset,
    ) -> impl Iterator<Item = Self> {
        let Range { start, end } = offsets;
        let halves = [(start..end.min(last_stable), false), (start.max(last_stable)..end, true)];
        let reads = halves.map(|(offsets, undecided)| Self { partition, offsets, undecided });
        reads.into_iter().filter(|read| !read.offsets.is_empty())
    }
}
