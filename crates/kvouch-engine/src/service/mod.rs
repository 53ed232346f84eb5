//! Watches clusters for months: sweeps each on a schedule, stores what it finds, and has alerts delivered.

mod journal;
mod snapshot;
mod sweeper;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use kvouch_core::Text;
use kvouch_core::alert::{Alert, AlertState};
use kvouch_core::lag::{Loss, TopicReport};
use kvouch_kafka::Settings;
use kvouch_store::{Store, StoreError};
use tokio::sync::watch;

pub use self::snapshot::{Board, Snapshot};
use self::sweeper::Sweeper;
use crate::lag::LagOptions;
use crate::notify::{Couriers, Receiver};

const TIDY_EVERY: Duration = Duration::from_secs(3600);

/// All that a config says of the work.
pub struct Plan {
    pub clusters: Vec<ClusterPlan>,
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

/// Renders what is stored or sent as the JSON that users see everywhere else. Each takes the cluster's name first.
#[derive(Clone, Copy)]
pub struct Wording {
    pub lag: fn(&str, &TopicReport) -> String,
    pub alert: fn(&str, &Alert) -> String,
    pub loss: fn(&str, &Loss) -> String,
}

/// What the sweepers share.
struct Shared {
    store: Store,
    board: Board,
    couriers: Couriers,
    wording: Wording,
    poll_interval: Duration,
}

pub struct Service {
    shared: Shared,
    sweepers: Vec<Sweeper>,
    retention: Duration,
}

impl Service {
    /// Carries on from what the store remembers of each cluster.
    pub async fn start(store: Store, wording: Wording, plan: Plan) -> Result<Self, StoreError> {
        let board = Board::default();
        let shown = board.clone();
        let couriers = Couriers::new(store.clone(), Arc::new(move || firing(&shown, wording)));
        let shared = Shared { store, board, couriers, wording, poll_interval: plan.poll_interval };
        let mut service = Self { shared, sweepers: Vec::new(), retention: plan.retention };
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
        Ok(())
    }

    /// Works until `pause` ends. That gives a value to return, and how long the sweeps under way may take to finish; after
    /// cutting one off, the service may only be closed. Fails if another instance has taken over the store.
    pub async fn run_until<T>(&mut self, pause: impl Future<Output = (T, Duration)>) -> Result<T, StoreError> {
        let (ask, asked) = watch::channel(false);
        let (shared, retention) = (&self.shared, self.retention);
        let mut sweeping =
            std::pin::pin!(try_join_all(self.sweepers.iter_mut().map(|sweeper| sweeper.run(shared, asked.clone()))));
        let (value, grace) = tokio::select! {
            paused = pause => paused,
            Err(error) = &mut sweeping => return Err(error),
            never = keep_tidy(&shared.store, retention) => match never {},
        };
        ask.send_replace(true);
        tokio::time::timeout(grace, sweeping).await.unwrap_or(Ok(Vec::new()))?;
        Ok(value)
    }

    /// Stores all that is known, so that the next start carries on from here.
    pub async fn close(mut self) -> Result<(), String> {
        join_all(self.sweepers.iter_mut().map(|sweeper| sweeper.close(&self.shared))).await.into_iter().collect()
    }
}

fn firing(board: &Board, wording: Wording) -> Vec<(Text, Alert, String)> {
    let mut all = Vec::new();
    for (cluster, snapshot) in board.clusters() {
        let alerts =
            snapshot.iter().flat_map(|snapshot| &snapshot.alerts).filter(|alert| alert.state == AlertState::Firing);
        all.extend(alerts.map(|alert| (cluster.clone(), alert.clone(), (wording.alert)(&cluster, alert))));
    }
    all
}

async fn keep_tidy(store: &Store, retention: Duration) -> std::convert::Infallible {
    loop {
        if let Err(error) = store.tidy(jiff::Timestamp::now().into(), retention).await {
            tracing::warn!(%error, "old history could not be removed");
        }
        tokio::time::sleep(TIDY_EVERY).await;
    }
}
