//! One client's state on one partition: the claims that wait for the log, and the records that wait for a claim.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Offset;
use crate::audit::evidence::{Claim, PartitionReceipts};
use crate::audit::gap_bound::{GapBound, GapBounds};
use crate::audit::offset_run::{OffsetRun, RunHistory};
use crate::log::Bounds;
use crate::offset::{joined, meets};

/// Once a group lags by more offset runs than this, the log is read for it only as far as it gets, to bound memory.
const MOST_PENDING: usize = 64;
const MOST_RANGES: usize = 1000;
const COMMITS_AT_EACH_END: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct WaitingClaim {
    pub claim: Claim,
    /// Whether the claim arrived since the last read, so that its offsets may have been read without cuts at its ends.
    pub is_new: bool,
    /// Set if the log ended short of the claim: where, and whether that was the leader's log end or the high watermark.
    pub log_end: Option<(Offset, bool)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct PartitionState {
    /// The first offset that is audited for this client.
    pub origin: Offset,
    pub read_until: Offset,
    /// The runs for which a receipt is still expected, and those that a waiting claim covers.
    pub offset_runs: Vec<OffsetRun>,
    pub waiting: Vec<WaitingClaim>,
    /// The commits and the earlier runs that date a gap. Its claims are empty, since those are in `waiting`.
    pub receipts: PartitionReceipts,
    /// Among the offsets that were read and dropped, `waived` were never reported, and `repeated` more than once. A
    /// late claim needs this to be counted as a first delivery or a redelivery.
    pub waived: Vec<Range<Offset>>,
    repeated: Vec<Range<Offset>>,
    pub last_commit: Option<Offset>,
}

impl PartitionState {
    pub fn new(origin: Offset) -> Self {
        let (offset_runs, waiting, receipts, waived, repeated) = Default::default();
        Self { origin, read_until: origin, offset_runs, waiting, receipts, waived, repeated, last_commit: None }
    }

    pub fn admit(
        &mut self,
        new: PartitionReceipts,
        is_own: impl Fn(usize) -> bool,
        log_end: Option<Offset>,
        bounds: &Bounds,
    ) {
        self.receipts.commits.extend(new.commits);
        for claim in new.claims {
            match claim.extent().end <= self.origin {
                true => self.receipts.earlier.push(GapBound {
                    offsets: claim.extent(),
                    session: claim.session,
                    span: claim.span,
                }),
                false => self.waiting.push(WaitingClaim { claim, is_new: true, log_end: None }),
            }
        }
        // A client may learn its cluster id only after its first receipts, so claims on another cluster can get in.
        self.waiting.retain(|one| is_own(one.claim.session));
        let end = log_end.unwrap_or(bounds.high_watermark);
        for one in self.waiting.iter_mut().filter(|one| one.log_end.is_none() && one.claim.extent().end > end) {
            // A record above the high watermark may only be on its way to the followers, so it gets one more round.
            one.log_end = (log_end.is_some() || !one.is_new).then_some((end, log_end.is_some()));
        }
    }

    /// The offset up to which this client wants the log read in this round.
    pub fn reach(&self, horizon: Offset, commit: Option<Offset>, is_producers: bool, lacks_receipts: bool) -> Offset {
        let claimed = self.waiting.iter().map(|one| one.claim.extent().end).max();
        let is_held_up = !is_producers && self.owed().filter(|one| one.history.is_ahead).count() > MOST_PENDING;
        let frontier = match (lacks_receipts, is_held_up) {
            (true, _) => claimed,
            (_, true) => claimed.max(commit),
            _ => return horizon,
        };
        frontier.unwrap_or(Offset::ZERO).min(horizon)
    }

    /// Returns the offsets to read (`tail`, and earlier ones for late claims), the offsets at which runs must be cut,
    /// and whether values must be summed.
    pub fn needs(
        &self,
        tail: Range<Offset>,
        commit: Option<Offset>,
        log_start: Offset,
    ) -> (Vec<Range<Offset>>, Arc<[Offset]>, bool) {
        let late = self.waiting.iter().filter(|one| one.is_new).map(|one| one.claim.extent());
        // A run in which the commit has stopped is read again and cut there, as its first part may have been skipped.
        let resting = commit
            .filter(|_| commit == self.last_commit)
            .filter(|commit| self.owed().any(|one| one.offsets.start < *commit && *commit < one.offsets.end));
        let again = late.chain(resting.map(|commit| commit..commit.plus(1)));
        let clipped = |offsets: Range<Offset>| offsets.start.max(log_start)..offsets.end.min(tail.start);
        let again = joined(again.map(clipped).filter(|offsets| !offsets.is_empty()).collect());
        let held = self.offset_runs.iter().map(|one| one.offsets.clone()).filter(|offsets| meets(&again, offsets));
        let all = again.iter().cloned().chain(held.clone().map(clipped)).chain([tail.clone()]);
        let wanted = joined(all.filter(|offsets| !offsets.is_empty()).collect());

        let runs = self.waiting.iter().flat_map(|one| &one.claim.runs).map(|run| run.offsets.clone());
        let edges = runs.chain(held).chain(self.waived.iter().chain(&self.repeated).cloned());
        let commits = self.receipts.commits.iter().map(|one| one.offsets.start).chain(commit);
        let mut cuts: Vec<Offset> =
            edges.flat_map(|one| [one.start, one.end]).chain(commits).chain([self.origin, tail.start]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        (wanted, cuts.into(), self.waiting.iter().any(|one| one.claim.content.is_some()))
    }

    pub fn owed(&self) -> impl Iterator<Item = &OffsetRun> + Clone {
        self.offset_runs.iter().filter(|one| one.history.is_owed)
    }

    /// The history for a run that has just been read. `old` are the runs that it may replace, if it was read before.
    pub fn history_of(&self, run: &OffsetRun, old: &[OffsetRun]) -> RunHistory {
        let start = run.offsets.start;
        let held =
            old.get(old.partition_point(|one| one.offsets.end <= start)).filter(|one| one.offsets.start <= start);
        let times = match held {
            _ if start >= self.read_until => {
                return RunHistory { is_owed: run.state.is_committed(), ..RunHistory::default() };
            }
            Some(held) => return held.history,
            None if meets(&self.waived, &run.offsets) => 0,
            None => 1 + u8::from(meets(&self.repeated, &run.offsets)),
        };
        RunHistory { times, ..RunHistory::default() }
    }

    /// The offsets that the waiting claims cover.
    pub fn claimed(&self) -> Vec<Range<Offset>> {
        joined(self.waiting.iter().flat_map(|one| &one.claim.runs).map(|run| run.offsets.clone()).collect())
    }

    /// Drops the runs, gap bounds and commits that no later round needs.
    pub fn prune(&mut self) {
        let claimed = self.claimed();
        let mut follows_one = false;
        let done = self.offset_runs.extract_if(.., |one| {
            let is_done = !one.history.is_owed && !meets(&claimed, &one.offsets);
            one.history.follows_gap |= std::mem::replace(&mut follows_one, is_done);
            is_done
        });
        self.repeated.extend(done.filter(|one| one.history.times > 1).map(|one| one.offsets));
        for ranges in [&mut self.waived, &mut self.repeated] {
            *ranges = joined(std::mem::take(ranges));
            ranges.drain(..ranges.len().saturating_sub(MOST_RANGES));
        }

        let all = GapBounds::new(std::mem::take(&mut self.receipts.earlier));
        let future = self.read_until..self.read_until;
        let brackets = self.owed().map(|one| &one.offsets).chain([&future]).map(|gap| all.around(gap));
        let mut kept: Vec<GapBound> =
            brackets.flat_map(|one| [one.before, one.after]).chain([all.first()]).flatten().cloned().collect();
        kept.sort_unstable_by_key(|one| (one.offsets.start, one.offsets.end, one.session, one.span.until));
        kept.dedup();
        let reported = all.around(&future).before.map_or(Offset::ZERO, |last| last.offsets.end);
        self.receipts.earlier = kept;

        // Keep the least commit, as the known start, and those past the last reported offset, which can date a gap.
        let commits = &mut self.receipts.commits;
        let least =
            commits.iter().min_by_key(|one| one.offsets.start).filter(|one| one.offsets.start < reported).cloned();
        commits.retain(|one| one.offsets.start >= reported);
        commits.sort_by_key(|one| one.span.until);
        if commits.len() > 2 * COMMITS_AT_EACH_END {
            commits.drain(COMMITS_AT_EACH_END..commits.len() - COMMITS_AT_EACH_END);
        }
        commits.extend(least);
    }

    pub fn visit_sessions(&mut self, visit: &mut impl FnMut(&mut usize)) {
        self.waiting.iter_mut().for_each(|one| visit(&mut one.claim.session));
        self.receipts.earlier.iter_mut().chain(&mut self.receipts.commits).for_each(|one| visit(&mut one.session));
    }
}
