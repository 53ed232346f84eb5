//! A topic's logs, and the producers that write them.

use kvouch_core::Text;

use crate::time::{MINUTE, Millis, Window};

/// A transactional producer aborts one transaction in so many.
const ABORT_EVERY: usize = 7;
const BACKFILL_AGE: Millis = 30 * MINUTE;

/// Records that were written together. Markers and aborted records take offsets, and are in no batch.
pub struct Batch {
    pub start: u64,
    pub end: u64,
    pub at: Millis,
    /// The records' timestamp. A backfill keeps the time of the original events.
    pub stamped: Millis,
}

#[derive(Default)]
pub struct Log {
    batches: Vec<Batch>,
    pub end: u64,
    /// The first offset of the transaction that is open.
    pub open_from: Option<u64>,
    pub is_offline: bool,
    transactions: usize,
}

impl Log {
    pub fn last_stable(&self) -> u64 {
        self.open_from.unwrap_or(self.end)
    }

    /// The batches that have records at or after `offset`.
    pub fn after(&self, offset: u64) -> &[Batch] {
        &self.batches[self.batches.partition_point(|batch| batch.end <= offset)..]
    }

    /// What the broker's time index answers.
    pub fn first_since(&self, at: Millis) -> Option<&Batch> {
        self.batches[self.batches.partition_point(|batch| batch.at < at)..].iter().find(|batch| batch.stamped >= at)
    }

    fn append(&mut self, records: u64, at: Millis, stamped: Millis) {
        self.batches.push(Batch { start: self.end, end: self.end + records, at, stamped });
        self.end += records;
    }

    fn transact(&mut self, records: u64, at: Millis, stays_open: bool) {
        self.transactions += 1;
        let start = self.end;
        self.append(records, at, at);
        if stays_open {
            self.open_from.get_or_insert(start);
            return;
        }
        if self.open_from.take().is_none() && self.transactions.is_multiple_of(ABORT_EVERY) {
            self.batches.pop();
        }
        self.end += 1;
    }
}

#[derive(Default)]
pub struct Topic {
    pub name: Text,
    pub logs: Vec<Log>,
    /// For each partition.
    pub records_a_step: u64,
    pub is_transactional: bool,
    pub gains_partition_at: Option<Millis>,
    /// Only a topic without transactions has one.
    pub backfill: Window,
    /// These two befall the first partition.
    pub open_transaction: Window,
    pub offline: Window,
}

impl Topic {
    pub fn step(&mut self, now: Millis) {
        if self.gains_partition_at.take_if(|at| *at <= now).is_some() {
            self.logs.push(Log::default());
        }
        self.logs[0].is_offline = self.offline.contains(&now);
        for (partition, log) in self.logs.iter_mut().enumerate().filter(|(_, log)| !log.is_offline) {
            if self.is_transactional {
                log.transact(self.records_a_step, now, partition == 0 && self.open_transaction.contains(&now));
            } else {
                log.append(
                    self.records_a_step,
                    now,
                    if self.backfill.contains(&now) { now - BACKFILL_AGE } else { now },
                );
            }
        }
    }
}
