//! Audits one topic, a round at a time.

use std::time::Duration;

use kvouch_core::alert::{Alert, AlertKind, AlertSource, Subject};
use kvouch_core::audit::continuous::{AuditRules, AuditState, Overview};
use kvouch_core::checkpoint::CheckpointError;
use kvouch_core::finding::Weights;
use kvouch_core::log::Period;
use kvouch_core::pattern::Selection;
use kvouch_core::{Text, Timestamp, words};
use kvouch_store::{Duty, TrailKind};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::Clock;
use crate::audit::{Auditor, millis};
use crate::json::{AuditFinding, to_text, trail_entry};
use crate::runtime::{Context, Job, JobId, Snapshot, Tick};
use crate::scan::Connection;

/// An audit of the config, with its defaults filled in.
#[derive(Debug)]
pub struct AuditPlan {
    pub cluster: Text,
    pub topic: Text,
    pub receipts_cluster: Text,
    pub receipts_topic: Text,
    pub groups: Selection,
    pub latency_objective: Option<Duration>,
    pub weights: Weights,
    pub since: Option<Timestamp>,
}

#[derive(Debug)]
pub struct AuditJobSettings {
    pub plan: AuditPlan,
    pub audited: Connection,
    pub receipts: Connection,
    pub unaudited_copies: Vec<String>,
    /// How long windows are kept.
    pub retention: Duration,
}

pub type AuditSnapshot = Snapshot<AuditReport>;

#[derive(Debug, Serialize, Deserialize)]
pub struct AuditReport {
    pub cluster: Text,
    pub topic: Text,
    latest: Overview,
}

impl AuditSnapshot {
    /// The latest overview. It has a problem, and so vouches for nothing, once it is stale or ahead of the stored windows.
    pub fn overview(&self) -> Overview {
        let problem = match self.taken {
            None => Some("the first round is under way".into()),
            Some(_) if self.is_stale() => {
                Some(format!("the last round began {} ago", words::duration(self.age().as_secs_f64())))
            }
            Some(_) => (!self.is_stored).then(|| "its latest windows wait for the store".into()),
        };
        let mut overview = self.latest.clone();
        overview.problem = problem.or(overview.problem);
        overview
    }
}

pub struct AuditJob {
    state: AuditState,
}

impl Job for AuditJob {
    type Settings = AuditJobSettings;
    type Report = AuditReport;

    const KEY_PREFIXES: &'static [&'static str] = &["audit:"];
    const CHECKPOINT_EVERY: Duration = Duration::ZERO;

    fn id(cluster: Text, topic: Text) -> JobId {
        JobId { duty: Duty::Audit(cluster, topic), part: 0 }
    }

    fn raises(kind: AlertKind) -> bool {
        AlertSource::of(kind) == AlertSource::Audit
    }

    fn new(id: &JobId, now: Timestamp) -> Self {
        Self { state: AuditState::new(id.topic().into(), now) }
    }

    fn restore(&mut self, _: &str, bytes: &[u8]) -> Result<(), CheckpointError> {
        AuditState::restore(bytes).map(|state| self.state = state)
    }

    fn checkpoint(&self, _: &str) -> Option<Vec<u8>> {
        Some(self.state.to_bytes())
    }

    fn alerts(&self, now: Timestamp) -> Vec<Alert> {
        self.state.overview(now, &Weights::default()).alerts
    }

    fn placeholder(
        &self,
        settings: &AuditJobSettings,
        now: Timestamp,
        unreadable: Option<String>,
    ) -> Option<AuditReport> {
        let plan = &settings.plan;
        let mut latest = self.state.overview(now, &plan.weights);
        latest.problem = unreadable.or(latest.problem);
        Some(AuditReport { cluster: plan.cluster.clone(), topic: plan.topic.clone(), latest })
    }

    async fn tick(&mut self, settings: &AuditJobSettings, context: &Context, clock: &mut Clock) -> Tick<AuditReport> {
        let plan = &settings.plan;
        let auditor = Auditor {
            cluster: settings.audited.cluster.clone(),
            topic: plan.topic.clone(),
            receipts_cluster: settings.receipts.cluster.clone(),
            receipts_topic: plan.receipts_topic.clone(),
            groups: plan.groups.clone(),
            is_one_of_several: false,
            unaudited_copies: settings.unaudited_copies.clone(),
            period: Period::new(plan.since, None),
            window: Duration::ZERO,
            latency_objective: plan.latency_objective,
            event_id: None,
            decoder: Default::default(),
            spill_folder: std::env::temp_dir(),
            scanner: context.scanner(),
        };
        let rules = AuditRules {
            latency_objective_millis: plan.latency_objective.map(millis),
            weights: plan.weights.clone(),
            retention_seconds: settings.retention.as_secs_f64(),
            since: plan.since,
        };
        let _turn = context.scan_turns.acquire().await;
        let (began, now) = (Instant::now(), clock.now());
        let round = auditor.round(&mut self.state, &rules, [&settings.audited, &settings.receipts], now).await;
        let found = round.unwrap_or_else(|error| self.state.fail(now, error.to_string()));

        let (cluster, topic) = (&plan.cluster, &plan.topic);
        let report = self.placeholder(settings, now, None);
        let is_complete = report.as_ref().is_some_and(|report| report.latest.problem.is_none());
        let mut tick = Tick::new(report, began, found.alerts, is_complete);
        for finding in &found.findings {
            let subject = Subject { group_id: finding.group_id.clone(), topic: Some(topic.clone()) };
            let id = subject.id(cluster, &format!("{} {}", finding.kind.name(), finding.range), now);
            let json = to_text(&AuditFinding::new(cluster, topic, finding).found_at(now));
            tick.events.push((subject.clone(), trail_entry(id, now, TrailKind::Finding, &subject, json)));
        }
        Tick { windows: Some(found.windows), has_more: found.has_more, ..tick }
    }
}
