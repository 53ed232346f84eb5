//! Says what each record without a counterpart means, and merges neighbours into findings.

use std::ops::Range;
use std::sync::Arc;

use super::pairing::{Discrepancy, Fault, Firsts, Pairing};
use super::progress::SourceProgress;
use super::scan::PartitionScan;
use super::{Cause, DiffParams, Finding, Side, Sides};
use crate::coverage::{Coverage, Gap, What};
use crate::finding::{Counts, Kind};
use crate::lag::credible;
use crate::spill::{Queue, Spill};
use crate::{Offset, OffsetRange, words};

type Meaning = Option<(Kind, Option<Cause>)>;

/// Whether this is a one-off comparison, or one of a server's series.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ComparisonMode {
    Once,
    /// The first of a series. What retention deleted before it is no incident.
    First,
    Later,
}

/// Collects findings, merges neighbours that are alike, and counts their records.
pub(super) struct FindingsBuilder {
    pub queue: Queue<Finding>,
    pub counts: Counts,
    pub coverage: Coverage,
    /// Whether some record of the target has no source, or only one with other content. Reading more may find it.
    pub has_sourceless: bool,
    growing: Option<Finding>,
}

impl FindingsBuilder {
    pub fn new(spill: &Spill) -> Self {
        Self {
            queue: spill.queue(),
            counts: Counts::default(),
            coverage: Coverage::default(),
            has_sourceless: false,
            growing: None,
        }
    }

    /// `gap` is the number of offsets without a record just before the finding. Findings merge across those.
    pub fn add(&mut self, new: Finding, gap: u16) {
        self.counts[new.kind] += new.count;
        let sort = |one: &Finding| (one.kind, one.cause, one.side, one.range.partition);
        match &mut self.growing {
            Some(last) if sort(last) == sort(&new) && last.range.to.plus(1 + u64::from(gap)) == new.range.from => {
                (last.range.to, last.count) = (new.range.to, last.count + new.count);
            }
            growing => growing.replace(new).into_iter().for_each(|done| self.queue.push(done)),
        }
    }

    pub fn add_offsets(&mut self, kind: Kind, cause: Cause, side: Side, partition: usize, offsets: Range<Offset>) {
        if let Some(range) = OffsetRange::until(partition as i32, offsets.start, offsets.end) {
            self.add(Finding::of_offsets(kind, Some(cause), side, range), 0);
        }
    }

    pub fn close(&mut self) {
        self.growing.take().into_iter().for_each(|done| self.queue.push(done));
    }
}

/// Partitions whose records may be copies of each other: one on each side if the mirror preserves partitions, else all.
#[derive(Default)]
struct PartitionPool {
    /// The number of offsets that each side has deleted, and of the source's that lie before the period.
    gone: Sides<u64>,
    unread: u64,
    /// For each side, how many unpaired records of the other side have been attributed to those offsets.
    explained: Sides<u64>,
    /// The target's offsets behind an open transaction, less those already taken to be some record's copy.
    hidden: u64,
    source_first_at: Option<crate::Timestamp>,
    uneven: bool,
    source_is_empty: bool,
    /// Whether a server compares these partitions for the first time.
    is_new: bool,
}

/// For each partition, the offset before which a record's counterpart may be deleted or unread.
pub(super) fn horizons(scans: &Sides<Vec<PartitionScan>>, firsts: &Firsts) -> Sides<Vec<Option<Offset>>> {
    let mut horizons = Sides::from_fn(|side| vec![None; scans[side].len()]);
    for (&(source, target), first) in firsts {
        let (source, target) = (source as usize, target as usize);
        if !scans.target[target].gone.is_empty() {
            horizons.source[source] = horizons.source[source].max(Some(first.source));
        }
        if scans.source[source].offsets.start > Offset::ZERO {
            horizons.target[target] = horizons.target[target].max(Some(first.target));
        }
    }
    horizons
}

