//! The losses that a server has seen in the last hour. They leave no trace in the offsets, so a command that starts
//! afterwards would find all well.

use foldhash::HashMap;

use super::alerting::LOSSES;
use super::topic::TopicHistory;
use super::{Monitor, TopicReport};
use crate::alert::{Alert, Alerts};
use crate::{Text, TopicId};

/// By group and topic: the topic's id, and its alerts.
#[derive(Debug, Default)]
pub struct StoredLosses(HashMap<(Text, Text), (Option<TopicId>, Alerts)>);

impl StoredLosses {
    /// `server` has been restored from a server's checkpoints.
    pub fn of(server: &Monitor) -> Self {
        let entry = |(group, history): (&Text, &TopicHistory)| {
            ((group.clone(), history.topic.clone()), (history.topic_id.clone(), history.alerts.clone()))
        };
        Self(server.topic_histories().filter(|(_, history)| !history.alerts.is_quiet()).map(entry).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A topic with another id is that of another cluster with the same name.
    pub fn add_to(&self, report: &mut TopicReport) {
        let stored = report.topic.clone().and_then(|topic| self.0.get(&(report.group_id.clone(), topic)));
        let Some((_, alerts)) = stored.filter(|(id, _)| *id == report.topic_id) else { return };
        let (mut alerts, now, subject) = (alerts.clone(), report.observed_at, report.subject());
        LOSSES.into_iter().for_each(|kind| drop(alerts.lapse(&subject, kind, now)));
        let is_news = |one: &Alert| one.kind.is_loss() && report.alerts.iter().all(|own| own.kind != one.kind);
        let losses: Vec<Alert> = alerts.active(&subject, now).into_iter().filter(is_news).collect();
        losses.iter().for_each(|loss| report.reflect_loss(loss));
        report.alerts.extend(losses);
    }
}
