//! Tells a backlog that vanished from one that was worked off.

use serde::{Deserialize, Serialize};

use super::backlog::Backlog;
use super::progress::Seen;
use super::speed::Step;
use crate::alert::AlertKind;
use crate::{Offset, OffsetRange, Timestamp};

/// A commit that moves this many times faster than ever before has jumped.
const JUMP_FACTOR: f64 = 20.0;
/// One poll can return hundreds of records, so a smaller move is never a jump.
const SMALLEST_JUMP: u64 = 1000;
/// Retention has overtaken a group between two samples if it deleted this many times what the group could have read.
const OVERTAKEN_FACTOR: f64 = 3.0;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Vanished {
    pub kind: AlertKind,
    pub range: OffsetRange,
    /// False for a jump by a live consumer whose full speed we have never seen.
    pub sure: bool,
}

/// The circumstances of a move.
#[derive(Debug, Clone, Copy)]
pub(super) struct Advance {
    pub now: Timestamp,
    pub stalled: bool,
    pub measured: bool,
    pub has_members: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Vanishing {
    /// The most offsets a second that the commit has moved between two samples.
    peak: f32,
    /// Nothing but markers lay between the commit and this offset.
    clear_until: Option<Offset>,
    expiry_reported_until: Option<Offset>,
    /// A jump into the middle of the backlog, with its rate. The next step tells it from a consumer that got faster.
    suspect: Option<Box<(Vanished, f32)>>,
}

impl Vanishing {
    /// The offsets that retention deleted before they were committed.
    pub fn expired(&self, backlog: &Backlog) -> u64 {
        backlog.commit.map_or(0, |commit| backlog.log_start.past(self.first_unread(commit)))
    }

    /// Reports each loss once. A `step` that was a jump is taken away, since it is not throughput.
    pub fn check(
        &mut self,
        partition: i32,
        seen: Option<&Seen>,
        backlog: &Backlog,
        advance: Advance,
        step: &mut Option<Step>,
    ) -> Option<Box<Vanished>> {
        if seen.is_some_and(|seen| backlog.commit < seen.commit) {
            (self.clear_until, self.expiry_reported_until) = (None, None);
        }
        let moved = seen.and_then(|seen| self.check_move(partition, seen, backlog, advance, step));
        // One loss is told at a time; an expiry that is passed over now is still there at the next sample.
        let vanished = moved.or_else(|| self.check_expiry(partition, backlog.commit?, backlog.log_start));
        if backlog.waiting == 0 && self.expired(backlog) == 0 {
            self.clear_until = Some(backlog.end);
        }
        vanished.map(Box::new)
    }

    fn first_unread(&self, commit: Offset) -> Offset {
        self.clear_until.map_or(commit, |clear| clear.max(commit))
    }

    fn check_expiry(&mut self, partition: i32, commit: Offset, log_start: Offset) -> Option<Vanished> {
        let from = self.first_unread(commit).max(self.expiry_reported_until.unwrap_or(commit));
        let range = OffsetRange::until(partition, from, log_start)?;
        self.expiry_reported_until = Some(log_start);
        Some(Vanished { kind: AlertKind::OffsetsExpired, range, sure: true })
    }

    fn check_move(
        &mut self,
        partition: i32,
        seen: &Seen,
        backlog: &Backlog,
        advance: Advance,
        step: &mut Option<Step>,
    ) -> Option<Vanished> {
        let before = seen.commit?;
        let waited = |until: Offset| OffsetRange::until(partition, seen.position, until).filter(|_| seen.waiting > 0);
        let Some(commit) = backlog.commit else {
            return waited(seen.end).map(|range| Vanished { kind: AlertKind::CommitsVanished, range, sure: true });
        };
        let interval = advance.now.seconds_since(seen.at);
        let rate = step.map_or(0.0, |step| step.offsets / interval);
        if let Some((jump, jump_rate)) = self.suspect.take().map(|suspect| *suspect) {
            if rate * JUMP_FACTOR < f64::from(jump_rate) && backlog.waiting > 0 {
                return Some(jump);
            }
            self.peak = jump_rate;
        }
        let within_reach = f64::from(self.peak) * interval;
        let overtaken = backlog.log_start.min(seen.end).past(seen.position) as f64 > OVERTAKEN_FACTOR * within_reach;
        if step.is_some() && advance.measured && overtaken && commit >= backlog.log_start {
            *step = None;
            return self.check_expiry(partition, before, backlog.log_start);
        }
        // Only records that we saw waiting can be said to have been skipped, and only if we know what to expect.
        let skipped = waited(commit.min(seen.readable_end)).filter(|range| {
            step.is_some()
                && (advance.measured || advance.stalled)
                && range.count() >= SMALLEST_JUMP
                && range.count() as f64 > JUMP_FACTOR * within_reach
                && (self.peak > 0.0 || !advance.has_members)
        });
        let sure = self.peak > 0.0 && (advance.measured || !advance.has_members);
        if skipped.is_none() || !sure {
            self.peak = self.peak.max(rate as f32);
        }
        let jump = Vanished { kind: AlertKind::CommitJumped, range: skipped?, sure };
        if step.take().is_some_and(|step| step.busy) {
            self.suspect = Some(Box::new((jump, rate as f32)));
            return None;
        }
        Some(jump)
    }
}