pub(super) struct Explainer<'a> {
    params: &'a DiffParams,
    scans: &'a Sides<Vec<PartitionScan>>,
    mode: ComparisonMode,
    aligned: bool,
    restamped: bool,
    pools: Vec<PartitionPool>,
    horizons: Sides<Vec<Option<Offset>>>,
    passed: Vec<Option<Offset>>,
}

impl<'a> Explainer<'a> {
    /// `aligned` says that records keep their partition.
    pub fn new(
        params: &'a DiffParams,
        scans: &'a Sides<Vec<PartitionScan>>,
        mode: ComparisonMode,
        aligned: bool,
        pairing: &Pairing,
    ) -> Self {
        let mut pools: Vec<PartitionPool> = Vec::new();
        pools.resize_with(if aligned { scans.source.len() } else { 1 }, || PartitionPool {
            source_is_empty: true,
            ..PartitionPool::default()
        });
        for side in Side::BOTH {
            for (partition, scan) in scans[side].iter().enumerate().filter(|(_, scan)| !scan.left_out) {
                let pool = &mut pools[if aligned { partition } else { 0 }];
                pool.gone[side] += scan.gone_offsets();
                if side == Side::Target {
                    pool.hidden += scan.bounds.high_watermark.past(scan.bounds.last_stable);
                    continue;
                }
                pool.unread +=
                    if mode == ComparisonMode::Later { 0 } else { scan.offsets.start.past(scan.bounds.start) };
                pool.is_new |=
                    mode != ComparisonMode::Once && scan.progress.as_ref().is_none_or(|progress| !progress.begun);
                pool.source_first_at =
                    pool.source_first_at.max(scan.first_at.filter(|_| scan.bounds.start > Offset::ZERO));
                pool.uneven |= scan.scanned.is_uneven() || params.by_key == Some(true);
                pool.source_is_empty &= scan.bounds.start == scan.bounds.high_watermark;
            }
        }
        let horizons = horizons(scans, &pairing.firsts);
        let restamped = params.restamps || pairing.restamped > 0;
        let earlier = scans.source.iter().map(|scan| scan.progress.as_ref().and_then(|progress| progress.passed));
        let passed = pairing.reach.iter().zip(earlier).map(|(reach, earlier)| reach.passed.max(earlier)).collect();
        Self { params, scans, mode, aligned, restamped, pools, horizons, passed }
    }

    /// `discrepancies` must be sorted, so that neighbours can merge.
    pub fn explain(mut self, discrepancies: impl Iterator<Item = Discrepancy>, findings: &mut FindingsBuilder) {
        for discrepancy in discrepancies {
            let Some((kind, cause)) = self.meaning(&discrepancy) else { continue };
            findings.has_sourceless |=
                matches!(discrepancy.fault, Fault::Sourceless | Fault::ConflictingContent | Fault::Altered);
            let range = OffsetRange {
                partition: discrepancy.partition as i32,
                from: discrepancy.offset,
                to: discrepancy.offset,
            };
            let finding = Finding::of_offsets(kind, cause, discrepancy.side, range);
            findings.add(
                Finding {
                    first_at: discrepancy.at,
                    first_bytes: Some(discrepancy.bytes).filter(|bytes| *bytes > 0),
                    ..finding
                },
                discrepancy.gap,
            );
        }
        for (partition, scan) in self.scans.target.iter().enumerate().filter(|(_, scan)| !scan.left_out) {
            // With --until, what lies behind an open transaction is taken to be later.
            let hidden = scan.bounds.last_stable..scan.bounds.high_watermark;
            if self.mode == ComparisonMode::Once && self.params.period.until.is_none() {
                findings.add_offsets(Kind::Pending, Cause::OpenTransaction, Side::Target, partition, hidden);
            } else if self.mode == ComparisonMode::Once && !hidden.is_empty() {
                findings.coverage.add(Gap::listed(
                    What::Records,
                    "the target's records behind an open transaction, whatever their timestamps",
                ));
            }
        }
        let unchecked: u64 = (0..self.pools.len()).map(|pool| self.explain_deletions(pool, findings)).sum();
        let explained = |side: Side| self.pools.iter().map(|pool| pool.explained[side]).sum::<u64>();
        let notes = [
            (unchecked, "offset", "that the source has deleted"),
            (
                explained(Side::Source) * u64::from(self.mode != ComparisonMode::Later),
                "record",
                "of the target from before the source's log",
            ),
            (
                explained(Side::Target) * u64::from(self.mode == ComparisonMode::First),
                "record",
                "of the source from before the target's log",
            ),
        ];
        let notes = notes.into_iter().filter(|(count, ..)| *count > 0);
        let gap = |(count, noun, what)| {
            Gap::listed(What::Deleted, format!("{} {what}", words::counted(count, noun))).counting(count)
        };
        findings.coverage.extend(notes.map(gap));
    }

