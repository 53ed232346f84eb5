//! Commits a job's results in the background, so that a slow or failing store delays no tick and no page.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use kvouch_core::alert::Subject;
use kvouch_core::audit::continuous::WindowRow;
use kvouch_core::{Text, checkpoint};
use kvouch_store::{self as store, Batch, Checkpoint, Epoch, Store, StoreError, TrailKind, with_timeout};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::cache::JobId;
use super::context::Context;
use super::grants::RETRY_IN;
use super::open_alerts::{Change, OpenAlert};
use super::unsaved::{PendingWrite, Unsaved, WriteKey};
use crate::json::{LagJson, to_text, trail_entry};
use crate::notify::{Destination, Notification, Origin};

const SETTLED_AT_A_TIME: usize = 4000;
/// How long a notification waits to hear whether another instance has taken its job over.
const FENCE_CHECK_TIME: Duration = Duration::from_secs(1);

/// The size and the time of a transaction. The size halves after a refusal, and the time doubles if it was too short.
struct Limits {
    units: usize,
    /// The size for units that were refused. If the success of others widened it again, halving would never end.
    refused_units: usize,
    time: Duration,
}

impl Limits {
    const FIRST: Self = Self { units: 512, refused_units: 512, time: Duration::from_secs(10) };
}

/// The keys of a job's open alerts begin with this, and end with the alert's id.
pub(super) fn open_alert_prefix(id: &JobId) -> String {
    format!("open:{}:{}:{}:", id.duty.names()[0], id.part, id.topic())
}

#[derive(Clone, Default)]
pub(super) struct WriterStatus {
    /// Why not all is stored. It lasts until all that was refused has been taken.
    pub problem: Option<StoreError>,
    /// Whether alerts, findings or windows are still to be stored.
    pub has_urgent: bool,
    pub has_any: bool,
}

impl WriterStatus {
    pub fn is_fenced(&self) -> bool {
        self.problem.as_ref().is_some_and(StoreError::is_fenced)
    }
}

pub(super) struct Writer {
    pub status: watch::Sender<WriterStatus>,
    /// Set once the job has been restored. Before that nothing is written.
    pub epoch: OnceLock<Epoch>,
    /// Set where it is Kafka that keeps the job from being restored, and not the store.
    pub awaits_kafka: AtomicBool,
    id: JobId,
    context: Arc<Context>,
    unsaved: Mutex<Unsaved>,
    /// Deliveries that the store is still to hear of, each with its receiver.
    settled: Mutex<Vec<(Text, Arc<Notification>)>>,
    is_check_due: AtomicBool,
    has_work: Notify,
}

impl Writer {
    pub fn new(id: JobId, context: Arc<Context>) -> Self {
        let (status, epoch, awaits_kafka, unsaved, settled, is_check_due, has_work) = Default::default();
        Self { status, epoch, awaits_kafka, id, context, unsaved, settled, is_check_due, has_work }
    }

    /// Changes what waits to be stored. `edit` returns how many rows it had to drop.
    pub fn edit(&self, edit: impl FnOnce(&mut Unsaved) -> usize) {
        let mut unsaved = self.unsaved.lock();
        let dropped = edit(&mut unsaved);
        if dropped > 0 {
            let why = self.status.borrow().problem.as_ref().map_or("the store is too slow".into(), ToString::to_string);
            tracing::error!(job = %self.id, rows = dropped, why, "too many results wait for the store, so the oldest are dropped");
        }
        self.status.send_modify(|status| {
            status.has_urgent |= unsaved.units().any(PendingWrite::is_urgent);
            status.has_any |= unsaved.units().next().is_some();
        });
        self.has_work.notify_one();
    }

    pub fn count(&self, count: fn(&PendingWrite) -> usize) -> usize {
        self.unsaved.lock().units().map(count).sum()
    }

    pub fn set_problem(&self, problem: Option<StoreError>) {
        let mut instance = self.context.status();
        let before = match problem.as_ref().filter(|error| error.is_transient()) {
            Some(error) => instance.store_problems.insert(self.id.clone(), error.to_string()),
            None => instance.store_problems.remove(&self.id),
        };
        if let Some(error) = problem.as_ref().filter(|error| error.is_transient() && before.is_none()) {
            tracing::error!(job = %self.id, %error, "results can't be stored; they are held, and notifications still go out");
        }
        self.status.send_modify(|status| status.problem = problem);
    }

