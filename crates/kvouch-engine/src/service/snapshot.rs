//! The latest answers for each cluster, mirror and audit, from which every request is served.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

use kvouch_core::alert::Alert;
use kvouch_core::audit::ledger::Overview;
use kvouch_core::copy::MirrorReport;
use kvouch_core::lag::TopicReport;
use kvouch_core::recovery::Watched;
use kvouch_core::visibility::LogReport;
use kvouch_core::{Text, Timestamp, words};
use kvouch_kafka::{Address, Notice, SessionFailures, Sessions};

use super::MirrorNames;
use crate::recovery::Desk;

/// A figure is unknown once it is older than this many poll intervals, or than `SHORTEST_LIFE` if that is longer.
const LIFE_IN_POLLS: u32 = 3;
const SHORTEST_LIFE: Duration = Duration::from_secs(15);

pub(super) fn life(poll_interval: Duration) -> Duration {
    (poll_interval * LIFE_IN_POLLS).max(SHORTEST_LIFE)
}

#[derive(Debug)]
pub struct Snapshot {
    pub at: Timestamp,
    /// Worst first.
    pub lag: Vec<TopicReport>,
    /// Every partition of every topic, worst first.
    pub logs: Vec<LogReport>,
    /// Those that are pending or firing.
    pub alerts: Vec<Alert>,
    pub brokers: BTreeMap<i32, Address>,
    pub notices: Vec<Notice>,
    /// Set where no broker answered. The groups and partitions that were known are then unknown.
    pub outage: Option<Text>,
    pub sweep_seconds: f64,
    /// Since the server started.
    pub sweeps: u64,
    pub failed_sweeps: u64,
    /// Why the last attempt to store results failed. They are kept, and tried again.
    pub store_problem: Option<String>,
    pub(super) taken: Instant,
    pub(super) poll_interval: Duration,
}

impl Snapshot {
    pub fn age(&self) -> Duration {
        self.taken.elapsed()
    }

    /// A stale snapshot's figures must be shown as unknown.
    pub fn is_stale(&self) -> bool {
        self.age() > life(self.poll_interval)
    }

    /// Whether groups or topics may be missing.
    pub fn is_incomplete(&self) -> bool {
        self.outage.is_some() || self.notices.iter().any(|notice| notice.incomplete)
    }
}

#[derive(Debug)]
pub struct MirrorSnapshot {
    pub names: MirrorNames,
    pub(super) report: MirrorReport,
    /// When the comparison began; none before the first.
    pub(super) taken: Option<Instant>,
    pub(super) poll_interval: Duration,
}

impl MirrorSnapshot {
    /// Its figures are unknown once it is stale.
    pub fn report(&self) -> MirrorReport {
        match self.taken.map(|taken| taken.elapsed()).filter(|age| *age > life(self.poll_interval)) {
            Some(age) => {
                self.report.gone_stale(format!("the last comparison began {} ago", words::duration(age.as_secs_f64())))
            }
            None => self.report.clone(),
        }
    }
}

#[derive(Debug)]
pub struct AuditSnapshot {
    pub cluster: Text,
    pub topic: Text,
    pub(super) overview: Overview,
    /// When the round began; none before the first.
    pub(super) taken: Option<Instant>,
    pub(super) poll_interval: Duration,
}

impl AuditSnapshot {
    /// Once it is stale, that is its problem.
    pub fn overview(&self) -> Overview {
        let staleness = match self.taken.map(|taken| taken.elapsed()) {
            None => Some("the first round is under way".into()),
            Some(age) if age > life(self.poll_interval) => {
                Some(format!("the last round that was stored began {} ago", words::duration(age.as_secs_f64())))
            }
            Some(_) => None,
        };
        let mut overview = self.overview.clone();
        overview.problem = staleness.or(overview.problem);
        overview
    }
}

#[derive(Debug)]
pub struct RecoverySnapshot {
    /// Oldest first.
    pub runs: Vec<Arc<Watched>>,
    pub problem: Option<String>,
    pub(super) alerts: Vec<(Text, Alert)>,
    pub(super) taken: Instant,
    pub(super) poll_interval: Duration,
}

impl RecoverySnapshot {
    pub fn is_stale(&self) -> bool {
        self.taken.elapsed() > life(self.poll_interval)
    }
}

