//! A running job, and the way that its results take to the cache, the store and the outbox.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use kvouch_core::Timestamp;
use kvouch_core::alert::{Alert, AlertKind, AlertState};
use kvouch_store::{StoreError, with_timeout};
use tokio::sync::{OwnedMutexGuard, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use xxhash_rust::xxh3::xxh3_64;

use super::abandoned;
use super::cache::JobId;
use super::context::Context;
use super::firing_file::FiringFile;
use super::grants::Grants;
use super::job::{Job, Tick};
use super::open_alerts::{Change, OpenAlert, OpenAlerts, identity};
use super::restore::{Stored, load};
use super::snapshot::Snapshot;
use super::spool::Spool;
use super::threads::blocking;
use super::unsaved::{PendingWrite, WriteKey};
use super::writer::{Writer, WriterStatus};
use crate::Clock;
use crate::notify::{Destination, Notification, Origin};

/// How long a notification waits to be stored first. One that is sent unstored would be sent again after a crash.
pub(super) const COMMIT_WAIT: Duration = Duration::from_secs(2);

pub(super) struct JobState<J> {
    pub id: JobId,
    pub job: J,
    pub context: Arc<Context>,
    pub clock: Clock,
    pub open: OpenAlerts,
    pub writer: Arc<Writer>,
    pub origin: Arc<dyn Origin>,
    /// A hash of the last state under each key that the store has or will get.
    pub saved: HashMap<String, u64>,
    saved_at: Timestamp,
    spool: OwnedMutexGuard<Spool>,
    firing_file: FiringFile,
    /// What an earlier server has left in that file, which must stay there until the store has answered.
    inherited_firing: Vec<OpenAlert>,
    /// Dropping these sets ends their tasks.
    pub loading: JoinSet<Result<Stored, StoreError>>,
    pub writing: JoinSet<()>,
    abandoned: JoinSet<Vec<OpenAlert>>,
}

impl<J: Job> JobState<J> {
    /// The job begins empty, and its checkpoints are loaded in the background.
    pub async fn new(id: JobId, context: Arc<Context>, grants: watch::Receiver<Grants>) -> Self {
        let spool = Spool::lock(&context, &id).await;
        let (mut clock, mut loading) = (context.options.clock.clone(), JoinSet::new());
        let (now, writer) = (clock.now(), Arc::new(Writer::new(id.clone(), context.clone())));
        let firing_file = FiringFile::new(&context.options, &id);
        let (spooled, mut listed) = (spool.undelivered_keys(), blocking(|| firing_file.read()));
        // The spool's alerts may end before the store is back, and must not end again then.
        let in_spool: HashSet<_> = spool.earlier.iter().map(|one| identity(&one.notification.alert)).collect();
        listed.retain(|open| !in_spool.contains(&identity(&open.alert)));
        loading.spawn(load::<J>(id.clone(), context.clone(), grants, writer.clone(), spooled, listed.clone()));
        Self {
            job: J::new(&id, now),
            open: OpenAlerts::new(id.cluster().into()),
            origin: writer.clone(),
            saved: HashMap::default(),
            saved_at: now,
            spool,
            firing_file,
            inherited_firing: listed,
            writing: JoinSet::new(),
            abandoned: JoinSet::new(),
            id,
            context,
            clock,
            writer,
            loading,
        }
    }

    /// Returns the alerts that are to be adopted.
    pub fn restore(
        &mut self,
        Stored { epoch, checkpoints, is_renamed, is_lost, open_alerts, spooled_in_store, mut waiting }: Stored,
        settings: Option<&J::Settings>,
    ) -> Vec<Notification> {
        let (id, now) = (&self.id, self.clock.now());
        self.inherited_firing = Vec::new();
        let resend = self.context.may_store_be_stale();
        if is_lost {
            self.job.note_lost_store();
        }
        if resend || checkpoints.is_empty() {
            self.abandoned.spawn(abandoned::find::<J>(id.clone(), self.context.clone()));
        }
        let alerted =
            self.job.alerts(now).into_iter().filter(|one| J::KEEPS_NEWER_ALERTS && one.state == AlertState::Firing);
        let alerted: HashSet<String> = alerted.map(|alert| J::key_of(id, &alert.subject, Some(alert.kind))).collect();
        for one in checkpoints.into_iter().filter(|one| !alerted.contains(&one.key)) {
            match self.job.restore(&one.key, &one.state) {
                // The restored job finds again what it had found since it began without the store.
                Ok(()) => self.writer.edit(|unsaved| {
                    if let Some(unit) = unsaved.unit_mut(&one.key) {
                        *unit = PendingWrite {
                            changes: std::mem::take(&mut unit.changes),
                            order: unit.order,
                            ..PendingWrite::default()
                        };
                    }
                    0
                }),
                Err(error) => {
                    tracing::warn!(job = %id, key = one.key, %error, "a checkpoint could not be read, so its history starts over")
                }
            }
            self.saved.extend((!is_renamed).then(|| (one.key, xxh3_64(&one.state))));
        }
        open_alerts.into_iter().for_each(|open| self.open.restore_stored(open, resend));
        let spooled = self.open.restore_unstored(self.spool.take_inherited(&spooled_in_store));
        // The store may not have heard that a page was delivered. It must not go out again after its end has.
        let ends = spooled.iter().filter(|change| change.notification.alert.state != AlertState::Firing);
        let ends: HashMap<_, _> = ends.map(|end| (identity(&end.notification.alert), &end.receivers)).collect();
        let has_ended = |(receiver, one): &mut (Destination, Arc<Notification>)| {
            ends.get(&identity(&one.alert)).is_some_and(|owed| !owed.contains(receiver))
        };
        waiting.extract_if(.., has_ended).for_each(|(receiver, one)| self.origin.settle(&receiver.name, &one));
        self.spool.own.splice(..0, spooled.iter().cloned());
        self.open.restart();
        // The first tick stores every checkpoint. Otherwise a server that keeps crashing would never time a stall.
        self.saved_at = Timestamp::EPOCH;
        let active = self.job.alerts(now);
        if is_renamed {
            self.open.restore_as_closed(&active);
        }
        if let Some(report) = settings.and_then(|settings| self.job.placeholder(settings, now, None)) {
            let placeholder = Snapshot::new(report, self.context.poll_interval(), None);
            self.context.cache.publish(id, Arc::new(Snapshot { alerts: active.clone().into(), ..placeholder }));
        }
        self.context
            .outbox
            .push(&self.origin, waiting.into_iter().chain(spooled.iter().flat_map(Change::news)).collect());
        self.writer.set_problem(None);
        self.writing.spawn(self.writer.clone().run(*self.writer.epoch.get_or_init(|| epoch)));
        self.save(spooled, BTreeMap::new(), |_| false);
        self.open.unrecorded(active)
    }

    /// For a job that begins without the store. Sends what an earlier task has left of the alerts that never got there.
    /// The end of any other waits, since the store may hold its firing undelivered. So does the page about the store, which
    /// would end as soon as it is taken up.
    pub fn send_unstored_alerts(&mut self) {
        let is_firing = |change: &&Change| {
            let Alert { state, kind, .. } = change.notification.alert;
            change.joins_trail && state == AlertState::Firing && kind != AlertKind::StoreUnavailable
        };
        let unstored: HashSet<_> =
            self.spool.earlier.iter().filter(is_firing).map(|one| identity(&one.notification.alert)).collect();
        let changes =
            self.spool.earlier.extract_if(.., |one| unstored.contains(&identity(&one.notification.alert))).collect();
        let changes = self.open.restore_unstored(changes);
        self.spool.own.extend(changes.iter().cloned());
        // A fault that lasts is found again without the store, but a loss is not.
        let is_loss = |alert: &Alert| alert.kind.is_loss() && alert.state == AlertState::Firing;
        let losses = self
            .spool
            .undelivered
            .iter()
            .filter(|(_, one)| is_loss(&one.alert) && !unstored.contains(&identity(&one.alert)));
        self.context.outbox.push(&self.origin, losses.cloned().chain(changes.iter().flat_map(Change::news)).collect());
        self.save(changes, BTreeMap::new(), |_| false);
    }

    /// Learns from the outbox who has been told of alerts that have no record. If that fails, all are told again.
    pub async fn adopt(&mut self, unrecorded: Vec<Notification>) {
        if !unrecorded.is_empty() {
            let keys = unrecorded.iter().map(|one| one.key.clone()).collect();
            let sent = with_timeout(self.context.options.store.recipients(keys)).await.unwrap_or_default();
            let adopted = self.open.adopt(unrecorded, sent, &self.context.outbox);
            self.save(adopted, BTreeMap::new(), |_| false);
        }
    }

    /// Publishes, stores and sends what a tick has returned. Returns whether the next tick has work at once.
    pub async fn handle_tick(
        &mut self,
        Tick { report, taken, alerts: changed, events, due_keys, windows, has_more, is_complete, is_cut_off }: Tick<
            J::Report,
        >,
    ) -> bool {
        let (now, poll_interval) = (self.clock.now(), self.context.poll_interval());
        // Alerts that a tick adds to those that it has changed must bear the same time, to be sent together.
        let at = changed.first().map_or(now, |alert| alert.at);
        let alerts: Arc<[Alert]> = blocking(|| self.job.alerts(at).into());
        let snapshot = report.map(|report| Snapshot {
            alerts: alerts.clone(),
            is_complete,
            detection_time: self.job.detection_time(None),
            ..Snapshot::new(report, poll_interval, Some(taken))
        });
        // A report that counts windows is shown once the store has them. Any other is shown at once.
        let (mut held_back, mut units) = (None, BTreeMap::<String, PendingWrite>::new());
        match snapshot {
            Some(snapshot) if windows.is_none() => blocking(|| self.publish(snapshot)),
            snapshot => held_back = snapshot,
        }
        units.extend(due_keys.into_iter().map(|key| (key, PendingWrite::default())));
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
        if let Some(Ok(mut abandoned)) = self.abandoned.try_join_next() {
            abandoned.retain(|open| self.job.watches(&open.alert.subject));
            self.open.restore_abandoned(abandoned);
        }
        self.open.note_tick(is_complete, poll_interval, |subject| self.job.detection_time(Some(subject)));
        let changes = blocking(|| self.open.update(changed, &alerts, &self.context.outbox, at));
        self.writer.check_store();
        let is_stored = self.announce(changes, units, |key| cycle(key, since) != cycle(key, now)).await;
        self.context.outbox.set_active(&self.origin, self.id.cluster().into(), self.open.without_closed(alerts));
        self.hand_on_stranded().await;
        held_back.into_iter().for_each(|snapshot| self.publish(Snapshot { is_stored, ..snapshot }));
        // Another instance may have the receivers that this one's config lacks.
        let is_mute = self.context.outbox.receivers().is_empty() && self.context.status().configs_differ;
        self.note_impaired(is_cut_off || is_mute || self.context.outbox.is_failing(&self.origin));
        has_more
    }

    fn note_impaired(&self, is_impaired: bool) {
        let impaired = &mut self.context.status().impaired;
        match is_impaired {
            true => drop(impaired.entry(self.id.clone()).or_insert_with(Instant::now)),
            false => drop(impaired.remove(&self.id)),
        }
    }

    fn publish(&mut self, snapshot: Snapshot<J::Report>) {
        let snapshot = Arc::new(snapshot);
        self.context.cache.publish(&self.id, snapshot.clone());
        let history = self.job.history(&snapshot.report, snapshot.poll_interval);
        self.writer.edit(|unsaved| unsaved.add_history(history));
    }

    /// Gives the store a moment to take changes of alerts, and then sends them either way. Returns whether it took them.
    pub async fn announce(
        &mut self,
        changes: Vec<Change>,
        units: BTreeMap<String, PendingWrite>,
        is_due: impl Fn(&str) -> bool,
    ) -> bool {
        let mut news = changes.clone();
        for change in changes.iter().filter(|change| change.joins_trail) {
            log(self.id.cluster(), &change.notification.alert);
        }
        let has_urgent = !changes.is_empty() || !units.is_empty();
        blocking(|| self.save(changes, units, is_due));
        let status = match has_urgent {
            true => self.wait_for_writer(COMMIT_WAIT, |status| !status.has_urgent || status.problem.is_some()).await,
            false => self.writer.status.borrow().clone(),
        };
        self.spool.forget_stored();
        if status.is_fenced() {
            // The next holder finds what fires now, but it can't end a page that it never knew of.
            news.retain(|end| end.notification.alert.state != AlertState::Firing && self.spool.has_firing_of(end));
        }
        self.context.outbox.push(&self.origin, news.iter().flat_map(Change::news).collect());
        if !news.is_empty() {
            let firing = Vec::from_iter(self.open.told_firing().chain(&self.inherited_firing));
            blocking(|| self.firing_file.write(&firing));
        }
        self.spool.own.extend(news);
        self.update_spool(!status.has_urgent && status.problem.is_none(), self.context.outbox.is_failing(&self.origin));
        !status.has_urgent
    }

    pub fn update_spool(&mut self, all_is_stored: bool, keeps_queue: bool) {
        match all_is_stored {
            true => self.spool.own = Vec::new(),
            false => self.spool.forget_stored(),
        }
        blocking(|| self.spool.save(&self.context.outbox, &self.origin, keeps_queue));
    }

    /// Hands the writer these changes with their checkpoints, and every other checkpoint that is new, due or gone.
    pub fn save(
        &mut self,
        changes: Vec<Change>,
        mut units: BTreeMap<String, PendingWrite>,
        is_due: impl Fn(&str) -> bool,
    ) {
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
            .edit(|unsaved| units.into_iter().map(|(key, unit)| unsaved.add(WriteKey::Checkpoint(key), unit)).sum());
    }

    pub async fn wait_for_writer(&self, longest: Duration, is_done: impl Fn(&WriterStatus) -> bool) -> WriterStatus {
        timeout(longest, self.writer.status.subscribe().wait_for(|status| is_done(status) || status.is_fenced()))
            .await
            .ok();
        self.writer.status.borrow().clone()
    }
}

/// This also runs after a panic, so that the job's next task does not find its notifications queued twice.
impl<J> Drop for JobState<J> {
    fn drop(&mut self) {
        self.context.outbox.withdraw(&self.origin);
        let mut status = self.context.status();
        status.store_problems.remove(&self.id);
        status.impaired.remove(&self.id);
    }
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
