//! Compares one mirror's source with its target, from where the last comparison ended.

use std::time::Duration;

use kvouch_core::alert::{Alert, AlertKind, AlertSource, Subject};
use kvouch_core::checkpoint::CheckpointError;
use kvouch_core::coverage::{Gap, What};
use kvouch_core::diff::{ComparisonResult, MirrorReport, MirrorState, Sides, TopicPair};
use kvouch_core::finding::Weights;
use kvouch_core::{Text, Timestamp, words};
use kvouch_store::{Duty, TrailKind};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::Clock;
use crate::diff::{CopyError, CopyOptions, Differ, Look, MirrorNames};
use crate::json::{FindingJson, to_text, trail_entry};
use crate::runtime::{Context, Job, JobId, Snapshot, Tick};
use crate::scan::Connection;

#[derive(Debug, Clone)]
pub struct MirrorSettings {
    pub names: MirrorNames,
    pub ends: Sides<Connection>,
    pub options: CopyOptions,
    pub weights: Weights,
    /// Set for a topic that a glob has seen appear.
    pub is_new: bool,
}

pub type MirrorSnapshot = Snapshot<MirrorStatusReport>;

#[derive(Debug, Serialize, Deserialize)]
pub struct MirrorStatusReport {
    pub names: MirrorNames,
    latest: MirrorReport,
    pub(super) has_waiting: bool,
}

impl MirrorSnapshot {
    /// The latest report, whose figures are unknown once it is stale.
    pub fn current(&self) -> MirrorReport {
        match self.is_stale() {
            true => self
                .latest
                .gone_stale(format!("the last comparison began {} ago", words::duration(self.age().as_secs_f64()))),
            false => self.latest.clone(),
        }
    }
}

pub struct MirrorJob {
    /// The target's topic.
    subject: Subject,
    state: MirrorState,
    grace: Duration,
}

impl Job for MirrorJob {
    type Settings = MirrorSettings;
    type Report = MirrorStatusReport;

    const KEY_PREFIXES: &'static [&'static str] = &["mirror:"];
    /// After a crash, what was compared since the last checkpoint is compared again.
    const CHECKPOINT_EVERY: Duration = Duration::from_secs(30);

    /// A mirror goes by its target's cluster and topic.
    fn id(cluster: Text, topic: Text) -> JobId {
        JobId { duty: Duty::Mirror(cluster, topic), part: 0 }
    }

    fn raises(kind: AlertKind) -> bool {
        AlertSource::of(kind) == AlertSource::Mirror
    }

    fn new(id: &JobId, _: Timestamp) -> Self {
        Self {
            subject: Subject { group_id: None, topic: Some(id.topic().into()) },
            state: MirrorState::default(),
            grace: Duration::ZERO,
        }
    }

    fn restore(&mut self, _: &str, bytes: &[u8]) -> Result<(), CheckpointError> {
        MirrorState::restore(bytes).map(|state| self.state = state)
    }

    fn checkpoint(&self, _: &str) -> Option<Vec<u8>> {
        Some(self.state.to_bytes())
    }

    fn alerts(&self, now: Timestamp) -> Vec<Alert> {
        self.state.unchecked(&self.subject, now, &Weights::default(), String::new()).alerts
    }

    fn detection_time(&self, _: Option<&Subject>) -> Duration {
        self.grace
    }

    fn placeholder(
        &self,
        settings: &MirrorSettings,
        now: Timestamp,
        unreadable: Option<String>,
    ) -> Option<MirrorStatusReport> {
        let why = unreadable.unwrap_or("the first comparison is under way".into());
        Some(MirrorStatusReport {
            names: settings.names.clone(),
            has_waiting: self.state.has_waiting(),
            latest: self.state.unchecked(&self.subject, now, &settings.weights, why),
        })
    }

    async fn tick(
        &mut self,
        settings: &MirrorSettings,
        context: &Context,
        clock: &mut Clock,
    ) -> Tick<MirrorStatusReport> {
        let (MirrorSettings { names, options, weights, .. }, is_first) = (settings, !self.state.has_begun());
        let cluster = &*names.clusters.target;
        let _turn = if is_first { &context.first_comparison_turn } else { &context.scan_turns }.acquire().await;
        let (began, now) = (Instant::now(), clock.now());
        let (logs, compared) = match self.compare(settings, context, now).await {
            Ok((look, outcome)) => (look.logs, Ok(outcome)),
            Err(error) => (Sides::default(), Err(error.to_string())),
        };
        let compared = compared.map(|outcome| (outcome, &logs));
        let found = self.state.observe(&self.subject, now, options.grace.as_secs_f64(), weights, compared);
        let is_complete = found.report.waiting.is_some();
        let mut tick = Tick::new(
            Some(MirrorStatusReport {
                names: names.clone(),
                latest: found.report,
                has_waiting: self.state.has_waiting(),
            }),
            began,
            found.alerts,
            is_complete,
        );
        self.grace = options.grace;
        for finding in &found.findings {
            let id = self.subject.id(
                cluster,
                &format!("{} {} {}", finding.kind.name(), finding.side.name(), finding.range),
                now,
            );
            let json = to_text(&FindingJson::new(names, finding, None, Some(now)));
            tick.events.push((self.subject.clone(), trail_entry(id, now, TrailKind::Finding, &self.subject, json)));
        }
        tick
    }
}

impl MirrorJob {
    async fn compare(
        &mut self,
        settings: &MirrorSettings,
        context: &Context,
        now: Timestamp,
    ) -> Result<(Look, ComparisonResult), CopyError> {
        let differ =
            Differ { ends: settings.ends.clone(), options: settings.options.clone(), scanner: context.scanner() };
        let Sides { source, target } = settings.names.topics.clone();
        if settings.names.glob().is_some() {
            return Err(CopyError::NoMatch(source));
        }
        let look =
            differ.look(&TopicPair { source, target: Some(target) }, now, None, Some(&self.state.epochs)).await?;
        if settings.is_new && !self.state.has_begun() {
            self.state.begin_empty(now.plus(-context.poll_interval().as_secs_f64()), look.topics.clone(), &look.logs);
        }
        let earlier = self.state.prepare(now, look.topics.clone(), &look.logs);
        let mut outcome = differ.compare(&look, Some(earlier)).await?;
        if look.loses_history {
            let detail = "only the target is compacted, so it drops records that the source keeps: if last values are \
                          enough, set `compare: last-values`";
            outcome.coverage.add(Gap::blocking(What::Settings, detail));
        }
        match differ.deleted_copies(&look, &self.state).await {
            Some(deleted) => self.state.deleted_copies = deleted,
            None => outcome.coverage.add(Gap::blocking(
                What::Deleted,
                "whether the target has deleted copies too early, since a broker did not answer",
            )),
        }
        Ok((look, outcome))
    }
}
