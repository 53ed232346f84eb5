//! One group's progress on one partition: when it moved, by how much, and since when it has not.

use serde::{Deserialize, Serialize};

use super::backlog::{Backlog, LastSample, OffsetReading};
use super::hidden::FrozenWatermark;
use super::judgement::TopicContext;
use super::loss_detector::{DetectedLoss, LossDetector, MoveContext};
use super::reset_search::member_key;
use super::skip_signs::{Move, SignHistory};
use super::speed::{Speed, Step};
use super::{PartitionSample, Reset};
use crate::{Offset, OffsetRange, Timestamp};

/// Long enough for a page to have ended, and for a backlog to have grown again.
const LONG_GAP_SECONDS: f64 = 60.0;
/// A step that is this many times faster than the next was no lasting change of speed.
const SURGE_FACTOR: f32 = 3.0;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct PartitionHistory {
    pub partition: i32,
    pub seen: Option<LastSample>,
    pub unreadable_since: Option<Timestamp>,
    pub last_progress_at: Option<Timestamp>,
    /// Since when real work has waited with no progress.
    pub waiting_since: Option<Timestamp>,
    /// Whether the work waits for an open transaction, and not for the consumer.
    pub blocked: bool,
    /// The backlog below this offset may hold nothing that the group has to read, such as only transaction markers.
    pub doubtful_until: Option<Offset>,
    /// Whether the group has moved since this backlog arose.
    pub draining: bool,
    pub stalled: bool,
    pub at_risk: bool,
    /// Whether the only move since a stall fell in a gap in sampling, so that the group may have stalled again since.
    #[serde(skip)]
    pub moved_unseen: bool,
    /// Whether a backlog that was at risk was worked off in such a gap, so that the one that waits now is another.
    #[serde(skip)]
    pub cleared_unseen: bool,
    /// False until the first sample after a restore.
    #[serde(skip)]
    is_watched: bool,
    /// A hash of the last owner's id, kept because a rebalancing or empty group shows no owner.
    pub member: Option<u32>,
    pub speed: Speed,
    pub loss_detector: LossDetector,
    pub frozen: FrozenWatermark,
    step_from: Option<Timestamp>,
    step_timed: bool,
    served_from: Option<Timestamp>,
    /// Where the commit stood before it went back, and whether it has gone back twice without getting past that.
    rewound_from: Option<Offset>,
    looping: bool,
    pub had_owner: bool,
    /// Whether the group has ever committed the very end of the log, and so does not stop short at markers.
    reaches_the_end: bool,
    /// Whether the only move since a stall has left the backlog waiting, so that the stall may not be over.
    #[serde(skip)]
    pub stall_may_continue: bool,
    #[serde(skip)]
    pub signs: SignHistory,
    /// The end of the log when a transaction that had put the group at risk was over.
    #[serde(skip)]
    held_until: Option<Offset>,
    /// The rate of the last step, if that was far faster than any before it, and left work waiting.
    #[serde(skip)]
    pub surge: Option<f32>,
    /// When the commit last went back, and when it did before that.
    #[serde(skip)]
    rewound_at: Option<Box<(Timestamp, Option<Timestamp>)>>,
}

/// What happened between two samples.
#[derive(Debug, Clone, Default)]
pub(super) struct Change {
    pub step: Option<Step>,
    pub produced: u64,
    /// How long work was seen waiting before this step.
    pub pause: Option<f64>,
    pub vanished: Option<Box<DetectedLoss>>,
    /// Whether the commit has moved as it would in a skip, although work is the likelier cause.
    pub may_have_skipped: bool,
    /// Whether more speaks for a skip: a reset can't be ruled out, the speed is unheard of, or the leader epoch is gone.
    pub is_unverified: bool,
    /// Whether records that were at risk behind an open transaction have gone with its abort.
    pub is_aborted: bool,
}

impl PartitionHistory {
    /// `is_added` says that the group's topic had no such partition in an earlier sample.
    pub fn new(partition: i32, is_added: bool) -> Self {
        Self { partition, signs: SignHistory::new(is_added), ..Self::default() }
    }

