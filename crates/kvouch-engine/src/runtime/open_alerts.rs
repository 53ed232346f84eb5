//! Which receivers have been told of each of a job's firing alerts.
//!
//! After each tick this is compared with the alerts that the job has. So whatever changes (receivers, the config, a
//! restart without the store), each receiver hears of what is firing, and of the end of all that it has heard of.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use kvouch_core::alert::{Alert, AlertKind, AlertState, EVENT_HOLD_SECONDS, Resolution, Severity, Subject};
use kvouch_core::{Text, Timestamp};
use serde::{Deserialize, Serialize};

use crate::notify::{Destination, Kind, Notification, Outbox, Receiver};

/// An orphan is an open alert that the job does not know. It ends once the job has had its time to see the fault again, and this many ticks more.
const TICKS_TO_END_AN_ORPHAN: u32 = 8;
/// A job that comes back first has the time to resolve the alerts that were put right meanwhile.
const TICKS_TO_REOPEN: u32 = 3;
const HISTORY_LOST: &str =
    "kvouch has lost this alert's history, and sees no such fault now: how it ended is not known";

/// An alert, and the receivers that have been told that it fires. It is stored as a checkpoint of its own.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OpenAlert {
    /// Resolved where the runtime has closed an alert that the job's checkpoint still holds as firing.
    pub alert: Alert,
    pub told: Vec<Destination>,
}

/// A change to an open alert: what to send, and what to store.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Change {
    pub notification: Arc<Notification>,
    pub receivers: Vec<Destination>,
    /// False where only the receivers have changed.
    pub joins_trail: bool,
    /// All who have been told by now. None once the alert is forgotten.
    pub told: Option<Vec<Destination>>,
}

impl Change {
    /// The changes that would have queued these notifications, oldest first.
    pub fn from_queue(queued: impl Iterator<Item = (Destination, Arc<Notification>)>) -> Vec<Self> {
        let mut changes = BTreeMap::new();
        for (receiver, notification) in queued {
            let order = (notification.alert.at, is_firing(&notification.alert), notification.key.clone());
            let change = changes.entry(order).or_insert(Self {
                notification,
                receivers: Vec::new(),
                joins_trail: true,
                told: None,
            });
            change.receivers.push(receiver);
            change.told = is_firing(&change.notification.alert).then(|| change.receivers.clone());
        }
        changes.into_values().collect()
    }

    pub fn news(&self) -> impl Iterator<Item = (Destination, Arc<Notification>)> {
        self.receivers.iter().map(|receiver| (receiver.clone(), self.notification.clone()))
    }

    pub fn is_about_same_alert(&self, other: &Self) -> bool {
        identity(&self.notification.alert) == identity(&other.notification.alert)
    }
}

pub(super) type Identity = (Subject, AlertKind, Timestamp);

pub(super) fn identity(alert: &Alert) -> Identity {
    (alert.subject.clone(), alert.kind, alert.since)
}

fn fault(alert: &Alert) -> (&Subject, AlertKind) {
    (&alert.subject, alert.kind)
}

fn is_firing(alert: &Alert) -> bool {
    alert.state == AlertState::Firing
}

#[derive(Default)]
pub(super) struct OpenAlerts {
    cluster: Text,
    open: HashMap<Identity, OpenAlert>,
    /// The orphans for which the job has fired an alert of its own.
    twinned: HashSet<Identity>,
    /// The restored alerts whose end the receivers may have heard, from a server that could not store it.
    to_resend: HashSet<Identity>,
    /// How many ticks in a row have seen all that the job watches.
    complete_ticks: u32,
    /// The subjects for which those are too few for the lack of an alert to mean that there is no fault.
    unsure: HashSet<Subject>,
    /// The ticks since the job was restored or closed.
    ticks: u32,
}

impl OpenAlerts {
    pub fn new(cluster: Text) -> Self {
        Self { cluster, ..Self::default() }
    }

    pub fn firing(&self) -> impl Iterator<Item = &Alert> {
        self.open.values().map(|open| &open.alert).filter(|alert| is_firing(alert))
    }

    pub fn told_firing(&self) -> impl Iterator<Item = &OpenAlert> {
        self.open.values().filter(|open| is_firing(&open.alert) && !open.told.is_empty())
    }

    /// Leaves out the alerts that were closed, and have not been opened again yet.
    pub fn without_closed(&self, active: Arc<[Alert]>) -> Arc<[Alert]> {
        let is_open = |alert: &&Alert| self.open.get(&identity(alert)).is_none_or(|open| is_firing(&open.alert));
        if self.ticks < TICKS_TO_REOPEN { active.iter().filter(is_open).cloned().collect() } else { active }
    }

