//! Reads what a job's last holder has stored.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures_util::future::join_all;
use kvouch_core::alert::Alert;
use kvouch_core::checkpoint;
use kvouch_store::{Checkpoint, Epoch, Store, StoreError};
use tokio::sync::watch;

use super::cache::JobId;
use super::cluster_ids::former_name;
use super::context::Context;
use super::grants::{Grants, RETRY_IN};
use super::job::Job;
use super::open_alerts::{OpenAlert, fault, identity};
use super::writer::{Writer, open_alert_prefix};
use crate::json::stored_alert;
use crate::notify::{Destination, Notification};

const NOTIFICATIONS_AT_A_TIME: usize = 2000;

pub(super) struct Stored {
    pub epoch: Epoch,
    pub checkpoints: Vec<Checkpoint>,
    /// Set where the checkpoints are those of the cluster's former name.
    pub is_renamed: bool,
    pub open_alerts: Vec<OpenAlert>,
    /// The notifications that are not delivered yet, oldest first, each with its receiver.
    pub waiting: Vec<(Destination, Arc<Notification>)>,
}

/// Tries until it has all, and tells `writer` why it has not. Fails only with an error that can't pass.
pub(super) async fn load<J: Job>(
    id: JobId,
    context: Arc<Context>,
    mut grants: watch::Receiver<Grants>,
    writer: Arc<Writer>,
) -> Result<Stored, StoreError> {
    loop {
        // The claim comes first, or the last holder could still add to what was read.
        let Grants { epochs, problem, .. } = grants.borrow_and_update().clone();
        let problem = match epochs.get(&id.duty) {
            Some(epoch) => match read::<J>(&id, &context, *epoch).await {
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

async fn read<J: Job>(id: &JobId, context: &Context, epoch: Epoch) -> Result<Stored, StoreError> {
    let store = &context.options.store;
    let mut checkpoints = checkpoints_under::<J>(id.cluster(), id, store).await?;
    let is_new = checkpoints.is_empty();
    if is_new && let Some(former) = former_name(context, id.cluster()).await? {
        checkpoints = checkpoints_under::<J>(&former, id, store).await?;
        tracing::info!(job = %id, former = &*former, "its cluster had another name, whose history it takes over");
    }
    let open_alerts = store.checkpoints(id.cluster(), &open_alert_prefix(id)).await?;
    if let Some(newer) = checkpoints.iter().chain(&open_alerts).find(|one| one.version > checkpoint::VERSION) {
        let (found, known) = (newer.version.into(), checkpoint::VERSION as usize);
        return Err(StoreError::TooNew { store: "a checkpoint".into(), found, known });
    }
    let mut open_alerts: Vec<OpenAlert> =
        open_alerts.iter().filter_map(|one| checkpoint::read(&one.state).ok()).collect();
    let waiting = waiting::<J>(id, store).await?;
    if is_new || context.may_store_be_stale() {
        let known = open_alerts.iter().map(|open| &open.alert).chain(waiting.iter().map(|(_, one)| &one.alert));
        let known: HashSet<_> = known.map(fault).collect();
        let mut forgotten = held_by_receivers::<J>(id, context).await;
        forgotten.retain(|open| !known.contains(&fault(&open.alert)));
        open_alerts.extend(forgotten);
    }
    Ok(Stored { epoch, is_renamed: is_new && !checkpoints.is_empty(), checkpoints, open_alerts, waiting })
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

fn is_own<J: Job>(id: &JobId, cluster: &str, alert: &Alert) -> bool {
    J::raises(alert.kind) && J::id(cluster.into(), alert.subject.topic.clone().unwrap_or_default()) == *id
}

/// An alert that is left open in Alertmanager would swallow the next page about the same fault.
async fn held_by_receivers<J: Job>(id: &JobId, context: &Context) -> Vec<OpenAlert> {
    let receivers = context.outbox.receivers();
    let held = join_all(receivers.iter().map(|one| one.held_alerts(id.cluster(), &context.options.page_url))).await;
    let mut open = HashMap::<_, OpenAlert>::default();
    for (receiver, alerts) in receivers.iter().zip(held) {
        for alert in alerts.into_iter().filter(|alert| is_own::<J>(id, id.cluster(), alert)) {
            let entry = open.entry(identity(&alert)).or_insert(OpenAlert { alert, told: Vec::new() });
            entry.told.push(receiver.destination());
        }
    }
    open.into_values().collect()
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
            if is_own::<J>(id, &cluster, &alert) {
                waiting.push((
                    Destination { name: row.receiver, fingerprint: row.fingerprint },
                    Arc::new(Notification { key: row.id, cluster, alert, is_stored: true.into() }),
                ));
            }
        }
    }
    Ok(waiting)
}
