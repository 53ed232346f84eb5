//! Runs one job: restores it, ticks it, hands its results to the store and the outbox, and ends it.

use std::any::Any;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures_util::FutureExt;
use kvouch_core::alert::Alert;
use kvouch_core::{Timestamp, checkpoint};
use kvouch_store::StoreError;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use xxhash_rust::xxh3::xxh3_64;

use super::cache::JobId;
use super::context::Context;
use super::grants::Grants;
use super::job::{Job, Tick};
use super::open_alerts::{Change, OpenAlerts};
use super::restore::{Stored, load};
use super::snapshot::Snapshot;
use super::unsaved::{Unit, UnitKey};
use super::writer::{Writer, WriterStatus};
use crate::Clock;
use crate::notify::Origin;

/// How long a job waits for its checkpoints before it begins without them.
const RESTORE_WAIT: Duration = Duration::from_secs(10);
/// How long a notification waits to be stored first. One that is sent unstored would be sent again after a crash.
const COMMIT_WAIT: Duration = Duration::from_secs(2);
/// How long a job that stops gives its receivers, and then each transaction of its last results.
const DELIVERY_WAIT: Duration = Duration::from_secs(3);
const LAST_COMMIT_WAIT: Duration = Duration::from_secs(10);
/// An audit pauses once the changes to its windows from so many rounds wait for the store.
const MOST_UNSAVED_ROUNDS: usize = 50_000;

/// What the supervisor wants of a job.
#[derive(Clone)]
pub(super) enum Order {
    Run {
        settings: Arc<dyn Any + Send + Sync>,
        fingerprint: String,
    },
    /// The job has left the config: close its alerts and, if it `forgets`, delete its checkpoints.
    Retire {
        forgets: bool,
    },
    /// Store all, so that the next start or another instance carries on.
    Stop,
}

pub(super) struct TaskLinks {
    pub id: JobId,
    pub context: Arc<Context>,
    pub orders: watch::Receiver<Order>,
    pub grants: watch::Receiver<Grants>,
}

pub(super) struct JobTask<J> {
    id: JobId,
    job: J,
    context: Arc<Context>,
    clock: Clock,
    open: OpenAlerts,
    writer: Arc<Writer>,
    origin: Arc<dyn Origin>,
    /// A hash of the last state under each key that the store has or will get.
    saved: HashMap<String, u64>,
    saved_at: Timestamp,
    /// Dropping these sets ends the loading and the writing.
    loading: JoinSet<Result<Stored, StoreError>>,
    writing: JoinSet<()>,
}

impl<J: Job> JobTask<J> {
    /// Fails if the job was fenced, or its last results were not stored.
    pub async fn run(TaskLinks { id, context, mut orders, grants }: TaskLinks) -> Result<(), StoreError> {
        let (mut clock, mut loading) = (context.options.clock.clone(), JoinSet::new());
        let (now, writer) = (clock.now(), Arc::new(Writer::new(id.clone(), context.clone())));
        loading.spawn(load::<J>(id.clone(), context.options.store.clone(), grants, writer.clone()));
        let mut task = Self {
            job: J::new(&id, now),
            open: OpenAlerts::new(id.cluster().into()),
            origin: writer.clone(),
            saved: HashMap::default(),
            saved_at: now,
            writing: JoinSet::new(),
            id,
            context,
            clock,
            writer,
            loading,
        };
        let outcome = task.follow(&mut orders).await;
        let is_ending = orders.has_changed().is_err();
        task.finish(outcome, is_ending).await
    }

