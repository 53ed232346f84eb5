//! Counts and checksums of a partition's records, by window of time.

use std::ops::Range;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::log::Period;
use crate::{Offset, Timestamp};

const WINDOW_MILLIS: i64 = 15_000;
/// The limit for all of a topic's partitions together.
const MOST_WINDOWS: usize = 100_000;
const FEWEST_WINDOWS: usize = 16;
/// Any large number that leaves 5 when divided by 8, so that its powers take long to repeat.
const FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

/// Which window a timestamp falls in.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Grid {
    width: i64,
    windows: i64,
    period: Period,
}

impl Grid {
    /// Windows are widened until there are few enough. Slots wrap around, so that wild timestamps add no windows.
    pub fn new(partitions: usize, offsets: u64, span_seconds: f64, period: Period) -> Self {
        let windows = (MOST_WINDOWS / partitions.max(1)).max(FEWEST_WINDOWS) as i64;
        let mut width = WINDOW_MILLIS;
        while offsets > windows as u64 && (span_seconds * 1000.0) as i64 / width > windows {
            width *= 2;
        }
        Self { width, windows, period }
    }

    pub fn slot(&self, at: Option<Timestamp>) -> u32 {
        millis(at).div_euclid(self.width).rem_euclid(self.windows) as u32
    }

    /// The times around this one that are in the same window, and on the same side of the period's ends.
    fn span(&self, at: Option<Timestamp>) -> Range<i64> {
        let at = millis(at);
        let start = at - at.rem_euclid(self.width);
        let edges = [self.period.since.map(Timestamp::millis), self.period.until.map(|until| until.millis() + 1)];
        edges.into_iter().flatten().fold(start..start + self.width, |span, edge| match edge <= at {
            true => span.start.max(edge)..span.end,
            false => span.start..span.end.min(edge),
        })
    }
}

