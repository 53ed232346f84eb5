//! Accounts for a cohort record by record, from its decision log.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Class, Cohort, Contract, Figures, History, Outcome, Outcomes, RecordState, Records, Rejections};
use crate::{Offset, Timestamp, words};

/// The rate is that of the last five minutes.
const RATE_MILLIS: i64 = 300_000;
/// How far a consumer's clock may be behind ours.
pub(super) const CLOCK_SKEW_MINUTES: u32 = 5;
const MOST_GROUPS_NAMED: usize = 10;

/// A row of the decision log. Rows come in the order of their records, and then of their occasions.
#[derive(Debug, Clone)]
pub struct Entry {
    /// None outside the cohort.
    pub record: Option<(i32, Offset)>,
    /// Rows of one record with the same occasion are the same decision, though their reasons or owners differ.
    pub occasion: i64,
    /// None where the row only assigns an owner.
    pub outcome: Option<Outcome>,
    pub group: Option<String>,
    pub owner: Option<String>,
    pub decided_at: Option<Timestamp>,
    pub received_at: Timestamp,
    /// Orders the rows that were received at one instant.
    pub arrival: i64,
}

impl Outcomes {
    pub fn each(&self) -> [(&'static str, u64); 7] {
        [
            ("applied", self.applied),
            ("updated", self.updated),
            ("skipped", self.skipped),
            ("duplicate_suppressed", self.duplicate_suppressed),
            ("observed", self.observed),
            ("failed_final", self.failed_final),
            ("quarantined", self.quarantined),
        ]
    }

    fn of(&mut self, outcome: Outcome) -> &mut u64 {
        match outcome {
            Outcome::Applied => &mut self.applied,
            Outcome::Updated => &mut self.updated,
            Outcome::Skipped => &mut self.skipped,
            Outcome::DuplicateSuppressed => &mut self.duplicate_suppressed,
            Outcome::FailedFinal | Outcome::FailedRetryable => &mut self.failed_final,
            Outcome::Quarantined => &mut self.quarantined,
        }
    }
}

impl Figures {
    /// Counts the records anew, and keeps the counts of decisions.
    pub fn with_records(self, classes: &[Class], attempts: Option<u64>, is_closed: bool) -> Self {
        let (expected, outcomes, unaccounted, retrying, conflicting, unowned) = Default::default();
        let mut figures = Self { expected, outcomes, unaccounted, retrying, conflicting, unowned, ..self };
        for class in classes {
            let (state, count) = (class.state(attempts, is_closed), class.offsets.count());
            let when = |holds: bool| if holds { count } else { 0 };
            figures.expected += count;
            *match state.outcome() {
                _ if class.observed => &mut figures.outcomes.observed,
                Some(outcome) => figures.outcomes.of(outcome),
                None => &mut figures.unaccounted,
            } += count;
            figures.retrying += when(state == RecordState::Retrying);
            figures.conflicting += when(state.conflicts());
            figures.unowned += when(state.is_failure() && class.owner.is_none());
        }
        figures
    }