    /// With `resend`, the alert is sent again if it goes on firing. An event can't have ended and come back.
    pub fn restore_stored(&mut self, open: OpenAlert, resend: bool) {
        self.to_resend.extend((resend && !open.alert.kind.is_event()).then(|| identity(&open.alert)));
        self.restore(open);
    }

    /// Takes up alerts that only a receiver knows. Each is an orphan, and so ends unless the job finds its fault.
    pub fn restore_abandoned(&mut self, mut abandoned: Vec<OpenAlert>) {
        let known: HashSet<_> = self.firing().map(fault).collect();
        abandoned.retain(|open| !known.contains(&fault(&open.alert)));
        abandoned.into_iter().for_each(|open| self.restore(open));
    }

    /// For the alerts of a cluster's former name. They end under that name, and fire under this one if they last.
    pub fn restore_as_closed(&mut self, active: &[Alert]) {
        for alert in active.iter().filter(|alert| is_firing(alert)) {
            let alert = Alert { state: AlertState::Resolved(Resolution::Vanished), ..alert.clone() };
            self.restore(OpenAlert { alert, told: Vec::new() });
        }
    }

    fn restore(&mut self, open: OpenAlert) {
        self.open.entry(identity(&open.alert)).or_insert(open);
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Takes up the changes that an earlier task could not store, and returns them to be sent and stored. An end's
    /// record stays, so that the alert fires again if the job's older checkpoint holds it and the fault is there.
    pub fn restore_unstored(&mut self, mut changes: Vec<Change>) -> Vec<Change> {
        changes.retain(|change| change.joins_trail || is_firing(&change.notification.alert));
        for Change { notification, told, .. } in &mut changes {
            let open = OpenAlert { alert: notification.alert.clone(), told: told.get_or_insert_default().clone() };
            self.to_resend.remove(&identity(&open.alert));
            self.open.insert(identity(&open.alert), open);
        }
        changes
    }

    /// Leaves to the job's new holder the alerts that fire there. If we have ended one, the holder does not know that,
    /// so the receivers are told again that it fires.
    pub fn hand_over(&mut self, active: &[Alert], outbox: &Outbox) -> Vec<Change> {
        let (receivers, mut changes) = (outbox.receivers(), Vec::new());
        for alert in active.iter().filter(|alert| is_firing(alert)) {
            let Some(open) = self.open.get(&identity(alert)) else { continue };
            if !is_firing(&open.alert) {
                let Some(change) = self.fire(alert.clone(), &receivers) else { continue };
                changes.push(change);
            }
            self.open.remove(&identity(alert));
        }
        changes
    }

    /// Ends the alerts for whose fault the job's new holder has fired its own. Only this instance knows of them, and it
    /// may be replaced before the fault is over.
    pub fn close_duplicates(&mut self, active: &[Alert], outbox: &Outbox, now: Timestamp) -> Vec<Change> {
        let twins: HashMap<_, _> =
            active.iter().filter(|alert| is_firing(alert)).map(|one| (fault(one), one)).collect();
        let is_duplicate =
            |_: &Identity, open: &mut OpenAlert| is_firing(&open.alert) && twins.contains_key(&fault(&open.alert));
        let (duplicates, receivers) = (Vec::from_iter(self.open.extract_if(is_duplicate)), outbox.receivers());
        let close = |(_, OpenAlert { alert, mut told })| {
            // To Alertmanager the two are one alert.
            told.retain(|to| to.among(&receivers).is_none_or(|one| one.kind != Kind::Alertmanager));
            let why = format!(
                "another instance has taken over, and this goes on as alert {}",
                twins[&fault(&alert)].id(&self.cluster)
            );
            self.vanish(alert.clone(), told, now, &why, outbox)
        };
        duplicates.into_iter().map(close).collect()
    }

    /// The restored alerts that fire and have no record, since version 0.1.0 has stored them.
    pub fn unrecorded(&self, restored: Vec<Alert>) -> Vec<Notification> {
        let is_unrecorded = |alert: &Alert| is_firing(alert) && !self.open.contains_key(&identity(alert));
        restored.into_iter().filter(is_unrecorded).map(|alert| Notification::new(self.cluster.clone(), alert)).collect()
    }

    /// Makes the records of those alerts. `sent` has the key and the receiver of each that the outbox knows.
    pub fn adopt(&mut self, alerts: Vec<Notification>, sent: Vec<(String, Text, u64)>, outbox: &Outbox) -> Vec<Change> {
        let (receivers, sent) =
            (outbox.receivers(), HashSet::from_iter(sent.into_iter().map(|(key, name, _)| (key, name))));
        let adopt = |Notification { key, alert, .. }| {
            let told = receivers.iter().filter(|one| sent.contains(&(key.clone(), one.name.clone())));
            let told: Vec<_> = told.map(|one| one.destination()).collect();
            self.restore(OpenAlert { alert: Alert::clone(&alert), told: told.clone() });
            Change { told: Some(told), ..self.silent(alert) }
        };
        alerts.into_iter().map(adopt).collect()
    }

    /// Takes the alerts that have just `changed`, and all that are `active`. The most urgent news is returned first.
    pub fn update(&mut self, changed: Vec<Alert>, active: &[Alert], outbox: &Outbox, now: Timestamp) -> Vec<Change> {
        let (fired, resolved): (Vec<_>, Vec<_>) = changed.into_iter().partition(is_firing);
        let (receivers, firing) = (outbox.receivers(), active.iter().filter(|alert| is_firing(alert)).cloned());
        // The job can't find a loss again that it has forgotten with its store, so a new receiver is told from here.
        let is_recent_loss =
            |alert: &&Alert| alert.kind.is_loss() && now.seconds_since(alert.since) < EVENT_HOLD_SECONDS;
        let known: HashSet<_> = active.iter().chain(&resolved).filter(is_recent_loss).map(identity).collect();
        let losses =
            Vec::from_iter(self.firing().filter(is_recent_loss).filter(|one| !known.contains(&identity(one))).cloned());
        let mut changes: Vec<_> =
            fired.into_iter().chain(firing).chain(losses).filter_map(|alert| self.fire(alert, &receivers)).collect();
        changes.sort_by_key(|change| change.notification.alert.details.severity != Severity::Page);
        let mut ended = Vec::new();
        for alert in resolved.iter().cloned() {
            ended.push(match self.open.remove(&identity(&alert)) {
                Some(open) if !is_firing(&open.alert) => self.silent(alert),
                open => self.end(alert, open.map(|open| open.told), outbox),
            });
        }
        ended.extend(self.close_orphans(&resolved, active, outbox, now));
        // Alertmanager would take the end of one alert for the end of a later one about the same thing.
        let begun: HashSet<_> = changes.iter().map(|change| fault(&change.notification.alert)).collect();
        let (first, last): (Vec<_>, Vec<_>) =
            ended.into_iter().partition(|one| begun.contains(&fault(&one.notification.alert)));
        first.into_iter().chain(changes).chain(last).collect()
    }

    /// Counts a tick towards the time after which orphans end. `is_complete` says that it saw all that the job watches.
    pub fn note_tick(
        &mut self,
        is_complete: bool,
        poll_interval: Duration,
        detection_time: impl Fn(&Subject) -> Duration,
    ) {
        self.ticks = self.ticks.saturating_add(1);
        self.complete_ticks = if is_complete { self.complete_ticks.saturating_add(1) } else { 0 };
        let watched = self.complete_ticks.checked_sub(TICKS_TO_END_AN_ORPHAN).map(|ticks| poll_interval * ticks);
        let is_unsure = |subject: &&Subject| watched < Some(detection_time(subject));
        self.unsure = self.open.keys().map(|(subject, ..)| subject).filter(is_unsure).cloned().collect();
    }

    /// Counts ticks from the start again, since the job's state has been replaced or has stood still.
    pub fn restart(&mut self) {
        (self.ticks, self.complete_ticks) = (0, 0);
    }

    /// Ends the open alerts that the job does not know, as after a start without its checkpoints. Such an orphan ends
    /// with the job's own alert about the same fault or, if there is none, once the job has long seen no such fault.
    pub fn close_orphans(
        &mut self,
        resolved: &[Alert],
        active: &[Alert],
        outbox: &Outbox,
        now: Timestamp,
    ) -> Vec<Change> {
        let lasting: HashMap<_, &Alert> = active.iter().map(|alert| (fault(alert), alert)).collect();
        let (twinned, unsure) = (&mut self.twinned, &self.unsure);
        let is_over = |identity: &Identity, open: &mut OpenAlert| match lasting.get(&fault(&open.alert)) {
            Some(twin) => {
                twinned.extend((is_firing(twin) && twin.since != open.alert.since).then(|| identity.clone()));
                false
            }
            None => {
                // An event is seen only once, so the job can't find it again.
                let is_recent_event =
                    open.alert.kind.is_event() && now.seconds_since(open.alert.since) < EVENT_HOLD_SECONDS;
                twinned.remove(identity)
                    || !(is_recent_event || unsure.contains(&open.alert.subject))
                    || !is_firing(&open.alert)
                    || open.alert.kind == AlertKind::StoreUnavailable
            }
        };
        let orphans: Vec<_> = self.open.extract_if(is_over).collect();
        let endings: HashMap<_, _> =
            resolved.iter().filter(|_| !orphans.is_empty()).map(|alert| (fault(alert), alert)).collect();
        let close = |(_, OpenAlert { alert, told })| match endings.get(&fault(&alert)).map(|twin| Alert::clone(twin)) {
            _ if !is_firing(&alert) => self.silent(alert),
            Some(twin) => {
                let alert = with_ending(alert, twin.state, now, &twin.details.reason);
                self.end(alert, Some(told), outbox)
            }
            None if alert.kind == AlertKind::StoreUnavailable => {
                let alert =
                    with_ending(alert, AlertState::Resolved(Resolution::Recovered), now, "results are stored again");
                self.end(alert, Some(told), outbox)
            }
            None => self.end(
                with_ending(alert, AlertState::Resolved(Resolution::Vanished), now, HISTORY_LOST),
                Some(told),
                outbox,
            ),
        };
        orphans.into_iter().map(close).collect()
    }

    /// Ends every alert of a job that has left the config. The records stay, so that they fire again if it comes back.
    pub fn close_all(&mut self, outbox: &Outbox, now: Timestamp) -> Vec<Change> {
        let firing: Vec<_> = self.open.extract_if(|_, open| is_firing(&open.alert)).collect();
        let mut changes = Vec::new();
        self.restart();
        for (_, OpenAlert { alert, told }) in firing {
            let change = self.vanish(alert, told, now, "it is no longer watched", outbox);
            self.restore(OpenAlert { alert: change.notification.alert.clone(), told: Vec::new() });
            changes.push(Change { told: Some(Vec::new()), ..change });
        }
        changes
    }

    /// Drops the records of all alerts, for a job whose checkpoints are deleted.
    pub fn forget_all(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.open).into_values().map(|open| self.silent(open.alert)).collect()
    }

