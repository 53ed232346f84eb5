//! How a job ends: it leaves the config, moves to another instance, or stops with the server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kvouch_store::StoreError;
use tokio::time::{sleep, timeout};

use super::job::Job;
use super::job_state::{COMMIT_WAIT, JobState};
use super::threads::blocking;
use super::unsaved::{PendingWrite, WriteKey};

/// How long a job that ends waits for its receivers.
const DELIVERY_WAIT: Duration = Duration::from_secs(3);
/// How long it then waits for the store to make progress.
const LAST_COMMIT_WAIT: Duration = Duration::from_secs(10);
const MOST_LOGGED: usize = 1000;

impl<J: Job> JobState<J> {
    /// Closes the alerts of a job that has left the config. Returns true once nothing is left to send or to store.
    pub async fn retire(&mut self, forgets: bool) -> bool {
        self.context.outbox.set_active(&self.origin, self.id.cluster().into(), Arc::default());
        self.job.retire(&self.context);
        let changes = self.open.close_all(&self.context.outbox, self.clock.now());
        self.announce(changes, BTreeMap::new(), |_| false).await;
        self.wait_for_receivers().await;
        // The checkpoints go last: after a restart, they are what leads to the notifications that still wait. Those for
        // a receiver that has left the config count too, since it may come back.
        if !self.loading.is_empty() || !self.context.outbox.queued(&self.origin).is_empty() {
            return false;
        }
        if forgets {
            let (mut changes, keys) = (self.open.forget_all(), std::mem::take(&mut self.saved).into_keys());
            let deletion = |key| {
                let unit = PendingWrite {
                    state: Some(Vec::new()),
                    changes: std::mem::take(&mut changes),
                    ..PendingWrite::default()
                };
                (WriteKey::Checkpoint(key), unit)
            };
            self.writer.edit(|unsaved| keys.map(deletion).map(|(key, unit)| unsaved.add(key, unit)).sum());
            self.job = J::new(&self.id, self.clock.now());
        }
        !self.wait_for_writer(COMMIT_WAIT, |status| !status.has_any).await.has_any
    }

    pub async fn finish(mut self, outcome: Result<(), StoreError>) -> Result<(), StoreError> {
        let outcome = match outcome {
            Ok(()) => self.store_all().await,
            failed => failed,
        };
        self.update_spool(outcome.is_ok(), true);
        // This machine may be gone before the next start, and then its log is all that tells of these.
        let queued = self.context.outbox.queued(&self.origin);
        if queued.len() > MOST_LOGGED {
            tracing::warn!(count = queued.len(), "only the first {MOST_LOGGED} undelivered notifications are logged");
        }
        for (receiver, one) in queued.into_iter().take(MOST_LOGGED) {
            let alert = one.json(&self.context.options.page_url);
            tracing::warn!(receiver = &*receiver.name, alert, "a notification is still to be delivered");
        }
        outcome
    }

    async fn store_all(&mut self) -> Result<(), StoreError> {
        if self.saved.is_empty() && !self.writer.status.borrow().has_any {
            return Ok(());
        }
        let now = self.clock.now();
        let fired = self.job.stop(&self.context, now);
        if !fired.is_empty() {
            let changes = self.open.update(fired, &self.job.alerts(now), &self.context.outbox, now);
            self.announce(changes, BTreeMap::new(), |_| false).await;
        }
        blocking(|| self.save(Vec::new(), BTreeMap::new(), |_| true));
        self.wait_for_receivers().await;
        // A large job may take longer than one wait, so it goes on for as long as the store takes units.
        let (mut status, mut left) = (self.writer.status.borrow().clone(), usize::MAX);
        while self.writer.epoch.get().is_some() && self.writer.count(|_| 1) < left {
            left = self.writer.count(|_| 1);
            let wait = if status.problem.is_some() { COMMIT_WAIT } else { LAST_COMMIT_WAIT };
            status = self.wait_for_writer(wait, |status| !status.has_any).await;
            if !status.has_any {
                return Ok(());
            }
        }
        let (alerts, findings) =
            (self.writer.count(|unit| unit.changes.len()), self.writer.count(|unit| unit.events.len()));
        if !status.is_fenced() && alerts + findings > 0 {
            tracing::error!(job = %self.id, alerts, findings, "a job's last results were never stored");
        }
        Err(status.problem.unwrap_or(StoreError::TimedOut))
    }

    async fn wait_for_receivers(&self) {
        let delivering = async {
            while self.context.outbox.has_waiting(&self.origin) {
                sleep(Duration::from_millis(50)).await;
            }
        };
        timeout(DELIVERY_WAIT, delivering).await.ok();
    }
}
