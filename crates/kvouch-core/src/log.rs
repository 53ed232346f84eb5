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
