//! The state of a comparison: says which offsets the engine must read, and takes what it has read.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;

use crate::diff::collect::{Collector, Sieve};
use crate::diff::digest::{Digest, Grid};
use crate::diff::entry::{Entry, Filter, Kept, Replayed};
use crate::diff::explain::Occasion;
use crate::diff::part::Part;
use crate::diff::windows::Windows;
use crate::diff::{Log, Progress, Side, Sides, Terms};
use crate::finding::Census;
use crate::log::Read;
use crate::spill::{Sorter, Spill};
use crate::{Offset, Text};

/// A server's later comparisons skip the survey, unless the target has grown by more offsets than this.
const WORTH_A_SURVEY: u64 = 1_000_000;
/// How far the source is read beyond what the target's growth suggests. The limit keeps a stalled mirror's whole
/// backlog from being read in every comparison.
const LOOK_AHEAD: u64 = 10_000;
const LOOK_BEHIND: u64 = 10_000;

/// What the survey found of one partition.
pub(super) struct Surveyed {
    grid: Grid,
    pub windows: Windows,
    slots: Arc<HashSet<u32>>,
}

pub struct Comparison {
    pub(super) terms: Terms,
    pub(super) occasion: Occasion,
    pub(super) spill: Spill,
    pub(super) parts: Sides<Vec<Part>>,
    pub(super) kept: Kept,
    /// The survey's result for each partition. Empty if there was no survey.
    pub(super) surveyed: Vec<Surveyed>,
    /// Whether each round takes every record, whatever the survey found.
    pub(super) takes_all: bool,
    pub(super) is_cut_short: bool,
    pub(super) widenings: usize,
    pub(super) sought: Option<Arc<Filter>>,
    sought_from: Vec<Offset>,
    pub(super) sinks: Sides<Arc<Mutex<Sorter<Entry>>>>,
    pub(super) replays: Arc<Mutex<Sorter<Replayed>>>,
    /// For each partition, the first offset of the part that both sides retain. Set once a round has found it.
    pub(super) heads: Option<Sides<Vec<Option<Offset>>>>,
    pub(super) fails_anew: bool,
}

impl Comparison {
    /// `earlier` is a server's progress so far, which is empty before its first comparison. A one-off comparison has
    /// none.
    pub fn new(terms: Terms, logs: Sides<Vec<Log>>, earlier: Option<&Progress>, spill: Spill) -> Self {
        let occasion =
            earlier.map_or(
                Occasion::Once,
                |earlier| if earlier.source.is_empty() { Occasion::First } else { Occasion::Later },
            );
        let part = |side: Side, (partition, log): (usize, &Log)| {
            let ledger = earlier.filter(|_| side == Side::Source).and_then(|earlier| earlier.source.get(partition));
            let until = earlier.filter(|_| side == Side::Target).and_then(|earlier| earlier.target.get(partition));
            Part::new(side, log.clone(), ledger.cloned(), until.copied())
        };
        let mut comparison = Self {
            kept: Kept {
                partitions: logs.source.len() == logs.target.len() && earlier.is_none_or(|one| !one.records_move),
                timestamps: !terms.restamps,
            },
            parts: Sides::from_fn(|side| logs[side].iter().enumerate().map(|log| part(side, log)).collect()),
            sinks: Sides::from_fn(|_| Arc::new(Mutex::new(spill.sorter()))),
            replays: Arc::new(Mutex::new(spill.sorter())),
            terms,
            occasion,
            spill,
            surveyed: Vec::new(),
            takes_all: true,
            is_cut_short: false,
            widenings: 0,
            sought: None,
            sought_from: Vec::new(),
            heads: None,
            fails_anew: false,
        };
        comparison.leave_out_failed(false);
        comparison
    }

    /// The reads for the survey, or none if no survey is worth making. Call it once, before the first round.
    pub fn begin_survey(&mut self) -> Option<Sides<Vec<Read>>> {
        let growth: u64 = self.parts.target.iter().map(Part::size).sum();
        let is_simple = self.parts.source.iter().flat_map(|part| &part.ledger).all(|ledger| ledger.is_simple());
        if self.kept.partitions && (self.occasion != Occasion::Later || (growth > WORTH_A_SURVEY && is_simple)) {
            let reads = |side| {
                self.compared(side).flat_map(|(index, part)| part.reads(index, Vec::from([part.decided()]))).collect()
            };
            return Some(Sides::from_fn(reads));
        }
        // A key's last value can't be told from a part of the source.
        if self.occasion == Occasion::Later && (self.terms.by_key == Some(false) || growth == 0) {
            for (partition, source) in self.parts.source.iter_mut().enumerate() {
                let growth = if self.kept.partitions { self.parts.target[partition].size() } else { growth };
                self.is_cut_short |= source.stop_after(2 * growth + LOOK_AHEAD);
            }
        }
        None
    }

    pub fn digest(&self, partition: usize) -> Digest {
        Digest::new(self.grid(partition))
    }

    /// Takes the result of a read. A partition's digests must come in the order of their offsets.
    pub fn add_digest(&mut self, side: Side, partition: usize, digest: Digest, census: Census) {
        let part = &mut self.parts[side][partition];
        part.census.add(census);
        match &mut part.digest {
            Some(earlier) => earlier.append(digest),
            none => *none = Some(digest),
        }
    }

