//! Detects a backlog that shrank without being processed: by a commit that jumped, by retention, or by truncation. Lag
//! alone would show each of these as a recovery.

use serde::{Deserialize, Serialize};

use super::Reset;
use super::backlog::{Backlog, LastSample};
use super::skip_signs::Signs;
use super::speed::Step;
use crate::alert::AlertKind;
use crate::{Offset, OffsetRange, Timestamp};

/// A commit that moves this many times faster than ever before has jumped.
const JUMP_FACTOR: f64 = 20.0;
/// A running consumer can be tuned to be this much faster, so a smaller jump is only a suspicion.
const SURE_JUMP_FACTOR: f64 = 100.0;
/// The smallest moves that can be jumps: for a consumer whose speed we have measured, for one that we have only seen
/// keeping up, and for one that we have never seen move.
const SMALLEST_JUMPS: [u64; 3] = [1000, 10_000, 1_000_000];
/// A backlog that is at risk, of a consumer whose speed we know or that has just been replaced, takes less to be a jump.
const SMALLEST_JUMP_IN_TROUBLE: u64 = 10;
/// A new member that clears a backlog this many times faster than the old one worked has more likely been reset.
const RESTART_FACTOR: f64 = 3.0;
/// Retention has overtaken a group between two samples if it deleted this many times what the group could have read.
const OVERTAKEN_FACTOR: f64 = 3.0;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct DetectedLoss {
    pub kind: AlertKind,
    pub range: OffsetRange,
    /// False where there is a harmless explanation too, such as a consumer that is faster than it has shown.
    pub sure: bool,
    #[serde(skip)]
    pub sign: LossSign,
}

/// What shows a loss.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum LossSign {
    #[default]
    Speed,
    NoMembers,
    FirstCommit,
    Unsubscribed,
    /// The group was deleted, and has come back.
    Return,
    /// It happened while the group was not watched or not reading, so what exactly was lost is not known.
    Unwatched,
}

impl DetectedLoss {
    pub fn sure(kind: AlertKind, range: OffsetRange) -> Self {
        Self { kind, range, sure: true, sign: LossSign::Speed }
    }
}

/// What is known of the group when its commit moves.
#[derive(Debug, Clone, Copy)]
pub(super) struct MoveContext {
    pub now: Timestamp,
    pub signs: Signs,
    pub stalled: bool,
    /// Whether the backlog was held by a long transaction, whose records a consumer passes at once if it aborts.
    pub may_be_aborted: bool,
    /// Whether the same records waited in the last two samples, on a topic whose consumers don't delete what they read.
    pub was_idle: bool,
    /// Whether this is the first sample after a restart, on such a topic.
    pub is_first_after_restart: bool,
    pub at_risk: bool,
    pub has_deadline: bool,
    pub measured: bool,
    /// Whether the partition had an owner in this sample or the one before, and whether it ever had.
    pub has_owner: bool,
    pub ever_had_owner: bool,
    /// For a group without a commit: the first offset that it has to read whatever its `auto.offset.reset`.
    pub sure_from: Option<Offset>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct LossDetector {
    /// The most offsets a second that the commit has moved between two samples.
    peak: f32,
    /// Nothing but markers lay between the commit and this offset.
    clear_until: Option<Offset>,
    expiry_reported_until: Option<Offset>,
    /// Whether all that expired is one offset that we never saw waiting. It may have been a transaction's marker.
    pub may_be_marker: bool,
    /// The offsets between the end of the log and a commit that lay beyond it.
    overshoot: Option<Box<OffsetRange>>,
    /// A suspected jump into the middle of the backlog, with its rate. The next step shows whether the consumer has
    /// just become faster.
    suspect: Option<Box<(DetectedLoss, f32)>>,
}

impl LossDetector {
    /// The offsets that retention deleted before they were committed.
    pub fn expired(&self, backlog: &Backlog) -> u64 {
        backlog.commit.map_or(0, |commit| backlog.log_start.past(self.first_unread(commit)))
    }

