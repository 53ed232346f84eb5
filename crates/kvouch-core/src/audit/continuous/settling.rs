//! Applies the rules to what a round has read for one client and partition.

use std::collections::BTreeMap;
use std::ops::Range;

use super::log_progress::LogProgress;
use super::partition_state::PartitionState;
use super::round::{AuditRound, ReadPlan};
use super::round_result::RoundResult;
use super::settings::{ALERT_AFTER_MILLIS, HOUR_MILLIS};
use super::windows::OUT_OF_RANGE_WINDOW;
use crate::Offset;
use crate::audit::claims::{JoinedLog, MOST_OVERLAPS};
use crate::audit::delivery::{Delivery, GroupContext};
use crate::audit::evidence::{Claim, PartitionReceipts};
use crate::audit::offset_run::{OffsetRun, RecordState};
use crate::audit::production::Production;
use crate::audit::session::{ReceiptGap, Session};
use crate::audit::{Cause, Finding, Log};
use crate::finding::Kind;
use crate::log::Bounds;
use crate::offset::meets;

/// How long a late receipt can still correct a finding.
const CORRECTION_MILLIS: i64 = 24 * HOUR_MILLIS;
/// How long a late receipt is awaited for records without a finding, such as those of a producer without receipts.
const UNCLAIMED_MILLIS: i64 = 600_000;

/// What all partitions of one client are judged with in a round.
pub(super) struct SettleContext<'a> {
    pub round: &'a AuditRound,
    pub partitions: &'a BTreeMap<usize, LogProgress>,
    pub sessions: &'a [Session],
    /// The gaps in the producers' receipts.
    pub receipt_gaps: &'a [ReceiptGap],
    /// The group that is judged. None for the producers.
    pub group: Option<GroupContext<'a>>,
}

pub(super) struct PartitionSettler<'a> {
    pub context: &'a SettleContext<'a>,
    pub partition: (i32, &'a LogProgress),
    pub bounds: Bounds,
    /// If more offset runs than this have findings, the first are settled early, to bound memory.
    pub most_open: usize,
}