    /// Tells the receivers that don't know yet. None if all do.
    fn fire(&mut self, alert: Alert, receivers: &[Arc<Receiver>]) -> Option<Change> {
        let before = self.open.get(&identity(&alert));
        let (is_new, is_reopened) = (before.is_none(), before.is_some_and(|open| !is_firing(&open.alert)));
        if is_reopened && self.ticks < TICKS_TO_REOPEN {
            return None;
        }
        let (mut untold, before) = (routes(&self.cluster, receivers, &alert), self.open.remove(&identity(&alert)));
        let mut told = before.map(|open| open.told).unwrap_or_default();
        // A receiver that has only been renamed has been told. One that has another URL has not.
        for to in &mut told {
            if let Some(renamed) = to.among(receivers).filter(|one| one.fingerprint == to.fingerprint) {
                to.name = renamed.name.clone();
            }
        }
        let is_repeated = self.ticks >= TICKS_TO_REOPEN && self.to_resend.remove(&identity(&alert));
        untold.retain(|destination| is_repeated || !told.contains(destination));
        told.retain(|to| to.among(receivers).is_none_or(|one| !untold.contains(&one.destination())));
        told.reserve_exact(untold.len());
        told.extend(untold.iter().cloned());
        let change = (is_new || is_reopened || !untold.is_empty()).then(|| {
            let notification = Notification::new(self.cluster.clone(), alert.clone());
            let notification = Arc::new(if is_new { notification } else { notification.with_own_key() });
            Change { notification, receivers: untold, joins_trail: is_new || is_reopened, told: Some(told.clone()) }
        });
        self.restore(OpenAlert { alert, told });
        change
    }