    /// Has a transaction made even if there is nothing to store, so that an outage or a takeover is noticed.
    pub fn check_store(&self) {
        self.is_check_due.store(true, Relaxed);
        self.has_work.notify_one();
    }

    /// Ends once the job is fenced.
    pub async fn run(self: Arc<Self>, epoch: Epoch) {
        let mut limits = Limits::FIRST;
        loop {
            let deliveries = self.store_deliveries().await;
            let units = self.store_units(epoch, &mut limits).await;
            let has_more = self.update_status(units.clone().and(deliveries.clone()).err());
            match units {
                Err(StoreError::Fenced) => return,
                Ok(taken) if taken > 0 || deliveries.is_ok() => {
                    if !has_more {
                        self.has_work.notified().await;
                    }
                }
                _ => sleep(RETRY_IN).await,
            }
        }
    }

    /// Makes one transaction, and returns how many units it has stored.
    async fn store_units(&self, epoch: Epoch, limits: &mut Limits) -> Result<usize, StoreError> {
        let mut units = self.unsaved.lock().take(limits.units, limits.refused_units);
        let were_refused = units.first().is_some_and(|(_, unit)| unit.is_refused);
        if !self.is_check_due.swap(false, Relaxed) && units.is_empty() {
            return Ok(0);
        }
        let committed = timeout(limits.time, self.commit(epoch, &mut units)).await.unwrap_or(Err(StoreError::TimedOut));
        let Err(error) = committed else {
            let changes = units.iter().flat_map(|(_, unit)| &unit.changes);
            changes.for_each(|change| change.notification.is_stored.store(true, Relaxed));
            let size = if were_refused { &mut limits.refused_units } else { &mut limits.units };
            (*size, limits.time) = ((*size * 2).min(Limits::FIRST.units), Limits::FIRST.time);
            return Ok(units.len());
        };
        self.is_check_due.store(true, Relaxed);
        self.set_problem(Some(error.clone()));
        // If the store answers, it may be one of these units that it refuses. Halving finds which.
        let is_refusal = error.is_transient() && with_timeout(self.store().confirm(epoch)).await.is_ok();
        if is_refusal {
            limits.refused_units = (units.len() / 2).max(1);
            limits.units = if were_refused { limits.units } else { limits.refused_units };
            limits.time = limits.time.saturating_mul(if matches!(error, StoreError::TimedOut) { 2 } else { 1 });
        }
        self.edit(|unsaved| unsaved.put_back(units, is_refusal));
        Err(error)
    }

    /// Returns whether there is more to store.
    fn update_status(&self, problem: Option<StoreError>) -> bool {
        let (unsaved, deliveries) = (self.unsaved.lock(), self.settled.lock());
        if problem.is_some() || !unsaved.has_refused() {
            self.set_problem(problem);
        }
        let has_any = unsaved.units().next().is_some() || deliveries.iter().any(|(_, one)| one.is_stored.load(Relaxed));
        self.status.send_modify(|status| {
            (status.has_urgent, status.has_any) = (unsaved.units().any(PendingWrite::is_urgent), has_any)
        });
        has_any
    }

    fn store(&self) -> &Store {
        &self.context.options.store
    }

    async fn store_deliveries(&self) -> Result<(), StoreError> {
        let is_stored = |(_, one): &mut (Text, Arc<Notification>)| one.is_stored.load(Relaxed);
        let some: Vec<_> = self.settled.lock().extract_if(.., is_stored).take(SETTLED_AT_A_TIME).collect();
        let keys: Vec<_> = some.iter().map(|(receiver, one)| (receiver.clone(), one.key.clone())).collect();
        if keys.is_empty() {
            return Ok(());
        }
        with_timeout(self.store().settle(keys)).await.inspect_err(|_| self.settled.lock().extend(some))
    }

