//! Watches clusters for months: sweeps each on a schedule, stores what it finds, and has alerts delivered.

mod audits;
mod bookkeeper;
mod journal;
mod mirrors;
mod purger;
mod recoveries;
mod snapshot;
mod sweeper;
mod tracker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all, try_join4};
use kvouch_core::alert::{Alert, AlertState};
use kvouch_core::copy::Finding;
use kvouch_core::lag::{Loss, TopicReport};
use kvouch_core::{Text, Timestamp, audit, memory};
use kvouch_kafka::{Cluster, Settings};
use kvouch_store::{Checkpoint, Store, StoreError};
use tokio::sync::{Semaphore, watch};

pub use self::audits::AuditPlan;
use self::bookkeeper::Bookkeeper;
use self::mirrors::Mirrors;
use self::recoveries::Recoveries;
pub use self::snapshot::{AuditSnapshot, Board, MirrorSnapshot, RecoverySnapshot, Snapshot};
use self::sweeper::Sweeper;
pub use self::tracker::{MirrorNames, MirrorPlan};
use crate::lag::LagOptions;
use crate::notify::{Couriers, Receiver};
use crate::recovery::{Catalogue, Desk};

const TIDY_EVERY: Duration = Duration::from_secs(3600);
/// A store that hangs must not stop the work.
const STORE_PATIENCE: Duration = Duration::from_secs(10);
/// Each takes memory. A mirror's first reads its whole logs, so those take turns, and hold up no other.
const COMPARISONS_AT_ONCE: usize = 4;

/// All that a config says of the work.
pub struct Plan {
    pub clusters: Vec<ClusterPlan>,
    /// The target of each is a cluster that is swept.
    pub mirrors: Vec<MirrorPlan>,
    pub audits: Vec<AuditPlan>,
    pub catalogue: Catalogue,
    /// Each with its cluster.
    pub decision_topics: Vec<(Text, Text)>,
    /// Each cluster that is swept, or that those name. They have connections of their own, so that a scan delays no sweep.
    pub scanned: BTreeMap<Text, Settings>,
    pub receivers: Vec<Receiver>,
    pub poll_interval: Duration,
    /// How long history and reports are kept.
    pub retention: Duration,
}

pub struct ClusterPlan {
    pub name: Text,
    pub settings: Settings,
    pub options: LagOptions,
}

/// Renders what is stored or sent as the JSON that users see everywhere else. Each takes a name first.
#[derive(Clone, Copy)]
pub struct Wording {
    pub lag: fn(&str, &TopicReport) -> String,
    /// It also takes the web page's address.
    pub alert: fn(&str, &Alert, &str) -> String,
    pub loss: fn(&str, &Loss) -> String,
    pub finding: fn(&MirrorNames, Timestamp, &Finding) -> String,
    pub audit_finding: fn(&str, &str, Timestamp, &audit::Finding) -> String,
}

/// What the sweepers, the mirrors and the audits share.
struct Shared {
    store: Store,
    board: Board,
    couriers: Couriers,
    wording: Wording,
    page_url: Text,
    poll_interval: Duration,
    comparisons: Semaphore,
    first_comparisons: Semaphore,
}

pub struct Service {
    shared: Shared,
    sweepers: Vec<Sweeper>,
    mirrors: Mirrors,
    audits: Vec<Bookkeeper>,
    recoveries: Recoveries,
    retention: Duration,
}

impl Service {
    /// Carries on from what the store remembers of each cluster.
    pub async fn start(store: Store, wording: Wording, page_url: Text, plan: Plan) -> Result<Self, StoreError> {
        let board = Board::default();
        let (shown, linked) = (board.clone(), page_url.clone());
        let couriers = Couriers::new(store.clone(), Arc::new(move || firing(&shown, wording, &linked)));
        let (comparisons, first_comparisons) = (Semaphore::new(COMPARISONS_AT_ONCE), Semaphore::new(1));
        let shared = Shared {
            store,
            board,
            couriers,
            wording,
            page_url,
            poll_interval: plan.poll_interval,
            comparisons,
            first_comparisons,
        };
        let mut service = Self {
            shared,
            sweepers: Vec::new(),
            mirrors: Mirrors::default(),
            audits: Vec::new(),
            recoveries: Recoveries::default(),
            retention: plan.retention,
        };
        service.follow(plan).await?;
        Ok(service)
    }

    pub fn board(&self) -> Board {
        self.shared.board.clone()
    }

    pub fn couriers(&self) -> Couriers {
        self.shared.couriers.clone()
    }

