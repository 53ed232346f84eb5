//! Watches clusters for months: sweeps each on a schedule, stores what it finds, and has alerts delivered.

mod audits;
mod board;
mod bookkeeper;
mod crew;
mod journal;
mod mirrors;
mod recoveries;
mod sharing;
mod snapshot;
mod sweeper;
mod tracker;
mod work;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::mem::replace;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::alert::{Alert, AlertState};
use kvouch_core::diff::Finding;
use kvouch_core::lag::{Loss, TopicReport};
use kvouch_core::{Text, Timestamp, audit};
use kvouch_kafka::{Cluster, Settings};
use kvouch_store::{Duty, Store, StoreError};
use tokio::sync::Semaphore;

pub use self::audits::AuditPlan;
pub use self::board::{SnapshotCache, Standing};
use self::crew::Crew;
use self::sharing::Sharing;
pub use self::snapshot::{AuditSnapshot, MirrorSnapshot, RecoverySnapshot, Snapshot};
pub use self::tracker::MirrorPlan;
use self::work::{Holdings, Work};
pub use crate::diff::MirrorNames;
use crate::errand::Errands;
use crate::lag::LagOptions;
use crate::notify::{Outbox, Permit, Receiver};
use crate::recovery::Catalogue;

const ARRANGE_AGAIN_IN: Duration = Duration::from_secs(1);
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

#[derive(Clone)]
pub struct ClusterPlan {
    pub name: Text,
    pub cluster: Arc<Cluster>,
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
    board: SnapshotCache,
    couriers: Outbox,
    errands: Errands,
    wording: Wording,
    page_url: Text,
    poll_interval: Duration,
    comparisons: Semaphore,
    first_comparisons: Semaphore,
}

pub struct Service {
    shared: Shared,
    work: Work,
    crew: Crew,
    sharing: Option<Sharing>,
}

impl Service {
    /// Carries on from what the store remembers. With `share`, it does only its part of the work of all that give this name.
    pub async fn start(
        store: Store,
        wording: Wording,
        page_url: Text,
        share: Option<Text>,
        plan: Plan,
    ) -> Result<Self, StoreError> {
        let errands = share.as_ref().map(|_| Errands::through(store.clone())).unwrap_or_default();
        let board = SnapshotCache::new(errands.clone());
        let (shown, linked) = (board.clone(), page_url.clone());
        let couriers = Outbox::new(store.clone(), Arc::new(move || firing(&shown, wording, &linked)));
        let (comparisons, first_comparisons) = (Semaphore::new(COMPARISONS_AT_ONCE), Semaphore::new(1));
        let poll_interval = plan.poll_interval;
        let shared = Shared {
            store,
            board,
            couriers,
            errands,
            wording,
            page_url,
            poll_interval,
            comparisons,
            first_comparisons,
        };
        let sharing = match share {
            Some(name) => Some(Sharing::start(name, &shared).await?),
            None => sharing::expect_none(&shared.store).await.map(|()| None)?,
        };
        let work = Work::new(plan, &shared.store, &Holdings::new()).await?;
        let mut service = Self { shared, work, crew: Crew::default(), sharing };
        service.take_up().await?;
        Ok(service)
    }

    pub fn board(&self) -> SnapshotCache {
        self.shared.board.clone()
    }

    pub fn couriers(&self) -> Outbox {
        self.shared.couriers.clone()
    }

    /// Takes up a new plan. A cluster that stays keeps its history and alerts. On an error, the old plan stands.
    pub async fn follow(&mut self, plan: Plan) -> Result<(), StoreError> {
        let poll_interval = plan.poll_interval;
        let work = Work::new(plan, &self.shared.store, &self.crew.held).await?;
        let before = (replace(&mut self.work, work), replace(&mut self.shared.poll_interval, poll_interval));
        self.take_up().await.inspect_err(|_| (self.work, self.shared.poll_interval) = before)
    }

    async fn take_up(&mut self) -> Result<(), StoreError> {
        let backlogs = self.shared.store.backlogs().await?;
        self.arrange(true).await?;
        self.shared.couriers.set_receivers(std::mem::take(&mut self.work.receivers));
        self.shared.couriers.find_orphans(backlogs);
        Ok(())
    }

