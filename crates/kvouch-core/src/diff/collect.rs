//! Picks the records that a round is to join out of those that are read.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;

use super::digest::Grid;
use super::entry::{EntryClass, IdentityFilter, JoinEntry, Preserved, Replayed};
use super::progress::SourceProgress;
use super::{HeaderSketch, Side};
use crate::log::Period;
use crate::spill::Sorter;
use crate::{Offset, Timestamp};

/// A collector passes its entries to the shared sorter in batches of this size, so that it seldom takes the lock.
const BATCH: usize = 1024;

/// Hashes of a record.
#[derive(Debug, Clone, Copy, Default)]
pub struct RecordHashes {
    /// Says which records may be copies of each other: a hash of the key if last values are compared, else of the event
    /// id, else of the content.
    pub identity: u64,
    pub content: u64,
    pub tombstone: bool,
    /// A hash of the key, or 0 for a record without one.
    pub key: u64,
    pub headers: HeaderSketch,
    /// For a record that a recovery has replayed: a hash of the recovery run and the record's origin.
    pub replay: Option<u64>,
}

/// Which of a partition's records a round joins, and where their entries go.
#[derive(Clone)]
pub(super) struct Selector {
    pub side: Side,
    pub partition: u32,
    pub preserved: Preserved,
    pub period: Period,
    /// The windows that the survey has chosen. None if records are taken from all windows.
    pub windows: Option<(Grid, Arc<HashSet<u32>>)>,
    pub progress: Option<Arc<SourceProgress>>,
    /// The identities of the target's records whose source is sought.
    pub sought: Option<Arc<IdentityFilter>>,
    pub undecided: bool,
    pub sink: Arc<Mutex<Sorter<JoinEntry>>>,
    /// Where replayed records go. None if last values are compared, since a stale value is stale whoever wrote it.
    pub replays: Option<Arc<Mutex<Sorter<Replayed>>>>,
}

/// Collects the entries for one read of consecutive offsets of a partition.
pub struct Collector {
    pub(super) selector: Selector,
    /// The number of committed records taken, and how many of those are in the period.
    pub(super) taken: u64,
    pub(super) in_period: u64,
    pub(super) first_in_period: Option<Offset>,
    previous: Option<Offset>,
    batch: Vec<JoinEntry>,
}

impl Collector {
    pub(super) fn new(selector: Selector) -> Self {
        Self { selector, taken: 0, in_period: 0, first_in_period: None, previous: None, batch: Vec::new() }
    }

    /// Takes each record in order. `hashes` is called only for records that may be joined, since hashing is costly.
    #[inline]
    pub fn add(
        &mut self,
        offset: Offset,
        at: Option<Timestamp>,
        bytes: usize,
        aborted: bool,
        hashes: impl FnOnce() -> RecordHashes,
    ) {
        let selector = &self.selector;
        let class = match (aborted, selector.undecided) {
            (true, _) if selector.side == Side::Target => return,
            (true, _) => EntryClass::Aborted,
            (false, true) => EntryClass::Undecided,
            (false, false) => EntryClass::Committed,
        };
        let gap = self.previous.and_then(|previous| u16::try_from(offset.past(previous.plus(1))).ok()).unwrap_or(0);
        self.previous = if aborted { self.previous } else { Some(offset) };
        let (class, open) =
            selector.progress.as_ref().map_or((class, true), |progress| progress.class_of(offset, class));
        let in_window =
            |(grid, slots): &(Grid, Arc<HashSet<u32>>)| selector.undecided || slots.contains(&grid.slot(at));
        let chosen = open && selector.windows.as_ref().is_none_or(in_window);
        if !chosen && selector.sought.is_none() {
            return;
        }
        let RecordHashes { identity, content, tombstone, key, headers, replay } = hashes();
        if !chosen && !selector.sought.as_ref().is_some_and(|sought| sought.may_hold(identity)) {
            return;
        }
        let class = if class == EntryClass::Committed && !chosen { EntryClass::Settled } else { class };
        self.taken += u64::from(class == EntryClass::Committed);
        if class == EntryClass::Committed && selector.period.holds(at) {
            self.in_period += 1;
            self.first_in_period.get_or_insert(offset);
        }
        let entry = JoinEntry {
            identity,
            content,
            kept_partition: if selector.preserved.partitions { selector.partition } else { 0 },
            kept_timestamp: at.filter(|_| selector.preserved.timestamps),
            partition: selector.partition,
            offset,
            at,
            bytes: u32::try_from(bytes).unwrap_or(u32::MAX),
            gap,
            class,
            tombstone,
            key,
            headers,
        };
        if let Some((replay, sink)) = replay.zip(selector.replays.as_ref()) {
            return sink.lock().push(Replayed { replay, side: selector.side, entry });
        }
        self.batch.push(entry);
        if self.batch.len() >= BATCH {
            self.hand_over();
        }
    }

    /// Passes the buffered entries on, and frees the buffer. Call it when no record will come for a while.
    pub fn rest(&mut self) {
        self.hand_over();
        self.batch = Vec::new();
    }

    fn hand_over(&mut self) {
        let mut sink = self.selector.sink.lock();
        self.batch.drain(..).for_each(|entry| sink.push(entry));
    }
}
