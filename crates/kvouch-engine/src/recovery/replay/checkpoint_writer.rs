//! Keeps a replay's checkpoint in the store.

use std::time::Duration;

use kvouch_core::Offset;
use kvouch_core::recovery::replay::{Pending, Placement, ReplayCheckpoint};
use kvouch_store::{ReplayClaim, Store, StoreError, StoredReplay};
use tokio::sync::Mutex;

use crate::recovery::runs::{json, now, parse};
use crate::recovery::{CouldNotRun, RecoveryError, Result};

const HEARTBEAT_SECONDS: f64 = 5.0;
/// How soon acknowledgements are stored when no round follows them.
const FLUSH_SECONDS: f64 = 0.1;

pub(super) struct CheckpointWriter {
    store: Store,
    claim: ReplayClaim,
    pub checkpoint: ReplayCheckpoint,
    /// Batches that are acknowledged, and not stored yet. The stored checkpoint still has them as pending.
    placed: Vec<Placement>,
}

impl CheckpointWriter {
    pub fn new(store: Store, (claim, document): StoredReplay) -> Result<Self> {
        Ok(Self { store, claim, checkpoint: parse("replay", document)?, placed: Vec::new() })
    }

    /// A pending batch has arrived, at this offset if that can still be known.
    pub fn place(&mut self, batch: Pending, first: Option<Offset>) {
        self.checkpoint.arrive(&batch);
        match first {
            Some(first) => self.placed.push(batch.at(first)),
            None => batch.sources.add_to(&mut self.checkpoint.unplaced),
        }
    }

    pub async fn save(&mut self) -> Result<()> {
        let ReplayCheckpoint { progress, pending, topic_ids, .. } = &mut self.checkpoint;
        topic_ids.extend(pending.iter().filter_map(|batch| Some((batch.topic.clone(), batch.topic_id.clone()?))));
        progress.updated_at = now();
        match self.store.save_replay(self.claim, json(&self.checkpoint), &self.placed).await {
            Err(StoreError::Fenced) => Err(CouldNotRun("another command has taken the replay over".into())),
            saved => Ok(saved.map(|()| self.placed.clear())?),
        }
    }
}

/// Stores acknowledgements, and shows that the replay is alive. Ends only if the checkpoint can't be saved.
pub(super) async fn keep_current(writer: &Mutex<CheckpointWriter>) -> RecoveryError {
    loop {
        tokio::time::sleep(Duration::from_secs_f64(FLUSH_SECONDS)).await;
        let mut writer = writer.lock().await;
        let due = if writer.placed.is_empty() { HEARTBEAT_SECONDS } else { FLUSH_SECONDS };
        if now().seconds_since(writer.checkpoint.progress.updated_at) >= due
            && let Err(error) = writer.save().await
        {
            return error;
        }
    }
}
