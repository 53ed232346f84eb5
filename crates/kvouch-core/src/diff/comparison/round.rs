//! Ends a round: joins what was collected, and decides whether that was enough.

use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;

use super::Comparison;
use crate::diff::entry::Kept;
use crate::diff::explain::{Explainer, Findings, Occasion, horizons};
use crate::diff::join::join;
use crate::diff::last_values::join_by_key;
use crate::diff::part::Part;
use crate::diff::replays::sort_out;
use crate::diff::trace::Trace;
use crate::diff::{Finding, Outcome, Side, Sides, order};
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
pub enum Next {
    /// Another round is needed.
    Again,
    /// Another round is needed, after `look_back` has been given the source's offsets at this time.
    LookBack(Timestamp),
    Done(Box<Outcome>),
}

impl Comparison {
    /// Joins what was collected. That can take long, so call it off the async threads.
    pub fn end_round(&mut self) -> Result<Next, SpillError> {
        let commits =
            |side| self.parts[side].iter().filter(|_| self.terms.cut_over).map(|part| part.position(side)).collect();
        let mut trace = Trace::new(&self.spill, self.parts.source.len(), self.terms.period, Sides::from_fn(commits));
        trace.replayed = sort_out(
            self.replays.lock().sorted(),
            Sides { source: &mut self.sinks.source.lock(), target: &mut self.sinks.target.lock() },
            &mut trace,
        );
        let streams = Sides::from_fn(|side| self.sinks[side].lock().sorted().peekable());
        self.check_rereads();
        if self.fails_anew || self.infer_compaction() {
            self.leave_out_failed(false);
            return Ok(Next::Again);
        }
        trace.heads = self.heads.clone().unwrap_or_default();
        for (partition, windows) in self.proven() {
            windows.anchors().for_each(|anchor| trace.anchor(partition as u32, anchor));
        }
        match self.by_key() {
            true => join_by_key(streams, self.kept, &self.terms, self.occasion, &self.spill, &mut trace),
            false => join(streams, self.kept, &self.spill, &mut trace),
        }
        let mut findings = Findings::new(&self.spill);
        let aligned = self.kept.partitions && trace.moved == 0;
        Explainer::new(&self.terms, &self.parts, self.occasion, aligned, &trace)
            .explain(trace.marks.sorted(), &mut findings);
        let crossed = check_order(&mut trace, &mut findings);
        self.spill.check()?;
        Ok(match self.reconsider(&mut trace, &findings, &crossed) {
            Some(next) => next,
            None => Next::Done(Box::new(self.outcome(&trace, findings))),
        })
    }

    /// Asks for another round if this one has disproved one of its own assumptions, or has read too little.
    fn reconsider(&mut self, trace: &mut Trace, findings: &Findings, crossed: &Crossed) -> Option<Next> {
        let mut again = trace.moved > 0 && self.leave_out_failed(true);
        let seen = Kept {
            partitions: self.kept.partitions && trace.moved == 0,
            timestamps: self.kept.timestamps && trace.restamped == 0,
        };
        // Records with one identity were told apart by a partition or timestamp that the mirror does not preserve.
        if trace.has_twins && seen != self.kept {
            (self.kept, self.takes_all, again) = (seen, true, true);
        }
        let has_lost_head =
            self.parts.source.iter().chain(&self.parts.target).any(|part| part.offsets.start > Offset::ZERO);
        if trace.has_odd_twins
            && has_lost_head
            && !trace.sure_firsts.is_empty()
            && self.heads.is_none()
            && self.occasion != Occasion::Later
        {
            (self.heads, again) = (Some(horizons(&self.parts, &trace.sure_firsts)), true);
        }
        let unmatched = findings.has_strays
            || findings.counts.found().any(|(kind, _)| matches!(kind, Kind::Missing | Kind::Pending));
        // A replay that has filled a gap may bear a timestamp from after the period.
        let may_lie_outside = !seen.timestamps || trace.paired == 0 || findings.counts[Kind::Missing] > 0;
        if self.terms.period != Period::default() && unmatched && may_lie_outside {
            self.surveyed.iter_mut().for_each(|one| again |= one.windows.choose_unequal());
        }
        for (partition, spans) in crossed.iter().filter(|_| !self.takes_all) {
            let windows = &mut self.surveyed[*partition as usize].windows;
            spans.iter().for_each(|span| again |= windows.choose_around(span));
        }
        if trace.oldest_stray.is_some() && std::mem::take(&mut self.is_cut_short) {
            self.parts.source.iter_mut().for_each(|part| part.offsets.end = part.bounds.high_watermark);
            again = true;
        }
        if again {
            self.widenings += 1;
            self.takes_all |= self.widenings > MOST_WIDENINGS;
            self.sought = None;
            return Some(Next::Again);
        }
        let has_unread = self.occasion == Occasion::Later || self.proven().any(|(_, windows)| !windows.all_chosen());
        let misses_aborted = !self.takes_all && self.parts.source.iter().any(|part| part.census.aborted > 0);
        let has_strays = findings.has_strays || trace.replayed > 0;
        if !has_strays || self.sought.is_some() || !(has_unread || misses_aborted) {
            return None;
        }
        self.sought = Some(Arc::new(std::mem::take(&mut trace.strays)));
        let margin =
            if seen.timestamps && trace.paired > 0 { 0.0 } else { self.terms.grace_seconds + LOOK_BACK_SECONDS };
        let oldest = trace.oldest_stray.flatten().unwrap_or(self.terms.now).plus(-margin);
        Some(if self.occasion == Occasion::Later { Next::LookBack(oldest) } else { Next::Again })
    }

    /// Fails each partition whose count of records differs from the survey's. A log that is truncated between two reads
    /// has other records under the same offsets.
    fn check_rereads(&mut self) {
        for side in Side::BOTH.into_iter().filter(|_| !self.takes_all).collect::<Vec<_>>() {
            let has_changed =
                |(index, part): &(usize, &Part)| part.taken != self.surveyed[*index].windows.chosen_records(side);
            let changed: Vec<usize> = self.compared(side).filter(has_changed).map(|(index, _)| index).collect();
            changed.into_iter().for_each(|index| self.fail(side, index, "the log changed while it was read".into()));
        }
    }
}

/// By source partition: the offsets that displaced records have crossed.
type Crossed = HashMap<u32, Vec<RangeInclusive<Offset>>>;

fn check_order(trace: &mut Trace, findings: &mut Findings) -> Crossed {
    let mut crossed = Crossed::default();
    order::check(trace.pairs.sorted(), |run, span| {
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
