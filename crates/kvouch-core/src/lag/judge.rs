//! Whether one partition's backlog is at risk: one small predicate a rule.

use super::arrivals::Written;
use super::backlog::Backlog;
use super::forecast::{Forecast, Limit, Urgency};
use super::judgement::{Doubt, Judgement, Risk, TopicContext};
use super::policy::JUST_ARRIVED_SECONDS;
use super::progress::PartitionHistory;
use super::sharing::FairShare;
use super::size_limit::Capacity;
use super::speed::{Basis, Rate};
use super::{AgeSource, Arrivals, Cause, Eta, RecordDeadlines, RecordTimes, Status};
use crate::Timestamp;
use crate::alert::Severity;

/// An alert resolves only once the urgency is below this, so that it does not flap around the threshold of 1.
const CLEAR_BELOW: f64 = 0.85;
/// Records on two partitions whose ages differ by less than this may have arrived in one burst.
const ONE_BURST_SECONDS: f64 = 60.0;
/// A stall shows after this share of the records' time, which leaves the rest to page and to act.
const STALL_SHARE: f64 = 0.5;
/// A consumer that commits more often than this may still pause for as long, as for a garbage collection.
const SHORTEST_STANDSTILL_SECONDS: f64 = 4.0;
/// Where the pace is not known: two of a client's automatic commits, by default.
const UNTIMED_STANDSTILL_SECONDS: f64 = 11.0;
/// A member that reads a partition has fetched a new record within this time.
const FETCH_SECONDS: f64 = 2.0;

/// All that is needed to judge one partition with a backlog.
pub(super) struct PartitionJudge<'a> {
    pub context: TopicContext<'a>,
    pub backlog: &'a Backlog,
    pub history: &'a PartitionHistory,
    pub arrivals: &'a Arrivals,
    pub deadlines: Option<&'a RecordDeadlines>,
    pub times: Option<&'a RecordTimes>,
    pub retention_seconds: Option<f64>,
    pub capacity: Option<Capacity>,
    pub pace: Option<(Rate, &'a FairShare)>,
    /// Set while the member works off other partitions' backlogs. It holds the time of the oldest record that waits on
    /// those, if known.
    pub member_busy_on: Option<Option<Timestamp>>,
    /// When the member last made progress on any of its partitions.
    pub member_moved_at: Option<Timestamp>,
}

