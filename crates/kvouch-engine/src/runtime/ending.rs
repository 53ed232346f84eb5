//! How a job ends: it leaves the config, moves to another instance, or stops with the server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kvouch_store::StoreError;
use tokio::time::{Instant, sleep, timeout};

use super::job::Job;
use super::job_state::{COMMIT_WAIT, JobState};
use super::open_alerts::Change;
use super::threads::blocking;
use super::unsaved::{PendingWrite, WriteKey};

/// How long a job that ends waits for its receivers.
const DELIVERY_WAIT: Duration = Duration::from_secs(3);
/// How long it then waits for the store to make progress.
const LAST_COMMIT_WAIT: Duration = Duration::from_secs(10);

impl<J: Job> JobState<J> {
    /// Closes the alerts of a job that has left the config. Returns true once nothing is left to send or to store.
    pub async fn retire(&mut self, forgets: bool) -> bool {
        self.context.outbox.set_active(&self.origin, self.id.cluster().into(), Arc::default());
        let changes = self.open.close_all(&self.context.outbox, self.clock.now());
        self.announce(changes, BTreeMap::new(), |_| false).await;
        // The checkpoints go last: after a restart, they are what leads to the notifications that still wait.
        if !self.loading.is_empty() || !self.wait_for_receivers().await {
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

    /// `server_is_stopping` is set where the whole server stops, and not only this job.
    pub async fn finish(mut self, outcome: Result<(), StoreError>, server_is_stopping: bool) -> Result<(), StoreError> {
        let outcome = match outcome {
            Ok(()) => self.store_all().await,
            failed => failed,
        };
        let has_moved_unstored = outcome.is_err() && !server_is_stopping && self.context.options.share.is_some();
        self.update_spool(outcome.is_err() && !has_moved_unstored);
        if has_moved_unstored {
            tokio::spawn(self.close_unstored_alerts());
        }
        outcome
    }

    async fn store_all(&mut self) -> Result<(), StoreError> {
        if self.saved.is_empty() && !self.writer.status.borrow().has_any {
            return Ok(());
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
        if !status.is_fenced() {
            tracing::error!(job = %self.id, alerts, findings, "a job's last results were never stored");
        }
        Err(status.problem.unwrap_or(StoreError::TimedOut))
    }

    /// The job's next holder does not know of alerts that were sent and never stored. So this instance ends each, once
    /// the holder's snapshots show nothing wrong with its subject.
    async fn close_unstored_alerts(mut self) {
        self.loading.abort_all();
        self.writing.abort_all();
        self.writer.set_problem(Some(StoreError::Fenced));
        self.context.outbox.withdraw(&self.origin, |one| one.is_stored.load(Relaxed));
        let unstored = self.writer.unstored_alerts();
        self.open.retain(|alert| unstored.contains(&alert.id(self.id.cluster())));
        let since = Instant::now();
        while self.open.firing().next().is_some() || self.context.outbox.has_waiting(&self.origin) {
            sleep(self.context.poll_interval()).await;
            let Some(snapshot) = self.context.cache.get_any(&self.id) else { return };
            let is_evidence = snapshot.taken() > Some(since) && snapshot.is_complete();
            self.open.note_tick(is_evidence);
            if is_evidence {
                let ended = self.open.close_orphans(&[], &snapshot.alerts(), &self.context.outbox, self.clock.now());
                self.context.outbox.push(&self.origin, ended.iter().flat_map(Change::news).collect());
            }
        }
    }

    /// Returns whether the receivers have all of this job's notifications.
    async fn wait_for_receivers(&self) -> bool {
        let delivering = async {
            while self.context.outbox.has_waiting(&self.origin) {
                sleep(Duration::from_millis(50)).await;
            }
        };
        timeout(DELIVERY_WAIT, delivering).await.is_ok()
    }
}
