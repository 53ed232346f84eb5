//! Works through one receiver's outbox.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kvouch_core::alert::{AlertState, Outcome};
use kvouch_store::{Notification, Store, StoreError};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::{DeliveryStats, Firing, Kind, Permit, Receiver, notification_id};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A message that the receiver calls malformed must not hold up the pages behind it for ever.
const TRIES_WHEN_REJECTED: u32 = 5;
/// Slack takes one message a second on a webhook.
const SLACK_PACE: Duration = Duration::from_secs(1);
/// Alertmanager forgets its alerts when it restarts, and expects its clients to repeat them.
const REPEAT_EVERY: Duration = Duration::from_secs(60);
const AT_A_TIME: usize = 100;

pub(super) struct Courier {
    pub receiver: Receiver,
    pub bell: Notify,
    stats: Mutex<DeliveryStats>,
}

impl Courier {
    pub fn new(receiver: Receiver, stats: DeliveryStats) -> Self {
        let stats = Mutex::new(DeliveryStats { receiver: receiver.name.clone(), ..stats });
        Self { receiver, bell: Notify::new(), stats }
    }

    pub fn stats(&self) -> MutexGuard<'_, DeliveryStats> {
        self.stats.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn run(self: Arc<Self>, store: Store, firing: Firing, mut permits: watch::Receiver<Permit>) {
        loop {
            let permit = *permits.borrow_and_update();
            tokio::select! {
                biased;
                changed = permits.changed() => if changed.is_err() { return },
                () = self.work(&store, &firing, permit), if permit != Permit::None => {}
            }
            self.stats().waiting_since = None;
        }
    }

    async fn work(&self, store: &Store, firing: &Firing, permit: Permit) {
        let (mut repeat_at, mut sent) = (Instant::now() + REPEAT_EVERY, HashSet::new());
        loop {
            if let Err(error) = self.empty_outbox(store, permit, &mut sent).await {
                tracing::warn!(receiver = self.receiver.name, %error, "the outbox could not be read");
            }
            if Instant::now() >= repeat_at {
                repeat_at = Instant::now() + REPEAT_EVERY;
                if permit.confirm(store).await.is_ok() {
                    self.repeat(firing, &sent).await;
                }
                sent.clear();
            }
            timeout_at(repeat_at, self.bell.notified()).await.ok();
        }
    }

    /// Adds the id of each notification to `sent`.
    async fn empty_outbox(&self, store: &Store, permit: Permit, sent: &mut HashSet<String>) -> Result<(), StoreError> {
        loop {
            let waiting = store.waiting(&self.receiver.name, AT_A_TIME).await?;
            if waiting.is_empty() {
                self.stats().waiting_since = None;
                return Ok(());
            }
            for notification in waiting {
                self.stats().waiting_since = Some(notification.at);
                self.deliver(&notification, store, permit).await?;
                // Reading the outbox before this is stored would send the message again.
                while store.settle(&self.receiver.name, &notification.id).await.is_err() {
                    sleep(5 * FIRST_PAUSE).await;
                }
                sent.insert(notification.id);
                if self.receiver.kind == Kind::Slack {
                    sleep(SLACK_PACE).await;
                }
            }
        }
    }

    async fn deliver(&self, notification: &Notification, store: &Store, permit: Permit) -> Result<(), StoreError> {
        let (receiver, id) = (&self.receiver.name, &notification.id);
        let (mut pause, mut rejections) = (FIRST_PAUSE, 0);
        loop {
            permit.confirm(store).await?;
            let Err(refusal) = self.receiver.send(id, &[&notification.json]).await else { break };
            self.stats().failed_attempts += 1;
            rejections += u32::from(refusal.of_the_message);
            if rejections >= TRIES_WHEN_REJECTED {
                tracing::error!(receiver, id, error = refusal.cause, "a notification was given up on");
                self.stats().rejected += 1;
                return Ok(());
            }
            let wait = refusal.retry_after.map_or(pause, |asked| asked.max(pause));
            tracing::warn!(
                receiver,
                id,
                error = refusal.cause,
                retry_in_seconds = wait.as_secs(),
                "a notification was not delivered"
            );
            sleep(wait).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        self.stats().delivered += 1;
        Ok(())
    }

    /// Another instance's snapshot may still show an alert as firing whose end has just been `sent`.
    async fn repeat(&self, firing: &Firing, sent: &HashSet<String>) {
        if self.receiver.kind != Kind::Alertmanager {
            return;
        }
        let firing = firing();
        let ours = firing.iter().filter(|(cluster, alert, _)| {
            self.receiver.route.takes(cluster, alert)
                && !sent.contains(&notification_id(cluster, alert, AlertState::Resolved(Outcome::Recovered)))
        });
        for alerts in ours.map(|(.., json)| json.as_str()).collect::<Vec<_>>().chunks(AT_A_TIME) {
            if let Err(refusal) = self.receiver.send("repeat", alerts).await {
                tracing::warn!(
                    receiver = self.receiver.name,
                    error = refusal.cause,
                    "firing alerts could not be repeated"
                );
                self.stats().failed_attempts += 1;
                return;
            }
        }
    }
}
