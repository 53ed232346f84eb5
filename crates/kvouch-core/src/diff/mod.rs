//! Compares a topic with its copy, and names the records that differ. The rules say which offsets to read, and see only
//! hashes of the records. A [`Comparison`] goes through these steps:
//!
//! 1. The engine reads the target's bounds, then the source's, so that all that the target holds is in the source.
//! 2. A survey sums each partition's records by window of time (`digest`). It is left out if the partition counts
//!    differ, or if a server has little to read.
//! 3. A round collects the records of the unequal windows (`collect`), sorts them by hash, on disk if need be, and
//!    pairs them (`join`, or `last_values` for compacted topics). `explain` and `order` turn the result into findings.
//! 4. More rounds follow if that one read too little: the windows that a displaced record has crossed, or the source
//!    of a record that only the target seems to have.
//!
//! A server repeats this with a [`MirrorState`], so that each comparison reads only what the last one left open.

mod collect;
mod comparison;
mod digest;
mod explain;
mod join;
mod last_values;
mod ledger;
mod mirror;
mod naming;
mod order;
mod part;
mod replays;
mod report;
mod trace;
mod windows;

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

pub use self::collect::{Collector, Prints};
pub use self::comparison::{Comparison, Next};
pub use self::digest::Digest;
pub use self::ledger::Progress;
pub use self::mirror::{Mirror, MirrorReport, MirrorStatus, News};
pub use self::naming::{Catalogue, Naming, NamingError, TopicPair};
pub use self::report::{Cause, Finding, Outcome, Position};
use crate::lag::Commit;
use crate::log::{Bounds, Period};
use crate::{Offset, Text, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Side {
    Source,
    Target,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Source, Self::Target];

    pub fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Target => "target",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sides<T> {
    pub source: T,
    pub target: T,
}

impl<T> Sides<T> {
    pub fn from_fn(mut make: impl FnMut(Side) -> T) -> Self {
        Self { source: make(Side::Source), target: make(Side::Target) }
    }
}

impl<T> Index<Side> for Sides<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        if side == Side::Source { &self.source } else { &self.target }
    }
}

impl<T> IndexMut<Side> for Sides<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        if side == Side::Source { &mut self.source } else { &mut self.target }
    }
}

/// One partition of either side. The target's bounds must be read before the source's, so that all that the target
/// holds is in the source.
#[derive(Debug, Clone)]
pub struct Log {
    pub bounds: Result<Bounds, Text>,
    /// The timestamp of the partition's first record.
    pub first_at: Option<Timestamp>,
    /// The offset at which reading starts, since earlier records are too old for the period.
    pub read_from: Offset,
    /// The commit of the group that is to move from the source to the target.
    pub commit: Commit,
}

#[derive(Debug, Clone, Copy)]
pub struct Terms {
    /// A time just before the target's bounds were read.
    pub now: Timestamp,
    /// How long a record may wait for its copy before it counts as missing.
    pub grace_seconds: f64,
    pub period: Period,
    /// Whether only each key's last value counts, as on a compacted topic. If none, compacted offsets in a log decide.
    pub by_key: Option<bool>,
    /// Whether the target is known to set its own timestamps, as with `LogAppendTime`.
    pub restamps: bool,
    /// Whether to check what a group would skip or read again if it moved to the target.
    pub cut_over: bool,
}