#[derive(Default)]
struct Posted {
    /// Each has its snapshot once it has been swept.
    clusters: BTreeMap<Text, Option<Arc<Snapshot>>>,
    /// By their target's cluster and topic.
    mirrors: BTreeMap<(Text, Text), Arc<MirrorSnapshot>>,
    audits: BTreeMap<(Text, Text), Arc<AuditSnapshot>>,
    recoveries: Option<Arc<RecoverySnapshot>>,
    desk: Option<Arc<Desk>>,
    sessions: Vec<(Text, Arc<Sessions>)>,
}

/// All that is watched.
#[derive(Clone, Default)]
pub struct Board(Arc<RwLock<Posted>>);

impl Board {
    pub fn clusters(&self) -> Vec<(Text, Option<Arc<Snapshot>>)> {
        self.read().clusters.clone().into_iter().collect()
    }

    pub fn mirrors(&self) -> Vec<Arc<MirrorSnapshot>> {
        self.read().mirrors.values().cloned().collect()
    }

    pub fn audits(&self) -> Vec<Arc<AuditSnapshot>> {
        self.read().audits.values().cloned().collect()
    }

    pub fn recoveries(&self) -> Option<Arc<RecoverySnapshot>> {
        self.read().recoveries.clone()
    }

    /// That of the config in force.
    pub fn desk(&self) -> Option<Arc<Desk>> {
        self.read().desk.clone()
    }

    /// Those that are pending or firing, each with its cluster. An alert is a decision and not a figure, so it stands
    /// when its snapshot goes stale.
    pub fn alerts(&self) -> Vec<(Text, Alert)> {
        let posted = self.read();
        let swept = posted.clusters.iter().filter_map(|(name, snapshot)| Some((name, &snapshot.as_ref()?.alerts)));
        let all = swept.chain(posted.mirrors.iter().map(|((name, _), mirror)| (name, &mirror.report.alerts)));
        let all = all.chain(posted.audits.values().map(|audit| (&audit.cluster, &audit.overview.alerts)));
        all.flat_map(|(name, alerts)| alerts.iter().map(|alert| (name.clone(), alert.clone())))
            .chain(posted.recoveries.iter().flat_map(|snapshot| snapshot.alerts.clone()))
            .collect()
    }

    /// For each cluster that a mirror reads, since the config was last loaded.
    pub fn session_failures(&self) -> Vec<(Text, SessionFailures)> {
        self.read().sessions.iter().map(|(name, sessions)| (name.clone(), sessions.failures())).collect()
    }

    /// Lists exactly these clusters, and keeps the snapshots of those that stay.
    pub(super) fn watch(&self, names: &[Text]) {
        let clusters = &mut self.write().clusters;
        *clusters = names.iter().map(|name| (name.clone(), clusters.get(name).cloned().flatten())).collect();
    }

    pub(super) fn watch_mirrors(&self, targets: &[(Text, Text)], sessions: Vec<(Text, Arc<Sessions>)>) {
        let mut posted = self.write();
        posted.mirrors.retain(|target, _| targets.contains(target));
        posted.sessions = sessions;
    }

    pub(super) fn watch_audits(&self, topics: &[(Text, Text)]) {
        self.write().audits.retain(|topic, _| topics.contains(topic));
    }

    pub(super) fn post_audit(&self, audit: AuditSnapshot) {
        self.write().audits.insert((audit.cluster.clone(), audit.topic.clone()), Arc::new(audit));
    }

    pub(super) fn post_recoveries(&self, snapshot: RecoverySnapshot) {
        self.write().recoveries = Some(Arc::new(snapshot));
    }

    pub(super) fn post_desk(&self, desk: Arc<Desk>) {
        self.write().desk = Some(desk);
    }

    pub(super) fn latest(&self, cluster: &str) -> Option<Arc<Snapshot>> {
        self.read().clusters.get(cluster)?.clone()
    }

    pub(super) fn post(&self, cluster: &Text, snapshot: Snapshot) {
        // The old one is freed after the lock is released.
        let _old = self.write().clusters.insert(cluster.clone(), Some(Arc::new(snapshot)));
    }

    pub(super) fn post_mirror(&self, mirror: MirrorSnapshot) {
        let target = (mirror.names.clusters.target.clone(), mirror.names.topics.target.clone());
        self.write().mirrors.insert(target, Arc::new(mirror));
    }

    fn read(&self) -> RwLockReadGuard<'_, Posted> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Posted> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}
