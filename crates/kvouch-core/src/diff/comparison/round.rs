//! Ends a round: joins what was collected, and decides whether that was enough.

use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Comparison;
use crate::diff::entry::Preserved;
use crate::diff::explain::{ComparisonMode, Explainer, FindingsBuilder, horizons};
use crate::diff::join::join;
use crate::diff::last_values::join_by_key;
use crate::diff::pairing::Pairing;
use crate::diff::replays::route_replays;
use crate::diff::scan::PartitionScan;
use crate::diff::{ComparisonResult, Finding, Side, Sides, order};
use crate::finding::Kind;
use crate::log::Period;
use crate::spill::SpillError;
use crate::{Offset, OffsetRange, Timestamp};

/// If the target sets its own timestamps, a duplicate's source is sought this much earlier, beyond the grace period.
const LOOK_BACK_SECONDS: f64 = 900.0;
/// After this many rounds have shown that more windows are needed, all are read.
const MOST_WIDENINGS: usize = 3;
const MOST_SPANS: usize = 64;

/// What the engine must do after a round.
pub enum NextStep {
    /// Another round is needed.
    Again,
    /// Another round is needed, after `look_back` has been given the source's offsets at this time.
    LookBack(Timestamp),
    Done(Box<ComparisonResult>),
}

impl Comparison {
    /// Joins what was collected. That can take long, so call it off the async threads.
    pub fn end_round(&mut self) -> Result<NextStep, SpillError> {
        let commits =
            |side| self.scans[side].iter().filter(|_| self.params.cut_over).map(|scan| scan.position(side)).collect();
        let mut pairing =
            Pairing::new(&self.spill, self.scans.source.len(), self.params.period, Sides::from_fn(commits));
        pairing.firsts_in_period = self.scans.source.iter().map(|scan| scan.first_in_period).collect();
        pairing.replayed = route_replays(
            self.replays.lock().sorted(),
            Sides { source: &mut self.sinks.source.lock(), target: &mut self.sinks.target.lock() },
            &mut pairing,
        );
        let streams = Sides::from_fn(|side| self.sinks[side].lock().sorted().peekable());
        self.check_rereads();
        if self.has_new_failure || self.infer_compaction() {
            self.leave_out_failed(false);
            return Ok(NextStep::Again);
        }
        pairing.heads = self.heads.clone().unwrap_or_default();
        for (partition, windows) in self.proven() {
            windows.anchors().for_each(|anchor| pairing.anchor(partition as u32, anchor));
        }
        match self.by_key() {
            true => join_by_key(
                streams,
                self.preserved,
                &self.params,
                self.mode,
                &self.updated_keys,
                &self.spill,
                &mut pairing,
            ),
            false => join(streams, self.preserved, &self.spill, &mut pairing),
        }
        pairing.check_key_order(&self.key_places, self.mode != ComparisonMode::Once && !self.preserved.partitions);
        let mut findings = FindingsBuilder::new(&self.spill);
        let aligned = self.preserved.partitions && pairing.moved == 0;
        Explainer::new(&self.params, &self.scans, self.mode, aligned, &pairing)
            .explain(pairing.discrepancies.sorted(), &mut findings);
        let crossed = check_order(&mut pairing, &mut findings);
        self.spill.check()?;
        Ok(match self.reconsider(&mut pairing, &findings, &crossed) {
            Some(next) => next,
            None => NextStep::Done(Box::new(self.outcome(&mut pairing, findings))),
        })
    }

    /// The sides on which compaction may have caused the findings of a comparison that is done. The engine then reads
    /// on past their ends, and passes the keys that it finds to `leave_out_updated`.
    pub fn may_be_overtaken(&self, result: &ComparisonResult) -> Sides<bool> {
        let is_wrong = |(kind, _): (Kind, u64)| matches!(kind, Kind::Missing | Kind::Unexpected | Kind::Altered);
        let is_first_try = self.updated_keys.source.is_empty() && self.updated_keys.target.is_empty();
        Sides::from_fn(|side| {
            self.by_key() && is_first_try && self.has_holes[side] && result.counts.found().any(is_wrong)
        })
    }

    /// Takes the identities of the records past each side's end, for another round.
    pub fn leave_out_updated(&mut self, keys: Sides<HashSet<u64>>) {
        self.updated_keys = keys;
    }