    /// Brings the workers in line with the work, and with our part of it.
    async fn arrange(&mut self, is_new: bool) -> Result<(), StoreError> {
        let duties = self.work.duties();
        let mut held = self.sharing.as_ref().map_or_else(|| self.crew.held.clone(), |one| one.granted.borrow().clone());
        held.retain(|duty, _| duties.contains(duty) || *duty == Duty::Deliver);
        // The others' configs may still have what has just left ours.
        held.retain(|duty, _| !(is_new && self.sharing.is_some() && self.work.leftovers.contains(duty)));
        for duty in duties.into_iter().filter(|_| self.sharing.is_none()) {
            if let Entry::Vacant(entry) = held.entry(duty) {
                let epoch = self.shared.store.claim(entry.key()).await?;
                entry.insert(epoch);
            }
        }
        let before = self.crew.held.clone();
        self.crew.arrange(&self.shared, &mut self.work, held, is_new).await?;
        let (Shared { couriers, .. }, held) = (&self.shared, &self.crew.held);
        let Some(sharing) = &mut self.sharing else {
            couriers.permit(Permit::Alone);
            return Ok(());
        };
        couriers.permit(held.get(&Duty::Deliver).map_or(Permit::None, |epoch| Permit::While(*epoch)));
        sharing.follow(&self.shared, &self.work, held);
        for (some, others, what) in [(&before, held, "a duty was given up"), (held, &before, "a duty was taken up")] {
            let changed = some.iter().filter(|(duty, epoch)| others.get(duty) != Some(epoch));
            changed.for_each(|(duty, _)| tracing::info!(%duty, "{what}"));
        }
        Ok(())
    }

    /// Works until `pause` ends. That gives a value to return, and how long the sweeps under way may take to finish; after
    /// cutting one off, the service may only be closed. Fails if another server has taken over work that is not shared.
    pub async fn run_until<T>(&mut self, pause: impl Future<Output = (T, Duration)>) -> Result<T, StoreError> {
        let (mut pause, mut is_behind) = (std::pin::pin!(pause), false);
        loop {
            let is_shared = self.sharing.is_some();
            let tidies = !is_shared || self.crew.held.contains_key(&Duty::Deliver);
            let regranted = async {
                match &mut self.sharing {
                    Some(_) if is_behind => tokio::time::sleep(ARRANGE_AGAIN_IN).await,
                    Some(sharing) => sharing.regranted().await,
                    None => std::future::pending().await,
                }
            };
            let interruption = async {
                tokio::select! {
                    (value, grace) = &mut pause => (Some(value), grace),
                    () = regranted => (None, Duration::MAX),
                    never = keep_tidy(&self.shared.store, self.work.retention), if tidies => match never {},
                }
            };
            if let Some(value) = self.crew.run_until(&self.shared, is_shared, interruption).await? {
                return Ok(value);
            }
            is_behind = match self.arrange(false).await {
                Ok(()) => false,
                Err(error @ StoreError::TooNew { .. }) => return Err(error),
                Err(error) => {
                    tracing::warn!(%error, "a duty could not be taken up yet");
                    true
                }
            };
        }
    }

    /// Stores all that is known, so that the next start, or another instance, carries on from here.
    pub async fn close(mut self) -> Result<(), String> {
        let closed = self.crew.close(&self.shared).await;
        match self.sharing {
            Some(sharing) => sharing.close().await,
            None => {
                let clusters = self.work.clusters.iter().map(|cluster| &*cluster.name);
                let ended = self.shared.store.promise_to_watch(clusters, Timestamp::EPOCH);
                // The promise lapses by itself, only later.
                tokio::time::timeout(Duration::from_secs(1), ended).await.ok();
            }
        }
        closed
    }
}

pub(crate) async fn patiently<T>(asking: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    tokio::time::timeout(STORE_PATIENCE, asking).await.unwrap_or(Err(StoreError::Silent))
}

fn firing(board: &SnapshotCache, wording: Wording, page_url: &str) -> Vec<(Text, Alert, String)> {
    let firing = board.alerts(|_| true).into_iter().filter(|(_, alert)| alert.state == AlertState::Firing);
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
