//! Holds a queue and a worker for each receiver, so that one that is down delays no other.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kvouch_core::alert::{Alert, AlertKind, AlertState};
use kvouch_core::{Text, Timestamp};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::name_clashes::NameClashes;
use super::notification::{Notification, Origin};
use super::queue::{DeliveryStats, Entry};
use super::receiver::{Destination, Kind, Receiver};
use super::route::Route;
use super::worker::{ActiveAlerts, OutboxWorker, SharedQueue};
use crate::Clock;

/// A URL that left the config at most this long before a `paging_reduced` may be what that is about.
const LATELY_REMOVED_SECONDS: f64 = 600.0;

pub struct Outbox {
    slots: Mutex<Slots>,
    active: Arc<Mutex<Vec<ActiveAlerts>>>,
    routes: Arc<Mutex<Vec<Route>>>,
    pub(crate) clashes: Arc<Mutex<NameClashes>>,
    page_url: Text,
    clock: Clock,
}

#[derive(Default)]
struct Slots {
    /// Those of the config.
    receivers: Vec<Arc<Receiver>>,
    /// A receiver that has left the config keeps its slot and its worker, so that it hears of the end of its alerts.
    by_destination: BTreeMap<Destination, Slot>,
    /// What has followed a name to another URL. Names such as `webhook-2` shift, so it may be owed elsewhere too.
    redirected: Vec<(Arc<dyn Origin>, Arc<Notification>)>,
}

#[derive(Default)]
struct Slot {
    shared: Arc<SharedQueue>,
    /// None where only the store knows of the receiver.
    receiver: Option<Arc<Receiver>>,
    removed_at: Option<Timestamp>,
    /// The alerts about receivers of which this URL has been told after it left the config.
    warned_of: BTreeSet<String>,
    /// Dropping the set stops the worker.
    worker: JoinSet<()>,
}

impl Slot {
    fn is_configured(&self) -> bool {
        self.receiver.is_some() && self.removed_at.is_none()
    }

    fn holds_back(&self, entry: &Entry) -> bool {
        self.receiver
            .as_ref()
            .is_some_and(|receiver| receiver.could_end_another_servers_alert(&entry.notification.alert))
    }

    fn has(&self, is_wanted: impl Fn(&Entry) -> bool) -> bool {
        self.shared.queue.lock().entries().any(is_wanted)
    }
}

fn has_url_left(configured: &[Arc<Receiver>], former: &Destination) -> bool {
    configured.iter().all(|receiver| receiver.fingerprint != former.fingerprint)
}

impl Slots {
    /// The slot that holds what is addressed to `to`.
    fn key_for(&self, to: &Destination) -> Destination {
        to.among(&self.receivers).map_or_else(|| to.clone(), |receiver| receiver.destination())
    }

    fn slot(&mut self, key: Destination) -> &mut Slot {
        self.by_destination.entry(key).or_insert_with_key(|key| {
            let slot = Slot::default();
            slot.shared.queue.lock().stats.receiver = key.name.clone();
            slot
        })
    }

    /// The workers must be woken afterwards, once all of a tick's news is queued.
    fn push(&mut self, to: Destination, one: Arc<Notification>, origin: Arc<dyn Origin>, rank: u32) {
        let (key, is_firing) = (self.key_for(&to), one.alert.state == AlertState::Firing);
        // A receiver that was given another URL while the alert fired is told of the end at both.
        for (former, slot) in self.by_destination.iter().filter(|(former, _)| former.name == key.name && !is_firing) {
            if *former != key && has_url_left(&self.receivers, former) && slot.removed_at > Some(one.alert.since) {
                slot.shared.queue.lock().push_copy(former.clone(), one.clone(), rank);
            }
        }
        self.redirected.extend((key.fingerprint != to.fingerprint).then(|| (origin.clone(), one.clone())));
        let slot = self.slot(key);
        if is_firing && slot.receiver.is_none() && !slot.has(Entry::is_firing) {
            tracing::error!(
                receiver = &*to.name,
                "notifications wait for a receiver that the config lacks: give one this name to have them sent"
            );
        }
        slot.shared.queue.lock().push(to, one, origin, rank);
    }