    async fn follow(&mut self, orders: &mut watch::Receiver<Order>) -> Result<(), StoreError> {
        let mut status = self.writer.status.subscribe();
        let (mut last_tick, mut has_more) = (None::<Instant>, false);
        let restore_by = Instant::now() + RESTORE_WAIT;
        loop {
            let order = orders.borrow_and_update().clone();
            let is_restored = self.loading.is_empty();
            let is_due = match &order {
                Order::Stop => return Ok(()),
                Order::Retire { .. } => is_restored || self.open.firing().next().is_some(),
                Order::Run { .. } => self.writer.count(|unit| unit.windows.len()) < MOST_UNSAVED_ROUNDS,
            };
            let due_at = match last_tick {
                _ if !is_due => Instant::now() + self.context.poll_interval(),
                Some(began) => began + if has_more { Duration::ZERO } else { self.context.poll_interval() },
                None if is_restored || status.borrow().problem.is_some() => Instant::now(),
                None => restore_by,
            };
            let is_undecided = !is_restored && due_at == restore_by;
            tokio::select! {
                biased;
                changed = orders.changed() => {
                    changed.map_err(|_| StoreError::Fenced)?;
                    last_tick = last_tick.filter(|_| !interrupts(&order, &orders.borrow()));
                    continue;
                }
                Some(stored) = self.loading.join_next() => {
                    let stored = stored.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
                    blocking(|| self.restore(stored, &order));
                    last_tick = None;
                    continue;
                }
                () = status.wait_for(|status| status.is_fenced() || (is_undecided && status.problem.is_some())).map(drop) => {}
                () = sleep_until(due_at) => {}
            }
            if status.borrow().is_fenced() {
                return Err(StoreError::Fenced);
            } else if !is_due {
                continue;
            }
            last_tick = Some(Instant::now());
            match &order {
                Order::Run { settings, .. } => {
                    let settings = settings.downcast_ref().expect("a job is given settings of its own type");
                    let tick = tokio::select! {
                        biased;
                        () = orders.wait_for(|new| interrupts(&order, new)).map(drop) => None,
                        tick = off_async_threads(self.job.tick(settings, &self.context, &mut self.clock)) => Some(tick),
                    };
                    match tick {
                        Some(tick) => has_more = self.take(tick).await,
                        None => last_tick = None,
                    }
                }
                Order::Retire { forgets } if self.retire(*forgets).await => return Ok(()),
                Order::Retire { .. } | Order::Stop => {}
            }
        }
    }

    fn restore(&mut self, Stored { epoch, checkpoints, open_alerts, waiting }: Stored, order: &Order) {
        let (id, now) = (&self.id, self.clock.now());
        let alerted = self.open.firing().filter(|_| J::KEEPS_NEWER_ALERTS);
        let alerted: HashSet<String> = alerted.map(|alert| J::key_of(id, &alert.subject, Some(alert.kind))).collect();
        for one in checkpoints.into_iter().filter(|one| !alerted.contains(&one.key)) {
            match self.job.restore(&one.key, &one.state) {
                // The restored job finds again what it had found since it began without the store.
                Ok(()) => self.writer.edit(|unsaved| {
                    if let Some(unit) = unsaved.unit_mut(&one.key) {
                        *unit =
                            Unit { changes: std::mem::take(&mut unit.changes), order: unit.order, ..Unit::default() };
                    }
                    0
                }),
                Err(error) => {
                    tracing::warn!(job = %id, key = one.key, %error, "a checkpoint could not be read, so its history starts over")
                }
            }
            self.saved.insert(one.key, xxh3_64(&one.state));
        }
        open_alerts.iter().filter_map(|one| checkpoint::read(&one.state).ok()).for_each(|open| self.open.restore(open));
        let active = self.job.alerts(now);
        if let Order::Run { settings, .. } = order
            && let Some(report) = settings.downcast_ref().and_then(|settings| self.job.placeholder(settings, now, None))
        {
            let placeholder = Snapshot::new(report, self.context.poll_interval(), None);
            self.context.cache.publish(id, Arc::new(Snapshot { alerts: active.clone().into(), ..placeholder }));
        }
        let adopted = self.open.adopt(active, &self.context.outbox);
        self.save(adopted, BTreeMap::new(), |_| false);
        self.context.outbox.push(&self.origin, waiting);
        self.writer.set_problem(None);
        self.writing.spawn(self.writer.clone().run(*self.writer.epoch.get_or_init(|| epoch)));
    }

