//! Purges closed runs in the background, one at a time.

use std::sync::Arc;
use std::time::Duration;

use kvouch_core::recovery::Run;
use tokio::task::JoinSet;

use crate::Clock;
use crate::recovery::Desk;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(600);

/// To drop it ends the purge that is under way.
#[derive(Default)]
pub(super) struct Purger(JoinSet<()>);

impl Purger {
    /// Begins on those that are due, unless it is still at work.
    pub fn offer<'a>(&mut self, desk: &Arc<Desk>, runs: impl Iterator<Item = &'a Run>) {
        while self.0.try_join_next().is_some() {}
        let Some(retention) = desk.catalogue.sign_off.retention.filter(|_| self.0.is_empty()) else { return };
        let now = Clock::default().now();
        let due = runs.filter(|run| run.is_due_for_purge(retention, now)).map(|run| run.contract.id.clone());
        let due: Vec<String> = due.collect();
        if !due.is_empty() {
            self.0.spawn(purge(desk.clone(), due, retention));
        }
    }
}

async fn purge(desk: Arc<Desk>, runs: Vec<String>, retention: Duration) {
    let mut has_failed = false;
    for run in runs {
        match desk.purge(&run, retention, true).await {
            Ok(Some(gone)) => {
                tracing::info!(run, records = gone.records, decisions = gone.decisions, "a closed run was purged")
            }
            Ok(None) => {}
            Err(error) => {
                tracing::warn!(run, %error, "a closed run could not be purged");
                has_failed = true;
            }
        }
    }
    if has_failed {
        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
    }
}
