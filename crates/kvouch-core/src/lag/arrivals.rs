//! When each offset of a partition was written, kept as a few dozen points with straight lines between them.
//!
//! There is one history for each partition, not for each group, since all groups read the same log. Points are dropped
//! by the error that this causes relative to their age. So bursts keep their shape, and a month of history costs no
//! more than an hour.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::named_enum::named_enum;
use crate::{Offset, Timestamp};

const MOST_POINTS: usize = 48;
/// A timestamp look-up is worth making while a record's time is uncertain by more than this fraction of its age.
const LOOKUP_PRECISION: f64 = 0.05;

/// The result of a timestamp look-up (ListOffsets): at the time `at`, the log ended at `offset`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub offset: Offset,
    pub at: Timestamp,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Point {
    offset: Offset,
    at: Timestamp,
    /// The most by which a straight line from the previous point can misdate a record.
    error_seconds: f32,
    looked_up: bool,
}

named_enum! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
    pub enum AgeSource {
        Record => "record",
        History => "history",
        TimestampLookup => "timestamp_lookup",
    }
}

/// When a record was written, as nearly as is known.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Written {
    /// None where the record is older than the history.
    pub earliest: Option<Timestamp>,
    pub likely: Timestamp,
    pub latest: Timestamp,
    pub source: AgeSource,
}

impl Written {
    pub fn exactly(at: Timestamp) -> Self {
        Self { earliest: Some(at), likely: at, latest: at, source: AgeSource::Record }
    }
}

/// A partition's high watermark over time.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Arrivals {
    points: Vec<Point>,
    log_start: Option<Offset>,
    /// How old the log's first record was when retention last moved the start, in seconds.
    depth_after_deletion: Option<f32>,
}

impl Arrivals {
    pub fn observe(&mut self, now: Timestamp, log_start: Option<Offset>, end: Offset) {
        // Points from a clock that was ahead would block all later ones, since the points must stay in order.
        while self.points.pop_if(|last| last.at > now).is_some() {}
        if self.points.last().is_some_and(|last| last.at == now) {
            return;
        }
        // A truncated log has lost its tail, and other records will take those offsets.
        self.points.truncate(self.points.partition_point(|point| point.offset <= end));
        match self.points.as_mut_slice() {
            [.., before, last] if before.offset == end && last.offset == end => last.at = now,
            _ => self.insert(self.points.len(), Mark { offset: end, at: now }, false),
        }
        if let Some(start) = log_start {
            if self.log_start.is_some_and(|before| start > before) {
                let first = self.written(start).filter(|written| written.earliest.is_some());
                self.depth_after_deletion = first.map(|written| now.seconds_since(written.likely) as f32);
                self.points.drain(..self.points.partition_point(|point| point.offset < start).saturating_sub(1));
            }
            self.log_start = Some(start);
        }
    }

    /// Adds a look-up's result. Producers' clocks need not agree with ours, so its offset is clamped between the
    /// neighbouring points.
    pub fn mark(&mut self, mark: Mark) {
        let index = self.points.partition_point(|point| point.at < mark.at);
        let Some(next) = self.points.get(index).filter(|next| next.at != mark.at) else { return };
        let floor = index.checked_sub(1).map_or(Offset::ZERO, |before| self.points[before].offset);
        self.insert(index, Mark { offset: mark.offset.clamp(floor, next.offset), at: mark.at }, true);
    }

    /// The timestamp to look up next, to date the records from `position` on, or none if they are dated well enough. An
    /// error of `tolerance` seconds is accepted, but a tenth of it for the first record, unless `head_known`.
    pub fn wanted_lookup(
        &self,
        now: Timestamp,
        position: Offset,
        head_known: bool,
        tolerance: f64,
    ) -> Option<Timestamp> {
        let first = self.points.partition_point(|point| point.offset <= position);
        if first == 0 {
            return self.points.first().map(|_| Timestamp::EPOCH);
        }
        let uncertainty = |index: usize| {
            let point = &self.points[index];
            let precision = (now.seconds_since(point.at) * LOOKUP_PRECISION).max(1.0);
            let is_head = index == first && !head_known;
            f64::from(point.error_seconds)
                / if is_head { precision.max(tolerance / 10.0) } else { precision.max(tolerance) }
        };
        let worth = |index: &usize| uncertainty(*index) > 1.0;
        let head = Some(first).filter(|index| !head_known && *index < self.points.len()).filter(worth);
        let index = head.or_else(|| {
            (first..self.points.len()).filter(worth).max_by(|a, b| uncertainty(*a).total_cmp(&uncertainty(*b)))
        })?;
        // An error matters relative to the age, so the interval is halved on a logarithmic scale.
        let age = |index: usize| now.seconds_since(self.points[index].at).max(0.0) + 1.0;
        Some(now.plus(1.0 - (age(index - 1) * age(index)).sqrt()))
    }