    /// Reports each loss once. If `step` was a jump, it is cleared, so that it does not count as throughput.
    pub fn check(
        &mut self,
        partition: i32,
        seen: Option<&LastSample>,
        backlog: &Backlog,
        context: MoveContext,
        step: &mut Option<Step>,
    ) -> Option<Box<DetectedLoss>> {
        if seen.is_some_and(|seen| backlog.commit < seen.commit) {
            (self.clear_until, self.expiry_reported_until) = (None, None);
        }
        // A commit that stayed put while the log grew up to it has skipped all that was written meanwhile.
        let overshoot = self.overshoot.take().filter(|range| backlog.commit > Some(range.to));
        let unread_from = backlog.commit.or(context.sure_from.filter(|_| context.stalled));
        // Only one loss is reported for a sample. An expiry that is left out here is still found in the next.
        let vanished = (overshoot.map(|range| DetectedLoss::sure(AlertKind::CommitJumped, *range)))
            .or_else(|| truncation(partition, seen?, backlog))
            .or_else(|| self.expiry_before_first_commit(partition, seen?, backlog, context))
            .or_else(|| self.expiry_without_commit(partition, seen?, backlog, context))
            .or_else(|| first_commit(partition, seen?, backlog, context))
            .or_else(|| logged_reset(partition, seen, backlog, context.signs).inspect(|_| *step = None))
            .or_else(|| self.check_move(partition, seen?, backlog, context, step))
            .or_else(|| {
                let unread_from = unread_from?;
                let expired = self.check_expiry(partition, unread_from, backlog.log_start)?;
                self.may_be_marker =
                    backlog.log_start.past(unread_from) == 1 && seen.is_none_or(|seen| seen.head_at.is_none());
                Some(DetectedLoss { sure: !self.may_be_marker, ..expired })
            });
        if backlog.waiting == 0 && self.expired(backlog) == 0 {
            self.clear_until = Some(backlog.end);
        }
        vanished.map(Box::new)
    }

    pub fn note_overshoot(&mut self, range: Option<OffsetRange>) {
        self.overshoot =
            self.overshoot.take().filter(|known| Some(known.to) == range.map(|range| range.to)).or(range.map(Box::new));
    }

    /// The most offsets that the commit can pass in this time without that being a surprise.
    pub fn most_offsets_in(&self, seconds: f64) -> f64 {
        (RESTART_FACTOR * f64::from(self.peak) * seconds).max(SMALLEST_JUMP_IN_TROUBLE as f64)
    }

    pub fn has_seen_a_move(&self) -> bool {
        self.peak > 0.0
    }

    /// Whether a step is large, and far faster than any that the consumer has made.
    pub fn is_unheard_of(&self, offsets: f64, seconds: f64) -> bool {
        offsets >= (JUMP_FACTOR * f64::from(self.peak) * seconds).max(SMALLEST_JUMPS[0] as f64)
    }

    /// Passes over the markers that are known to follow a commit.
    pub fn first_unread(&self, commit: Offset) -> Offset {
        self.clear_until.map_or(commit, |clear| clear.max(commit))
    }

    fn check_expiry(&mut self, partition: i32, commit: Offset, log_start: Offset) -> Option<DetectedLoss> {
        let from = self.first_unread(commit).max(self.expiry_reported_until.unwrap_or(commit));
        let range = OffsetRange::until(partition, from, log_start)?;
        self.expiry_reported_until = Some(log_start);
        Some(DetectedLoss::sure(AlertKind::OffsetsExpired, range))
    }

    /// A first commit does not show where the consumer began, so records that waited and are now deleted may be unread.
    fn expiry_before_first_commit(
        &mut self,
        partition: i32,
        seen: &LastSample,
        backlog: &Backlog,
        context: MoveContext,
    ) -> Option<DetectedLoss> {
        let from = context.sure_from.map_or(seen.position, |sure_from| sure_from.max(seen.position));
        let is_deleted = backlog.log_start.min(seen.end) > from.plus(1);
        let was_unread = context.stalled || context.was_idle || context.is_first_after_restart;
        (seen.commit.is_none() && is_deleted && was_unread && (backlog.commit.is_some() || !context.has_owner))
            .then_some(())?;
        let expired = self.check_expiry(partition, from, backlog.log_start)?;
        Some(DetectedLoss { sure: context.stalled && backlog.commit.is_none(), sign: LossSign::Unwatched, ..expired })
    }

