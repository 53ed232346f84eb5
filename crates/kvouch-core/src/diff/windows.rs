//! One partition's windows on both sides, and which of them are to be read again.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use foldhash::HashSet;

use super::digest::{Summary, WindowDigest};
use super::{Side, Sides};
use crate::Offset;

/// Reading across a gap of this many offsets costs less than another request.
const SMALL_GAP: u64 = 2000;

/// A window's first and last offsets, and its records.
#[derive(Debug, Clone, Copy)]
struct Extent {
    first: Offset,
    last: Offset,
    records: u64,
}

#[derive(Debug)]
struct WindowPair {
    /// None for a row that stands for a whole partition.
    slot: Option<u32>,
    extents: Sides<Option<Extent>>,
    equal: bool,
    chosen: bool,
    /// Set for a whole partition whose records are equal, and fall in other windows.
    is_restamped: bool,
}

#[derive(Debug)]
pub(super) struct WindowPairs(Vec<WindowPair>);

impl WindowPairs {
    /// Chooses the unequal windows in the period, and those in which a group's commits could disagree.
    pub fn compare(sides: Sides<Summary>, commits: Option<Sides<Offset>>) -> Self {
        let Sides { source, mut target } = sides;
        // Equal checksums of the whole partition prove the copy, even if the target has other timestamps.
        // Where only a few windows differ, though, the mirror keeps timestamps, and a duplicate may hide a lost record.
        let differs = |(slot, window): &(&u32, &WindowDigest)| {
            target.windows.get(*slot).is_none_or(|other| other.checksum != window.checksum)
        };
        let unequal = source.windows.iter().filter(differs).count();
        let most_differ = unequal * 2 > source.windows.len();
        if source.whole == target.whole && commits.is_none() && (unequal == 0 || most_differ) {
            let extent =
                |side: &Summary| side.extent.map(|(first, last)| Extent { first, last, records: side.whole.count });
            let extents = Sides { source: extent(&source), target: extent(&target) };
            let is_restamped = unequal > 0;
            return Self(vec![WindowPair { slot: None, extents, equal: true, chosen: false, is_restamped }]);
        }
        let row = |slot: u32, source: Option<WindowDigest>, target: Option<WindowDigest>| {
            let both = source.zip(target);
            let equal =
                both.is_some_and(|(one, other)| (one.checksum, one.boundaries) == (other.checksum, other.boundaries));
            let at_cut_over = both.zip(commits).is_some_and(|((source, target), commits)| {
                let all_read = source.last < commits.source && target.last < commits.target;
                let none_read = source.first >= commits.source && target.first >= commits.target;
                !all_read && !none_read
            });
            let in_period = source.iter().chain(&target).any(|window| window.in_period);
            let extent = |window: WindowDigest| Extent {
                first: window.first,
                last: window.last,
                records: window.checksum.count,
            };
            let extents = Sides { source: source.map(extent), target: target.map(extent) };
            WindowPair {
                slot: Some(slot),
                extents,
                equal,
                is_restamped: false,
                chosen: at_cut_over || (!equal && (in_period || commits.is_some())),
            }
        };
        let mut rows: Vec<WindowPair> = source
            .windows
            .into_iter()
            .map(|(slot, window)| row(slot, Some(window), target.windows.remove(&slot)))
            .collect();
        rows.extend(target.windows.into_iter().map(|(slot, window)| row(slot, None, Some(window))));
        Self(rows)
    }

    pub fn all_equal(&self) -> bool {
        self.0.iter().all(|row| row.equal && !row.chosen)
    }

    pub fn is_restamped(&self) -> bool {
        self.0.iter().any(|row| row.is_restamped)
    }

    pub fn all_chosen(&self) -> bool {
        self.0.iter().all(|row| row.chosen || row.extents.source.is_none())
    }

    /// Chooses the unequal windows outside the period too. Returns whether any were added.
    pub fn choose_unequal(&mut self) -> bool {
        self.choose(|row| !row.equal)
    }

    /// Chooses the unequal windows with a source record after this offset, since a backfill lies there under old timestamps.
    pub fn choose_unequal_after(&mut self, offset: Offset) {
        self.choose(|row| !row.equal && row.extents.source.is_some_and(|extent| extent.last > offset));
    }

    /// Chooses the windows that overlap these offsets of the source. Returns whether any were added.
    pub fn choose_around(&mut self, source: &RangeInclusive<Offset>) -> bool {
        let overlaps = |extent: Extent| extent.first <= *source.end() && extent.last >= *source.start();
        self.choose(|row| row.slot.is_some() && row.extents.source.is_some_and(overlaps))
    }

    pub fn slots(&self) -> Arc<HashSet<u32>> {
        Arc::new(self.0.iter().filter(|row| row.chosen).filter_map(|row| row.slot).collect())
    }

    pub fn chosen_offsets(&self, side: Side) -> Vec<Range<Offset>> {
        joined(self.chosen(side).map(|extent| extent.first..extent.last.plus(1)).collect())
    }

    pub fn chosen_records(&self, side: Side) -> u64 {
        self.chosen(side).map(|extent| extent.records).sum()
    }

    pub fn proven_records(&self) -> u64 {
        self.proven().map(|extents| extents.source.records).sum()
    }

    /// The first and the last record of each equal window, which are known to be copies of each other.
    pub fn anchors(&self) -> impl Iterator<Item = Sides<Offset>> {
        self.proven().flat_map(|extents| {
            let last = (extents.source.records > 1).then(|| Sides::from_fn(|side| extents[side].last));
            [Sides::from_fn(|side| extents[side].first)].into_iter().chain(last)
        })
    }

    fn proven(&self) -> impl Iterator<Item = Sides<Extent>> {
        let rows = self.0.iter().filter(|row| row.equal && !row.chosen);
        rows.filter_map(|row| Some(Sides { source: row.extents.source?, target: row.extents.target? }))
    }

    fn chosen(&self, side: Side) -> impl Iterator<Item = Extent> {
        self.0.iter().filter(|row| row.chosen).filter_map(move |row| row.extents[side])
    }

    fn choose(&mut self, wanted: impl Fn(&WindowPair) -> bool) -> bool {
        let mut more = false;
        for row in self.0.iter_mut().filter(|row| !row.chosen && wanted(row)) {
            (row.chosen, more) = (true, true);
        }
        more
    }
}

/// Sorts ranges, and merges those that are so close that one read should cover both.
pub(super) fn joined(ranges: Vec<Range<Offset>>) -> Vec<Range<Offset>> {
    crate::offset::joined_across(ranges, SMALL_GAP)
}