    /// The history without the look-ups, which go by the records' timestamps and not by their arrival.
    pub(super) fn as_watched(&self) -> Cow<'_, Self> {
        if self.points.iter().all(|point| !point.looked_up) {
            return Cow::Borrowed(self);
        }
        let mut watched = Self { points: Vec::new(), ..*self };
        for point in self.points.iter().filter(|point| !point.looked_up) {
            watched.insert(watched.points.len(), Mark { offset: point.offset, at: point.at }, false);
        }
        Cow::Owned(watched)
    }

    /// Whether the history reaches back to this record.
    pub fn covers(&self, offset: Offset) -> bool {
        self.points.first().is_some_and(|first| first.offset <= offset)
    }

    pub(crate) fn written(&self, offset: Offset) -> Option<Written> {
        let index = self.points.partition_point(|point| point.offset <= offset);
        let after = self.points.get(index)?;
        let Some(before) = index.checked_sub(1).map(|index| &self.points[index]) else {
            return Some(Written { earliest: None, likely: after.at, latest: after.at, source: AgeSource::History });
        };
        let share = (offset.past(before.offset) as f64 + 0.5) / after.offset.past(before.offset) as f64;
        let likely = before.at.plus(share * after.at.seconds_since(before.at));
        Some(Written {
            earliest: Some(likely.plus(-f64::from(after.error_seconds)).max(before.at)),
            likely,
            latest: likely.plus(f64::from(after.error_seconds)).min(after.at),
            source: if before.looked_up { AgeSource::TimestampLookup } else { AgeSource::History },
        })
    }

    /// The points past `position`. Each gives the time by which all records below its offset were written.
    pub(super) fn after(&self, position: Offset) -> impl Iterator<Item = Mark> {
        let first = self.points.partition_point(|point| point.offset <= position);
        self.points[first..].iter().map(|point| Mark { offset: point.offset, at: point.at })
    }

    /// The lowest write rate among the three thirds of the last `seconds`, since a burst is not expected to go on.
    pub(super) fn sustained_rate(&self, seconds: f64) -> f64 {
        let mut seen = self.points.iter().filter(|point| !point.looked_up);
        let (Some(first), Some(last)) = (seen.next(), seen.next_back()) else { return 0.0 };
        let third = seconds.min(last.at.seconds_since(first.at)) / 3.0;
        let ends = [3.0, 2.0, 1.0, 0.0].map(|thirds| self.end_at(last.at.plus(-third * thirds)));
        ends.windows(2).map(|pair| (pair[1] - pair[0]) / third).fold(f64::INFINITY, f64::min).max(0.0)
    }

    pub(super) fn depth_after_deletion(&self) -> Option<f64> {
        self.depth_after_deletion.map(f64::from)
    }

    fn end_at(&self, at: Timestamp) -> f64 {
        let index = self.points.partition_point(|point| point.at < at).clamp(1, self.points.len() - 1);
        let (before, after) = (&self.points[index - 1], &self.points[index]);
        let share = at.seconds_since(before.at) / after.at.seconds_since(before.at);
        before.offset.get() as f64 + share * after.offset.past(before.offset) as f64
    }

    fn insert(&mut self, index: usize, mark: Mark, looked_up: bool) {
        if self.points.len() == self.points.capacity() {
            self.points.reserve_exact(self.points.len().clamp(1, MOST_POINTS + 1 - self.points.len().min(MOST_POINTS)));
        }
        self.points.insert(index, Point { offset: mark.offset, at: mark.at, error_seconds: 0.0, looked_up });
        for index in index.max(1)..self.points.len().min(index + 2) {
            let (before, point) = (self.points[index - 1], &mut self.points[index]);
            point.error_seconds =
                if point.offset == before.offset { 0.0 } else { point.at.seconds_since(before.at) as f32 };
        }
        if self.points.len() > MOST_POINTS {
            self.thin();
        }
    }

    /// Drops the point whose removal misdates records least, relative to their age. So the recent past stays finer than
    /// the distant past.
    fn thin(&mut self) {
        let newest = self.points[self.points.len() - 1].at;
        let mut best = (f32::INFINITY, 1, 0.0);
        for (index, three) in self.points.windows(3).enumerate() {
            let [before, point, after] = three else { continue };
            let span = after.at.seconds_since(before.at) as f32;
            let share = point.offset.past(before.offset) as f32 / after.offset.past(before.offset).max(1) as f32;
            let bend = (point.at.seconds_since(before.at) as f32 - share * span).abs();
            let error_seconds = if after.offset == before.offset {
                0.0
            } else {
                (point.error_seconds.max(after.error_seconds) + bend).min(span)
            };
            let cost = error_seconds / (newest.seconds_since(after.at) as f32 + 1.0);
            if cost < best.0 {
                best = (cost, index + 1, error_seconds);
            }
        }
        let (_, index, error_seconds) = best;
        self.points.remove(index);
        self.points[index].error_seconds = error_seconds;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(second: usize) -> Timestamp {
        Timestamp::from_millis(second as i64 * 1000)
    }

    proptest! {
        #![proptest_config(crate::seeded(48))]

        /// The expected times come from a list of every sample.
        #[test]
        fn dropping_points_keeps_each_record_within_its_stated_error(spells in prop::collection::vec((0u64..4, 0u32..5, 1usize..60), 1..40)) {
            let growth = spells.iter().flat_map(|&(base, power, samples)| vec![base * 10u64.pow(power); samples]);
            let ends: Vec<u64> = std::iter::once(0).chain(growth).scan(0, |end, more| { *end += more; Some(*end) }).collect();
            let mut arrivals = Arrivals::default();
            for (sample, end) in ends.iter().enumerate() {
                arrivals.observe(at(sample * 30), Some(Offset::ZERO), Offset::new(*end));
            }
            prop_assert!(arrivals.points.len() <= MOST_POINTS);
            for (sample, pair) in ends.windows(2).enumerate().filter(|(_, pair)| pair[1] > pair[0]) {
                for offset in [pair[0], pair[1] - 1] {
                    let written = arrivals.written(Offset::new(offset)).unwrap();
                    prop_assert!(written.earliest.unwrap() <= at(sample * 30 + 31), "{offset}: {written:?}");
                    prop_assert!(written.latest.plus(1.0) >= at(sample * 30), "{offset}: {written:?}");
                }
            }
        }

        #[test]
        fn look_ups_find_the_age_of_any_record(gaps in prop::collection::vec(0usize..20_000, 2..60), pick: prop::sample::Index) {
            let stamps: Vec<Timestamp> = gaps.iter().scan(1, |second, gap| { *second += gap; Some(at(*second)) }).collect();
            let now = stamps[stamps.len() - 1].plus(5.0);
            let wanted = pick.index(stamps.len());
            let position = Offset::new(wanted as u64);
            let mut arrivals = Arrivals::default();
            arrivals.observe(now, Some(Offset::ZERO), Offset::new(stamps.len() as u64));
            for _ in 0..12 {
                let Some(asked) = arrivals.wanted_lookup(now, position, false, 0.0) else { break };
                let found = stamps.partition_point(|stamp| *stamp < asked);
                let offset = Offset::new(found as u64);
                if asked != Timestamp::EPOCH {
                    arrivals.mark(Mark { offset, at: asked });
                }
                if let Some(stamp) = stamps.get(found) {
                    arrivals.mark(Mark { offset, at: *stamp });
                }
            }
            let (found, truth) = (now.seconds_since(arrivals.written(position).unwrap().likely), now.seconds_since(stamps[wanted]));
            prop_assert!((found - truth).abs() <= truth * 0.06 + 1.0, "{found} for {truth}");
        }
    }

    #[test]
    fn a_month_of_bursts_is_kept_in_48_points_with_their_error() {
        kvouch_testbed::capped(32, || {
            let (mut arrivals, end) =
                (Arrivals::default(), |sample: usize| Offset::new((sample + sample / 70 * 900) as u64));
            (0..8640).for_each(|sample| arrivals.observe(at(sample * 300), Some(Offset::ZERO), end(sample)));
            assert_eq!(arrivals.points.len(), 48);
            for sample in 0..8639 {
                let written = arrivals.written(end(sample)).unwrap();
                assert!(
                    written.earliest.unwrap() <= at(sample * 300 + 301) && written.latest.plus(1.0) >= at(sample * 300)
                );
            }
        });
    }
}
