//! Sweeps one cluster's groups and replicas.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use kvouch_core::alert::{Alert, AlertKind, AlertSource, Subject};
use kvouch_core::checkpoint::{self, CheckpointError};
use kvouch_core::lag::{self, TopicReport};
use kvouch_core::replicas::{self, LogReport};
use kvouch_core::{Text, Timestamp};
use kvouch_kafka::{Address, Cluster, Notice};
use kvouch_store::{Duty, TrailKind};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::history::HistorySampler;
use super::last_config::LAST_CONFIG_KEY;
use super::mistake_finder::{MistakeFinder, Swept};
use super::server_alerts::{CONFIGS_DIFFER, OUTAGE_IN_POLLS, ServerAlerts, reload_problem};
use super::suspect_alerts::SuspectAlerts;
use crate::Clock;
use crate::json::{EventJson, to_text, trail_entry};
use crate::lag::{GroupReader, GroupSweep, LagOptions};
use crate::replicas::ReplicaSweep;
use crate::runtime::{CLUSTER_ID_KEY, Context, History, Job, JobId, Snapshot, SnapshotCache, Tick};

const OWN_ALERTS_KEY: &str = "store";
/// The plan's fingerprint is part of the key, since new keys are stored at once, and changed values only every 5 minutes.
pub const PLAN_KEY_PREFIX: &str = "store:plan:";
const CONFIG_KEY: &str = "store:config";

/// The seam at which the job observes a cluster: Kafka, or a simulation's estate.
pub trait Observer: Send {
    /// May add to `options` and `monitor` as [`GroupReader::read`] does.
    fn observe<'a: 'b, 'b>(
        &'a mut self,
        options: &'b mut LagOptions,
        monitor: &'b mut lag::Monitor,
        clock: &'b mut Clock,
    ) -> BoxFuture<'b, Observation<'a>>;
}

pub struct Observation<'a> {
    pub groups: GroupSweep<'a>,
    pub replicas: ReplicaSweep,
    pub brokers: BTreeMap<i32, Address>,
}

pub struct KafkaObserver {
    cluster: Arc<Cluster>,
    reader: GroupReader,
}

impl KafkaObserver {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster: Arc::new(cluster), reader: GroupReader::default() }
    }
}

impl Observer for KafkaObserver {
    fn observe<'a: 'b, 'b>(
        &'a mut self,
        options: &'b mut LagOptions,
        monitor: &'b mut lag::Monitor,
        clock: &'b mut Clock,
    ) -> BoxFuture<'b, Observation<'a>> {
        Box::pin(async move {
            let (Self { cluster, reader }, topics, mut own_clock) = (self, options.scope.topics.clone(), clock.clone());
            cluster.reconnect().await;
            // Side by side, a broker that hangs costs both sweeps one time-out.
            let (groups, replicas) = tokio::join!(
                reader.read(cluster, options, monitor, clock),
                ReplicaSweep::read(cluster, &topics, &mut own_clock)
            );
            let brokers = if groups.samples.is_ok() { cluster.addresses() } else { BTreeMap::new() };
            Observation { groups, replicas, brokers }
        })
    }
}

pub struct SweepSettings {
    options: LagOptions,
    observer: Mutex<Box<dyn Observer>>,
}

impl SweepSettings {
    pub fn new(options: LagOptions, observer: impl Observer + 'static) -> Self {
        Self { options, observer: Mutex::new(Box::new(observer)) }
    }
}

impl fmt::Debug for SweepSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.options.fmt(f)
    }
}

pub type ClusterSnapshot = Snapshot<ClusterReport>;

#[derive(Debug, Serialize, Deserialize)]
pub struct ClusterReport {
    pub at: Timestamp,
    /// Worst first.
    pub lag: Vec<TopicReport>,
    /// Every partition of every topic, worst first.
    pub logs: Vec<LogReport>,
    pub brokers: BTreeMap<i32, Address>,
    pub notices: Vec<Notice>,
    /// Set where no broker answered. The groups and partitions that were known are then unknown.
    pub outage: Option<Text>,
    pub sweep_seconds: f64,
    /// The sweeps since the job started, and those of them that reached no broker.
    pub sweeps: u64,
    pub failed_sweeps: u64,
    /// Why results about this cluster can't be stored. They are held, and tried again.
    pub store_problem: Option<String>,
}