    /// Records that were there before our first sample may be none of the group's, but under a deadline they are in doubt.
    fn expiry_without_commit(
        &mut self,
        partition: i32,
        seen: &LastSample,
        backlog: &Backlog,
        context: MoveContext,
    ) -> Option<DetectedLoss> {
        let has_waited = seen.commit.is_none() && backlog.commit.is_none() && seen.head_at.is_some();
        (has_waited && context.has_deadline && backlog.waiting == 0).then_some(())?;
        let expired = self.check_expiry(partition, seen.position, backlog.log_start)?;
        Some(DetectedLoss { sure: context.stalled, ..expired })
    }

    fn is_jump(&self, offsets: u64, step: Step, within_reach: f64, context: MoveContext) -> bool {
        let in_trouble = context.stalled || context.at_risk;
        let smallest = match (context.measured || !context.has_owner, self.peak > 0.0) {
            _ if context.measured && in_trouble => SMALLEST_JUMP_IN_TROUBLE,
            (true, _) => SMALLEST_JUMPS[0],
            (false, true) => SMALLEST_JUMPS[1],
            (false, false) => SMALLEST_JUMPS[2],
        };
        let too_fast = offsets >= smallest && offsets as f64 > JUMP_FACTOR * within_reach;
        let Signs { has_new_member, was_empty, logged_reset, .. } = context.signs;
        let member_came_and_went = was_empty && logged_reset == Reset::None;
        // `kafka-consumer-groups` resets only a group without members. But a consumer that uses `assign()` never shows
        // as a member, so its ordinary commits must not count as resets.
        let like_a_reset = !(context.has_owner || context.signs.has_epoch || member_came_and_went || step.busy)
            && (context.ever_had_owner || self.peak == 0.0);
        // A consumer that was down and is back has only ever kept up, so its speed is unknown. Where the old member was
        // still there a sample ago, somebody has stepped in.
        let factor = if context.measured { RESTART_FACTOR } else { JUMP_FACTOR };
        let like_a_restart = has_new_member
            && (context.measured || !(was_empty || logged_reset == Reset::None))
            && !step.busy
            && offsets >= SMALLEST_JUMP_IN_TROUBLE
            && offsets as f64 > factor * within_reach;
        (too_fast && (context.measured || in_trouble)) || ((like_a_reset || like_a_restart) && in_trouble)
    }

