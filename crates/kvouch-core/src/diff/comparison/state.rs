//! The state of a comparison: says which offsets the engine must read, and takes what it has read.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;

use crate::diff::collect::{Collector, Selector};
use crate::diff::digest::{Digest, Grid};
use crate::diff::entry::{IdentityFilter, JoinEntry, Preserved, Replayed};
use crate::diff::explain::ComparisonMode;
use crate::diff::key_order::KeyPlaces;
use crate::diff::scan::PartitionScan;
use crate::diff::windows::WindowPairs;
use crate::diff::{DiffParams, Log, Progress, Side, Sides};
use crate::finding::OffsetCounts;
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
    pub windows: WindowPairs,
    slots: Arc<HashSet<u32>>,
}

pub struct Comparison {
    pub(super) params: DiffParams,
    pub(super) mode: ComparisonMode,
    pub(super) spill: Spill,
    pub(super) scans: Sides<Vec<PartitionScan>>,
    pub(super) preserved: Preserved,
    /// The survey's result for each partition. Empty if there was no survey.
    pub(super) surveyed: Vec<Surveyed>,
    /// Whether each round takes every record, whatever the survey found.
    pub(super) takes_all: bool,
    pub(super) is_cut_short: bool,
    pub(super) widenings: usize,
    pub(super) sought: Option<Arc<IdentityFilter>>,
    sought_from: Vec<Offset>,
    pub(super) sinks: Sides<Arc<Mutex<Sorter<JoinEntry>>>>,
    pub(super) replays: Arc<Mutex<Sorter<Replayed>>>,
    /// For each partition, the first offset of the part that both sides retain. Set once a round has found it.
    pub(super) heads: Option<Sides<Vec<Option<Offset>>>>,
    pub(super) has_new_failure: bool,
    /// Whether any read has met offsets that compaction has emptied.
    pub(super) has_holes: Sides<bool>,
    /// The keys that have a record past the end of what is compared.
    pub(super) updated_keys: Sides<HashSet<u64>>,
    pub(super) key_places: Arc<KeyPlaces>,
}

impl Comparison {
    /// `earlier` is a server's progress so far, empty before its first comparison. A one-off comparison has none.
    pub fn new(params: DiffParams, logs: Sides<Vec<Log>>, earlier: Option<&Progress>, spill: Spill) -> Self {
        let mode = earlier.map_or(ComparisonMode::Once, |earlier| {
            if earlier.source.is_empty() { ComparisonMode::First } else { ComparisonMode::Later }
        });
        let scan = |side: Side, (partition, log): (usize, &Log)| {
            let progress = earlier.filter(|_| side == Side::Source).and_then(|earlier| earlier.source.get(partition));
            let until = earlier.filter(|_| side == Side::Target).and_then(|earlier| earlier.target.get(partition));
            PartitionScan::new(side, log.clone(), progress.cloned(), until.copied())
        };
        let mut comparison = Self {
            preserved: Preserved {
                partitions: logs.source.len() == logs.target.len() && earlier.is_none_or(|one| !one.records_move),
                timestamps: !params.restamps,
            },
            scans: Sides::from_fn(|side| logs[side].iter().enumerate().map(|log| scan(side, log)).collect()),
            sinks: Sides::from_fn(|_| Arc::new(Mutex::new(spill.sorter()))),
            replays: Arc::new(Mutex::new(spill.sorter())),
            params,
            mode,
            spill,
            surveyed: Vec::new(),
            takes_all: true,
            is_cut_short: false,
            widenings: 0,
            sought: None,
            sought_from: Vec::new(),
            heads: None,
            has_new_failure: false,
            has_holes: Sides::default(),
            updated_keys: Sides::default(),
            key_places: earlier.map(|earlier| earlier.key_places.clone()).unwrap_or_default(),
        };
        comparison.leave_out_failed(false);
        comparison
    }

