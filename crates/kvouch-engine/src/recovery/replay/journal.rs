//! Keeps a replay's ledger in the store.

use std::time::Duration;

use kvouch_core::Offset;
use kvouch_core::recovery::replay::{Ledger, Pending, Placement};
use kvouch_store::{Driver, Store, StoreError};
use tokio::sync::Mutex;

use crate::recovery::{CouldNotRun, RecoveryError, Result, json, now};

const HEARTBEAT_SECONDS: f64 = 5.0;
/// How soon acknowledgements are stored when no round follows them.
const NEWS_SECONDS: f64 = 0.1;

pub(super) struct Journal {
    store: Store,
    driver: Driver,
    pub ledger: Ledger,
    /// Acknowledged, and not stored yet. The stored ledger still has them as pending.
    placed: Vec<Placement>,
}

impl Journal {
    pub fn new(store: Store, driver: Driver, ledger: Ledger) -> Self {
        Self { store, driver, ledger, placed: Vec::new() }
    }

    /// A pending batch has arrived, at this offset if that can still be known.
    pub fn place(&mut self, batch: Pending, first: Option<Offset>) {
        self.ledger.arrive(&batch);
        match first {
            Some(first) => self.placed.push(batch.at(first)),
            None => batch.sources.add_to(&mut self.ledger.unplaced),
        }
    }

    pub async fn save(&mut self) -> Result<()> {
        let Ledger { progress, pending, topic_ids, .. } = &mut self.ledger;
        topic_ids.extend(pending.iter().filter_map(|batch| Some((batch.topic.clone(), batch.topic_id.clone()?))));
        progress.updated_at = now();
        match self.store.save_replay(self.driver, json(&self.ledger), &self.placed).await {
            Err(StoreError::Fenced) => Err(CouldNotRun("another command has taken the replay over".into())),
            saved => Ok(saved.map(|()| self.placed.clear())?),
        }
    }
}

/// Ends only if it can't be saved.
pub(super) async fn keep_current(journal: &Mutex<Journal>) -> RecoveryError {
    loop {
        tokio::time::sleep(Duration::from_secs_f64(NEWS_SECONDS)).await;
        let mut journal = journal.lock().await;
        let due = if journal.placed.is_empty() { HEARTBEAT_SECONDS } else { NEWS_SECONDS };
        if now().seconds_since(journal.ledger.progress.updated_at) >= due
            && let Err(error) = journal.save().await
        {
            return error;
        }
    }
}
