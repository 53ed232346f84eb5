//! Keeps the history of one cluster's partitions, and raises one alert of a kind for each topic.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::diagnosis::{PartitionView, Symptom};
use super::history::LogHistory;
use super::{LogReport, Status, TopicSample};
use crate::alert::{
    Alert, AlertDetails, AlertKind, Alerts, EVENT_QUIET_SECONDS, Gate, Resolution, Severity, Signal, Subject,
};
use crate::checkpoint::{self, CheckpointError};
use crate::lag::Loss;
use crate::{Text, Timestamp, TopicId, words};

const TOPIC_KEY: &str = "replicas:";
const ALERT_AFTER_SECONDS: f64 = 300.0;
/// With default settings a leader drops a slow follower within 45 s, and the watermark moves again by itself.
const FROZEN_PAGE_SECONDS: f64 = 60.0;
/// By default a broker aborts a transaction within 15 minutes.
const STUCK_PAGE_SECONDS: f64 = 16.0 * 60.0;

const RULES: [(AlertKind, Severity); 6] = [
    (AlertKind::PartitionOffline, Severity::Page),
    (AlertKind::UnderMinIsr, Severity::Page),
    (AlertKind::WatermarkFrozen, Severity::Page),
    (AlertKind::TransactionStuck, Severity::Page),
    (AlertKind::UnderReplicated, Severity::Ticket),
    (AlertKind::IsrFlapping, Severity::Ticket),
];

#[derive(Debug, Clone, Default)]
pub struct Findings {
    pub reports: Vec<LogReport>,
    /// The alerts that fired or resolved.
    pub alerts: Vec<Alert>,
    pub losses: Vec<Loss>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct TopicHistory {
    topic_id: Option<TopicId>,
    observed_at: Option<Timestamp>,
    /// In the order of the sample's partitions. An index stays valid, since a topic can only gain partitions.
    partitions: Vec<LogHistory>,
    alerts: Alerts,
}

#[derive(Debug, Clone, Default)]
pub struct Monitor {
    topics: HashMap<Text, TopicHistory>,
}

impl Monitor {
    pub fn observe(&mut self, topic: &TopicSample, findings: &mut Findings) {
        let (now, history) = (topic.at, self.topics.entry(topic.topic.clone()).or_default());
        if history.topic_id != topic.topic_id {
            (history.topic_id, history.partitions) = (topic.topic_id.clone(), Vec::new());
        }
        history.observed_at = Some(now);
        history.partitions.resize_with(topic.partitions.len(), LogHistory::default);
        let subject = subject_of(&topic.topic);
        let mut affected: Vec<(i32, &LogHistory, Vec<Symptom>)> = Vec::new();
        for (sample, history) in topic.partitions.iter().zip(&mut history.partitions) {
            history.observe(now, sample);
            let (report, symptoms) = PartitionView { topic, sample, history }.diagnose();
            findings.reports.push(report);
            affected.extend((!symptoms.is_empty()).then_some((sample.partition, &*history, symptoms)));
        }
        let has = |status| affected.iter().flat_map(|one| &one.2).any(|symptom| symptom.0 == status);
        for (kind, severity) in RULES {
            let raised = affected
                .iter()
                .filter_map(|(partition, history, symptoms)| Some((*partition, raises(kind, now, history, symptoms)?)));
            let signal = match details(severity, raised.collect()) {
                Some(details) => Signal::Bad(details),
                None if kind == AlertKind::PartitionOffline => Signal::Good,
                None if has(Status::Offline) => Signal::Unknown,
                None if kind == AlertKind::UnderMinIsr && topic.min_isr.is_none() && has(Status::UnderReplicated) => {
                    Signal::Unknown
                }
                None if matches!(kind, AlertKind::WatermarkFrozen | AlertKind::TransactionStuck)
                    && has(Status::Unknown) =>
                {
                    Signal::Unknown
                }
                None if kind == AlertKind::WatermarkFrozen && has(Status::FrozenWatermark) => Signal::Borderline,
                None if kind == AlertKind::TransactionStuck && has(Status::StuckTransaction) => Signal::Borderline,
                None => Signal::Good,
            };
            let ending = || (Resolution::Recovered, "no partition of the topic is affected any more".into());
            let gate = Gate::open(ALERT_AFTER_SECONDS);
            findings.alerts.extend(history.alerts.judge(&subject, kind, now, signal, gate, ending));
        }

        let cuts = affected.iter().filter_map(|(_, history, symptoms)| {
            let rewind = history.rewind.as_deref().filter(|rewind| rewind.at == now && rewind.truncated)?;
            let is_truncation = |symptom: &&Symptom| matches!(symptom.0, Status::Truncated | Status::TailTruncated);
            Some((rewind, symptoms.iter().find(is_truncation)?))
        });
        let (kind, cuts): (_, Vec<_>) = (AlertKind::LogTruncated, cuts.collect());
        let severity =
            if cuts.iter().any(|(rewind, _)| rewind.was_visible) { Severity::Page } else { Severity::Ticket };
        match details(severity, cuts.iter().map(|(rewind, symptom)| (rewind.range.partition, *symptom)).collect()) {
            Some(details) => {
                let ranges = cuts.iter().map(|(rewind, _)| rewind.range);
                let loss = |range| Loss { kind, subject: subject.clone(), at: now, range };
                findings.losses.extend(ranges.clone().map(loss));
                findings.alerts.extend(history.alerts.announce(
                    &subject,
                    kind,
                    now,
                    details.with_ranges(ranges),
                    EVENT_QUIET_SECONDS,
                ));
            }
            None => findings.alerts.extend(history.alerts.lapse(&subject, kind, now)),
        }
    }

