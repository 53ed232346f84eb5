//! Finds a check's CSV files that were written too early to show what the check is about.

use std::time::UNIX_EPOCH;

use kvouch_core::Timestamp;
use kvouch_core::recovery::{Account, Frozen, Hazard, ReplayProgress};
use kvouch_sources::Rowset;

/// An export is often made just before a start, and a producer has a clock of its own.
const USUAL_SLACK_SECONDS: f64 = 300.0;
const REPLAY_SLACK_SECONDS: f64 = 2.0;
/// A decision reaches the store a little after its effect.
const DECISION_SLACK_SECONDS: f64 = 30.0;

/// The times in a run that an export must not be older than.
pub(super) struct Milestones {
    last_record: Option<Timestamp>,
    start: Option<Timestamp>,
    replay: Option<Timestamp>,
    /// Whether the replay has met records that are newer than the cohort's.
    has_newer_records: bool,
    last_decision: Option<Timestamp>,
}

impl Milestones {
    pub fn new(frozen: &Frozen, replay: Option<ReplayProgress>, account: &Account) -> Self {
        Self {
            last_record: frozen.last_record_at,
            start: Some(frozen.scan.planned_at),
            replay: replay.as_ref().map(|replay| replay.started_at),
            has_newer_records: replay
                .is_some_and(|replay| replay.allowed.contains(&Hazard::NewerRecords) || !replay.superseded.is_empty()),
            last_decision: account.progress.last_at.filter(|_| account.figures.undated == 0),
        }
    }

    /// Why an actual side can't show the state after the repair.
    pub fn old_state(&self, actual: &Rowset) -> Option<String> {
        written_before(actual, self.start, USUAL_SLACK_SECONDS, "the run began")
            .or_else(|| written_before(actual, self.replay, REPLAY_SLACK_SECONDS, "the replay began"))
            .or_else(|| written_before(actual, self.last_decision, DECISION_SLACK_SECONDS, "the last decision arrived"))
            .map(|what| format!("{what}: export the state again"))
    }

    pub fn awaits_export(&self, actual: &Rowset) -> bool {
        matches!(actual, Rowset::File(path) if !path.exists()) || self.old_state(actual).is_some()
    }

    /// Why an expected side may agree with a table that lacks the cohort's records, or newer ones. A row for a key that
    /// the cohort has deleted shows that no clock is to blame.
    pub fn old_truth(&self, expected: &Rowset, has_deleted_key: bool) -> Option<String> {
        let slack_seconds = if has_deleted_key { 0.0 } else { USUAL_SLACK_SECONDS };
        written_before(expected, self.last_record, slack_seconds, "the cohort's last record")
            .or_else(|| self.before_newer_records(expected, USUAL_SLACK_SECONDS))
            .map(|what| format!("{what}: export the source of truth again"))
    }

    /// A gap for an expected side that is old, although clocks or the order of work may explain that.
    pub fn doubt_about_truth(&self, expected: &Rowset) -> Option<String> {
        written_before(expected, self.last_record, 0.0, "the cohort's last record")
            .or_else(|| self.before_newer_records(expected, 0.0))
            .or_else(|| written_before(expected, self.start, USUAL_SLACK_SECONDS, "the run began"))
            .map(|what| format!("later changes to the truth: {what}"))
    }

    fn before_newer_records(&self, expected: &Rowset, slack_seconds: f64) -> Option<String> {
        let replay = self.replay.filter(|_| self.has_newer_records);
        written_before(expected, replay, slack_seconds, "a replay that met newer records")
    }
}

fn written_before(side: &Rowset, at: Option<Timestamp>, slack_seconds: f64, event: &str) -> Option<String> {
    let Rowset::File(path) = side else { return None };
    let modified = path.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    let written = Timestamp::from_millis(modified.as_millis() as i64);
    (at?.seconds_since(written) > slack_seconds)
        .then(|| format!("{} was written at {written:.0}, before {event}", path.display()))
}
