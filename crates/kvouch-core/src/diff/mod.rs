//! Compares a log with its copy by content, and names the records that differ.
//!
//! A survey sums each partition's records by window of time. Then, in rounds, the records of the unequal windows are
//! collected, sorted and joined. A round may show that more must be read, and then there is another.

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

/// One partition. The target's must be looked at before the source's, so that all that it holds is in the source.
#[derive(Debug, Clone)]
pub struct Log {
    pub bounds: Result<Bounds, Text>,
    /// The timestamp of its first record.
    pub first_at: Option<Timestamp>,
    /// What lies before this is too old for the period.
    pub read_from: Offset,
    /// That of the group which is to move from the source to the target.
    pub commit: Commit,
}

#[derive(Debug, Clone, Copy)]
pub struct Terms {
    /// Just before the target was looked at.
    pub now: Timestamp,
    pub grace_seconds: f64,
    pub period: Period,
    /// Whether only each key's last value counts. Where that is not known, holes in a log decide.
    pub by_key: Option<bool>,
    /// Whether the target is known to stamp records itself.
    pub restamps: bool,
    /// Whether the logs' commits are to be compared.
    pub cut_over: bool,
}
