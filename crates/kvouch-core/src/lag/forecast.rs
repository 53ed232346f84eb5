//! Forecasts whether a partition's waiting records will be reached before their deadlines, and before retention.

use super::sharing::FairShare;
use super::size_limit::Capacity;
use super::{Arrivals, Mark, Miss, Policy, RecordDeadlines, RecordTimes};
use crate::{Offset, OffsetRange, Timestamp};

/// A shortcut: if the whole backlog would meet the first record's deadline with an urgency below this, no record needs
/// a closer look.
const PLAINLY_IN_TIME: f64 = 0.5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Limit {
    Deadline,
    Retention,
}

/// How close one record is to missing a deadline, or to being deleted. `needs` and `has` are in seconds.
#[derive(Debug, Clone, Copy)]
pub(super) struct Urgency {
    /// The time needed to reach the record ÷ the time allowed for that. Over 1 is at risk, and infinite is out of time.
    pub ratio: f64,
    pub needs: f64,
    pub has: f64,
    pub limit: Limit,
}

fn worse(one: Option<Urgency>, other: Option<Urgency>) -> Option<Urgency> {
    match (one, other) {
        (Some(one), Some(other)) => Some(if other.ratio > one.ratio { other } else { one }),
        _ => one.or(other),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Forecast<'a> {
    pub now: Timestamp,
    pub position: Offset,
    pub end: Offset,
    /// When the first waiting record was written.
    pub head_at: Timestamp,
    pub arrivals: &'a Arrivals,
    pub deadlines: Option<&'a RecordDeadlines>,
    pub times: Option<&'a RecordTimes>,
    pub policy: &'a Policy,
    pub retention_seconds: Option<f64>,
    pub capacity: Option<Capacity>,
    /// The consumer's speed. If it is unknown, only records that are already out of time count as urgent.
    pub sharing: Option<&'a FairShare>,
}

impl Forecast<'_> {
    /// The urgency of the most urgent record. None if there is neither a deadline nor a retention limit.
    pub fn worst(&self) -> Option<Urgency> {
        let overall = self.urgency_of(self.end, self.head_at);
        let mut worst = match overall {
            Some(overall) if overall.ratio > PLAINLY_IN_TIME && overall.ratio.is_finite() => {
                // An estimate does not make a later record older than the first. Those that are have been read.
                self.points()
                    .map(|(until, written)| self.urgency_of(until, written.max(self.head_at)))
                    .fold(None, worse)
            }
            _ => overall,
        };
        for run in self.deadlines.iter().flat_map(|deadlines| deadlines.runs(self.position, self.end)) {
            worst = worse(worst, run.due.map(|due| self.urgency(self.needs(run.to.plus(1)), due, Limit::Deadline)));
        }
        // Retention deletes whole segments by their newest records, so an old record among new ones has only a deadline.
        let of_record =
            |Mark { offset, at }| Some(self.urgency(self.needs(offset.plus(1)), self.due(at)?, Limit::Deadline));
        self.oldest_records().map(of_record).fold(worse(worst, self.worst_by_size()), worse)
    }

    /// The time needed and the time left are both linear in the offset, so the first or the last record is the most urgent.
    pub fn worst_by_size(&self) -> Option<Urgency> {
        let of = |until: Offset| {
            let left = self.capacity?.seconds_left(self.end.past(until) as f64)?;
            Some(self.urgency(self.needs(until), self.now.plus(left), Limit::Retention))
        };
        worse(of(self.position.plus(1)), of(self.end))
    }

    /// The waiting records that were read and can be the most urgent, the oldest first.
    pub fn oldest_records(&self) -> impl Iterator<Item = Mark> {
        self.times
            .into_iter()
            .flat_map(|times| times.oldest_from(self.position))
            .take_while(|mark| mark.offset < self.end)
    }

    /// The time that the most urgent record has until its deadline.
    pub fn budget_seconds(&self) -> Option<f64> {
        let carried = self
            .deadlines
            .iter()
            .flat_map(|deadlines| deadlines.runs(self.position, self.end))
            .filter_map(|run| run.due);
        let oldest = self.oldest_records().next().map_or(self.head_at, |mark| mark.at.min(self.head_at));
        carried.chain(self.due(oldest)).min().map(|due| due.seconds_since(self.now))
    }

    /// The time until the first deadline, or until retention deletes the first record.
    pub fn least_time_left(&self) -> Option<f64> {
        self.budget_seconds().into_iter().chain(self.retention_eta_seconds(false)).reduce(f64::min)
    }

    /// The seconds until retention overtakes the group. A group that is not `moving` loses its first waiting record.
    pub fn retention_eta_seconds(&self, moving: bool) -> Option<f64> {
        let (waiting, needs) = (self.end.past(self.position) as f64, self.needs(self.end));
        let done_per_second = if moving && needs > 0.0 { waiting / needs } else { 0.0 };
        let by_size = self.capacity.and_then(|capacity| capacity.seconds_until_full(waiting, done_per_second));
        by_size.into_iter().chain(self.expiry_eta_seconds(moving)).reduce(f64::min)
    }

    fn expiry_eta_seconds(&self, moving: bool) -> Option<f64> {
        let retention = self.retention_seconds?;
        let has = |written: Timestamp| retention - self.now.seconds_since(written);
        if !moving {
            return Some(has(self.head_at).max(0.0));
        }
        if self.needs(self.end) < has(self.head_at) {
            return None;
        }
        let mut before: Option<(f64, f64)> = None;
        for (until, written) in self.points() {
            let (has, spare) = (has(written), has(written) - self.needs(until));
            if spare < 0.0 {
                let crossing = before.map_or(has, |(had, then)| had + (has - had) * then / (then - spare));
                return Some(crossing.max(0.0));
            }
            before = Some((has, spare));
        }
        None
    }

    /// The records that will miss the deadline that they carry, with neighbours joined.
    pub fn misses(&self, partition: i32) -> Vec<Miss> {
        let mut misses: Vec<Miss> = Vec::new();
        let mut adjoins = false;
        for run in self.deadlines.iter().flat_map(|deadlines| deadlines.runs(self.position, self.end)) {
            let late = run.due.map(|due| (due, self.needs(run.to.plus(1)) - due.seconds_since(self.now)));
            let Some((due, late_by_seconds)) = late.filter(|(_, seconds)| *seconds > 0.0) else {
                adjoins = false;
                continue;
            };
            match misses.last_mut().filter(|_| adjoins) {
                Some(last) => {
                    last.range.to = run.to;
                    last.records += u64::from(run.records);
                    last.due = last.due.min(due);
                    last.late_by_seconds = last.late_by_seconds.max(late_by_seconds);
                }
                None => {
                    let range = OffsetRange { partition, from: run.from, to: run.to };
                    misses.push(Miss { range, records: run.records.into(), due, late_by_seconds });
                }
            }
            adjoins = true;
        }
        misses
    }

    /// The time needed and the time left are linear between these points, so the most urgent record is at one of them.
    fn points(&self) -> impl Iterator<Item = (Offset, Timestamp)> {
        let later = self.arrivals.after(self.position).map(|mark| (mark.offset.min(self.end), mark.at));
        [(self.position.plus(1), self.head_at)].into_iter().chain(later)
    }

    fn needs(&self, until: Offset) -> f64 {
        self.sharing.map_or(0.0, |sharing| sharing.seconds_to(until.past(self.position) as f64))
    }

    /// The deadline that the policy sets. If records were read for their own deadlines, `within` is already part of
    /// those, and only the fixed deadline is left to check.
    fn due(&self, written: Timestamp) -> Option<Timestamp> {
        if self.deadlines.is_some() { self.policy.deadline } else { self.policy.due(written) }
    }

    fn urgency_of(&self, until: Offset, written: Timestamp) -> Option<Urgency> {
        let needs = self.needs(until);
        let deadline = self.due(written).map(|due| self.urgency(needs, due, Limit::Deadline));
        worse(deadline, self.retention_seconds.map(|kept| self.urgency(needs, written.plus(kept), Limit::Retention)))
    }

    fn urgency(&self, needs: f64, due: Timestamp, limit: Limit) -> Urgency {
        let has = due.seconds_since(self.now);
        let headroom = if limit == Limit::Deadline { self.policy.min_headroom.as_secs_f64() } else { 0.0 };
        let allowed = (has * self.policy.safety).min(has - headroom);
        Urgency { ratio: if allowed > 0.0 { needs / allowed } else { f64::INFINITY }, needs, has, limit }
    }
}
