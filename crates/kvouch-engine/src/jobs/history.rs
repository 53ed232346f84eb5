//! Chooses what of each sweep is kept: a point of history now and then, and the reports that join the trail.

use std::time::Duration;

use foldhash::HashMap;
use kvouch_core::lag::{TopicReport, Verdict};
use kvouch_core::{Text, Timestamp};
use kvouch_store::Point;

use crate::runtime::History;

/// History has a point for this many poll intervals, or for `LONGEST_STEP` if that is shorter.
const STEP_IN_POLLS: u32 = 4;
const LONGEST_STEP: Duration = Duration::from_secs(60);
/// A lag report joins the trail this often, and whenever it becomes or stops being a risk or a violation.
const REPORT_SECONDS: f64 = 3600.0;

/// What was last kept of one group and topic.
struct Series {
    point_at: Timestamp,
    reported_at: Timestamp,
    /// `Ok` for every verdict short of a risk.
    reported_trouble: Verdict,
    seen_at: Timestamp,
    /// The worst since the last point, so that a short spell of trouble still shows in the history.
    worst: Option<Worst>,
}

#[derive(Clone, Copy)]
struct Worst {
    verdict: Verdict,
    lag: Option<u64>,
    age_seconds: Option<f32>,
    budget_seconds: Option<f32>,
}

impl Worst {
    fn of(report: &TopicReport, before: Option<Self>) -> Self {
        let own = Self {
            verdict: report.verdict,
            // A part of the total, drawn as the whole, would look like progress.
            lag: report.total_lag.filter(|_| !report.partial),
            age_seconds: report.oldest_unread_age_seconds.map(|seconds| seconds as f32),
            budget_seconds: report.remaining_budget_seconds.map(|seconds| seconds as f32),
        };
        before.map_or(own, |before| Self {
            verdict: own.verdict.max(before.verdict),
            lag: own.lag.max(before.lag),
            age_seconds: own.age_seconds.into_iter().chain(before.age_seconds).reduce(f32::max),
            budget_seconds: own.budget_seconds.into_iter().chain(before.budget_seconds).reduce(f32::min),
        })
    }
}

#[derive(Default)]
pub(super) struct HistorySampler(HashMap<(Text, Text), Series>);

impl HistorySampler {
    pub fn sample(&mut self, now: Timestamp, reports: &[TopicReport], poll_interval: Duration) -> History {
        let width = poll_interval.saturating_mul(STEP_IN_POLLS).clamp(Duration::from_millis(1), LONGEST_STEP);
        let start = Timestamp::from_millis(now.millis() - now.millis() % width.as_millis() as i64);
        let mut history = History::default();
        for report in reports {
            let Some(topic) = &report.topic else { continue };
            let series = self.0.entry((report.group_id.clone(), topic.clone())).or_insert(Series {
                point_at: Timestamp::EPOCH,
                reported_at: Timestamp::EPOCH,
                reported_trouble: Verdict::Ok,
                seen_at: now,
                worst: None,
            });
            let worst = Worst::of(report, series.worst);
            (series.seen_at, series.worst) = (now, Some(worst));
            if std::mem::replace(&mut series.point_at, start) != start {
                series.worst = None;
                history.points.push(Point {
                    group_id: report.group_id.clone(),
                    topic: topic.clone(),
                    at: start,
                    width,
                    verdict: worst.verdict as u8,
                    lag: worst.lag,
                    oldest_unread_age_seconds: worst.age_seconds.map(f64::from),
                    drain_eta_seconds: report.drain_eta.seconds(),
                    remaining_budget_seconds: worst.budget_seconds.map(f64::from),
                    consumed_per_second: report.consumed_per_second,
                    produced_per_second: report.produced_per_second,
                });
            }
            let trouble = if report.verdict >= Verdict::AtRisk { report.verdict } else { Verdict::Ok };
            if trouble != series.reported_trouble || now.seconds_since(series.reported_at) >= REPORT_SECONDS {
                (series.reported_at, series.reported_trouble) = (now, trouble);
                history.reports.push(TopicReport { partitions: Vec::new(), ..report.clone() });
            }
        }
        self.0.retain(|_, series| series.seen_at == now);
        history
    }
}
