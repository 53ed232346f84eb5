//! Reduces a partition's records to offset runs, so that an audit's memory does not grow with the number of records.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::{AuditParams, Sums};
use crate::finding::Kind;
use crate::log::Period;
use crate::{Offset, Timestamp};

/// The transactional state of a record in the log. Stored by position: add new states at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecordState {
    Committed,
    Aborted,
    /// Past the last stable offset, so it may yet be aborted.
    Undecided,
    /// Committed, and written by a recovery's replay, which sends no receipts.
    Replayed,
}

impl RecordState {
    #[inline]
    pub fn of(is_aborted: bool, is_replayed: bool) -> Self {
        match (is_aborted, is_replayed) {
            (true, _) => Self::Aborted,
            (_, true) => Self::Replayed,
            _ => Self::Committed,
        }
    }

    pub(super) fn is_committed(self) -> bool {
        matches!(self, Self::Committed | Self::Replayed)
    }
}

/// The leader and the producer that wrote a record.
#[derive(Debug, Clone, Copy, Default)]
pub struct Writer {
    pub leader_epoch: i32,
    /// Negative unless the producer is idempotent.
    pub producer_id: i64,
}

/// Neighbouring records that the rules can't tell apart: they share their state, time window, leader epoch and claims.
/// Messages to users call this a stretch of the log.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct OffsetRun {
    /// From the first record to just past the last. Markers and compacted offsets may lie between.
    pub offsets: Range<Offset>,
    pub records: u64,
    pub state: RecordState,
    /// The start of the records' time window; none outside the period.
    pub window: Option<i64>,
    /// The least and the greatest timestamp.
    pub stamped: (i64, i64),
    /// The epoch of the leader that appended the records.
    pub epoch: i32,
    /// Negative unless one idempotent producer wrote all the records.
    pub producer_id: i64,
    pub sums: Sums,
    pub history: RunHistory,
}

/// What earlier rounds of a continuous audit have found out about an offset run.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct RunHistory {
    /// How often the group has received the run, counted up to 2.
    pub times: u8,
    /// Whether a receipt for the run is still expected.
    pub is_owed: bool,
    /// The run's latest finding, since when it has had that, and whether it has been announced.
    pub kind: Option<Kind>,
    pub since: Option<i64>,
    pub is_announced: bool,
    /// Whether the group is not known to have reached the run.
    pub is_ahead: bool,
    /// Whether other records may lie between this run and the previous one held, so that their findings must not merge.
    pub follows_gap: bool,
    /// Whether the run was found skipped, and the group has not rewound since. The skip is then not announced again
    /// after a time as `unknown`.
    pub was_skipped: bool,
}

/// A limit on the offset runs that several builders may make together.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RunBudget {
    #[serde(skip)]
    made: Arc<AtomicUsize>,
    most: usize,
}

impl RunBudget {
    pub fn of(most: usize) -> Self {
        Self { made: Arc::default(), most }
    }

    /// The fraction of the budget that is used. Above 1, runs have been dropped.
    pub fn used(&self) -> f64 {
        self.made.load(Relaxed) as f64 / self.most as f64
    }
}

/// Builds the offset runs for one read of consecutive offsets of a partition.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunBuilder {
    /// The offsets at which a new run must begin, in order.
    cuts: Arc<[Offset]>,
    window_millis: i64,
    period: Period,
    pub(super) undecided: bool,
    pub(super) with_content: bool,
    pub(super) budget: RunBudget,
    pub(super) offset_runs: Vec<OffsetRun>,
    /// The number of runs made, including those dropped for lack of budget.
    pub(super) made: usize,
    /// The last run may be extended with records below this offset, and with timestamps in this range.
    room: (Offset, Range<i64>),
}

impl RunBuilder {
    pub(super) fn new(cuts: Arc<[Offset]>, params: &AuditParams, budget: RunBudget) -> Self {
        let (window_millis, period, room) = (params.window_millis, params.period, (Offset::ZERO, 0..0));
        Self {
            cuts,
            window_millis,
            period,
            undecided: false,
            with_content: false,
            budget,
            offset_runs: Vec::new(),
            made: 0,
            room,
        }
    }

    /// Takes each record in order. The timestamp is the raw one, however implausible, since that is what clients hash.
    #[inline]
    pub fn add(
        &mut self,
        offset: Offset,
        wire_timestamp: i64,
        writer: Writer,
        state: RecordState,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) {
        let sums = Sums::of(offset, wire_timestamp.max(-1), key.map(<[u8]>::len), value, self.with_content);
        self.add_summed(offset, wire_timestamp, writer, state, sums);
    }

    #[inline]
    pub(super) fn add_summed(
        &mut self,
        offset: Offset,
        wire_timestamp: i64,
        writer: Writer,
        state: RecordState,
        sums: Sums,
    ) {
        let Writer { leader_epoch: epoch, producer_id } = writer;
        let at = Timestamp::from_wire(wire_timestamp);
        let millis = at.map_or(-1, Timestamp::millis);
        let state = if self.undecided && state != RecordState::Aborted { RecordState::Undecided } else { state };
        let has_room = offset < self.room.0 && self.room.1.contains(&millis);
        match self.offset_runs.last_mut().filter(|last| has_room && (last.state, last.epoch) == (state, epoch)) {
            Some(last) => {
                (last.offsets.end, last.records) = (offset.plus(1), last.records + 1);
                last.stamped = (last.stamped.0.min(millis), last.stamped.1.max(millis));
                last.producer_id = if last.producer_id == producer_id { producer_id } else { -1 };
                last.sums.add(sums);
            }
            None => {
                let window = self.period.holds(at).then(|| window_of(millis, self.window_millis));
                let (offsets, stamped) = (offset..offset.plus(1), (millis, millis));
                self.begin(OffsetRun {
                    offsets,
                    records: 1,
                    state,
                    window,
                    stamped,
                    epoch,
                    producer_id,
                    sums,
                    history: RunHistory::default(),
                });
            }
        }
    }

    #[inline(never)]
    fn begin(&mut self, run: OffsetRun) {
        let cut = self.cuts.get(self.cuts.partition_point(|cut| *cut <= run.offsets.start));
        let since = self.period.since.map_or(i64::MIN, Timestamp::millis);
        let end = self.period.until.map_or(i64::MAX, |until| until.millis() + 1);
        let plausible = Timestamp::FIRST_PLAUSIBLE.millis()..Timestamp::LAST.millis();
        let times = match run.window {
            _ if run.stamped.0 < plausible.start => i64::MIN..plausible.start,
            _ if run.stamped.0 >= plausible.end => plausible.end..i64::MAX,
            Some(start) => since.max(start)..end.min(start + self.window_millis),
            None if run.stamped.0 < since => plausible.start..since,
            None => end..plausible.end,
        };
        self.room = (cut.copied().unwrap_or(Offset::new(u64::MAX)), times);
        self.made += 1;
        // Past the limit the audit or the round fails, so what is dropped here is never missed.
        if self.budget.made.fetch_add(1, Relaxed) < self.budget.most {
            self.offset_runs.push(run);
        }
    }
}

/// The start of a timestamp's window. A record without a plausible timestamp is in the window that starts at 0.
pub(super) fn window_of(millis: i64, width: i64) -> i64 {
    if Timestamp::from_millis(millis).is_plausible() { millis / width * width } else { 0 }
}
