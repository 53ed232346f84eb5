//! Picks the records that a round is to join out of those that are read.

use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::Side;
use super::digest::Grid;
use super::ledger::Ledger;
use super::replays::Replayed;
use crate::log::Period;
use crate::spill::Sorter;
use crate::{Offset, Timestamp};

const FILTER_BITS: u64 = 1 << 24;
/// A collector passes its entries to the shared sorter in batches of this size, so that it seldom takes the lock.
const LOT: usize = 1024;

/// Hashes of a record.
#[derive(Debug, Clone, Copy)]
pub struct Prints {
    /// Says which records may be copies of each other: a hash of the key if last values are compared, else of the event
    /// id, else of the content.
    pub identity: u64,
    pub content: u64,
    pub tombstone: bool,
    /// For a record that a recovery has replayed: a hash of the recovery run and the record's origin.
    pub replay: Option<u64>,
}

/// What a record is to the join.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Class {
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
pub(super) struct Entry {
    #[serde(with = "postcard::fixint::le")]
    pub identity: u64,
    #[serde(with = "postcard::fixint::le")]
    pub content: u64,
    /// The partition and the timestamp, if the mirror preserves them. They tell records with equal content apart.
    pub lane: u32,
    pub stamp: Option<Timestamp>,
    pub partition: u32,
    pub offset: Offset,
    pub at: Option<Timestamp>,
    pub bytes: u32,
    /// The number of offsets without a record just before this one, so that findings can merge across them.
    pub gap: u16,
    pub class: Class,
    pub tombstone: bool,
}

/// What the mirror is assumed to preserve, apart from the content.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Kept {
    pub partitions: bool,
    pub timestamps: bool,
}

/// A Bloom filter of identities: it may seem to hold some that were never inserted.
#[derive(Debug, Default)]
pub(super) struct Filter(Vec<u64>);

impl Filter {
    pub fn insert(&mut self, identity: u64) {
        self.0.resize(FILTER_BITS as usize / 64, 0);
        self.0[(identity % FILTER_BITS / 64) as usize] |= 1 << (identity % 64);
    }

    fn may_hold(&self, identity: u64) -> bool {
        self.0.get((identity % FILTER_BITS / 64) as usize).is_some_and(|word| word & 1 << (identity % 64) != 0)
    }
}

/// Which of a partition's records a round joins, and where their entries go.
#[derive(Clone)]
pub(super) struct Sieve {
    pub side: Side,
    pub partition: u32,
    pub kept: Kept,
    pub period: Period,
    /// The windows that the survey has chosen. None if records are taken from all windows.
    pub windows: Option<(Grid, Arc<HashSet<u32>>)>,
    pub ledger: Option<Arc<Ledger>>,
    /// The identities of the target's records whose source is sought.
    pub sought: Option<Arc<Filter>>,
    pub undecided: bool,
    pub sink: Arc<Mutex<Sorter<Entry>>>,
    /// Where replayed records go. None if last values are compared, since a stale value is stale whoever wrote it.
    pub replays: Option<Arc<Mutex<Sorter<Replayed>>>>,
}

/// Collects the entries for one read of consecutive offsets of a partition.
pub struct Collector {
    pub(super) sieve: Sieve,
    /// The number of committed records taken, and how many of those are in the period.
    pub(super) taken: u64,
    pub(super) in_period: u64,
    previous: Option<Offset>,
    lot: Vec<Entry>,
}

impl Collector {
    pub(super) fn new(sieve: Sieve) -> Self {
        Self { sieve, taken: 0, in_period: 0, previous: None, lot: Vec::new() }
    }

    /// Takes each record in order. `hashes` is called only for records that may be joined, since hashing is costly.
    #[inline]
    pub fn add(
        &mut self,
        offset: Offset,
        at: Option<Timestamp>,
        bytes: usize,
        aborted: bool,
        prints: impl FnOnce() -> Prints,
    ) {
        let sieve = &self.sieve;
        let class = match (aborted, sieve.undecided) {
            (true, _) if sieve.side == Side::Target => return,
            (true, _) => Class::Aborted,
            (false, true) => Class::Undecided,
            (false, false) => Class::Committed,
        };
        let gap = self.previous.and_then(|previous| u16::try_from(offset.past(previous.plus(1))).ok()).unwrap_or(0);
        self.previous = if aborted { self.previous } else { Some(offset) };
        let (class, open) = sieve.ledger.as_ref().map_or((class, true), |ledger| ledger.class_of(offset, class));
        let in_window = |(grid, slots): &(Grid, Arc<HashSet<u32>>)| sieve.undecided || slots.contains(&grid.slot(at));
        let chosen = open && sieve.windows.as_ref().is_none_or(in_window);
        if !chosen && sieve.sought.is_none() {
            return;
        }
        let Prints { identity, content, tombstone, replay } = prints();
        if !chosen && !sieve.sought.as_ref().is_some_and(|sought| sought.may_hold(identity)) {
            return;
        }
        let class = if class == Class::Committed && !chosen { Class::Settled } else { class };
        self.taken += u64::from(class == Class::Committed);
        self.in_period += u64::from(class == Class::Committed && sieve.period.holds(at));
        let entry = Entry {
            identity,
            content,
            lane: if sieve.kept.partitions { sieve.partition } else { 0 },
            stamp: at.filter(|_| sieve.kept.timestamps),
            partition: sieve.partition,
            offset,
            at,
            bytes: u32::try_from(bytes).unwrap_or(u32::MAX),
            gap,
            class,
            tombstone,
        };
        if let Some((replay, sink)) = replay.zip(sieve.replays.as_ref()) {
            return sink.lock().unwrap_or_else(PoisonError::into_inner).push(Replayed {
                replay,
                side: sieve.side,
                entry,
            });
        }
        self.lot.push(entry);
        if self.lot.len() >= LOT {
            self.hand_over();
        }
    }

    /// Passes the buffered entries on, and frees the buffer. Call it when no record will come for a while.
    pub fn rest(&mut self) {
        self.hand_over();
        self.lot = Vec::new();
    }

    fn hand_over(&mut self) {
        let mut sink = self.sieve.sink.lock().unwrap_or_else(PoisonError::into_inner);
        self.lot.drain(..).for_each(|entry| sink.push(entry));
    }
}
