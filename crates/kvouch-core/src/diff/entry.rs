//! A record as the join sees it: its hashes and its place, without its payload.

use serde::{Deserialize, Serialize};

use super::{HeaderSketch, Side};
use crate::{Offset, Timestamp};

const FILTER_BITS: u64 = 1 << 24;

/// What a record is to the join.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum EntryClass {
    Committed,
    /// Past the last stable offset, so it may yet be aborted.
    Undecided,
    Aborted,
    /// Known to be copied. The join needs it only to tell a duplicate from an unexpected record.
    Settled,
    /// Reported as missing by an earlier comparison.
    GivenUp,
    /// Copied while undecided, and undecided still.
    CopiedUndecided,
    /// Copied while undecided, and aborted since.
    CopiedAborted,
    /// Written to the target by a replay, and not by the mirror.
    Replayed,
}

/// A record, reduced to what the join needs. Entries sort so that a record and its copies come together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct JoinEntry {
    #[serde(with = "postcard::fixint::le")]
    pub identity: u64,
    #[serde(with = "postcard::fixint::le")]
    pub content: u64,
    /// The partition and the timestamp, if the mirror preserves them. They tell records with equal content apart.
    pub kept_partition: u32,
    pub kept_timestamp: Option<Timestamp>,
    pub partition: u32,
    pub offset: Offset,
    pub at: Option<Timestamp>,
    pub bytes: u32,
    /// The number of offsets without a record just before this one, so that findings can merge across them.
    pub gap: u16,
    pub class: EntryClass,
    pub tombstone: bool,
    /// A hash of the key, or 0 for a record without one.
    pub key: u64,
    pub headers: HeaderSketch,
}

/// A record with a replay's headers. The records of one run and origin sort together, the source's first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Replayed {
    pub replay: u64,
    pub side: Side,
    pub entry: JoinEntry,
}

/// What the mirror is assumed to preserve, apart from the content.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Preserved {
    pub partitions: bool,
    pub timestamps: bool,
}

/// A Bloom filter of identities: it may seem to hold some that were never inserted.
#[derive(Debug, Default)]
pub(super) struct IdentityFilter(Vec<u64>);

impl IdentityFilter {
    pub fn insert(&mut self, identity: u64) {
        self.0.resize(FILTER_BITS as usize / 64, 0);
        self.0[(identity % FILTER_BITS / 64) as usize] |= 1 << (identity % 64);
    }

    pub fn may_hold(&self, identity: u64) -> bool {
        self.0.get((identity % FILTER_BITS / 64) as usize).is_some_and(|word| word & 1 << (identity % 64) != 0)
    }
}