    fn meaning(&mut self, discrepancy: &Discrepancy) -> Meaning {
        Some(match discrepancy.fault {
            Fault::Uncopied => return self.uncopied(discrepancy),
            Fault::Sourceless => return self.sourceless(discrepancy),
            // `--allow pending` is for records that are on their way, and must not excuse one that is overdue.
            Fault::Undecided if self.mode == ComparisonMode::Once && self.is_overdue(discrepancy) => {
                (Kind::Unknown, Some(Cause::OpenTransaction))
            }
            Fault::Undecided => (Kind::Pending, Some(Cause::OpenTransaction)),
            Fault::CopiedUndecided => (Kind::Pending, Some(Cause::CopiedUncommitted)),
            Fault::Altered => (Kind::Altered, None),
            Fault::HeadersLost => (Kind::Altered, Some(Cause::Headers)),
            Fault::RolledBack => (Kind::Altered, Some(Cause::RolledBack)),
            Fault::KeySplit => (Kind::Reordered, Some(Cause::KeySplit)),
            Fault::CopiedLate => (Kind::Reordered, Some(Cause::CopiedLate)),
            Fault::Skipped => (Kind::Skipped, None),
            Fault::ReadAgain => (Kind::Redelivered, None),
            Fault::ConflictingContent => (Kind::Unexpected, None),
            Fault::Surplus => (Kind::Duplicated, None),
            Fault::CopyOfAborted => (Kind::Unexpected, Some(Cause::Aborted)),
        })
    }

    fn is_overdue(&self, discrepancy: &Discrepancy) -> bool {
        let now = self.params.now;
        let waited = match &self.scans.source[discrepancy.partition as usize].progress {
            Some(progress) => progress.waited(now, discrepancy.offset, discrepancy.at).0,
            None => credible(discrepancy.at, now).map_or(0.0, |at| now.seconds_since(at)),
        };
        waited > self.params.grace_seconds
    }

    fn uncopied(&mut self, discrepancy: &Discrepancy) -> Meaning {
        let partition = discrepancy.partition as usize;
        let (overdue, passed) = (self.is_overdue(discrepancy), self.passed[partition] > Some(discrepancy.offset));
        let pool = &mut self.pools[if self.aligned { partition } else { 0 }];
        // A server must not take the backlog of a dead mirror for what the target has deleted.
        let at_head =
            self.horizons.source[partition].map_or(overdue && !pool.is_new, |horizon| discrepancy.offset < horizon);
        if at_head && pool.explained.target < pool.gone.target {
            pool.explained.target += 1;
            return (!pool.is_new).then_some((Kind::Unknown, Some(Cause::DeletedAtTarget)));
        }
        if at_head && pool.gone.target > 0 && self.aligned && self.horizons.source[partition].is_some() {
            return Some((Kind::Missing, Some(Cause::DeletedAtTarget)));
        }
        // A mirror writes to each target partition at its own pace. So a later copy proves a record missing only if
        // partitions are preserved.
        if passed && self.aligned {
            return Some((Kind::Missing, None));
        }
        // Only a one-off comparison gives this excuse, since a server must page for a copy that stays hidden.
        if pool.hidden > 0 && self.mode == ComparisonMode::Once {
            pool.hidden -= 1;
            return Some((Kind::Pending, Some(Cause::OpenTransaction)));
        }
        if self.mode == ComparisonMode::Once && credible(discrepancy.at, self.params.now).is_none() {
            return Some((Kind::Unknown, Some(Cause::Undated)));
        }
        Some(if overdue { (Kind::Missing, (!passed).then_some(Cause::Stalled)) } else { (Kind::Pending, None) })
    }