    /// Asks for another round if this one has disproved one of its own assumptions, or has read too little.
    fn reconsider(&mut self, pairing: &mut Pairing, findings: &FindingsBuilder, crossed: &Crossed) -> Option<NextStep> {
        let mut again = pairing.moved > 0 && self.leave_out_failed(true);
        let seen = Preserved {
            partitions: self.preserved.partitions && pairing.moved == 0,
            timestamps: self.preserved.timestamps && pairing.restamped == 0,
        };
        // Records with one identity were told apart by a partition or timestamp that the mirror does not preserve.
        if pairing.has_repeated_identity && seen != self.preserved {
            (self.preserved, self.takes_all, again) = (seen, true, true);
        }
        // A key may have records both in windows that are equal and in those where records have moved.
        if pairing.moved > 0 && self.proven().any(|(_, windows)| !windows.all_chosen()) {
            (self.takes_all, again) = (true, true);
        }
        let has_lost_head =
            self.scans.source.iter().chain(&self.scans.target).any(|scan| scan.offsets.start > Offset::ZERO);
        if pairing.has_uneven_repeats
            && has_lost_head
            && !pairing.sure_firsts.is_empty()
            && self.heads.is_none()
            && self.mode != ComparisonMode::Later
        {
            (self.heads, again) = (Some(horizons(&self.scans, &pairing.sure_firsts)), true);
        }
        let unmatched = findings.has_sourceless
            || findings.counts.found().any(|(kind, _)| matches!(kind, Kind::Missing | Kind::Pending));
        // A replay that has filled a gap may bear a timestamp from after the period.
        let may_lie_outside = !seen.timestamps || pairing.paired == 0 || findings.counts[Kind::Missing] > 0;
        if self.params.period != Period::default() && unmatched && may_lie_outside {
            self.surveyed.iter_mut().for_each(|one| again |= one.windows.choose_unequal());
        }
        for (partition, spans) in crossed.iter().filter(|_| !self.takes_all) {
            let windows = &mut self.surveyed[*partition as usize].windows;
            spans.iter().for_each(|span| again |= windows.choose_around(span));
        }
        if pairing.oldest_sought.is_some() && std::mem::take(&mut self.is_cut_short) {
            self.scans.source.iter_mut().for_each(|scan| scan.offsets.end = scan.bounds.high_watermark);
            again = true;
        }
        if again {
            self.widenings += 1;
            self.takes_all |= self.widenings > MOST_WIDENINGS;
            self.sought = None;
            return Some(NextStep::Again);
        }
        let has_unread = self.mode == ComparisonMode::Later || self.proven().any(|(_, windows)| !windows.all_chosen());
        let misses_aborted = !self.takes_all && self.scans.source.iter().any(|scan| scan.scanned.aborted > 0);
        let has_sourceless = findings.has_sourceless || pairing.replayed > 0;
        if !has_sourceless || self.sought.is_some() || !(has_unread || misses_aborted) {
            return None;
        }
        self.sought = Some(Arc::new(std::mem::take(&mut pairing.sought_identities)));
        let margin =
            if seen.timestamps && pairing.paired > 0 { 0.0 } else { self.params.grace_seconds + LOOK_BACK_SECONDS };
        let oldest = pairing.oldest_sought.flatten().unwrap_or(self.params.now).plus(-margin);
        Some(if self.mode == ComparisonMode::Later { NextStep::LookBack(oldest) } else { NextStep::Again })
    }

    /// Fails each partition whose count of records differs from the survey's. A log that is truncated between two reads
    /// has other records under the same offsets.
    fn check_rereads(&mut self) {
        for side in Side::BOTH.into_iter().filter(|_| !self.takes_all).collect::<Vec<_>>() {
            let has_changed = |(index, scan): &(usize, &PartitionScan)| {
                scan.taken != self.surveyed[*index].windows.chosen_records(side)
            };
            let changed: Vec<usize> = self.compared(side).filter(has_changed).map(|(index, _)| index).collect();
            changed.into_iter().for_each(|index| self.fail(side, index, "the log changed while it was read".into()));
        }
    }
}

/// By source partition: the offsets that displaced records have crossed.
type Crossed = HashMap<u32, Vec<RangeInclusive<Offset>>>;

fn check_order(pairing: &mut Pairing, findings: &mut FindingsBuilder) -> Crossed {
    let mut crossed = Crossed::default();
    order::check(pairing.pairs.sorted(), |run, span| {
        let partition = run.first.partitions.0;
        let spans = crossed.entry(partition).or_default();
        spans.push(span);
        if spans.len() > MOST_SPANS {
            *spans = Vec::from_iter(
                spans.drain(..).reduce(|one, other| *one.start().min(other.start())..=*one.end().max(other.end())),
            );
        }
        if run.first.in_period {
            let range = OffsetRange { partition: partition as i32, from: run.first.source, to: run.last.source };
            let finding = Finding::of_offsets(Kind::Reordered, None, Side::Source, range);
            findings.add(Finding { count: run.records, ..finding }, run.first.gaps.0);
        }
    });
    crossed
}