    /// Publishes, stores and sends what a tick has returned. Returns whether the next tick has work at once.
    async fn take(
        &mut self,
        Tick { report, taken, alerts: changed, events, windows, has_more }: Tick<J::Report>,
    ) -> bool {
        let (now, poll_interval) = (self.clock.now(), self.context.poll_interval());
        // Alerts that a tick adds to those that it has changed must bear the same time, to be sent together.
        let at = changed.first().map_or(now, |alert| alert.at);
        let alerts: Arc<[Alert]> = blocking(|| self.job.alerts(at).into());
        let snapshot = report
            .map(|report| Snapshot { alerts: alerts.clone(), ..Snapshot::new(report, poll_interval, Some(taken)) });
        // A report that counts windows is shown once the store has them. Any other is shown at once.
        let (mut held_back, mut units) = (None, BTreeMap::<String, Unit>::new());
        match snapshot {
            Some(snapshot) if windows.is_none() => blocking(|| self.publish(snapshot)),
            snapshot => held_back = snapshot,
        }
        for (subject, event) in events {
            units.entry(J::key_of(&self.id, &subject, None)).or_default().events.push(event);
        }
        windows
            .into_iter()
            .for_each(|one| units.entry(J::key_of(&self.id, &Default::default(), None)).or_default().windows.push(one));
        let (since, every) =
            (std::mem::replace(&mut self.saved_at, now), J::CHECKPOINT_EVERY.as_millis().max(1) as u64);
        // Each key has its own moment in the cycle, so that no tick serializes all of a large job's state.
        let cycle =
            move |key: &str, at: Timestamp| (at.millis().unsigned_abs() + xxh3_64(key.as_bytes()) % every) / every;
        let changes = blocking(|| self.open.update(changed, &alerts, &self.context.outbox, at));
        self.writer.check_store();
        let is_stored = self.announce(changes, units, |key| cycle(key, since) != cycle(key, now)).await;
        self.context.outbox.set_active(&self.origin, self.id.cluster().into(), alerts);
        held_back.into_iter().for_each(|snapshot| self.publish(Snapshot { is_stored, ..snapshot }));
        has_more
    }

    fn publish(&mut self, snapshot: Snapshot<J::Report>) {
        let snapshot = Arc::new(snapshot);
        self.context.cache.publish(&self.id, snapshot.clone());
        let history = self.job.history(&snapshot.report, snapshot.poll_interval);
        self.writer.edit(|unsaved| unsaved.add_history(history));
    }

    /// Gives the store a moment to take changes of alerts, and then sends them either way. Returns whether it took them.
    async fn announce(
        &mut self,
        changes: Vec<Change>,
        units: BTreeMap<String, Unit>,
        is_due: impl Fn(&str) -> bool,
    ) -> bool {
        let mut news = Vec::new();
        for Change { notification, receivers, joins_trail, .. } in &changes {
            news.extend(receivers.iter().map(|receiver| (receiver.clone(), notification.clone())));
            joins_trail.then(|| log(self.id.cluster(), &notification.alert));
        }
        let has_urgent = !changes.is_empty() || !units.is_empty();
        blocking(|| self.save(changes, units, is_due));
        let status = match has_urgent {
            true => self.wait_for_writer(COMMIT_WAIT, |status| !status.has_urgent || status.problem.is_some()).await,
            false => self.writer.status.borrow().clone(),
        };
        if status.is_fenced() {
            let unsent: HashSet<_> = news.iter().map(|(_, one)| (&one.alert.subject, one.alert.since)).collect();
            self.open.retain(|alert| !unsent.contains(&(&alert.subject, alert.since)));
        } else {
            self.context.outbox.push(&self.origin, news);
        }
        !status.has_urgent
    }

