//! Signs, other than speed, that a commit has skipped records: who was in the group, and what made the commit.

use super::judgement::TopicContext;
use super::speed::Step;
use super::{Commit, PartitionSample, Reset};
use crate::Offset;

/// What has happened on a partition since its last sample.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub step: Option<Step>,
    /// Whether the partition had an owner in this sample or the one before.
    pub has_owner: bool,
    /// The hash of the last owner that was seen before this sample, and up to now.
    pub last_member: Option<u32>,
    pub member: Option<u32>,
    /// The age of the record that was first in line.
    pub waited_seconds: f64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Signs {
    /// The commit has moved while the group had no members, and nothing shows that a consumer moved it.
    pub is_reset: bool,
    pub logged_reset: Reset,
    pub has_epoch: bool,
    /// The commit before had a leader epoch, as a consumer's has, and this one has none.
    pub has_lost_epoch: bool,
    /// The partition has another owner, as after a stop, a reset and a start between two samples.
    pub has_new_member: bool,
    /// Whether the group was without members in the sample before.
    pub was_empty: bool,
    /// For a partition without a commit: the records below this were written before a member had found it.
    pub unowned_until: Option<Offset>,
}

/// What is remembered to tell the [`Signs`]. It is not stored, since two samples bring it back.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct SignHistory {
    /// Set for a partition that we saw appear, until its first commit. All its records are for the group.
    pub is_added: bool,
    pub was_empty: bool,
    had_epoch: bool,
    had_owner: bool,
    /// How often the commit has moved since the partition last had an owner.
    moves_alone: u8,
    unowned_until: Option<Offset>,
}

impl SignHistory {
    pub fn new(is_added: bool) -> Self {
        Self { is_added, ..Self::default() }
    }

    pub fn moves_without_members(&self) -> bool {
        self.moves_alone > 0
    }

    /// Whether the commit has been seen to move only by members.
    pub fn moves_only_with_members(&self) -> bool {
        self.had_owner && self.moves_alone == 0
    }

    /// Whether another commit without members could be taken for a reset.
    pub fn doubts_a_lone_move(&self) -> bool {
        self.moves_alone < 2
    }

    pub fn observe(
        &mut self,
        context: &TopicContext<'_>,
        topic_is_read: bool,
        sample: &PartitionSample,
        moved: Move,
    ) -> Signs {
        // A consumer that calls `assign()`, or a job that runs between two samples, also commits without being seen. Its
        // commits have a leader epoch, or keep coming.
        let may_be_consumer = if moved.has_owner || context.job_pause_seconds.is_some() {
            true
        } else if moved.member.is_some() || !context.never_joined {
            self.moves_alone >= 2
        } else {
            let is_partial = moved.step.is_some_and(|step| step.busy);
            self.moves_alone > 0 || is_partial || moved.waited_seconds < context.policy.stall_after_seconds()
        };
        let signs = Signs {
            is_reset: context.is_empty
                && (sample.reset != Reset::None || !self.was_empty)
                && !sample.commit_has_epoch
                && (self.had_epoch || !may_be_consumer),
            logged_reset: sample.reset,
            has_epoch: sample.commit_has_epoch,
            has_lost_epoch: self.had_epoch && !sample.commit_has_epoch,
            has_new_member: moved.last_member.is_some() && moved.member != moved.last_member,
            was_empty: std::mem::replace(&mut self.was_empty, context.is_empty),
            unowned_until: self.unowned_until,
        };
        (self.had_epoch, self.had_owner) = (sample.commit_has_epoch, self.had_owner || moved.has_owner);
        self.moves_alone =
            if moved.has_owner { 0 } else { self.moves_alone.saturating_add(moved.step.is_some().into()) };
        let is_unowned = sample.owner.is_none() && (topic_is_read || self.is_added);
        match sample.commit {
            Commit::Never if is_unowned || (self.is_added && self.unowned_until.is_none()) => {
                self.unowned_until = sample.last_stable.or(sample.high_watermark)
            }
            Commit::At(_) => (self.unowned_until, self.is_added) = (None, false),
            Commit::Never | Commit::Unknown => {}
        }
        signs
    }
}