impl ClusterReport {
    pub fn empty(at: Timestamp) -> Self {
        let (lag, logs, brokers, notices, outage, sweep_seconds, sweeps, failed_sweeps, store_problem) =
            Default::default();
        Self { at, lag, logs, brokers, notices, outage, sweep_seconds, sweeps, failed_sweeps, store_problem }
    }

    /// Whether groups or topics may be missing.
    pub fn is_incomplete(&self) -> bool {
        self.outage.is_some() || self.notices.iter().any(|notice| notice.incomplete)
    }
}

impl SnapshotCache {
    /// Each cluster that is watched, with its snapshot once it has been swept.
    pub fn clusters(&self) -> Vec<(Text, Option<Arc<ClusterSnapshot>>)> {
        let sweeps = self.ids().into_iter().filter(|id| *id == SweepJob::id(id.cluster().into(), Text::default()));
        sweeps.map(|id| (id.cluster().into(), self.get(&id))).collect()
    }
}

pub struct SweepJob {
    id: JobId,
    lag: lag::Monitor,
    replicas: replicas::Monitor,
    own_alerts: ServerAlerts,
    mistakes: MistakeFinder,
    suspects: SuspectAlerts,
    /// The key that tells the next server on the store which plan this one has.
    plan_key: Option<String>,
    /// Those of the last sweep.
    policies: lag::Policies,
    history: HistorySampler,
    sweeps: u64,
    failed_sweeps: u64,
    /// The warnings that have been logged, so that each is logged once while it lasts.
    logged: Vec<Notice>,
}

impl Job for SweepJob {
    type Settings = SweepSettings;
    type Report = ClusterReport;

