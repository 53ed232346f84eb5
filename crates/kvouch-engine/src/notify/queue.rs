//! The notifications that wait for one receiver, and which go next.
//!
//! Those about one subject and kind of alert go in the order in which they came; each event has an order of its own. Across subjects, the ticks of jobs
//! take turns, so that a page does not wait behind ten thousand that fired a moment before it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use kvouch_core::alert::{Alert, AlertState};
use kvouch_core::{Text, Timestamp};

use super::notification::{Notification, Origin, Unstored};
use super::receiver::{Batching, Destination};

const MOST_WAITING: usize = 500_000;

#[derive(Debug, Clone, Default)]
pub struct DeliveryStats {
    pub receiver: Text,
    pub delivered: u64,
    pub failed_attempts: u64,
    /// Given up on: the receiver keeps calling the message bad, there is no room for it, or it is older than the retention.
    pub rejected: u64,
    /// When the oldest notification that still waits was made.
    pub waiting_since: Option<Timestamp>,
    /// The headline of the oldest page that still waits.
    pub oldest_page: Option<String>,
}

impl DeliveryStats {
    pub(super) fn has_never_worked(&self) -> bool {
        self.delivered == 0 && self.failed_attempts > 0
    }
}

/// The [`lane`], and then a number that grows with time.
type Place = (u64, u64);

#[derive(Clone)]
pub(super) struct Entry {
    pub notification: Arc<Notification>,
    pub origin: Arc<dyn Origin>,
    pub to: Destination,
    /// Set for the end of an alert at a URL that the receiver no longer has. The store does not know of it.
    pub is_copy: bool,
    pub rejections: u32,
    pub failures: u32,
    /// The notification's position among those of its tick.
    pub rank: u32,
    place: Place,
}

impl Entry {
    pub fn is_firing(&self) -> bool {
        self.notification.alert.state == AlertState::Firing
    }

    /// A message that keeps failing goes last, since it may be the only one that the receiver can't take.
    fn priority(&self) -> (u32, u32, u64, u64) {
        (self.failures, self.rank, self.place.1, self.place.0)
    }
}

/// The same for the notifications that must keep their order.
fn lane(Notification { cluster, alert: Alert { subject, kind, since, .. }, .. }: &Notification) -> u64 {
    // Each event tells of another loss, so none is given up to make way for the next.
    FixedState::default().hash_one((cluster, subject, kind, kind.is_event().then_some(since.millis())))
}

#[derive(Default)]
pub(super) struct Queue {
    pub stats: DeliveryStats,
    entries: BTreeMap<Place, Entry>,
    /// The priority of each subject's first entry.
    ready: BTreeSet<(u32, u32, u64, u64)>,
    added: u64,
    has_news: bool,
}

impl Queue {
    pub fn push(&mut self, to: Destination, notification: Arc<Notification>, origin: Arc<dyn Origin>, rank: u32) {
        self.add(to, notification, origin, rank, false);
    }

    pub fn push_copy(&mut self, to: Destination, notification: Arc<Notification>, rank: u32) {
        self.add(to, notification, Arc::new(Unstored), rank, true);
    }