#[inline]
fn millis(at: Option<Timestamp>) -> i64 {
    at.map_or(-1, Timestamp::millis)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Checksum {
    pub count: u64,
    /// A sum and not an XOR, in which a duplicate would cancel out.
    sum: u128,
    order: u64,
}

impl Checksum {
    #[inline]
    fn add(&mut self, hash: u128, mark: u64) {
        self.count += 1;
        self.sum = self.sum.wrapping_add(hash);
        self.order = self.order.wrapping_mul(FACTOR).wrapping_add(mark);
    }

    fn append(&mut self, later: &Self) {
        let shift = FACTOR.wrapping_pow(later.count as u32).wrapping_mul(match later.count >> 32 {
            0 => 1,
            high => FACTOR.wrapping_pow(1 << 16).wrapping_pow(1 << 16).wrapping_pow(high as u32),
        });
        self.count += later.count;
        self.sum = self.sum.wrapping_add(later.sum);
        self.order = self.order.wrapping_mul(shift).wrapping_add(later.order);
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct WindowDigest {
    /// In a window's checksum, `order` also covers the timestamps.
    pub checksum: Checksum,
    /// A sum over the places where this window's records adjoin another window's, so that a move between windows shows.
    pub boundaries: u64,
    pub first: Offset,
    pub last: Offset,
    pub in_period: bool,
}

/// A record at an end of a run of records.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Edge {
    offset: Offset,
    at: Option<Timestamp>,
    mark: u64,
}

/// The checksums for one read of consecutive offsets of a partition.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Digest {
    grid: Grid,
    windows: HashMap<u32, WindowDigest>,
    /// The checksum of all records, whatever their timestamps.
    whole: Checksum,
    in_period: u64,
    first: Option<Edge>,
    last: Edge,
    /// The records since the window last changed: their checksum, their first offset, and the timestamps that would
    /// extend them. This spares a map look-up for each record.
    run: Checksum,
    run_from: Offset,
    run_span: Range<i64>,
}

/// What is kept of a finished digest.
pub(super) struct Summary {
    pub windows: HashMap<u32, WindowDigest>,
    pub whole: Checksum,
    pub in_period: u64,
    pub extent: Option<(Offset, Offset)>,
}

impl Summary {
    pub fn first_in_period(&self) -> Option<Offset> {
        self.windows.values().filter(|window| window.in_period).map(|window| window.first).min()
    }
}

impl Digest {
    pub(super) fn new(grid: Grid) -> Self {
        let (windows, whole, run) = Default::default();
        let last = Edge { offset: Offset::ZERO, at: None, mark: 0 };
        Self { grid, windows, whole, in_period: 0, first: None, last, run, run_from: Offset::ZERO, run_span: 0..0 }
    }

    /// Takes each committed record in order, with a strong hash of its content.
    #[inline]
    pub fn add(&mut self, offset: Offset, at: Option<Timestamp>, hash: u128) {
        let record = Edge { offset, at, mark: hash as u64 ^ (millis(at) as u64).wrapping_mul(FACTOR) };
        if !self.run_span.contains(&millis(at)) {
            self.begin_run(record);
        }
        self.run.add(hash, record.mark);
        self.whole.add(hash, (hash >> 64) as u64);
        self.last = record;
    }

    /// Appends the digest of the next offsets. The result is as if their records had been added one by one.
    pub(super) fn append(&mut self, mut later: Self) {
        let Some(first) = later.first else { return };
        self.end_run();
        later.end_run();
        later.windows.into_iter().for_each(|(slot, window)| self.merge(slot, window));
        self.note_boundary(first);
        self.whole.append(&later.whole);
        self.in_period += later.in_period;
        (self.last, self.run_span) = (later.last, 0..0);
    }

    pub(super) fn finish(mut self) -> Summary {
        self.end_run();
        let extent = self.first.map(|first| (first.offset, self.last.offset));
        Summary { windows: self.windows, whole: self.whole, in_period: self.in_period, extent }
    }

    #[inline(never)]
    fn begin_run(&mut self, record: Edge) {
        self.end_run();
        self.merge(self.grid.slot(record.at), self.window_of(Checksum::default(), record.offset, record));
        self.note_boundary(record);
        (self.run_from, self.run_span) = (record.offset, self.grid.span(record.at));
    }

    fn end_run(&mut self) {
        let run = std::mem::take(&mut self.run);
        if run.count > 0 {
            let window = self.window_of(run, self.run_from, self.last);
            self.in_period += if window.in_period { run.count } else { 0 };
            self.merge(self.grid.slot(self.last.at), window);
        }
    }

    fn window_of(&self, checksum: Checksum, first: Offset, last: Edge) -> WindowDigest {
        WindowDigest { checksum, boundaries: 0, first, last: last.offset, in_period: self.grid.period.holds(last.at) }
    }

    fn merge(&mut self, slot: u32, later: WindowDigest) {
        let append = |window: &mut WindowDigest| {
            window.checksum.append(&later.checksum);
            window.boundaries = window.boundaries.wrapping_add(later.boundaries);
            window.last = later.last;
            window.in_period |= later.in_period;
        };
        self.windows.entry(slot).and_modify(append).or_insert(later);
    }

    /// Notes that `next` follows the last record.
    fn note_boundary(&mut self, next: Edge) {
        let slots = [self.grid.slot(self.last.at), self.grid.slot(next.at)];
        if self.first.is_none() {
            self.first = Some(next);
        } else if slots[0] != slots[1] {
            let boundary = xxh3_64(&(u128::from(self.last.mark) << 64 | u128::from(next.mark)).to_le_bytes());
            for slot in slots {
                self.windows
                    .entry(slot)
                    .and_modify(|window| window.boundaries = window.boundaries.wrapping_add(boundary));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_are_widened_to_stay_within_100_000_but_each_partition_may_have_16() {
        kvouch_testbed::capped(64, || {
            for (partitions, most) in [(1, 100_000), (100, 1000), (50_000, 16)] {
                let width_and_windows = |records: u64| {
                    let grid = Grid::new(partitions, records, 15.0 * records as f64, Period::default());
                    let (mut digest, at) = (Digest::new(grid), |index| Timestamp::from_millis(15_000 * index as i64));
                    (0..records).for_each(|index| digest.add(Offset::new(index), Some(at(index)), index.into()));
                    (grid.width, digest.finish().windows.len() as u64)
                };
                assert_eq!([most, most + 1].map(width_and_windows), [(15_000, most), (30_000, most / 2 + 1)]);
            }
        });
    }
}
