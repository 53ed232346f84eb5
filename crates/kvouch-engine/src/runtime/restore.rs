//! Reads what a job's last holder has stored.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;
use kvouch_core::checkpoint;
use kvouch_store::{Checkpoint, Epoch, Store, StoreError};
use tokio::sync::watch;

use super::cache::JobId;
use super::cluster_ids::{CLUSTER_ID_KEY, former_name};
use super::context::Context;
use super::firing_file;
use super::grants::{Grants, RETRY_IN};
use super::job::Job;
use super::open_alerts::OpenAlert;
use super::writer::{Writer, open_alert_prefix};
use crate::json::stored_alert;
use crate::notify::{Destination, Notification};

const NOTIFICATIONS_AT_A_TIME: usize = 2000;

pub(super) struct Stored {
    pub epoch: Epoch,
    pub checkpoints: Vec<Checkpoint>,
    /// Set where the checkpoints are those of the cluster's former name.
    pub is_renamed: bool,
    /// Set where an earlier server with this config has stored its history, and this store has none.
    pub is_lost: bool,
    pub open_alerts: Vec<OpenAlert>,
    /// Of the notifications that were asked about, the keys of those that the store has.
    pub spooled_in_store: HashSet<String>,
    /// The notifications that are not delivered yet, oldest first, each with its receiver.
    pub waiting: Vec<(Destination, Arc<Notification>)>,
}

/// Tries until it has all, and tells `writer` why it has not. Fails only with an error that can't pass. `listed` are the
/// alerts of the job's `FiringFile`.
pub(super) async fn load<J: Job>(
    id: JobId,
    context: Arc<Context>,
    mut grants: watch::Receiver<Grants>,
    writer: Arc<Writer>,
    spooled_keys: Vec<String>,
    listed: Vec<OpenAlert>,
) -> Result<Stored, StoreError> {
    loop {
        // The claim comes first, or the last holder could still add to what was read.
        let Grants { epochs, problem, .. } = grants.borrow_and_update().clone();
        let problem = match epochs.get(&id.duty) {
            Some(epoch) => match read::<J>(&id, &context, *epoch, &writer, &spooled_keys, &listed).await {
                Err(error) if error.is_transient() => Some(error),
                read => return read,
            },
            None => problem,
        };
        problem.into_iter().for_each(|error| writer.set_problem(Some(error)));
        if let Ok(Err(_)) = tokio::time::timeout(RETRY_IN, grants.changed()).await {
            // The supervisor is about to stop the server, and says why.
            return std::future::pending().await;
        }
    }
}

async fn read<J: Job>(
    id: &JobId,
    context: &Context,
    epoch: Epoch,
    writer: &Writer,
    spooled_keys: &[String],
    listed: &[OpenAlert],
) -> Result<Stored, StoreError> {
    let store = &context.options.store;
    let mut checkpoints = checkpoints_under::<J>(id.cluster(), id, store).await?;
    let is_new = checkpoints.is_empty();
    let on_wait = || {
        writer.awaits_kafka.store(true, Relaxed);
        writer.set_problem(None);
    };
    if is_new && let Some(former) = former_name(context, id.cluster(), on_wait).await? {
        checkpoints = checkpoints_under::<J>(&former, id, store).await?;
        tracing::info!(job = %id, former = &*former, "its cluster had another name, whose history it takes over");
    }
    let open_alerts = store.checkpoints(id.cluster(), &open_alert_prefix(id)).await?;
    if let Some(newer) = checkpoints.iter().chain(&open_alerts).find(|one| one.version > checkpoint::VERSION) {
        let (found, known) = (newer.version.into(), checkpoint::VERSION as usize);
        return Err(StoreError::TooNew { store: "a checkpoint".into(), found, known });
    }
    let mut open_alerts = Vec::from_iter(open_alerts.iter().filter_map(|one| checkpoint::read(&one.state).ok()));
    open_alerts.extend(firing_file::unknown_to(store, id.cluster(), listed, &open_alerts).await?);
    let waiting = waiting::<J>(id, store).await?;
    let spooled_in_store = store.recipients(spooled_keys.to_vec()).await?.into_iter().map(|(key, ..)| key).collect();
    let is_lost = is_new
        && context.history_marker.was_set_at_start
        && store.checkpoint_of_each_cluster(CLUSTER_ID_KEY).await?.is_empty();
    let is_renamed = is_new && !checkpoints.is_empty();
    Ok(Stored { epoch, checkpoints, is_renamed, is_lost, open_alerts, spooled_in_store, waiting })
}

async fn checkpoints_under<J: Job>(cluster: &str, id: &JobId, store: &Store) -> Result<Vec<Checkpoint>, StoreError> {
    let mut checkpoints = Vec::new();
    for prefix in J::KEY_PREFIXES {
        let key = format!("{prefix}{}", id.topic());
        let found = store.checkpoints(cluster, &key).await?;
        checkpoints.extend(found.into_iter().filter(|one| id.topic().is_empty() || one.key == key));
    }
    Ok(checkpoints)
}

async fn waiting<J: Job>(id: &JobId, store: &Store) -> Result<Vec<(Destination, Arc<Notification>)>, StoreError> {
    let (mut waiting, mut after) = (Vec::new(), Some(0));
    while let Some(position) = after {
        let rows = store.waiting(position, NOTIFICATIONS_AT_A_TIME).await?;
        after = rows.get(NOTIFICATIONS_AT_A_TIME - 1).map(|(position, _)| *position);
        for (_, row) in rows {
            let Some((cluster, alert)) = stored_alert(&row.json) else {
                tracing::warn!(id = row.id, "a stored notification is damaged");
                continue;
            };
            if J::is_own(id, &cluster, &alert) {
                waiting.push((
                    Destination { name: row.receiver, fingerprint: row.fingerprint },
                    Arc::new(Notification { key: row.id, cluster, alert, is_stored: true.into() }),
                ));
            }
        }
    }
    Ok(waiting)
}