    /// A URL that was removed or replaced by mistake may be the only one that can still wake somebody.
    fn warn_former_urls(&mut self, to: &Destination, one: &Arc<Notification>) {
        let Alert { kind, state, since, .. } = one.alert;
        if !matches!(kind, AlertKind::PagingReduced | AlertKind::ReceiverFailing) {
            return;
        }
        let stats = self.by_destination.get(to).map(|slot| slot.shared.queue.lock().stats.clone());
        let has_never_worked = stats.is_some_and(|stats| stats.has_never_worked());
        for (former, slot) in &mut self.by_destination {
            let is_concerned =
                slot.removed_at.filter(|_| has_url_left(&self.receivers, former)).is_some_and(|at| match kind {
                    AlertKind::ReceiverFailing => former.name == to.name && has_never_worked,
                    _ => since.seconds_since(at) < LATELY_REMOVED_SECONDS,
                });
            let id = one.alert.id(&one.cluster);
            let is_news = match state {
                AlertState::Firing => is_concerned && slot.warned_of.insert(id),
                _ => slot.warned_of.remove(&id),
            };
            if is_news {
                slot.shared.queue.lock().push_copy(former.clone(), one.clone(), 0);
            }
        }
    }

    fn wake_workers(&self) {
        self.by_destination
            .values()
            .filter(|slot| slot.shared.queue.lock().take_news())
            .for_each(|slot| slot.shared.has_news.notify_waiters());
    }
}

impl Outbox {
    pub(crate) fn new(page_url: Text, clock: Clock) -> Self {
        Self {
            slots: Mutex::default(),
            active: Arc::default(),
            routes: Arc::default(),
            clashes: Arc::default(),
            page_url,
            clock,
        }
    }

    /// The worker of an unchanged receiver carries on. Another's message under way is sent again.
    pub(crate) fn set_receivers(&self, receivers: Vec<Receiver>) {
        let (mut slots, now) = (self.slots.lock(), self.clock.clone().now());
        *self.routes.lock() = receivers.iter().map(|receiver| receiver.route.clone()).collect();
        if receivers.iter().all(|receiver| receiver.kind != Kind::Alertmanager) {
            self.clashes.lock().forget_others();
        }
        slots.receivers = receivers.into_iter().map(Arc::new).collect();
        let configured = slots.receivers.clone();
        for (key, slot) in &mut slots.by_destination {
            let has_left = configured.iter().all(|receiver| receiver.destination() != *key);
            slot.shared.has_left_config.store(has_left, Relaxed);
            slot.removed_at = slot.removed_at.or(Some(now)).filter(|_| has_left && slot.receiver.is_some());
        }
        for receiver in configured {
            let slot = slots.slot(receiver.destination());
            let settings = |one: &Receiver| format!("{:?} {:?}", one.kind, one.route);
            if slot.receiver.as_deref().map(settings) != Some(settings(&receiver)) {
                let (shared, active, routes) = (slot.shared.clone(), self.active.clone(), self.routes.clone());
                let (clashes, page_url, clock) = (self.clashes.clone(), self.page_url.clone(), self.clock.clone());
                (slot.receiver, slot.worker) = (Some(receiver.clone()), JoinSet::new());
                slot.worker.spawn(OutboxWorker { receiver, shared, active, routes, clashes, page_url, clock }.run());
            }
        }
        let mut misplaced = Vec::new();
        for (key, slot) in &slots.by_destination {
            let is_misplaced = |entry: &Entry| !entry.is_copy && slots.key_for(&entry.to) != *key;
            misplaced.extend(slot.shared.queue.lock().remove_all(is_misplaced));
        }
        misplaced.sort_by_key(|entry| entry.notification.alert.at);
        misplaced
            .into_iter()
            .for_each(|Entry { to, notification, origin, rank, .. }| slots.push(to, notification, origin, rank));
        slots.wake_workers();
    }

