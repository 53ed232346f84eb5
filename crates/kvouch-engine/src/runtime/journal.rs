//! Chooses what of each sweep is kept for good, and holds it until the store has taken it.

use std::time::Duration;

use foldhash::HashMap;
use kvouch_core::alert::{Alert, Subject};
use kvouch_core::diff::Finding;
use kvouch_core::lag::{Loss, TopicReport, Verdict};
use kvouch_core::{Text, Timestamp, audit};
use kvouch_store::{Batch, Notification, Point, TrailEntry, TrailKind};

use super::{MirrorNames, Shared};
use crate::notify::notification_id;

/// History has a point for this many poll intervals, or for `LONGEST_STEP` if that is shorter.
const STEP_IN_POLLS: u32 = 4;
const LONGEST_STEP: Duration = Duration::from_secs(60);
/// A lag report joins the trail this often, and whenever it becomes or stops being a risk or a violation.
const REPORT_SECONDS: f64 = 3600.0;
/// Of each kind, while the store is down. Beyond that the oldest go.
const MOST_HELD: usize = 50_000;

struct Series {
    point_at: Timestamp,
    reported_at: Timestamp,
    /// `Ok` for every verdict short of a risk.
    reported_trouble: Verdict,
    seen_at: Timestamp,
    /// Since the last point, so that a short spell of trouble still shows in the history.
    worst: Verdict,
}

#[derive(Default)]
pub(super) struct Journal {
    batch: Batch,
    series: HashMap<(Text, Text), Series>,
}

impl Journal {
    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    pub fn stored(&mut self) {
        self.batch = Batch::default();
    }

    pub fn alert(&mut self, shared: &Shared, cluster: &str, alert: &Alert) {
        let (id, json) =
            (notification_id(cluster, alert, alert.state), (shared.wording.alert)(cluster, alert, &shared.page_url));
        tracing::info!(
            cluster,
            alert = alert.kind.name(),
            severity = alert.complaint.severity.name(),
            group = alert.subject.group_id.as_deref(),
            topic = alert.subject.topic.as_deref(),
            reason = alert.complaint.reason,
            "{}",
            alert.state.name()
        );
        let notification = |receiver| Notification { id: id.clone(), receiver, at: alert.at, json: json.clone() };
        self.batch.notifications.extend(shared.couriers.receivers_of(cluster, alert).into_iter().map(notification));
        self.add(id, alert.at, TrailKind::Alert, &alert.subject, json);
    }

    pub fn loss(&mut self, shared: &Shared, cluster: &str, loss: &Loss) {
        let id = loss.subject.id(cluster, &format!("{} {}", loss.kind.name(), loss.range), loss.at);
        self.add(id, loss.at, TrailKind::Event, &loss.subject, (shared.wording.loss)(cluster, loss));
    }

    pub fn finding(&mut self, shared: &Shared, mirror: &MirrorNames, at: Timestamp, finding: &Finding) {
        let subject = Subject { group_id: None, topic: Some(mirror.topics.target.clone()) };
        let what = format!("{} {} {}", finding.kind.name(), finding.side.name(), finding.range);
        let json = (shared.wording.finding)(mirror, at, finding);
        self.add(subject.id(&mirror.clusters.target, &what, at), at, TrailKind::Finding, &subject, json);
        self.bound();
    }

    pub fn audit_finding(
        &mut self,
        shared: &Shared,
        (cluster, topic): &(Text, Text),
        at: Timestamp,
        finding: &audit::Finding,
    ) {
        let subject = Subject { group_id: finding.group_id.clone(), topic: Some(topic.clone()) };
        let (what, json) = (
            format!("{} {}", finding.kind.name(), finding.range),
            (shared.wording.audit_finding)(cluster, topic, at, finding),
        );
        self.add(subject.id(cluster, &what, at), at, TrailKind::Finding, &subject, json);
    }

    pub fn reports(&mut self, shared: &Shared, cluster: &str, now: Timestamp, reports: &[TopicReport]) {
        let step = shared.poll_interval.saturating_mul(STEP_IN_POLLS).clamp(Duration::from_millis(1), LONGEST_STEP);
        let start = Timestamp::from_millis(now.millis() - now.millis() % step.as_millis() as i64);
        for report in reports {
            let Some(topic) = &report.topic else { continue };
            let never = Series {
                point_at: Timestamp::EPOCH,
                reported_at: Timestamp::EPOCH,
                reported_trouble: Verdict::Ok,
                seen_at: now,
                worst: Verdict::Ok,
            };
            let series = self.series.entry((report.group_id.clone(), topic.clone())).or_insert(never);
            (series.seen_at, series.worst) = (now, series.worst.max(report.verdict));
            if std::mem::replace(&mut series.point_at, start) != start {
                self.batch.points.push(point(
                    report,
                    topic,
                    (start, step),
                    std::mem::replace(&mut series.worst, Verdict::Ok),
                ));
            }
            let trouble = if report.verdict >= Verdict::AtRisk { report.verdict } else { Verdict::Ok };
            if trouble != series.reported_trouble || now.seconds_since(series.reported_at) >= REPORT_SECONDS {
                (series.reported_at, series.reported_trouble) = (now, trouble);
                let subject = Subject { group_id: Some(report.group_id.clone()), topic: Some(topic.clone()) };
                self.add(
                    subject.id(cluster, "lag", now),
                    now,
                    TrailKind::Lag,
                    &subject,
                    (shared.wording.lag)(cluster, report),
                );
            }
        }
        self.series.retain(|_, series| series.seen_at == now);
        self.bound();
    }

