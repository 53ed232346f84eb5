//! When an alert goes pending, fires and resolves. Firing and resolving each take two samples that agree, so that one
//! odd sample pages nobody. Missing evidence neither fires nor resolves an alert.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Alert, AlertDetails, AlertKind, AlertState, Resolution, Severity, Subject};
use crate::{Timestamp, words};

/// How long an alert about something that happened stays up after its last occurrence.
pub const EVENT_HOLD_SECONDS: f64 = 3600.0;
/// An event after so long a quiet is another incident, where no SLA gives the scale. Retention deletes every 5 minutes.
pub const EVENT_QUIET_SECONDS: f64 = 600.0;
/// An alert that fires again within this many `Gate::timescale_seconds` is flapping.
const FLAP_WINDOW: f64 = 6.0;
/// A flapping alert resolves only after this many `Gate::timescale_seconds` of good samples.
const FLAP_HOLD: f64 = 2.0;

/// A reason that says "in 22 min" would mislead during an outage. After this long without evidence, it gets its date.
const STALE_SECONDS: f64 = 60.0;
const AS_OF: &str = "as of ";

/// What one sample says of an alert's condition.
#[derive(Debug, Clone)]
pub enum Signal {
    Bad(AlertDetails),
    /// Too near the threshold to call. The alert neither fires nor resolves, and its count of samples starts over.
    Borderline,
    /// No evidence: everything stays as it is.
    Unknown,
    Good,
}

impl Signal {
    /// A bad sample that blames no single partition.
    pub fn bad(severity: Severity, reason: String) -> Self {
        Self::Bad(AlertDetails::new(severity, reason, &[]))
    }
}

/// What holds an alert back from firing or resolving, apart from its signal.
#[derive(Debug, Clone, Copy)]
pub struct Gate {
    /// False while something that soon passes, such as a rebalance, may explain a bad sample.
    pub may_fire: bool,
    /// How long a fault of this subject usually takes to matter. Flapping is measured in multiples of it.
    pub timescale_seconds: f64,
    /// Set if the alert recurs for a known reason, such as a batch job's schedule, and so is not flapping.
    pub repeat_explained: bool,
}