    /// Hands the writer these changes with their checkpoints, and every other checkpoint that is new, due or gone.
    fn save(&mut self, changes: Vec<Change>, mut units: BTreeMap<String, Unit>, is_due: impl Fn(&str) -> bool) {
        for change in changes {
            let alert = &change.notification.alert;
            units.entry(J::key_of(&self.id, &alert.subject, Some(alert.kind))).or_default().changes.push(change);
        }
        let live: HashSet<String> = self.job.checkpoint_keys(&self.id).into_iter().collect();
        let due = live.iter().filter(|key| is_due(key) || !self.saved.contains_key(*key));
        for key in due.chain(self.saved.keys().filter(|key| !live.contains(*key))) {
            units.entry(key.clone()).or_default();
        }
        units.retain(|key, unit| {
            let state = self.job.checkpoint(key);
            let hash = state.as_deref().map(xxh3_64);
            let before = match hash {
                Some(hash) => self.saved.insert(key.clone(), hash),
                None => self.saved.remove(key),
            };
            unit.state = (before != hash).then(|| state.unwrap_or_default());
            unit.state.is_some() || unit.is_urgent()
        });
        self.writer
            .edit(|unsaved| units.into_iter().map(|(key, unit)| unsaved.add(UnitKey::Checkpoint(key), unit)).sum());
    }

    /// Closes the alerts of a job that has left the config. Returns true once nothing is left to send or to store.
    async fn retire(&mut self, forgets: bool) -> bool {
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
                let unit = Unit { state: Some(Vec::new()), changes: std::mem::take(&mut changes), ..Unit::default() };
                (UnitKey::Checkpoint(key), unit)
            };
            self.writer.edit(|unsaved| keys.map(deletion).map(|(key, unit)| unsaved.add(key, unit)).sum());
            self.job = J::new(&self.id, self.clock.now());
        }
        !self.wait_for_writer(COMMIT_WAIT, |status| !status.has_any).await.has_any
    }

    /// `is_ending` is set where the whole server stops, and not only this job.
    async fn finish(mut self, outcome: Result<(), StoreError>, is_ending: bool) -> Result<(), StoreError> {
        let outcome = match outcome {
            Ok(()) => self.store_all().await,
            failed => failed,
        };
        if outcome.is_err() && !is_ending && self.context.options.share.is_some() {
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
        Err(status.problem.unwrap_or(StoreError::Silent))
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
            if snapshot.taken() > Some(since) {
                let ended = self.open.close_strays(&[], &snapshot.alerts(), &self.context.outbox, self.clock.now());
                let news = ended
                    .iter()
                    .flat_map(|one| one.receivers.iter().map(|name| (name.clone(), one.notification.clone())));
                self.context.outbox.push(&self.origin, news.collect());
            }
        }
    }

    async fn wait_for_writer(&self, longest: Duration, is_done: impl Fn(&WriterStatus) -> bool) -> WriterStatus {
        timeout(longest, self.writer.status.subscribe().wait_for(|status| is_done(status) || status.is_fenced()))
            .await
            .ok();
        self.writer.status.borrow().clone()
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

/// This also runs after a panic, so that the job's next task does not find its notifications queued twice.
impl<J> Drop for JobTask<J> {
    fn drop(&mut self) {
        self.context.outbox.withdraw(&self.origin, |_| true);
        self.context.status().store_problems.remove(&self.id);
    }
}

/// Whether a tick that was begun under the `old` order is of no use under the `new`.
fn interrupts(old: &Order, new: &Order) -> bool {
    !matches!((old, new), (Order::Run { fingerprint: old, .. }, Order::Run { fingerprint: new, .. }) if old == new)
}

fn log(cluster: &str, alert: &Alert) {
    tracing::info!(
        cluster,
        alert = alert.kind.name(),
        severity = alert.details.severity.name(),
        group = alert.subject.group_id.as_deref(),
        topic = alert.subject.topic.as_deref(),
        reason = alert.details.reason,
        "{}",
        alert.state.name()
    );
}

/// Hands this thread's other tasks to another thread first. A runtime with one thread, as in a simulation, has none.
fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::CurrentThread => work(),
        _ => tokio::task::block_in_place(work),
    }
}

/// Any step of a tick may compute for seconds, and must hold up neither other jobs nor requests.
async fn off_async_threads<T>(tick: impl Future<Output = T>) -> T {
    let mut tick = pin!(tick);
    poll_fn(|context| blocking(|| tick.as_mut().poll(context))).await
}
