//! Sweeps one cluster on a schedule, and keeps its memory in the store.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::alert::Subject;
use kvouch_core::{Text, checkpoint};
use kvouch_kafka::{Cluster, Notice};
use kvouch_store::{Batch, Checkpoint, Epoch, Store, StoreError};
use tokio::sync::watch;
use tokio::time::Instant;

use super::journal::Journal;
use super::{ClusterPlan, STORE_PATIENCE, Shared, Snapshot, tracker};
use crate::lag::LagWatcher;
use crate::replicas::ReplicaWatcher;

/// After a crash, what happened since looks like a gap in sampling. A change of an alert is stored at once.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(300);
/// A large cluster's whole memory as bytes would be tens of megabytes.
const PARTS_AT_A_TIME: usize = 32;

pub(super) struct Sweeper {
    pub name: Text,
    epoch: Epoch,
    cluster: Arc<Cluster>,
    lag: LagWatcher,
    replicas: ReplicaWatcher,
    journal: Journal,
    /// Those whose alerts have changed since the store last took a batch.
    changed: HashSet<Subject>,
    /// The checkpoints that may be in the store, so that those of what is gone can be removed.
    stored_keys: HashSet<String>,
    started_at: Option<Instant>,
    checkpointed_at: Option<Instant>,
    /// Set while the monitors may know of an alert that the journal does not.
    mid_sweep: bool,
    sweeps: u64,
    failed_sweeps: u64,
    store_problem: Option<String>,
    /// The warnings that have been logged, so that each is logged once while it lasts.
    told: Vec<Notice>,
}

impl Sweeper {
    pub async fn resume(store: &Store, plan: ClusterPlan, epoch: Epoch) -> Result<Self, StoreError> {
        let cluster = plan.cluster;
        let mut replicas = ReplicaWatcher::new(cluster.clone(), plan.options.scope.topics.clone());
        let mut lag = LagWatcher::new(cluster.clone(), plan.options);
        let mut stored_keys = HashSet::new();
        for Checkpoint { key, version, state } in store.checkpoints(&plan.name).await? {
            super::work::check_version(version)?;
            if [tracker::KEY_PREFIX, super::bookkeeper::KEY_PREFIX, super::recoveries::KEY_PREFIX]
                .iter()
                .any(|prefix| key.starts_with(prefix))
            {
                continue;
            }
            let recalled = lag.monitor.restore(&key, &state).and(replicas.monitor.restore(&key, &state));
            stored_keys.insert(key.clone());
            if let Err(error) = recalled {
                tracing::warn!(
                    cluster = &*plan.name,
                    key, %error, "a checkpoint could not be read, so its history starts over"
                );
            }
        }
        Ok(Self {
            name: plan.name,
            epoch,
            cluster,
            lag,
            replicas,
            journal: Journal::default(),
            changed: HashSet::new(),
            stored_keys,
            started_at: None,
            checkpointed_at: None,
            mid_sweep: false,
            sweeps: 0,
            failed_sweeps: 0,
            store_problem: None,
            told: Vec::new(),
        })
    }

    pub fn follow(&mut self, plan: ClusterPlan) {
        self.cluster = plan.cluster;
        let replicas = ReplicaWatcher::new(self.cluster.clone(), plan.options.scope.topics.clone());
        self.replicas.monitor = std::mem::replace(&mut self.replicas, replicas).monitor;
        self.lag.monitor =
            std::mem::replace(&mut self.lag, LagWatcher::new(self.cluster.clone(), plan.options)).monitor;
    }

    /// Ends between two sweeps, once asked to.
    pub async fn run(&mut self, shared: &Shared, mut asked: watch::Receiver<bool>) -> Result<(), StoreError> {
        loop {
            let due = self.started_at.map_or_else(Instant::now, |started| started + shared.poll_interval);
            tokio::select! {
                biased;
                _ = asked.wait_for(|asked| *asked) => return Ok(()),
                () = tokio::time::sleep_until(due) => {}
            }
            self.sweep(shared).await;
            self.save(shared, self.checkpointed_at.is_none_or(|at| at.elapsed() >= CHECKPOINT_EVERY)).await?;
        }
    }

    /// After a sweep that was cut off, the store keeps the state from before it, which agrees with the outbox.
    pub async fn close(&mut self, shared: &Shared) -> Result<(), String> {
        if !self.mid_sweep {
            self.save(shared, true).await.map_err(|error| error.to_string())?;
        }
        let Some(problem) = &self.store_problem else { return Ok(()) };
        let held = self.journal.batch();
        let (notifications, entries) = (held.notifications.len(), held.trail.len());
        Err(format!(
            "{notifications} notifications and {entries} trail entries of {} were never stored: {problem}",
            self.name
        ))
    }