impl Gate {
    pub fn open(timescale_seconds: f64) -> Self {
        Self { may_fire: true, timescale_seconds, repeat_explained: false }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Phase {
    Pending,
    Firing {
        good_since: Option<Timestamp>,
        last_bad: Timestamp,
    },
    /// Resolved, and remembered for a while so that flapping can be recognised.
    Resolved,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Slot {
    kind: AlertKind,
    phase: Phase,
    since: Timestamp,
    resolved_at: Option<Timestamp>,
    details: Arc<AlertDetails>,
}

impl Slot {
    fn pending(kind: AlertKind, now: Timestamp, details: AlertDetails) -> Self {
        Self { kind, phase: Phase::Pending, since: now, resolved_at: None, details: Arc::new(details) }
    }

    fn alert(&self, subject: &Subject, state: AlertState, at: Timestamp) -> Alert {
        Alert { kind: self.kind, subject: subject.clone(), state, at, since: self.since, details: self.details.clone() }
    }

    fn is_firing(&self) -> bool {
        matches!(self.phase, Phase::Firing { .. })
    }

    fn fire(&mut self, subject: &Subject, now: Timestamp) -> Alert {
        self.phase = Phase::Firing { good_since: None, last_bad: now };
        self.since = now;
        self.alert(subject, AlertState::Firing, now)
    }

    fn resolve(&mut self, subject: &Subject, now: Timestamp, outcome: Resolution, reason: String) -> Alert {
        self.phase = Phase::Resolved;
        self.resolved_at = Some(now);
        Arc::make_mut(&mut self.details).reason = reason;
        self.alert(subject, AlertState::Resolved(outcome), now)
    }
}

/// The alerts of one subject. Each method that changes one returns the change to announce.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Alerts {
    slots: Vec<Slot>,
}

impl Alerts {
    /// Updates the alert for a lasting condition, such as a stall. `ending` gives the resolution and its reason, and is
    /// called only if the alert resolves.
    pub fn judge(
        &mut self,
        subject: &Subject,
        kind: AlertKind,
        now: Timestamp,
        signal: Signal,
        gate: Gate,
        ending: impl FnOnce() -> (Resolution, String),
    ) -> Option<Alert> {
        let Some(index) = self.slots.iter().position(|slot| slot.kind == kind) else {
            if let Signal::Bad(details) = signal {
                self.add(Slot::pending(kind, now, details));
            }
            return None;
        };
        let slot = &mut self.slots[index];
        let resolved_lately = |at: Timestamp| {
            slot.resolved_at.is_some_and(|resolved| at.seconds_since(resolved) < FLAP_WINDOW * gate.timescale_seconds)
        };
        let (flapping, worth_keeping) = (resolved_lately(slot.since), resolved_lately(now));
        match (&mut slot.phase, signal) {
            (Phase::Firing { last_bad, .. }, Signal::Unknown)
                if now.seconds_since(*last_bad) >= STALE_SECONDS && !slot.details.reason.starts_with(AS_OF) =>
            {
                let reason = format!("{AS_OF}{last_bad}: {}", slot.details.reason);
                Arc::make_mut(&mut slot.details).reason = reason;
            }
            (_, Signal::Unknown) => {}
            (Phase::Resolved, Signal::Bad(details)) => {
                (slot.phase, slot.since, slot.details) = (Phase::Pending, now, Arc::new(details));
            }
            (Phase::Pending, Signal::Bad(details)) => {
                (slot.details, slot.since) = (Arc::new(details), slot.since.min(now));
                if gate.may_fire && now > slot.since {
                    return Some(slot.fire(subject, now));
                }
            }
            (Phase::Pending | Phase::Resolved, _) if worth_keeping => slot.phase = Phase::Resolved,
            (Phase::Pending | Phase::Resolved, _) => drop(self.slots.remove(index)),
            (Phase::Firing { good_since, last_bad }, Signal::Bad(details)) => {
                (*good_since, *last_bad) = (None, now);
                // The partition and severity identify the alert to its receivers, so they stay as they were sent.
                Arc::make_mut(&mut slot.details).reason = details.reason;
            }
            (Phase::Firing { good_since, .. }, Signal::Borderline) => *good_since = None,
            (Phase::Firing { good_since, .. }, Signal::Good) => {
                let good_for = now.seconds_since(*good_since.insert(good_since.unwrap_or(now).min(now)));
                if good_for > if flapping && !gate.repeat_explained { FLAP_HOLD * gate.timescale_seconds } else { 0.0 }
                {
                    let (outcome, reason) = ending();
                    return Some(slot.resolve(subject, now, outcome, reason));
                }
            }
        }
        None
    }

    /// Fires an alert for an event, such as a loss, without waiting for a second sample. Only `lapse` ends it.
    /// Further events join the alert, unless they are worse, are far larger than all before, or follow a quiet of `quiet_seconds`.
    pub fn announce(
        &mut self,
        subject: &Subject,
        kind: AlertKind,
        now: Timestamp,
        details: AlertDetails,
        quiet_seconds: f64,
    ) -> impl Iterator<Item = Alert> + use<> {
        let mut replaced = None;
        if let Some(slot) = self.slots.iter_mut().find(|slot| slot.kind == kind && slot.is_firing()) {
            let was_quiet =
                matches!(slot.phase, Phase::Firing { last_bad, .. } if now.seconds_since(last_bad) > quiet_seconds);
            if details.severity < slot.details.severity {
                // A lesser event must not keep the page up, or the next real one would be taken for the same incident.
                let reason = slot.details.reason.clone();
                Arc::make_mut(&mut slot.details).absorb(AlertDetails { reason, ..details });
                return [None, None].into_iter().flatten();
            } else if details.severity == slot.details.severity && !was_quiet && !details.dwarfs(&slot.details) {
                slot.phase = Phase::Firing { good_since: None, last_bad: now };
                Arc::make_mut(&mut slot.details).absorb(details);
                return [None, None].into_iter().flatten();
            }
            let why = format!("nothing was put right, and it has happened again: {}", slot.details.reason);
            replaced = Some(slot.resolve(subject, now, Resolution::Lapsed, why));
        }
        self.slots.retain(|slot| slot.kind != kind);
        let mut slot = Slot::pending(kind, now, details);
        let fired = slot.fire(subject, now);
        self.add(slot);
        [replaced, Some(fired)].into_iter().flatten()
    }

    /// Resolves an event's alert once the event has not recurred for an hour.
    pub fn lapse(&mut self, subject: &Subject, kind: AlertKind, now: Timestamp) -> Option<Alert> {
        let index = self.slots.iter().position(|slot| {
            slot.kind == kind
                && matches!(slot.phase, Phase::Firing { last_bad, .. } if now.seconds_since(last_bad) >= EVENT_HOLD_SECONDS)
        })?;
        let mut slot = self.slots.remove(index);
        let reason = format!(
            "nothing was put right, but it has not happened again for {}: {}",
            words::duration(EVENT_HOLD_SECONDS),
            slot.details.reason
        );
        Some(slot.resolve(subject, now, Resolution::Lapsed, reason))
    }

    /// Resolves a firing alert as vanished and forgets it, so that its condition fires anew.
    pub fn withdraw(&mut self, subject: &Subject, kind: AlertKind, now: Timestamp, why: &str) -> Option<Alert> {
        let index = self.slots.iter().position(|slot| slot.kind == kind && slot.is_firing())?;
        Some(self.slots.remove(index).resolve(subject, now, Resolution::Vanished, why.into()))
    }

    /// Resolves all alerts of a subject that is no longer watched.
    pub fn retire(&mut self, subject: &Subject, now: Timestamp, why: &str) -> Vec<Alert> {
        let firing = self.slots.drain(..).filter(Slot::is_firing);
        firing.map(|mut slot| slot.resolve(subject, now, Resolution::Vanished, why.into())).collect()
    }

    pub fn firing(&self, kind: AlertKind) -> Option<(Timestamp, &AlertDetails)> {
        self.slots.iter().find(|slot| slot.kind == kind && slot.is_firing()).map(|slot| (slot.since, &*slot.details))
    }

    /// The details of a firing alert about records that were lost at or after `since`.
    pub fn loss_since(&self, since: Timestamp) -> Option<&AlertDetails> {
        let happened = |slot: &&Slot| matches!(slot.phase, Phase::Firing { last_bad, .. } if last_bad >= since);
        self.slots.iter().filter(|slot| slot.kind.is_loss()).find(happened).map(|slot| &*slot.details)
    }

    pub fn is_paging(&self) -> bool {
        self.slots.iter().any(|slot| slot.is_firing() && slot.details.severity == Severity::Page)
    }

    /// Whether nothing is pending or firing.
    pub fn is_quiet(&self) -> bool {
        self.slots.iter().all(|slot| matches!(slot.phase, Phase::Resolved))
    }

    pub fn active(&self, subject: &Subject, now: Timestamp) -> Vec<Alert> {
        let state = |slot: &Slot| match slot.phase {
            Phase::Pending => Some(AlertState::Pending),
            Phase::Firing { .. } => Some(AlertState::Firing),
            Phase::Resolved => None,
        };
        let mut active = Vec::with_capacity(self.slots.len());
        active.extend(self.slots.iter().filter_map(|slot| Some(slot.alert(subject, state(slot)?, now))));
        active
    }

    /// Grows the vector by one slot only: there are very many subjects, and few have more than one alert.
    fn add(&mut self, slot: Slot) {
        self.slots.reserve_exact(1);
        self.slots.push(slot);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn play(timeline: &[(i64, char, Option<&str>, &str)]) {
        let mut alerts = Alerts::default();
        for &(second, signal, expected, why) in timeline {
            let gate = Gate { may_fire: signal != 'r', ..Gate::open(300.0) };
            let signal = match signal {
                'b' | 'r' => Signal::bad(Severity::Page, "bad".into()),
                'g' => Signal::Good,
                '~' => Signal::Borderline,
                _ => Signal::Unknown,
            };
            let now = Timestamp::from_millis(second * 1000);
            let ending = || (Resolution::Recovered, "good".into());
            let change = alerts.judge(&Subject::default(), AlertKind::BacklogAtRisk, now, signal, gate, ending);
            assert_eq!(change.map(|alert| alert.state.name()), expected, "{second} s: {why}");
        }
    }

    #[test]
    fn firing_and_resolving_each_take_two_samples() {
        play(&[
            (0, 'b', None, "one bad sample"),
            (30, 'g', None, "it passed"),
            (60, 'b', None, "the count starts over"),
            (90, 'r', None, "a rebalance may explain it"),
            (120, 'b', Some("firing"), "confirmed"),
            (150, '?', None, "no evidence resolves nothing"),
            (180, '?', None, "however long it lasts"),
            (210, 'g', None, "one good sample"),
            (240, '~', None, "too near the line"),
            (270, 'g', None, "the count starts over"),
            (300, 'g', Some("resolved"), "confirmed"),
        ]);
    }

    #[test]
    fn losses_in_a_row_share_an_alert_with_all_their_ranges_and_a_later_or_far_larger_one_fires_anew() {
        let mut alerts = Alerts::default();
        let mut lose = |second: i64, from: u64, to: u64| {
            let range = crate::OffsetRange::until(0, crate::Offset::new(from), crate::Offset::new(to + 1));
            let details = AlertDetails::new(Severity::Page, "lost".into(), &[0]).with_ranges(range.into_iter());
            let now = Timestamp::from_millis(second * 1000);
            let told = alerts.announce(&Subject::default(), AlertKind::OffsetsExpired, now, details, 600.0);
            let ranges =
                |one: &Alert| Vec::from_iter(one.details.ranges.iter().map(|one| (one.from.get(), one.to.get())));
            Vec::from_iter(told.map(|one| (one.state.name(), ranges(&one))))
        };
        assert_eq!(lose(0, 0, 9), [("firing", vec![(0, 9)])]);
        assert_eq!([lose(300, 10, 19), lose(600, 30, 39)], [[], []]);
        assert_eq!(lose(1300, 50, 59), [("resolved", vec![(30, 39), (0, 19)]), ("firing", vec![(50, 59)])]);
        assert_eq!(lose(1310, 60, 999), [("resolved", vec![(50, 59)]), ("firing", vec![(60, 999)])]);
    }

    #[test]
    fn tickets_between_two_losses_do_not_hide_the_second() {
        let mut alerts = Alerts::default();
        let events = [(0, Severity::Page), (400, Severity::Ticket), (800, Severity::Ticket), (900, Severity::Page)];
        let told = events.map(|(second, severity)| {
            let (now, details) =
                (Timestamp::from_millis(second * 1000), AlertDetails::new(severity, String::new(), &[]));
            let told = alerts.announce(&Subject::default(), AlertKind::CommitJumped, now, details, 600.0);
            told.filter(|one| one.state == AlertState::Firing).count()
        });
        assert_eq!(told, [1, 0, 0, 1]);
    }

    #[test]
    fn an_alert_that_comes_back_is_slow_to_resolve_again() {
        play(&[
            (0, 'b', None, "pending"),
            (30, 'b', Some("firing"), "confirmed"),
            (60, 'g', None, "one good sample"),
            (90, 'g', Some("resolved"), "the first time is taken on trust"),
            (400, 'b', None, "it is back"),
            (430, 'b', Some("firing"), "confirmed"),
            (460, 'g', None, "one good sample"),
            (760, 'g', None, "five good minutes were not enough before"),
            (1090, 'g', Some("resolved"), "over ten good minutes"),
        ]);
    }
}