    fn vanish(&self, alert: Alert, told: Vec<Destination>, now: Timestamp, why: &str, outbox: &Outbox) -> Change {
        let alert =
            with_ending(alert, AlertState::Resolved(Resolution::Vanished), now, &format!("not put right: {why}"));
        self.end(alert, Some(told), outbox)
    }

    /// The end goes to those who were `told`, whatever their routes are by now.
    fn end(&self, alert: Alert, told: Option<Vec<Destination>>, outbox: &Outbox) -> Change {
        let configured = outbox.receivers();
        let told = told.unwrap_or_else(|| routes(&self.cluster, &configured, &alert));
        let notification = Notification::new(self.cluster.clone(), alert).with_own_key();
        let present = |to: Destination| to.among(&configured).map_or(to, |one| one.destination());
        let receivers = BTreeSet::from_iter(told.into_iter().map(present)).into_iter().collect();
        Change { notification: Arc::new(notification), receivers, joins_trail: true, told: None }
    }

    fn silent(&self, alert: Alert) -> Change {
        let notification = Arc::new(Notification::new(self.cluster.clone(), alert));
        Change { notification, receivers: Vec::new(), joins_trail: false, told: None }
    }
}

pub(super) fn routes(cluster: &str, receivers: &[Arc<Receiver>], alert: &Alert) -> Vec<Destination> {
    let all = receivers.iter().map(|one| &one.route);
    receivers.iter().filter(|one| one.route.takes(cluster, alert, all.clone())).map(|one| one.destination()).collect()
}

fn with_ending(mut alert: Alert, state: AlertState, at: Timestamp, reason: &str) -> Alert {
    Arc::make_mut(&mut alert.details).reason = reason.into();
    Alert { state, at, ..alert }
}