    /// Takes up a new plan. A cluster that stays keeps its history and alerts. On an error, the old plan stands.
    pub async fn follow(&mut self, plan: Plan) -> Result<(), StoreError> {
        let backlogs = self.shared.store.backlogs().await?;
        let names: Vec<Text> = plan.clusters.iter().map(|cluster| cluster.name.clone()).collect();
        let (kept, new): (Vec<_>, Vec<_>) =
            plan.clusters.into_iter().partition(|cluster| self.sweepers.iter().any(|one| one.name == cluster.name));
        let new = try_join_all(new.into_iter().map(|cluster| Sweeper::resume(&self.shared.store, cluster))).await?;
        let stored_mirrors = stored(&self.shared.store, &names, tracker::KEY_PREFIX).await?;
        let stored_recoveries = stored(&self.shared.store, &names, recoveries::KEY_PREFIX).await?;
        let stored_audits = stored(&self.shared.store, &names, bookkeeper::KEY_PREFIX).await?;
        for mut dropped in self.sweepers.extract_if(.., |sweeper| !names.contains(&sweeper.name)) {
            dropped.close(&self.shared).await.unwrap_or_else(|error| tracing::error!(error));
        }
        for cluster in kept {
            if let Some(sweeper) = self.sweepers.iter_mut().find(|sweeper| sweeper.name == cluster.name) {
                sweeper.follow(cluster);
            }
        }
        self.sweepers.extend(new);
        self.shared.board.watch(&names);
        self.shared.couriers.set_receivers(plan.receivers, backlogs);
        (self.shared.poll_interval, self.retention) = (plan.poll_interval, plan.retention);
        let epochs = self.sweepers.iter().map(|sweeper| (sweeper.name.clone(), sweeper.epoch)).collect();
        let scanned: BTreeMap<Text, Arc<Cluster>> =
            plan.scanned.into_iter().map(|(name, settings)| (name, Arc::new(Cluster::new(settings)))).collect();
        let clusters = scanned.clone().into_iter().filter(|(name, _)| names.contains(name)).collect();
        let desk =
            Desk { store: self.shared.store.clone(), catalogue: plan.catalogue, clusters, gauge: Arc::default() };
        self.recoveries.follow(&self.shared, desk, plan.decision_topics, stored_recoveries, &epochs);
        audits::follow(&mut self.audits, &self.shared, (plan.audits, &scanned), stored_audits, &epochs, plan.retention)
            .await;
        self.mirrors.follow(&self.shared, (plan.mirrors, scanned), stored_mirrors, &epochs).await;
        Ok(())
    }

    /// Works until `pause` ends. That gives a value to return, and how long the sweeps under way may take to finish; after
    /// cutting one off, the service may only be closed. Fails if another instance has taken over the store.
    pub async fn run_until<T>(&mut self, pause: impl Future<Output = (T, Duration)>) -> Result<T, StoreError> {
        let (ask, asked) = watch::channel(false);
        let (shared, retention) = (&self.shared, self.retention);
        let mut sweeping = std::pin::pin!(try_join4(
            try_join_all(self.sweepers.iter_mut().map(|sweeper| sweeper.run(shared, asked.clone()))),
            try_join_all(self.mirrors.trackers.iter_mut().map(|tracker| tracker.run(shared, asked.clone()))),
            try_join_all(self.audits.iter_mut().map(|keeper| keeper.run(shared, asked.clone()))),
            self.recoveries.run(shared, asked.clone()),
        ));
        let (value, grace) = tokio::select! {
            paused = pause => paused,
            Err(error) = &mut sweeping => return Err(error),
            never = keep_tidy(&shared.store, retention) => match never {},
        };
        ask.send_replace(true);
        tokio::time::timeout(grace, sweeping).await.unwrap_or(Ok(Default::default()))?;
        Ok(value)
    }

    /// Stores all that is known, so that the next start carries on from here.
    pub async fn close(mut self) -> Result<(), String> {
        let sweepers = join_all(self.sweepers.iter_mut().map(|sweeper| sweeper.close(&self.shared)));
        let (sweepers, mirrors, audits) =
            tokio::join!(sweepers, self.mirrors.close(&self.shared), audits::close(&mut self.audits, &self.shared));
        sweepers.into_iter().chain([mirrors, audits]).collect()
    }
}

/// Checkpoints, by cluster and topic.
type Stored = BTreeMap<(Text, Text), Checkpoint>;

async fn stored(store: &Store, clusters: &[Text], prefix: &str) -> Result<Stored, StoreError> {
    let mut stored = Stored::new();
    for cluster in clusters {
        for checkpoint in store.checkpoints_under(cluster, prefix).await? {
            if checkpoint.version <= memory::VERSION {
                stored.insert((cluster.clone(), checkpoint.key[prefix.len()..].into()), checkpoint);
            }
        }
    }
    Ok(stored)
}

async fn patiently<T>(asking: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    let silent = |_| Err(StoreError::Failed { store: "the store".into(), cause: "it does not answer".into() });
    tokio::time::timeout(STORE_PATIENCE, asking).await.unwrap_or_else(silent)
}

fn firing(board: &Board, wording: Wording, page_url: &str) -> Vec<(Text, Alert, String)> {
    let firing = board.alerts().into_iter().filter(|(_, alert)| alert.state == AlertState::Firing);
    firing
        .map(|(cluster, alert)| (cluster.clone(), alert.clone(), (wording.alert)(&cluster, &alert, page_url)))
        .collect()
}

async fn keep_tidy(store: &Store, retention: Duration) -> std::convert::Infallible {
    loop {
        if let Err(error) = store.tidy(jiff::Timestamp::now().into(), retention).await {
            tracing::warn!(%error, "old history could not be removed");
        }
        tokio::time::sleep(TIDY_EVERY).await;
    }
}