    /// Resolves the alerts of the topics that the sweep at `now` did not find, and then forgets them. Call it only
    /// after a sweep that reached the cluster.
    pub fn forget_missing(&mut self, now: Timestamp, findings: &mut Findings) {
        self.topics.retain(|topic, history| {
            if history.observed_at == Some(now) {
                return true;
            }
            let subject = subject_of(topic);
            for (kind, _) in RULES {
                let ending =
                    || (Resolution::Vanished, "not put right: the topic is gone, or may no longer be described".into());
                let resolved = history.alerts.judge(&subject, kind, now, Signal::Good, Gate::open(0.0), ending);
                findings.alerts.extend(resolved);
            }
            findings.alerts.extend(history.alerts.lapse(&subject, AlertKind::LogTruncated, now));
            !history.alerts.is_quiet()
        });
    }

    /// The keys of all checkpoints that together hold the monitor's state.
    pub fn checkpoint_keys(&self) -> impl Iterator<Item = String> {
        self.topics.keys().map(|topic| Self::key_of(topic))
    }

    pub fn key_of(topic: &str) -> String {
        format!("{TOPIC_KEY}{topic}")
    }

    /// The bytes to store under a key. None if the monitor has nothing there, so that the stored checkpoint can go.
    pub fn checkpoint(&self, key: &str) -> Option<Vec<u8>> {
        self.topics.get(key.strip_prefix(TOPIC_KEY)?).map(checkpoint::to_bytes)
    }

    /// Loads one checkpoint. A key that belongs to another kind of monitor is ignored.
    pub fn restore(&mut self, key: &str, bytes: &[u8]) -> Result<(), CheckpointError> {
        if let Some(topic) = key.strip_prefix(TOPIC_KEY) {
            self.topics.insert(topic.into(), checkpoint::read(bytes)?);
        }
        Ok(())
    }

    /// The alerts that are pending or firing.
    pub fn active_alerts(&self, now: Timestamp) -> Vec<Alert> {
        self.topics.iter().flat_map(|(topic, history)| history.alerts.active(&subject_of(topic), now)).collect()
    }
}

fn subject_of(topic: &Text) -> Subject {
    Subject { group_id: None, topic: Some(topic.clone()) }
}

/// The symptom that raises this kind of alert, if it has lasted long enough.
fn raises<'a>(kind: AlertKind, now: Timestamp, history: &LogHistory, symptoms: &'a [Symptom]) -> Option<&'a Symptom> {
    let lasted =
        |since: Option<Timestamp>, seconds: f64| since.is_some_and(|since| now.seconds_since(since) >= seconds);
    symptoms.iter().find(|symptom| match (kind, symptom.0) {
        (AlertKind::PartitionOffline, Status::Offline)
        | (AlertKind::UnderMinIsr, Status::UnderMinIsr)
        | (AlertKind::TransactionStuck, Status::HangingTransaction)
        | (AlertKind::IsrFlapping, Status::IsrFlapping) => true,
        // Too few in-sync replicas freeze the watermark too, and that is one incident.
        (AlertKind::WatermarkFrozen, Status::FrozenWatermark) => {
            symptoms[0].0 != Status::UnderMinIsr && lasted(history.watermark_held_since, FROZEN_PAGE_SECONDS)
        }
        (AlertKind::TransactionStuck, Status::StuckTransaction) => {
            lasted(history.stable_held_since, STUCK_PAGE_SECONDS)
        }
        (AlertKind::UnderReplicated, Status::UnderReplicated | Status::AtMinIsr) => {
            lasted(history.under_replicated_since, ALERT_AFTER_SECONDS)
        }
        _ => false,
    })
}

fn details(severity: Severity, raised: Vec<(i32, &Symptom)>) -> Option<AlertDetails> {
    let (first, (_, text)) = raised.first()?;
    let partitions: Vec<i32> = raised.iter().map(|one| one.0).collect();
    let others = Some(&partitions[1..])
        .filter(|others| !others.is_empty())
        .map(|others| format!("; also {}", words::partitions(others)));
    Some(AlertDetails::new(severity, format!("partition {first}: {text}{}", others.unwrap_or_default()), &partitions))
}