    fn add(&mut self, id: String, at: Timestamp, kind: TrailKind, subject: &Subject, json: String) {
        let (group_id, topic) =
            (subject.group_id.as_deref().map(String::from), subject.topic.as_deref().map(String::from));
        self.batch.trail.push(TrailEntry { id, at, kind, group_id, topic, json });
    }

    fn bound(&mut self) {
        fn keep_newest<T>(rows: &mut Vec<T>) -> usize {
            rows.drain(..rows.len().saturating_sub(MOST_HELD)).count()
        }
        let Batch { points, trail, notifications, .. } = &mut self.batch;
        let held = trail.len();
        if held > MOST_HELD {
            trail.retain(|entry| !matches!(entry.kind, TrailKind::Lag | TrailKind::Finding));
        }
        let entries = held - trail.len() + keep_newest(trail);
        let (points, notifications) = (keep_newest(points), keep_newest(notifications));
        if points + entries + notifications > 0 {
            tracing::error!(
                points,
                entries,
                notifications,
                "the store has been down for so long that the oldest of these are dropped"
            );
        }
    }
}

fn point(report: &TopicReport, topic: &str, (at, width): (Timestamp, Duration), worst: Verdict) -> Point {
    Point {
        group_id: report.group_id.to_string(),
        topic: topic.into(),
        at,
        width,
        verdict: worst as u8,
        // A part of the total, drawn as the whole, would look like progress.
        lag: report.total_lag.filter(|_| !report.partial),
        oldest_unread_age_seconds: report.oldest_unread_age_seconds,
        drain_eta_seconds: report.drain_eta.seconds(),
        remaining_budget_seconds: report.remaining_budget_seconds,
        consumed_per_second: report.consumed_per_second,
        produced_per_second: report.produced_per_second,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(index: i64, kind: TrailKind) -> TrailEntry {
        let at = Timestamp::from_millis(index);
        TrailEntry { id: String::new(), at, kind, group_id: None, topic: None, json: "x".repeat(200) }
    }

    /// What it logs.
    fn bound(journal: &mut Journal) -> String {
        let log = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
        tracing::subscriber::with_default(subscriber, || journal.bound());
        std::fs::read_to_string(log).unwrap()
    }

    #[test]
    fn beyond_50_000_results_lag_reports_and_findings_go_and_then_the_oldest() {
        kvouch_testbed::capped(96, || {
            let (at, text) = (Timestamp::from_millis, String::new);
            let point = |index| Point {
                group_id: text(),
                topic: text(),
                at: at(index),
                width: LONGEST_STEP,
                verdict: 0,
                lag: None,
                oldest_unread_age_seconds: None,
                drain_eta_seconds: None,
                remaining_budget_seconds: None,
                consumed_per_second: None,
                produced_per_second: None,
            };
            let notification = |index| Notification { id: text(), receiver: text(), at: at(index), json: text() };
            let mut journal = Journal::default();
            journal.batch.points.extend((0..50_000).map(point));
            journal.batch.notifications.extend((0..50_000).map(notification));
            journal.batch.trail.extend((0..49_998).map(|index| entry(index, TrailKind::Alert)));
            journal.batch.trail.extend([TrailKind::Lag, TrailKind::Finding].map(|kind| entry(0, kind)));
            assert_eq!((&*bound(&mut journal), journal.batch.trail.len()), ("", 50_000));

            journal.batch.points.push(point(50_000));
            journal.batch.trail.push(entry(49_998, TrailKind::Event));
            assert!(bound(&mut journal).contains("points=1 entries=2 notifications=0"));
            assert_eq!((journal.batch.trail[0].at, journal.batch.trail.len()), (at(0), 49_999));

            journal.batch.notifications.push(notification(50_000));
            journal.batch.trail.extend((49_999..50_001).map(|index| entry(index, TrailKind::Alert)));
            assert!(bound(&mut journal).contains("ERROR"));
            let Batch { points, trail, notifications, .. } = journal.batch();
            assert_eq!([points.len(), trail.len(), notifications.len()], [50_000; 3]);
            assert_eq!([points[0].at, trail[0].at, notifications[0].at], [at(1); 3]);
        });
    }
}