    const KEY_PREFIXES: &'static [&'static str] = &["cluster", "group:", "log:", "replicas:", OWN_ALERTS_KEY];
    /// After a crash, the time since the last checkpoint looks like a gap in sampling.
    const CHECKPOINT_EVERY: Duration = Duration::from_secs(300);
    /// An older checkpoint would take minutes to see the same stall again.
    const KEEPS_NEWER_ALERTS: bool = true;

    fn id(cluster: Text, _: Text) -> JobId {
        JobId { duty: Duty::Sweep(cluster), part: 0 }
    }

    fn raises(kind: AlertKind) -> bool {
        matches!(AlertSource::of(kind), AlertSource::Lag | AlertSource::Replicas | AlertSource::Cluster)
    }

    fn new(id: &JobId, _: Timestamp) -> Self {
        let (lag, replicas, own_alerts, policies, history, sweeps, failed_sweeps, logged) = Default::default();
        Self {
            id: id.clone(),
            mistakes: MistakeFinder::default(),
            suspects: SuspectAlerts::default(),
            plan_key: None,
            lag,
            replicas,
            own_alerts,
            policies,
            history,
            sweeps,
            failed_sweeps,
            logged,
        }
    }

    fn detection_time(&self, subject: Option<&Subject>) -> Duration {
        let seconds = match subject.and_then(|subject| subject.group_id.as_ref().zip(subject.topic.as_ref())) {
            Some((group, topic)) => self.policies.policy(group, topic).stall_after_seconds(),
            None => self.policies.reachable().map(lag::Policy::stall_after_seconds).fold(0.0, f64::max),
        };
        Duration::from_secs_f64(seconds)
    }

    fn watches(&self, Subject { group_id, topic }: &Subject) -> bool {
        group_id.as_ref().is_none_or(|group| self.policies.groups.matches(group))
            && topic.as_ref().is_none_or(|topic| self.policies.topics.matches(topic))
    }

    fn note_lost_store(&mut self) {
        self.own_alerts.is_store_lost = true;
    }

    fn stop(&mut self, context: &Context, now: Timestamp) -> Vec<Alert> {
        let Some((kind, reason)) = context.status().page_at_stop.clone() else { return Vec::new() };
        // A `reload_failed` that is firing has already told of this config.
        let quiet_seconds = if kind == AlertKind::ReloadFailed { f64::INFINITY } else { 0.0 };
        self.own_alerts.event(kind, now, Some(reason), quiet_seconds)
    }

    fn retire(&mut self, context: &Context) {
        let dropped = self.own_alerts.cluster.take().map(|swept| (self.id.cluster().into(), swept.id));
        context.status().dropped_clusters.extend(dropped);
        (self.own_alerts, self.suspects) = Default::default();
    }

    fn restore(&mut self, key: &str, bytes: &[u8]) -> Result<(), CheckpointError> {
        match key {
            OWN_ALERTS_KEY => self.own_alerts.alerts = checkpoint::read(bytes)?,
            CLUSTER_ID_KEY => self.own_alerts.restore_cluster(checkpoint::read(bytes)?),
            LAST_CONFIG_KEY => self.own_alerts.last_config = checkpoint::read(bytes)?,
            CONFIG_KEY => (self.mistakes.slas, self.suspects) = checkpoint::read(bytes)?,
            _ => {}
        }
        self.lag.restore(key, bytes).and(self.replicas.restore(key, bytes))
    }

    fn checkpoint(&self, key: &str) -> Option<Vec<u8>> {
        match key {
            OWN_ALERTS_KEY => Some(checkpoint::to_bytes(&self.own_alerts.alerts)),
            CLUSTER_ID_KEY => Some(checkpoint::to_bytes(&self.own_alerts.cluster)),
            CONFIG_KEY => Some(checkpoint::to_bytes(&(&self.mistakes.slas, &self.suspects))),
            LAST_CONFIG_KEY => Some(checkpoint::to_bytes(&self.own_alerts.last_config)),
            _ if self.plan_key.as_deref() == Some(key) => Some(checkpoint::to_bytes(&true)),
            _ => self.lag.checkpoint(key).or_else(|| self.replicas.checkpoint(key)),
        }
    }

    fn alerts(&self, now: Timestamp) -> Vec<Alert> {
        let mut alerts = self.lag.active_alerts(now);
        alerts.extend(
            self.replicas.active_alerts(now).into_iter().chain(self.own_alerts.alerts.active(&Subject::default(), now)),
        );
        alerts.extend(self.suspects.active(now));
        alerts
    }

    fn checkpoint_keys(&self, _: &JobId) -> Vec<String> {
        self.lag
            .checkpoint_keys()
            .chain(self.replicas.checkpoint_keys())
            .chain([OWN_ALERTS_KEY, CLUSTER_ID_KEY, CONFIG_KEY, LAST_CONFIG_KEY].map(String::from))
            .chain(self.plan_key.clone())
            .collect()
    }

    fn key_of(_: &JobId, subject: &Subject, kind: Option<AlertKind>) -> String {
        match (&subject.group_id, &subject.topic) {
            _ if kind == Some(AlertKind::ConfigSuspect) => CONFIG_KEY.into(),
            _ if kind.is_some_and(|kind| {
                AlertSource::of(kind) == AlertSource::Cluster && kind != AlertKind::ClusterUnreachable
            }) =>
            {
                OWN_ALERTS_KEY.into()
            }
            (None, Some(topic)) => replicas::Monitor::key_of(topic),
            (group, _) => lag::Monitor::key_of(group.as_deref()),
        }
    }

    /// An unreadable snapshot makes this instance ready, or a rolling upgrade would never end the one that sweeps.
    fn placeholder(&self, _: &SweepSettings, now: Timestamp, unreadable: Option<String>) -> Option<ClusterReport> {
        Some(ClusterReport { outage: Some(unreadable?.into()), ..ClusterReport::empty(now) })
    }

    async fn tick(&mut self, settings: &SweepSettings, context: &Context, clock: &mut Clock) -> Tick<ClusterReport> {
        let (started, mut options, mut observer) =
            (Instant::now(), settings.options.clone(), settings.observer.lock().await);
        let unwatched = self.own_alerts.last_config.unwatched(&options.policies, &self.lag);
        let Observation { groups, replicas, brokers } = observer.observe(&mut options, &mut self.lag, clock).await;
        let cluster_id = groups.cluster_id.clone();
        context.outbox.clashes.lock().own.extend(cluster_id.clone().map(|id| (self.id.cluster().into(), id)));
        let lag = crate::lag::Evaluation::of(groups, &options, &mut self.lag, |_| ());
        let mut replicas = crate::replicas::Evaluation::of(replicas, &mut self.replicas);

        if let Some(error) = &replicas.outage {
            let (last, why) = (context.cache.get::<ClusterReport>(&self.id), error.to_string());
            replicas.findings.reports =
                last.iter().flat_map(|last| &last.logs).map(|log| log.gone_stale(&why)).collect();
            let message = format!("replicas could not be read: {error}");
            replicas.notices.extend(lag.outage.is_none().then_some(Notice { message, incomplete: true }));
        }
        let (status, mut notices) = (context.status().clone(), lag.notices);
        replicas.notices.retain(|notice| !notices.contains(notice));
        notices.append(&mut replicas.notices);
        notices.extend(status.configs_differ.then(|| Notice { message: CONFIGS_DIFFER.into(), incomplete: true }));
        notices.extend(reload_problem(&status).map(|why| Notice { message: why.into(), incomplete: false }));
        let overdue = Some(lag.at.plus(-status.poll_interval.as_secs_f64() * f64::from(OUTAGE_IN_POLLS)));
        let failing =
            context.outbox.stats().into_iter().filter(|one| one.waiting_since.is_some() && one.waiting_since < overdue);
        notices.extend(failing.map(|one| Notice {
            message: format!("notifications wait for the receiver {}", one.receiver),
            incomplete: false,
        }));
        self.log(
            lag.outage
                .iter()
                .map(|error| Notice { message: error.to_string(), incomplete: true })
                .chain(notices.clone())
                .collect(),
        );

        let cluster = self.id.cluster();
        let event = |loss: &lag::Loss| {
            let id = loss.subject.id(cluster, &format!("{} {}", loss.kind.name(), loss.range), loss.at);
            (
                loss.subject.clone(),
                trail_entry(id, loss.at, TrailKind::Event, &loss.subject, to_text(&EventJson::new(cluster, loss))),
            )
        };
        let events = lag.findings.losses.iter().chain(&replicas.findings.losses).map(event).collect();
        let store_problem =
            status.store_problems.iter().find(|(job, _)| job.cluster() == cluster).map(|(_, why)| why.clone());
        let mut alerts = lag.findings.alerts;
        alerts.extend(replicas.findings.alerts);
        alerts.extend(self.own_alerts.observe(lag.at, &status, store_problem.as_deref()));
        let has_sla_ended_page = lag.findings.has_sla_ended_page;
        let (reports, logs) = (&lag.findings.reports, &replicas.findings.reports);
        let seconds = started.elapsed().as_secs_f64();
        let swept =
            Swept { at: lag.at, seconds, cluster, policies: &options.policies, lag: reports, logs, has_sla_ended_page };
        let active = || [self.lag.active_alerts(lag.at), self.replicas.active_alerts(lag.at)].concat();
        let mistakes = lag.sla_mistakes.map(|in_slas| self.mistakes.find(context, &swept, in_slas, active));
        alerts.extend(self.own_alerts.observe_sweep(
            context,
            &swept,
            cluster_id,
            unwatched,
            &settings.options.policies,
        ));
        alerts.extend(mistakes.into_iter().flat_map(|mistakes| self.suspects.observe(&swept, mistakes)));
        alerts.extend(self.own_alerts.observe_receivers(lag.at, status.poll_interval, &context.outbox));
        self.plan_key = Some(format!("{PLAN_KEY_PREFIX}{}", status.fingerprint));
        if self.sweeps > 0 && store_problem.is_none() && lag.outage.is_none() {
            context.history_marker.set();
        }
        self.sweeps += 1;
        self.failed_sweeps += u64::from(lag.outage.is_some());
        let report = ClusterReport {
            at: lag.at,
            lag: lag.findings.reports,
            logs: replicas.findings.reports,
            brokers,
            notices,
            outage: lag.outage.map(|error| error.message()),
            sweep_seconds: started.elapsed().as_secs_f64(),
            sweeps: self.sweeps,
            failed_sweeps: self.failed_sweeps,
            store_problem,
        };
        let is_complete = report.outage.is_none();
        self.policies = options.policies;
        let due_keys = lag.findings.newly_committed.iter().map(|group| lag::Monitor::key_of(Some(group)));
        // The next server learns from these checkpoints how long nobody has watched, and who was told.
        let due_keys = due_keys.chain([CLUSTER_ID_KEY, LAST_CONFIG_KEY].map(String::from)).collect();
        Tick {
            events,
            due_keys,
            is_cut_off: !is_complete,
            ..Tick::new(Some(report), Instant::now(), alerts, is_complete)
        }
    }

    fn history(&mut self, report: &ClusterReport, poll_interval: Duration) -> History {
        self.history.sample(report.at, &report.lag, poll_interval)
    }
}

impl SweepJob {
    fn log(&mut self, notices: Vec<Notice>) {
        for Notice { message, incomplete } in notices.iter().filter(|notice| !self.logged.contains(notice)) {
            tracing::warn!(cluster = self.id.cluster(), incomplete, reason = message, "a sweep has a warning");
        }
        self.logged = notices;
    }
}
