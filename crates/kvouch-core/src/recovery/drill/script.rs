//! The made-up events of a drill, and how its consumer mishandles some.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The size of each run's cohort.
pub const RECORDS: u64 = 24;
const ACCOUNTS: u64 = 12;
pub const CHECK: &str = "balances_match";
pub const DEADLINE: Duration = Duration::from_secs(3600);
/// The alert rules are also asked about a time this far ahead, when a run that is not done is both stalled and overdue.
pub const LATER_SECONDS: f64 = 7200.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scenario {
    Good,
    /// A wrong amount, and a failure that nobody owns.
    Sabotaged,
    /// A decision is dropped. That takes a run of its own: while a record is unaccounted for, no mismatch fails.
    Incomplete,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub number: u64,
    pub account: String,
    pub amount: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handling {
    Apply,
    /// The consumer books ten times the amount, and says that all is well.
    Misapply,
    Fail,
    ApplyWithoutDecision,
}

impl Scenario {
    pub const ALL: [Self; 3] = [Self::Good, Self::Sabotaged, Self::Incomplete];

    pub fn name(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Sabotaged => "sabotaged",
            Self::Incomplete => "incomplete",
        }
    }

    /// The runs share a topic but no key, so that none has newer records than another's.
    pub fn events(self) -> impl Iterator<Item = Event> {
        let account = move |number| format!("{}-{}", self.name(), number % ACCOUNTS);
        (0..RECORDS).map(move |number| Event { number, account: account(number), amount: number + 1 })
    }

    /// The source of truth.
    pub fn balances(self) -> BTreeMap<String, u64> {
        let mut balances = BTreeMap::new();
        self.events().for_each(|event| *balances.entry(event.account).or_default() += event.amount);
        balances
    }

    pub fn handling(self, event: &Event) -> Handling {
        match (self, event.number) {
            (Self::Sabotaged, 4) => Handling::Misapply,
            (Self::Sabotaged, 9) => Handling::Fail,
            (Self::Incomplete, 7) => Handling::ApplyWithoutDecision,
            _ => Handling::Apply,
        }
    }
}