    /// `topic_is_read` says that a member has owned, and the group has committed on, some partition of the topic.
    pub fn observe(
        &mut self,
        context: &TopicContext<'_>,
        topic_is_read: bool,
        sample: &PartitionSample,
        reading: &mut OffsetReading,
    ) -> Change {
        let (now, last_member) = (context.now, self.member);
        if let Some(owner) = &sample.owner {
            self.member = Some(member_key(&owner.consumer_id));
        }
        let backlog = match reading {
            OffsetReading::Known(backlog) => backlog,
            OffsetReading::Unreadable => {
                self.unreadable_since.get_or_insert(now);
                return Change::default();
            }
            OffsetReading::BeyondEnd => {
                let (speed, mut loss_detector) =
                    (std::mem::take(&mut self.speed), std::mem::take(&mut self.loss_detector));
                let ends = sample.high_watermark.zip(sample.commit.offset());
                loss_detector
                    .note_overshoot(ends.and_then(|(end, commit)| OffsetRange::until(self.partition, end, commit)));
                *self = Self { speed, loss_detector, member: self.member, ..Self::new(self.partition, false) };
                return Change::default();
            }
        };
        self.unreadable_since = None;
        let mut change = Change::default();
        let mut moved = false;
        let long_gap = context.policy.stall_after_seconds().min(LONG_GAP_SECONDS);
        let was_unwatched = !self.is_watched && self.seen.is_some_and(|seen| now.seconds_since(seen.at) >= long_gap);
        if let Some(seen) = self.seen {
            if seen.position == backlog.position && seen.waiting > 0 && backlog.waiting > 0 && seen.head_at.is_some() {
                backlog.head_at = backlog.head_at.or(seen.head_at);
                backlog.proven = backlog.commit.is_some();
            }
            self.cleared_unseen |= was_unwatched && self.at_risk && backlog.commit >= Some(seen.end);
            change.produced = backlog.end.past(seen.end);
            moved = self.follow_commit(now, &seen, backlog, &mut change);
        }
        let has_owner = std::mem::replace(&mut self.had_owner, sample.owner.is_some()) || sample.owner.is_some();
        let waited_seconds = self.seen.and_then(|seen| seen.head_at).map_or(0.0, |at| now.seconds_since(at));
        let evidence = Move { step: change.step, has_owner, last_member, member: self.member, waited_seconds };
        if self.blocked && (self.stalled || self.at_risk) {
            change.is_aborted = backlog.waiting == 0 && !moved;
            self.held_until = Some(backlog.end);
        }
        let context = MoveContext {
            now,
            signs: self.signs.observe(context, topic_is_read, sample, evidence),
            stalled: self.stalled,
            may_be_aborted: self.seen.is_some_and(|seen| Some(seen.position) < self.held_until),
            was_idle: !context.is_purged_by_consumer
                && self.seen.zip(self.waiting_since).is_some_and(|(seen, since)| since < seen.at),
            is_first_after_restart: !self.is_watched && !context.is_purged_by_consumer,
            at_risk: self.at_risk,
            has_deadline: context.policy.has_deadline(),
            measured: self.speed.is_measured(),
            has_owner,
            ever_had_owner: self.member.is_some(),
            sure_from: self.doubtful_until,
        };
        let within_reach = self.seen.map_or(0.0, |seen| self.loss_detector.most_offsets_in(now.seconds_since(seen.at)));
        let is_unheard_of = change
            .step
            .zip(self.seen)
            .is_some_and(|(step, seen)| self.loss_detector.is_unheard_of(step.offsets, now.seconds_since(seen.at)));
        let had_moved = self.loss_detector.has_seen_a_move();
        change.vanished =
            self.loss_detector.check(self.partition, self.seen.as_ref(), backlog, context, &mut change.step);
        let was_in_trouble = context.stalled || context.at_risk;
        let is_cleared =
            change.step.is_some_and(|step| !step.busy && (context.signs.has_new_member || step.offsets > within_reach));
        change.may_have_skipped =
            change.vanished.is_none() && is_cleared && (was_in_trouble || (is_unheard_of && had_moved));
        let has_pace = context.measured || self.speed.last_busy_at().is_some();
        let is_too_fast = has_pace && change.step.is_some_and(|step| step.offsets > within_reach);
        let may_be_reset =
            context.signs.has_new_member && matches!(sample.reset, Reset::Unknown | Reset::Deleted { .. });
        change.is_unverified = change.may_have_skipped
            && was_in_trouble
            && !context.may_be_aborted
            && (may_be_reset || is_too_fast || is_unheard_of || context.signs.has_lost_epoch);
        if let Some(step) = change.step {
            let rate = (step.offsets / step.seconds) as f32;
            // A consumer that has become faster stays so. One that has sought past some records falls back to its pace.
            if self.surge.take().is_some_and(|surge| step.busy && rate * SURGE_FACTOR < surge) {
                (change.may_have_skipped, change.is_unverified) = (true, true);
            }
            self.surge = (step.busy && is_too_fast && was_in_trouble && !context.may_be_aborted).then_some(rate);
        }
        if moved {
            self.stall_may_continue = self.stalled && change.step.is_some_and(|step| step.busy);
        }
        self.stall_may_continue &= backlog.waiting > 0;
        self.surge.take_if(|_| backlog.waiting == 0);
        self.is_watched = true;
        self.update_doubtful_until(backlog, moved, change.step);
        self.update_timers(now, backlog, moved);
        self.seen = Some(LastSample {
            at: now,
            commit: backlog.commit,
            position: backlog.position,
            end: backlog.end,
            readable_end: backlog.readable_end,
            waiting: backlog.waiting,
            head_at: backlog.head_at,
        });
        change
    }

    /// Updates `moved_unseen` after a sample. `gap_seconds` is the time since the sample before it.
    pub fn note_gap(&mut self, now: Timestamp, gap_seconds: f64, stall_after_seconds: f64) {
        if self.last_progress_at == Some(now) {
            self.moved_unseen = self.stalled && gap_seconds >= stall_after_seconds;
        }
        self.moved_unseen &= self.waiting_since.is_some();
    }