    /// Ends all workers.
    pub(crate) fn stop(&self) {
        self.slots.lock().by_destination.values_mut().for_each(|slot| slot.worker = JoinSet::new());
    }

    pub(crate) fn receivers(&self) -> Vec<Arc<Receiver>> {
        self.slots.lock().receivers.clone()
    }

    /// Whether a reload has replaced a receiver's URL. The former one can still be told that the new one fails.
    pub(crate) fn has_former_url(&self) -> bool {
        let slots = self.slots.lock();
        let removed = slots.by_destination.iter().filter(|(_, slot)| slot.removed_at.is_some());
        removed.map(|(to, _)| to).any(|to| has_url_left(&slots.receivers, to) && to.among(&slots.receivers).is_some())
    }

    /// Queues what one tick has to say, most urgent first.
    pub(crate) fn push(&self, origin: &Arc<dyn Origin>, news: Vec<(Destination, Arc<Notification>)>) {
        let (mut slots, mut ranks) = (self.slots.lock(), BTreeMap::<Text, u32>::new());
        // No worker may look before all is queued, or a digest would be sent in parts.
        let gates: Vec<_> = slots.by_destination.values().map(|slot| slot.shared.clone()).collect();
        let held: Vec<_> = gates.iter().map(|shared| shared.filling.lock()).collect();
        for (to, one) in news {
            let rank = ranks.entry(to.name.clone()).or_default();
            *rank += 1;
            slots.warn_former_urls(&to, &one);
            slots.push(to, one, origin.clone(), *rank - 1);
        }
        drop(held);
        slots.wake_workers();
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
        let mut slots = self.slots.lock();
        slots.redirected.retain(|(from, _)| !Arc::ptr_eq(from, origin));
        for slot in slots.by_destination.values() {
            slot.shared.queue.lock().remove_all(|entry| Arc::ptr_eq(&entry.origin, origin));
        }
    }

    pub(crate) fn give_up_older_than(&self, oldest: Timestamp) {
        for slot in self.slots.lock().by_destination.values() {
            let mut queue = slot.shared.queue.lock();
            for Entry { to, notification, origin, .. } in queue.remove_all(|entry| entry.notification.alert.at < oldest)
            {
                queue.give_up(&to, &notification, &*origin, "it is older than the retention");
            }
        }
    }

    /// The firing and the stored end of each of a job's alerts that has reached none of the URLs it was meant for, since
    /// the config lacks them.
    pub(crate) fn stranded(&self, origin: &Arc<dyn Origin>) -> Vec<[Arc<Notification>; 2]> {
        let slots = self.slots.lock();
        let redirected = slots.redirected.iter().filter(|(from, _)| Arc::ptr_eq(from, origin));
        let mut all = Vec::from_iter(redirected.map(|(_, one)| one.clone()));
        for slot in slots.by_destination.values().filter(|slot| !slot.is_configured()) {
            let queue = slot.shared.queue.lock();
            all.extend(
                queue.entries().filter(|one| Arc::ptr_eq(&one.origin, origin)).map(|one| one.notification.clone()),
            );
        }
        let (firings, ends): (Vec<_>, Vec<_>) = all.into_iter().partition(|one| one.alert.state == AlertState::Firing);
        let firings: HashMap<_, _> = firings.into_iter().map(|one| (one.alert.id(&one.cluster), one)).collect();
        let pair = |end: Arc<Notification>| {
            let firing = firings.get(&end.alert.id(&end.cluster)).filter(|_| end.is_stored.load(Relaxed))?;
            Some(((firing.alert.since, end.key.clone()), [firing.clone(), end]))
        };
        BTreeMap::from_iter(ends.into_iter().filter_map(pair)).into_values().collect()
    }