    /// The reads for the survey, or none if no survey is worth making. Call it once, before the first round.
    pub fn begin_survey(&mut self) -> Option<Sides<Vec<Read>>> {
        let growth: u64 = self.scans.target.iter().map(PartitionScan::size).sum();
        let is_simple = self.scans.source.iter().flat_map(|scan| &scan.progress).all(|progress| progress.is_simple());
        if self.preserved.partitions && (self.mode != ComparisonMode::Later || (growth > WORTH_A_SURVEY && is_simple)) {
            let reads = |side| {
                self.compared(side).flat_map(|(index, scan)| scan.reads(index, Vec::from([scan.decided()]))).collect()
            };
            return Some(Sides::from_fn(reads));
        }
        // A comparison by key reads all of the source that is open, since any part may hold a key's last value.
        if self.mode == ComparisonMode::Later && (self.params.by_key == Some(false) || growth == 0) {
            for (partition, source) in self.scans.source.iter_mut().enumerate() {
                let growth = if self.preserved.partitions { self.scans.target[partition].size() } else { growth };
                self.is_cut_short |= source.stop_after(2 * growth + LOOK_AHEAD);
            }
        }
        None
    }

    pub fn digest(&self, partition: usize) -> Digest {
        Digest::new(self.grid(partition))
    }

    /// Takes the result of a read. A partition's digests must come in the order of their offsets.
    pub fn add_digest(&mut self, side: Side, partition: usize, digest: Digest, scanned: OffsetCounts) {
        self.has_holes[side] |= scanned.holes > 0;
        let scan = &mut self.scans[side][partition];
        scan.scanned.add(scanned);
        match &mut scan.digest {
            Some(earlier) => earlier.append(digest),
            none => *none = Some(digest),
        }
    }

    pub fn end_survey(&mut self) {
        self.leave_out_failed(false);
        for partition in 0..self.scans.source.len() {
            let grid = self.grid(partition);
            let summaries = Sides::from_fn(|side| {
                let scan = &mut self.scans[side][partition];
                let summary =
                    scan.digest.take().filter(|_| !scan.left_out).unwrap_or_else(|| Digest::new(grid)).finish();
                scan.first_in_period = summary.first_in_period();
                // The timestamps that a target has given say nothing of the period.
                if side == Side::Source || !self.params.restamps {
                    scan.scanned.records = summary.in_period;
                }
                summary
            });
            let positions =
                Sides::from_fn(|side| self.scans[side][partition].position(side).filter(|_| self.params.cut_over));
            let commits = positions.source.zip(positions.target).map(|(source, target)| Sides { source, target });
            let mut windows = WindowPairs::compare(summaries, commits);
            if self.params.restamps {
                windows.choose_unequal();
            }
            if let Some(first) = self.params.period.since.and(self.scans.source[partition].first_in_period) {
                windows.choose_unequal_after(first);
            }
            self.surveyed.push(Surveyed { grid, windows, slots: Arc::default() });
        }
        self.infer_compaction();
        self.takes_all = self.by_key() && !self.surveyed.iter().all(|one| one.windows.all_equal());
    }

    pub fn by_key(&self) -> bool {
        self.params.by_key == Some(true)
    }

    /// What the next round is to read.
    pub fn begin_round(&mut self) -> Sides<Vec<Read>> {
        self.has_new_failure = false;
        self.surveyed.iter_mut().for_each(|one| one.slots = one.windows.slots());
        for scan in self.scans.source.iter_mut().chain(&mut self.scans.target) {
            scan.taken = 0;
            scan.scanned = if self.surveyed.is_empty() { OffsetCounts::default() } else { scan.scanned };
        }
        let ranges = |side: Side, partition: usize, scan: &PartitionScan| match self.surveyed.get(partition) {
            _ if side == Side::Source && self.sought.is_some() => {
                let from =
                    self.sought_from.get(partition).map_or(scan.offsets.start, |from| *from.max(&scan.bounds.start));
                Vec::from([from.min(scan.offsets.start)..scan.offsets.end])
            }
            Some(surveyed) if !self.takes_all => {
                [surveyed.windows.chosen_offsets(side), Vec::from([scan.undecided()])].concat()
            }
            _ => scan.open(),
        };
        Sides::from_fn(|side| {
            self.compared(side).flat_map(|(index, scan)| scan.reads(index, ranges(side, index, scan))).collect()
        })
    }

