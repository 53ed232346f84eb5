//! Works through one receiver's queue.

use std::collections::{BTreeSet, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use kvouch_core::alert::{Alert, AlertState};
use kvouch_core::{Text, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::name_clashes::NameClashes;
use super::notification::{Notification, Origin};
use super::queue::{Entry, Queue};
use super::receiver::{Batching, Receiver};
use super::route::Route;
use super::transport::DeliveryError;
use crate::Clock;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// A receiver that is back must not wait long for its pages.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Firing alerts are repeated this often for each thousand of them, and after `LONGEST_REPEAT` at the latest.
const REPEAT_EVERY: Duration = Duration::from_secs(10);
const LONGEST_REPEAT: Duration = Duration::from_secs(60);
/// In this time, another server that still sees a fault has repeated its alert.
const VANISHED_END_WAIT: Duration = Duration::from_secs(15);
/// A URL that has left the config may be gone for good.
const LONGEST_PAUSE_WHEN_REMOVED: Duration = Duration::from_secs(3600);
/// A message that the receiver calls malformed must not hold up a later page about the same thing.
const TRIES_WHEN_REJECTED: u32 = 5;
/// Any other is tried for about an hour or more, and a firing also for as long as its end is not queued.
const TRIES_WHEN_OVER: u32 = 360;

/// A receiver's queue, which outlasts changes to the receiver.
#[derive(Default)]
pub(super) struct SharedQueue {
    pub queue: Mutex<Queue>,
    /// Held while a tick's news is being queued.
    pub filling: Mutex<()>,
    pub has_news: Notify,
    pub has_left_config: AtomicBool,
}

/// A job's alerts that are pending or firing.
#[derive(Clone)]
pub(super) struct ActiveAlerts {
    pub origin: Arc<dyn Origin>,
    pub cluster: Text,
    pub alerts: Arc<[Alert]>,
}

pub(super) struct OutboxWorker {
    pub receiver: Arc<Receiver>,
    pub shared: Arc<SharedQueue>,
    pub active: Arc<Mutex<Vec<ActiveAlerts>>>,
    /// Those of all receivers in the config.
    pub routes: Arc<Mutex<Vec<Route>>>,
    pub clashes: Arc<Mutex<NameClashes>>,
    pub page_url: Text,
    pub clock: Clock,
}

impl OutboxWorker {
    /// A panic must not silence the receiver for good, so the work begins again after one.
    pub async fn run(mut self) {
        loop {
            AssertUnwindSafe(self.work()).catch_unwind().await.ok();
            sleep(FIRST_PAUSE).await;
        }
    }

    async fn work(&mut self) {
        let batching = self.receiver.kind.batching();
        let (mut pause, mut repeat_at) = (None, Instant::now() + REPEAT_EVERY);
        loop {
            let mut idle_for = Duration::MAX;
            if let Batching::List { longest } = batching
                && !self.shared.has_left_config.load(Relaxed)
            {
                if Instant::now() >= repeat_at {
                    let thousands = self.repeat_firing(longest).await.div_ceil(1000).max(1);
                    repeat_at = Instant::now() + LONGEST_REPEAT.min(REPEAT_EVERY * thousands);
                }
                idle_for = repeat_at.saturating_duration_since(Instant::now());
            }
            // Only what arrives from here on may cut a pause short.
            let shared = self.shared.clone();
            let news = shared.has_news.notified();
            let held_since = self.clock.now().plus(-VANISHED_END_WAIT.as_secs_f64());
            let is_held = |Entry { notification, .. }: &Entry| {
                notification.alert.at > held_since && self.receiver.could_end_another_servers_alert(&notification.alert)
            };
            let (messages, has_waiting) = {
                let (_whole, queue) = (shared.filling.lock(), shared.queue.lock());
                (queue.next(batching, pause.is_some(), is_held), queue.entries().next().is_some())
            };
            if self.drop_ends_of_others(&messages, held_since).await {
                continue;
            } else if messages.is_empty() {
                let idle_for = if has_waiting { idle_for.min(FIRST_PAUSE) } else { idle_for };
                timeout(idle_for, news).await.ok();
                continue;
            }
            let failures = self.send(&messages).await;
            if let Batching::Digest { pause } = batching
                && failures.is_empty()
            {
                sleep(pause).await;
            }
            let asked = failures.iter().filter_map(|(_, error)| error.retry_after).max();
            let is_failing = failures.len() == messages.len() || asked.is_some();
            let longest = if shared.has_left_config.load(Relaxed) { LONGEST_PAUSE_WHEN_REMOVED } else { LONGEST_PAUSE };
            pause = is_failing.then(|| pause.map_or(FIRST_PAUSE, |pause: Duration| (pause * 2).min(longest)));
            let wait = pause.max(asked).unwrap_or_default();
            failures.iter().for_each(|(message, error)| self.note_failure(message, error, wait));
            if is_failing {
                // A new page may pass where this message did not, so it waits only as long as the receiver has asked.
                let least = asked.unwrap_or_default().max(FIRST_PAUSE);
                tokio::join!(sleep(least), timeout(wait, news)).1.ok();
            }
        }
    }

    /// Settles the ends of those faults that another server has posted after `since`. Returns whether there were any.
    async fn drop_ends_of_others(&self, messages: &[Vec<Entry>], since: Timestamp) -> bool {
        let mut ends = Vec::from_iter(messages.iter().flatten());
        ends.retain(|end| self.receiver.could_end_another_servers_alert(&end.notification.alert));
        let mut has_dropped = false;
        for cluster in BTreeSet::from_iter(ends.iter().map(|end| &end.notification.cluster)) {
            let fresh =
                self.receiver.listed_alerts(cluster).await.into_iter().flatten().filter(|one| one.updated_at > since);
            let ids: HashMap<_, _> = fresh.map(|one| ((one.alert.subject, one.alert.kind), one.id)).collect();
            for end in ends.iter().filter(|end| end.notification.cluster == *cluster) {
                let alert = &end.notification.alert;
                if ids.get(&(alert.subject.clone(), alert.kind)).is_some_and(|id| *id != alert.id(cluster)) {
                    self.settle(end);
                    has_dropped = true;
                }
            }
        }
        has_dropped
    }

    /// Returns the messages that failed.
    async fn send<'a>(&mut self, messages: &'a [Vec<Entry>]) -> Vec<(&'a [Entry], DeliveryError)> {
        let mut origins: Vec<Arc<dyn Origin>> = Vec::new();
        for entry in messages.iter().flatten() {
            if !origins.iter().any(|known| Arc::ptr_eq(known, &entry.origin)) {
                origins.push(entry.origin.clone());
            }
        }
        for origin in origins {
            // The job's next holder sends what the store has. Only this instance knows the rest.
            let has_moved =
                |entry: &Entry| Arc::ptr_eq(&entry.origin, &origin) && entry.notification.is_stored.load(Relaxed);
            if messages.iter().flatten().any(has_moved) && origin.is_fenced().await {
                self.shared.queue.lock().remove_all(has_moved);
                return Vec::new();
            }
        }
        let (now, this, clashes) = (self.clock.now(), &*self, &self.clashes.lock().clone());
        let mut sending = Vec::new();
        for message in messages {
            sending.push(async move {
                let notifications: Vec<&Notification> = message.iter().map(|entry| &*entry.notification).collect();
                let failure = this.receiver.send(&notifications, &this.page_url, clashes, now).await.err();
                if failure.is_none() {
                    message.iter().for_each(|entry| this.settle(entry));
                    this.shared.queue.lock().stats.delivered += message.len() as u64;
                }
                failure.map(|error| (&message[..], error))
            });
        }
        join_all(sending).await.into_iter().flatten().collect()
    }

    fn note_failure(&self, message: &[Entry], error: &DeliveryError, wait: Duration) {
        let (receiver, mut is_tried_again) = (&*self.receiver.name, false);
        for entry in message {
            let mut queue = self.shared.queue.lock();
            let tries = match queue.holds_up_a_firing(entry) {
                true => TRIES_WHEN_REJECTED,
                false if entry.is_firing() && queue.is_latest(entry) => u32::MAX,
                false => TRIES_WHEN_OVER,
            };
            if error.is_rejection && entry.rejections + 1 >= tries {
                queue.give_up(&entry.to, &entry.notification, &*entry.origin, &error.cause);
                queue.remove(entry);
            } else {
                queue.note_failure(entry, error.is_rejection);
                is_tried_again = true;
            }
        }
        self.shared.queue.lock().stats.failed_attempts += 1;
        if is_tried_again {
            let (id, retry_in_seconds) = (&message[0].notification.key, wait.as_secs());
            tracing::warn!(receiver, id, %error, retry_in_seconds, "a notification was not delivered");
        }
    }

    fn settle(&self, entry: &Entry) {
        entry.origin.settle(&entry.to.name, &entry.notification);
        self.shared.queue.lock().remove(entry);
    }

    /// Returns how many the receiver took.
    async fn repeat_firing(&mut self, longest: usize) -> u32 {
        let (active, routes, mut taken) = (self.active.lock().clone(), self.routes.lock().clone(), 0);
        let mut listed_clusters = BTreeSet::new();
        for ActiveAlerts { origin, cluster, alerts } in active {
            let is_ours = |alert: &&Alert| {
                alert.state == AlertState::Firing && self.receiver.route.takes(&cluster, alert, routes.iter())
            };
            let firing: Vec<&Alert> = alerts.iter().filter(is_ours).collect();
            // Our repeat overwrites the other server's alert, so this comes first. The list of a storm is too long to fetch.
            if firing.len() <= longest
                && listed_clusters.insert(cluster.clone())
                && let Some(listed) = self.receiver.listed_alerts(&cluster).await
            {
                self.clashes.lock().observe(&cluster, listed, self.clock.now());
            }
            if firing.is_empty() || origin.is_fenced().await {
                continue;
            }
            let clashes = self.clashes.lock().clone();
            for some in firing.chunks(longest) {
                let repeats: Vec<_> =
                    some.iter().map(|alert| Notification::new(cluster.clone(), (*alert).clone())).collect();
                if let Err(error) =
                    self.receiver.send(&Vec::from_iter(&repeats), &self.page_url, &clashes, self.clock.now()).await
                {
                    tracing::warn!(receiver = &*self.receiver.name, %error, "firing alerts could not be repeated");
                    self.shared.queue.lock().stats.failed_attempts += 1;
                    return taken;
                }
                taken += some.len() as u32;
            }
        }
        taken
    }
}