    fn check_move(
        &mut self,
        partition: i32,
        seen: &LastSample,
        backlog: &Backlog,
        context: MoveContext,
        step: &mut Option<Step>,
    ) -> Option<DetectedLoss> {
        let before = seen.commit?;
        let waited = |until: Offset| OffsetRange::until(partition, seen.position, until).filter(|_| seen.waiting > 0);
        let Some(commit) = backlog.commit else {
            return waited(seen.end).map(|range| DetectedLoss::sure(AlertKind::CommitsVanished, range));
        };
        let interval = context.now.seconds_since(seen.at);
        let rate = step.map_or(0.0, |step| step.offsets / interval);
        if let Some((jump, jump_rate)) = self.suspect.take().map(|suspect| *suspect) {
            if rate * JUMP_FACTOR < f64::from(jump_rate) && backlog.waiting > 0 {
                return Some(jump);
            }
            self.peak = jump_rate;
        }
        let within_reach = f64::from(self.peak) * interval;
        let overtaken = backlog.log_start.min(seen.end).past(seen.position) as f64 > OVERTAKEN_FACTOR * within_reach;
        if step.is_some() && (context.measured || context.stalled) && overtaken && commit >= backlog.log_start {
            // A group that was moving may have sped up and deleted what it had read, as Kafka Streams does.
            self.peak = self.peak.max(if context.stalled { 0.0 } else { rate as f32 });
            *step = None;
            return self
                .check_expiry(partition, before, backlog.log_start)
                .map(|expired| DetectedLoss { sure: context.stalled, ..expired });
        }
        // Records that nobody was reading, and that are now both committed and deleted, may have gone in either order.
        let was_idle = context.stalled || context.was_idle || (context.signs.was_empty && context.ever_had_owner);
        let deleted_until =
            if context.is_first_after_restart { backlog.log_start } else { backlog.log_start.min(seen.end) };
        if step.is_some() && (was_idle || context.is_first_after_restart) && deleted_until > seen.position.plus(1) {
            let expired = self.check_expiry(partition, before, backlog.log_start);
            return expired.map(|expired| DetectedLoss { sure: false, sign: LossSign::Unwatched, ..expired });
        }
        // A single offset that was not read may be a marker.
        let is_reset = context.signs.is_reset && (seen.waiting > 1 || seen.head_at.is_some());
        // Only records that we saw waiting can be said to have been skipped.
        let skipped = waited(commit.min(seen.readable_end)).filter(|range| {
            step.is_some_and(|step| {
                is_reset || (!context.may_be_aborted && self.is_jump(range.count(), step, within_reach, context))
            })
        });
        let beyond =
            |factor: f64| self.peak > 0.0 && skipped.is_some_and(|range| range.count() as f64 > factor * within_reach);
        let sure = if context.has_owner { context.measured && beyond(SURE_JUMP_FACTOR) } else { beyond(JUMP_FACTOR) };
        let sure = sure || (is_reset && context.signs.has_lost_epoch);
        if skipped.is_none() || !(sure || is_reset) {
            self.peak = self.peak.max(rate as f32);
        }
        let sign = if is_reset { LossSign::NoMembers } else { LossSign::Speed };
        // The records that came after the last sample are behind the commit too.
        let jump = DetectedLoss { kind: AlertKind::CommitJumped, range: skipped.and(waited(commit))?, sure, sign };
        if step.take().is_some_and(|step| step.busy) && !is_reset {
            self.suspect = Some(Box::new((jump, rate as f32)));
            return None;
        }
        Some(jump)
    }
}

/// A consumer that finds a partition late starts at its end, unless `auto.offset.reset` says otherwise.
fn first_commit(partition: i32, seen: &LastSample, backlog: &Backlog, context: MoveContext) -> Option<DetectedLoss> {
    let before_member = context.sure_from.filter(|_| context.stalled || context.at_risk);
    let until = context.signs.unowned_until.or(before_member);
    let until = until.filter(|until| seen.commit.is_none() && backlog.commit >= Some(*until))?;
    let range = OffsetRange::until(partition, seen.position, until).filter(|range| range.count() > 1)?;
    Some(DetectedLoss { kind: AlertKind::CommitJumped, range, sure: false, sign: LossSign::FirstCommit })
}

fn logged_reset(partition: i32, seen: Option<&LastSample>, backlog: &Backlog, signs: Signs) -> Option<DetectedLoss> {
    let (from, to) = match signs.logged_reset {
        Reset::Made { from, to } | Reset::Deleted { from, to: Some(to) } => (from, to.min(backlog.commit?)),
        Reset::Deleted { from, to: None } => (from, backlog.end),
        Reset::Unknown | Reset::None => return None,
    };
    let range =
        OffsetRange::until(partition, from.max(seen.map(|seen| seen.position)).unwrap_or(backlog.log_start), to)?;
    // A single offset that was not read may be a marker.
    let has_records =
        range.count() > 1 || seen.is_some_and(|seen| range.from == seen.position && seen.head_at.is_some());
    let jump = DetectedLoss::sure(AlertKind::CommitJumped, range);
    has_records.then_some(match signs.logged_reset {
        Reset::Deleted { to: None, .. } => DetectedLoss::sure(AlertKind::CommitsVanished, range),
        Reset::Deleted { .. } => DetectedLoss { sure: false, sign: LossSign::Return, ..jump },
        _ => DetectedLoss { sign: LossSign::NoMembers, ..jump },
    })
}

fn truncation(partition: i32, seen: &LastSample, backlog: &Backlog) -> Option<DetectedLoss> {
    let range = OffsetRange::until(partition, backlog.end.max(seen.position), seen.end).filter(|_| seen.waiting > 0)?;
    Some(DetectedLoss::sure(AlertKind::LogTruncated, range))
}
