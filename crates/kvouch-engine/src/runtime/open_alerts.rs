//! Which receivers have been told of each of a job's firing alerts.
//!
//! After each tick this is compared with the alerts that the job has. So whatever changes (receivers, the config, a
//! restart without the store), each receiver hears of what is firing, and of the end of all that it has heard of.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use kvouch_core::alert::{Alert, AlertKind, AlertState, Resolution, Severity, Subject};
use kvouch_core::{Text, Timestamp};
use serde::{Deserialize, Serialize};

use crate::notify::{Notification, Outbox, Receiver};

/// A job without its history needs time to see a fault again: five minutes for a stall, and this is ten by default.
const TICKS_TO_END_AN_ORPHAN: u32 = 40;
const HISTORY_LOST: &str = "kvouch has lost this alert's history, and sees no such fault now";

/// An alert, and the receivers that have been told that it fires. It is stored as a checkpoint of its own.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OpenAlert {
    /// Resolved where the runtime has closed an alert that the job's checkpoint still holds as firing.
    pub alert: Alert,
    pub told: Vec<Text>,
}

/// A change to an open alert: what to send, and what to store.
pub(super) struct Change {
    pub notification: Arc<Notification>,
    pub receivers: Vec<Text>,
    /// False where only the receivers have changed.
    pub joins_trail: bool,
    /// All who have been told by now. None once the alert is forgotten.
    pub told: Option<Vec<Text>>,
}

type Identity = (Subject, AlertKind, Timestamp);

fn identity(alert: &Alert) -> Identity {
    (alert.subject.clone(), alert.kind, alert.since)
}

fn fault(alert: &Alert) -> (&Subject, AlertKind) {
    (&alert.subject, alert.kind)
}

fn is_firing(alert: &Alert) -> bool {
    alert.state == AlertState::Firing
}

pub(super) struct OpenAlerts {
    cluster: Text,
    open: HashMap<Identity, OpenAlert>,
    /// The orphans for which the job has fired an alert of its own.
    twinned: HashSet<Identity>,
    /// How many ticks in a row have seen all that the job watches.
    complete_ticks: u32,
}

impl OpenAlerts {
    pub fn new(cluster: Text) -> Self {
        Self { cluster, open: HashMap::default(), twinned: HashSet::default(), complete_ticks: 0 }
    }

    pub fn firing(&self) -> impl Iterator<Item = &Alert> {
        self.open.values().map(|open| &open.alert).filter(|alert| is_firing(alert))
    }

    pub fn restore(&mut self, open: OpenAlert) {
        self.open.entry(identity(&open.alert)).or_insert(open);
    }

    /// Takes in restored alerts that fire and have no record. Version 0.1.0 stored none, and told every fitting receiver.
    pub fn adopt(&mut self, restored: Vec<Alert>, outbox: &Outbox) -> Vec<Change> {
        let (receivers, mut changes) = (outbox.receivers(), Vec::new());
        for alert in restored.into_iter().filter(is_firing) {
            if !self.open.contains_key(&identity(&alert)) {
                let told = self.routes(&receivers, &alert);
                changes.push(Change { told: Some(told.clone()), ..self.silent(alert.clone()) });
                self.restore(OpenAlert { alert, told });
            }
        }
        changes
    }

