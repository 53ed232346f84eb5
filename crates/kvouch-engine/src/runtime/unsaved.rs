//! A job's results that the store has not taken yet, in units that can be stored apart from one another.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use kvouch_core::Text;
use kvouch_core::audit::continuous::WindowChanges;
use kvouch_store::TrailEntry;

use super::job::History;
use super::open_alerts::Change;

const ROWS_A_TRANSACTION: usize = 4000;
const BYTES_A_TRANSACTION: usize = 4 << 20;
const ROWS_A_HISTORY_UNIT: usize = 1000;
/// History that is held while the store is down or slow: so many rows, or so many ticks' worth if that is more.
const MOST_HISTORY_ROWS: usize = 50_000;
const MOST_HISTORY_TICKS: usize = 4;
/// Changes of alerts that are held for one checkpoint, and as many findings and events.
const MOST_EVENTS: usize = 50_000;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WriteKey {
    Checkpoint(String),
    History(u64),
}

/// What is stored whole or not at all. A checkpoint goes with the alerts, findings and windows that led to it, so after
/// a crash none is lost, sent again or counted twice.
#[derive(Default)]
pub(super) struct PendingWrite {
    /// Empty to delete the checkpoint.
    pub state: Option<Vec<u8>>,
    pub changes: Vec<Change>,
    pub events: Vec<TrailEntry>,
    /// Changes to windows that are still to be applied to the stored rows.
    pub windows: Vec<WindowChanges>,
    /// The rows that earlier changes have led to. The store may have taken them without saying so, so they are sent
    /// again as they are, and never worked out again.
    pub window_rows: BTreeMap<(i64, Text), Vec<u8>>,
    pub history: History,
    pub is_refused: bool,
    pub order: u64,
}

impl PendingWrite {
    pub fn is_urgent(&self) -> bool {
        !(self.changes.is_empty() && self.events.is_empty() && self.windows.is_empty() && self.window_rows.is_empty())
    }

    fn rows(&self) -> usize {
        let of_alerts: usize = self.changes.iter().map(|change| 2 + change.receivers.len()).sum();
        of_alerts
            + self.events.len()
            + self.history.points.len()
            + self.history.reports.len()
            + usize::from(self.state.is_some())
    }

    /// Returns how many changes and events had to be dropped.
    fn add(&mut self, mut later: Self) -> usize {
        self.state = later.state.or(self.state.take());
        self.changes.append(&mut later.changes);
        self.events.append(&mut later.events);
        self.windows.append(&mut later.windows);
        let changes = self.changes.drain(..self.changes.len().saturating_sub(MOST_EVENTS));
        // There is no row in which to note a dropped notification's delivery, so that must not wait for one.
        let changes = changes.inspect(|change| change.notification.is_stored.store(true, Relaxed)).count();
        changes + self.events.drain(..self.events.len().saturating_sub(MOST_EVENTS)).count()
    }
}

#[derive(Default)]
pub(super) struct Unsaved {
    units: BTreeMap<WriteKey, PendingWrite>,
    added: u64,
    largest_history: usize,
}

impl Unsaved {
    pub fn units(&self) -> impl Iterator<Item = &PendingWrite> {
        self.units.values()
    }

    pub fn has_refused(&self) -> bool {
        self.units().any(|unit| unit.is_refused)
    }

    pub fn unit_mut(&mut self, key: &str) -> Option<&mut PendingWrite> {
        self.units.get_mut(&WriteKey::Checkpoint(key.into()))
    }

    /// Returns how many rows had to be dropped.
    pub fn add(&mut self, key: WriteKey, unit: PendingWrite) -> usize {
        self.added += 1;
        if let Some(earlier) = self.units.get_mut(&key) {
            return earlier.add(unit);
        }
        self.units.insert(key, PendingWrite { order: self.added, ..unit });
        0
    }