    async fn commit(&self, epoch: Epoch, units: &mut [(WriteKey, PendingWrite)]) -> Result<(), StoreError> {
        let (cluster, mut batch) = (self.id.cluster(), Batch::default());
        for (key, unit) in units {
            self.apply_windows(unit).await?;
            if let (WriteKey::Checkpoint(key), Some(state)) = (key, unit.state.clone()) {
                batch.checkpoints.push(Checkpoint { key: key.clone(), version: checkpoint::VERSION, state });
            }
            batch.trail.extend(unit.events.iter().cloned());
            unit.changes.iter().for_each(|change| self.add_change(change, &mut batch));
            for ((start_millis, client), bytes) in unit.window_rows.clone() {
                batch.windows.push((self.id.topic().into(), WindowRow { start_millis, client, bytes }));
            }
            batch.points.extend(unit.history.points.iter().cloned());
            for report in &unit.history.reports {
                let (subject, at) = (
                    Subject { group_id: Some(report.group_id.clone()), topic: report.topic.clone() },
                    report.observed_at,
                );
                let json = to_text(&LagJson::without_partitions(cluster, report));
                batch.trail.push(trail_entry(subject.id(cluster, "lag", at), at, TrailKind::Lag, &subject, json));
            }
        }
        self.store().commit(cluster, epoch, batch).await
    }

    fn add_change(&self, Change { notification, receivers, joins_trail, told }: &Change, batch: &mut Batch) {
        let Notification { key: id, alert, cluster, .. } = &**notification;
        let state = told.clone().map(|told| checkpoint::to_bytes(&OpenAlert { alert: alert.clone(), told }));
        let key = format!("{}{}", open_alert_prefix(&self.id), alert.id(cluster));
        batch.checkpoints.push(Checkpoint { key, version: checkpoint::VERSION, state: state.unwrap_or_default() });
        let json = notification.json(&self.context.options.page_url);
        for Destination { name: receiver, fingerprint } in receivers.iter().cloned() {
            batch.notifications.push(store::Notification {
                id: id.clone(),
                receiver,
                fingerprint,
                at: alert.at,
                json: json.clone(),
            });
        }
        batch
            .trail
            .extend(joins_trail.then(|| trail_entry(id.clone(), alert.at, TrailKind::Alert, &alert.subject, json)));
    }

    /// Works out the rows that a unit's changes to windows lead to, from those in the store and those that wait.
    async fn apply_windows(&self, unit: &mut PendingWrite) -> Result<(), StoreError> {
        while let Some(changes) = unit.windows.first() {
            let mut rows = BTreeMap::new();
            for starts in changes.needs() {
                let stored = self.store().windows(self.id.cluster(), self.id.topic(), starts.clone(), u32::MAX).await?;
                rows.extend(stored.into_iter().map(|row| ((row.start_millis, row.client), row.bytes)));
                let waiting = unit.window_rows.range((starts.start, Text::default())..(starts.end, Text::default()));
                rows.extend(waiting.map(|(key, bytes)| (key.clone(), bytes.clone())));
            }
            let rows = rows.into_iter().filter(|(_, bytes)| !bytes.is_empty());
            let rows = changes
                .apply(rows.map(|((start_millis, client), bytes)| WindowRow { start_millis, client, bytes }).collect());
            let rows = rows.map_err(|error| self.store().failure(&error))?;
            unit.window_rows.extend(rows.into_iter().map(|row| ((row.start_millis, row.client), row.bytes)));
            unit.windows.remove(0);
        }
        Ok(())
    }
}

impl Origin for Writer {
    /// A process may have been paused for any time, so the store is asked. Without its answer the page goes out.
    fn is_fenced(&self) -> BoxFuture<'_, bool> {
        Box::pin(async move {
            let can_ask = self.context.options.share.is_some() && self.status.borrow().problem.is_none();
            let Some(epoch) = self.epoch.get().filter(|_| can_ask) else { return false };
            matches!(timeout(FENCE_CHECK_TIME, self.store().confirm(*epoch)).await, Ok(Err(StoreError::Fenced)))
        })
    }

    fn settle(&self, receiver: &Text, notification: &Arc<Notification>) {
        let mut settled = self.settled.lock();
        settled.push((receiver.clone(), notification.clone()));
        self.status.send_if_modified(|status| !std::mem::replace(&mut status.has_any, true));
        self.has_work.notify_one();
    }
}
