//! Delivers the outbox: to each receiver in order, and at least once.

mod courier;
mod payload;
mod receiver;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kvouch_core::alert::{Alert, AlertState, Severity};
use kvouch_core::{Text, Timestamp};
use kvouch_store::{Epoch, Store, StoreError};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::courier::Courier;
pub use self::receiver::{Kind, Receiver, Route};

/// Gives each firing alert with its cluster and its JSON.
pub type Firing = Arc<dyn Fn() -> Vec<(Text, Alert, String)> + Send + Sync>;

#[derive(Debug, Clone, Default)]
pub struct DeliveryStats {
    pub receiver: String,
    pub delivered: u64,
    pub failed_attempts: u64,
    /// Given up on, because the receiver keeps calling the message itself bad.
    pub rejected: u64,
    /// When the oldest notification that still waits was made.
    pub waiting_since: Option<Timestamp>,
}

/// Whether this instance is the one that delivers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Permit {
    None,
    Alone,
    /// That is confirmed before each attempt, since a process may have been paused for any time.
    While(Epoch),
}

impl Permit {
    async fn confirm(self, store: &Store) -> Result<(), StoreError> {
        if let Self::While(epoch) = self { store.confirm(epoch).await } else { Ok(()) }
    }
}

pub(crate) fn notification_id(cluster: &str, alert: &Alert, state: AlertState) -> String {
    format!("{}-{}", alert.id(cluster), state.name())
}

/// One courier for each receiver, so that one that is down delays no other.
#[derive(Clone)]
pub struct Outbox {
    store: Store,
    firing: Firing,
    permit: watch::Sender<Permit>,
    running: Arc<Mutex<Running>>,
}

#[derive(Default)]
struct Running {
    /// Dropping a courier's task set stops it.
    couriers: Vec<(Arc<Courier>, JoinSet<()>)>,
    /// Receivers that have notifications waiting, and are not in the config.
    orphans: Vec<DeliveryStats>,
}

impl Outbox {
    pub(crate) fn new(store: Store, firing: Firing) -> Self {
        Self { store, firing, permit: watch::Sender::new(Permit::None), running: Arc::default() }
    }

    pub(crate) fn permit(&self, permit: Permit) {
        self.permit.send_if_modified(|before| std::mem::replace(before, permit) != permit);
    }

    /// The courier of a receiver that is unchanged carries on. Another's message under way is sent again.
    pub(crate) fn set_receivers(&self, receivers: Vec<Receiver>) {
        let mut running = self.running();
        let mut before = std::mem::take(&mut running.couriers);
        for receiver in receivers {
            let namesake = before.extract_if(.., |(courier, _)| courier.receiver.name == receiver.name).next();
            running.couriers.push(match namesake {
                Some(same) if same.0.receiver.fingerprint == receiver.fingerprint => same,
                changed => {
                    let stats = changed.map(|(courier, _)| courier.stats().clone()).unwrap_or_default();
                    let (courier, mut task) = (Arc::new(Courier::new(receiver, stats)), JoinSet::new());
                    task.spawn(courier.clone().run(self.store.clone(), self.firing.clone(), self.permit.subscribe()));
                    (courier, task)
                }
            });
        }
    }

    /// Takes each receiver for which notifications wait, and since when.
    pub(crate) fn find_orphans(&self, backlogs: Vec<(String, Timestamp)>) {
        let Running { couriers, orphans } = &mut *self.running();
        let before = std::mem::take(orphans);
        let is_unknown = |name: &str| couriers.iter().all(|(courier, _)| courier.receiver.name != name);
        for (receiver, since) in backlogs.into_iter().filter(|(name, _)| is_unknown(name)) {
            if before.iter().all(|known| known.receiver != receiver) {
                tracing::error!(
                    receiver,
                    "notifications wait for a receiver that the config lacks: give one this name to have them sent"
                );
            }
            orphans.push(DeliveryStats { receiver, waiting_since: Some(since), ..Default::default() });
        }
    }

    pub(crate) fn receivers_of(&self, cluster: &str, alert: &Alert) -> Vec<String> {
        let running = self.running();
        let receivers = running.couriers.iter().map(|(courier, _)| &courier.receiver);
        let names: Vec<String> =
            receivers.filter(|one| one.route.takes(cluster, alert)).map(|one| one.name.clone()).collect();
        if names.is_empty() && !running.couriers.is_empty() && alert.complaint.severity == Severity::Page {
            tracing::warn!(cluster, id = alert.id(cluster), "no receiver's route fits this page");
        }
        names
    }

    /// Says that the outbox may have something new.
    pub(crate) fn wake(&self) {
        self.running().couriers.iter().for_each(|(courier, _)| courier.bell.notify_one());
    }

    pub fn stats(&self) -> Vec<DeliveryStats> {
        let running = self.running();
        running.couriers.iter().map(|(courier, _)| courier.stats().clone()).chain(running.orphans.clone()).collect()
    }

    fn running(&self) -> MutexGuard<'_, Running> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