impl PartitionJudge<'_> {
    pub fn judge(&self) -> Judgement {
        let (now, history) = (self.context.now, self.history);
        let written = self.written();
        let idle_seconds = history.waiting_since.map_or(0.0, |since| now.seconds_since(since));
        let forecast = self.forecast(written.likely);
        let stall_seconds = self.stall_seconds(idle_seconds, forecast.budget_seconds());
        // Only progress ends a stall. A longer allowance that applies later does not.
        let stuck = idle_seconds >= stall_seconds || (history.stalled && idle_seconds > 0.0);
        let status = match (history.blocked, self.backlog.commit) {
            (true, _) => Status::Blocked,
            _ if stuck => Status::Stalled,
            (_, None) => Status::NeverCommitted,
            _ if history.draining && self.standstill().is_none() => Status::Draining,
            _ => Status::Waiting,
        };
        let urgency = forecast.worst();
        let risk = if !history.has_sure_work(self.backlog.end) {
            Risk::Unknown(if self.backlog.commit.is_none() { Doubt::NeverCommitted } else { Doubt::MayBeMarkers })
        } else if stuck {
            let cause = if history.blocked { Cause::Blocked } else { Cause::Stalled };
            let pages = self.context.policy.stall_severity == Severity::Page
                && !self.context.is_pause_between_runs(idle_seconds);
            Risk::Real { cause, firm: pages || self.is_urgent(written, urgency) }
        } else {
            self.assess_risk(written, urgency)
        };
        let moving = self
            .pace
            .filter(|_| !stuck && !history.blocked && !self.is_unproven(written) && self.standstill().is_none());
        let first = self.first_written();
        let oldest = match forecast.oldest_records().next().filter(|mark| mark.at < first.likely) {
            Some(mark) => (mark.at, AgeSource::Record),
            None => (first.likely, first.source),
        };
        Judgement {
            status,
            risk,
            urgency,
            age: first.earliest.map(|_| (now.seconds_since(oldest.0).max(0.0), oldest.1)),
            drain_eta: moving
                .map_or(Eta::Unknown, |(_, sharing)| Eta::Seconds(sharing.seconds_to(self.backlog.waiting as f64))),
            budget_seconds: self
                .forecast(first.likely)
                .budget_seconds()
                .filter(|_| first.earliest.is_some() || !self.needs_ages()),
            retention_eta_seconds: (stuck || moving.is_some())
                .then(|| forecast.retention_eta_seconds(!stuck))
                .flatten(),
            idle_seconds,
            stall_seconds,
            is_passed_over: self.is_passed_over(written),
            hidden_seconds: None,
            misses: Forecast { sharing: moving.map(|(_, sharing)| sharing), ..forecast }.misses(history.partition),
        }
    }

    /// Where the waiting records have little time left, the usual wait for a stall would page after their deadline.
    fn stall_seconds(&self, idle_seconds: f64, time_left: Option<f64>) -> f64 {
        let (context, history) = (&self.context, self.history);
        let usual = context.stall_seconds(history.blocked, self.member_busy_on.is_some());
        let adapts = context.policy.stall_after.is_none() && !context.is_next_run_expected(idle_seconds);
        let Some(left) = time_left.filter(|left| *left > 0.0 && adapts) else { return usual };
        let share = if history.blocked || self.member_busy_on.is_some() { context.policy.safety } else { STALL_SHARE };
        usual.min((share * (idle_seconds + left)).max(self.usual_pause_seconds(JUST_ARRIVED_SECONDS)))
    }

    /// How long the group may go without a commit, by its own habits.
    fn usual_pause_seconds(&self, least: f64) -> f64 {
        least.max(2.0 * self.context.rhythm_seconds).max(3.0 * self.history.speed.last_step_seconds())
    }

    fn assess_risk(&self, written: Written, urgency: Option<Urgency>) -> Risk {
        let cause = |urgency: Urgency| match urgency.limit {
            _ if self.history.blocked => Cause::Blocked,
            Limit::Retention => Cause::Retention,
            Limit::Deadline if urgency.has <= 0.0 => Cause::Overdue,
            Limit::Deadline => Cause::TooSlow,
        };
        // Age and rate are estimates, and a claim must hold at the end of the range that is least favourable to it. So
        // a page is tested with the youngest age and the fastest rate, and "in time" with the oldest and the slowest.
        let at = |head_at: Timestamp| if head_at == written.likely { urgency } else { self.forecast(head_at).worst() };
        let rate = self.pace.map(|(rate, _)| rate);
        if let Some(proven) = urgency.filter(|urgency| urgency.ratio > 1.0).and_then(|_| at(written.latest)) {
            if proven.ratio.is_infinite() {
                return Risk::Real { cause: cause(proven), firm: true };
            }
            if let Some(rate) = rate.filter(|rate| rate.basis == Basis::Measured && proven.ratio > 1.0) {
                return Risk::Real { cause: cause(proven), firm: proven.ratio * rate.likely / rate.most > 1.0 };
            }
        }
        if self.deadlines.is_some_and(|deadlines| deadlines.unreadable_from(self.backlog.position).is_some()) {
            return Risk::Unknown(Doubt::DeadlineUnreadable);
        }
        if let Some(doubt) = self.standstill() {
            return Risk::Unknown(doubt);
        }
        let Some(rate) = rate.filter(|_| !self.is_unproven(written)) else {
            return Risk::Unknown(if self.history.blocked { Doubt::OpenTransaction } else { Doubt::NoProgressYet });
        };
        // Offsets that may hold only markers can't page, but they may as well hold records that are overdue.
        let first = self.first_written();
        if let Some(doubt) = self.gap_in_evidence(first) {
            return Risk::Unknown(doubt);
        }
        let tightest = Forecast { capacity: self.capacity.map(Capacity::at_worst), ..self.forecast(first.likely) };
        if tightest.worst_by_size().is_some_and(|urgency| urgency.ratio > 1.0) {
            return Risk::Unknown(Doubt::NearSizeLimit);
        }
        let ratio = |urgency: Option<Urgency>| urgency.map_or(0.0, |urgency| urgency.ratio * rate.likely / rate.least);
        match ratio(at(first.earliest.unwrap_or(first.likely))) {
            at_worst @ ..=1.0 => Risk::Fine { clear: at_worst < CLEAR_BELOW },
            _ if rate.basis == Basis::Measured || ratio(urgency) <= 1.0 => Risk::Unknown(Doubt::AgeUnknown),
            _ => Risk::Unknown(Doubt::RateUnknown),
        }
    }

    /// Whether nothing shows yet that this partition moves. The member's speed on other partitions does not, since this
    /// one may hold a poison record.
    fn is_unproven(&self, written: Written) -> bool {
        let now = self.context.now;
        let just_arrived = written.earliest.is_some_and(|at| now.seconds_since(at) < JUST_ARRIVED_SECONDS);
        self.history.last_progress_at.is_none() && !just_arrived && !self.awaits_turn()
    }

    /// Whether the member has committed elsewhere, well after this partition's work was there to be fetched.
    fn is_passed_over(&self, written: Written) -> bool {
        let (since, seconds) = match self.history.last_progress_at {
            None => (Some(written.latest), FETCH_SECONDS),
            Some(_) => (self.history.waiting_since, SHORTEST_STANDSTILL_SECONDS),
        };
        self.member_moved_at.zip(since).is_some_and(|(moved_at, since)| moved_at.seconds_since(since) > seconds)
    }

    /// Whether the member works off records that are about as old as this partition's, or older. If it works off younger
    /// ones, it has passed this partition over, and may go on doing so.
    fn awaits_turn(&self) -> bool {
        let is_in_line = |oldest: Timestamp| oldest.seconds_since(self.written().likely) < ONE_BURST_SECONDS;
        self.member_busy_on.is_some_and(|oldest| oldest.is_none_or(is_in_line))
    }

    /// Why the rate that was seen no longer holds, although this is no stall yet.
    fn standstill(&self) -> Option<Doubt> {
        let (context, history) = (&self.context, self.history);
        let idle_seconds = history.waiting_since.map_or(0.0, |since| context.now.seconds_since(since));
        if context.is_next_run_expected(idle_seconds) || history.blocked {
            return None;
        } else if context.is_empty && history.has_lost_its_member() {
            return Some(Doubt::NoMembers);
        } else if history.keeps_rewinding(context.now, context.policy.stall_after_seconds()) {
            return Some(Doubt::Rewinding);
        }
        let is_timed = history.speed.is_measured() && history.speed.last_busy_at().is_some();
        let usual =
            self.usual_pause_seconds(if is_timed { SHORTEST_STANDSTILL_SECONDS } else { UNTIMED_STANDSTILL_SECONDS });
        // Only a member that has a backlog elsewhere has a reason to leave this partition waiting.
        let (waiting_since, moved_at) = (history.waiting_since?, self.member_moved_at?);
        let idle_since = if self.awaits_turn() { waiting_since.max(moved_at) } else { waiting_since };
        (context.now.seconds_since(idle_since) > usual).then_some(Doubt::NoProgressYet)
    }

    fn gap_in_evidence(&self, written: Written) -> Option<Doubt> {
        let backlog = self.backlog;
        if backlog.commit.is_none() {
            return Some(Doubt::NeverCommitted);
        }
        if self.context.policy.deadline_field.is_some() {
            let read = |deadlines: &&RecordDeadlines| {
                deadlines.covered().start <= backlog.position && deadlines.covered().end >= backlog.readable_end
            };
            let Some(deadlines) = self.deadlines.filter(read) else { return Some(Doubt::DeadlinesUnread) };
            // The deadlines behind an open transaction are read only once it commits. A short one is no reason for doubt.
            let held_seconds = self.history.waiting_since.map_or(0.0, |since| self.context.now.seconds_since(since));
            if self.history.blocked && held_seconds > JUST_ARRIVED_SECONDS {
                return Some(Doubt::OpenTransaction);
            }
            let has_fallback = self.context.policy.due(self.context.now).is_some();
            let falls_back = deadlines.runs(backlog.position, backlog.end).any(|run| run.fallbacks > 0);
            return match (falls_back, self.context.has_shown_field) {
                (true, false) => Some(Doubt::FieldNeverSeen),
                (true, true) if !has_fallback => Some(Doubt::NoDeadlineInRecord),
                _ => None,
            };
        }
        let has_unread = |times: &RecordTimes| times.unread(backlog.position..backlog.readable_end).next().is_some();
        if self.context.is_disordered && self.times.is_some_and(has_unread) {
            return Some(Doubt::MayBeOlder);
        }
        (written.earliest.is_none() && self.needs_ages()).then_some(Doubt::AgeUnknown)
    }

    /// Whether a stall that is only a ticket has come to threaten the deadline.
    fn is_urgent(&self, written: Written, urgency: Option<Urgency>) -> bool {
        let policy = self.context.policy;
        let waited = self.context.now.seconds_since(written.likely);
        let has = self.forecast(written.likely).least_time_left();
        let is_out_of_time =
            has.is_some_and(|has| policy.min_headroom.is_zero() && waited > policy.safety * (waited + has));
        is_out_of_time || urgency.is_some_and(|urgency| urgency.ratio > 1.0)
    }

    fn needs_ages(&self) -> bool {
        self.context.policy.within.is_some() && self.deadlines.is_none()
    }

    fn first_written(&self) -> Written {
        let unread = self.history.loss_detector.first_unread(self.backlog.position);
        let first = if unread < self.backlog.end { unread } else { self.backlog.position };
        self.backlog.head_at.map(Written::exactly).unwrap_or_else(|| self.estimate(first))
    }

    /// When the first record that surely waits was written.
    fn written(&self) -> Written {
        match self.history.doubtful_until.filter(|until| *until > self.backlog.position && *until < self.backlog.end) {
            Some(until) => self.estimate(until),
            // A first record that is stamped in the future must not lend its deadline to those behind it.
            None if self.backlog.head_at > Some(self.context.now) => {
                Written::exactly(self.estimate(self.backlog.position).likely)
            }
            None => self.first_written(),
        }
    }

    fn estimate(&self, offset: crate::Offset) -> Written {
        let now = self.context.now;
        self.arrivals.written(offset).unwrap_or(Written { earliest: None, ..Written::exactly(now) })
    }

    fn forecast(&self, head_at: Timestamp) -> Forecast<'_> {
        let (position, end) = (self.backlog.position, self.backlog.end);
        Forecast {
            now: self.context.now,
            position: self
                .history
                .doubtful_until
                .filter(|until| *until < end)
                .map_or(position, |until| until.max(position)),
            end,
            head_at,
            arrivals: self.arrivals,
            deadlines: self.deadlines,
            times: self.times,
            policy: self.context.policy,
            retention_seconds: self.retention_seconds,
            capacity: self.capacity,
            sharing: self.pace.map(|(_, sharing)| sharing),
        }
    }
}