    /// Drops the notifications with these keys that wait for receivers which the config lacks.
    pub(crate) fn drop_stranded(&self, keys: &foldhash::HashSet<String>) {
        let mut slots = self.slots.lock();
        slots.redirected.retain(|(_, one)| !keys.contains(&one.key));
        for slot in slots.by_destination.values().filter(|slot| !slot.is_configured()) {
            let dropped = slot.shared.queue.lock().remove_all(|entry| keys.contains(&entry.notification.key));
            dropped.iter().for_each(|entry| entry.origin.settle(&entry.to.name, &entry.notification));
        }
    }

    /// Whether a receiver in the config is still owed something from this job.
    pub(crate) fn has_waiting(&self, origin: &Arc<dyn Origin>) -> bool {
        let is_owed = |slot: &Slot| {
            slot.is_configured() && slot.has(|entry| Arc::ptr_eq(&entry.origin, origin) && !slot.holds_back(entry))
        };
        self.slots.lock().by_destination.values().any(is_owed)
    }

    /// Whether this notification of a job still waits for this receiver, which the config may lack.
    pub(crate) fn is_waiting(&self, origin: &Arc<dyn Origin>, to: &Destination, notification: &Notification) -> bool {
        let is_wanted = |entry: &Entry| entry.to.name == to.name && Arc::ptr_eq(&entry.origin, origin);
        self.slots
            .lock()
            .by_destination
            .values()
            .any(|slot| slot.shared.queue.lock().entries_for(notification).any(is_wanted))
    }

    /// A job's notifications that wait, also for receivers that the config lacks, in order for each alert.
    pub(crate) fn queued(&self, origin: &Arc<dyn Origin>) -> Vec<(Destination, Arc<Notification>)> {
        let mut queued = Vec::new();
        for slot in self.slots.lock().by_destination.values() {
            let queue = slot.shared.queue.lock();
            let own = queue.entries().filter(|entry| Arc::ptr_eq(&entry.origin, origin));
            queued.extend(own.map(|entry| (entry.to.clone(), entry.notification.clone())));
        }
        queued
    }

    /// Whether a receiver in the config has failed to take one of this job's notifications.
    pub(crate) fn is_failing(&self, origin: &Arc<dyn Origin>) -> bool {
        let has_failed = |entry: &Entry| entry.failures > entry.rejections && Arc::ptr_eq(&entry.origin, origin);
        self.slots.lock().by_destination.values().any(|slot| slot.is_configured() && slot.has(has_failed))
    }

    /// Whether a page waits for a receiver that has failed, and has never taken anything.
    pub(crate) fn has_unreached_receiver(&self) -> bool {
        self.stats().iter().any(|one| one.has_never_worked() && one.oldest_page.is_some())
    }

    /// By receiver's name.
    pub fn stats(&self) -> Vec<DeliveryStats> {
        let mut all: BTreeMap<Text, DeliveryStats> = BTreeMap::new();
        let slots = self.slots.lock();
        for (key, slot) in &slots.by_destination {
            let queue = slot.shared.queue.lock();
            // What waits for a receiver that has gone is no fault, since the others are told of the same alerts.
            let owed = queue
                .entries()
                .filter(|entry| slot.is_configured() || (entry.is_firing() && slots.receivers.is_empty()));
            let owed = owed.filter(|entry| !slot.holds_back(entry));
            let waiting_since = owed.clone().map(|entry| entry.notification.alert.at).min();
            let pages = owed.map(|entry| &entry.notification).filter(|one| one.is_page());
            if slot.is_configured() || waiting_since.is_some() {
                let sum = all.entry(key.name.clone()).or_insert_with(|| queue.stats.clone());
                sum.waiting_since = sum.waiting_since.into_iter().chain(waiting_since).min();
                let oldest_page = pages.min_by_key(|one| one.alert.at).map(|one| one.headline());
                sum.oldest_page = sum.oldest_page.take().or(oldest_page);
            }
        }
        all.into_values().collect()
    }
}
