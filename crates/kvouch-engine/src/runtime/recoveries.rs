//! Watches the runs of the swept clusters: takes decisions from Kafka, keeps their accounts, judges them, and alerts.

use std::collections::BTreeMap;

use kvouch_core::recovery::RunAlerts;
use kvouch_core::{Text, checkpoint};
use kvouch_store::{Batch, Checkpoint, Duty, Epoch, StoreError};
use tokio::sync::watch;
use tokio::time::Instant;

use super::crew::Change;
use super::journal::Journal;
use super::{RecoverySnapshot, Shared, patiently};
use crate::Clock;
use crate::recovery::{self, Positions, RunWatcher};

/// A cluster's one checkpoint has this key.
pub(super) const KEY_PREFIX: &str = "recoveries";

/// What is kept for one cluster.
struct Kept {
    epoch: Epoch,
    watcher: RunWatcher,
    alerts: RunAlerts,
    /// By the topic of decisions.
    positions: BTreeMap<Text, Positions>,
    journal: Journal,
    stored: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Recoveries {
    desk: Option<recovery::Recoveries>,
    /// Each with its cluster.
    topics: Vec<(Text, Text)>,
    clusters: BTreeMap<Text, Kept>,
    last_problem: Option<String>,
}

impl Recoveries {
    pub fn follow(&mut self, change: &Change<'_>) {
        self.clusters.retain(|name, _| change.keeps(&Duty::Sweep(name.clone())));
        for duty in change.taken() {
            let Duty::Sweep(name) = duty else { continue };
            let stored = change.stored.get(duty).map(|one| one.state.clone()).unwrap_or_default();
            let ((alerts, positions), epoch) = (checkpoint::read(&stored).unwrap_or_default(), change.held[duty]);
            self.clusters.insert(
                name.clone(),
                Kept {
                    epoch,
                    watcher: RunWatcher::new(name.clone()),
                    alerts,
                    positions,
                    journal: Journal::default(),
                    stored,
                },
            );
        }
        self.clusters.values_mut().for_each(|kept| kept.watcher.cancel_purge());
        (self.desk, self.topics) = (Some(change.work.desk.clone()), change.work.decision_topics.clone());
    }

    /// Ends once asked to.
    pub async fn run(&mut self, shared: &Shared, mut asked: watch::Receiver<bool>) -> Result<(), StoreError> {
        let Some(desk) = self.desk.clone().filter(|_| !self.clusters.is_empty()) else { return Ok(()) };
        loop {
            let started = Instant::now();
            let (problem, is_fresh) = tokio::select! {
                biased;
                _ = asked.wait_for(|asked| *asked) => return Ok(()),
                outcome = self.look(shared, &desk) => outcome,
            };
            if let Some(problem) = problem.as_ref().filter(|_| problem != self.last_problem) {
                tracing::warn!(problem, "recovery runs are not watched as they should be");
            }
            self.last_problem = problem;
            if is_fresh {
                self.alert(shared).await?;
            }
            tokio::select! {
                _ = asked.wait_for(|asked| *asked) => return Ok(()),
                () = tokio::time::sleep_until(started + shared.poll_interval) => {}
            }
        }
    }

    /// Returns what went wrong, and whether the runs are up to date even so.
    async fn look(&mut self, shared: &Shared, recoveries: &recovery::Recoveries) -> (Option<String>, bool) {
        let (mut problem, mut is_fresh) = (None, true);
        for (name, kept) in &mut self.clusters {
            let topics =
                Vec::from_iter(self.topics.iter().filter(|(own, _)| own == name).map(|(_, topic)| topic.clone()));
            let polled = kept.watcher.poll(recoveries, &topics, &mut kept.positions, shared.poll_interval).await;
            (problem, is_fresh) = (problem.or(polled.problem), is_fresh && polled.is_fresh);
        }
        (problem, is_fresh)
    }

    async fn alert(&mut self, shared: &Shared) -> Result<(), StoreError> {
        let now = Clock::default().now();
        for (name, kept) in &mut self.clusters {
            let own = kept.watcher.runs();
            let runs: Vec<_> = own.iter().map(|(run, group)| (&**run, group.as_deref())).collect();
            kept.alerts.observe(&runs, now).iter().for_each(|alert| kept.journal.alert(shared, name, alert));

            let (key, state) = checkpoint::part(KEY_PREFIX, "", Some(&(&kept.alerts, &kept.positions)));
            if state != kept.stored {
                let checkpoints = vec![Checkpoint { key, version: checkpoint::VERSION, state: state.clone() }];
                match patiently(shared.store.commit(
                    name,
                    kept.epoch,
                    Batch { checkpoints, ..kept.journal.batch().clone() },
                ))
                .await
                {
                    Ok(()) => (kept.stored, kept.journal) = (state, Journal::default()),
                    Err(error) if error.is_fenced() => return Err(error),
                    // The cluster's sweeper tells of a store that is down.
                    Err(_) => {}
                }
                shared.couriers.wake();
            }
            let snapshot = RecoverySnapshot {
                runs: own.iter().map(|(run, _)| run.clone()).collect(),
                problem: self.last_problem.clone(),
                alerts: kept.alerts.active(now).into_iter().map(|alert| (name.clone(), alert)).collect(),
                taken: std::time::Instant::now(),
                poll_interval: shared.poll_interval,
            };
            shared.board.post_recoveries(name, snapshot);
        }
        Ok(())
    }
}