    async fn sweep(&mut self, shared: &Shared) {
        let started = *self.started_at.insert(Instant::now());
        self.mid_sweep = true;
        self.cluster.revive().await;
        // Side by side, a broker that hangs costs both one time-out. Lag's sweep then finds it down at once.
        let (lag, mut replicas) = tokio::join!(self.lag.look(|_| ()), self.replicas.look());
        self.mid_sweep = false;

        for alert in lag.findings.alerts.iter().chain(&replicas.findings.alerts) {
            self.changed.insert(alert.subject.clone());
            self.journal.alert(shared, &self.name, alert);
        }
        for loss in lag.findings.losses.iter().chain(&replicas.findings.losses) {
            self.changed.insert(loss.subject.clone());
            self.journal.loss(shared, &self.name, loss);
        }
        self.journal.reports(shared, &self.name, lag.at, &lag.findings.reports);

        let mut alerts: Vec<_> = lag.findings.reports.iter().flat_map(|report| report.alerts.iter().cloned()).collect();
        alerts.extend(self.lag.monitor.cluster_alerts(lag.at));
        alerts.extend(self.replicas.monitor.active_alerts(replicas.at));
        let mut notices = lag.notices;
        let unread = replicas.outage.iter().filter(|_| lag.outage.is_none());
        replicas.notices.extend(
            unread.map(|error| Notice { message: format!("replicas could not be read: {error}"), incomplete: true }),
        );
        replicas.notices.retain(|notice| !notices.contains(notice));
        notices.append(&mut replicas.notices);
        notices.extend(shared.board.has_discord().then(|| Notice {
            message: "the instances' configs differ in their clusters, audits, mirrors or receivers, so one may not show all".into(),
            incomplete: true,
        }));
        self.tell(
            lag.outage
                .iter()
                .map(|error| Notice { message: error.to_string(), incomplete: true })
                .chain(notices.clone())
                .collect(),
        );
        if let Some(error) = &replicas.outage {
            let (last, why) = (shared.board.latest(&self.name), error.to_string());
            replicas.findings.reports =
                last.iter().flat_map(|last| &last.logs).map(|report| report.gone_stale(&why)).collect();
        }
        self.sweeps += 1;
        self.failed_sweeps += u64::from(lag.outage.is_some());
        let snapshot = Snapshot {
            at: lag.at,
            lag: lag.findings.reports,
            logs: replicas.findings.reports,
            alerts,
            brokers: if lag.outage.is_none() { self.cluster.addresses() } else { Default::default() },
            notices,
            outage: lag.outage.map(|error| error.message()),
            sweep_seconds: started.elapsed().as_secs_f64(),
            sweeps: self.sweeps,
            failed_sweeps: self.failed_sweeps,
            store_problem: self.store_problem.clone(),
            taken: std::time::Instant::now(),
            poll_interval: shared.poll_interval,
        };
        shared.board.post(&self.name, snapshot);
    }

    fn tell(&mut self, notices: Vec<Notice>) {
        for notice in notices.iter().filter(|notice| !self.told.contains(notice)) {
            tracing::warn!(
                cluster = &*self.name,
                incomplete = notice.incomplete,
                reason = notice.message,
                "the sweep fell short"
            );
        }
        self.told = notices;
    }

    /// Stores the journal together with the state of the alerts in it, and then, if asked, `everything` else.
    async fn save(&mut self, shared: &Shared, everything: bool) -> Result<(), StoreError> {
        let (lag, replicas) = (&self.lag.monitor, &self.replicas.monitor);
        let part = |subject: &Subject| match (&subject.group_id, &subject.topic) {
            (None, Some(topic)) => replicas.part(topic),
            (group, _) => lag.part(group.as_deref()),
        };
        let checkpoint = |(key, state): checkpoint::Part| Checkpoint { key, version: checkpoint::VERSION, state };
        // A group has one checkpoint, however many of its topics have changed.
        let owner = |subject: &Subject| Subject {
            group_id: subject.group_id.clone(),
            topic: subject.topic.clone().filter(|_| subject.group_id.is_none()),
        };
        let owners: HashSet<Subject> = self.changed.iter().map(owner).collect();
        let batch =
            Batch { checkpoints: owners.iter().map(part).map(checkpoint).collect(), ..self.journal.batch().clone() };
        self.stored_keys.extend(batch.checkpoints.iter().map(|one| one.key.clone()));
        let storing = async {
            shared.store.commit(&self.name, self.epoch, batch).await?;
            self.journal.stored();
            self.changed.clear();
            shared.couriers.wake();
            if !everything {
                return Ok(());
            }
            let commit =
                |checkpoints| shared.store.commit(&self.name, self.epoch, Batch { checkpoints, ..Batch::default() });
            let (mut parts, mut live) =
                (lag.parts().chain(replicas.parts()).map(checkpoint).peekable(), HashSet::new());
            while parts.peek().is_some() {
                let some: Vec<Checkpoint> = parts.by_ref().take(PARTS_AT_A_TIME).collect();
                live.extend(some.iter().map(|one| one.key.clone()));
                self.stored_keys.extend(some.iter().map(|one| one.key.clone()));
                commit(some).await?;
            }
            commit(self.stored_keys.difference(&live).map(|key| checkpoint((key.clone(), Vec::new()))).collect())
                .await?;
            (self.stored_keys, self.checkpointed_at) = (live, Some(Instant::now()));
            Ok::<_, StoreError>(())
        };
        let stored = tokio::time::timeout(STORE_PATIENCE, storing).await;
        let problem = match stored {
            Ok(Ok(())) => None,
            Ok(Err(error)) if error.is_fenced() => return Err(error),
            Ok(Err(error)) => Some(error.to_string()),
            Err(_) => Some("the store does not answer".to_owned()),
        };
        if let Some(error) = problem.as_ref().filter(|_| self.store_problem.is_none()) {
            tracing::error!(
                cluster = &*self.name,
                error,
                "results can't be stored, and notifications wait until they can"
            );
        }
        self.store_problem = problem;
        Ok(())
    }
}
