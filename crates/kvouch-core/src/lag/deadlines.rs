//! The deadlines that a partition's records carry, in bounded space.

use std::collections::VecDeque;

use crate::{Offset, Timestamp};

/// The limit for all partitions together.
const MOST_RUNS: usize = 1_000_000;
const FEWEST_RUNS_A_PARTITION: usize = 64;

/// When one record is due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Due {
    Own(Timestamp),
    /// The record lacks the field, and has this deadline from the SLA, if there is one.
    Absent(Option<Timestamp>),
    /// The field holds no instant, or the SLA would count from an impossible timestamp.
    Unreadable,
}

/// Neighbouring records that are judged as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct DeadlineRun {
    pub from: Offset,
    pub to: Offset,
    pub records: u32,
    /// How many of the records carry no readable deadline.
    pub fallbacks: u32,
    /// The records' earliest deadline. None if they carry none, and there is no SLA to fall back on.
    pub due: Option<Timestamp>,
}

impl DeadlineRun {
    fn absorb(&mut self, next: &Self) {
        self.to = next.to;
        self.records = self.records.saturating_add(next.records);
        self.fallbacks = self.fallbacks.saturating_add(next.fallbacks);
        self.due = self.due.into_iter().chain(next.due).min();
    }
}

#[derive(Debug, Clone)]
pub struct RecordDeadlines {
    runs: VecDeque<DeadlineRun>,
    from: Offset,
    until: Offset,
    last_unreadable: Option<Offset>,
    /// Whether any record that was read had a deadline of its own.
    pub(super) has_shown_field: bool,
}

impl RecordDeadlines {
    pub fn most_runs_each(partitions: usize) -> usize {
        (MOST_RUNS / partitions.max(1)).max(FEWEST_RUNS_A_PARTITION)
    }

    pub fn starting_at(offset: Offset) -> Self {
        Self { runs: VecDeque::new(), from: offset, until: offset, last_unreadable: None, has_shown_field: false }
    }

    /// The offsets whose records have all been read.
    pub fn covered(&self) -> std::ops::Range<Offset> {
        self.from..self.until
    }

    /// Adds the next record. Past `most_runs`, neighbours merge and keep the earlier deadline, which can only make
    /// the forecast more cautious.
    pub fn push(&mut self, offset: Offset, due: Due, most_runs: usize) {
        self.last_unreadable = if due == Due::Unreadable { Some(offset) } else { self.last_unreadable };
        self.has_shown_field |= matches!(due, Due::Own(_));
        let (due, fell_back) = match due {
            Due::Own(at) => (Some(at), false),
            Due::Absent(at) => (at, true),
            Due::Unreadable => (None, true),
        };
        let run = DeadlineRun { from: offset, to: offset, records: 1, fallbacks: fell_back.into(), due };
        let finest = self.runs.len() < most_runs / 2;
        match self.runs.back_mut() {
            Some(last) if !finest && last.due == due && (last.fallbacks > 0) == fell_back => last.absorb(&run),
            _ => self.runs.push_back(run),
        }
        self.until = offset.plus(1);
        if self.runs.len() > most_runs {
            self.coarsen(most_runs);
        }
    }

    /// Extends the covered range to `offset`, over markers, aborted records and compacted offsets.
    pub fn read_until(&mut self, offset: Offset) {
        self.until = self.until.max(offset);
    }

    pub fn forget_below(&mut self, offset: Offset) {
        self.runs.drain(..self.runs.partition_point(|run| run.to < offset));
        self.from = self.from.max(offset);
        self.until = self.until.max(offset);
    }

    /// The last record from `position` on whose deadline can't be read.
    pub(super) fn unreadable_from(&self, position: Offset) -> Option<Offset> {
        self.last_unreadable.filter(|offset| *offset >= position)
    }

    pub(super) fn runs(&self, position: Offset, end: Offset) -> impl Iterator<Item = DeadlineRun> {
        let waiting = self.runs.range(self.runs.partition_point(|run| run.to < position)..);
        waiting.take_while(move |run| run.from < end).map(move |run| {
            let from = run.from.max(position);
            let most = u32::try_from(run.to.past(from) + 1).unwrap_or(u32::MAX);
            DeadlineRun { from, records: run.records.min(most), fallbacks: run.fallbacks.min(most), ..*run }
        })
    }

    /// Merges only small neighbours, so that runs stay similar in size however often this is called.
    fn coarsen(&mut self, most_runs: usize) {
        let records: u64 = self.runs.iter().map(|run| u64::from(run.records)).sum();
        let largest = (4 * records).div_ceil(most_runs as u64);
        for run in std::mem::take(&mut self.runs) {
            match self.runs.back_mut() {
                Some(last) if u64::from(last.records) + u64::from(run.records) <= largest => last.absorb(&run),
                _ => self.runs.push_back(run),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn merging_keeps_the_count_and_never_makes_a_deadline_later(seconds in prop::collection::vec(0i64..50, 1..600)) {
            let due = |offset: u64| Some(Timestamp::from_millis(seconds[offset as usize] * 1000));
            let end = seconds.len() as u64;
            let mut deadlines = RecordDeadlines::starting_at(Offset::ZERO);
            (0..end).for_each(|offset| deadlines.push(Offset::new(offset), due(offset).map_or(Due::Unreadable, Due::Own), 32));
            let runs: Vec<_> = deadlines.runs(Offset::ZERO, Offset::new(end)).collect();
            prop_assert!(runs.len() <= 32);
            prop_assert_eq!(runs.iter().map(|run| u64::from(run.records)).sum::<u64>(), end);
            for run in runs {
                prop_assert_eq!(run.due, (run.from.get()..=run.to.get()).filter_map(due).min());
            }
        }
    }

    #[test]
    fn a_million_deadlines_are_kept_and_at_least_64_a_partition() {
        kvouch_testbed::capped(128, || {
            for (partitions, most) in [(1, 1_000_000), (1000, 1000), (20_000, 64)] {
                let (mut deadlines, room) =
                    (RecordDeadlines::starting_at(Offset::ZERO), RecordDeadlines::most_runs_each(partitions));
                let due = |offset: u64| Some(Timestamp::from_millis(2_000_000 - offset as i64));
                (0..most).for_each(|offset| {
                    deadlines.push(Offset::new(offset), due(offset).map_or(Due::Unreadable, Due::Own), room)
                });
                assert_eq!(deadlines.runs.len() as u64, most);
                deadlines.push(Offset::new(most), due(most).map_or(Due::Unreadable, Due::Own), room);
                assert!(
                    deadlines.runs.len() as u64 <= most / 2
                        && deadlines.runs.iter().all(|run| run.due == due(run.to.get()))
                );
                assert_eq!(deadlines.runs.iter().map(|run| u64::from(run.records)).sum::<u64>(), most + 1);
            }
        });
    }
}