    pub fn collector(&self, side: Side, read: &Read) -> Collector {
        let surveyed = self.surveyed.get(read.partition).filter(|_| !self.takes_all);
        Collector::new(Selector {
            side,
            partition: read.partition as u32,
            preserved: self.preserved,
            period: self.params.period_of(side),
            windows: surveyed.map(|one| (one.grid, one.slots.clone())),
            progress: self.scans[side][read.partition].progress.clone(),
            sought: self.sought.clone().filter(|_| side == Side::Source),
            undecided: read.undecided,
            sink: self.sinks[side].clone(),
            replays: (!self.by_key()).then(|| self.replays.clone()),
        })
    }

    pub fn add_collected(&mut self, mut collector: Collector, scanned: OffsetCounts) {
        collector.rest();
        self.has_holes[collector.selector.side] |= scanned.holes > 0;
        let scan = &mut self.scans[collector.selector.side][collector.selector.partition as usize];
        scan.taken += collector.taken;
        if self.surveyed.is_empty() {
            scan.first_in_period = scan.first_in_period.into_iter().chain(collector.first_in_period).min();
            scan.scanned.add(OffsetCounts { records: collector.in_period, ..scanned });
        }
    }

    /// Notes that a partition could not be read to the end of what was asked.
    pub fn fail(&mut self, side: Side, partition: usize, why: Text) {
        self.scans[side][partition].failure.get_or_insert(why);
        self.has_new_failure = true;
    }

    /// Answers [`NextStep::LookBack`] with the offset at that time in each partition of the source.
    pub fn look_back(&mut self, source_offsets: Vec<Offset>) {
        // On a quiet topic, a mirror that restarts sends records again that are far older than their copies.
        let recent =
            self.scans.source.iter().map(|scan| Offset::new(scan.offsets.start.get().saturating_sub(LOOK_BEHIND)));
        self.sought_from =
            source_offsets.into_iter().zip(recent).map(|(by_time, recent)| by_time.min(recent)).collect();
    }

    /// Returns whether the source has just turned out to be compacted.
    pub(super) fn infer_compaction(&mut self) -> bool {
        let turns_out = self.params.by_key.is_none() && self.has_holes.source;
        self.params.by_key = self.params.by_key.or(turns_out.then_some(true));
        turns_out
    }

    /// Leaves out the partitions that can't be read on either side. If records may change partitions, one failure
    /// leaves out all of them. Returns whether any more were left out.
    pub(super) fn leave_out_failed(&mut self, records_move: bool) -> bool {
        let failed = |side: Side| self.scans[side].iter().enumerate().filter(|(_, scan)| scan.failure.is_some());
        let failed: HashSet<usize> = failed(Side::Source).chain(failed(Side::Target)).map(|(index, _)| index).collect();
        let spoils_all = !failed.is_empty() && (records_move || !self.preserved.partitions);
        let mut more = false;
        for side in Side::BOTH {
            let spoilt =
                self.scans[side].iter_mut().enumerate().filter(|(index, _)| spoils_all || failed.contains(index));
            spoilt.for_each(|(_, scan)| more |= !std::mem::replace(&mut scan.left_out, true));
        }
        more
    }

    pub(super) fn compared(&self, side: Side) -> impl Iterator<Item = (usize, &PartitionScan)> {
        self.scans[side].iter().enumerate().filter(|(_, scan)| !scan.left_out)
    }

    /// The partitions whose equal windows are taken as proof.
    pub(super) fn proven(&self) -> impl Iterator<Item = (usize, &WindowPairs)> {
        self.compared(Side::Source).filter(|_| !self.takes_all).map(|(index, _)| (index, &self.surveyed[index].windows))
    }

    fn grid(&self, partition: usize) -> Grid {
        let (source, target) = (&self.scans.source[partition], &self.scans.target[partition]);
        let first_at = source.first_at.max(self.params.period.since).unwrap_or(self.params.now);
        let span = self.params.now.seconds_since(first_at);
        Grid::new(self.scans.source.len(), source.size().max(target.size()), span, self.params.period)
    }
}
