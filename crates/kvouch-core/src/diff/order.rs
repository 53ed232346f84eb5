//! Finds the fewest records that must be set aside for the rest to be in order.
//!
//! Order is owed only among records that share a partition in the source and in the target.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::Offset;

/// With more runs than this, the older half is decided, to bound memory. Disorder is still found then, though more
/// records than necessary may be named.
const MOST_RUNS: usize = 1 << 17;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Pair {
    /// The partition in the source and in the target. `gaps` has the same order.
    pub partitions: (u32, u32),
    pub source: Offset,
    pub target: Offset,
    pub gaps: (u16, u16),
    pub in_period: bool,
}

/// Records that follow each other on both sides.
#[derive(Debug, Clone, Copy)]
pub(super) struct PairRun {
    pub first: Pair,
    pub last: Pair,
    pub records: u64,
}

impl PairRun {
    fn goes_on_with(&self, pair: &Pair) -> bool {
        pair.source == self.last.source.plus(1 + u64::from(pair.gaps.0))
            && pair.target == self.last.target.plus(1 + u64::from(pair.gaps.1))
            && pair.in_period == self.last.in_period
    }
}

/// Takes sorted pairs, and calls `displaced` for each run out of order, with the source's offsets that it has crossed.
pub(super) fn check(pairs: impl Iterator<Item = Pair>, mut displaced: impl FnMut(&PairRun, RangeInclusive<Offset>)) {
    let mut runs: Vec<PairRun> = Vec::new();
    // The last of the target's offsets that has been decided to be in order.
    let mut floor = None;
    for pair in pairs {
        if runs.last().is_some_and(|run| run.last.partitions != pair.partitions) {
            decide(&mut runs, usize::MAX, floor.take(), &mut displaced);
        }
        match runs.last_mut() {
            Some(run) if run.goes_on_with(&pair) => (run.last, run.records) = (pair, run.records + 1),
            _ => runs.push(PairRun { first: pair, last: pair, records: 1 }),
        }
        if runs.len() > MOST_RUNS {
            floor = decide(&mut runs, MOST_RUNS / 2, floor, &mut displaced);
        }
    }
    decide(&mut runs, usize::MAX, floor, &mut displaced);
}

/// Removes the first `count` runs, and returns the new floor.
fn decide(
    runs: &mut Vec<PairRun>,
    count: usize,
    floor: Option<Offset>,
    displaced: &mut impl FnMut(&PairRun, RangeInclusive<Offset>),
) -> Option<Offset> {
    let (kept, count) = (longest_increasing(runs, floor), count.min(runs.len()));
    for (index, run) in runs[..count].iter().enumerate().filter(|(index, _)| kept.binary_search(index).is_err()) {
        let place = kept.partition_point(|kept| runs[*kept].first.target < run.first.target);
        let crossed = match kept.get(place) {
            Some(after) if *after < index => runs[*after].first.source..=run.last.source,
            _ => {
                run.first.source..=place.checked_sub(1).map_or(*run, |before| runs[kept[before].max(index)]).last.source
            }
        };
        displaced(run, crossed);
    }
    let floor = kept.iter().rev().find(|index| **index < count).map(|index| runs[*index].last.target).or(floor);
    runs.drain(..count);
    floor
}

/// The indexes of the runs that are in order in the target and hold the most records.
fn longest_increasing(runs: &[PairRun], floor: Option<Offset>) -> Vec<usize> {
    let above = || (0..runs.len()).filter(|index| Some(runs[*index].first.target) > floor);
    if above().map(|index| runs[index].first.target).is_sorted() {
        return above().collect();
    }
    // For each target offset at which a subsequence ends: its records and its last run. One that ends later is kept
    // only if it is longer.
    let mut subsequences: BTreeMap<Offset, (u64, usize)> = BTreeMap::new();
    let mut before: Vec<Option<usize>> = vec![None; runs.len()];
    for index in above() {
        let end = runs[index].first.target;
        let best = subsequences.range(..end).next_back().map(|(_, subsequence)| *subsequence);
        let records = best.map_or(0, |subsequence| subsequence.0) + runs[index].records;
        before[index] = best.map(|subsequence| subsequence.1);
        while let Some((&beaten, _)) =
            subsequences.range(end..).next().filter(|(_, subsequence)| subsequence.0 <= records)
        {
            subsequences.remove(&beaten);
        }
        subsequences.insert(end, (records, index));
    }
    let last = subsequences.last_key_value().map(|(_, subsequence)| subsequence.1);
    let mut kept: Vec<usize> = std::iter::successors(last, |index| before[*index]).collect();
    kept.reverse();
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of records named as displaced, if the first `late` of `all` runs come last in the target.
    fn named(late: u64, all: u64) -> u64 {
        let pair = |index: u64| {
            let [source, target] = [index, (index + all - late) % all].map(|place| Offset::new(2 * place));
            Pair { partitions: (0, 0), source, target, gaps: (0, 0), in_period: true }
        };
        let mut named = 0;
        check((0..all).map(pair), |run, _| named += run.records);
        named
    }

    #[test]
    fn beyond_131_072_runs_disorder_is_found_but_more_than_the_fewest_are_named() {
        kvouch_testbed::capped(64, || {
            assert_eq!(named(65_535, 131_072), 65_535);
            assert_eq!(named(65_537, 131_080), 65_543);
        });
    }
}