    /// Takes the alerts that have just `changed`, and all that are `active`. The most urgent news is returned first.
    pub fn update(&mut self, changed: Vec<Alert>, active: &[Alert], outbox: &Outbox, now: Timestamp) -> Vec<Change> {
        let (fired, resolved): (Vec<_>, Vec<_>) = changed.into_iter().partition(is_firing);
        let (receivers, firing) = (outbox.receivers(), active.iter().filter(|alert| is_firing(alert)).cloned());
        let mut changes: Vec<_> =
            fired.into_iter().chain(firing).filter_map(|alert| self.fire(alert, &receivers)).collect();
        changes.sort_by_key(|change| change.notification.alert.details.severity != Severity::Page);
        let mut ended = Vec::new();
        for alert in resolved.iter().cloned() {
            ended.push(match self.open.remove(&identity(&alert)) {
                Some(open) if !is_firing(&open.alert) => self.silent(alert),
                open => self.end(Notification::new(self.cluster.clone(), alert), open.map(|open| open.told), outbox),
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
    pub fn note_tick(&mut self, is_complete: bool) {
        self.complete_ticks = if is_complete { self.complete_ticks.saturating_add(1) } else { 0 };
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
        let (twinned, has_waited) = (&mut self.twinned, self.complete_ticks >= TICKS_TO_END_AN_ORPHAN);
        let is_over = |identity: &Identity, open: &mut OpenAlert| match lasting.get(&fault(&open.alert)) {
            Some(twin) => {
                twinned.extend((is_firing(twin) && twin.since != open.alert.since).then(|| identity.clone()));
                false
            }
            None => twinned.remove(identity) || has_waited || !is_firing(&open.alert),
        };
        let orphans: Vec<_> = self.open.extract_if(is_over).collect();
        let endings: HashMap<_, _> =
            resolved.iter().filter(|_| !orphans.is_empty()).map(|alert| (fault(alert), alert)).collect();
        let close = |(_, OpenAlert { alert, told })| match endings.get(&fault(&alert)).map(|twin| Alert::clone(twin)) {
            _ if !is_firing(&alert) => self.silent(alert),
            Some(twin) => {
                let alert = with_ending(alert, twin.state, now, &twin.details.reason);
                self.end(Notification::new(self.cluster.clone(), alert), Some(told), outbox)
            }
            None => self.vanish(alert, told, now, HISTORY_LOST, outbox),
        };
        orphans.into_iter().map(close).collect()
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Alert) -> bool) {
        self.open.retain(|_, open| is_kept(&open.alert));
    }

    /// Ends every alert of a job that has left the config. The records stay, so that they fire again if it comes back.
    pub fn close_all(&mut self, outbox: &Outbox, now: Timestamp) -> Vec<Change> {
        let firing: Vec<_> = self.open.extract_if(|_, open| is_firing(&open.alert)).collect();
        let mut changes = Vec::new();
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
        let (mut untold, before) = (self.routes(receivers, &alert), self.open.remove(&identity(&alert)));
        let (is_new, is_reopened) = (before.is_none(), before.as_ref().is_some_and(|open| !is_firing(&open.alert)));
        if is_new && untold.is_empty() && !receivers.is_empty() && alert.details.severity == Severity::Page {
            tracing::warn!(
                cluster = &*self.cluster,
                id = alert.id(&self.cluster),
                "no receiver's route fits this page"
            );
        }
        let mut told = before.map(|open| open.told).unwrap_or_default();
        untold.retain(|name| !told.contains(name));
        told.reserve_exact(untold.len());
        told.extend(untold.iter().cloned());
        let change = (is_new || is_reopened || !untold.is_empty()).then(|| {
            let notification = Notification::new(self.cluster.clone(), alert.clone());
            let notification = Arc::new(if is_reopened { notification.with_own_key() } else { notification });
            Change { notification, receivers: untold, joins_trail: is_new || is_reopened, told: Some(told.clone()) }
        });
        self.restore(OpenAlert { alert, told });
        change
    }

    fn vanish(&self, alert: Alert, told: Vec<Text>, now: Timestamp, why: &str, outbox: &Outbox) -> Change {
        let alert =
            with_ending(alert, AlertState::Resolved(Resolution::Vanished), now, &format!("not put right: {why}"));
        self.end(Notification::new(self.cluster.clone(), alert).with_own_key(), Some(told), outbox)
    }

    /// The end goes to those who were `told`, whatever their routes are by now.
    fn end(&self, notification: Notification, told: Option<Vec<Text>>, outbox: &Outbox) -> Change {
        let mut receivers = told.unwrap_or_else(|| self.routes(&outbox.receivers(), &notification.alert));
        receivers.retain(|name| outbox.has_queue(name));
        Change { notification: Arc::new(notification), receivers, joins_trail: true, told: None }
    }

    fn silent(&self, alert: Alert) -> Change {
        let notification = Arc::new(Notification::new(self.cluster.clone(), alert));
        Change { notification, receivers: Vec::new(), joins_trail: false, told: None }
    }

    fn routes(&self, receivers: &[Arc<Receiver>], alert: &Alert) -> Vec<Text> {
        receivers.iter().filter(|one| one.route.takes(&self.cluster, alert)).map(|one| one.name.clone()).collect()
    }
}

fn with_ending(mut alert: Alert, state: AlertState, at: Timestamp, reason: &str) -> Alert {
    Arc::make_mut(&mut alert.details).reason = reason.into();
    Alert { state, at, ..alert }
}
