//! Watches one cluster's recovery runs, and alerts on those that are overdue, stalled or have mismatches.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::alert::{Alert, AlertKind, AlertSource};
use kvouch_core::checkpoint::{self, CheckpointError};
use kvouch_core::recovery::{RunAlerts, Watched};
use kvouch_core::{Text, Timestamp};
use kvouch_store::Duty;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::Clock;
use crate::recovery::{Polled, Positions, Recoveries, RunWatcher};
use crate::runtime::{Context, Job, JobId, SnapshotCache, Tick};

pub struct RecoverySettings {
    pub recoveries: Recoveries,
    pub decision_topics: Vec<Text>,
    /// How long closed runs keep their rows.
    pub retention: Option<Duration>,
}

impl fmt::Debug for RecoverySettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (&self.decision_topics, self.retention).fmt(f)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RecoveryReport {
    /// Oldest first.
    #[serde(with = "as_json")]
    pub runs: Vec<Arc<Watched>>,
    pub problem: Option<String>,
}

impl SnapshotCache {
    /// The runs of all the wanted clusters. None unless each one's have been read lately.
    pub fn recoveries(&self, is_wanted: impl Fn(&Duty) -> bool) -> Option<RecoveryReport> {
        let mut all = RecoveryReport { runs: Vec::new(), problem: None };
        for id in self
            .ids()
            .iter()
            .filter(|id| **id == RecoveryJob::id(id.cluster().into(), Text::default()) && is_wanted(&id.duty))
        {
            let snapshot = self.get::<RecoveryReport>(id).filter(|snapshot| !snapshot.is_stale())?;
            all.runs.extend(snapshot.runs.iter().cloned());
            all.problem = all.problem.or(snapshot.problem.clone());
        }
        all.runs.sort_by_key(|run| run.status.started_at);
        Some(all)
    }
}

/// Together, enough for the promise to lapse and for a standby to notice that.
const POLLS_TO_GIVE_WAY: u32 = 3;
const TIME_TO_GIVE_WAY: Duration = Duration::from_secs(45);

pub struct RecoveryJob {
    watcher: RunWatcher,
    alerts: RunAlerts,
    /// How far each topic of decisions has been read.
    positions: BTreeMap<Text, Positions>,
    retention: Option<Duration>,
    logged_problem: Option<String>,
    giving_way_since: Option<Instant>,
}

impl RecoveryJob {
    /// This job renews the server's promise to watch the cluster. A standby takes over once that lapses, and may reach a
    /// receiver that this host never has. After a crash there is no standby, so the promise is not withheld for long.
    fn gives_way(&mut self, context: &Context) -> bool {
        if !context.status().has_displaced_another || !context.outbox.has_unreached_receiver() {
            return false;
        }
        let since = self.giving_way_since.get_or_insert_with(|| {
            tracing::warn!("a receiver has never answered this server, so a standby on its store may take over");
            Instant::now()
        });
        since.elapsed() < context.poll_interval() * POLLS_TO_GIVE_WAY + TIME_TO_GIVE_WAY
    }
}

impl Job for RecoveryJob {
    type Settings = RecoverySettings;
    type Report = RecoveryReport;

    const KEY_PREFIXES: &'static [&'static str] = &["recoveries"];
    const CHECKPOINT_EVERY: Duration = Duration::ZERO;

    /// A cluster's runs go with the duty of sweeping it.
    fn id(cluster: Text, _: Text) -> JobId {
        JobId { duty: Duty::Sweep(cluster), part: 1 }
    }

    fn raises(kind: AlertKind) -> bool {
        AlertSource::of(kind) == AlertSource::Recovery
    }

    fn new(id: &JobId, _: Timestamp) -> Self {
        let (alerts, positions, retention, logged_problem) = Default::default();
        Self {
            watcher: RunWatcher::new(id.cluster().into()),
            alerts,
            positions,
            retention,
            giving_way_since: None,
            logged_problem,
        }
    }

    fn restore(&mut self, _: &str, bytes: &[u8]) -> Result<(), CheckpointError> {
        checkpoint::read(bytes).map(|state| (self.alerts, self.positions) = state)
    }

    fn checkpoint(&self, _: &str) -> Option<Vec<u8>> {
        Some(checkpoint::to_bytes(&(&self.alerts, &self.positions)))
    }

    fn alerts(&self, now: Timestamp) -> Vec<Alert> {
        self.alerts.active(now)
    }

    fn placeholder(&self, _: &RecoverySettings, _: Timestamp, _: Option<String>) -> Option<RecoveryReport> {
        None
    }

    async fn tick(
        &mut self,
        settings: &RecoverySettings,
        context: &Context,
        clock: &mut Clock,
    ) -> Tick<RecoveryReport> {
        // The new config may keep what the old one was purging.
        if std::mem::replace(&mut self.retention, settings.retention) != settings.retention {
            self.watcher.cancel_purge();
        }
        let RecoverySettings { recoveries, decision_topics, .. } = settings;
        let gives_way = self.gives_way(context);
        let Polled { problem, is_fresh } = self
            .watcher
            .poll(recoveries, decision_topics, &mut self.positions, context.poll_interval(), !gives_way)
            .await;
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.logged_problem) {
            tracing::warn!(problem, "recovery runs are not watched as they should be");
        }
        self.logged_problem.clone_from(&problem);
        // Decisions may have come since the runs were last read, so old figures neither fire nor resolve an alert.
        if !is_fresh {
            return Tick::new(None, Instant::now(), Vec::new(), false);
        }
        let runs = self.watcher.runs();
        let judged: Vec<_> = runs.iter().map(|(run, group)| (&**run, group.as_deref())).collect();
        let alerts = self.alerts.observe(&judged, clock.now());
        let (is_complete, runs) = (problem.is_none(), runs.into_iter().map(|(run, _)| run).collect());
        Tick::new(Some(RecoveryReport { runs, problem }), Instant::now(), alerts, is_complete)
    }
}

/// A run's status can be read only from a format that describes itself.
mod as_json {
    use serde::de::{DeserializeOwned, Error as _};
    use serde::ser::Error as _;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(value: &impl Serialize, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(value).map_err(S::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
