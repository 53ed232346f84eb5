//! Holds a queue and a worker for each receiver, so that one that is down delays no other.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kvouch_core::alert::{Alert, AlertState};
use kvouch_core::{Text, Timestamp};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::notification::{Notification, Origin};
use super::queue::{DeliveryStats, Entry};
use super::receiver::Receiver;
use super::worker::{ActiveAlerts, OutboxWorker, SharedQueue};
use crate::Clock;

pub struct Outbox {
    /// By the receiver's name. What waits for a name that has left the config stays.
    slots: Mutex<BTreeMap<Text, Slot>>,
    active: Arc<Mutex<Vec<ActiveAlerts>>>,
    page_url: Text,
    clock: Clock,
}

#[derive(Default)]
struct Slot {
    shared: Arc<SharedQueue>,
    receiver: Option<Arc<Receiver>>,
    /// That of the last receiver with this name.
    fingerprint: u64,
    /// Dropping the set stops the worker.
    worker: JoinSet<()>,
}

impl Slot {
    fn named(name: &Text) -> Self {
        let slot = Self::default();
        slot.shared.queue.lock().stats.receiver = name.clone();
        slot
    }

    fn has(&self, is_wanted: impl Fn(&Entry) -> bool) -> bool {
        self.shared.queue.lock().entries().any(is_wanted)
    }
}

fn is_firing(entry: &Entry) -> bool {
    entry.notification.alert.state == AlertState::Firing
}

fn warn_of_absence(receiver: &str) {
    tracing::error!(
        receiver,
        "notifications wait for a receiver that the config lacks: give one this name to have them sent"
    );
}

impl Outbox {
    pub(crate) fn new(page_url: Text, clock: Clock) -> Self {
        Self { slots: Mutex::default(), active: Arc::default(), page_url, clock }
    }

    /// The worker of an unchanged receiver carries on. Another's message under way is sent again.
    pub(crate) fn set_receivers(&self, receivers: Vec<Receiver>) {
        let mut slots = self.slots.lock();
        slots.retain(|name, slot| {
            let is_configured = receivers.iter().any(|receiver| receiver.name == *name);
            slot.shared.has_left_config.store(!is_configured, Relaxed);
            if !is_configured {
                slot.receiver = None;
                // The worker of a receiver that has only been renamed goes on with what waits under the old name.
                if !receivers.iter().any(|receiver| receiver.fingerprint == slot.fingerprint) {
                    slot.worker = JoinSet::new();
                    slot.has(is_firing).then(|| warn_of_absence(name));
                }
            }
            is_configured || slot.has(|_| true) || !slot.worker.is_empty()
        });
        for receiver in receivers.into_iter().map(Arc::new) {
            let slot = slots.entry(receiver.name.clone()).or_insert_with_key(Slot::named);
            let settings = |one: &Receiver| (one.fingerprint, format!("{:?} {:?}", one.kind, one.route));
            if slot.receiver.as_deref().map(settings) != Some(settings(&receiver)) {
                let (shared, active) = (slot.shared.clone(), self.active.clone());
                let (page_url, mut clock) = (self.page_url.clone(), self.clock.clone());
                let former =
                    slot.receiver.replace(receiver.clone()).filter(|old| old.fingerprint != receiver.fingerprint);
                let former = former.map(|old| (old, clock.now()));
                (slot.fingerprint, slot.worker) = (receiver.fingerprint, JoinSet::new());
                slot.worker.spawn(OutboxWorker { receiver, former, shared, active, page_url, clock }.run());
            }
        }
    }

    pub(crate) fn receivers(&self) -> Vec<Arc<Receiver>> {
        self.slots.lock().values().filter_map(|slot| slot.receiver.clone()).collect()
    }

    /// Queues what one tick has to say, most urgent first, each with a receiver's name.
    pub(crate) fn push(&self, origin: &Arc<dyn Origin>, news: Vec<(Text, Arc<Notification>)>) {
        let mut by_receiver: BTreeMap<Text, Vec<Arc<Notification>>> = BTreeMap::new();
        news.into_iter().for_each(|(receiver, one)| by_receiver.entry(receiver).or_default().push(one));
        let mut slots = self.slots.lock();
        for (name, notifications) in by_receiver {
            let has_pages = notifications.iter().any(|one| one.alert.state == AlertState::Firing);
            (has_pages && !slots.contains_key(&name)).then(|| warn_of_absence(&name));
            let shared = &slots.entry(name).or_insert_with_key(Slot::named).shared;
            let mut queue = shared.queue.lock();
            notifications.into_iter().zip(0..).for_each(|(one, rank)| queue.push(one, origin.clone(), rank));
            shared.has_news.notify_waiters();
        }
    }

    /// Notes a job's alerts, for the receivers to which those that fire are repeated.
    pub(crate) fn set_active(&self, origin: &Arc<dyn Origin>, cluster: Text, alerts: Arc<[Alert]>) {
        let mut active = self.active.lock();
        active.retain(|one| !Arc::ptr_eq(&one.origin, origin));
        active.push(ActiveAlerts { origin: origin.clone(), cluster, alerts });
    }

    /// Takes back a job's notifications, which its next holder finds in the store.
    pub(crate) fn withdraw(&self, origin: &Arc<dyn Origin>) {
        self.active.lock().retain(|one| !Arc::ptr_eq(&one.origin, origin));
        for slot in self.slots.lock().values() {
            slot.shared.queue.lock().remove_all(|entry| Arc::ptr_eq(&entry.origin, origin));
        }
    }

    pub(crate) fn give_up_older_than(&self, oldest: Timestamp) {
        for slot in self.slots.lock().values() {
            let mut queue = slot.shared.queue.lock();
            for Entry { notification, origin, .. } in queue.remove_all(|entry| entry.notification.alert.at < oldest) {
                queue.give_up(&notification, &*origin, "it is older than the retention");
            }
        }
    }

    /// Whether a receiver in the config is still owed something from this job.
    pub(crate) fn has_waiting(&self, origin: &Arc<dyn Origin>) -> bool {
        let is_owed = |slot: &Slot| slot.receiver.is_some() && slot.has(|entry| Arc::ptr_eq(&entry.origin, origin));
        self.slots.lock().values().any(is_owed)
    }

    /// The receiver and the key of each of a job's notifications that wait, also for receivers that the config lacks.
    pub(crate) fn waiting(&self, origin: &Arc<dyn Origin>) -> HashSet<(Text, String)> {
        let mut waiting = HashSet::new();
        for (name, slot) in self.slots.lock().iter() {
            let queue = slot.shared.queue.lock();
            let own = queue.entries().filter(|entry| Arc::ptr_eq(&entry.origin, origin));
            waiting.extend(own.map(|entry| (name.clone(), entry.notification.key.clone())));
        }
        waiting
    }

    pub fn stats(&self) -> Vec<DeliveryStats> {
        let of_slot = |slot: &Slot| {
            let queue = slot.shared.queue.lock();
            // The ends of alerts are kept in case a receiver comes back, and are no fault if it has gone for good.
            let owed = queue.entries().filter(|entry| slot.receiver.is_some() || is_firing(entry));
            DeliveryStats { waiting_since: owed.map(|entry| entry.notification.alert.at).min(), ..queue.stats.clone() }
        };
        self.slots.lock().values().map(of_slot).collect()
    }
}