    pub fn failed(&self) -> u64 {
        self.outcomes.failed_final + self.outcomes.quarantined
    }
}

/// What the metrics need of one event type.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypeFigures {
    pub decisions: BTreeMap<Outcome, u64>,
    /// Each record is counted under the first terminal outcome that came, so that these never fall.
    pub terminal: BTreeMap<Outcome, u64>,
    pub unaccounted: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// When a record last became terminal, and when a decision last came.
    pub last_at: Option<Timestamp>,
    pub last_decision_at: Option<Timestamp>,
    pub records_per_second: Option<f64>,
    pub by_type: BTreeMap<String, TypeFigures>,
    /// The rows that counted, and the changes to rejections. Both only grow, so a verdict on as many is on the same.
    pub rows: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Account {
    pub group: Option<String>,
    pub classes: Vec<Class>,
    pub figures: Figures,
    pub progress: Progress,
    pub rejections: Vec<Rejections>,
}

impl Account {
    /// `repeated` counts the records that may have been applied twice.
    pub fn with_doubts(mut self, rejections: Vec<Rejections>, repeated: u64) -> Self {
        self.figures.rejected = rejections.iter().map(|some| some.open).sum();
        self.figures.repeated = repeated;
        self.progress.rows += repeated + rejections.iter().map(|some| 2 * some.count - some.open).sum::<u64>();
        Self { rejections, ..self }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the contract names no consumer_group, and several have decided: {}", words::list_all(.0))]
pub struct SeveralGroups(Vec<String>);

/// Takes a decision log row by row.
#[derive(Default)]
pub struct AccountBuilder {
    types: Vec<(String, Records, TypeFigures)>,
    group: Option<String>,
    attempts: Option<u64>,
    is_closed: bool,
    now_millis: i64,
    groups: BTreeSet<String>,
    /// The rows of the current record, and a buffer for its class.
    rows: Vec<Entry>,
    key: (History, Option<String>),
    classes: foldhash::HashMap<(History, Option<String>), Records>,
    /// None where decisions from before the run count too.
    started_at: Option<Timestamp>,
    /// The counts of decisions.
    logged: Figures,
    /// Records that became terminal lately, and when the first record did.
    recent: u64,
    first_at: Option<Timestamp>,
    progress: Progress,
    observed: Records,
}

impl AccountBuilder {
    /// `group` counts only where the contract names none.
    pub fn new(contract: &Contract, cohort: &Cohort, group: Option<String>, is_closed: bool, now: Timestamp) -> Self {
        let unaccounted = |records: &Records| TypeFigures { unaccounted: records.count(), ..TypeFigures::default() };
        Self {
            types: cohort.types().map(|(name, records)| (name.into(), records.clone(), unaccounted(records))).collect(),
            group: contract.consumer_group.clone().or(group),
            attempts: contract.safety.max_retry_attempts,
            is_closed,
            now_millis: now.millis(),
            ..Self::default()
        }
    }

    /// The faulty processing has left decisions too, and they must not pass for its repair.
    pub fn since(self, started_at: Option<Timestamp>) -> Self {
        Self { started_at, ..self }
    }

    /// A check has found the rows of these records right, which is the outcome of those that have no decision.
    pub fn observing(self, observed: Records) -> Self {
        Self { observed, ..self }
    }

    pub fn add(&mut self, entry: Entry) {
        let early = self.started_at.zip(entry.decided_at).map(|(start, at)| start.seconds_since(at));
        match (&entry.group, &self.group) {
            (Some(own), Some(wanted)) if own != wanted => return self.logged.other_groups += 1,
            _ if entry.record.is_none() => return self.logged.outside_cohort += 1,
            _ if early > Some(f64::from(CLOCK_SKEW_MINUTES * 60)) => return self.logged.before_start += 1,
            (Some(own), None) if self.groups.len() < MOST_GROUPS_NAMED && !self.groups.contains(own) => {
                _ = self.groups.insert(own.clone())
            }
            _ => {}
        }
        if self.rows.last().is_some_and(|last| last.record != entry.record) {
            self.close_record();
        }
        // Many loggers cut a time down to its second.
        let is_undated = self.started_at.is_some() && entry.outcome.is_some() && early.is_none_or(|early| early >= 1.0);
        self.logged.undated += u64::from(is_undated);
        self.progress.rows += 1;
        self.rows.push(entry);
    }

    pub fn finish(mut self) -> Result<Account, SeveralGroups> {
        self.close_record();
        if self.groups.len() > 1 {
            return Err(SeveralGroups(self.groups.into_iter().collect()));
        }
        let mut undecided = Records::default();
        self.types.iter().for_each(|(_, records, _)| undecided.add(records));
        let undecided = self.classes.values().fold(undecided, Records::without);
        let observed = undecided.among(&self.observed);
        let undecided = undecided.without(&observed);
        for (_, records, figures) in self.types.iter_mut().filter(|_| !observed.is_empty()) {
            figures.unaccounted -= records.among(&observed).count();
        }
        let all = self.classes.into_iter().chain((undecided.count() > 0).then(|| (Default::default(), undecided)));
        let mut classes: Vec<Class> =
            all.map(|((decisions, owner), offsets)| Class { decisions, owner, offsets, observed: false }).collect();
        let class = |offsets| Class { decisions: History::default(), owner: None, offsets, observed: true };
        classes.extend((!observed.is_empty()).then(|| class(observed)));
        classes.sort_by(|one, other| (&one.decisions, &one.owner).cmp(&(&other.decisions, &other.owner)));
        let seconds = self.first_at.map(|first| (self.now_millis - first.millis()).min(RATE_MILLIS) as f64 / 1000.0);
        Ok(Account {
            group: self.group.or(self.groups.pop_first()),
            figures: self.logged.with_records(&classes, self.attempts, self.is_closed),
            classes,
            rejections: Vec::new(),
            progress: Progress {
                records_per_second: seconds
                    .filter(|seconds| *seconds >= 1.0)
                    .map(|seconds| self.recent as f64 / seconds),
                by_type: self.types.into_iter().map(|(name, _, figures)| (name, figures)).collect(),
                ..self.progress
            },
        })
    }

    fn close_record(&mut self) {
        let Some((partition, offset)) = self.rows.first().and_then(|row| row.record) else { return };
        let Some((.., figures)) = self.types.iter_mut().find(|(_, records, _)| records.contains(partition, offset))
        else {
            return self.rows.clear();
        };
        let (rows, history) = (&mut self.rows, &mut self.key.0);
        let owner = rows
            .iter_mut()
            .filter(|row| row.owner.is_some())
            .max_by_key(|row| (row.received_at, row.arrival))
            .and_then(|row| row.owner.take());
        rows.retain(|row| row.outcome.is_some());
        rows.sort_unstable_by_key(|row| (row.occasion, row.received_at, row.arrival));
        rows.dedup_by_key(|row| row.occasion);

        rows.sort_unstable_by_key(|row| (row.received_at, row.decided_at, row.arrival));
        history.clear();
        let mut first = None;
        for (row, outcome) in rows.iter().filter_map(|row| Some((row, row.outcome?))) {
            *figures.decisions.entry(outcome).or_default() += 1;
            history.push(outcome);
            // A redelivery changes no state, so a consumer in a crash loop must not put off a check's settling for ever.
            if first.is_none() || ![Outcome::DuplicateSuppressed, Outcome::Skipped].contains(&outcome) {
                self.progress.last_decision_at = self.progress.last_decision_at.max(Some(row.received_at));
            }
            first = first.or_else(|| Some((history.state(self.attempts, false).outcome()?, row)));
        }
        if let Some(outcome) =
            first.map(|(outcome, _)| outcome).or_else(|| history.state(self.attempts, self.is_closed).outcome())
        {
            *figures.terminal.entry(outcome).or_default() += 1;
            figures.unaccounted -= 1;
        }
        if let Some((_, row)) = first {
            let at = row.decided_at.unwrap_or(row.received_at).min(row.received_at);
            self.progress.last_at = self.progress.last_at.max(Some(row.received_at));
            self.first_at = Some(self.first_at.map_or(at, |first| first.min(at)));
            self.recent += u64::from(self.now_millis - at.millis() < RATE_MILLIS);
        }

        rows.sort_unstable_by_key(|row| (row.decided_at.unwrap_or(row.received_at), row.received_at, row.arrival));
        history.clear();
        rows.drain(..).filter_map(|row| row.outcome).for_each(|outcome| history.push(outcome));
        self.key.1 = owner.filter(|_| history.state(self.attempts, true).is_failure());
        match self.classes.get_mut(&self.key) {
            Some(records) => records.insert(partition, offset),
            None => self.classes.entry(self.key.clone()).or_default().insert(partition, offset),
        }
    }
}