    /// Notes that the member has been busy until now, so that this partition's wait does not count against its speed.
    pub fn note_member_busy(&mut self, now: Timestamp) {
        self.served_from = self.served_from.and(Some(now));
        self.step_timed = true;
    }

    /// Whether the commit has gone back twice within this time, so that its moves may lead nowhere.
    pub fn keeps_rewinding(&self, now: Timestamp, seconds: f64) -> bool {
        self.rewound_at.as_ref().and_then(|times| times.1).is_some_and(|at| now.seconds_since(at) < seconds)
    }

    /// For a group without members: whether it had one here, and has not committed since.
    pub fn has_lost_its_member(&self) -> bool {
        self.member.is_some() && !self.signs.moves_without_members()
    }

    /// Whether something that the group has to read is known to wait.
    pub fn has_sure_work(&self, end: Offset) -> bool {
        // One more offset may be no more than the marker that closes a transaction.
        let allowance = u64::from(self.seen.is_some_and(|seen| seen.commit.is_some()));
        self.doubtful_until.is_none_or(|until| end.past(until) > allowance)
    }

    /// Returns whether the group made progress. Neither a rewind nor the jump back from one counts.
    fn follow_commit(&mut self, now: Timestamp, seen: &LastSample, backlog: &Backlog, change: &mut Change) -> bool {
        let (before, commit) = match (seen.commit, backlog.commit) {
            (Some(before), Some(commit)) if commit != before => (before, commit),
            (None, Some(_)) => {
                self.step_from = None;
                return true;
            }
            _ => return false,
        };
        if commit < before {
            self.rewound_at = Some(Box::new((now, self.rewound_at.take().map(|times| times.0))));
            self.looping = self.rewound_from.is_some();
            self.rewound_from = Some(before);
            (self.step_from, self.served_from) = (None, None);
            return false;
        }
        // Reading offsets again after a rewind is work, unless the group keeps looping over the same ones.
        let from = self.rewound_from.filter(|furthest| commit >= *furthest || self.looping).unwrap_or(seen.position);
        self.rewound_from.take_if(|furthest| commit > *furthest);
        let offsets = commit.past(from);
        if offsets == 0 {
            return false;
        }
        // Commits trail the work a little, so a small remainder does not show that the consumer was kept busy.
        let busy = backlog.waiting > 0 && seen.readable_end.past(commit) > (offsets / 4).max(1);
        let began = |from: Option<Timestamp>| from.filter(|_| busy || self.waiting_since.is_some()).unwrap_or(seen.at);
        change.step = Some(Step {
            offsets: offsets as f64,
            seconds: now.seconds_since(began(self.step_from)),
            served_seconds: now.seconds_since(began(self.served_from)),
            busy,
            timed: self.step_timed && !self.stalled,
        });
        let waited = self.waiting_since.filter(|_| !self.blocked).map(|since| seen.at.seconds_since(since));
        change.pause = waited.filter(|waited| *waited > 0.0);
        self.reaches_the_end |= commit == backlog.end;
        true
    }

    /// Updates `doubtful_until`. Offsets that were not fetched may hold only markers, and a group without a commit may
    /// skip them all by `auto.offset.reset`.
    fn update_doubtful_until(&mut self, backlog: &Backlog, moved: bool, step: Option<Step>) {
        let shown_real = backlog.commit.is_some()
            && backlog.waiting > 1
            && (self.reaches_the_end || step.is_some_and(|step| step.busy));
        let arose = moved || self.seen.is_none_or(|seen| seen.commit.is_some() != backlog.commit.is_some());
        if backlog.waiting == 0 {
            self.doubtful_until = Some(backlog.end);
        } else if backlog.proven
            || self.signs.is_added
            || (shown_real && (arose || self.doubtful_until <= Some(backlog.position)))
        {
            self.doubtful_until = None;
        } else if arose {
            self.doubtful_until = Some(backlog.end);
        }
    }

    fn update_timers(&mut self, now: Timestamp, backlog: &Backlog, moved: bool) {
        if moved {
            self.last_progress_at = Some(now);
        }
        let blocked = backlog.blocked.unwrap_or(self.blocked && !moved) && backlog.waiting > 0;
        let has_work = backlog.waiting > 0 && self.has_sure_work(backlog.end);
        let restart = moved || blocked != self.blocked;
        self.waiting_since = has_work.then(|| self.waiting_since.filter(|_| !restart).unwrap_or(now));
        self.blocked = blocked;
        self.draining = backlog.waiting > 0 && (self.draining || moved);
        if backlog.waiting == 0 || blocked {
            (self.step_from, self.served_from) = (None, None);
        } else if moved || self.step_from.is_none() {
            (self.step_from, self.served_from) = (Some(now), Some(now));
            self.step_timed = self.seen.is_some();
        }
    }
}
