//! Holds every waiting record of a partition against its deadline, and against retention.

use super::sharing::Sharing;
use super::{Arrivals, Dues, Miss, Policy};
use crate::{Offset, OffsetRange, Timestamp};

/// Where even the last record, given the first one's deadline, uses less than this of its allowance, all is well.
const PLAINLY_IN_TIME: f64 = 0.5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Limit {
    Deadline,
    Retention,
}

/// How hard pressed one record is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Strain {
    /// The time that it needs ÷ the time that it may use. Over 1 is at risk; infinite where it has none left.
    pub ratio: f64,
    pub needs: f64,
    pub has: f64,
    pub limit: Limit,
}

fn worse(one: Option<Strain>, other: Option<Strain>) -> Option<Strain> {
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
    pub dues: Option<&'a Dues>,
    pub policy: &'a Policy,
    pub retention_seconds: Option<f64>,
    /// Without this, no record is taken to need any time.
    pub sharing: Option<&'a Sharing>,
}

impl Forecast<'_> {
    /// The record that is pressed hardest; none where there is no limit of any kind.
    pub fn worst(&self) -> Option<Strain> {
        let overall = self.strain_of(self.end, self.head_at);
        let mut worst = match overall {
            Some(overall) if overall.ratio > PLAINLY_IN_TIME && overall.ratio.is_finite() => {
                self.points().map(|(until, written)| self.strain_of(until, written)).fold(None, worse)
            }
            _ => overall,
        };
        for run in self.dues.iter().flat_map(|dues| dues.runs(self.position, self.end)) {
            worst = worse(worst, run.due.map(|due| self.strain(self.needs(run.to.plus(1)), due, Limit::Deadline)));
        }
        worst
    }

    /// The time that the most urgent record has until its deadline.
    pub fn budget_seconds(&self) -> Option<f64> {
        let carried = self.dues.iter().flat_map(|dues| dues.runs(self.position, self.end)).filter_map(|run| run.due);
        carried.chain(self.due(self.head_at)).min().map(|due| due.seconds_since(self.now))
    }

    /// When retention will first delete a record that now waits; for a group that is not `moving`, the first one.
    pub fn retention_eta_seconds(&self, moving: bool) -> Option<f64> {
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
        for run in self.dues.iter().flat_map(|dues| dues.runs(self.position, self.end)) {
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

    /// Needs and deadlines run in straight lines between these points, so the worst record is at one of them.
    fn points(&self) -> impl Iterator<Item = (Offset, Timestamp)> {
        let later = self.arrivals.after(self.position).map(|mark| (mark.offset.min(self.end), mark.at));
        [(self.position.plus(1), self.head_at)].into_iter().chain(later)
    }

    fn needs(&self, until: Offset) -> f64 {
        self.sharing.map_or(0.0, |sharing| sharing.seconds_to(until.past(self.position) as f64))
    }

    /// Where records were read for their deadlines, `within` has already been applied to those that lack one.
    fn due(&self, written: Timestamp) -> Option<Timestamp> {
        if self.dues.is_some() { self.policy.deadline } else { self.policy.due(written) }
    }

    fn strain_of(&self, until: Offset, written: Timestamp) -> Option<Strain> {
        let needs = self.needs(until);
        let deadline = self.due(written).map(|due| self.strain(needs, due, Limit::Deadline));
        worse(deadline, self.retention_seconds.map(|kept| self.strain(needs, written.plus(kept), Limit::Retention)))
    }

    fn strain(&self, needs: f64, due: Timestamp, limit: Limit) -> Strain {
        let has = due.seconds_since(self.now);
        let headroom = if limit == Limit::Deadline { self.policy.min_headroom.as_secs_f64() } else { 0.0 };
        let allowed = (has * self.policy.safety).min(has - headroom);
        Strain { ratio: if allowed > 0.0 { needs / allowed } else { f64::INFINITY }, needs, has, limit }
    }
}