    /// Returns how many rows of older history had to be dropped.
    pub fn add_history(&mut self, History { points, reports }: History) -> usize {
        self.largest_history = self.largest_history.max(points.len() + reports.len());
        let (mut points, mut reports) = (points.into_iter(), reports.into_iter());
        while points.len() + reports.len() > 0 {
            let points: Vec<_> = points.by_ref().take(ROWS_A_HISTORY_UNIT).collect();
            let reports = reports.by_ref().take(ROWS_A_HISTORY_UNIT - points.len()).collect();
            self.add(
                WriteKey::History(self.added),
                PendingWrite { history: History { points, reports }, ..PendingWrite::default() },
            );
        }
        let mut room = MOST_HISTORY_ROWS.max(self.largest_history * MOST_HISTORY_TICKS);
        let mut newest_first = self.units.range(WriteKey::History(0)..).rev();
        let too_old = newest_first.find(|(_, unit)| room.checked_sub(unit.rows()).map(|left| room = left).is_none());
        let Some(last) = too_old.map(|(key, _)| key.clone()) else { return 0 };
        self.units.extract_if(WriteKey::History(0)..=last, |_, _| true).map(|(_, unit)| unit.rows()).sum()
    }

    /// Takes out at most `width` units for one transaction. Alerts go first, then checkpoints, then history. Units that
    /// were refused go last and apart, `refused_width` at a time, so that they hold up no other.
    pub fn take(&mut self, width: usize, refused_width: usize) -> Vec<(WriteKey, PendingWrite)> {
        let rank = |(key, unit): &(&WriteKey, &PendingWrite)| match unit.is_refused {
            true => (3, unit.order),
            false => (u8::from(!unit.is_urgent()) + u8::from(matches!(key, WriteKey::History(_))), unit.order),
        };
        let mut sorted: Vec<_> = self.units.iter().collect();
        sorted.sort_by_cached_key(rank);
        let is_refused = sorted.first().is_some_and(|(_, unit)| unit.is_refused);
        let width = if is_refused { refused_width } else { width };
        let (mut rows, mut bytes, mut keys) = (0, 0, Vec::new());
        for (key, unit) in sorted.iter().take(width).take_while(|(_, unit)| unit.is_refused == is_refused) {
            if rows < ROWS_A_TRANSACTION && bytes < BYTES_A_TRANSACTION {
                (rows, bytes) = (rows + unit.rows(), bytes + unit.state.as_ref().map_or(0, Vec::len));
                keys.push((*key).clone());
            }
        }
        keys.into_iter().filter_map(|key| self.units.remove_entry(&key)).collect()
    }

    /// Puts back what a failed transaction had taken. After an outage the units keep their turn; if the store has
    /// answered and `refused` them, they go to the back. Returns how many rows had to be dropped.
    pub fn put_back(&mut self, units: Vec<(WriteKey, PendingWrite)>, refused: bool) -> usize {
        let mut dropped = 0;
        for (key, mut unit) in units {
            self.added += 1;
            if refused {
                (unit.is_refused, unit.order) = (true, self.added);
            }
            dropped += self.units.remove(&key).map_or(0, |later| unit.add(later));
            self.units.insert(key, unit);
        }
        dropped
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kvouch_core::Timestamp;
    use kvouch_store::Point;

    use super::*;

    fn points(count: usize, second: i64) -> History {
        let point = Point {
            group_id: "billing".into(),
            topic: "orders".into(),
            at: Timestamp::from_millis(second * 1000),
            width: Duration::from_secs(60),
            verdict: 0,
            lag: None,
            oldest_unread_age_seconds: None,
            drain_eta_seconds: None,
            remaining_budget_seconds: None,
            consumed_per_second: None,
            produced_per_second: None,
        };
        History { points: vec![point; count], reports: Vec::new() }
    }

    #[test]
    fn history_is_held_up_to_50_000_rows_or_four_ticks_and_then_the_oldest_goes() {
        for (rows, ticks) in [(10_000, 5), (60_000, 4)] {
            let mut unsaved = Unsaved::default();
            assert_eq!((1..=ticks).map(|tick| unsaved.add_history(points(rows, tick))).sum::<usize>(), 0);
            assert_eq!(unsaved.add_history(points(rows, ticks + 1)), rows);
            assert_eq!(unsaved.take(1, 1)[0].1.history.points[0].at.millis(), 2000);
        }
    }
}