    pub fn end_survey(&mut self) {
        self.leave_out_failed(false);
        for partition in 0..self.parts.source.len() {
            let grid = self.grid(partition);
            let summaries = Sides::from_fn(|side| {
                let part = &mut self.parts[side][partition];
                let summary =
                    part.digest.take().filter(|_| !part.left_out).unwrap_or_else(|| Digest::new(grid)).finish();
                part.census.records = summary.in_period;
                summary
            });
            let positions =
                Sides::from_fn(|side| self.parts[side][partition].position(side).filter(|_| self.terms.cut_over));
            let commits = positions.source.zip(positions.target).map(|(source, target)| Sides { source, target });
            let mut windows = Windows::compare(summaries, commits);
            if self.terms.restamps {
                windows.choose_unequal();
            }
            self.surveyed.push(Surveyed { grid, windows, slots: Arc::default() });
        }
        self.infer_compaction();
        self.takes_all = self.by_key() && !self.surveyed.iter().all(|one| one.windows.all_equal());
    }

    pub fn by_key(&self) -> bool {
        self.terms.by_key == Some(true)
    }

    /// What the next round is to read.
    pub fn begin_round(&mut self) -> Sides<Vec<Read>> {
        self.fails_anew = false;
        self.surveyed.iter_mut().for_each(|one| one.slots = one.windows.slots());
        for part in self.parts.source.iter_mut().chain(&mut self.parts.target) {
            part.taken = 0;
            part.census = if self.surveyed.is_empty() { Census::default() } else { part.census };
        }
        let ranges = |side: Side, partition: usize, part: &Part| match self.surveyed.get(partition) {
            _ if side == Side::Source && self.sought.is_some() => {
                let from =
                    self.sought_from.get(partition).map_or(part.offsets.start, |from| *from.max(&part.bounds.start));
                Vec::from([from.min(part.offsets.start)..part.offsets.end])
            }
            Some(surveyed) if !self.takes_all => {
                [surveyed.windows.chosen_offsets(side), Vec::from([part.undecided()])].concat()
            }
            _ => part.open(),
        };
        Sides::from_fn(|side| {
            self.compared(side).flat_map(|(index, part)| part.reads(index, ranges(side, index, part))).collect()
        })
    }

    pub fn collector(&self, side: Side, read: &Read) -> Collector {
        let surveyed = self.surveyed.get(read.partition).filter(|_| !self.takes_all);
        Collector::new(Sieve {
            side,
            partition: read.partition as u32,
            kept: self.kept,
            period: self.terms.period,
            windows: surveyed.map(|one| (one.grid, one.slots.clone())),
            ledger: self.parts[side][read.partition].ledger.clone(),
            sought: self.sought.clone().filter(|_| side == Side::Source),
            undecided: read.undecided,
            sink: self.sinks[side].clone(),
            replays: (!self.by_key()).then(|| self.replays.clone()),
        })
    }

    pub fn add_collected(&mut self, mut collector: Collector, census: Census) {
        collector.rest();
        let part = &mut self.parts[collector.sieve.side][collector.sieve.partition as usize];
        part.taken += collector.taken;
        if self.surveyed.is_empty() {
            part.census.add(Census { records: collector.in_period, ..census });
        }
    }

    /// Notes that a partition could not be read to the end of what was asked.
    pub fn fail(&mut self, side: Side, partition: usize, why: Text) {
        self.parts[side][partition].failure.get_or_insert(why);
        self.fails_anew = true;
    }

    /// Answers [`NextStep::LookBack`] with the offset at that time in each partition of the source.
    pub fn look_back(&mut self, source_offsets: Vec<Offset>) {
        // On a quiet topic, a mirror that restarts sends records again that are far older than their copies.
        let recent =
            self.parts.source.iter().map(|part| Offset::new(part.offsets.start.get().saturating_sub(LOOK_BEHIND)));
        self.sought_from =
            source_offsets.into_iter().zip(recent).map(|(by_time, recent)| by_time.min(recent)).collect();
    }

    /// Returns whether the logs have just turned out to be compacted.
    pub(super) fn infer_compaction(&mut self) -> bool {
        let has_holes = self.parts.source.iter().chain(&self.parts.target).any(|part| part.census.holes > 0);
        let turns_out = self.terms.by_key.is_none() && has_holes;
        self.terms.by_key = self.terms.by_key.or(turns_out.then_some(true));
        turns_out
    }

    /// Leaves out the partitions that can't be read on either side. If records may change partitions, one failure
    /// leaves out all of them. Returns whether any more were left out.
    pub(super) fn leave_out_failed(&mut self, records_move: bool) -> bool {
        let failed = |side: Side| self.parts[side].iter().enumerate().filter(|(_, part)| part.failure.is_some());
        let failed: HashSet<usize> = failed(Side::Source).chain(failed(Side::Target)).map(|(index, _)| index).collect();
        let spoils_all = !failed.is_empty() && (records_move || !self.kept.partitions);
        let mut more = false;
        for side in Side::BOTH {
            let spoilt =
                self.parts[side].iter_mut().enumerate().filter(|(index, _)| spoils_all || failed.contains(index));
            spoilt.for_each(|(_, part)| more |= !std::mem::replace(&mut part.left_out, true));
        }
        more
    }

    pub(super) fn compared(&self, side: Side) -> impl Iterator<Item = (usize, &Part)> {
        self.parts[side].iter().enumerate().filter(|(_, part)| !part.left_out)
    }

    /// The partitions whose equal windows are taken as proof.
    pub(super) fn proven(&self) -> impl Iterator<Item = (usize, &Windows)> {
        self.compared(Side::Source).filter(|_| !self.takes_all).map(|(index, _)| (index, &self.surveyed[index].windows))
    }

    fn grid(&self, partition: usize) -> Grid {
        let (source, target) = (&self.parts.source[partition], &self.parts.target[partition]);
        let first_at = source.first_at.max(self.terms.period.since).unwrap_or(self.terms.now);
        let span = self.terms.now.seconds_since(first_at);
        Grid::new(self.parts.source.len(), source.size().max(target.size()), span, self.terms.period)
    }
}