impl PartitionSettler<'_> {
    pub fn run(&self, state: &mut PartitionState, plan: ReadPlan, result: &mut RoundResult) {
        self.follow_the_log(state, result);
        self.take_offset_runs(state, plan, result);
        self.judge_claims(state, result);
        self.judge_gaps(state, result);
        if let Some(group) = self.context.group.as_ref().filter(|group| group.info.problem.is_none()) {
            state.last_commit = group.info.commits.get(&self.partition.0).map(|commit| commit.offset);
        }
        state.prune();
    }

    fn log(&self) -> &Log {
        &self.context.round.logs[self.partition.0 as usize]
    }

    /// Accounts for what was truncated after it was read, or deleted before.
    fn follow_the_log(&self, state: &mut PartitionState, result: &mut RoundResult) {
        let (start, end, id) = (self.bounds.start, self.log().intact_until(&self.bounds), self.partition.0);
        if end < state.read_until {
            result.give_up(state.offset_runs.extract_if(.., |one| one.offsets.end > end));
            state.receipts.earlier.retain(|one| one.offsets.end <= end);
            if self.context.group.is_none() {
                let lost =
                    Finding { upper_bound: self.partition.1.uneven, ..Finding::of(Kind::Lost, Some(Cause::Truncated)) };
                result.lasting.add_offsets(&lost, id, end..state.read_until);
            }
            (state.origin, state.read_until) = (state.origin.min(end), end);
        }
        if state.read_until < start {
            match &self.context.group {
                Some(group) => {
                    let (receipts, joined) = (with_waiting_runs(state), JoinedLog::unclaimed(id, &[]));
                    let delivery = self.delivery(group, &joined, &receipts);
                    delivery.judge_deleted(&delivery.group_position(), state.read_until, &mut result.lasting);
                }
                None => result.lasting.add_offsets(&Finding::unknown(Cause::Unread), id, state.read_until..start),
            }
            state.read_until = start;
        }
        // Deleted offsets can't be read again for a late claim, so a run that the claim would cut is given up.
        let mut edges = Vec::new();
        for one in state.waiting.iter_mut().filter(|one| one.is_new && one.claim.extent().start < start) {
            one.claim.content = None;
            edges.extend(one.claim.runs.iter().flat_map(|run| [run.offsets.start, run.offsets.end]));
        }
        edges.sort_unstable();
        let is_cut = |offsets: &Range<Offset>| {
            edges.get(edges.partition_point(|edge| *edge <= offsets.start)).is_some_and(|edge| *edge < offsets.end)
        };
        result.give_up(state.offset_runs.extract_if(.., |one| one.offsets.start < start && is_cut(&one.offsets)));
    }

    fn take_offset_runs(&self, state: &mut PartitionState, plan: ReadPlan, result: &mut RoundResult) {
        let old: Vec<OffsetRun> = state.offset_runs.extract_if(.., |one| meets(&plan.wanted, &one.offsets)).collect();
        let mut last_range = None;
        for mut run in plan.offset_runs {
            run.history = state.history_of(&run, &old);
            // A group must receive a replayed record like any other, but no producer reports one.
            run.history.is_owed &= self.context.group.is_some() || run.state != RecordState::Replayed;
            let range = plan.wanted.partition_point(|one| one.end <= run.offsets.start);
            run.history.follows_gap = last_range.replace(range) != Some(range);
            run.window = (run.offsets.start >= state.origin).then_some(run.window.unwrap_or(OUT_OF_RANGE_WINDOW));
            if let Some(window) = run.window.filter(|_| run.offsets.start >= state.read_until) {
                let tally = result.settled.entry(window).or_default();
                *if run.state == RecordState::Aborted { &mut tally.aborted } else { &mut tally.logged } += run.records;
            }
            state.offset_runs.push(run);
        }
        state.offset_runs.sort_unstable_by_key(|one| one.offsets.start);
        state.read_until = plan.until;
        state.waiting.iter_mut().for_each(|one| one.is_new = false);
        result.unread += plan.horizon.past(plan.until);
    }

    fn judge_claims(&self, state: &mut PartitionState, result: &mut RoundResult) {
        let read_until = state.read_until;
        let mut due: BTreeMap<Option<(Offset, bool)>, Vec<Claim>> = BTreeMap::new();
        for one in
            state.waiting.extract_if(.., |one| one.log_end.map_or(one.claim.extent().end, |(end, _)| end) <= read_until)
        {
            due.entry(one.log_end).or_default().push(one.claim);
        }
        for (log_end, claims) in due {
            let (end, is_the_leaders) = log_end.unwrap_or((read_until, true));
            let held = state.offset_runs.partition_point(|one| one.offsets.start < end);
            // Chunks of this size stay within the limit on overlaps, even if every claim covers every run.
            for claims in claims.chunks((MOST_OVERLAPS / held.max(1)).max(1)) {
                let (read, has_holes) = (self.bounds.start..end, self.partition.1.has_holes);
                let Ok(joined) = JoinedLog::new(self.partition.0, &state.offset_runs[..held], claims, &read, has_holes)
                else {
                    continue;
                };
                let times: Vec<usize> = match &self.context.group {
                    Some(group) => {
                        let delivery = self.delivery(group, &joined, &state.receipts);
                        delivery.judge_claims(&mut result.lasting, &mut result.report);
                        (0..held).map(|index| delivery.deliveries(index).count()).collect()
                    }
                    None => {
                        let production = self.production(&joined, &state.receipts, end, is_the_leaders.then_some(end));
                        production.judge_claims(&mut result.lasting, &mut result.report);
                        Vec::new()
                    }
                };
                let claimed: Vec<usize> = (0..held).filter(|index| joined.claims_on(*index).next().is_some()).collect();
                for index in claimed {
                    let history = &mut state.offset_runs[index].history;
                    (history.is_owed, history.times) =
                        (false, (usize::from(history.times) + times.get(index).unwrap_or(&0)).min(2) as u8);
                }
            }
            state
                .receipts
                .earlier
                .extend(claims.iter().flat_map(Claim::gap_bounds).filter(|one| one.offsets.end <= end));
        }
    }

    fn judge_gaps(&self, state: &mut PartitionState, result: &mut RoundResult) {
        let (claimed, now) = (state.claimed(), self.context.round.params.now.millis());
        let mut verdicts = self.verdicts(state, &claimed);
        let mut surplus =
            verdicts.iter().flatten().filter(|one| one.as_ref().is_none_or(|one| one.kind != Kind::Pending)).count();
        surplus = surplus.saturating_sub(self.most_open);
        let mut should_announce = vec![false; verdicts.len()];
        for (index, run) in state.offset_runs.iter_mut().enumerate().filter(|(_, one)| one.history.is_owed) {
            let (history, window) = (&mut run.history, run.window.unwrap_or(OUT_OF_RANGE_WINDOW));
            let Some(finding) = &verdicts[index] else {
                let tally = result.open.entry(window).or_default();
                *match history.kind.filter(|_| !meets(&claimed, &run.offsets)) {
                    Some(kind) => &mut tally.counts[kind],
                    None => &mut tally.awaited,
                } += run.records;
                continue;
            };
            let kind = finding.as_ref().map(|finding| finding.kind);
            let is_skipped = kind == Some(Kind::Skipped);
            if history.since.is_none() || history.kind != kind {
                (history.kind, history.since, history.is_announced) =
                    (kind, Some(now), is_skipped && history.was_skipped);
            }
            history.was_skipped = is_skipped || (history.was_skipped && kind != Some(Kind::Pending));
            history.is_ahead = finding.as_ref().is_some_and(|one| {
                one.kind == Kind::Pending || matches!(one.cause, Some(Cause::NoReceipts | Cause::Unreadable))
            });
            let age = now - history.since.unwrap_or(now);
            let is_settled = kind != Some(Kind::Pending)
                && (surplus > 0 || age >= if kind.is_some() { CORRECTION_MILLIS } else { UNCLAIMED_MILLIS });
            // Most unknown records are explained by the next receipt, so they are announced only after a wait.
            let is_lasting =
                kind != Some(Kind::Pending) && (kind != Some(Kind::Unknown) || is_settled || age >= ALERT_AFTER_MILLIS);
            should_announce[index] = is_lasting && !std::mem::replace(&mut history.is_announced, true);
            if is_settled {
                (history.is_owed, surplus) = (false, surplus.saturating_sub(1));
                state.waived.push(run.offsets.clone());
            }
            let tally = if is_settled { &mut result.settled } else { &mut result.open }.entry(window).or_default();
            *kind.map_or(&mut tally.unclaimed, |kind| &mut tally.counts[kind]) += run.records;
        }
        let joined = JoinedLog::unclaimed(self.partition.0, &state.offset_runs);
        result.new.walk(&joined, |index, _| verdicts[index].clone()?.filter(|_| should_announce[index]));
        result.correctable.walk(&joined, |index, _| verdicts[index].take()?.filter(|one| one.kind != Kind::Pending));
    }

    /// For each offset run: none if it is not judged in this round, or else its finding, if it has one.
    fn verdicts(&self, state: &PartitionState, claimed: &[Range<Offset>]) -> Vec<Option<Option<Finding>>> {
        let (receipts, joined) = (with_waiting_runs(state), JoinedLog::unclaimed(self.partition.0, &state.offset_runs));
        let is_unreadable = self.context.group.as_ref().is_some_and(|group| group.info.problem.is_some());
        let each = |judge: &dyn Fn(&OffsetRun) -> Option<Finding>| {
            let is_gap = |one: &OffsetRun| {
                let stands = is_unreadable && matches!(one.history.kind, Some(Kind::Skipped | Kind::Expired));
                one.history.is_owed && !stands && !self.context.round.lacks_receipts && !meets(claimed, &one.offsets)
            };
            state.offset_runs.iter().map(|one| is_gap(one).then(|| judge(one))).collect()
        };
        match &self.context.group {
            Some(group) => {
                let delivery = self.delivery(group, &joined, &receipts);
                let position = delivery.group_position();
                let before_start = Finding::unknown(Cause::BeforeStart).in_group(&group.info.id);
                let before_start = group.has_missed_its_start().then_some(before_start);
                each(&|run| delivery.undelivered(run, &position).or_else(|| before_start.clone()))
            }
            None => {
                let production = self.production(&joined, &receipts, self.bounds.high_watermark, None);
                let gap_bounds = production.gap_bounds();
                each(&|run| production.unclaimed(run, &gap_bounds))
            }
        }
    }

    fn delivery<'a>(
        &'a self,
        group: &'a GroupContext<'a>,
        joined: &'a JoinedLog<'a>,
        receipts: &'a PartitionReceipts,
    ) -> Delivery<'a> {
        let (sessions, params) = (self.context.sessions, &self.context.round.params);
        let uneven =
            self.partition.1.uneven || sessions.iter().any(|session| session.transactional && session.has_topic());
        Delivery {
            joined,
            receipts,
            sessions,
            group,
            params,
            retained: self.bounds.start..self.bounds.high_watermark,
            uneven,
        }
    }

    fn production<'a>(
        &'a self,
        joined: &'a JoinedLog<'a>,
        receipts: &'a PartitionReceipts,
        high_watermark: Offset,
        log_end: Option<Offset>,
    ) -> Production<'a> {
        let SettleContext { sessions, receipt_gaps, round, .. } = self.context;
        let leader_epoch = self.log().leadership.epoch;
        Production {
            joined,
            receipts,
            sessions,
            receipt_gaps,
            params: &round.params,
            high_watermark,
            log_end,
            leader_epoch,
        }
    }
}

fn with_waiting_runs(state: &PartitionState) -> PartitionReceipts {
    let waiting = state.waiting.iter().filter(|one| one.log_end.is_none()).flat_map(|one| one.claim.gap_bounds());
    let earlier = state.receipts.earlier.iter().cloned().chain(waiting).collect();
    PartitionReceipts { commits: state.receipts.commits.clone(), earlier, ..PartitionReceipts::default() }
}
