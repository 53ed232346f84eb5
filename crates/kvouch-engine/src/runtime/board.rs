//! The latest snapshots, from which every request is served.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use kvouch_core::Text;
use kvouch_core::alert::Alert;
use kvouch_kafka::{SessionFailures, Sessions};
use kvouch_store::Duty;

use super::sharing::{Dealt, Load};
use super::{AuditSnapshot, MirrorSnapshot, RecoverySnapshot, Snapshot};
use crate::errand::{Effort, Errands, Hand};
use crate::recovery::Recoveries;

/// This instance's part in the work.
pub struct Standing {
    pub duties: Vec<Duty>,
    /// For each cluster whose scans are shared, whether we are in its group.
    pub groups: BTreeMap<Text, bool>,
    pub dealt: Hand,
    /// By cluster and topic.
    pub efforts: BTreeMap<(Text, Text), Effort>,
    /// Set while snapshots can't be exchanged through the store.
    pub is_cut_off: bool,
}

#[derive(Default)]
struct Posted {
    /// Each has its snapshot once it has been swept.
    clusters: BTreeMap<Text, Option<Arc<Snapshot>>>,
    /// By their target's cluster and topic.
    mirrors: BTreeMap<(Text, Text), Arc<MirrorSnapshot>>,
    audits: BTreeMap<(Text, Text), Arc<AuditSnapshot>>,
    recoveries: BTreeMap<Text, Arc<RecoverySnapshot>>,
    desk: Option<Recoveries>,
    sessions: Vec<(Text, Arc<Sessions>)>,
    duties: Vec<Duty>,
    seats: BTreeMap<(Text, Load), Dealt>,
    errands: Errands,
    is_cut_off: bool,
    has_discord: bool,
}

/// All that is watched.
#[derive(Clone, Default)]
pub struct SnapshotCache(Arc<RwLock<Posted>>);

impl SnapshotCache {
    pub(super) fn new(errands: Errands) -> Self {
        Self(Arc::new(RwLock::new(Posted { errands, ..Posted::default() })))
    }

    pub fn clusters(&self) -> Vec<(Text, Option<Arc<Snapshot>>)> {
        self.read().clusters.clone().into_iter().collect()
    }

    pub fn mirrors(&self) -> Vec<Arc<MirrorSnapshot>> {
        self.read().mirrors.values().cloned().collect()
    }

    pub fn audits(&self) -> Vec<Arc<AuditSnapshot>> {
        self.read().audits.values().cloned().collect()
    }

    /// None until each cluster's are known.
    pub fn recoveries(&self) -> Option<Arc<RecoverySnapshot>> {
        self.recoveries_of(|_| true)
    }

    pub fn recoveries_of(&self, is_wanted: impl Fn(&Text) -> bool) -> Option<Arc<RecoverySnapshot>> {
        let posted = self.read();
        let wanted = posted.clusters.keys().filter(|name| is_wanted(name));
        let parts: Option<Vec<_>> = wanted.map(|name| Some(&**posted.recoveries.get(name)?)).collect();
        RecoverySnapshot::joined(&parts?).map(Arc::new)
    }

    pub fn standing(&self) -> Standing {
        let (dealt, posted) = (self.dealt(), self.read());
        let mut groups = BTreeMap::new();
        for ((name, _), dealt) in &posted.seats {
            *groups.entry(name.clone()).or_insert(true) &= dealt.borrow().is_some();
        }
        Standing {
            duties: posted.duties.clone(),
            groups,
            dealt,
            efforts: posted.errands.efforts(),
            is_cut_off: posted.is_cut_off,
        }
    }

    pub(super) fn dealt(&self) -> Hand {
        let of_cluster = |((cluster, _), dealt): (&(Text, Load), &Dealt)| {
            let (cluster, hand) = (cluster.clone(), dealt.borrow().clone());
            hand.into_iter().flatten().map(move |(topic, partitions)| ((cluster.clone(), topic), partitions))
        };
        self.read().seats.iter().flat_map(of_cluster).collect()
    }

    /// That of the config in force.
    pub fn desk(&self) -> Option<Recoveries> {
        self.read().desk.clone()
    }

    /// Those of the wanted duties that are pending or firing, each with its cluster. An alert is a decision and not a
    /// figure, so it stands when its snapshot goes stale.
    pub fn alerts(&self, is_wanted: impl Fn(Duty) -> bool) -> Vec<(Text, Alert)> {
        let posted = self.read();
        let swept = posted.clusters.iter().filter(|(name, _)| is_wanted(Duty::Sweep((*name).clone())));
        let mirrors =
            posted.mirrors.iter().filter(|((name, topic), _)| is_wanted(Duty::Mirror(name.clone(), topic.clone())));
        let audits =
            posted.audits.values().filter(|one| is_wanted(Duty::Audit(one.cluster.clone(), one.topic.clone())));
        let runs = swept.clone().filter_map(|(name, _)| posted.recoveries.get(name));
        let all = swept.filter_map(|(name, snapshot)| Some((name, &snapshot.as_ref()?.alerts)));
        let all = all.chain(mirrors.map(|((name, _), mirror)| (name, &mirror.report.alerts)));
        let all = all.chain(audits.map(|audit| (&audit.cluster, &audit.overview.alerts)));
        all.flat_map(|(name, alerts)| alerts.iter().map(|alert| (name.clone(), alert.clone())))
            .chain(runs.flat_map(|snapshot| snapshot.alerts.clone()))
            .collect()
    }

