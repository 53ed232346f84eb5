//! A consumer group, and what befalls it.

use kvouch_core::Text;

use super::cluster::STEP;
use super::topic::{Log, Topic};
use crate::coverage::{Coverage, Exercised};
use crate::time::{MINUTE, Millis, Window};

/// Speeds, as multiples of the rate at which records are written.
const HEALTHY_SPEED: f64 = 5.0;
const SLOW_SPEED: f64 = 0.2;
const BATCH_SPEED: f64 = 15.0;
const BATCH_RUN: Millis = MINUTE;
const RESET_AFTER: Millis = MINUTE;
const REWIND: Millis = 4 * MINUTE;
/// How long a consumer that starts at the end takes to find an added partition.
const METADATA_AGE: Millis = 3 * MINUTE;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Incident {
    Slow,
    Stall,
    /// The members hang on the group's first topic only.
    StallOnOneTopic,
    EndlessRebalance,
    Rewind,
    /// The members leave, and before they come back the offsets are reset to the end.
    Reset,
    /// The members leave, and in the end the group is deleted.
    Deletion,
}

/// Where a group stands on one partition.
#[derive(Default)]
pub struct Position {
    pub commit: Option<u64>,
    /// When records were last skipped, and when the first of them had been written.
    pub skip: Option<(Millis, Millis)>,
    /// A consumer's commit has a leader epoch, and an operator's has none.
    pub is_by_consumer: bool,
    pub unassigned_until: Option<Millis>,
}

impl Position {
    pub fn at_start() -> Self {
        Self { commit: Some(0), ..Self::default() }
    }

    /// The timestamp of the oldest record that waits.
    pub fn oldest(&self, log: &Log) -> Option<Millis> {
        log.after(self.commit.unwrap_or(0)).iter().map(|batch| batch.stamped).min()
    }

    /// Commits the last record + 1, and so stops short of a marker.
    fn read(&mut self, log: &Log, mut records: u64) {
        for batch in log.after(self.commit.unwrap_or(0)) {
            if records == 0 || batch.start >= log.last_stable() {
                break;
            }
            let from = batch.start.max(self.commit.unwrap_or(0));
            let read = records.min(batch.end - from);
            (self.commit, self.is_by_consumer, records) = (Some(from + read), true, records - read);
        }
    }

    fn skip_to_end(&mut self, log: &Log, now: Millis) {
        self.skip = log.after(self.commit.unwrap_or(0)).first().map(|batch| (now, batch.at));
        self.commit = Some(log.last_stable());
    }
}

#[derive(Default)]
pub struct Group {
    pub name: Text,
    /// Each topic's index, with a position for each partition.
    pub topics: Vec<(usize, Vec<Position>)>,
    pub sla: Millis,
    pub stall_after: Option<Millis>,
    pub stall_is_ticket: bool,
    /// Set for a batch job, which has members only for the first minute of each period.
    pub period: Option<Millis>,
    pub starts_at_end: bool,
    pub incidents: Vec<(Window, Incident)>,
    pub incident: Option<Incident>,
    pub has_members: bool,
    pub is_deleted: bool,
    /// Until this moment the group was well.
    pub troubled_at: Option<Millis>,
}

impl Group {
    pub fn step(&mut self, now: Millis, topics: &[Topic], coverage: &Coverage) {
        let incident = self.incidents.iter().find(|(window, _)| window.contains(&now)).map(|(_, incident)| *incident);
        let before = std::mem::replace(&mut self.incident, incident);
        let (begun, ended) = if before == incident { (None, None) } else { (incident, before) };
        self.is_deleted |= ended == Some(Incident::Deletion);
        if self.is_deleted {
            return;
        }
        let is_running = self.period.is_none_or(|period| now % period < BATCH_RUN);
        self.has_members = is_running && !matches!(incident, Some(Incident::Reset | Incident::Deletion));
        let resets_at = |(window, incident): &(Window, Incident)| {
            *incident == Incident::Reset
                && (window.start + RESET_AFTER..window.start + RESET_AFTER + STEP).contains(&now)
        };
        let is_reset_due = incident == Some(Incident::Reset) && self.incidents.iter().any(resets_at);
        let mut is_troubled = incident.is_some();
        for (place, (topic, positions)) in self.topics.iter_mut().enumerate() {
            let topic = &topics[*topic];
            let speed = match incident {
                _ if !self.has_members => 0.0,
                Some(Incident::Stall | Incident::EndlessRebalance) => 0.0,
                Some(Incident::StallOnOneTopic) if place == 0 => 0.0,
                Some(Incident::Slow) => SLOW_SPEED,
                _ if self.period.is_some() => BATCH_SPEED,
                _ => HEALTHY_SPEED,
            };
            if positions.len() < topic.logs.len() {
                let unassigned_until = self.starts_at_end.then_some(now + METADATA_AGE);
                positions.push(Position { unassigned_until, ..Position::default() });
                coverage.note(Exercised::AddedPartition);
            }
            for (position, log) in positions.iter_mut().zip(&topic.logs) {
                is_troubled |= topic.backfill.contains(&now);
                is_troubled |= log.is_offline || log.open_from.is_some() || position.unassigned_until.is_some();
                if log.is_offline {
                    continue;
                } else if ended == Some(Incident::Reset) {
                    // Once members are back, a reset that no sweep has seen looks like their work.
                    position.skip = None;
                } else if is_reset_due {
                    position.skip_to_end(log, now);
                    position.is_by_consumer = false;
                    coverage.note(Exercised::Reset);
                } else if begun == Some(Incident::Rewind) {
                    position.commit = position.commit.min(log.first_since(now - REWIND).map(|batch| batch.start));
                    coverage.note(Exercised::Rewind);
                } else if position.unassigned_until.take_if(|until| *until <= now && speed > 0.0).is_some() {
                    position.skip_to_end(log, now);
                } else if position.unassigned_until.is_none() {
                    position.read(log, (topic.records_a_step as f64 * speed) as u64);
                }
            }
        }
        self.troubled_at = self.troubled_at.or(is_troubled.then_some(now));
    }
}
