//! What a continuous comparison has settled, so that the next one reads only the rest.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::entry::EntryClass;
use super::key_order::KeyPlaces;
use super::report::Reached;
use super::{Cause, Finding};
use crate::finding::Kind;
use crate::lag::Arrivals;
use crate::log::Bounds;
use crate::offset::joined;
use crate::{Offset, Timestamp};

/// How many of a partition's missing ranges are remembered, so that a late copy is not taken for a duplicate.
const MOST_GIVEN_UP: usize = 256;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub(super) source: Vec<Arc<SourceProgress>>,
    /// For each partition of the target, the offset below which every record is accounted for.
    pub(super) target: Vec<Offset>,
    /// Whether a copy has ever been found in another partition.
    pub(super) records_move: bool,
    #[serde(skip)]
    pub(super) key_places: Arc<KeyPlaces>,
}

/// The progress on one partition of the source. Each list of ranges is sorted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct SourceProgress {
    /// Nothing from here on has been read.
    pub read_until: Offset,
    /// The last record that is surely copied.
    pub passed: Option<Offset>,
    /// Records that wait for their copies.
    waiting: Vec<Range<Offset>>,
    copied_undecided: Vec<Range<Offset>>,
    given_up: Vec<Range<Offset>>,
    /// When we first saw each part of the log.
    arrivals: Arrivals,
    /// Whether an offset without a record has been met.
    pub uneven: bool,
    /// Whether the partition has ever been compared.
    pub begun: bool,
}

impl Default for SourceProgress {
    fn default() -> Self {
        let (waiting, copied_undecided, given_up, arrivals) = Default::default();
        Self {
            read_until: Offset::ZERO,
            passed: None,
            waiting,
            copied_undecided,
            given_up,
            arrivals,
            uneven: false,
            begun: false,
        }
    }
}

fn holds(ranges: &[Range<Offset>], offset: Offset) -> bool {
    ranges.get(ranges.partition_point(|range| range.end <= offset)).is_some_and(|range| range.start <= offset)
}

impl SourceProgress {
    pub fn observe(&mut self, now: Timestamp, bounds: &Bounds) {
        let needed_from = self.open(bounds.high_watermark).map(|range| range.start).min();
        self.arrivals.observe(now, needed_from, bounds.high_watermark);
    }

    /// The offsets below `end` that are not settled.
    pub fn open(&self, end: Offset) -> impl Iterator<Item = Range<Offset>> {
        let known = self.waiting.iter().chain(&self.copied_undecided).cloned();
        known.chain([self.read_until..end]).map(move |range| range.start..range.end.min(end))
    }

    /// The offsets below `end` that were never seen copied.
    pub fn owed(&self, end: Offset) -> Vec<Range<Offset>> {
        let owed = self.waiting.iter().cloned().chain([self.read_until..end]);
        owed.map(|range| range.start..range.end.min(end)).filter(|range| !range.is_empty()).collect()
    }

    /// Whether the unsettled offsets form one range at the end of the log, which a survey can cover.
    pub fn is_simple(&self) -> bool {
        self.copied_undecided.is_empty() && self.waiting.iter().all(|range| range.end == self.read_until)
    }

    /// A record's class in the light of earlier comparisons, and whether it is still unsettled.
    pub fn class_of(&self, offset: Offset, class: EntryClass) -> (EntryClass, bool) {
        match class {
            _ if offset >= self.read_until || holds(&self.waiting, offset) => (class, true),
            EntryClass::Undecided if holds(&self.copied_undecided, offset) => (EntryClass::CopiedUndecided, true),
            EntryClass::Aborted if holds(&self.copied_undecided, offset) => (EntryClass::CopiedAborted, true),
            EntryClass::Aborted => (class, false),
            _ if holds(&self.given_up, offset) => (EntryClass::GivenUp, false),
            _ => (EntryClass::Settled, false),
        }
    }

    /// The least and the most that a record can have waited. A backfill's old timestamps must not make it overdue.
    pub fn waited(&self, now: Timestamp, offset: Offset, at: Option<Timestamp>) -> (f64, f64) {
        let stamped = at.filter(|at| at.is_plausible()).map_or(0.0, |at| now.seconds_since(at));
        let Some(written) = self.arrivals.written(offset) else { return (0.0, 0.0) };
        let least = now.seconds_since(written.latest);
        match written.earliest {
            Some(earliest) => (least, stamped.min(now.seconds_since(earliest)).max(least)),
            None => (least.max(stamped), least.max(stamped)),
        }
    }

    /// Settles all that a comparison has read. `record` then reopens the offsets of its findings.
    pub fn advance(&mut self, Reached { end, uneven, passed }: Reached) {
        self.passed = self.passed.max(passed);
        for ranges in [&mut self.waiting, &mut self.copied_undecided] {
            ranges.iter_mut().for_each(|range| range.start = range.start.max(end));
            ranges.retain(|range| !range.is_empty());
        }
        (self.read_until, self.uneven, self.begun) = (self.read_until.max(end), self.uneven || uneven, true);
    }

    pub fn record(&mut self, finding: &Finding) {
        let ranges = match (finding.kind, finding.cause) {
            (_, Some(Cause::CopiedUncommitted)) => &mut self.copied_undecided,
            _ if finding.is_open() => &mut self.waiting,
            (Kind::Missing, _) => &mut self.given_up,
            _ => return,
        };
        ranges.push(finding.range.from..finding.range.to.plus(1));
    }

    pub fn merge_ranges(&mut self) {
        for ranges in [&mut self.waiting, &mut self.copied_undecided, &mut self.given_up] {
            *ranges = joined(std::mem::take(ranges));
        }
        self.given_up.drain(..self.given_up.len().saturating_sub(MOST_GIVEN_UP));
    }
}