    /// For each cluster that a mirror reads, since the config was last loaded.
    pub fn session_failures(&self) -> Vec<(Text, SessionFailures)> {
        self.read().sessions.iter().map(|(name, sessions)| (name.clone(), sessions.failures())).collect()
    }

    /// Lists exactly these, and keeps the snapshots of those that stay. Nothing is posted that is not listed.
    pub(super) fn watch(
        &self,
        names: Vec<Text>,
        audits: Vec<AuditSnapshot>,
        mirrors: Vec<MirrorSnapshot>,
        desk: Recoveries,
    ) {
        fn list<T>(known: &mut BTreeMap<(Text, Text), Arc<T>>, blanks: Vec<T>, key: fn(&T) -> (Text, Text)) {
            let kept = |blank: T| (key(&blank), known.remove(&key(&blank)).unwrap_or_else(|| Arc::new(blank)));
            *known = blanks.into_iter().map(kept).collect();
        }
        let posted = &mut *self.write();
        posted.recoveries.retain(|name, _| names.contains(name));
        posted.clusters =
            names.into_iter().map(|name| (name.clone(), posted.clusters.remove(&name).flatten())).collect();
        list(&mut posted.audits, audits, audit_key);
        list(&mut posted.mirrors, mirrors, mirror_key);
        posted.desk = Some(desk);
    }

    pub(super) fn latest(&self, cluster: &str) -> Option<Arc<Snapshot>> {
        self.read().clusters.get(cluster)?.clone()
    }

    pub(super) fn runs_of(&self, cluster: &str) -> Option<Arc<RecoverySnapshot>> {
        self.read().recoveries.get(cluster).cloned()
    }

    pub(super) fn audit(&self, (cluster, topic): (&Text, &Text)) -> Option<Arc<AuditSnapshot>> {
        self.read().audits.get(&(cluster.clone(), topic.clone())).cloned()
    }

    pub(super) fn mirror(&self, (cluster, topic): (&Text, &Text)) -> Option<Arc<MirrorSnapshot>> {
        self.read().mirrors.get(&(cluster.clone(), topic.clone())).cloned()
    }

    pub(super) fn post(&self, cluster: &str, snapshot: Snapshot) {
        // The old one is freed after the lock is released.
        let _old = self.write().clusters.get_mut(cluster).map(|place| place.replace(Arc::new(snapshot)));
    }

    pub(super) fn post_recoveries(&self, cluster: &str, snapshot: RecoverySnapshot) {
        let mut posted = self.write();
        if posted.clusters.contains_key(cluster) {
            posted.recoveries.insert(cluster.into(), Arc::new(snapshot));
        }
    }

    pub(super) fn post_audit(&self, audit: AuditSnapshot) {
        self.write().audits.entry(audit_key(&audit)).and_modify(|place| *place = Arc::new(audit));
    }

    pub(super) fn post_mirror(&self, mirror: MirrorSnapshot) {
        self.write().mirrors.entry(mirror_key(&mirror)).and_modify(|place| *place = Arc::new(mirror));
    }

    pub(super) fn post_sessions(&self, sessions: Vec<(Text, Arc<Sessions>)>) {
        self.write().sessions = sessions;
    }

    pub(super) fn post_duties(&self, duties: Vec<Duty>) {
        self.write().duties = duties;
    }

    pub(super) fn post_seats(&self, seats: BTreeMap<(Text, Load), Dealt>) {
        self.write().seats = seats;
    }

    /// Whether the instances' configs differ.
    pub(super) fn has_discord(&self) -> bool {
        self.read().has_discord
    }

    pub(super) fn post_discord(&self, has_discord: bool) {
        self.write().has_discord = has_discord;
    }

    /// Returns whether it was before.
    pub(super) fn post_cut_off(&self, is_cut_off: bool) -> bool {
        std::mem::replace(&mut self.write().is_cut_off, is_cut_off)
    }

    fn read(&self) -> RwLockReadGuard<'_, Posted> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Posted> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

fn audit_key(audit: &AuditSnapshot) -> (Text, Text) {
    (audit.cluster.clone(), audit.topic.clone())
}

fn mirror_key(mirror: &MirrorSnapshot) -> (Text, Text) {
    (mirror.names.clusters.target.clone(), mirror.names.topics.target.clone())
}