    /// Whether anything has been added since the last call.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    fn add(
        &mut self,
        to: Destination,
        notification: Arc<Notification>,
        origin: Arc<dyn Origin>,
        rank: u32,
        is_copy: bool,
    ) {
        if self.entries.len() >= MOST_WAITING {
            return self.give_up(&to, &notification, &*origin, "too many wait");
        }
        let subject = lane(&notification);
        let is_same = |last: &Entry| {
            last.notification.key == notification.key && last.to.name == to.name && Arc::ptr_eq(&last.origin, &origin)
        };
        if self.entries.range((subject, 0)..=(subject, u64::MAX)).next_back().is_some_and(|(_, last)| is_same(last)) {
            return;
        }
        (self.added, self.has_news) = (self.added + 1, true);
        let place = (subject, self.added);
        self.entries
            .insert(place, Entry { notification, origin, to, is_copy, rejections: 0, failures: 0, rank, place });
        self.mark_ready(subject);
    }

    /// The messages to send now, at once. Their entries stay in the queue, so that a cancelled attempt loses nothing.
    /// An entry that `is_held` waits, unless later news about its subject does.
    pub fn next(&self, batching: Batching, is_failing: bool, is_held: impl Fn(&Entry) -> bool) -> Vec<Vec<Entry>> {
        let ready = self.ready.iter().map(|(.., number, subject)| &self.entries[&(*subject, *number)]);
        let mut ready = ready.filter(|one| !(is_held(one) && self.is_latest(one))).peekable();
        let Some(&first) = ready.peek() else { return Vec::new() };
        match batching {
            Batching::Separate { at_once } => {
                ready.take(if is_failing { 1 } else { at_once }).map(|one| vec![one.clone()]).collect()
            }
            Batching::Digest { .. } => {
                let moment = |one: &Entry| (one.notification.alert.at, one.notification.cluster.clone());
                vec![ready.filter(|one| moment(one) == moment(first)).cloned().collect()]
            }
            // A list is rejected for one bad alert, so its alerts are then tried apart.
            Batching::List { .. } if first.rejections > 0 => vec![vec![first.clone()]],
            Batching::List { longest, .. } => {
                vec![ready.filter(|one| one.rejections == 0).take(longest).cloned().collect()]
            }
        }
    }

    pub fn entries_for(&self, notification: &Notification) -> impl Iterator<Item = &Entry> {
        let lane = lane(notification);
        let entries = self.entries.range((lane, 0)..=(lane, u64::MAX)).map(|(_, entry)| entry);
        entries.filter(|entry| entry.notification.key == notification.key)
    }

    /// Whether no later news about the same subject waits.
    pub fn is_latest(&self, Entry { place: (subject, number), .. }: &Entry) -> bool {
        self.entries.range((*subject, number + 1)..=(*subject, u64::MAX)).next().is_none()
    }

    /// Whether a later firing about the same subject waits behind this entry.
    pub fn holds_up_a_firing(&self, Entry { place: (subject, number), .. }: &Entry) -> bool {
        self.entries.range((*subject, number + 1)..=(*subject, u64::MAX)).any(|(_, later)| later.is_firing())
    }

    pub fn note_failure(&mut self, entry: &Entry, is_rejection: bool) {
        let Some(entry) = self.entries.get_mut(&entry.place) else { return };
        self.ready.remove(&entry.priority());
        entry.failures += 1;
        entry.rejections += u32::from(is_rejection);
        self.ready.insert(entry.priority());
    }

    /// Counts a notification as lost, and has the store told not to try it again.
    pub fn give_up(&mut self, to: &Destination, notification: &Arc<Notification>, origin: &dyn Origin, why: &str) {
        tracing::error!(
            receiver = &*self.stats.receiver,
            id = notification.key,
            error = why,
            "a notification was given up on"
        );
        origin.settle(&to.name, notification);
        self.stats.rejected += 1;
    }

    pub fn remove(&mut self, entry: &Entry) {
        if let Some(entry) = self.entries.remove(&entry.place) {
            self.ready.remove(&entry.priority());
            self.mark_ready(entry.place.0);
        }
    }

    pub fn remove_all(&mut self, is_unwanted: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let unwanted: Vec<Entry> = self.entries().filter(|one| is_unwanted(one)).cloned().collect();
        unwanted.iter().for_each(|entry| self.remove(entry));
        unwanted
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.values()
    }

    fn mark_ready(&mut self, subject: u64) {
        self.ready
            .extend(self.entries.range((subject, 0)..=(subject, u64::MAX)).next().map(|(_, first)| first.priority()));
    }
}

#[cfg(test)]
mod tests {
    use kvouch_core::alert::{AlertDetails, AlertKind, Resolution, Severity, Subject};

    use super::*;

    fn push(queue: &mut Queue, group: &str, state: AlertState, rank: u32) {
        let (subject, at) = (Subject { group_id: Some(group.into()), topic: None }, Timestamp::EPOCH);
        let details = AlertDetails::new(Severity::Page, String::new(), &[]).into();
        let alert = Alert { kind: AlertKind::BacklogAtRisk, subject, state, at, since: at, details };
        let to = Destination { name: "hook".into(), fingerprint: 1 };
        queue.push(to, Arc::new(Notification::new("main".into(), alert)), Arc::new(Unstored), rank);
    }

    #[test]
    fn the_page_for_one_loss_does_not_hold_up_that_for_the_next() {
        let mut queue = Queue::default();
        for since in [0, 1].map(Timestamp::from_millis) {
            let (subject, details) = (Subject::default(), AlertDetails::new(Severity::Page, String::new(), &[]).into());
            let alert =
                Alert { kind: AlertKind::CommitJumped, subject, state: AlertState::Firing, at: since, since, details };
            let to = Destination { name: "hook".into(), fingerprint: 1 };
            queue.push(to, Arc::new(Notification::new("main".into(), alert)), Arc::new(Unstored), 0);
        }
        assert_eq!(queue.entries().filter(|entry| !queue.holds_up_a_firing(entry)).count(), 2);
    }

    #[test]
    fn news_that_a_job_queues_twice_in_a_row_waits_once() {
        let (mut queue, origin) = (Queue::default(), Arc::new(Unstored));
        push(&mut queue, "billing", AlertState::Firing, 0);
        let Entry { to, notification, .. } = queue.remove_all(|_| true).remove(0);
        (0..2).for_each(|rank| queue.push(to.clone(), notification.clone(), origin.clone(), rank));
        assert_eq!(queue.entries().count(), 1);
    }

    #[test]
    fn a_later_page_overtakes_a_storm_and_a_failing_message_but_no_end_overtakes_its_own_page() {
        let mut queue = Queue::default();
        (0..10_000).for_each(|number| push(&mut queue, &number.to_string(), AlertState::Firing, number));
        push(&mut queue, "9999", AlertState::Resolved(Resolution::Recovered), 0);
        push(&mut queue, "later", AlertState::Firing, 1);
        let next = |queue: &Queue| queue.next(Batching::Separate { at_once: 1 }, false, |_| false).concat().pop();
        let failing = next(&queue).unwrap();
        queue.note_failure(&failing, false);
        let mut sent = Vec::new();
        while let Some(entry) = next(&queue) {
            let Alert { subject, state, .. } = &entry.notification.alert;
            sent.push(format!("{} {}", subject.group_id.as_deref().unwrap(), state.name()));
            queue.remove(&entry);
        }
        assert_eq!(sent[..2], ["1 firing", "later firing"]);
        assert_eq!(sent[9_999..], ["9999 firing", "9999 resolved", "0 firing"]);
    }
}