    fn sourceless(&mut self, discrepancy: &Discrepancy) -> Meaning {
        let partition = discrepancy.partition as usize;
        let pool = &mut self.pools[if self.aligned { partition } else { 0 }];
        let at_head = self.horizons.target[partition].is_none_or(|horizon| discrepancy.offset < horizon);
        // If the target sets its own timestamps, this may be the copy of a source record from before the period.
        let unseen = pool.gone.source + if self.restamped { pool.unread } else { 0 };
        let is_older = !self.restamped && discrepancy.at.is_some() && discrepancy.at < pool.source_first_at;
        if at_head && pool.explained.source < unseen {
            pool.explained.source += 1;
            return None;
        }
        let meaning = if is_older { (Kind::Unknown, Some(Cause::DeletedAtSource)) } else { (Kind::Unexpected, None) };
        self.params.period_of(Side::Target).holds(discrepancy.at).then_some(meaning)
    }

    /// Judges what the source has deleted. Returns how many of those offsets are simply outside the comparison.
    fn explain_deletions(&self, index: usize, findings: &mut FindingsBuilder) -> u64 {
        let (pool, since) = (&self.pools[index], self.params.period.since);
        let older = pool.explained.source;
        // The target has held this many records that may be their copies.
        let mut held = older + pool.gone.target;
        let falls_short = held < pool.gone.source;
        let mut unchecked = 0;
        let in_pool =
            |(partition, scan): &(usize, &PartitionScan)| !scan.left_out && (!self.aligned || *partition == index);
        let first = if self.aligned { index } else { 0 };
        for (partition, scan) in self
            .scans
            .source
            .iter()
            .enumerate()
            .skip(first)
            .take(if self.aligned { 1 } else { usize::MAX })
            .filter(in_pool)
        {
            let asked_for = since.is_some() && scan.first_at.is_none_or(|first| Some(first) >= since);
            for gone in &scan.gone {
                let copied_until = gone.start.plus(held).min(gone.end);
                held -= copied_until.past(gone.start);
                // Only a server has seen the records wait. Otherwise the copy may have begun after them.
                let surely_records = |progress: &Arc<SourceProgress>| {
                    !(progress.uneven || pool.uneven) || gone.end <= progress.read_until
                };
                let surely_records = scan.progress.as_ref().is_some_and(surely_records);
                let is_proven = falls_short && surely_records && (self.aligned || older + pool.gone.target == 0);
                let mut add = |kind, offsets| {
                    findings.add_offsets(kind, Cause::DeletedAtSource, Side::Source, partition, offsets)
                };
                match if pool.is_new { ComparisonMode::First } else { self.mode } {
                    ComparisonMode::Later if is_proven => {
                        add(Kind::Unknown, gone.start..copied_until);
                        add(Kind::Expired, copied_until..gone.end);
                    }
                    ComparisonMode::Later => add(Kind::Unknown, gone.clone()),
                    ComparisonMode::Once
                        if asked_for || (since.is_none() && (pool.source_is_empty || (falls_short && older > 0))) =>
                    {
                        add(Kind::Unknown, gone.clone())
                    }
                    _ if since.is_none() => unchecked += gone.end.past(gone.start),
                    _ => {}
                }
            }
        }
        unchecked
    }
}
