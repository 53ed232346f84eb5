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
    /// The worst verdict since the last point, so that a short spell of trouble still shows in the history.
    worst: Verdict,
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
                worst: Verdict::Ok,
            });
            (series.seen_at, series.worst) = (now, series.worst.max(report.verdict));
            if std::mem::replace(&mut series.point_at, start) != start {
                history.points.push(Point {
                    group_id: report.group_id.clone(),
                    topic: topic.clone(),
                    at: start,
                    width,
                    verdict: std::mem::replace(&mut series.worst, Verdict::Ok) as u8,
                    // A part of the total, drawn as the whole, would look like progress.
                    lag: report.total_lag.filter(|_| !report.partial),
                    oldest_unread_age_seconds: report.oldest_unread_age_seconds,
                    drain_eta_seconds: report.drain_eta.seconds(),
                    remaining_budget_seconds: report.remaining_budget_seconds,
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
