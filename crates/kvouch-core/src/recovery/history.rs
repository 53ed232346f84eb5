//! What one record's decisions amount to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Class, Outcome};

/// A record's distinct decisions in the order of their times: each outcome, and how often in a row.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct History(Vec<(Outcome, u64)>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordState {
    Undecided,
    Retrying,
    /// A check has found the record's row right.
    Observed,
    Terminal {
        outcome: Outcome,
        conflicts: bool,
    },
}

impl RecordState {
    pub fn outcome(self) -> Option<Outcome> {
        match self {
            Self::Terminal { outcome, .. } => Some(outcome),
            Self::Observed => Some(Outcome::Updated),
            Self::Undecided | Self::Retrying => None,
        }
    }

    pub fn is_failure(self) -> bool {
        self.outcome().is_some_and(Outcome::is_failure)
    }

    pub fn conflicts(self) -> bool {
        matches!(self, Self::Terminal { conflicts: true, .. })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Undecided => "no decision",
            Self::Retrying => "retrying",
            Self::Observed => "observed",
            Self::Terminal { conflicts: true, .. } => "conflicting",
            Self::Terminal { outcome, .. } => outcome.name(),
        }
    }
}

impl Class {
    pub fn state(&self, attempts: Option<u64>, is_closed: bool) -> RecordState {
        if self.observed { RecordState::Observed } else { self.decisions.state(attempts, is_closed) }
    }
}

impl History {
    pub fn push(&mut self, outcome: Outcome) {
        match self.0.last_mut() {
            Some((last, times)) if *last == outcome => *times += 1,
            _ => self.0.push((outcome, 1)),
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// "FAILED_RETRYABLE x2, APPLIED".
    pub fn in_words(&self) -> String {
        let said = self.0.iter().map(|(outcome, times)| match times {
            2.. => format!("{} x{times}", outcome.name()),
            _ => outcome.name().into(),
        });
        said.collect::<Vec<_>>().join(", ")
    }

    pub fn retries(&self) -> u64 {
        let retryable = self.0.iter().filter(|(outcome, _)| *outcome == Outcome::FailedRetryable);
        retryable.fold(0, |sum, (_, times)| sum.saturating_add(*times))
    }

    /// A retryable failure is final after `attempts` of them, or once the run is closed.
    pub fn state(&self, attempts: Option<u64>, is_closed: bool) -> RecordState {
        let (mut success, mut failure, mut conflicts, mut is_suppressed, retries) =
            (None, None, false, false, self.retries());
        for &(outcome, times) in &self.0 {
            match outcome {
                Outcome::Applied | Outcome::Updated | Outcome::Skipped => {
                    let is_repeat = success.is_some() || times > 1;
                    conflicts |=
                        *success.get_or_insert(outcome) != outcome || (is_repeat && outcome != Outcome::Skipped);
                }
                // The application has given up on a record that it had called done.
                Outcome::FailedFinal | Outcome::Quarantined => {
                    (failure, conflicts) = (Some(outcome), conflicts || success.is_some())
                }
                Outcome::DuplicateSuppressed => is_suppressed = true,
                Outcome::FailedRetryable => {}
            }
        }
        // A suppressed duplicate does not undo a failure.
        let is_exhausted = retries > 0 && attempts.is_some_and(|attempts| retries >= attempts);
        let decided = success
            .or(failure)
            .or(is_exhausted.then_some(Outcome::FailedFinal))
            .or(is_suppressed.then_some(Outcome::DuplicateSuppressed));
        match decided.or((retries > 0 && is_closed).then_some(Outcome::FailedFinal)) {
            Some(outcome) => RecordState::Terminal { outcome, conflicts },
            None if retries > 0 => RecordState::Retrying,
            None => RecordState::Undecided,
        }
    }
}
